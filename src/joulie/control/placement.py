"""Which nodes a pod may go to, and how well each would do."""

from dataclasses import dataclass

import numpy as np

from joulie.api.pods import Demand
from joulie.control.columns import Flags, Floats, Ints, NodeClass
from joulie.control.marginal import marginal_watts
from joulie.control.settings import ScoreSettings
from joulie.control.twin import headroom

NEUTRAL_SCORE = 50.0
_SURGE_W_PER_MIN = 500.0


@dataclass(frozen=True)
class FleetView:
    """The twins as the extender sees them. Its owner may update the columns in place."""

    classes: Ints  # of NodeClass
    labelled_eco: Flags
    fresh: Flags
    power_w: Floats
    unseen_w: Floats  # expected of pods that were bound after `power_w` was measured
    budget_w: Floats
    headroom: Floats  # NaN: the node's power is unknown
    cooling_stress: Floats
    trend_w_per_min: Floats
    # The fields of `marginal.Rating`.
    cores: Floats
    cpu_w: Floats
    gpu_w: Floats

    @classmethod
    def unknown(cls, nodes: int) -> "FleetView":
        return cls(
            classes=np.full(nodes, NodeClass.UNKNOWN),
            labelled_eco=np.zeros(nodes, dtype=bool),
            fresh=np.zeros(nodes, dtype=bool),
            power_w=np.full(nodes, np.nan),
            unseen_w=np.zeros(nodes),
            budget_w=np.zeros(nodes),
            headroom=np.full(nodes, np.nan),
            cooling_stress=np.full(nodes, np.nan),
            trend_w_per_min=np.zeros(nodes),
            cores=np.zeros(nodes),
            cpu_w=np.zeros(nodes),
            gpu_w=np.zeros(nodes),
        )


@dataclass(frozen=True, slots=True)
class ClusterLoad:
    """The two fleet-wide terms of the score. They change with the twins, not with the pod."""

    trend_scale: float
    performance_pressure: float


@dataclass(frozen=True)
class Scores:
    score: Floats  # 0 to 100
    headroom: Floats  # with the pod on the node; NaN where unknown

    @property
    def priorities(self) -> Ints:
        """Whole numbers from 0 to 10. kube-scheduler drops the answer if one has a fraction."""
        return (self.score / 10 + 0.5).astype(np.int64)


def admits(view: FleetView, rows: Ints, pod: Demand) -> Flags:
    """A stale twin still keeps performance pods out: its caps are probably still in force."""
    if not pod.performance:
        return np.ones(len(rows), dtype=bool)
    classes = view.classes[rows]
    closed: Flags = (classes == NodeClass.ECO) | (classes == NodeClass.DRAINING)
    return ~(closed | view.labelled_eco[rows])


def cluster_load(view: FleetView) -> ClusterLoad:
    surging = abs(np.nansum(view.trend_w_per_min[view.fresh])) > _SURGE_W_PER_MIN
    measured = view.fresh & (view.classes == NodeClass.PERFORMANCE) & ~np.isnan(view.headroom)
    pressure = float(np.mean(100 - view.headroom[measured])) if measured.any() else 0.0
    return ClusterLoad(2.0 if surging else 6.0, pressure)


def base_score(headroom_pct: Floats, cooling_stress: Floats) -> Floats:
    return 0.7 * headroom_pct + 0.15 * (100 - cooling_stress)


def score(
    view: FleetView, rows: Ints, pod: Demand, load: ClusterLoad, settings: ScoreSettings
) -> Scores:
    """A node whose twin is stale or whose power is unknown scores neutral."""
    added = marginal_watts(pod, view.cores[rows], view.cpu_w[rows], view.gpu_w[rows], settings)
    budget = view.budget_w[rows]
    projected = headroom(view.power_w[rows] + view.unseen_w[rows] + added, budget)
    projected = np.where(budget > 0, projected, view.headroom[rows])
    projected[~view.fresh[rows]] = np.nan

    total = base_score(projected, view.cooling_stress[rows])
    total -= (view.trend_w_per_min[rows] / load.trend_scale).clip(-25, 25)
    if not pod.performance:
        bonus_by_class = np.zeros(len(NodeClass))
        bonus_by_class[NodeClass.ECO] = 10
        bonus_by_class[NodeClass.PERFORMANCE] = -0.3 * load.performance_pressure
        total += bonus_by_class[view.classes[rows]]
    return Scores(np.where(np.isnan(total), NEUTRAL_SCORE, total.clip(0, 100)), projected)
