"""From the names that device plugins and DRA drivers give, to physical GPUs."""

import pytest

from joulie.devices.gpu_names import GpuNames
from joulie.devices.gpus import GpuFinder
from joulie.devices.nvidia import MigParents
from joulie.devices.settings import HostRoots
from joulie.devices.tool import VendorTool
from tests.support.machine import MICRO, Machine, put

ANYWHERE = (set(), {0, 1, 2, 3})


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def placer(machine):
    """Gives a function from a device to the numbers of its cards, and of those it is perhaps on."""
    tool = VendorTool("nvidia-smi", str(machine.bin), 60)
    gpus, migs = GpuFinder(machine.sys, tool).discover().gpus, MigParents(tool)

    def place(*device):
        found = GpuNames(gpus, HostRoots(machine.sys, machine.proc), migs).place(*device)
        return found and tuple({int(bus_id[5:7], 16) - 0x10 for bus_id in ids} for ids in found)

    return place


@pytest.fixture
def nvidia(machine):
    for index, minor in enumerate([0, 2, 1, 3]):
        machine.nvidia(index, migs=f"  MIG 1g.10gb     Device  0: (UUID: MIG-a{index})")
        information = f"Model: \t\t NVIDIA H100 NVL\nDevice Minor: \t {minor}\nGPU Excluded:\t No"
        put(machine.proc / f"driver/nvidia/gpus/0000:1{index}:00.0", information=information)
    return placer(machine)


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        (("nvidia.com/gpu", "GPU-00000001"), ({1}, set())),
        (("nvidia.com/h100", "GPU-00000001"), ({1}, set())),
        (("nvidia.com/gpu.shared", "GPU-00000002::11"), ({2}, set())),
        (("nvidia.com/mig-1g.10gb", "MIG-a3"), ({3}, set())),
        (("nvidia.com/mig-1g.10gb.shared", "MIG-a2::0"), ({2}, set())),
        (("nvidia.com/gpu", "MIG-GPU-00000002/7/0"), ({2}, set())),
        (("nvidia.com/gpu", "nvidia1"), ({2}, set())),
        (("nvidia.com/gpu", "nvidia2/gi7"), ({1}, set())),
        (("nvidia.com/gpu", "nvidia3/vgpu1"), ({3}, set())),
        (("gpu.nvidia.com", "gpu-0"), ({0}, {0})),
        (("gpu.nvidia.com", "gpu-1-mig-1g10gb-19-0"), ({2}, {1})),
        (("", "", ["nvidia.com/gpu=GPU-00000003"]), ({3}, set())),
        # HAMi's ids look like a card's, but its scheduler may have chosen another.
        (("nvidia.com/gpu", "GPU-00000001-4"), ANYWHERE),
        (("nvidia.com/gpu", "MIG-unlisted"), ANYWHERE),
        (("nvidia.com/h100", "GPU-unlisted"), ANYWHERE),
        (("aliyun.com/gpu-mem", "7"), ANYWHERE),
        (("gpu.example.com", "gpu-1"), ANYWHERE),
        (("", "", ["k8s.gpu.nvidia.com/claim=uid"]), ANYWHERE),
        (("nvidia.com/hostdev", "0000:3b:00.2"), None),
        (("compute-domain.nvidia.com", "channel-0"), None),
        (("gpu.intel.com/i915_monitoring", "all"), None),
    ],
    ids=str,
)
def test_nvidia(nvidia, device, expected):
    assert nvidia(*device) == expected


def test_mig_devices_are_listed_only_for_one_that_is_new(machine, nvidia):
    for name in ("GPU-00000001", "MIG-a0", "MIG-a1", "MIG-a0"):
        nvidia("nvidia.com/gpu", name)
    assert machine.tool_calls.count("-L") == 1
    put(machine.nvml / "gpu1", migs="  MIG 7g.80gb     Device  0: (UUID: MIG-b)")
    assert nvidia("nvidia.com/gpu", "MIG-b") == ({1}, set())


def test_amd_cards_and_their_partitions(machine):
    for index in range(4):
        put(machine.amd(index).parent.parent / f"drm/renderD{128 + 8 * index}")
    put(machine.sys / "devices/platform/amdgpu_xcp_15/drm/renderD146")
    put(machine.sys / "devices/platform/amdgpu_xcp_16/drm/renderD147")
    properties = f"simd_count 152\nlocation_id {0x1202}\ndomain 0\ndrm_render_minor 146"
    put(machine.sys / "class/kfd/kfd/topology/nodes/20", properties=properties)
    place = placer(machine)
    assert place("amd.com/gpu", "0000:13:00.0") == ({3}, set())
    assert place("amd.com/cpx_nps4", "amdgpu_xcp_15") == ({2}, set())
    assert place("amd.com/cpx_nps4", "amdgpu_xcp_16") == ANYWHERE
    assert place("gpu.amd.com", "gpu-9-136") == ({1}, set())
    assert place("gpu.amd.com", "gpu-19-146") == ({2}, set())


@pytest.mark.parametrize(
    ("limits", "expected"),
    [([560, 0, 560, 0], ({2, 3}, set())), ([560, 560, 0, 0], ANYWHERE)],
    ids=["paired", "not paired"],
)
def test_a_die_holds_its_whole_package(machine, limits, expected):
    for index, limit in enumerate(limits):
        machine.amd(index, limit, most=560, device="0x740c")
    assert placer(machine)("amd.com/gpu", "0000:13:00.0") == expected


def test_intel(machine):
    for index in range(4):
        put(machine.intel(index, power1_max=150 * MICRO).parent.parent / f"drm/card{index + 1}")
    place = placer(machine)
    assert place("gpu.intel.com/i915", "card1-7") == ({0}, set())
    assert place("gpu.intel.com", "0000-12-00-0-0x56c0") == ({2}, set())
