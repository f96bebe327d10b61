"""Reads Slurm's accounting records, as `sacct --parsable2` prints them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, TypeVar

from joulie.api.errors import InputError
from joulie.api.times import format_time
from joulie.api.units import Seconds
from joulie.config.notes import Note, NoteCollector
from joulie.config.tables import HEADER_WITHIN_ROWS, CsvRow, lines_of, parse_table, split_rows
from joulie.sim.world.inputs import slurm
from joulie.sim.world.inputs.pods import ROUNDED_UP
from joulie.sim.world.inputs.pools import MAX_NODES
from joulie.sim.world.jobs import Job, WorkProfile

T = TypeVar("T")

COMMAND = "sacct -a -X -D --parsable2 -S DATE -o JobID,State,Submit,Start,Elapsed,AllocTRES"

# Columns that say the same, the most trusted first.
_IDS = ("jobid", "jobidraw")
_ARRIVALS = ("submit", "eligible", "start")
_DURATIONS = ("elapsedraw", "elapsed")
_CPUS = ("alloccpus", "ncpus")
_NODES = ("nnodes", "allocnodes")
_SIZES = ("alloctres", *_CPUS, "reqtres", "reqcpus")
_KNOWN = {*_IDS, *_ARRIVALS, *_DURATIONS, *_SIZES, *_NODES, "end", "jobname", "exitcode", "reqmem"}
_COMMON_WORDS = {"submit", "eligible", "start", "end", "elapsed"}
# sacct quotes nothing, so these may hold its delimiter.
_FREE_TEXT = (
    *("jobname", "constraints", "comment", "admincomment", "systemcomment", "extra"),
    *("submitline", "workdir", "stdin", "stdout", "stderr"),
)
_NOT_RUN = ("PENDING", "PD", "REVOKED", "RV")
_UNFINISHED = ("RUNNING", "R", "SUSPENDED", "S")


class Header(NamedTuple):
    """The row of sacct's output that names its columns."""

    line: int
    text: str
    delimiter: str  # a space: columns of fixed width
    columns: tuple[str, ...]  # in lower case

    @property
    def is_raw(self) -> bool:
        """Whether the file is as sacct wrote it, and not a spreadsheet's copy with quotes."""
        return self.delimiter == "|" and '"' not in self.text

    def place(self, columns: Iterable[str]) -> int | None:
        """The place of the first of these columns that the file has."""
        return next((self.columns.index(c) for c in columns if c in self.columns), None)


class _Run(NamedTuple):
    """One record of a job that started."""

    cluster: str
    job_id: str
    submit: float
    start: float | None
    duration_s: Seconds | None  # None: it still runs, and the file does not say for how long
    unfinished: bool
    held: slurm.Tres
    cpu_time_s: Seconds


def sacct_header(text: str) -> Header | None:
    """Find sacct's header near the start of a text, if it has one."""
    lines = ((n, line.strip()) for n, line in enumerate(lines_of(text), start=1) if line.strip())
    for number, line in islice(lines, HEADER_WITHIN_ROWS):
        delimiter = next((mark for mark in "|\t;," if mark in line), " ")
        cells = line.split(delimiter) if delimiter != " " else line.split()
        columns = tuple(cell.strip(' "').lower() for cell in cells)
        known = _KNOWN.intersection(columns)
        if len(known) > 1 and (delimiter == "|" or known - _COMMON_WORDS):
            return Header(number, line, delimiter, columns)
    return None


