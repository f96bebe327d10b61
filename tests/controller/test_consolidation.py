"""Consolidation's requests, from the real controller. The test plays the other controllers."""

import pytest

from joulie.api import labels
from joulie.sim.sandbox.roles import EVICTION_RULES, ROLES
from tests.controller.harness import after_passes
from tests.controller.machines import THEIRS
from tests.support.cluster import EVENTS, NODES, PDBS, PODS, pod_manifest
from tests.support.waiting import eventually

SETTINGS = {
    "POLICY_TYPE": "adaptive",
    "ADAPTIVE_CONSOLIDATE": "true",
    "ADAPTIVE_SPREAD_NODES": "0",
    "CONSOLIDATE_MIN_GAIN": "1",
    "SLEEP_AFTER": "0s",
    "SLEEP_RECHECK": "200ms",
    "SLEEP_SPARE": "0",
}


@pytest.fixture
def scattered(cluster, fleet):
    """Only `a` has opted in. Each node has a Ready replica, and the budget allows one to go."""
    fleet.add("a", labels={labels.CONSOLIDATE: "true"})
    fleet.add("b")
    cluster.patch(f"{NODES}/a", {"spec": {"taints": [THEIRS | {"effect": "PreferNoSchedule"}]}})
    for node in "ab":
        add_replica(cluster, f"web-{node}", node)
    spec = {"maxUnavailable": 1, "selector": {"matchLabels": {"app": "web"}}}
    cluster.post(PDBS, {"metadata": {"name": "web"}, "spec": spec})
    status = {"currentHealthy": 2, "desiredHealthy": 1, "expectedPods": 2, "disruptionsAllowed": 1}
    cluster.patch(f"{PDBS}/web/status", {"status": status | {"observedGeneration": 1}})
    yield cluster.plane.add_account("evicting", [*ROLES["controller"], *EVICTION_RULES])
    cluster.delete(PDBS)


def add_replica(cluster, name, node):
    manifest = pod_manifest(name, nodeName=node, restartPolicy="Always")
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1"}
    manifest["metadata"] |= {
        "labels": {"app": "web"},
        "ownerReferences": [owner | {"controller": True}],
    }
    cluster.post(PODS, manifest)
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    cluster.patch(f"{PODS}/{name}/status", {"status": status})


def taints(cluster):
    return {taint["key"] for taint in cluster.get(f"{NODES}/a")["spec"]["taints"]}


def is_evicted(cluster):
    return "deletionTimestamp" in cluster.get(f"{PODS}/web-a")["metadata"]


def test_an_eviction_spends_the_budget_and_the_marks_go_with_the_switch(cluster, fleet, scattered):
    controller = fleet.start(**SETTINGS, KUBECONFIG=scattered)
    eventually(lambda: is_evicted(cluster))
    assert cluster.get(f"{PDBS}/web")["status"]["disruptionsAllowed"] == 0
    assert labels.CONSOLIDATION_TAINT in taints(cluster)
    eventually(lambda: fleet.events("web-a") == ["EvictedToSaveEnergy"])
    (event,) = (e for e in cluster.get(EVENTS)["items"] if e["involvedObject"]["kind"] == "Pod")
    assert "empty the node a, which saves an estimated" in event["message"]

    add_replica(cluster, "web-new", "b")
    eventually(lambda: "Consolidated" in fleet.events("a"))
    assert controller.metric("joulie_consolidation_attempts_total", result="Emptied") == 1
    assert controller.metric("joulie_controller_writes_total", step="evict") == 1

    controller.stop()
    fleet.start(POLICY_TYPE="adaptive")
    eventually(lambda: taints(cluster) == {THEIRS["key"]})
    assert labels.CONSOLIDATION_RECORD not in fleet.metadata("a")["annotations"]


def test_a_refused_eviction_ends_in_a_back_off_without_the_taint(cluster, fleet, scattered):
    controller = fleet.start(**SETTINGS, CONSOLIDATE_TIMEOUT="3s")  # it lacks the right to evict
    eventually(lambda: "ConsolidationStopped" in fleet.events("a"))
    eventually(lambda: taints(cluster) == {THEIRS["key"]})
    eventually(lambda: fleet.status("a")["adaptive"]["consolidation"]["reason"] == "BackingOff")
    assert not is_evicted(cluster)
    assert "pods/eviction" in controller.log


def test_a_dry_run_publishes_the_moves_and_writes_nothing_else(cluster, fleet, scattered):
    controller = fleet.start(**SETTINGS, CONSOLIDATE_DRY_RUN="true", KUBECONFIG=scattered)
    eventually(lambda: "WouldConsolidate" in fleet.events("a"))
    after_passes(controller)
    status = fleet.status("a")["adaptive"]["consolidation"]
    uid = cluster.get(f"{PODS}/web-a")["metadata"]["uid"]
    assert status["moves"] == [{"podUid": uid, "toNode": "b"}]
    assert controller.metric("joulie_consolidation_planned_gain_watts") == status["gainWatts"] > 0
    assert controller.metric("joulie_consolidation_nodes", reason="NotOptedIn") == 1
    assert (taints(cluster), is_evicted(cluster)) == ({THEIRS["key"]}, False)
