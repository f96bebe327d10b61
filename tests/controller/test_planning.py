"""What the real controller writes for a fleet, and that it then keeps quiet."""

from joulie.api.labels import OWNED_LABEL, POWER_PROFILE
from joulie.api.times import format_time
from tests.controller.harness import CPU, GPU, after_passes, hardware, version
from tests.support.cluster import HARDWARE, TWINS
from tests.support.waiting import eventually


def test_a_mixed_fleet_is_planned_by_family_and_then_left_alone(fleet, cluster):
    fleet.add("cpu-1", "cpu-2")
    fleet.add("gpu-1", "gpu-2", gpu=GPU)
    controller = fleet.start()
    fleet.reaches(
        **{"cpu-1": "performance", "cpu-2": "eco", "gpu-1": "performance", "gpu-2": "eco"}
    )

    twins = fleet.twins()
    assert twins["cpu-2"]["spec"]["cpu"] == {"packagePowerCapPctOfMax": 60}
    assert twins["gpu-2"]["spec"] == {
        "nodeName": "gpu-2",
        "profile": "eco",
        "cpu": {"packagePowerCapWatts": 5000},
        "gpu": {"powerCap": {"scope": "perGpu", "capPctOfMax": 60}},
        "policy": {"name": "static-partition-v1"},
        "scheduling": {"draining": False},
    }
    eventually(lambda: fleet.label("gpu-1") == "performance" == fleet.label("cpu-1"))
    assert fleet.label("gpu-2") == "eco"
    assert fleet.metadata("gpu-2")["annotations"] == {OWNED_LABEL: POWER_PROFILE}

    # With nothing measured, there is no figure that could pass for an idle node.
    status = twins["gpu-2"]["status"]
    assert status.keys() == {
        "schedulableClass",
        "effectiveCapState",
        "predictedPsuStressScore",  # from the caps of the whole cluster, as there are no racks
        "powerMeasurement",
        "lastUpdated",
        "conditions",
    }
    assert status["powerMeasurement"] == {
        "source": "static",
        "cpuTdpW": 720,
        "gpuTdpW": 1600,
        "nodeTdpW": 2320,
        "cpuCappedPowerW": 720,
        "gpuCappedPowerW": 960,
        "nodeCappedPowerW": 1680,
    }

    for prefix in ("joulie_policy", "joulie_operator"):
        assert controller.metric(f"{prefix}_node_state", node="gpu-2", state="ActiveEco") == 1
        assert controller.metric(f"{prefix}_node_profile_label", profile="eco") == 2
    family = "gpu:NVIDIA_H100_NVL"
    assert controller.metric("joulie_policy_family_nodes", family=family) == 2
    assert controller.metric("joulie_policy_family_performance_nodes", family=family) == 1
    assert controller.metric("joulie_twin_nodes_power_source", source="static") == 4
    assert controller.metric("joulie_twin_nodes_power_source", source="http") == 0

    after_passes(controller)
    assert controller.metric("joulie_controller_writes_total") == 12  # label, spec and status
    assert controller.stop() == 0
    restarted = fleet.start()
    after_passes(restarted)
    assert restarted.metric("joulie_controller_writes_total") is None


def test_conditions_follow_the_agent_and_its_report_survives(fleet, cluster):
    fleet.add("a", "b", gpu=GPU)
    cluster.add_node("bare")
    controller = fleet.start(RECONCILE_INTERVAL="1h")
    fleet.reaches(a="performance", b="eco", bare="performance")
    assert fleet.reasons("bare")["AgentReporting"] == "NoNodeHardware"
    assert fleet.status("bare")["powerMeasurement"] == {"source": "static"}
    assert controller.metric("joulie_twin_nodes_agent_reporting", status="false") == 1

    report = {"gpu": {"backend": "host-nvidia", "result": "blocked"}}
    cluster.patch(f"{TWINS}/b/status", {"status": {"controlStatus": report}})
    eventually(lambda: fleet.reasons("b")["GPUEcoCap"] == "GPUCapBlocked")
    assert fleet.status("b")["powerMeasurement"]["nodeCappedPowerW"] == 2320
    assert fleet.status("b")["controlStatus"] == report

    # Without a record of its arrival, the report is as old as it says.
    cluster.patch(f"{HARDWARE}/a", {"metadata": {"managedFields": [{}]}})
    cluster.patch(f"{HARDWARE}/a/status", {"status": hardware(age=16 * 60)})
    eventually(lambda: fleet.reasons("a")["AgentReporting"] == "NodeHardwareStale")
    cluster.patch(f"{HARDWARE}/a/status", {"status": hardware()})
    eventually(lambda: fleet.events("a") == ["NodeHardwareStale", "NodeHardwareCurrent"])
    assert fleet.events("b") == ["GPUCapBlocked"]
    assert fleet.events("bare") == ["NoNodeHardware"]


