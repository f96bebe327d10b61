"""Covers the gap between our answer about a pod and its binding showing in the watch.

kube-scheduler asks about the next pod at once and binds in the background, seconds later when
its client is throttled. It does not say which node it picks, so meanwhile the pod is assumed to
be on the nodes that we favoured, in equal shares.
"""

from dataclasses import dataclass

from msgspec.structs import replace

from joulie.api.pods import Demand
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
    seen: bool = False  # by the watch
    counted: bool = False


class AssumedPods:
    """Tells a scorer of pods on their way.

    A pod's requests count only once the watch shows it pending, so a made-up one takes no room. A
    replica keeps its siblings away at once, since the watch can trail a whole burst of them.
    """

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._assumptions: dict[str, _Assumption] = {}  # oldest first

    def assume(self, pod: PodInfo, favourites: list[str], now: float) -> None:
        """Expect the pod on one of these nodes."""
        self.forget(pod.key)
        if len(self._assumptions) >= MOST_ASSUMED:
            self.forget(next(iter(self._assumptions)))
        self._assumptions[pod.key] = assumed = _Assumption(pod, favourites, now)
        if watched := self._scorer.state.pods.by_key.get(pod.key):
            self.pod_changed(pod.key, watched)
        elif pod.replica_of and len(favourites) == 1:
            # Like a DaemonSet's pod, it does not make its node occupied.
            bare = PodInfo(pod.key, Demand(), rules=pod.rules, replica_of=pod.replica_of)
            self._count(assumed, replace(bare, daemon_or_static=True))

    def pod_changed(self, key: str, pod: PodInfo | None) -> None:
        """Take in the watch's word on a pod: it waits for a node, has one, or is gone."""
        if pod is None or pod.node or pod.terminating:
            self.forget(key)
        elif (assumed := self._assumptions.get(key)) and not assumed.seen:
            assumed.seen = self._count(assumed, assumed.pod)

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

    def _count(self, assumed: _Assumption, pod: PodInfo) -> bool:
        """Count the pod in the place of what was counted before, if a favourite is managed."""
        rows = self._scorer.state.table.rows_of(assumed.favourites)
        if not (rows >= 0).any():
            return False
        if assumed.counted:
            self._scorer.forget(pod.key)
        assumed.counted = True
        self._scorer.assume(pod, rows[rows >= 0], 1 / len(rows))
        return True
