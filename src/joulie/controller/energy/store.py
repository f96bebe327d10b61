"""Keeps the energy accounts of one grouping as EnergyAccounts, one for each day and set of terms.

An account's `through` is written together with its totals, and only over the version that was
read. Before each write, whatever lies before the latest `through` is clipped off. So no second is
counted twice, whether two leaders write, an answer is lost or the clock goes back.
"""

import asyncio
import logging
import math
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo

import msgspec
from msgspec.structs import replace

from joulie.api.core import ObjectMeta
from joulie.api.energy import (
    DAY_LABEL,
    GROUPING_LABEL,
    AccountSpec,
    AccountTerms,
    EnergyAccount,
    Grouping,
    accounts_selector,
)
from joulie.api.labels import digest
from joulie.api.times import format_time
from joulie.api.units import DAY, HOUR, Seconds
from joulie.control.energy.totals import EnergyInterval, Rates, Totals
from joulie.controller.energy import specs
from joulie.controller.energy.specs import span_of
from joulie.kube.client import KubeClient, Scope, decode
from joulie.kube.errors import Conflict
from joulie.kube.resources import ENERGY_ACCOUNTS

log = logging.getLogger(__name__)

# An account that ends further from now than this is not continued: the clock may have been wrong.
LONGEST_ABSENCE: Seconds = 7 * DAY
_MOST_UNSTORED_DAYS, _MOST_PARTS = 8, 3  # the parts are of one day
_WESTMOST, _EASTMOST = -12 * HOUR, 14 * HOUR  # of all time zones
_AFTER_CONFLICTS = 0.05, 0.2, 1.0, 3.0  # seconds for the server's cache to show the other write


