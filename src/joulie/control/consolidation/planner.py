"""Chooses the nodes to empty, and says of every other node with pods why it stays.

A search finds all the nodes that can be emptied together. They go on standby, so that no
replacement lands on a node whose turn is still to come. A few at a time are then handed to the
`Evictor`, each after a search has found it worth emptying once more.
"""

import math
import operator
from collections.abc import Callable, Container, Mapping, Sequence, Set
from functools import cache

from joulie.api.consolidation import ConsolidationReason, node_objection
from joulie.api.taints import STANDBY_RANK
from joulie.api.twin import ConsolidationStatus, PodMove
from joulie.api.units import Seconds
from joulie.control.consolidation import steps
from joulie.control.consolidation.evictor import ConsolidationPlan, Evictor, PassInputs
from joulie.control.consolidation.movable import MovablePods, Obstacle, pods_to_move
from joulie.control.consolidation.search import Evacuation, MoveSimulation
from joulie.control.pods import PodInfo
from joulie.control.policy import AwakeDemand, SimulatedSchedule
from joulie.control.settings import AdaptiveSettings
from joulie.control.state import Change, ClusterState

MOST_PODS_TRIED = 1000  # this bounds the time of one search

_LONGEST_BETWEEN_SEARCHES: Seconds = 600.0
_Reason = ConsolidationReason


