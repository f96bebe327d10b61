"""Measures a slowdown by comparing a workload under its limit with itself at full speed."""

import math
from collections.abc import Callable, Collection, Sequence
from statistics import fmean
from typing import NamedTuple, TypeAlias

from joulie.api.units import Seconds
from joulie.control.slowdown.estimate import SlowdownEstimate
from joulie.control.slowdown.signal import FEWEST_INTERVALS, SETTLING, ScrapeInterval, SignalRates

_LEAST_DEVIATION = 0.002
_Windows: TypeAlias = list[list[SignalRates]]


class _Dip(NamedTuple):
    """How far the logarithm of a figure is lower in the probe than around it."""

    depth: float
    variance: float


class ProbeComparison:
    """Three windows: under the limit, a probe without it, and under the limit again.

    The `reference` replicas keep the limit throughout. They meet the same changes of load as the
    others, so those cancel out. Without any, only a steady drift does. If the intervals `before`
    are given, the probe begins at once.
    """

    def __init__(
        self,
        reference: frozenset[str],
        window: Seconds,
        now: float,
        before: Sequence[ScrapeInterval] = (),
    ) -> None:
        self.reference = reference
        self._window, self._began_at = window, now
        self._windows: list[list[ScrapeInterval]] = [list(before), []] if before else [[]]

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
        if interval.began_at < self._began_at + SETTLING * self._window:
            return
        (own := self._windows[-1]).append(interval)
        if len(own) >= FEWEST_INTERVALS and now - self._began_at >= 0.9 * self._window:
            self._windows.append([])
            self._began_at = now

    def result(self, cut: float, *, queues: bool) -> SlowdownEstimate | None:
        """The loss that it shows; `None` if too few of the pods worked throughout."""
        pods = set.intersection(*(set(each.by_pod) for own in self._windows for each in own))
        if not queues:
            # A job ends with its slowest pod.
            each_pod = filter(None, (self._rates([key]) for key in sorted(pods)))
            worst = max((_dip(own, _time_taken) for own in each_pod), default=None)
            return SlowdownEstimate(cut, *worst) if worst else None
        if not (own := self._rates(sorted(pods - self.reference))):
            return None
        if not self.reference:
            loss, variance = _dip(own, _time_taken)
            # At another load, the latency differs for that reason too.
            variance += _dip(own, lambda each: each.work).depth ** 2
        elif others := self._rates(sorted(pods & self.reference)):
            pairs = (zip(*both, strict=True) for both in zip(own, others, strict=True))
            loss, variance = _dip([[_against(*pair) for pair in w] for w in pairs], _time_taken)
        else:
            return None
        limited = SignalRates.total(each.total for each in (*self._windows[0], *self._windows[2]))
        return SlowdownEstimate(cut, loss, variance, limited.latency)

    def _rates(self, pods: Collection[str]) -> _Windows | None:
        """What those pods did together in each interval; `None` if they ever did nothing."""
        if not pods:
            return None
        windows = [
            [SignalRates.total(each.by_pod[key] for key in pods) for each in window]
            for window in self._windows[:3]
        ]
        return windows if all(each.has_grown for own in windows for each in own) else None


def _time_taken(rates: SignalRates) -> float:
    return 1 / rates.work if math.isnan(rates.seconds) else rates.latency


def _against(own: SignalRates, reference: SignalRates) -> SignalRates:
    """Rates whose latency is the ratio of the two, corrected for their shares of the requests.

    A load balancer may send more to the faster replicas, which would hide their lead.
    """
    return SignalRates(own.work / reference.work, own.latency / reference.latency, math.nan)


def _dip(windows: _Windows, figure: Callable[[SignalRates], float]) -> _Dip:
    before, probe, after = logs = [[math.log(figure(each)) for each in own] for own in windows]
    first, middle, last = means = [fmean(own) for own in logs]
    squares = sum((x - mean) ** 2 for own, mean in zip(logs, means, strict=True) for x in own)
    # Three means were fitted, and two more are taken off for the tails of Student's t.
    noise = squares / (sum(map(len, logs)) - 5)
    variance = noise * (1 / len(probe) + (1 / len(before) + 1 / len(after)) / 4)
    # What changed between the outer windows may have done so just before or just after the probe.
    variance = max(variance, (last - first) ** 2 / 4, _LEAST_DEVIATION**2)
    return _Dip((first + last) / 2 - middle, variance)
