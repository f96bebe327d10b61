"""Records what happens in the simulator: recent events, and the facility's totals over time."""

import time
from collections import deque
from collections.abc import Mapping
from typing import Any

import msgspec

from joulie.api.times import format_time
from joulie.sim.simulator.facility import FacilityTotals
from joulie.sim.simulator.files import LogFile
from joulie.sim.simulator.settings import DebugSettings

TIMESERIES_HEADER = (
    b"timestamp_utc,elapsed_sec,it_power_w,cpu_power_w,gpu_power_w,pue,cooling_power_w,"
    b"facility_power_w,ambient_temp_c,cluster_cpu_util,cluster_gpu_util,nodes_active,"
    b"pods_running,energy_cumulative_j\n"
)


class DebugLog:
    """The latest events in memory, and the files of all events and of the time series."""

    def __init__(self, settings: DebugSettings) -> None:
        self.events: deque[dict[str, Any]] = deque(maxlen=settings.events_kept)
        self.event_file = self.timeseries = None
        if directory := settings.directory:
            self.event_file = LogFile(directory / "events.ndjson")
            self.timeseries = LogFile(directory / "timeseries.csv", TIMESERIES_HEADER)

    def add_event(self, kind: str, node: str, payload: Mapping[str, Any]) -> None:
        """Record an event at the present time. `node` is empty if it concerns none."""
        stamp = format_time(time.time())
        event = {"timestamp": stamp, "kind": kind, "node": node, "payload": payload}
        self.events.append(event)
        if self.event_file:
            self.event_file.add(msgspec.json.encode(event))

    def add_sample(self, totals: FacilityTotals, pods_running: int) -> None:
        """Add a row to the time series, if one is kept."""
        if self.timeseries is None:
            return
        power = totals.power
        figures = (
            *(totals.elapsed_s, power.it_watts, totals.cpu_watts, totals.gpu_watts, power.pue),
            *(power.cooling_watts, power.it_watts + power.cooling_watts, totals.ambient_c),
            *(totals.cpu_utilization, totals.gpu_utilization),
        )
        cells = (
            format_time(totals.time),
            *(f"{figure:.4f}" for figure in figures),
            *(str(len(totals.joules_by_node)), str(pods_running), f"{totals.joules:.1f}"),
        )
        self.timeseries.add(",".join(cells).encode())

    async def flush(self) -> None:
        """Write the lines that are waiting."""
        for file in filter(None, (self.event_file, self.timeseries)):
            await file.flush()
