"""RAPL and HSMP, as the kernel's drivers behave."""

import os

import pytest

from joulie.devices import sysfs
from tests.agent.rig import Rig, cpu_pct, cpu_watts
from tests.support.machine import MICRO, number, put, refuse

LIMIT = "constraint_0_power_limit_uw"


def watts(zone, name=LIMIT):
    return number(zone / name) / MICRO


def outcome(result):
    return result.backend, result.result


def distort(monkeypatch, path, change):
    """Make one file hold something other than what is written to it."""
    real, target = sysfs.write, path.resolve()
    monkeypatch.setattr(
        sysfs, "write", lambda p, value: real(p, change(value) if p.resolve() == target else value)
    )


@pytest.mark.parametrize(
    ("spec", "written"), [(cpu_pct(60), 99), (cpu_watts(120), 120), (cpu_watts(5000), 165)]
)
async def test_a_cap_is_per_package_and_never_above_the_tdp(machine, spec, written):
    zones = [machine.zone(f"intel-rapl:{i}", f"package-{i}", limit=200) for i in (0, 1)]
    rig = Rig(machine)
    assert outcome(await rig.cpu(spec)) == ("rapl", "applied")
    assert [watts(zone) for zone in zones] == [written, written]
    assert (await rig.cpu(None)).result == "none"
    assert [watts(zone) for zone in zones] == [200, 200]


async def test_zones_are_told_by_name_and_only_packages_are_capped(machine):
    names = {"0": "package-0", "0:0": "core", "0:1": "dram", "1": "psys", "a": "package-1"}
    zones = {name: machine.zone(f"intel-rapl:{suffix}", name) for suffix, name in names.items()}
    rig = Rig(machine)
    await rig.cpu(cpu_watts(100))
    assert {name for name, zone in zones.items() if watts(zone) == 100} == {
        "package-0",
        "package-1",
    }
    assert rig.hardware.cpu.sockets == 2


async def test_the_mmio_twin_counts_once_and_a_lower_limit_there_is_reported(machine):
    zone = machine.zone("intel-rapl:0", "package-0")
    mapped = machine.zone("intel-rapl-mmio:0", "package-0", limit=35)
    rig = Rig(machine)
    result = await rig.cpu(cpu_watts(100))
    assert (watts(zone), watts(mapped), rig.hardware.cpu.sockets) == (100, 35, 1)
    assert "35 W" in result.message
    assert any("MMIO" in warning for warning in rig.hardware.cpu.warnings)


async def test_intel_dies_share_their_package_cap(machine):
    dies = [machine.zone(f"intel-rapl:{die}", f"package-0-die-{die}", 200, 200) for die in (0, 1)]
    rig = Rig(machine)
    await rig.cpu(cpu_watts(300))
    assert [watts(die) for die in dies] == [150, 150]
    assert (rig.hardware.cpu.sockets, rig.hardware.cpu.cap_range.max_watts_per_socket) == (1, 400)


async def test_the_long_term_constraint_is_found_by_name(machine):
    shifted = {"constraint_1_name": "long_term", "constraint_1_power_limit_uw": 165 * MICRO}
    zone = machine.zone("intel-rapl:0", "package-0", 198, constraint_0_name="short_term", **shifted)
    await Rig(machine).cpu(cpu_watts(100))
    assert (watts(zone), watts(zone, "constraint_1_power_limit_uw")) == (198, 100)


@pytest.mark.parametrize("failure", [None, "ENODATA"])
async def test_an_unknown_tdp_blocks_percentages_but_not_watts(machine, monkeypatch, failure):
    zone = machine.zone("intel-rapl:0", "package-0", limit=150, tdp=165 if failure else 0)
    machine.policy(0)
    if failure:
        refuse(monkeypatch, zone / "constraint_0_max_power_uw", failure, "read")
    rig = Rig(machine)
    result = await rig.cpu(cpu_pct(60))
    assert (result.result, watts(zone), rig.hardware.cpu.cap_range) == ("blocked", 150, None)
    assert "TDP" in result.message
    for cap, written in ((100, 100), (5000, 150)):
        assert (await rig.cpu(cpu_watts(cap))).result == "applied"
        assert watts(zone) == written


