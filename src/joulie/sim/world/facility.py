"""Models the weather and the power that cooling and distribution add. Every figure is assumed."""

import math
from dataclasses import dataclass

from joulie.api.units import HOUR, Celsius, Seconds, Watts

_STANDING_LOSS_OF_RATED = 0.03  # UPS, transformers and air handlers, whatever the load
_OVERHEAD_AT_15_C = 0.08
_OVERHEAD_PER_DEGREE = 0.006
_OVERHEAD_IN_FREE_COOLING = 0.04


@dataclass(frozen=True, slots=True)
class Climate:
    """The outdoor temperature, as a sine wave that starts at its mean, rising."""

    mean_c: Celsius = 20.0
    amplitude_c: Celsius = 5.0
    period_h: float = 24.0

    def outdoor_c(self, time_s: Seconds) -> Celsius:
        """Return the temperature at a time."""
        return self.mean_c + self.amplitude_c * math.sin(math.tau * time_s / (self.period_h * HOUR))


@dataclass(frozen=True, slots=True)
class FacilityModel:
    """A data centre built for `rated_watts`, which is the sum of its machines' `peak_watts`."""

    climate: Climate
    rated_watts: Watts

    def overhead_watts(self, it_watts: Watts, time_s: Seconds) -> Watts:
        """Return the power of cooling and distribution at an IT load and a time.

        It is linear in the load, so a mean load gives the mean overhead.
        """
        share = _OVERHEAD_AT_15_C + _OVERHEAD_PER_DEGREE * (self.climate.outdoor_c(time_s) - 15)
        standing = _STANDING_LOSS_OF_RATED * self.rated_watts
        return standing + it_watts * max(share, _OVERHEAD_IN_FREE_COOLING)

    def pue(self, it_watts: Watts, time_s: Seconds) -> float:
        """Return the power usage effectiveness: total power over IT power."""
        return 1 + self.overhead_watts(it_watts, time_s) / it_watts
