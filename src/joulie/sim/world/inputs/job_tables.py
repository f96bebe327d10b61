"""Reads traces in CSV: the plain form, and the pod lists of Alibaba's 2023 and 2025 traces."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from joulie.api.errors import suggestion
from joulie.api.text import quoted
from joulie.api.units import DAY
from joulie.config.notes import Note, NoteCollector
from joulie.config.tables import CsvRow, CsvTable
from joulie.sim.world.inputs import plain_csv
from joulie.sim.world.inputs.pods import ROUNDED_UP, with_duration
from joulie.sim.world.jobs import Job

_ALIBABA_COLUMNS = (
    *("name", "cpu_milli", "memory_mib", "num_gpu", "qos"),
    *("creation_time", "deletion_time", "scheduled_time"),
)
_DLRM_COLUMNS = (
    *("role", "app_name", "cpu_request", "gpu_request", "memory_request"),
    *("creation_time", "scheduled_time", "deletion_time"),
)
LAYOUTS = (plain_csv.COLUMNS, _ALIBABA_COLUMNS, _DLRM_COLUMNS)
# For each layout, a column that is empty or 0 in the rows that are skipped.
ZERO_IF_SKIPPED = ("duration_s", "scheduled_time", "cpu_request")

_ALIBABA_FIRST_DAY = 115  # all but 27 of its 8,152 pods arrive from then on
_QOS_IS_PERFORMANCE = {"ls": True, "guaranteed": True, "be": False, "burstable": False}


def table_jobs(table: CsvTable, tally: NoteCollector, *, wall_time: bool) -> Iterator[Job]:
    """Read the jobs of a table that has one of `LAYOUTS`."""
    if LAYOUTS[table.layout] == _ALIBABA_COLUMNS:
        return _alibaba_jobs(table.rows, tally)
    if LAYOUTS[table.layout] == _DLRM_COLUMNS:
        return _dlrm_replicas(table.rows, tally)
    return plain_csv.plain_jobs(table.rows, tally, wall_time=wall_time)


def _alibaba_jobs(rows: Iterable[CsvRow], tally: NoteCollector) -> Iterator[Job]:
    """Read the pod list of Alibaba's 2023 trace.

    Time 0 is day 115, where the trace gets busy, and earlier pods are skipped unless the file has
    no others. A pod is submitted at `creation_time`, and runs from `scheduled_time` to
    `deletion_time` but for at most 24 h. LS and Guaranteed pods are in the performance class, and
    `gpu_spec` limits the GPU models.
    """
    pods = []
    for row in rows:
        if row.text("scheduled_time"):
            pods.append((_alibaba_pod(row), 0 < row.whole_number("gpu_milli", default=0) < 1000))
        else:
            tally.count("neverScheduled", "Never scheduled, so skipped", row.text("name"))
    start_s = _ALIBABA_FIRST_DAY * DAY
    if all(job.submit_s < start_s for job, _ in pods):
        start_s = 0.0
    else:
        tally.extend([Note("traceShifted", f"Time 0 is day {_ALIBABA_FIRST_DAY} of the trace")])
    for job, shares_a_gpu in pods:
        if job.submit_s < start_s:
            tally.count(
                "beforeStart", f"Created before day {_ALIBABA_FIRST_DAY}, so skipped", job.name
            )
            continue
        if job.duration_s > DAY:
            tally.count("jobsClipped", "Clipped at 24 h", job.name)
        if job.gpus and shares_a_gpu:
            tally.count("gpusRoundedUp", ROUNDED_UP, job.name)
        yield with_duration(replace(job, submit_s=job.submit_s - start_s), min(job.duration_s, DAY))


def _alibaba_pod(row: CsvRow) -> Job:
    qos = row.text("qos")
    if qos.lower() not in _QOS_IS_PERFORMANCE:
        remedy = suggestion(qos, ("LS", "Guaranteed", "BE", "Burstable"))
        raise row.error("qos", f"{quoted(qos)} is unknown; {remedy}")
    duration_s = row.number("deletion_time") - row.number("scheduled_time")
    if duration_s < 0:
        raise row.error("deletion_time", "it is before scheduled_time; correct one of them")
    models = (model.strip() for model in row.text("gpu_spec").upper().split("|"))
    job = Job(
        name=row.text("name") or f"line-{row.line}",
        submit_s=row.number("creation_time"),
        cpu_work_s=0.0,
        gpu_work_s=0.0,
        cores=row.whole_number("cpu_milli") / 1000,
        memory_gib=row.whole_number("memory_mib", default=0) / 1024,
        gpus=row.whole_number("num_gpu", default=0),
        performance=_QOS_IS_PERFORMANCE[qos.lower()],
        gpu_models=frozenset(filter(None, models)),
    )
    return with_duration(job, duration_s)


def _dlrm_replicas(rows: Iterable[CsvRow], tally: NoteCollector) -> Iterator[Job]:
    """Read the list of DLRM services in Alibaba's 2025 trace.

    Each row is a replica of the service that its `app_name` and `role` name. It lives from
    `scheduled_time` to `deletion_time`, where an empty time stands for the start or the end of the
    trace. All replicas are in the performance class, because the trace's authors class them as
    latency-sensitive. `max_instance_per_node` is ignored.
    """
    replicas, last_s = [], 0.0
    for number, row in enumerate(rows, start=1):
        owner = f"{row.text('app_name')}-{row.text('role').lower()}"
        name = row.text("instance_sn") or f"{owner}-{number}"
        # An empty time lies before the trace's start, or after its end.
        created, scheduled, deleted = (
            None if row.text(column).lower() in ("", "nan") else row.number(column)
            for column in ("creation_time", "scheduled_time", "deletion_time")
        )
        last_s = max(last_s, created or 0.0, scheduled or 0.0, deleted or 0.0)
        if created is not None and scheduled is None:
            tally.count("neverScheduled", "Never scheduled, so skipped", name)
            continue
        if deleted is not None and deleted < (scheduled or 0.0):
            raise row.error("deletion_time", "it is before scheduled_time; correct one of them")
        if row.text("max_instance_per_node")[:1] not in ("", "-"):
            tally.count("valuesIgnored", "Ignored max_instance_per_node", name)
        if not (gpus := row.number("gpu_request", default=0.0)).is_integer():
            tally.count("gpusRoundedUp", ROUNDED_UP, name)
        replica = Job(
            name=name,
            submit_s=created or 0.0,
            cpu_work_s=0.0,
            gpu_work_s=0.0,
            cores=row.number("cpu_request"),
            memory_gib=row.number("memory_request", default=0.0),
            gpus=math.ceil(gpus),
            performance=True,  # its authors class them all as latency-sensitive
            owner=owner,
            service=True,
            was_running=created is None,
        )
        replicas.append((replica, scheduled or 0.0, deleted))
    for replica, scheduled, deleted in replicas:
        if deleted is None:
            tally.count("jobsClipped", "Outlives the trace, so ends with it", replica.name)
        yield with_duration(replica, (last_s if deleted is None else deleted) - scheduled)
