"""Models a processor's temperature as a first-order lag behind its power. Figures are assumed."""

import math
from dataclasses import dataclass, field
from functools import cached_property

from joulie.api.units import Celsius, Seconds, Watts
from joulie.sim.world.overrides import Cooling, stated_or

USUAL_INLET_C = 24.0
_RISE_AT_RATED_C = 52.0


@dataclass(frozen=True)
class Cooler:
    """A heat sink sized for its processor's rating."""

    rated_watts: Watts
    inlet_c: Celsius = USUAL_INLET_C
    cooling: Cooling = field(default_factory=Cooling)

    @cached_property
    def most_watts(self) -> Watts:
        """The most power that thermal throttling allows once it has settled. It acts as a cap."""
        if self.cooling.throttle_c is None or not self.rated_watts:
            return math.inf
        start, full = self.cooling.throttle_c
        return self.rated_watts * max(0.0, full - self._air_c) / (full - start + self._rise_c)

    def is_hot(self, temperatures: list[Celsius]) -> bool:
        """Return whether any of the temperatures is high enough to throttle."""
        thresholds = self.cooling.throttle_c
        return thresholds is not None and any(each >= thresholds[0] for each in temperatures)

    def settled_c(self, watts: Watts) -> Celsius:
        """Return the temperature that a constant power leads to."""
        return self._air_c + self._rise_c * watts / self.rated_watts

    def after(
        self, elapsed_s: Seconds, start_c: list[Celsius], watts: list[Watts]
    ) -> list[Celsius]:
        """Return each processor's temperature after a time at constant power.

        The solution is exact, so two short steps equal one long step.
        """
        lag_s = self.cooling.time_constant_s
        kept = math.exp(-elapsed_s / lag_s) if lag_s else 0.0
        return [
            kept * start + (1 - kept) * self.settled_c(power)
            for start, power in zip(start_c, watts, strict=True)
        ]

    @cached_property
    def _air_c(self) -> Celsius:
        return stated_or(self.cooling.ambient_c, self.inlet_c)

    @cached_property
    def _rise_c(self) -> Celsius:
        per_degree = self.cooling.watts_per_degree
        return self.rated_watts / per_degree if per_degree else _RISE_AT_RATED_C
