"""Exponential back-off, for every loop that retries."""

import math
from dataclasses import dataclass

from joulie.api.units import Seconds


@dataclass(slots=True)
class Backoff:
    """The pause between attempts, which doubles with each failure up to `longest`."""

    first: Seconds
    longest: Seconds = math.inf
    pause: Seconds = 0.0  # after the latest failure; 0 if the latest attempt succeeded

    def failed(self) -> Seconds:
        """Count a failure, and return how long to wait before the next attempt."""
        self.pause = min(2 * self.pause or self.first, self.longest)
        return self.pause

    def reset(self) -> None:
        """Count a success, so that the next failure gets the shortest pause again."""
        self.pause = 0.0
