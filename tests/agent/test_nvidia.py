"""NVIDIA GPUs, as nvidia-smi behaves."""

import shutil
import subprocess

import pytest

from joulie.devices.faults import DeviceError
from joulie.devices.tool import VendorTool
from tests.agent.rig import Rig, gpu_pct, gpu_watts
from tests.support.machine import put

BASIC = "index,power.min_limit,power.max_limit,power.limit,power.draw,name,power.default_limit"


@pytest.fixture
def gpus(machine):
    return [machine.nvidia(0), machine.nvidia(1)]


def limits(gpus):
    return [float((gpu / "power.limit").read_text()) for gpu in gpus]


def on_setting(machine, script, gpu=""):
    machine.before_each_tool_call(f'case "$*" in *"{gpu} -pl"*) {script};; esac')


@pytest.mark.parametrize(
    ("spec", "result", "watts"),
    [
        (gpu_pct(60), "applied", 240),
        (gpu_pct(40), "applied", 200),
        (gpu_watts(150), "blocked", 400),
    ],
)
async def test_caps_stay_within_the_range(machine, gpus, spec, result, watts):
    rig = Rig(machine)
    for _ in range(2):
        assert (await rig.gpu(spec)).result == result
    assert limits(gpus) == [watts, watts]
    writes = [call for call in machine.tool_calls if "-pl" in call]
    assert writes == [f"-i 00000000:{bus}:00.0 -pl {watts}" for bus in (10, 11) if watts < 400]


async def test_a_percentage_below_the_least_limit_says_so(machine, gpus):
    rig = Rig(machine)
    assert (await rig.gpu(gpu_pct(50))).message == "200 W on 2 GPUs"
    assert (await rig.gpu(gpu_pct(40))).message == (
        "200 W on 2 GPUs; 40 % would be 160 W, below the card's least limit of 200 W"
    )


async def test_a_refused_plan_for_more_does_not_leave_the_old_cap(machine, gpus):
    rig = Rig(machine)
    await rig.gpu(gpu_pct(60))
    assert ((await rig.gpu(gpu_watts(700))).result, limits(gpus)) == ("blocked", [400, 400])


async def test_unlike_cards_share_a_cap_but_not_full_power(machine):
    gpus, rig = [machine.nvidia(0), machine.nvidia(1, 70, 60, 70)], Rig(machine)
    await rig.gpu(gpu_pct(90))
    assert limits(gpus) == [200, 63]
    await rig.gpu(gpu_pct(100))
    assert limits(gpus) == [400, 70]


@pytest.mark.parametrize(
    ("cell", "result"),
    [("[N/A]", "applied"), ("N/A", "applied"), ("nan", "applied"), ("[Unknown Error]", "error")],
)
async def test_a_text_cell_is_unknown_and_the_gpu_is_kept(machine, gpus, cell, result):
    put(gpus[0], **{"power.max_limit": cell, "name": "Odd, Inc. Card"})
    put(gpus[1], **{"power.draw": cell, "power.default_limit": cell})
    rig = Rig(machine)
    outcome = await rig.gpu(gpu_pct(60))
    assert (outcome.result, limits(gpus)) == (result, [400, 240])
    assert "0000:10:00.0" in outcome.message
    gpu = rig.hardware.gpu
    assert (gpu.count, gpu.raw_model) == (2, "Odd, Inc. Card")
    assert gpu.cap_range_per_gpu.default_watts == 400


async def test_a_gpu_off_the_bus_fails_alone_and_goes_back_when_it_returns(machine, gpus):
    rig = Rig(machine)
    await rig.gpu(gpu_pct(80))
    put(gpus[0], lost="")
    result = await rig.gpu(gpu_pct(60))
    assert (result.result, limits(gpus), rig.hardware.gpu.count) == ("error", [320, 240], 2)
    assert "10:00.0" in result.message
    rig.host.gpu_meter.sample()
    assert rig.metric("joulie_agent_unmeasured_devices", component="gpu") == 1

    assert ((await rig.gpu(None)).result, limits(gpus)) == ("error", [320, 400])
    (gpus[0] / "lost").unlink()
    assert ((await rig.gpu(None)).result, limits(gpus)) == ("none", [400, 400])


async def test_a_gpu_that_just_drops_out_of_the_list_is_an_error(machine, gpus):
    rig = Rig(machine)
    await rig.gpu(gpu_pct(100))
    shutil.rmtree(gpus[1])
    assert "0000:11:00.0 does not answer" in (await rig.gpu(gpu_pct(100))).message


@pytest.mark.parametrize("status", [2, 3, 4, 6, 9, 12, 14, 15, 18, 255])
@pytest.mark.parametrize("stream", [1, 2])
async def test_exit_statuses(machine, gpus, status, stream):
    on_setting(machine, f"echo the reason >&{stream}; exit {status}", "10:00.0")
    result = await Rig(machine).gpu(gpu_pct(60))
    assert result.result == ("blocked" if status in (3, 4) else "error")
    assert result.message.startswith(
        f"GPU 0000:10:00.0: nvidia-smi exited with {status}: the reason"
    )
    assert limits(gpus) == [400, 240]


@pytest.mark.parametrize("warning", ["It is not supported for this GPU.", "Words of the future."])
async def test_all_done_is_not_believed(machine, gpus, warning):
    on_setting(machine, f"echo '{warning}'; echo All done.; exit 0")
    assert (await Rig(machine).gpu(gpu_pct(60))).result == "error"


