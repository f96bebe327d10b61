"""Discrete Intel GPUs, through the hwmon files of the i915 and xe drivers."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from joulie.devices import sysfs
from joulie.devices.faults import Blocked
from joulie.devices.model import (
    GpuDevice,
    PowerLimit,
    Sensor,
    gpu_key,
    read_int_setting,
    read_micro,
    read_rating,
)
from joulie.devices.pci import PciGpu

# On xe, channel 1 is the card and channel 2 the package; a card may have either.
_LIMIT_FILES = ("power1_max", "power2_max", "power1_cap", "power2_cap")
_ENERGY_FILES = ("energy1_input", "energy2_input")
_MODELS = {
    "0x56c0": "Flex 170",
    "0x56c1": "Flex 140",
    **dict.fromkeys(("0x0bd5", "0x0bd6"), "Max 1550"),
    **dict.fromkeys(("0x0bd9", "0x0bda", "0x0bdb"), "Max 1100"),
}


def discover_intel(device: PciGpu, hwmon: Path) -> GpuDevice:
    """Read one card's limit, and find its energy counter."""
    bus_id = device.bus_id
    model = _MODELS.get(device.device_id)
    name = f"Intel Data Center GPU {model}" if model else f"Intel GPU {device.device_id}"
    energy = _first(hwmon, _ENERGY_FILES)
    sensor = Sensor(partial(read_micro, energy), counter=True) if energy else None
    if (limit_file := _first(hwmon, _LIMIT_FILES)) is None:
        fault = Blocked("its driver shows no power limit", "a newer kernel may have one")
        return GpuDevice("intel", bus_id, name, sensor=sensor, fault=fault)
    channel = limit_file.name.partition("_")[0]
    setting = read_int_setting(gpu_key(bus_id), f"GPU {bus_id}", limit_file, "µW")
    limit = PowerLimit(
        replace(setting, hidden_minimum=True),
        most=read_rating(hwmon / f"{channel}_rated_max"),
    )
    return GpuDevice("intel", bus_id, name, limit, sensor)


def _first(hwmon: Path, names: tuple[str, ...]) -> Path | None:
    return next((hwmon / name for name in names if sysfs.present(hwmon / name)), None)
