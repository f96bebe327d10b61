"""Learns from each node's own readings what it draws when empty, and beside its processors.

The rest of a host is a straight line over its processors' watts. Until a meter at the wall says
otherwise, that line is the catalogue's.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from joulie.api.twin import PowerModelStatus
from joulie.api.units import DAY, HOUR, Seconds
from joulie.control.changes import ChangeReader
from joulie.control.columns import CORES, GPUS, Flags, Floats, Ints, take_rows
from joulie.control.facts import max_plausible_watts
from joulie.control.nodes import NodeInfo
from joulie.control.power_model import MOST_HOST_OF_LOAD
from joulie.control.readings import PowerReadings, Readings
from joulie.control.state import ClusterState
from joulie.control.table import NodeTable

# Readings outweigh the line's slope once the processors' watts vary by this share of their rating.
_SPREAD_FOR_A_SLOPE = 0.05
_MEMORY: Seconds = 7 * DAY
_ERROR_MEMORY: Seconds = DAY
_LONGEST_STEP: Seconds = 300.0
_SETTLING: Seconds = 60.0  # for which a node is empty, beyond the readings' lag, before it is idle
_STORED_WEIGHT: Seconds = 600.0  # a twin's figure counts as readings of this length
_FIRST_FIT: Seconds = 120.0  # over less, two meters that lag differently give any line
_FIRST_REPORT: Seconds = HOUR
_REPORT_EVERY: Seconds = 900.0
# A twin is written again once it is off by this share of the watts, or by these points of error.
_MATERIAL_SHARE, _MATERIAL_POINTS = 0.03, 5.0

# The rows of what is kept for each node. Those before `_LOWEST_W` are sums over time, which fade.
_IDLE_S, _IDLE_J = 0, 1
_HOST = slice(2, 7)  # of 1, x, y, x² and xy: the processors' watts and the rest of the host's
_HOST_S, _HOST_J = 2, 4  # the first and the third of those
_ERROR = slice(7, 10)  # of 1, the error in watts, and the watts
_LOWEST_W, _BUSY_AT, _UNREAD_AT = 10, 11, 12


class NodeDraw(NamedTuple):
    """What the nodes draw by one measurement, and would draw empty. NaN is not read."""

    processors_w: Floats
    wall_w: Floats
    measured_w: Floats  # the part of `wall_w` that a meter read
    idle_processors_w: Floats
    idle_w: Floats
    host_of_load: Floats
    knows_idle: Flags


class Calibration:
    """Keeps the sums that each managed node's figures follow from, and `statuses` for the twins."""

    def __init__(self, state: ClusterState) -> None:
        self.statuses: dict[str, PowerModelStatus] = {}
        self._state = state
        self._table: NodeTable | None = None
        self._kept: Floats = np.zeros((13, 0))
        self._catalogue: Floats = np.zeros((4, 0))  # the rows of `_catalogue_figures`
        self._builds: Ints = np.zeros(0, dtype=np.int64)  # like nodes have the same number
        self._pod_changes = ChangeReader(state.pod_changes)
        self._power: PowerReadings | None = None
        self._reported_at = -math.inf

    def observe(self, readings: Readings) -> list[str]:
        """Learn from the readings if they are new. Returns the nodes whose status has changed."""
        table, power, last = self._follow(), readings.power, self._power
        if power is None or power is last:
            return []
        self._power, now, kept = power, power.taken_at, self._kept
        step_s = min(max(0.0, now - last.taken_at), _LONGEST_STEP) if last else 1.0
        kept[: _ERROR.start] *= math.exp(-step_s / _MEMORY)
        kept[_ERROR] *= math.exp(-step_s / _ERROR_MEMORY)
        awake = table.awake
        kept[_BUSY_AT, (table.occupied > 0) | ~awake | np.isnan(kept[_BUSY_AT])] = now
        if touched := [table.rows[n] for n in self._pod_changes.take() if n in table.rows]:
            kept[_BUSY_AT, touched] = now
        # A reading that reaches back into a boot says nothing of a node that is up.
        settled = awake & (table.phase_since < now - power.source.lag_s)

        x, wall_w = _read(readings, table)
        # The rate of a counter is too low until its series is as old as the window.
        kept[_UNREAD_AT, (np.isnan(x) & np.isnan(wall_w)) | np.isnan(kept[_UNREAD_AT])] = now
        settled &= kept[_UNREAD_AT] <= now - power.source.lag_s
        if (both := settled & ~np.isnan(x + wall_w)).any():
            y = wall_w - x
            kept[_HOST] += np.where(both, np.array([both, x, y, x * x, x * y]) * step_s, 0.0)
        draw = self._draw(x, wall_w)
        if (read := settled & ~np.isnan(draw.wall_w)).any():
            idle = read & (kept[_BUSY_AT] <= now - power.source.lag_s - _SETTLING)
            kept[_IDLE_S] += idle * step_s
            kept[_IDLE_J] += np.where(idle, draw.processors_w * step_s, 0.0)
            # The lowest reading fades too, since it may have been an exporter's fault.
            faded_w = kept[_LOWEST_W] + (draw.processors_w - kept[_LOWEST_W]) * step_s / _MEMORY
            np.fmin(faded_w, draw.processors_w, out=kept[_LOWEST_W], where=read)
            error_w = np.abs(predicted_watts(table, draw) - draw.wall_w)
            kept[_ERROR] += np.where(read, np.array([read, error_w, draw.wall_w]) * step_s, 0.0)
        if now // _REPORT_EVERY == self._reported_at // _REPORT_EVERY:
            return []
        self._reported_at = now
        return self._report(table, draw)

    def draw(self, readings: Readings) -> NodeDraw:
        """The draw of each row of the state's table. What one meter lacks is estimated."""
        return self._draw(*_read(readings, self._follow()))

    def wall_power(self, readings: Readings) -> dict[str, tuple[float, bool]]:
        """Each node's watts at the wall, and whether a meter there read them."""
        draw = self.draw(readings)
        figures = zip(draw.wall_w.tolist(), (draw.measured_w == draw.wall_w).tolist(), strict=True)
        return dict(zip(self._state.table.names, figures, strict=True))

    def _draw(self, x: Floats, wall_w: Floats) -> NodeDraw:
        kept, (usual_idle_w, usual_host_w, slope, rated_w) = self._kept, self._catalogue
        knows_idle = kept[_IDLE_S] > 0
        idle_w = kept[_IDLE_J] / np.where(knows_idle, kept[_IDLE_S], 1.0)
        # A node that has never been empty goes by the like nodes that have, else by the catalogue.
        alike, alike_w = (
            np.bincount(self._builds, own)[self._builds] for own in (knows_idle, idle_w)
        )
        likely_w = np.where(alike > 0, alike_w / np.maximum(alike, 1), usual_idle_w)
        idle_w = np.where(knows_idle, idle_w, np.fmin(likely_w, kept[_LOWEST_W]))
        standing_w = usual_host_w - slope * usual_idle_w
        if (fitted := kept[_HOST_S] > 0).any():
            _, mean_x, mean_y, mean_xx, mean_xy = kept[_HOST] / np.where(fitted, kept[_HOST_S], 1.0)
            # A meter that reads less than the processors is not the whole host's. At first it may
            # only be lagging, and is then better than no reading.
            is_sure = kept[_HOST_S] >= _FIRST_FIT
            wall_w = np.where(fitted & (mean_y < 0) & (is_sure | ~np.isnan(x)), np.nan, wall_w)
            fitted &= (mean_y >= 0) & is_sure
            prior = (_SPREAD_FOR_A_SLOPE * rated_w) ** 2
            own = (mean_xy - mean_x * mean_y + prior * slope) / (mean_xx - mean_x**2 + prior)
            slope = np.where(fitted, own.clip(0, MOST_HOST_OF_LOAD), slope)
            standing_w = np.where(fitted, mean_y - slope * mean_x, standing_w)
        has_wall = ~np.isnan(wall_w)
        return NodeDraw(
            processors_w=np.where(np.isnan(x), (wall_w - standing_w) / (1 + slope), x),
            wall_w=np.where(has_wall, wall_w, np.maximum(x, standing_w + (1 + slope) * x)),
            measured_w=np.where(has_wall, wall_w, x),
            idle_processors_w=idle_w,
            idle_w=np.maximum(idle_w, standing_w + (1 + slope) * idle_w).clip(min=0),
            host_of_load=slope,
            knows_idle=knows_idle,
        )

    def _report(self, table: NodeTable, draw: NodeDraw) -> list[str]:
        kept, changed = self._kept, []
        seconds, error_j, energy_j = kept[_ERROR]
        energy_j = np.maximum(energy_j, seconds)  # a mean of 1 W, so that the error is finite
        figures = [draw.idle_w, draw.idle_w - draw.idle_processors_w, error_j, energy_j]
        has_meter = (kept[_HOST_S] > 0) & (kept[_HOST_J] >= 0)
        figures += [draw.knows_idle, has_meter]
        for row in (seconds >= _FIRST_REPORT).nonzero()[0].tolist():
            idle_w, host_w, error, energy, idled, metered = (each.item(row) for each in figures)
            rounded = round(idle_w, 1), round(host_w, 1), round(100 * error / energy, 1)
            status = PowerModelStatus(*rounded, bool(idled), bool(metered))
            name = table.names[row]
            if name not in self.statuses or _differs(self.statuses[name], status):
                self.statuses[name] = status
                changed.append(name)
        return changed

    def _follow(self) -> NodeTable:
        """Move to the state's table. A node that is new to it starts from what its twin holds."""
        if (table := self._state.table) is self._table:
            return table
        former = self._table.rows_of(table.names) if self._table else np.full(len(table.names), -1)
        catalogue = np.array([_catalogue_figures(info) for info in table.nodes]).reshape(-1, 4).T
        # What was learnt of other hardware under the same name no longer holds.
        is_new = (take_rows(self._catalogue, former, np.nan) != catalogue).any(axis=0)
        self._table, self._catalogue = table, catalogue
        self._builds = np.unique(catalogue, axis=1, return_inverse=True)[1].ravel()
        self._kept = take_rows(self._kept, np.where(is_new, -1, former), 0.0)
        self._kept[_LOWEST_W:, is_new] = np.nan
        known = (name for name, new in zip(table.names, is_new, strict=True) if not new)
        self.statuses = {name: self.statuses[name] for name in known if name in self.statuses}
        for row in (former < 0).nonzero()[0].tolist():
            info = table.nodes[row]
            if stored := _stored_status(info):
                self._resume(row, stored)
                self.statuses[info.name] = stored
        return table

    def _resume(self, row: int, stored: PowerModelStatus) -> None:
        kept, x, y = self._kept, stored.idle_watts - stored.host_watts, stored.host_watts
        kept[_LOWEST_W, row] = x
        if stored.idle_measured:
            kept[[_IDLE_S, _IDLE_J], row] = _STORED_WEIGHT, _STORED_WEIGHT * x
        if stored.host_measured:
            kept[_HOST, row] = _STORED_WEIGHT * np.array([1, x, y, x * x, x * y])


