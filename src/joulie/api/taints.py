"""The taints that steer pods, and which of a node's taints last rather than come and go."""

from collections.abc import Iterable

from joulie.api import labels
from joulie.api.consolidation import CONSOLIDATING, OTHERS_DRAIN_TAINTS
from joulie.api.core import Node, Taint

STANDBY = Taint(labels.STANDBY_TAINT, "PreferNoSchedule")
# kube-scheduler counts a node's soft taints. One of rank n has the first n of these.
SOFT_TAINTS = (
    Taint(labels.SECOND_CHOICE_TAINT, "PreferNoSchedule"),
    Taint(labels.THIRD_CHOICE_TAINT, "PreferNoSchedule"),
    STANDBY,
)
STANDBY_RANK = len(SOFT_TAINTS)
OVER_BUDGET = Taint(labels.BUDGET_TAINT, "NoSchedule")
_RANKS = {taint.key: rank for rank, taint in enumerate(SOFT_TAINTS, 1)}
_STEERING = {*_RANKS, OVER_BUDGET.key}

# These go when the node is awake again.
_OF_A_NODE_THAT_IS_DOWN = {
    labels.SLEEP_TAINT,
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.cloudprovider.kubernetes.io/shutdown",
}
# A network plugin sets these while it is down, as it is on a node that sleeps.
_OF_A_NETWORK_THAT_IS_DOWN = {
    "node.kubernetes.io/network-unavailable",
    "node.cilium.io/agent-not-ready",
}
_OF_THE_MOMENT = {
    *_STEERING,
    *_OF_A_NODE_THAT_IS_DOWN,
    *_OF_A_NETWORK_THAT_IS_DOWN,
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/pid-pressure",
    "node.cloudprovider.kubernetes.io/uninitialized",
    CONSOLIDATING.key,
    *OTHERS_DRAIN_TAINTS,
    "karpenter.sh/unregistered",
}


def steering_taints(node: Node) -> frozenset[Taint]:
    """The node's taints that have the key of one of the `SOFT_TAINTS` or of `OVER_BUDGET`."""
    own = (taint for taint in node.spec.taints if taint.key in _STEERING)
    return frozenset(Taint(taint.key, taint.effect, taint.value) for taint in own)


def rank_of(node: Node) -> int:
    """How far down the scheduler's choice the node is put: from 0 to `STANDBY_RANK`."""
    return max((_RANKS.get(taint.key, 0) for taint in node.spec.taints), default=0)


def with_steering(node: Node, wanted: Iterable[Taint]) -> tuple[Taint, ...]:
    """All the node's taints, with these in the place of its `steering_taints`."""
    others = (taint for taint in node.spec.taints if taint.key not in _STEERING)
    return (*others, *sorted(wanted, key=lambda taint: taint.key))


def taints_while_awake(node: Node) -> tuple[Taint, ...]:
    """The taints that keep pods off the node, and would still do so if it were needed."""
    asleep = labels.SLEEP_RECORD in node.metadata.annotations
    return tuple(
        Taint(taint.key, taint.effect, taint.value)
        for taint in node.spec.taints
        if taint.effect != "PreferNoSchedule"
        and taint.key not in _STEERING
        and taint.key != CONSOLIDATING.key
        and taint.key not in _OF_A_NODE_THAT_IS_DOWN
        and not (asleep and taint.key in _OF_A_NETWORK_THAT_IS_DOWN)
    )


def configured_taints(node: Node) -> tuple[Taint, ...]:
    """The taints that say what a node is for, whatever their effect.

    Those that tell of its state are left out, as are a guard's and KWOK's.
    """
    return tuple(
        Taint(taint.key, taint.effect, taint.value)
        for taint in node.spec.taints
        if taint.key not in _OF_THE_MOMENT
        and taint.key != labels.FAKE_NODE
        and taint.value != labels.GUARD_TAINT_VALUE
    )
