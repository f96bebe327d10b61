import json
import subprocess
import sys

import pytest

from joulie.devices.settings import HostRoots
from joulie.devices.tool import VendorTool
from joulie.doctor.examine import PowerSampler, examine
from tests.support.machine import ENERGY_RANGE, MICRO, Machine, put, refuse


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    machine.cpus()
    put(machine.proc, loadavg="3.00 2.00 1.00 9/2210 77")
    return machine


def findings(machine, meanwhile=lambda: None):
    """`meanwhile` happens during a sample of two seconds."""
    now = [0.0]

    def sleep(seconds):
        now[0] += seconds
        meanwhile()

    tool = VendorTool("nvidia-smi", str(machine.bin), timeout=30)
    return examine(
        HostRoots(machine.sys, machine.proc), tool, PowerSampler(2, lambda: now[0], sleep)
    )


def causes(found):
    assert all(problem.remedy for problem in found.problems)
    return {problem.subject: problem.cause for problem in found.problems}


def doctor(machine, *args):
    command = [sys.executable, "-m", "joulie", "doctor", *args]
    return subprocess.run(command, env=machine.environ, capture_output=True, text=True)


def test_packages_are_summed_once_each_across_a_wrap(machine):
    first = machine.zone("intel-rapl:0", "package-0", energy_uj=ENERGY_RANGE - 50 * MICRO)
    others = [
        machine.zone("intel-rapl:1", "psys"),
        machine.zone("intel-rapl:2", "package-1"),
        machine.zone("intel-rapl-mmio:0", "package-0"),
    ]
    found = findings(machine, lambda: [put(z, energy_uj=150 * MICRO) for z in (first, *others)])
    cpu = found.cpu
    assert (cpu.power_watts, cpu.tdp_watts_per_socket, cpu.mechanism) == (175, 165, "rapl")
    assert found.problems == []


def test_one_unreadable_package_makes_the_total_unknown(machine, monkeypatch):
    zones = [machine.zone(f"intel-rapl:{n}", f"package-{n}") for n in (0, 1)]
    refuse(monkeypatch, zones[1] / "energy_uj", "EACCES", "read")
    found = findings(machine, lambda: put(zones[0], energy_uj=MICRO))
    assert found.cpu.power_watts is None
    assert "root" in found.problems[0].remedy


@pytest.mark.parametrize(("joules", "cause"), [(0, "stands still"), (90_000, "impossible")])
def test_an_unbelievable_counter_is_no_measurement(machine, joules, cause):
    zones = [machine.zone(f"intel-rapl:{n}", f"package-{n}") for n in (0, 1)]
    found = findings(machine, lambda: [put(zone, energy_uj=joules * MICRO) for zone in zones])
    assert found.cpu.power_watts is None
    assert cause in causes(found)["CPU power"]


def test_an_epyc_is_capped_through_hsmp_and_else_through_its_clocks(machine):
    machine.cpus(sockets=1, vendor="AuthenticAMD")
    machine.zone("intel-rapl:0", "package-0", limit=None)
    machine.policy(0)
    without = findings(machine)
    assert without.cpu.mechanism == "dvfs"
    assert "amd_hsmp" in causes(without)["CPU power limit"]
    machine.hsmp(0)
    assert findings(machine).cpu.mechanism == "hsmp"


def test_the_limit_found_stands_beside_the_maximum(machine):
    machine.hsmp(0, limit=360, most=400)
    cpu = findings(machine).cpu
    assert (cpu.limit_watts_per_socket, cpu.tdp_watts_per_socket, cpu.meter) == (360, 400, "hsmp")


@pytest.mark.parametrize(("limit", "held_down"), [(2_400_000, False), (1_900_000, True)])
def test_firmware_is_named_only_below_the_top_step(machine, limit, held_down):
    table = "2400000 1900000 1500000"
    machine.policy(0, scaling_available_frequencies=table, scaling_max_freq=limit, bios_limit=limit)
    assert ("CPU clocks" in causes(findings(machine))) == held_down


def test_one_bad_gpu_does_not_hide_the_others(machine):
    machine.nvidia(0, limit=310)
    machine.nvidia(1, **{"power.limit": "[N/A]", "power.draw": "[Unknown Error]"})
    put(machine.nvidia(2), lost="")
    machine.amd(3)
    found = findings(machine)
    assert [(g.bus_id, g.power_watts, g.limit_watts, g.cappable) for g in found.gpus] == [
        ("0000:10:00.0", 231.4, 310, True),
        ("0000:11:00.0", None, None, False),
        ("0000:13:00.0", 300, 750, True),
    ]
    assert "[N/A]" in causes(found)["GPU 0000:11:00.0 limit"]
    assert "12:00.0" in causes(found)["GPUs"]


def test_a_virtual_machine_gets_nulls_and_reasons(machine):
    result = doctor(machine, "-o", "json")
    report = json.loads(result.stdout)
    expected = {"sockets": 2, "onlineCpus": 4, "powerWatts": None, "tdpWattsPerSocket": None}
    assert (result.returncode, report["gpus"]) == (0, [])
    assert expected.items() <= report["cpu"].items()
    assert report["load"] == {"load1m": 0.75, "load5m": 0.5, "load15m": 0.25}
    assert "virtual machines" in report["problems"][0]["remedy"]


def test_the_command_changes_nothing_and_prints_names_as_text(machine):
    machine.zone("intel-rapl:0", "package-0")
    machine.nvidia(0, name="H100\x1b[2J")
    (machine.proc / "loadavg").unlink()
    before = machine.files()
    printed = doctor(machine, "--sample", "10ms").stdout
    assert machine.files() == before
    assert "yes, from 200 to 400 W" in printed
    assert "Load        unknown" in printed
    assert "\x1b" not in printed


@pytest.mark.parametrize("sample", ["1", "0s", "2h"])
def test_a_bad_sample_is_refused(machine, sample):
    result = doctor(machine, "--sample", sample)
    assert (result.returncode, result.stderr[:17]) == (2, "joulie: --sample:")
