"""Measures the fleet's power and the facility at their intervals, and keeps the latest readings."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Mapping

import numpy as np

from joulie.control.facts import NodeFacts, max_plausible_watts
from joulie.control.readings import FacilityReadings, PowerHistory, PowerReadings, Readings
from joulie.controller.dependencies import Dependencies
from joulie.controller.facility import FacilityMeter
from joulie.controller.power_sources import PowerSource
from joulie.service.lifecycle import in_background

log = logging.getLogger(__name__)


class PowerMeter:
    """Reads node power from its source, and rejects what cannot be true."""

    def __init__(self, deps: Dependencies, source: PowerSource) -> None:
        info = deps.settings.power_source(source.names)
        self._clock, self._metrics = deps.clock, deps.metrics
        self._source = source
        self._whole_host = info.whole_host
        self._history = PowerHistory(info)
        self._absurd: set[str] = set()

    async def measure(self, fleet: Mapping[str, NodeFacts]) -> PowerReadings:
        """Take one measurement of these nodes."""
        # The start, so that a reading never claims to be newer than it is.
        taken_at, monotonic = self._clock.now(), self._clock.monotonic()
        gpus = {node: facts.gpu_domains if facts.reported else 0 for node, facts in fleet.items()}
        watts = self._believable(await self._source.read(gpus), fleet)
        rows = {node: row for row, node in enumerate(fleet)}
        column = np.array([watts.get(node, math.nan) for node in fleet])
        return self._history.record(rows, column, taken_at, monotonic, fleet.keys() - watts.keys())

    def _believable(
        self, watts: Mapping[str, float], fleet: Mapping[str, NodeFacts]
    ) -> dict[str, float]:
        believable, absurd = {}, set()
        for node in fleet.keys() & watts.keys():
            most = max_plausible_watts(fleet[node], whole_host=self._whole_host)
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


class Measurements:
    """The readings of one term as leader.

    They start as `None`, so that a new leader does not replace good figures with unknown ones.
    """

    def __init__(
        self, deps: Dependencies, power: PowerMeter, facility: FacilityMeter | None
    ) -> None:
        self.latest = Readings(None, None if facility else FacilityReadings())
        self._settings, self._clock = deps.settings, deps.clock
        self._power = power
        self._facility = facility

    async def run(
        self, nodes: Callable[[], Awaitable[Mapping[str, NodeFacts]]], measured: Callable[[], None]
    ) -> None:
        """Measure the `nodes` and the facility until cancelled, calling `measured` after each."""
        polling = [self._poll(self._facility, measured)] if self._facility else []
        async with in_background(*polling):
            while True:
                fleet, began = await nodes(), self._clock.monotonic()
                power = await self._power.measure(fleet)
                self.latest = self.latest._replace(power=power)
                measured()
                await self._rest_until(began + self._settings.measuring_interval)

    def forget_power(self) -> None:
        """Drop the readings of node power, as no node is left to measure."""
        self.latest = self.latest._replace(power=None)

    async def _poll(self, meter: FacilityMeter, measured: Callable[[], None]) -> None:
        try:
            while True:
                began, facility = self._clock.monotonic(), await meter.measure()
                self.latest = self.latest._replace(facility=facility)
                measured()
                await self._rest_until(began + self._settings.facility.interval)
        finally:
            meter.export({})

    async def _rest_until(self, monotonic: float) -> None:
        await asyncio.sleep(monotonic - self._clock.monotonic())
