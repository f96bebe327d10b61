"""Placement by marginal energy: what a unit of a pod's work would cost on each node.

The extender ranks nodes by this cost, and the controller uses the same cost to choose which
nodes to promote and to wake, so the two pull the same way.
"""

import math
from collections.abc import Iterator
from itertools import islice
from typing import ClassVar

import numpy as np

from joulie.api.units import Watts
from joulie.control.columns import Amounts, Flags, Floats, Ints
from joulie.control.pods import PodInfo
from joulie.control.policy import Scorer, Scores
from joulie.control.settings import ScoreSettings
from joulie.control.state import ClusterState
from joulie.control.table import NodeTable

# kube-scheduler adds ten times the weight for each point. The favourite leads by five points, so
# by 500, and the default plugins spread by at most 350: 150 for resources and 200 for topology.
RECOMMENDED_WEIGHT = 10
SCORES_BY_RANK = (100.0, 50.0, 40.0, 30.0, 20.0, 10.0)

_LEAST_CORES = 0.1
# How much of a node's unfilled part is charged to a pod. Later pods will share the rest.
_EMPTINESS_CHARGED = 0.3
_COOLING_PER_DEGREE = 0.01
# Of the predicted slowdown, which is the worst pod's, the mean pod suffers about this much.
_USUAL_SHARE_OF_SLOWDOWN = 0.8
# The price of a pod's time is this where its class is `_PACE_MARGIN` inside its limit, and
# grows by a factor of e with each `_PACE_STEP`.
_TIME_PRICE_W = 100.0
_PACE_MARGIN = 0.01
_PACE_STEP = 0.015
_FOUND_WITHOUT_SORTING = 8


class MarginalCost:
    """The cost of pods on the nodes of a table, under the given limits and temperatures.

    It reads the table's pods anew each time, and must be replaced when anything else changes.
    """

    def __init__(
        self,
        table: NodeTable,
        slowdown: Floats,
        saving: Floats,
        may_sleep: Floats,
        air_c: Floats,
        max_slowdown: float,
    ) -> None:
        model = table.model
        self._table, self._max_slowdown = table, max_slowdown
        # Idle power is a cost only where an empty node would be switched off.
        standing_w = model.waking_w + may_sleep * model.idle_w
        self._terms = np.array(
            [
                *model.per_unit,
                model.core_w,
                model.gpu_w,
                standing_w,
                saving,
                1 / np.maximum(slowdown, 1e-9),
                _cooling(air_c),
                model.core_speed,
                model.gpu_speed,
            ]
        )
        # A limit slows the GPU work of a GPU node, and the CPU work of any other.
        slowed = 1 + _USUAL_SHARE_OF_SLOWDOWN * slowdown
        cpu_pace = model.core_speed / np.where(model.has_gpus, 1.0, slowed)
        gpu_pace = model.gpu_speed / np.where(model.has_gpus, slowed, 1.0)
        self._pace = np.concatenate([cpu_pace, gpu_pace])

    def time_prices(self) -> list[Watts]:
        """The watts that a standard and a performance pod's time are worth just now.

        Efficient hardware can be slow hardware. The price rises as the running pods of a class
        near their limit against mean hardware, which sends the next ones, small ones first, to
        fast nodes.
        """
        counts = self._table.pod_counts.reshape(2, -1)
        pods, paces = np.add.reduce(counts, axis=1), np.einsum("cn,n->c", counts, self._pace)
        prices = []
        for count, pace, limit in zip(
            pods.tolist(), paces.tolist(), (self._max_slowdown, 0.0), strict=True
        ):
            # One more pod at the mean speed, so that a class without pods has no growth.
            excess = (count + 1) / (pace + 1) - 1 - limit + _PACE_MARGIN
            prices.append(_TIME_PRICE_W * math.exp(min(excess / _PACE_STEP, 4.0)))
        return prices

    def of(self, pods: Floats, rows: Ints) -> Floats:
        """The watts at the speed of mean hardware, for pairs of a pod and a node.

        `pods` has a column of `pod_terms` for each row, or one for all of them.
        """
        terms, taken = self._terms.take(rows, axis=1), self._table.requested.take(rows, axis=1)
        requests, per_unit = pods[:3], terms[:3]
        core_w, gpu_w, standing_w, saving, per_slowdown, cooling, core_speed, gpu_speed = terms[3:]
        cores, gpus, tolerated, price_w = pods[0], pods[2], pods[3], pods[4]

        share = np.maximum.reduce(requests * per_unit)
        fill = np.minimum(1.0, np.maximum.reduce((requests + taken) * per_unit) + 1e-9)
        watts = cores * core_w + gpus * gpu_w
        watts += standing_w * share * (1 - _EMPTINESS_CHARGED + _EMPTINESS_CHARGED / fill)

        # A stricter pod lifts the node's limit, and its neighbours lose their saving.
        busy_w = taken[0] * core_w + taken[2] * gpu_w
        kept = np.minimum(1.0, tolerated * per_slowdown)
        watts += saving * (busy_w - (busy_w + watts) * kept)
        cost: Floats = (watts * cooling + price_w) / np.where(gpus > 0, gpu_speed, core_speed)
        return cost


