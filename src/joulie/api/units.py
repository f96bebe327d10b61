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
        return clamp(watts, self.least, self.most)

    def times(self, count: int) -> "WattRange":
        return WattRange(self.least * count, self.most * count)


def clamp(value: float, low: float, high: float) -> float:
    return max(low, min(high, value))


def round_half_away(value: float) -> int:
    """Round 2.5 to 3. The built-in `round` gives 2, which would cost a performance node."""
    return int(math.copysign(math.floor(abs(value) + 0.5), value))
