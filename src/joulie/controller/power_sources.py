"""The places that node power is read from."""

import asyncio
import logging
import math
import random
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeAlias

import aiohttp

from joulie.api.units import Seconds, Watts
from joulie.control.readings import SourceNames
from joulie.controller.input_settings import NodePowerSettings
from joulie.controller.metrics import InputLog
from joulie.telemetry import promql
from joulie.telemetry.fetch import FetchError, fetch, url_for
from joulie.telemetry.power_documents import HOST, PowerDocuments, decode_document
from joulie.telemetry.prometheus import (
    Prometheus,
    PrometheusSettings,
    QueryResult,
    Result,
    Warnings,
)
from joulie.telemetry.promql import PowerScope, Query

log = logging.getLogger(__name__)

_INPUT = "node_power"
_HTTP_TIMEOUT: Seconds = 5.0
_LONGEST_ROUND: Seconds = 30.0
_REQUESTS_AT_ONCE = 64

GpuCounts: TypeAlias = Mapping[str, int]  # for each node, the GPUs that a whole reading includes


_STATIC = SourceNames("static", "static", "static")
_PROMETHEUS = SourceNames("prometheus", "prometheus-no-data", "prometheus-no-data")
_HTTP = SourceNames("http", "http-error", "http")
_NO_ENDPOINT = SourceNames("http", "http-no-endpoint", "http-no-endpoint")


class PowerSource(Protocol):
    """A place that the nodes' power is read from. `names` are what a twin's status calls it."""

    names: SourceNames

    async def read(self, nodes: GpuCounts) -> Mapping[str, Watts]:
        """Read the power of each node, and leave out those that give none.

        NaN stands for a node that answered, but has no figure yet.
        """


@dataclass
class NoSource:
    """The source when none is set up. Every node's power stays unknown."""

    names: SourceNames

    async def read(self, nodes: GpuCounts) -> Mapping[str, Watts]:
        """Give no readings."""
        return {}


@dataclass
class GroupedQuery:
    """Reads every node's power with one Prometheus query.

    Where the query has two variants, it keeps to the one that covers more nodes.
    """

    prometheus: Prometheus
    variants: list[Query]
    inputs: InputLog
    names: SourceNames = _PROMETHEUS
    name: str = _INPUT

    async def read(self, nodes: GpuCounts) -> Mapping[str, Watts]:
        """Run the query, and leave out the nodes that read zero or lack a GPU's series."""
        answer = await self._without_partial_sums(await self.answer(), nodes)
        self.inputs.note(self.name, answer)
        return {node: watts for node, watts in answer.values.items() if watts > 0}

    async def answer(self) -> QueryResult:
        """Run the better variant."""
        answer = await self.prometheus.query(self.variants[0])
        if len(self.variants) > 1 and (not answer.values or answer.unkeyed):
            other = await self.prometheus.query(self.variants[1])
            if other.values and _completeness(other) > _completeness(answer):
                answer = other
                self.variants.reverse()
                log.info("input %s: switching to %s", self.name, self.variants[0].text)
        return answer

    async def _without_partial_sums(self, answer: QueryResult, nodes: GpuCounts) -> QueryResult:
        query = self.variants[0]
        if not (query.gpus and answer.values and any(nodes.values())):
            return answer
        seen = (await self.prometheus.query(Query(query.gpus, query.key))).values
        whole = {n: w for n, w in answer.values.items() if seen.get(n, 0) >= nodes.get(n, 0)}
        if not (short := answer.values.keys() - whole.keys()):
            return answer
        remark = f"{min(short)}: some of its GPUs have no series, so its power is unknown"
        return replace(answer, result="partial", values=whole, remark=remark)


def _completeness(answer: QueryResult) -> tuple[int, bool]:
    return len(answer.values), not answer.unkeyed


@dataclass
class QueryPerNode:
    """Reads power with one Prometheus query for each node, made from a template with `{node}`."""

    prometheus: Prometheus
    template: str
    inputs: InputLog
    names: SourceNames = _PROMETHEUS
    _warned: bool = False
    _partial: Warnings | None = None  # of an answer in this round

    async def read(self, nodes: GpuCounts) -> Mapping[str, Watts]:
        """Run each node's query, and keep the readings above zero."""
        self._partial = None
        answer = await _read_each(nodes, self._watts)
        if self._partial:
            answer = replace(answer, result="partial", remark=self._partial.text)
        self.inputs.note(_INPUT, answer)
        return {node: watts for node, watts in answer.values.items() if watts > 0}

    async def _watts(self, node: str) -> Watts | None:
        samples, warnings = await self.prometheus.samples(promql.for_node(self.template, node))
        remark = warnings.text
        if len(samples) > 1:
            remark = remark or "the query gives several series for a node; they are summed"
        if warnings.partial:
            self._partial = warnings
        elif remark and not self._warned:
            self._warned = True
            log.warning("input %s: %s", _INPUT, remark, extra={"node": node})
        watts = sum(sample.value for sample in samples)
        return watts if samples and math.isfinite(watts) else None


