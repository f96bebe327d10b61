"""The output directory. Files are made aside and renamed into place, so none is seen half done."""

import csv
import math
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from joulie.api.errors import InputError, JoulieError
from joulie.api.text import printable, spreadsheet_safe
from joulie.sim.replay.helm import is_users_file
from joulie.sim.replay.measures import RunResult, RunSummary
from joulie.sim.world.jobs import Job
from joulie.sim.world.machines import Machine

JOBS, TIMESERIES, REPORT, SUMMARY = "jobs.csv", "timeseries.csv", "report.html", "summary.json"
REPLICAS = "replicas.csv"
FILES = (JOBS, REPLICAS, TIMESERIES, REPORT, SUMMARY)  # in the order that they appear
VALUES = "values.yaml"  # not written by every replay, and never in place of the user's own

_HEADERS = {
    JOBS: "policy,seed,job,class,node,submit_s,start_s,end_s,ideal_s,released_s,paused_s\n",
    REPLICAS: "policy,seed,service,replica,class,node,submit_s,start_s,ready_s,end_s\n",
}
"""The tables have these columns, where a time is in seconds and what never happened is empty.

- `jobs.csv` has a row for each job in each run: `policy`, `seed`, `job`, `class`, `node`,
  `submit_s`, `start_s`, `end_s`, `ideal_s` (its run time on that node without limits), `released_s`
  (when a held job was let go) and `paused_s` (for how long it was suspended).
- `replicas.csv` has a row for each pod of a service: `policy`, `seed`, `service`, `replica`,
  `class`, `node`, `submit_s`, `start_s`, `ready_s` and `end_s`.
- `timeseries.csv` has `policy`, `seed`, `time_s`, and as `it_power_w` and `facility_power_w` the
  mean power over the interval that ends then.
"""
_TIMESERIES_HEADER = "policy,seed,time_s,it_power_w,facility_power_w\n"


@dataclass(frozen=True)
class Staging:
    """A scratch directory inside the output directory."""

    path: Path

    def stage_jobs(self, result: RunResult, jobs: Sequence[Job], fleet: Sequence[Machine]) -> None:
        """Write one run's rows of its pods. Workers do this, so no process holds all the rows."""
        nodes = [_cell(machine.name) for machine in fleet]
        tables = {JOBS: _job_rows(result, jobs, nodes), REPLICAS: _replica_rows(result, nodes)}
        for name, rows in tables.items():
            part = self._part(name, result.policy, result.seed)
            with part.open("w", encoding="utf-8", newline="") as file:
                writer = csv.writer(file, lineterminator="\n")
                writer.writerows((result.policy, result.seed, *row) for row in rows)

    def publish_values(self, values: str | None) -> bool:
        """Replace an earlier replay's `values.yaml` with these, or remove it if there are none.

        Returns false, and changes nothing, if the name is taken by a file of the user's own.
        """
        staged, target = self.path / VALUES, self.path.parent / VALUES
        if is_users_file(target):
            return False
        if values is None:
            target.unlink(missing_ok=True)
        else:
            staged.write_text(values, "utf-8")
            staged.replace(target)
        return True

    def publish(self, runs: Sequence[RunSummary], summary: str, report: str) -> None:
        """Put the tables, the report and the summary together, and move them into place."""
        for name, header in _HEADERS.items():
            with (self.path / name).open("wb") as file:
                file.write(header.encode())
                for run in runs:
                    part = self._part(name, run.policy, run.seed)
                    with part.open("rb") as rows:
                        shutil.copyfileobj(rows, file)
                    part.unlink()
        with (self.path / TIMESERIES).open("w", encoding="utf-8") as text:
            text.write(_TIMESERIES_HEADER)
            for run in runs:
                for row in zip(run.time_s, run.it_power_w, run.facility_power_w, strict=True):
                    text.write(f"{run.policy},{run.seed},{','.join(map(_figure, row))}\n")
        (self.path / REPORT).write_text(report, "utf-8")
        (self.path / SUMMARY).write_text(summary, "utf-8")
        for name in FILES:
            (self.path / name).replace(self.path.parent / name)

    def _part(self, table: str, policy: str, seed: int) -> Path:
        return self.path / f"{policy}-{seed}-{table}"


@contextmanager
def staging_in(out: Path, inputs: Iterable[Path]) -> Iterator[Staging]:
    """Provide a scratch directory in `out`, having checked that `out` can take the files."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        _check_targets(out, [path for path in inputs if path.exists()])
        scratch = tempfile.TemporaryDirectory(prefix=".joulie-", dir=out)
    except OSError as exc:
        problem = "it is a file" if isinstance(exc, FileExistsError) else exc.strerror
        raise InputError(f"--out {out}: {problem}; name a directory that you can write") from exc
    with scratch as path:
        try:
            yield Staging(Path(path))
        except OSError as exc:
            raise JoulieError(f"the results could not be written to {out}: {exc}") from exc


def _check_targets(out: Path, inputs: Sequence[Path]) -> None:
    for target in (out / name for name in FILES):
        if target.is_dir():
            raise InputError(f"--out {out}: {target.name} is a directory; move it, or name another")
        if target.exists() and any(map(target.samefile, inputs)):
            raise InputError(f"--out {out} would replace the input {target.name}; name another")


def _job_rows(result: RunResult, jobs: Sequence[Job], nodes: Sequence[str]) -> Iterator[list[str]]:
    columns = (result.node, result.start_s, result.end_s, result.ideal_s)
    rows = zip(jobs, *(c.tolist() for c in columns), strict=True)
    for index, (job, node, *times) in enumerate(rows):
        names = (_cell(job.name), job.workload_class, nodes[node] if node >= 0 else "")
        times = [job.submit_s, *(times if node >= 0 else [math.nan] * 3)]
        times.append(result.held[index].released_s if index in result.held else math.nan)
        yield [*names, *map(_figure, (*times, result.paused_s.get(index, math.nan)))]


def _replica_rows(result: RunResult, nodes: Sequence[str]) -> Iterator[list[str]]:
    for running in result.services:
        template = running.service.pod
        service, name = _cell(template.owner or template.name), _cell(template.name)
        for pod in running.history:
            node = nodes[result.node_of_row[pod.row]] if pod.row >= 0 else ""
            times = map(_figure, (pod.created_s, pod.bound_s, pod.ready_s, pod.deleted_s))
            yield [service, f"{name}-{pod.number}", template.workload_class, node, *times]


def _cell(name: str) -> str:
    return spreadsheet_safe(printable(name))


def _figure(value: float) -> str:
    return f"{value:.3f}" if math.isfinite(value) else ""
