"""Serves telemetry and takes controls for the simulated nodes."""

import logging

import msgspec
from aiohttp import web

from joulie.sim.simulator import controls, readings
from joulie.sim.simulator.clock import wall_time
from joulie.sim.simulator.debug_log import DebugLog
from joulie.sim.simulator.emulator.snapshot import NodeSnapshot
from joulie.sim.simulator.export.service import SnapshotExport
from joulie.sim.simulator.facility import FacilityTotals
from joulie.sim.simulator.fleet import SimFleet
from joulie.sim.simulator.metrics import Metrics
from joulie.sim.simulator.node import SimNode

log = logging.getLogger(__name__)

_NODE = "{node:[^/]*}"


class NodeRoutes:
    """Serves each node's telemetry and state, and takes controls for the label-based ones."""

    def __init__(
        self, fleet: SimFleet, debug_log: DebugLog, metrics: Metrics, export: SnapshotExport | None
    ) -> None:
        self._fleet, self._debug_log, self._metrics = fleet, debug_log, metrics
        self._export = export  # in emulate mode
        self._warned_of_legacy = False

    def routes(self) -> list[web.RouteDef]:
        """Return the routes. Outside emulate mode they include the facility's query route.

        - `GET /telemetry/{node}` and `GET /otlp/telemetry/{node}` give OTLP JSON with `hw.power`
          for the CPUs and each GPU, and `hw.host.power`. The deprecated `?format=legacy` gives the
          form with `packagePowerWatts` and temperatures.
        - `GET /state/{node}` gives the limits in force, the load and the last control, or an
          emulated node's `snapshot`.
        - `POST /control/{node}` takes an `action` and its value. It gives `ok`, `result`
          (`applied`, `blocked` or `error`), `message`, `simulatedPackagePowerWatts` and `state`. It
          answers 409 for an emulated node, and 503 for one that is not up.
        - `GET /api/v1/query` gives the outdoor temperature, IT power, cooling power or PUE in
          Prometheus's format, chosen by the words of `?query=`. Emulate mode lacks it.
        """
        routes = [
            web.get(f"/telemetry/{_NODE}", self._telemetry),
            web.get(f"/otlp/telemetry/{_NODE}", self._telemetry),
            web.get(f"/state/{_NODE}", self._state),
            web.post(f"/control/{_NODE}", self._control),
        ]
        return routes if self._export else [*routes, web.get("/api/v1/query", self._query)]

    def _node(self, name: str) -> SimNode:
        if not name:
            raise web.HTTPBadRequest(text="the path must end in a node's name")
        if node := self._fleet.nodes.get(name):
            return node
        raise web.HTTPNotFound(text="no such node is modelled; check SIM_NODE_SELECTOR")

    async def _telemetry(self, request: web.Request) -> web.Response:
        name, layout = request.match_info["node"], request.query.get("format") or "otlp"
        if layout not in ("otlp", "legacy"):
            raise web.HTTPBadRequest(text="format must be otlp or legacy")
        if layout == "legacy" and not self._warned_of_legacy:
            self._warned_of_legacy = True
            log.warning("format=legacy is deprecated; read the OTLP document instead")
        node = self._node(name)
        if not node.emulated:
            document = readings.legacy_document if layout == "legacy" else readings.otlp_document
            return as_json(document(node))
        own, export = _snapshot_of(node), self._export
        assert export
        assert export.snapshot
        if layout == "legacy":
            return as_json(readings.emulated_legacy_document(own, export.snapshot.time))
        return as_json(export.node_document(own))

    async def _state(self, request: web.Request) -> web.Response:
        node = self._node(request.match_info["node"])
        if node.emulated:
            return as_json({"node": node.name, "emulated": True, "snapshot": _snapshot_of(node)})
        return as_json({"node": node.name, "state": controls.state_of(node)})

    async def _control(self, request: web.Request) -> web.Response:
        name = request.match_info["node"]
        if (known := self._fleet.nodes.get(name)) and known.emulated:
            raise web.HTTPConflict(text="this node is emulated; write its limits to its files")
        try:
            control = msgspec.json.decode(await request.read(), type=controls.ControlRequest)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as exc:
            raise web.HTTPBadRequest(text=f"not a control request: {exc}") from exc
        node = self._node(name)
        if not node.hardware.is_up:
            raise web.HTTPServiceUnavailable(text="the node is off, or on its way")
        outcome = controls.apply(node, control, wall_time())
        self._metrics.controls.labels(name, node.last_action).inc()
        self._metrics.control_results.labels(name, node.last_action, outcome.result).inc()
        asked = msgspec.to_builtins(control) | {"action": node.last_action}
        self._debug_log.add_event("control", name, asked | outcome._asdict())
        return as_json(
            {
                "ok": outcome.result == "applied",
                "node": name,
                **outcome._asdict(),
                "simulatedPackagePowerWatts": node.hardware.power.processors,
                "state": controls.state_of(node),
            }
        )

    async def _query(self, request: web.Request) -> web.Response:
        """Enough of Prometheus's API for the controller's facility inputs."""
        if not (query := request.query.get("query", "").strip()):
            raise web.HTTPBadRequest(text="the query parameter is missing")
        totals = self._fleet.totals
        figure = _facility_figure(query, totals)
        samples = [] if figure is None else [{"metric": {}, "value": [totals.time, str(figure)]}]
        return as_json({"status": "success", "data": {"resultType": "vector", "result": samples}})


def as_json(body: object, status: int = 200) -> web.Response:
    """Return a JSON response for anything that msgspec can encode."""
    return web.json_response(body=msgspec.json.encode(body), status=status)


def _snapshot_of(node: SimNode) -> NodeSnapshot:
    if node.emulator and node.emulator.snapshot:
        return node.emulator.snapshot
    raise web.HTTPServiceUnavailable(text="the first tick is still to come")


def _facility_figure(query: str, totals: FacilityTotals) -> float | None:
    """Return the facility input that a PromQL query asks for, judged by its words alone."""
    words = query.lower().replace(".", "_")
    if any(part in words for part in ("cooling_zone", "rack", "hw_host")):
        return None  # a series for each zone, rack or node, which one figure would misstate
    if "ambient" in words and "temp" in words:
        return totals.ambient_c
    if "it_power" in words or "it_energy" in words:
        return totals.power.it_watts
    if "cooling" in words and ("power" in words or "energy" in words):
        return totals.power.cooling_watts
    return totals.power.pue if "pue" in words else None
