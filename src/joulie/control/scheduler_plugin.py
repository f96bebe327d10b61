"""Joulie's part in scheduling a pod. The extender serves it over HTTP, and replay calls it."""

import hashlib
import math
from collections.abc import Mapping, Sequence

import numpy as np

from joulie.api.units import Seconds
from joulie.control.columns import Flags, Ints, as_columns
from joulie.control.pod_index import PodKind
from joulie.control.pods import PodInfo
from joulie.control.policy import NEUTRAL_SCORE, Scorer, Scores
from joulie.control.scheduling.pending import Batch
from joulie.control.scheduling.retries import PATIENCE
from joulie.control.scheduling.snapshot import Snapshot
from joulie.control.state import ClusterState
from joulie.control.table import PHASE_CODES


class SchedulerPlugin:
    """Wraps a policy's scorer in what holds under every policy.

    That is a release, budgets that are too tight, and nodes whose twin is missing or stale. Nodes
    are given by their rows in `state.table`, with -1 for one that is not managed. A pod must have
    been through `ClusterState.admit`.
    """

    def __init__(self, state: ClusterState, scorer: Scorer) -> None:
        self.scorer = scorer
        self._state = state

    def filter(self, pod: PodInfo, names: Sequence[str], rows: Ints) -> Flags:
        """Whether each node may take the pod."""
        if self._state.released:
            return np.ones(len(rows), dtype=bool)
        if _all_managed(rows):
            passed = self.scorer.filter(pod, rows)
        else:
            passed = rows < 0
            passed[rows >= 0] = self.scorer.filter(pod, rows[rows >= 0])
        return passed & self._within_budget(pod, names) if self.held_back(pod) else passed

    def held_back(self, pod: PodInfo) -> Mapping[str, str]:
        """The nodes that are closed to the pod by a budget that is too tight, with its name.

        Critical pods pass, since a budget could never recover without its agents and controller.
        """
        return {} if pod.critical else self._state.held_back

    def may_preempt(self, pod: PodInfo, names: Sequence[str], rows: Ints, now: float) -> Flags:
        """Whether evicting pods for this one would be of use on each node, and is needed at all."""
        if not self._state.released and self._will_get_room(pod, now):
            return np.zeros(len(rows), dtype=bool)
        passed = self.filter(pod, names, rows)
        if passed.any() or not self.scorer.promotes_on_demand:
            return passed
        return self._within_budget(pod, names)

    def score(self, pod: PodInfo, rows: Ints, now: float, names: Sequence[str] = ()) -> Scores:
        """Score each node from 0 to 100. `names` lets it see replicas on unmanaged nodes."""
        state, scorer = self._state, self.scorer
        if state.released or not state.table.names:
            return Scores(np.full(len(rows), NEUTRAL_SCORE if state.released else scorer.neutral))
        twins, threshold = state.table.twins, scorer.settings.staleness_threshold
        if twins.all_fresh(now, threshold) and _all_managed(rows):
            return scorer.score(pod, rows, now)
        fresh = twins.fresh(rows, now, threshold) & (rows >= 0)
        known = rows[fresh]
        score, headroom = np.full(len(rows), scorer.neutral), np.full(len(rows), np.nan)
        if scorer.overrules and not self._falls_to_us(pod, names, fresh):
            # Its favourite would win every pod, so the managed nodes compete only for their share.
            score[fresh] = 0.0
        elif len(known):
            given = scorer.score(pod, known, now)
            score[fresh], headroom[fresh] = given.score, given.headroom  # None becomes NaN
        return Scores(score, headroom)

    def _falls_to_us(self, pod: PodInfo, names: Sequence[str], ours: Flags) -> bool:
        """Whether one of our nodes wins a draw among those that have the fewest of its replicas."""
        replicas = self._state.pods.by_replica_group.get(pod.replica_of) if pod.replica_of else None
        if replicas and names:
            counts = np.array([replicas.get(name, 0) for name in names])
            ours = ours[counts == counts.min()]
        return bool(_lot(pod) * len(ours) < np.count_nonzero(ours))

    def _within_budget(self, pod: PodInfo, names: Sequence[str]) -> Flags:
        held_back = self.held_back(pod)
        return np.array([name not in held_back for name in names], dtype=bool)

    def _will_get_room(self, pod: PodInfo, now: float) -> bool:
        """Whether the pod fits a node that the controller is about to open to it."""
        kind, coming = PodKind.of(pod), self._about_to_open(pod, now - pod.created_at)
        if not (kind and coming.any()):
            return False
        snapshot, batch = Snapshot(self._state, now), Batch(pod.key, kind, pod, {pod.key: pod})
        coming &= snapshot.suited(batch) & snapshot.room.had(as_columns([pod.requests]))[0]
        return bool(coming.any() and snapshot.place(batch, np.where(coming, 0.0, math.inf)))

    def _about_to_open(self, pod: PodInfo, age: Seconds) -> Flags:
        """The nodes that are booting, and for a new pod those that could be woken or promoted."""
        table, sleep = self._state.table, self.scorer.settings.adaptive.sleep
        coming = np.zeros(len(table.names), dtype=bool)
        if sleep.enabled and not pod.critical and age <= sleep.timeout:
            coming |= ~table.awake if age < PATIENCE else table.phase == PHASE_CODES["waking"]
        if pod.demand.performance:
            closed = table.twins.closed_to_performance > 0
            if not self.scorer.promotes_on_demand:
                coming &= ~closed
            elif age < PATIENCE and not pod.critical:
                coming |= closed & table.awake
        return coming


def _lot(pod: PodInfo) -> float:
    """A number from 0 to 1 that looks random, and is the same whenever this pod is asked about."""
    return int.from_bytes(hashlib.blake2b(pod.key.encode(), digest_size=4).digest()) / 2**32


def _all_managed(rows: Ints) -> bool:
    return len(rows) > 0 and rows.item(rows.argmin()) >= 0
