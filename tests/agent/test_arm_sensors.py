"""The power of Ampere and Grace sockets, as their hwmon drivers show it."""

import pytest

from tests.agent.rig import Rig, cpu_watts
from tests.support.machine import MICRO, number, put


async def metered(machine):
    rig = Rig(machine)
    await rig.cpu(None)
    rig.host.cpu_meter.sample()
    sample = rig.host.cpu_meter.latest()
    return {part.id: part.watts for part in sample.parts}, sample.watts


def channels(*watts):
    return {f"power{index}_input": each * MICRO for index, each in enumerate(watts, 1)}


def xgene(machine, hwmon, socket, cores, io):
    return machine.hwmon(hwmon, f"APMC0D29:0{socket}", name="apm_xgene", **channels(cores, io))


def acpi_meters(machine, watts_by_label, in_device=True):
    return [
        machine.hwmon(
            index,
            f"ACPI000D:{index:02x}",
            in_device,
            name="power_meter",
            power1_oem_info=label,
            power1_average=watts * MICRO,
        )
        for index, (label, watts) in enumerate(watts_by_label.items())
    ]


async def test_an_altra_socket_is_its_cores_and_its_io_counted_once(machine):
    machine.cpus(sockets=2)
    xgene(machine, 7, 0, 100, 30)
    xgene(machine, 3, 1, 50, 20)
    machine.hwmon(4, "smpro-hwmon.0", name="smpro_hwmon", **channels(100, 30, 9, 9, 5))
    machine.hwmon(5, "AMPC0005:00", name="altra_hwmon", energy1_input=5 * MICRO)
    assert await metered(machine) == ({"cpu0": 130, "cpu1": 70}, 200)


async def test_smpro_leaves_out_the_memory(machine):
    machine.cpus(sockets=1)
    machine.hwmon(0, "smpro-hwmon.0", name="smpro_hwmon", **channels(100, 30, 9, 9, 5))
    assert await metered(machine) == ({"cpu0": 135}, 135)


@pytest.mark.parametrize("in_device", [True, False])
async def test_a_grace_socket_is_its_total_or_else_its_rails_and_never_the_module(
    machine, in_device
):
    machine.cpus(sockets=2)
    first = {"Module": 700, "Grace": 150, "CPU": 100, "SysIO": 10}
    second = {"Module": 600, "CPU": 80, "SysIO": 8}
    labels = {f"{kind} Power Socket 1": watts for kind, watts in second.items()}
    labels |= {f"{kind} Power Socket 0": watts for kind, watts in first.items()}
    acpi_meters(machine, labels, in_device)
    assert await metered(machine) == ({"cpu0": 150, "cpu1": 88}, 238)


@pytest.mark.parametrize("label", ["Module Power Socket 0", "SysIO Power Socket 0", "Intel", ""])
async def test_no_other_meter_passes_for_a_cpu(machine, label):
    machine.cpus(sockets=1)
    acpi_meters(machine, {label: 400})
    assert await metered(machine) == ({}, None)


# The firmware answers 0xFFFFFFFF mW while it has no sample.
@pytest.mark.parametrize("reading", [0, 0xFFFFFFFF * 1000, "", "junk"])
async def test_a_socket_without_a_true_reading_makes_the_total_unknown(machine, reading):
    machine.cpus(sockets=2)
    meters = acpi_meters(machine, {f"Grace Power Socket {socket}": 150 for socket in (0, 1)})
    put(meters[0], power1_average=reading)
    assert await metered(machine) == ({"cpu1": 150}, None)


async def test_a_socket_without_a_sensor_makes_the_total_unknown(machine):
    machine.cpus(sockets=2)
    xgene(machine, 0, 0, 100, 30)
    assert await metered(machine) == ({"cpu0": 130}, None)


async def test_the_sensors_steer_the_clocks_to_a_cap_in_watts(machine):
    machine.cpus(sockets=1)
    xgene(machine, 0, 0, 170, 30)
    policy = machine.policy(0, scaling_driver="cppc_cpufreq")
    rig = Rig(machine, {"DVFS_TRIP_COUNT": "1"})
    await rig.cpu(None)
    rig.host.cpu_meter.sample()
    result = await rig.cpu(cpu_watts(120))
    assert (result.backend, result.result) == ("dvfs", "applied")
    assert number(policy / "scaling_max_freq") == 1_500_000
    assert rig.hardware.cpu.telemetry_available
