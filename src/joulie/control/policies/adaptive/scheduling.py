"""A simulation of scheduling, with every node on offer, to learn which of them are needed.

It places the pending pods first, and then placeholders for pods yet to come. Joulie keeps room
for about √n / 2 more pods of a kind where n are running, and for more after a burst, so that most
new pods need not wait for a boot.
"""

import math
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

import msgspec
import numpy as np

from joulie.api.units import Seconds
from joulie.control.columns import Amounts, Flags, Floats, as_columns
from joulie.control.pods import PodIndex, PodKind
from joulie.control.policies.adaptive.placement import MarginalCost, pod_terms
from joulie.control.table import PHASE_CODES, NodeTable

# A pod this young is part of a burst. It is about the time that a node needs to boot.
RECENT: Seconds = 300.0
# A pod that has waited this long beside room that seems to suit it has a rule that we cannot see.
PATIENCE: Seconds = 60.0

# These bound the time of a pass. The oldest waiting pods and the largest groups come first.
_MOST_PENDING_REQUESTS = 128
_MOST_GROUPS = 64
# Random arrivals move a count of n pods by about its root, and a burst shows in the recent ones.
_SPARE_PER_ROOT = 0.5
_SPARE_PER_RECENT = 0.5
_LARGE_QUANTILE = 0.9
_NODES_PER_QUEUED_POD = 4
_SLACK = 1e-6
_FOUND_WITHOUT_SORTING = 32


def _by_phase(otherwise: float, **values: float) -> Floats:
    return np.array([values.get(phase, otherwise) for phase in PHASE_CODES])


# A pending pod takes the node that is ready soonest, whatever it costs. Factors that are powers of
# two keep the order of the costs exact.
_UNREADY_MARKUP = _by_phase(1.0, waking=2.0**128, asleep=2.0**256, stopping=2.0**384)
# For spare room, a sleeping node must be this much cheaper than an awake one to be woken.
_WAKING_MARKUP = _by_phase(1.0, stopping=1.2, asleep=1.2)


class Batch(msgspec.Struct, frozen=True, gc=False):
    """Some equal pods to find room for."""

    kind: PodKind
    requests: Amounts
    pods: int
    pending_since: float | None = None  # of the oldest; None for placeholders


@dataclass(slots=True)
class NeededNodes:
    """The nodes that a scheduling simulation has used."""

    pending: dict[str, int] = field(default_factory=dict)  # with the pending pods placed on each
    spare: set[str] = field(default_factory=set)  # they hold placeholders
    pending_performance: set[str] = field(default_factory=set)  # such a pod waits or queues here
    spare_performance: set[str] = field(default_factory=set)
    contended: set[str] = field(default_factory=set)  # pods queue for them, so none may be slowed
    pending_fits: bool = False  # whether any node has room for a pending pod


def pending_batches(pods: PodIndex) -> list[Batch]:
    """The pods that wait for a node, the oldest first."""
    batches = [
        Batch(kind, requests, len(waiting), min(waiting.values()))
        for (kind, requests), waiting in pods.pending.items()
    ]
    return sorted(batches, key=lambda batch: batch.pending_since or 0.0)[:_MOST_PENDING_REQUESTS]


def placeholder_batches(pods: PodIndex, spare: float, now: float) -> tuple[list[Batch], float]:
    """For each kind of pod a large placeholder, then typical ones; and until when they hold."""
    large, typical, until = [], [], math.inf
    groups = pods.groups.items() if spare else ()
    for kind, group in sorted(groups, key=lambda entry: -len(entry[1]))[:_MOST_GROUPS]:
        size, recent = len(group), group.created_after(now - RECENT)
        large.append(Batch(kind, group.request_at(_LARGE_QUANTILE), 1))
        room = spare * (_SPARE_PER_ROOT * math.sqrt(size) + _SPARE_PER_RECENT * len(recent))
        if room >= 2:
            cores, memory, gpus = group.total
            typical.append(Batch(kind, (cores / size, memory / size, gpus / size), int(room) - 1))
        if recent:
            until = min(until, min(recent) + RECENT)
    return large + typical, until