async def test_no_value_that_would_wrap_the_register_is_written(machine):
    zone = machine.zone("intel-rapl:0", "package-0", limit=0, tdp=0)
    await Rig(machine).cpu(cpu_watts(4100))
    assert 1000 < watts(zone) < 4096


async def test_enabled_is_set_and_restored(machine):
    zone = machine.zone("intel-rapl:0", "package-0", enabled=0)
    before, rig = machine.files(), Rig(machine)
    assert (await rig.cpu(cpu_watts(100))).result == "applied"
    assert number(zone / "enabled") == 1
    await rig.cpu(None)
    assert machine.files() == before


async def test_a_limit_of_zero_is_not_restored_while_it_is_stuck_on(machine, monkeypatch):
    zone = machine.zone("intel-rapl:0", "package-0", limit=0, enabled=0)
    rig = Rig(machine)
    await rig.cpu(cpu_watts(100))
    refuse(monkeypatch, zone / "enabled", "EIO")
    assert ((await rig.cpu(None)).result, watts(zone)) == ("error", 100)


@pytest.mark.parametrize(("file", "code"), [(LIMIT, "ENODATA"), ("enabled", "ENOSYS")])
async def test_a_bios_lock_is_blocked(machine, monkeypatch, file, code):
    zone = machine.zone("intel-rapl:0", "package-0", enabled=0)
    refuse(monkeypatch, zone / file, code)
    before, rig = machine.files(), Rig(machine)
    result = await rig.cpu(cpu_pct(60))
    assert outcome(result) == ("none", "blocked")
    assert "BIOS" in result.message
    assert (await rig.cpu(None)).result == "none"
    assert (machine.files(), rig.journal.entries()) == (before, {})


async def test_a_switch_that_stays_off_is_blocked(machine, monkeypatch):
    zone = machine.zone("intel-rapl:0", "package-0", enabled=0)
    distort(monkeypatch, zone / "enabled", lambda _: 0)
    assert (await Rig(machine).cpu(cpu_pct(60))).result == "blocked"


def switch_writes(monkeypatch):
    """The values that are written to `enabled` from now on."""
    real, values = sysfs.write, []

    def write(path, value):
        values.extend([value] * (path.name == "enabled"))
        real(path, value)

    monkeypatch.setattr(sysfs, "write", write)
    return values


async def test_a_switch_that_reads_1_is_written_for_the_clamp_bit(machine, monkeypatch):
    machine.zone("intel-rapl:0", "package-0")
    before, rig, writes = machine.files(), Rig(machine), switch_writes(monkeypatch)
    await rig.cpu(cpu_pct(100))
    assert writes == []
    for _ in range(3):
        await rig.cpu(cpu_pct(60))
    assert writes == [1]
    restarted = Rig(machine)  # its predecessor may have died between the two writes
    await restarted.cpu(cpu_pct(60))
    await restarted.cpu(None)
    assert (writes, machine.files()) == ([1, 1], before)


async def test_a_lower_limit_that_is_kept_is_clamped_too(machine, monkeypatch):
    machine.zone("intel-rapl:0", "package-0", limit=100)
    writes = switch_writes(monkeypatch)
    assert ((await Rig(machine).cpu(cpu_watts(120))).result, writes) == ("applied", [1])


async def test_a_limit_that_cannot_be_clamped_is_not_applied(machine, monkeypatch):
    zone, rig = machine.zone("intel-rapl:0", "package-0"), Rig(machine)
    with monkeypatch.context() as failing:
        refuse(failing, zone / "enabled", "EIO")
        for _ in range(2):
            assert (await rig.cpu(cpu_pct(60))).result == "error"
    assert (await rig.cpu(cpu_pct(60))).result == "applied"


