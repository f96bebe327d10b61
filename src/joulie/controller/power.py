"""Measures the fleet's power: rejects what cannot be true, and follows each node's trend."""

import logging
import math
import time
from collections.abc import Mapping

import numpy as np

from joulie.control.facts import NodeFacts
from joulie.control.plausibility import most_believable
from joulie.control.twin import PowerHistory
from joulie.controller.metrics import Metrics
from joulie.controller.planner import NodeReading, PowerRound
from joulie.controller.power_sources import PowerSource

log = logging.getLogger(__name__)


class PowerMeter:
    def __init__(self, source: PowerSource, metrics: Metrics, *, whole_host: bool) -> None:
        self._source = source
        self._metrics = metrics
        self._whole_host = whole_host
        self._history = PowerHistory()
        self._nodes: list[str] = []
        self._absurd: set[str] = set()
        self.latest: Mapping[str, float] = {}  # watts, of the nodes that have a reading

    async def measure(self, fleet: Mapping[str, NodeFacts]) -> PowerRound:
        # The start, so that a reading never claims to be newer than it is.
        taken_at, on_steady_clock = time.time(), time.monotonic()
        nodes = list(fleet)
        gpus = {node: facts.gpu_domains if facts.reported else 0 for node, facts in fleet.items()}
        watts = self._believable(await self._source.read(gpus), fleet)
        self.latest = watts
        if nodes != self._nodes:
            rows = {node: row for row, node in enumerate(self._nodes)}
            self._history.reindex([rows.get(node, -1) for node in nodes])
            self._nodes = nodes
        column = np.array([watts.get(node, math.nan) for node in nodes])
        trends = self._history.record(on_steady_clock, column).tolist()
        names = self._source.names
        failed = NodeReading(names.failed)
        readings = {
            node: NodeReading(names.read, watts[node], trend) if node in watts else failed
            for node, trend in zip(nodes, trends, strict=True)
        }
        return PowerRound(taken_at, readings, NodeReading(names.not_yet_asked))

    def _believable(
        self, watts: Mapping[str, float], fleet: Mapping[str, NodeFacts]
    ) -> dict[str, float]:
        believable, absurd = {}, set()
        for node in fleet.keys() & watts.keys():
            most = most_believable(fleet[node], whole_host=self._whole_host)
            if not watts[node] > most:
                believable[node] = watts[node]
                continue
            absurd.add(node)
            self._metrics.rejected_readings.inc()
            if node not in self._absurd:
                log.warning(
                    "rejecting %g W from a node that cannot draw over %g W; check its exporter, "
                    "and that the query gives watts and not a counter of joules",
                    watts[node],
                    most,
                    extra={"node": node},
                )
        self._absurd = absurd
        return believable