def test_edits_by_others_are_put_right_and_an_old_status_gets_its_heartbeat(fleet, cluster):
    fleet.add("a", "b")
    fleet.start(RECONCILE_INTERVAL="1h")
    fleet.reaches(a="performance", b="eco")
    before = fleet.twins()["b"]

    cluster.patch(f"{TWINS}/b", {"spec": {"cpu": {"packagePowerCapWatts": 10}}})
    eventually(lambda: fleet.twins()["b"]["spec"] == before["spec"])

    aged = cluster.patch(f"{TWINS}/b/status", {"status": {"lastUpdated": format_time(1000)}})
    eventually(lambda: version(fleet.twins()["b"]["metadata"]) > version(aged["metadata"]))
    assert fleet.status("b") == before["status"]

    cluster.delete(f"{TWINS}/b")
    fleet.reaches(a="performance", b="eco")


def test_presets_follow_the_profile_and_the_pods(fleet, cluster):
    def listing(*presets):
        return {"presets": [{"preset": preset} for preset in presets]}

    fleet.add("cpu-1", "cpu-2", cpu=CPU | {"governor": listing("efficiency")})
    fleet.add("gpu-1", "gpu-2", gpu=GPU | {"governor": listing("sustained", "efficient")})
    controller = fleet.start(
        GOVERNOR_CONTROL="all",
        GPU_GOVERNOR_PERFORMANCE_PRESET="sustained",
        GPU_GOVERNOR_SUSTAINED_ONLY_MULTI_GPU="true",
    )

    def governor(node, part):
        return fleet.twins()[node]["spec"][part].get("governor")

    eventually(lambda: len(fleet.classes()) == 4)
    assert governor("cpu-2", "cpu") == {"preset": "efficiency"}
    assert governor("gpu-2", "gpu") == {"preset": "efficient", "computeClockCeilingPctOfMax": 80}
    assert governor("cpu-1", "cpu") is None
    assert fleet.reasons("cpu-1")["CPUGovernorPreset"] == "PresetNotListed"
    assert fleet.reasons("gpu-1")["GPUGovernorPreset"] == "NoMultiGPUPod"

    cluster.add_pod("training", requests={"nvidia.com/gpu": "2"}, nodeName="gpu-1")
    fleet.set_phase("training", "Running")
    eventually(lambda: governor("gpu-1", "gpu") == {"preset": "sustained"})
    fleet.set_phase("training", "Succeeded")
    eventually(lambda: governor("gpu-1", "gpu") is None)

    # A pod that cannot be read may be a performance pod.
    cluster.add_pod("absurd", requests={"cpu": "1e120"}, nodeName="gpu-2")
    fleet.set_phase("absurd", "Running")
    eventually(lambda: fleet.classes()["gpu-2"] == "draining")
    assert governor("gpu-2", "gpu") is None
    malformed = controller.metric("joulie_controller_malformed_objects_total", kind="Pod")
    assert malformed == 2  # once as pending, and once as running
    assert controller.log.count("does not list the preset performance") == 1


def test_pending_performance_pods_promote_a_node_at_once(fleet, cluster):
    fleet.add("a", "b", "c")
    fleet.start(
        POLICY_TYPE="queue_aware_v1",
        QUEUE_HP_BASE_FRAC="0",
        QUEUE_PERF_PER_HP_NODE="1",
        RECONCILE_INTERVAL="1h",
    )
    fleet.reaches(a="performance", b="eco", c="eco")
    cluster.add_pod("first", performance=True)
    cluster.add_pod("second", nodeSelector={POWER_PROFILE: "performance"})
    fleet.reaches(a="performance", b="performance", c="eco")
    assert fleet.reasons("b")["EcoProfile"] == "PerformanceDemand"


def test_rule_swap_moves_the_eco_node_with_the_clock(fleet):
    fleet.add("a", "b")
    fleet.start(POLICY_TYPE="rule_swap_v1", RECONCILE_INTERVAL="1s")
    fleet.reaches(a="eco", b="performance")
    fleet.reaches(a="performance", b="eco")


def test_absolute_caps_for_gpus_known_from_labels_resources_or_the_agent(fleet, cluster):
    sliced = {"example.com/card": "A100-SXM4-40GB-MIG-1g.5gb-SHARED"}
    cluster.add_node("mig", sliced, {"nvidia.com/mig-1g.5gb": "7"})
    cluster.add_node("shared", {"example.com/card": "L40S-SHARED"}, {"nvidia.com/gpu.shared": "8"})
    fleet.add("dra", gpu=GPU)  # advertises no resource
    fleet.start(
        GPU_PRODUCT_LABEL_KEYS="example.com/card",
        GPU_WRITE_ABSOLUTE_CAPS="true",
        GPU_PERFORMANCE_CAP_PCT_OF_MAX="80",
        GPU_MODEL_CAPS_JSON='{"A100-SXM4-40GB": {"minCapWatts": 100, "maxCapWatts": 250}}',
    )
    fleet.reaches(mig="performance", shared="performance", dra="performance")
    caps = {node: twin["spec"]["gpu"]["powerCap"] for node, twin in fleet.twins().items()}
    assert {node: cap["capWattsPerGpu"] for node, cap in caps.items()} == {
        "mig": 200,
        "shared": 280,
        "dra": 320,
    }
