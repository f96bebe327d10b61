"""Answers the scheduler's two questions from the caches. Nothing here waits or calls out."""

import numpy as np

from joulie.control.bursts import forecast
from joulie.control.columns import Ints, NodeClass
from joulie.control.placement import NEUTRAL_SCORE, Scores, admits, cluster_load, score
from joulie.extender.caches import Caches
from joulie.extender.packing import Packing
from joulie.extender.settings import Settings
from joulie.extender.wire import ExtenderArgs

# kube-scheduler counts nodes by reason in the pod's event, so a reason names no node.
_ECO = "node(s) run Joulie's eco profile"
_DRAINING = "node(s) are draining to Joulie's eco profile"


class Advisor:
    def __init__(self, caches: Caches, settings: Settings) -> None:
        self._caches = caches
        self._settings = settings

    def refusals(self, question: ExtenderArgs) -> dict[str, str]:
        """The nodes that may not take the pod, each with the reason."""
        if self._caches.released:
            return {}
        fleet = self._caches.fleet
        rows = fleet.rows_of(question.names)
        closed = ~admits(fleet.view, rows, question.pod)
        if question.whole and question.pod.performance:
            # The scheduler's copy of a node may be newer than ours.
            closed |= np.array(question.whole.labelled_eco, dtype=bool)
        draining = fleet.view.classes[rows[closed]] == NodeClass.DRAINING
        return {
            question.names[index]: _DRAINING if is_draining else _ECO
            for index, is_draining in zip(
                np.flatnonzero(closed).tolist(), draining.tolist(), strict=True
            )
        } | self._caches.tight_budgets.refusals(question)

    def priorities(self, question: ExtenderArgs, now: float) -> list[int]:
        packing = self._caches.packing
        if packing and not self._caches.released:
            scores = self._by_marginal_energy(packing, question, now)
        else:
            scores = self._by_headroom(question, now)
        priorities: list[int] = scores.tolist()
        return priorities

    def _by_marginal_energy(self, packing: Packing, question: ExtenderArgs, now: float) -> Ints:
        fleet, pod = self._caches.fleet, question.pod
        rows = fleet.rows_of(question.names)
        scores = packing.priorities(question.pod_key, pod, question.names, rows, now)
        if self._caches.awaits_node(question.pod_key):
            packing.holds.confirm(question.pod_key)
        latest = fleet.books.performance_score if pod.performance else fleet.books.standard_score
        latest[rows] = 10 * scores
        return scores

    def _by_headroom(self, question: ExtenderArgs, now: float) -> Ints:
        caches, settings, pod = self._caches, self._settings, question.pod
        fleet, holds = caches.fleet, caches.holds
        holds.expire(now)
        holds.release(question.pod_key)  # a pod that is tried again must not avoid itself
        view, rows = fleet.view_at(now), fleet.rows_of(question.names)
        if caches.released:
            scores = Scores(np.full(len(rows), NEUTRAL_SCORE), np.full(len(rows), np.nan))
        else:
            scores = score(view, rows, pod, cluster_load(view), settings.score)

        latest = fleet.books.performance_score if pod.performance else fleet.books.standard_score
        latest[rows] = scores.score
        fleet.books.projected_headroom[rows] = scores.headroom
        if expected := forecast(view, rows, pod, scores, settings.score):
            holds.place(question.pod_key, expected, now)
            if caches.awaits_node(question.pod_key):
                holds.confirm(question.pod_key)
        return scores.priorities
