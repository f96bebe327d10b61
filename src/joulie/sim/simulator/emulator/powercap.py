"""The RAPL zones of the kernel's powercap class."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from joulie.api.units import Joules, Watts
from joulie.sim.simulator.emulator.counters import EnergyCounterFile
from joulie.sim.simulator.emulator.layout import (
    ROOT_ONLY,
    Adjustment,
    HwComponent,
    TreeLayout,
    WritableAttribute,
    WriteRejected,
    parse_number,
)
from joulie.sim.simulator.emulator.tree import FileTree
from joulie.sim.world.profiles import schema

_DEVICES = "sys/devices/virtual/powercap"
_TIME_UNIT_US = 976


@dataclass(frozen=True, slots=True)
class _ZoneLocation:
    """The socket and the die to which a zone belongs."""

    socket: int
    die: int
    dies: int  # over which the socket's energy and limit are spread


class _EmulatedConstraint:
    """One power limit of a zone, with its time window."""

    def __init__(self, config: schema.Constraint, zone: schema.Subzone) -> None:
        self.config, self._zone = config, zone
        self.limit_uw, self.window_us = config.power_limit_uw, config.time_window_us

    def write_limit(self, text: str) -> Adjustment:
        """Set the limit. The register takes whole units, and drops the bits that do not fit."""
        wanted, unit = parse_number(text), self._zone.power_unit_uw
        if self.config.reject_writes:
            raise WriteRejected("enodata")
        bits = self._zone.limit_bits
        if self.config.name == "peak_power" and bits == 15:
            bits = 13
        self.limit_uw = wanted // unit % 2**bits * unit
        return None if self.limit_uw == wanted else "quantized"

    def write_window(self, text: str) -> Adjustment:
        """Set the time window. The register holds a power of two, and quarters of it."""
        wanted = parse_number(text)
        if self.config.reject_writes or self.config.name == "peak_power":
            raise WriteRejected("enodata")
        units = min(max(1, wanted // _TIME_UNIT_US), 2**32 - 1)
        whole = 1 << (units.bit_length() - 1)
        self.window_us = whole * (4 * units // whole) * _TIME_UNIT_US // 4
        return None if self.window_us == wanted else "quantized"


class _EmulatedZone:
    """One RAPL zone: its energy counter, its constraints and its `enabled` switch."""

    def __init__(
        self,
        layout: TreeLayout,
        directory: str,
        config: schema.Subzone,
        place: _ZoneLocation,
        node: str,
        clamped: bool,
    ) -> None:
        self.place, self._enabled = place, bool(config.enabled)
        self._layout = layout
        self.clamped = clamped  # its limits may take the CPU below the P-state asked for
        # sysfs does not show the clamp bit, so it needs a file of its own to outlast a restart.
        self._clamp_file = f"state/rapl/{directory.rpartition('/')[2]}_clamped"
        if not clamped:
            layout.readings[self._clamp_file] = "0"
        name = config.name_format.replace("%d", str(place.socket), 1).replace("%d", str(place.die))
        self.kind = "package" if config.is_package else name
        self._constraints = [_EmulatedConstraint(each, config) for each in config.constraints]
        self._refusal = next(
            (each.reject_writes for each in config.constraints if each.name == "long_term"),
            "disabled",
        )

        unit, steps = config.energy_unit_nj, 2**32
        if config.max_energy_range_uj:
            steps = ((config.max_energy_range_uj + 1) * 1000 - 1) // unit + 1
        energy_range = config.max_energy_range_uj or (steps - 1) * unit // 1000
        # Zones that mirror one counter share a seed.
        seed = f"{node}/{self.kind}/{place.socket}/{place.die % place.dies}"
        self.counter = EnergyCounterFile(layout, f"{directory}/energy_uj", unit, steps, 1000, seed)
        layout.modes[f"{directory}/energy_uj"] = ROOT_ONLY
        layout.fixed |= {f"{directory}/{file}": text for file, text in config.extra_files.items()}
        layout.add_fixed(directory, name=name, max_energy_range_uj=energy_range)
        layout.add_class_device("powercap", directory)
        layout.add_link(f"{directory}/device", directory.rpartition("/")[0])

        component = {
            "dram": HwComponent(f"memory{place.socket}", "memory"),
            "psys": HwComponent("host", ""),
        }.get(name, HwComponent(f"cpu{place.socket}", "cpu"))
        layout.writable[f"{directory}/enabled"] = WritableAttribute(
            component, self._show_enabled, self._write_enabled
        )
        for index, constraint in enumerate(self._constraints):
            _declare_constraint(layout, f"{directory}/constraint_{index}", constraint, component)

    def resume(self) -> None:
        """Take up the energy counter and the clamp bit of an existing tree."""
        self.counter.resume()
        self.clamped = self.clamped or self._layout.readings.get(self._clamp_file) == "1"

    def publish_clamp(self, tree: FileTree) -> None:
        """Store the clamp bit, for a zone that began without it."""
        if self._clamp_file in self._layout.readings:
            tree.publish(self._clamp_file, int(self.clamped))

    def limits(self) -> Iterator[Watts]:
        """Yield its limits, scaled to the socket. `enabled` switches only the long-term one."""
        for constraint in self._constraints:
            config = constraint.config
            on = self._enabled if config.name == "long_term" else config.power_limit_uw > 0
            if on and config.reject_writes != "disabled":
                yield constraint.limit_uw / 1e6 * self.place.dies

    def _show_enabled(self) -> int:
        return int(self._enabled and not self._refusal)

    def _write_enabled(self, text: str) -> Adjustment:
        wanted = bool(parse_number(text))
        if self._refusal == "locked":
            raise WriteRejected("enosys")
        self._enabled, self.clamped = wanted, self.clamped or wanted
        return None if wanted == self._show_enabled() else "clamped"


def _declare_constraint(
    layout: TreeLayout, prefix: str, constraint: _EmulatedConstraint, component: HwComponent
) -> None:
    config = constraint.config
    layout.fixed[f"{prefix}_name"] = config.name
    # Empty stands for the ENODATA that the kernel gives.
    most = "" if config.max_power_uw is None else str(config.max_power_uw)
    layout.fixed[f"{prefix}_max_power_uw"] = most
    layout.writable[f"{prefix}_power_limit_uw"] = WritableAttribute(
        component, lambda: constraint.limit_uw, constraint.write_limit, is_cap=True
    )
    layout.writable[f"{prefix}_time_window_us"] = WritableAttribute(
        component, lambda: constraint.window_us, constraint.write_window
    )


class EmulatedPowercap:
    """All of a node's RAPL zones."""

    def __init__(self, layout: TreeLayout, hardware: schema.HardwareSchema, node: str) -> None:
        self.zones: list[_EmulatedZone] = []
        self._core_fraction = hardware.physics.cpu.core_fraction
        for control_type in hardware.powercap.control_types:
            base = f"{_DEVICES}/{control_type.name}"
            layout.add_fixed(base, enabled=1)
            layout.add_class_device("powercap", base)
            for number, (config, place) in enumerate(_registered(control_type.zones, hardware.cpu)):
                name = f"{control_type.name}:{number:x}"
                zone = partial(_EmulatedZone, layout, place=place, node=node)
                self.zones.append(zone(f"{base}/{name}", config, clamped=hardware.powercap.clamped))
                self.zones += [
                    zone(f"{base}/{name}/{name}:{index:x}", child, clamped=True)
                    for index, child in enumerate(config.children)
                ]
        self.kinds = {zone.kind for zone in self.zones}

    def limits(self, socket: int) -> Iterator[tuple[Watts, bool]]:
        """Yield the limits of a socket's package zones, each with whether it binds."""
        for zone in self.zones:
            if zone.kind == "package" and zone.place.socket == socket:
                yield from ((watts, zone.clamped) for watts in zone.limits())

    def counted(
        self, packages: Sequence[Joules], dram: Joules, platform: Joules
    ) -> Iterator[tuple[EnergyCounterFile, Joules]]:
        """Yield each zone's counter with the energy that it shows. `dram` is that of one socket."""
        shares = {"package": 1.0, "core": self._core_fraction, "uncore": 1 - self._core_fraction}
        for zone in self.zones:
            if zone.kind in shares:
                joules = packages[zone.place.socket] * shares[zone.kind] / zone.place.dies
            else:
                joules = dram / zone.place.dies if zone.kind == "dram" else platform
            yield zone.counter, joules


def _registered(
    zones: Sequence[schema.Zone], cpu: schema.Cpu
) -> Iterator[tuple[schema.Zone, _ZoneLocation]]:
    """In the kernel's order, in which the platform zone follows the first package."""
    # Each die of an AMD package shows the whole socket's counter.
    dies = 1 if cpu.vendor_id == "AuthenticAMD" else cpu.dies_per_package
    for socket in range(cpu.packages):
        for die in range(cpu.dies_per_package):
            for zone in zones:
                if zone.repeat == "per-die":
                    yield zone, _ZoneLocation(socket, die, dies)
                elif not die and (zone.repeat == "per-package" or not socket):
                    yield zone, _ZoneLocation(socket, 0, 1)
