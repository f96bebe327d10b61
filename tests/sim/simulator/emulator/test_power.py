import pytest

from tests.sim.simulator.emulator.rig import CPU, RAPL

BOOT_ID = "proc/sys/kernel/random/boot_id"
SETTINGS = {
    f"{RAPL}:0/constraint_0_power_limit_uw": 100_000_000,
    f"{CPU}/cpufreq/policy0/scaling_max_freq": 1_500_000,
    "state/nvml/gpu0/power_limit_mw": 250_000,
    "state/nvml/gpu0/locked_gpu_clocks": "600,900",
}


async def shut_down_with_limits(rig):
    """Gives what the files held at first."""
    await rig.start("nvidia-h100-sxm-4gpu")
    defaults = {path: rig.read(path) for path in SETTINGS}
    for path, value in SETTINGS.items():
        rig.write(path, value)
    rig.tick(1000)
    assert all(rig.read(path) != defaults[path] for path in SETTINGS)
    rig.fleet.hardware("n-0").shut_down()
    rig.tick(60)
    return defaults


async def test_a_boot_resets_limits_and_counters_but_not_the_ledger(rig):
    defaults = await shut_down_with_limits(rig)
    first_boot, off = rig.read(BOOT_ID), rig.node
    assert (off.power_state, off.host.power_w, off.gpus[0].utilization) == ("Off", 10, 0)
    assert (rig.tree / "state/powered_down").exists()
    assert rig.tick(100).host.energy_j - off.host.energy_j == pytest.approx(1000)

    rig.fleet.hardware("n-0").power_on()
    assert rig.tick(299).power_state == "PoweringOn"
    up = rig.tick()
    assert not (rig.tree / "state/powered_down").exists()
    assert up.boot_id == rig.read(BOOT_ID) != first_boot
    assert {path: rig.read(path) for path in SETTINGS} == defaults
    assert rig.read(f"{RAPL}:0/energy_uj") == rig.read("state/nvml/gpu0/total_energy_mj") == "0"
    assert up.sockets[0].dram.energy_j > off.sockets[0].dram.energy_j
    assert rig.cpu_watts[0] == rig.cpu_watts[1] > 100

    rig.tick()
    assert rig.events == []
    assert rig.write_and_tick("state/nvml/gpu0/power_limit_mw", 250_000) == ("250000", "accepted")


async def test_a_restart_boots_a_node_that_was_off(rig):
    defaults = await shut_down_with_limits(rig)
    first_boot = rig.read(BOOT_ID)
    await rig.restart()
    assert rig.node.power_state == "On"
    assert rig.read(BOOT_ID) != first_boot
    assert {path: rig.read(path) for path in SETTINGS} == defaults