def simulate_scheduling(
    table: NodeTable,
    batches: list[Batch],
    cost: MarginalCost,
    pool: Container[str],
    now: float,
    *,
    can_promote: bool = True,
) -> NeededNodes:
    """Place the batches in turn, pending ones first, each on the nodes where it costs least.

    `pool` is the performance pool. Without `can_promote`, performance pods get no other node.
    """
    if not batches:
        return NeededNodes()
    simulation = _Simulation(table, pool, now)
    simulation.run(batches, cost, can_promote=can_promote)
    return simulation.needed


def has_room(table: NodeTable, kind: PodKind, requests: Amounts, nodes: Iterable[str]) -> bool:
    """Whether one of these nodes could take such a pod right now."""
    suited = table.matcher.matching(kind.rules)
    cores, memory, gpus = (amount - _SLACK for amount in requests)
    for name in nodes:
        if (row := table.rows.get(name)) is not None and suited[row] and not table.phase[row]:
            free = table.free[:, row].tolist()
            if cores <= free[0] and memory <= free[1] and gpus <= free[2]:
                return True
    return False


class _Simulation:
    """One run, with the room that its earlier batches have taken."""

    def __init__(self, table: NodeTable, pool: Container[str], now: float) -> None:
        self.needed = NeededNodes()
        self._table = table
        self._pool = pool
        self._now = now
        self._free = table.free + _SLACK
        self._left: dict[int, list[float]] = {}  # on the rows that have been looked at

    def run(self, batches: list[Batch], cost: MarginalCost, *, can_promote: bool) -> None:
        """Place every batch, and note the nodes that it needs."""
        table = self._table
        requests = as_columns([batch.requests for batch in batches])
        suited = table.matcher.matching_each([batch.kind.rules for batch in batches])
        suited &= table.takes_pods > 0
        if not can_promote:
            fast = [batch.kind.performance for batch in batches]
            suited[fast] &= [name in self._pool for name in table.names]
        fits = suited & _within(requests, self._free)

        queued = [batch.pods for batch in batches if batch.pending_since is not None]
        if (pending := len(queued)) < len(batches) or np.count_nonzero(fits):
            costs, phases = _costs(batches, cost, fits), table.phase.astype(np.int64)
            costs[pending:] *= _WAKING_MARKUP[phases]
            for index, batch in enumerate(batches):
                if index >= pending:
                    self._keep_room(batch, _cheapest_first(costs[index]))
                elif np.count_nonzero(fits[index]):
                    for_pending = costs[index] * _UNREADY_MARKUP[phases]
                    queued[index] = self._place_pending(batch, for_pending)
        if any(queued):
            lacking = self._lacking(requests[:, :pending], suited[:pending])
            for index, pods in enumerate(queued):
                if pods:
                    nearest = _cheapest(lacking[index], _NODES_PER_QUEUED_POD * pods)
                    self._queue(batches[index], nearest)

    def _keep_room(self, batch: Batch, rows: Iterable[int]) -> None:
        used = self._fill(batch, rows, batch.pods)
        self.needed.spare.update(used)
        if batch.kind.performance:
            self.needed.spare_performance.update(used)

    def _place_pending(self, batch: Batch, costs: Floats) -> int:
        """Return how many of its pods have to queue."""
        needed, unexplained = self.needed, self._is_unexplained(batch, costs)
        needed.pending_fits = True
        if unexplained:
            # Anti-affinity, a host port or a spread constraint each asks for a node of its own.
            costs[self._table.occupied > 0] = math.inf
        used = self._fill(batch, _cheapest_first(costs), 1 if unexplained else batch.pods)
        for name, pods in used.items():
            needed.pending[name] = needed.pending.get(name, 0) + pods
        if batch.kind.performance:
            needed.pending_performance.update(used)
        return 0 if unexplained else batch.pods - sum(used.values())

    def _is_unexplained(self, batch: Batch, costs: Floats) -> bool:
        """Whether kube-scheduler has long refused the pods a used node that seems to suit them."""
        table, since = self._table, self._now - PATIENCE
        if (batch.pending_since or 0.0) > since:
            return False
        rows = (costs < math.inf).nonzero()[0]
        # Where pods have just been bound, the scheduler may only be working through its queue.
        settled = np.maximum(table.phase_since[rows], table.bound_at[rows]) <= since
        refused = rows[settled & (table.occupied[rows] > 0) & (table.phase[rows] == 0)].tolist()
        return any(not batch.kind.performance or table.names[row] in self._pool for row in refused)

    def _fill(self, batch: Batch, rows: Iterable[int], most_on_a_node: int) -> dict[str, int]:
        """Take room on those nodes in turn. Returns the pods placed on each node that is used."""
        (cores, memory, gpus), count, used = batch.requests, batch.pods, {}
        for row in rows:
            free = self._left.get(row) or self._free[:, row].tolist()
            if cores <= free[0] and memory <= free[1] and gpus <= free[2]:
                pods = min(most_on_a_node, count)
                if pods > 1:
                    fitting = [f / n for f, n in zip(free, batch.requests, strict=True) if n]
                    pods = int(min([pods, *fitting]))
                self._left[row] = [
                    free[0] - pods * cores,
                    free[1] - pods * memory,
                    free[2] - pods * gpus,
                ]
                used[self._table.names[row]] = pods
                if not (count := count - pods):
                    break
        return used

    def _lacking(self, requests: Floats, suited: Flags) -> Floats:
        """For pods that fit nowhere, what each node lacks; infinite if it could never hold one."""
        table = self._table
        shares = (requests - self._free[:, None]) * table.model.per_unit[:, None]
        could_hold = suited & _within(requests - _SLACK, table.capacity)
        return np.where(could_hold, np.maximum.reduce(shares), math.inf)

    def _queue(self, batch: Batch, rows: Iterable[int]) -> None:
        names = [self._table.names[row] for row in rows]
        self.needed.contended.update(names)
        if batch.kind.performance:
            self.needed.pending_performance.update(names)


