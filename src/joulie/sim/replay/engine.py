"""One run: a policy, a fleet and its jobs, from event to event in virtual time.

At any one instant jobs end first, then the controller passes, then jobs are scheduled.
"""

import heapq
import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from joulie.api.units import DAY, Seconds
from joulie.sim.replay.budget_meter import BudgetMeter
from joulie.sim.replay.budgets import BudgetLoop
from joulie.sim.replay.fleet import Fleet
from joulie.sim.replay.ledger import power_series, series_interval
from joulie.sim.replay.policies import CONTENDERS, EQUAL_SPLIT, set_up
from joulie.sim.replay.results import BASELINE, RunResult
from joulie.sim.replay.scheduler import Request, Scheduler
from joulie.sim.replay.settings import ReplaySettings
from joulie.sim.replay.waiting import Waiting
from joulie.sim.world.facility import Climate, Facility
from joulie.sim.world.inputs.budgets import NamedBudget
from joulie.sim.world.jobs import Job
from joulie.sim.world.machines import Machine
from joulie.sim.world.tasks import Task

POLICIES: tuple[str, ...] = (BASELINE, *CONTENDERS)

_CLIMATE = Climate()
_SETTINGS = ReplaySettings()
_BACKOFF_S = 1.0
_PROGRESS_REPORTS = 200


def simulate(
    machines: Sequence[Machine],
    jobs: Sequence[Job],
    policy: str,
    seed: int,
    *,
    climate: Climate = _CLIMATE,
    settings: ReplaySettings = _SETTINGS,
    budgets: Sequence[NamedBudget] = (),
    min_horizon_s: Seconds = 0.0,
    progress: Callable[[float], object] | None = None,
) -> RunResult:
    """Always returns: a job that can never start has node -1, one that never ends a NaN end.

    `progress` is told the share of the jobs that have ended.
    """
    # The controller and the scheduler both list nodes by name.
    by_name = sorted(range(len(machines)), key=lambda index: machines[index].name)
    by_turn = sorted(range(len(jobs)), key=lambda index: jobs[index].submit_s)
    run = _Run(
        [machines[i] for i in by_name], [jobs[i] for i in by_turn], policy, seed, settings, budgets
    )
    run.play(min_horizon_s, progress)

    horizon_s = float(np.nanmax(run.end_s, initial=min_horizon_s))
    span_s = max((job.submit_s + job.duration_s for job in jobs), default=0.0)
    facility = Facility(climate, run.fleet.rated_watts)
    series = power_series(run.fleet.power, facility, horizon_s, series_interval(span_s, horizon_s))
    turn_of_job = np.argsort(by_turn)
    feeds, violation_s = run.feeds.results(horizon_s) if run.feeds else ((), 0.0)
    return RunResult(
        policy=policy,
        seed=seed,
        horizon_s=horizon_s,
        mean_load=run.fleet.load.mean(horizon_s),
        it_energy_j=series.energy(series.it_power_w),
        facility_energy_j=series.energy(series.facility_power_w),
        peak_power_w=run.fleet.power.peak(horizon_s),
        power_offs=run.fleet.power_offs,
        feeds=feeds,
        violation_s=violation_s,
        node=np.array([*by_name, -1])[run.row[turn_of_job]],
        start_s=run.start_s[turn_of_job],
        end_s=run.end_s[turn_of_job],
        ideal_s=run.ideal_s[turn_of_job],
        time_s=series.time_s,
        it_power_w=series.it_power_w,
        facility_power_w=series.facility_power_w,
    )


