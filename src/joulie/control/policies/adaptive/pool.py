"""The performance pool: in each hardware family, as many nodes as performance pods request."""

import math
from collections.abc import Callable, Mapping, Set
from enum import Enum

from joulie.api.times import parse_time
from joulie.api.units import Seconds
from joulie.control.changes import ChangeReader
from joulie.control.policies.adaptive.scheduling import NeededNodes
from joulie.control.policies.partition import Reason
from joulie.control.state import ClusterState


class DemandPool:
    """A node joins the pool at once, and leaves once it has not been needed for the hold time."""

    def __init__(self, state: ClusterState, hold: Seconds) -> None:
        self.members: Mapping[str, Enum] = {}
        self.surplus_since: dict[str, float] = {}  # of the members that are only being held
        self._state = state
        self._hold = hold
        self._changes = ChangeReader(state.node_changes, state.pod_changes)
        self._family_of: dict[str, str] = {}
        # By family: the share that performance pods request, of each node where they request any.
        self._fills: dict[str, dict[str, float]] = {}
        self._demanded: dict[str, dict[str, Enum]] = {}  # by family, if it has not changed

    @property
    def stable_until(self) -> float:
        """When the first member that is only being held will leave."""
        return min(self.surplus_since.values(), default=math.inf) + self._hold

    def follow_table(self, joined: Set[str]) -> None:
        """Take in a new table. The twins of the nodes that have joined say who is a member."""
        state = self._state
        members = {name: why for name, why in self.members.items() if name in state.table.rows}
        for name in joined:
            if (twin := state.nodes[name].twin) and twin.spec.profile == "performance":
                members[name] = Reason.PerformanceSlot
                if since := twin.status.adaptive and parse_time(twin.status.adaptive.surplus_since):
                    self.surplus_since[name] = since
        families = state.table.families
        self._family_of = {name: family for family, names in families.items() for name in names}
        self._fills = {family: {} for family in families}
        self.members, self._demanded = members, {}
        self._note_pods(state.pods.by_node.keys())

    def freeze(self, members: Mapping[str, Enum]) -> None:
        """Take a pool that was chosen without regard to demand."""
        self.members, self.surplus_since, self._demanded = members, {}, {}

    def follow_demand(self, needed: NeededNodes, saves: Callable[[str], bool], now: float) -> None:
        """Size the pool. `saves` says whether a node's limit is saving energy."""
        self._note_pods(self._changes.take())
        before, pods = self.members, self._state.pods
        # Spare room is no reason to give up a saving: a pending pod can still promote the node.
        spare = (n for n in needed.spare.performance if not (saves(n) and pods.on(n).occupied))
        members: dict[str, Enum] = dict.fromkeys(spare, Reason.PerformanceSpare)
        members |= dict.fromkeys(needed.spare.spread_performance, Reason.PerformanceSpare)
        members |= dict.fromkeys(needed.pending_performance, Reason.PendingPerformancePod)
        for family in self._fills:
            if (demanded := self._demanded.get(family)) is None:
                demanded = dict.fromkeys(self._demanded_in(family), Reason.PerformanceDemand)
                self._demanded[family] = demanded
            members |= demanded
        surplus = {n: self.surplus_since.get(n, now) for n in before.keys() - members.keys()}
        self.surplus_since = {n: since for n, since in surplus.items() if now < since + self._hold}
        members |= dict.fromkeys(self.surplus_since, Reason.PerformanceHold)
        if members != before:
            self.members = members
            for name in members.keys() ^ before.keys():
                self._demanded.pop(self._family_of[name], None)

    def _note_pods(self, names: Set[str]) -> None:
        state = self._state
        for name in names & self._family_of.keys():
            family, requested = self._family_of[name], state.pods.on(name).performance_requested
            fills, fill = self._fills[family], 0.0
            if any(requested):
                size = state.nodes[name].traits.model.size
                shares = [
                    part / whole for part, whole in zip(requested, size, strict=True) if whole
                ]
                fill = round(max(shares), 9)
            # Without performance pods, the choice depends on which nodes are empty.
            if fill != fills.get(name, 0.0) or not fills:
                self._demanded.pop(family, None)
            if fill:
                fills[name] = fill
            else:
                fills.pop(name, None)

    def _demanded_in(self, family: str) -> list[str]:
        """The fullest nodes, as many as the family's performance pods would fill.

        Every family keeps one, so that performance pods can start while the controller is down.
        In a pilot, that is a node which runs at full power anyway.
        """
        fills, members, pods = self._fills[family], self.members, self._state.pods
        if not fills:
            names, nodes = self._state.table.families[family], self._state.nodes
            names = [name for name in names if nodes[name].traits.facts.outside_pilot] or names
            return [min(names, key=lambda name: (name not in members, pods.on(name).occupied))]
        # Among equally full nodes members go first, and then names decide. Sorting is stable.
        in_turn = sorted(fills.keys() & members.keys()) + sorted(fills.keys() - members.keys())
        in_turn.sort(key=fills.__getitem__, reverse=True)
        return in_turn[: max(1, math.ceil(math.fsum(fills.values()) - 1e-6))]
