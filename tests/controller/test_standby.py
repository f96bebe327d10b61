"""The steering taints, from the real controller."""

from joulie.api import labels
from tests.controller.harness import GPU, after_passes, hardware
from tests.controller.machines import THEIRS
from tests.support.cluster import BUDGETS, NODES
from tests.support.waiting import eventually

STANDBY = {
    "POLICY_TYPE": "adaptive",
    "ADAPTIVE_STANDBY": "true",
    "ADAPTIVE_SPREAD_NODES": "1",
    # Caps make `b` the cheaper node, but only from the second pass on. Since SLEEP_AFTER is 0,
    # that pass would race with the first one's taint to decide which node stays open.
    "ADAPTIVE_CAPS": "false",
    "SLEEP_AFTER": "0s",
    "SLEEP_SPARE": "0",
}
SOFT = {labels.SECOND_CHOICE_TAINT, labels.THIRD_CHOICE_TAINT, labels.STANDBY_TAINT}


def test_taints_follow_the_demand_and_a_budget_and_go_with_the_switch(cluster, fleet):
    for name in "ab":
        cluster.add_node(name, {"rack": name}, {"nvidia.com/gpu": "4"})
        cluster.add_hardware(name, hardware(gpu=GPU))
        cluster.patch(f"{NODES}/{name}", {"spec": {"taints": [THEIRS]}})

    def ours():
        taints = [node["spec"]["taints"] for node in cluster.get(NODES)["items"]]
        assert all(THEIRS in each for each in taints)
        return [{taint["key"] for taint in each} - {THEIRS["key"]} for each in taints]

    controller = fleet.start(**STANDBY, RECONCILE_INTERVAL="1h")
    eventually(lambda: ours() == [set(), SOFT])
    eventually(lambda: "Standby" in fleet.events("b"))

    assert controller.metric("joulie_policy_tainted_nodes", taint=labels.STANDBY_TAINT) == 1

    # What someone takes off is put back, and a pod that needs the node opens it.
    cluster.patch(f"{NODES}/b", {"spec": {"taints": [THEIRS]}})
    eventually(lambda: ours() == [set(), SOFT])
    cluster.add_pod("pinned", nodeSelector={"rack": "b"})
    unschedulable = {"conditions": [{"type": "PodScheduled", "status": "False"}]}
    cluster.patch("/api/v1/namespaces/default/pods/pinned/status", {"status": unschedulable})
    eventually(lambda: all(labels.STANDBY_TAINT not in each for each in ours()))

    spec = {"nodeSelector": {"matchLabels": {"rack": "a"}}, "limitWatts": 10}
    head = {"apiVersion": "joulie.io/v1alpha1", "kind": "PowerBudget"}
    cluster.post(BUDGETS, head | {"metadata": {"name": "rack"}, "spec": spec})
    eventually(lambda: [labels.BUDGET_TAINT in each for each in ours()] == [True, False])

    controller.stop()
    after_passes(fleet.start(POLICY_TYPE="adaptive"), 1)
    eventually(lambda: ours() == [set(), set()])
