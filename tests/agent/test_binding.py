"""A cap that reads back but does not hold the draw: what the agent says, and what it confirms."""

from types import SimpleNamespace

import aiohttp
import pytest
from msgspec.structs import replace

from joulie.agent import cpu as cpu_control
from joulie.api.core import NodeStatus, NodeSystemInfo
from joulie.api.hardware import Ceiling
from joulie.devices.remote import HttpTransport
from tests.agent.rig import Rig, cpu_watts, gpu_watts
from tests.agent.test_nvidia import limits
from tests.support.machine import ENERGY_RANGE, MICRO, number, put

PASS = 20
CEILING = Ceiling("a", cpu_watts_per_socket=120, gpu_watts=620)


class Node:
    """Two packages and two cards that draw what the test says, in virtual time."""

    def __init__(self, machine, **options):
        machine.cpus(sockets=2)
        self.options = options
        self.machine, self.now = machine, 1_000_000.0
        self.zones = [machine.zone(f"intel-rapl:{i}", f"package-{i}", 200, 200) for i in (0, 1)]
        self.gpus = [machine.nvidia(index, **{"power.draw": 50}) for index in (0, 1)]
        self.rig = None
        self.start_agent()

    def start_agent(self, boot="first"):
        before, self.rig = self.rig, Rig(self.machine, **self.options)
        rig = self.rig
        rig.node = replace(rig.node, status=NodeStatus(node_info=NodeSystemInfo(boot_id=boot)))
        self.meters = {"cpu": rig.host.cpu_meter, "gpu": rig.host.gpu_meter}
        for name, meter in self.meters.items():
            meter._clock = rig.controls[name]._binding._clock = lambda: self.now
            if before:
                rig.controls[name].recover(before.hardware)

    async def run(self, name, spec, draws, seconds, ceiling=None):
        for _ in range(seconds // PASS):
            self.now += PASS
            for zone, gpu, watts in zip(self.zones, self.gpus, draws, strict=True):
                energy = number(zone / "energy_uj") + round(watts * PASS * MICRO)
                put(zone, energy_uj=energy % ENERGY_RANGE)
                put(gpu, **{"power.draw": watts})
            self.meters[name].sample()
            result = await self.rig.run(name, spec, ceiling)
        return result


@pytest.fixture
def node(machine):
    return Node(machine)


async def test_a_package_that_stays_above_its_cap_is_reported_and_not_confirmed(node):
    result = await node.run("cpu", cpu_watts(120), (60, 180), 180, CEILING)
    assert (result.result, node.rig.hardware.cpu.ceiling.devices) == ("applied", 2)

    result = await node.run("cpu", cpu_watts(120), (60, 180), 60, CEILING)
    assert (result.backend, result.result) == ("rapl", "blocked")
    assert "package-1 reads back but does not bind: it drew 180 W under 120 W" in result.message
    [ignored] = node.rig.hardware.cpu.ignored_caps
    assert (ignored.device, ignored.cap_watts, ignored.draw_watts) == ("package-1", 120, 180)
    assert node.rig.hardware.cpu.ceiling.devices == 0
    assert node.rig.metric("joulie_agent_ignored_caps", component="cpu") == 1
    assert number(node.zones[0] / "constraint_0_power_limit_uw") == 120 * MICRO


@pytest.mark.parametrize(
    "stretches",
    [
        [(120, 130, 600)],  # within a meter's error
        [(120, 190, 80), (120, 120, 140)] * 3,  # the bursts that a short-term limit allows
        [(190, 190, 200), (100, 100, 200), (190, 190, 200)],  # a cap that moves
        [(120, 120, 100), (None, 195, 300), (120, 120, 200)],  # no cap for a while
    ],
)
async def test_a_cap_that_binds_is_never_failed(node, stretches):
    for cap, watts, seconds in stretches:
        await node.run("cpu", cap and cpu_watts(cap), (watts, watts), seconds)
        assert node.rig.hardware.cpu.ignored_caps == ()
    assert node.rig.metric("joulie_agent_ignored_caps", component="cpu") == 0


async def test_pauses_in_the_work_do_not_hide_it(node):
    for _ in range(4):
        await node.run("cpu", cpu_watts(120), (195, 60), 40)
        result = await node.run("cpu", cpu_watts(120), (60, 60), 20)
    assert result.result == "blocked"


@pytest.mark.parametrize("ends_with", ["a quiet day", "a reboot"])
async def test_the_finding_outlasts_the_load_and_the_agent(node, ends_with):
    await node.run("cpu", cpu_watts(120), (180, 180), 240, CEILING)
    node.start_agent()
    node.now += 23 * 3600
    result = await node.run("cpu", cpu_watts(120), (40, 40), 200, CEILING)
    assert (result.result, node.rig.hardware.cpu.ceiling.devices) == ("blocked", 0)

    if ends_with == "a reboot":
        node.start_agent(boot="second")
    else:
        node.now += 3600
    result = await node.run("cpu", cpu_watts(120), (40, 40), 20, CEILING)
    assert (result.result, node.rig.hardware.cpu.ceiling.devices) == ("applied", 2)


async def test_a_lasting_breach_is_renewed_once_an_hour(node):
    await node.run("cpu", cpu_watts(120), (180, 60), 240)
    first = node.rig.hardware.cpu.ignored_caps
    await node.run("cpu", cpu_watts(120), (183, 60), 3300)
    assert node.rig.hardware.cpu.ignored_caps == first
    await node.run("cpu", cpu_watts(120), (183, 60), 400)
    assert node.rig.hardware.cpu.ignored_caps[0].seen_at > first[0].seen_at


async def test_a_higher_cap_is_applied_but_not_counted_on(node):
    await node.run("cpu", cpu_watts(120), (150, 150), 240)
    result = await node.run("cpu", None, (150, 150), 20, Ceiling("b", cpu_watts_per_socket=170))
    assert (result.result, node.rig.hardware.cpu.ceiling.devices) == ("applied", 0)
    assert result.message == "170 W per package; a lower cap did not bind on package-0, package-1"


async def test_the_other_card_makes_room_for_one_that_ignores_its_cap(node):
    await node.run("gpu", None, (390, 220), 60, CEILING)
    assert node.rig.hardware.gpu.ceiling.least_watts == 400

    for _ in range(11):
        result = await node.run("gpu", None, (390, limits(node.gpus)[1]), 20, CEILING)
    assert "a lower cap did not bind on 0000:10:00.0" in result.message
    assert [each.device for each in node.rig.hardware.gpu.ignored_caps] == ["0000:10:00.0"]
    assert (limits(node.gpus), node.rig.hardware.gpu.ceiling.least_watts) == ([400, 220], 600)


async def test_a_card_that_is_counted_at_its_rating_gets_it_once_the_ceiling_has_room(node):
    await node.run("gpu", None, (260, 260), 240, Ceiling("a", gpu_watts=400))
    assert (len(node.rig.hardware.gpu.ignored_caps), limits(node.gpus)) == (2, [200, 200])
    for watts, each in ((799, 200), (800, 400), (400, 200)):
        result = await node.run("gpu", None, (260, 260), 20, Ceiling("b", gpu_watts=watts))
        assert (limits(node.gpus), result.result == "blocked") == ([each, each], each == 200)
        assert node.rig.hardware.gpu.ceiling.least_watts == 800


@pytest.mark.parametrize("name", ["cpu", "gpu"])
async def test_a_ceiling_that_was_held_before_the_findings_were_read_is_withdrawn(node, name):
    await node.run(name, None, (390, 390), 240, CEILING)
    stored, node.rig = node.rig.hardware, None
    node.start_agent()
    await node.run(name, None, (60, 60), 20, CEILING)
    assert getattr(node.rig.hardware, name).ceiling.devices == 2
    node.rig.controls[name].recover(stored)
    assert getattr(node.rig.hardware, name).ceiling is None


async def test_a_finding_also_expires_where_nothing_may_be_written(node):
    await node.run("gpu", gpu_watts(250), (250, 330), 240)
    node.options = {"environ": {"SIMULATE_ONLY": "true"}}
    node.start_agent()
    assert node.rig.hardware.gpu.ignored_caps
    node.now += 24 * 3600
    await node.run("gpu", gpu_watts(250), (250, 330), 240)
    assert node.rig.hardware.gpu.ignored_caps == ()


async def test_a_card_is_checked_without_a_budget_and_still_given_back(node):
    result = await node.run("gpu", gpu_watts(250), (250, 330), 240)
    assert "0000:11:00.0 reads back but does not bind: it drew 330 W under 250 W" in result.message
    assert ((await node.rig.gpu(None)).result, limits(node.gpus)) == ("none", [400, 400])


@pytest.mark.parametrize(("watts", "result"), [(200, "applied"), (300, "blocked")])
async def test_over_http_the_telemetry_is_compared(machine, endpoint, monkeypatch, watts, result):
    clock = SimpleNamespace(monotonic=lambda: PASS * len(endpoint.requests))
    monkeypatch.setattr(cpu_control, "time", clock)
    endpoint.telemetry = {"packagePowerWatts": watts}
    async with aiohttp.ClientSession() as session:
        rig = Rig(machine, endpoint.environ, transport=HttpTransport(session, 30))
        results = [(await rig.cpu(cpu_watts(200))).result for _ in range(11)]
    assert (results[0], results[-1]) == ("applied", result)


@pytest.mark.parametrize("on_host", ["TELEMETRY_CPU_CONTROL", "TELEMETRY_CPU_SOURCE"])
@pytest.mark.parametrize(("watts", "result"), [(120, "applied"), (150, "blocked")])
async def test_a_limit_and_a_reading_are_compared_for_the_same_sockets(
    machine, endpoint, monkeypatch, on_host, watts, result
):
    endpoint.telemetry = {"packagePowerWatts": 2 * watts}
    cap = cpu_watts(120 if on_host == "TELEMETRY_CPU_CONTROL" else 240)
    async with aiohttp.ClientSession() as session:
        environ = endpoint.environ | {on_host: "host"}
        node = Node(machine, environ=environ, transport=HttpTransport(session, 30))
        monkeypatch.setattr(cpu_control, "time", SimpleNamespace(monotonic=lambda: node.now))
        assert (await node.run("cpu", cap, (watts, watts), 240)).result == result
