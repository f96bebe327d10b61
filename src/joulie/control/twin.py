"""The twin: a node's headroom and stress, predicted from its measured power.

NaN goes in for whatever was not measured, and comes out of every figure that needs it.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from joulie.api.units import Seconds
from joulie.control.columns import Floats
from joulie.control.settings import TwinSettings

TREND_WINDOW: Seconds = 300.0
_SHORTEST_TREND: Seconds = 6.0
_DESIGN_TEMPERATURE_C = 20.0


@dataclass(frozen=True)
class Readings:
    power_w: Floats  # CPU packages and GPUs
    budget_w: Floats
    tdp_w: Floats
    ambient_c: Floats
    feed_w: Floats  # the node's rack, else the facility's IT load


@dataclass(frozen=True)
class Prediction:
    headroom: Floats
    cooling_stress: Floats
    psu_stress: Floats
    pue: Floats


def predict(readings: Readings, settings: TwinSettings) -> Prediction:
    warmth = np.nan_to_num(readings.ambient_c - _DESIGN_TEMPERATURE_C)
    cooling_capacity = np.maximum(0.5, 1 - 0.02 * warmth)
    cooling = np.clip(_percent_of(readings.power_w, readings.tdp_w) / cooling_capacity, 0, 100)
    return Prediction(
        headroom=headroom(readings.power_w, readings.budget_w),
        cooling_stress=cooling,
        psu_stress=np.clip(100 * readings.feed_w / settings.rack_capacity_watts, 0, 100),
        pue=1.05 + 0.35 * cooling / 100,
    )


def headroom(power_w: Floats, budget_w: Floats) -> Floats:
    """The unused share of the budget, in percent; negative above it."""
    return np.minimum(100.0, 100 - _percent_of(power_w, budget_w))


def _percent_of(part: Floats, whole: Floats) -> Floats:
    return 100 * part / np.where(whole > 0, whole, np.inf)


class PowerHistory:
    """Recent readings of a fleet, for the trend. Samples must come in time order."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, Floats]] = deque()

    def record(self, now: float, power_w: Floats) -> Floats:
        """Add a sample and give each node's trend in W/min: from its oldest reading to this."""
        while self._samples and self._samples[0][0] < now - TREND_WINDOW:
            self._samples.popleft()
        trend = np.where(np.isnan(power_w), np.nan, 0.0)
        for then, earlier in reversed(self._samples):
            if now - then >= _SHORTEST_TREND:
                slope = (power_w - earlier) * (60 / (now - then))
                np.copyto(trend, slope, where=~np.isnan(slope))
        self._samples.append((now, power_w.copy()))
        return trend

    def reindex(self, former_rows: list[int]) -> None:
        """Follow a change of the fleet: each node's former row, or -1 for a new node."""
        self._samples = deque(
            (then, np.append(power_w, np.nan)[former_rows]) for then, power_w in self._samples
        )
