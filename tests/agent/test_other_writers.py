"""Another tool sets the limits that the agent holds."""

from functools import partial
from types import SimpleNamespace

import pytest

from joulie.agent import host_cpus, host_gpus
from joulie.agent.limit_writer import LimitWriter
from joulie.api.hardware import Ceiling
from joulie.nodecontrol.contention import PAUSE
from tests.agent.governing import GovernorRig, cpu_preset, gpu_preset, locks, word
from tests.agent.rig import Rig, cpu_pct, cpu_watts, gpu_pct, gpu_watts
from tests.support.machine import MICRO, put


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    for module in (host_cpus, host_gpus):
        monkeypatch.setattr(module, "LimitWriter", partial(LimitWriter, clock=lambda: clock.now))
    return clock


class Limit:
    """One limit of 400 that a cap of 60 % takes to 240, in the units that its file has."""

    def __init__(self, machine, kind):
        self.control, self.plan = (
            ("gpu", gpu_pct) if kind in ("nvidia", "amd") else ("cpu", cpu_pct)
        )
        self.unit = {"nvidia": 1, "cpufreq": 10_000}.get(kind, MICRO)
        if kind == "nvidia":
            self.file = machine.nvidia(0) / "power.limit"
        elif kind == "amd":
            self.file = machine.amd(0, 400, most=400, power1_cap_default=400 * MICRO) / "power1_cap"
        elif kind == "hsmp":
            self.file = machine.hsmp(0, 400) / "power1_cap"
        elif kind == "rapl":
            zone = machine.zone("intel-rapl:0", "package-0", 400, 400)
            self.file = zone / "constraint_0_power_limit_uw"
        else:
            top = {"cpuinfo_max_freq": 4_000_000, "scaling_max_freq": 4_000_000}
            self.file = machine.policy(0, **top) / "scaling_max_freq"
        self.rig = Rig(machine, {"DVFS_MIN_FREQ_KHZ": "2400000"})

    async def run(self, pct, other_tool=None):
        """One pass after the other tool's write. Gives the result, and the limit then."""
        if other_tool:
            self.file.write_text(f"{other_tool * self.unit}\n")
        self.result = await self.rig.run(self.control, pct and self.plan(pct))
        return self.result.result, float(self.file.read_text()) / self.unit

    async def lose(self):
        seen = [await self.run(60, other_tool) for other_tool in (None, 350, 350)]
        assert seen == [("applied", 240), ("applied", 240), ("blocked", 350)]

    @property
    def warnings(self):
        return " ".join(self.rig.hardware.quality.warnings)


@pytest.fixture(params=["nvidia", "amd", "rapl", "hsmp", "cpufreq"])
def limit(machine, request):
    return Limit(machine, request.param)


async def test_the_second_change_is_reported_and_left_even_when_giving_back(limit):
    await limit.lose()
    assert await limit.run(60) == ("blocked", 350)
    for text in (limit.result.message, limit.warnings):
        assert "another tool keeps setting" in text
        assert "left at 350" in text
        assert "stop whatever else sets it" in text
    for _ in range(2):
        assert await limit.run(None) == ("none", 350)
    assert (limit.rig.journal.entries(), "another tool" in limit.warnings) == ({}, False)


async def test_full_power_does_not_overwrite_the_other_tool_either(limit):
    await limit.lose()
    assert await limit.run(100) == ("applied", 350)


async def test_one_write_is_tried_after_each_pause(limit, clock):
    await limit.lose()
    for _ in range(3):
        clock.now += PAUSE - 1
        assert await limit.run(60) == ("blocked", 350)
        clock.now += 1
        assert await limit.run(60) == ("applied", 240)
        assert await limit.run(60, other_tool=350) == ("blocked", 350)


async def test_changes_that_are_hours_apart_are_each_undone(limit, clock):
    await limit.run(60)
    for _ in range(3):
        clock.now += 3 * PAUSE
        assert await limit.run(60, other_tool=350) == ("applied", 240)
    assert await limit.run(None) == ("none", 400)


async def test_our_cap_is_given_back_if_the_other_tool_restores_it(limit):
    await limit.lose()
    assert await limit.run(60, other_tool=240) == ("applied", 240)
    assert await limit.run(None) == ("none", 400)


async def test_a_new_plan_is_tried_at_once_but_new_plans_make_no_fight(machine):
    limit = Limit(machine, "nvidia")
    await limit.lose()
    assert await limit.run(70) == ("applied", 280)
    for pct in (70, 55, 65):
        assert await limit.run(pct, other_tool=350) == ("blocked", 350)


async def test_a_lower_limit_of_another_tool_is_named_and_kept(machine):
    limit = Limit(machine, "nvidia")
    await limit.run(60)
    assert await limit.run(60, other_tool=210) == ("applied", 210)
    assert "is kept at 210 W, set by another tool" in limit.result.message


@pytest.mark.parametrize("kind", ["amd", "nvidia"])
async def test_the_third_return_to_the_default_is_no_driver_reload(machine, kind):
    limit = Limit(machine, kind)
    await limit.run(60)
    for _ in range(2):
        assert await limit.run(60, other_tool=400) == ("applied", 240)
        await limit.run(60)
    assert await limit.run(60, other_tool=400) == ("blocked", 400)


