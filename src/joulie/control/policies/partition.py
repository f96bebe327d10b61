"""The policies that split the fleet by a count of nodes, and give eco nodes the settings' caps."""

import math
from collections.abc import Container, Mapping, Sequence
from enum import Enum

import numpy as np

from joulie.api.units import round_half_away
from joulie.control.policy import Decision, Policy
from joulie.control.readings import Readings
from joulie.control.settings import PlanSettings
from joulie.control.state import ClusterState, PodChange
from joulie.control.table import NodeTable


class Reason(Enum):
    """Why a node is in the performance pool or not, under the built-in policies."""

    PerformanceSlot = "The node holds one of its hardware family's performance slots."
    PerformanceDemand = "Performance pods need this node."
    NoPerformanceSlot = "Other nodes hold all of this hardware family's performance slots."
    NoPerformanceDemand = "No performance pod needs this node."
    PerformanceDemandMet = "Other nodes are enough for the performance pods."
    PerformanceNodesAtMax = "More performance nodes are needed, but QUEUE_HP_MAX is reached."
    PerformanceSpare = "The node holds spare room for performance pods yet to come."
    PendingPerformancePod = "A performance pod waits for this node."
    PerformanceHold = "Performance pods needed this node within ADAPTIVE_POOL_HOLD."
    RuleSwapPhase = "Set by the current phase of rule_swap_v1."


def slots_by_family(sizes: Sequence[int], total: int) -> list[int]:
    """Share performance slots among families: one each, the rest by the Sainte-Laguë method."""
    family = np.repeat(np.arange(len(sizes)), [size - 1 for size in sizes])
    quotients = [size / (2 * held + 1) for size in sizes for held in range(1, size)]
    winners = family[np.argsort(np.negative(quotients), kind="stable")]
    further = np.bincount(winners[: max(0, total - len(sizes))], minlength=len(sizes))
    slots: list[int] = (1 + further).tolist()
    return slots


class SlotPool:
    """A performance pool of a given size, in which every hardware family has a node.

    A node that is in the pool already keeps its slot; after that the order is by name.
    """

    def __init__(self, state: ClusterState, profile_label: str) -> None:
        self._state = state
        self._profile_label = profile_label
        self._table: NodeTable | None = None
        self._sizes = 0, 0
        self._pool: Mapping[str, Enum] = {}

    def of_share(self, share: float) -> Mapping[str, Enum]:
        """The pool of this share of the nodes."""
        slots = round_half_away(len(self._state.table.names) * share)
        return self.of_size(slots, slots)

    def of_size(self, base: int, total: int) -> Mapping[str, Enum]:
        """The pool of `total` nodes, of which those beyond `base` are there for demand."""
        table = self._state.table
        if table is not self._table or (base, total) != self._sizes:
            members, sizes = self._members(table), [len(n) for n in table.families.values()]
            shares = zip(slots_by_family(sizes, base), slots_by_family(sizes, total), strict=True)
            pool: dict[str, Enum] = {}
            for names, (fixed, slots) in zip(table.families.values(), shares, strict=True):
                in_turn = sorted(names, key=members.__contains__, reverse=True)
                pool |= dict.fromkeys(in_turn[:fixed], Reason.PerformanceSlot)
                pool |= dict.fromkeys(in_turn[fixed:slots], Reason.PerformanceDemand)
            self._table, self._sizes, self._pool = table, (base, total), pool
        return self._pool

    def _members(self, table: NodeTable) -> Container[str]:
        """The last pool, and the nodes that are new to us and labelled performance."""
        joined = table.rows.keys() - (self._table.rows if self._table else ())
        labels = {name: self._state.nodes[name].node.metadata.labels for name in joined}
        fast = {name for name in joined if labels[name].get(self._profile_label) == "performance"}
        return self._pool.keys() | fast


class StaticPartition(Policy):
    """Keeps a fixed share of the nodes at full power."""

    def __init__(self, state: ClusterState, settings: PlanSettings) -> None:
        super().__init__(state, settings)
        self._slots = SlotPool(state, settings.nodes.profile_label)

    def decide(self, readings: Readings, now: float) -> Decision:
        """Give `STATIC_HP_FRAC` of the nodes a performance slot."""
        pool = self._slots.of_share(self.settings.partition.static_share)
        return Decision(pool, Reason.NoPerformanceSlot, stable_until=math.inf)


class QueueAware(Policy):
    """Keeps a node at full power for every few unfinished performance pods."""

    def __init__(self, state: ClusterState, settings: PlanSettings) -> None:
        super().__init__(state, settings)
        self._slots = SlotPool(state, settings.nodes.profile_label)
        self._nodes = 0
        self._planned_for: tuple[int, int, Reason] | None = None

    def needs_replan(self, change: PodChange) -> bool:
        """Whether the number of performance pods now calls for a pool of another size."""
        return self._sizes() != self._planned_for

    def decide(self, readings: Readings, now: float) -> Decision:
        """Size the pool by the number of performance pods, within the bounds of the settings."""
        self._nodes = len(self.state.table.names)
        self._planned_for = base, total, eco_reason = self._sizes()
        return Decision(self._slots.of_size(base, total), eco_reason, stable_until=math.inf)

    def _sizes(self) -> tuple[int, int, Reason]:
        """The pool without any demand and with it, and why the other nodes are not needed."""
        chosen, demand = self.settings.partition, self.state.pods.performance_pods
        base = round_half_away(self._nodes * chosen.queue_base_share)
        if not self.state.pods_known:
            return base, base, Reason.NoPerformanceSlot
        fewest = max(0, chosen.queue_min_nodes)
        most = max(fewest, chosen.queue_max_nodes if chosen.queue_max_nodes > 0 else self._nodes)
        needed = math.ceil(demand / max(1, chosen.queue_pods_per_node))
        base = min(most, max(fewest, base))
        met = Reason.PerformanceNodesAtMax if needed > most else Reason.PerformanceDemandMet
        return base, min(most, max(base, needed)), met if demand else Reason.NoPerformanceDemand


class RuleSwap(Policy):
    """Has the first two nodes take turns at eco. It is for trying transitions out."""

    def decide(self, readings: Readings, now: float) -> Decision:
        """Keep every node at full power but the one whose turn it is."""
        names, interval = self.state.table.names, self.settings.interval
        turn = math.floor(now / interval)
        pool = dict.fromkeys(names[: turn % 2] + names[turn % 2 + 1 :], Reason.RuleSwapPhase)
        return Decision(pool, Reason.RuleSwapPhase, recheck_at=(turn + 1) * interval)
