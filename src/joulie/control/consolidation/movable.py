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
    staying = (pod for pod in pods if not (pod.daemon_or_static or pod.terminating))
    return sorted(staying, key=lambda pod: (-pod.demand.gpus, -pod.demand.cores, pod.key))


def ready_pods(state: ClusterState, workload: str) -> tuple[int, bool]:
    """The Ready pods of a workload, given by its digest, and whether those are all that it has."""
    pods = state.pods.by_workload.get(workload, {}).values()
    ready = sum(pod.ready for pod in pods)
    return ready, ready == len(pods)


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
        self._budgets: dict[tuple[str, Labels], list[DisruptionBudgetInfo] | None] = {}
        for eviction in (each for record in records for each in record.evictions):
            age = now - (parse_time(eviction.at) or 0.0)
            self._moves[eviction.workload] += age < DAY
            if age < MEMORY:
                self._replacements.add(eviction.replacement_uid)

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
        """Whether its whole workload is Ready, and its budget has a disruption to spare."""
        budgets = self._budgets_of(pod)
        allowed = budgets is not None and all(budget.allows_now for budget in budgets)
        return allowed and ready_pods(self._state, pod.workload)[1]

    def _budgets_of(self, pod: PodInfo) -> list[DisruptionBudgetInfo] | None:
        if (key := (pod.namespace, pod.labels)) not in self._budgets:
            self._budgets[key] = self._state.disruption_budgets.of(pod)
        return self._budgets[key]

    def _is_lone(self, pod: PodInfo) -> bool:
        if pod.protection.opted_in or not pod.owner:  # a bare pod gets this far only by consent
            return False
        return len(self._state.pods.by_workload.get(pod.workload, ())) < 2

    def _over_limit(self, pod: PodInfo, more: int) -> ConsolidationReason | None:
        replicas = len(self._state.pods.by_workload.get(pod.workload, ()))
        if self._moves[pod.workload] + more > self._settings.moves_per_day.of(max(1, replicas)):
            return ConsolidationReason.MoveLimit
        return None
