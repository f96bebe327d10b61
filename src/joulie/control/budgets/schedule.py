"""Which of a budget's limits holds at a time."""

import math
from collections.abc import Iterator
from typing import NamedTuple
from zoneinfo import ZoneInfo

from joulie.api.budgets import BudgetSpec, Window
from joulie.api.daily import daily_spans, zone_named
from joulie.api.times import parse_time
from joulie.api.units import Seconds, Watts

# A carbon step ends only this far below its level, so that a reading near it does not flap.
_CARBON_RELEASE = 0.95


class LimitInForce(NamedTuple):
    """One of a budget's limits, and the window or step that sets it."""

    watts: Watts
    source: str


def limit_at(spec: BudgetSpec, now: float, carbon: float, ahead: Seconds = 0.0) -> LimitInForce:
    """The lowest limit from `now` until `ahead` later. An unknown `carbon`, NaN, counts as high."""
    limits = _scheduled(spec, now, ahead)
    why = "is unknown" if math.isnan(carbon) else "is high"
    limits += (
        LimitInForce(step.limit_watts, f"carbon intensity {why}")
        for step in spec.carbon_steps
        if not carbon <= step.above_grams_per_kwh
    )
    return min(limits, key=lambda limit: limit.watts)


def steady_carbon(reading: float, before: float) -> float:
    """The carbon intensity to go by, which follows a rise at once but only a clear fall."""
    if math.isnan(reading) or math.isnan(before):
        return reading
    return max(reading, min(before, reading / _CARBON_RELEASE))


def _scheduled(spec: BudgetSpec, now: float, ahead: Seconds) -> list[LimitInForce]:
    usual = LimitInForce(spec.limit_watts, "limitWatts")
    if (zone := zone_named(spec.time_zone)) is None:
        # The API server may know a zone that we do not. Any window may then be open.
        return [usual, *(LimitInForce(w.limit_watts, "time zone is unknown") for w in spec.windows)]
    spans = [
        (begins, ends, LimitInForce(window.limit_watts, f"window {window.name or number}"))
        for number, window in enumerate(spec.windows, start=1)
        for begins, ends in _spans(window, zone, now)
    ]
    edges = {edge for span in spans for edge in span[:2] if now < edge <= now + ahead}
    return [
        min((limit for begins, ends, limit in spans if begins <= moment < ends), default=usual)
        for moment in (now, *sorted(edges))
    ]


def _spans(window: Window, zone: ZoneInfo, now: float) -> Iterator[tuple[float, float]]:
    """The times at which the window opens and closes, within a day of `now`."""
    first, last = parse_time(window.not_before) or 0.0, parse_time(window.not_after) or math.inf
    if not (window.start and window.end):
        yield first, last
        return
    for begins, ends in daily_spans(window.start, window.end, window.days, zone, now):
        yield max(first, begins), min(last, ends)
