"""WorkloadPolicies, through the real API server, controller and extender."""

import itertools
import subprocess
import sys
import time

from joulie.api.labels import digest
from joulie.api.times import format_time
from joulie.sim.sandbox.roles import ROLES
from tests.controller.harness import GPU, after_passes, hardware, version, web_server
from tests.support.cluster import PODS, POLICIES, TWINS, pod_manifest
from tests.support.extender import Extender, asked_pod
from tests.support.waiting import eventually

CLOCKS = {"mechanism": "nvidia-smi", "writable": True, "presets": [{"preset": "efficient"}]}


def selecting(app):
    return {"selector": {"matchLabels": {"app": app}}}


def labelled(pod, app):
    pod["metadata"]["labels"] = {"app": app}
    return pod


def status_of(cluster, name):
    return cluster.get(f"{POLICIES}/{name}")["status"]


def reasons(cluster, name):
    return {each["type"]: each["reason"] for each in status_of(cluster, name)["conditions"]}


def without_policies(cluster, role):
    refused = {"workloadpolicies", "horizontalpodautoscalers"}
    rules = [rule for rule in ROLES[role] if not refused & set(rule["resources"])]
    return cluster.plane.add_account(f"older-{role}", rules)


def test_a_policy_gives_the_class_in_the_controller_and_the_extender(cluster, fleet):
    fleet.add("a", "b")
    cluster.post(PODS, labelled(pod_manifest("web", nodeName="b"), "web"))
    signal = {"signal": {"preset": "vllm"}}
    cluster.add_policy("web", selecting("web") | {"class": "performance"} | signal)
    fleet.start(RECONCILE_INTERVAL="1h")
    extender = Extender.start(cluster, {"POLICY_TYPE": "static_partition"})
    web, other = labelled(asked_pod(), "web"), labelled(asked_pod(), "other")
    fleet.reaches(a="performance", b="draining")
    assert fleet.twins()["b"]["metadata"]["generation"] == 1  # it never had a cap
    eventually(lambda: extender.passing(["a", "b"], web) == ["a"])
    assert extender.passing(["a", "b"], other) == ["a", "b"]
    expected = {"Accepted": "Accepted", "Measuring": "NotAdaptive"}
    eventually(lambda: reasons(cluster, "web") == expected)
    assert status_of(cluster, "web")["pods"] == 1

    cluster.patch(f"{POLICIES}/web", {"spec": {"class": "standard", "signal": None}})
    fleet.reaches(a="performance", b="eco")
    eventually(lambda: extender.passing(["a", "b"], web) == ["a", "b"])
    eventually(lambda: status_of(cluster, "web")["observedGeneration"] == 2)
    assert reasons(cluster, "web") == {"Accepted": "Accepted"}


def test_both_work_without_the_rights_that_an_older_chart_lacks(cluster, fleet):
    fleet.add("a", "b")
    fleet.start(POLICY_TYPE="adaptive", KUBECONFIG=without_policies(cluster, "controller"))
    extender = Extender.start(cluster, {"KUBECONFIG": without_policies(cluster, "extender")})
    fleet.reaches(a="performance", b="eco")
    eventually(lambda: extender.passing(["a", "b"]) == ["a"])


def test_a_signal_sets_a_ceiling_that_outlives_the_leader_but_not_a_release(cluster, fleet):
    def ceilings():
        pods = fleet.twins()["b"]["spec"]["gpu"].get("standardPods", ())
        return {pod["pod"]: pod.get("computeClockCeilingPctOfMax") for pod in pods}

    def workload():
        (only,) = status_of(cluster, "train")["workloads"]
        return only

    for name in "ab":
        cluster.add_node(name, resources={"nvidia.com/gpu": "4"})
        cluster.add_hardware(name, hardware(gpu=GPU | {"governor": CLOCKS, "holdersKnown": True}))
    pod = pod_manifest("train", requests={"nvidia.com/gpu": "1"}, nodeName="b")
    cluster.post(PODS, labelled(pod, "train"))
    cluster.add_policy("train", selecting("train") | {"signal": {"progress": "steps_total"}})
    steps, series = itertools.count(), 'steps_total{namespace="default",pod="train"}'
    with web_server(lambda _: (200, f"{series} {next(steps)}\n".encode())) as exporter:
        environ = {
            "POLICY_TYPE": "adaptive",
            "SLEEP_SPARE": "0",
            "GOVERNOR_CONTROL": "gpu",
            "ADAPTIVE_SIGNAL_WINDOW": "1h",
            "PROMETHEUS_ADDRESS": cluster.plane.start_prometheus({"pods": exporter}, "200ms"),
        }
        controller = fleet.start(**environ)
        eventually(lambda: reasons(cluster, "train")["Measuring"] == "Measuring")
        assert (workload()["name"], workload()["reason"]) == ("Pod/train", "Learning")
        written = version(cluster.get(f"{POLICIES}/train")["metadata"])
        after_passes(controller, 4)
        assert version(cluster.get(f"{POLICIES}/train")["metadata"]) == written
        controller.kill()

        # As if it had gone on for an hour.
        measured = {"slowdownPct": 8, "uncertaintyPct": 1, "clockCeilingPct": 80, "comparisons": 5}
        measured["measuredAt"] = format_time(time.time())
        learned = workload() | {"clockCeilingPct": 80, "measured": measured, "limitedSeconds": 3600}
        learned["reason"] = "NearObjective"
        cluster.patch(f"{POLICIES}/train/status", {"status": {"workloads": [learned]}})
        applied = {"controlStatus": {"gpuGovernor": {"result": "applied"}}}
        cluster.patch(f"{TWINS}/b/status", {"status": applied})
        controller = fleet.start(**environ)
        eventually(lambda: ceilings() == {digest("default/train"): 80})
        eventually(lambda: workload()["reason"] != "NearObjective")
        assert workload()["measured"] == measured
        names = {"workload_namespace": "default", "policy": "train", "workload": "Pod/train"}
        for name, value in {
            "slowdown_ratio": 0.08,
            "slowdown_uncertainty_ratio": 0.01,
            "clock_ceiling_ratio": 0.8,
            "reason": 1,
        }.items():
            assert controller.metric(f"joulie_workload_{name}", **names) == value
        assert controller.metric("joulie_workload_limited_seconds_total", **names) >= 3600

        kubeconfig = cluster.plane.add_account("joulie-release", ROLES["release"])
        release = ["-m", "joulie", "release", "--kubeconfig", kubeconfig, "--timeout", "1s"]
        subprocess.run([sys.executable, *release], capture_output=True, check=False)
        eventually(lambda: not cluster.get(TWINS)["items"])
        eventually(lambda: reasons(cluster, "train")["Measuring"] == "Released")
        assert "clockCeilingPct" not in workload()
        assert workload()["measured"] == measured
        assert controller.metric("joulie_workload_clock_ceiling_ratio") is None
