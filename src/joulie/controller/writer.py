"""Sends the writes that are owed, within the rate limit.

The limit is waited for first and the write chosen after, so that the most urgent one gets each
turn and none goes out on a decision that has aged in a queue.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import NamedTuple

from joulie.api.units import Seconds
from joulie.control.rollout import Step
from joulie.control.status import refreshes_per_second
from joulie.controller.cluster import ClusterCache
from joulie.controller.metrics import Metrics
from joulie.controller.plan_diff import PlanDiff
from joulie.controller.work_queue import WorkItem, WorkQueue
from joulie.controller.writes import WriteExecutor
from joulie.kube.errors import Conflict, KubeError, NotFound
from joulie.kube.throttle import RateLimit, TokenBucket
from joulie.service.lifecycle import wait_for_event

log = logging.getLogger(__name__)

_IN_FLIGHT = 16
_FIRST_RETRY: Seconds = 0.25
_LONGEST_RETRY: Seconds = 30.0
_PAUSED_POLL: Seconds = 0.25


class _Retry(NamedTuple):
    at: float
    pause: Seconds


class Allowance:
    """Rations heartbeats and new readings by the second. Sending them in groups costs less CPU."""

    def __init__(self) -> None:
        self.per_second = refreshes_per_second(0)
        self.renews_at = 0.0
        self._left = 0.0

    def is_open(self, now: float) -> bool:
        if now >= self.renews_at:
            # Keeps to the beat when a little late, and saves nothing up when idle.
            self.renews_at = (self.renews_at if now < self.renews_at + 1 else now) + 1
            self._left = min(self._left, 0.0) + self.per_second
        return self._left > 0

    def spend(self) -> None:
        self._left -= 1


class Writer:
    def __init__(
        self,
        cluster: ClusterCache,
        writes: WriteExecutor,
        metrics: Metrics,
        limit: RateLimit,
        may_write: Callable[[], bool],
    ) -> None:
        self._cluster = cluster
        self._writes = writes
        self._metrics = metrics
        self._bucket = TokenBucket(limit)
        self._may_write = may_write
        self._allowance = Allowance()
        self._agenda = WorkQueue()
        self._backlog: PlanDiff | None = None
        self._retries: dict[tuple[str, Step], _Retry] = {}
        self._stirred = asyncio.Event()

    def follow(self, backlog: PlanDiff | None) -> None:
        """Work towards a new plan; `None` pauses."""
        self._backlog = backlog
        self._agenda = WorkQueue()
        if backlog is None:
            return
        self._allowance.per_second = refreshes_per_second(len(backlog.plan.targets))
        long_ago = time.monotonic() - 2 * _LONGEST_RETRY
        self._retries = {key: r for key, r in self._retries.items() if r.at > long_ago}
        for job in backlog.jobs():
            self._add(job)
        self._stirred.set()

    async def run(self) -> None:
        slots = asyncio.Semaphore(_IN_FLIGHT)
        async with asyncio.TaskGroup() as sending:
            while True:
                await slots.acquire()
                await self._bucket.wait()
                started = asyncio.get_running_loop().create_future()
                task = sending.create_task(self._send_next(started))
                task.add_done_callback(lambda _: slots.release())
                await started

    async def _send_next(self, started: asyncio.Future[None]) -> None:
        """One task both picks the job and makes its request, so no cache changes in between."""
        job, backlog = await self._next_job()
        if not started.cancelled():
            started.set_result(None)
        self._cluster.writing.add(job.name)
        try:
            await self._writes.carry_out(job, backlog.plan)
        except KubeError as exc:
            self._back_off(job, exc)
        else:
            self._retries.pop((job.name, job.step), None)
            self._metrics.writes.labels(job.step.name.lower(), "success").inc()
        finally:
            self._cluster.writing.discard(job.name)
        if self._backlog:
            for owed in self._backlog.follow_ups(job):
                self._add(owed)
        self._stirred.set()

    async def _next_job(self) -> tuple[WorkItem, PlanDiff]:
        while True:
            now = time.monotonic()
            if self._backlog is None or not self._may_write():
                await wait_for_event(self._stirred, _PAUSED_POLL)
                continue
            refreshing = self._allowance.is_open(now)
            least_urgent = Step.REPORT_READING if refreshing else Step.REPORT_PLAN
            while reminder := self._agenda.take(now, least_urgent):
                if job := self._if_due(self._backlog, reminder, now):
                    if job.step > Step.REPORT_PLAN:
                        self._allowance.spend()
                    return job, self._backlog
            refresh_due = max(self._agenda.next_due(Step.REPORT_READING), self._allowance.renews_at)
            due = min(self._agenda.next_due(Step.REPORT_PLAN), refresh_due)
            await wait_for_event(self._stirred, min(due - now, _LONGEST_RETRY))

    def _if_due(self, backlog: PlanDiff, reminder: WorkItem, now: float) -> WorkItem | None:
        if reminder.name in self._cluster.writing:  # one write at a time for each node
            self._add(reminder._replace(not_before=now + _FIRST_RETRY))
            return None
        job = backlog.renewed(reminder)
        if job and self._held_back(job).not_before > now:
            self._add(job)
            return None
        return job

    def _add(self, job: WorkItem) -> None:
        self._agenda.add(self._held_back(job))

    def _held_back(self, job: WorkItem) -> WorkItem:
        retry = self._retries.get((job.name, job.step))
        return job._replace(not_before=max(job.not_before, retry.at)) if retry else job

    def _back_off(self, job: WorkItem, failure: KubeError) -> None:
        step = job.step.name.lower()
        earlier = self._retries.get((job.name, job.step))
        pause = min(2 * earlier.pause, _LONGEST_RETRY) if earlier else _FIRST_RETRY
        self._retries[job.name, job.step] = _Retry(time.monotonic() + pause, pause)
        self._add(job)
        self._metrics.writes.labels(step, "error").inc()
        lost_a_race = earlier is None and isinstance(failure, Conflict | NotFound)
        level = logging.DEBUG if lost_a_race else logging.WARNING
        log.log(level, "will retry: %s", failure, extra={"node": job.name, "step": step})
