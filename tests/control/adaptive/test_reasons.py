"""A node without a limit gives the real cause, and one that is only observed gets its plan."""

import pytest

from joulie.config.catalog import builtin_catalog
from joulie.control.budgets.ratings import rate
from joulie.control.policies.adaptive.limits import SETTLE
from tests.control.adaptive.test_limits import ECO, pair
from tests.support.control import Cluster, cpu_node, gpu_node, pod


def gpus(model="NVIDIA_H100_NVL", **report):
    build = gpu_node(model, clocks=False)
    return build._replace(hardware=build.hardware | {"gpu": build.hardware["gpu"] | report})


def reason(cluster, kind):
    findings = cluster.plan.nodes[cluster.names[ECO]].intent.findings
    return next(finding.reason for finding in findings if finding.type == kind)


@pytest.mark.parametrize(
    ("build", "variables", "expected"),
    [
        (gpus(capRangePerGpu=None, controlAvailable=False), {}, "GPURangeUnknown"),
        (gpus("Unheard of", capRangePerGpu=None), {}, "GPURangeUnknown"),
        (gpus(controlAvailable=False), {}, "GPUCapNotApplicable"),
        (gpus(controlAvailable=False, couldControl=False), {}, "GPUCapNotApplicable"),
        (gpus(controlAvailable=False, couldControl=True), {}, "WithinSlowdownLimit"),
        (gpus(), {"ADAPTIVE_CAPS": "false"}, "LimitsOff"),
        (gpus(), {"ADAPTIVE_MAX_SLOWDOWN": "0"}, "NoLimitPlanned"),
    ],
)
def test_why_gpus_have_no_cap(build, variables, expected):
    assert reason(pair(build, pod(gpus=1), **variables), "GPUEcoCap") == expected


def test_why_gpus_have_no_clock_ceiling():
    assert reason(pair(gpus()), "GPUGovernorPreset") == "ClockCeilingUnavailable"
    strict = pair(gpu_node(), ADAPTIVE_MAX_SLOWDOWN="0")
    assert reason(strict, "GPUGovernorPreset") == "NoLimitPlanned"


@pytest.mark.parametrize(
    ("build", "watts", "variables", "expected"),
    [
        (cpu_node(), None, {}, "AwaitingPowerReading"),
        (cpu_node(), 10, {}, "NoLimitPlanned"),
        (cpu_node(), None, {"ADAPTIVE_MAX_SLOWDOWN": "0"}, "NoLimitPlanned"),
        (cpu_node(), 700, {"ADAPTIVE_CAPS": "false"}, "LimitsOff"),
        (cpu_node(), 700, {"NODE_POWER_SCOPE": "host"}, "NoPackagePower"),
        (cpu_node("Unheard of", tdp_w=None), 700, {}, "CPURangeUnknown"),
    ],
)
def test_why_cpus_have_no_cap(build, watts, variables, expected):
    cluster = pair(build, pod(cores=150), **variables)
    cluster.cpu_w = {ECO: watts} if watts else {}
    assert reason(cluster.step(SETTLE + 1), "CPUEcoCap") == expected


def test_the_plan_names_the_sleeping_node_of_each_pod_that_has_no_awake_one():
    cluster = Cluster([cpu_node()] * 2, SLEEP_AFTER="0s")
    cluster.bind(pod(cores=90), 0)
    assert cluster.run(5).phases == ["awake", "asleep"]
    cluster.submit(pod(cores=90), count=3)
    assert list(cluster.step().plan.waiting.values()) == [cluster.names[1]] * 2

    cluster.state.set_unpowered(frozenset(cluster.names[1:]))
    assert cluster.step().plan.nodes[cluster.names[1]].adaptive.kept_asleep_by_budget


def test_a_budget_counts_on_no_cap_that_an_observing_agent_only_could_set():
    def floor(build):
        facts = Cluster([build]).info(0).traits.facts
        return rate(facts, 0, (None, None), builtin_catalog(), None, counted=True).gpu.least

    assert floor(gpus()) == 4 * 200
    assert floor(gpus(controlAvailable=False, couldControl=True)) == 4 * 400
