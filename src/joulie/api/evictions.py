"""What a pod says about being evicted, and the PodDisruptionBudgets that guard it."""

import math
from typing import NamedTuple

from msgspec import field

from joulie.api import labels
from joulie.api.consolidation import CONSOLIDATING, ConsolidationReason
from joulie.api.core import Model, Object
from joulie.api.placement_rules import gang_of, has_unread_rules
from joulie.api.pod_affinity import LabelSelector
from joulie.api.pod_details import DetailedPod
from joulie.api.selectors import Requirement
from joulie.api.times import parse_duration, parse_time

SYSTEM_PRIORITY = 2_000_000_000

_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_SAFE_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
_PREFER_NO_EVICTION = "descheduler.alpha.kubernetes.io/prefer-no-eviction"
_EVICT = "descheduler.alpha.kubernetes.io/evict"
_REPLACING_KINDS = ("ReplicaSet", "StatefulSet", "ReplicationController")
# These are not scheduled as a gang, but the loss of one pod restarts the whole group.
GROUP_LABELS = ("leaderworkerset.sigs.k8s.io/group-key", "kueue.x-k8s.io/pod-group-name")
_OF_PODS_THAT_END = ConsolidationReason.JobPod, ConsolidationReason.GangMember


class Protection(NamedTuple):
    """Why a pod may not be evicted, as far as the pod itself tells."""

    reason: ConsolidationReason | None = None
    until: float = -math.inf  # it has opted out until then
    opted_in: bool = False  # so it may go even as a lone replica
    despite_consent: ConsolidationReason | None = None  # the reason that no opt-in lifts

    @property
    def pins_node(self) -> bool:
        """Whether the pod will neither be moved nor end by itself."""
        return self.until == math.inf or self.reason not in (None, *_OF_PODS_THAT_END)

    def with_consent(self, consent: bool) -> "Protection":
        """The protection under a policy's consent or refusal, unless the pod has its own."""
        if self.opted_in or self.until == math.inf:
            return self
        if consent:
            return self._replace(reason=self.despite_consent, opted_in=True)
        return Protection(until=math.inf)

    def at(self, now: float) -> ConsolidationReason | None:
        """The reason that holds at that time."""
        return ConsolidationReason.PodOptedOut if now < self.until else self.reason


def protection_of(pod: DetailedPod) -> Protection:
    """Read a pod's protection. An opt-out wins over any opt-in."""
    metadata, notes = pod.metadata, pod.metadata.annotations
    own = {
        each[labels.CONSOLIDATE].strip().lower()
        for each in (metadata.labels, notes)
        if labels.CONSOLIDATE in each
    }
    # A value that is misspelt was more likely meant to protect the pod.
    if own - {"true"} or _word(pod, _SAFE_TO_EVICT) == "false" or _PREFER_NO_EVICTION in notes:
        return Protection(until=math.inf)
    lasting = ConsolidationReason.UnreadRules if has_unread_rules(pod) else None
    if any(toleration.covers(CONSOLIDATING) for toleration in pod.spec.tolerations):
        lasting = ConsolidationReason.ToleratesTaint
    reason = (None if own else _kind_at_risk(pod)) or lasting
    return Protection(reason, _undisturbed_until(pod), bool(own), lasting)


def workload_of(pod: DetailedPod, *, opted_in: bool) -> str:
    """The workload that would replace the pod, named alike throughout a Deployment's rollout."""
    metadata, owner = pod.metadata, pod.metadata.owner
    if not (owner and owner.controller) or (owner.kind == "Job" and not opted_in):
        return ""
    revision = metadata.labels.get("pod-template-hash")
    name = owner.name.removesuffix(f"-{revision}") if revision else owner.name
    return f"{metadata.namespace}/{owner.kind}/{name}"


def _kind_at_risk(pod: DetailedPod) -> ConsolidationReason | None:
    """Other tools' opt-ins lift only some of these checks."""
    metadata, spec, owner = pod.metadata, pod.spec, pod.metadata.owner
    if gang_of(metadata) or labels.first_label(metadata.labels, GROUP_LABELS):
        return ConsolidationReason.GangMember
    if owner and owner.kind == "Job":
        return ConsolidationReason.JobPod
    if spec.priority >= SYSTEM_PRIORITY:
        return ConsolidationReason.SystemPod
    if _EVICT in metadata.annotations or _word(pod, _SAFE_TO_EVICT) == "true":
        return None
    if metadata.namespace == "kube-system":
        return ConsolidationReason.SystemPod
    if not (owner and owner.controller):
        return ConsolidationReason.BarePod
    if owner.kind not in _REPLACING_KINDS:
        return ConsolidationReason.UnknownController
    safe = {name.strip() for name in metadata.annotations.get(_SAFE_VOLUMES, "").split(",")}
    lost = (v for v in spec.volumes if v.is_local or v.ephemeral is not None)
    return ConsolidationReason.LocalData if any(v.name not in safe for v in lost) else None


def _undisturbed_until(pod: DetailedPod) -> float:
    """Karpenter's opt-out is `true`, or a duration from the pod's start."""
    if not (stated := _word(pod, _DO_NOT_DISRUPT)):
        return -math.inf
    try:
        seconds = math.inf if stated == "true" else parse_duration(stated)
    except ValueError:
        return -math.inf
    return (parse_time(pod.status.start_time) or math.inf) + seconds if seconds > 0 else -math.inf


def _word(pod: DetailedPod, key: str) -> str:
    return pod.metadata.annotations.get(key, "").strip().lower()


class DisruptionBudgetInfo(NamedTuple):
    """What the control core keeps of a PodDisruptionBudget."""

    pods: tuple[Requirement, ...] | None  # None selects no pod
    allows_now: bool
    allows_ever: bool  # that is, with all its pods Ready


class _BudgetSpec(Model, frozen=True):
    """What a budget asks, and of which pods. Without a selector it has none."""

    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None


class _BudgetStatus(Model, frozen=True):
    """What the disruption controller has counted."""

    observed_generation: int = 0
    disruptions_allowed: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0


class PodDisruptionBudget(Object, frozen=True):
    """A PodDisruptionBudget."""

    spec: _BudgetSpec = field(default_factory=_BudgetSpec)
    status: _BudgetStatus = field(default_factory=_BudgetStatus)

    def reduced(self) -> DisruptionBudgetInfo:
        """What the control core keeps of it. A status that lags allows nothing yet."""
        selector, status = self.spec.selector, self.status
        current = status.observed_generation >= self.metadata.generation
        allows = current and status.disruptions_allowed > 0
        return DisruptionBudgetInfo(
            None if selector is None else selector.requirements,
            allows,
            allows or not current or (status.expected_pods > status.desired_healthy),
        )
