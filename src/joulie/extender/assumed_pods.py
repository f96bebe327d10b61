"""Covers the gap between our answer about a pod and its binding showing in the watch.

kube-scheduler asks about the next pod at once and binds in the background, seconds later when
its client is throttled. It does not say which node it picks, so meanwhile the pod is assumed to
be on the nodes that we favoured, in equal shares.
"""

from dataclasses import dataclass

from joulie.api.units import Seconds
from joulie.control.pods import PodInfo
from joulie.control.policy import Scorer

ASSUMED_FOR: Seconds = 30.0
MOST_ASSUMED = 2000
# Among more equals than this no node stands out, and each one's share would be negligible.
WIDEST_TIE = 100


@dataclass(slots=True)
class _Assumption:
    """One pod, and the nodes that it is expected on."""

    pod: PodInfo
    favourites: list[str]
    made_at: float
    counted: bool = False


class AssumedPods:
    """Tells a scorer of pods on their way.

    A pod counts only once the watch shows it pending, so a made-up request moves no score.
    """

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._assumptions: dict[str, _Assumption] = {}  # oldest first

    def assume(self, pod: PodInfo, favourites: list[str], now: float) -> None:
        """Expect the pod on one of these nodes."""
        self.forget(pod.key)
        if len(self._assumptions) >= MOST_ASSUMED:
            self.forget(next(iter(self._assumptions)))
        self._assumptions[pod.key] = _Assumption(pod, favourites, now)
        if watched := self._scorer.state.pods.by_key.get(pod.key):
            self.pod_changed(pod.key, watched)

    def pod_changed(self, key: str, pod: PodInfo | None) -> None:
        """Take in the watch's word on a pod: it waits for a node, has one, or is gone."""
        if pod is None or pod.node or pod.terminating:
            self.forget(key)
        elif (assumed := self._assumptions.get(key)) and not assumed.counted:
            rows = self._scorer.state.table.rows_of(assumed.favourites)
            if (rows >= 0).any():
                assumed.counted = True
                self._scorer.assume(assumed.pod, rows[rows >= 0], 1 / len(rows))

    def forget(self, key: str) -> None:
        """Stop expecting the pod anywhere."""
        assumed = self._assumptions.pop(key, None)
        if assumed and assumed.counted:
            self._scorer.forget(key)

    def expire(self, now: float) -> None:
        """Forget the pods whose binding should long have shown."""
        while self._assumptions:
            key, oldest = next(iter(self._assumptions.items()))
            if abs(now - oldest.made_at) < ASSUMED_FOR:
                return
            self.forget(key)
