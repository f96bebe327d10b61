import subprocess

import pytest

from joulie.sim.sandbox.emulation import read_emulation
from joulie.sim.world.jobs import Job, WorkProfile
from tests.sim.simulator.emulator.rig import GPU0

NVML = "state/nvml/gpu0"
HWMON = f"{GPU0}/hwmon/hwmon2"
LEVEL, OVERDRIVE = f"{GPU0}/power_dpm_force_performance_level", f"{GPU0}/pp_od_clk_voltage"


def run_tool(rig, *command):
    (rig.directory / "hwemu").unlink(missing_ok=True)
    (rig.directory / "hwemu").symlink_to(rig.root)
    emulation = read_emulation(rig.directory / "spec.yaml", None)
    environ = emulation.prepare_agent(rig.directory, "n-0")
    return subprocess.run(command, env=environ, capture_output=True, text=True)


async def test_nvidia_smi_caps_and_locks_a_gpu(rig):
    await rig.start("nvidia-h100-nvl-8gpu")
    natural = rig.gpu_watts[2]
    assert run_tool(rig, "nvidia-smi", "-i", "0", "-pl", "250").returncode == 0
    assert run_tool(rig, "nvidia-smi", "-i", "1", "-lgc", "345,1000").returncode == 0
    rig.tick()
    rig.tick()
    fields = "power.draw,power.default_limit,clocks.sm,clocks_event_reasons.active"
    query = run_tool(rig, "nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits")
    capped, locked, free = (row.split(", ") for row in query.stdout.splitlines()[:3])
    assert (capped[0], capped[1], int(capped[3], 16)) == ("250.00", "310.00", 4)
    assert int(capped[2]) < int(free[2]) == 1785
    assert (locked[2], float(locked[0]) < natural) == ("990", True)
    assert [gpu.governor.preset for gpu in rig.node.gpus[:2]] == ["auto", "efficient"]
    assert "not supported" in run_tool(rig, "nvidia-smi", "-lmc", "2619").stdout
    assert rig.write_and_tick(f"{NVML}/power_limit_mw", 100_000) == (
        "250000",
        "reverted_out_of_range",
    )


async def test_without_its_libraries_the_tool_fails_and_under_mig_it_has_no_utilisation(rig):
    mig = {"exposure": "mig-mixed", "migProfile": "3g.40gb", "migDevicesPerGPU": 2}
    harness = {"pools": {"n": {"toolDelivery": "none"}}}
    await rig.start("nvidia-h100-sxm-4gpu", overrides={"gpus": mig}, spec={"harness": harness})
    assert run_tool(rig, "nvidia-smi", "-L").returncode == 127
    assert rig.read(f"{NVML}/utilization_gpu_pct") == "[N/A]"


async def test_without_persistence_a_limit_lasts_only_while_the_gpu_is_held(rig):
    await rig.start("nvidia-l40s-4gpu", spec={"defaults": {}})
    rig.fleet.hardware("n-0").add(Job("a", 0, 0, 100, 1, 1, gpus=1, profile=WorkProfile(1, 1)))
    assert rig.write_and_tick(f"{NVML}/power_limit_mw", 200_000) == ("200000", "accepted")
    assert (rig.gpu_watts[0], rig.read(f"{NVML}/pstate")) == (200, "P0")
    rig.tick(1000)
    assert rig.outcomes == ["reset-persistence-off"]
    assert (rig.read(f"{NVML}/power_limit_mw"), rig.read(f"{NVML}/pstate")) == ("350000", "P8")
    rig.write(f"{NVML}/persistence_mode", "Enabled")
    assert rig.write_and_tick(f"{NVML}/power_limit_mw", 200_000)[0] == "200000"


