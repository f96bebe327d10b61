"""The whole host's power, from ACPI's power meter. Its firmware may take seconds to answer."""

import re
from pathlib import Path

from joulie.api.units import Watts
from joulie.devices import sysfs
from joulie.devices.faults import DeviceError
from joulie.devices.model import Sensor, read_micro

# A meter of one part says so in its maker's text, or by the devices that it measures.
_NAMES_A_PART = re.compile(r"socket|module|package|processor|cpu|gpu|memory|dimm", re.IGNORECASE)
_PART_DEVICES = r"(LNXCPU|ACPI0007|ACPI0010|PNP0C80):.*"  # processors and memory


def discover_host_meter(sys_root: Path) -> Sensor | None:
    """Find the whole host's meter. Raises `DeviceError` if it is in doubt or unreadable."""
    hwmons = sysfs.children(sys_root / "class/hwmon", r"hwmon[0-9]+")
    # Depending on the kernel, the files are in the hwmon directory or in its ACPI device's.
    found = (next(filter(_is_meter, (hwmon, hwmon / "device")), None) for hwmon in hwmons)
    meters = [directory for directory in found if directory and _is_of_host(directory)]
    if not meters:
        return None
    if len(meters) > 1:
        raise DeviceError(f"{len(meters)} ACPI power meters do not say what they measure")

    def watts() -> Watts:
        if not (value := read_micro(meters[0] / "power1_average")):
            raise DeviceError(f"{meters[0]}/power1_average reads 0 W, which no running host draws")
        return value

    watts()
    return Sensor(watts)


def _is_meter(directory: Path) -> bool:
    has_reading = sysfs.present(directory / "power1_average")
    return has_reading and sysfs.text_or_empty(directory / "name") == "power_meter"


def _is_of_host(meter: Path) -> bool:
    texts = (sysfs.text_or_empty(meter / f"power1_{key}") for key in ("oem_info", "model_number"))
    return not (
        any(map(_NAMES_A_PART.search, texts))
        or sysfs.number_or_none(meter / "power1_is_battery")
        or any(sysfs.children(meter / at, _PART_DEVICES) for at in ("measures", "device/measures"))
    )
