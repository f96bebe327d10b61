"""What the controller would measure of the simulated fleet, and how late.

Prometheus gives the rate of an energy counter over `PROMETHEUS_RATE_WINDOW`, and an endpoint the
mean since it was last read. Either way a reading trails what the node draws.
"""

import math
from collections import deque

import numpy as np

from joulie.api.units import Seconds
from joulie.control.columns import Floats, Ints
from joulie.control.readings import FacilityReadings, PowerHistory, Readings, SourceNames
from joulie.control.table import NodeTable
from joulie.sim.replay.fleet import ReplayFleet
from joulie.sim.replay.settings import Installation
from joulie.sim.replay.workload_telemetry import WorkloadTelemetry
from joulie.sim.world.facility import Climate

_NO_FACILITY = FacilityReadings()


class SimulatedTelemetry:
    """Measures the nodes of a table, which are the `fleet_rows` of the fleet."""

    def __init__(
        self,
        fleet: ReplayFleet,
        table: NodeTable,
        fleet_rows: Ints,
        installation: Installation,
        climate: Climate,
    ) -> None:
        settings, source = installation.controller, installation.controller.node_power.source
        self.source = settings.power_source(SourceNames(source, source, source))
        self._fleet, self._table, self._fleet_rows = fleet, table, fleet_rows
        self._facility, self._climate = settings.facility, climate
        self._has_readings = source != "static"
        # Without the CPUs' power, an agent's readings are not the whole node's.
        self._has_readings &= (
            self.source.whole_host or installation.agent.backends.cpu_source != "none"
        )
        self._window_s = settings.reading_window
        self._meters = fleet.wall if self.source.whole_host else fleet.processors
        self._counters: deque[tuple[Seconds, Floats]] = deque()
        self._history = PowerHistory(self.source)
        self.workloads: WorkloadTelemetry | None = None

    def measure(self, now: float) -> Readings:
        """Take one measurement. `now` is the fleet's present time on the wall clock."""
        rows = self._table.rows
        watts = (
            self._mean_watts()[self._fleet_rows]
            if self._has_readings
            else np.full(len(rows), np.nan)
        )
        workloads = self.workloads.read(now) if self.workloads else None
        return Readings(
            self._history.record(rows, watts, now, now), self._read_facility(), workloads
        )

    def _mean_watts(self) -> Floats:
        now_s, counters, meters = self._fleet.now, self._counters, self._meters
        while counters and counters[0][0] < now_s - self._window_s - 1e-6:
            counters.popleft()
        joules = meters.joules(now_s)
        watts = (joules - counters[0][1]) / (now_s - counters[0][0]) if counters else meters.watts
        counters.append((now_s, joules))
        # Rounded, so that a steady node reads steady. One that is down has no exporter.
        mean: Floats = np.where(self._fleet.up, np.rint(watts * 1000) / 1000, np.nan)
        return mean

    def _read_facility(self) -> FacilityReadings:
        if not self._facility.enabled:
            return _NO_FACILITY
        polled_s = math.floor(self._fleet.now / self._facility.interval) * self._facility.interval
        it_w = float(self._fleet.wall.watts.sum())
        return FacilityReadings(outdoor_c=self._climate.outdoor_c(polled_s), it_w=it_w)
