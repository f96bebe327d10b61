"""Turns allocations into ceilings, and keeps account of those that may be in force.

A ceiling may take effect from the moment that it is decided, and the one before may hold until
the agent names the new one's id. So a node counts at the highest since its last confirmation.
Messages may be late, lost or out of order, as long as the cluster never stores an earlier ceiling
over a later one. New books know nothing of what is under way, and count it as no ceiling at all.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from joulie.api.hardware import Ceiling
from joulie.api.units import Seconds, Watts
from joulie.control.budgets.coverage import BudgetTable
from joulie.control.budgets.ratings import BudgetedNode, NodeLiveness
from joulie.control.budgets.shares import Allocation, DomainColumns, allocate

# A node that has not answered by then counts as fixed, which leaves time to lower the others.
CONFIRMATION_TIMEOUT: Seconds = 4.0
# Only then does it count at its rating. Sooner, slow agents would squeeze each other for ever.
_AGENT_LOST_AFTER: Seconds = 30.0


@dataclass(slots=True)
class PendingLimit:
    """One domain of one node."""

    watts: Watts | None  # of the latest ceiling
    peak: Watts | None = None  # the highest that may be in force; None where there may be none
    unanswered: dict[str, float] = field(default_factory=dict)  # when each id was sent, in order

    def hear(self, answer: str, latest: str) -> None:
        if answer == latest:
            self.peak = self.watts
            self.unanswered.clear()
        while answer in self.unanswered:
            del self.unanswered[next(iter(self.unanswered))]

    def expect(self, ceiling: str, now: float) -> None:
        if self.watts is not None and ceiling not in self.unanswered and not self.overdue(now):
            self.unanswered[ceiling] = now

    def overdue(self, now: float) -> bool:
        return bool(self.unanswered) and self._waited(now) > CONFIRMATION_TIMEOUT

    def lost(self, now: float) -> bool:
        return self.overdue(now) and (self.peak is None or self._waited(now) > _AGENT_LOST_AFTER)

    def _waited(self, now: float) -> Seconds:
        return now - next(iter(self.unanswered.values()))


class _NodeCeilings:
    def __init__(self, found: Ceiling | None) -> None:
        self.adopted = self.ceiling = found
        found = found or Ceiling("")
        self.domains = PendingLimit(found.cpu_watts_per_socket), PendingLimit(found.gpu_watts)
        self.reserved = False


@dataclass(frozen=True)
class CeilingPlan:
    allocation: Allocation
    unsent: dict[str, Ceiling]  # by node, lowerings first
    silent: set[str]  # nodes that count at their rating for an unanswered ceiling
    waiting: bool  # for a confirmation that is not overdue yet


class BudgetAllocator:
    def __init__(self, term: str) -> None:
        """`term` must differ from that of all earlier books."""
        self._prefix = f"{term}-"
        self._numbers = count(1)
        self._accounts: dict[str, _NodeCeilings] = {}

    def plan(self, table: BudgetTable, limits: Sequence[Watts], now: float) -> CeilingPlan:
        members = table.members
        self._accounts = {member.name: self._account(member, now) for member in members}
        accounts = list(self._accounts.values())
        silent = {
            name
            for name, account in self._accounts.items()
            if account.domains[0].lost(now) or account.domains[1].lost(now)
        }
        rows = [
            _row(member, index, pending, now)
            for member, account in zip(members, accounts, strict=True)
            for index, pending in enumerate(account.domains)
        ]
        columns = np.array(rows, dtype=float).reshape(len(members), 2, 7).transpose(2, 1, 0)
        domains = DomainColumns(columns[0], columns[1], columns[4:], columns[2], columns[3])
        off = np.array([member.liveness is NodeLiveness.OFF for member in members], dtype=bool)
        reserved = np.array([account.reserved for account in accounts], dtype=bool)
        allocation = allocate(
            table.links, np.array(limits, float), table.host_overhead_watts, domains, off, reserved
        )

        lowerings: dict[str, Ceiling] = {}
        others: dict[str, Ceiling] = {}
        lowered = ((domains.committed - allocation.issue).max(axis=0) > 1).tolist()
        squeezed = table.links.any_of(allocation.floor > np.array(limits, float) + 1).tolist()
        decisions = allocation.issue.T.tolist(), allocation.reserved.tolist(), lowered, squeezed
        for member, account, issue, may_wake, lower, to_floor in zip(
            members, accounts, *decisions, strict=True
        ):
            account.reserved = may_wake
            if member.liveness is not NodeLiveness.NO_AGENT:
                self._issue(member, account, issue, now, to_floor=to_floor)
            if account.ceiling and account.ceiling != member.stored:
                (lowerings if lower else others)[member.name] = account.ceiling
        awaited = (pending for account in accounts for pending in account.domains)
        waiting = any(pending.unanswered and not pending.overdue(now) for pending in awaited)
        return CeilingPlan(allocation, lowerings | others, silent, waiting)

    def sent(self, node: str, ceiling: Ceiling, now: float) -> None:
        """Call once a write has been tried, whatever came of it."""
        if account := self._accounts.get(node):
            for pending in account.domains:
                pending.expect(ceiling.id, now)

    def lifting(self) -> Ceiling:
        return Ceiling(self._new_id())

    def _new_id(self) -> str:
        return f"{self._prefix}{next(self._numbers)}"

    def _account(self, member: BudgetedNode, now: float) -> _NodeCeilings:
        account, stored = self._accounts.get(member.name), member.stored
        foreign = stored is not None and not stored.id.startswith(self._prefix)
        if account is None or (foreign and stored != account.adopted):
            account = _NodeCeilings(stored)
        latest = account.ceiling
        for domain, pending in zip(member.rating.domains, account.domains, strict=True):
            if latest is None or member.liveness is not NodeLiveness.LIVE or not domain.rated:
                pending.unanswered.clear()
                continue
            if stored == latest:
                pending.expect(latest.id, now)
            if domain.held:
                pending.hear(domain.held.id, latest.id)
        return account

    def _issue(
        self,
        member: BudgetedNode,
        account: _NodeCeilings,
        issue: list[Watts],
        now: float,
        *,
        to_floor: bool,
    ) -> None:
        """With `to_floor` the others cannot make room, so even a late agent is asked to."""
        changed = False
        for domain, pending, watts in zip(
            member.rating.domains, account.domains, issue, strict=True
        ):
            # One that cannot be capped keeps its ceiling, so that its agent goes on trying.
            movable = domain.least < domain.most and (to_floor or not pending.overdue(now))
            if domain.rated and (movable or pending.watts is None):
                ceiling = domain.ceiling_for(domain.least if to_floor else min(watts, domain.most))
                changed |= ceiling != pending.watts
                pending.watts, pending.peak = ceiling, pending.peak and max(pending.peak, ceiling)
        if changed:
            account.ceiling = Ceiling(
                self._new_id(), *(pending.watts for pending in account.domains)
            )


def _row(member: BudgetedNode, index: int, pending: PendingLimit, now: float) -> tuple[Watts, ...]:
    """Least, most, issued, committed and the needs of one domain."""
    domain = member.rating.domains[index]
    if member.liveness in (NodeLiveness.DORMANT, NodeLiveness.OFF):
        return (domain.least,) * 7
    if member.liveness is NodeLiveness.NO_AGENT or pending.lost(now):
        return (domain.rated,) * 7
    committed = domain.under(pending.peak) if domain.held else domain.rated
    if pending.overdue(now):
        return (committed,) * 7
    # An agent may keep a ceiling that the cluster has lost, and it may be the lowest.
    issued = domain.least if domain.held and pending.watts is None else domain.under(pending.watts)
    return domain.least, domain.most, issued, committed, *member.needs[index]