def predicted_watts(table: NodeTable, draw: NodeDraw) -> Floats:
    """What the policy's model expects each node to draw at the wall, by its pods' requests."""
    model, requested = table.model, np.minimum(table.requested, table.model.size)
    working_w = model.core_w * requested[CORES] + model.gpu_w * requested[GPUS]
    working_w += model.waking_w * table.occupied
    watts: Floats = draw.idle_w + (1 + draw.host_of_load) * working_w
    return watts


def _stored_status(info: NodeInfo) -> PowerModelStatus | None:
    """What the node's twin holds, unless the node cannot draw that."""
    stored = info.twin.status.power_model if info.twin else None
    most_w = max_plausible_watts(info.traits.facts, whole_host=True)
    is_plausible = stored and 0 < stored.idle_watts <= most_w and stored.host_watts <= most_w
    return stored if is_plausible else None


def _read(readings: Readings, table: NodeTable) -> tuple[Floats, Floats]:
    """Each row's reading of its processors, and its reading at the wall."""
    power, unread = readings.power, np.full(len(table.names), np.nan)
    watts = power.watts(table.rows) if power else unread
    processors_w, wall_w = (unread, watts) if power and power.source.whole_host else (watts, unread)
    if readings.hosts:
        wall_w = np.where(np.isnan(own := _column(readings.hosts, table)), wall_w, own)
    return processors_w, wall_w


def _column(watts: Mapping[str, float], table: NodeTable) -> Floats:
    return np.array([watts.get(name, math.nan) for name in table.names])


def _catalogue_figures(info: NodeInfo) -> tuple[float, float, float, float]:
    """The idle watts of the processors and of the rest, the line's slope, and the rating."""
    model = info.traits.model
    rated_w = model.cpu_w_by_load[-1] + model.gpus * model.gpu_rated_w
    idle_w = model.cpu_w_by_load[0] + model.gpus * model.gpu_idle_w
    return idle_w, model.host_w, model.host_of_load, rated_w


def _differs(old: PowerModelStatus, new: PowerModelStatus) -> bool:
    watts = max(abs(old.idle_watts - new.idle_watts), abs(old.host_watts - new.host_watts))
    return (
        (old.idle_measured, old.host_measured) != (new.idle_measured, new.host_measured)
        or watts > _MATERIAL_SHARE * old.idle_watts
        or abs(old.error_pct - new.error_pct) > _MATERIAL_POINTS
    )
