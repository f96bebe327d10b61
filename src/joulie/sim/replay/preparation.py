"""Cuts a scenario down to what will run: the work that fits its fleet, its days and its limits."""

import math
from collections.abc import Sequence
from dataclasses import replace

from joulie.api.errors import InputError
from joulie.api.units import DAY, Seconds
from joulie.config.notes import Note
from joulie.config.services import MAX_REPLICAS
from joulie.sim.replay.loading import LoadGoal, scenario_goal, trace_goal
from joulie.sim.world.inputs.trace import MAX_JOBS, Trace
from joulie.sim.world.jobs import Job
from joulie.sim.world.machines import Machine
from joulie.sim.world.workloads.admission import (
    admit,
    admit_services,
    placement_notes,
)
from joulie.sim.world.workloads.generator import GeneratorSettings, check_size, expected_jobs
from joulie.sim.world.workloads.overlay import period_of, sample_fleet
from joulie.sim.world.workloads.scenario import Scenario
from joulie.sim.world.workloads.service_generator import ServiceMix, expected_replicas

_SAMPLE_ABOVE_JOBS = 200_000
_SAMPLE_NODES = 100
_CUT_ABOVE_JOBS = 100_000
_CUT_TO_S = 14 * DAY


def prepare(
    scenario: Scenario, load: float | None, days: float | None
) -> tuple[Scenario, LoadGoal | None]:
    """Give the scenario as it will run, and the goal for its load if one was asked for.

    Every job and service of the result fits a node, and arrives within `duration_s`.
    """
    workload, running, machines = scenario.workload, scenario.running, scenario.machines
    if not isinstance(running, ServiceMix):
        running, notes = admit_services(running, machines)
        scenario = replace(scenario, running=running, notes=scenario.notes + notes)
    if not (isinstance(workload, GeneratorSettings) or running):
        scenario, goal = _prepare_trace(scenario, workload, load, days)
    else:
        scenario = replace(scenario, duration_s=days * DAY if days else scenario.duration_s)
        if not isinstance(workload, GeneratorSettings):
            scenario = _with_jobs_due(scenario, admit(workload, machines))
        scenario = _with_services_due(scenario)
        goal = None if load is None else scenario_goal(scenario, load)
        _check_size(scenario, goal.first_scale if goal else 1.0)
    return replace(scenario, notes=scenario.notes + _placement_notes(scenario)), goal


def _placement_notes(scenario: Scenario) -> tuple[Note, ...]:
    jobs = () if isinstance(scenario.workload, GeneratorSettings) else scenario.workload
    services = () if isinstance(scenario.running, ServiceMix) else scenario.running
    return placement_notes(jobs, services, scenario.machines)


def _with_jobs_due(scenario: Scenario, admitted: Trace) -> Scenario:
    jobs = tuple(job for job in admitted.jobs if job.submit_s <= scenario.duration_s)
    notes = scenario.notes + admitted.notes
    if late := len(admitted.jobs) - len(jobs):
        notes += (Note("jobsSkipped", "Skipped for arriving later", late, "job"),)
    return replace(scenario, workload=jobs, notes=notes)


def _with_services_due(scenario: Scenario) -> Scenario:
    if isinstance(stated := scenario.running, ServiceMix):
        return scenario
    due = tuple(service for service in stated if service.start_s < scenario.duration_s)
    if not (due or scenario.workload):
        raise InputError("no service starts that early; lengthen the duration, or give more --days")
    late = Note("servicesSkipped", "Skipped for starting later", len(stated) - len(due), "service")
    return replace(scenario, running=due, notes=scenario.notes + (late,) * bool(late.count))


def _check_size(scenario: Scenario, scale: float) -> None:
    """Refuse too much work, stated or generated, before any worker starts on it."""
    workload, running, machines = scenario.workload, scenario.running, scenario.machines
    if isinstance(workload, GeneratorSettings):
        jobs = scale * expected_jobs(machines, workload, scenario.duration_s)
    else:
        jobs = scale * len(workload)
    if isinstance(running, ServiceMix):
        replicas = scale * expected_replicas(machines, running)
    else:
        replicas = scale * sum(max(service.replicas) for service in running)
    check_size(jobs, MAX_JOBS, "jobs")
    check_size(replicas, MAX_REPLICAS, "replicas")


def _prepare_trace(
    scenario: Scenario, trace: Sequence[Job], load: float | None, days: float | None
) -> tuple[Scenario, LoadGoal | None]:
    machines, notes = scenario.machines, list(scenario.notes)
    admitted = _admitted(trace, machines, notes)
    if load is not None and len(machines) > _SAMPLE_NODES:
        jobs = admitted.jobs
        needed = len(jobs) * trace_goal(jobs, machines, load, period_of(jobs)).first_scale
        if needed > _SAMPLE_ABOVE_JOBS:
            what = (
                f"A load of {load:g} on all {len(machines):,} nodes would take about "
                f"{round(needed, -4):,.0f} jobs, so {_SAMPLE_NODES} nodes were sampled"
            )
            notes.append(Note("fleetSampled", what, _SAMPLE_NODES))
            machines = sample_fleet(machines, _SAMPLE_NODES)
            admitted = _admitted(trace, machines, notes)
    notes += admitted.notes
    jobs, period_s = admitted.jobs, period_of(admitted.jobs)
    window_s = min(period_s, days * DAY) if days else _default_window_s(jobs, machines, load)
    if window_s < period_s:
        what = f"Jobs arrive for {window_s / DAY:g} of the trace's {period_s / DAY:.3g} days"
        if not days:
            what += f", to save time; --days {math.ceil(period_s / DAY)} runs them all"
        notes.append(Note("traceCut", what))
    goal = None if load is None else trace_goal(jobs, machines, load, window_s)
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
    copies = trace_goal(jobs, machines, load, period_s).first_scale
    window_covers_trace = copies * _CUT_TO_S >= 2 * period_s
    return _CUT_TO_S if window_covers_trace and copies * len(jobs) > _CUT_ABOVE_JOBS else period_s


def _admitted(jobs: Sequence[Job], machines: Sequence[Machine], notes: Sequence[Note]) -> Trace:
    admitted = admit(jobs, machines)
    if not admitted.jobs:
        unfit = (note for note in notes if note.kind == "servicesUnfit")
        why = "".join(f" {note}." for note in (*admitted.notes, *unfit))
        raise InputError(f"no job fits any node; give a fleet for this trace with --nodes.{why}")
    return admitted
