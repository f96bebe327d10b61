"""Reads each node's watts at the wall, from the first kind of meter that gives a plausible one."""

import asyncio
import logging
from collections.abc import Awaitable, Collection, Mapping

import aiohttp

from joulie.api.units import Seconds, Watts
from joulie.control.facts import max_plausible_watts
from joulie.control.readings import PowerReadings
from joulie.controller.bmc_power import BMC_INPUT, BmcPowerMeter
from joulie.controller.dependencies import Dependencies
from joulie.controller.metrics import InputLog
from joulie.controller.power_sources import GroupedQuery, HttpEndpoints, PowerSource, otel_queries
from joulie.telemetry import promql
from joulie.telemetry.prometheus import Prometheus, QueryResult

log = logging.getLogger(__name__)

_QUERY, _OTEL = "host_power_query", "host_power_otel"
_PATIENCE: Seconds = 5.0  # the reading of node power waits for these queries
_WITHOUT_DATA = {
    _QUERY: "check HOST_POWER_QUERY, and that HOST_POWER_NODE_LABEL holds the Node's name",
    _OTEL: "no node exports hw.host.energy; without a meter, the rest of a host is estimated",
}


class HostMeter:
    """Prefers the operator's query to the source of node power, and that to the BMCs."""

    def __init__(
        self,
        session: aiohttp.ClientSession,
        deps: Dependencies,
        source: PowerSource,
        bmcs: BmcPowerMeter | None = None,
    ) -> None:
        self.bmcs = bmcs
        settings, server = deps.settings, deps.settings.prometheus
        own, node_power = settings.host_power, settings.node_power
        self._state, self._metrics = deps.cache.state, deps.metrics
        self._inputs = InputLog(deps.metrics)
        self._queries: dict[str, GroupedQuery] = {}
        self._rejected: dict[str, set[str]] = {}
        beside_power = own.otel and node_power.scope != "host"
        self._endpoints = source if beside_power and isinstance(source, HttpEndpoints) else None

        def add(name: str, address: str, variants: list[promql.Query]) -> None:
            log.info("input %s: %s", name, variants[0].text)
            prometheus = Prometheus(session, address, server)
            self._queries[name] = GroupedQuery(prometheus, variants, self._inputs, name=name)

        if own.query and (address := server.address or node_power.address):
            add(
                _QUERY,
                address,
                [promql.mean_by(own.node_label, own.query, settings.reading_window)],
            )
        elif own.query:
            log.warning("input %s: none; set PROMETHEUS_ADDRESS", _QUERY)
        address = node_power.address or server.address
        if beside_power and node_power.source == "prometheus" and address:
            label = node_power.node_label if node_power.preset == "otel" else ""
            add(_OTEL, address, otel_queries(server, "host", label))

    async def measure(self, awake: Collection[str], power: PowerReadings) -> dict[str, Watts]:
        """The readings that go with this one of node power, which covers the `awake` nodes."""
        hosts = await self.without_bmcs(awake, power)
        if not self.bmcs:
            return hosts
        self.bmcs.metered_otherwise = hosts.keys()
        return self._plausible(BMC_INPUT, self.bmcs.latest()) | hosts

    async def without_bmcs(self, awake: Collection[str], power: PowerReadings) -> dict[str, Watts]:
        """The same from the other meters alone, whose past Prometheus may hold."""
        answers = await asyncio.gather(*(_in_time(q.answer()) for q in self._queries.values()))
        by_meter: dict[str, Mapping[str, Watts]] = {}
        for name, answer in zip(self._queries, answers, strict=True):
            by_meter[name] = answer.values
            is_empty = not (answer.remark or answer.values.keys() & self._state.table.rows)
            nothing = QueryResult("no_data", remark=_WITHOUT_DATA[name])
            self._inputs.note(name, nothing if is_empty else answer)
        own = self._endpoints.host_watts if self._endpoints else by_meter.get(_OTEL, {})
        if power.source.whole_host:
            own = {node: power.watts_of(node) for node in awake}
        # A node's own series outlast its shutdown by minutes.
        hosts = self._plausible(_OTEL, {node: own[node] for node in awake if node in own})
        return hosts | self._plausible(_QUERY, by_meter.get(_QUERY, {}))

    def _plausible(self, name: str, readings: Mapping[str, Watts]) -> dict[str, Watts]:
        plausible, rejected = {}, set()
        for node in readings.keys() & self._state.table.rows:
            most = max_plausible_watts(self._state.node(node).traits.facts, whole_host=True)
            if 0 < (watts := readings[node]) <= most:
                plausible[node] = watts
            elif watts > most:
                rejected.add(node)
                self._metrics.rejected_readings.inc()
                if node not in self._rejected.get(name, ()):
                    message = "input %s: rejecting %g W from a host that cannot draw over %g W"
                    log.warning(message, name, watts, most, extra={"node": node})
        self._rejected[name] = rejected
        return plausible


async def _in_time(asking: Awaitable[QueryResult]) -> QueryResult:
    try:
        return await asyncio.wait_for(asking, _PATIENCE)
    except TimeoutError:
        return QueryResult("error", remark=f"no answer within {_PATIENCE:g} s")
