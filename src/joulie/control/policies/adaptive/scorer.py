"""The extender's half of the adaptive policy: replicas apart first, and then the least energy."""

import math
from typing import ClassVar

import numpy as np

from joulie.api.taints import STANDBY_RANK
from joulie.control.columns import Flags, Floats, Ints
from joulie.control.pods import PodInfo
from joulie.control.policies.adaptive.placement import MarginalCost, pod_terms
from joulie.control.policy import Scorer, Scores
from joulie.control.scheduling.replicas import ReplicaCounts
from joulie.control.settings import ScoreSettings
from joulie.control.state import ClusterState

# kube-scheduler adds ten times the weight for each point. The favourite leads by five points, so
# by 500, and the default plugins spread by at most 350: 150 for resources and 200 for topology.
RECOMMENDED_WEIGHT = 10
SCORES_BY_RANK = np.array([100.0, 50.0, 40.0, 30.0, 20.0, 10.0])

_FULL_SORT_UP_TO = 128  # with more nodes, it is faster to pick out the cheapest before sorting


class MarginalEnergyScorer(Scorer):
    """Ranks by marginal energy the open nodes that have the fewest of a pod's replicas near them.

    A pod without GPUs gets a GPU node only as a last resort.
    """

    neutral: ClassVar[float] = 20.0
    reads_power: ClassVar[bool] = False

    def __init__(self, state: ClusterState, settings: ScoreSettings) -> None:
        super().__init__(state, settings)
        self._cost: MarginalCost | None = None
        self._twins_version = -1

    @property
    def overrules(self) -> bool:
        """Whether it scores at all."""
        return self.settings.adaptive.placement

    @property
    def promotes_on_demand(self) -> bool:
        """Whether the pool follows the demand."""
        return self.settings.adaptive.pool

    def filter(self, pod: PodInfo, rows: Ints) -> Flags:
        """A performance replica gets an eco node rather than be stacked. The limit then goes."""
        passed = super().filter(pod, rows)
        if pod.replica_of and self.promotes_on_demand and 0 < np.count_nonzero(passed) < len(rows):
            crowding = self._crowding(pod, rows)
            passed |= crowding < crowding[passed].min()
        return passed

    def score(self, pod: PodInfo, rows: Ints, now: float) -> Scores:
        """Score by rank. There is one favourite, so the pod can be assumed to go there."""
        if not self.settings.adaptive.placement:
            return super().score(pod, rows, now)
        demand, cost = pod.demand, self._marginal_cost()
        tolerated = 0.0 if demand.performance else demand.max_slowdown
        price_w = cost.time_price(performance=demand.performance)
        costs = cost.of(pod_terms(pod.requests, tolerated, price_w), rows)
        if self.settings.adaptive.standby or self.settings.adaptive.consolidation.enabled:
            _keep_least(costs, self.state.table.rank[rows] == STANDBY_RANK)
        if pod.replica_of:
            _keep_least(costs, self._crowding(pod, rows))
        best, scores = _rank(costs, rows, len(SCORES_BY_RANK)), np.zeros(len(rows))
        best = best[costs[best] < math.inf]
        scores[best] = SCORES_BY_RANK[: len(best)]
        return Scores(scores)

    def _crowding(self, pod: PodInfo, rows: Ints) -> Floats:
        """The pod's replicas near each row, weighted as in kube-scheduler's PodTopologySpread."""
        if not (pod.replica_of and pod.replica_of in self.state.pods.by_replica_group):
            return np.zeros(len(rows))
        return ReplicaCounts(self.state, pod.replica_of).crowding(rows)

    def _marginal_cost(self) -> MarginalCost:
        table = self.state.table
        if self._cost is None or self._cost.table is not table:
            self._cost = MarginalCost(self.state, self.settings.adaptive)
            self._twins_version = -1
        if self._twins_version != (version := table.twins.version + table.pinned_version):
            self._twins_version = version
            self._cost.update(table.twins.conditions)
        return self._cost


def _keep_least(costs: Floats, objection: Floats | Flags) -> None:
    """Of the rows that are still of finite cost, keep only those with the least objection."""
    if (eligible := objection[costs < math.inf]).size:
        costs[objection > eligible.min()] = math.inf


def _rank(costs: Floats, rows: Ints, count: int) -> Ints:
    """The positions of the `count` lowest costs, lowest first.

    Ties go by name, so that equal pods fill one node whatever order they are asked in.
    """
    if len(costs) <= _FULL_SORT_UP_TO:
        return np.lexsort((rows, costs))[:count]
    near = (costs <= np.partition(costs, count - 1)[count - 1]).nonzero()[0]
    best: Ints = near[np.lexsort((rows[near], costs[near]))[:count]]
    return best
