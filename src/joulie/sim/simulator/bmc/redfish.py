"""Serves as much of Redfish as it takes to find a server, read its power and switch it."""

import itertools
import math
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web

from joulie.api.errors import InputError
from joulie.api.units import Seconds
from joulie.kube.client import KubeClient
from joulie.service.clock import Clock
from joulie.service.http import listening
from joulie.service.lifecycle import in_background
from joulie.sim.simulator.bmc.access import ROOT, AccessControl, error, server_tls
from joulie.sim.simulator.bmc.node_status import report_nodes
from joulie.sim.simulator.bmc.quirks import Quirk
from joulie.sim.simulator.bmc.settings import BmcSettings
from joulie.sim.simulator.debug_log import DebugLog
from joulie.sim.simulator.fleet import SimFleet
from joulie.sim.world.manifests import REDFISH_SYSTEMS as SYSTEMS
from joulie.sim.world.manifests import system_uuid
from joulie.sim.world.node import PhysicalNode
from joulie.sim.world.sleep import PowerState

_RESET = "Actions/ComputerSystem.Reset"
_RESET_INFO = "ResetActionInfo"
_CHASSIS = f"{ROOT}/Chassis"
# A BMC says On once the power is, long before the machine has booted.
_POWERING_ON: Seconds = 2.0
_ODD_POWER_STATES: tuple[dict[str, str | None], ...] = (
    *({"PowerState": odd} for odd in ("Unknown", "Reset", None, "PoweringOn", "PoweringOff")),
    {},
)
_UNSET_UUID = "03000200-0400-0500-0006-000700080009"
_LONGEST_BODY = 4096
# Each reset, and the state that has to pass before it can be taken.
_WAITS_FOR = {"On": PowerState.STOPPING, "GracefulShutdown": PowerState.BOOTING}


class _ResetRequest(msgspec.Struct, rename="pascal"):
    """The body of a `ComputerSystem.Reset` action."""

    reset_type: str