class AccountStore:
    """Adds up intervals, which begin and end on whole seconds, and writes them when asked to.

    Its methods raise `KubeError`, and lose nothing by it. Only one `write` may run at a time.
    """

    def __init__(self, client: KubeClient, by: Grouping, terms: AccountTerms) -> None:
        self.by = by
        self._client, self._terms, self._zone = client, terms, ZoneInfo(terms.time_zone)
        self._cursor = -math.inf  # what lies before it has been stored or added
        self._is_suspended = True
        self._open: tuple[AccountSpec, Totals] | None = None
        self._unstored: list[AccountSpec] = []
        # The version last written and its figures in full, so that rounding does not build up.
        self._written: tuple[str, AccountSpec] | None = None

    @property
    def row_count(self) -> int:
        """How many rows the account had when it was last written."""
        return len(self._written[1].rows) if self._written else 0

    async def resume(self, now: float) -> int | None:
        """Find the time from which to go on: the latest account's end, unless it is suspended."""
        self._cursor, self._is_suspended, self._open, self._unstored = -math.inf, True, None, []
        for back in (0, LONGEST_ABSENCE):
            if found := await self._stored(now - back, now + LONGEST_ABSENCE):
                latest = max((each.spec for each in found), key=lambda spec: span_of(spec)[1])
                self._cursor = through = span_of(latest)[1]
                self._is_suspended = latest.suspended or now - through > LONGEST_ABSENCE
                return None if self._is_suspended else through
        return None

    def add(self, interval: EnergyInterval, rates: Rates, *, suspended: bool = False) -> None:
        """Add what is new of an interval to the days that it lies in."""
        start, seconds = max(interval.start, self._cursor), interval.end - interval.start
        while start < interval.end:
            day = _day_at(start, self._zone)
            midnight = datetime.combine(day + timedelta(1), time(), self._zone).timestamp()
            end = min(interval.end, midnight)
            if self._open and self._open[0].day != day.isoformat():
                self._close()
            spec, totals = self._open or self._begin(day, start)
            totals.add(interval, rates, (end - start) / seconds)
            self._open = replace(spec, through=format_time(end), suspended=suspended), totals
            self._cursor = start = end
            self._is_suspended = suspended

    def suspend(self) -> bool:
        """End the account with an empty second that says so, unless it has ended already."""
        if is_due := not self._is_suspended:
            self.add(EnergyInterval(self._cursor, self._cursor + 1), Rates(), suspended=True)
        return is_due

    async def write(self) -> bool:
        """Store all that has been added, day by day, and say whether there was anything."""
        self._close()
        pauses, is_due = list(_AFTER_CONFLICTS), bool(self._unstored)
        while self._unstored:
            try:
                await self._write_first_day()
            except Conflict:
                if not pauses:
                    raise
                await asyncio.sleep(pauses.pop(0))
        return is_due

    async def expire(self, now: float, days: int) -> None:
        """Delete the oldest account if over so many days have passed since its own.

        After a leap of the clock every account looks old, so one must be from the past week too.
        """
        today = _day_at(now, self._zone)
        expired = await self._names(date.min, today - timedelta(days + 1))
        if expired and await self._names(today - timedelta(7), today - timedelta(3)):
            await self._client.delete(ENERGY_ACCOUNTS, expired[0])
            log.info("deleted the EnergyAccount %s, which is over %d days old", expired[0], days)

    def _begin(self, day: date, start: float) -> tuple[AccountSpec, Totals]:
        since, terms = format_time(start), self._terms
        spec = AccountSpec(day=day.isoformat(), by=self.by, since=since, through=since, terms=terms)
        return spec, Totals(self.by, what_if=terms.what_if)

    def _close(self) -> None:
        """End the running sums. The latest parts stay apart, as a write may have ended at one."""
        if not self._open:
            return
        unstored = self._unstored
        unstored.append(last := specs.with_totals(*self._open))
        self._open = None
        if len(unstored) > _MOST_PARTS and unstored[-_MOST_PARTS - 1].day == last.day:
            oldest = slice(-_MOST_PARTS - 1, -_MOST_PARTS + 1)
            unstored[oldest] = [specs.joined(unstored[oldest])]
        if len({part.day for part in unstored}) > _MOST_UNSTORED_DAYS:
            day = unstored[0].day
            self._unstored = [part for part in unstored if part.day != day]
            log.warning("dropping the account of %s by %s, which was not stored", day, self.by)

    async def _write_first_day(self) -> None:
        stored = await self._stored(span_of(self._unstored[0])[0], self._cursor)
        self._clip(max((span_of(each.spec)[1] for each in stored), default=-math.inf))
        if not (parts := [part for part in self._unstored if part.day == self._unstored[0].day]):
            return
        name = account_name(parts[0])
        if old := next((each for each in stored if each.metadata.name == name), None):
            version, in_full = self._written or ("", old.spec)
            parts.insert(0, in_full if version == old.metadata.resource_version else old.spec)
        # Thousands of rows take a while, for which planning must not wait.
        whole, spec = await asyncio.to_thread(_summed, parts)
        self._written = await self._put(name, spec, old), whole
        self._clip(span_of(whole)[1])

    def _clip(self, cursor: float) -> None:
        later = (part for part in self._unstored if span_of(part)[1] > cursor)
        self._unstored = [specs.clipped(part, cursor) for part in later]

    async def _put(self, name: str, spec: AccountSpec, old: EnergyAccount | None) -> str:
        """Write over that version of the account, and return the new one's."""
        if old:
            fields = {"/metadata/resourceVersion": old.metadata.resource_version, "/spec": spec}
            patch = [{"op": "replace", "path": path, "value": own} for path, own in fields.items()]
            new = await self._client.patch(ENERGY_ACCOUNTS, name, patch)
        else:
            labels = {DAY_LABEL: spec.day.replace("-", ""), GROUPING_LABEL: self.by}
            account = EnergyAccount(metadata=ObjectMeta(name, labels=labels), spec=spec)
            new = await self._client.create(ENERGY_ACCOUNTS, account)
        return new.metadata.resource_version

    async def _stored(self, since: float, through: float) -> list[EnergyAccount]:
        """The accounts of any terms whose days may touch that time.

        They come from the server's cache, since etcd would have to read every day's to select them.
        """
        scope = self._scope(_day_at(since + _WESTMOST, UTC), _day_at(through + _EASTMOST, UTC))
        page = await self._client.cached_list(ENERGY_ACCOUNTS, scope)
        return [decode(item, EnergyAccount) for item in page.items or ()]

    async def _names(self, first: date, last: date) -> list[str]:
        found = await self._client.cached_metadata(ENERGY_ACCOUNTS, self._scope(first, last))
        return sorted(metadata.name for metadata in found)

    def _scope(self, first: date, last: date) -> Scope:
        return Scope(labels=accounts_selector(self.by, first, last))


def account_name(spec: AccountSpec) -> str:
    """The name of the account of that day, grouping and terms."""
    return f"{spec.day}-{spec.by}-{digest(msgspec.json.encode(spec.terms).decode())[:8]}"


def _summed(parts: list[AccountSpec]) -> tuple[AccountSpec, AccountSpec]:
    """The sum of a day's parts, in full and as it is stored."""
    whole = specs.joined(parts)
    return whole, specs.rounded(specs.bounded(whole, specs.STORED_BYTES))


def _day_at(moment: float, zone: tzinfo) -> date:
    return datetime.fromtimestamp(moment, zone).date()
