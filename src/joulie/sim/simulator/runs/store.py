"""The runs directory: a run's trace and record, and which run is the current one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec

from joulie.api.errors import InputError, JoulieError
from joulie.api.text import quoted
from joulie.config.files import sha256_of
from joulie.sim.simulator.files import replace_file
from joulie.sim.simulator.runs.groups import with_gpu_requests
from joulie.sim.simulator.runs.options import RunOptions, check_run_id
from joulie.sim.simulator.runs.records import RunRecord
from joulie.sim.world.inputs.jsonl import jsonl_line
from joulie.sim.world.inputs.trace import Trace, read_trace, trace_files
from joulie.sim.world.jobs import Job
from joulie.sim.world.machines import Machine

MAX_RUN_JOBS = 200_000
RECORD, TRACE = "run.json", "trace.jsonl"

_CURRENT = ".current.json"


class RunConflict(JoulieError):
    """A run may not start, because another is active or its id has been used."""


class _CurrentRun(msgspec.Struct, rename="camel"):
    """The content of `.current.json`, which names the latest run."""

    version: Literal[1]
    run_id: str


def read_jobs(path: Path, options: RunOptions, machines: Sequence[Machine], *, v1: bool) -> Trace:
    """Read a trace, with its jobs' GPU needs put in the terms of these machines."""
    trace = read_trace(path, options.base_speed_per_core, unique_ids=v1, wall_time=True)
    if len(trace.jobs) > MAX_RUN_JOBS:
        raise InputError(f"{path}: more than a run's limit of {MAX_RUN_JOBS:,} jobs; trim it")
    return replace(trace, jobs=tuple(with_gpu_requests(job, machines) for job in trace.jobs))


def read_record(directory: Path) -> RunRecord:
    """Read the `run.json` of a run's directory. Raises `JoulieError` if it cannot."""
    try:
        return msgspec.json.decode((directory / RECORD).read_bytes(), type=RunRecord)
    except (OSError, ValueError, RecursionError) as exc:
        raise JoulieError(f"{directory / RECORD} cannot be read: {exc}") from exc


class RunStore:
    """The runs directory. No name from a request leads outside it."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def directory(self, run_id: str) -> Path:
        """Return a run's directory."""
        return self._inside(self._root / run_id, run_id)

    def requested_trace(self, name: str) -> Path:
        """Return the path of a trace inside the runs directory, or raise `InputError`."""
        path = self._inside(self._root / name, name)
        for file in trace_files(path):
            if not self._inside(file, name).is_file():
                raise InputError(f"{quoted(name)} is no trace in SIM_RUNS_DIR; put one there")
        return path

    def check_unused(self, run_id: str) -> None:
        """Raise `RunConflict` if this id already has results."""
        if (self.directory(run_id) / RECORD).exists():
            raise RunConflict(f"run {quoted(run_id)} already has results; choose another id")

    def keep_trace(
        self, run_id: str, source: Path, jobs: Sequence[Job], options: RunOptions
    ) -> str:
        """See that the run's directory holds its trace, and give that file's digest."""
        own = self._inside(self.directory(run_id) / TRACE, run_id)
        if source.resolve() != own:
            lines = b"".join(jsonl_line(job, options.base_speed_per_core) for job in jobs)
            if own.exists() and not (own.is_file() and own.read_bytes() == lines):
                raise RunConflict(f"run {quoted(run_id)} has another {TRACE}; choose another id")
            own.parent.mkdir(parents=True, exist_ok=True)
            own.write_bytes(lines)
        return sha256_of(own)

    def make_current(self, record: RunRecord) -> None:
        """Save a new run's record, and mark it as the one to resume after a restart."""
        replace_file(self.directory(record.run_id) / RECORD, msgspec.json.encode(record))
        replace_file(self._root / _CURRENT, msgspec.json.encode(_CurrentRun(1, record.run_id)))

    def current(self) -> tuple[RunRecord, Path] | None:
        """Return the latest run and its trace. Raises `JoulieError` if either is damaged."""
        path = self._root / _CURRENT
        try:
            run_id = check_run_id(msgspec.json.decode(path.read_bytes(), type=_CurrentRun).run_id)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, RecursionError) as exc:
            raise JoulieError(f"{path} cannot be read: {exc}") from exc
        record = read_record(self.directory(run_id))
        trace = self.requested_trace(f"{run_id}/{TRACE}")
        if sha256_of(trace) != record.trace_sha256:
            raise JoulieError(f"{trace} has changed since its run began")
        return record, trace

    def _inside(self, path: Path, name: str) -> Path:
        try:
            resolved = path.resolve()
            if resolved.is_relative_to(self._root.resolve()):
                resolved.exists()  # raises if the name is too long
                return resolved
        except (OSError, ValueError, RuntimeError) as exc:
            raise InputError(f"{quoted(name)} is not a usable path") from exc
        raise InputError(f"{quoted(name)} leads outside SIM_RUNS_DIR; copy the trace into it")