class SimulatedBmc:
    """One Redfish service, which has a system for each node of the fleet."""

    def __init__(
        self,
        settings: BmcSettings,
        password: str,
        fleet: SimFleet,
        debug_log: DebugLog,
        clock: Clock,
    ) -> None:
        self._settings, self._fleet, self._debug_log = settings, fleet, debug_log
        self._access = AccessControl(settings, password, clock.monotonic)
        is_old = Quirk.OLD_POWER_RESOURCE in settings.quirks
        self._power_resource = "Power" if is_old else "EnvironmentMetrics"
        self._powered_on_at: dict[str, Seconds] = {}
        self._reads: dict[str, Iterator[int]] = defaultdict(itertools.count)

    def app(self) -> web.Application:
        """Return the web application, which requires basic authentication.

        These routes follow `/redfish/v1`. An error gives its cause in `@Message.ExtendedInfo`.

        - `GET /` gives the service root, without authentication.
        - `GET /Systems` lists the nodes, and `GET /Systems/{node}` gives `UUID` and `PowerState`.
        - `GET /Systems/{node}/ResetActionInfo` lists the reset types.
        - `POST /Systems/{node}/Actions/ComputerSystem.Reset` takes the `ResetType`
          `GracefulShutdown` or `On`. It answers 409 while the opposite change is under way.
        - `GET /Chassis/{node}` links to `/Chassis/{node}/EnvironmentMetrics`, whose `PowerWatts` is
          the node's draw at the wall.
        """
        app = web.Application(middlewares=[self._access.check], client_max_size=_LONGEST_BODY)
        for end in ("", "/"):
            app.router.add_get(f"{ROOT}{end}", self._root)
            app.router.add_get(f"{SYSTEMS}{end}", self._systems)
            app.router.add_get(f"{SYSTEMS}/{{node}}{end}", self._system)
            app.router.add_get(f"{SYSTEMS}/{{node}}/{_RESET_INFO}{end}", self._reset_info)
            app.router.add_post(f"{SYSTEMS}/{{node}}/{_RESET}{end}", self._reset)
            app.router.add_get(f"{_CHASSIS}/{{node}}{end}", self._chassis)
            app.router.add_get(f"{_CHASSIS}/{{node}}/{self._power_resource}{end}", self._power)
        return app

    async def _root(self, _: web.Request) -> web.Response:
        links = {"RedfishVersion": "1.6.0", "Systems": {"@odata.id": SYSTEMS}}
        kind = "ServiceRoot.v1_5_0.ServiceRoot"
        return _resource(ROOT, kind, {"Id": "RootService", "Name": "Joulie simulator", **links})

    async def _systems(self, _: web.Request) -> web.Response:
        names = sorted(self._fleet.nodes)
        members = [{"@odata.id": f"{SYSTEMS}/{name}"} for name in names]
        body = {"Name": "Systems", "Members@odata.count": len(members), "Members": members}
        return _resource(SYSTEMS, "ComputerSystemCollection.ComputerSystemCollection", body)

    async def _system(self, request: web.Request) -> web.Response:
        name, quirks = request.match_info["node"], self._settings.quirks
        path, end = f"{SYSTEMS}/{name}", "/" * (Quirk.FINAL_SLASH in quirks)
        reset: dict[str, object] = {"target": f"{path}/{_RESET}{end}"}
        if Quirk.ACTION_INFO in quirks:
            reset["@Redfish.ActionInfo"] = f"{path}/{_RESET_INFO}"
        else:
            reset["ResetType@Redfish.AllowableValues"] = self._reset_types()
        body = {
            "Id": name,
            "Name": name,
            "UUID": self._uuid(name),
            **self._power_state(name),
            "Actions": {"#ComputerSystem.Reset": reset},
            "Links": {"Chassis": [{"@odata.id": f"{_CHASSIS}/{name}"}]},
        }
        return _resource(path, "ComputerSystem.v1_5_0.ComputerSystem", body)

    async def _chassis(self, request: web.Request) -> web.Response:
        self._server(name := request.match_info["node"])
        body = {
            "Id": name,
            "Name": name,
            "ChassisType": "RackMount",
            self._power_resource: {"@odata.id": f"{_CHASSIS}/{name}/{self._power_resource}"},
            "Links": {"ComputerSystems": [{"@odata.id": f"{SYSTEMS}/{name}"}]},
        }
        return _resource(f"{_CHASSIS}/{name}", "Chassis.v1_15_0.Chassis", body)

    async def _power(self, request: web.Request) -> web.Response:
        watts, kind = (
            round(self._server(request.match_info["node"]).power.wall),
            self._power_resource,
        )
        reading: dict[str, object] = {"PowerWatts": {"Reading": watts}}
        if kind == "Power":
            reading = {"PowerControl": [{"MemberId": "0", "PowerConsumedWatts": watts}]}
        body = {"Id": kind, "Name": kind, **reading}
        return _resource(request.path, f"{kind}.v1_0_0.{kind}", body)

    async def _reset_info(self, request: web.Request) -> web.Response:
        self._server(request.match_info["node"])
        parameter = {"Name": "ResetType", "Required": True, "AllowableValues": self._reset_types()}
        body = {"Id": _RESET_INFO, "Name": "Reset Action Info", "Parameters": [parameter]}
        return _resource(request.path, "ActionInfo.v1_1_0.ActionInfo", body)

    async def _reset(self, request: web.Request) -> web.Response:
        try:
            wanted = msgspec.json.decode(await request.read(), type=_ResetRequest).reset_type
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as exc:
            raise error(web.HTTPBadRequest, "MalformedJSON", str(exc)) from exc
        server = self._server(name := request.match_info["node"])
        if wanted not in self._reset_types():
            message = f"ResetType must be {' or '.join(self._reset_types())}"
            raise error(web.HTTPBadRequest, "ActionParameterNotSupported", message)
        if (before := server.power_state) is _WAITS_FOR[wanted]:
            raise error(web.HTTPConflict, "ResourceInUse", f"it is {before.value}; try later")
        if wanted == "On":
            server.power_on(self._settings.boot_time)
            if before is PowerState.OFF:
                self._powered_on_at[name] = server.now
        elif Quirk.IGNORED_SHUTDOWN not in self._settings.quirks:
            server.shut_down(self._settings.shutdown_time)
        self._debug_log.add_event("reset", name, {"resetType": wanted, "powerState": before.value})
        return web.Response(status=204)

    def _reset_types(self) -> list[str]:
        return ["On"] if Quirk.NO_GRACEFUL_SHUTDOWN in self._settings.quirks else [*_WAITS_FOR]

    def _uuid(self, name: str) -> str:
        quirks = self._settings.quirks
        stated = uuid.UUID(_UNSET_UUID if Quirk.NO_UUID in quirks else system_uuid(name))
        return str(uuid.UUID(bytes_le=stated.bytes) if Quirk.SWAPPED_UUID in quirks else stated)

    def _power_state(self, name: str) -> dict[str, str | None]:
        """The system's `PowerState` as a member of its document, which may lack it."""
        server, quirks = self._server(name), self._settings.quirks
        state = server.power_state
        if Quirk.NO_POWER_STATE in quirks:
            return {}
        if Quirk.ODD_POWER_STATE in quirks and state is PowerState.OFF:
            turn, odd = divmod(next(self._reads[name]), 2)
            if odd:
                return _ODD_POWER_STATES[turn % len(_ODD_POWER_STATES)]
        powered_for = server.now - self._powered_on_at.get(name, -math.inf)
        if state is PowerState.BOOTING and powered_for >= _POWERING_ON:
            state = PowerState.ON
        return {"PowerState": state.value}

    def _server(self, name: str) -> PhysicalNode:
        if server := self._fleet.hardware(name):
            return server
        raise error(web.HTTPNotFound, "ResourceMissingAtURI", "no such node is simulated")


@asynccontextmanager
async def serve_bmcs(
    settings: BmcSettings, fleet: SimFleet, debug_log: DebugLog, client: KubeClient | None
) -> AsyncIterator[None]:
    """Serve Redfish and report the Nodes' state during the block, if an address is set."""
    if settings.address is None:
        yield
        return
    assert settings.password_file
    app = SimulatedBmc(settings, _password(settings.password_file), fleet, debug_log, Clock()).app()
    async with (
        listening(app, settings.address, "SIM_REDFISH_ADDR", server_tls(settings)),
        in_background(*([report_nodes(client, fleet)] if client else [])),
    ):
        yield


def _password(path: Path) -> str:
    try:
        password = path.read_text("utf-8-sig").rstrip("\r\n")
    except (OSError, UnicodeError) as exc:
        raise InputError(f"SIM_REDFISH_PASSWORD_FILE: cannot read it as text: {exc}") from exc
    if not password:
        raise InputError(f"SIM_REDFISH_PASSWORD_FILE: {path} is empty; write a password in it")
    return password


def _resource(path: str, kind: str, body: dict[str, Any]) -> web.Response:
    return web.json_response({"@odata.id": path, "@odata.type": f"#{kind}", **body})
