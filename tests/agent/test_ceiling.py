"""A power budget's ceiling on a node's devices, and what the agent answers to it."""

import aiohttp
import pytest

from joulie.api.hardware import Ceiling
from joulie.devices.remote import HttpTransport
from tests.agent.rig import Rig, cpu_pct, gpu_pct
from tests.agent.test_nvidia import limits, on_setting
from tests.agent.test_over_http import BLOCKED, GPU, KNOWN, LIMIT
from tests.support.cluster import HARDWARE
from tests.support.machine import MICRO, number, put
from tests.support.waiting import eventually

CPUS = Ceiling("a", cpu_watts_per_socket=120)
GPUS = Ceiling("a", gpu_watts=620)


@pytest.fixture
def gpus(machine):
    return [machine.nvidia(index, **{"power.draw": 50}) for index in range(2)]


@pytest.mark.parametrize(("spec", "watts"), [(None, 120), (cpu_pct(100), 120), (cpu_pct(50), 100)])
async def test_the_lower_of_ceiling_and_cap_holds(machine, spec, watts):
    machine.cpus(sockets=1)
    zone, rig = machine.zone("intel-rapl:0", "package-0", 200, 200), Rig(machine)
    await rig.cpu(spec, CPUS)
    assert number(zone / "constraint_0_power_limit_uw") == watts * MICRO
    assert (rig.hardware.cpu.ceiling.id, rig.hardware.cpu.ceiling.devices) == ("a", 1)


async def test_cpus_with_clocks_only_are_not_held_and_not_throttled(machine):
    machine.cpus(sockets=1)
    for cpu in range(2):
        machine.policy(cpu)
    before, rig = machine.files(), Rig(machine)
    await rig.cpu(None, CPUS)
    assert (rig.hardware.cpu.ceiling.devices, machine.files()) == (0, before)
    await rig.cpu(cpu_pct(50), CPUS)
    assert rig.hardware.cpu.ceiling.devices == 0
    assert machine.files() != before


async def test_cards_are_lowered_before_others_are_raised(machine, gpus):
    rig = Rig(machine)
    put(gpus[1], **{"power.draw": 400})
    await rig.gpu(None, GPUS)
    assert limits(gpus) == [220, 400]
    earlier = len(machine.tool_calls)
    put(gpus[0], **{"power.draw": 220})
    await rig.gpu(None, GPUS)
    writes = [call for call in machine.tool_calls[earlier:] if "-pl" in call]
    assert writes == ["-i 00000000:11:00.0 -pl 310", "-i 00000000:10:00.0 -pl 310"]


async def test_a_stuck_card_is_made_up_for_until_it_recovers(machine, gpus):
    on_setting(machine, "exit 4", "10:00.0")
    rig = Rig(machine)
    await rig.gpu(None, GPUS)
    assert (limits(gpus), rig.hardware.gpu.ceiling) == ([400, 310], None)
    await rig.gpu(None, GPUS)
    assert (limits(gpus), rig.hardware.gpu.ceiling.least_watts) == ([400, 220], 600)

    machine.before_each_tool_call("")
    for _ in range(3):
        await rig.gpu(None, GPUS)
        assert sum(limits(gpus)) <= 620
    assert (limits(gpus), rig.hardware.gpu.ceiling.least_watts) == ([310, 310], 400)


def test_making_up_for_it_does_not_wait_for_the_next_check(cluster, machine, gpus, start_agent):
    on_setting(machine, "exit 4", "10:00.0")
    cluster.add_node("n1")
    start_agent(RECONCILE_INTERVAL="1h")
    eventually(lambda: cluster.get(f"{HARDWARE}/n1")["status"]["gpu"])
    cluster.patch(f"{HARDWARE}/n1", {"spec": {"ceiling": {"id": "a", "gpuWatts": 620}}})
    eventually(lambda: limits(gpus) == [400, 220])


async def test_a_card_that_keeps_losing_its_limit_stays_counted_at_its_most(machine, gpus):
    rig, seen = Rig(machine), []
    for _ in range(9):
        await rig.gpu(None, GPUS)
        put(gpus[0], **{"power.limit": 400})
        held = rig.hardware.gpu.ceiling
        seen.append((limits(gpus), held and held.least_watts))
    assert seen[3:] == [([400, 220], 600)] * 6


async def test_the_watts_of_a_card_that_stops_answering_wait_for_a_new_ceiling(machine, gpus):
    rig = Rig(machine)
    await rig.gpu(None, GPUS)
    put(gpus[0], lost="")
    for _ in range(2):
        await rig.gpu(None, GPUS)
        assert (limits(gpus), rig.hardware.gpu.ceiling.devices) == ([310, 310], 1)
    await rig.gpu(None, Ceiling("b", gpu_watts=350))
    assert limits(gpus) == [310, 350]


async def test_a_ceiling_goes_through_a_control_endpoint(machine, endpoint):
    ceiling, state = Ceiling("a", 250, 1000), endpoint.state["n1"]
    async with aiohttp.ClientSession() as session:
        rig = Rig(machine, endpoint.environ, KNOWN, transport=HttpTransport(session, 30))

        async def held():
            await rig.cpu(None, ceiling)
            await rig.gpu(gpu_pct(100), ceiling)
            return rig.hardware.cpu.ceiling.devices, rig.hardware.gpu.ceiling.devices

        assert await held() == (2, 4)
        assert (state["capWatts"], state["gpuCapWattsPerGpuTarget"]) == (500, 250)
        endpoint.answers = {LIMIT: BLOCKED, GPU: BLOCKED}
        assert await held() == (0, 0)
        assert state["throttlePct"] == 0
