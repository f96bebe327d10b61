"""The terms of consolidation: why a node is emptied or left alone, and the marks that it gets."""

from enum import Enum
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from joulie.api import labels
from joulie.api.core import Model, Node, Taint, Time

CONSOLIDATING = Taint(labels.CONSOLIDATION_TAINT, "NoSchedule")
MOST_EVICTIONS = 512  # that one record lists; no kubelet is meant to run as many pods

_NODE_OPT_OUTS = (
    "karpenter.sh/do-not-disrupt",
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
)
OTHERS_DRAIN_TAINTS = frozenset(
    [
        "DeletionCandidateOfClusterAutoscaler",
        "ToBeDeletedByClusterAutoscaler",
        "karpenter.sh/disrupted",
    ]
)


class ConsolidationReason(Enum):
    """Where a node stands. The names are those of `status.adaptive.consolidation.reason`."""

    # Its pods can be moved.
    Planned = "It is worth emptying, and waits for its turn."
    DryRun = "It would be emptied, but this is a dry run."
    OutsideHours = "It is worth emptying, and waits for CONSOLIDATE_HOURS."
    Paused = "It is worth emptying, but CONSOLIDATE_MAX_NODES is 0."
    Evicting = "Its pods are being moved, one at a time."
    # The node itself is to be left alone.
    NotOptedIn = f"It has neither of the labels {labels.SLEEP}=true and {labels.CONSOLIDATE}=true."
    NodeOptedOut = "A label or an annotation of the node forbids it."
    DrainedByOthers = "Another tool is draining it."
    BackingOff = "The last attempt to empty it failed."
    CapacityNeeded = "It is needed for pending pods, for spare room or by SLEEP_MIN_AWAKE."
    Destination = "It is to take the pods of a node that is being emptied."
    GainTooSmall = "Emptying it would save too little for the node, or for each pod moved."
    NodeNotReady = "It is not Ready."
    NotManaged = "Joulie does not manage it any more."
    ClusterUnreadable = "The pods or their disruption budgets cannot be read."
    ClockSetBack = "The controller's clock is behind the time of the last step."
    # These two only say why an attempt was stopped.
    ReplacementTimedOut = "An evicted pod had no Ready replacement within CONSOLIDATE_TIMEOUT."
    EvictionTimedOut = "No pod could be evicted within CONSOLIDATE_TIMEOUT."
    # One of its pods is in the way. Each of these says what that pod is or has.
    PodOptedOut = "has opted out of eviction"
    BarePod = "has no controller to replace it"
    UnknownController = "has a controller that may not replace it"
    JobPod = "belongs to a Job"
    GangMember = "is a member of a gang"
    LocalData = "keeps data on the node"
    SystemPod = "is part of the system"
    ToleratesTaint = "tolerates the taint that would keep it off the node"
    UnreadRules = "has scheduling rules that Joulie cannot check"
    LoneReplica = "is the only replica of its workload"
    DisruptionBudget = "is under a disruption budget that allows no eviction"
    SeveralBudgets = "is under several disruption budgets, which the Eviction API refuses"
    MoveLimit = "would take its workload over CONSOLIDATE_MAX_MOVES_PER_DAY"
    WorkloadNotReady = (
        "belongs to a workload that has long lacked a Ready pod or a spare disruption"
    )
    StuckTerminating = "has long been terminating"
    MovedLately = "has replaced a pod that was moved within the last three days"
    NoRoom = "fits on no other node"
    Spread = "could only move closer to its other replicas"

    @property
    def is_about_a_pod(self) -> bool:
        """Whether its message is the rest of a sentence that begins with a pod."""
        return self.value[0].islower()


class PastEviction(Model, frozen=True):
    """One eviction. Any node can read its record, so the workload is given by its digest.

    Until the pod has been replaced, `ready` is how many Ready pods the workload had with it.
    """

    workload: str
    at: Time
    ready: int = 0
    replacement_uid: str = ""


class ConsolidationRecord(Model, frozen=True):
    """How far the emptying of one node has come. It is kept for as long as it bears on a limit."""

    phase: Literal["evicting", "emptied", "ended"]
    since: Time
    gain_watts: Annotated[float, Meta(ge=0, le=1e6)] = 0.0
    wakes: str = ""  # a node that is woken to take the pods
    evictions: Annotated[tuple[PastEviction, ...], Meta(max_length=MOST_EVICTIONS)] = ()
    under_way: str = ""  # the UID of the last pod to be evicted, until it has been replaced
    failures: Annotated[int, Meta(ge=0, le=100)] = 0  # of the attempts, in a row
    retry_at: Time | None = None
    stopped_by: str = ""  # the name of a `ConsolidationReason`, if the node was not emptied

    @property
    def awaited(self) -> PastEviction | None:
        """The eviction that is under way."""
        return self.evictions[-1] if self.under_way and self.evictions else None

    @property
    def taints(self) -> bool:
        """Whether the node has the taint `CONSOLIDATING` in this phase."""
        return self.phase != "ended"


class _Stored(Model, frozen=True):
    """The text of the annotation `joulie.io/consolidation-record`."""

    version: Literal[1]
    consolidation: ConsolidationRecord


def record_of(node: Node) -> ConsolidationRecord | None:
    """Read a node's record. One that cannot be read is as good as none."""
    if not (text := node.metadata.annotations.get(labels.CONSOLIDATION_RECORD)):
        return None
    try:
        return msgspec.json.decode(text, type=_Stored).consolidation
    except (msgspec.DecodeError, RecursionError):
        return None


def record_annotation(record: ConsolidationRecord | None) -> str | None:
    """The text of the annotation for a record."""
    return msgspec.json.encode(_Stored(1, record)).decode() if record else None


def has_consolidation_taint(node: Node) -> bool:
    """Whether the node has the taint that keeps pods off it while it is being emptied."""
    return any(taint.key == CONSOLIDATING.key for taint in node.spec.taints)


def has_consolidation_marks(node: Node) -> bool:
    """Whether the node has the taint or the record."""
    return labels.CONSOLIDATION_RECORD in node.metadata.annotations or has_consolidation_taint(node)


def taints_for(node: Node, record: ConsolidationRecord | None) -> tuple[Taint, ...]:
    """All the node's taints as they should be with this record."""
    others = tuple(taint for taint in node.spec.taints if taint.key != CONSOLIDATING.key)
    return (*others, CONSOLIDATING) if record and record.taints else others


def is_drained_by_others(node: Node) -> bool:
    """Whether it is cordoned, or an autoscaler is about to remove it."""
    spec = node.spec
    return spec.unschedulable or any(taint.key in OTHERS_DRAIN_TAINTS for taint in spec.taints)


def node_objection(node: Node) -> ConsolidationReason | None:
    """Why the Node's own labels, annotations or taints forbid emptying it, if they do."""
    tags, notes = node.metadata.labels, node.metadata.annotations
    # A value that is misspelt was more likely meant to protect the node.
    stated = {each.get(labels.CONSOLIDATE, "true").lower() for each in (tags, notes)}
    if stated != {"true"} or any(notes.get(key, "").lower() == "true" for key in _NODE_OPT_OUTS):
        return ConsolidationReason.NodeOptedOut
    if all(tags.get(key, "").lower() != "true" for key in (labels.CONSOLIDATE, labels.SLEEP)):
        return ConsolidationReason.NotOptedIn
    return ConsolidationReason.DrainedByOthers if is_drained_by_others(node) else None