class _Run:
    """A job's turn is its place among the jobs, which are in order of submission."""

    def __init__(
        self,
        machines: Sequence[Machine],
        jobs: Sequence[Job],
        policy: str,
        seed: int,
        settings: ReplaySettings,
        budgets: Sequence[NamedBudget],
    ) -> None:
        self.feeds = BudgetMeter(budgets, machines) if budgets else None
        self.fleet = Fleet(machines, seed, self.feeds)
        self.row = np.full(len(jobs), -1)
        self.start_s, self.end_s, self.ideal_s = np.full((3, len(jobs)), np.nan)

        self._control, weight, packing = set_up(policy, machines, jobs, self.fleet, settings)
        self._chance = random.Random(seed)
        self._scheduler = Scheduler(
            machines, jobs, self._chance, self._control, weight, packing=packing
        )
        if self._control:
            self._scheduler.untainted = self._control.untainted
        self._budgets = None
        if budgets and policy != BASELINE:
            self._budgets = BudgetLoop(budgets, machines, self.fleet, evenly=policy == EQUAL_SPLIT)
            self._scheduler.open = self._budgets.open
        self._jobs = jobs
        self._submitted = self._ended = 0
        self._last_event_s: Seconds = 0.0
        self._last_start_s: Seconds = jobs[-1].submit_s if jobs else 0.0
        self._waiting = Waiting(self._scheduler)
        self._backing_off: list[tuple[Seconds, int, Request]] = []
        self._bound: dict[Task, tuple[int, Request, int]] = {}
        self._gang_sizes = Counter(job.gang for job in jobs)
        self._gathering: defaultdict[str, list[Task]] = defaultdict(list)

    def play(self, until_s: Seconds, progress: Callable[[float], object] | None) -> None:
        """To the last finish, or on to `until_s`: nodes still go to sleep when work is over."""
        reported = 0
        while self._ended < len(self._jobs) or self.fleet.now < until_s:
            if (now := self._next_event_s(until_s)) == math.inf:
                break
            for task in self.fleet.advance(now):
                self._end(task)
            for loop in (self._control, self._budgets):
                if loop and loop.next_pass_s <= now:
                    for row in loop.reconcile():
                        self._refill(row)
            self._schedule_due(now)
            if progress and self._ended - reported > len(self._jobs) // _PROGRESS_REPORTS:
                reported = self._ended
                progress(reported / len(self._jobs))
        if progress:
            progress(self._ended / len(self._jobs) if self._jobs else 1.0)

    def _next_event_s(self, until_s: Seconds) -> Seconds:
        """Infinite once nothing can happen any more."""
        next_s = self.fleet.next_change_s
        if self._submitted < len(self._jobs):
            next_s = min(next_s, self._jobs[self._submitted].submit_s)
        if self.fleet.now < until_s:
            next_s = min(next_s, until_s)
        if self._backing_off:
            next_s = min(next_s, self._backing_off[0][0])
        # A window that keeps pods waiting is over within a week.
        if self._budgets and (next_s < math.inf or self.fleet.now < self._last_start_s + 8 * DAY):
            next_s = min(next_s, self._budgets.next_pass_s)
        if (control := self._control) is None:
            return next_s
        if next_s < math.inf:
            control.skip_quiet(self._last_event_s, next_s)
        elif control.next_pass_s > self._last_event_s + control.settling_s:
            return math.inf  # the policy has had its time to open a node to what still waits
        if next_s <= control.next_pass_s:
            self._last_event_s = next_s
        return min(next_s, control.next_pass_s)

    def _schedule_due(self, now: Seconds) -> None:
        while self._backing_off and self._backing_off[0][0] <= now:
            self._schedule(*heapq.heappop(self._backing_off)[1:])
        while self._submitted < len(self._jobs) and self._jobs[self._submitted].submit_s <= now:
            request = self._scheduler.request(self._jobs[self._submitted])
            if self._control:
                self._control.pod_created(request)
            self._schedule(self._submitted, request)
            self._submitted += 1

    def _refill(self, row: int) -> None:
        for turn, request in self._waiting.take_fitting(row):
            self._schedule(turn, request)

    def _schedule(self, turn: int, request: Request) -> None:
        feasible = self._scheduler.feasible(request)
        if (row := self._scheduler.choose(request, feasible)) is not None:
            self._start(turn, request, row)
        elif len(self._scheduler.admitted(feasible, request.demand)):
            # Its sample missed the nodes that would take it. The jitter keeps two such jobs
            # from forever drawing the sample that the other needs.
            retry_s = self.fleet.now + _BACKOFF_S * (1 + self._chance.random())
            heapq.heappush(self._backing_off, (retry_s, turn, request))
        else:
            self._waiting.add(turn, request)
            if self._control:
                self._control.pod_refused()

    def _start(self, turn: int, request: Request, row: int) -> None:
        job = self._jobs[turn]
        self._scheduler.bind(request, row)
        if self._control:
            self._control.pod_bound(request, row)
        if self._budgets:
            self._budgets.pod_bound(request.demand, row)
            self._last_start_s = max(self._last_start_s, self.fleet.now)
        task = self.fleet.add(row, job, paused=bool(job.gang))
        self._bound[task] = turn, request, row
        self.row[turn], self.start_s[turn], self.ideal_s[turn] = row, self.fleet.now, task.ideal_s
        self._last_event_s = self.fleet.now
        if job.gang:
            self._gather(task)

    def _gather(self, task: Task) -> None:
        """A gang starts once its last member is bound; the time until then counts as waiting."""
        gang = task.job.gang
        self._gathering[gang].append(task)
        if len(self._gathering[gang]) == self._gang_sizes[gang]:
            for member in self._gathering.pop(gang):
                turn, _, row = self._bound[member]
                self.fleet.resume(row, member)
                self.start_s[turn] = self.fleet.now

    def _end(self, task: Task) -> None:
        turn, request, row = self._bound.pop(task)
        self.end_s[turn] = task.end_s
        self._ended += 1
        self._scheduler.release(request, row)
        if self._control:
            self._control.pod_ended(request, row)
        if self._budgets:
            self._budgets.pod_ended(request.demand, row)
        self._refill(row)
