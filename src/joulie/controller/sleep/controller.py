"""Carries out the plan's steps of sleep: it stores each record, and then calls the node's BMC."""

import asyncio
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from joulie.api.hosts import AWAKE, Host, owes_power
from joulie.api.twin import SleepStatus
from joulie.api.units import Seconds
from joulie.control.nodes import NodeInfo, sleep_allowed
from joulie.control.planner import Plan
from joulie.control.sleep_record import calls_for_power_on, entering, observed
from joulie.controller.dependencies import Dependencies
from joulie.controller.sleep.bound_pods import BoundPods
from joulie.controller.sleep.power_switch import PowerSwitch, shows
from joulie.controller.sleep.prober import BmcProber
from joulie.devices.faults import Blocked, DeviceError
from joulie.devices.redfish import ComputerSystem, RedfishClient
from joulie.devices.redfish_http import Bmc
from joulie.kube.client import KubeClient
from joulie.kube.errors import Conflict, KubeError
from joulie.kube.events import EventRecorder
from joulie.service.backoff import Backoff
from joulie.service.lifecycle import Work, in_background, wait_for_event

log = logging.getLogger(__name__)

_TICK: Seconds = 0.5
_LOOKS_PER_SECOND = 1000  # at nodes that are not awake, while no plan calls for one
_NODES_AT_ONCE = 128
_POLL_CHANGING: Seconds = 2.0
_POLL_ASLEEP: Seconds = 60.0
_LONGEST_RETRY: Seconds = 60.0
_ROUNDING: Seconds = 1.0  # a record's time is in whole seconds, so a plan may be this early
_JUST_BOUND = "a pod has just been bound to it"

_EVENTS = {
    "closing": ("SleepPlanned", "It is empty and not needed, so it takes no more pods."),
    "stopping": ("ShuttingDown", "It is still empty. Its BMC was asked for a graceful shutdown."),
    "asleep": ("Asleep", "Its BMC says that it is off."),
    "waking": ("Waking", "It is needed, or may sleep no longer, so it is powered on."),
    "awake": ("Awake", "The sleep taint is removed."),
}
_STARTED_BY_OTHERS = "Waking", "Someone else has powered it on."
_NOT_STOPPED = (
    "ShutdownFailed",
    "It was not off within SLEEP_TIMEOUT, and is never forced. Check its console.",
)
_NOT_WOKEN = (
    "WakeFailed",
    "It was not Ready within SLEEP_TIMEOUT, so other nodes take its place. Check its console.",
)


@dataclass
class _Timing:
    """When one node's BMC was last read, and when a step that failed is due again. Monotonic."""

    closing: SleepStatus | None = None  # the record with which the Node was seen tainted
    tainted_at: float = math.inf  # when it first was
    polled_at: float = -math.inf
    retry_at: float = -math.inf
    failed_with: Bmc | None = None  # a change of the Secret ends the wait
    backoff: Backoff = field(default_factory=lambda: Backoff(_TICK, _LONGEST_RETRY))


