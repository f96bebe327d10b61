"""AMD and Intel GPUs, as their hwmon drivers behave."""

import shutil

import pytest

from joulie.devices import sysfs
from tests.agent.rig import Rig, gpu_pct, gpu_watts
from tests.support.machine import MICRO, link, number, put, refuse


def watts(hwmon, name="power1_cap"):
    return number(hwmon / name) / MICRO


def metered(rig):
    rig.host.gpu_meter.sample()
    return [part.watts for part in rig.host.gpu_meter.latest().parts]


async def test_amd_caps_are_whole_watts_above_a_floor_and_our_own_value_goes_back(machine):
    card = machine.amd(0, limit=700, most=750, power1_cap_default=500 * MICRO)
    rig = Rig(machine)
    for spec, written in ((gpu_watts(250.9), 250), (gpu_pct(0.1), 75), (None, 700)):
        result = await rig.gpu(spec)
        assert watts(card) == written
    assert result.result == "none"
    gpu = rig.hardware.gpu
    assert (gpu.model, gpu.cap_range_per_gpu.default_watts) == ("AMD_INSTINCT_MI300X", 700)


@pytest.mark.parametrize(("found", "full"), [(600, 600), (700, 700), (400, 600)])
async def test_a_percentage_leaves_out_overdrive_that_is_not_in_use(machine, found, full):
    card, rig = machine.amd(0, found, most=750, power1_cap_default=600 * MICRO), Rig(machine)
    for pct, expected in ((50, full / 2), (50, full / 2), (100, found)):
        assert ((await rig.gpu(gpu_pct(pct))).result, watts(card)) == ("applied", expected)
        assert rig.hardware.gpu.cap_range_per_gpu.max_watts == full
    assert ((await rig.gpu(gpu_watts(750))).result, watts(card)) == ("applied", found)


async def test_either_power_file_will_do_and_an_apu_is_no_gpu(machine):
    machine.amd(0, power1_input=None, power1_average=111 * MICRO)
    machine.amd(1, power1_input=222 * MICRO)
    machine.amd(2, limit=None, device="0x1638")
    rig = Rig(machine)
    assert (await rig.gpu(gpu_pct(60))).backend == "host-amd"
    assert (metered(rig), rig.hardware.gpu.count) == ([111, 222], 2)


@pytest.mark.parametrize("secondary_power", [0, None])
async def test_two_dies_are_two_gpus_and_one_power_domain(machine, secondary_power):
    primary = machine.amd(0, limit=560, most=560)
    secondary = machine.amd(1, limit=0, most=560, power1_input=secondary_power)
    rig = Rig(machine)
    assert (await rig.gpu(gpu_pct(50))).result == "applied"
    assert (watts(primary), watts(secondary)) == (280, 0)
    assert (rig.hardware.gpu.count, rig.hardware.gpu.power_domains) == (2, 1)
    assert (metered(rig), rig.host.gpu_meter.latest().unmeasured) == ([300], 0)


@pytest.mark.parametrize(
    ("verb", "code"),
    [("write", "EINVAL"), ("write", "EROFS"), ("read", "EPERM"), ("read", "EBUSY")],
)
async def test_a_refusing_card_is_named_and_retried(machine, monkeypatch, verb, code):
    cards, rig = [machine.amd(0), machine.amd(1)], Rig(machine)
    with monkeypatch.context() as failing:
        refuse(failing, cards[0] / "power1_cap", code, verb)
        result = await rig.gpu(gpu_pct(60))
    assert (result.result, [*map(watts, cards)]) == ("error", [750, 450])
    assert "0000:10:00.0" in result.message
    assert ((await rig.gpu(gpu_pct(60))).result, watts(cards[0])) == ("applied", 450)


async def test_a_bare_newline_is_not_a_secondary_die(machine):
    machine.amd(0, power1_cap="")
    rig = Rig(machine)
    assert ((await rig.gpu(gpu_pct(60))).result, rig.hardware.gpu.power_domains) == ("error", 0)


