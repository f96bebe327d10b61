"""Writes a run's files as it goes: its record, and its events and figures as lines of OTLP JSON.

A run's files are in `SIM_RUNS_DIR/<runId>/`.

- `trace.jsonl` has the jobs, in schema `v3`.
- `run.json` (`version` 1) has the options, each node's energy, and each job's state, node, times
  and energy. A job is `notDue`, `pending`, `scheduled`, `running`, `completed`, `failed` or
  `incomplete`. `totalJoules` is the sum of `byClassJoules`, `otherPodsJoules`, `idleJoules` and
  `platformJoules`.
- `otlp/simulator.logs.jsonl` has the events `joulie.sim.run.{started,resumed,stalled,finished}` and
  `joulie.sim.job.{submitted,adopted,scheduled,started,resumed,stalled,completed,failed,incomplete}`.
- `otlp/simulator.metrics.jsonl` has, by class and after `joulie.sim.workload.`, the metrics
  `jobs.{submitted,active,finished}`, `work`, `energy` and `job.{duration,queue_wait,slowdown}`.
"""

import asyncio
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from joulie.api.times import parse_time
from joulie.sim.simulator.clock import wall_time
from joulie.sim.simulator.emulator.snapshot import SimEvent
from joulie.sim.simulator.export.records import resource_logs
from joulie.sim.simulator.files import LogFile, SnapshotFile
from joulie.sim.simulator.metrics import JOB_SECONDS
from joulie.sim.simulator.runs.records import ACTIVE, JobRecord, RunRecord
from joulie.sim.simulator.runs.store import RECORD
from joulie.sim.world.jobs import Job
from joulie.telemetry import otlp

LOGS, METRICS = "otlp/simulator.logs.jsonl", "otlp/simulator.metrics.jsonl"

_OURS = "joulie.sim."
_CLASS = "joulie.workload.class"
_LEVELS: dict[str, Any] = {
    **dict.fromkeys(("run.stalled", "job.adopted", "job.stalled", "job.incomplete"), "WARN"),
    "job.failed": "ERROR",
}
_HISTOGRAMS = {
    "duration": ("job.duration", "s", JOB_SECONDS),
    "queueWait": ("job.queue_wait", "s", JOB_SECONDS),
    "slowdown": ("job.slowdown", "1", (1, 1.01, 1.02, 1.05, 1.1, 1.2, 1.5, 2, 3, 5)),
}


class RunFiles:
    """The record, the log and the metrics file in one run's directory."""

    def __init__(self, directory: Path, record: RunRecord, stated: Mapping[str, Job]) -> None:
        self._record, self._stated = record, stated
        self._resource = {"service.name": "joulie-simulator", f"{_OURS}run.id": record.run_id}
        if record.cluster_name:
            self._resource["k8s.cluster.name"] = record.cluster_name
        self._record_file = SnapshotFile(directory / RECORD)
        self._logs, self._metrics = LogFile(directory / LOGS), LogFile(directory / METRICS)

    def add_event(self, name: str, job: JobRecord | None) -> None:
        """Queue an event of a job, or of the run itself, for the log."""
        attributes = {}
        if job:
            attributes = {
                f"{_OURS}job.id": job.id,
                _CLASS: job.workload_class,
                otlp.NODE_NAME: job.node,
                f"{_OURS}reason": job.reason or (job.stall if job.stalled else None) or "",
            }
        message = f"{name} {job.id if job else self._record.run_id}"
        stated = {key: value for key, value in attributes.items() if value}
        event = SimEvent(_OURS + name, _LEVELS.get(name, "INFO"), wall_time(), "", message, stated)
        line = {"resourceLogs": [resource_logs(event, self._resource)]}
        self._logs.add(msgspec.json.encode(line))

    async def save(self, *, with_metrics: bool) -> None:
        """Write the record and the queued events, and a line of metrics if asked."""
        if with_metrics:
            self._metrics.add(msgspec.json.encode(self._metrics_request()))
        saving = self._record_file.save(msgspec.json.encode(self._record))
        await asyncio.gather(saving, self._logs.flush(), self._metrics.flush())

    def _metrics_request(self) -> dict[str, Any]:
        now, since = wall_time(), parse_time(self._record.started_at)
        sums: defaultdict[tuple[str, str], defaultdict[Any, float]]
        sums = defaultdict(lambda: defaultdict(float))
        for job in self._record.jobs:
            for name, unit, value, attributes in self._figures(job):
                sums[name, unit][(_CLASS, job.workload_class), *attributes.items()] += value
        metrics = [
            (otlp.gauge if name == "jobs.active" else otlp.counter)(
                f"{_OURS}workload.{name}",
                unit,
                [otlp.point(value, dict(key), now, since) for key, value in points.items()],
            )
            for (name, unit), points in sums.items()
        ]
        resource = msgspec.to_builtins(otlp.resource_metrics(self._resource, metrics))
        resource["scopeMetrics"][0]["metrics"] += [
            _histogram(metric, self._record.jobs, now, since) for metric in _HISTOGRAMS
        ]
        return {"resourceMetrics": [resource]}

    def _figures(self, job: JobRecord) -> Iterator[tuple[str, str, float, dict[str, str]]]:
        yield "jobs.submitted", "{job}", job.created, {}
        for state in ACTIVE:
            yield "jobs.active", "{job}", job.state == state, {f"{_OURS}job.state": state}
        if job.state not in ("notDue", *ACTIVE):
            yield "jobs.finished", "{job}", 1, {f"{_OURS}job.outcome": job.state}
        if not (node := self._record.nodes.get(job.node)):
            return
        stated, speed = self._stated[job.id], self._record.options.base_speed_per_core
        for kind, units, joules in (
            ("cpu", (stated.cpu_work_s - job.cpu_left_seconds) * stated.cores, job.cpu_joules),
            ("gpu", (stated.gpu_work_s - job.gpu_left_seconds) * stated.gpus, job.gpu_joules),
        ):
            yield "work", "{unit}", units * speed, {f"{_OURS}work.kind": kind}
            place = {"hw.type": kind, otlp.NODE_NAME: job.node, f"{_OURS}profile": node.profile}
            yield "energy", "J", joules, place


def _histogram(
    metric: str, jobs: Sequence[JobRecord], now: float, since: float | None
) -> dict[str, Any]:
    name, unit, bounds = _HISTOGRAMS[metric]
    by_class = defaultdict(list)
    for job in jobs:
        if (value := job.latency(metric)) is not None:
            by_class[job.workload_class].append(value)
    points = []
    for workload_class, values in by_class.items():
        counts = Counter(bisect_left(bounds, value) for value in values)
        point = msgspec.to_builtins(otlp.point(sum(values), {_CLASS: workload_class}, now, since))
        point["sum"], point["count"] = point.pop("asDouble"), str(len(values))
        buckets = [str(counts[index]) for index in range(len(bounds) + 1)]
        points.append(point | {"bucketCounts": buckets, "explicitBounds": bounds})
    histogram = {"dataPoints": points, "aggregationTemporality": otlp.CUMULATIVE}
    return {"name": f"{_OURS}workload.{name}", "unit": unit, "histogram": histogram}