async def test_originals_follow_the_bus_id_and_are_not_the_maximum(machine):
    gpus = [machine.nvidia(0, 250, most=280, **{"power.default_limit": "250.00"})]
    gpus += [machine.nvidia(1, 237.5, most=280, **{"enforced.power.limit": "180.00"})]
    rig = Rig(machine)
    await rig.gpu(gpu_watts(210))
    gpu = rig.hardware.gpu
    assert (gpu.cap_range_per_gpu.default_watts, gpu.cap_range_per_gpu.max_watts) == (250, 280)
    assert (gpu.current_cap_watts, gpu.enforced_cap_watts) == (210, 180)
    put(gpus[0], index=1)
    put(gpus[1], index=0)
    await Rig(machine).gpu(gpu_pct(100))
    assert limits(gpus) == [250, 237.5]


async def test_mig_devices_are_capped_as_their_card_and_in_its_own_scope(machine, gpus):
    labels = {"nvidia.com/gpu.product": "H100-NVL-MIG-1g.12gb", "nvidia.com/gpu.count": "14"}
    rig = Rig(machine, labels=labels)
    await rig.gpu(gpu_pct(60))
    assert (rig.hardware.gpu.count, limits(gpus)) == (2, [240, 240])
    assert not any("scope" in call or "module" in call for call in machine.tool_calls)


async def test_a_wrapper_need_only_answer_the_basic_query(machine, gpus):
    machine.before_each_tool_call(f'case "$*" in *"={BASIC} "*|*-pl*) ;; *) exit 2;; esac')
    rig = Rig(machine)
    assert ((await rig.gpu(gpu_pct(60))).result, limits(gpus)) == ("applied", [240, 240])
    await rig.gpu(None)
    assert limits(gpus) == [400, 400]


@pytest.mark.parametrize("fault", ["echo Failed to initialize NVML; exit 255", "exit 9", "exit 0"])
async def test_losing_access_is_an_error_and_not_an_absence(machine, gpus, fault):
    machine.before_each_tool_call(fault)
    rig = Rig(machine)
    result = await rig.gpu(gpu_pct(60))
    assert (result.backend, result.result, rig.hardware.gpu.count) == ("host-nvidia", "error", 2)
    assert result.message.startswith("gpu inventory failed")


async def test_a_missing_tool_matters_only_where_there_are_gpus(machine):
    result = await Rig(machine).gpu(gpu_pct(60))
    assert (result.result, result.message) == ("blocked", "no supported GPU backend detected")
    labelled = Rig(machine, labels={"feature.node.kubernetes.io/pci-0302_10de.present": "true"})
    machine.pci(0, "0x10de", kind="0x068000")  # a switch, and no GPU
    assert (await Rig(machine).gpu(gpu_pct(60))).result == "blocked"
    for rig in (labelled, machine.pci(1, "0x10de") and Rig(machine)):
        result = await rig.gpu(gpu_pct(60))
        assert result.message.startswith("gpu inventory failed: nvidia-smi is not on PATH")


def test_a_tool_that_cannot_be_killed_is_abandoned_and_not_run_again(machine, monkeypatch):
    machine.nvidia(0)
    machine.before_each_tool_call("exec sleep 60")
    started, real = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: started.append(real(*a, **k)) or started[-1]
    )
    monkeypatch.setattr("os.killpg", lambda *_: None)
    tool = VendorTool("nvidia-smi", str(machine.bin), timeout=0.1)
    try:
        with pytest.raises(DeviceError, match="no answer"):
            tool.run("-L")
        with pytest.raises(DeviceError, match="still hangs"):
            tool.run("-L")
        assert len(started) == 1
    finally:
        started[0].kill()
        started[0].wait()


async def test_a_slow_tool_is_told_of_persistence_mode(machine, gpus):
    machine.before_each_tool_call("exec sleep 25")
    result = await Rig(machine, {"GPU_TOOL_TIMEOUT": "100ms"}).gpu(gpu_pct(60))
    assert result.result == "error"
    assert "no answer in 0.1 s; turn on persistence mode" in result.message


async def test_many_slow_calls_in_one_step_are_not_a_hang(machine, monkeypatch):
    monkeypatch.setattr("joulie.agent.host._DRIVER_SECONDS", 1)
    monkeypatch.setattr("joulie.agent.host._TOOL_CALLS_ALLOWED_FOR", 0)
    gpus = [machine.nvidia(index) for index in range(8)]
    on_setting(machine, "sleep 0.15")
    result = await Rig(machine).gpu(gpu_pct(60))
    assert (result.result, limits(gpus)) == ("applied", [240] * 8)


async def test_a_limit_that_a_driver_unload_has_reset_is_set_again(machine, gpus):
    rig = Rig(machine)
    await rig.gpu(gpu_pct(60))
    put(gpus[0], **{"power.limit": "400.00"})
    assert ((await rig.gpu(gpu_pct(60))).result, limits(gpus)) == ("applied", [240, 240])


async def test_a_draw_above_the_limit_is_measured_as_it_is(machine):
    machine.nvidia(0, 210)
    found = await Rig(machine).host.find_gpus("")
    assert (found.gpus[0].sensor.read(), found.faults) == (231.4, ())


def test_endless_output_is_cut_off(machine):
    machine.tool("#!/bin/sh\nPATH=/usr/bin:/bin exec yes")
    with pytest.raises(DeviceError, match="without end"):
        VendorTool("nvidia-smi", str(machine.bin), timeout=60).run()