def sacct_jobs(text: str, source: str, tally: NoteCollector, *, wall_time: bool) -> Iterator[Job]:
    """Read each run of a job as one job, or as a gang with a member for each of its nodes.

    The columns may come in any order. Each figure comes from the first of its columns that has a
    value, and the first three figures are required.

    - Submission: `Submit`, `Eligible`, `Start`, or `End` less the run time.
    - Run time: `ElapsedRaw`, `Elapsed`, or `End` less `Start`.
    - Cores: `AllocTRES`, `AllocCPUS`, `NCPUS`, `ReqTRES`, `ReqCPUS`.
    - Memory: `AllocTRES`, `ReqTRES`, `ReqMem`.
    - GPUs: `AllocTRES`, `AllocGRES`, `ReqTRES`, `ReqGRES`. A type, as in `gres/gpu:a100`, names the
      model. A MIG instance, a shard or an MPS share takes a whole GPU.
    - Nodes: `AllocTRES`, `NNodes`, `AllocNodes`, `NodeList`, `ReqTRES`, `ReqNodes`.
    - CPU utilisation: `TotalCPU` of a completed job, which `sacct -X` leaves at zero.

    A job on several nodes is a gang, and so are the parts of a heterogeneous job. Each array task
    and each run of a requeued job is a job of its own. Steps and jobs that never ran are skipped. A
    job that failed, was cancelled or still runs keeps the time that it has run.
    """
    if (header := sacct_header(text)) is None:
        raise InputError(f"{source}: sacct's output has no header; run: {COMMAND}")
    _check(header, source, tally)
    latest: dict[tuple[object, ...], _Run] = {}
    for number, row in enumerate(_rows(text, source, header), start=1):
        name = _job_id(row) or f"job-{number}"
        if _is_step(row):
            tally.extend([Note("stepsSkipped", "Steps of jobs, so skipped", 1, "line")])
        elif not (run := _run(row, name)):
            tally.count("neverScheduled", "Never ran, so skipped", name)
        else:
            if wall_time and run.held.gpu_types:  # no node's label spells a model as Slurm does
                tally.count("valuesIgnored", "Only replay uses the type of a GPU", name)
                run = run._replace(held=run.held._replace(gpu_types=frozenset()))
            # Exports of adjoining periods both list a job that spans them.
            key = (run.cluster, name, run.submit, run.start)
            if key in latest:
                tally.count("jobsSkipped", "Listed twice, so read once", name)
            latest[key] = max(run, latest.get(key, run), key=lambda run: run.duration_s or 0)
    if latest:
        yield from _jobs(sorted(latest.values(), key=lambda run: run.submit), tally)


def sacct_sizes(lines: Iterable[str], header: Header) -> Iterator[int]:
    """Yield the number of pods in each job that clearly ran, without reading the rest of it."""
    rows = (
        (line.split("|") for line in lines)
        if header.is_raw
        else split_rows(lines, header.delimiter)
    )
    width, ran = len(header.columns), header.place((*_DURATIONS, "start"))
    name, nodes, tres = map(header.place, (_IDS, _NODES, ("alloctres", "reqtres")))
    for cells in rows if ran is not None else ():
        if len(cells) != width or (name is not None and "." in cells[name]):
            continue
        if cells[ran or 0].lstrip("0:")[:1].isdigit():
            if nodes is not None:
                yield slurm.parse_count(cells[nodes].strip())
            else:
                yield 1 if tres is None else slurm.parse_tres(cells[tres].strip()).nodes or 1


def _check(header: Header, source: str, tally: NoteCollector) -> None:
    if header.delimiter == " ":
        raise InputError(
            f"{source}: sacct's columns of fixed width, which cut values short; "
            f"add --parsable2, as in: {COMMAND}"
        )
    has = set(header.columns)
    needs = {
        "Submit or Start": has & {*_ARRIVALS, "end"},
        "Elapsed, or Start and End": has & {*_DURATIONS} or has >= {"start", "end"},
        "AllocTRES or AllocCPUS": has & {*_SIZES},
    }
    if missing := [what for what, met in needs.items() if not met]:
        raise InputError(
            f"{source}, line {header.line}: sacct's output lacks {', and '.join(missing)}; "
            f"run: {COMMAND}"
        )
    for columns, remark in (
        (_IDS, "Without JobID, steps count as jobs unless sacct ran with -X"),
        (("submit", "eligible"), "Without Submit, each job is submitted when it started"),
        (("alloctres", "reqtres", "allocgres", "reqgres"), "Without AllocTRES, no job has GPUs"),
        (
            ("alloctres", "reqtres", *_NODES, "reqnodes", "nodelist"),
            "Without AllocTRES or NNodes, each job has one node",
        ),
    ):
        if has.isdisjoint(columns):
            tally.extend([Note("columnsMissing", remark)])


