"""The fleet in columns, a row for each node, updated in place as objects change."""

from dataclasses import dataclass, fields, replace
from itertools import repeat
from typing import TypeVar

import numpy as np

from joulie.api.units import Seconds, Watts
from joulie.control.bursts import Forecast
from joulie.control.columns import Flags, Floats, Ints
from joulie.control.facts import NodeFacts
from joulie.control.marginal import rating
from joulie.control.placement import FleetView
from joulie.extender.records import TwinRecord

# Every name that we have never heard of shares this row, which stays unknown.
_STRANGERS = 0


@dataclass(frozen=True, slots=True)
class NodeState:
    exists: bool  # a twin or NodeHardware can be there before its Node, and after it
    labelled_eco: bool
    facts: NodeFacts
    twin: TwinRecord | None


@dataclass(frozen=True)
class Books:
    """The extender's own columns, beside those that the policy reads."""

    exists: Flags
    updated_at: Floats
    bound_w: Floats  # of pods that the twin's measurement does not show yet
    # The latest answer about each node, for the metrics. NaN: never asked.
    standard_score: Floats
    performance_score: Floats
    projected_headroom: Floats

    @classmethod
    def unknown(cls, nodes: int) -> "Books":
        return cls(
            exists=np.zeros(nodes, dtype=bool),
            updated_at=np.full(nodes, np.nan),
            bound_w=np.zeros(nodes),
            standard_score=np.full(nodes, np.nan),
            performance_score=np.full(nodes, np.nan),
            projected_headroom=np.full(nodes, np.nan),
        )


Table = TypeVar("Table", FleetView, Books)


class Fleet:
    def __init__(self, staleness_threshold: Seconds) -> None:
        self.view = FleetView.unknown(1)
        self.books = Books.unknown(1)
        self.held_w: Floats = np.zeros(1)  # of pods that are scored but not yet bound
        self._holds = 0
        self.rows: dict[str, int] = {}
        self.states: dict[str, NodeState] = {}
        self._free_rows: list[int] = []
        self._staleness_threshold = staleness_threshold

    def rows_of(self, names: list[str]) -> Ints:
        return np.fromiter(map(self.rows.get, names, repeat(_STRANGERS)), np.int64, len(names))

    def view_at(self, now: float) -> FleetView:
        # A time far in the future is no more believable than an old one.
        age = np.abs(now - self.books.updated_at)
        np.less_equal(age, self._staleness_threshold, out=self.view.fresh)
        np.add(self.books.bound_w, self.held_w, out=self.view.unseen_w)
        return self.view

    def put(self, name: str, state: NodeState) -> None:
        row = self.rows.get(name) or self._new_row(name)
        if self.books.exists[row] and not state.exists:
            _forget(self.books, row)
        self.states[name] = state
        view, twin, rated = self.view, state.twin or TwinRecord(name), rating(state.facts)
        self.books.exists[row] = state.exists
        view.labelled_eco[row] = state.labelled_eco
        view.cores[row], view.cpu_w[row], view.gpu_w[row] = rated.cores, rated.cpu_w, rated.gpu_w
        view.classes[row] = twin.node_class
        view.budget_w[row] = twin.budget_w or 0.0
        view.trend_w_per_min[row] = twin.trend_w_per_min or 0.0
        # numpy stores None as NaN.
        self.books.updated_at[row] = twin.updated_at
        view.power_w[row] = twin.power_w
        view.headroom[row] = twin.headroom
        view.cooling_stress[row] = twin.cooling_stress

    def hold(self, forecast: Forecast, sign: int) -> None:
        self.held_w[forecast.rows] += sign * forecast.watts
        self._holds += sign
        if not self._holds:
            self.held_w.fill(0)  # sweep away the rounding errors

    def charge(self, name: str, watts: Watts) -> None:
        self.books.bound_w[self.rows[name]] = watts

    def remove(self, name: str) -> None:
        if row := self.rows.pop(name, None):
            del self.states[name]
            _forget(self.view, row)
            _forget(self.books, row)
            self._free_rows.append(row)

    def _new_row(self, name: str) -> int:
        if not self._free_rows:
            size = len(self.held_w)
            self.view, self.books = _doubled(self.view, size), _doubled(self.books, size)
            self.held_w = np.append(self.held_w, np.zeros(size))
            self._free_rows = list(reversed(range(size, 2 * size)))
        row = self.rows[name] = self._free_rows.pop()
        return row


def _doubled(table: Table, size: int) -> Table:
    extra = table.unknown(size)
    columns = [field.name for field in fields(table)]
    return replace(table, **{c: np.append(getattr(table, c), getattr(extra, c)) for c in columns})


def _forget(table: Table, row: int) -> None:
    blank = table.unknown(1)
    for field in fields(table):
        getattr(table, field.name)[row] = getattr(blank, field.name)[0]
