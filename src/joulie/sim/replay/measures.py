"""One run's result, and the figures that it boils down to once its jobs are forgotten."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from joulie.api.units import Joules, Seconds, Watts
from joulie.sim.replay.budget_meter import BudgetResult
from joulie.sim.world.jobs import Job

CLASSES = ("performance", "standard")
PERCENTILES = np.linspace(0, 100, 401)


@dataclass(frozen=True)
class RunResult:
    """What one run measured: one policy on one seed's jobs.

    Energy and load cover time 0 to `horizon_s`, idle nodes included. The horizon is the last
    finish under the baseline, or this run's own if that is later.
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
    budgets: tuple[BudgetResult, ...] = ()
    violation_s: Seconds = 0.0  # for which any budget was exceeded


@dataclass(frozen=True)
class Distribution:
    """A figure's value at each of `PERCENTILES`, over the jobs that finished."""

    percentiles: NDArray[np.float64]
    mean: float

    @property
    def p95(self) -> float:
        """The 95th percentile."""
        return float(np.interp(95, PERCENTILES, self.percentiles))

    @property
    def most(self) -> float:
        """The highest value."""
        return float(self.percentiles[-1])


@dataclass(frozen=True)
class ClassMeasures:
    """The finished jobs of one class in one run: their total run time, slowdowns and waits."""

    completed: int
    run_s: Seconds
    slowdown: Distribution
    wait_s: Distribution


@dataclass(frozen=True)
class RunSummary:
    """The figures of one policy on one seed: a `RunResult` with its jobs summarised by class."""

    policy: str
    seed: int
    scale: float | None  # of the workload, where a load was asked for
    submitted: int
    completed: int
    horizon_s: Seconds
    mean_load: float
    it_energy_j: Joules
    facility_energy_j: Joules
    peak_power_w: Watts
    classes: Mapping[str, ClassMeasures]  # those with a finished job
    time_s: NDArray[np.float64]
    it_power_w: NDArray[np.float64]
    facility_power_w: NDArray[np.float64]
    power_offs: int = 0
    budgets: tuple[BudgetResult, ...] = ()
    violation_s: Seconds = 0.0
    bound_j: Joules | None = None  # of the facility, for any schedule that ends when this run does

    @property
    def mean_slowdown(self) -> float:
        """The mean slowdown of all finished jobs, as a fraction."""
        total = sum(own.slowdown.mean * own.completed for own in self.classes.values())
        return total / max(1, self.completed)


def measure(result: RunResult, jobs: Sequence[Job], scale: float | None) -> RunSummary:
    """Summarise a run's jobs by class, so that the arrays of single jobs can be dropped."""
    finished = np.isfinite(result.end_s)
    performance = np.array([job.performance for job in jobs], dtype=bool)
    wait_s = result.start_s - np.array([job.submit_s for job in jobs])
    run_s = result.end_s - result.start_s
    classes = {
        name: ClassMeasures(
            completed=int(members.sum()),
            run_s=float(run_s[members].sum()),
            # Times far from 0 carry rounding errors, which are no slowdown.
            slowdown=_distribution(np.round(run_s[members] / result.ideal_s[members] - 1, 6) + 0.0),
            wait_s=_distribution(wait_s[members]),
        )
        for name, members in zip(
            CLASSES, (finished & performance, finished & ~performance), strict=True
        )
        if members.any()
    }
    return RunSummary(
        policy=result.policy,
        seed=result.seed,
        scale=scale,
        submitted=len(jobs),
        completed=int(finished.sum()),
        horizon_s=float(result.horizon_s),
        mean_load=float(result.mean_load),
        it_energy_j=float(result.it_energy_j),
        facility_energy_j=float(result.facility_energy_j),
        peak_power_w=float(result.peak_power_w),
        classes=classes,
        time_s=result.time_s,
        it_power_w=result.it_power_w,
        facility_power_w=result.facility_power_w,
        power_offs=result.power_offs,
        budgets=result.budgets,
        violation_s=result.violation_s,
    )


def _distribution(values: NDArray[np.float64]) -> Distribution:
    return Distribution(np.percentile(values, PERCENTILES), float(values.mean()))
