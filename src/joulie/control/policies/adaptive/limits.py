"""Chooses each eco node's limit: the least energy per unit of work within the allowed slowdown.

A node's meter cannot tell one busy GPU from several light ones, so a GPU limit is set for the
busiest work that the curves know. A CPU cap means nothing without the draw that it cuts into, so
it is set from a reading taken uncapped, and lifted for a new one when that may have changed.
"""

import math
from collections.abc import Iterable, Mapping, Set
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from joulie.api.catalog import Curves
from joulie.api.labels import digest
from joulie.api.times import parse_time
from joulie.api.twin import GpuPodLimit
from joulie.api.units import HOUR, Seconds, Watts
from joulie.control.changes import ChangeReader, Timers
from joulie.control.columns import CORES, Floats
from joulie.control.intent import Limit
from joulie.control.nodes import NodeInfo
from joulie.control.pod_index import NodeUsage
from joulie.control.pods import PodInfo
from joulie.control.policy import NodeDecision
from joulie.control.power_model import USUAL_GPU_ACTIVITY, PowerModel, even_steps
from joulie.control.readings import PowerReadings
from joulie.control.settings import PlanSettings
from joulie.control.state import ClusterState

# A reading is trusted this long after the node's last change, and a cap set from it for this long.
SETTLE: Seconds = 120.0
PROBE_EVERY: Seconds = 1800.0
# A node whose agent would not set a clock ceiling gets a power cap, until the next try.
CLOCKS_AGAIN: Seconds = 6 * HOUR

_BUSY_GPU_ACTIVITY = 0.9
_USUAL_CPU_SPEED_EXPONENT = 0.9
_LEAST_SAVING = 0.01
# Pods may fill the node before its cap can be lifted. That may cost this many times the limit.
_SURGE_FACTOR = 2.0
# Requests queue, so a service's latency grows by more than its work is slowed.
_SHARE_FOR_SERVICES = 0.55
_SHARES = np.arange(100, 49.9, -0.5) / 100
_UNLIMITED = NodeDecision()


class _Option(NamedTuple):
    """The best of a list of settings, and what it is predicted to do."""

    place: int
    slowdown: float
    saving: float


