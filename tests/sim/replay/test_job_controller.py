"""The simulated Job controller does what a plan says. The plans here are written by hand."""

from dataclasses import replace

import numpy as np
import pytest

from joulie.api.core import ObjectMeta
from joulie.api.demand_response import DemandResponse, DemandResponseSpec
from joulie.api.times import format_time
from joulie.api.units import DAY, HOUR
from joulie.control.deferral.planner import DeferralPlan, JobStart
from joulie.control.jobs import job_of
from joulie.control.planner import Planner
from joulie.control.shedding.plan import SheddingPlan
from joulie.sim.replay.budget_meter import EPOCH
from joulie.sim.replay.engine import simulate
from joulie.sim.replay.measures import measure
from joulie.sim.replay.settings import ReplaySettings
from tests.sim.replay.test_engine import PAIR, gpu_job
from tests.sim.replay.test_gangs import gang

UNCAPPED = ReplaySettings({"ADAPTIVE_CAPS": "false"})


def event(start_s, end_s, name="peak", **spec):
    start, end = format_time(EPOCH + start_s), format_time(EPOCH + end_s)
    spec = spec if "target_watts" in spec else {"reduce_percent": 25} | spec
    return DemandResponse(ObjectMeta(name), spec=DemandResponseSpec(start=start, end=end, **spec))


@pytest.fixture
def script(monkeypatch):
    """Suspends all that it may from 1,000 s to 2,000 s, and holds each Job until its deadline."""
    real, owners = Planner.plan, set()

    def plan(self, readings, now):
        jobs, is_on = self._state.jobs.values(), 1000 <= now - EPOCH < 2000
        owners.update(job_of(pod) in self._state.jobs for pod in self._state.pods.by_key.values())
        suspend = {job.key: "peak" for job in jobs if job.suspendable and not job.suspended}
        resume = [job.key for job in jobs if job.suspended_for]
        deadlines = {job.key: job.deadline for job in jobs if job.deadline}
        due = {key: JobStart(at, "", "") for key, at in deadlines.items() if at <= now}
        next_at = min(t for t in (EPOCH + 1000, EPOCH + 2000, *deadlines.values(), 9e9) if t > now)
        made = real(self, readings, now)
        return made._replace(
            shedding=SheddingPlan(suspend=suspend) if is_on else SheddingPlan(resume=resume),
            deferral=DeferralPlan(due=due),
            recheck_at=next_at,
            stable_until=next_at,
        )

    monkeypatch.setattr(Planner, "plan", plan)
    return owners


def run(jobs, policy="adaptive-awake", settings=UNCAPPED):
    events = [event(1000, 2000, dry_run=True)]
    return simulate(PAIR, jobs, policy, 1, settings=settings, demand_responses=events)


def test_a_suspended_job_frees_its_node_and_does_five_minutes_of_work_again(script):
    jobs = [gpu_job("queued", 500, 100), gpu_job("a", seconds=1500, suspendable=True)]
    jobs.append(gpu_job("other", seconds=1800))
    result = run(jobs)
    assert result.start_s.tolist() == [1000, 0, 0]
    assert result.end_s[1] == pytest.approx(2000 + 500 + 300)
    assert result.paused_s == {1: 1000}
    assert [(each.job, each.cause, each.lost_s) for each in result.interruptions] == [
        (1, "peak", pytest.approx(300))
    ]
    assert measure(result, jobs, None).classes["standard"].slowdown.most == 0


def test_a_job_loses_no_more_than_it_has_done(script):
    result = run([gpu_job("a", 900, 600, suspendable=True)])
    assert result.end_s[0] == pytest.approx(2600)


def test_a_gang_is_one_job_whether_it_runs_or_waits(script):
    jobs = gang("g", 2, seconds=1500, suspendable=True) + gang("h", 2, suspendable=True)
    result = run(jobs)
    assert result.end_s == pytest.approx([2800, 2800, 3400, 3400])
    assert [each.job for each in result.interruptions] == [0, 1]
    assert script == {True}, "every pod names a Job that Joulie knows"


def test_a_gang_resumes_without_its_members_that_have_ended(script):
    first, second = gang("g", 2, suspendable=True)
    result = run([first, replace(second, gpu_work_s=1500)])
    assert result.end_s == pytest.approx([600, 2800])


def test_a_gang_is_left_alone_unless_all_its_members_opt_in(script):
    first, second = gang("g", 2, seconds=1500)
    result = run([replace(first, suspendable=True, start_within_s=HOUR), second])
    assert result.end_s == pytest.approx([1500, 1500])


def test_a_job_may_be_held_for_days_and_that_is_no_wait(script):
    jobs = [gpu_job("late", 50, start_within_s=2 * DAY), *gang("g", 2, start_within_s=100)]
    result = run(jobs)
    assert result.start_s.tolist() == [2 * DAY + 50, 100, 100]
    assert {i: job.released_s for i, job in result.held.items()} == dict(enumerate(result.start_s))
    assert measure(result, jobs, None).classes["standard"].wait_s.most == 0


def test_work_that_was_suspended_or_done_twice_is_not_counted_as_done(script):
    result = run([gpu_job("a", seconds=1500, suspendable=True), gpu_job("last", 2000)])
    assert (result.window.start_s, result.window.end_s) == (500, 2000)
    assert result.window.done.gpu_s == pytest.approx(gpu_job("a").gpus * 700 / 2)


@pytest.mark.parametrize("policy", ["none", "wao", "adaptive-awake"])
def test_jobs_start_at_once_without_joulie_or_with_the_switches_off(script, policy):
    off = {"DEFERRAL": "false", "DEMAND_RESPONSE_SUSPEND_JOBS": "false", **UNCAPPED.variables}
    settings = ReplaySettings(off) if policy == "adaptive-awake" else UNCAPPED
    job = gpu_job("a", seconds=1500, suspendable=True, start_within_s=HOUR)
    assert run([job], policy, settings).end_s == pytest.approx([1500])


def test_the_power_around_an_event_is_kept_by_the_minute_under_any_policy():
    jobs = [gpu_job("a", 2 * HOUR + 30, 600)]
    result = simulate(PAIR, jobs, "none", 1, demand_responses=[event(2 * HOUR, 3 * HOUR)])
    ((time_s, watts),) = (each.power for each in result.events)
    assert np.array_equal(time_s, np.arange(HOUR, 6 * HOUR, 60))
    idle, busy = watts[0], result.peak_power_w
    assert watts[59:62] == pytest.approx([idle, (idle + busy) / 2, busy])
    assert result.horizon_s == result.end_s[0]
