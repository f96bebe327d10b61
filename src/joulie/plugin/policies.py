"""What WorkloadPolicies make of a pod. It needs numpy, so import it late."""

from collections.abc import Iterable

from joulie.api.core import Pod
from joulie.api.evictions import Protection
from joulie.api.placement_rules import MOST_ITEMS
from joulie.api.pods import Demand
from joulie.api.workload_policies import WorkloadPolicy
from joulie.control.pods import PodInfo
from joulie.control.workload_policies import WorkloadPolicies

_NO_DEMAND, _NO_PROTECTION = Demand(), Protection()


class PodPolicies:
    """The listed policies, asked about one pod at a time."""

    def __init__(self, policies: Iterable[WorkloadPolicy]) -> None:
        self._all, self._defaults = WorkloadPolicies(), WorkloadPolicies()
        for policy in policies:
            self._all.set(policy.metadata.key, policy)
        for key, policy in self._all.by_key.items():
            if self._all.counts(key) and not policy.spec.selector.compiled().requirements:
                self._defaults.set(key, policy)

    def closest(self, pod: Pod) -> WorkloadPolicy | None:
        """The policy that selects the pod, or else its namespace's default."""
        return self._all.by_key.get(self._all.applied_to(_reduced(pod)).policy)

    def default(self, pod: Pod) -> WorkloadPolicy | None:
        """The default of the pod's namespace."""
        return self._all.by_key.get(self._defaults.applied_to(_reduced(pod)).policy)

    def demand(self, pod: Pod, own: Demand) -> Demand:
        """The pod's class and slowdown limit, given those that it states itself."""
        return self._all.applied_to(_reduced(pod, demand=own)).demand

    def protection(self, pod: Pod, own: Protection) -> Protection:
        """The pod's protection, given the one that it has by itself."""
        return self._all.applied_to(_reduced(pod, protection=own)).protection


def _reduced(
    pod: Pod, demand: Demand = _NO_DEMAND, protection: Protection = _NO_PROTECTION
) -> PodInfo:
    """Only what policies read. `status` does not decode enough of a pod for `PodInfo.of`."""
    metadata = pod.metadata
    tags = tuple(map("=".join, sorted(metadata.labels.items())[: MOST_ITEMS + 1]))
    return PodInfo(
        metadata.key, demand, namespace=metadata.namespace, labels=tags, protection=protection
    )
