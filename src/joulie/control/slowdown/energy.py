"""The clock at which a workload takes the least energy for its work, given its measured loss."""

import math
from typing import NamedTuple

import numpy as np

from joulie.api.catalog import Curves
from joulie.api.units import Watts
from joulie.control.power_model import PowerModel
from joulie.control.slowdown.estimate import SlowdownEstimate, clock_pct_of, cut_of


class GpuEnergy(NamedTuple):
    """What one of a workload's cards draws."""

    model: PowerModel
    curves: Curves
    watts: Watts  # as measured under the present limit; NaN if unknown
    serves: bool

    def best_cut(self, estimate: SlowdownEstimate) -> float:
        """The cut with the least energy for a unit of work, within the catalogue's clocks.

        A job that takes longer holds its share of the host for longer. A service holds it for the
        same time at any speed, so only what its work adds is counted.
        """
        model = self.model
        pcts, _, powers = np.array(sorted(self.curves.gpu_clock)).T
        working_w = model.gpu_w
        if self.watts > model.gpu_idle_w:
            share = np.interp(clock_pct_of(estimate.cut), pcts, powers)
            working_w = (self.watts - model.gpu_idle_w) / share
        standing_w = 0.0 if self.serves else (model.idle_w + model.waking_w) / model.gpus
        clocks = np.arange(100, math.ceil(pcts[0]) - 0.25, -0.5)
        follows_clock = min(1.0, max(0.0, estimate.loss / estimate.cut))
        watts = standing_w + working_w * np.interp(clocks, pcts, powers)
        return cut_of(float(clocks[(watts * (100 / clocks) ** follows_clock).argmin()]))
