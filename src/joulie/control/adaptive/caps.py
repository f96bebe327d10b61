"""The limit with the least energy per unit of work whose predicted slowdown is allowed.

A node's meter cannot tell one busy GPU from several light ones, so a GPU limit is set for the
busiest work that the curves know. A CPU cap means nothing without the draw that it cuts into, so
it is set from a reading taken uncapped, and lifted for a new one when that may have changed.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from joulie.api.catalog import Curves
from joulie.api.units import Seconds, Watts
from joulie.control.adaptive.snapshot import Nodes
from joulie.control.adaptive.state import Limits
from joulie.control.columns import Floats
from joulie.control.power_model import CORES, USUAL_GPU_ACTIVITY, Model, even_steps

# A reading is trusted this long after the node's last change, and a cap set from it for this long.
SETTLE_S: Seconds = 120.0
PROBE_EVERY_S: Seconds = 1800.0

_BUSY_GPU_ACTIVITY = 0.9
_USUAL_CPU_SPEED_EXPONENT = 0.9
_LEAST_SAVING = 0.01
# Pods may fill the node before its cap can be lifted. That may cost this many times the limit.
_SURGE_FACTOR = 2.0
_SHARES = np.arange(100, 49.9, -0.5) / 100


class Choice(NamedTuple):
    gpu_clock_pct: float = math.nan
    gpu_cap_w: Watts = math.nan
    cpu_cap_w: Watts = math.nan
    slowdown: float = 0.0
    saving: float = 0.0


def choose_limits(nodes: Nodes, allowed: Floats, last: Limits, now: float) -> Limits:
    """`allowed` is the slowdown that each node may have."""
    usage, hardware = nodes.usage, nodes.usage.hardware
    capped = ~np.isnan(last.cpu_cap_w)
    kept = capped & (last.slowdown <= allowed) & (nodes.bound_at < last.cpu_cap_at)
    kept &= now < last.cpu_cap_at + PROBE_EVERY_S
    settled = now >= np.fmax(nodes.bound_at, last.cpu_cap_at) + SETTLE_S
    observed = settled & ~capped & (nodes.cpu_w > 0) & (usage.used[CORES] > 0)

    choices = np.array([Choice()]).repeat(len(allowed), axis=0)
    # Nodes of one model with one limit get the same answer, and a fleet has few such groups.
    rows = ((allowed > 0) & hardware.has_gpus).nonzero()[0]
    columns = (hardware.model_of[rows], allowed[rows], usage.may_sleep[rows])
    groups: dict[tuple[int, float, bool], int] = {}
    keys = zip(*(column.tolist() for column in columns), strict=True)
    if group_of := [groups.setdefault(key, len(groups)) for key in keys]:
        answers = [_gpu_choice(hardware.models[m], hardware.curves, *rest) for m, *rest in groups]
        choices[rows] = np.array(answers)[group_of]
    for row in ((allowed > 0) & ~hardware.has_gpus & observed).nonzero()[0].tolist():
        choices[row] = _cpu_choice(
            hardware.models[hardware.model_of[row]],
            hardware.curves,
            float(allowed[row]),
            bool(usage.may_sleep[row]),
            round(nodes.cpu_w[row]),
            float(1 - usage.used[CORES, row] * hardware.per_unit[CORES, row]),
        )
    clock_pct, gpu_cap_w, cpu_cap_w, slowdown, saving = choices.T.copy()
    changed = (capped & ~kept) | ~np.isnan(cpu_cap_w)
    return Limits(
        gpu_clock_pct=clock_pct,
        gpu_cap_w=gpu_cap_w,
        cpu_cap_w=np.where(kept, last.cpu_cap_w, cpu_cap_w),
        cpu_cap_at=np.where(changed, now, last.cpu_cap_at),
        slowdown=np.where(kept, last.slowdown, slowdown),
        saving=np.where(kept, last.saving, saving),
    )


@lru_cache(maxsize=4096)
def _gpu_choice(model: Model, curves: Curves, limit: float, sleeps: bool) -> Choice:
    standing_w = (model.waking_w + sleeps * model.idle_w) / model.gpus
    usual_w = standing_w + model.gpu_w
    options = [Choice()]
    if model.gpu_clocks:
        pcts, speeds, powers = np.array(sorted(curves.gpu_clock)).T
        clocks = (100 * _SHARES).round(1)
        clocks = clocks[clocks >= pcts[0]]
        slowdown = 1 / np.interp(clocks, pcts, speeds) - 1
        watts = standing_w + model.gpu_w * np.interp(clocks, pcts, powers)
        energy = watts * (1 + slowdown * USUAL_GPU_ACTIVITY / _BUSY_GPU_ACTIVITY) / usual_w
        if best := _best(slowdown, energy, limit):
            options.append(Choice(gpu_clock_pct=float(clocks[best[0]]), **best[1]))
    if model.gpu_range:
        busy_w = model.gpu_idle_w + _BUSY_GPU_ACTIVITY * (model.gpu_rated_w - model.gpu_idle_w)
        caps = np.ceil(np.maximum(model.gpu_range.least, busy_w * _SHARES))
        a, b = curves.gpu_cap
        slowdown = 1 / np.maximum(0.1, 1 - a * np.maximum(0, 1 - caps / busy_w) ** b) - 1
        drawn = np.minimum(caps, busy_w) - model.gpu_idle_w
        energy = (standing_w + drawn) * (1 + slowdown) / (standing_w + busy_w - model.gpu_idle_w)
        # Unlike a ceiling, a cap reaches only busy work, which is about half of all.
        if best := _best(slowdown, (1 + energy) / 2, limit):
            options.append(Choice(gpu_cap_w=float(caps[best[0]]), **best[1]))
    return max(options, key=lambda option: option.saving)


@lru_cache(maxsize=4096)
def _cpu_choice(
    model: Model, curves: Curves, limit: float, sleeps: bool, draw_w: Watts, free: float
) -> Choice:
    static_w, exponent = model.cpu_static_w, curves.cpu_power_exponent
    if model.cpu_range is None or draw_w <= static_w:
        return Choice()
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
        return Choice(cpu_cap_w=float(caps[best[0]]), **best[1])
    return Choice()


def _best(slowdown: Floats, energy: Floats, limit: float) -> tuple[int, dict[str, float]] | None:
    energy = np.where(slowdown <= limit, energy, np.inf)
    index = int(energy.argmin())
    if energy[index] > 1 - _LEAST_SAVING:
        return None
    return index, {"slowdown": float(slowdown[index]), "saving": float(1 - energy[index])}
