"""The knobs of the adaptive policy. Each of its four levers has a switch."""

from dataclasses import dataclass

from joulie.api.pods import parse_slowdown
from joulie.api.units import Percent, Seconds
from joulie.config.settings import (
    boolean,
    duration,
    group,
    integer,
    interval,
    number,
    percentage,
    setting,
)


@dataclass(frozen=True)
class SleepSettings:
    enabled: bool = setting(
        "ADAPTIVE_SLEEP", "false", boolean, "Power off empty nodes that have opted in."
    )
    after: Seconds = setting(
        "SLEEP_AFTER", "10m", duration, "How long a node is empty and not needed before it sleeps."
    )
    recheck: Seconds = setting(
        "SLEEP_RECHECK", "30s", interval, "Time between the taint and the last look for pods."
    )
    spare: float = setting(
        "SLEEP_SPARE",
        "1",
        number(0, 100),
        "Scales the room that is kept awake for pods yet to come; 0 keeps none.",
    )
    hold_per_pod: Seconds = setting(
        "SLEEP_HOLD_PER_POD",
        "2h",
        duration,
        "How long one more idle node is kept for each pod that waited for a boot, up to a day.",
    )
    timeout: Seconds = setting(
        "SLEEP_TIMEOUT", "15m", interval, "Time to shut down or to boot before it has failed."
    )
    cycles_per_day: int = setting(
        "SLEEP_MAX_CYCLES_PER_DAY", "6", integer(1), "Most power-offs of one node in 24 hours."
    )
    sleep_pct_per_minute: Percent = setting(
        "SLEEP_MAX_PCT_PER_MINUTE", "5", percentage, "Most nodes that start to sleep in a minute."
    )
    wake_pct_per_minute: Percent = setting(
        "WAKE_MAX_PCT_PER_MINUTE", "20", percentage, "Most nodes that are powered on in a minute."
    )


@dataclass(frozen=True)
class AdaptiveSettings:
    pool: bool = setting(
        "ADAPTIVE_POOL",
        "true",
        boolean,
        "Size the performance pool by demand. Off, it is `STATIC_HP_FRAC` of the nodes.",
    )
    pool_hold: Seconds = setting(
        "ADAPTIVE_POOL_HOLD", "5m", duration, "How long a node stays in the pool once not needed."
    )
    caps: bool = setting(
        "ADAPTIVE_CAPS", "true", boolean, "Limit eco nodes within the slowdown. Off, none is."
    )
    max_slowdown: float = setting(
        "ADAPTIVE_MAX_SLOWDOWN",
        "10%",
        parse_slowdown,
        "The predicted slowdown that standard work may suffer, like `10%` or `0.1`.",
    )
    placement: bool = setting(
        "ADAPTIVE_PLACEMENT",
        "true",
        boolean,
        "Score nodes by marginal energy. Off, the extender only filters.",
    )
    sleep: SleepSettings = group(SleepSettings)
