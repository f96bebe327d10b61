"""The RAPL zones of the kernel's powercap class."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from joulie.api.units import Joules, Watts
from joulie.sim.simulator.emulator.counters import Counter
from joulie.sim.simulator.emulator.layout import (
    ROOT_ONLY,
    Knob,
    Layout,
    Outcome,
    Part,
    Refused,
    parse_number,
)
from joulie.sim.world.profiles import schema

_DEVICES = "sys/devices/virtual/powercap"
_TIME_UNIT_US = 976


@dataclass(frozen=True, slots=True)
class _Place:
    socket: int
    die: int
    dies: int  # over which the socket's energy and limit are spread


class _Constraint:
    def __init__(self, stated: schema.Constraint, zone: schema.Subzone) -> None:
        self.stated, self._zone = stated, zone
        self.limit_uw, self.window_us = stated.power_limit_uw, stated.time_window_us

    def write_limit(self, text: str) -> Outcome:
        """The register takes whole units, and silently drops the bits that do not fit."""
        wanted, unit = parse_number(text), self._zone.power_unit_uw
        if self.stated.reject_writes:
            raise Refused("enodata")
        bits = self._zone.limit_bits
        if self.stated.name == "peak_power" and bits == 15:
            bits = 13
        self.limit_uw = wanted // unit % 2**bits * unit
        return None if self.limit_uw == wanted else "quantized"

    def write_window(self, text: str) -> Outcome:
        """The register holds a power of two, and quarters of it."""
        wanted = parse_number(text)
        if self.stated.reject_writes or self.stated.name == "peak_power":
            raise Refused("enodata")
        units = min(max(1, wanted // _TIME_UNIT_US), 2**32 - 1)
        whole = 1 << (units.bit_length() - 1)
        self.window_us = whole * (4 * units // whole) * _TIME_UNIT_US // 4
        return None if self.window_us == wanted else "quantized"


class _Zone:
    def __init__(
        self, layout: Layout, directory: str, stated: schema.Subzone, place: _Place, node: str
    ) -> None:
        self.place, self._enabled = place, bool(stated.enabled)
        name = stated.name_format.replace("%d", str(place.socket), 1).replace("%d", str(place.die))
        self.kind = "package" if stated.is_package else name
        self._constraints = [_Constraint(each, stated) for each in stated.constraints]
        self._refusal = next(
            (each.reject_writes for each in stated.constraints if each.name == "long_term"),
            "disabled",
        )

        unit, steps = stated.energy_unit_nj, 2**32
        if stated.max_energy_range_uj:
            steps = ((stated.max_energy_range_uj + 1) * 1000 - 1) // unit + 1
        energy_range = stated.max_energy_range_uj or (steps - 1) * unit // 1000
        # Zones that mirror one counter share a seed.
        seed = f"{node}/{self.kind}/{place.socket}/{place.die % place.dies}"
        self.counter = Counter(layout, f"{directory}/energy_uj", unit, steps, 1000, seed)
        layout.modes[f"{directory}/energy_uj"] = ROOT_ONLY
        layout.fixed |= {f"{directory}/{file}": text for file, text in stated.extra_files.items()}
        layout.add_fixed(directory, name=name, max_energy_range_uj=energy_range)
        layout.add_class_device("powercap", directory)
        layout.add_link(f"{directory}/device", directory.rpartition("/")[0])

        part = {"dram": Part(f"memory{place.socket}", "memory"), "psys": Part("host", "")}.get(
            name, Part(f"cpu{place.socket}", "cpu")
        )
        layout.knobs[f"{directory}/enabled"] = Knob(part, self._show_enabled, self._write_enabled)
        for index, constraint in enumerate(self._constraints):
            _declare_constraint(layout, f"{directory}/constraint_{index}", constraint, part)

    def limits(self) -> Iterator[Watts]:
        """For the whole socket. `enabled` switches only the long-term limit."""
        for constraint in self._constraints:
            stated = constraint.stated
            on = self._enabled if stated.name == "long_term" else stated.power_limit_uw > 0
            if on and stated.reject_writes != "disabled":
                yield constraint.limit_uw / 1e6 * self.place.dies

    def _show_enabled(self) -> int:
        return int(self._enabled and not self._refusal)

    def _write_enabled(self, text: str) -> Outcome:
        wanted = bool(parse_number(text))
        if self._refusal == "locked":
            raise Refused("enosys")
        self._enabled = wanted
        return None if wanted == self._show_enabled() else "clamped"


def _declare_constraint(layout: Layout, prefix: str, constraint: _Constraint, part: Part) -> None:
    stated = constraint.stated
    layout.fixed[f"{prefix}_name"] = stated.name
    # Empty stands for the ENODATA that the kernel gives.
    most = "" if stated.max_power_uw is None else str(stated.max_power_uw)
    layout.fixed[f"{prefix}_max_power_uw"] = most
    layout.knobs[f"{prefix}_power_limit_uw"] = Knob(
        part, lambda: constraint.limit_uw, constraint.write_limit, is_cap=True
    )
    layout.knobs[f"{prefix}_time_window_us"] = Knob(
        part, lambda: constraint.window_us, constraint.write_window
    )


class Powercap:
    def __init__(self, layout: Layout, hardware: schema.Hardware, node: str) -> None:
        self.zones: list[_Zone] = []
        self._core_fraction = hardware.physics.cpu.core_fraction
        for control_type in hardware.powercap.control_types:
            base = f"{_DEVICES}/{control_type.name}"
            layout.add_fixed(base, enabled=1)
            layout.add_class_device("powercap", base)
            for number, (stated, place) in enumerate(_registered(control_type.zones, hardware.cpu)):
                name = f"{control_type.name}:{number:x}"
                self.zones.append(_Zone(layout, f"{base}/{name}", stated, place, node))
                self.zones += [
                    _Zone(layout, f"{base}/{name}/{name}:{index:x}", child, place, node)
                    for index, child in enumerate(stated.children)
                ]
        self.kinds = {zone.kind for zone in self.zones}

    def limits(self, socket: int) -> Iterator[Watts]:
        """Only a package's limits bind."""
        for zone in self.zones:
            if zone.kind == "package" and zone.place.socket == socket:
                yield from zone.limits()

    def counted(
        self, packages: Sequence[Joules], dram: Joules, platform: Joules
    ) -> Iterator[tuple[Counter, Joules]]:
        """`dram` is that of one socket."""
        shares = {"package": 1.0, "core": self._core_fraction, "uncore": 1 - self._core_fraction}
        for zone in self.zones:
            if zone.kind in shares:
                joules = packages[zone.place.socket] * shares[zone.kind] / zone.place.dies
            else:
                joules = dram / zone.place.dies if zone.kind == "dram" else platform
            yield zone.counter, joules


def _registered(
    zones: Sequence[schema.Zone], cpu: schema.Cpu
) -> Iterator[tuple[schema.Zone, _Place]]:
    """In the kernel's order, in which the platform zone follows the first package."""
    # Each die of an AMD package shows the whole socket's counter.
    dies = 1 if cpu.vendor_id == "AuthenticAMD" else cpu.dies_per_package
    for socket in range(cpu.packages):
        for die in range(cpu.dies_per_package):
            for zone in zones:
                if zone.repeat == "per-die":
                    yield zone, _Place(socket, die, dies)
                elif not die and (zone.repeat == "per-package" or not socket):
                    yield zone, _Place(socket, 0, 1)
