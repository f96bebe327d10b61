import asyncio
import random

import pytest

from joulie.kube.errors import Forbidden, Unavailable
from joulie.kube.informer import Informer
from joulie.kube.resources import NODES as NODE_RESOURCE
from joulie.sim.sandbox.roles import rule
from tests.guard.rig import BUSY, CALM, FOREIGN, KEY, TAINT, adds_taint
from tests.support.cluster import LEASES, NODES
from tests.support.waiting import eventually_async

# A Lease lasts six polls. One more sees it first, and another sees it outlived.
OUTLIVE = 8


@pytest.fixture
async def peak(kube, view):
    """Gives the most nodes tainted at once, over every version of every node."""
    counts = [0]
    informer = Informer(
        kube,
        NODE_RESOURCE,
        lambda node: any(taint.key == KEY for taint in node.spec.taints) or None,
        on_change=lambda *_: counts.append(len(informer.items)),
    )

    async def peak():
        # Changes arrive in order, so after this one none is outstanding.
        end = {"metadata": {"name": "end"}, "spec": {"taints": [TAINT | {"effect": "NoExecute"}]}}
        await kube.create(NODE_RESOURCE, end)
        await eventually_async(lambda: "end" in informer.items)
        return max(counts[:-1])

    task = asyncio.create_task(informer.run())
    await informer.synced.wait()
    yield peak
    task.cancel()
    await asyncio.wait([task])


@pytest.fixture
async def pair(new_guard):
    """Two guards for one slot, whose clocks are years apart."""
    return [await new_guard(n, now=now, maxTaintedNodes=1) for n, now in (("n1", 1e9), ("n2", 0))]


async def test_twenty_nodes_overloaded_at_once_get_three_taints(new_guard, view, peak):
    guards = [await new_guard(f"n{index}", maxTaintedNodes=3) for index in range(20)]
    await asyncio.gather(*(guard.poll(BUSY) for guard in guards))
    first = view.tainted()
    assert (len(first), view.holders()) == (3, first)
    assert sum(guard.metric("held_back") for guard in guards) == 17

    await asyncio.gather(*(g.poll(CALM if g.host.name in first else BUSY, 4) for g in guards))
    await asyncio.gather(*(guard.poll() for guard in guards))
    assert len(view.tainted() - first) == 3
    assert await peak() == 3


async def test_the_ceiling_holds_among_stalls_lost_requests_and_racing_clocks(new_guard, peak):
    chance = random.Random(1)

    async def misbehave(*_):
        await asyncio.sleep(chance.choice([0, 0, 0, 0.01, 0.2]))
        if chance.random() < 0.05:
            raise Unavailable("lost")

    async def live(guard):
        guard.client.before = misbehave
        for _ in range(25):
            guard.now += chance.choice([0, 1000])  # so that the living are taken for dead
            await guard.poll(chance.choice([BUSY, BUSY, BUSY, CALM]))

    guards = [await new_guard(f"n{i}", maxTaintedNodes=2, cooldownPeriod="0s") for i in range(8)]
    await asyncio.gather(*map(live, guards))
    assert sum(guard.metric("taints_total") for guard in guards) > 2
    assert await peak() <= 2


async def test_a_living_holder_keeps_its_share(pair, view):
    holder, waiter = pair
    for _ in range(3 * OUTLIVE):
        await holder.poll(BUSY)
        await waiter.poll(BUSY)
    assert (view.tainted(), holder.metric("taints_total")) == ({"n1"}, 1)
    [message] = await eventually_async(lambda: view.messages("TaintHeldBack", "n2"))
    assert "maxTaintedNodes (1): load1m is 3.00" in message


async def test_a_dead_guards_taint_goes_before_its_share_is_used(cluster, new_guard, view, peak):
    dead = await new_guard("n1", maxTaintedNodes=1, taintEffect="PreferNoSchedule")
    heir = await new_guard("n2", maxTaintedNodes=1)
    cluster.patch(f"{NODES}/n1", {"spec": {"taints": [FOREIGN]}})
    await dead.poll(BUSY)
    await heir.poll(BUSY, times=OUTLIVE - 1)
    assert view.holders() == {"n1"}
    await heir.poll()
    assert (view.taints("n1"), view.annotations("n1")) == ([FOREIGN], {})
    assert view.tainted() == view.holders() == {"n2"}
    [message] = await eventually_async(lambda: view.messages("TaintRemoved", "n1"))
    assert "its guard fell silent" in message
    assert await peak() == 1


