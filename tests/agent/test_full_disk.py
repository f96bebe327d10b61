"""STATE_DIR is full, read-only or failing, while devices have their originals stored."""

import errno
import os
from contextlib import contextmanager
from pathlib import Path

import pytest

from joulie.api.hardware import Ceiling
from joulie.devices.faults import DeviceError
from tests.agent.governing import GovernorRig, cpu_preset, gpu_preset, locks, word
from tests.agent.rig import Rig, cpu_pct, gpu_watts
from tests.support.machine import MICRO, number


@pytest.fixture(params=["ENOSPC", "EROFS", "EIO"])
def disk(request, machine, monkeypatch):
    """Gives a block in which writes fail. Only a full disk still takes an empty file."""
    code = getattr(errno, request.param)
    methods = ["write_bytes"] + ["touch", "unlink", "replace"] * (code != errno.ENOSPC)

    def failing(real):
        def method(path, *arguments, **more):
            if path.parent == machine.state:
                raise OSError(code, os.strerror(code))
            return real(path, *arguments, **more)

        return method

    @contextmanager
    def broken():
        with monkeypatch.context() as patched:
            for name in methods:
                patched.setattr(Path, name, failing(getattr(Path, name)))
            yield

    broken.is_full = code == errno.ENOSPC
    return broken


def watts(card):
    return number(card / "power1_cap") // MICRO


async def no_api_server():
    raise DeviceError("NodeHardware is out of reach")


async def test_a_cap_is_raised_cut_lifted_and_set_again(machine, disk):
    socket, rig = machine.hsmp(0, limit=400), Rig(machine)
    await rig.cpu(cpu_pct(60))
    steps = [(90, None, 360), (90, 100, 100), (100, None, 400), (100, 150, 150), (50, None, 200)]
    with disk():
        for pct, ceiling, expected in steps:
            result = await rig.cpu(cpu_pct(pct), ceiling and Ceiling("a", ceiling))
            assert (result.result, watts(socket)) == ("applied", expected)
        assert ((await rig.cpu(None)).result, watts(socket)) == ("none", 400)


@pytest.mark.parametrize("api_server", [True, False])
@pytest.mark.parametrize("lifted_between", [False, True])
@pytest.mark.parametrize("first", [None, 150])
async def test_a_restart_gives_back_the_true_original(
    machine, disk, api_server, lifted_between, first
):
    """A cut that no copy lists must not pass for a limit that the administrator lowered."""
    card, rig = machine.amd(0, limit=700), Rig(machine)
    await rig.gpu(gpu_watts(450))
    with disk():
        if lifted_between:
            await rig.gpu(None)
            await rig.publish()
        if not api_server:
            rig.publish = no_api_server
        assert ((await rig.gpu(gpu_watts(200))).result, watts(card)) == ("applied", 200)
        restarted = Rig(machine, published=rig.published)
        if first:
            assert (await restarted.gpu(gpu_watts(first))).result == "applied"
        await restarted.gpu(None)
    assert watts(card) == 700


async def test_so_does_a_restart_once_the_disk_is_mended(machine, disk):
    card, rig = machine.amd(0, limit=700), Rig(machine)
    await rig.gpu(gpu_watts(450))
    if disk.is_full:
        rig.publish = no_api_server
    with disk():
        await rig.gpu(gpu_watts(200))
    await Rig(machine, published=rig.published).gpu(None)
    assert (watts(card), [path.name for path in machine.state.iterdir()]) == (700, ["n1.json"])


async def test_a_new_device_is_refused_and_holds_up_no_other(machine, disk):
    known, rig = machine.amd(0), Rig(machine)
    await rig.gpu(gpu_watts(450))
    new = machine.amd(1)
    with disk():
        result = await rig.gpu(gpu_watts(300))
    assert (result.result, watts(known), watts(new)) == ("error", 300, 750)
    assert "STATE_DIR" in result.message


async def test_a_preset_changes_and_comes_back_across_a_restart(machine, disk):
    policy = machine.governed(0, "acpi-cpufreq", "ondemand", None)
    await GovernorRig(machine).cpu(cpu_preset("efficiency"))
    with disk():
        rig = GovernorRig(machine)
        assert (await rig.cpu(cpu_preset("performance"))).result == "applied"
        new = machine.governed(1, "acpi-cpufreq", "ondemand", None)
        assert (await rig.cpu(cpu_preset("balanced"))).result == "error"
        governors = [word(each / "scaling_governor") for each in (policy, new)]
        assert governors == ["schedutil", "ondemand"]
        await GovernorRig(machine).cpu(None)
    assert word(policy / "scaling_governor") == "ondemand"


async def test_a_preset_that_cannot_be_journalled_still_ends_the_one_before(machine, disk):
    gpu, rig = machine.nvidia(0, name="NVIDIA A40"), GovernorRig(machine)
    await rig.gpu(gpu_preset("efficient"))
    assert locks(gpu)[0] != "none"
    with disk():
        result = await rig.gpu(gpu_preset("sustained"))
    assert (result.result, locks(gpu)) == ("error", ("none", "none"))
