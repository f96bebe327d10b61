"""Socket power of AMD EPYC, through the hwmon devices of the amd_hsmp driver."""

from functools import partial
from pathlib import Path

from joulie.devices import sysfs
from joulie.devices.model import (
    CpuPackage,
    PowerLimit,
    Sensor,
    read_int_setting,
    read_micro,
    read_rating,
)

_HWMON = r"hwmon[0-9]+"


def discover_hsmp(sys_root: Path) -> tuple[CpuPackage, ...]:
    """Read the limit and find the sensor of each socket; empty without the driver."""
    return tuple(_package(socket, hwmon) for socket, hwmon in enumerate(_hwmons(sys_root)))


def _hwmons(sys_root: Path) -> list[Path]:
    """Find each socket's hwmon, in order: under one platform device, or one ACPI device each."""
    devices = sysfs.children(sys_root / "devices/platform", r"amd_hsmp|AMDI0097:[0-9]+")
    hwmons = [hwmon for device in devices for hwmon in sysfs.children(device / "hwmon", _HWMON)]
    return hwmons or [
        hwmon
        for hwmon in sysfs.children(sys_root / "class/hwmon", _HWMON)
        if sysfs.text_or_empty(hwmon / "name") == "amd_hsmp_hwmon"
    ]


def _package(socket: int, hwmon: Path) -> CpuPackage:
    setting = read_int_setting(
        f"cpu/limit/hsmp/{socket}", f"package-{socket}", hwmon / "power1_cap", "µW"
    )
    limit = PowerLimit(setting, most=read_rating(hwmon / "power1_cap_max"), most_is_rating=False)
    return CpuPackage(socket, (limit,), (Sensor(partial(read_micro, hwmon / "power1_input")),))
