"""The real controller and `joulie release`, on a real API server, with sushy-emulator as BMCs."""

import uuid

from joulie.api import labels
from joulie.api.times import format_time
from tests.controller.harness import after_passes
from tests.controller.machines import EAGER, THEIRS, VOLUMES
from tests.support.cluster import BUDGETS, HARDWARE, NODES, PODS, TWINS, pod_manifest
from tests.support.waiting import eventually


def test_only_an_empty_node_that_passes_every_check_is_powered_off(cluster, machines):
    machines.rack("empty")
    machines.rack("busy")
    machines.rack("unwilling", {labels.SLEEP: "false"})
    machines.rack("master", {"node-role.kubernetes.io/control-plane": ""})
    machines.rack("ours")
    machines.rack("disks")
    machines.rack("miswired", system_uuid=str(uuid.uuid4()))
    machines.rack("unlisted", secret=False)
    cluster.add_pod("work", nodeName="busy")
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "logs", "uid": "1"}
    mirror = {"kubernetes.io/config.mirror": "1"}
    for name, mark in ("logs", {"ownerReferences": [owner]}), ("static", {"annotations": mirror}):
        cluster.post(
            PODS, pod_manifest(name, nodeName="empty") | {"metadata": {"name": name} | mark}
        )
    pin = {"key": "topology.topolvm.io/node", "operator": "In", "values": ["disks"]}
    volume = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "csi": {"driver": "topolvm.io", "volumeHandle": "1"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [pin]}]}},
    }
    cluster.post(VOLUMES, {"metadata": {"name": "data"}, "spec": volume})
    controller = machines.start(**EAGER, NODE_NAME="ours")

    machines.until("asleep", "empty")
    cluster.patch(f"{HARDWARE}/empty", {"metadata": {"managedFields": [{}]}})
    cluster.patch(f"{HARDWARE}/empty/status", {"status": {"updatedAt": format_time(1e9)}})
    after_passes(controller)
    assert machines.powered() == machines.bmcs.keys() - {"empty"}
    assert {name: machines.reasons(name)["SleepAllowed"] for name in machines.bmcs} == {
        "empty": "OptedIn",
        "busy": "OptedIn",
        "unwilling": "NotOptedIn",
        "master": "ControlPlaneNode",
        "ours": "ControllerNode",
        "disks": "LocalVolume",
        "miswired": "UUIDMismatch",
        "unlisted": "NoBMCSecret",
    }
    taints = cluster.get(f"{NODES}/empty")["spec"]["taints"]
    assert taints == [THEIRS, {"key": labels.SLEEP_TAINT, "effect": "NoSchedule"}]
    eventually(lambda: {"SleepPlanned", "ShuttingDown", "Asleep"} <= set(machines.events("empty")))
    assert controller.metric("joulie_node_sleep_phase") == 1
    assert controller.metric("joulie_node_sleep_phase", node="empty", phase="asleep") == 1
    assert controller.metric("joulie_twin_nodes_agent_reporting", status="false") == 0
    assert controller.metric("joulie_twin_nodes_power_source") == 7
    assert "s3cret" not in controller.log


def test_a_node_that_fails_to_wake_is_reported_and_another_takes_the_pod(cluster, machines):
    machines.rack("a", {"disk": "ssd"})
    machines.rack("b", {"disk": "ssd"})
    machines.rack("unfit")
    controller = machines.start(**EAGER)
    machines.until("asleep", "a", "b", "unfit")
    controller.kill()
    machines.start(**EAGER, SLEEP_TIMEOUT="4s")

    cluster.add_pod("waiting", nodeSelector={"disk": "ssd"})
    first = min(eventually(machines.powered))
    # Its Node still says Ready, but from the boot that was ended.
    machines.until("failed", first)
    eventually(lambda: "WakeFailed" in machines.events(first))
    machines.bmcs[first].reset("ForceOff")  # for repair
    (second,) = {"a", "b"} - {first}
    eventually(lambda: second in machines.powered())
    machines.boot(second)
    eventually(lambda: machines.is_unmarked(second))
    assert machines.status(second)["sleep"]["cycles"] == 1
    assert machines.powered() == {second}


