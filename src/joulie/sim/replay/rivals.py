"""Simple rivals, written against the same interfaces as Joulie's own policies."""

import math
from enum import Enum
from typing import ClassVar

import numpy as np

from joulie.control.budgets.planner import BudgetPlanner
from joulie.control.budgets.ratings import NodeLoad
from joulie.control.columns import CORES, Floats, Ints
from joulie.control.nodes import NodeInfo
from joulie.control.pods import PodInfo
from joulie.control.policies.adaptive.placement import MarginalCost
from joulie.control.policies.adaptive.scheduling import SchedulingSimulation
from joulie.control.policy import AwakeDemand, Decision, Policy, Scorer, Scores
from joulie.control.power_model import USUAL_CPU_LOAD, even_steps
from joulie.control.readings import PowerReadings, Readings
from joulie.control.settings import PlanSettings, ScoreSettings
from joulie.control.state import ClusterState, PodChange

_CURVE_POINTS = 11


class _RivalReason(Enum):
    """Why a node has its class under a rival."""

    NoEcoNodes = "This policy keeps every node at full power."


class Uncapped(Policy):
    """Keeps every node at full power. A replay's nodes never change, so neither does its pool."""

    def __init__(self, state: ClusterState, settings: PlanSettings) -> None:
        super().__init__(state, settings)
        self._pool = dict.fromkeys(state.table.names, _RivalReason.NoEcoNodes)

    def decide(self, readings: Readings, now: float) -> Decision:
        """Put every node in the performance pool."""
        return Decision(self._pool, _RivalReason.NoEcoNodes, stable_until=math.inf)


class IdleTimeout(Uncapped):
    """Sleep alone: no classes, limits, scores or spare room.

    It shares the adaptive policy's safeguards, and its choice of the node to wake for a pod.
    """

    sleeps: ClassVar[bool] = True

    def __init__(self, state: ClusterState, settings: PlanSettings) -> None:
        super().__init__(state, settings)
        self._simulation = SchedulingSimulation(state)

    def needs_replan(self, change: PodChange) -> bool:
        """Whether a pod has found no node."""
        return change.new is not None and change.new.unschedulable

    def decide(self, readings: Readings, now: float) -> Decision:
        """Keep awake only the nodes that pending pods need."""
        decision, table = super().decide(readings, now), self.state.table
        decision.awake = AwakeDemand(frozenset(), {})
        if self.state.pods.pending:
            cost = MarginalCost(self.state, self.settings.adaptive)
            cost.update(np.array([*np.zeros((3, len(table.names))), table.may_sleep]))
            _, needed = self._simulation.run(cost, self._pool, now)
            decision.awake, decision.stable_until = AwakeDemand(frozenset(), needed.pending), now
        return decision


class LeastWatts(Scorer):
    """Sends each pod where the power curves predict the least increase, as WAO does."""

    def __init__(self, state: ClusterState, settings: ScoreSettings) -> None:
        super().__init__(state, settings)
        models, loads = [info.traits.model for info in state.table.nodes], even_steps(_CURVE_POINTS)
        curves = {model: list(map(model.cpu_watts, loads.tolist())) for model in set(models)}
        self._curves = np.array([curves[model] for model in models])

    def score(self, pod: PodInfo, rows: Ints, now: float) -> Scores:
        """Give full marks to the nodes where the pod adds the fewest watts, and none to others."""
        table, demand = self.state.table, pod.demand
        cores = table.requested[CORES, rows]
        added = self._cpu_watts(rows, cores + demand.cores) - self._cpu_watts(rows, cores)
        added += demand.gpus * table.model.gpu_w[rows]
        return Scores(np.where(added <= added.min() + 1e-6, 100.0, 0.0))

    def _cpu_watts(self, rows: Ints, cores: Floats) -> Floats:
        load = cores * self.state.table.model.per_unit[CORES, rows] * USUAL_CPU_LOAD
        place = load * (_CURVE_POINTS - 1)
        below = place.astype(int)
        low, high = self._curves[rows, below], self._curves[rows, below + 1]
        watts: Floats = low + (place - below) * (high - low)
        return watts


class MostEfficient(Scorer):
    """A fixed preference for the hardware that does the most work for its watts when it is full.

    A pod without GPUs prefers any node without them.
    """

    reads_power: ClassVar[bool] = False

    def __init__(self, state: ClusterState, settings: ScoreSettings) -> None:
        super().__init__(state, settings)
        model = state.table.model
        per_core, _, per_gpu = model.per_unit
        standing_w = model.idle_w + model.waking_w
        for_cpu_pods = (
            model.core_speed / (model.core_w + standing_w * per_core) - model.has_gpus * 1e3
        )
        self._efficiency = for_cpu_pods, model.gpu_speed / (model.gpu_w + standing_w * per_gpu)

    def score(self, pod: PodInfo, rows: Ints, now: float) -> Scores:
        """Give full marks to the most efficient of the nodes, and none to others."""
        efficiency = self._efficiency[pod.demand.gpus > 0][rows]
        return Scores(np.where(efficiency >= efficiency.max() - 1e-9, 100.0, 0.0))


class EqualSplit(BudgetPlanner):
    """Gives every node the same share of a budget, whatever it runs."""

    def load_of(self, info: NodeInfo, power: PowerReadings | None) -> NodeLoad:
        """The best that a fixed split can do: a GPU node's watts go to its GPUs."""
        facts = info.traits.facts
        return NodeLoad(gpus=facts.gpu_count) if facts.gpu_count else NodeLoad(facts.cores)
