"""Sends the writes that are owed, within the rate limit.

The limit is waited for first and the write chosen after, so that the most urgent one gets each
turn and none goes out on a decision that has aged in a queue.
"""

import asyncio
import heapq
import logging
import math
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from joulie.api.units import Seconds
from joulie.control.planner import Plan
from joulie.control.rollout import Step
from joulie.control.status import refreshes_per_second
from joulie.controller.dependencies import Dependencies
from joulie.controller.plan_diff import PlanDiff, WorkItem
from joulie.kube.errors import Conflict, KubeError, NotFound
from joulie.kube.throttle import TokenBucket
from joulie.service.backoff import Backoff
from joulie.service.lifecycle import wait_for_event

log = logging.getLogger(__name__)

_IN_FLIGHT = 16
_FIRST_RETRY: Seconds = 0.25
_LONGEST_RETRY: Seconds = 30.0
_PAUSED_POLL: Seconds = 0.25


class _Retry(NamedTuple):
    """When a write that has failed may be tried again."""

    at: float
    backoff: Backoff


class WorkQueue:
    """The writes that are owed, most urgent first, with one item for each node and step.

    An item is only a reminder: whoever takes it checks that it is still owed.
    """

    def __init__(self) -> None:
        self._items: dict[tuple[str, Step], WorkItem] = {}
        # These also hold items that have been replaced.
        self._heaps: dict[Step, list[WorkItem]] = {step: [] for step in Step}

    def add(self, item: WorkItem) -> None:
        """Add an item, in place of any other for the same node and step."""
        if self._items.get((item.name, item.step)) != item:
            self._items[item.name, item.step] = item
            heapq.heappush(self._heaps[item.step], item)

    def take(self, now: float, least_urgent: Step) -> WorkItem | None:
        """Remove and return the most urgent item that is due, among the steps up to this one."""
        for step, heap in self._heaps.items():
            while step <= least_urgent and heap and heap[0].not_before <= now:
                item = heapq.heappop(heap)
                if self._items.get((item.name, step)) is item:
                    return self._items.pop((item.name, step))
        return None

    def next_due(self, least_urgent: Step) -> float:
        """The earliest time at which `take` may have an item of those steps."""
        heads = (h[0].not_before for step, h in self._heaps.items() if h and step <= least_urgent)
        return min(heads, default=math.inf)


class Allowance:
    """Rations heartbeats and new readings by the second. Sending them in groups costs less CPU."""

    def __init__(self) -> None:
        self.per_second = refreshes_per_second(0)
        self.renews_at = 0.0
        self._left = 0.0

    def is_open(self, now: float) -> bool:
        """Whether this second has room for another write."""
        if now >= self.renews_at:
            # Keeps to the beat when a little late, and saves nothing up when idle.
            self.renews_at = (self.renews_at if now < self.renews_at + 1 else now) + 1
            self._left = min(self._left, 0.0) + self.per_second
        return self._left > 0

    def spend(self) -> None:
        """Count one write."""
        self._left -= 1


