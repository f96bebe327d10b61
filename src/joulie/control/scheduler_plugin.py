"""Joulie's part in scheduling a pod. The extender serves it over HTTP, and replay calls it."""

from collections.abc import Sequence

import numpy as np

from joulie.api.selectors import Selector
from joulie.control.changes import ChangeReader
from joulie.control.columns import Flags, Ints
from joulie.control.pods import PodInfo
from joulie.control.policy import NEUTRAL_SCORE, Scorer, Scores
from joulie.control.state import ClusterState


class SchedulerPlugin:
    """Wraps a policy's scorer in what holds under every policy.

    That is a release, budgets that are too tight, and nodes whose twin is missing or stale. Nodes
    are given by their rows in `state.table`, with -1 for one that is not managed.
    """

    def __init__(self, state: ClusterState, scorer: Scorer) -> None:
        self.scorer = scorer
        self._state = state
        self._changes = ChangeReader(state.node_changes)
        self._budgets_version = 0
        self._tight: dict[str, Selector] = {}
        self._held_back: dict[str, str] = {}

    def filter(self, pod: PodInfo, names: Sequence[str], rows: Ints) -> Flags:
        """Whether each node may take the pod."""
        if self._state.released:
            return np.ones(len(rows), dtype=bool)
        if _all_managed(rows):
            passed = self.scorer.filter(pod, rows)
        else:
            passed = rows < 0
            passed[rows >= 0] = self.scorer.filter(pod, rows[rows >= 0])
        if held_back := self.held_back(pod):
            passed = passed & np.array([name not in held_back for name in names], dtype=bool)
        return passed

    def held_back(self, pod: PodInfo) -> dict[str, str]:
        """The nodes that are closed to the pod by a budget that is too tight, with its name.

        Critical pods pass, since a budget could never recover without its agents and controller.
        """
        state = self._state
        changed = self._changes.take() if self._tight else set()
        if state.budgets_version != self._budgets_version:
            self._budgets_version = state.budgets_version
            budgets = state.budgets.items()
            tight = {n: b.spec.node_selector.compiled() for n, b in budgets if b.too_tight}
            if tight != self._tight:
                self._tight, self._held_back = tight, {}
                changed = set(state.nodes) if tight else set()
        for name in changed:
            self._match(name)
        return {} if pod.critical else self._held_back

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
        if len(known):
            given = scorer.score(pod, known, now)
            score[fresh], headroom[fresh] = given.score, given.headroom  # None becomes NaN
        return Scores(score, headroom)

    def _match(self, name: str) -> None:
        info = self._state.node(name)
        tags = info.node.metadata.labels
        budget = next((n for n, selector in self._tight.items() if selector.matches(tags)), None)
        if budget and info.exists:
            self._held_back[name] = budget
        else:
            self._held_back.pop(name, None)


def _all_managed(rows: Ints) -> bool:
    return len(rows) > 0 and rows.item(rows.argmin()) >= 0
