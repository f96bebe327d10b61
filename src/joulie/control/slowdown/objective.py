"""Watches a latency objective, and holds a workload at full speed once that is at risk."""

import math
from collections.abc import Sequence

from joulie.api.times import parse_duration
from joulie.api.units import Seconds
from joulie.api.workload_policies import Objective
from joulie.control.slowdown.signal import ScrapeInterval, SignalRates

# Shares of what the objective allows.
_AT_RISK, _NEAR = 0.9, 0.75
_ENOUGH_REQUESTS = 20  # for one interval to count by itself
# These three are in windows.
_FIRST_HOLD, _LONGEST_HOLD, _FORGIVEN_AFTER = 4, 360, 30


class ObjectiveGuard:
    """The hold doubles each time that a limit puts the objective at risk again soon."""

    def __init__(self, objective: Objective | None, window: Seconds, held_until: float) -> None:
        self.held_until = held_until
        self.is_near = False
        self._objective, self._window = objective, window
        self._threshold = parse_duration(objective.threshold) if objective else math.inf
        self._hold = _FIRST_HOLD

    def can_judge(self, rates: SignalRates) -> bool:
        """Whether the signal has the bucket that the objective needs."""
        return not (self._objective and self._objective.percentile and math.isnan(rates.within))

    def follow(self, recent: Sequence[ScrapeInterval], now: float, *, limited: bool) -> None:
        """Judge the latest interval, and the recent ones together."""
        if self._objective is None:
            return
        latest, used = recent[-1], self._used(SignalRates.total(each.total for each in recent))
        if latest.total.work * latest.seconds >= _ENOUGH_REQUESTS:
            used = max(used, self._used(latest.total))
        self.is_near = used > _NEAR
        if not used > _AT_RISK:
            return
        if limited:
            is_repeat = now < self.held_until + _FORGIVEN_AFTER * self._window
            self._hold = min(2 * self._hold, _LONGEST_HOLD) if is_repeat else _FIRST_HOLD
            self.held_until = now + self._hold * self._window
        elif self.held_until < now + self._window:
            self.held_until = now + _FIRST_HOLD * self._window

    def _used(self, rates: SignalRates) -> float:
        if self._objective and (percentile := self._objective.percentile):
            return (1 - rates.within / rates.work) / (1 - percentile / 100)
        return rates.latency / self._threshold
