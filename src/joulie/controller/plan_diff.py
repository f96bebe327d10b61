"""Compares the plan with the caches, to tell which writes are owed and when."""

import time
from collections.abc import Iterator

import numpy as np

from joulie.api import labels
from joulie.api.times import parse_time
from joulie.api.twin import NodeTwin
from joulie.api.units import Seconds
from joulie.control.columns import NodeClass
from joulie.control.rollout import ObservedNode, Step, steps_towards
from joulie.control.status import MATERIAL, drift, heartbeat_times, shows_plan
from joulie.controller.cluster import ClusterCache, is_ours
from joulie.controller.planner import Plan, Target
from joulie.controller.settings import Settings
from joulie.controller.work_queue import WorkItem

# For the eco label to reach the scheduler, and a pod that it had already placed to reach us.
_SETTLING: Seconds = 2.0


class PlanDiff:
    """Holds one plan, but reads the caches anew each time that it is asked."""

    def __init__(self, cluster: ClusterCache, settings: Settings, plan: Plan) -> None:
        self.plan = plan
        self._cluster = cluster
        self._profile_label = settings.profile_label
        self._settling = min(_SETTLING, settings.interval / 2)  # within a phase of rule_swap_v1
        self.updated_at = {
            name: parse_time(twin.status.last_updated) or 0.0
            for name in plan.targets
            if (twin := cluster.twin_of(name))
        }
        due = heartbeat_times(np.array(list(self.updated_at.values())))
        due += time.monotonic() - time.time()
        self._heartbeats = dict(zip(self.updated_at, due.tolist(), strict=True))

    def jobs(self) -> Iterator[WorkItem]:
        for name in self._cluster.nodes.items:
            yield from self._node_jobs(name)
        for twin in self._cluster.twins.items.values():
            if self._is_left_over(twin):
                yield WorkItem(0, 0, twin.metadata.name, Step.REMOVE_TWIN)

    def renewed(self, job: WorkItem) -> WorkItem | None:
        """The job as it stands now, if it is still owed."""
        if job.step is Step.REMOVE_TWIN:
            twin = self._cluster.twins.items.get(job.name)
            return job if twin and self._is_left_over(twin) else None
        return next((owed for owed in self._node_jobs(job.name) if owed.step is job.step), None)

    def follow_ups(self, done: WorkItem) -> list[WorkItem]:
        return [] if done.step is Step.REMOVE_TWIN else self._node_jobs(done.name)

    def _is_left_over(self, twin: NodeTwin) -> bool:
        node = twin.spec.node_name
        # That of a sleeping node has the copy of its record, so it stays until it wakes.
        needed = node in self.plan.targets or node in self._cluster.sleepers
        in_use = needed and self._cluster.twin_of(node) is twin
        return is_ours(twin) and not in_use

    def _node_jobs(self, name: str) -> list[WorkItem]:
        cluster = self._cluster
        node, twin = cluster.nodes.items.get(name), cluster.twin_of(name)
        if node is None:
            return []
        owned_label = node.metadata.annotations.get(labels.OWNED_LABEL)
        target = self.plan.targets.get(name)
        if target is None:
            leaving = owned_label is not None and not (twin and is_ours(twin))
            return [WorkItem(0, 0, name, Step.REMOVE_LABEL)] if leaving else []
        if cluster.exclusion(name):  # since the plan was made; the next one is on its way
            return []

        eco_since = cluster.eco_since.get(name)
        observed = ObservedNode(
            spec=twin.spec if twin else None,
            twin_is_ours=twin is not None and is_ours(twin),
            label=node.metadata.labels.get(self._profile_label),
            label_is_ours=owned_label == self._profile_label,
            clear_of_performance_pods=eco_since is not None
            and cluster.pods.informer.current
            and name not in cluster.pods.performance,
        )
        jobs = []
        for step in steps_towards(target.spec, observed):
            caps = step is Step.SET_SPEC and target.intent.node_class is NodeClass.ECO
            jobs.append(
                WorkItem(eco_since + self._settling if caps and eco_since else 0, 0, name, step)
            )
        if twin and twin.spec == target.spec:
            jobs += self._status_jobs(name, twin, target)
        return jobs

    def _status_jobs(self, name: str, twin: NodeTwin, target: Target) -> list[WorkItem]:
        figures = self.plan.figures.get(name)
        if figures is None:
            return []
        if not shows_plan(twin.status, target.status):
            return [WorkItem(0, 0, name, Step.REPORT_PLAN)]
        jobs = []
        updated_at = parse_time(twin.status.last_updated) or 0.0
        if updated_at > time.time() + 60:  # written by a leader whose clock ran ahead
            jobs.append(WorkItem(0, 0, name, Step.HEARTBEAT))
        elif updated_at == self.updated_at.get(name) and updated_at < int(figures.measured_at):
            jobs.append(WorkItem(self._heartbeats[name], 0, name, Step.HEARTBEAT))
        if (points := drift(twin.status, target.intent, figures)) >= MATERIAL:
            jobs.append(WorkItem(0, -points, name, Step.REPORT_READING))
        return jobs
