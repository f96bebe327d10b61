"""What a workload's pods have done lately, from the counters of their signal."""

import math
from collections import deque
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import NamedTuple, TypeAlias

from joulie.api.units import Seconds
from joulie.control.readings import SignalSample

Samples: TypeAlias = Mapping[str, SignalSample]  # by pod

FEWEST_INTERVALS = 3  # for their scatter to show the noise
# These two are shares of a window.
SETTLING = 1 / 8  # for a new limit to reach the cards and the queues
_PATIENCE = 0.24  # with a pod that has not been scraped again while others have
_LATENCY_JUMP = 1.15  # of one interval over the recent mean, beyond which it is not noise


class SignalRates(NamedTuple):
    """How fast a signal's counters grew, each by the second."""

    work: float  # steps or requests
    seconds: float  # of latency; NaN for a progress counter
    within: float  # requests within the objective's threshold; NaN if that is not counted

    @classmethod
    def total(cls, rates: Iterable["SignalRates"]) -> "SignalRates":
        """The sum of one or more."""
        return cls(*map(sum, zip(*rates, strict=True)))

    @property
    def latency(self) -> Seconds:
        """The mean latency, which buckets are too coarse to give."""
        return self.seconds / self.work if self.work else math.nan

    @property
    def has_grown(self) -> bool:
        """Whether work was done, and took some time where that is counted."""
        return 0 < self.work < math.inf and self.seconds not in (0, math.inf)


class ScrapeInterval(NamedTuple):
    """What each pod did from one scrape to a later one."""

    began_at: float
    seconds: Seconds
    by_pod: Mapping[str, SignalRates]
    total: SignalRates

    @property
    def pace(self) -> float:
        """The work of a pod in a second."""
        return self.total.work / len(self.by_pod)


class SignalHistory:
    """Turns one workload's counters into intervals, and keeps the last few."""

    def __init__(self, window: Seconds) -> None:
        self.recent: deque[ScrapeInterval] = deque(maxlen=FEWEST_INTERVALS + 1)
        self.heard_at = -math.inf  # when the last interval was closed
        self._window = window
        self._last: Samples = {}
        self._read_at = 0.0

    @property
    def latency(self) -> Seconds:
        """The recent mean, unless the latest interval is far above it; NaN if there is none."""
        if not (recent := self.recent):
            return math.nan
        mean = SignalRates.total(each.total for each in recent).latency
        return max(mean, recent[-1].total.latency / _LATENCY_JUMP)

    @property
    def pace(self) -> float:
        """The mean of the last intervals, of which there must be one."""
        return fmean(each.pace for each in list(self.recent)[-FEWEST_INTERVALS:])

    def is_fresh(self, now: float) -> bool:
        """Whether the counters have grown within the last window."""
        return 0 <= now - self.heard_at < self._window

    def since(self, changed_at: float) -> list[ScrapeInterval]:
        """The last intervals, if there are enough of them since a new limit has settled."""
        latest = list(self.recent)[-FEWEST_INTERVALS:]
        settled_at = changed_at + SETTLING * self._window
        is_enough = len(latest) == FEWEST_INTERVALS and latest[0].began_at >= settled_at
        return latest if is_enough else []

    def add(self, samples: Samples, now: float) -> ScrapeInterval | None:
        """Take in a reading, and return the interval that it closes, if any."""
        if not self.is_fresh(now):
            self.recent.clear()
        fresh = {key: each for key, each in samples.items() if each.age < self._window}
        if interval := self._closed_by(fresh, now):
            self.recent.append(interval)
            self.heard_at = now
        return interval

    def _closed_by(self, samples: Samples, now: float) -> ScrapeInterval | None:
        """A pod whose counters have been reset is left out for once."""
        by_pod, began_at, lagging = {}, now, 0
        for key, new in samples.items():
            if (old := self._last.get(key)) is None:
                continue
            took = new.scraped_at - old.scraped_at
            work, seconds = new.work - old.work, new.seconds - old.seconds
            lagging += took == 0
            if took > 0 and work >= 0 and not seconds < 0:
                by_pod[key] = SignalRates(
                    work / took, seconds / took, (new.within - old.within) / took
                )
                began_at = min(began_at, self._read_at - old.age)
        took, total = now - self._read_at, SignalRates.total(by_pod.values()) if by_pod else None
        if lagging and (took < _PATIENCE * self._window or not by_pod):
            return None
        if total and not total.work and len(by_pod) == len(samples):
            return None  # the interval goes on until some work is done
        self._last, self._read_at = samples, now
        return ScrapeInterval(began_at, took, by_pod, total) if total and total.has_grown else None