def _within(requests: Floats, room: Floats) -> Flags:
    """For each request and each node, whether the node has that much of every resource."""
    within: Flags = np.logical_and.reduce(requests <= room[:, None])
    return within


def _costs(batches: list[Batch], cost: MarginalCost, fits: Flags) -> Floats:
    """The cost of a pod of each batch on each node; infinite where it does not fit."""
    prices = cost.time_price(performance=False), cost.time_price(performance=True)
    pods = []
    for batch in batches:
        performance = batch.kind.performance
        pods.append(pod_terms(batch.requests, 0.0 if performance else 1.0, prices[performance]))
    costs = cost.of_each(pods)
    np.copyto(costs, math.inf, where=~fits)
    return costs


def _cheapest(costs: Floats, count: int) -> list[int]:
    """That many of the rows of finite cost, cheapest first."""
    if len(costs) > _FOUND_WITHOUT_SORTING * count:
        return list(islice(_cheapest_first(costs), count))
    rows = costs.argsort(kind="stable")[:count]
    cheapest: list[int] = rows[costs[rows] < math.inf].tolist()
    return cheapest


def _cheapest_first(costs: Floats) -> Iterator[int]:
    """The rows of finite cost. Most callers stop after a few, so the rest is sorted on demand."""
    for _ in range(_FOUND_WITHOUT_SORTING):
        row = int(costs.argmin())
        if costs.item(row) == math.inf:
            return
        yield row
        costs[row] = math.inf
    rows = (costs < math.inf).nonzero()[0]
    yield from rows[costs[rows].argsort(kind="stable")].tolist()
