"""Serves as much of Redfish as it takes to find a server, and to switch it off and on."""

import hmac
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import BasicAuth, web

from joulie.api.errors import InputError
from joulie.kube.client import KubeClient
from joulie.service.http import listening
from joulie.service.lifecycle import in_background
from joulie.sim.simulator.bmc.node_status import report_nodes
from joulie.sim.simulator.bmc.settings import BmcSettings
from joulie.sim.simulator.debug_log import DebugLog
from joulie.sim.simulator.fleet import SimFleet
from joulie.sim.world.manifests import REDFISH_SYSTEMS as SYSTEMS
from joulie.sim.world.manifests import system_uuid
from joulie.sim.world.node import PhysicalNode
from joulie.sim.world.sleep import PowerState

_ROOT = "/redfish/v1"
_RESET = "Actions/ComputerSystem.Reset"
_LONGEST_BODY = 4096
# Each reset, and the state that has to pass before it can be taken.
_WAITS_FOR = {"On": PowerState.STOPPING, "GracefulShutdown": PowerState.BOOTING}


class _ResetRequest(msgspec.Struct, rename="pascal"):
    """The body of a `ComputerSystem.Reset` action."""

    reset_type: str


class SimulatedBmc:
    """One Redfish service, which has a system for each node of the fleet."""

    def __init__(
        self, settings: BmcSettings, password: str, fleet: SimFleet, debug_log: DebugLog
    ) -> None:
        self._settings, self._fleet, self._debug_log = settings, fleet, debug_log
        self._account = f"{settings.username}:{password}".encode()

    def app(self) -> web.Application:
        """Return the web application, which requires basic authentication."""
        app = web.Application(middlewares=[self._authenticate], client_max_size=_LONGEST_BODY)
        for end in ("", "/"):
            app.router.add_get(f"{_ROOT}{end}", self._root)
            app.router.add_get(f"{SYSTEMS}{end}", self._systems)
            app.router.add_get(f"{SYSTEMS}/{{node}}{end}", self._system)
        app.router.add_post(f"{SYSTEMS}/{{node}}/{_RESET}", self._reset)
        return app

    @web.middleware
    async def _authenticate(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        """The standard leaves the service root open."""
        given = b""
        with suppress(ValueError):
            stated = BasicAuth.decode(request.headers.get("Authorization", ""), "utf-8")
            given = f"{stated.login}:{stated.password}".encode()
        if request.path.rstrip("/") != _ROOT and not hmac.compare_digest(given, self._account):
            refusal = _error(web.HTTPUnauthorized, "NoValidSession", "wrong user name or password")
            refusal.headers["WWW-Authenticate"] = 'Basic realm="joulie-simulator"'
            raise refusal
        return await handler(request)

    async def _root(self, _: web.Request) -> web.Response:
        links = {"RedfishVersion": "1.6.0", "Systems": {"@odata.id": SYSTEMS}}
        kind = "ServiceRoot.v1_5_0.ServiceRoot"
        return _resource(_ROOT, kind, {"Id": "RootService", "Name": "Joulie simulator", **links})

    async def _systems(self, _: web.Request) -> web.Response:
        names = sorted(self._fleet.nodes)
        members = [{"@odata.id": f"{SYSTEMS}/{name}"} for name in names]
        body = {"Name": "Systems", "Members@odata.count": len(members), "Members": members}
        return _resource(SYSTEMS, "ComputerSystemCollection.ComputerSystemCollection", body)

    async def _system(self, request: web.Request) -> web.Response:
        name = request.match_info["node"]
        path = f"{SYSTEMS}/{name}"
        reset = {"target": f"{path}/{_RESET}", "ResetType@Redfish.AllowableValues": [*_WAITS_FOR]}
        body = {
            "Id": name,
            "Name": name,
            "UUID": system_uuid(name),
            "PowerState": self._server(name).power_state.value,
            "Actions": {"#ComputerSystem.Reset": reset},
        }
        return _resource(path, "ComputerSystem.v1_5_0.ComputerSystem", body)

    async def _reset(self, request: web.Request) -> web.Response:
        try:
            wanted = msgspec.json.decode(await request.read(), type=_ResetRequest).reset_type
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as exc:
            raise _error(web.HTTPBadRequest, "MalformedJSON", str(exc)) from exc
        server = self._server(name := request.match_info["node"])
        if wanted not in _WAITS_FOR:
            message = f"ResetType must be {' or '.join(_WAITS_FOR)}"
            raise _error(web.HTTPBadRequest, "ActionParameterNotSupported", message)
        if (before := server.power_state) is _WAITS_FOR[wanted]:
            raise _error(web.HTTPConflict, "ResourceInUse", f"it is {before.value}; try later")
        if wanted == "On":
            server.power_on(self._settings.boot_time)
        else:
            server.shut_down(self._settings.shutdown_time)
        self._debug_log.add_event("reset", name, {"resetType": wanted, "powerState": before.value})
        return web.Response(status=204)

    def _server(self, name: str) -> PhysicalNode:
        if server := self._fleet.hardware(name):
            return server
        raise _error(web.HTTPNotFound, "ResourceMissingAtURI", "no such node is simulated")


@asynccontextmanager
async def serve_bmcs(
    settings: BmcSettings, fleet: SimFleet, debug_log: DebugLog, client: KubeClient | None
) -> AsyncIterator[None]:
    """Serve Redfish and report the Nodes' state during the block, if an address is set."""
    if settings.address is None:
        yield
        return
    assert settings.password_file
    app = SimulatedBmc(settings, _password(settings.password_file), fleet, debug_log).app()
    async with (
        listening(app, settings.address, "SIM_REDFISH_ADDR", _tls(settings)),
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


def _tls(settings: BmcSettings) -> ssl.SSLContext:
    assert settings.cert_file
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(settings.cert_file, settings.key_file, password="")
    except OSError as exc:
        raise InputError(
            "SIM_REDFISH_TLS_CERT_FILE and SIM_REDFISH_TLS_KEY_FILE must name a PEM certificate "
            f"and its unencrypted key: {exc.strerror}"
        ) from exc
    return context


def _resource(path: str, kind: str, body: dict[str, Any]) -> web.Response:
    return web.json_response({"@odata.id": path, "@odata.type": f"#{kind}", **body})


def _error(kind: type[web.HTTPException], code: str, message: str) -> web.HTTPException:
    body = msgspec.json.encode({"error": {"code": f"Base.1.0.{code}", "message": message}})
    return kind(text=body.decode(), content_type="application/json")
