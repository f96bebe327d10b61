"""The controller, the agents, the BMCs and the extender under the adaptive policy.

Every decision is `policy`'s. What this adds is the time that each of them takes to act.
"""

import heapq
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from joulie.api.pods import Demand
from joulie.api.units import Seconds
from joulie.control.adaptive import caps, placement
from joulie.control.adaptive.plan import hurries, plan, recheck_at
from joulie.control.adaptive.sleep import RATE_WINDOW_S
from joulie.control.adaptive.snapshot import Nodes, Usage
from joulie.control.adaptive.state import Limits, Phase, State
from joulie.control.columns import Flags, Floats, Ints, NodeClass
from joulie.sim.replay.agents import hardware_of
from joulie.sim.replay.census import NodeCensus, PodCensus
from joulie.sim.replay.fleet import Fleet
from joulie.sim.replay.loop import Loop
from joulie.sim.replay.scheduler import Request
from joulie.sim.replay.settings import ReplaySettings
from joulie.sim.world.machines import Machine
from joulie.sim.world.sleep import BOOT_S, SHUTDOWN_S

# From an event to the pass that answers it showing in labels, taints and twins.
REACTION_S: Seconds = 3.0
# From there until the agent has written a limit.
AGENT_DELAY_S: Seconds = 5.0

_PERFORMANCE = int(NodeClass.PERFORMANCE)


class AdaptiveLoop(Loop):
    """Every node is managed and, if sleep is on, has opted in. Zones are equally warm."""

    def __init__(
        self, machines: Sequence[Machine], hosts: Flags, fleet: Fleet, settings: ReplaySettings
    ) -> None:
        chosen, size = settings.adaptive, len(machines)
        waking_all_s = SHUTDOWN_S + BOOT_S + RATE_WINDOW_S * 100 / chosen.sleep.wake_pct_per_minute
        timers = caps.PROBE_EVERY_S, chosen.pool_hold, chosen.sleep.recheck + waking_all_s
        super().__init__(size, settings.reconcile_interval, max(timers))
        self._fleet, self._settings = fleet, settings
        self._sockets = [machine.sockets for machine in machines]
        self._bound, self._pods = NodeCensus(size), PodCensus(hosts)
        self._usage = Usage(
            hardware=hardware_of(machines),
            used=self._bound.used,
            pods=self._bound.pods,
            may_sleep=np.full(size, chosen.sleep.enabled),
            air_c=np.full(size, np.nan),
        )
        self._state = State.initial(size)
        self._written = _writable(self._state.limits)
        self._hurried_s: Seconds = math.inf
        self._alarms: list[Seconds] = []
        self._writes: deque[tuple[Seconds, int, list[float]]] = deque()

    @property
    def next_pass_s(self) -> Seconds:
        return min(self._next_plan_s, self._writes[0][0] if self._writes else math.inf)

    @property
    def _next_plan_s(self) -> Seconds:
        return min(super().next_pass_s, self._hurried_s, *self._alarms[:1])

    def skip_quiet(self, since_s: Seconds, until_s: Seconds) -> None:
        # An idle node's time to sleep may be as much as a day away.
        if until_s - since_s > self.settling_s and np.isnan(self._state.sleep.idle_since).all():
            super().skip_quiet(since_s, until_s)

    def reconcile(self) -> list[int]:
        now = self._fleet.now
        while self._writes and self._writes[0][0] <= now:
            self._write(*self._writes.popleft()[1:])
        if self._next_plan_s > now:
            return []
        self._passes += super().next_pass_s <= now
        self._hurried_s = math.inf
        while self._alarms and self._alarms[0] <= now:
            heapq.heappop(self._alarms)
        return self._pass(now)

    def pod_created(self, request: Request) -> None:
        self._pods.created(request, self._fleet.now)

    def pod_refused(self) -> None:
        self._hurry()

    def pod_bound(self, request: Request, row: int) -> None:
        self._pods.bound(request)
        self._bound.count(request.demand, row, 1)
        self._bound.bound_at[row] = self._fleet.now
        if hurries(self._state, row, request.demand):
            self._hurry()

    def pod_ended(self, request: Request, row: int) -> None:
        self._pods.ended(request)
        self._bound.count(request.demand, row, -1)
        if self._pods.pending_performance and self._state.pool.classes[row] != _PERFORMANCE:
            self._hurry()

    def admits(self, rows: Ints, pod: Demand) -> Flags:
        if not pod.performance:
            return super().admits(rows, pod)
        admitted: Flags = self._state.pool.classes[rows] == _PERFORMANCE
        return admitted

    def priorities(self, rows: Ints, pod: Demand) -> Ints:
        limits, known = self._state.limits, np.ones(len(rows), dtype=bool)
        view = placement.View(self._usage, limits.slowdown, limits.saving)
        return placement.priorities(view, rows, known, pod, self._settings.adaptive)

    def _hurry(self) -> None:
        self._hurried_s = min(self._hurried_s, self._fleet.now + REACTION_S)

    def _pass(self, now: Seconds) -> list[int]:
        fleet, bound, settings, last = self._fleet, self._bound, self._settings, self._state
        nodes = Nodes(
            usage=self._usage,
            performance_used=bound.performance_used,
            strictest=bound.strictest,
            bound_at=bound.bound_at,
            cpu_w=fleet.metered_cpu_w,
            up=fleet.up,
            off=fleet.off,
            tainted=~self.untainted,
        )
        pods, share = self._pods.at(now), settings.partition.static_share
        if fleet.unpowered.any():
            pods = replace(pods, hosts=pods.hosts & ~fleet.unpowered)
        self._state = state = plan(nodes, pods, last, settings.adaptive, share, now)

        writable = _writable(state.limits)
        relimited = (writable != self._written).any(axis=0).nonzero()[0].tolist()
        self._writes.extend((now + AGENT_DELAY_S, r, writable[:, r].tolist()) for r in relimited)
        self._written = writable
        switched = (state.sleep.phases != last.sleep.phases).nonzero()[0].tolist()
        for row in switched:
            self._switch(row, Phase(state.sleep.phases[row]), now)
        reclassed = (state.pool.classes != last.pool.classes).nonzero()[0].tolist()
        if relimited or switched or reclassed:
            self._plan_changed_s = now
        return [*(row for row in reclassed if state.pool.classes[row] == _PERFORMANCE), *switched]

    def _switch(self, row: int, phase: Phase, now: Seconds) -> None:
        self.untainted[row] = phase is Phase.AWAKE
        if phase is Phase.CLOSING:
            heapq.heappush(self._alarms, recheck_at(self._state, self._settings.adaptive))
        elif phase is Phase.STOPPING:
            self._fleet.shut_down(row)
        elif phase is Phase.ASLEEP and self._pods.at(now).pending.any():
            self._hurry()
        elif phase in (Phase.WAKING, Phase.FAILED) and self._fleet.off[row]:
            self._fleet.power_on(row)
            heapq.heappush(self._alarms, now + BOOT_S + REACTION_S)

    def _write(self, row: int, limits: list[float]) -> None:
        clock_pct, gpu_w, cpu_w = limits
        self._fleet.cap(row, cpu_w / self._sockets[row] or None, gpu_w or None)
        self._fleet.limit_gpu_clock(row, clock_pct / 100 or 1.0)


def _writable(limits: Limits) -> Floats:
    """With 0 for no limit, so that columns compare."""
    return np.fmax(0.0, [limits.gpu_clock_pct, limits.gpu_cap_w, limits.cpu_cap_w])
