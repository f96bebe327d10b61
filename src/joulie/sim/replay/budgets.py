"""The controller's budget loop and the agents' ceilings, in virtual time.

Both act at the agents' pace, up to 20 s after a change. A real controller is quicker.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from joulie.api.hardware import Ceiling, HeldCeiling
from joulie.api.pods import Demand
from joulie.api.units import Seconds, Watts
from joulie.config.catalog import builtin_catalog
from joulie.control.budgets.allocator import BudgetAllocator, CeilingPlan
from joulie.control.budgets.coverage import BudgetTable, tabulate
from joulie.control.budgets.ratings import BudgetedNode, NodeLiveness, NodeLoad, needs_of, rate
from joulie.control.columns import Flags
from joulie.nodecontrol.gpu_shares import GpuCeilingDivider, GpuReading
from joulie.sim.replay.agents import report
from joulie.sim.replay.budget_meter import MINUTE, covering_of, limit_of
from joulie.sim.replay.fleet import Fleet
from joulie.sim.world.inputs.budgets import NamedBudget
from joulie.sim.world.machines import Machine

_PACE: Seconds = 20.0
_LEAD: Seconds = 60.0


class _Agent:
    """One node, on hardware where every limit works."""

    def __init__(self, row: int, machine: Machine, least_cap: Watts, fleet: Fleet) -> None:
        self.row, self.pods = row, list[Demand]()
        self.ceiling: Ceiling | None = None
        self._machine, self._least_cap, self._fleet = machine, least_cap, fleet
        self._facts = report(machine)
        self._divider = GpuCeilingDivider()
        self._held: tuple[HeldCeiling | None, HeldCeiling | None] = None, None

    @property
    def next_pass_s(self) -> Seconds:
        """When a pass would change something by itself."""
        return self._divider.next_change_at

    def enforce(self, *, evenly: bool) -> None:
        if self.ceiling is None:
            return
        fleet, limits, gpus = self._fleet, dict[str, int](), None
        if (accepted := self._facts.gpu_range) and self.ceiling.gpu_watts:
            least, most = math.ceil(accepted.least), math.ceil(accepted.most)
            planned = fleet.planned[self.row][1]
            cards = {
                str(index): GpuReading(least, most, limit, None if evenly else draw, planned)
                for index, (draw, limit) in enumerate(fleet.gpu_readings(self.row))
            }
            limits, gpus = self._divider.divide(self.ceiling.gpu_watts, cards, fleet.now)
            gpus = replace(gpus, id=self.ceiling.id)
        fleet.bound(self.row, self.ceiling.cpu_watts_per_socket, list(limits.values()))
        self._held = HeldCeiling(self.ceiling.id, self._machine.sockets), gpus

    def member(self, *, evenly: bool) -> BudgetedNode:
        fleet, facts, machine = self._fleet, self._facts, self._machine
        rating = rate(
            facts, machine.memory_gib, self._held, builtin_catalog(), self._least_cap, counted=True
        )
        if evenly:  # the best that a fixed split can do: a GPU node's watts go to its GPUs
            load = (
                NodeLoad(gpus=machine.gpu_count) if machine.gpu_count else NodeLoad(machine.cores)
            )
        else:
            socket_w, gpu_w = fleet.planned[self.row]
            load = NodeLoad.of(self.pods)._replace(
                cpu_cap=socket_w * facts.sockets / facts.cpu_tdp if socket_w else 1.0,
                gpu_cap=gpu_w * facts.gpu_count / facts.gpu_tdp if gpu_w else 1.0,
            )
        liveness = NodeLiveness.LIVE
        if not fleet.up[self.row]:
            liveness = NodeLiveness.OFF if fleet.off[self.row] else NodeLiveness.DORMANT
        return BudgetedNode(
            machine.name, liveness, rating, needs_of(facts, rating, load), self.ceiling
        )


def floors_of(budgets: Sequence[NamedBudget], machines: Sequence[Machine]) -> list[Watts]:
    """The worst case of each budget, with all its nodes on and every cap at its lowest."""
    fleet, covering = Fleet(machines, seed=0), covering_of(budgets, machines)
    members = [a.member(evenly=True) for a in _agents(budgets, machines, fleet).values()]
    table = tabulate(budgets, members, covering)
    floors: list[Watts] = (
        BudgetAllocator("").plan(table, [0.0] * len(budgets), 0).allocation.floor.tolist()
    )
    return floors


def _agents(
    budgets: Sequence[NamedBudget], machines: Sequence[Machine], fleet: Fleet
) -> dict[str, _Agent]:
    covering = covering_of(budgets, machines)
    return {
        m.name: _Agent(row, m, max(budgets[b].min_cpu_cap_watts or 0 for b in own), fleet)
        for row, m in enumerate(machines)
        if (own := covering.get(m.name))
    }


class BudgetLoop:
    """With `evenly`, the rival: every node gets the same share, whatever it runs."""

    def __init__(
        self,
        budgets: Sequence[NamedBudget],
        machines: Sequence[Machine],
        fleet: Fleet,
        *,
        evenly: bool = False,
    ) -> None:
        self.open: Flags = np.ones(len(machines), dtype=bool)  # to new pods
        self._budgets, self._fleet, self._evenly = budgets, fleet, evenly
        self._covering = covering_of(budgets, machines)
        self._agents = _agents(budgets, machines, fleet)
        self._by_row = {agent.row: name for name, agent in self._agents.items()}
        self._members = {name: agent.member(evenly=evenly) for name, agent in self._agents.items()}
        self._pods: dict[int, list[Demand]] = defaultdict(list)
        self._pods.update((agent.row, agent.pods) for agent in self._agents.values())
        self._allocator = BudgetAllocator("replay")
        self._timed = any(budget.windows for budget in budgets)
        self._limits: list[Watts] = []
        self._passed_s = -_PACE
        self._alarms: dict[str, Seconds] = {}
        self._alarm_s: Seconds = math.inf

    @property
    def next_pass_s(self) -> Seconds:
        if self._fleet.stirred or not self._limits:
            return max(self._passed_s + _PACE, math.ceil(self._fleet.now / _PACE) * _PACE)
        window_s = (self._passed_s // MINUTE + 1) * MINUTE if self._timed else math.inf
        return min(window_s, max(self._passed_s + _PACE, self._alarm_s))

    def pod_bound(self, pod: Demand, row: int) -> None:
        self._pods[row].append(pod)

    def pod_ended(self, pod: Demand, row: int) -> None:
        self._pods[row].remove(pod)

    def reconcile(self) -> list[int]:
        """Returns the nodes that take new pods again."""
        fleet, self._passed_s = self._fleet, self._fleet.now
        stirred, fleet.stirred = fleet.stirred, set()
        limits = [limit_of(budget, fleet.now, _LEAD) for budget in self._budgets]
        due = {self._by_row[row] for row in stirred & self._by_row.keys()}
        changed = self._visit(
            sorted(due | {n for n, at in self._alarms.items() if at <= fleet.now})
        )
        if not changed and limits == self._limits:
            return []
        self._limits = limits
        while True:
            table = tabulate(self._budgets, list(self._members.values()), self._covering)
            outcome = self._allocator.plan(table, limits, fleet.now)
            for name, ceiling in outcome.unsent.items():
                self._agents[name].ceiling = ceiling
            if not self._visit(list(outcome.unsent)):
                return self._gate(table, outcome)

    def _visit(self, names: list[str]) -> bool:
        """Runs these nodes' agents, and says whether the controller has anything new."""
        changed = False
        for name in names:
            self._agents[name].enforce(evenly=self._evenly)
            member = self._agents[name].member(evenly=self._evenly)
            changed |= member != self._members[name]
            self._members[name], self._alarms[name] = member, self._agents[name].next_pass_s
        self._alarm_s = min(self._alarms.values(), default=math.inf)
        return changed

    def _gate(self, table: BudgetTable, outcome: CeilingPlan) -> list[int]:
        allocation, rows = outcome.allocation, list(self._by_row)
        self._fleet.unpowered[rows] = self._fleet.off[rows] & ~allocation.reserved
        was_open = self.open.copy()
        self.open[rows] = ~table.links.any_of(allocation.floor > np.ceil(self._limits))
        reopened: list[int] = (self.open & ~was_open).nonzero()[0].tolist()
        return reopened
