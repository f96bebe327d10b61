"""The `/debug` routes, and the files that keep their answers."""

import asyncio
from collections.abc import Callable
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from joulie.api.times import format_time
from joulie.sim.simulator import controls
from joulie.sim.simulator.debug_log import TIMESERIES_HEADER, DebugLog
from joulie.sim.simulator.files import SnapshotFile, open_plain
from joulie.sim.simulator.fleet import SimFleet
from joulie.sim.simulator.node import SimNode
from joulie.sim.simulator.routes import as_json
from joulie.sim.simulator.settings import DebugSettings

_VERSION = {"version": 1}


class DebugRoutes:
    """Serves the nodes, jobs, events and energy as JSON, and saves the same to files."""

    def __init__(
        self,
        fleet: SimFleet,
        debug_log: DebugLog,
        jobs: Callable[[], list[dict[str, Any]]],
        settings: DebugSettings,
    ) -> None:
        self._fleet, self._debug_log = fleet, debug_log
        self._settings = settings
        self._documents: dict[str, Callable[[], dict[str, Any]]] = {
            "nodes": lambda: _listing("nodes", self._nodes()),
            "jobs": lambda: _listing("jobs", jobs()),
            "events": lambda: _listing("events", list(debug_log.events)[-settings.events_served :]),
            "energy": self._energy,
        }

    def routes(self) -> list[web.RouteDef]:
        """Return the `/debug` routes.

        - `GET /debug/nodes`, `GET /debug/jobs` and `GET /debug/events` give `count` and a list of
          the nodes, the pods at work or the latest events.
        - `GET /debug/energy` gives `totalJoules` and `byNodeJoules` at the wall, as of the Unix
          time `at`. `namespaces`, `backgroundJoules` (the emulated nodes' `baseLoad`) and
          `idleJoules` divide up what was used since the simulator started.
        - `GET /debug/timeseries` gives `timeseries.csv`, which has a row for each physics tick.
        """
        routes = [web.get(f"/debug/{name}", _serving(d)) for name, d in self._documents.items()]
        return [*routes, web.get("/debug/timeseries", self._timeseries)]

    async def keep_files(self) -> None:
        """Write the debug files at each interval, and once more when cancelled.

        `SIM_DEBUG_PERSIST_DIR` receives `nodes.json`, `jobs.json`, `events.json` and `energy.json`,
        which are the answers of the `/debug` routes. `events.ndjson` and `timeseries.csv` grow
        across restarts. At 64 MiB, such a log is renamed to `NAME.1` in place of the one before.
        """
        if (directory := self._settings.directory) is None:
            return
        files = {name: SnapshotFile(directory / f"{name}.json") for name in self._documents}

        async def save() -> None:
            await self._debug_log.flush()
            for name, file in files.items():
                await file.save(msgspec.json.encode(self._documents[name]()))

        try:
            while True:
                await asyncio.sleep(self._settings.snapshot_interval)
                await save()
        finally:
            await save()

    def _nodes(self) -> list[dict[str, Any]]:
        nodes = sorted(self._fleet.nodes.values(), key=lambda node: node.emulated)
        return [_node_entry(node) for node in nodes]

    def _energy(self) -> dict[str, Any]:
        totals = self._fleet.totals
        return _VERSION | {
            "at": totals.time,
            "totalJoules": totals.joules,
            "idleJoules": totals.shares.idle,
            "backgroundJoules": totals.shares.background,
            "namespaces": totals.shares.namespaces,
            "byNodeJoules": totals.joules_by_node,
            "lastUpdated": format_time(totals.time),
        }

    async def _timeseries(self, _: web.Request) -> web.Response:
        if (series := self._debug_log.timeseries) is None:
            raise web.HTTPNotFound(text="SIM_DEBUG_PERSIST_DIR is empty, so no series is kept")
        await series.flush()

        def read() -> bytes:
            with open_plain(series.path, "rb") as file:
                return file.read()

        try:
            body = await asyncio.to_thread(read)
        except FileNotFoundError:
            body = TIMESERIES_HEADER
        except OSError as exc:
            raise web.HTTPServiceUnavailable(text=f"{series.path}: {exc.strerror}") from exc
        return web.Response(body=body, content_type="text/csv")


def _node_entry(node: SimNode) -> dict[str, Any]:
    machine, watts = node.hardware.machine, node.hardware.power.wall
    if node.emulated:
        return {"name": node.name, "emulated": True, "hostPowerWatts": watts}
    return {
        "name": node.name,
        "class": node.description.node_class,
        "cpuModel": machine.cpu_model,
        "sockets": machine.sockets,
        "gpuModel": machine.gpu_model,
        "gpus": machine.gpu_count,
        "hostPowerWatts": watts,
        "state": controls.state_of(node),
    }


def _listing(name: str, items: list[dict[str, Any]]) -> dict[str, Any]:
    return _VERSION | {"count": len(items), name: items}


def _serving(document: Callable[[], object]) -> Handler:
    async def serve(_: web.Request) -> web.Response:
        return as_json(document())

    return serve