def _rows(text: str, source: str, header: Header) -> Iterator[CsvRow]:
    if not header.is_raw:
        columns = _KNOWN.intersection(header.columns)
        rows = parse_table(text, source, [columns]).rows
        yield from (row for row in rows if any(row.text(c).lower() != c for c in columns))
        return
    width = len(header.columns)
    for number, line in enumerate(islice(lines_of(text), header.line, None), header.line + 1):
        cells = [cell.strip() for cell in line.split("|")]
        if not any(cells) or line.strip() == header.text:
            continue
        if len(cells) > width:
            yield _rejoined(cells, header.columns, source, number)
        elif any(header.columns[len(cells) :]):
            raise InputError(
                f"{source}, line {number}: {len(cells)} of {width} columns; remove the line, "
                "or leave out a column that can hold a line break, such as SubmitLine"
            )
        else:
            yield CsvRow(source, number, dict(zip(header.columns, cells, strict=False)))


def _rejoined(cells: list[str], columns: Sequence[str], source: str, line: int) -> CsvRow:
    """Put the surplus cells of a row back into the column of free text that they came from."""
    surplus = len(cells) - len(columns)
    rows = [
        CsvRow(
            source, line, dict(zip(columns, cells[: i + 1] + cells[i + 1 + surplus :], strict=True))
        )
        for i, column in enumerate(columns)
        if column in _FREE_TEXT
    ]
    if not any(cells[len(columns) :]) and not rows:
        return CsvRow(source, line, dict(zip(columns, cells, strict=False)))
    if len(rows) == 1:
        return rows[0]
    readings = {}
    for row in rows:
        with suppress(InputError):
            readings[_is_step(row) or _run(row, _job_id(row))] = row
    if len(readings) != 1:
        raise InputError(
            f"{source}, line {line}: {len(cells)} cells under {len(columns)} columns; "
            "leave out the columns that can hold a bar, such as JobName and Constraints"
        )
    return readings.popitem()[1]


def _job_id(row: CsvRow) -> str:
    return row.text("jobid") or row.text("jobidraw")


def _is_step(row: CsvRow) -> bool:
    if row.text("jobname") in ("batch", "extern") and row.cells.keys().isdisjoint(_IDS):
        raise row.error("jobname", "a step of a job; run sacct with -X, or add the column JobID")
    return "." in _job_id(row)


def _run(row: CsvRow, name: str) -> _Run | None:
    """Read a job's row, or return `None` if the job never ran."""
    state = re.split(r"[ +]", row.text("state").upper())[0]
    start, end = _cell(row, "start", slurm.parse_moment), _cell(row, "end", slurm.parse_moment)
    if state in _NOT_RUN or (start is None and "start" in row.cells):
        return None
    # Unlike the difference of two local times, these survive a suspension and a change of clocks.
    duration_s = _cell(row, "elapsed", slurm.parse_elapsed)
    if row.text("elapsedraw"):
        duration_s = row.number("elapsedraw")
    if duration_s is None and start is not None and end is not None:
        duration_s = end - start
    if start is None and end is not None and duration_s is not None:
        start = max(1.0, end - duration_s)  # the trace's limit then refuses such a duration
    submit = _cell(row, "submit", slurm.parse_moment) or _cell(row, "eligible", slurm.parse_moment)
    unfinished = state in _UNFINISHED or (end is None and "end" in row.cells)
    if not (submit := submit or start) or not (
        unfinished if duration_s is None else duration_s > 0
    ):
        return None
    # A job that was killed, or still runs, has not reported all of its CPU time.
    complete = state in ("", "COMPLETED", "CD") and not unfinished
    cpu_time_s = (complete and _cell(row, "totalcpu", slurm.parse_elapsed)) or 0.0
    return _Run(
        row.text("cluster"), name, submit, start, duration_s, unfinished, _held(row), cpu_time_s
    )


