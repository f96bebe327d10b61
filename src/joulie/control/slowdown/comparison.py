"""Measures a slowdown by comparing a workload under its limit with itself at full speed."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from statistics import fmean
from typing import NamedTuple

from joulie.api.units import Seconds
from joulie.control.readings import SignalSample
from joulie.control.slowdown.estimate import SlowdownEstimate

_FEWEST_INTERVALS = 3  # in each of the three windows, so that their scatter shows the noise
_SETTLING_SHARE = 1 / 8  # of a window: the time for a new limit to reach the cards and the queues
_LEAST_DEVIATION = 0.002


class Rates(NamedTuple):
    """How fast a signal's counters grew, each by the second."""

    work: float  # steps or requests
    seconds: float  # of latency; NaN for a progress counter
    within: float  # requests within the objective's threshold; NaN if that is not counted

    @classmethod
    def total(cls, rates: Iterable["Rates"]) -> "Rates":
        """The sum of one or more."""
        return cls(*map(sum, zip(*rates, strict=True)))

    @property
    def latency(self) -> Seconds:
        """The mean latency, which buckets are too coarse to give."""
        return self.seconds / self.work if self.work else math.nan


class ScrapeInterval(NamedTuple):
    """What each pod did from one scrape to a later one."""

    began_at: float
    seconds: Seconds
    by_pod: Mapping[str, Rates]
    total: Rates


class Scrapes:
    """Turns the counters of a workload's pods into intervals, as soon as all have moved on."""

    def __init__(self) -> None:
        self._last: Mapping[str, SignalSample] = {}
        self._read_at = 0.0

    def interval(self, samples: Mapping[str, SignalSample], now: float) -> ScrapeInterval | None:
        """Take in a reading. A pod whose counters have been reset is left out for once."""
        last, by_pod, began_at, restarted = self._last, {}, now, False
        for key, new in samples.items():
            if (old := last.get(key)) is None:
                continue
            if (took := new.scraped_at - old.scraped_at) == 0:
                return None
            work, seconds = new.work - old.work, new.seconds - old.seconds
            if took < 0 or work < 0 or seconds < 0:
                restarted = True
                continue
            by_pod[key] = Rates(work / took, seconds / took, (new.within - old.within) / took)
            began_at = min(began_at, self._read_at - old.age)
        total = Rates.total(by_pod.values()) if by_pod else None
        if total and not (total.work or restarted) and len(by_pod) == len(samples):
            return None
        took, self._last, self._read_at = now - self._read_at, samples, now
        return ScrapeInterval(began_at, took, by_pod, total) if total and total.work else None


class ProbeComparison:
    """Three windows: under the limit, a probe without it, and under the limit again.

    The `reference` replicas keep the limit throughout. They meet the same changes of load as the
    others, so those cancel out. Without any, only a steady drift does.
    """

    def __init__(self, reference: Set[str], window: Seconds, now: float) -> None:
        self.reference = reference
        self._window, self._began_at = window, now
        self._windows: list[list[ScrapeInterval]] = [[]]

    @property
    def is_probing(self) -> bool:
        """Whether all pods but the reference should run at full speed now."""
        return len(self._windows) == 2

    @property
    def is_over(self) -> bool:
        """Whether all three windows are full."""
        return len(self._windows) > 3

    def add(self, interval: ScrapeInterval, now: float) -> None:
        """Take in an interval, and begin the next window if that fills this one."""
        if interval.began_at < self._began_at + _SETTLING_SHARE * self._window:
            return
        (own := self._windows[-1]).append(interval)
        if len(own) >= _FEWEST_INTERVALS and now - self._began_at >= 0.9 * self._window:
            self._windows.append([])
            self._began_at = now

    def result(self, cut: float, *, queues: bool) -> SlowdownEstimate | None:
        """The loss that it shows; `None` if too few of the pods worked throughout."""
        windows = self._windows[:3]
        pods = set.intersection(*(set(each.by_pod) for own in windows for each in own))
        probed, reference = pods - self.reference, pods & self.reference
        if not probed or (self.reference and not reference):
            return None
        own = [[_total(each, probed) for each in window] for window in windows]
        others = [[_total(each, reference or probed) for each in window] for window in windows]
        if not all(r.work > 0 and r.seconds != 0 for w in (*own, *others) for r in w):
            return None
        limited = Rates.total([*own[0], *own[2]])
        if reference:
            # A load balancer may send more to the faster replicas, which would hide their lead.
            times = [
                [
                    math.log(a.latency / b.latency * b.work / a.work)
                    for a, b in zip(x, y, strict=True)
                ]
                for x, y in zip(own, others, strict=True)
            ]
        elif math.isnan(limited.seconds):
            times = [[-math.log(each.work) for each in window] for window in own]
        else:
            times = [[math.log(each.latency) for each in window] for window in own]
        loss, variance = _dip(*times)
        if queues and not reference:  # at another load, the latency differs for that reason too
            variance += _dip(*([math.log(each.work) for each in w] for w in own))[0] ** 2
        latency = Rates.total(each.total for each in (*windows[0], *windows[2])).latency
        return SlowdownEstimate(cut, loss, variance, latency if queues else math.nan)


def _total(interval: ScrapeInterval, pods: Iterable[str]) -> Rates:
    return Rates.total(interval.by_pod[key] for key in sorted(pods))


def _dip(
    before: Sequence[float], probe: Sequence[float], after: Sequence[float]
) -> tuple[float, float]:
    """How far the middle window is below the outer two, and the variance of that."""
    windows = before, probe, after
    first, middle, last = means = [fmean(window) for window in windows]
    squares = sum((x - mean) ** 2 for w, mean in zip(windows, means, strict=True) for x in w)
    # Three means were fitted, and two more are taken off for the tails of Student's t.
    noise = squares / (sum(map(len, windows)) - 5)
    variance = noise * (1 / len(probe) + (1 / len(before) + 1 / len(after)) / 4)
    # What changed between the outer windows may have done so just before or just after the probe.
    return (first + last) / 2 - middle, max(variance, (last - first) ** 2 / 4, _LEAST_DEVIATION**2)
