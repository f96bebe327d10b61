"""Where the charts' pods can run, as the real scheduler and DaemonSet controller see it."""

import pytest

from joulie.api import labels
from tests.support.cluster import NODES, PODS
from tests.support.helm import pod_of, service_of, variables_of, workloads
from tests.support.waiting import eventually

GUARDS = {"key": "kube-dethrottler/high-load", "value": "high-load", "effect": "NoSchedule"}
CUSTOM = {"key": "example.com/busy", "value": "high-load", "effect": "NoExecute"}
SLEEP = {"key": labels.SLEEP_TAINT, "effect": "NoSchedule"}
OVER_BUDGET = {"key": labels.BUDGET_TAINT, "effect": "NoSchedule"}
POWERED_OFF = {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}
CONTROL_PLANE = {"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}
EXTENDER = {"schedulerExtender": {"enabled": True}}
PRESENT, CLIENT, DRIVER = (f"nvidia.com/gpu.{key}" for key in ("present", "deploy.client", "count"))


def add_node(cluster, name, taints, node_labels=None):
    cluster.add_node(name, {"kubernetes.io/os": "linux"} | (node_labels or {}))
    cluster.patch(f"{NODES}/{name}", {"spec": {"taints": taints}})


def schedule(cluster, found):
    """The node that a pod of each workload gets, or None, by the workload's name."""
    for workload in found:
        metadata = workload["spec"]["template"]["metadata"] | {"name": workload["metadata"]["name"]}
        spec = pod_of(workload) | {"serviceAccountName": "default"}
        cluster.post(PODS, {"metadata": metadata, "spec": spec})

    def decided(name):
        pod = cluster.get(f"{PODS}/{name}")
        return pod["status"].get("conditions") and pod

    names = [workload["metadata"]["name"] for workload in found]
    return {
        name: eventually(lambda name=name: decided(name))["spec"].get("nodeName") for name in names
    }


def hooks_of(manifests):
    return [each for each in workloads(manifests) if each["kind"] == "Job"]


@pytest.mark.parametrize("taint", [GUARDS, CUSTOM], ids=["default", "custom"])
def test_every_pod_starts_while_every_node_is_overloaded_and_held_back(cluster, helm, taint):
    add_node(cluster, "busy", [taint, OVER_BUDGET])
    keys = {"guardTaintKeys": [CUSTOM["key"]]} if taint is CUSTOM else {}
    own = {"controllerManager": {"tolerations": [{"key": "mine", "operator": "Exists"}]}}
    manifests = helm.render("joulie", EXTENDER | keys | own)
    pool = workloads(helm.render("joulie", keys | {"agent": {"mode": "pool"}}), "agent")
    manifests += helm.render("joulie-guard", {"config": {"taintKey": taint["key"]}})
    manifests += helm.render("joulie-simulator") if taint is GUARDS else []
    cluster.plane.start_scheduler()
    placed = schedule(cluster, workloads(manifests) + pool)
    assert len(placed) >= 8
    assert set(placed.values()) == {"busy"}, placed


def test_hooks_tolerate_the_sleep_taint_but_prefer_a_node_that_stays_on(cluster, helm):
    manifests = helm.render("joulie") + helm.render("joulie-guard")
    hooks = hooks_of(manifests)
    assert len(hooks) == 3
    sleepy = {labels.SLEEP: "true"}
    add_node(cluster, "off", [SLEEP, POWERED_OFF])
    add_node(cluster, "on", [SLEEP, GUARDS], sleepy)
    cluster.plane.start_scheduler()
    assert set(schedule(cluster, hooks).values()) == {"on"}

    # An empty node would otherwise win over these two, which are half full.
    for node, node_labels in (("controllers", sleepy), ("never-sleeps", {})):
        cluster.delete(PODS)
        add_node(cluster, node, [], node_labels)
        cluster.add_pod("work", requests={"cpu": "32", "memory": "128Gi"}, nodeName=node)
        if node_labels:
            assert set(schedule(cluster, workloads(manifests, "controller")).values()) == {node}
        assert set(schedule(cluster, hooks).values()) == {node}


def test_only_the_extender_may_run_on_the_control_plane(cluster, helm):
    add_node(cluster, "master", [CONTROL_PLANE])
    cluster.plane.start_scheduler()
    found = [w for w in workloads(helm.render("joulie", EXTENDER)) if service_of(w) != "agent"]
    placed = schedule(cluster, found)
    assert [name for name, node in placed.items() if node] == ["joulie-scheduler-extender"]


def test_each_node_of_a_mixed_fleet_has_one_agent_whatever_its_driver_does(cluster, install):
    working = {PRESENT: "true", CLIENT: "true", DRIVER: "8"}
    nodes = {
        "cpu": {},
        "gpu": working,
        "no-driver": {PRESENT: "true", CLIENT: "true"},
        "upgrading": working | {CLIENT: "paused-for-driver-upgrade"},
    }
    for name, node_labels in nodes.items():
        cluster.add_node(name, node_labels)
    cluster.add_node("unmanaged", working | {"joulie.io/managed": "false"})
    operator = {"nri": True, "stopWithDriver": True, "driverLabel": DRIVER}
    agent = {"gpuOperator": operator, "runtimeClassNodeLabel": PRESENT}
    release = install("joulie", {"agent": agent, "controllerManager": {"replicas": 0}})
    cluster.plane.start_controller_manager()
    pods = f"/api/v1/namespaces/{release.namespace}/pods"

    def agents():
        found = []
        for pod in cluster.get(f"{pods}?labelSelector=app.kubernetes.io/name=joulie-agent")[
            "items"
        ]:
            [required] = pod["spec"]["affinity"]["nodeAffinity"].values()
            [node] = required["nodeSelectorTerms"][0]["matchFields"][0]["values"]
            notes = pod["metadata"].get("annotations", {})
            found.append((node, notes.get("nvidia.cdi.k8s.io/container.agent", "")))
        return sorted(found)

    def expect(*with_gpus):
        wanted = [(name, "management.nvidia.com/gpu=all" * (name in with_gpus)) for name in nodes]
        eventually(lambda: agents() == wanted)

    expect("gpu")
    cluster.patch(f"{NODES}/gpu", {"metadata": {"labels": nodes["upgrading"]}})
    cluster.patch(f"{NODES}/no-driver", {"metadata": {"labels": working}})
    expect("no-driver")
    pod = pod_of(release.workload("DaemonSet", "joulie-agent-gpu"))
    assert pod["nodeSelector"] == {"joulie.io/managed": "true", CLIENT: "true"}
    assert (pod["containers"][0]["name"], pod.get("runtimeClassName")) == ("agent", None)
    cluster.plane.processes.stop("kube-controller-manager", grace=0)
    cluster.delete(pods)


@pytest.mark.parametrize("runtime_class", ["nvidia", ""], ids=["named", "default"])
def test_without_nri_only_the_gpu_pods_ask_the_runtime_for_gpus(helm, runtime_class):
    agent = {"runtimeClassName": runtime_class, "gpuOperator": {"stopWithDriver": True}}
    found = {
        each["metadata"]["name"]: (
            pod_of(each).get("runtimeClassName", ""),
            variables_of(each).get("NVIDIA_VISIBLE_DEVICES"),
        )
        for each in workloads(helm.render("joulie", {"agent": agent}), "agent")
    }
    assert found == {"joulie-agent": ("", None), "joulie-agent-gpu": (runtime_class, "all")}