class ConsolidationPlanner:
    """The consolidation of one term of a leader, which must know every Node when it begins."""

    def __init__(self, state: ClusterState, settings: AdaptiveSettings) -> None:
        self._surplus: Set[str] = frozenset()  # the nodes that new pods should avoid
        self._destinations: Set[str] = frozenset()  # those that are to take their pods
        self.statuses: dict[str, ConsolidationStatus] = {}
        self.restated: set[str] = set()  # the nodes whose status the last pass has changed
        self._state, self._adaptive, self._settings = state, settings, settings.consolidation
        self._evictor = Evictor(state, settings)
        self._planned: dict[str, Evacuation] = {}  # in the order of their turns
        self._ranks: Mapping[str, int] = {}
        self._ranked_for: tuple[object, ...] = (object(),)
        self._searched_at, self._closes_at = -math.inf, math.inf
        self._blocked_since: dict[str, float] = {}  # by something that should pass
        self._refused_at: dict[str, float] = {}  # while one search cannot try every node
        sleep = settings.sleep
        self._interval = max(sleep.recheck, min(sleep.after, _LONGEST_BETWEEN_SEARCHES))

    @property
    def awake(self) -> set[str]:
        """The nodes that are to take pods, and those that must be able to take theirs back."""
        return self._evictor.wakes | (self._state.table.rows.keys() & self._evictor.evicting)

    @property
    def recheck_at(self) -> float:
        """When a step is due that should not wait for the next measurement."""
        return min(self._evictor.recheck_at, self._closes_at)

    @property
    def stable_until(self) -> float:
        """Until when nothing is due unless the cluster changes."""
        if self._planned or self._evictor.tainted:
            return -math.inf
        searches_at = self._searched_at + self._interval
        return min(
            self._evictor.expires_at, searches_at if self._state.pods.by_workload else math.inf
        )

    def needs_replan(self, change: Change) -> bool:
        """Whether a node that is being emptied may now take its next step."""
        return self._evictor.needs_replan(change)

    def plan(
        self,
        schedule: SimulatedSchedule | None,
        demand: AwakeDemand,
        held: Callable[[str], float],
        now: float,
    ) -> ConsolidationPlan:
        """Make one pass. `held` says until when a node must stay awake even if it is empty."""
        state, evictor = self._state, self._evictor
        schedule = schedule if state.pods_known and state.disruption_budgets.known else None
        self.restated = set()
        spans = (span for w in self._settings.hours if evictor.tainted for span in w.spans(now))
        self._closes_at = min((end for _, end in spans if end > now), default=math.inf)

        def recheck(name: str, pods: Sequence[PodInfo]) -> Evacuation | Obstacle:
            if schedule is None:
                return Obstacle(_Reason.ClusterUnreadable)
            return self._simulation(schedule, demand, now).evacuate(name, pods, begun=True)

        movable = cache(lambda: MovablePods(state, self._settings, evictor.records.values(), now))
        halt = self._halt(now) if schedule else _Reason.ClusterUnreadable
        evictor.advance(inputs := PassInputs(now, demand, halt, movable, recheck))
        if schedule is None:
            self._planned, self._surplus, self._searched_at = {}, frozenset(), -math.inf
            for name in list(self.statuses):
                self._report(name, None)
        elif self._search_is_due(inputs):
            self._search(schedule, held, inputs)
            for name in self._next_in_turn(inputs):
                evictor.begin(name, self._planned.pop(name), now)
        self._give_back({*demand.spare, *demand.pending, *evictor.wakes})
        plan = evictor.plan()
        for name in plan.changed:
            self._follow_record(name, now)
        return plan

    def ranks(self, open_nodes: Mapping[str, int] | None) -> Mapping[str, int] | None:
        """A policy's open nodes without the surplus. The same answer is the same object."""
        if not self._surplus:
            return open_nodes
        basis = open_nodes, self._surplus, self._destinations, self._state.table
        if not all(map(operator.is_, basis, self._ranked_for)):
            ranks = dict.fromkeys(self._state.table.names, 0)
            if open_nodes is not None:
                ranks = dict.fromkeys(self._destinations, STANDBY_RANK - 1) | dict(open_nodes)
            self._ranks = {name: rank for name, rank in ranks.items() if name not in self._surplus}
            self._ranked_for = basis
        return self._ranks

    def _halt(self, now: float) -> ConsolidationReason | None:
        if self._settings.dry_run:
            return _Reason.DryRun
        if not self._settings.max_nodes.amount:
            return _Reason.Paused
        hours = self._settings.hours
        return None if not hours or any(w.holds_at(now) for w in hours) else _Reason.OutsideHours

    def _search_is_due(self, inputs: PassInputs) -> bool:
        since = inputs.now - self._searched_at
        if not 0 <= since < self._interval:
            return True
        return since >= self._adaptive.sleep.recheck and bool(self._next_in_turn(inputs))

    def _next_in_turn(self, inputs: PassInputs) -> list[str]:
        """The planned nodes that can begin now, as many as may be emptied at once."""
        state, table, names = self._state, self._state.table, list[str]()
        if inputs.halt or not self._planned:
            return names
        slots = self._settings.max_nodes.of(len(table.names)) - len(self._evictor.evicting)
        for name in self._planned.keys() & table.rows.keys() if slots > 0 else ():
            calm = inputs.now >= state.pods.on(name).bound_at + self._adaptive.sleep.after
            if calm and table.rank[table.rows[name]] == STANDBY_RANK:
                names += [] if self._not_yet(name, inputs, ()) else [name]
        return [name for name in self._planned if name in names][:slots]

    def _not_yet(self, name: str, inputs: PassInputs, excused: Container[str]) -> Obstacle | None:
        """A pod for whose sake the node cannot begin just now, unless its workload is `excused`."""
        for pod in self._state.pods.on(name).pods.values():
            if pod.daemon_or_static or pod.workload in excused:
                continue
            if pod.terminating:
                return Obstacle(_Reason.StuckTerminating, pod)
            if not inputs.movable().can_go_now(pod):
                return Obstacle(_Reason.WorkloadNotReady, pod)
        return None

    def _simulation(
        self, schedule: SimulatedSchedule, demand: AwakeDemand, now: float
    ) -> MoveSimulation:
        evictor = self._evictor
        kept = {*demand.spare, *demand.pending, *evictor.wakes}
        return MoveSimulation(
            self._state, self._adaptive, schedule, kept, evictor.tainted, evictor.disrupted, now
        )

    def _search(
        self, schedule: SimulatedSchedule, held: Callable[[str], float], inputs: PassInputs
    ) -> None:
        state, table, now, evictor = self._state, self._state.table, inputs.now, self._evictor
        needed = {*inputs.demand.spare, *inputs.demand.pending, *schedule.contended, *evictor.wakes}
        occupied = [table.names[row] for row in table.occupied.nonzero()[0].tolist()]
        blocked_since, self._blocked_since = self._blocked_since, {}
        for name in self.statuses.keys() - occupied:
            self._report(name, None)
        candidates, disrupted = {}, evictor.disrupted
        for name in (each for each in occupied if each not in evictor.tainted):
            pods, is_needed = pods_to_move(state, name), name in needed or now < held(name)
            obstacle = self._obstacle(name, pods, inputs, is_needed=is_needed)
            if not obstacle and (passing := self._not_yet(name, inputs, disrupted)):
                # Most of these pass soon, and the node should not lose its turn for them.
                since = self._blocked_since[name] = blocked_since.get(name, now)
                obstacle = passing if now >= since + self._settings.timeout else None
            if pods and not obstacle:
                candidates[name] = pods
            else:
                self._report(name, _refusal(obstacle) if obstacle else None)
        self._planned, self._searched_at = {}, now
        if candidates:
            self._try(candidates, self._simulation(schedule, inputs.demand, now), inputs)
        self._destinations = {node for each in self._planned.values() for _, node in each.moves}
        unused = (table.may_empty > 0) & (table.occupied == 0) & bool(state.pods.by_workload)
        empty = {table.names[row] for row in unused.nonzero()[0].tolist()}
        surplus = (
            {name for name in empty - needed if now >= held(name)}
            | self._planned.keys()
            | evictor.tainted
        )
        if self._settings.dry_run:
            surplus, self._destinations = set(), frozenset()
        if surplus != self._surplus:
            self._surplus = surplus

    def _obstacle(
        self, name: str, pods: list[PodInfo], inputs: PassInputs, *, is_needed: bool
    ) -> Obstacle | None:
        """What rules a node out before any simulation."""
        info = self._state.nodes[name]
        if reason := node_objection(info.node):
            return Obstacle(reason)
        if not info.up:
            return Obstacle(_Reason.NodeNotReady)
        if steps.backs_off(self._evictor.records.get(name), inputs.now):
            return Obstacle(_Reason.BackingOff)
        return inputs.movable().obstacle_among(pods) or (
            Obstacle(_Reason.CapacityNeeded) if is_needed else None
        )

    def _try(
        self, candidates: dict[str, list[PodInfo]], simulation: MoveSimulation, inputs: PassInputs
    ) -> None:
        """Nodes on standby go first, so that the choice does not wander while they wait."""
        state, table, left = self._state, self._state.table, MOST_PODS_TRIED
        waiting = {name for name in candidates if table.rank[table.rows[name]] == STANDBY_RANK}
        waiting |= self._surplus
        names = simulation.in_order(candidates, waiting)
        for name in self._evictor.evicting:
            simulation.evacuate(name, pods := pods_to_move(state, name), begun=True)
            left -= len(pods)
        refused = {name: self._refused_at.get(name, -math.inf) for name in names}
        for name in sorted(names, key=refused.__getitem__):
            found: Evacuation | Obstacle = Obstacle(_Reason.Destination)
            if not simulation.is_destination(name):
                if left <= 0:
                    continue
                found = simulation.evacuate(name, candidates[name], begun=False)
                left -= len(candidates[name])
            if isinstance(found, Obstacle):
                refused[name] = inputs.now
                self._report(name, _refusal(found))
            else:
                self._planned[name], refused[name] = found, -math.inf
                self._report(name, _proposal(found, inputs.halt or _Reason.Planned))
        self._refused_at = refused if left <= 0 else {}
        for name in candidates.keys() - self._planned.keys():
            if (status := self.statuses.get(name)) and status.moves:
                self._report(name, None)

    def _give_back(self, needed: Set[str]) -> None:
        """A node that is needed after all leaves the surplus at once."""
        if taken := (needed & self._surplus) - self._evictor.tainted:
            self._surplus = self._surplus - taken
            for name in taken & self._planned.keys():
                del self._planned[name]
                self._report(name, _refusal(Obstacle(_Reason.CapacityNeeded)))

    def _follow_record(self, name: str, now: float) -> None:
        record, status = self._evictor.records.get(name), self.statuses.get(name)
        if record and record.phase == "evicting":
            left = {pod.uid for pod in pods_to_move(self._state, name)}
            moves = tuple(m for m in status.moves if m.pod_uid in left) if status else ()
            uid = record.under_way
            reason = _Reason.Evicting.name
            self._report(
                name, ConsolidationStatus(reason, uid, record.gain_watts, moves, record.wakes)
            )
        elif status and status.reason == _Reason.Evicting.name:
            backs_off = steps.backs_off(record, now)
            self._report(name, _refusal(Obstacle(_Reason.BackingOff)) if backs_off else None)
            if record and record.stopped_by:
                self._surplus = self._surplus - {name}

    def _report(self, name: str, status: ConsolidationStatus | None) -> None:
        if status != self.statuses.get(name):
            self.restated.add(name)
            if status is None:
                del self.statuses[name]
            else:
                self.statuses[name] = status


def _refusal(obstacle: Obstacle) -> ConsolidationStatus:
    reason, pod, gain_w = obstacle
    gain_w = None if gain_w is None else float(round(gain_w))
    return ConsolidationStatus(reason.name, pod.uid if pod else "", gain_w)


def _proposal(found: Evacuation, reason: ConsolidationReason) -> ConsolidationStatus:
    moves = tuple(PodMove(pod.uid, node) for pod, node in found.moves)
    return ConsolidationStatus(reason.name, "", float(round(found.gain_w)), moves, found.wakes)
