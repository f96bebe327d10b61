"""A mean over seeds, with Student's 95 % interval."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Estimate:
    samples: tuple[float, ...]
    mean: float
    margin: float | None  # half the interval's width; one sample gives none


def estimate(samples: Sequence[float]) -> Estimate:
    margin = None
    if len(samples) > 1:
        error = statistics.stdev(samples) / math.sqrt(len(samples))
        margin = _t_95(len(samples) - 1) * error
    return Estimate(tuple(samples), statistics.fmean(samples), margin)


def _t_95(freedom: int) -> float:
    """With t = sqrt(n) tan(a), the density is cos(a)^(n-1): smooth, bounded and easily summed."""
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))
