"""The fallback to clock ceilings, as cpufreq behaves, and the way back from it."""

import pytest

from joulie.agent.host import HostDevices
from joulie.devices import sysfs
from tests.agent.rig import Rig, cpu_pct, cpu_watts
from tests.support.machine import MICRO, number, put, refuse

LOW, TOP = 1_500_000, 3_900_000
QUICK = {"DVFS_COOLDOWN": "0", "DVFS_TRIP_COUNT": "1", "DVFS_EMA_ALPHA": "1", "DVFS_STEP_PCT": "25"}


@pytest.fixture
def policies(machine):
    return [machine.policy(index) for index in range(4)]


@pytest.fixture
def power(monkeypatch):
    power = {"watts": None}

    async def read(_):
        return power["watts"]

    monkeypatch.setattr(HostDevices, "cpu_watts", read)
    return power


def ceilings(policies):
    return [number(policy / "scaling_max_freq") for policy in policies]


async def test_a_locked_limit_falls_back_to_clocks_and_returns(machine, policies, monkeypatch):
    limit = machine.zone("intel-rapl:0", "package-0") / "constraint_0_power_limit_uw"
    rig = Rig(machine)
    with monkeypatch.context() as locked:
        refuse(locked, limit, "ENODATA")
        result = await rig.cpu(cpu_pct(60))
    assert (result.backend, result.result) == ("dvfs", "applied")
    assert ceilings(policies) == [LOW, LOW, TOP, TOP]
    assert rig.metric("joulie_dvfs_throttle_pct") == 40
    assert rig.metric("joulie_dvfs_cpu_max_freq_khz", cpu="1") == LOW

    assert (await rig.cpu(cpu_pct(60))).backend == "rapl"
    assert (ceilings(policies), number(limit)) == ([TOP] * 4, 99 * MICRO)
    assert rig.metric("joulie_dvfs_throttle_pct") == 0


async def test_the_loop_holds_all_packages_to_the_sum_of_their_caps(machine, policies, power):
    machine.cpus(sockets=2)
    rig, steps = Rig(machine, QUICK), []
    for power["watts"] in (395, 500, 500, 400, 300):
        assert (await rig.cpu(cpu_watts(200))).result == "applied"
        steps.append(ceilings(policies).count(LOW))
    assert steps == [0, 1, 2, 2, 1]
    assert rig.metric("joulie_dvfs_actions_total", action="throttle_up") == 2
    assert rig.metric("joulie_dvfs_observed_power_watts") == 300


async def test_no_reading_is_not_applied_and_changes_nothing(machine, policies, power):
    rig = Rig(machine, QUICK)
    power["watts"] = 500
    await rig.cpu(cpu_watts(200))
    power["watts"] = None
    for current in (rig, Rig(machine, QUICK)):  # a restart takes the throttle over as it is
        assert (await current.cpu(cpu_watts(200))).result == "blocked"
        assert ceilings(policies) == [LOW, TOP, TOP, TOP]


@pytest.mark.parametrize("raised", [cpu_watts(450), cpu_watts(5000), cpu_pct(100)])
async def test_a_cap_out_of_reach_is_blocked_and_a_raised_one_acts_at_once(
    machine, policies, power, raised
):
    rig = Rig(machine, QUICK)
    power["watts"] = 440
    results = [(await rig.cpu(cpu_watts(100))).result for _ in range(5)]
    assert results == ["applied"] * 4 + ["blocked"]
    assert (await rig.cpu(raised)).result == "applied"
    assert ceilings(policies) == [TOP] * 4


async def test_the_administrators_bounds_are_kept(machine):
    policies = [
        machine.policy(0, scaling_min_freq=2_000_000),
        machine.policy(1, scaling_max_freq=1_200_000),
        machine.policy(2, scaling_max_freq=3_000_000),
    ]
    before, rig = machine.files(), Rig(machine)
    await rig.cpu(cpu_pct(1))
    assert ceilings(policies) == [2_000_000, 1_200_000, LOW]
    await rig.cpu(None)
    assert machine.files() == before


async def test_clocks_pinned_at_the_top_are_blocked(machine):
    machine.policy(0, scaling_min_freq=TOP)
    assert "scaling_min_freq" in (await Rig(machine).cpu(cpu_pct(50))).message


