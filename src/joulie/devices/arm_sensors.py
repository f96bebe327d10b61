"""Socket power of Ampere and NVIDIA Grace CPUs, through their hwmon sensors. They only measure."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from joulie.devices import sysfs
from joulie.devices.faults import DeviceError
from joulie.devices.model import CpuPackage, Sensor, read_micro

# Each driver has one device for a socket, and both read the same controller, so the first one
# found is used alone. The channels are the cores and the rest of the chip, without the DIMMs.
_AMPERE_CHANNELS = {"apm_xgene": (1, 2), "smpro_hwmon": (1, 2, 5)}
# Other ACPI power meters are no CPU's: `Module` includes the GPU, and most are the whole host's.
_GRACE_METER = re.compile(r"(Grace|CPU|SysIO) Power Socket ([0-9]{1,2})")


def discover_arm_sensors(sys_root: Path) -> tuple[str, tuple[CpuPackage, ...]]:
    """Return the hwmon driver's name and a package for each socket; both are empty without any."""
    hwmons = sysfs.children(sys_root / "class/hwmon", r"hwmon[0-9]+")
    if packages := _grace(hwmons):
        return "power_meter", packages
    names = {hwmon: sysfs.text_or_empty(hwmon / "name") for hwmon in hwmons}
    for driver, channels in _AMPERE_CHANNELS.items():
        # By the path of the device, since hwmon numbers change from boot to boot.
        if sockets := sorted(hwmon.resolve() for hwmon in hwmons if names[hwmon] == driver):
            return driver, tuple(
                _package(socket, [hwmon / f"power{channel}_input" for channel in channels])
                for socket, hwmon in enumerate(sockets)
            )
    return "", ()


def _grace(hwmons: Sequence[Path]) -> tuple[CpuPackage, ...]:
    meters: dict[int, dict[str, Path]] = defaultdict(dict)
    # Depending on the kernel, the files are in the hwmon directory or in its ACPI device's.
    for directory in (each for hwmon in hwmons for each in (hwmon / "device", hwmon)):
        if match := _GRACE_METER.fullmatch(sysfs.text_or_empty(directory / "power1_oem_info")):
            meters[int(match[2])][match[1]] = directory / "power1_average"
    # The socket's total includes its two rails.
    return tuple(
        _package(socket, [own["Grace"]] if "Grace" in own else [*own.values()])
        for socket, own in sorted(meters.items())
        if "Grace" in own or "CPU" in own
    )


def _package(socket: int, files: Sequence[Path]) -> CpuPackage:
    return CpuPackage(socket, sensors=(Sensor(partial(_watts, files)),))


def _watts(files: Sequence[Path]) -> float:
    if not (watts := sum(map(read_micro, files))):
        raise DeviceError(f"{files[0]} reads 0 W, which no running CPU draws")
    return watts
