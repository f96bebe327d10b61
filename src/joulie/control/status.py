"""A twin's status, and when it is worth a write.

Every write goes to etcd and to each watcher, so a status is rewritten only when it has moved
enough to change a score, or before the extender would call it stale.
"""

import math

import numpy as np
from msgspec.structs import replace

from joulie.api.times import format_time
from joulie.api.twin import AdaptiveStatus, PowerMeasurement, PowerModelStatus, TwinStatus
from joulie.api.units import Seconds
from joulie.control.columns import Floats
from joulie.control.conditions import conditions_agree, updated_conditions
from joulie.control.figures import Figures
from joulie.control.intent import Intent, rounded

# The extender distrusts a status at 300 s. The difference covers a change of leader.
OLDEST_STATUS: Seconds = 250.0
# A status is as old as its measurement, so a heartbeat needs a recent one to carry.
LONGEST_MEASURING_INTERVAL: Seconds = 60.0
MATERIAL = 1.0

_HEARTBEAT_SWEEP: Seconds = 170.0
_REFRESHES_PER_SECOND = 31.0
_TREND_PER_POINT = 6.0  # W/min
_NO_MEASUREMENT = PowerMeasurement()


def next_status(
    stored: TwinStatus,
    intent: Intent,
    figures: Figures,
    now: float,
    adaptive: AdaptiveStatus | None = None,
    power_model: PowerModelStatus | None = None,
) -> TwinStatus:
    """The status to store for this intent and these figures.

    `lastUpdated` is when the power was measured: the extender weighs new pods against it.
    """
    planned = intent.status
    return replace(
        planned,
        predicted_power_headroom_score=rounded(figures.headroom),
        predicted_cooling_stress_score=rounded(figures.cooling_stress),
        predicted_psu_stress_score=rounded(figures.psu_stress),
        estimated_pue=rounded(figures.pue, 3),
        power_measurement=replace(
            planned.power_measurement or _NO_MEASUREMENT,
            source=figures.source,
            measured_node_power_w=rounded(figures.power_w),
            power_trend_w_per_min=rounded(figures.trend_w_per_min),
            wall_power_w=rounded(figures.wall_w),
            wall_power_measured=figures.wall_is_measured,
        ),
        last_updated=format_time(figures.measured_at),
        conditions=updated_conditions(stored.conditions, intent.findings, now),
        control_status=stored.control_status,
        air_temperature_c=rounded(figures.air_c, 1),
        adaptive=adaptive,
        sleep=stored.sleep,
        power_model=power_model,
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
            wall_power_w=None,
            wall_power_measured=False,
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
    # The wall only follows the node's reading, if it has one. An older CRD does not store it.
    follows = measurement.wall_power_w is None or math.isfinite(figures.power_w)
    return max(
        0.0 if follows else _distance(measurement.wall_power_w, figures.wall_w) / watts_per_point,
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


def _distance(stored: float | None, current: float) -> float:
    if stored is None:
        return math.inf if math.isfinite(current) else 0.0
    return abs(stored - current) if math.isfinite(current) else math.inf
