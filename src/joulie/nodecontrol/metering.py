"""Turns a device's raw readings into an energy counter that only counts what can be believed."""

from dataclasses import dataclass, replace

from joulie.api.units import Joules, Seconds, Watts

_UNRATED_CEILING_WATTS = 1500.0
_BURST_WATTS = 150.0
_LONGEST_GAP = 300.0


@dataclass(frozen=True, slots=True)
class Tally:
    joules: Joules = 0.0
    watts: Watts | None = None  # over the last interval; `None` if that gave no sample
    reading: float | None = None
    read_at: Seconds = 0.0


def believable_watts(rated: Watts | None) -> Watts:
    """Turbo takes a small part far above its rating, and a large one never to double."""
    return max(2 * rated, rated + _BURST_WATTS) if rated else _UNRATED_CEILING_WATTS


def count_energy(
    tally: Tally, reading: Joules, now: Seconds, wraps_at: Joules | None, ceiling: Watts
) -> Tally:
    """A first read, a reset, a gap that could hide a wrap or an impossible step adds nothing."""
    skipped = Tally(tally.joules, None, reading, now)
    elapsed = now - tally.read_at
    if tally.reading is None or not 0 < elapsed <= _LONGEST_GAP:
        return skipped
    step = reading - tally.reading
    if wraps_at:
        if elapsed * ceiling >= wraps_at or max(reading, tally.reading) > wraps_at:
            return skipped
        step %= wraps_at
    if not 0 <= step <= elapsed * ceiling:
        return skipped
    return Tally(tally.joules + step, step / elapsed, reading, now)


def count_power(tally: Tally, watts: Watts, now: Seconds, ceiling: Watts) -> Tally:
    """Integrate a device that only gives watts."""
    if not 0 <= watts <= ceiling:
        return missed(tally)
    elapsed = now - tally.read_at
    added = 0.0
    if tally.watts is not None and 0 < elapsed <= _LONGEST_GAP:
        added = (tally.watts + watts) / 2 * elapsed
    return Tally(tally.joules + added, watts, None, now)


def missed(tally: Tally) -> Tally:
    """No reading. A counter's last one is kept: the next may still bridge the gap."""
    return replace(tally, watts=None)
