"""Turns shares into ceilings, and keeps account of every ceiling that may be in force.

Design. The guarantee is that a budget's nodes, each at the highest ceiling that it may be obeying,
stay within the limit. A ceiling may take effect from the moment that it is decided, and the one
before it may hold until the agent confirms the new one by its id. So a node is *committed* at the
highest ceiling since its last confirmation, a lowering frees no watts until it is confirmed, and a
rise is issued only from watts that are free.

Messages may be late, lost or out of order, as long as the cluster never stores an earlier ceiling
over a later one. A node that does not confirm is first treated as fixed where it is, and later as
if it had no ceiling. A new allocator knows nothing of what is under way, so it counts each node at
its rating until the agent has confirmed.

The shares are worked out for all nodes at once. The accounts of a node are opened only if it has
changed, its share has, or its latest ceiling is new or waits for its agent.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count

import numpy as np

from joulie.api.hardware import Ceiling
from joulie.api.units import Seconds, Watts
from joulie.control.budgets.coverage import BudgetTable
from joulie.control.budgets.ratings import BudgetedNode, NodeLiveness, PowerDomain, WattsNeeded
from joulie.control.budgets.shares import Allocation, DomainColumns, DomainWatts, allocate
from joulie.control.columns import Flags, Floats

# A node that has not answered by then counts as fixed, which leaves time to lower the others.
CONFIRMATION_TIMEOUT: Seconds = 4.0
# Only then does it count at its rating. Sooner, slow agents would squeeze each other for ever.
_AGENT_LOST_AFTER: Seconds = 30.0
# So many late answers mean that the API server is behind. More writes would make them overdue, and
# making room for each overdue one takes more writes again.
_LATE_AFTER: Seconds = CONFIRMATION_TIMEOUT / 2
_LATE_NODES_IN_A_BACKLOG = 64


@dataclass(slots=True)
class PendingLimit:
    """The ceilings that have been sent for one power domain of one node."""

    latest_watts: Watts | None
    highest_watts: Watts | None = None  # that may be in force; None where there may be no ceiling
    unconfirmed: dict[str, float] = field(default_factory=dict)  # when each id was sent, in order

    def confirm(self, confirmed_id: str, latest_id: str) -> None:
        """Take in the agent's answer, which also settles every ceiling before the one it names."""
        if confirmed_id == latest_id:
            self.highest_watts = self.latest_watts
            self.unconfirmed.clear()
        while confirmed_id in self.unconfirmed:
            del self.unconfirmed[next(iter(self.unconfirmed))]

    def expect(self, ceiling_id: str, now: float) -> None:
        """Start waiting for the confirmation of a ceiling."""
        if self.latest_watts is not None and not self.is_overdue(now):
            self.unconfirmed.setdefault(ceiling_id, now)

    def is_late(self, now: float) -> bool:
        """Whether the agent is slow to answer, but has not been silent for long."""
        return bool(self.unconfirmed) and _LATE_AFTER < self._waited(now) <= _AGENT_LOST_AFTER

    def is_overdue(self, now: float) -> bool:
        """Whether the agent is so late that the others must make room."""
        return bool(self.unconfirmed) and self._waited(now) > CONFIRMATION_TIMEOUT

    def is_lost(self, now: float) -> bool:
        """Whether the agent is so late that the domain counts at its rating."""
        if not self.is_overdue(now):
            return False
        return self.highest_watts is None or self._waited(now) > _AGENT_LOST_AFTER

    def _waited(self, now: float) -> Seconds:
        return now - next(iter(self.unconfirmed.values()))


class _NodeCeilings:
    """What has been sent to one node."""

    def __init__(self, found: Ceiling | None) -> None:
        self.adopted = self.latest = found  # `adopted` is an earlier allocator's
        found = found or Ceiling("")
        self.cpu = PendingLimit(found.cpu_watts_per_socket)
        self.gpu = PendingLimit(found.gpu_watts)
        self.may_wake = False


@dataclass(frozen=True)
class CeilingPlan:
    """The outcome of one allocation."""

    allocation: Allocation
    over: Flags  # nodes of a budget whose limit the ceilings that may be in force exceed
    unsent: dict[str, Ceiling]  # those to send now, by node, most urgent first
    silent: set[str]  # nodes that count at their rating for an unconfirmed ceiling
    waiting: bool  # for a confirmation that is not overdue yet
    settled: bool  # every ceiling is stored and confirmed


