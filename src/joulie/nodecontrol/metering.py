"""Turns a device's raw readings into an energy counter that only counts what can be believed."""

from dataclasses import dataclass, replace
from typing import Protocol

from joulie.api.units import Joules, Seconds, Watts

_UNRATED_MAX_WATTS = 1500.0
_BURST_WATTS = 150.0
_LONGEST_GAP = 300.0


@dataclass(frozen=True, slots=True)
class EnergyCounter:
    """The energy counted for one sensor, its latest power, and its last raw reading."""

    joules: Joules = 0.0
    watts: Watts | None = None  # over the last interval; `None` if that gave no sample
    reading: float | None = None
    read_at: Seconds = 0.0


class SensorKind(Protocol):
    """How a sensor's readings are to be understood."""

    @property
    def counter(self) -> bool:
        """Whether it gives joules since some start, and not watts."""

    @property
    def wraps_at(self) -> Joules | None:
        """The value at which a counter returns to zero."""


def max_plausible_watts(rated: Watts | None) -> Watts:
    """The most that a device of this rating can draw; a higher reading is a fault.

    Turbo takes a small part far above its rating, and a large one never to double.
    """
    return max(2 * rated, rated + _BURST_WATTS) if rated else _UNRATED_MAX_WATTS


def count_reading(
    energy: EnergyCounter, sensor: SensorKind, reading: float, now: Seconds, rated: Watts | None
) -> EnergyCounter:
    """Add one reading of either kind of sensor, on a device with the given rating."""
    max_watts = max_plausible_watts(rated)
    if sensor.counter:
        return count_energy(energy, reading, now, sensor.wraps_at, max_watts)
    return count_power(energy, reading, now, max_watts)


def count_energy(
    energy: EnergyCounter, reading: Joules, now: Seconds, wraps_at: Joules | None, max_watts: Watts
) -> EnergyCounter:
    """Add the step of a hardware energy counter.

    A first read, a reset, a gap that could hide a wrap or an impossible step adds nothing.
    """
    skipped = EnergyCounter(energy.joules, None, reading, now)
    elapsed = now - energy.read_at
    if energy.reading is None or not 0 < elapsed <= _LONGEST_GAP:
        return skipped
    step = reading - energy.reading
    if wraps_at:
        if elapsed * max_watts >= wraps_at or max(reading, energy.reading) > wraps_at:
            return skipped
        step %= wraps_at
    if not 0 <= step <= elapsed * max_watts:
        return skipped
    return EnergyCounter(energy.joules + step, step / elapsed, reading, now)


def count_power(
    energy: EnergyCounter, watts: Watts, now: Seconds, max_watts: Watts
) -> EnergyCounter:
    """Integrate a device that only gives watts."""
    if not 0 <= watts <= max_watts:
        return missed(energy)
    elapsed = now - energy.read_at
    added = 0.0
    if energy.watts is not None and 0 < elapsed <= _LONGEST_GAP:
        added = (energy.watts + watts) / 2 * elapsed
    return EnergyCounter(energy.joules + added, watts, None, now)


def missed(energy: EnergyCounter) -> EnergyCounter:
    """Note a failed reading. A counter's last one is kept, so the next may bridge the gap."""
    return replace(energy, watts=None)
