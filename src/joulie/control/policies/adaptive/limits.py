"""Chooses each eco node's limit: the least energy per unit of work within the allowed slowdown.

Unless a workload is measured, its GPUs get a bound: a limit that keeps even the most sensitive work
within the slowdown. A CPU cap means nothing without the draw that it cuts into, so it is set from
a reading taken uncapped, and lifted for a new one when that may have changed.
"""

import math
from collections.abc import Iterable, Mapping, Set
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from joulie.api.catalog import Curves
from joulie.api.labels import digest
from joulie.api.times import parse_time
from joulie.api.twin import GpuPodLimit, UnlimitedService
from joulie.api.units import HOUR, Seconds, Watts
from joulie.api.workload_policies import WorkloadReason
from joulie.control.changes import ChangeReader, Timers
from joulie.control.columns import CORES, GPUS, Floats
from joulie.control.intent import Limit
from joulie.control.nodes import NodeInfo
from joulie.control.pod_index import NodeUsage
from joulie.control.policy import NodeDecision
from joulie.control.power_model import (
    USUAL_CPU_SPEED_EXPONENT,
    USUAL_GPU_ACTIVITY,
    PowerModel,
    even_steps,
)
from joulie.control.presets import takes_clock_ceiling
from joulie.control.readings import PowerReadings, Readings
from joulie.control.settings import PlanSettings
from joulie.control.slowdown.bounds import cap_slowdown, caps_within, clock_steps
from joulie.control.slowdown.planner import SlowdownPlanner
from joulie.control.state import ClusterState

# A reading is trusted this long after the node's last change, and a cap set from it for this long.
SETTLE: Seconds = 120.0
PROBE_EVERY: Seconds = 1800.0
# A node whose agent would not set a clock ceiling gets a power cap, until the next try.
CLOCKS_AGAIN: Seconds = 6 * HOUR

_BUSY_GPU_ACTIVITY = 0.9
_LEAST_SAVING = 0.01
# Pods may fill the node before its cap can be lifted. That may cost this many times the limit.
_SURGE_FACTOR = 2.0
_SHARES = np.arange(100, 49.9, -0.5) / 100
_UNLIMITED = NodeDecision()
_FOR_A_SERVICE = Limit(spares_service=True)


class _Option(NamedTuple):
    """The best of a list of settings, and what it is predicted to do."""

    place: int
    slowdown: float
    saving: float