async def test_amdgpu_takes_whole_watts_within_its_range(rig):
    await rig.start("amd-instinct-mi300x-8gpu")
    cap = f"{HWMON}/power1_cap"
    assert rig.write_and_tick(cap, 450_900_000) == ("450000000", "quantized")
    assert rig.write_and_tick(cap, 751_000_000) == ("450000000", "reverted_out_of_range")
    assert rig.read(f"{HWMON}/power1_input") == "450000000"
    assert rig.read(f"{HWMON}/power1_cap_default") == "750000000"
    assert not (rig.tree / HWMON / "power1_average").exists()
    cards = list(rig.tree.glob("sys/class/drm/card*"))
    assert (len(cards), sum((card / "device/hwmon").exists() for card in cards)) == (64, 8)


async def test_an_overdrive_ceiling_needs_the_manual_level_and_a_commit(rig):
    await rig.start("amd-instinct-mi300x-8gpu")
    natural = rig.gpu_watts[0]
    assert rig.write_and_tick(LEVEL, "high") == ("auto", "einval")
    assert rig.write_and_tick(OVERDRIVE, "s 1 1500")[1] == "einval"
    rig.write_and_tick(LEVEL, "manual")
    assert rig.write_and_tick(OVERDRIVE, "s 1 1500") == (
        "OD_SCLK:\n0: 500Mhz\n1: 1500Mhz",
        "accepted",
    )
    assert rig.gpu_watts[0] == natural
    rig.write_and_tick(OVERDRIVE, "c")
    await rig.restart()
    assert rig.gpu_watts[0] < 0.7 * natural
    assert "1500Mhz *" in rig.read(f"{GPU0}/pp_dpm_sclk")
    rig.write_and_tick(LEVEL, "auto")
    assert (rig.gpu_watts[0], "2100Mhz" in rig.read(OVERDRIVE)) == (natural, True)


async def test_rocm_smi_sets_the_level_and_profile_of_a_card_with_a_pinned_limit(rig):
    await rig.start("amd-radeon-pro-w7900-4gpu")
    assert rig.write_and_tick(f"{HWMON}/power1_cap", 200_000_000)[1] == "reverted_out_of_range"
    run_tool(rig, "rocm-smi", "-d", "0", "--setperflevel", "low")
    rig.tick()
    assert rig.gpu_watts[0] < rig.gpu_watts[1] / 2
    assert "96Mhz *" in rig.read(f"{GPU0}/pp_dpm_mclk")
    assert "COMPUTE*" in rig.write_and_tick(f"{GPU0}/pp_power_profile_mode", 5)[0]
    assert "COMPUTE" in run_tool(rig, "rocm-smi", "-d", "0", "--showprofile").stdout


async def test_the_first_of_two_dies_reports_and_caps_both(rig):
    changes = "gpus: {secondaryDies: true, limits: {minW: 100}}"
    await rig.start("amd-instinct-mi300x-8gpu", changes=changes)
    second = "sys/class/hwmon/hwmon3"
    assert rig.write_and_tick(f"{second}/power1_cap", 300_000_000) == ("0", "einval")
    assert rig.read(f"{second}/power1_cap_max") != "0"
    assert not (rig.tree / second / "power1_input").exists()
    rig.write_and_tick(f"{HWMON}/power1_cap", 400_000_000)
    assert (rig.gpu_watts[:2], rig.read(f"{HWMON}/power1_input")) == ([200, 200], "400000000")


@pytest.mark.parametrize(("driver", "channel"), [("i915", 1), ("xe", 2)])
async def test_an_intel_gpu_clamps_silently_and_takes_zero_for_no_limit(rig, driver, channel):
    await rig.start("intel-flex-170-4gpu", changes=f"gpus: {{intel: {{driver: {driver}}}}}")
    limit, energy = f"{HWMON}/power{channel}_max", f"{HWMON}/energy{channel}_input"
    natural = rig.gpu_watts[0]
    assert rig.write_and_tick(limit, 5_000_000) == ("40000000", "clamped")
    before = int(rig.read(energy))
    assert rig.write_and_tick(limit, 0) == ("0", "accepted")
    assert int(rig.read(energy)) - before == pytest.approx(40e6, abs=100)
    assert (rig.gpu_watts[0], rig.node.gpus[0].limit) == (natural, None)