async def test_a_gpu_without_persistence_mode_is_set_again_for_ever(machine):
    limit = Limit(machine, "nvidia")
    put(limit.file.parent, persistence_mode="Disabled")
    await limit.run(60)
    seen = [await limit.run(60, other_tool=400) for _ in range(5)]
    assert seen == [("applied", 240)] + [("blocked", 240)] * 4
    assert "persistence mode" in limit.result.message
    assert await limit.run(60) == ("applied", 240)


async def test_a_value_that_intel_may_have_clamped_is_still_given_back(machine):
    card, rig = machine.intel(0, power1_max=150 * MICRO, power1_rated_max=150 * MICRO), Rig(machine)
    for _ in range(3):
        result = await rig.gpu(gpu_watts(10))
        put(card, power1_max=40 * MICRO)
    await rig.gpu(None)
    assert (result.result, word(card / "power1_max")) == ("blocked", str(150 * MICRO))


@pytest.mark.parametrize(("other_tool", "held"), [(150, 1), (100, 2)])
async def test_a_socket_counts_as_held_only_within_the_ceiling(machine, other_tool, held):
    zones = [machine.zone(f"intel-rapl:{i}", f"package-{i}") for i in (0, 1)]
    rig, ceiling = Rig(machine), Ceiling("a", cpu_watts_per_socket=120)
    for _ in range(4):
        await rig.cpu(cpu_watts(5000), ceiling)
        put(zones[0], constraint_0_power_limit_uw=other_tool * MICRO)
    assert rig.hardware.cpu.ceiling.devices == held


async def test_a_retry_is_not_counted_on_until_the_other_tool_has_been_quiet(machine, clock):
    zone, gpu = machine.zone("intel-rapl:0", "package-0"), machine.nvidia(0)
    rig, ceiling = Rig(machine), Ceiling("a", cpu_watts_per_socket=120, gpu_watts=300)

    async def held():
        """The sockets that are confirmed, and the least that the GPU is counted at."""
        for _ in range(3):
            for control in ("cpu", "gpu"):
                await rig.run(control, None, ceiling)
        return rig.hardware.cpu.ceiling.devices, rig.hardware.gpu.ceiling.least_watts

    for _ in range(3):
        await held()
        put(zone, constraint_0_power_limit_uw=150 * MICRO)
        put(gpu, **{"power.limit": 380})
    await held()
    clock.now += PAUSE
    assert await held() == (0, 400)
    assert word(zone / "constraint_0_power_limit_uw") == str(120 * MICRO)
    clock.now += PAUSE
    assert await held() == (1, 200)


async def test_a_socket_is_rated_at_what_another_tool_has_raised_it_to(machine):
    limit = Limit(machine, "hsmp")
    await limit.run(None, other_tool=300)
    await limit.run(60)
    assert limit.rig.hardware.cpu.cap_range.max_watts_per_socket == 300
    for _ in range(3):
        await limit.run(60, other_tool=380)
    assert limit.rig.hardware.cpu.cap_range.max_watts_per_socket == 380


async def test_the_other_cards_make_up_for_one_that_is_left_above_its_share(machine):
    gpus = [machine.nvidia(index, **{"power.draw": 50}) for index in range(2)]
    rig, ceiling = Rig(machine), Ceiling("a", gpu_watts=620)
    for _ in range(12):
        await rig.gpu(None, ceiling)
        put(gpus[0], **{"power.limit": 380})
    writes = [call for call in machine.tool_calls if "10:00.0 -pl" in call]
    assert len(writes) == 3  # the first, one to undo a change, and one for the new share
    assert word(gpus[1] / "power.limit") == "220.00"
    assert rig.hardware.gpu.ceiling.least_watts == 400 + 200


async def test_only_the_contended_governor_is_left_when_giving_back(machine):
    policies = [machine.governed(i, "acpi-cpufreq", "ondemand", None) for i in (0, 1)]
    rig = GovernorRig(machine)
    for _ in range(3):
        for _ in range(2):
            await rig.cpu(cpu_preset("efficiency"), after=301)
        put(policies[0], scaling_governor="performance")
    assert (await rig.cpu(cpu_preset("efficiency"))).result == "contended"
    await rig.cpu(None)
    assert [word(each / "scaling_governor") for each in policies] == ["performance", "ondemand"]


async def test_another_tools_clock_lock_is_not_reset_when_giving_back(machine):
    busy = {f"clocks_{name}_reasons.active": "0x0" for name in ("throttle", "event")}
    gpus, rig = [machine.nvidia(index, **busy) for index in range(2)], GovernorRig(machine)
    for _ in range(3):
        put(gpus[0], **{"clocks.sm": 900})
        for _ in range(2):
            await rig.gpu(gpu_preset("efficient"), after=301)
        put(gpus[0], **{"clocks.sm": 1785, "lock.gc": "1785,1785"})
        result = await rig.gpu(gpu_preset("efficient"))
    assert result.result == "contended"
    await rig.gpu(None)
    assert [locks(gpu)[0] for gpu in gpus] == ["1785,1785", "none"]


async def test_a_card_that_keeps_coming_back_at_its_default_is_capped_each_time(machine):
    gpus = [machine.nvidia(index, persistence_mode="Enabled") for index in range(2)]
    rig = Rig(machine)
    for _ in range(5):
        assert (await rig.gpu(gpu_watts(240))).result == "applied"
        put(gpus[0], lost="", **{"power.limit": 400})
        assert (await rig.gpu(gpu_watts(240))).result == "error"
        (gpus[0] / "lost").unlink()
