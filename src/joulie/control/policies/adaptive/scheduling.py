"""A simulation of scheduling the pending pods on all nodes, to learn which ones they need."""

import math
from collections.abc import Container, Hashable, Iterable
from dataclasses import dataclass, field
from itertools import chain, islice, repeat

import numpy as np

from joulie.api.taints import STANDBY_RANK
from joulie.api.units import Seconds
from joulie.control.columns import Flags, Floats, as_columns
from joulie.control.pods import PodInfo
from joulie.control.policies.adaptive.placement import MarginalCost
from joulie.control.policies.adaptive.spare import SpareNodes
from joulie.control.scheduling.pending import Batch, PendingBatches
from joulie.control.scheduling.retries import Retries, Retry
from joulie.control.scheduling.snapshot import SLACK, Room, Snapshot, cheapest_first
from joulie.control.state import ClusterState
from joulie.control.table import NodeTable, by_phase

# Pods that are preempted may take any time to end. After this long, another node may be quicker.
PREEMPTION_PATIENCE: Seconds = 300.0

_NODES_PER_QUEUED_POD = 4
_SORTED_WHOLE = 32  # up to this many nodes for each that is wanted

# A pending pod takes the node that is ready soonest, whatever it costs. Factors that are powers of
# two keep the order of the costs exact.
_UNREADY_MARKUP = by_phase(1.0, waking=2.0**128, asleep=2.0**256, stopping=2.0**384)
# Every new pod is pending for a moment, which must not open a node while an open one has room.
_STANDBY_MARKUP = 2.0**32
# A node that is being emptied is given back sooner than another is woken.
_CONSOLIDATING_MARKUP = 2.0**64


@dataclass(slots=True)
class NeededNodes:
    """The nodes that a scheduling simulation has used."""

    pending: dict[str, int] = field(default_factory=dict)  # with the pending pods placed on each
    pending_performance: set[str] = field(default_factory=set)  # such a pod waits or queues here
    contended: set[str] = field(default_factory=set)  # pods queue for them, so none may be slowed
    refused: set[str] = field(default_factory=set)  # pods were placed there, and stayed pending
    waiting: dict[str, str] = field(default_factory=dict)  # by pod, the node that is not awake
    spare: SpareNodes = field(default_factory=SpareNodes)
    room: Room | None = None  # what the pending pods have left
    holds_until: float = math.inf  # unless the cluster changes


@dataclass(slots=True)
class _Outcome:
    """What has come of one batch."""

    batch: Batch
    suited: Flags
    costs: Floats | None = None  # None: no node has room for it
    offered: dict[int, int] = field(default_factory=dict)  # the pods on each row
    retry: Retry | None = None

    @property
    def queued(self) -> int:
        """The pods that have to wait for others to end."""
        return 0 if self.retry else len(self.batch.pods) - sum(self.offered.values())