class BudgetAllocator:
    """Shares each budget's watts among its nodes, most urgent demand first."""

    def __init__(self, term: str) -> None:
        """`term` goes into the ids of the ceilings, and must differ from all earlier ones."""
        self._prefix = f"{term}-"
        self._numbers = count(1)
        self._nodes: dict[str, _NodeCeilings] = {}
        self._under_way: set[str] = set()  # their latest ceilings are new, or not confirmed
        # What the last allocation went by, and what it gave each node.
        self._table: BudgetTable | None = None
        self._domains = DomainColumns.of([], [])
        self._given: Floats = np.zeros(0)
        self._reserved: Flags = np.zeros(0, bool)
        self._unsent: Flags = np.zeros(0, bool)  # the cluster does not show the latest ceiling

    def plan(self, table: BudgetTable, limits: Sequence[Watts], now: float) -> CeilingPlan:
        """Decide the next ceilings for the table's budgets. `now` is on a steady clock."""
        due = self._follow(table, now)
        domains, limit_watts = self._domains, np.array(limits, float)
        allocation = allocate(
            table.links,
            limit_watts,
            table.host_overhead_watts,
            domains,
            off=table.off,
            reserved=self._reserved,
        )

        lowered = (domains.committed - allocation.issue).max(axis=0) > 1
        too_tight = table.links.any_of(allocation.floor > limit_watts + 1)
        over = table.links.any_of(allocation.allocated > limit_watts + 1)
        given = np.vstack([allocation.issue, too_tight, over, allocation.reserved])
        due |= (given != self._given).any(axis=0)
        self._given, self._reserved = given, allocation.reserved.copy()
        rows, pairs, self._under_way = due.nonzero()[0].tolist(), [], set()
        for row, (cpu_watts, gpu_watts, tight, is_over, may_wake) in zip(
            rows, given[:, due].T.tolist(), strict=True
        ):
            node = table.nodes[row]
            own = self._nodes[node.name]
            pairs.append((node, own))
            own.may_wake = bool(may_wake)
            if node.liveness is not NodeLiveness.NO_AGENT:
                issue = partial(_issue, now=now, to_floor=bool(tight), over=bool(is_over))
                cpu = issue(node.rating.cpu, own.cpu, cpu_watts)
                gpu = issue(node.rating.gpu, own.gpu, gpu_watts)
                if cpu or gpu:
                    own.latest = Ceiling(self._new_id(), own.cpu.latest_watts, own.gpu.latest_watts)
                    self._under_way.add(node.name)
            self._unsent[row] = own.latest is not None and own.latest != node.stored
        awaited = [
            (node.name, pending)
            for node, own in pairs
            for pending in (own.cpu, own.gpu)
            if pending.unconfirmed
        ]
        self._under_way.update(name for name, _ in awaited)
        late = {name for name, pending in awaited if pending.is_late(now)}
        return CeilingPlan(
            allocation,
            over,
            unsent=self._to_send(
                table, over, lowered, backlog=len(late) >= _LATE_NODES_IN_A_BACKLOG
            ),
            silent={name for name, pending in awaited if pending.is_lost(now)},
            waiting=any(not pending.is_overdue(now) for _, pending in awaited),
            settled=not (awaited or self._unsent.any()),
        )

    def sent(self, node: str, ceiling: Ceiling, now: float) -> None:
        """Note that a write has been tried, whatever came of it."""
        if own := self._nodes.get(node):
            own.cpu.expect(ceiling.id, now)
            own.gpu.expect(ceiling.id, now)
            self._under_way.add(node)

    def lifting(self) -> Ceiling:
        """A ceiling without watts, which is what lifts one."""
        return Ceiling(self._new_id())

    def _new_id(self) -> str:
        return f"{self._prefix}{next(self._numbers)}"

    def _to_send(
        self, table: BudgetTable, over: Flags, lowered: Flags, *, backlog: bool
    ) -> dict[str, Ceiling]:
        """Those of budgets that are `over` go first. The rest only move watts, and can wait."""
        turns = [over & lowered, over & ~lowered]
        if not backlog:
            turns += [~over & lowered, ~over & ~lowered]
        rows = np.concatenate([(self._unsent & turn).nonzero()[0] for turn in turns])
        names = (table.nodes[row].name for row in rows.tolist())
        return {name: latest for name in names if (latest := self._nodes[name].latest)}

    def _follow(self, table: BudgetTable, now: float) -> Flags:
        """Bring the columns up to date with the nodes that have changed or are under way."""
        last, nodes, accounts = self._table, table.nodes, self._nodes
        if last and (table.rows is last.rows or table.rows == last.rows):
            versions = zip(nodes, last.nodes, strict=True)
            due = np.array([new is not old and new != old for new, old in versions], bool)
            due[[table.rows[name] for name in self._under_way]] = True
        else:
            due, accounts = np.ones(len(nodes), bool), {}
            self._domains = DomainColumns._make(np.zeros((len(DomainColumns._fields), 2, len(due))))
            self._given, self._reserved = np.full(len(due), np.nan), np.zeros(len(due), bool)
            self._unsent = np.zeros(len(due), bool)
        cpus, gpus = [], []
        for row in due.nonzero()[0].tolist():
            node = nodes[row]
            accounts[node.name] = own = self._with_answers(node, now)
            self._reserved[row] = own.may_wake
            cpus.append(_watts(node.liveness, node.rating.cpu, node.cpu_needs, own.cpu, now))
            gpus.append(_watts(node.liveness, node.rating.gpu, node.gpu_needs, own.gpu, now))
        for column, fresh in zip(self._domains, DomainColumns.of(cpus, gpus), strict=True):
            column[:, due] = fresh
        self._table, self._nodes = table, accounts
        return due

    def _with_answers(self, node: BudgetedNode, now: float) -> _NodeCeilings:
        """What has been sent to the node, brought up to date with what its agent has confirmed."""
        own, stored = self._nodes.get(node.name), node.stored
        foreign = stored is not None and not stored.id.startswith(self._prefix)
        if own is None or (foreign and stored != own.adopted):
            own = _NodeCeilings(stored)
        latest = own.latest
        for domain, pending in ((node.rating.cpu, own.cpu), (node.rating.gpu, own.gpu)):
            if latest is None or node.liveness is not NodeLiveness.LIVE or not domain.rated:
                pending.unconfirmed.clear()
                continue
            if stored == latest:
                pending.expect(latest.id, now)
            if domain.held:
                pending.confirm(domain.held.id, latest.id)
        return own


