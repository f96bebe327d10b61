"""The pool and the limits of the adaptive policy, from the real controller."""

import math
import time
from dataclasses import replace

import msgspec
import numpy as np

from joulie.api.labels import MAX_SLOWDOWN
from joulie.control.planner import Planner
from joulie.control.policies.adaptive.limits import SETTLE
from joulie.control.readings import FacilityReadings, PowerHistory, Readings, SourceNames
from joulie.service.clock import Clock
from joulie.service.lifecycle import in_background
from tests.controller.harness import CPU, GPU, after_passes, dependencies, hardware
from tests.support.cluster import PODS, TWINS, pod_manifest
from tests.support.waiting import eventually, eventually_async

ADAPTIVE = {"POLICY_TYPE": "adaptive", "SLEEP_SPARE": "0"}
ONE_GPU = {"cpu": "1", "nvidia.com/gpu": "1"}
CLOCKS = {"mechanism": "nvidia-smi", "writable": True, "presets": [{"preset": "efficient"}]}


def add_gpu_nodes(cluster, *names, **gpu):
    for name in names:
        cluster.add_node(name, resources={"nvidia.com/gpu": "4"})
        cluster.add_hardware(name, hardware(gpu=GPU | gpu))


def gpu_watts(fleet, node):
    return fleet.twins()[node]["spec"]["gpu"]["powerCap"].get("capWattsPerGpu")


def slowdown(fleet, node):
    return fleet.status(node)["adaptive"]["predictedSlowdownPct"]


def test_pods_set_the_pool_and_the_limits_without_waiting_for_a_pass(cluster, fleet):
    add_gpu_nodes(cluster, "a", "b", "c", "d")
    controller = fleet.start(**ADAPTIVE, RECONCILE_INTERVAL="1h")
    fleet.reaches(a="performance", b="eco", c="eco", d="eco")
    usual = gpu_watts(fleet, "b")
    assert 200 <= usual < 400
    assert 0 < slowdown(fleet, "b") <= 10
    assert fleet.status("b")["adaptive"]["predictedSavingPct"] > 0
    assert fleet.reasons("b")["GPUEcoCap"] == "WithinSlowdownLimit"
    assert (gpu_watts(fleet, "a"), slowdown(fleet, "a")) == (None, 0)

    strict = pod_manifest("strict", requests=ONE_GPU, nodeName="b")
    strict["metadata"]["annotations"] = {MAX_SLOWDOWN: "1%"}
    cluster.post(PODS, strict)
    eventually(lambda: slowdown(fleet, "b") <= 1, timeout=45)
    assert (gpu_watts(fleet, "b") or 400) > usual == gpu_watts(fleet, "c")

    pin = {"kubernetes.io/hostname": "d"}
    cluster.add_pod("waiting", performance=True, requests=ONE_GPU, nodeSelector=pin)
    eventually(lambda: fleet.label("d") == "performance", timeout=45)
    eventually(lambda: fleet.reasons("d")["EcoProfile"] == "PendingPerformancePod")

    # The policy leaves DaemonSet pods out of its counts, but one that must stay fast still does.
    stray = pod_manifest("stray", performance=True, nodeName="c")
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "fast", "uid": "1"}
    stray["metadata"]["ownerReferences"] = [owner]
    cluster.post(PODS, stray)
    eventually(lambda: fleet.classes()["c"] == "draining", timeout=45)
    assert gpu_watts(fleet, "c") is None

    cluster.delete(f"{PODS}/waiting")
    # A pod that leaves calls for no pass, but this one does.
    cluster.add_pod("elsewhere", performance=True, nodeSelector={"example.com/nowhere": "true"})
    held = eventually(lambda: fleet.status("d")["adaptive"]["surplusSince"])
    controller.kill()
    specs = {name: twin["spec"] for name, twin in fleet.twins().items()}
    after_passes(fleet.start(**ADAPTIVE))
    assert {name: twin["spec"] for name, twin in fleet.twins().items()} == specs
    assert fleet.status("d")["adaptive"]["surplusSince"] == held


def test_a_power_cap_stands_in_where_the_agent_sets_no_clock_ceiling(cluster, fleet):
    add_gpu_nodes(cluster, "a", "clocks", "unwilling", governor=CLOCKS)
    add_gpu_nodes(cluster, "plain")
    fleet.start(**ADAPTIVE, GOVERNOR_CONTROL="all")
    fleet.reaches(a="performance", clocks="eco", plain="eco", unwilling="eco")
    governor = fleet.twins()["clocks"]["spec"]["gpu"]["governor"]
    assert governor["preset"] == "efficient"
    assert 50 <= governor["computeClockCeilingPctOfMax"] < 100
    assert gpu_watts(fleet, "clocks") is None
    assert fleet.reasons("clocks")["GPUEcoCap"] == "ClockCeilingInstead"
    assert gpu_watts(fleet, "plain")

    report = {"controlStatus": {"gpuGovernor": {"result": "disabled"}}}
    cluster.patch(f"{TWINS}/unwilling/status", {"status": report})
    eventually(lambda: gpu_watts(fleet, "unwilling") == gpu_watts(fleet, "plain"))
    assert "governor" not in fleet.twins()["unwilling"]["spec"]["gpu"]

    report = {"controlStatus": {"gpu": {"result": "blocked"}}}
    cluster.patch(f"{TWINS}/plain/status", {"status": report})
    eventually(lambda: slowdown(fleet, "plain") == 0)


async def test_a_cpu_cap_follows_a_settled_reading_and_outlives_the_leader(cluster, kube):
    cluster.add_node("a")
    cluster.add_node("b")
    for name in "ab":
        cluster.add_hardware(name, hardware(cpu=CPU | {"totalCores": 64}))
    cluster.add_pod("work", requests={"cpu": "60"}, nodeName="b")
    deps = dependencies(kube, Clock(), **ADAPTIVE)
    caches, settings = deps.cache, deps.settings

    def target(watts, later, settings=settings):
        now, history = time.time() + later, PowerHistory(settings.power_source(SourceNames(*"abc")))
        readings = Readings(
            history.record({"b": 0}, np.array([watts]), now, now), FacilityReadings()
        )
        return (
            Planner(caches.state, settings.planning, settings.policy).plan(readings, now).nodes["b"]
        )

    async with in_background(*caches.watches()):
        await eventually_async(caches.synced)
        assert target(math.nan, 2 * SETTLE).spec.cpu.package_power_cap_watts is None
        # A rate over five minutes still shows the node as it was before its pod.
        rated = replace(settings, node_power=replace(settings.node_power, source="prometheus"))
        assert target(650, 2 * SETTLE, rated).spec.cpu.package_power_cap_watts is None
        assert target(650, 7 * 60, rated).spec.cpu.package_power_cap_watts
        planned = target(650, 2 * SETTLE)
        spec, status = planned.spec, planned.status
        per_socket = spec.cpu.package_power_cap_watts
        assert per_socket == math.ceil(status.adaptive.cpu_cap_watts / 2) < 650 / 2
        assert 0 < status.adaptive.predicted_slowdown_pct <= 10

        # A new leader must not take the capped draw for the node's demand, and cut it again.
        cluster.add_twin("b", msgspec.to_builtins(spec), msgspec.to_builtins(status))
        await eventually_async(
            lambda: (twin := caches.state.node("b").twin) and twin.status.adaptive
        )
        assert target(2 * per_socket, 4 * SETTLE).spec == spec
