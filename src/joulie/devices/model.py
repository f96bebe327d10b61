"""What every driver reports: settings that can be changed, and sensors that can be read.

A survey only reads. Its records carry the means to write, for a caller that has journalled first.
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
    """One whole-number setting, as the survey found it. Power is in µW; 0 means no limit."""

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

    def show(self, value: int) -> str:
        return f"{value / MICRO:g} W" if self.unit == "µW" else f"{value} {self.unit}".strip()


@dataclass(frozen=True)
class PowerLimit:
    setting: IntSetting
    least: Watts = 0.0
    most: Watts | None = None
    switch: IntSetting | None = None  # must be 1 for the limit to count

    @property
    def accepted(self) -> WattRange | None:
        """The range of limits that the device takes, or `None` if its maximum is unknown."""
        return WattRange(min(self.least, self.most), self.most) if self.most else None


@dataclass(frozen=True)
class Sensor:
    """`read` gives watts, or joules for a counter. It raises `DeviceError` for unknown."""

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


def settings_of(limits: Iterable[PowerLimit]) -> list[IntSetting]:
    return [setting for limit in limits for setting in (limit.setting, limit.switch) if setting]


def gpu_key(bus_id: str) -> str:
    return f"gpu/limit/{bus_id}"


def read_int_setting(
    key: str,
    label: str,
    path: Path,
    unit: Literal["µW", "kHz", ""] = "",
    default: int | None = None,
) -> IntSetting:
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
    )


def read_micro(path: Path) -> float:
    """Watts from a file in µW, or joules from one in µJ."""
    return sysfs.read_number(path) / MICRO


def read_rating(path: Path) -> float | None:
    """The same for a bound, where both 0 and a failure mean unknown."""
    return (sysfs.number_or_none(path) or 0) / MICRO or None
