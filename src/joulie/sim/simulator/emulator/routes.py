"""The routes that only emulate mode has: the whole snapshot, and faults on demand."""

import math
from typing import Any

import msgspec
from aiohttp import web

from joulie.api.errors import InputError
from joulie.api.times import format_time
from joulie.sim.simulator.emulator.emulator import Emulator
from joulie.sim.simulator.emulator.faults import ScheduledFault
from joulie.sim.simulator.routes import as_json
from joulie.sim.world.profiles.cluster import check_fault
from joulie.sim.world.profiles.spec_schema import FaultSpec
from joulie.sim.world.validation import Problems, validate

MAX_FAULTS = 1000


class EmulatorRoutes:
    """Serves the emulator's snapshot, and lists, adds and ends its faults."""

    def __init__(self, emulator: Emulator) -> None:
        self._emulator = emulator

    def routes(self) -> list[web.RouteDef]:
        """Return `/debug/emulate` and the routes under `/sim/v1/faults`.

        - `GET /debug/emulate` gives the snapshot of all emulated nodes.
        - `GET /sim/v1/faults` lists the faults that are due or under way.
        - `POST /sim/v1/faults` takes a fault as a cluster spec states it, and gives it back with
          its `id`. At most 1,000 are held, and a restart forgets them.
        - `DELETE /sim/v1/faults/{id}` ends one.
        """
        return [
            web.get("/debug/emulate", self._snapshot),
            web.get("/sim/v1/faults", self._list_faults),
            web.post("/sim/v1/faults", self._add_fault),
            web.delete("/sim/v1/faults/{id:[0-9]{1,12}}", self._end_fault),
        ]

    async def _snapshot(self, _: web.Request) -> web.Response:
        if self._emulator.snapshot is None:
            return as_json({"error": "the first tick is still to come"}, 503)
        return as_json(self._emulator.snapshot)

    async def _list_faults(self, _: web.Request) -> web.Response:
        faults = [_shown(entry) for entry in self._emulator.faults.entries.values()]
        return as_json({"count": len(faults), "faults": faults})

    async def _add_fault(self, request: web.Request) -> web.Response:
        emulator, problems = self._emulator, Problems("fault")
        try:
            fault = validate(msgspec.json.decode(await request.read()), FaultSpec, problems)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as exc:
            return as_json({"error": f"not valid JSON: {exc}"}, 400)
        except InputError as exc:
            return as_json({"error": str(exc)}, 400)
        check_fault(fault, emulator.cluster, "", problems)
        if problems:
            return as_json({"error": "\n".join(problems.lines())}, 400)
        if len(emulator.faults.entries) >= MAX_FAULTS:
            return as_json({"error": f"{MAX_FAULTS:,} faults are set; delete some"}, 409)
        return as_json(_shown(emulator.faults.add(fault, emulator.clock())), 201)

    async def _end_fault(self, request: web.Request) -> web.Response:
        faults = self._emulator.faults
        if (entry := faults.entries.get(int(request.match_info["id"]))) is None:
            return as_json({"error": "no such fault; it may have ended"}, 404)
        faults.cancel(entry)
        return web.Response(status=204)


def _shown(entry: ScheduledFault) -> dict[str, Any]:
    return {
        "id": entry.id,
        **msgspec.to_builtins(entry.fault),
        "active": entry.active,
        "startsAt": format_time(entry.start_s),
        "endsAt": format_time(entry.end_s) if math.isfinite(entry.end_s) else None,
    }
