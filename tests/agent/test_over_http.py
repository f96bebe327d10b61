"""The HTTP telemetry and control contracts."""

import aiohttp
import pytest

from joulie.devices.remote import HttpTransport
from tests.agent.endpoint import AT_REST
from tests.agent.rig import Rig, cpu_pct, cpu_watts, gpu_pct, gpu_watts

LIMIT, THROTTLE, GPU = (
    "rapl.set_power_cap_watts",
    "dvfs.set_throttle_pct",
    "gpu.set_power_cap_watts",
)
KNOWN = {
    "joulie.io/hw.cpu-model": "AMD_EPYC_9654",
    "joulie.io/hw.cpu-sockets": "2",
    "nvidia.com/gpu.product": "NVIDIA-H100-NVL-SHARED",
    "nvidia.com/gpu.count": "4",
}
BLOCKED = 200, {"ok": False, "result": "blocked", "message": "not here"}
QUICK = {"DVFS_COOLDOWN": "0", "DVFS_TRIP_COUNT": "1"}


@pytest.fixture
async def connect(machine, endpoint):
    async with aiohttp.ClientSession() as session:
        yield lambda labels=KNOWN, **environ: Rig(
            machine, endpoint.environ | environ, labels, transport=HttpTransport(session, 30)
        )


def sent(endpoint):
    return [{k: v for k, v in request.items() if k != "ts"} for request in endpoint.requests]


async def test_watts_are_for_the_whole_node_and_are_sent_on_each_pass(machine, endpoint, connect):
    machine.zone("intel-rapl:0", "package-0", tdp=200)
    before, rig = machine.files(), connect()
    for _ in range(2):
        result = await rig.cpu(cpu_pct(60))
    assert (result.backend, result.result) == ("rapl", "applied")
    assert (
        sent(endpoint) == [{"node": "n1", "action": LIMIT, "capWatts": 240, "throttlePct": -1}] * 2
    )
    assert (rig.hardware.cpu.cap_scope, machine.files()) == ("node", before)


async def test_nothing_is_sent_without_a_cap(endpoint, connect):
    rig = connect()
    assert [(await rig.cpu({})).result, (await rig.gpu(None)).result] == ["none", "none"]
    assert endpoint.requests == []


async def test_refused_watts_fall_back_to_a_throttle_that_is_lifted_once(endpoint, connect):
    endpoint.answers[LIMIT] = BLOCKED
    rig = connect()
    result = await rig.cpu(cpu_pct(60))
    assert (result.backend, result.result) == ("dvfs", "applied")
    assert endpoint.state["n1"]["throttlePct"] == 40
    endpoint.answers.clear()
    for _ in range(2):
        assert (await rig.cpu(cpu_pct(60))).backend == "rapl"
    assert [r["throttlePct"] for r in endpoint.requests if r["action"] == THROTTLE] == [40, 0]


async def test_a_percentage_of_an_unknown_cpu_is_a_fixed_throttle(endpoint, connect):
    rig = connect(labels={})
    await rig.cpu(cpu_pct(72.5))
    assert sent(endpoint) == [
        {"node": "n1", "action": THROTTLE, "throttlePct": 28, "capWatts": 216}
    ]
    await rig.cpu(None)
    assert endpoint.state["n1"] == AT_REST


@pytest.mark.parametrize(("pct", "targets"), [(60, [180, 120, 0]), (100, [0, 0, 0])])
async def test_a_fixed_throttle_reads_the_telemetry_on_every_pass(endpoint, connect, pct, targets):
    rig, observed = connect(labels={}, TELEMETRY_CPU_CONTROL_MODE="dvfs"), []
    for document in ({"packagePowerWatts": 300}, {"packagePowerWatts": 200}, "nonsense"):
        endpoint.telemetry = document
        assert (await rig.cpu(cpu_pct(pct))).result == "applied"
        observed.append(rig.metric("joulie_dvfs_observed_power_watts"))
    assert observed == [300, 200, None]
    assert [request["capWatts"] for request in endpoint.requests] == targets


