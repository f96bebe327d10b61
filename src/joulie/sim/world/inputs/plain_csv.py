"""Reads the plain CSV trace, which has a row for each pod."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from joulie.api.errors import InputError
from joulie.api.jobs import LONGEST_WAIT
from joulie.config.notes import Note, NoteCollector
from joulie.config.services import SignalSpec
from joulie.config.tables import CsvRow
from joulie.sim.world.inputs.pods import ROUNDED_UP, is_performance_class, with_duration
from joulie.sim.world.jobs import Job, PodDetails, WorkProfile

COLUMNS = ("submit_s", "duration_s", "cpu", "memory_gib", "gpus", "class")
"""Every file has these columns.

- `submit_s`: when the pod is submitted, in seconds.
- `duration_s`: how long it runs without limits on the fleet's mean core or GPU.
- `cpu`: the cores that it requests.
- `memory_gib`: the memory that it requests, or 0 if empty.
- `gpus`: the GPUs that it requests, rounded up, or 0 if empty.
- `class`: `performance`, or `standard` if empty.
"""

# A file may use these names for something else, so a value that we cannot read is only noted.
_UTILIZATION = ("utilisation", "utilization")
_OPT_INS = ("start_within_s", "suspendable")
_OPTIONAL = (
    "kind",
    "owner",
    "namespace",
    "node",
    "gpu_model",
    "gang",
    "signal",
    *_UTILIZATION,
    *_OPT_INS,
)
"""These columns are optional, and a run on a cluster uses only `name`.

A value that cannot be read is noted and ignored. `-`, `none`, `<none>`, `null`, `nan` and `n/a`
count as empty.

- `name`: the pod's name.
- `kind`: `job`, or `service` for a pod whose duration is a lifetime from its submission, which no
  hardware or limit changes.
- `owner`, `namespace`: rows that have the same values are replicas of one workload.
- `node`: where the pod is running at time 0. It is ignored for a pod that comes later.
- `gpu_model`: the GPU models that the pod accepts, separated by `|`. `a100` finds any A100. The pod
  is left out if the fleet has none of them.
- `utilisation` or `utilization`: the share of its GPUs that the pod uses, or of its cores if it has
  no GPU, written like `0.35` or `35%`.
- `gang`: rows with the same value and namespace start together. `true` stands for the owner.
- `signal`: what a GPU pod exports, which is `progress` for a job, `latency` for a service, or
  `true` for either.
- `start_within_s`: how many seconds deferral may hold a job, up to a week.
- `suspendable`: `true` if a DemandResponse may suspend a job.
"""
_BLANKS = ("-", "none", "<none>", "null", "nan", "n/a")


def plain_jobs(rows: Iterable[CsvRow], tally: NoteCollector, *, wall_time: bool) -> Iterator[Job]:
    """Read the jobs of a plain CSV. A run in wall time takes no optional column but `name`."""
    for number, row in enumerate(rows, start=1):
        job = _job(row, row.text("name") or f"job-{number}", tally)
        stated = {
            column: text
            for column in _OPTIONAL
            if (text := row.text(column)) and text.lower() not in _BLANKS
        }
        if wall_time:
            tally.extend(Note("columnsUnused", f"Only replay uses the column {c}") for c in stated)
        elif stated:
            job = _with_optional(job, row, stated, tally)
        yield job


def _job(row: CsvRow, name: str, tally: NoteCollector) -> Job:
    try:
        performance = is_performance_class(row.text("class"))
    except ValueError as exc:
        raise row.error("class", str(exc)) from exc
    gpus = row.number("gpus", default=0.0)
    if not gpus.is_integer():
        tally.count("gpusRoundedUp", ROUNDED_UP, name)
    job = Job(
        name=name,
        submit_s=row.number("submit_s"),
        cpu_work_s=0.0,
        gpu_work_s=0.0,
        cores=row.number("cpu"),
        memory_gib=row.number("memory_gib", default=0.0),
        gpus=math.ceil(gpus),
        performance=performance,
    )
    return with_duration(job, row.number("duration_s"))


def _with_optional(job: Job, row: CsvRow, stated: dict[str, str], tally: NoteCollector) -> Job:
    def ignore(what: str) -> None:
        tally.count("valuesIgnored", f"Ignored {what}", job.name)

    kind = stated.get("kind", "job").lower()
    if kind not in ("job", "service"):
        ignore("a kind that is neither job nor service")

    namespace, owner = stated.get("namespace", ""), stated.get("owner", "")
    prefix = f"{namespace}/" if namespace else ""
    owner = owner and prefix + owner.removeprefix(prefix)

    gang = stated.get("gang", "")
    if gang.lower() in ("true", "yes"):
        gang = owner
        if not owner:
            ignore("a gang that has neither a name nor an owner")
    else:
        gang = "" if gang.lower() in ("", "false", "no") else prefix + gang
    if gang and kind == "service":
        gang = ""
        ignore("the gang of a service")

    models = frozenset(filter(None, map(str.strip, stated.get("gpu_model", "").split("|"))))
    if models and not job.gpus:
        models = frozenset()
        ignore("the gpu_model of a job without GPUs")

    column = next((column for column in _UTILIZATION if column in stated), "")
    share = _share(row, column) if column else None
    if column and share is None:
        ignore(f"a {column} that is not from 0 to 1, or from 0% to 100%")

    if stated.keys() & _OPT_INS:
        job = _opted_in(job, row, stated, ignore)
        if kind == "service" and (job.start_within_s or job.suspendable):
            job = replace(job, start_within_s=0.0, suspendable=False)
            ignore("the start_within_s or suspendable of a service")

    return replace(
        job,
        service=kind == "service",
        owner=owner,
        gang=gang,
        node=stated.get("node", ""),
        gpu_models=models,
        signal=_signal(stated.get("signal", "").lower(), job, kind, ignore),
        profile=WorkProfile(None, share) if job.gpus else WorkProfile(share),
        pod=PodDetails(namespace=namespace) if namespace else job.pod,
    )


def _opted_in(job: Job, row: CsvRow, stated: dict[str, str], ignore: Callable[[str], None]) -> Job:
    try:
        within_s = row.number("start_within_s") if "start_within_s" in stated else 0.0
    except InputError:
        within_s = math.inf
    if within_s > LONGEST_WAIT:
        within_s = 0.0
        ignore(f"a start_within_s that is not a plain number from 0 to {LONGEST_WAIT:.0f}")
    word = stated.get("suspendable", "no").lower()
    if not (suspendable := word in ("true", "yes", "1")) and word not in ("false", "no", "0"):
        ignore("a suspendable that is neither true nor false")
    return replace(job, start_within_s=within_s, suspendable=suspendable)


def _signal(text: str, job: Job, kind: str, ignore: Callable[[str], None]) -> SignalSpec | None:
    if text in ("", "false", "no"):
        return None
    if not job.gpus:
        ignore("the signal of a job without GPUs")
    elif text in ("true", "yes", "latency" if kind == "service" else "progress"):
        return SignalSpec()
    else:
        ignore("a signal that is neither progress for a job nor latency for a service")
    return None


def _share(row: CsvRow, column: str) -> float | None:
    text = row.text(column)
    try:
        number = replace(row, cells={column: text.removesuffix("%").strip()}).number(column)
    except InputError:
        return None
    share = number / 100 if text.endswith("%") else number
    return share if share <= 1 else None