class SchedulingSimulation:
    """Places the pending pods, each on the node where it costs least, once in every pass.

    If it `confines` them, performance pods get no node outside the pool.
    """

    def __init__(self, state: ClusterState, *, confines: bool = False) -> None:
        self._state = state
        self._confines = confines
        self._batches = PendingBatches(state)
        self._retries = Retries(state)
        self._preempting_until: dict[Hashable, float] = {}  # by batch

    def run(
        self, cost: MarginalCost, pool: Container[str], now: float
    ) -> tuple[Snapshot, NeededNodes]:
        """Returns the nodes as the pods leave them, and those that the pods need."""
        snapshot, needed, batches = Snapshot(self._state, now), NeededNodes(), self._batches.pick()
        needed.room = snapshot.room
        self._retries.keep(keys := self._batches.keys)
        self._preempting_until = {k: at for k, at in self._preempting_until.items() if k in keys}
        if not batches:
            return snapshot, needed
        table, outcomes = (
            snapshot.table,
            [_Outcome(each, snapshot.suited(each)) for each in batches],
        )
        for each in outcomes:
            if each.batch.kind.performance and self._confines:
                each.suited &= [name in pool for name in table.names]
        self._price(snapshot, outcomes, cost)
        for each in outcomes:
            self._place(snapshot, each, now)
        # The members of a gang stay pending for as long as any of them lacks a node.
        waiting = {
            _gang(e.batch.pod) for e in outcomes if e.queued or any(table.phase[[*e.offered]])
        }
        for each in outcomes:
            if not (each.batch.pod.gang and not each.retry and _gang(each.batch.pod) in waiting):
                needed.refused |= self._review(table, each, now)
            self._batches.note(each.batch, found_a_node=bool(each.offered))
            _note(needed, table, each)
        self._queue(snapshot, [each for each in outcomes if each.queued], needed)
        ends = [
            self._retries.stable_until,
            *(t for t in self._preempting_until.values() if t > now),
        ]
        needed.holds_until = now if self._batches.has_unseen else min(ends)
        return snapshot, needed

    def _price(self, snapshot: Snapshot, outcomes: list[_Outcome], cost: MarginalCost) -> None:
        fits = snapshot.room.had(as_columns([snapshot.requests(each.batch) for each in outcomes]))
        fits &= [each.suited for each in outcomes]
        if not (fitting := np.flatnonzero(fits.any(axis=1)).tolist()):
            return
        pods = (outcomes[index].batch.pod for index in fitting)
        costs = cost.of_classes([(pod.requests, pod.demand.performance) for pod in pods])
        costs *= _UNREADY_MARKUP[snapshot.table.phase.astype(np.int64)]
        costs[:, snapshot.table.awake & (snapshot.table.rank == STANDBY_RANK)] *= _STANDBY_MARKUP
        costs[:, snapshot.table.consolidating > 0] *= _CONSOLIDATING_MARKUP
        for index, own in zip(fitting, costs, strict=True):
            outcomes[index].costs = np.where(fits[index], own, math.inf)

    def _place(self, snapshot: Snapshot, outcome: _Outcome, now: float) -> None:
        batch, table = outcome.batch, snapshot.table
        if batch.pod.nominated:
            until = self._preempting_until.setdefault(batch.key, now + PREEMPTION_PATIENCE)
            if now < until:
                return
        outcome.retry = self._retries.under_way(batch, now)
        if outcome.retry:
            outcome.offered = _being_tried(table, outcome.retry)
        elif outcome.costs is not None:
            outcome.offered = snapshot.place(batch, outcome.costs)

    def _review(self, table: NodeTable, outcome: _Outcome, now: float) -> set[str]:
        """Offer a batch other nodes if it has refused these. Returns those that it has refused."""
        batch, retries = outcome.batch, self._retries
        if not retries.is_refused(batch, outcome.offered, now):
            return set()
        costs = np.full(len(table.names), math.inf) if outcome.costs is None else outcome.costs
        retry = outcome.retry = retries.try_others(batch, outcome.offered, costs, now)
        outcome.offered = _being_tried(table, retry)
        return retry.refused

    def _queue(self, snapshot: Snapshot, outcomes: list[_Outcome], needed: NeededNodes) -> None:
        """Let the pods that found no room queue for the nodes that lack the least."""
        table, outcomes = snapshot.table, [e for e in outcomes if not e.batch.pod.nominated]
        if not outcomes:
            return
        requests = as_columns([each.batch.pod.requests for each in outcomes])
        shares = (requests - snapshot.room.free[:, None]) * table.model.per_unit[:, None]
        could_hold = np.logical_and.reduce(requests - SLACK <= table.capacity[:, None])
        could_hold &= [each.suited for each in outcomes]
        lacking = np.where(could_hold, np.maximum.reduce(shares), math.inf)
        for each, own in zip(outcomes, lacking, strict=True):
            names = [table.names[row] for row in _least(own, _NODES_PER_QUEUED_POD * each.queued)]
            needed.contended.update(names)
            if each.batch.kind.performance:
                needed.pending_performance.update(names)


def has_room(table: NodeTable, pod: PodInfo, nodes: Iterable[str]) -> bool:
    """Whether one of these nodes meets the pod's own rules and has room for it right now."""
    if pod.rules is None:
        return False
    suited = table.matcher.matching(pod.rules)
    cores, memory, gpus = (amount - SLACK for amount in pod.requests)
    for name in nodes:
        if (row := table.rows.get(name)) is not None and suited[row] and not table.phase[row]:
            free = table.free[:, row].tolist()
            if cores <= free[0] and memory <= free[1] and gpus <= free[2]:
                return True
    return False


def _note(needed: NeededNodes, table: NodeTable, outcome: _Outcome) -> None:
    pod = outcome.batch.pod
    used = {table.names[row]: pods for row, pods in outcome.offered.items()}
    if pod.nominated in table.rows:
        used.setdefault(pod.nominated, 0)
    for name, pods in used.items():
        needed.pending[name] = needed.pending.get(name, 0) + pods
    down = {table.names[row]: pods for row, pods in outcome.offered.items() if table.phase[row]}
    if down:
        # Equal pods may take each other's places, and all of a batch wait for a node on trial.
        keys = outcome.batch.pods
        nodes = chain.from_iterable(repeat(name, pods or len(keys)) for name, pods in down.items())
        needed.waiting.update(zip(reversed(list(keys)), nodes, strict=False))
    if pod.demand.performance:
        needed.pending_performance.update(used)
        if outcome.retry:  # kube-scheduler may only be slow to try a node that was promoted
            needed.pending_performance |= outcome.retry.busy & table.rows.keys()


def _being_tried(table: NodeTable, retry: Retry) -> dict[int, int]:
    """No pod is counted on these rows, since it is not known that any will come."""
    rows = table.rows_of(retry.trying).tolist()
    return {row: 0 for row in rows if row >= 0 and table.takes_pods[row]}


def _gang(pod: PodInfo) -> tuple[str, str]:
    return pod.namespace, pod.gang


def _least(costs: Floats, count: int) -> list[int]:
    """That many of the rows of finite cost, cheapest first."""
    if len(costs) > _SORTED_WHOLE * count:
        return list(islice(cheapest_first(costs), count))
    rows = costs.argsort(kind="stable")[:count]
    cheapest: list[int] = rows[costs[rows] < math.inf].tolist()
    return cheapest