async def test_shared_policies_count_by_their_cpus(machine):
    policies = [machine.policy(0, "0 1 2 3 4 5"), machine.policy(6), machine.policy(7)]
    await Rig(machine).cpu(cpu_pct(50))
    assert ceilings(policies) == [LOW, TOP, TOP]


async def test_an_offline_policy_is_skipped_and_revisited(machine, policies, monkeypatch):
    rig = Rig(machine)
    await rig.cpu(cpu_pct(75))
    with monkeypatch.context() as offline:
        for verb in ("read", "write"):
            refuse(offline, policies[0] / "scaling_max_freq", "EBUSY", verb)
        assert (await rig.cpu(cpu_pct(75))).result == "applied"
        assert ceilings(policies) == [LOW, LOW, TOP, TOP]
        assert (await rig.cpu(None)).result == "error"
    assert (await rig.cpu(None)).result == "none"
    assert ceilings(policies) == [TOP] * 4


async def test_a_ceiling_may_show_late_and_rounded_down(machine, monkeypatch):
    policy, reads, pending = machine.policy(0), iter(range(2)), []
    real = sysfs.read_number

    def read(path):
        if pending and next(reads, None) is None:
            put(policy, scaling_max_freq=pending.pop() - 100_000)
        return real(path)

    monkeypatch.setattr(sysfs, "write", lambda _, value: pending.append(value))
    monkeypatch.setattr(sysfs, "read_number", read)
    rig = Rig(machine)
    for _ in range(2):
        assert (await rig.cpu(cpu_pct(50))).result == "applied"
    assert (ceilings([policy]), pending) == ([1_400_000], [])


def epyc(machine, index, limit=2_400_000):
    """A policy of acpi-cpufreq, whose table ends far below the boost clock."""
    return machine.policy(
        index,
        scaling_driver="acpi-cpufreq",
        scaling_available_frequencies="2400000 1900000 1500000 ",
        cpuinfo_min_freq=LOW,
        cpuinfo_max_freq=3_707_812,
        base_frequency=None,
        scaling_min_freq=LOW,
        scaling_max_freq=limit,
        bios_limit=limit,
    )


@pytest.mark.parametrize("cooling", [0, 1])
async def test_a_stock_epyc_is_throttled_and_given_back(machine, cooling):
    policies = [epyc(machine, 0), epyc(machine, 1)]
    put(machine.sys / "class/thermal/cooling_device0", type="Processor", cur_state=cooling)
    before, rig = machine.files(), Rig(machine)
    assert (await rig.cpu(cpu_pct(50))).result == "applied"
    assert ceilings(policies) == [LOW, 2_400_000]
    landmarks = rig.hardware.cpu.landmarks
    assert (landmarks.nominal_freq_mhz, landmarks.max_boost_mhz) == (2400, 3707.812)
    assert ((await rig.cpu(None)).result, machine.files()) == ("none", before)


async def test_firmware_holds_an_epyc_down_only_below_its_top_step(machine):
    policy = epyc(machine, 0, limit=1_900_000)
    assert "firmware" in (await Rig(machine).cpu(cpu_pct(50))).message
    assert ceilings([policy]) == [1_900_000]


async def test_a_low_clock_at_the_top_step_is_blocked(machine):
    epyc(machine, 0)
    result = await Rig(machine, {"DVFS_MIN_FREQ_KHZ": "2400000"}).cpu(cpu_pct(50))
    assert (result.result, "DVFS_MIN_FREQ_KHZ" in result.message) == ("blocked", True)


@pytest.mark.parametrize("cause", ["cooling", "firmware"])
async def test_a_ceiling_that_is_held_down_is_not_taken_for_the_original(machine, cause):
    policy = machine.policy(0, scaling_max_freq=2_000_000)
    cooler = machine.sys / "class/thermal/cooling_device0"
    put(cooler, type="Processor", cur_state=int(cause == "cooling"))
    put(policy, bios_limit=2_000_000 if cause == "firmware" else TOP)
    rig = Rig(machine)
    assert (await rig.cpu(cpu_pct(50))).result == "error"
    put(cooler, cur_state=0)
    put(policy, scaling_max_freq=TOP, bios_limit=TOP)
    assert (await rig.cpu(cpu_pct(50))).result == "applied"
    await rig.cpu(None)
    assert ceilings([policy]) == [TOP]
