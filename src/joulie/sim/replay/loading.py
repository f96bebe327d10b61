"""Brings a scenario to the mean load that was asked for.

Load depends on where jobs land and when the last one ends, so arithmetic gives only a first
guess. The baseline is then run, and the amount of work corrected, until it measures right.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from joulie.api.errors import InputError
from joulie.api.units import DAY, Seconds
from joulie.sim.world.feasibility import fits
from joulie.sim.world.inputs.notes import Note
from joulie.sim.world.inputs.trace import MAX_JOBS, Trace
from joulie.sim.world.jobs import Job
from joulie.sim.world.machines import Machine
from joulie.sim.world.models import peak_watts
from joulie.sim.world.workloads.admission import admit, kind_of, shape_of
from joulie.sim.world.workloads.generator import GeneratorSettings
from joulie.sim.world.workloads.overlay import overlay, period_of, sample_fleet
from joulie.sim.world.workloads.scenario import Scenario

TOLERANCE = 0.02  # of the load asked for

_SAMPLE_ABOVE_JOBS = 200_000
_SAMPLE_NODES = 100
_CUT_ABOVE_JOBS = 100_000
_CUT_TO_S = 14 * DAY
_MOST_ATTEMPTS = 6
_LARGEST_STEP = 3.0
_USUAL_TAIL_S = 0.8 * DAY  # from a generated week's last arrival to its last finish
# Where twice the jobs give less than this power of twice the load, they only queue.
_SATURATED_ELASTICITY = 0.15


@dataclass(frozen=True)
class LoadGoal:
    """The mean load to reach, and the search for the scale of the workload that gives it.

    A scale counts copies of a trace, or multiplies a generator's load.
    """

    load: float
    first_scale: float
    most_scale: float

    def is_met_by(self, load: float) -> bool:
        """Whether a measured load is within the tolerance of the goal."""
        return abs(load / self.load - 1) <= TOLERANCE

    def next_scale(self, tried: Sequence[tuple[float, float]]) -> float | None:
        """The scale to try after these pairs of scale and load, or `None` if none is better."""
        scale, load = tried[-1]
        if self.is_met_by(load) or len(tried) == _MOST_ATTEMPTS:
            return None
        under = [attempt for attempt in tried if attempt[1] < self.load]
        over = [attempt for attempt in tried if attempt[1] > self.load]
        if under and over:
            (low, low_load), (high, high_load) = under[-1], over[-1]
            return low + (high - low) * (self.load - low_load) / (high_load - low_load)
        elasticity = 1.0
        if len(tried) > 1 and load and tried[-2][1]:
            growth = math.log(scale / tried[-2][0])
            elasticity = math.log(load / tried[-2][1]) / growth
            if elasticity < _SATURATED_ELASTICITY and growth > math.log(1.5):
                return None
        step = (self.load / max(load, 1e-9)) ** (1 / min(1.0, max(0.3, elasticity)))
        wanted = min(scale * min(_LARGEST_STEP, max(1 / _LARGEST_STEP, step)), self.most_scale)
        return wanted if wanted != scale else None


def scaled_jobs(scenario: Scenario, scale: float, seed: int) -> list[Job]:
    """Make one seed's jobs, with the scenario's workload multiplied by `scale`."""
    workload = scenario.workload
    if isinstance(workload, GeneratorSettings):
        recipe = msgspec.structs.replace(workload, load=workload.load * scale)
        return replace(scenario, workload=recipe).jobs(seed)
    # However thin the sample, there is something to run.
    return overlay(workload, scale, scenario.duration_s, seed) or [workload[0]]


def prepare(
    scenario: Scenario, load: float | None, days: float | None
) -> tuple[Scenario, LoadGoal | None]:
    """Give the scenario as it will run, and the goal for its load if one was asked for.

    Every job of the result fits a node, and arrives within `duration_s`.
    """
    workload = scenario.workload
    if isinstance(workload, GeneratorSettings):
        duration_s = days * DAY if days else scenario.duration_s
        scenario = replace(scenario, duration_s=duration_s)
        if load is None:
            return scenario, None
        offered = load * (1 + min(1.0, _USUAL_TAIL_S / duration_s))
        scale = offered / workload.load
        return scenario, LoadGoal(load, scale, _LARGEST_STEP * scale)
    return _prepare_trace(scenario, workload, load, days)


def _prepare_trace(
    scenario: Scenario, trace: Sequence[Job], load: float | None, days: float | None
) -> tuple[Scenario, LoadGoal | None]:
    machines, notes = scenario.machines, list(scenario.notes)
    admitted = _admitted(trace, machines)
    if load is not None and len(machines) > _SAMPLE_NODES:
        jobs = admitted.jobs
        needed = len(jobs) * _goal(jobs, machines, load, period_of(jobs)).first_scale
        if needed > _SAMPLE_ABOVE_JOBS:
            what = (
                f"A load of {load:g} on all {len(machines):,} nodes would take about "
                f"{round(needed, -4):,.0f} jobs, so {_SAMPLE_NODES} nodes were sampled"
            )
            notes.append(Note("fleetSampled", what, _SAMPLE_NODES))
            machines = sample_fleet(machines, _SAMPLE_NODES)
            admitted = _admitted(trace, machines)
    notes += admitted.notes
    jobs, period_s = admitted.jobs, period_of(admitted.jobs)
    window_s = min(period_s, days * DAY) if days else _default_window_s(jobs, machines, load)
    if window_s < period_s:
        what = f"Jobs arrive for {window_s / DAY:g} of the trace's {period_s / DAY:.3g} days"
        if not days:
            what += f", to save time; --days {math.ceil(period_s / DAY)} runs them all"
        notes.append(Note("traceCut", what))
    goal = None if load is None else _goal(jobs, machines, load, window_s)
    if goal is None and window_s < period_s:
        jobs = tuple(job for job in jobs if job.submit_s < window_s)
        if not jobs:
            raise InputError("--days: no job arrives that early; give more days")
        late = len(admitted.jobs) - len(jobs)
        notes.append(Note("jobsSkipped", "Skipped for arriving later", late, "job"))
    if goal and goal.first_scale > goal.most_scale:
        raise InputError(
            f"--load {load:g} would take more than the limit of {MAX_JOBS:,} jobs; "
            "ask for less, or give fewer nodes or fewer --days"
        )
    scenario = replace(scenario, machines=machines, workload=jobs, duration_s=window_s)
    return replace(scenario, notes=tuple(notes)), goal


def _default_window_s(
    jobs: Sequence[Job], machines: Sequence[Machine], load: float | None
) -> Seconds:
    """How much of a trace to run: all, unless that would mostly repeat its first two weeks."""
    period_s = period_of(jobs)
    if load is None or period_s <= _CUT_TO_S:
        return period_s
    copies = _goal(jobs, machines, load, period_s).first_scale
    window_covers_trace = copies * _CUT_TO_S >= 2 * period_s
    return _CUT_TO_S if window_covers_trace and copies * len(jobs) > _CUT_ABOVE_JOBS else period_s


def _admitted(jobs: Sequence[Job], machines: Sequence[Machine]) -> Trace:
    admitted = admit(jobs, machines)
    if not admitted.jobs:
        why = "".join(f" {note}." for note in admitted.notes)
        raise InputError(f"no job fits any node; give a fleet for this trace with --nodes.{why}")
    return admitted


def _goal(
    jobs: Sequence[Job], machines: Sequence[Machine], load: float, window_s: Seconds
) -> LoadGoal:
    total_watts = sum(map(peak_watts, machines))
    usable = _usable(jobs, machines)
    if (ceiling := sum(map(peak_watts, usable)) / total_watts) <= load:
        raise InputError(
            f"--load {load:g} is out of reach: the jobs can load only {len(usable):,} of "
            f"{len(machines):,} nodes, with {ceiling:.0%} of the fleet's watts (on a GPU node, "
            "only GPUs count); ask for less, or give a fleet for this trace with --nodes"
        )
    busy_watt_seconds = 0.0
    for on_gpus in (True, False):
        if pool := [machine for machine in usable if bool(machine.gpu_count) == on_gpus]:
            work = sum((j.gpus or j.cores) * j.duration_s for j in jobs if bool(j.gpus) == on_gpus)
            capacity = sum(machine.gpu_count or machine.cores for machine in pool)
            busy_watt_seconds += sum(map(peak_watts, pool)) * work / capacity
    share_in_window = window_s / period_of(jobs)
    horizon_s = window_s + max(job.duration_s for job in jobs)
    copies = load * total_watts * horizon_s / (busy_watt_seconds * share_in_window)
    return LoadGoal(load, copies, MAX_JOBS / (len(jobs) * share_in_window))


def _usable(jobs: Sequence[Job], machines: Sequence[Machine]) -> list[Machine]:
    """The machines whose load some job can raise, labels aside."""
    shapes = {replace(shape, node_terms=()) for shape in set(map(shape_of, jobs))}
    usable = {
        kind
        for kind, machine in {kind_of(machine): machine for machine in machines}.items()
        if any(bool(job.gpus) == bool(machine.gpu_count) and fits(job, machine) for job in shapes)
    }
    return [machine for machine in machines if kind_of(machine) in usable]
