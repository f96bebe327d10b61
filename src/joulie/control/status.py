"""A twin's status, and when it is worth a write.

Every write goes to etcd and to each watcher, so a status is rewritten only when it has moved
enough to change a score, or before the extender would call it stale.
"""

import math
from typing import NamedTuple, cast

import numpy as np
from msgspec.structs import replace

from joulie.api.times import format_time
from joulie.api.twin import AdaptiveStatus, CapState, PowerMeasurement, SchedulableClass, TwinStatus
from joulie.api.units import Seconds, Watts
from joulie.control.columns import Floats
from joulie.control.conditions import conditions_agree, updated_conditions
from joulie.control.intent import Intent

# The extender distrusts a status at 300 s. The difference covers a change of leader.
OLDEST_STATUS: Seconds = 250.0
# A status is as old as its measurement, so a heartbeat needs a recent one to carry.
LONGEST_MEASURING_INTERVAL: Seconds = 60.0
MATERIAL = 1.0

_HEARTBEAT_SWEEP: Seconds = 170.0
_REFRESHES_PER_SECOND = 31.0
_TREND_PER_POINT = 6.0  # W/min
_NO_MEASUREMENT = PowerMeasurement()


class Figures(NamedTuple):
    """What was measured on a node and what follows from it. NaN is unknown."""

    source: str
    measured_at: float
    power_w: Watts
    trend_w_per_min: float
    headroom: float
    cooling_stress: float
    psu_stress: float
    pue: float
    air_c: float = math.nan


def ratings(intent: Intent) -> tuple[Watts, Watts]:
    """The rated watts of a node's CPUs and of its GPUs; NaN where nothing tells them."""
    facts = intent.situation.facts
    no_gpus = facts.reported and not facts.gpu_count
    return facts.cpu_tdp or math.nan, 0.0 if no_gpus else facts.gpu_tdp or math.nan


def planned_status(intent: Intent) -> TwinStatus:
    """The part of a status that follows from the plan alone."""
    cpu_tdp, gpu_tdp = ratings(intent)
    cpu_budget = math.nan if math.isnan(cpu_tdp) else intent.budget.cpu_watts
    gpu_budget = math.nan if math.isnan(gpu_tdp) else intent.budget.gpu_watts
    return TwinStatus(
        schedulable_class=cast(SchedulableClass, intent.node_class.name.lower()),
        effective_cap_state=CapState(_known(intent.budget.cpu_pct), _known(intent.budget.gpu_pct)),
        power_measurement=PowerMeasurement(
            cpu_capped_power_w=_known(cpu_budget),
            gpu_capped_power_w=_known(gpu_budget),
            node_capped_power_w=_known(cpu_budget + gpu_budget),
            cpu_tdp_w=_known(cpu_tdp),
            gpu_tdp_w=_known(gpu_tdp),
            node_tdp_w=_known(cpu_tdp + gpu_tdp),
        ),
    )


def next_status(
    stored: TwinStatus,
    intent: Intent,
    figures: Figures,
    now: float,
    adaptive: AdaptiveStatus | None = None,
) -> TwinStatus:
    """`lastUpdated` is when the power was measured: the extender weighs new pods against it."""
    planned = planned_status(intent)
    return replace(
        planned,
        predicted_power_headroom_score=_known(figures.headroom),
        predicted_cooling_stress_score=_known(figures.cooling_stress),
        predicted_psu_stress_score=_known(figures.psu_stress),
        estimated_pue=_known(figures.pue, 3),
        power_measurement=replace(
            planned.power_measurement or _NO_MEASUREMENT,
            source=figures.source,
            measured_node_power_w=_known(figures.power_w),
            power_trend_w_per_min=_known(figures.trend_w_per_min),
        ),
        last_updated=format_time(figures.measured_at),
        conditions=updated_conditions(stored.conditions, intent.findings, now),
        control_status=stored.control_status,
        air_temperature_c=_known(figures.air_c, 1),
        adaptive=adaptive,
        sleep=stored.sleep,
    )


def shows_plan(stored: TwinStatus, planned: TwinStatus) -> bool:
    """Whether the class, the caps, their predicted effect and the ratings are those of the plan."""
    return (
        stored.schedulable_class == planned.schedulable_class
        and stored.effective_cap_state == planned.effective_cap_state
        and stored.adaptive == planned.adaptive
        and planned.power_measurement
        == replace(
            stored.power_measurement or _NO_MEASUREMENT,
            source="",
            measured_node_power_w=None,
            power_trend_w_per_min=None,
        )
    )


def drift(stored: TwinStatus, intent: Intent, figures: Figures) -> float:
    """How far the stored status is off, in points of a score; infinite if it differs in kind."""
    measurement = stored.power_measurement or _NO_MEASUREMENT
    if measurement.source != figures.source or not conditions_agree(
        stored.conditions, intent.findings
    ):
        return math.inf
    watts_per_point = max(1.0, (measurement.node_tdp_w or figures.power_w) / 100)
    return max(
        _distance(measurement.measured_node_power_w, figures.power_w) / watts_per_point,
        _distance(measurement.power_trend_w_per_min, figures.trend_w_per_min) / _TREND_PER_POINT,
        _distance(stored.predicted_power_headroom_score, figures.headroom),
        _distance(stored.predicted_cooling_stress_score, figures.cooling_stress),
        _distance(stored.predicted_psu_stress_score, figures.psu_stress),
        _distance(stored.air_temperature_c, figures.air_c),
    )


def heartbeat_times(last_updated: Floats) -> Floats:
    """The latest time at which to rewrite each status, if all go out evenly spaced and in time."""
    order = np.argsort(last_updated, kind="stable")
    lead = np.linspace(0, _HEARTBEAT_SWEEP, len(order), endpoint=False)
    latest_start = last_updated[order] + OLDEST_STATUS - lead
    times = np.empty(len(order))
    times[order] = np.minimum.accumulate(latest_start[::-1])[::-1] + lead
    return times


def refreshes_per_second(nodes: int) -> float:
    """The allowance for heartbeats and new readings; it grows only if heartbeats need more."""
    return max(_REFRESHES_PER_SECOND, 1.05 * nodes / _HEARTBEAT_SWEEP)


def _known(value: float, digits: int = 2) -> float | None:
    return round(value, digits) if math.isfinite(value) else None


def _distance(stored: float | None, current: float) -> float:
    if stored is None:
        return math.inf if math.isfinite(current) else 0.0
    return abs(stored - current) if math.isfinite(current) else math.inf
