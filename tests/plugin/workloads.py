"""Pods as their controllers make them."""

from tests.support.cluster import PODS, pod_manifest

HASH = "5d8f7"


def add_replica(cluster, name, node, owner=None, *, notes=None, requests=None, **spec):
    """Add a pod, by default of the Deployment that its name begins with. Gives its UID."""
    workload = name.rpartition("-")[0]
    kind, _, owner_name = (f"ReplicaSet/{workload}-{HASH}" if owner is None else owner).partition(
        "/"
    )
    reference = {"apiVersion": "apps/v1", "kind": kind, "name": owner_name, "uid": owner_name}
    manifest = pod_manifest(name, requests=requests, nodeName=node, restartPolicy="Always", **spec)
    manifest["metadata"] |= {
        "labels": {"app": workload, "pod-template-hash": HASH},
        "annotations": notes or {},
        "ownerReferences": [reference | {"controller": True}] if kind else [],
    }
    return cluster.post(PODS, manifest)["metadata"]["uid"]