class LimitChooser:
    """Keeps a limit for every managed node, and chooses anew only where something has changed."""

    def __init__(self, state: ClusterState, settings: PlanSettings) -> None:
        self.chosen: dict[str, NodeDecision] = {}
        self._state = state
        self._settings = settings
        self._changes = ChangeReader(state.node_changes, state.pod_changes)
        self._timers = Timers()
        self._pool: Set[str] = frozenset()
        self._contended: Set[str] = frozenset()
        self._pods_known = True
        self._power: PowerReadings | None = None
        self._watched: dict[str, int] = {}  # uncapped nodes, with the watts that were considered
        self._no_clocks_until: dict[str, float] = {}

    @property
    def stable_until(self) -> float:
        """Until when no limit changes unless the cluster or a reading does."""
        return self._timers.next_at

    def follow_table(self, joined: Iterable[str], left: Iterable[str]) -> None:
        """Take in a new table. The twins of the nodes that have joined may hold a CPU cap."""
        for name in left:
            del self.chosen[name]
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
        self, pool: Set[str], contended: Set[str], power: PowerReadings | None, now: float
    ) -> list[str]:
        """Update `chosen`, and return the nodes that changed.

        A node of the `pool` gets no limit as a whole, and a `contended` one gets none at all.
        """
        state, due = self._state, self._changes.take()
        due.update(pool ^ self._pool, contended ^ self._contended, self._timers.take_due(now))
        if state.pods_known != self._pods_known:
            due.update(self.chosen)
        self._pool, self._contended, self._pods_known = pool, contended, state.pods_known
        if power is not self._power:
            self._power = power
            due.update(n for n, watts in self._watched.items() if self._package_watts(n) != watts)
        changed = []
        for name in due & self.chosen.keys():
            if (decision := self._choose(state.nodes[name], now)) != self.chosen[name]:
                self.chosen[name] = decision
                changed.append(name)
        return changed

    def _choose(self, info: NodeInfo, now: float) -> NodeDecision:
        name, adaptive = info.name, self._settings.adaptive
        usage, model = self._state.pods.on(name), info.traits.model
        may_limit = adaptive.caps and self._pods_known and name not in self._contended
        allowed = 0.0
        if may_limit and not (name in self._pool or usage.performance_pods):
            allowed = min(usage.max_slowdown, adaptive.max_slowdown)
        if not model.gpus:
            return self._cpu_limit(info, usage, allowed, now)
        curves, sets_clocks = self._state.catalog.curves, self._sets_clocks(info, now)

        def choice(limit: float, pods: Iterable[PodInfo]) -> NodeDecision:
            if any(pod.replica_of and pod.demand.gpus for pod in pods):
                limit *= _SHARE_FOR_SERVICES
            return _gpu_choice(model, curves, limit, info.may_sleep, sets_clocks)

        whole = choice(allowed, usage.pods.values()) if allowed else _UNLIMITED
        if not (may_limit and adaptive.per_gpu and model.gpu_holders_known):
            return whole
        own = {
            pod.key: choice(min(pod.demand.max_slowdown, adaptive.max_slowdown), [pod])
            for pod in usage.standard_gpu_pods
        }
        return whole if all(each == whole for each in own.values()) else _for_each_pod(own)

    def _sets_clocks(self, info: NodeInfo, now: float) -> bool:
        """Whether the settings allow a GPU clock ceiling, and the node's agent would set one."""
        name, governors = info.name, info.traits.governors
        if now >= self._no_clocks_until.get(name, math.inf):
            del self._no_clocks_until[name]
        if info.agent.refuses_clock_ceiling:
            self._timers.set(name, self._no_clocks_until.setdefault(name, now + CLOCKS_AGAIN))
        return (
            self._settings.governors.control in ("gpu", "all")
            and "efficient" in governors.gpu_presets
            and governors.gpu_writable
            and name not in self._no_clocks_until
        )

    def _cpu_limit(
        self, info: NodeInfo, usage: NodeUsage, allowed: float, now: float
    ) -> NodeDecision:
        name, last, power = info.name, self.chosen[info.name], self._power
        changed_at = last.cpu_cap_changed_at or -math.inf
        self._watched.pop(name, None)
        if last.limit.cpu_cap_w:
            still_suits = last.slowdown <= allowed and usage.bound_at < changed_at
            if still_suits and now < changed_at + PROBE_EVERY:
                self._timers.set(name, changed_at + PROBE_EVERY)
                return last
            changed_at = now
        uncapped = NodeDecision(cpu_cap_changed_at=changed_at if changed_at > -math.inf else None)
        if not (allowed and usage.requested[CORES]):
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
            return uncapped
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
    standing_w = (model.waking_w + sleeps * model.idle_w) / model.gpus
    usual_w = standing_w + model.gpu_w
    options = [_UNLIMITED]
    if sets_clocks:
        pcts, speeds, powers = np.array(sorted(curves.gpu_clock)).T
        clocks = (100 * _SHARES).round(1)
        clocks = clocks[clocks >= pcts[0]]
        usual = 1 / np.interp(clocks, pcts, speeds) - 1
        watts = standing_w + model.gpu_w * np.interp(clocks, pcts, powers)
        energy = watts * (1 + usual * USUAL_GPU_ACTIVITY / _BUSY_GPU_ACTIVITY) / usual_w
        # Some work follows the clock fully, and nothing says which.
        if best := _best(100 / clocks - 1, energy, limit):
            options.append(
                NodeDecision(
                    Limit(gpu_clock_pct=float(clocks[best.place])), best.slowdown, best.saving
                )
            )
    if model.gpu_range:
        busy_w = model.gpu_idle_w + _BUSY_GPU_ACTIVITY * (model.gpu_rated_w - model.gpu_idle_w)
        caps = np.ceil(np.maximum(model.gpu_range.least, busy_w * _SHARES))
        a, b = curves.gpu_cap
        slowdown = 1 / np.maximum(0.1, 1 - a * np.maximum(0, 1 - caps / busy_w) ** b) - 1
        drawn = np.minimum(caps, busy_w) - model.gpu_idle_w
        energy = (standing_w + drawn) * (1 + slowdown) / (standing_w + busy_w - model.gpu_idle_w)
        # Unlike a ceiling, a cap reaches only busy work, which is about half of all.
        if best := _best(slowdown, (1 + energy) / 2, limit):
            options.append(
                NodeDecision(Limit(gpu_cap_w=float(caps[best.place])), best.slowdown, best.saving)
            )
    return max(options, key=lambda option: option.saving)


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
    if best := _best(1 / clocks - 1, energy / clocks**_USUAL_CPU_SPEED_EXPONENT, limit):
        return NodeDecision(Limit(cpu_cap_w=float(caps[best.place])), best.slowdown, best.saving)
    return _UNLIMITED


def _best(slowdown: Floats, energy: Floats, limit: float) -> _Option | None:
    energy = np.where(slowdown <= limit, energy, np.inf)
    index = int(energy.argmin())
    if energy[index] > 1 - _LEAST_SAVING:
        return None
    return _Option(index, float(slowdown[index]), float(1 - energy[index]))