async def test_the_share_of_a_deleted_node_is_freed(cluster, pair, view):
    await pair[0].poll(BUSY)
    cluster.delete(f"{NODES}/n1")
    await pair[1].poll(BUSY, times=OUTLIVE)
    assert view.tainted() == {"n2"}


@pytest.mark.parametrize("write", ["record", "renewal", "taint"])
async def test_a_guard_paused_on_its_way_to_a_taint_cannot_add_it_later(pair, view, peak, write):
    paused, other = pair
    writes = ["record", "renewal", "taint"]

    async def pause(method, path, body):
        if method == "PATCH" and writes.pop(0) == write:
            assert adds_taint(body) == (write == "taint")
            paused.client.before = None
            await other.poll(BUSY, times=OUTLIVE)

    paused.client.before = pause
    await paused.poll(BUSY)
    assert (view.tainted(), view.annotations("n1")) == ({"n2"}, {})
    assert await peak() == 1


async def test_a_holder_that_wakes_during_a_takeover_keeps_its_share(pair, view, peak):
    holder, other = pair
    await holder.poll(BUSY)

    async def wake_the_holder(method, path, body):
        if method == "PATCH" and path.startswith(LEASES):
            other.client.before = None
            while not view.tainted():
                await holder.poll()
                await asyncio.sleep(0.02)

    other.client.before = wake_the_holder
    await other.poll(BUSY, times=OUTLIVE)
    assert other.client.before is None
    assert view.tainted() == view.holders() == {"n1"}
    assert await peak() == 1


@pytest.mark.parametrize("obstacle", ["outage", "other nodes are off limits"])
async def test_a_share_stays_where_it_is_when_in_doubt(pair, view, obstacle):
    holder, waiter = pair
    await holder.poll(BUSY)
    await waiter.poll(BUSY)

    async def obstruct(method, path, body):
        if obstacle == "outage":
            raise Unavailable(obstacle)
        if (method, path) == ("PATCH", f"{NODES}/n1"):
            raise Forbidden(obstacle)

    waiter.client.before = obstruct
    await waiter.poll(times=OUTLIVE)
    if obstacle == "outage":
        waiter.client.before = None
    await waiter.poll()
    assert view.tainted() == view.holders() == {"n1"}


async def test_a_restarted_guard_resumes_its_share_or_gives_it_back(cluster, new_guard, view):
    await (await new_guard(maxTaintedNodes=2)).poll(BUSY)
    await (await new_guard(maxTaintedNodes=2)).poll(CALM)
    assert (view.tainted(), len(cluster.get(LEASES)["items"])) == ({"n1"}, 1)
    cluster.patch(f"{NODES}/n1", {"spec": {"taints": None}})
    await (await new_guard(maxTaintedNodes=2)).poll(CALM)
    assert view.holders() == set()


async def test_taints_found_beyond_the_ceiling_are_removed(cluster, new_guard, view):
    guards = [await new_guard(f"n{index}", maxTaintedNodes=2) for index in range(5)]
    for guard in guards:
        cluster.patch(f"{NODES}/{guard.host.name}", {"spec": {"taints": [TAINT]}})
    await asyncio.gather(*(guard.poll(BUSY) for guard in guards))
    assert len(view.tainted()) == 2
    assert sum(guard.metric("removals_total", cause="ceiling") for guard in guards) == 3


async def test_a_deleted_lease_is_made_again(cluster, pair, view):
    await pair[0].poll(BUSY)
    cluster.delete(LEASES)
    await pair[0].poll(times=2)
    assert view.tainted() == view.holders() == {"n1"}


async def test_a_ceiling_that_cannot_be_kept_allows_no_taint(cluster, new_guard, view, caplog):
    kubeconfig = cluster.plane.add_account(
        "nodes-only", [rule("", "nodes", "get list watch patch")]
    )
    for name, fault in (("n1", {"kubeconfig": kubeconfig}), ("n2", {"namespace": "missing"})):
        await (await new_guard(name, maxTaintedNodes=5, **fault)).poll(BUSY, times=3)
    assert view.tainted() == set()
    assert caplog.text.count("maxTaintedNodes cannot be kept") == 2
