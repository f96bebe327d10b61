"""Steers any scheduler by taints: soft ones rank the nodes, and a hard one closes a budget's."""

import math
from collections import deque
from collections.abc import Collection, Mapping, Set
from functools import cache
from typing import NamedTuple

from joulie.api.core import Taint
from joulie.api.taints import OVER_BUDGET, SOFT_TAINTS, STANDBY_RANK
from joulie.control.settings import AdaptiveSettings
from joulie.control.sleep import RATE_WINDOW
from joulie.control.state import ClusterState
from joulie.control.table import NodeTable


class PlannedTaints(NamedTuple):
    """The steering taints of every node that should have any, and where they have just changed."""

    by_node: Mapping[str, frozenset[Taint]]
    changed: Collection[str]


class _Hold(NamedTuple):
    """When a node gets more taints, and the best rank that it was given in the meantime."""

    until: float
    rank: int


class TaintPlanner:
    """Turns the ranks that a policy gives its open nodes into taints. The others go on standby.

    A node loses taints at once. It gains some only when it could have had them for `SLEEP_AFTER`,
    and within a rate limit. A new leader reads each node's rank from its taints.
    """

    def __init__(self, state: ClusterState, settings: AdaptiveSettings) -> None:
        self._state = state
        self._hold = settings.sleep.after
        self._per_minute = settings.standby_per_minute
        self._table: NodeTable | None = None
        self._open: Mapping[str, int] | None = None  # as last compared with the ranks
        self._ranks: dict[str, int] = {}  # of every node in the table
        self._due: dict[str, _Hold] = {}  # of the nodes that have too few taints
        self._tainted_at: deque[float] = deque()  # within the rate limit's window
        self._held_back: Set[str] = frozenset()
        self._held_back_version = -1
        self._taints: Mapping[str, frozenset[Taint]] = {}

    @property
    def stable_until(self) -> float:
        """When the next node is due to get more taints."""
        return min((hold.until for hold in self._due.values()), default=math.inf)

    def plan(
        self, open_nodes: Mapping[str, int] | None, now: float, *, holds_back: bool
    ) -> PlannedTaints:
        """Without `open_nodes`, no node is ranked. `holds_back` taints for tight budgets too."""
        state = self._state
        changed = self._follow(None if open_nodes is None else state.table)
        if open_nodes is not None:
            changed |= self._untaint(open_nodes, now) | self._taint(now)
        version = state.held_back_version if holds_back else -1
        if version != self._held_back_version:
            held_back = frozenset(state.held_back if holds_back else ())
            changed |= held_back ^ self._held_back
            self._held_back, self._held_back_version = held_back, version
        if changed:
            self._taints = taints = dict(self._taints)  # an earlier plan keeps its own
            for name in changed:
                if own := _taints(self._ranks.get(name, 0), name in self._held_back):
                    taints[name] = own
                else:
                    taints.pop(name, None)
        return PlannedTaints(self._taints, sorted(changed))

    def _follow(self, table: NodeTable | None) -> set[str]:
        """Move to a new table. Returns the tainted nodes that have joined or left."""
        if table is self._table:
            return set()
        before = self._ranks
        found = zip(table.names, table.rank.tolist(), strict=True) if table else ()
        self._ranks = ranks = {name: before.get(name, int(rank)) for name, rank in found}
        self._due = {name: hold for name, hold in self._due.items() if name in ranks}
        self._table, self._open = table, None
        return {name for name, rank in before.items() ^ ranks.items() if rank}

    def _untaint(self, open_nodes: Mapping[str, int], now: float) -> set[str]:
        """Returns the nodes that have lost taints, and starts the hold of those that gain some."""
        if open_nodes is self._open:
            return set()
        self._open, changed, due = open_nodes, set(), {}
        for name, rank in self._ranks.items():
            if (wanted := open_nodes.get(name, STANDBY_RANK)) > rank:
                until, best = self._due.get(name, (math.inf, wanted))
                due[name] = _Hold(min(until, now + self._hold), min(best, wanted))
            elif wanted < rank:
                self._ranks[name] = wanted
                changed.add(name)
        self._due = due
        return changed

    def _taint(self, now: float) -> set[str]:
        """Returns the nodes that have gained taints."""
        lately = self._tainted_at
        while lately and not 0 <= now - lately[0] < RATE_WINDOW:
            lately.popleft()
        due = [name for name, hold in self._due.items() if hold.until <= now]
        # The scheduler is already kept off a node that is not awake.
        due.sort(key=lambda name: (name in self._state.sleepers, name))
        del due[self._per_minute - len(lately) :]
        for name in due:
            self._ranks[name], self._open = self._due.pop(name).rank, None
            lately.append(now)
        return set(due)


@cache
def _taints(rank: int, held_back: bool) -> frozenset[Taint]:
    return frozenset([*SOFT_TAINTS[:rank], *[OVER_BUDGET] * held_back])
