"""One pass over the power budgets: from the cluster's state to ceilings and statuses."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from joulie.api import labels
from joulie.api.budgets import BudgetStatus, PowerBudget
from joulie.api.hardware import Ceiling, HardwareStatus, HeldCeiling
from joulie.api.quantities import parse_quantity
from joulie.api.twin import CapState
from joulie.api.units import GIB, Seconds, Watts
from joulie.control.budgets.allocator import BudgetAllocator, CeilingPlan
from joulie.control.budgets.coverage import BudgetCoverage, BudgetTable, tabulate
from joulie.control.budgets.ratings import (
    BudgetedNode,
    NodeLiveness,
    NodeLoad,
    NodeRating,
    needs_as_given,
    needs_of,
    rate,
)
from joulie.control.budgets.schedule import LimitInForce, limit_at, steady_carbon
from joulie.control.budgets.status import budget_statuses
from joulie.control.changes import ChangeReader, Timers
from joulie.control.columns import Floats
from joulie.control.conditions import AGENT_SILENCE
from joulie.control.nodes import NodeInfo
from joulie.control.readings import PowerReadings, Readings
from joulie.control.state import ClusterState

# While a ceiling is neither confirmed nor awaited any more, it is looked at this often.
_UNSETTLED_RECHECK: Seconds = 10.0


@dataclass(frozen=True, eq=False)
class BudgetPlan:
    """What the power budgets allow each node."""

    ceilings: Mapping[str, Ceiling]  # those still to be written, by node, most urgent first
    unpowered: frozenset[str]  # the sleeping nodes that there are no watts to wake
    budgets: Sequence[PowerBudget]
    table: BudgetTable
    outcome: CeilingPlan
    limits: Sequence[LimitInForce]
    planned_limits: Sequence[LimitInForce]  # lower than `limits` where a window is about to open
    power: PowerReadings | None
    measured_watts: Floats  # of the table's nodes
    released: bool

    def has_watts_for(self, node: str) -> bool:
        """Whether a node may be powered on.

        Its watts can go to others while its wake is being stored. It then waits to get them back.
        """
        row = self.table.rows.get(node)
        if row is None or self.table.nodes[row].liveness is not NodeLiveness.DORMANT:
            return node not in self.unpowered
        return not self.outcome.over[row]

    @cached_property
    def statuses(self) -> dict[str, BudgetStatus]:
        """The status of each budget, by its name."""
        statuses = budget_statuses(
            self.table,
            self.outcome,
            self.limits,
            self.planned_limits,
            self.measured_watts,
            self.released,
        )
        return {
            budget.metadata.name: replace(status, observed_generation=budget.metadata.generation)
            for budget, status in zip(self.budgets, statuses, strict=True)
        }


class BudgetPlanner:
    """Plans the ceilings of every node that a budget covers, managed or not.

    It may be asked often: unless something has changed, the answer is the very same plan.
    """

    def __init__(self, state: ClusterState, lead: Seconds, term: str) -> None:
        """Limits are lowered `lead` early. `term` must differ from that of earlier planners."""
        self._state = state
        self._lead = lead
        self._allocator = BudgetAllocator(term)
        self._coverage = BudgetCoverage()
        self._node_changes = ChangeReader(state.node_changes)
        self._load_changes = ChangeReader(state.twin_changes, state.pod_changes)
        self._silences = Timers()  # when each agent will count as silent
        self._versions = -1, -1  # of the budgets and the nodes, as last matched
        self._budgets: list[PowerBudget] = []
        self._labels: dict[str, Mapping[str, str]] = {}
        self._covering: dict[str, tuple[int, ...]] = {}
        self._ratings: dict[str, NodeRating] = {}
        self._nodes: dict[str, BudgetedNode] = {}
        self._lifts: dict[str, Ceiling] = {}
        self._carbon = math.nan
        self._listing_pods = False
        self._limits_for: object = None
        self._limits: tuple[list[LimitInForce], list[LimitInForce]] = [], []
        self._planned_at = self._recheck_at = -math.inf
        self._plan: BudgetPlan | None = None

    def plan(
        self, readings: Readings, now: float, monotonic: float, *, listing_pods: bool = False
    ) -> BudgetPlan:
        """Make the next plan. Windows go by `now`, and confirmations by the steady clock.

        While the driver is `listing_pods`, the limits are kept, but no share follows the work.
        """
        state, last, power = self._state, self._plan, readings.power
        due, regrouped = self._follow_state()
        due.update(self._load_changes.take(), self._silences.take_due(now))
        # A clock that is set back undoes what the timers have done.
        set_back, self._planned_at = now < self._planned_at, now
        listed, self._listing_pods = listing_pods != self._listing_pods, listing_pods
        if last is None or last.released != state.released or set_back or listed:
            due, regrouped = set(self._covering), True
        elif power is not last.power:
            due.update(n for n in self._covering if not state.nodes[n].traits.facts.gpu_count)
        changed = []
        for name in due & self._covering.keys():
            node = self._describe(state.nodes[name], power, now)
            if node != self._nodes.get(name):
                self._nodes[name] = node
                changed.append(node)
        limits, planned = self._limits_at(readings, now)

        if last is None or regrouped:
            specs = [budget.spec for budget in self._budgets]
            table = tabulate(specs, [self._nodes[name] for name in self._covering], self._covering)
        else:
            table = last.table.with_nodes(changed) if changed else last.table
        if (
            last is None
            or table is not last.table
            or planned != last.planned_limits
            or monotonic >= self._recheck_at
        ):
            outcome = self._allocator.plan(table, [limit.watts for limit in planned], monotonic)
            rest = 0.0 if outcome.waiting else _UNSETTLED_RECHECK
            self._recheck_at = math.inf if outcome.settled else monotonic + rest
        elif power is last.power and limits == last.limits:
            return last
        else:
            outcome = last.outcome
        if last and power is last.power and not regrouped:
            measured = last.measured_watts
        else:
            measured = np.array([power.watts_of(n) if power else math.nan for n in table.rows])
        unpowered = (table.off & ~outcome.allocation.reserved).nonzero()[0].tolist()
        self._plan = BudgetPlan(
            ceilings={} if state.released else outcome.unsent | self._lifts,
            unpowered=frozenset(table.nodes[row].name for row in unpowered),
            budgets=self._budgets,
            table=table,
            outcome=outcome,
            limits=limits,
            planned_limits=planned,
            power=power,
            measured_watts=measured,
            released=state.released,
        )
        return self._plan

    def sent(self, node: str, ceiling: Ceiling, monotonic: float) -> None:
        """Note that a ceiling's write has been tried, whatever came of it."""
        self._allocator.sent(node, ceiling, monotonic)
        self._recheck_at = monotonic

    def load_of(self, info: NodeInfo, power: PowerReadings | None) -> NodeLoad:
        """What a node's pods request, what it draws, and what the policy's caps let it use."""
        pods = [pod.demand for pod in self._state.pods.on(info.name).pods.values()]
        caps = (info.twin and info.twin.status.effective_cap_state) or CapState()
        watts = power.watts_of(info.name) if power else math.nan
        return NodeLoad.of(pods, info.traits.model.card_share)._replace(
            measured_watts=watts if watts > 0 else 0.0,
            cpu_cap=(caps.cpu_pct or 100) / 100,
            gpu_cap=(caps.gpu_pct or 100) / 100,
        )

    def _follow_state(self) -> tuple[set[str], bool]:
        """Rate the nodes that have changed. Returns them, and whether the budgets' nodes differ."""
        state = self._state
        versions = state.budgets_version, state.node_changes.version
        if versions == self._versions:
            return set(), False
        self._versions, changed = versions, self._node_changes.take()
        budgets, lifts = list(state.budgets.values()), self._lifts
        regrouped = list(map(_without_status, budgets)) != list(map(_without_status, self._budgets))
        if regrouped:
            self._budgets, self._limits_for, changed = budgets, None, set(state.nodes)
        covering = self._covering
        if regrouped or self._is_relabelled(changed):
            existing = state.nodes.items() if budgets else ()
            self._labels = {n: info.node.metadata.labels for n, info in existing if info.exists}
            covering = self._coverage.follow([budget.spec for budget in budgets], self._labels)
            for name in self._covering.keys() - covering.keys():
                del self._nodes[name], self._ratings[name]
            regrouped |= covering != self._covering
        for name in changed & covering.keys():
            self._ratings[name] = self._rate(state.nodes[name], covering[name])
        # A machine without a Node may still be on, so it keeps its ceiling.
        uncovered = (name for name in changed | lifts.keys() if name not in covering)
        self._lifts = {
            name: lifts.get(name) or self._allocator.lifting()
            for name in sorted(uncovered)
            if (info := state.node(name)).exists and _has_ceiling(info)
        }
        regrouped |= self._lifts != lifts
        self._covering = covering
        return changed, regrouped

    def _is_relabelled(self, changed: Iterable[str]) -> bool:
        """Whether a Node has come, gone or changed its labels since the budgets were matched."""
        nodes = self._state.nodes
        return not self._labels.keys() <= nodes.keys() or any(
            self._labels.get(info.name) != (info.node.metadata.labels if info.exists else None)
            for info in map(self._state.node, changed)
        )

    def _rate(self, info: NodeInfo, budgets: Sequence[int]) -> NodeRating:
        node, status = info.node, info.hardware.status if info.hardware else HardwareStatus()
        sockets = status.cpu.sockets or labels.first_count(
            node.metadata.labels, (labels.CPU_SOCKETS, labels.NFD_CPU_SOCKETS)
        )
        memory_gib = 0.0
        with suppress(ValueError):
            memory_gib = max(0.0, parse_quantity(node.status.capacity.get("memory", 0))) / GIB

        def of_this_boot(held: HeldCeiling | None) -> HeldCeiling | None:
            return held if held and held.node_boot_id == node.boot_id else None

        held = of_this_boot(status.cpu.ceiling), of_this_boot(status.gpu.ceiling)
        least_cap: Watts = max(self._budgets[row].spec.min_cpu_cap_watts or 0.0 for row in budgets)
        facts, catalog = info.traits.facts, self._state.catalog
        ignoring = bool(status.cpu.ignored_caps), bool(status.gpu.ignored_caps)
        return rate(
            facts, memory_gib, held, catalog, least_cap, counted=sockets > 0, ignoring=ignoring
        )

    def _describe(self, info: NodeInfo, power: PowerReadings | None, now: float) -> BudgetedNode:
        rating, hardware = self._ratings[info.name], info.hardware
        stored = hardware.spec.ceiling if hardware else None
        if self._listing_pods:
            cpu_needs, gpu_needs = needs_as_given(rating, stored)
        else:
            cpu_needs, gpu_needs = needs_of(info.traits.facts, rating, self.load_of(info, power))
        return BudgetedNode(
            info.name,
            self._liveness(info, now),
            rating,
            cpu_needs,
            gpu_needs,
            stored,
            ignores_cap=bool(hardware and hardware.status.ignored_caps),
        )

    def _liveness(self, info: NodeInfo, now: float) -> NodeLiveness:
        if info.sleep.phase == "asleep":
            return NodeLiveness.OFF
        if info.sleep.phase in ("stopping", "waking"):
            return NodeLiveness.DORMANT
        stopped = info.hardware is None or info.hardware.status.stopped or self._state.released
        if stopped or info.heard_at is None or now >= info.heard_at + AGENT_SILENCE:
            return NodeLiveness.NO_AGENT
        self._silences.set(info.name, info.heard_at + AGENT_SILENCE)
        return NodeLiveness.LIVE

    def _limits_at(
        self, readings: Readings, now: float
    ) -> tuple[list[LimitInForce], list[LimitInForce]]:
        """Each budget's limit in force, and the lowest that it will have within the lead."""
        if (moment := (int(now), readings.facility)) != self._limits_for:
            self._limits_for = moment
            reading = readings.facility.carbon_g_per_kwh if readings.facility else math.nan
            self._carbon = carbon = steady_carbon(reading, self._carbon)
            self._limits = (
                [limit_at(budget.spec, now, carbon) for budget in self._budgets],
                [limit_at(budget.spec, now, carbon, self._lead) for budget in self._budgets],
            )
        return self._limits


def _without_status(budget: PowerBudget) -> object:
    metadata = budget.metadata
    return metadata.name, metadata.uid, metadata.generation, budget.spec


def _has_ceiling(info: NodeInfo) -> bool:
    """Whether the node has been given a ceiling, or its agent holds one that the cluster lost."""
    if info.hardware is None:
        return False
    given, status = info.hardware.spec.ceiling, info.hardware.status
    if given:
        return bool(given.cpu_watts_per_socket or given.gpu_watts)
    return bool(status.cpu.ceiling or status.gpu.ceiling)
