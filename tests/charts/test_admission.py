"""What the chart's admission policy lets an agent's token write."""

from joulie.api.labels import object_names
from joulie.sim.sandbox.admin import Admin
from tests.support.cluster import HARDWARE, NODES, TWINS
from tests.support.helm import await_policy, verdict

CEILING = {"ceiling": {"id": "mine", "cpuWattsPerSocket": 5000}}
REPORT = {"status": {"controlStatus": {"cpu": {"backend": "rapl", "result": "applied"}}}}
HEARTBEAT = {"status": {"updatedAt": "2030-01-01T00:00:00Z"}}


def hardware(name, node, **spec):
    head = {"apiVersion": "joulie.io/v1alpha1", "kind": "NodeHardware", "metadata": {"name": name}}
    return "POST", HARDWARE, head | {"spec": {"nodeName": node, **spec}}


def add_objects(cluster):
    for name in ("own", "other"):
        cluster.add_node(name)
        cluster.add_twin(name, status={"schedulableClass": "eco"})
        cluster.add_hardware(name)


def test_a_nodes_agent_writes_only_its_own_reports(cluster, install, kubelet):
    add_objects(cluster)
    release = install("joulie")
    daemon_set = release.workload("DaemonSet", "joulie-agent")
    agent = kubelet.admit(daemon_set, "own").client
    await_policy(agent, "PATCH", f"{TWINS}/other/status", REPORT)

    assert not verdict(agent, "PATCH", f"{TWINS}/own/status", REPORT)
    assert not verdict(agent, "PATCH", f"{HARDWARE}/own/status", HEARTBEAT)
    assert "bound to" in verdict(agent, "PATCH", f"{HARDWARE}/other/status", HEARTBEAT)
    assert "bound to" in verdict(agent, *hardware("third", "third"))
    assert "named after" in verdict(agent, *hardware("third", "own"))
    assert "no ceiling" in verdict(agent, *hardware(object_names("own")[1], "own", **CEILING))
    for changed in ("performance", None):
        status = {"status": {"schedulableClass": changed}}
        assert "only status.controlStatus" in verdict(agent, "PATCH", f"{TWINS}/own/status", status)
    assert verdict(agent, "PATCH", f"{HARDWARE}/own", {"spec": CEILING})
    assert verdict(agent, "PATCH", f"{TWINS}/own", {"spec": {"profile": "performance"}})
    assert verdict(agent, "PATCH", f"{NODES}/own", {"spec": {"unschedulable": True}})
    assert verdict(agent, "DELETE", f"{HARDWARE}/own", None)

    cluster.patch(f"{HARDWARE}/own", {"spec": CEILING})
    stored = agent.patch(f"{HARDWARE}/own/status", HEARTBEAT | {"spec": {"ceiling": None}})
    assert stored["spec"]["ceiling"] == CEILING["ceiling"]

    for node in ("a.b", ".".join(["n" * 62] * 4)):
        client = kubelet.admit(daemon_set, node).client
        assert not any(verdict(client, *hardware(name, node)) for name in object_names(node))

    account = f"/api/v1/namespaces/{release.namespace}/serviceaccounts/joulie-agent"
    token = cluster.post(f"{account}/token", {"spec": {}})["status"]["token"]
    unbound = Admin(cluster.plane.server, cluster.plane.identities.client_tls, token)
    assert "bound to" in verdict(unbound, "PATCH", f"{TWINS}/own/status", REPORT)


def test_a_pool_reports_for_any_node_but_sets_no_ceiling(cluster, install, kubelet):
    add_objects(cluster)
    release = install("joulie", {"agent": {"mode": "pool"}})
    agent = kubelet.admit(release.workload("StatefulSet", "joulie-agent-pool"), "own").client
    await_policy(agent, *hardware("third", "third", **CEILING))
    assert not verdict(agent, *hardware("third", "third"))
    assert not verdict(agent, "PATCH", f"{TWINS}/other/status", REPORT)
