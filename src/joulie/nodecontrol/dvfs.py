"""Holds CPU power under a cap by lowering clocks, where the hardware has no power limit."""

import math
from dataclasses import dataclass, replace

from joulie.api.units import Seconds, Watts, clamp
from joulie.config.settings import duration, integer, number, setting


@dataclass(frozen=True)
class DvfsSettings:
    """The tuning of the DVFS loop."""

    ema_alpha: float = setting(
        "DVFS_EMA_ALPHA", "0.3", number(high=1, above=0), "Weight of the newest power sample."
    )
    high_margin_watts: Watts = setting(
        "DVFS_HIGH_MARGIN_W", "10", number(low=0), "Dead band above the cap."
    )
    low_margin_watts: Watts = setting(
        "DVFS_LOW_MARGIN_W", "15", number(low=0), "Dead band below the cap."
    )
    step_pct: int = setting("DVFS_STEP_PCT", "10", integer(1, 100), "Size of one throttle step.")
    cooldown: Seconds = setting("DVFS_COOLDOWN", "20s", duration, "Least time between steps.")
    trip_count: int = setting(
        "DVFS_TRIP_COUNT", "2", integer(1), "Samples in a row outside the band before a step."
    )
    min_freq_khz: int = setting(
        "DVFS_MIN_FREQ_KHZ", "1500000", integer(1), "Clock ceiling of a throttled CPU."
    )


@dataclass(frozen=True, slots=True)
class DvfsState:
    """The DVFS loop's throttle, and what it remembers of the samples so far."""

    throttle_pct: int = 0
    smoothed_watts: Watts | None = None
    samples_above: int = 0
    samples_below: int = 0
    stepped_at: float = -math.inf


def step(
    state: DvfsState, watts: Watts | None, cap: Watts, now: float, settings: DvfsSettings
) -> DvfsState:
    """Advance the loop by one sample. `watts` and `cap` cover all packages; `None` is skipped."""
    if watts is None:
        return state
    smoothed = watts
    if state.smoothed_watts is not None:
        smoothed = settings.ema_alpha * watts + (1 - settings.ema_alpha) * state.smoothed_watts
    if now - state.stepped_at < settings.cooldown:
        return replace(state, smoothed_watts=smoothed)

    above = state.samples_above + 1 if smoothed > cap + settings.high_margin_watts else 0
    below = state.samples_below + 1 if smoothed < cap - settings.low_margin_watts else 0
    if max(above, below) < settings.trip_count:
        return replace(state, smoothed_watts=smoothed, samples_above=above, samples_below=below)
    change = settings.step_pct if above else -settings.step_pct
    throttle = int(clamp(state.throttle_pct + change, 0, 100))
    return DvfsState(throttle, smoothed, stepped_at=now)


def throttled_count(cpus: int, throttle_pct: int) -> int:
    """How many CPUs, counted from the first, get the low clock ceiling."""
    return math.ceil(cpus * throttle_pct / 100)
