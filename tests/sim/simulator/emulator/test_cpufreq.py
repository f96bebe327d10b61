import pytest

from tests.sim.simulator.emulator.rig import CPU, RAPL

FIRST, EVERY = f"{CPU}/cpufreq/policy0", f"{CPU}/cpufreq/policy*"
EPP = "energy_performance_preference"


def after(rig, file, value):
    """The first socket's watts and its first CPU's clock, once every policy has the value."""
    rig.write(f"{EVERY}/{file}", value)
    rig.tick()
    return rig.cpu_watts[0], int(rig.read(f"{FIRST}/scaling_cur_freq"))


async def test_an_active_powersave_follows_the_preference_and_performance_pins_it(rig):
    await rig.start("intel-xeon-2s-rapl")
    stock_watts, stock_khz = rig.cpu_watts[0], int(rig.read(f"{CPU}/cpu0/cpufreq/scaling_cur_freq"))
    watts, khz = after(rig, EPP, "balance_power")
    assert watts < stock_watts
    assert 1_000_000 < khz < stock_khz
    assert rig.node.sockets[0].governor.preset == "efficiency"
    assert after(rig, "scaling_governor", "performance") == (stock_watts, stock_khz)
    assert rig.write_and_tick(f"{FIRST}/{EPP}", "power") == ("performance", "ebusy")
    assert rig.write_and_tick(f"{FIRST}/scaling_governor", "schedutil") == ("performance", "einval")


async def test_writes_within_one_tick_are_judged_in_their_order(rig):
    await rig.start("amd-epyc-2s-hsmp")
    offered = f"{FIRST}/energy_performance_available_preferences"
    assert rig.read(offered) == "performance"
    rig.write(f"{FIRST}/{EPP}", "power")
    assert rig.write_and_tick(f"{FIRST}/scaling_governor", "powersave")[1:] == ("ebusy", "accepted")
    assert "balance_power" in rig.read(offered)
    rig.write(f"{CPU}/cpufreq/policy1/scaling_governor", "powersave")
    assert rig.write_and_tick(f"{CPU}/cpufreq/policy1/{EPP}", "power") == (
        "power",
        "accepted",
        "accepted",
    )


async def test_a_table_driver_steps_down_boosts_from_the_top_and_pins_under_powersave(rig):
    await rig.start("amd-epyc-9534-2s-energy-only")
    assert not (rig.tree / FIRST / EPP).exists()
    boosted = after(rig, "scaling_governor", "performance")
    assert boosted[1] > 2_450_000
    rig.write(f"{CPU}/cpufreq/boost", 0)
    unboosted = after(rig, "scaling_governor", "ondemand")
    limited = after(rig, "scaling_max_freq", 2_000_000)
    assert rig.read(f"{FIRST}/scaling_max_freq") == "1900000"
    pinned = after(rig, "scaling_governor", "powersave")
    assert [khz for _, khz in (unboosted, limited, pinned)] == [2_450_000, 1_900_000, 1_500_000]
    assert boosted[0] > unboosted[0] > limited[0] > pinned[0]


async def test_a_low_maximum_drags_the_minimum_down_for_as_long_as_it_lasts(rig):
    await rig.start("intel-xeon-6530-2s-rapl")
    assert rig.write_and_tick(f"{FIRST}/scaling_min_freq", 2_000_000) == ("2000000", "accepted")
    assert rig.write_and_tick(f"{FIRST}/scaling_max_freq", 1) == ("800000", "clamped")
    assert rig.read(f"{FIRST}/scaling_min_freq") == "800000"
    assert rig.write_and_tick(f"{FIRST}/scaling_max_freq", 9_000_000) == ("4000000", "clamped")
    assert rig.read(f"{FIRST}/scaling_min_freq") == "2000000"
    rig.write_and_tick(f"{CPU}/intel_pstate/no_turbo", 1)
    assert rig.read(f"{FIRST}/scaling_max_freq") == "2100000"


async def test_only_userspace_takes_a_speed(rig):
    await rig.start("intel-xeon-6530-2s-rapl")
    assert rig.write_and_tick(f"{FIRST}/scaling_setspeed", 1_200_000) == ("<unsupported>", "einval")
    watts, _ = after(rig, "scaling_governor", "userspace")
    slow_watts, khz = after(rig, "scaling_setspeed", 1_200_000)
    assert (khz, slow_watts < watts) == (1_200_000, True)


async def test_throttling_half_of_the_cpus_saves_half_as_much(rig):
    await rig.start("intel-xeon-2s-rapl")
    free = sum(rig.cpu_watts)
    rig.write(f"{CPU}/cpufreq/policy*[02468]/scaling_max_freq", 1_000_000)
    rig.tick()
    half = sum(rig.cpu_watts)
    after(rig, "scaling_max_freq", 1_000_000)
    assert free - half == pytest.approx((free - sum(rig.cpu_watts)) / 2)
    assert half < 0.8 * free


async def test_a_binding_cap_lowers_the_clock_of_its_own_socket(rig):
    await rig.start("intel-xeon-2s-rapl")
    rig.write_and_tick(f"{RAPL}:0/constraint_0_power_limit_uw", 80_000_000)
    first, second = (int(rig.read(f"{CPU}/cpu{n}/cpufreq/scaling_cur_freq")) for n in (0, 24))
    assert first < 0.8 * second
