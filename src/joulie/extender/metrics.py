"""The extender's metrics.

The per-node gauges bypass prometheus-client. It would build an object for each of 20,000 samples
in a thread that competes with requests for the interpreter; here they are written as
plain text, a slice at a time, with requests served in between.
"""

import asyncio
import math
from collections.abc import Iterator, Mapping
from itertools import islice, repeat
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from joulie.api.units import Seconds
from joulie.control.policy import Scores
from joulie.control.state import ClusterState
from joulie.extender.wire import ExtenderArgs
from joulie.kube.informer import Informer

_PREFIX = "joulie_scheduler"
_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_CLASSES = ("standard", "performance")
_SAMPLES_BETWEEN_YIELDS = 250
_LABEL_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

_SCORE = GaugeMetricFamily(
    f"{_PREFIX}_final_node_score",
    "The latest score given to the node, from 0 to 100.",
    labels=["node", "workload_class"],
)
_HEADROOM = GaugeMetricFamily(
    f"{_PREFIX}_node_headroom_score",
    "Headroom in percent with the latest pod scored added; can be negative, absent if unknown.",
    labels=["node"],
)
_STALE = GaugeMetricFamily(
    f"{_PREFIX}_stale_twin_data", "1 if the node's twin is stale or missing.", labels=["node"]
)


class VerbMetrics:
    """The count and the duration of the calls of one verb."""

    def __init__(self, verb: str, registry: CollectorRegistry) -> None:
        requests = Counter(
            f"{_PREFIX}_{verb}_requests",
            f"Answered calls of `/{verb}`.",
            ["workload_class"],
            registry=registry,
        )
        durations = Histogram(
            f"{_PREFIX}_{verb}_duration_seconds",
            f"Time taken to answer `/{verb}`.",
            ["workload_class"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self._by_class = [(requests.labels(name), durations.labels(name)) for name in _CLASSES]

    def observe(self, performance: bool, seconds: float) -> None:
        """Count one answered call."""
        requests, durations = self._by_class[performance]
        requests.inc()
        durations.observe(seconds)


class Metrics:
    """The series of the extender, but for the gauges of each node."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self.filter = VerbMetrics("filter", registry)
        self.prioritize = VerbMetrics("prioritize", registry)
        self.preempt = VerbMetrics("preempt", registry)
        registry.register(_NodeGaugeNames())
        self.refused = Counter(
            f"{_PREFIX}_refused_requests",
            "Calls that got an error, by HTTP status.",
            ["code"],
            registry=registry,
        )
        self.released = Gauge(
            f"{_PREFIX}_released", "1 while the release marker is set.", registry=registry
        )
        self._current = Gauge(
            f"{_PREFIX}_cache_current",
            "1 while the cache of this kind follows the API server.",
            ["kind"],
            registry=registry,
        )
        self._malformed = Counter(
            f"{_PREFIX}_malformed_objects",
            "Versions of objects that were skipped as malformed.",
            ["kind"],
            registry=registry,
        )
        self._malformed_so_far: dict[str, int] = {}

    def note_cache(self, informer: Informer[Any, Any]) -> None:
        """Bring the series of one watch up to date."""
        kind = informer.resource.kind
        self._current.labels(kind).set(informer.current)
        self._malformed.labels(kind).inc(informer.malformed - self._malformed_so_far.get(kind, 0))
        self._malformed_so_far[kind] = informer.malformed


class _NodeGaugeNames(Collector):
    """Reserves and documents the names whose samples `NodeGauges` writes."""

    def describe(self) -> Iterator[GaugeMetricFamily]:
        """The families, without samples."""
        yield from (_SCORE, _HEADROOM, _STALE)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Nothing, since `NodeGauges` writes the samples."""
        yield from ()


class NodeGauges:
    """The latest answer about each node, and whether its twin is stale."""

    def __init__(self, state: ClusterState, staleness_threshold: Seconds) -> None:
        self._state = state
        self._staleness_threshold = staleness_threshold
        self._scores: list[dict[str, float]] = [{} for _ in _CLASSES]
        self._headroom: dict[str, float] = {}

    def note(self, args: ExtenderArgs, scores: Scores) -> None:
        """Keep the answer to one call."""
        latest = self._scores[args.pod.demand.performance]
        latest.update(zip(args.names, scores.score.tolist(), strict=True))
        if scores.headroom is not None or self._headroom:
            headroom = repeat(math.nan) if scores.headroom is None else scores.headroom.tolist()
            self._headroom.update(zip(args.names, headroom, strict=False))
        if len(latest) > 2 * len(self._state.nodes):
            self._forget_unknown_nodes()

    async def text(self, now: float) -> bytes:
        """The gauges in Prometheus' text format, all as of the moment of the call."""
        self._forget_unknown_nodes()
        state, table = self._state, self._state.table
        fresh = table.twins.fresh(slice(None), now, self._staleness_threshold).tolist()
        is_fresh = dict(zip(table.names, fresh, strict=True))
        stale = {
            name: float(not is_fresh.get(name))
            for name, info in state.nodes.items()
            if info.exists or any(name in scores for scores in self._scores)
        }
        by_class = zip(_CLASSES, self._scores, strict=True)
        families: list[tuple[GaugeMetricFamily, Mapping[str, Mapping[str, float]]]] = [
            (_SCORE, {f',workload_class="{name}"': scores.copy() for name, scores in by_class}),
            (_HEADROOM, {"": self._headroom.copy()}),
            (_STALE, {"": stale}),
        ]
        parts = []
        for family, series in families:
            name = family.name
            parts.append(f"# HELP {name} {family.documentation}\n# TYPE {name} gauge\n")
            for other_labels, by_node in series.items():
                samples = iter(by_node.items())
                while some := list(islice(samples, _SAMPLES_BETWEEN_YIELDS)):
                    parts += [
                        f'{name}{{node="{node.translate(_LABEL_ESCAPES)}"{other_labels}}} '
                        f"{value:.6g}\n"
                        for node, value in some
                        if math.isfinite(value)
                    ]
                    await asyncio.sleep(0)
        return "".join(parts).encode()

    def _forget_unknown_nodes(self) -> None:
        """A call may name any node, and a node may have gone since."""
        for by_node in (*self._scores, self._headroom):
            for name in [name for name in by_node if not self._state.node(name).exists]:
                del by_node[name]
