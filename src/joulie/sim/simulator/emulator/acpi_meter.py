"""ACPI's power meter of the whole host, which reads whole watts."""

from joulie.api.units import Watts
from joulie.sim.simulator.emulator.layout import TreeLayout
from joulie.sim.simulator.emulator.tree import FileTree

# Both numbers are clear of those of the sockets' meters.
_DEVICE = "sys/devices/LNXSYSTM:00/LNXSYBUS:00/ACPI000D:ff"
_HWMON = f"{_DEVICE}/hwmon/hwmon199"
_AVERAGE = f"{_DEVICE}/power1_average"


def declare_acpi_meter(layout: TreeLayout, watts: Watts) -> None:
    """Add the meter's files, which the driver keeps in the ACPI device."""
    layout.add_class_device("hwmon", _HWMON)
    layout.add_link(f"{_HWMON}/device", _DEVICE)
    layout.add_fixed(_DEVICE, name="power_meter", power1_oem_info="", power1_is_battery="0")
    layout.readings[_AVERAGE] = str(_microwatts(watts))


def publish_acpi_meter(tree: FileTree, watts: Watts) -> None:
    """Write the host's power."""
    tree.publish(_AVERAGE, _microwatts(watts))


def _microwatts(watts: Watts) -> int:
    return round(watts) * 1_000_000