class LimitChooser:
    """Keeps a limit for every managed node, and chooses anew only where something has changed."""

    def __init__(self, state: ClusterState, settings: PlanSettings) -> None:
        self.chosen: dict[str, NodeDecision] = {}
        # Apart from `chosen`, since a new reason must not set off a new simulation.
        self.why_no_cpu_cap: dict[str, str] = {}
        self.new_reasons: set[str] = set()  # the nodes for which the last pass changed that
        self.workloads = SlowdownPlanner(
            state, settings, self._obstacle_to_measuring, self._sets_clocks
        )
        self._state = state
        self._settings = settings
        self._changes = ChangeReader(state.node_changes, state.pod_changes)
        self._timers = Timers()
        self._pool: Set[str] = frozenset()
        self._contended: Set[str] = frozenset()
        self._shedding: Set[str] = frozenset()
        self._pods_known = True
        self._power: PowerReadings | None = None
        self._watched: dict[str, int] = {}  # uncapped nodes, with the watts that were considered
        self._no_clocks_until: dict[str, float] = {}

    @property
    def stable_until(self) -> float:
        """Until when no limit changes unless the cluster or a reading does."""
        return self._timers.next_at if self.workloads.is_idle else -math.inf

    def follow_table(self, joined: Iterable[str], left: Iterable[str]) -> None:
        """Take in a new table. The twins of the nodes that have joined may hold a CPU cap."""
        for name in left:
            del self.chosen[name]
            self.why_no_cpu_cap.pop(name, None)
            self._watched.pop(name, None)
            self._no_clocks_until.pop(name, None)
        for name in joined:
            twin, self.chosen[name] = self._state.nodes[name].twin, _UNLIMITED
            if stored := twin and twin.status.adaptive:
                self.chosen[name] = NodeDecision(
                    Limit(cpu_cap_w=stored.cpu_cap_watts or 0.0),
                    stored.predicted_slowdown_pct / 100,
                    stored.predicted_saving_pct / 100,
                    parse_time(stored.cpu_cap_changed_at),
                )

    def choose(
        self, pool: Set[str], contended: Set[str], readings: Readings, now: float
    ) -> list[str]:
        """Update `chosen`, and return the nodes that changed.

        A node of the `pool` gets no limit as a whole, and a `contended` one gets none at all.
        """
        state, due = self._state, self._changes.take()
        due.update(pool ^ self._pool, contended ^ self._contended, self._timers.take_due(now))
        if state.pods_known != self._pods_known:
            due.update(self.chosen)
        for name in (self._shedding - state.shedding) & self.chosen.keys():
            if not state.nodes[name].traits.model.gpus:  # its readings are those under a cap
                self.chosen[name] = NodeDecision(cpu_cap_changed_at=now)
        due |= self._shedding ^ state.shedding
        self._shedding = state.shedding
        self._pool, self._contended, self._pods_known = pool, contended, state.pods_known
        due |= self.workloads.update(readings.workloads, now)
        if readings.power is not self._power:
            self._power = readings.power
            due.update(n for n, watts in self._watched.items() if self._package_watts(n) != watts)
        changed, self.new_reasons = [], set()
        for name in due & self.chosen.keys():
            decision = self._choose(state.nodes[name], now)
            if (why := decision.why_no_cpu_cap) != self.why_no_cpu_cap.get(name, ""):
                self.why_no_cpu_cap[name] = why
                self.new_reasons.add(name)
            if (decision := decision._replace(why_no_cpu_cap="")) != self.chosen[name]:
                self.chosen[name] = decision
                changed.append(name)
        return changed

    def _choose(self, info: NodeInfo, now: float) -> NodeDecision:
        name, adaptive = info.name, self._settings.adaptive
        usage, model = self._state.pods.on(name), info.traits.model
        may_limit = adaptive.caps and self._pods_known and name not in self._contended
        may_limit &= not info.traits.facts.outside_pilot
        allowed = 0.0
        if may_limit and not (name in self._pool or usage.performance_pods):
            allowed = min(usage.max_slowdown, adaptive.max_slowdown)
        if not model.gpus:
            return self._cpu_limit(info, usage, 0.0 if name in self._shedding else allowed, now)
        return self._gpu_limit(info, usage, allowed, now) if may_limit else _UNLIMITED

    def _gpu_limit(
        self, info: NodeInfo, usage: NodeUsage, allowed: float, now: float
    ) -> NodeDecision:
        adaptive, model, workloads = self._settings.adaptive, info.traits.model, self.workloads
        curves, sets_clocks = self._state.catalog.curves, self._sets_clocks(info, now)
        each_gpu = adaptive.per_gpu and model.gpu_holders_known
        own, spared = {}, []
        for pod in usage.standard_gpu_pods if allowed or each_gpu else ():
            limit = bound = min(pod.demand.max_slowdown, adaptive.max_slowdown)
            measured = workloads.measured_limit(pod, limit)
            if pod.serves:
                bound = (load := workloads.bound(pod)).allowed(limit)
                if load.obstacle and measured is None:
                    spared.append(UnlimitedService(digest(pod.key), load.obstacle.name))
            own[pod.key] = _gpu_choice(model, curves, bound, info.may_sleep, sets_clocks)
            if measured == _UNLIMITED.limit:
                bound, own[pod.key] = 0.0, own[pod.key]._replace(limit=measured)
            elif measured and model.card_share == 1 and (sets_clocks or measured.gpu_cap_w):
                own[pod.key] = NodeDecision(measured, limit, own[pod.key].saving)
            allowed = min(allowed, bound)
        whole = _gpu_choice(model, curves, allowed, info.may_sleep, sets_clocks)
        if each_gpu and any(each != whole for each in own.values()):
            whole = _for_each_pod(own)
        elif spared:
            whole = NodeDecision(_FOR_A_SERVICE)
        return whole._replace(unlimited_services=tuple(sorted(spared, key=lambda each: each.pod)))

    def _obstacle_to_measuring(self, info: NodeInfo, now: float) -> WorkloadReason | None:
        if info.traits.facts.outside_pilot:
            return WorkloadReason.OutsidePilot
        model = info.traits.model
        each_gpu = info.managed and self._settings.adaptive.per_gpu and model.gpu_holders_known
        if not (each_gpu and (model.gpu_range or self._sets_clocks(info, now))):
            return WorkloadReason.NoLimitPerGPU
        if info.name in self._state.shedding:
            return WorkloadReason.DemandResponse
        ceiling = info.hardware and info.hardware.spec.ceiling
        if ceiling and ceiling.gpu_watts and model.gpu_range:
            held = math.ceil(self._state.pods.on(info.name).requested[GPUS])
            least, most = model.gpu_range.least, model.gpu_range.most
            if ceiling.gpu_watts < held * most + (model.gpus - held) * least:
                return WorkloadReason.UnderBudget
        runs_free = info.name in self._contended or not self._pods_known
        return WorkloadReason.NodeContended if runs_free else None

    def _sets_clocks(self, info: NodeInfo, now: float) -> bool:
        """Whether the settings allow a GPU clock ceiling, and the node's agent would set one."""
        name, governors = info.name, info.traits.governors
        if now >= self._no_clocks_until.get(name, math.inf):
            del self._no_clocks_until[name]
        if info.agent.refuses_clock_ceiling:
            self._timers.set(name, self._no_clocks_until.setdefault(name, now + CLOCKS_AGAIN))
        is_able = takes_clock_ceiling(governors, self._settings.governors)
        return is_able and name not in self._no_clocks_until

    def _cpu_limit(
        self, info: NodeInfo, usage: NodeUsage, allowed: float, now: float
    ) -> NodeDecision:
        name, last, power = info.name, self.chosen[info.name], self._power
        changed_at = last.cpu_cap_changed_at or -math.inf
        self._watched.pop(name, None)
        # Nothing tells how long the queue of a service without GPUs is.
        serves = bool(allowed) and any(pod.serves for pod in usage.pods.values())
        if last.limit.cpu_cap_w:
            still_suits = last.slowdown <= allowed and usage.bound_at < changed_at
            if still_suits and not serves and now < changed_at + PROBE_EVERY:
                self._timers.set(name, changed_at + PROBE_EVERY)
                return last
            changed_at = now
        uncapped = NodeDecision(cpu_cap_changed_at=changed_at if changed_at > -math.inf else None)
        if serves:
            return uncapped._replace(limit=_FOR_A_SERVICE)
        if not allowed:
            return uncapped._replace(why_no_cpu_cap="NoLimitPlanned")
        if power and power.source.whole_host:
            uncapped = uncapped._replace(why_no_cpu_cap="NoPackagePower")
        if not usage.requested[CORES]:
            return uncapped
        lag_s = max(SETTLE, power.source.lag_s if power else 0.0)
        if now < (settled_at := max(usage.bound_at, changed_at) + lag_s):
            self._timers.set(name, settled_at)
            return uncapped
        model, watts = info.traits.model, self._package_watts(name)
        free = 1 - usage.requested[CORES] / model.size[CORES]
        choice = _cpu_choice(
            model, self._state.catalog.curves, allowed, info.may_sleep, watts, free
        )
        if not choice.limit.cpu_cap_w:
            self._watched[name] = watts
            return uncapped._replace(why_no_cpu_cap="NoLimitPlanned") if watts else uncapped
        self._timers.set(name, now + PROBE_EVERY)
        return choice._replace(cpu_cap_changed_at=now)

    def _package_watts(self, name: str) -> int:
        """What the packages of a node without GPUs draw; 0 if unknown."""
        power = self._power
        watts = power.watts_of(name) if power and not power.source.whole_host else math.nan
        return round(watts) if watts > 0 else 0


