"""What one run measured: one policy on one seed's jobs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from joulie.api.units import Joules, Seconds, Watts
from joulie.sim.replay.budget_meter import BudgetResult

BASELINE = "none"


@dataclass(frozen=True)
class RunResult:
    """Energy and load cover time 0 to `horizon_s`, idle nodes included.

    The horizon is the last finish under the baseline, or this run's own if that is later.
    """

    policy: str
    seed: int
    horizon_s: Seconds
    mean_load: float
    it_energy_j: Joules
    facility_energy_j: Joules
    peak_power_w: Watts  # of the IT load, at any instant

    # One entry per job, in the order given to the run.
    node: NDArray[np.int64]  # index into the machines; -1 if the job never started
    start_s: NDArray[np.float64]
    end_s: NDArray[np.float64]  # NaN if the job never ended
    ideal_s: NDArray[np.float64]  # its run time on that node, uncapped

    # Mean power over the interval that ends at each time.
    time_s: NDArray[np.float64]
    it_power_w: NDArray[np.float64]
    facility_power_w: NDArray[np.float64]

    power_offs: int = 0
    feeds: tuple[BudgetResult, ...] = ()
    violation_s: Seconds = 0.0  # for which any budget was exceeded
