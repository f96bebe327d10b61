"""What the plugin says of pods that have no node. tests/controller has the wait for a boot."""

from joulie.extender import verbs
from tests.plugin.rig import Plugin, twin_status
from tests.plugin.test_commands import words
from tests.support.cluster import NODES, PODS

TAINTED = "0/2 nodes are available: 2 node(s) had untolerated taint(s)."


def test_a_pending_pod_is_explained_and_listed_if_it_waits_for_joulie(cluster, tmp_path):
    cluster.add_node("closed", {"pool": "a"})
    taint = {"key": "joulie.io/power-budget", "effect": "NoSchedule"}
    cluster.patch(f"{NODES}/closed", {"spec": {"taints": [taint]}})
    cluster.add_twin("closed", status=twin_status("eco", 100))
    cluster.add_node("off", {"pool": "b"})
    unpowered = {"predictedSlowdownPct": 0, "predictedSavingPct": 0, "keptAsleepByBudget": True}
    asleep = twin_status("eco", 0, sleep={"phase": "asleep"}, adaptive=unpowered)
    cluster.add_twin("off", status=asleep)
    pods = {
        "by-taint": (TAINTED, {"nodeSelector": {"pool": "a"}}),
        "unpowered": (TAINTED, {"nodeSelector": {"pool": "b"}}),
        "by-extender": (verbs._TOO_TIGHT.format("rack-1"), {"nodeSelector": {"pool": "c"}}),
        "fast": (verbs._ECO, {"nodeSelector": {"pool": "c"}}),
        "huge": ("2 Insufficient cpu.", {"requests": {"cpu": "1000"}}),
        "elsewhere": (TAINTED, {"nodeSelector": {"pool": "c"}}),
    }
    for name, (message, spec) in pods.items():
        cluster.add_pod(name, **spec)
        tried = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
        status = {"conditions": [tried | {"message": message}]}
        cluster.patch(f"{PODS}/{name}/status", {"status": status})
    cluster.add_pod("untried")
    plugin = Plugin(cluster, tmp_path)

    listed = {pod["name"]: pod["waiting"]["message"] for pod in plugin.json("pods")["pods"]}
    assert listed == {
        "by-taint": "A power budget is too tight, and has closed nodes such as closed.",
        "unpowered": "A power budget has no watts to wake nodes such as off.",
        "by-extender": "The PowerBudget rack-1 is too tight, and closes its nodes to new pods.",
        "fast": "It is a performance pod, and the nodes with room for it are eco or draining.",
    }
    status = plugin.text("status")
    assert status.startswith("A power budget has no watts to wake off")
    assert "3 pods Pending for a power budget" in status
    assert "Scheduler 2 Insufficient cpu." in words(plugin.text("pod", "huge"))