def _watts(
    liveness: NodeLiveness,
    domain: PowerDomain,
    needs: WattsNeeded,
    pending: PendingLimit,
    now: float,
) -> DomainWatts:
    """How one domain of one node enters the allocation."""
    if liveness is NodeLiveness.DORMANT or liveness is NodeLiveness.OFF:
        return DomainWatts.fixed_at(domain.least)
    if liveness is NodeLiveness.NO_AGENT or pending.is_lost(now):
        return DomainWatts.fixed_at(domain.rated)
    committed = domain.under(pending.highest_watts) if domain.held else domain.rated
    if pending.is_overdue(now):
        return DomainWatts.fixed_at(committed)
    # An agent may keep a ceiling that the cluster has lost, and it may be the lowest.
    forgotten = domain.held and pending.latest_watts is None
    return DomainWatts(
        least=domain.least,
        most=domain.most,
        issued=domain.least if forgotten else domain.under(pending.latest_watts),
        committed=committed,
        urgent=needs.urgent,
        working=needs.working,
        requested=needs.requested,
    )


def _issue(
    domain: PowerDomain,
    pending: PendingLimit,
    watts: Watts,
    now: float,
    *,
    to_floor: bool,
    over: bool,
) -> bool:
    """Make `watts` the domain's latest ceiling, and say whether that is a change.

    With `to_floor` the others cannot make room, so even a late agent is asked to come down.
    A domain whose cap does not bind is paid for at its rating, so it is held down only while a
    budget is `over` its limit.
    """
    # One that cannot be capped keeps its ceiling, so that its agent goes on trying.
    cappable = domain.least < domain.most or domain.best_effort_ceiling is not None
    movable = cappable and (to_floor or not pending.is_overdue(now))
    if not domain.rated or not (movable or pending.latest_watts is None):
        return False
    before = pending.latest_watts
    ceiling = domain.ceiling_for(domain.least if to_floor else min(watts, domain.most))
    if over and domain.best_effort_ceiling:
        ceiling = domain.best_effort_ceiling
    pending.latest_watts = ceiling
    pending.highest_watts = pending.highest_watts and max(pending.highest_watts, ceiling)
    return ceiling != before
