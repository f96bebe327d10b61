"""The requests behind each step, and the record that they leave in Events, logs and metrics."""

import logging
import time
from typing import Any

from joulie.api import labels
from joulie.api.core import Condition, ObjectMeta
from joulie.api.twin import NodeTwin, TwinStatus
from joulie.control.columns import NodeClass
from joulie.control.conditions import AGENT_REPORTING
from joulie.control.intent import class_of
from joulie.control.presets import NOT_LISTED
from joulie.control.rollout import Step
from joulie.control.status import next_status
from joulie.controller.cluster import MANAGED_BY, MANAGER, ClusterCache, object_names
from joulie.controller.metrics import Metrics
from joulie.controller.planner import Plan, Target
from joulie.controller.work_queue import WorkItem
from joulie.kube.client import KubeClient
from joulie.kube.errors import Conflict, NotFound
from joulie.kube.events import EventRecorder
from joulie.kube.patches import merge_patch
from joulie.kube.resources import HOSTS, NODE_TWINS

log = logging.getLogger(__name__)

_CLASS_EVENTS = {
    NodeClass.PERFORMANCE: "PerformanceProfile",
    NodeClass.DRAINING: "Draining",
    NodeClass.ECO: "EcoProfile",
}
_TROUBLES = {
    *("NoNodeHardware", "NodeHardwareStale", "GPUCapBlocked", "GPUCapFailed", NOT_LISTED),
    *("NoBMCSecret", "UUIDMismatch", "BMCFailed"),
}


class WriteExecutor:
    def __init__(
        self,
        client: KubeClient,
        cluster: ClusterCache,
        events: EventRecorder,
        metrics: Metrics,
        profile_label: str,
    ) -> None:
        self._client = client
        self._cluster = cluster
        self._events = events
        self._metrics = metrics
        self._profile_label = profile_label

    async def carry_out(self, job: WorkItem, plan: Plan) -> None:
        """The job must be owed at the moment of the call. Raises `KubeError`."""
        twin = self._cluster.twin_of(job.name)
        match job.step:
            case Step.REMOVE_TWIN:
                await self._remove_twin(self._cluster.twins.items[job.name])
            case Step.REMOVE_LABEL:
                await self._label(job.name, None)
            case Step.LABEL_ECO | Step.LABEL_PERFORMANCE:
                await self._label(job.name, plan.targets[job.name].spec.profile)
            case _ if twin is None:
                await self._create_twin(plan.targets[job.name])
            case Step.LIFT_CAPS | Step.SET_SPEC:
                await self._set_spec(twin, plan.targets[job.name])
            case _:
                await self._set_status(twin, plan)

    async def _label(self, name: str, profile: str | None) -> None:
        metadata = self._cluster.nodes.items[name].metadata
        changes: dict[str, str | None] = {}
        owned = metadata.annotations.get(labels.OWNED_LABEL, "")
        # A node can edit its own annotations, so this one must not get any other label removed.
        if metadata.labels.get(owned) in ("performance", "eco"):
            changes[owned] = None
        if profile:
            changes[self._profile_label] = profile
        note = {labels.OWNED_LABEL: self._profile_label if profile else None}
        patch = {"metadata": {"labels": changes, "annotations": note}}
        self._cluster.wrote(await self._client.patch(HOSTS, name, patch))

    async def _create_twin(self, target: Target) -> None:
        usual, other = object_names(target.spec.node_name)
        name = other if usual in self._cluster.twins.items else usual
        twin = NodeTwin(ObjectMeta(name, labels={MANAGED_BY: MANAGER}), spec=target.spec)
        try:
            self._cluster.twins.wrote(await self._client.create(NODE_TWINS, twin))
        except Conflict:
            await self._read_again(name)
            raise

    async def _set_spec(self, twin: NodeTwin, target: Target) -> None:
        # With the version, since the difference is right only against the spec that we saw.
        version = twin.metadata.resource_version
        metadata = {"resourceVersion": version, "labels": {MANAGED_BY: MANAGER}}
        await self._patch(twin, {"metadata": metadata, "spec": merge_patch(twin.spec, target.spec)})
        node, before, after = twin.spec.node_name, class_of(twin.spec), target.intent.node_class
        if before is not after:
            why = next(f.message for f in target.intent.findings if f.type == "EcoProfile")
            change = f"{before.name.lower()} to {after.name.lower()}"
            log.info("changed from %s", change, extra={"node": node})
            self._events.record(node, _CLASS_EVENTS[after], f"From {change}. {why}")
            self._metrics.count_transition(node, before, after, "applied")

    async def _set_status(self, twin: NodeTwin, plan: Plan) -> None:
        node = twin.spec.node_name
        intent, _, planned = plan.targets[node]
        status = next_status(twin.status, intent, plan.figures[node], time.time(), planned.adaptive)
        await self._patch(twin, {"status": merge_patch(twin.status, status)}, "status")
        self._metrics.status_written(node)
        self._announce(node, twin.status, status)

    async def _patch(self, twin: NodeTwin, patch: dict[str, Any], subresource: str = "") -> None:
        name = twin.metadata.name
        try:
            written = await self._client.patch(NODE_TWINS, name, patch, subresource=subresource)
        except NotFound:
            self._cluster.twins.deleted(twin)
            raise
        except Conflict:
            await self._read_again(name)
            raise
        self._cluster.twins.wrote(written)

    async def _read_again(self, name: str) -> None:
        if twin := await self._client.find(NODE_TWINS, name):
            self._cluster.twins.wrote(twin)

    async def _remove_twin(self, twin: NodeTwin) -> None:
        node = twin.spec.node_name
        options = {"preconditions": {"uid": twin.metadata.uid}}
        await self._client.delete(NODE_TWINS, twin.metadata.name, options=options)
        self._cluster.twins.deleted(twin)
        if why := self._cluster.exclusion(node):
            log.info("no longer planned: %s", why, extra={"node": node})
            self._events.record(node, "Unmanaged", f"No longer planned: {why}.")

    def _announce(self, node: str, old: TwinStatus, new: TwinStatus) -> None:
        before = {condition.type: condition for condition in old.conditions}
        for condition in new.conditions:
            if before.get(condition.type) == condition:
                continue
            if condition.reason in _TROUBLES:
                log.warning("%s: %s", condition.type, condition.message, extra={"node": node})
                self._events.record(node, condition.reason, condition.message, "Warning")
            elif condition.type == AGENT_REPORTING and _was_false(before.get(condition.type)):
                self._events.record(node, condition.reason, condition.message)


def _was_false(condition: Condition | None) -> bool:
    return condition is not None and condition.status != "True"
