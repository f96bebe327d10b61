"""Splits the fleet into performance and eco nodes, and guards the pods that must stay fast."""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from joulie.api.units import Seconds, round_half_away
from joulie.control.columns import Flags, Ints, NodeClass
from joulie.control.families import Families
from joulie.control.settings import PartitionSettings

# As written to `spec.policy.name`.
POLICY_NAMES = {
    "static_partition": "static-partition-v1",
    "queue_aware_v1": "queue-aware-v1",
    "rule_swap_v1": "rule-swap-v1",
    "adaptive": "adaptive-v1",
}


class Reason(IntEnum):
    """Why a node has its class. The names are the reasons of the `EcoProfile` condition."""

    PerformanceSlot = 0
    PerformanceDemand = 1
    NoPerformanceSlot = 2
    NoPerformanceDemand = 3
    PerformanceDemandMet = 4
    PerformanceNodesAtMax = 5
    RuleSwapPhase = 6
    DrainingPerformancePods = 7


@dataclass(frozen=True)
class PerformancePods:
    """Performance pods that run or still will."""

    on_node: Ints  # bound to each node, Pending ones included
    total: int  # in the whole cluster, bound or not


@dataclass(frozen=True)
class Snapshot:
    """The eligible nodes, in name order."""

    families: Families
    labelled_performance: Flags
    pods: PerformancePods | None  # None: pods cannot be read


@dataclass(frozen=True)
class Partition:
    """A draining node's profile and label say eco, but it keeps the performance caps."""

    classes: Ints  # of NodeClass
    reasons: Ints  # of Reason


def partition(
    snapshot: Snapshot, settings: PartitionSettings, now: float, interval: Seconds
) -> Partition:
    if settings.policy == "rule_swap_v1":
        eco, reasons = _swap(len(snapshot.labelled_performance), now, interval)
    elif settings.policy == "static_partition":
        eco, reasons = _fixed_share(snapshot, settings.static_share)
    elif snapshot.pods is None:
        eco, reasons = _fixed_share(snapshot, settings.queue_base_share)
    else:
        eco, reasons = _follow_demand(snapshot, snapshot.pods.total, settings)

    # Where pods cannot be read, any node may be running one that must stay fast.
    draining = eco if snapshot.pods is None else eco & (snapshot.pods.on_node > 0)
    classes = np.where(eco, NodeClass.ECO, NodeClass.PERFORMANCE)
    classes[draining] = NodeClass.DRAINING
    reasons[draining] = Reason.DrainingPerformancePods
    return Partition(classes, reasons)


def _swap(nodes: int, now: float, interval: Seconds) -> tuple[Flags, Ints]:
    phase = math.floor(now / interval) % 2
    return np.arange(nodes) == phase, np.full(nodes, Reason.RuleSwapPhase)


def _fixed_share(snapshot: Snapshot, share: float) -> tuple[Flags, Ints]:
    ranks = snapshot.families.ranks(snapshot.labelled_performance)
    eco = _without_slot(snapshot.families, ranks, _share_of(len(ranks), share))
    return eco, np.where(eco, Reason.NoPerformanceSlot, Reason.PerformanceSlot)


def _follow_demand(
    snapshot: Snapshot, demand: int, settings: PartitionSettings
) -> tuple[Flags, Ints]:
    ranks = snapshot.families.ranks(snapshot.labelled_performance)
    fewest = max(0, settings.queue_min_nodes)
    most = max(fewest, settings.queue_max_nodes if settings.queue_max_nodes > 0 else len(ranks))
    needed = math.ceil(demand / max(1, settings.queue_pods_per_node))
    base = min(most, max(fewest, _share_of(len(ranks), settings.queue_base_share)))

    eco = _without_slot(snapshot.families, ranks, min(most, max(base, needed)))
    eco_without_demand = _without_slot(snapshot.families, ranks, base)
    reasons = np.where(eco_without_demand, Reason.PerformanceDemand, Reason.PerformanceSlot)
    if demand == 0:
        reasons[eco] = Reason.NoPerformanceDemand
    else:
        reasons[eco] = (
            Reason.PerformanceNodesAtMax if needed > most else Reason.PerformanceDemandMet
        )
    return eco, reasons


def _share_of(nodes: int, share: float) -> int:
    return round_half_away(nodes * share)


def _without_slot(families: Families, ranks: Ints, slots: int) -> Flags:
    return ranks >= families.slots(slots)[families.of_node]
