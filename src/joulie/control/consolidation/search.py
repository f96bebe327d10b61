"""A scheduling simulation of emptying nodes: where each pod would go, and what that would save."""

import math
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from joulie.api.consolidation import ConsolidationReason
from joulie.api.placement_rules import ReplicaGroup
from joulie.api.units import Watts
from joulie.control.columns import Flags, Floats, as_columns
from joulie.control.consolidation.movable import Obstacle
from joulie.control.pod_index import PodKind
from joulie.control.pods import PodInfo
from joulie.control.policy import SimulatedSchedule
from joulie.control.scheduling.effort import Exhausted
from joulie.control.scheduling.inter_pod import Undecidable
from joulie.control.scheduling.pending import Batch
from joulie.control.scheduling.replicas import ReplicaCounts
from joulie.control.scheduling.snapshot import Snapshot
from joulie.control.settings import AdaptiveSettings
from joulie.control.state import ClusterState

# Services use less than they request, so only this much of what requests would draw is counted on.
_USED_OF_REQUESTS = 0.5
# A pod of so many cores, or with a GPU, disrupts twice as much as a small one.
_CORES_OF_A_LARGE_POD = 16
# Demand moves. With no more than the spare room left, the next new pod would wake a node again.
_SPARE_MARGIN = 1.25
# Factors that put a node's place in the order before its replicas, and those before its cost.
_PER_TIER, _PER_REPLICA = 1e7, 1e2


class Evacuation(NamedTuple):
    """A way to empty one node."""

    moves: Sequence[tuple[PodInfo, str]]  # each pod, with the node that has room for it
    gain_w: Watts
    wakes: str = ""  # one of those nodes, which would otherwise be asleep


