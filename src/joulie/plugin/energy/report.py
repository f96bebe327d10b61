"""The answer to a query: the sums of its period and of each day, and how far they reach."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
from typing import NamedTuple
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from joulie.api.daily import zone_named
from joulie.api.energy import AccountSpec, Grouping
from joulie.api.times import parse_time
from joulie.api.units import HOUR, Seconds
from joulie.plugin.energy.query import EnergyQuery
from joulie.plugin.energy.sums import (
    AccountSums,
    EnergyAmount,
    by_team,
    of_namespace,
    with_idle_shared,
)

# By how much an account may fall short of its day, and today's lag behind the clock.
_SHORT_BY: Seconds = 300.0
_LAG: Seconds = HOUR


class DatedAccount(NamedTuple):
    """An account's spec, with its day, time zone and times parsed."""

    spec: AccountSpec
    day: date
    zone: ZoneInfo
    since: float
    through: float

    @classmethod
    def of(cls, spec: AccountSpec) -> "DatedAccount | None":
        """Parse them, or give `None` if one is malformed."""
        day, zone = parse_day(spec.day), zone_named(spec.terms.time_zone)
        since, through = parse_time(spec.since), parse_time(spec.through)
        if day is None or zone is None or since is None or through is None:
            return None
        return cls(spec, day, zone, since, through)


class DayReport(NamedTuple):
    """One day. Without an account it has no sums, since its energy is unknown."""

    day: date
    sums: AccountSums | None
    hours: float  # that its accounts cover
    is_short: bool  # they lack a part of the day, or of today so far


def parse_day(text: str) -> date | None:
    """Parse a day like 2026-12-31 or 20261231, or give `None`."""
    try:
        return date.fromisoformat(text)
    except ValueError:
        return None


def latest_day(now: float) -> date:
    """A day that today is not after, in any time zone."""
    return datetime.fromtimestamp(now, UTC).date() + timedelta(1)


class EnergyReport:
    """Takes the accounts one by one and keeps only sums, so a long period needs no more memory.

    Read it only after the last `add`. `reach` has each grouping's first and last stored day.
    """

    def __init__(
        self,
        query: EnergyQuery,
        now: float,
        newest: DatedAccount,
        reach: Mapping[Grouping, tuple[date, date]],
    ) -> None:
        self.query, self.now, self.zone, self.reach = query, now, newest.zone, reach
        # The controller's clock may have passed midnight a moment before the API server's.
        self.today = max(self.local_day(now), newest.day)
        self.first, self.last = query.period(self.today)
        self.sums = AccountSums()
        self.since, self.through = math.inf, -math.inf  # of the period's accounts
        self.suspended = False  # as the last of them says
        self.malformed = 0
        self.zones: set[str] = set()
        self.team_labels: set[str] = set()  # has "" if an account has none
        self.namespaces: set[str] = set()  # all that were seen, if the query names one
        self._days: defaultdict[date, AccountSums] = defaultdict(AccountSums)
        self._spans: defaultdict[date, list[tuple[float, float]]] = defaultdict(list)

    def add(self, account: DatedAccount) -> None:
        """Add an account, if it is of the period."""
        spec, query = account.spec, self.query
        if not self.first <= account.day <= self.last:
            return
        if account.through > self.through:  # a past period keeps the zone that it had
            self.through, self.zone, self.suspended = account.through, account.zone, spec.suspended
        self.since = min(self.since, account.since)
        self.zones.add(spec.terms.time_zone)
        self.team_labels.add(spec.terms.team_label)
        self._spans[account.day].append((account.since, account.through))
        if query.by == "team":
            spec = by_team(spec)
        if query.shares_idle:
            spec = with_idle_shared(spec)
        if query.namespace:
            self.namespaces.update(row.name.partition("/")[0] for row in spec.rows)
            spec = of_namespace(spec, query.namespace, query.shares_idle)
        self.sums.add(replace(spec, teams=()))
        self._days[account.day].add(replace(spec, rows=(), teams=()))

    def local_day(self, when: float) -> date:
        """The day of a time, in the accounts' time zone."""
        return datetime.fromtimestamp(when, self.zone).date()

    @property
    def is_empty(self) -> bool:
        """Whether the period has no account."""
        return not self._days

    @property
    def idle_in_rows(self) -> bool:
        """Whether the rows alone add up to the total."""
        return self.query.shares_idle or self.query.by == "node"

    @cached_property
    def rows(self) -> list[EnergyAmount]:
        """The namespaces, workloads, nodes or teams, the largest first."""
        return self.sums.rows

    @property
    def idle_row(self) -> list[EnergyAmount]:
        """What the rows lack of the total: a row of idle energy, or none."""
        return [] if self.idle_in_rows or self.query.namespace else [self.sums.idle]

    @cached_property
    def days(self) -> list[DayReport]:
        """Each day of the period, leaving out those before the oldest stored account."""
        oldest, _ = self.reach.get(self.query.grouping, (self.first, self.last))
        first = min(max(self.first, oldest), *self._days)
        return [self._day(first + timedelta(n)) for n in range((self.last - first).days + 1)]

    @property
    def is_behind(self) -> bool:
        """Whether the period runs to the present, and its accounts have stopped before."""
        return self.last == self.today and self.through < self.now - _LAG

    @property
    def is_complete(self) -> bool:
        """Whether the accounts cover all of the period that has passed."""
        return self.days[0].day == self.first and not any(day.is_short for day in self.days)

    def _day(self, day: date) -> DayReport:
        start, end = (
            datetime.combine(each, time(), self.zone).timestamp()
            for each in (day, day + timedelta(1))
        )
        spans = self._spans.get(day, [])
        due_by = min(end, max([self.now - _LAG, *(through for _, through in spans)]))
        covered_s, due_s = _covered(spans), due_by - start - _SHORT_BY
        return DayReport(day, self._days.get(day), covered_s / HOUR, covered_s < due_s)


def _covered(spans: Iterable[tuple[float, float]]) -> Seconds:
    """The time within any of the spans. They overlap where terms were changed and changed back."""
    seconds, reached = 0.0, -math.inf
    for since, through in sorted(spans):
        seconds += max(0.0, through - max(since, reached))
        reached = max(reached, through)
    return seconds
