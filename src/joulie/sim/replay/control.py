"""The controller, the agents and the extender under a policy that partitions the fleet.

They learn only what a cluster would tell them: ratings, requests and metered power.
"""

from collections.abc import Sequence

import numpy as np

from joulie.api.pods import Demand
from joulie.api.units import Watts
from joulie.control import placement, twin
from joulie.control.caps import budget, plan_caps
from joulie.control.columns import Flags, Ints, NodeClass
from joulie.control.facts import NodeFacts
from joulie.control.families import Families
from joulie.control.marginal import marginal_watts, rating
from joulie.control.partition import PerformancePods, Snapshot, partition
from joulie.sim.replay.agents import Enforced, enforce, report
from joulie.sim.replay.fleet import Fleet
from joulie.sim.replay.loop import Loop
from joulie.sim.replay.scheduler import Request
from joulie.sim.replay.settings import ReplaySettings
from joulie.sim.world.machines import Machine


class PartitionLoop(Loop):
    """The machines are in name order, and all of them are managed."""

    def __init__(
        self,
        machines: Sequence[Machine],
        fleet: Fleet,
        settings: ReplaySettings,
        eco_gpu_clock: float = 1.0,
    ) -> None:
        # Long enough for the trend to flatten.
        super().__init__(len(machines), settings.reconcile_interval, twin.TREND_WINDOW)
        self._fleet, self._settings, self._eco_gpu_clock = fleet, settings, eco_gpu_clock
        self._facts = [report(machine) for machine in machines]
        self._families = Families([facts.family for facts in self._facts])
        self._limits = {
            (facts, eco): _plan_limits(facts, settings, eco)
            for facts in set(self._facts)
            for eco in (False, True)
        }
        self._tdp_w = np.array([facts.cpu_tdp + facts.gpu_tdp for facts in self._facts])
        self._unknown = np.full(len(machines), np.nan)
        self._performance_pods = np.zeros(len(machines), dtype=np.int64)
        self._performance_total = 0
        self._history = twin.PowerHistory()
        self._cluster_load: placement.ClusterLoad | None = None

        self.view = view = placement.FleetView.unknown(len(machines))
        ratings = [(rated.cores, rated.cpu_w, rated.gpu_w) for rated in map(rating, self._facts)]
        view.cores[:], view.cpu_w[:], view.gpu_w[:] = np.array(ratings).T

    def reconcile(self) -> list[int]:
        now, view, settings = self._fleet.now, self.view, self._settings
        self._passes += 1
        view.power_w[:] = self._fleet.metered_w
        view.trend_w_per_min[:] = self._history.record(now, view.power_w)
        view.unseen_w.fill(0.0)
        self._cluster_load = None

        pods = PerformancePods(self._performance_pods, self._performance_total)
        snapshot = Snapshot(self._families, view.classes == int(NodeClass.PERFORMANCE), pods)
        classes = partition(snapshot, settings.partition, now, settings.reconcile_interval).classes
        opened = []
        for row in (classes != view.classes).nonzero()[0].tolist():
            self._plan_changed_s = now
            if self._apply(row, NodeClass(classes[row])):
                opened.append(row)
        return opened

    def pod_created(self, request: Request) -> None:
        self._performance_total += request.demand.performance

    def pod_bound(self, request: Request, row: int) -> None:
        pod = request.demand
        self._performance_pods[row] += pod.performance
        view, node = self.view, slice(row, row + 1)
        view.unseen_w[node] += marginal_watts(
            pod, view.cores[node], view.cpu_w[node], view.gpu_w[node], self._settings.score
        )

    def pod_ended(self, request: Request, row: int) -> None:
        self._performance_pods[row] -= request.demand.performance
        self._performance_total -= request.demand.performance

    def admits(self, rows: Ints, pod: Demand) -> Flags:
        return placement.admits(self.view, rows, pod)

    def priorities(self, rows: Ints, pod: Demand) -> Ints:
        load = self._cluster_load or self._publish_twins()
        return placement.score(self.view, rows, pod, load, self._settings.score).priorities

    def _apply(self, row: int, node_class: NodeClass) -> bool:
        """Label and cap a node. Returns whether performance pods may now use it."""
        enforced, budget_w = self._limits[self._facts[row], node_class is NodeClass.ECO]
        self._fleet.cap(row, enforced.socket_watts, enforced.gpu_watts)
        if self._eco_gpu_clock < 1:
            share = self._eco_gpu_clock if node_class is NodeClass.ECO else 1.0
            self._fleet.limit_gpu_clock(row, share)
        self.view.classes[row] = node_class
        self.view.labelled_eco[row] = node_class is not NodeClass.PERFORMANCE
        self.view.budget_w[row] = budget_w
        self.view.fresh[row] = True
        return node_class is NodeClass.PERFORMANCE

    def _publish_twins(self) -> placement.ClusterLoad:
        """The last pass's predictions, made only once a pod needs them.

        Facility readings are unknown, as in a cluster with the default settings.
        """
        view = self.view
        readings = twin.Readings(
            view.power_w, view.budget_w, self._tdp_w, self._unknown, self._unknown
        )
        prediction = twin.predict(readings, self._settings.twin)
        view.headroom[:], view.cooling_stress[:] = prediction.headroom, prediction.cooling_stress
        self._cluster_load = placement.cluster_load(view)
        return self._cluster_load


def _plan_limits(facts: NodeFacts, settings: ReplaySettings, eco: bool) -> tuple[Enforced, Watts]:
    caps = plan_caps(facts, settings.caps, eco=eco)
    enforced = enforce(facts, caps)
    return enforced, budget(facts, caps, enforced.gpu_result).watts
