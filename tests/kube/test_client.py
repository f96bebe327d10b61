import pytest

from joulie.api.errors import InputError
from joulie.api.twin import CpuIntent, NodeTwin, TwinSpec
from joulie.kube.client import KubeClient, Scope
from joulie.kube.credentials import find_credentials, from_kubeconfig, from_service_account
from joulie.kube.errors import Conflict, Forbidden, KubeError, NotFound
from joulie.kube.events import EventRecorder
from joulie.kube.patches import merge_patch
from joulie.kube.resources import NODE_TWINS, NODES
from joulie.kube.throttle import RateLimit, TokenBucket
from joulie.service.lifecycle import in_background
from joulie.sim.sandbox.roles import rule
from tests.support.cluster import EVENTS
from tests.support.waiting import eventually_async


async def test_a_merge_patch_removes_what_the_new_spec_lacks(kube):
    old = TwinSpec("a", "eco", CpuIntent(package_power_cap_watts=120))
    new = TwinSpec("a", "eco", CpuIntent(package_power_cap_pct_of_max=60))
    await kube.create(NODE_TWINS, {"metadata": {"name": "a"}, "spec": old})
    assert (await kube.patch(NODE_TWINS, "a", {"spec": merge_patch(old, new)})).spec == new
    assert merge_patch(new, new) == {}


async def test_the_schema_refuses_an_impossible_cap(kube):
    spec = TwinSpec("a", "eco", CpuIntent(package_power_cap_pct_of_max=0))
    with pytest.raises(KubeError, match="packagePowerCapPctOfMax"):
        await kube.create(NODE_TWINS, NodeTwin(spec=spec))


async def test_failures_say_what_to_do_next(cluster, kube):
    stale = cluster.add_node("a")["metadata"]["resourceVersion"]
    await kube.patch(NODES, "a", {"spec": {"unschedulable": True}})
    with pytest.raises(Conflict):
        await kube.patch(NODES, "a", {"metadata": {"resourceVersion": stale, "labels": {"x": "y"}}})
    with pytest.raises(NotFound):
        await kube.get(NODES, "b")
    assert await kube.list_all(NODES, Scope.named("a,spec.unschedulable=true")) == []


async def test_rbac_is_enforced(cluster):
    kubeconfig = cluster.plane.add_account("reader", [rule("", "pods", "list")])
    async with KubeClient(await from_kubeconfig(str(kubeconfig)), "tests") as client:
        with pytest.raises(Forbidden, match="cannot list"):
            await client.list_all(NODES)


async def test_a_pods_service_account_works(cluster, tmp_path):
    cluster.add_node("a")
    identities = cluster.plane.identities
    (tmp_path / "ca.crt").write_bytes(identities.ca_file.read_bytes())
    (tmp_path / "token").write_text(identities.admin_token + "\n")
    port = cluster.plane.server.rsplit(":", 1)[1]
    environ = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": port}
    async with KubeClient(from_service_account(environ, tmp_path), "tests") as client:
        assert (await client.get(NODES, "a")).status.capacity["cpu"] == "64"


@pytest.mark.parametrize("content", [None, "", "[1, 2]", "{"])
async def test_a_bad_kubeconfig_is_named(tmp_path, content):
    path = tmp_path / "config"
    if content is not None:
        path.write_text(content)
    with pytest.raises(InputError, match=str(path)):
        await find_credentials({"KUBECONFIG": str(path)})


async def test_events_reach_the_server(cluster, kube):
    recorder = EventRecorder(kube)
    async with in_background(recorder.run()):
        recorder.record("a", "First", "sent while running")
        await eventually_async(lambda: cluster.get(EVENTS)["items"])
        recorder.record("a", "Last", "sent while stopping", "Warning")
    assert [event["reason"] for event in cluster.get(EVENTS)["items"]] == ["First", "Last"]


def test_the_rate_limit_allows_a_burst_and_then_paces():
    now = 0.0
    bucket = TokenBucket(RateLimit(qps=10, burst=2), lambda: now)
    assert [bucket.reserve() for _ in range(4)] == [0, 0, 0.1, 0.2]
    now = 60.0
    assert [bucket.reserve() for _ in range(3)] == [0, 0, 0.1]
