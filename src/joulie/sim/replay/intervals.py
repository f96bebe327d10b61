"""Estimates a mean over seeds, with Student's 95 % confidence interval."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    """The mean of some samples, with its 95 % confidence interval."""

    samples: tuple[float, ...]
    mean: float
    margin: float | None  # half the interval's width; one sample gives none


def estimate(samples: Sequence[float]) -> Estimate:
    """Return the mean of the samples and its confidence interval."""
    margin = None
    if len(samples) > 1:
        from scipy.special import stdtrit  # the quantiles of Student's t

        error = statistics.stdev(samples) / math.sqrt(len(samples))
        margin = float(stdtrit(len(samples) - 1, 0.975)) * error
    return Estimate(tuple(samples), statistics.fmean(samples), margin)