class Writer:
    """Works through the writes that a plan calls for. `carry_out` makes each one's request."""

    def __init__(
        self,
        deps: Dependencies,
        carry_out: Callable[[WorkItem, Plan], Awaitable[None]],
        may_write: Callable[[], bool],
    ) -> None:
        self.diff = PlanDiff(deps)
        self._clock, self._metrics = deps.clock, deps.metrics
        self._carry_out = carry_out
        self._may_write = may_write
        self._bucket = TokenBucket(deps.settings.rate_limit, deps.clock.monotonic)
        self._allowance = Allowance()
        self._queue = WorkQueue()
        self._paused = True
        self._in_flight: set[str] = set()  # there is one write at a time for each node
        self._retries: dict[tuple[str, Step], _Retry] = {}
        self._wakeup = asyncio.Event()

    def pause(self) -> None:
        """Write nothing until the next `resync`."""
        self._paused, self._queue = True, WorkQueue()

    def resync(self, plan: Plan) -> None:
        """Work towards a new plan, comparing every node with it."""
        self._paused, self._queue, self.diff.plan = False, WorkQueue(), plan
        self._allowance.per_second = refreshes_per_second(len(plan.nodes))
        long_ago = self._clock.monotonic() - 2 * _LONGEST_RETRY
        self._retries = {key: r for key, r in self._retries.items() if r.at > long_ago}
        for item in self.diff.all_items():
            self._add(item)

    def follow(self, plan: Plan) -> None:
        """Work towards the plan after the last one, comparing only the nodes that it changes."""
        self.diff.plan = plan
        for name in plan.changed:
            self.recheck(name)

    def recheck(self, node: str) -> None:
        """Compare one node with the plan."""
        for item in () if self._paused else self.diff.items_for(node):
            self._add(item)

    def is_behind(self) -> bool:
        """Whether a write that carries out the plan is waiting for its turn."""
        return self._queue.next_due(Step.REPORT_PLAN) <= self._clock.monotonic()

    async def run(self) -> None:
        """Work until cancelled."""
        slots = asyncio.Semaphore(_IN_FLIGHT)
        async with asyncio.TaskGroup() as sending:
            while True:
                await slots.acquire()
                await self._bucket.wait()
                started = asyncio.get_running_loop().create_future()
                task = sending.create_task(self._send_next(started))
                task.add_done_callback(lambda _: slots.release())
                await started

    async def _send_next(self, started: asyncio.Future[None]) -> None:
        """One task both picks the item and makes its request, so no cache changes in between."""
        item = await self._next_item()
        if not started.cancelled():
            started.set_result(None)
        self._in_flight.add(item.name)
        try:
            await self._carry_out(item, self.diff.plan)
        except KubeError as exc:
            self._back_off(item, exc)
        else:
            self._retries.pop((item.name, item.step), None)
            self._metrics.writes.labels(item.step.name.lower(), "success").inc()
        finally:
            self._in_flight.discard(item.name)
        self.recheck(item.name)

    async def _next_item(self) -> WorkItem:
        while True:
            now = self._clock.monotonic()
            if self._paused or not self._may_write():
                await wait_for_event(self._wakeup, _PAUSED_POLL)
                continue
            refreshing = self._allowance.is_open(now)
            least_urgent = Step.REPORT_READING if refreshing else Step.REPORT_PLAN
            while reminder := self._queue.take(now, least_urgent):
                if item := self._if_due(reminder, now):
                    if item.step > Step.REPORT_PLAN:
                        self._allowance.spend()
                    return item
            refresh_due = max(self._queue.next_due(Step.REPORT_READING), self._allowance.renews_at)
            due = min(self._queue.next_due(Step.REPORT_PLAN), refresh_due)
            await wait_for_event(self._wakeup, min(due - now, _LONGEST_RETRY))

    def _if_due(self, reminder: WorkItem, now: float) -> WorkItem | None:
        if reminder.name in self._in_flight:
            self._add(reminder._replace(not_before=now + _FIRST_RETRY))
            return None
        item = self.diff.renewed(reminder)
        if item and self._held_back(item).not_before > now:
            self._add(item)
            return None
        return item

    def _add(self, item: WorkItem) -> None:
        self._queue.add(self._held_back(item))
        self._wakeup.set()

    def _held_back(self, item: WorkItem) -> WorkItem:
        retry = self._retries.get((item.name, item.step))
        return item._replace(not_before=max(item.not_before, retry.at)) if retry else item

    def _back_off(self, item: WorkItem, failure: KubeError) -> None:
        step, earlier = item.step.name.lower(), self._retries.get((item.name, item.step))
        backoff = earlier.backoff if earlier else Backoff(_FIRST_RETRY, _LONGEST_RETRY)
        pause = max(backoff.failed(), failure.retry_after)
        self._retries[item.name, item.step] = _Retry(self._clock.monotonic() + pause, backoff)
        self._add(item)
        self._metrics.writes.labels(step, "error").inc()
        lost_a_race = earlier is None and isinstance(failure, Conflict | NotFound)
        level = logging.DEBUG if lost_a_race else logging.WARNING
        log.log(level, "will retry: %s", failure, extra={"node": item.name, "step": step})
