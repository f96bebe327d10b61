"""One run's result, and the figures that it boils down to once its jobs are forgotten."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from statistics import fmean, geometric_mean

import numpy as np
from numpy.typing import NDArray

from joulie.api.demand_response import DemandResponse
from joulie.api.energy import JOULES_PER_KWH
from joulie.api.units import Joules, Seconds, Watts
from joulie.control.columns import Flags, Floats
from joulie.sim.replay.accounts import RunAccounts
from joulie.sim.replay.budget_meter import BudgetResult
from joulie.sim.replay.event_meter import EventResult
from joulie.sim.replay.gpu_meters import CardEnergy
from joulie.sim.replay.held_jobs import DeferralResult, HeldJob
from joulie.sim.replay.job_pods import Interruption
from joulie.sim.replay.services import RunningService
from joulie.sim.replay.window import SteadyWindow
from joulie.sim.world.grid import GridSeries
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
    node: NDArray[np.int64]  # index into the machines, of its last pod; -1 if it never started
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
    window: SteadyWindow | None = None  # None: all the work arrives at once
    # First the replicas that the jobs' table states, and then the other services.
    services: tuple[RunningService, ...] = ()
    node_of_row: tuple[int, ...] = ()  # turns their pods' rows into indexes of the machines
    evictions: int = 0
    # In the steady window, of the standard `jobs` and `services` that export a signal.
    signalled: Mapping[str, CardEnergy] = field(default_factory=dict)
    accounts: RunAccounts | None = None
    events: tuple[EventResult, ...] = ()  # one for each DemandResponse
    held: Mapping[int, HeldJob] = field(default_factory=dict)  # by the job's index
    # Likewise, of a job that was suspended: its time without a running pod, once it had started.
    paused_s: Mapping[int, Seconds] = field(default_factory=dict)
    interruptions: tuple[Interruption, ...] = ()

    @property
    def demand_responses(self) -> tuple[DemandResponse, ...]:
        """Each with its last status, which is empty under a policy that cannot be installed."""
        return tuple(event.response for event in self.events)

    @property
    def steady_load(self) -> float:
        """The mean load in the steady window, or without one in the whole run."""
        return self.window.mean_load if self.window else self.mean_load


@dataclass(frozen=True)
class Distribution:
    """A figure's value at each of `PERCENTILES`, over some jobs, services or pods."""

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
    """The finished jobs of one class in one run, or its services.

    For services, `run_s` is the geometric mean of their mean latencies, and the waits are those
    of the pods that were created during the run.
    """

    completed: int
    run_s: Seconds
    slowdown: Distribution
    wait_s: Distribution
    by_hardware: Mapping[str, "ClassMeasures"] = field(default_factory=dict)  # `cpu` and `gpu`


@dataclass(frozen=True)
class Availability:
    """How fully the services of one run were there for their demand."""

    services: int = 0
    pods: int = 0
    never_bound: int = 0  # pods that were deleted while they waited for a node
    unserved: float = 0.0  # of a service's demand, as the mean over the services
    below_budget_s: Seconds = 0.0  # with fewer Ready pods than its budget keeps, summed over them
    pod_s: Seconds = 0.0  # for which pods were bound, summed over them
    autoscaled_gpu_pod_s: Seconds = 0.0  # the same, of the GPU services with an autoscaler


@dataclass(frozen=True)
class RunSummary:
    """The figures of one policy on one seed: a `RunResult` with its work summarised by class."""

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
    window: SteadyWindow | None = None
    services: Mapping[str, ClassMeasures] = field(default_factory=dict)  # by class
    availability: Availability = Availability()
    evictions: int = 0
    signalled: Mapping[str, CardEnergy] = field(default_factory=dict)  # as in `RunResult`
    accounts: RunAccounts | None = None
    events: tuple[EventResult, ...] = ()
    deferral: DeferralResult | None = None

    @property
    def steady_load(self) -> float:
        """The mean load in the steady window, or without one in the whole run."""
        return self.window.mean_load if self.window else self.mean_load

    @property
    def groups(self) -> Iterator[tuple[str, ClassMeasures]]:
        """The jobs and then the services of each class, with that class's name."""
        yield from self.classes.items()
        yield from self.services.items()

    @property
    def mean_slowdown(self) -> float:
        """The mean slowdown of all finished jobs and all services, as a fraction."""
        total = sum(own.slowdown.mean * own.completed for _, own in self.groups)
        return total / max(1, sum(own.completed for _, own in self.groups))

    @property
    def covers_window(self) -> bool:
        """Whether the power series spans a steady window. It ends early if jobs never start."""
        return self.window is not None and self.window.end_s <= self.horizon_s

    @property
    def steady_pue(self) -> float:
        """The facility's energy over that of the nodes, in the steady window."""
        lengths_s = np.diff(self._steady_edges_s())
        return float((self.facility_power_w @ lengths_s) / (self.it_power_w @ lengths_s))

    def charge(self, series: GridSeries) -> float:
        """The cost or the CO2 of the facility's energy over the whole run."""
        return self._charge(series, np.append(0.0, self.time_s))

    def steady_rate(self, series: GridSeries) -> float:
        """The cost or the CO2 of the mean kWh that the facility drew in the steady window."""
        edges_s = self._steady_edges_s()
        kwh = float(self.facility_power_w @ np.diff(edges_s)) / JOULES_PER_KWH
        return self._charge(series, edges_s) / kwh

    def _charge(self, series: GridSeries, edges_s: Floats) -> float:
        return float(self.facility_power_w @ series.integrals(edges_s)) / JOULES_PER_KWH

    def _steady_edges_s(self) -> Floats:
        """The edges of the power series' intervals. Those outside the window have no length."""
        assert self.window
        return np.append(0.0, self.time_s).clip(self.window.start_s, self.window.end_s)