def otlp(watts):
    attributes = [{"key": "hw.type", "value": {"stringValue": "cpu"}}]
    gauge = {
        "name": "hw.power",
        "gauge": {"dataPoints": [{"attributes": attributes, "asInt": watts}]},
    }
    return {"resourceMetrics": [{"scopeMetrics": [{"metrics": [gauge]}]}]}


@pytest.mark.parametrize(
    ("document", "result", "throttle"),
    [
        (otlp("600"), "applied", 10),
        ({"packagePowerWatts": 600}, "applied", 10),
        ({"cpu": {"packagePowerWatts": 430}}, "applied", 0),
        ({}, "blocked", 0),
        ("nonsense", "error", 0),
    ],
)
async def test_dvfs_mode_steers_by_the_telemetry(endpoint, connect, document, result, throttle):
    endpoint.telemetry = document
    rig = connect(TELEMETRY_CPU_CONTROL_MODE="dvfs", **QUICK)
    assert (await rig.cpu(cpu_pct(60))).result == result
    assert sent(endpoint) == [
        {"node": "n1", "action": THROTTLE, "throttlePct": throttle, "capWatts": 432}
    ]


@pytest.mark.parametrize(
    ("answer", "result"),
    [
        ((200, {"result": "applied"}), "applied"),
        ((200, {"ok": True, "state": {"gpuCapWattsPerGpuTarget": 400}}), "error"),
        ((200, {"ok": False}), "error"),
        (BLOCKED, "blocked"),
        ((500, {}), "error"),
        ((200, "<html>"), "error"),
    ],
)
async def test_applied_means_that_the_answer_says_so(endpoint, connect, answer, result):
    endpoint.answers[GPU] = answer
    assert (await connect().gpu(gpu_pct(60))).result == result


async def test_an_endpoint_that_is_down_is_an_error_and_is_still_owed(endpoint, connect):
    rig = connect()
    await rig.cpu(cpu_watts(500))
    endpoint.answers[LIMIT] = 503, {}
    assert [(await rig.cpu(spec)).result for spec in (cpu_watts(500), None)] == ["error"] * 2
    assert THROTTLE not in {request["action"] for request in endpoint.requests}
    endpoint.answers.clear()
    assert ((await rig.cpu(None)).result, endpoint.state["n1"]) == ("none", AT_REST)


async def test_a_setting_that_was_never_accepted_is_not_owed(endpoint, connect):
    endpoint.answers[GPU] = BLOCKED
    rig = connect()
    await rig.gpu(gpu_pct(60))
    assert ((await rig.gpu(None)).result, rig.journal.entries()) == ("none", {})


@pytest.mark.parametrize("spec", [gpu_watts(200), gpu_pct(60)])
async def test_a_gpu_cap_on_a_node_without_gpus_is_blocked(endpoint, connect, spec):
    rig = connect(labels={})
    result = await rig.gpu(spec)
    assert (result.result, endpoint.requests, rig.journal.entries()) == ("blocked", [], {})
    assert result.message.startswith("the node has no GPU")


@pytest.mark.parametrize(
    "labels",
    [{"joulie.io/hw.gpu-count": "2"}, {"feature.node.kubernetes.io/pci-10de.present": "true"}],
)
async def test_gpu_watts_need_no_range_but_a_percentage_does(endpoint, connect, labels):
    rig = connect(labels=labels)
    assert (await rig.gpu(gpu_watts(250))).result == "applied"
    assert endpoint.state["n1"]["gpuCapWattsPerGpuTarget"] == 250
    assert (await rig.gpu(gpu_pct(100))).result == "blocked"
    assert endpoint.state["n1"]["gpuCapWattsPerGpuTarget"] > 1000


async def test_a_gpu_percentage_below_the_least_limit_says_so(connect):
    rig = connect()
    assert (await rig.gpu(gpu_pct(60))).message == "240 W per GPU"
    assert (await rig.gpu(gpu_pct(40))).message == (
        "200 W per GPU; 40 % would be 160 W, below the card's least limit of 200 W"
    )
