"""`kubectl joulie check` names each obstacle on the nodes that have it, and on no others."""

import json

from joulie.api import labels
from joulie.kube.kubeconfig import NO_OVERRIDES
from joulie.kube.release import MARKER_NAME
from joulie.plugin.check import run_checks
from joulie.plugin.commands import ViewOptions, scopes_for
from joulie.plugin.obstacles import OBSTACLES
from joulie.plugin.snapshot import ClusterSnapshot
from joulie.plugin.source import connect, fetch
from tests.plugin.rig import LONG_AGO, Plugin, condition, twin_status
from tests.plugin.test_commands import words
from tests.plugin.workloads import add_replica
from tests.support.cluster import HARDWARE, MARKERS

CPU = {"model": "AMD_EPYC_9655", "controlAvailable": True, "telemetryAvailable": True}
GPU = {
    "count": 4,
    "rawModel": "NVIDIA H100 NVL",
    "model": "NVIDIA_H100_NVL",
    "controlAvailable": True,
    "governor": {"presets": [{"preset": "efficient"}]},
}
PREDICTED = {"predictedSlowdownPct": 0, "predictedSavingPct": 0}


def add_node(
    cluster, name, *, cpu=None, gpu=None, sleep="OptedIn", policy="adaptive-v1", why=(), **status
):
    """By default a GPU node with nothing in its way. `why` is a condition's type and reason."""
    cluster.add_node(name, {labels.SLEEP: "false" if name == "notoptedin" else "true"})
    parts = {"cpu": CPU | (cpu or {})} | ({} if gpu is False else {"gpu": GPU | (gpu or {})})
    cluster.add_hardware(name, parts)
    told = PREDICTED | {"consolidation": {"reason": "GainTooSmall"}}
    status = twin_status("eco", 300, **{"source": "prometheus", "adaptive": told} | status)
    if sleep:
        status["conditions"].append(condition("SleepAllowed", str(sleep == "OptedIn"), sleep))
    if why:
        status["conditions"].append(condition(why[0], "False", why[1]))
    cluster.add_twin(name, {"policy": {"name": policy}}, status)


async def checks_of(cluster):
    options = ViewOptions("check", "", "", False, False, 2, False)
    async with connect(str(cluster.kubeconfig), NO_OVERRIDES) as client:
        return run_checks(ClusterSnapshot(await fetch(client, scopes_for(options)), client.now()))


async def findings_of(cluster):
    return {
        each.reason: each.nodes for check in await checks_of(cluster) for each in check.findings
    }


UNREAD = {"source": "prometheus-no-data"}
DECLINED = ("GPUGovernorPreset", "ClockCeilingUnavailable")
OBSERVING = {"controlAvailable": False, "couldControl": True}
SPARED = {"unlimitedServices": [{"pod": "0" * 16, "reason": "UsageUnknown"}]}
# Each node is named after the one obstacle that it has.
CASES = {
    "StatusStale": {"lastUpdated": LONG_AGO},
    "NoAgent": {"agent": ("False", "NodeHardwareStale"), **UNREAD},
    "NoMeter": {"cpu": {"telemetryAvailable": False}, **UNREAD},
    "NotInPrometheus": UNREAD,
    "NoPowerSource": {"source": "static"},
    "NoPowerOverHTTP": {"source": "http-error"},
    "UnknownCPU": {"cpu": {"model": "", "rawModel": "New CPU"}},
    "UnknownGPU": {"gpu": {"model": ""}},
    "FixedCaps": {"policy": "static-partition-v1"},
    "ObserveOnly": {"cpu": OBSERVING, "gpu": OBSERVING, "why": DECLINED},
    "OutsidePilot": {"why": ("EcoProfile", "OutsidePilot")},
    "CapFailed": {"controlStatus": {"gpu": {"result": "error"}}},
    "NoGPUControl": {"gpu": {"controlAvailable": False}},
    "NoCPUControl": {"cpu": {"controlAvailable": False}, "gpu": False},
    "ServiceUsageUnknown": {"adaptive": PREDICTED | SPARED},
    "NoClockCeiling": {"gpu": {"governor": {"presets": [{"preset": "auto"}]}}},
    "GovernorControlOff": {"why": ("GPUGovernorPreset", "GovernorControlOff")},
    "ClockCeilingDeclined": {"why": DECLINED},
    "NotOptedIn": {"sleep": None},
    "SleepOff": {"sleep": None},
    **{
        reason: {"sleep": reason}
        for reason in ("NoBMCSecret", "UUIDMismatch", "BMCFailed", "NoBootID", "VolumesUnknown")
    },
}


async def test_each_obstacle_is_found_on_its_own_node_alone(cluster, tmp_path):
    add_node(cluster, "fine")
    add_node(cluster, "control-plane", sleep="ControlPlaneNode")
    cluster.add_node("notmanaged", {labels.MANAGED: "yes"})
    cluster.add_node("set-aside", {labels.MANAGED: "false"})
    for reason, case in CASES.items():
        add_node(cluster, reason.lower(), **case)
    reasons = (*CASES, "NotManaged")
    assert await findings_of(cluster) == {reason: (reason.lower(),) for reason in reasons}

    result = Plugin(cluster, tmp_path).run("check")
    assert result.returncode == 1
    assert "these checks failed: controller, agents, readings, limits, sleep" in result.stderr
    page = words(result.stdout)
    for reason in CASES:
        obstacle = OBSTACLES[reason]
        assert f"1 node ({reason.lower()}): {obstacle.message} Remedy {obstacle.remedy}" in page


def test_a_cluster_with_nothing_in_its_way_passes(cluster, tmp_path):
    add_node(cluster, "fine", gpu=False)
    add_replica(cluster, "web-1", "fine")
    add_replica(cluster, "web-2", "fine")
    plugin = Plugin(cluster, tmp_path)
    assert plugin.text("check").endswith("Checks of 1 managed node: 8 ok, 1 skipped.\n")
    checks = json.loads(plugin.text("check", "-o", "json"))["checks"]
    assert [each["name"] for each in checks if each["result"] != "ok"] == ["clocks"]


async def test_it_tells_pinned_nodes_from_those_that_consolidation_leaves_alone(cluster):
    for name in ("a", "b"):
        add_node(cluster, name, adaptive=PREDICTED)
    add_replica(cluster, "logs-1", "b", "DaemonSet/logs")
    add_replica(cluster, "bare-1", "a", "")
    assert await findings_of(cluster) == {"NothingMovable": (), "BarePod": ("a",)}
    add_replica(cluster, "web-1", "b")
    add_replica(cluster, "web-2", "b")
    assert await findings_of(cluster) == {"BarePod": ("a",), "ConsolidationOff": ("b",)}


async def test_without_nodes_or_after_a_release_that_is_all_there_is_to_say(cluster):
    assert await findings_of(cluster) == {"NoManagedNodes": ()}
    add_node(cluster, "a", sleep=None)
    cluster.post(MARKERS, {"metadata": {"name": MARKER_NAME}})
    assert await findings_of(cluster) == {"Released": ()}


async def test_prometheus_is_blamed_only_if_no_node_has_a_reading(cluster):
    add_node(cluster, "a", **UNREAD)
    assert await findings_of(cluster) == {"NothingInPrometheus": ("a",)}
    add_node(cluster, "b")
    cluster.patch(f"{HARDWARE}/b/status", {"status": {"stopped": True}})
    assert await findings_of(cluster) == {"NotInPrometheus": ("a",), "NoAgent": ("b",)}
