"""Starts, suspends and resumes Jobs.

Deadlines, a release and the upkeep of our marks need no plan, so they go on while none can be made.
"""

import asyncio
import heapq
import logging
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from joulie.api.jobs import BatchJob, JobPatch
from joulie.api.labels import EXEMPT_FROM, SUSPENDED_FOR
from joulie.api.text import quoted
from joulie.api.times import parse_time
from joulie.api.units import Seconds
from joulie.control.deferral.pacing import last_start
from joulie.control.deferral.planner import AT_DEADLINE, ON_RELEASE, JobStart
from joulie.control.planner import Plan
from joulie.controller.dependencies import Dependencies
from joulie.controller.grid.job_cache import CachedJob
from joulie.kube.client import KubeClient
from joulie.kube.errors import Conflict, KubeError, NotFound
from joulie.kube.events import EventRecorder
from joulie.kube.resources import JOBS
from joulie.service.backoff import Backoff
from joulie.service.lifecycle import wait_for_event

log = logging.getLogger(__name__)

_TICK: Seconds = 1.0
_PATCHES_AT_ONCE = 16
_LONGEST_PAUSE: Seconds = 30.0
_OVERDUE: Seconds = 60.0
_SHEDDING_DUE: Seconds = 60.0  # so a suspension goes before a start, unless that is nearly late


class JobWrite(NamedTuple):
    """A patch that a Job is owed, and the Event that follows it."""

    due: float  # the earliest goes first
    job: BatchJob
    step: str
    patch: JobPatch
    event: tuple[str, str] | None = None  # its reason and its message
    start_reason: str = ""


