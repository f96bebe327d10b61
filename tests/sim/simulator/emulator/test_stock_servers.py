"""The quirks of ordinary servers: that the emulator has them, and that the agent copes."""

from types import SimpleNamespace

import pytest

from joulie.devices.settings import HostRoots
from joulie.devices.tool import VendorTool
from joulie.doctor.examine import PowerSampler, examine
from joulie.doctor.report import describe
from tests.agent.rig import Rig as Agent
from tests.agent.rig import cpu_pct
from tests.sim.simulator.emulator.rig import CPU, RAPL

EPYC, UNCLAMPED = "amd-epyc-9534-2s-energy-only", "intel-xeon-2s-unclamped"
POLICY = f"{CPU}/cpufreq/policy0"
LIMITS = f"{RAPL}:[01]/constraint_0_power_limit_uw"


def agent_on(rig):
    state = rig.directory / "journal"
    paths = {"HOST_SYS_ROOT": rig.tree / "sys", "HOST_PROC_ROOT": rig.tree / "proc"}
    paths |= {"STATE_DIR": state, "PATH": rig.tree / "bin"}
    return Agent(SimpleNamespace(state=state, environ={k: str(v) for k, v in paths.items()}))


async def one_pass(rig, agent, spec):
    result = await agent.cpu(spec)
    rig.tick()
    return result.backend, result.result


async def test_acpi_cpufreq_shows_p0_everywhere_but_in_the_boost_clock(rig):
    await rig.start(EPYC)
    files = ("cpuinfo_max_freq", "scaling_max_freq", "bios_limit")
    assert [rig.read(f"{POLICY}/{name}") for name in files] == ["3718066", "2450000", "2450000"]


async def test_a_bios_limit_holds_the_clock_down(rig):
    await rig.start(EPYC, changes="cpufreq: {biosLimitKHz: 1900000}")
    assert rig.write_and_tick(f"{POLICY}/scaling_max_freq", 2_450_000)[0] == "1900000"
    assert rig.read(f"{POLICY}/bios_limit") == rig.read(f"{POLICY}/scaling_cur_freq") == "1900000"


async def test_an_unclamped_limit_binds_once_1_is_written_and_until_a_boot(rig):
    await rig.start(UNCLAMPED)
    free = rig.cpu_watts[0]
    rig.write(LIMITS, 100_000_000)
    rig.tick()
    assert (rig.read(f"{RAPL}:0/enabled"), rig.cpu_watts) == ("1", [free, free])
    rig.write_and_tick(f"{RAPL}:0/enabled", 1)
    assert rig.cpu_watts == pytest.approx([100, free])
    await rig.restart()
    assert rig.cpu_watts == pytest.approx([100, free])

    node = rig.fleet.nodes["n-0"].hardware
    for step in (node.shut_down, node.power_on):
        step()
        rig.tick(3600)
    rig.write(LIMITS, 100_000_000)
    rig.tick()
    assert rig.cpu_watts == pytest.approx([free, free])


@pytest.mark.parametrize(
    ("profile", "backend", "pct", "watts"),
    [
        (UNCLAMPED, "rapl", 60, 99),
        ("amd-epyc-2s-hsmp-360w", "hsmp", 60, 216),
        (EPYC, "dvfs", 50, None),
        ("ampere-altra-2s", "dvfs", 50, None),
        ("nvidia-grace-2s", "dvfs", 50, None),
    ],
)
async def test_the_agent_lowers_the_draw_and_gives_it_back(rig, profile, backend, pct, watts):
    await rig.start(profile)
    agent, free = agent_on(rig), sum(rig.cpu_watts)
    for _ in range(2):
        assert await one_pass(rig, agent, cpu_pct(pct)) == (backend, "applied")
    assert sum(rig.cpu_watts) < 0.9 * free
    if watts:
        assert rig.cpu_watts == pytest.approx([watts, watts])
    assert await one_pass(rig, agent, None) == ("none", "none")
    assert sum(rig.cpu_watts) == pytest.approx(free)


@pytest.mark.parametrize(
    ("profile", "meter"), [("ampere-altra-2s", "apm_xgene"), ("nvidia-grace-2s", "power_meter")]
)
async def test_the_doctor_measures_an_arm_server(rig, profile, meter):
    await rig.start(profile)
    assert "model name" not in rig.read("proc/cpuinfo")
    roots = HostRoots(rig.tree / "sys", rig.tree / "proc")
    tool = VendorTool("nvidia-smi", str(rig.tree / "bin"), timeout=30)
    found = examine(roots, tool, PowerSampler(1))
    assert (found.cpu.sockets, found.cpu.meter, found.cpu.mechanism) == (2, meter, "dvfs")
    assert found.cpu.power_watts == pytest.approx(sum(rig.cpu_watts), abs=0.01)
    assert f"meter     {meter}" in describe(found, 100)
