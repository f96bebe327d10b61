"""Writes the accounts of every grouping at their pace, and deletes those that have expired."""

import asyncio
import itertools
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import get_args

from joulie.api.energy import AccountTerms, Grouping
from joulie.api.units import HOUR, Seconds
from joulie.control.energy.totals import EnergyInterval, Rates
from joulie.controller.dependencies import Dependencies
from joulie.controller.energy.store import AccountStore
from joulie.kube.client import KubeClient
from joulie.kube.errors import APPLY_CRDS, Forbidden, KubeError, NotFound
from joulie.service.lifecycle import wait_for_event

log = logging.getLogger(__name__)

_MANY_ROWS = 1000
_LAST_WRITE: Seconds = 5.0
# Each time, one account of a grouping goes. So a wrong clock takes weeks to delete a year.
_EXPIRE_EVERY: Seconds = HOUR
_REMEDIES: dict[type[Exception], str] = {
    NotFound: APPLY_CRDS,
    Forbidden: "let the controller list, create, patch and delete energyaccounts.joulie.io, as "
    "the chart does",
}


class AccountWriter:
    """Holds the `AccountStore` of each grouping for one term as leader. It raises no failure."""

    def __init__(
        self,
        deps: Dependencies,
        client: KubeClient,
        terms: AccountTerms,
        still_leading: Callable[[], bool],
    ) -> None:
        self._settings, self._clock = deps.settings.account_store, deps.clock
        self._server_time, self._still_leading = client.now, still_leading
        self._stores = [AccountStore(client, by, terms) for by in get_args(Grouping)]
        self._hurry, self._failures = asyncio.Event(), deps.metrics.energy.failures
        self._expired_at = {store.by: self._clock.monotonic() for store in self._stores}
        self._trouble: type[Exception] | None = None

    async def resume(self, now: int) -> int | None:
        """The time from which to account, or `None` if the API server must be asked again."""
        try:
            cursors = [await store.resume(now) for store in self._stores]
        except KubeError as exc:
            self._note(exc)
            return now if isinstance(exc, Forbidden | NotFound) else None
        return min((cursor for cursor in cursors if cursor is not None), default=now)

    def add(self, interval: EnergyInterval, rates: Rates) -> None:
        """Add an interval to the sums that are written next."""
        for store in self._stores:
            store.add(interval, rates)

    def suspend(self) -> None:
        """Record at once that nobody is to account for the time from here on."""
        for store in self._stores:
            if store.suspend():
                self._hurry.set()

    async def run(self) -> None:
        """Write until cancelled, and once more then."""
        try:
            for turn in itertools.count(1):
                hurried = await wait_for_event(self._hurry, self._settings.interval)
                await self.write(large_too=hurried or turn % 2 == 0)
        finally:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LAST_WRITE):
                    await self.write()

    async def write(self, *, large_too: bool = True) -> None:
        """Write what has been added, and delete expired accounts if it is time to."""
        failure, wrote = None, False
        for store in self._stores:
            try:
                if self._still_leading() and (large_too or not _is_large(store)):
                    wrote |= await store.write()
                    await self._expire(store)
            except Exception as exc:  # noqa: BLE001 (nothing here may stop the planning)
                failure = failure or exc
        if failure or wrote:
            self._note(failure)

    async def _expire(self, store: AccountStore) -> None:
        if self._clock.monotonic() >= self._expired_at[store.by] + _EXPIRE_EVERY:
            self._expired_at[store.by] = self._clock.monotonic()
            now = min(self._clock.now(), self._server_time())
            await store.expire(now, self._settings.days_of(store.by))

    def _note(self, failure: Exception | None) -> None:
        kind = type(failure) if failure else None
        self._failures.inc(bool(failure))
        if failure and kind is not self._trouble:
            remedy = _REMEDIES.get(type(failure), "trying again")
            is_a_bug = not isinstance(failure, KubeError)
            trace = failure if is_a_bug else None
            log.warning("cannot store the energy accounts: %s; %s", failure, remedy, exc_info=trace)
        elif self._trouble and not failure:
            log.info("storing the energy accounts again")
        self._trouble = kind


def _is_large(store: AccountStore) -> bool:
    return store.by != "namespace" and store.row_count > _MANY_ROWS
