"""What a policy may cost the jobs. A saving that breaks these is not comparable with the rest."""

from typing import NamedTuple

from joulie.api.units import Seconds
from joulie.sim.replay.settings import ReplaySettings

_WORST_SLOWDOWN = 0.25
_WORST_OVER_USUAL = 2.5


class ClassLimits(NamedTuple):
    slowdown: float  # at the 95th percentile, and the growth of the class's total run time
    worst_slowdown: float
    extra_wait_s: Seconds  # at the 95th percentile, over the baseline's


def class_limits(name: str, settings: ReplaySettings) -> ClassLimits:
    if name == "performance":
        return ClassLimits(0.02, _WORST_SLOWDOWN, 60.0)
    stated = settings.max_slowdown
    return ClassLimits(stated, max(_WORST_SLOWDOWN, _WORST_OVER_USUAL * stated), 300.0)
