"""The watts of pods that were placed too recently for telemetry to show them.

A measurement is minutes behind the scheduler, so without these every pod of a burst would find
the same node the emptiest.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from joulie.api.pods import Demand
from joulie.api.units import Seconds, Watts
from joulie.control.columns import Floats, Ints
from joulie.control.marginal import Rating, marginal_watts
from joulie.control.placement import FleetView, Scores
from joulie.control.settings import ScoreSettings

# Among more equals than this no node stands out, and each one's share would be negligible.
_WIDEST_TIE = 100


@dataclass(frozen=True, slots=True)
class Arrival:
    demand: Demand
    started_at: float


@dataclass(frozen=True, slots=True)
class Forecast:
    """Where a pod will probably go, as the watts that each of those nodes can expect."""

    rows: Ints
    watts: Floats


def unseen_share(started_at: float, measured_at: float, window: Seconds) -> float:
    """The part of a pod's draw that is missing from a mean over the window up to `measured_at`."""
    return min(1.0, max(0.0, 1 - (measured_at - started_at) / window))


def unseen_watts(
    arrivals: Iterable[Arrival],
    node: Rating,
    measured_at: float,
    window: Seconds,
    settings: ScoreSettings,
) -> Watts:
    return sum(
        share * _watts_on(node, arrival.demand, settings)
        for arrival in arrivals
        if (share := unseen_share(arrival.started_at, measured_at, window))
    )


def forecast(
    view: FleetView, rows: Ints, pod: Demand, scores: Scores, settings: ScoreSettings
) -> Forecast | None:
    """kube-scheduler does not say which node it picks, so our favourites share the pod."""
    priorities = scores.priorities
    favourites = rows[priorities == priorities.max(initial=0)]
    if not 0 < len(favourites) <= _WIDEST_TIE:
        return None
    rated = view.cores[favourites], view.cpu_w[favourites], view.gpu_w[favourites]
    return Forecast(favourites, marginal_watts(pod, *rated, settings) / len(favourites))


@lru_cache(maxsize=4096)
def _watts_on(node: Rating, pod: Demand, settings: ScoreSettings) -> Watts:
    cores, cpu_w, gpu_w = np.array([[node.cores], [node.cpu_w], [node.gpu_w]])
    return float(marginal_watts(pod, cores, cpu_w, gpu_w, settings)[0])
