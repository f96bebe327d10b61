"""Joulie's part in scheduling a pod. The extender serves it over HTTP, and replay calls it."""

import hashlib
import math
from collections.abc import Mapping, Sequence

import numpy as np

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
        if not self._state.released and self._will_get_a_woken_node(pod, now):
            return np.zeros(len(rows), dtype=bool)
        passed = self.filter(pod, names, rows)
        if passed.any() or not self.scorer.promotes_on_demand:
            return passed
        return self._within_budget(pod, names)

    def score(self, pod: PodInfo, rows: Ints, now: float) -> Scores:
        """Score each node from 0 to 100."""
        state, scorer = self._state, self.scorer
        if state.released or not state.table.names:
            return Scores(np.full(len(rows), NEUTRAL_SCORE if state.released else scorer.neutral))
        twins, threshold = state.table.twins, scorer.settings.staleness_threshold
        if twins.all_fresh(now, threshold) and _all_managed(rows):
            return scorer.score(pod, rows, now)
        fresh = twins.fresh(rows, now, threshold) & (rows >= 0)
        known = rows[fresh]
        score, headroom = np.full(len(rows), scorer.neutral), np.full(len(rows), np.nan)
        if scorer.overrules and _lot(pod) * len(rows) >= len(known):
            # Its favourite would win every pod, so the managed nodes compete only for their share.
            score[fresh] = 0.0
        elif len(known):
            given = scorer.score(pod, known, now)
            score[fresh], headroom[fresh] = given.score, given.headroom  # None becomes NaN
        return Scores(score, headroom)

    def _within_budget(self, pod: PodInfo, names: Sequence[str]) -> Flags:
        held_back = self.held_back(pod)
        return np.array([name not in held_back for name in names], dtype=bool)

    def _will_get_a_woken_node(self, pod: PodInfo, now: float) -> bool:
        """Whether a node that fits is booting, or is asleep and may be about to be woken."""
        state, sleep, age = self._state, self.scorer.settings.adaptive.sleep, now - pod.created_at
        kind = PodKind.of(pod)
        if not (kind and sleep.enabled and state.sleepers) or pod.critical or age > sleep.timeout:
            return False
        snapshot, batch = Snapshot(state, now), Batch(pod.key, kind, pod, {pod.key: pod})
        table = snapshot.table
        coming = ~table.awake if age < PATIENCE else table.phase == PHASE_CODES["waking"]
        coming &= snapshot.suited(batch) & snapshot.room.had(as_columns([pod.requests]))[0]
        return bool(coming.any() and snapshot.place(batch, np.where(coming, 0.0, math.inf)))


def _lot(pod: PodInfo) -> float:
    """A number from 0 to 1 that looks random, and is the same whenever this pod is asked about."""
    return int.from_bytes(hashlib.blake2b(pod.key.encode(), digest_size=4).digest()) / 2**32


def _all_managed(rows: Ints) -> bool:
    return len(rows) > 0 and rows.item(rows.argmin()) >= 0
