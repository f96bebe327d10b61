"""Deployments on the small cluster, for which the test plays ReplicaSets and the Eviction API."""

import itertools
from collections import Counter

import numpy as np
from msgspec.structs import replace

from joulie.api import labels
from joulie.api.consolidation import has_consolidation_taint, record_of
from joulie.api.evictions import DisruptionBudgetInfo
from joulie.api.placement_rules import ReplicaGroup
from joulie.api.pod_details import OwnerReference
from joulie.api.selectors import Requirement
from joulie.control.scheduling.snapshot import SLACK
from tests.support.control import Cluster, cpu_node, pod

SMALL = pod(cores=8)


class ServiceCluster(Cluster):
    """Consolidation is on. A replacement is bound at once, and is Ready after the next step."""

    def __init__(self, nodes=6, zones="a", builds=None, **variables):
        super().__init__(
            **{"ADAPTIVE_CONSOLIDATE": "true", "SLEEP_MAX_PCT_PER_MINUTE": 100} | variables
        )
        for build, zone in zip(builds or [cpu_node()] * nodes, itertools.cycle(zones)):
            self.add(build, **{labels.ZONE: zone, labels.HOSTNAME: f"n{len(self.names):04}"})
        self.state.disruption_budgets.known = True
        self.evicted = []
        self.grants_evictions = self.replaces = self.replacements_start = True
        self._uids = itertools.count()

    def deploy(self, name, rows, demand=SMALL, **more):
        """Returns the pods, which have been running for a day."""
        own = {
            "owner": OwnerReference("ReplicaSet", name, controller=True),
            "workload": labels.digest(name),
            "replica_of": ReplicaGroup.of(name),
            "namespace": "shop",
            "labels": (f"app={name}",),
            "ready": True,
            "created_at": self.now - 86400,
            "started_at": self.now - 86400,
        }
        uids = (f"uid-{next(self._uids)}" for _ in rows)
        return [self.bind(demand, row, **own | more, uid=next(uids)).new for row in rows]

    def budget(self, app, name="budget", now=True, ever=True):
        info = DisruptionBudgetInfo((Requirement("app", "In", (app,)),), now, ever)
        self.state.disruption_budgets.set(f"shop/{name}", info)

    def change(self, info, **fields):
        return self.state.set_pod(info.key, replace(info, **fields))

    def annotate(self, row, key, value):
        node = self.info(row).node
        metadata = replace(node.metadata, annotations=node.metadata.annotations | {key: value})
        self.state.set_node(self.names[row], replace(node, metadata=metadata))

    def taint(self, row, taint):
        node = self.info(row).node
        spec = replace(node.spec, taints=(*node.spec.taints, taint))
        self.state.set_node(self.names[row], replace(node, spec=spec))

    def step(self, seconds=0.0):
        for each in list(self.state.pods.by_key.values()):
            if self.replacements_start and each.node and each.workload and not each.ready:
                self.change(each, ready=True)
        super().step(seconds)
        for each in self.plan.consolidation.evictions.values() if self.grants_evictions else ():
            self.evicted.append(each)
            self.state.set_pod(each.key, None)
            if self.replaces and each.workload:
                self._replace(each)
        return self

    def until(self, condition, minutes=120):
        for _ in range(minutes):
            if condition():
                return self
            self.step(60)
        raise AssertionError(f"not within {minutes} minutes: {self.why}")

    @property
    def tainted(self):
        return [
            row for row in range(len(self.names)) if has_consolidation_taint(self.info(row).node)
        ]

    @property
    def statuses(self):
        return [self.plan.nodes[name].adaptive.consolidation for name in self.names]

    @property
    def why(self):
        return [status and status.reason for status in self.statuses]

    def record(self, row):
        return record_of(self.info(row).node)

    def placed(self, app):
        pods = self.state.pods.by_workload[labels.digest(app)].values()
        return Counter(self.names.index(each.node) for each in pods if each.node)

    def _replace(self, old):
        table, key = self.state.table, f"pod-{next(self._numbers)}"
        times = {"created_at": self.now, "started_at": self.now}
        new = replace(old, key=key, uid=f"uid-{next(self._uids)}", node="", ready=False, **times)
        fits = (table.free + SLACK >= np.array(new.requests)[:, None]).all(axis=0)
        fits &= table.awake & (table.consolidating == 0) & table.matcher.matching(new.rules)
        if fits.any():
            rows = fits.nonzero()[0]
            best = rows[self.plugin.score(new, rows, self.now).score.argmax()]
            new = replace(new, node=table.names[best])
        self.state.set_pod(key, replace(new, unschedulable=not new.node))