def pod_terms(requests: Amounts, tolerated: float, price_w: Watts) -> tuple[float, ...]:
    """What `MarginalCost.of` needs of a pod that tolerates this slowdown."""
    cores, memory_gib, gpus = requests
    return max(cores, _LEAST_CORES), memory_gib, gpus, tolerated, price_w


def best_first(cost: Floats, last_resort: Flags | None) -> Iterator[int]:
    """The places in `cost` from the cheapest up, with those of last resort after all others."""
    if last_resort is None:
        yield from _cheapest_first(cost.copy())
    else:
        yield from _cheapest_first(np.where(last_resort, np.inf, cost))
        yield from _cheapest_first(np.where(last_resort, cost, np.inf))


class MarginalEnergyScorer(Scorer):
    """Ranks nodes by marginal energy. A pod without GPUs gets a GPU node only as a last resort."""

    neutral: ClassVar[float] = 20.0

    def __init__(self, state: ClusterState, settings: ScoreSettings) -> None:
        super().__init__(state, settings)
        self._cost: tuple[NodeTable, int, MarginalCost] | None = None

    def score(self, pod: PodInfo, rows: Ints, now: float) -> Scores:
        """Score by rank. There is one favourite, so the pod can be assumed to go there."""
        if not self.settings.adaptive.placement:
            return super().score(pod, rows, now)
        demand, cost = pod.demand, self._marginal_cost()
        tolerated = 0.0 if demand.performance else demand.max_slowdown
        terms = pod_terms(pod.requests, tolerated, cost.time_prices()[demand.performance])
        # Ties go by name, so that equal pods fill one node whatever order they are asked in.
        places = rows.argsort(kind="stable")
        rows = rows[places]
        last_resort = None if demand.gpus else self.state.table.model.has_gpus[rows]
        ranking = best_first(cost.of(np.array(terms)[:, None], rows), last_resort)
        best = list(islice(ranking, len(SCORES_BY_RANK)))
        scores = np.zeros(len(rows))
        scores[places[best]] = SCORES_BY_RANK[: len(best)]
        return Scores(scores)

    def _marginal_cost(self) -> MarginalCost:
        table = self.state.table
        twins, limit = table.twins, self.settings.adaptive.max_slowdown
        if self._cost is None or self._cost[:2] != (table, twins.version):
            columns = twins.slowdown, twins.saving, twins.may_sleep, twins.air_c
            self._cost = table, twins.version, MarginalCost(table, *columns, limit)
        return self._cost[2]


def _cheapest_first(cost: Floats) -> Iterator[int]:
    """Most callers stop after a few, so the rest is sorted only if asked for. Spoils `cost`."""
    for _ in range(min(_FOUND_WITHOUT_SORTING, len(cost))):
        place = int(cost.argmin())
        if cost[place] == np.inf:
            return
        cost[place] = np.inf
        yield place
    places = (cost < np.inf).nonzero()[0]
    yield from places[cost[places].argsort(kind="stable")].tolist()


def _cooling(air_c: Floats) -> Floats:
    """A factor on the watts, where a node whose air is unknown counts as the warmest."""
    warmest = np.fmax.reduce(air_c)
    if math.isnan(warmest):
        return np.ones(len(air_c))
    factor: Floats = np.exp(_COOLING_PER_DEGREE * (np.fmin(air_c, warmest) - warmest))
    return factor
