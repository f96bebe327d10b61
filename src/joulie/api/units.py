"""Units and small arithmetic. Drivers convert to these once; `None` or NaN means unknown."""

import math
from dataclasses import dataclass
from typing import TypeAlias

Watts: TypeAlias = float
Joules: TypeAlias = float
Seconds: TypeAlias = float
Celsius: TypeAlias = float
Percent: TypeAlias = float

GIB = 2**30
HOUR = 3600.0
DAY = 86400.0


@dataclass(frozen=True, slots=True)
class WattRange:
    """The power limits that a device accepts."""

    least: Watts
    most: Watts

    def clamp(self, watts: Watts) -> Watts:
        """The accepted limit that is nearest to these watts."""
        return clamp(watts, self.least, self.most)

    def times(self, count: int) -> "WattRange":
        """The range of so many such devices together."""
        return WattRange(self.least * count, self.most * count)


def clamp(value: float, low: float, high: float) -> float:
    """Bring a value within `low` and `high`. If the two cross, `low` wins."""
    return max(low, min(high, value))


def round_half_away(value: float) -> int:
    """Round to a whole number, with halves away from zero.

    The built-in `round` makes 2 of 2.5, which would cost a performance node.
    """
    return int(math.copysign(math.floor(abs(value) + 0.5), value))