def _for_each_pod(chosen: Mapping[str, NodeDecision]) -> NodeDecision:
    """The node itself gets no limit, so that a card whose holder is not known has none."""
    limits = (
        GpuPodLimit(digest(key), own.limit.gpu_cap_w or None, own.limit.gpu_clock_pct or None)
        for key, own in sorted(chosen.items())
    )
    worst = max(chosen.values(), key=lambda own: own.slowdown)
    return NodeDecision(Limit(), worst.slowdown, worst.saving, gpu_pods=tuple(limits))


@lru_cache(maxsize=4096)
def _gpu_choice(
    model: PowerModel, curves: Curves, limit: float, sleeps: bool, sets_clocks: bool
) -> NodeDecision:
    """A clock ceiling if one can be set, since its worst case is known. Otherwise a cap."""
    standing_w = (model.waking_w + sleeps * model.idle_w) / model.gpus
    clocks, power = clock_steps(curves)
    worst = 100 / clocks - 1  # some work follows the clock fully, and nothing says which
    if sets_clocks:
        pcts, speeds, _ = np.array(sorted(curves.gpu_clock)).T
        usual = (1 / np.interp(clocks, pcts, speeds) - 1) * USUAL_GPU_ACTIVITY / _BUSY_GPU_ACTIVITY
        energy = (standing_w + model.gpu_w * power) * (1 + usual) / (standing_w + model.gpu_w)
        if best := _best(worst, energy, limit):
            return NodeDecision(Limit(float(clocks[best.place])), best.slowdown, best.saving)
    elif model.gpu_range:
        caps, idle_w = caps_within(model, curves), model.gpu_idle_w
        busy_w = idle_w + _BUSY_GPU_ACTIVITY * (model.gpu_rated_w - idle_w)
        energy = (standing_w + np.minimum(caps, busy_w) - idle_w) / (standing_w + busy_w - idle_w)
        energy *= 1 + cap_slowdown(curves, caps / busy_w)
        # Unlike a ceiling, a cap reaches only busy work, which is about half of all.
        if best := _best(worst, (1 + energy) / 2, limit):
            cap = Limit(gpu_cap_w=float(caps[best.place]))
            return NodeDecision(cap, best.slowdown, best.saving)
    return _UNLIMITED


