"""What a scenario may set in a replay, under the names of the services' variables."""

from dataclasses import dataclass

from joulie.api.units import Seconds
from joulie.config.settings import duration, group, integer, interval, optional, setting
from joulie.control.adaptive.placement import RECOMMENDED_WEIGHT
from joulie.control.adaptive.settings import AdaptiveSettings
from joulie.control.settings import CapSettings, PartitionSettings, ScoreSettings, TwinSettings


def _a_second_or_more(text: str) -> Seconds:
    if (seconds := interval(text)) < 1:
        raise ValueError(f"{text} must be at least 1s, or a replay would take days")
    return seconds


@dataclass(frozen=True)
class ReplaySettings:
    """The policy of a run replaces `partition.policy`, and says whether nodes sleep."""

    partition: PartitionSettings = group(PartitionSettings)
    caps: CapSettings = group(CapSettings)
    twin: TwinSettings = group(TwinSettings)
    score: ScoreSettings = group(ScoreSettings)
    adaptive: AdaptiveSettings = group(AdaptiveSettings)
    reconcile_interval: Seconds = setting(
        "RECONCILE_INTERVAL", "1m", _a_second_or_more, "Time between the controller's passes."
    )
    extender_weight: int | None = setting(
        "EXTENDER_WEIGHT",
        "",
        optional(integer(1, 1000)),
        f"The extender's `weight` in kube-scheduler: 1, or {RECOMMENDED_WEIGHT} under `adaptive`.",
    )
    binpack_sleep_after: Seconds = setting(
        "BINPACK_SLEEP_AFTER", "10m", duration, "The idle timeout of `binpack-sleep`."
    )
