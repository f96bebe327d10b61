"""Serves the Run API, which starts a run, tells its status and finishes it."""

import re
from typing import Any

import msgspec
from aiohttp import web

from joulie.api.errors import InputError, JoulieError
from joulie.api.text import quoted
from joulie.config.settings import boolean
from joulie.sim.simulator.runs.manager import RunManager, new_run_id
from joulie.sim.simulator.runs.options import RunOverrides, check_run_id
from joulie.sim.simulator.runs.run import WorkloadRun
from joulie.sim.simulator.runs.store import TRACE, RunConflict, RunStore
from joulie.sim.world.inputs.documents import Strict, convert, decode_json

RUNS = "/sim/v1/runs"


class RunRequest(Strict, frozen=True):
    """The body of a request to start a run."""

    run_id: str | None = None
    """Up to 128 bytes, without a slash or a leading dot. The default is `run-<UTC time>`."""
    trace: str | None = None
    """A file or directory inside `SIM_RUNS_DIR`, by default `<runId>/trace.jsonl`."""
    cluster_name: str | None = None
    """If given, it must be the name of the emulated cluster."""
    options: RunOverrides | None = None
    """Settings for this run alone."""


class RunRoutes:
    """The handlers of the Run API."""

    def __init__(self, runs: RunManager, *, watching: bool) -> None:
        self._runs, self._watching = runs, watching

    def routes(self) -> list[web.RouteDef]:
        """Return the routes under `/sim/v1/runs`.

        - `POST /sim/v1/runs` starts a run, and answers 201 with `runId`, `jobs`, `groups` and
          `startedAt`. A bad trace gives 400 with `error` and `line`. It answers 409 if a run is
          active or the id has results, and 412 without the model `v1` or without a cluster.
        - `GET /sim/v1/runs/current` gives `runId`, `phase` (`running`, `finished` or `aborted`),
          `startedAt`, `elapsedSeconds`, `allSubmitted`, `runStalled`, `jobs` by state, and
          `energy`.
        - `POST /sim/v1/runs/current/finish` ends the run, and gives the same once its files are
          written. Jobs that are left become `incomplete`. `?cleanup=true` also deletes the run's
          objects.
        """
        return [
            web.post(RUNS, self._start),
            web.get(f"{RUNS}/current", self._status),
            web.post(f"{RUNS}/current/finish", self._finish),
        ]

    async def _start(self, request: web.Request) -> web.Response:
        store = self._check_mode()
        try:
            text = (await request.read()).decode("utf-8-sig", errors="replace")
            asked = convert(decode_json(text, dict, "request"), RunRequest, "request")
            run = await self._start_run(asked, store)
        except RunConflict as exc:
            raise _refusal(web.HTTPConflict, str(exc)) from exc
        except InputError as exc:
            line = re.search(r", line ([0-9]+)\b", str(exc))
            raise _refusal(web.HTTPBadRequest, str(exc), line=line and int(line[1])) from exc
        except JoulieError as exc:
            raise _refusal(web.HTTPInternalServerError, str(exc)) from exc
        record = run.record
        sizes = {"jobs": len(record.jobs), "groups": len(run.groups)}
        return web.json_response(
            {"runId": record.run_id, **sizes, "startedAt": record.started_at}, status=201
        )

    async def _start_run(self, asked: RunRequest, store: RunStore) -> WorkloadRun:
        runs = self._runs
        try:
            run_id = check_run_id(asked.run_id or new_run_id())
        except ValueError as exc:
            raise InputError(f"runId: {exc}") from exc
        if runs.cluster and asked.cluster_name not in (None, "", runs.cluster):
            raise InputError(f"clusterName: this simulator emulates {quoted(runs.cluster)}")
        changes = (asked.options or RunOverrides()).changes("options.")
        options = msgspec.structs.replace(runs.options, **changes)
        runs.check_free(run_id)
        trace = store.requested_trace(asked.trace or f"{run_id}/{TRACE}")
        return await runs.start(run_id, trace, options)

    async def _status(self, _: web.Request) -> web.Response:
        return web.json_response(_status_of(self._current()))

    async def _finish(self, request: web.Request) -> web.Response:
        run = self._current()
        try:
            clean_up = boolean(request.query.get("cleanup", "false"))
        except ValueError as exc:
            raise _refusal(web.HTTPBadRequest, f"cleanup: {exc}") from exc
        await self._runs.finish(run, clean_up=clean_up)
        return web.json_response(_status_of(run))

    def _current(self) -> WorkloadRun:
        self._check_mode()
        if self._runs.run is None:
            raise _refusal(web.HTTPNotFound, "no run has been started")
        return self._runs.run

    def _check_mode(self) -> RunStore:
        runs = self._runs
        if not (runs.v1 and runs.store and self._watching):
            problem = "the Run API needs SIM_WORKLOAD_MODEL=v1 and SIM_K8S_POD_WATCH=true"
            raise _refusal(web.HTTPPreconditionFailed, problem)
        if not runs.ready:
            raise _refusal(web.HTTPServiceUnavailable, "the cluster is still being read")
        return runs.store


def _status_of(run: WorkloadRun) -> dict[str, Any]:
    record = run.record
    return {
        "runId": record.run_id,
        "phase": record.phase,
        "startedAt": record.started_at,
        "elapsedSeconds": record.elapsed_seconds,
        "allSubmitted": run.all_submitted,
        "runStalled": record.stalled,
        "jobs": record.job_counts(),
        "energy": record.energy(),
    }


def _refusal(kind: type[web.HTTPException], error: str, **details: object) -> web.HTTPException:
    body = msgspec.json.encode({"error": error, **details}).decode()
    return kind(text=body, content_type="application/json")
