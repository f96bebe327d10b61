"""Which pods consolidation may not move, however much room there is elsewhere."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from joulie.api.consolidation import ConsolidationReason
from joulie.api.evictions import (
    DisruptionBudgetInfo,
    PodDisruptionBudget,
    Protection,
    workload_of,
)
from joulie.api.pod_details import DetailedPod
from joulie.api.pods import is_active


class PodProtections:
    """Judges a pod by itself, by its other replicas and by its disruption budgets."""

    def __init__(
        self,
        pods: Iterable[DetailedPod],
        budgets: Iterable[PodDisruptionBudget],
        protection_of: Callable[[DetailedPod], Protection],
        now: float,
    ) -> None:
        self._protection_of, self._now = protection_of, now
        self._replicas = Counter(workload_of(pod, opted_in=False) for pod in pods if is_active(pod))
        self._budgets: dict[str, list[DisruptionBudgetInfo]] = defaultdict(list)
        for budget in budgets:
            self._budgets[budget.metadata.namespace].append(budget.reduced())

    def reason(self, pod: DetailedPod) -> ConsolidationReason | None:
        """Why the pod may not be moved, if it may not."""
        protection = self._protection_of(pod)
        if reason := protection.at(self._now):
            return reason
        # A bare pod gets this far only by consent.
        needs_others = pod.metadata.owner and not protection.opted_in
        workload = workload_of(pod, opted_in=False)
        if needs_others and (not workload or self._replicas[workload] < 2):
            return ConsolidationReason.LoneReplica
        budgets = [
            budget
            for budget in self._budgets.get(pod.metadata.namespace, ())
            if budget.pods is not None and all(t.matches(pod.metadata.labels) for t in budget.pods)
        ]
        if len(budgets) > 1:
            return ConsolidationReason.SeveralBudgets
        if budgets and not budgets[0].allows_ever:
            return ConsolidationReason.DisruptionBudget
        return None
