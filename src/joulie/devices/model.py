"""The records that every driver reports: settings that can be changed, and sensors.

Discovery only reads. Its records carry the means to write, for a caller that has journalled first.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from joulie.api.units import Joules, WattRange, Watts
from joulie.devices import sysfs
from joulie.devices.faults import DeviceError

MICRO = 1_000_000
# Power limits round down to the device's unit, which is a watt at most.
POWER_SLACK = MICRO - 1


@dataclass(frozen=True, eq=False)
class IntSetting:
    """One whole-number setting, as it was discovered. Power is in µW, and 0 means no limit."""

    key: str  # names it in the journal, so it must outlast reboots and releases
    label: str
    value: int | None
    read: Callable[[], int]
    write: Callable[[int], None]
    fault: DeviceError | None = None  # why it is unreadable, or known to be unwritable
    slack: int = 0  # how far below a written value it may read
    default: int | None = None  # what a driver reload sets
    shared: bool = False  # reads late, and as the lowest of several parties' requests
    unit: Literal["µW", "kHz", ""] = ""
    persistent: bool = False  # known not to fall back to `default` whenever the device is idle
    hidden_minimum: bool = False  # the driver raises a value to a minimum that it does not show

    def show(self, value: int) -> str:
        """Write a value with its unit, for a message."""
        return f"{value / MICRO:g} W" if self.unit == "µW" else f"{value} {self.unit}".strip()


@dataclass(frozen=True)
class PowerLimit:
    """A device's power limit: its setting, and the range of watts that it takes."""

    setting: IntSetting
    least: Watts = 0.0
    most: Watts | None = None
    switch: IntSetting | None = None  # must be 1 for the limit to count
    most_is_rating: bool = True  # false: `most` may be above what the device ships with

    @property
    def factory_watts(self) -> Watts | None:
        """The limit that the device ships with, if that is known."""
        return (self.setting.default or 0) / MICRO or (self.most if self.most_is_rating else None)

    @property
    def watts(self) -> Watts | None:
        """The limit in force, or `None` if it is lifted, switched off or unreadable."""
        switched_off = self.switch and self.switch.value == 0
        return None if switched_off else (self.setting.value or 0) / MICRO or None

    @property
    def accepted(self) -> WattRange | None:
        """The range of limits that the device takes, or `None` if its maximum is unknown."""
        return WattRange(min(self.least, self.most), self.most) if self.most else None


@dataclass(frozen=True)
class Sensor:
    """A source of watts, or of joules if it is a counter. `read` may raise `DeviceError`."""

    read: Callable[[], float]
    counter: bool = False
    wraps_at: Joules | None = None


@dataclass(frozen=True)
class CpuPackage:
    """One CPU socket. Where its dies are separate zones, each has a limit and a sensor."""

    index: int
    limits: tuple[PowerLimit, ...] = ()
    sensors: tuple[Sensor, ...] = ()

    @property
    def tdp(self) -> Watts | None:
        """The socket's rated power, or `None` if that of any die is unknown."""
        parts = [limit.most or 0.0 for limit in self.limits]
        return sum(parts) if parts and all(parts) else None


@dataclass(frozen=True)
class GpuDevice:
    """One physical card, or one die of a two-die package."""

    vendor: Literal["nvidia", "amd", "intel"]
    bus_id: str  # as sysfs spells it
    name: str
    limit: PowerLimit | None = None
    sensor: Sensor | None = None
    fault: DeviceError | None = None  # why it has no limit
    secondary: bool = False  # the other die of its package holds the limit and the sensor
    enforced_watts: Watts | None = None
    uuid: str = ""  # these two only as nvidia-smi gives them
    index: str = ""


def settings_of(limits: Iterable[PowerLimit]) -> list[IntSetting]:
    """The setting of each limit, and its switch if it has one."""
    return [setting for limit in limits for setting in (limit.setting, limit.switch) if setting]


def gpu_key(bus_id: str) -> str:
    """The journal key of a GPU's power limit."""
    return f"gpu/limit/{bus_id}"


def read_int_setting(
    key: str,
    label: str,
    path: Path,
    unit: Literal["µW", "kHz", ""] = "",
    default: int | None = None,
) -> IntSetting:
    """Read a sysfs file as a setting. A failure is kept in its `fault`, not raised."""
    value: int | None
    fault: DeviceError | None
    try:
        value, fault = sysfs.read_number(path), sysfs.check_writable(path)
    except DeviceError as exc:
        value, fault = None, exc
    return IntSetting(
        key,
        label,
        value,
        read=partial(sysfs.read_number, path),
        write=partial(sysfs.write, path),
        fault=fault,
        slack=POWER_SLACK if unit == "µW" else 0,
        default=default,
        shared=unit == "kHz",
        unit=unit,
        persistent=True,
    )


def read_micro(path: Path) -> float:
    """Read watts from a file in µW, or joules from one in µJ."""
    return sysfs.read_number(path) / MICRO


def read_rating(path: Path) -> float | None:
    """Read a bound as `read_micro` does, but give `None` for 0 or a failure."""
    return (sysfs.number_or_none(path) or 0) / MICRO or None