async def test_an_hsmp_percentage_is_of_the_limit_found_and_that_is_published(machine):
    socket, rig = machine.hsmp(0, limit=360, most=400), Rig(machine)
    for pct, expected in ((90, 324), (90, 324), ("restart", 324), (50, 180), (100, 360)):
        if pct == "restart":
            rig, pct = Rig(machine), 90
        assert (await rig.cpu(cpu_pct(pct))).result == "applied"
        assert watts(socket, "power1_cap") == expected
        assert rig.hardware.cpu.cap_range.max_watts_per_socket == 360


async def test_a_rapl_limit_below_the_tdp_is_a_cap_and_not_full_power(machine):
    zone, rig = machine.zone("intel-rapl:0", "package-0", limit=150, tdp=200), Rig(machine)
    for pct, expected in ((90, 150), (50, 100)):
        assert ((await rig.cpu(cpu_pct(pct))).result, watts(zone)) == ("applied", expected)
        assert rig.hardware.cpu.cap_range.max_watts_per_socket == 200


async def test_a_cap_that_outlasts_a_reboot_is_not_taken_for_full_power(machine):
    socket = machine.hsmp(0)
    await Rig(machine).cpu(cpu_pct(50))
    machine.boot("second-boot")
    await Rig(machine).cpu(cpu_pct(50))
    assert watts(socket, "power1_cap") == 180


async def test_unlike_sockets_each_take_their_share_and_the_higher_is_published(machine):
    sockets, rig = [machine.hsmp(0, limit=300), machine.hsmp(1, limit=360)], Rig(machine)
    await rig.cpu(cpu_pct(50))
    assert [watts(socket, "power1_cap") for socket in sockets] == [150, 180]
    assert rig.hardware.cpu.cap_range.max_watts_per_socket == 360


async def test_a_low_limit_that_was_switched_off_counts_for_nothing(machine):
    zone = machine.zone("intel-rapl:0", "package-0", limit=20, enabled=0)
    before, rig = machine.files(), Rig(machine)
    for pct, expected in ((60, 99), (100, 165), (60, 99)):
        assert ((await rig.cpu(cpu_pct(pct))).result, watts(zone)) == ("applied", expected)
    await rig.cpu(None)
    assert (machine.files(), rig.hardware.cpu.cap_range.max_watts_per_socket) == (before, 165)


async def test_rounding_to_the_power_unit_is_tolerated_and_not_rewritten(machine, monkeypatch):
    zone = machine.zone("intel-rapl:0", "package-0")
    distort(monkeypatch, zone / LIMIT, lambda value: value - value % 125_000)
    rig = Rig(machine)
    assert (await rig.cpu(cpu_watts(120.06))).result == "applied"
    refuse(monkeypatch, zone / LIMIT, "EIO")
    assert (await rig.cpu(cpu_watts(120.06))).result == "applied"
    assert watts(zone) == 120


async def test_a_limit_that_lands_far_too_low_is_an_error_and_still_goes_back(machine, monkeypatch):
    zone = machine.zone("intel-rapl:0", "package-0")
    distort(monkeypatch, zone / LIMIT, lambda value: value - value % (33 * MICRO))
    rig = Rig(machine)
    for _ in range(2):
        result = await rig.cpu(cpu_watts(120))
        assert result.result == "error"
        assert "99 W" in result.message
    await rig.cpu(None)
    assert watts(zone) == 165


@pytest.mark.parametrize("garbage", ["", "-1", "1e9", "\x00\xff", "9" * 400, None])
async def test_a_garbage_file_fails_its_own_package_alone(machine, garbage):
    bad, good = (machine.zone(f"intel-rapl:{i}", f"package-{i}") for i in (0, 1))
    (bad / LIMIT).unlink()
    os.mkfifo(bad / LIMIT) if garbage is None else put(bad, **{LIMIT: garbage})
    rig = Rig(machine)
    result = await rig.cpu(cpu_watts(100))
    assert (outcome(result), watts(good)) == (("rapl", "error"), 100)
    assert "intel-rapl:0" in result.message
    assert (await rig.cpu(None)).result == "none"