@dataclass
class HttpEndpoints:
    """Reads power from an OTLP JSON document for each node, at a URL with `{node}` in it."""

    session: aiohttp.ClientSession
    template: str
    components: Collection[str]
    longest_gap: Seconds
    inputs: InputLog
    names: SourceNames = _HTTP
    host_watts: dict[str, Watts] = field(default_factory=dict)  # `hw.host.*` in the last documents
    _documents: dict[str, tuple[PowerDocuments, PowerDocuments]] = field(default_factory=dict)

    async def read(self, nodes: GpuCounts) -> Mapping[str, Watts]:
        """Fetch each node's document. One that gives no figure yet reads as NaN."""
        self.host_watts, gap = {}, self.longest_gap
        self._documents = {
            node: self._documents.get(node)
            or (PowerDocuments(node, self.components, gap), PowerDocuments(node, (HOST,), gap))
            for node in nodes
        }
        answer = await _read_each(nodes, lambda node: self._watts(node, nodes[node]))
        self.inputs.note(_INPUT, answer)
        return answer.values

    async def _watts(self, node: str, gpus: int) -> Watts:
        body = await fetch(self.session, "GET", url_for(self.template, node), _HTTP_TIMEOUT)
        try:
            document = decode_document(body)
        except ValueError as exc:
            raise FetchError(str(exc)) from exc
        components, host = self._documents[node]
        if document.resource_metrics and (watts := host.watts_in(document)):
            self.host_watts[node] = watts
        return components.watts_in(document, has_gpus=gpus > 0) or math.nan


async def _read_each(
    nodes: GpuCounts, ask: Callable[[str], Awaitable[Watts | None]]
) -> QueryResult:
    """Ask for each node's power, many at once and within a time limit.

    The order is random, so that nodes that hang do not always crowd out the same others.
    """
    waiting = random.sample(list(nodes), len(nodes))
    values: dict[str, Watts] = {}
    failures: dict[str, str] = dict.fromkeys(nodes, f"not read within {_LONGEST_ROUND:g} s")

    async def work() -> None:
        while waiting:
            node = waiting.pop()
            try:
                if (watts := await ask(node)) is not None:
                    values[node] = watts
                del failures[node]
            except FetchError as exc:
                failures[node] = str(exc)

    with suppress(TimeoutError):
        async with asyncio.timeout(_LONGEST_ROUND), asyncio.TaskGroup() as workers:
            for _ in range(min(_REQUESTS_AT_ONCE, len(nodes))):
                workers.create_task(work())
    result: Result = "error" if failures else "no_data"
    if usable := sum(map(math.isfinite, values.values())):
        result = "success" if usable == len(nodes) else "partial"
    return QueryResult(result, values, next((f"{n}: {why}" for n, why in failures.items()), ""))


def choose_source(
    session: aiohttp.ClientSession,
    settings: NodePowerSettings,
    server: PrometheusSettings,
    inputs: InputLog,
) -> PowerSource:
    """Make the source that the settings ask for, and log which it is."""
    if settings.source == "static":
        log.info("input %s: none; set NODE_POWER_SOURCE to score nodes by their power", _INPUT)
        return NoSource(_STATIC)
    if settings.source == "http":
        if settings.endpoint is None:
            log.warning("input %s: none; set NODE_POWER_HTTP_ENDPOINT", _INPUT)
            return NoSource(_NO_ENDPOINT)
        log.info("input %s: NODE_POWER_HTTP_ENDPOINT, scope %s", _INPUT, settings.scope)
        components = (HOST,) if settings.scope == "host" else ("cpu", "gpu")
        return HttpEndpoints(session, settings.endpoint, components, server.window_seconds, inputs)
    if not (address := settings.address or server.address):
        log.warning("input %s: none; set PROMETHEUS_ADDRESS", _INPUT)
        return NoSource(_PROMETHEUS)
    prometheus = Prometheus(session, address, server)
    if "{node}" in settings.query:
        log.info("input %s: for each node, %s", _INPUT, settings.query)
        return QueryPerNode(prometheus, settings.query, inputs)
    variants = _query_variants(settings, server)
    log.info("input %s: %s", _INPUT, variants[0].text)
    return GroupedQuery(prometheus, variants, inputs)


def _query_variants(settings: NodePowerSettings, server: PrometheusSettings) -> list[Query]:
    dialect, scope, label = server.dialect, settings.scope, settings.node_label
    match settings.preset:
        case "custom":
            return [promql.custom_power(dialect, settings.query, label)]
        case "kepler":
            return [promql.kepler_power(dialect, label)]
        case "kepler-legacy":
            return [promql.legacy_kepler_power(dialect, scope, label)]
    return otel_queries(server, scope, label)


def otel_queries(server: PrometheusSettings, scope: PowerScope, label: str) -> list[Query]:
    """The variants of the `otel` preset's query, for each place where the node's name may be."""
    joins = {"labels": [False], "target_info": [True], "auto": [False, True]}
    return [
        promql.otel_power(server.dialect, scope, label, joined=joined)
        for joined in joins[server.resource_attributes]
    ]