async def test_a_suspended_card_is_left_asleep_but_is_given_back(machine, monkeypatch):
    card, rig = machine.amd(0), Rig(machine)
    for _ in range(2):
        await rig.gpu(gpu_pct(60))
    put(card.parents[1] / "power", runtime_status="suspended")
    with monkeypatch.context() as asleep:
        for name in ("power1_cap", "power1_cap_max"):
            refuse(asleep, card / name, "EPERM", "read")
        assert (await rig.gpu(gpu_pct(60))).result == "applied"
    assert metered(rig) == []
    assert ((await rig.gpu(None)).result, watts(card)) == ("none", 750)


async def test_partitions_virtual_functions_and_passed_through_cards_are_not_counted(machine):
    machine.amd(0)
    link(machine.sys / "class/drm/card1/device", put(machine.sys / "devices/platform/amdgpu_xcp_0"))
    link(machine.pci(1, "0x1002", "0x74a1") / "physfn", machine.sys / "devices/pci0000:10")
    link(
        machine.pci(2, "0x1002", "0x74a1") / "driver", put(machine.sys / "bus/pci/drivers/vfio-pci")
    )
    rig = Rig(machine)
    assert ((await rig.gpu(gpu_pct(60))).result, rig.hardware.gpu.count) == ("applied", 1)


async def test_a_card_whose_driver_failed_is_missed(machine):
    good = machine.amd(0)
    shutil.rmtree(machine.amd(1))
    rig = Rig(machine)
    result = await rig.gpu(gpu_pct(60))
    assert (result.result, watts(good), rig.hardware.gpu.count) == ("error", 450, 2)


async def test_nodes_without_their_driver_say_so(machine):
    machine.pci(0, "0x8086", kind="0x030000")  # integrated graphics have no hwmon
    assert (await Rig(machine).gpu(gpu_pct(60))).result == "blocked"
    labelled = Rig(machine, labels={"gpu.intel.com/family": "Flex_Series"})
    assert (await labelled.gpu(gpu_pct(60))).message.startswith(
        "gpu inventory failed: no i915 or xe hwmon device with a power limit under bus/pci/devices"
    )
    machine.pci(1, "0x1002")
    assert (await Rig(machine).gpu(gpu_pct(60))).message.startswith(
        "gpu inventory failed: no amdgpu hwmon device under bus/pci/devices"
    )


@pytest.mark.parametrize(
    ("driver", "file"), [("i915", "power1_max"), ("xe", "power2_max"), ("xe", "power1_cap")]
)
@pytest.mark.parametrize("found", [150, 0])  # 0 is no limit, and not the lowest of all
async def test_intel_limits_are_probed_for_and_keyed_by_address(machine, driver, file, found):
    files = {file: found * MICRO, f"{file[:6]}_rated_max": 150 * MICRO}
    card, rig = machine.intel(0, driver, **files), Rig(machine)
    result = await rig.gpu(gpu_pct(60))
    assert (result.backend, result.result, watts(card, file)) == ("host-intel", "applied", 90)
    assert rig.hardware.gpu.model == "INTEL_DATA_CENTER_GPU_FLEX_170"
    card = card.rename(card.with_name("hwmon40"))
    await rig.gpu(None)
    assert watts(card, file) == found


async def test_intel_without_a_rating_is_blocked(machine):
    machine.intel(0, power1_max=150 * MICRO)
    result = await Rig(machine).gpu(gpu_pct(60))
    assert result.result == "blocked"
    assert result.message == "the power limit range of the Intel GPUs is unknown"


async def test_a_limit_that_intel_clamps_is_an_error_with_the_value(machine, monkeypatch):
    card = machine.intel(0, power1_max=150 * MICRO, power1_rated_max=150 * MICRO)
    real = sysfs.write
    monkeypatch.setattr(sysfs, "write", lambda path, value: real(path, max(value, 120 * MICRO)))
    rig = Rig(machine)
    result = await rig.gpu(gpu_pct(60))
    assert result.result == "error"
    assert "reads back 120 W" in result.message
    await rig.gpu(None)
    assert watts(card, "power1_max") == 150