@lru_cache(maxsize=4096)
def _cpu_choice(
    model: PowerModel, curves: Curves, limit: float, sleeps: bool, draw_w: Watts, free: float
) -> NodeDecision:
    static_w, exponent = model.cpu_static_w, curves.cpu_power_exponent
    if model.cpu_range is None or draw_w <= static_w:
        return _UNLIMITED
    curve = np.maximum.accumulate(model.cpu_w_by_load)
    load = float(np.interp(draw_w, curve, even_steps(len(curve))))
    full_w = max(draw_w, model.cpu_watts(load + free))
    surge_floor_w = static_w + (full_w - static_w) / (1 + _SURGE_FACTOR * limit) ** exponent
    caps = static_w + (draw_w - static_w) * _SHARES**exponent
    caps = np.ceil(np.maximum(caps, max(surge_floor_w, model.cpu_range.least)))
    clocks = np.minimum(1.0, (caps - static_w) / (draw_w - static_w)) ** (1 / exponent)
    # What the node draws when empty is paid for anyway, unless it can sleep.
    other_w = sleeps * model.idle_w - model.cpu_w_by_load[0]
    energy = (np.minimum(caps, draw_w) + other_w) / (draw_w + other_w)
    if best := _best(1 / clocks - 1, energy / clocks**USUAL_CPU_SPEED_EXPONENT, limit):
        return NodeDecision(Limit(cpu_cap_w=float(caps[best.place])), best.slowdown, best.saving)
    return _UNLIMITED


def _best(slowdown: Floats, energy: Floats, limit: float) -> _Option | None:
    energy = np.where(slowdown <= limit, energy, np.inf)
    index = int(energy.argmin())
    if energy[index] > 1 - _LEAST_SAVING:
        return None
    return _Option(index, float(slowdown[index]), float(1 - energy[index]))