def _held(row: CsvRow) -> slurm.Tres:
    """Read what a job was allocated, or where the row does not say, what it asked for."""

    def count(columns: Sequence[str]) -> int:
        return next(filter(None, (_cell(row, c, slurm.parse_count) for c in columns)), 0)

    given, asked = (_cell(row, column, slurm.parse_tres) for column in ("alloctres", "reqtres"))
    nodes = given.nodes or count(_NODES) or slurm.count_hosts(row.text("nodelist"))
    nodes = nodes or asked.nodes or count(["reqnodes"]) or 1
    if nodes > MAX_NODES:
        problem = f"a job of more than the limit of {MAX_NODES:,} nodes; remove it"
        raise InputError(f"{row.source}, line {row.line}: {problem}")
    cpus = given.cpus or count(_CPUS) or asked.cpus or count(["reqcpus"])
    memory_gib = given.memory_gib or asked.memory_gib
    memory_gib = memory_gib or _cell(row, "reqmem", lambda t: slurm.parse_memory(t, cpus, nodes))
    wanted = slurm.parse_gres(row.text("reqgres"))
    if "per_job" not in row.text("reqgres").lower():
        wanted = wanted._replace(gpus=wanted.gpus * nodes)
    sources = (given, slurm.parse_gres(row.text("allocgres")), asked, wanted)
    shares_gpus = any(source.shares_gpus for source in sources)
    gpus = next((source.gpus for source in sources if source.gpus), nodes if shares_gpus else 0)
    types = next((source.gpu_types for source in sources if source.gpu_types), frozenset[str]())
    return slurm.Tres(cpus, memory_gib, nodes, gpus, types, shares_gpus)


def _cell(row: CsvRow, column: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(row.text(column))
    except ValueError as exc:
        raise row.error(column, str(exc)) from exc


def _jobs(runs: Sequence[_Run], tally: NoteCollector) -> Iterator[Job]:
    first = runs[0].submit
    last = max((run.start or run.submit) + (run.duration_s or 0) for run in runs)
    when = format_time(first).removesuffix("Z")
    tally.extend([Note("traceShifted", f"Time 0 is the first submission, at {when}")])
    several_clusters = any(run.cluster != runs[0].cluster for run in runs)
    attempts: Counter[str] = Counter()
    for run in runs:
        name = f"{run.cluster}/{run.job_id}" if several_clusters else run.job_id
        attempts[name] += 1
        attempt = f"-run{attempts[name]}" if attempts[name] > 1 else ""
        if attempt:
            tally.count(
                "jobsRequeued", "Ran again under the same id, so read as a further job", name
            )
        if run.unfinished:
            tally.count("jobsClipped", "Still running, so given its run time so far", name)
        if run.held.shares_gpus:
            tally.count("gpusRoundedUp", ROUNDED_UP, name)
        whole, heterogeneous, _ = name.partition("+")
        gang = whole + attempt if heterogeneous or run.held.nodes > 1 else ""
        duration_s = run.duration_s or last - (run.start or last)
        yield from _members(run, name + attempt, gang, run.submit - first, duration_s)


def _members(
    run: _Run, name: str, gang: str, submit_s: Seconds, duration_s: Seconds
) -> Iterator[Job]:
    held, profile = run.held, WorkProfile()
    if run.cpu_time_s and held.cpus:
        profile = WorkProfile(min(1.0, run.cpu_time_s / (held.cpus * duration_s)))
    each, left_over = divmod(held.gpus, held.nodes)
    for index in range(held.nodes):
        gpus = each + (index < left_over)
        yield Job(
            name=f"{name}-node{index}" if held.nodes > 1 else name,
            submit_s=submit_s,
            cpu_work_s=0.0 if gpus else duration_s,
            gpu_work_s=duration_s if gpus else 0.0,
            cores=held.cpus / held.nodes,
            memory_gib=held.memory_gib / held.nodes,
            gpus=gpus,
            gpu_models=held.gpu_types if gpus else frozenset(),
            gang=gang,
            profile=profile,
        )