@pytest.mark.parametrize("code", ["EROFS", "EACCES"])
async def test_a_sys_that_cannot_be_written_is_blocked(machine, monkeypatch, code):
    zone, policy = machine.zone("intel-rapl:0", "package-0"), machine.policy(0)
    refuse(monkeypatch, zone / LIMIT, code)
    refuse(monkeypatch, policy / "scaling_max_freq", code)
    result = await Rig(machine).cpu(cpu_pct(60))
    assert result.result == "blocked"
    assert "root" in result.message


async def test_nothing_is_journalled_on_a_read_only_mount(machine, monkeypatch):
    machine.zone("intel-rapl:0", "package-0")
    real = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK and real(path, mode))
    rig = Rig(machine)
    assert "read-only" in (await rig.cpu(cpu_pct(60))).message
    assert rig.journal.entries() == {}


async def test_masked_zones_are_told_from_absent_ones(machine):
    assert "no RAPL package zone" in (await Rig(machine).cpu(cpu_pct(60))).message
    machine.zone("intel-rapl:0", "package-0")
    (machine.sys / "devices/virtual").rename(machine.root / "hidden")
    assert "masked" in (await Rig(machine).cpu(cpu_pct(60))).message


async def test_epyc_is_measured_by_rapl_and_capped_by_hsmp(machine):
    machine.cpus(model="AMD EPYC 9654 96-Core Processor", vendor="AuthenticAMD")
    for socket in (0, 1):
        machine.zone(f"intel-rapl:{socket}", f"package-{socket}", limit=None)
    rig = Rig(machine)
    without = await rig.cpu(cpu_pct(60))
    assert (without.result, rig.hardware.cpu.telemetry_available) == ("blocked", True)
    assert "HSMP" in without.message

    sockets = [machine.hsmp(0), machine.hsmp(1)]  # hwmon9 and hwmon10
    assert outcome(await rig.cpu(cpu_pct(60))) == ("hsmp", "applied")
    assert [watts(socket, "power1_cap") for socket in sockets] == [216, 216]
    await rig.cpu(cpu_pct(100))
    assert [watts(socket, "power1_cap") for socket in sockets] == [360, 360]
    assert (await rig.gpu(None)).result == "none"
    assert (rig.hardware.cpu.model, rig.hardware.gpu.count) == ("AMD_EPYC_9654", 0)


@pytest.mark.parametrize("device", ["AMDI0097:0{}", "other.{}"])
async def test_hsmp_may_have_a_device_for_each_socket(machine, device):
    files = {"name": "amd_hsmp_hwmon", "power1_cap": 400 * MICRO, "power1_cap_max": 400 * MICRO}
    sockets = [machine.hwmon(index, device.format(index), **files) for index in (0, 1)]
    assert outcome(await Rig(machine).cpu(cpu_pct(50))) == ("hsmp", "applied")
    assert [watts(socket, "power1_cap") for socket in sockets] == [200, 200]


async def test_arm64_has_a_topology_but_no_model(machine):
    machine.cpus(sockets=2, per_socket=3)
    blocks = (f"processor\t: {n}\nCPU implementer\t: 0x41\nCPU part\t: 0xd4f\n" for n in range(6))
    put(machine.proc, cpuinfo="\n".join(blocks))
    machine.policy(0, "0 1 2 3 4 5", scaling_driver="cppc_cpufreq", base_frequency=None)
    rig = Rig(machine)
    await rig.cpu(None)
    cpu = rig.hardware.cpu
    assert (cpu.raw_model, cpu.vendor, cpu.sockets, cpu.total_cores) == ("", "ARM", 2, 6)
    assert (cpu.driver_family, cpu.control_available) == ("cppc_cpufreq", True)
    assert (cpu.landmarks.max_boost_mhz, cpu.landmarks.nominal_freq_mhz) == (3900, None)