def test_no_sleeping_node_is_forgotten(cluster, machines):
    leaving = {
        "cordoned": {"spec": {"unschedulable": True}},
        "unmanaged": {"metadata": {"labels": {labels.MANAGED: None}}},
        "opted-out": {"metadata": {"labels": {labels.SLEEP: None}}},
    }
    staying = ["twinless", "scrubbed", "serviced"]
    for name in [*leaving, *staying]:
        machines.rack(name)
    controller = machines.start(**EAGER)
    machines.until("asleep", *machines.bmcs)

    for name, patch in leaving.items():
        cluster.patch(f"{NODES}/{name}", patch)
    cluster.delete(f"{TWINS}/twinless")
    scrub = {"metadata": {"annotations": {labels.SLEEP_RECORD: None}}, "spec": {"taints": [THEIRS]}}
    cluster.patch(f"{NODES}/scrubbed", scrub)
    eventually(lambda: machines.powered() == set(leaving))
    machines.boot("opted-out")
    eventually(lambda: all(map(machines.is_unmarked, leaving)))
    eventually(lambda: machines.twins().keys() == {"opted-out", *staying})
    machines.until("asleep", *staying)
    assert not machines.is_unmarked("scrubbed")

    # Meanwhile someone boots a machine and powers it off again, and the policy changes.
    controller.stop()
    machines.boot("serviced")
    machines.start(POD_NAMESPACE="default", WAKE_MAX_PCT_PER_MINUTE="100")
    eventually(lambda: all(map(machines.is_unmarked, staying)))
    assert machines.powered() == machines.bmcs.keys() - {"serviced"}
    eventually(lambda: "SleepAllowed" not in machines.reasons("twinless"))
    eventually(lambda: "adaptive" not in machines.status("twinless"))


def test_a_new_controller_wakes_no_node_before_it_has_counted_the_watts(cluster, machines):
    machines.rack("a")
    machines.rack("unbudgeted")
    controller = machines.start(**EAGER)
    machines.until("asleep", *machines.bmcs)
    controller.kill()
    head = {"apiVersion": "joulie.io/v1alpha1", "kind": "PowerBudget", "metadata": {"name": "a"}}
    selector = {"matchLabels": {"kubernetes.io/hostname": "a"}}
    cluster.post(BUDGETS, head | {"spec": {"nodeSelector": selector, "limitWatts": 100}})
    cluster.delete(f"{TWINS}/a")
    for name in machines.bmcs:
        cluster.patch(f"{NODES}/{name}", {"spec": {"unschedulable": True}})

    machines.start(**EAGER)
    eventually(lambda: machines.is_unmarked("unbudgeted"))
    eventually(lambda: cluster.get(f"{BUDGETS}/a")["status"]["allocatedWatts"] == 25)
    assert machines.powered() == {"unbudgeted"}
    cluster.delete(f"{BUDGETS}/a")
    eventually(lambda: "a" in machines.powered())


def test_release_needs_neither_the_controller_nor_a_dead_guard(cluster, machines):
    for name in ("a", "b"):
        machines.rack(name)
    controller = machines.start(**EAGER)
    machines.until("asleep", "a", "b")
    controller.kill()
    cluster.delete(HARDWARE)
    cluster.delete(f"{TWINS}/b")
    record = '{"version":1,"key":"example.com/load","effect":"NoSchedule"}'
    taint = {"key": "example.com/load", "value": "high-load", "effect": "NoSchedule"}
    notes = {"joulie.io/guard": "Overloaded", "joulie.io/guard-taint": record}
    cluster.add_node("guarded", annotations=notes)
    cluster.patch(f"{NODES}/guarded", {"spec": {"taints": [THEIRS, taint]}})

    lost = machines.release("--timeout", "2s")
    assert lost.returncode == 1
    assert "a did not confirm: it cannot be powered on: no Secret in joulie-system" in lost.stdout

    done = machines.release("--namespace", "default")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Sleep ended on 2 nodes" in done.stdout
    assert machines.powered() == {"a", "b"}
    assert all(map(machines.is_unmarked, ["a", "b", "guarded"]))
    assert machines.phase("a") == "awake"
