"""Runs the queries of one reading, so that no tenant's metric costs another its values.

Namespaces that use the same metric share a query. If that is too much for Prometheus, each is asked
alone. One that fails alone is kept apart until it has succeeded.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from typing import Generic, NamedTuple, TypeVar

from joulie.api.units import Seconds
from joulie.telemetry.fetch import FetchError, TooExpensive

Metric = TypeVar("Metric", bound=Hashable)


class QueryLimits(NamedTuple):
    """What one reading may ask of Prometheus."""

    namespaces: int = 50  # in a query
    pods: int = 2000  # in a query for several namespaces
    queries: int = 500
    at_once: int = 4  # and one more, for all that failed the last time
    query_time: Seconds = 5.0
    total_time: Seconds = 20.0


class GroupedQueries(Generic[Metric]):
    """Remembers, from one reading to the next, which metric failed in which namespace."""

    def __init__(self, limits: QueryLimits) -> None:
        self.limits = limits
        self.apart: dict[tuple[Metric, str], FetchError] = {}  # the longest untried comes first

    async def run(
        self,
        wanted: Mapping[Metric, Mapping[str, int]],
        ask: Callable[[Metric, Sequence[str]], Awaitable[None]],
    ) -> dict[tuple[Metric, str], FetchError | None]:
        """Ask for each metric in its namespaces, which are given with their numbers of pods.

        Returns those that were not read, with the failure, or `None` if their turn did not come.
        """
        self.apart = {(m, n): why for (m, n), why in self.apart.items() if n in wanted.get(m, ())}
        return await _Round(self.limits, self.apart, wanted, ask).run()


class _Round(Generic[Metric]):
    """The queries of one reading."""

    def __init__(
        self,
        limits: QueryLimits,
        apart: dict[tuple[Metric, str], FetchError],
        wanted: Mapping[Metric, Mapping[str, int]],
        ask: Callable[[Metric, Sequence[str]], Awaitable[None]],
    ) -> None:
        self._limits, self._apart, self._wanted, self._ask = limits, apart, wanted, ask
        self._unread = {(m, n): apart.get((m, n)) for m, own in wanted.items() for n in own}
        self._left = limits.queries
        self._slots = asyncio.Semaphore(limits.at_once)
        # A namespace queues for a slot with one query at a time, so namespaces take turns.
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def run(self) -> dict[tuple[Metric, str], FetchError | None]:
        """Ask until all is read or a limit is reached, and return what is not."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._limits.total_time), asyncio.TaskGroup() as tasks:
                for metric in self._wanted:
                    for group in self._groups(metric):
                        tasks.create_task(self._read(metric, group, tasks))
                tasks.create_task(self._retry(list(self._apart)))
        return self._unread

    def _groups(self, metric: Metric) -> Iterator[list[str]]:
        group: list[str] = []
        pods, limits = 0, self._limits
        for namespace, more in sorted(self._wanted[metric].items()):
            if (metric, namespace) in self._apart:
                continue
            if group and (len(group) == limits.namespaces or pods + more > limits.pods):
                yield group
                group, pods = [], 0
            group.append(namespace)
            pods += more
        if group:
            yield group

    async def _read(self, metric: Metric, group: list[str], tasks: asyncio.TaskGroup) -> None:
        turn: AbstractAsyncContextManager[None]
        turn = self._turns[group[0]] if len(group) == 1 else nullcontext()
        async with turn, self._slots:
            if not self._left:
                return
            self._left -= 1
            failure = await self._attempt(metric, group)
        if isinstance(failure, TooExpensive) and len(group) > 1:
            for namespace in group:
                self._unread[metric, namespace] = None  # it may well be another's fault
                tasks.create_task(self._read(metric, [namespace], tasks))

    async def _retry(self, apart: Sequence[tuple[Metric, str]]) -> None:
        """Together these get the time of about one query, since the reading waits for them."""
        with suppress(TimeoutError):
            async with asyncio.timeout(1.2 * self._limits.query_time):
                for metric, namespace in apart[: self._limits.namespaces]:
                    await self._attempt(metric, [namespace])

    async def _attempt(self, metric: Metric, group: list[str]) -> FetchError | None:
        try:
            await self._ask(metric, group)
        except FetchError as exc:
            self._unread.update(dict.fromkeys(((metric, each) for each in group), exc))
            if len(group) == 1:
                self._apart.pop((metric, group[0]), None)
                if isinstance(exc, TooExpensive):
                    self._apart[metric, group[0]] = exc
            return exc
        for namespace in group:
            del self._unread[metric, namespace]
            self._apart.pop((metric, namespace), None)
        return None
