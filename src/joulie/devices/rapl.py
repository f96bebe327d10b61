"""CPU package power through the kernel's powercap zones. AMD's zones measure but do not limit."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from joulie.devices import sysfs
from joulie.devices.faults import Blocked, DeviceError
from joulie.devices.model import (
    CpuPackage,
    PowerLimit,
    Sensor,
    read_int_setting,
    read_micro,
    read_rating,
)

_PACKAGE = re.compile(r"package-([0-9]{1,4})(?:-die-([0-9]{1,4}))?")
_MIRRORS_DIES = ("AuthenticAMD", "HygonGenuine")


@dataclass(frozen=True)
class RaplZone:
    """The powercap zone of one CPU package, or of one of its dies."""

    path: Path
    name: str
    package: int


@dataclass(frozen=True)
class RaplInventory:
    """The CPU packages that RAPL shows, and the zones behind them."""

    packages: tuple[CpuPackage, ...] = ()
    zones: tuple[RaplZone, ...] = ()  # in the order of the packages' sensors
    faults: tuple[DeviceError, ...] = ()  # why there are no packages, or maybe not all
    notes: tuple[str, ...] = ()


def discover_rapl(sys_root: Path, cpu_vendor: str) -> RaplInventory:
    """Read the limits and find the energy counters of the package zones."""
    directory = sys_root / "class/powercap"
    registers, faults = _package_zones(sysfs.children(directory, r"intel-rapl:[0-9a-f]+"))
    # The same packages again, with the same energy but a limit of their own.
    mapped, _ = _package_zones(sysfs.children(directory, r"intel-rapl-mmio:[0-9a-f]+"))
    by_package: dict[int, list[RaplZone]] = defaultdict(list)
    for zone in sorted(registers or mapped, key=lambda zone: (zone.package, zone.name)):
        if not (by_package[zone.package] and cpu_vendor in _MIRRORS_DIES):
            by_package[zone.package].append(zone)
    if not by_package:
        return RaplInventory(faults=tuple(faults) or (_absent(directory),))
    packages = tuple(
        CpuPackage(index, tuple(filter(None, map(_limit, zones))), tuple(map(_sensor, zones)))
        for index, zones in by_package.items()
    )
    return RaplInventory(
        packages,
        tuple(zone for zones in by_package.values() for zone in zones),
        tuple(faults),
        _lower_mapped_limits(registers, mapped),
    )


def _package_zones(paths: list[Path]) -> tuple[list[RaplZone], list[DeviceError]]:
    names = {path: sysfs.text_or_empty(path / "name") for path in paths}
    if paths and not any(sysfs.present(path) for path in paths):
        return [], [
            Blocked(
                f"the zones in {paths[0].parent} are masked, or their links lead nowhere",
                "mount all of the host's /sys at /host-sys",
            )
        ]
    if not any(names.values()):
        names = {path: f"package-{index}" for index, path in enumerate(paths)}
    zones, faults = [], []
    for path, name in names.items():
        if match := _PACKAGE.fullmatch(name):
            zones.append(RaplZone(path, name, int(match[1])))
        elif not name.startswith(("psys", "dram", "core", "uncore")):
            faults.append(DeviceError(f"cannot tell what {path} is", "check the kernel log"))
    return zones, faults


def _absent(directory: Path) -> Blocked:
    return Blocked(
        f"there is no RAPL package zone in {directory}",
        "load intel_rapl_msr on x86, or to measure Arm CPUs xgene_hwmon on Ampere and "
        "acpi_power_meter on Grace; virtual machines have none",
    )


def _sensor(zone: RaplZone) -> Sensor:
    wraps_at = read_rating(zone.path / "max_energy_range_uj")
    return Sensor(partial(read_micro, zone.path / "energy_uj"), counter=True, wraps_at=wraps_at)


def _limit(zone: RaplZone) -> PowerLimit | None:
    if (constraint := _long_term(zone.path)) is None:
        return None
    limit_file = zone.path / f"{constraint}_power_limit_uw"
    setting = read_int_setting(f"cpu/limit/rapl/{zone.name}", zone.name, limit_file, "µW")
    switch = None
    if sysfs.present(enabled := zone.path / "enabled"):
        switch = read_int_setting(
            f"cpu/limit/rapl/{zone.name}/enabled", f"{zone.name} enabled", enabled
        )
    return PowerLimit(
        setting,
        least=read_rating(zone.path / f"{constraint}_min_power_uw") or 0.0,
        most=read_rating(zone.path / f"{constraint}_max_power_uw"),
        switch=switch,
    )


def _long_term(zone: Path) -> str | None:
    """Find the long-term constraint by its name, since its number differs between CPUs."""
    named = sysfs.children(zone, r"constraint_[0-9]+_name")
    for path in named:
        if sysfs.text_or_empty(path) == "long_term":
            return path.name.removesuffix("_name")
    unnamed = not named and sysfs.present(zone / "constraint_0_power_limit_uw")
    return "constraint_0" if unnamed else None


def _lower_mapped_limits(registers: list[RaplZone], mapped: list[RaplZone]) -> tuple[str, ...]:
    own = {zone.name: zone for zone in registers}
    notes = []
    for zone in mapped:
        other, ours = _limit(zone), _limit(own[zone.name]) if zone.name in own else None
        if not (other and ours) or (other.switch and other.switch.value == 0):
            continue
        if (value := other.setting.value) and value < (ours.setting.value or 0):
            notes.append(
                f"{zone.name} is held lower, at {other.setting.show(value)}, by its MMIO limit"
            )
    return tuple(notes)