class NodePowerController:
    """Does the I/O of sleep for one term as leader. `control.sleep` decides every step.

    `has_watts_for` says whether the power budgets let a node be powered on just now.
    """

    def __init__(
        self,
        deps: Dependencies,
        client: KubeClient,
        redfish: RedfishClient,
        events: EventRecorder,
        may_write: Callable[[], bool],
        has_watts_for: Callable[[str], bool],
    ) -> None:
        self._deps, self._cache, self._clock = deps, deps.cache, deps.clock
        self._state = deps.cache.state
        self._switch = PowerSwitch(client, redfish, deps.cache.bmcs, deps.clock, deps.cache.wrote)
        self._bound_pods = BoundPods(client)
        self._events = events
        self._may_write = may_write
        self._has_watts_for = has_watts_for
        self._plan: Plan | None = None
        self._wakeup = asyncio.Event()
        self._busy: set[str] = set()
        self._timings: dict[str, _Timing] = {}

    def follow(self, plan: Plan | None) -> None:
        """Carry out this plan's transitions. `None` pauses."""
        resumed, self._plan = self._plan is None, plan
        if resumed or (plan and plan.transitions):
            self._wakeup.set()

    async def run(self) -> None:
        """Work until cancelled."""
        helpers: list[Work] = []
        if self._deps.settings.sleeps:
            helpers.append(BmcProber(self._deps, self._switch).run())
        elif not self._deps.settings.host_power.bmc:
            # The Secrets are then read only if a node still sleeps from before.
            while not self._state.sleepers:
                await wait_for_event(self._wakeup, _TICK)
            helpers.append(self._cache.bmcs.informer.run())
        async with in_background(*helpers, self._bound_pods.run()), asyncio.TaskGroup() as attempts:
            while True:
                for name in self._due():
                    self._busy.add(name)
                    attempts.create_task(self._attempt(name))
                rest = max(_TICK, len(self._state.sleepers) / _LOOKS_PER_SECOND)
                await wait_for_event(self._wakeup, rest)

    def _due(self) -> list[str]:
        if self._plan is None or not self._may_write():
            return []
        state, now = self._state, self._clock.monotonic()
        names = (state.sleepers | self._plan.transitions.keys()) & self._cache.nodes.items.keys()
        self._timings = {n: self._timings.get(n) or _Timing() for n in names | self._busy}
        steps, polls = [], []
        for name in names - self._busy:
            info, timing = state.nodes[name], self._timings[name]
            is_closed = info.sleep.phase == "closing" and shows(info.node, info.sleep)
            if (closing := info.sleep if is_closed else None) != timing.closing:
                timing.closing, timing.tainted_at = closing, now
            if now < timing.retry_at and timing.failed_with == self._bmc(name):
                continue
            copied = info.twin is None or (info.twin.status.sleep or AWAKE) == info.sleep
            if not (copied and shows(info.node, info.sleep)) or self._next(info) != info.sleep:
                steps.append(name)
            elif self._poll_is_due(name, info.sleep):
                polls.append((info.sleep.phase == "asleep", timing.polled_at, name))
        # Neither a slow list of pods nor silent BMCs may take the turns of a node that is needed.
        room = max(0, _NODES_AT_ONCE - len(self._busy) + self._bound_pods.waiting)
        polled = [name for *_, name in sorted(polls)[: max(0, room - _NODES_AT_ONCE // 4)]]
        return (steps + polled)[:room]

    def _bmc(self, name: str) -> Bmc | None:
        bmc = self._cache.bmcs.of(name)
        return bmc if isinstance(bmc, Bmc) else None

    def _poll_is_due(self, name: str, sleep: SleepStatus) -> bool:
        urgent = self._state.released or self._switch.says_on_unasked(name)
        resting = sleep.phase in ("asleep", "failed") and not urgent
        waited = self._clock.monotonic() - self._timings[name].polled_at
        return owes_power(sleep) and waited >= (_POLL_ASLEEP if resting else _POLL_CHANGING)

    def _next(self, info: NodeInfo) -> SleepStatus:
        """The plan's next record for the node, unless something has overtaken the plan."""
        transition = self._plan.transitions.get(info.name) if self._plan else None
        if transition is None or transition.before != info.sleep:
            return info.sleep
        after = transition.after
        if after.phase in ("closing", "stopping") and self._cache.exclusion(info.name):
            return info.sleep
        if after.phase == "stopping" != info.sleep.phase and not self._has_waited(info):
            return info.sleep
        wakes = info.sleep.phase == "asleep" and calls_for_power_on(after)
        return info.sleep if wakes and not self._has_watts_for(info.name) else after

    def _has_waited(self, info: NodeInfo) -> bool:
        """Whether a pod that the scheduler had placed before the taint has had time to be bound.

        The plan goes by the record's time, which a slow write or a leap of the clock makes too old.
        """
        timing, wait = self._timings[info.name], self._deps.settings.planning.adaptive.sleep.recheck
        waited = self._clock.monotonic() - timing.tainted_at
        return timing.closing == info.sleep and waited >= wait - _ROUNDING

    async def _attempt(self, name: str) -> None:
        timing, bmc = self._timings[name], self._bmc(name)
        try:
            await self._take_step(self._state.node(name), timing)
        except (KubeError, DeviceError) as exc:
            asked = exc.retry_after if isinstance(exc, KubeError) else 0.0
            timing.retry_at = self._clock.monotonic() + max(timing.backoff.failed(), asked)
            timing.failed_with = bmc
            if isinstance(exc, DeviceError):
                self._report(name, exc)
            else:
                level = logging.DEBUG if isinstance(exc, Conflict) else logging.WARNING
                log.log(level, "will retry: %s", exc, extra={"node": name, "step": "sleep"})
        else:
            timing.backoff.reset()
        finally:
            self._busy.discard(name)

    def _report(self, name: str, fault: DeviceError) -> None:
        if self._cache.bmcs.has_answered and self._cache.bmcs.note(name, fault):
            self._events.record(name, "BMCFailed", f"Its BMC cannot be used: {fault}.", "Warning")

    async def _take_step(self, info: NodeInfo, timing: _Timing) -> None:
        if not info.exists:
            return
        name, node, sleep, following = info.name, info.node, info.sleep, self._next(info)
        if following.phase == "stopping" != sleep.phase:
            await self._shut_down(info, following)
            return
        if following.phase == "closing" and not shows(node, following):
            # The wait for the recheck runs from the taint.
            following = entering("closing", following, self._clock.now())
        await self._store(node, sleep, following)
        if following != sleep:
            timing.polled_at = -math.inf
        if self._poll_is_due(name, following):
            timing.polled_at = self._clock.monotonic()
            await self._poll(name, following, await self._switch.sleeping_system(node))

    async def _poll(self, name: str, sleep: SleepStatus, system: ComputerSystem) -> None:
        node = self._cache.nodes.items.get(name)
        if node is None or not shows(node, sleep) or not self._may_write():
            return
        off = self._switch.believed_off(name, sleep, system)
        seen = observed(sleep, node, off, self._clock.now())
        await self._store(node, sleep, seen)
        if self._has_watts_for(name):
            await self._switch.power_on(node, seen, system)
        self._cache.bmcs.note(name, None)

    async def _shut_down(self, info: NodeInfo, stopping: SleepStatus) -> None:
        name, node, closing = info.name, info.node, info.sleep
        system = await self._switch.system(node)
        objection = "it is off already" if system.off else await self._last_look(node)
        if objection:
            await self._cancel(node, closing, objection)
            return
        if self._next(info).phase != "stopping" or not self._may_write():
            return
        stopping = replace(entering("stopping", stopping, self._clock.now()), boot_id=node.boot_id)
        # This fails if the Node is no longer as it was judged. The twin can follow later.
        await self._switch.store(node, None, stopping)
        if self._state.pods.on(name).occupied:  # that write may have taken many seconds
            await self._cancel(self._state.node(name).node, stopping, _JUST_BOUND)
            return
        try:
            await self._switch.shut_down(system)
        except Blocked:
            if refused := self._cache.nodes.items.get(name):
                await self._store(refused, stopping, entering("awake", stopping, self._clock.now()))
            raise
        self._announce(name, closing, stopping)

    async def _cancel(self, node: Host, sleep: SleepStatus, why: str) -> None:
        self._events.record(node.metadata.name, "SleepCancelled", f"It stays as it is: {why}.")
        await self._store(node, sleep, entering("awake", sleep, self._clock.now()))

    async def _last_look(self, node: Host) -> str:
        """Why not to power the node off after all. A cache may trail, so the server is asked."""
        allowed = sleep_allowed(node, self._cache.sleep_checks(node))
        if allowed and not allowed.holds:
            return allowed.message.rstrip(".")
        if await self._switch.is_released():
            return "the cluster is released"
        if pod := await self._bound_pods.occupant(name := node.metadata.name):
            return f"the pod {pod} is on it"
        # A long list tells of the moment at which it began, and the watch may know of a later one.
        return _JUST_BOUND if self._state.pods.on(name).occupied else ""

    async def _store(self, node: Host, old: SleepStatus, new: SleepStatus) -> None:
        name = node.metadata.name
        await self._switch.store(node, self._state.node(name).twin, new)
        self._announce(name, old, new)

    def _announce(self, node: str, old: SleepStatus, new: SleepStatus) -> None:
        if new.phase == old.phase:
            return
        if new.phase == "failed":
            reason, message = _NOT_STOPPED if old.phase == "stopping" else _NOT_WOKEN
            log.warning("%s: %s", reason, message, extra={"node": node})
            self._events.record(node, reason, message, "Warning")
            return
        by_others = new.phase == "waking" and new.power == "restored"
        reason, message = _STARTED_BY_OTHERS if by_others else _EVENTS[new.phase]
        log.info("%s: %s", reason, message, extra={"node": node})
        self._events.record(node, reason, message)
