"""Serves telemetry and takes controls for the simulated nodes."""

import logging

import msgspec
from aiohttp import web

from joulie.sim.simulator import controls, readings
from joulie.sim.simulator.emulation import Emulation
from joulie.sim.simulator.fleet import ModelledNode
from joulie.sim.simulator.metrics import Metrics
from joulie.sim.simulator.site import Site, wall_time
from joulie.sim.simulator.totals import facility_figure
from joulie.telemetry.otlp import MetricsRequest

log = logging.getLogger(__name__)

_NODE = "{node:[^/]*}"


class NodeRoutes:
    def __init__(self, site: Site, metrics: Metrics, emulation: Emulation | None) -> None:
        self._site = site
        self._metrics = metrics
        self._emulation = emulation
        self._warned_of_legacy = False

    def table(self) -> list[web.RouteDef]:
        routes = [
            web.get(f"/telemetry/{_NODE}", self._telemetry),
            web.get(f"/otlp/telemetry/{_NODE}", self._telemetry),
            web.get(f"/state/{_NODE}", self._state),
            web.post(f"/control/{_NODE}", self._control),
        ]
        return routes if self._emulation else [*routes, web.get("/api/v1/query", self._query)]

    def _modelled(self, name: str) -> ModelledNode:
        if not name:
            raise web.HTTPBadRequest(text="the path must end in a node's name")
        if node := self._site.fleet.nodes.get(name):
            return node
        if self._emulation and name in self._emulation.names:
            raise web.HTTPServiceUnavailable(text="the first tick is still to come")
        raise web.HTTPNotFound(text="no such node is modelled; check SIM_NODE_SELECTOR")

    async def _telemetry(self, request: web.Request) -> web.Response:
        name, layout = request.match_info["node"], request.query.get("format") or "otlp"
        if layout not in ("otlp", "legacy"):
            raise web.HTTPBadRequest(text="format must be otlp or legacy")
        if layout == "legacy" and not self._warned_of_legacy:
            self._warned_of_legacy = True
            log.warning("format=legacy is deprecated; read the OTLP document instead")
        emulated, snapshot = self._site.emulated.get(name), self._site.snapshot
        if emulated and snapshot and self._emulation:
            if layout == "legacy":
                return as_json(readings.emulated_legacy_document(emulated, snapshot.time))
            resource = self._emulation.resources.node_metrics(emulated, snapshot)
            return as_json(MetricsRequest([resource]))
        document = readings.legacy_document if layout == "legacy" else readings.otlp_document
        return as_json(document(self._modelled(name)))

    async def _state(self, request: web.Request) -> web.Response:
        name = request.match_info["node"]
        if emulated := self._site.emulated.get(name):
            return as_json({"node": name, "emulated": True, "snapshot": emulated})
        return as_json({"node": name, "state": controls.state_of(self._modelled(name))})

    async def _control(self, request: web.Request) -> web.Response:
        name = request.match_info["node"]
        if self._emulation and name in self._emulation.names:
            raise web.HTTPConflict(text="this node is emulated; write its limits to its files")
        try:
            control = msgspec.json.decode(await request.read(), type=controls.Control)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as exc:
            raise web.HTTPBadRequest(text=f"not a control request: {exc}") from exc
        node = self._modelled(name)
        if not node.hardware.is_up:
            raise web.HTTPServiceUnavailable(text="the node is off, or on its way")
        outcome = controls.apply(node, control, wall_time())
        self._metrics.controls.labels(name, node.last_action).inc()
        self._metrics.control_results.labels(name, node.last_action, outcome.result).inc()
        asked = msgspec.to_builtins(control) | {"action": node.last_action}
        self._site.journal.note("control", name, asked | outcome._asdict())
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
        totals = self._site.totals
        figure = facility_figure(query, totals)
        samples = [] if figure is None else [{"metric": {}, "value": [totals.time, str(figure)]}]
        return as_json({"status": "success", "data": {"resultType": "vector", "result": samples}})


def as_json(body: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), content_type="application/json")
