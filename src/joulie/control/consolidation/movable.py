"""Which pods may be moved: by what they are, by their budgets, and by what was moved lately."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from joulie.api.consolidation import ConsolidationReason, ConsolidationRecord
from joulie.api.evictions import DisruptionBudgetInfo
from joulie.api.times import parse_time
from joulie.api.units import DAY, Seconds, Watts
from joulie.control.pods import Labels, PodInfo
from joulie.control.settings import ConsolidationSettings
from joulie.control.state import ClusterState

# A pod that has taken the place of an evicted one is left alone for this long.
MEMORY: Seconds = 3 * DAY


class Obstacle(NamedTuple):
    """Why a node cannot be emptied, with the pod that is in the way if it is one."""

    reason: ConsolidationReason
    pod: PodInfo | None = None
    gain_w: Watts | None = None  # where that is too small


def pods_to_move(state: ClusterState, node: str) -> list[PodInfo]:
    """The pods that would have to leave, largest first, since those are the hardest to place."""
    pods = state.pods.on(node).pods.values()
    leaving = (pod for pod in pods if not (pod.daemon_or_static or pod.terminating))
    return sorted(leaving, key=lambda pod: (-pod.demand.gpus, -pod.demand.cores, pod.key))


def replicas_of(state: ClusterState, workload: str) -> list[PodInfo]:
    """The pods of a workload, given by its digest, without those that are terminating."""
    pods = state.pods.by_workload.get(workload, {}).values()
    return [pod for pod in pods if not pod.terminating]


class MovablePods:
    """Answers for one moment, from the cluster and the records of past evictions."""

    def __init__(
        self,
        state: ClusterState,
        settings: ConsolidationSettings,
        records: Iterable[ConsolidationRecord],
        now: float,
    ) -> None:
        self._state, self._settings, self._now = state, settings, now
        self._moves = Counter[str]()  # within the last day, by workload
        self._replacements: set[str] = set()
        self._owed: dict[str, int] = {}  # the Ready pods that a workload has yet to get back to
        self._sizes: dict[str, int] = {}  # these three are worked out once
        self._whole: dict[str, bool] = {}
        self._budgets: dict[tuple[str, Labels], list[DisruptionBudgetInfo] | None] = {}
        for eviction in (each for record in records for each in record.evictions):
            age = now - (parse_time(eviction.at) or 0.0)
            self._moves[eviction.workload] += age < DAY
            if age < MEMORY:
                self._replacements.add(eviction.replacement_uid)
                if eviction.ready > self._owed.get(eviction.workload, 0):
                    self._owed[eviction.workload] = eviction.ready

    def obstacle_among(self, pods: Sequence[PodInfo]) -> Obstacle | None:
        """The first reason for which these pods could not all be moved today."""
        for pod in pods:
            if reason := pod.protection.at(self._now):
                return Obstacle(reason, pod)
        moves = Counter(pod.workload for pod in pods)
        for pod in pods:
            if reason := self.objection_to(pod) or self._over_limit(pod, moves[pod.workload]):
                return Obstacle(reason, pod)
        return None

    def objection_to(self, pod: PodInfo) -> ConsolidationReason | None:
        """Why the pod may not be evicted, however few others of its workload have been."""
        if reason := pod.protection.at(self._now):
            return reason
        if pod.critical and not pod.protection.opted_in:
            return ConsolidationReason.SystemPod
        if pod.volume_claims and self._has_local_volume(pod):
            return ConsolidationReason.LocalData
        if self._is_lone(pod):
            return ConsolidationReason.LoneReplica
        if (budgets := self._budgets_of(pod)) is None or pod.rules is None:
            return ConsolidationReason.UnreadRules
        if len(budgets) > 1:
            return ConsolidationReason.SeveralBudgets
        if not all(budget.allows_ever for budget in budgets):
            return ConsolidationReason.DisruptionBudget
        return ConsolidationReason.MovedLately if pod.uid in self._replacements else None

    def can_go_now(self, pod: PodInfo) -> bool:
        """Whether its workload has all its pods, all Ready, and a disruption to spare."""
        pods = self._state.pods.by_workload.get(pod.workload, {})
        if (is_whole := self._whole.get(pod.workload)) is None:
            is_whole = len(pods) >= self._owed.get(pod.workload, 0)
            is_whole = self._whole[pod.workload] = is_whole and all(p.ready for p in pods.values())
        budgets = self._budgets_of(pod)
        return is_whole and budgets is not None and all(budget.allows_now for budget in budgets)

    def _budgets_of(self, pod: PodInfo) -> list[DisruptionBudgetInfo] | None:
        if (key := (pod.namespace, pod.labels)) not in self._budgets:
            self._budgets[key] = self._state.disruption_budgets.of(pod)
        return self._budgets[key]

    def _has_local_volume(self, pod: PodInfo) -> bool:
        """Whether a claim is on the node's disk, or stays attached to it for another pod."""
        if (storage := self._state.claims.storage) is None:
            return False  # the simulation refuses the pod then
        others = (p for p in self._state.pods.on(pod.node).pods.values() if p.key != pod.key)
        shared = {name for p in others if p.namespace == pod.namespace for name in p.volume_claims}
        for name in pod.volume_claims:
            if claim := storage.claims.get(f"{pod.namespace}/{name}"):
                volume = storage.volumes.get(claim.volume)
                on_disk = volume and volume.local and not pod.protection.opted_in
                if on_disk or (name in shared and not claim.many_nodes):
                    return True
        return False

    def _is_lone(self, pod: PodInfo) -> bool:
        if pod.protection.opted_in or not pod.owner:  # a bare pod gets this far only by consent
            return False
        return self._size(pod.workload) < 2

    def _over_limit(self, pod: PodInfo, more: int) -> ConsolidationReason | None:
        limit = self._settings.moves_per_day.of(self._size(pod.workload))
        is_over = pod.workload and self._moves[pod.workload] + more > limit
        return ConsolidationReason.MoveLimit if is_over else None

    def _size(self, workload: str) -> int:
        if workload not in self._sizes:
            self._sizes[workload] = len(replicas_of(self._state, workload))
        return self._sizes[workload]
