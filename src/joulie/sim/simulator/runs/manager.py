"""Starts, resumes and finishes runs, one at a time."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from joulie.api.errors import InputError, JoulieError
from joulie.api.text import quoted
from joulie.api.times import format_time
from joulie.kube.client import KubeClient
from joulie.sim.simulator.debug_log import DebugLog
from joulie.sim.simulator.fleet import SimFleet
from joulie.sim.simulator.kubelet import FakeKubelet, ObservedPod
from joulie.sim.simulator.metrics import Metrics
from joulie.sim.simulator.runs.files import RunFiles
from joulie.sim.simulator.runs.groups import groups_of, run_tag
from joulie.sim.simulator.runs.options import RunOptions
from joulie.sim.simulator.runs.records import JobRecord, RunRecord, job_records
from joulie.sim.simulator.runs.run import WorkloadRun
from joulie.sim.simulator.runs.store import RunConflict, RunStore, read_jobs
from joulie.sim.simulator.runs.submitter import RunSubmitter
from joulie.sim.simulator.settings import Settings
from joulie.sim.world.jobs import Job

log = logging.getLogger(__name__)

# It may have no files, and then the id is all that lets a restarted simulator know its pods.
_LEGACY_ID = "legacy"


class RunManager:
    """Owns the current run: steps it, saves it, and has its objects created and ended."""

    def __init__(
        self,
        settings: Settings,
        fleet: SimFleet,
        kubelet: FakeKubelet,
        debug_log: DebugLog,
        metrics: Metrics,
    ) -> None:
        self._settings = workload = settings.workload
        self._fleet, self._kubelet, self._debug_log, self._metrics = (
            fleet,
            kubelet,
            debug_log,
            metrics,
        )
        self._tick = workload.tick or settings.tick
        self.v1 = workload.is_v1(emulating=settings.emulate.enabled)
        directory = _runs_directory(settings, v1=self.v1)
        self.store = RunStore(directory) if directory else None
        self.run: WorkloadRun | None = None
        self.ready = False
        self._files: RunFiles | None = None
        self._to_clean: asyncio.Queue[WorkloadRun] = asyncio.Queue()
        self._busy = asyncio.Lock()  # a start, a finish and a round of writes exclude each other

    @property
    def cluster(self) -> str:
        """The name of the emulated cluster, or an empty string."""
        return self._fleet.spec.name if self._fleet.spec else ""

    @property
    def options(self) -> RunOptions:
        """The options of a run whose request changes none."""
        return self._settings.options(v1=self.v1, cluster=self.cluster)

    def step(self, pods: Mapping[str, ObservedPod], node_classes: Mapping[str, str]) -> None:
        """Give the nodes the work of these pods, through the current run if there is one."""
        if self.run:
            self.run.step(pods, node_classes)
        else:
            self._kubelet.sync_pods(pods, {})

    async def open(self, client: KubeClient) -> None:
        """Resume the run that was cut short, or else start that of the configured trace."""
        settings = self._settings
        self._submitter = RunSubmitter(client, settings.rate_limit(v1=self.v1))
        try:
            await self._resume()
        except (JoulieError, OSError) as exc:
            log.error("the last run cannot be resumed: %s", exc)
        if settings.trace and not settings.trace.exists():
            # The chart always names one, whether or not its ConfigMap is there.
            log.warning("SIM_WORKLOAD_TRACE_PATH: %s is absent, so it is not run", settings.trace)
        elif settings.trace and not self._running():
            run_id = settings.run_id or (new_run_id() if self.v1 else _LEGACY_ID)
            try:
                await self.start(run_id, settings.trace, self.options)
            except JoulieError as exc:
                if not (self.v1 or isinstance(exc, RunConflict)):
                    raise
                log.error("SIM_WORKLOAD_TRACE_PATH is not run: %s", exc)
        self.ready = True

    def check_free(self, run_id: str) -> None:
        """Raise `RunConflict` if a run is active or this id has results."""
        if active := self._running():
            raise RunConflict(f"run {quoted(active.record.run_id)} is active; finish it first")
        if self.store:
            self.store.check_unused(run_id)

    async def start(self, run_id: str, trace: Path, options: RunOptions) -> WorkloadRun:
        """Start a run. Raises `InputError` for a bad trace, and `RunConflict` if it may not."""
        async with self._busy:
            self.check_free(run_id)
            jobs = await self._read(trace, options)
            records = job_records([_sped_up(job, options.speedup) for job in jobs])
            record = RunRecord(1, run_id, format_time(time.time()), self.cluster, options, records)
            if self.store:
                try:
                    record.trace_sha256 = await asyncio.to_thread(
                        self.store.keep_trace, run_id, trace, jobs, options
                    )
                    self.store.make_current(record)
                except OSError as exc:
                    raise JoulieError(f"cannot keep the run: {exc}; check SIM_RUNS_DIR") from exc
            run = await self._activate(record, jobs)
            self._emit("run.started", None)
            return run

    async def finish(self, run: WorkloadRun, *, clean_up: bool) -> None:
        """End a run now and write its files. With `clean_up`, its objects are deleted later."""
        async with self._busy:
            if run is self._running():
                run.stop()
                await self._release(run)
                await self._close(run)
        if clean_up:
            self._to_clean.put_nowait(run)

    async def keep_writing(self) -> None:
        """Submit the jobs that are due, end those that are over and save, until cancelled."""
        snapshot_due = 0.0
        try:
            while True:
                async with self._busy:
                    if run := self._running():
                        await self._submitter.submit_due(run)
                        await self._release(run)
                        if run.over and not run.ending:
                            await self._close(run)
                        elif time.monotonic() >= snapshot_due:
                            snapshot_due = time.monotonic() + self._settings.file_interval
                            await self._save(with_metrics=True)
                await asyncio.sleep(self._tick)
        finally:
            if self._running():
                await self._save(with_metrics=False)

    async def keep_cleaning(self) -> None:
        """Delete the objects of the runs that were finished with `clean_up`, until cancelled."""
        while True:
            await self._submitter.clean_up(await self._to_clean.get())

    def _running(self) -> WorkloadRun | None:
        return self.run if self.run and self.run.record.phase == "running" else None

    async def _resume(self) -> None:
        if not (self.store and (current := self.store.current())):
            return
        record, trace = current
        await self._activate(record, await self._read(trace, record.options))
        if self._running():
            self._emit("run.resumed", None)
            for job in record.jobs:
                if job.state == "running":
                    self._emit("job.resumed", job)

    async def _read(self, path: Path, options: RunOptions) -> Sequence[Job]:
        machines = [node.hardware.machine for node in self._fleet.in_cluster()]
        trace = await asyncio.to_thread(read_jobs, path, options, machines, v1=self.v1)
        for note in trace.notes:
            log.warning("trace: %s", note)
        return trace.jobs

    async def _activate(self, record: RunRecord, jobs: Sequence[Job]) -> WorkloadRun:
        options = record.options
        plain = options.owner == "pod" and not self.v1
        prefix = "sim" if plain else f"sim-{run_tag(record.run_id)[:6]}"
        sped_up = {job.name: _sped_up(job, options.speedup) for job in jobs}
        groups = await asyncio.to_thread(groups_of, list(sped_up.values()), options, prefix)
        if self.store:
            self._files = RunFiles(self.store.directory(record.run_id), record, sped_up)
        self.run = WorkloadRun(record, groups, self._fleet, self._kubelet, self._emit)
        return self.run

    async def _release(self, run: WorkloadRun) -> None:
        if ended := run.releasable():
            # Saved first: after a crash, a pod that is gone would pass for a failure.
            await self._save(with_metrics=False)
            await self._submitter.release(run, ended)

    async def _close(self, run: WorkloadRun) -> None:
        cut_short = any(job.state == "incomplete" for job in run.record.jobs)
        run.record.phase = "aborted" if cut_short else "finished"
        self._emit("run.finished", None)
        await self._save(with_metrics=True)

    async def _save(self, *, with_metrics: bool) -> None:
        if self._files:
            await self._files.save(with_metrics=with_metrics)

    def _emit(self, name: str, job: JobRecord | None) -> None:
        assert self.run
        if self._files:
            self._files.add_event(name, job)
        if job is None:
            level = logging.WARNING if name == "run.stalled" else logging.INFO
            log.log(level, name.replace(".", " "), extra={"run": self.run.record.run_id})
        elif name == "job.failed":
            log.warning("a job failed: %s", job.reason, extra={"job": job.id})
        elif name == "job.submitted":
            self._metrics.jobs_submitted.labels(job.workload_class).inc()
            payload = {"job": job.id, "class": job.workload_class}
            self._debug_log.add_event("job_submitted", "", payload)


def new_run_id() -> str:
    """Return a run id made of the present time in UTC."""
    return time.strftime("run-%Y%m%d-%H%M%S", time.gmtime())


def _runs_directory(settings: Settings, *, v1: bool) -> Path | None:
    if settings.workload.runs_dir or not v1:
        return settings.workload.runs_dir
    if parent := settings.emulate.root if settings.emulate.enabled else settings.debug.directory:
        return parent / "_runs"
    raise InputError("SIM_WORKLOAD_MODEL=v1 keeps files, but has no place; set SIM_RUNS_DIR")


def _sped_up(job: Job, speedup: float) -> Job:
    return replace(
        job,
        submit_s=job.submit_s / speedup,
        cpu_work_s=job.cpu_work_s / speedup,
        gpu_work_s=job.gpu_work_s / speedup,
    )