class MoveSimulation:
    """Empties one node after another. Each finds the room that those before it have left.

    `kept` nodes stay awake anyway. The `closed` ones take no pods. `disrupted` has the size of each
    workload of which a pod is being moved.
    """

    def __init__(
        self,
        state: ClusterState,
        settings: AdaptiveSettings,
        schedule: SimulatedSchedule,
        kept: Collection[str],
        closed: Collection[str],
        disrupted: Mapping[str, int],
        now: float,
    ) -> None:
        self._state, self._settings, self._schedule = state, settings, schedule
        self._snapshot = Snapshot(state, now, schedule.room.copy())
        self._table = table = state.table
        self._disrupted = disrupted
        self._replicas: dict[ReplicaGroup, ReplicaCounts] = {}
        self._all_rows = np.arange(len(table.names))
        self._standing_w = table.model.waking_w + table.may_sleep * table.model.idle_w

        open_rows = self._snapshot.usable & (table.drained_by_others == 0) & ~self._flags(closed)
        is_kept = self._flags(kept)
        stays_on = table.awake & ((table.occupied > 0) | (table.may_empty == 0))
        self._staying: Flags = open_rows & (stays_on | is_kept)
        self._wakeable: Flags = open_rows & ~self._staying
        # What the first pod adds to each node.
        self._opening_w = np.where(self._staying, table.model.waking_w, self._standing_w)
        self._opening_w[table.occupied > 0] = 0.0
        self._tiers = table.rank * float(settings.standby)
        self._last_tier = float(self._tiers.max()) + 1
        self._used: set[int] = set()
        self._spare_pods: list[int] | None = None  # as many as fitted at the start

    def in_order(self, pods_by_node: dict[str, list[PodInfo]], first: Container[str]) -> list[str]:
        """These nodes by the watts that they promise for the disruption, after those put `first`.

        From now on they take pods only if no other node will, and the best of them last of all.
        """
        model, staying = self._table.model, self._staying
        by_core, by_gpu = model.core_w / model.core_speed, model.gpu_w / model.gpu_speed
        usual = (
            float(np.median(own[rows])) if rows.any() else 0.0
            for own, rows in ((by_core, staying), (by_gpu, staying & model.has_gpus))
        )
        cores, _, gpus = self._table.requested
        dearer = cores * (by_core - next(usual)) + gpus * (by_gpu - next(usual))
        promised = (self._standing_w + _USED_OF_REQUESTS * dearer).tolist()
        disruption = (gpus + cores / _CORES_OF_A_LARGE_POD).tolist()

        def merit(name: str) -> tuple[bool, float, str]:
            row = self._table.rows[name]
            watts = promised[row] / (len(pods_by_node[name]) + disruption[row])
            return name not in first, -watts, name

        names = sorted(pods_by_node, key=merit)
        self._tiers[self._table.rows_of(names)] = self._last_tier + np.arange(len(names))[::-1]
        self._last_tier += len(names)
        return names

    def is_destination(self, name: str) -> bool:
        """Whether a node that has been emptied so far needs this one."""
        return self._table.rows[name] in self._used

    def evacuate(self, name: str, pods: Sequence[PodInfo], *, begun: bool) -> Evacuation | Obstacle:
        """Move all these pods off a node, or none.

        Once the node has `begun` to be emptied, it is enough that the pods fit on awake nodes.
        """
        source = self._table.rows[name]
        staying = self._staying.copy()
        staying[source] = False
        if self._spare_pods is None and not begun:
            self._spare_pods = self._fitting_spare(self._staying)
        if not pods:
            return Evacuation((), 0.0)
        rows: list[int] = []
        with self._snapshot.trial() as keep:
            found = self._place(source, pods, staying, rows, may_wake=not begun)
            if isinstance(found, Evacuation) and not begun:
                found = self._judged(found, staying)
            if isinstance(found, Evacuation):
                keep()
        if isinstance(found, Obstacle):
            self._tiers[source] = 0
            for pod, row in zip(pods, rows, strict=False):
                self._count(pod, row, source)
            return found
        self._staying, self._tiers[rows], self._opening_w[rows] = staying, 0, 0.0
        self._wakeable &= ~staying
        self._used.update(rows)
        return found

    def _place(
        self,
        source: int,
        pods: Sequence[PodInfo],
        staying: Flags,
        rows: list[int],
        *,
        may_wake: bool,
    ) -> Evacuation | Obstacle:
        """Adds each pod's new row to `rows`, and a node that it wakes to `staying`."""
        table, wakes = self._table, ""
        watts = self._working_watts(pods)
        offered = staying.copy()
        if may_wake:
            hope = self._standing_w[source] + watts[:, source].sum() - watts.sum(axis=0)
            offered |= self._wakeable & (hope - self._opening_w >= self._least_gain(len(pods)))
        costs = self._schedule.costs.of_classes((p.requests, p.demand.performance) for p in pods)
        costs = costs / (1 + np.abs(costs).max(axis=1, keepdims=True))
        costs += _PER_TIER * np.where(staying, self._tiers, self._last_tier)
        for pod, own in zip(pods, costs, strict=True):
            row = self._move(pod, source, np.where(offered, own, math.inf))
            if isinstance(row, ConsolidationReason):
                return Obstacle(row, pod)
            rows.append(row)
            self._count(pod, source, row)
            if not staying[row]:
                staying[row], wakes = True, table.names[row]
                offered, costs[:, row] = staying, costs[:, row] - _PER_TIER * self._last_tier
        saved = watts[:, source].sum() - watts[np.arange(len(pods)), rows].sum()
        gain_w = self._standing_w[source] + saved - self._opening_w[list(set(rows))].sum()
        moves = [(pod, table.names[row]) for pod, row in zip(pods, rows, strict=True)]
        return Evacuation(moves, float(gain_w), wakes)

    def _move(self, pod: PodInfo, source: int, costs: Floats) -> int | ConsolidationReason:
        """Put one pod where the scheduler is likely to, and return that row."""
        snapshot, kind = self._snapshot, PodKind.of(pod)
        if kind is None or (needs := self._state.claims.needs_of(pod, anew=True)) is None:
            return ConsolidationReason.UnreadRules
        batch = Batch(pod.key, kind, pod, {pod.key: pod}, needs)
        fits = snapshot.suited(batch) & snapshot.room.had(as_columns([snapshot.requests(batch)]))[0]
        if kind.performance and self._schedule.pool is not None:
            fits &= self._flags(self._schedule.pool)
        fits &= costs < math.inf
        apart = fits
        if pod.replica_of and fits.any():
            replicas = self._replicas_of(pod.replica_of)
            size = self._disrupted.get(pod.workload, 0)
            apart = fits & replicas.keeps_spread(source, self._settings.spread_nodes, size)
            costs = costs + _PER_REPLICA * replicas.crowding(self._all_rows)
        try:
            row = snapshot.move(batch, np.where(apart, costs, math.inf)) if apart.any() else None
        except (Exhausted, Undecidable):
            return ConsolidationReason.UnreadRules
        if row is not None:
            return row
        only_spread = fits.any() and not apart.any()
        return ConsolidationReason.Spread if only_spread else ConsolidationReason.NoRoom

    def _judged(self, found: Evacuation, staying: Flags) -> Evacuation | Obstacle:
        if found.gain_w < self._least_gain(len(found.moves)):
            return Obstacle(ConsolidationReason.GainTooSmall, None, found.gain_w)
        wanted = (each.pods for each in self._schedule.spare)
        fitting = zip(self._fitting_spare(staying), self._spare_pods or (), wanted, strict=True)
        if any(now < min(before, round(_SPARE_MARGIN * n)) for now, before, n in fitting):
            return Obstacle(ConsolidationReason.CapacityNeeded)
        return found

    def _fitting_spare(self, staying: Flags) -> list[int]:
        """How many placeholders of each kind those nodes have room for, up to the margin."""
        room, fitting = self._snapshot.room.copy(), []
        for kind, requests, pods in self._schedule.spare:
            suited = staying & self._table.matcher.matching(kind.rules)
            suited &= room.had(as_columns([requests]))[0]
            # Pods without GPUs are not sent to a GPU node for the sake of spare room.
            if not kind.has_gpus and (plain := suited & ~self._table.model.has_gpus).any():
                suited = plain
            rows = suited.nonzero()[0].tolist()
            fitting.append(sum(room.fill(requests, round(_SPARE_MARGIN * pods), rows).values()))
        return fitting

    def _least_gain(self, pods: int) -> Watts:
        settings = self._settings.consolidation
        return max(settings.min_gain, settings.min_gain_per_pod * pods)

    def _working_watts(self, pods: Sequence[PodInfo]) -> Floats:
        """What each pod's work would add to each node. A slower one is busy for longer."""
        model = self._table.model
        cores, _, gpus = as_columns([pod.requests for pod in pods])
        watts: Floats = cores * model.core_w / model.core_speed
        watts += gpus * model.gpu_w / model.gpu_speed
        return _USED_OF_REQUESTS * watts

    def _count(self, pod: PodInfo, source: int, row: int) -> None:
        if pod.replica_of:
            replicas = self._replicas_of(pod.replica_of)
            replicas.add(source, -1)
            replicas.add(row, 1)

    def _replicas_of(self, group: ReplicaGroup) -> ReplicaCounts:
        if group not in self._replicas:
            self._replicas[group] = ReplicaCounts(self._state, group)
        return self._replicas[group]

    def _flags(self, names: Iterable[str]) -> Flags:
        flags, rows = np.zeros(len(self._all_rows), dtype=bool), self._table.rows_of(list(names))
        flags[rows[rows >= 0]] = True
        return flags