def measure(result: RunResult, jobs: Sequence[Job], scale: float | None) -> RunSummary:
    """Summarise a run's work by class, so that single jobs and pods can be dropped."""
    finished = np.isfinite(result.end_s)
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
        classes=_job_classes(result, jobs),
        time_s=result.time_s,
        it_power_w=result.it_power_w,
        facility_power_w=result.facility_power_w,
        power_offs=result.power_offs,
        budgets=result.budgets,
        violation_s=result.violation_s,
        window=result.window,
        services=_service_classes(result.services),
        availability=_availability(result.services),
        evictions=result.evictions,
        signalled=result.signalled,
        accounts=result.accounts,
        events=result.events,
    )


def _job_classes(result: RunResult, jobs: Sequence[Job]) -> dict[str, ClassMeasures]:
    """The time for which a job was held or suspended is neither a wait nor run time."""
    ready_s, run_s = np.array([job.submit_s for job in jobs], float), result.end_s - result.start_s
    ready_s[[*result.held]] = [job.released_s for job in result.held.values()]
    run_s[[*result.paused_s]] -= [*result.paused_s.values()]
    wait_s = result.start_s - ready_s

    def of(members: Flags) -> ClassMeasures:
        slowdown = _slowdown(run_s[members], result.ideal_s[members])
        total_s = float(run_s[members].sum())
        return ClassMeasures(int(members.sum()), total_s, slowdown, _distribution(wait_s[members]))

    is_batch = np.array([not job.service for job in jobs], dtype=bool)
    return _by_class(jobs, np.isfinite(result.end_s) & is_batch, of)


def _service_classes(services: Sequence[RunningService]) -> dict[str, ClassMeasures]:
    meters = [(s.meter.offered, s.meter.latency, s.meter.unlimited_latency) for s in services]
    offered, latency, unlimited = np.array(meters).reshape(-1, 3).T

    def of(members: Flags) -> ClassMeasures:
        pods = (pod for running in compress(services, members) for pod in running.history)
        waits_s = [pod.wait_s for pod in pods if not pod.was_running]
        # A service without demand has no latency to lose.
        served = members & (offered > 0)
        return ClassMeasures(
            int(members.sum()),
            geometric_mean((latency[served] / offered[served]).tolist() or [1.0]),
            _slowdown(latency[served], unlimited[served]),
            _distribution(np.array(waits_s)),
        )

    pods = [running.service.pod for running in services]
    return _by_class(pods, np.ones(len(pods), dtype=bool), of)


def _by_class(
    pods: Sequence[Job], counted: Flags, of: Callable[[Flags], ClassMeasures]
) -> dict[str, ClassMeasures]:
    performance = np.array([pod.performance for pod in pods], dtype=bool)
    has_gpus = np.array([pod.gpus > 0 for pod in pods], dtype=bool)
    classes = {}
    for name, members in zip(CLASSES, (counted & performance, counted & ~performance), strict=True):
        parts = {"cpu": members & ~has_gpus, "gpu": members & has_gpus}
        if by_hardware := {key: of(part) for key, part in parts.items() if part.any()}:
            classes[name] = replace(of(members), by_hardware=by_hardware)
    return classes


def _availability(services: Sequence[RunningService]) -> Availability:
    unserved = [1 - s.meter.served / s.demanded for s in services if s.demanded]
    return Availability(
        services=len({s.service.pod.owner or s.service.pod.name for s in services}),
        pods=sum(len(s.history) for s in services),
        never_bound=sum(pod.row < 0 for s in services for pod in s.history),
        unserved=round(fmean(unserved or [0.0]), 9) + 0.0,
        below_budget_s=sum(s.below_budget_s for s in services),
        pod_s=_pod_s(services),
        autoscaled_gpu_pod_s=_pod_s(
            s for s in services if s.service.autoscaler and s.service.pod.gpus
        ),
    )


def _pod_s(services: Iterable[RunningService]) -> Seconds:
    return sum(p.deleted_s - p.bound_s for s in services for p in s.history if p.row >= 0)


def _slowdown(taken: NDArray[np.float64], unlimited: NDArray[np.float64]) -> Distribution:
    # Times far from 0 carry rounding errors, which are no slowdown.
    return _distribution(np.round(taken / unlimited - 1, 6) + 0.0)


def _distribution(values: NDArray[np.float64]) -> Distribution:
    values = values if len(values) else np.zeros(1)
    return Distribution(np.percentile(values, PERCENTILES), float(values.mean()))
