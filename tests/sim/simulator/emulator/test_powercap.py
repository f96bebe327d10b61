from itertools import pairwise

import pytest

from tests.sim.simulator.emulator.rig import RAPL

XEON = "intel-xeon-2s-rapl"
LIMIT = f"{RAPL}:0/constraint_0_power_limit_uw"
PACKAGE = """
powercap:
  controlTypes:
    - name: intel-rapl
      zones:
        - {nameFormat: package-%d, repeat: per-package, enabled: true, constraints: [LIMIT]}
"""


def names(rig):
    zones = sorted(rig.tree.glob("sys/class/powercap/*:*"))
    return {zone.name: (zone / "name").read_text().strip() for zone in zones}


async def test_zones_are_numbered_linked_and_protected_as_the_kernel_does(rig):
    await rig.start("intel-xeon-2s-psys")
    assert names(rig) == {
        "intel-rapl:0": "package-0",
        "intel-rapl:0:0": "dram",
        "intel-rapl:1": "psys",
        "intel-rapl:2": "package-1",
        "intel-rapl:2:0": "dram",
    }
    zone = rig.tree / f"{RAPL}:0"
    assert str(zone.readlink()) == "../../devices/virtual/powercap/intel-rapl/intel-rapl:0"
    assert (zone / "subsystem/intel-rapl:0").samefile(zone)
    assert rig.read(f"{RAPL}:0/max_energy_range_uj") == "262143328850"
    for _ in range(3):
        rig.tick()
        modes = [(zone / f).stat().st_mode & 0o777 for f in ("energy_uj", "name", "enabled")]
        assert modes == [0o400, 0o444, 0o644]


async def test_limits_are_judged_as_the_register_would_hold_them(rig):
    await rig.start(XEON)
    natural = rig.cpu_watts[0]
    assert rig.write_and_tick(LIMIT, 100_000_000) == ("100000000", "accepted")
    assert rig.cpu_watts == pytest.approx([100, natural])
    assert rig.write_and_tick(LIMIT, 120_060_000) == ("120000000", "quantized")
    assert rig.write_and_tick(LIMIT, "lots") == ("120000000", "parse_error")
    assert rig.write_and_tick(LIMIT, 300_000_000) == ("300000000", "accepted")
    assert rig.node.sockets[0].limit.enforced_w == 165
    assert rig.write_and_tick(LIMIT, 4_100_000_000) == ("4000000", "quantized")
    assert 4 < rig.cpu_watts[0] < natural / 2
    assert rig.write_and_tick(f"{RAPL}:0/enabled", 0) == ("0", "accepted")
    assert rig.cpu_watts[0] == natural
    window = f"{RAPL}:0/constraint_0_time_window_us"
    assert rig.write_and_tick(window, 2_000_000) == ("1998848", "quantized")


async def test_a_dram_zone_takes_no_limit_and_stays_disabled(rig):
    await rig.start(XEON)
    assert rig.write_and_tick(f"{RAPL}:0:0/constraint_0_power_limit_uw", 5_000_000) == (
        "0",
        "enodata",
    )
    assert rig.write_and_tick(f"{RAPL}:0:0/enabled", 1) == ("0", "clamped")


async def test_a_limit_that_the_bios_locked_binds_and_refuses_writes(rig):
    locked = "{name: long_term, powerLimitUW: 110000000, rejectWrites: locked}"
    await rig.start(XEON, changes=PACKAGE.replace("LIMIT", locked))
    assert rig.write_and_tick(LIMIT, 90_000_000) == ("110000000", "enodata")
    assert rig.write_and_tick(f"{RAPL}:0/enabled", 1) == ("0", "enosys")
    assert rig.cpu_watts == pytest.approx([110, 110])


async def test_an_mmio_zone_mirrors_the_energy_and_its_lower_limit_binds(rig):
    both = PACKAGE.replace("LIMIT", "{name: long_term, powerLimitUW: 165000000}")
    both += both.partition("controlTypes:\n")[2].replace("rapl", "rapl-mmio").replace("165", "95")
    await rig.start(XEON, changes=both)
    rig.tick()
    assert rig.cpu_watts == pytest.approx([95, 95])
    assert rig.read(f"{RAPL}-mmio:0/energy_uj") == rig.read(f"{RAPL}:0/energy_uj")


async def test_counters_wrap_and_unwrap_to_the_ledger(rig):
    await rig.start(XEON)
    span = int(rig.read(f"{RAPL}:0/max_energy_range_uj"))
    readings = [int(rig.read(f"{RAPL}:0/energy_uj"))]
    for _ in range(8):
        rig.tick(600)
        readings.append(int(rig.read(f"{RAPL}:0/energy_uj")))
    steps = [later - earlier for earlier, later in pairwise(readings)]
    assert sum(step < 0 for step in steps) >= 2
    joules = sum(step % span for step in steps) / 1e6
    assert joules == pytest.approx(rig.node.sockets[0].package.energy_j, abs=0.01)


async def test_intel_dies_share_a_sockets_energy_and_limit(rig):
    await rig.start("intel-xeon-2s-multidie")
    assert names(rig)["intel-rapl:3"] == "package-1-die-1"
    rig.write(f"{RAPL}:[01]/constraint_0_power_limit_uw", 120_000_000)
    rig.tick()
    before = int(rig.read(f"{RAPL}:1/energy_uj"))
    rig.tick()
    assert rig.cpu_watts[0] == pytest.approx(240)
    assert int(rig.read(f"{RAPL}:1/energy_uj")) - before == pytest.approx(120e6, abs=100)


async def test_an_epyc_is_measured_by_rapl_and_capped_by_hsmp(rig):
    await rig.start("amd-epyc-2s-hsmp")
    assert not list(rig.tree.glob(f"{RAPL}:0/constraint*"))
    cap = "sys/class/hwmon/hwmon1/power1_cap"
    assert rig.write_and_tick(cap, 500_000_000) == ("400000000", "clamped")
    assert rig.write_and_tick(cap, 200_000_400) == ("200000000", "quantized")
    assert rig.read("sys/class/hwmon/hwmon1/power1_input") == "200000000"
    assert rig.cpu_watts[0] > 250
