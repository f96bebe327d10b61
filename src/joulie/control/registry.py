"""The policies that `POLICY_TYPE` can name. Each one here runs in a cluster and in replay."""

from typing import NamedTuple

from joulie.config.settings import one_of
from joulie.control.policies.adaptive.policy import AdaptivePolicy
from joulie.control.policies.adaptive.scorer import RECOMMENDED_WEIGHT, MarginalEnergyScorer
from joulie.control.policies.headroom import HeadroomScorer
from joulie.control.policies.partition import QueueAware, RuleSwap, StaticPartition
from joulie.control.policy import Policy, Scorer
from joulie.control.settings import AdaptiveSettings


class PolicyEntry(NamedTuple):
    """A policy's two halves, and what goes with them."""

    twin_name: str  # as written to a twin's `spec.policy.name`
    policy: type[Policy]
    scorer: type[Scorer] = HeadroomScorer
    extender_weight: int = 1  # the `weight` in kube-scheduler that its scores are made for

    def steers(self, settings: AdaptiveSettings) -> bool:
        """Whether standby is on, and this policy has it."""
        return self.policy.steers and settings.standby

    def sleeps(self, settings: AdaptiveSettings) -> bool:
        """Whether sleep is on, and this policy has it."""
        return self.policy.sleeps and settings.sleep.enabled

    def consolidates(self, settings: AdaptiveSettings) -> bool:
        """Whether consolidation or its dry run is on, and this policy has it."""
        return self.policy.consolidates and settings.consolidation.plans


DEFAULT_POLICY = "static_partition"
POLICIES: dict[str, PolicyEntry] = {
    DEFAULT_POLICY: PolicyEntry("static-partition-v1", StaticPartition),
    "queue_aware_v1": PolicyEntry("queue-aware-v1", QueueAware),
    "rule_swap_v1": PolicyEntry("rule-swap-v1", RuleSwap),
    "adaptive": PolicyEntry(
        "adaptive-v1", AdaptivePolicy, MarginalEnergyScorer, RECOMMENDED_WEIGHT
    ),
}


def parse_policy(text: str) -> PolicyEntry:
    """The entry that a value of `POLICY_TYPE` names. Raises `ValueError` on an unknown one."""
    return POLICIES[one_of(*POLICIES)(text)]
