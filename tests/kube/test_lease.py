import pytest

from joulie.kube.client import KubeClient
from joulie.kube.credentials import from_kubeconfig
from joulie.kube.lease import DURATION, RENEW_DEADLINE, LeaderElector
from joulie.sim.sandbox.roles import rule
from tests.support.cluster import LEASES


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def pair(kube, clock):
    leader, standby = (LeaderElector(kube, "default", "test", who, clock) for who in ("one", "two"))
    assert await leader.attempt()
    assert not await standby.attempt()
    return leader, standby


async def test_a_silent_leader_stops_before_the_standby_starts(pair, clock):
    leader, standby = pair
    clock.now += RENEW_DEADLINE
    assert not leader.held()
    assert not await standby.attempt()
    clock.now += DURATION - RENEW_DEADLINE
    assert await standby.attempt()
    assert not await leader.attempt()


async def test_renewals_keep_the_standby_out(pair, clock):
    leader, standby = pair
    for _ in range(5):
        clock.now += RENEW_DEADLINE - 1
        assert await leader.attempt()
        assert not await standby.attempt()


async def test_the_time_in_the_lease_is_not_trusted(pair, cluster):
    _, standby = pair
    cluster.patch(f"{LEASES}/test", {"spec": {"renewTime": "2001-01-01T00:00:00.000000Z"}})
    assert not await standby.attempt()


async def test_deleting_the_lease_does_not_make_two_leaders(pair, cluster):
    leader, standby = pair
    cluster.delete(f"{LEASES}/test")
    assert not await standby.attempt()
    assert await leader.attempt()


async def test_resigning_hands_over_at_once(pair):
    leader, standby = pair
    await leader.resign()
    assert not leader.held()
    assert await standby.attempt()


async def test_a_leader_whose_renewals_are_refused_gives_up(cluster, clock, caplog):
    rights = [rule("coordination.k8s.io", "leases", "get create")]
    credentials = await from_kubeconfig(str(cluster.plane.add_account("cannot-renew", rights)))
    async with KubeClient(credentials, "tests") as client:
        leader = LeaderElector(client, "default", "test", "one", clock)
        await leader.acquire()
        clock.now += RENEW_DEADLINE - 1
        assert await leader.attempt()
        clock.now += 1
        assert not await leader.attempt()
    assert "cannot hold the Lease" in caplog.text


async def test_a_renewal_is_one_request(pair, clock, monkeypatch):
    leader, _ = pair
    monkeypatch.delattr(KubeClient, "get")
    clock.now += RENEW_DEADLINE - 1
    await leader.attempt()
    clock.now += 1
    assert leader.held()


async def test_a_leader_that_was_replaced_by_hand_stops_at_its_next_renewal(pair, cluster):
    leader, _ = pair
    cluster.patch(f"{LEASES}/test", {"spec": {"holderIdentity": "two"}})
    assert not await leader.attempt()