class JobPatcher:
    """Carries out what the plan asks of the Jobs, for one term of a leader."""

    def __init__(
        self,
        deps: Dependencies,
        client: KubeClient,
        events: EventRecorder,
        still_leading: Callable[[], bool],
    ) -> None:
        self._cache, self._clock, self._metrics = deps.cache, deps.clock, deps.metrics
        self._jobs = deps.cache.jobs.informer
        self._suspends = deps.settings.planning.suspends_jobs
        self._defers = deps.settings.planning.deferral.enabled
        self._client, self._events, self._still_leading = client, events, still_leading
        # These three are by UID, since a Job may be replaced by another of its name.
        self._start: Mapping[str, JobStart] = {}
        self._suspend: Mapping[str, str] = {}
        self._resume: frozenset[str] = frozenset()
        self._outdated: dict[str, str] = {}  # by key, a version that the watch has yet to replace
        self._retries: dict[str, tuple[Backoff, float]] = {}
        self._wakeup = asyncio.Event()
        self._failure = ""

    def follow(self, plan: Plan) -> None:
        """Work towards a plan that has just been made."""
        jobs, due, shedding = self._cache.state.jobs, plan.deferral.due, plan.shedding
        self._start = {jobs[key].uid: start for key, start in due.items() if key in jobs}
        self._suspend = {jobs[k].uid: name for k, name in shedding.suspend.items() if k in jobs}
        self._resume = frozenset(jobs[key].uid for key in shedding.resume if key in jobs)
        if self._start or self._suspend or self._resume:
            self._wakeup.set()

    async def run(self) -> None:
        """Work until cancelled."""
        try:
            while True:
                self._count()
                if owed := self.owed() if self._still_leading() else []:
                    await asyncio.gather(*map(self.write, owed))
                else:
                    await wait_for_event(self._wakeup, _TICK)
        finally:
            self._metrics.grid.jobs = {}

    def owed(self) -> list[JobWrite]:
        """The most urgent patches, without those that wait for the watch or for a retry."""
        jobs, now, moment = self._jobs.items, self._clock.now(), self._clock.monotonic()
        self._retries = {key: retry for key, retry in self._retries.items() if key in jobs}
        self._outdated = {
            key: version
            for key, version in self._outdated.items()
            if key in jobs and jobs[key].job.metadata.resource_version == version
        }
        if not self._cache.can_plan():
            self._suspend, self._resume = {}, frozenset()
        waiting = self._outdated.keys() | {k for k, (_, at) in self._retries.items() if moment < at}
        writes = (self._write_for(each, now) for key, each in jobs.items() if key not in waiting)
        return heapq.nsmallest(_PATCHES_AT_ONCE, filter(None, writes), key=self._turn)

    def _turn(self, owed: JobWrite) -> tuple[bool, float]:
        """Retries go last, so that Jobs which can never be patched hold up no others."""
        return owed.job.metadata.key in self._retries, owed.due

    async def write(self, owed: JobWrite) -> None:
        """Send a patch. After a failure, that Job alone waits for its next try."""
        meta, key = owed.job.metadata, owed.job.metadata.key
        try:
            await self._client.patch(JOBS, meta.name, owed.patch, namespace=meta.namespace)
        except (Conflict, NotFound):
            self._outdated[key] = meta.resource_version
            return
        except KubeError as exc:
            backoff, _ = self._retries.get(key) or (Backoff(_TICK, _LONGEST_PAUSE), 0.0)
            pause = backoff.failed() + exc.retry_after
            self._retries[key] = backoff, self._clock.monotonic() + pause
            self._metrics.writes.labels(owed.step, "error").inc()
            if type(exc).__name__ != self._failure:
                log.warning("cannot patch a Job, retrying: %s", exc, extra={"job": key})
            self._failure = type(exc).__name__
            return
        self._outdated[key], self._failure = meta.resource_version, ""
        self._retries.pop(key, None)
        self._metrics.writes.labels(owed.step, "success").inc()
        if owed.start_reason:
            self._metrics.grid.starts.labels(owed.start_reason).inc()
        if owed.event:
            log.info("%s", owed.event[1], extra={"job": key})
            self._events.record_about(JOBS, meta, *owed.event, "Normal")

    def _write_for(self, cached: CachedJob, now: float) -> JobWrite | None:
        job, info, released = cached.job, cached.info, self._cache.state.released
        # Without deferral we may lack the right, and `joulie release` starts the Job itself.
        if released and job.is_held and self._defers:
            return _start(job, ON_RELEASE(now), now)
        if info.deadline is not None:
            start = self._start.get(info.uid)
            if start is None and now >= last_start(info):
                start = AT_DEADLINE(now)
            return start and _start(job, start, now)
        soon = now + _SHEDDING_DUE
        if name := info.suspended_for:
            if released or not self._suspends or info.uid in self._resume:
                said = f"Resumed after its suspension for the DemandResponse {quoted(name)}."
                event = "ResumedAfterDemandResponse", said
                return JobWrite(soon, job, "resume_job", job.resume_patch(), event)
            return None
        if info.uid in self._suspend and info.suspendable and not (info.suspended or released):
            name = self._suspend[info.uid]
            said = f"Suspended for the DemandResponse {name}. Joulie resumes it afterwards."
            event = "SuspendedForDemandResponse", said
            return JobWrite(soon, job, "suspend_job", job.suspend_patch(name), event)
        return self._upkeep(job, now)

    def _upkeep(self, job: BatchJob, now: float) -> JobWrite | None:
        """Leave alone a Job that its owner has resumed, for the rest of that DemandResponse."""
        notes = job.metadata.annotations
        marks: dict[str, str | None]
        if SUSPENDED_FOR in notes and not job.spec.suspend:
            marks = {SUSPENDED_FOR: None, EXEMPT_FROM: notes[SUSPENDED_FOR]}
        elif EXEMPT_FROM in notes and self._has_ended(notes[EXEMPT_FROM], now):
            marks = {EXEMPT_FROM: None}
        else:
            return None
        return JobWrite(math.inf, job, "mark_job", job.annotations_patch(marks))

    def _has_ended(self, name: str, now: float) -> bool:
        responses = self._cache.responses
        if self._cache.state.released:
            return True
        if response := responses.items.get(name):
            return now >= (parse_time(response.spec.end) or 0.0)
        return responses.informer.current

    def _count(self) -> None:
        jobs, late = self._cache.state.jobs.values(), self._clock.now() - _OVERDUE
        deadlines = [job.deadline for job in jobs if job.deadline is not None]
        counts = {
            "held": len(deadlines),
            "suspended": sum(bool(job.suspended_for) for job in jobs),
            "overdue": sum(deadline < late for deadline in deadlines),
        }
        self._metrics.grid.jobs = counts if self._jobs.synced.is_set() else {}


def _start(job: BatchJob, start: JobStart, now: float) -> JobWrite:
    done = "Handed to Kueue for admission" if job.is_gated else "Started"
    event = "Started", f"{done}. {start.message}"
    return JobWrite(
        job.deadline or 0.0, job, "start_job", job.start_patch(now), event, start.reason
    )
