"""Reads a cluster from its API server, with paged lists and nothing else."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import TypeVar

from joulie.api.core import Node, Object
from joulie.api.errors import JoulieError
from joulie.api.hardware import HardwareStatus
from joulie.capture.nodes import with_hardware
from joulie.capture.objects import HorizontalPodAutoscaler, Owned, WorkloadPod
from joulie.capture.workloads import Owner, PodGrouper, RelatedObjects, Workloads
from joulie.config.notes import Note, NoteCollector
from joulie.control.workload_policies import WorkloadPolicies
from joulie.kube.client import EVERYTHING, KubeClient, decode
from joulie.kube.errors import Forbidden, Malformed, NotFound
from joulie.kube.resources import (
    DISRUPTION_BUDGETS,
    NODE_HARDWARES,
    NODES,
    WORKLOAD_POLICIES,
    Resource,
)

T = TypeVar("T", bound=Object)

_PODS = Resource("v1", "Pod", "pods", WorkloadPod)
_REPLICA_SETS = Resource("apps/v1", "ReplicaSet", "replicasets", Owned)
_JOBS = Resource("batch/v1", "Job", "jobs", Owned)
_AUTOSCALERS = Resource(
    "autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers", HorizontalPodAutoscaler
)
# What follows when a kind cannot be read. Without nodes there is no capture.
_WITHOUT = {
    _PODS.kind: "today's workloads are missing",
    _REPLICA_SETS.kind: "Deployments are told by their pods' labels",
    _JOBS.kind: "a CronJob's runs say nothing about each other's length",
    DISRUPTION_BUDGETS.kind: "no service has a disruption budget",
    _AUTOSCALERS.kind: "no service has an autoscaler",
    NODE_HARDWARES.kind: "CPUs and GPUs are known only by the nodes' labels",
    WORKLOAD_POLICIES.kind: "pods have only what their own annotations state",
}


@dataclass(frozen=True)
class Cluster:
    """A cluster as it is today."""

    nodes: dict[str, Node]
    parents: dict[Owner, Owner]
    workloads: Workloads
    policies: WorkloadPolicies = field(default_factory=WorkloadPolicies)


async def read_cluster(client: KubeClient, tally: NoteCollector) -> Cluster:
    """Read the nodes and the workloads. A kind that is forbidden or absent becomes a note."""
    nodes = {node.metadata.name: node async for node in _each(client, NODES, tally)}
    if not nodes:
        raise JoulieError("the cluster has no nodes; check the context with `kubectl get nodes`")
    found = {h.spec.node_name: h.status async for h in _each(client, NODE_HARDWARES, tally)}
    for name, node in nodes.items():
        nodes[name] = with_hardware(node, found.get(name) or HardwareStatus())
    parents = {}
    for resource in (_REPLICA_SETS, _JOBS):
        async for child in _each(client, resource, tally):
            namespace, owner = child.metadata.namespace, child.metadata.owner
            if owner:
                key = Owner(namespace, resource.kind, child.metadata.name)
                parents[key] = Owner(namespace, owner.kind, owner.name)
    budgets = [budget async for budget in _each(client, DISRUPTION_BUDGETS, tally)]
    autoscalers = [autoscaler async for autoscaler in _each(client, _AUTOSCALERS, tally)]
    policies = WorkloadPolicies()
    async for policy in _each(client, WORKLOAD_POLICIES, tally):
        policies.set(policy.metadata.key, policy)
    grouper = PodGrouper(RelatedObjects(nodes, parents, budgets, autoscalers, policies))
    async for pod in _each(client, _PODS, tally):
        grouper.add(pod)
    workloads = grouper.workloads()
    tally.extend(workloads.notes)
    return Cluster(nodes, parents, workloads, policies)


async def _each(
    client: KubeClient, resource: Resource[T], tally: NoteCollector
) -> AsyncIterator[T]:
    try:
        async for page in client.pages(resource, EVERYTHING):
            for item in page.items or ():
                try:
                    yield decode(item, resource.model)
                except Malformed:
                    what = f"Skipped a malformed {resource.kind}"
                    tally.extend([Note("objectsSkipped", what, 1, "object")])
    except (Forbidden, NotFound) as exc:
        if resource.kind not in _WITHOUT:
            raise JoulieError(f"{exc}; check the credentials, and grant list on nodes") from exc
        if resource is WORKLOAD_POLICIES and isinstance(exc, NotFound):
            return  # then there are none, and nothing is lost
        cause = "may not be listed" if isinstance(exc, Forbidden) else "are not installed"
        what = f"{resource.kind} objects {cause}, so {_WITHOUT[resource.kind]}"
        tally.extend([Note("kindMissing", what)])
