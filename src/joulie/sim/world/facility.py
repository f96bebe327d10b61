"""The weather, and what it costs to feed and cool the IT load in it. Every figure is assumed."""

import math
from dataclasses import dataclass

from joulie.api.units import HOUR, Celsius, Seconds, Watts

_STANDING_LOSS_OF_RATED = 0.03  # UPS, transformers and air handlers, whatever the load
_OVERHEAD_AT_15_C = 0.08
_OVERHEAD_PER_DEGREE = 0.006
_OVERHEAD_IN_FREE_COOLING = 0.04


@dataclass(frozen=True, slots=True)
class Climate:
    """Outdoor temperature as a wave that starts at its mean, rising."""

    mean_c: Celsius = 20.0
    amplitude_c: Celsius = 5.0
    period_h: float = 24.0

    def outdoor_c(self, time_s: Seconds) -> Celsius:
        return self.mean_c + self.amplitude_c * math.sin(math.tau * time_s / (self.period_h * HOUR))


@dataclass(frozen=True, slots=True)
class Facility:
    """A site built for `rated_watts`: the sum of its machines' `peak_watts`."""

    climate: Climate
    rated_watts: Watts

    def overhead_watts(self, it_watts: Watts, time_s: Seconds) -> Watts:
        """Cooling and distribution. Linear in the load, so a mean load gives the mean overhead."""
        share = _OVERHEAD_AT_15_C + _OVERHEAD_PER_DEGREE * (self.climate.outdoor_c(time_s) - 15)
        standing = _STANDING_LOSS_OF_RATED * self.rated_watts
        return standing + it_watts * max(share, _OVERHEAD_IN_FREE_COOLING)

    def pue(self, it_watts: Watts, time_s: Seconds) -> float:
        return 1 + self.overhead_watts(it_watts, time_s) / it_watts
