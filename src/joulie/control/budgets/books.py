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
from joulie.control.budgets.allocation import Allocation, Sides, allocate
from joulie.control.budgets.coverage import Table
from joulie.control.budgets.members import Member, Presence

# A node that has not answered by then counts as fixed, which leaves time to lower the others.
PATIENCE: Seconds = 4.0
# Only then does it count at its rating. Sooner, slow agents would squeeze each other for ever.
_GONE: Seconds = 30.0


@dataclass(slots=True)
class _Tab:
    """One side of one node."""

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
        return bool(self.unanswered) and self._waited(now) > PATIENCE

    def lost(self, now: float) -> bool:
        return self.overdue(now) and (self.peak is None or self._waited(now) > _GONE)

    def _waited(self, now: float) -> Seconds:
        return now - next(iter(self.unanswered.values()))


class _Account:
    def __init__(self, found: Ceiling | None) -> None:
        self.adopted = self.ceiling = found
        found = found or Ceiling("")
        self.tabs = _Tab(found.cpu_watts_per_socket), _Tab(found.gpu_watts)
        self.reserved = False


@dataclass(frozen=True)
class Outcome:
    allocation: Allocation
    unsent: dict[str, Ceiling]  # by node, lowerings first
    silent: set[str]  # nodes that count at their rating for an unanswered ceiling
    waiting: bool  # for a confirmation that is not overdue yet


class Books:
    def __init__(self, term: str) -> None:
        """`term` must differ from that of all earlier books."""
        self._prefix = f"{term}-"
        self._numbers = count(1)
        self._accounts: dict[str, _Account] = {}

    def plan(self, table: Table, limits: Sequence[Watts], now: float) -> Outcome:
        members = table.members
        self._accounts = {member.name: self._account(member, now) for member in members}
        accounts = list(self._accounts.values())
        silent = {
            name
            for name, account in self._accounts.items()
            if account.tabs[0].lost(now) or account.tabs[1].lost(now)
        }
        rows = [
            _row(member, index, tab, now)
            for member, account in zip(members, accounts, strict=True)
            for index, tab in enumerate(account.tabs)
        ]
        columns = np.array(rows, dtype=float).reshape(len(members), 2, 7).transpose(2, 1, 0)
        sides = Sides(columns[0], columns[1], columns[4:], columns[2], columns[3])
        off = np.array([member.presence is Presence.OFF for member in members], dtype=bool)
        reserved = np.array([account.reserved for account in accounts], dtype=bool)
        allocation = allocate(
            table.links, np.array(limits, float), table.beside, sides, off, reserved
        )

        lowerings: dict[str, Ceiling] = {}
        others: dict[str, Ceiling] = {}
        lowered = ((sides.committed - allocation.issue).max(axis=0) > 1).tolist()
        squeezed = table.links.any_of(allocation.floor > np.array(limits, float) + 1).tolist()
        decisions = allocation.issue.T.tolist(), allocation.reserved.tolist(), lowered, squeezed
        for member, account, issue, may_wake, lower, to_floor in zip(
            members, accounts, *decisions, strict=True
        ):
            account.reserved = may_wake
            if member.presence is not Presence.NO_AGENT:
                self._issue(member, account, issue, now, to_floor=to_floor)
            if account.ceiling and account.ceiling != member.stored:
                (lowerings if lower else others)[member.name] = account.ceiling
        tabs = (tab for account in accounts for tab in account.tabs)
        waiting = any(tab.unanswered and not tab.overdue(now) for tab in tabs)
        return Outcome(allocation, lowerings | others, silent, waiting)

    def sent(self, node: str, ceiling: Ceiling, now: float) -> None:
        """Call once a write has been tried, whatever came of it."""
        if account := self._accounts.get(node):
            for tab in account.tabs:
                tab.expect(ceiling.id, now)

    def lifting(self) -> Ceiling:
        return Ceiling(self._new_id())

    def _new_id(self) -> str:
        return f"{self._prefix}{next(self._numbers)}"

    def _account(self, member: Member, now: float) -> _Account:
        account, stored = self._accounts.get(member.name), member.stored
        foreign = stored is not None and not stored.id.startswith(self._prefix)
        if account is None or (foreign and stored != account.adopted):
            account = _Account(stored)
        latest = account.ceiling
        for side, tab in zip(member.rating.sides, account.tabs, strict=True):
            if latest is None or member.presence is not Presence.LIVE or not side.rated:
                tab.unanswered.clear()
                continue
            if stored == latest:
                tab.expect(latest.id, now)
            if side.held:
                tab.hear(side.held.id, latest.id)
        return account

    def _issue(
        self, member: Member, account: _Account, issue: list[Watts], now: float, *, to_floor: bool
    ) -> None:
        """With `to_floor` the others cannot make room, so even a late agent is asked to."""
        changed = False
        for side, tab, watts in zip(member.rating.sides, account.tabs, issue, strict=True):
            # One that cannot be capped keeps its ceiling, so that its agent goes on trying.
            movable = side.least < side.most and (to_floor or not tab.overdue(now))
            if side.rated and (movable or tab.watts is None):
                ceiling = side.ceiling_for(side.least if to_floor else min(watts, side.most))
                changed |= ceiling != tab.watts
                tab.watts, tab.peak = ceiling, tab.peak and max(tab.peak, ceiling)
        if changed:
            account.ceiling = Ceiling(self._new_id(), *(tab.watts for tab in account.tabs))


def _row(member: Member, index: int, tab: _Tab, now: float) -> tuple[Watts, ...]:
    """Least, most, issued, committed and the needs of one side."""
    side = member.rating.sides[index]
    if member.presence in (Presence.DORMANT, Presence.OFF):
        return (side.least,) * 7
    if member.presence is Presence.NO_AGENT or tab.lost(now):
        return (side.rated,) * 7
    committed = side.under(tab.peak) if side.held else side.rated
    if tab.overdue(now):
        return (committed,) * 7
    # An agent may keep a ceiling that the cluster has lost, and it may be the lowest.
    issued = side.least if side.held and tab.watts is None else side.under(tab.watts)
    return side.least, side.most, issued, committed, *member.needs[index]
