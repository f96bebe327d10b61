"""Carries out the policy's decisions on sleep, and wakes every node that no policy looks after."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from joulie.api.hosts import AWAKE, Host, owes_power, sleep_of
from joulie.api.twin import SleepStatus
from joulie.api.units import Seconds
from joulie.control.adaptive.sleep import RATE_WINDOW_S
from joulie.control.sleep import entering, handed_back, observed
from joulie.controller.cluster import ClusterCache
from joulie.controller.planner import Plan
from joulie.controller.settings import Settings
from joulie.controller.sleep.checks import Checks
from joulie.controller.sleep.news import announce
from joulie.controller.sleep.power_switch import PowerSwitch, shows
from joulie.devices.faults import Blocked, DeviceError
from joulie.devices.redfish import Redfish, System
from joulie.kube.client import KubeClient
from joulie.kube.errors import Conflict, KubeError
from joulie.kube.events import EventRecorder
from joulie.service.lifecycle import in_background, wait_for_event

log = logging.getLogger(__name__)

_TICK: Seconds = 0.5
_LOOKS_PER_SECOND = 1000  # at nodes that are not awake, while no plan calls for one
_NODES_AT_ONCE = 128
_POLL_CHANGING: Seconds = 2.0
_POLL_ASLEEP: Seconds = 60.0
_LONGEST_RETRY: Seconds = 60.0


@dataclass
class _Timing:
    """On the monotonic clock."""

    polled_at: float = -math.inf
    retry_at: float = -math.inf
    pause: Seconds = _TICK


class NodePowerController:
    def __init__(
        self,
        client: KubeClient,
        redfish: Redfish,
        cluster: ClusterCache,
        settings: Settings,
        events: EventRecorder,
        may_write: Callable[[], bool],
    ) -> None:
        self._switch = PowerSwitch(client, redfish, cluster.bmcs, cluster.wrote)
        self.checks = Checks(client, self._switch, cluster, settings)
        self._cluster = cluster
        self._settings = settings
        self._events = events
        self._may_write = may_write
        self._plan: Plan | None = None
        self._stirred = asyncio.Event()
        self._busy: set[str] = set()
        self._timings: dict[str, _Timing] = {}
        self._woken_at: deque[float] = deque()  # within the last minute

    def follow(self, plan: Plan | None) -> None:
        """`None` pauses."""
        self._plan = plan
        self._stirred.set()

    async def run(self) -> None:
        if self._settings.sleeps:
            helper = self.checks.run()
        else:
            # The Secrets are read only if a node still sleeps from before.
            while not self._cluster.sleepers:
                await wait_for_event(self._stirred, _POLL_ASLEEP)
            helper = self._cluster.bmcs.informer.run()
        async with in_background(helper), asyncio.TaskGroup() as tending:
            while True:
                for name in self._due():
                    self._busy.add(name)
                    tending.create_task(self._attempt(name))
                rest = max(_TICK, len(self._cluster.sleepers) / _LOOKS_PER_SECOND)
                await wait_for_event(self._stirred, rest)

    def _due(self) -> list[str]:
        if self._plan is None or not self._may_write():
            return []
        cluster, now = self._cluster, time.monotonic()
        names = (cluster.sleepers | self._plan.sleep_moves.keys()) & cluster.nodes.items.keys()
        self._timings = {n: self._timings.get(n) or _Timing() for n in names | self._busy}
        while self._woken_at and self._woken_at[0] < now - RATE_WINDOW_S:
            self._woken_at.popleft()
        steps, polls = [], []
        for name in names - self._busy:
            node, twin = cluster.nodes.items[name], cluster.twin_of(name)
            sleep = sleep_of(node, twin)
            if now < self._timings[name].retry_at:
                continue
            copied = twin is None or (twin.status.sleep or AWAKE) == sleep
            if not (copied and shows(node, sleep)) or self._next(node, sleep) != sleep:
                steps.append(name)
            elif self._poll_is_due(name, sleep):
                polls.append((sleep.phase == "asleep", self._timings[name].polled_at, name))
        # Silent BMCs of sleeping nodes must not take the turns of a node that a pod waits for.
        room = _NODES_AT_ONCE - len(self._busy)
        polled = [name for *_, name in sorted(polls)[: max(0, room - _NODES_AT_ONCE // 4)]]
        return (steps + polled)[:room]

    def _poll_is_due(self, name: str, sleep: SleepStatus) -> bool:
        resting = sleep.phase in ("asleep", "failed") and not self._cluster.release.release_id
        waited = time.monotonic() - self._timings[name].polled_at
        return owes_power(sleep) and waited >= (_POLL_ASLEEP if resting else _POLL_CHANGING)

    def _next(self, node: Host, sleep: SleepStatus) -> SleepStatus:
        name, now, plan = node.metadata.name, time.time(), self._plan
        if (seen := observed(sleep, node, None, now)) != sleep or plan is None:
            return seen
        if self._settings.sleeps and not self._cluster.exclusion(name):
            before, after = plan.sleep_moves.get(name, (sleep, sleep))
            following = after if before == sleep else sleep
        else:
            following = handed_back(sleep, node, self._settings.adaptive.sleep.timeout, now)
            if following.phase == "waking" != sleep.phase and not self._may_hand_back():
                return sleep
        unpowered = sleep.phase == "asleep" and not self._has_watts(name)
        return sleep if unpowered and following.phase == "waking" else following

    def _has_watts(self, name: str) -> bool:
        cluster = self._cluster
        unpowered = cluster.unpowered_is_stale or name in cluster.unpowered
        return bool(cluster.release.release_id) or not unpowered

    def _may_hand_back(self) -> bool:
        """A change of policy must not start every machine in the same second."""
        cluster = self._cluster
        most = len(cluster.nodes.items) * self._settings.adaptive.sleep.wake_pct_per_minute / 100
        return bool(cluster.release.release_id) or len(self._woken_at) < most

    async def _attempt(self, name: str) -> None:
        timing = self._timings[name]
        try:
            await self._tend(name, timing)
        except (KubeError, DeviceError) as exc:
            timing.retry_at = time.monotonic() + timing.pause
            timing.pause = min(2 * timing.pause, _LONGEST_RETRY)
            if isinstance(exc, DeviceError):
                self._report(name, exc)
            else:
                level = logging.DEBUG if isinstance(exc, Conflict) else logging.WARNING
                log.log(level, "will retry: %s", exc, extra={"node": name, "step": "sleep"})
        else:
            timing.pause = _TICK
        finally:
            self._busy.discard(name)

    def _report(self, name: str, fault: DeviceError) -> None:
        if self._cluster.bmcs.has_answered and self.checks.note(name, fault):
            self._events.record(name, "BMCFailed", f"Its BMC cannot be used: {fault}.", "Warning")

    async def _tend(self, name: str, timing: _Timing) -> None:
        if (node := self._cluster.nodes.items.get(name)) is None:
            return
        sleep = sleep_of(node, self._cluster.twin_of(name))
        following = self._next(node, sleep)
        if following.phase == "stopping" != sleep.phase:
            await self._shut_down(node, sleep, following)
            return
        if following.phase == "closing" and not shows(node, following):
            following = entering("closing", following, time.time())  # the wait runs from the taint
        if following.phase == "waking" != sleep.phase:
            self._woken_at.append(time.monotonic())
        await self._store(node, sleep, following)
        if following != sleep:
            timing.polled_at = -math.inf
        if self._poll_is_due(name, following):
            timing.polled_at = time.monotonic()
            await self._poll(name, following, await self._switch.system(node))

    async def _poll(self, name: str, sleep: SleepStatus, system: System) -> None:
        node = self._cluster.nodes.items.get(name)
        if node is None or not shows(node, sleep) or not self._may_write():
            return
        seen = observed(sleep, node, system.off, time.time())
        await self._store(node, sleep, seen)
        if self._has_watts(name):
            await self._switch.power_on(node, seen, system)
        self.checks.note(name, None)

    async def _shut_down(self, node: Host, closing: SleepStatus, stopping: SleepStatus) -> None:
        name = node.metadata.name
        system = await self._switch.system(node)
        objection = "it is off already" if system.off else await self.checks.last_look(node)
        if objection:
            self._events.record(name, "SleepCancelled", f"It stays as it is: {objection}.")
            await self._store(node, closing, entering("awake", closing, time.time()))
            return
        if self._next(node, closing).phase != "stopping" or not self._may_write():
            return
        stopping = entering("stopping", stopping, time.time())
        stopping = replace(stopping, power="shutdownRequested", boot_id=node.boot_id)
        # This fails if the Node is no longer as it was judged. The twin can follow later.
        await self._switch.store(node, None, stopping)
        try:
            await self._switch.shut_down(system)
        except Blocked:
            if refused := self._cluster.nodes.items.get(name):
                await self._store(refused, stopping, entering("awake", stopping, time.time()))
            raise
        announce(self._events, name, closing, stopping)

    async def _store(self, node: Host, old: SleepStatus, new: SleepStatus) -> None:
        name = node.metadata.name
        await self._switch.store(node, self._cluster.twin_of(name), new)
        announce(self._events, name, old, new)
