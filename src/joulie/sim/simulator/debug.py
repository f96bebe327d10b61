"""The `/debug` routes, and the files that keep their answers."""

import asyncio
from collections.abc import Callable
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from joulie.api.times import format_time
from joulie.sim.simulator import controls
from joulie.sim.simulator.files import SnapshotFile, open_plain
from joulie.sim.simulator.journal import TIMESERIES_HEADER
from joulie.sim.simulator.routes import as_json
from joulie.sim.simulator.settings import DebugSettings
from joulie.sim.simulator.site import Site

_VERSION = {"version": 1}


class Debug:
    def __init__(
        self, site: Site, jobs: Callable[[], list[dict[str, Any]]], settings: DebugSettings
    ) -> None:
        self._site = site
        self._settings = settings
        self._documents: dict[str, Callable[[], dict[str, Any]]] = {
            "nodes": lambda: _listing("nodes", self._nodes()),
            "jobs": lambda: _listing("jobs", jobs()),
            "events": lambda: _listing(
                "events", list(site.journal.events)[-settings.events_served :]
            ),
            "energy": self._energy,
        }

    def table(self) -> list[web.RouteDef]:
        routes = [web.get(f"/debug/{name}", _serving(d)) for name, d in self._documents.items()]
        return [*routes, web.get("/debug/timeseries", self._timeseries)]

    async def keep_files(self) -> None:
        if (directory := self._settings.directory) is None:
            return
        files = {name: SnapshotFile(directory / f"{name}.json") for name in self._documents}

        async def save() -> None:
            await self._site.journal.flush()
            for name, file in files.items():
                await file.save(msgspec.json.encode(self._documents[name]()))

        try:
            while True:
                await asyncio.sleep(self._settings.snapshot_interval)
                await save()
        finally:
            await save()

    def _nodes(self) -> list[dict[str, Any]]:
        modelled = [
            {
                "name": name,
                "class": node.description.node_class,
                "cpuModel": node.hardware.machine.cpu_model,
                "sockets": node.hardware.machine.sockets,
                "gpuModel": node.hardware.machine.gpu_model,
                "gpus": node.hardware.machine.gpu_count,
                "hostPowerWatts": node.hardware.power.wall,
                "state": controls.state_of(node),
            }
            for name, node in self._site.fleet.nodes.items()
        ]
        return modelled + [
            {"name": name, "emulated": True, "hostPowerWatts": node.host.power_w}
            for name, node in self._site.emulated.items()
        ]

    def _energy(self) -> dict[str, Any]:
        totals = self._site.totals
        return _VERSION | {
            "totalJoules": totals.joules,
            "byNodeJoules": totals.joules_by_node,
            "lastUpdated": format_time(totals.time),
        }

    async def _timeseries(self, _: web.Request) -> web.Response:
        if (series := self._site.journal.timeseries) is None:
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


def _listing(name: str, items: list[dict[str, Any]]) -> dict[str, Any]:
    return _VERSION | {"count": len(items), name: items}


def _serving(document: Callable[[], object]) -> Handler:
    async def serve(_: web.Request) -> web.Response:
        return as_json(document())

    return serve
