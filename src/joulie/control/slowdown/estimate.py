"""What comparisons have shown of a workload's slowdown, and the clock that is safe by that."""

import math
from typing import NamedTuple, Self

from joulie.api.times import format_time
from joulie.api.workload_policies import MeasuredSlowdown

_SIGMAS = 2.0  # every decision is taken this many standard deviations on the safe side
_SURPRISE_SIGMAS = 3.0
_DRIFT = 0.002  # by which a loss is taken to wander from one comparison to the next
# When an estimate is carried to another clock or load, this share of the change is in doubt.
_DOUBT = 0.3
# A queue's loss grows ever faster, so the next step may cost this many times the mean so far.
_QUEUE_STEEPENING = 1.5


def cut_of(clock_pct: float) -> float:
    """The cut of a clock ceiling."""
    return math.log(100 / clock_pct)


def clock_pct_of(cut: float) -> float:
    """The lowest ceiling, in steps of half a percent, whose cut is no more than this."""
    return min(100.0, math.ceil(200 * math.exp(-cut) - 1e-9) / 2)


class SlowdownEstimate(NamedTuple):
    """The loss under one cut, with its variance, and the mean latency at which it holds."""

    cut: float
    loss: float
    variance: float
    latency: float = math.nan  # NaN where no requests queue
    comparisons: int = 1

    @classmethod
    def of(cls, stored: MeasuredSlowdown) -> Self:
        """Read back what a status holds."""
        ratio = max(0.5, 1 + stored.slowdown_pct / 100)
        deviation = max(_DRIFT, stored.uncertainty_pct / 100 / ratio / _SIGMAS)
        cut, latency = cut_of(stored.clock_ceiling_pct), stored.latency_seconds or math.nan
        return cls(cut, math.log(ratio), deviation**2, latency, stored.comparisons)

    def stored(self, measured_at: float, capped: bool) -> MeasuredSlowdown:
        """The estimate as a status holds it."""
        return MeasuredSlowdown(
            slowdown_pct=round(100 * math.expm1(self.loss), 2),
            uncertainty_pct=round(100 * math.exp(self.loss) * self.margin, 2),
            clock_ceiling_pct=clock_pct_of(self.cut),
            comparisons=self.comparisons,
            measured_at=format_time(measured_at),
            latency_seconds=float(f"{self.latency:.4g}") if self.latency > 0 else None,
            under_cap=capped,
        )

    @property
    def margin(self) -> float:
        """How far the true loss may be from the estimate."""
        return _SIGMAS * math.sqrt(self.variance)

    def updated(self, new: "SlowdownEstimate") -> "SlowdownEstimate":
        """This estimate and a later comparison together, at the cut and latency of the later."""
        loss, variance = self._carried_to(new)
        variance += (_DOUBT * (new.cut - self.cut)) ** 2 + _DRIFT**2
        new, gap = new._replace(comparisons=self.comparisons + 1), new.loss - loss
        if gap**2 > _SURPRISE_SIGMAS**2 * (variance + new.variance):
            # The work has changed. Bad news is believed at once, and good news once it is repeated.
            return new if gap > 0 else new._replace(loss=loss, variance=(gap / _SIGMAS) ** 2)
        weight = variance / (variance + new.variance)
        return new._replace(loss=loss + weight * gap, variance=(1 - weight) * variance)

    def agrees_with(self, new: "SlowdownEstimate") -> bool:
        """Whether a comparison shows no more loss than this estimate expects of it."""
        loss, variance = self._carried_to(new)
        return new.loss - loss <= _SIGMAS * math.sqrt(variance + new.variance)

    def deepest_cut(self, allowed: float, latency: float, steepest: float) -> float:
        """The deepest cut whose loss is within `allowed` even at worst, at the present latency.

        A shallower cut than the measured one costs at most its share of the loss. A deeper one
        adds at most `steepest` times what it takes off the clock, or more where requests queue.
        """
        worst = max(0.0, self.loss + self.margin) * self._growth(latency)
        if worst > allowed:
            return self.cut * allowed / worst
        of_queue = _QUEUE_STEEPENING * worst / self.cut if self.latency > 0 else 0.0
        return self.cut + (allowed - worst) / max(steepest, of_queue)

    def rules_out(self, cut: float, allowed: float) -> bool:
        """Whether the loss under that cut is over `allowed` even at best."""
        return (self.loss - self.margin) * cut / self.cut > allowed

    def _carried_to(self, new: "SlowdownEstimate") -> tuple[float, float]:
        """The loss and its variance at another cut and latency, if it is in proportion to both."""
        by_load = new.latency / self.latency if self.latency > 0 and new.latency > 0 else 1.0
        scale = new.cut / self.cut * by_load
        loss = self.loss * scale
        return loss, self.variance * scale**2 + (_DOUBT * loss * (by_load - 1)) ** 2

    def _growth(self, latency: float) -> float:
        """A queue multiplies a loss as it does the latency. A fall is not counted on unseen."""
        return latency / self.latency if latency > self.latency else 1.0
