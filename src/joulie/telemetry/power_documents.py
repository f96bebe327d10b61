"""A node's watts from the documents that a telemetry endpoint serves: OTLP, or legacy JSON."""

import logging
import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import msgspec

from joulie.api.core import Model
from joulie.api.units import Joules, Seconds, Watts
from joulie.telemetry import otlp

log = logging.getLogger(__name__)

HOST = "host"  # stands for `hw.host.*` among the component types

_Component: TypeAlias = tuple[str, str]  # hw.type, hw.id
_STALE_SECONDS = 300.0  # as long as Prometheus believes a series' last sample
_DELTA = (otlp.DELTA, "AGGREGATION_TEMPORALITY_DELTA")


class _LegacyCpu(Model, frozen=True):
    """The `cpu` section of a legacy document."""

    package_power_watts: float | None = None


class PowerDocument(Model, frozen=True):
    """A telemetry endpoint's answer, with the fields of both OTLP and the legacy format."""

    resource_metrics: Sequence[otlp.ResourceMetrics] | None = None
    package_power_watts: float | None = None
    cpu: _LegacyCpu | None = None
    ts: object = None


@dataclass(frozen=True, slots=True)
class _EnergyPoint:
    """An energy counter's value, when it started, and when it was read."""

    joules: Joules
    since: Seconds | None
    at: Seconds


class PowerDocuments:
    """Reads one node's successive documents, since a rate needs the counter seen before."""

    def __init__(
        self,
        node: str,
        types: Collection[str],
        longest_gap: Seconds = 300.0,
        clock: Callable[[], Seconds] = time.monotonic,
    ) -> None:
        self._node = node
        self._types = types
        self._longest_gap = longest_gap
        self._clock = clock
        self._counters: dict[_Component, _EnergyPoint] = {}
        self._stamp: object = None
        self._stamp_seen_at = 0.0
        self._warned_of_legacy = False

    def watts(self, body: bytes, *, has_gpus: bool = False) -> Watts | None:
        """Decode the node's next document and read its power. Raises `ValueError` on a bad one."""
        return self.watts_in(decode_document(body), has_gpus=has_gpus)

    def watts_in(self, document: PowerDocument, *, has_gpus: bool = False) -> Watts | None:
        """Read the node's power from its next document.

        It is `None` unless every component has a fresh figure, and a GPU is among them if the node
        has any.
        """
        if document.resource_metrics is None:
            return self._legacy_watts(document)
        return self._otlp_watts(document.resource_metrics, has_gpus and "gpu" in self._types)

    def _legacy_watts(self, document: PowerDocument) -> Watts | None:
        if not self._warned_of_legacy:
            log.warning("%s: packagePowerWatts JSON is deprecated; serve OTLP JSON", self._node)
            self._warned_of_legacy = True
        if self._stands_still(document.ts):
            return None
        figures = (document.package_power_watts, (document.cpu or _LegacyCpu()).package_power_watts)
        return next((watts for watts in figures if watts is not None and watts > 0), None)

    def _otlp_watts(
        self, resources: Sequence[otlp.ResourceMetrics], with_gpu: bool
    ) -> Watts | None:
        components: set[_Component] = set()
        gauges: dict[_Component, Watts] = {}
        rates: dict[_Component, Watts] = {}
        counters: dict[_Component, _EnergyPoint] = {}
        times: list[Seconds] = []
        for component, metric, point in self._points(resources):
            components.add(component)
            value = _number(point.as_int if point.as_double is None else point.as_double)
            if value is None:
                continue
            since, at = _seconds(point.start_time_unix_nano), _seconds(point.time_unix_nano)
            if at is not None:
                times.append(at)
            if metric.name.endswith(".power"):
                gauges[component] = max(value, gauges.get(component, 0.0))
            elif metric.sum is None or at is None:
                continue
            elif metric.sum.aggregation_temporality in _DELTA:
                if since is not None and at > since:
                    rates[component] = max(value / (at - since), rates.get(component, 0.0))
            elif component not in counters or value > counters[component].joules:
                counters[component] = _EnergyPoint(value, since, at)

        known = gauges | rates | dict(self._counter_rates(counters))
        self._counters = counters
        if self._stands_still(min(times, default=None)):
            return None
        if with_gpu and all(kind != "gpu" for kind, _ in known):
            return None
        return _number(sum(known.values())) if components and components == known.keys() else None

    def _stands_still(self, stamp: object) -> bool:
        """Whether the timestamp has stopped moving, by our clock: the endpoint's may be off."""
        if not stamp or stamp != self._stamp:
            self._stamp, self._stamp_seen_at = stamp, self._clock()
        return self._clock() - self._stamp_seen_at > _STALE_SECONDS

    def _counter_rates(
        self, counters: dict[_Component, _EnergyPoint]
    ) -> Iterator[tuple[_Component, Watts]]:
        for component, new in counters.items():
            old = self._counters.get(component)
            if old is None or old.since != new.since or new.joules < old.joules:
                continue
            if 0 < new.at - old.at <= self._longest_gap:
                yield component, (new.joules - old.joules) / (new.at - old.at)

    def _points(
        self, resources: Sequence[otlp.ResourceMetrics]
    ) -> Iterator[tuple[_Component, otlp.Metric, otlp.DataPoint]]:
        for resource in resources:
            node = otlp.attributes_of(resource.resource.attributes).get(otlp.NODE_NAME, self._node)
            if node != self._node:
                continue
            for metric in (m for scope in resource.scope_metrics for m in scope.metrics):
                for point in (metric.sum or metric.gauge or otlp.Gauge()).data_points:
                    component = _component_of(metric, point)
                    if component[0] in self._types:
                        yield component, metric, point


def decode_document(body: bytes) -> PowerDocument:
    """Decode a telemetry endpoint's answer, or raise `ValueError`."""
    try:
        return msgspec.json.decode(body, type=PowerDocument)
    except (msgspec.DecodeError, RecursionError) as exc:
        raise ValueError(f"not a telemetry document: {exc}") from exc


def _component_of(metric: otlp.Metric, point: otlp.DataPoint) -> _Component:
    if metric.name in ("hw.host.energy", "hw.host.power"):
        return HOST, HOST
    if metric.name in ("hw.energy", "hw.power"):
        attributes = otlp.attributes_of(point.attributes)
        return attributes.get("hw.type", ""), attributes.get("hw.id", "")
    return "", ""


def _number(value: str | float | None) -> float | None:
    try:
        number = math.nan if value is None else float(value)
    except (ValueError, OverflowError):
        return None
    return number if 0 <= number < math.inf else None


def _seconds(nanoseconds: str | float | None) -> Seconds | None:
    number = _number(nanoseconds)
    return number / 1e9 if number else None
