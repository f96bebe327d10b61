"""Tells which workload a pod belongs to, from the pod alone."""

from typing import NamedTuple

from joulie.api.pod_details import OwnedPod

# The label with the suffix that each of these controllers gives the names of its ReplicaSets.
_TEMPLATE_HASHES = {"Deployment": "pod-template-hash", "Rollout": "rollouts-pod-template-hash"}


class WorkloadName(NamedTuple):
    """The object that a pod's owner edits. That is the pod itself if nothing else makes it."""

    namespace: str
    kind: str
    name: str


def workload_name(pod: OwnedPod) -> WorkloadName:
    """Name a pod's workload: a Deployment rather than its ReplicaSet."""
    metadata, owner = pod.metadata, pod.metadata.owner
    if owner is None or owner.kind == "Node":
        return WorkloadName(metadata.namespace, "Pod", metadata.name)
    if owner.kind == "ReplicaSet":
        name, _, suffix = owner.name.rpartition("-")
        for kind, label in _TEMPLATE_HASHES.items():
            if name and metadata.labels.get(label) == suffix:
                return WorkloadName(metadata.namespace, kind, name)
    return WorkloadName(metadata.namespace, owner.kind, owner.name)
