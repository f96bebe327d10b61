"""The limit at which a workload takes the least energy for its work, given its measured loss."""

import math
from typing import NamedTuple

import numpy as np

from joulie.api.catalog import Curves
from joulie.api.units import Watts
from joulie.control.power_model import PowerModel
from joulie.control.slowdown.bounds import cap_slowdown, caps_within, clock_steps
from joulie.control.slowdown.estimate import SlowdownEstimate, cut_of

# Light work meets a cap late, and then loses speed faster than the cut grows.
_STEEPEST_UNDER_CAPS = 1.5


class GpuCard(NamedTuple):
    """One of a workload's cards."""

    model: PowerModel
    curves: Curves
    watts: Watts  # as measured under the present limit; NaN if unknown
    serves: bool
    capped: bool  # it takes no ceiling, and gets the cap that is at worst equal to one

    @property
    def steepest(self) -> float:
        """The most by which a loss of speed grows for a deeper cut."""
        return _STEEPEST_UNDER_CAPS if self.capped else 1.0

    def best_cut(self, estimate: SlowdownEstimate, clock_pct: float) -> float:
        """The cut with the least energy for a unit of work, within the catalogue's clocks.

        A job that takes longer holds its share of the host for longer. A service holds it for the
        same time at any speed, so only what its work adds is counted. `clock_pct` is the ceiling
        under which `watts` were measured.
        """
        model, (clocks, powers) = self.model, clock_steps(self.curves)
        standing_w = 0.0 if self.serves else (model.idle_w + model.waking_w) / model.gpus
        working_w = self.watts - model.gpu_idle_w if self.watts > model.gpu_idle_w else model.gpu_w
        if self.capped:
            # A cap costs nothing until it binds, so the loss says how far into the draw it cuts.
            shares = np.linspace(1, 0.5, 51)
            times = 1 + cap_slowdown(self.curves, shares)
            watts = standing_w + shares * (working_w + model.gpu_idle_w) - model.gpu_idle_w
            room = math.log(times[(watts * times).argmin()]) - estimate.loss
            lowest = clocks[caps_within(model, self.curves).argmin()]
            return max(0.0, min(estimate.cut + room / self.steepest, cut_of(float(lowest))))
        if self.watts > model.gpu_idle_w:
            working_w /= float(np.interp(-clock_pct, -clocks, powers))
        follows_clock = min(1.0, max(0.0, estimate.loss / estimate.cut))
        energy = (standing_w + working_w * powers) * (100 / clocks) ** follows_clock
        return cut_of(float(clocks[energy.argmin()]))
