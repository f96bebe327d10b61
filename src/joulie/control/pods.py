"""A pod as the control core knows it."""

import sys
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple, Self, TypeAlias, TypeVar, cast

import msgspec
from msgspec.structs import replace

from joulie.api.evictions import (
    GROUP_LABELS,
    SYSTEM_PRIORITY,
    Protection,
    protection_of,
    workload_of,
)
from joulie.api.labels import digest, first_label
from joulie.api.placement_rules import (
    MOST_ITEMS,
    InterPodRules,
    PlacementRules,
    ReplicaGroup,
    gang_of,
    inter_pod_rules,
    placement_rules,
    replica_group,
)
from joulie.api.pod_details import DEFAULT_SCHEDULER, DetailedPod, OwnerReference
from joulie.api.pods import Demand, demand_of, pod_requests
from joulie.api.selectors import Requirement
from joulie.api.times import parse_time
from joulie.api.workload_policies import workload_name
from joulie.control.columns import Amounts

T = TypeVar("T")
Labels: TypeAlias = tuple[str, ...]  # each as `key=value`, which takes less memory than a mapping

_NO_PROTECTION = Protection()
_JOB_SET_LABELS = ("jobset.sigs.k8s.io/jobset-name", "training.kubeflow.org/job-name")
_ROLLOUT_HASH = "rollouts-pod-template-hash"  # of Argo Rollouts


class DeviceRequest(NamedTuple):
    """So many units of a resource other than CPU and memory, such as `nvidia.com/gpu`."""

    resource: str
    units: float


class PodInfo(msgspec.Struct, frozen=True, gc=False):
    """One unfinished pod: whose it is, what it asks for, and where it is or may go."""

    key: str  # namespace/name
    demand: Demand
    node: str = ""  # empty while it waits for the scheduler
    owner: OwnerReference | None = None
    devices: tuple[DeviceRequest, ...] = ()
    rules: PlacementRules | None = None  # None: no room is to be found or kept for its like
    created_at: float = 0.0
    started_at: float = 0.0  # when it was bound or began to run
    running: bool = False
    unschedulable: bool = False  # a scheduler has tried it, and found no node
    terminating: bool = False  # it still holds its room, but need not stay fast
    daemon_or_static: bool = False
    critical: bool = False  # the cluster or Joulie itself depends on it
    namespace: str = ""
    labels: Labels = ()
    inter_pod: InterPodRules | None = None
    replica_of: ReplicaGroup | None = None
    gang: str = ""
    nominated: str = ""  # the node on which kube-scheduler is preempting pods for it
    volume_claims: tuple[str, ...] = ()  # these two are names in its namespace
    device_claims: tuple[str, ...] = ()
    uid: str = ""
    ready: bool = False
    protection: Protection = _NO_PROTECTION
    workload: str = ""  # a digest; empty unless a controller would replace it if it were moved
    serves: bool = False  # it never completes, so it is taken to answer requests
    policy: str = ""  # the key of its closest WorkloadPolicy
    mistakes: tuple[str, ...] = ()  # in its annotations; only the controller looks for them

    @classmethod
    def of(cls, pod: DetailedPod, profile_label: str) -> Self:
        """Reduce a pod from the API server. Raises `ValueError` on a malformed quantity."""
        metadata, spec, requests = pod.metadata, pod.spec, pod_requests(pod)
        demand, daemon = demand_of(pod, profile_label, requests), pod.is_daemon_or_static
        others = (r for r in sorted(requests.items()) if r[1] and r[0] not in ("cpu", "memory"))
        devices = tuple(DeviceRequest(*each) for each in islice(others, MOST_ITEMS))
        terminating, tried = bool(metadata.deletion_timestamp), pod.was_tried
        # A pod may name a scheduler that does not exist.
        has_scheduler = spec.node_name or tried or spec.scheduler_name == DEFAULT_SCHEDULER
        rules = None
        if has_scheduler and not (terminating or daemon or spec.scheduling_gates):
            rules = placement_rules(pod, (device.resource for device in devices))
        tags = sorted(metadata.labels.items())[: MOST_ITEMS + 1]  # see `decidable`
        inter_pod, protection = inter_pod_rules(pod), protection_of(pod)
        workload = "" if daemon else workload_of(pod, opted_in=protection.opted_in)
        return cls(
            key=metadata.key,
            demand=_shared(replace(demand, performance=False) if terminating else demand),
            node=sys.intern(spec.node_name),
            owner=_shared(metadata.owner),
            devices=_shared(devices),
            rules=_shared(rules),
            created_at=parse_time(metadata.creation_timestamp) or 0.0,
            started_at=pod.started_at,
            running=pod.status.phase == "Running" and not terminating,
            unschedulable=not spec.node_name and tried,
            terminating=terminating,
            daemon_or_static=daemon,
            critical=daemon or spec.priority >= SYSTEM_PRIORITY,
            namespace=sys.intern(metadata.namespace),
            labels=_shared(tuple(sys.intern(f"{key}={value}") for key, value in tags)),
            inter_pod=_shared(inter_pod) if any(inter_pod) else None,
            replica_of=_shared(replica_group(pod)),
            gang=gang_of(metadata),
            nominated="" if spec.node_name else pod.status.nominated_node_name,
            volume_claims=tuple(islice(pod.volume_claims, MOST_ITEMS)),
            device_claims=tuple(islice(pod.device_claims, MOST_ITEMS)),
            uid=metadata.uid,
            ready=pod.is_ready,
            protection=_shared(protection),
            workload=workload and digest(workload),
            serves=spec.restart_policy == "Always" and not daemon,
        )

    @property
    def requests(self) -> Amounts:
        """The cores, memory and GPUs that it asks for."""
        demand = self.demand
        return demand.cores, demand.memory_gib, demand.gpus


def label_map(labels: Labels) -> dict[str, str]:
    """A pod's labels by their keys."""
    return dict(label.split("=", 1) for label in labels)


class _NamingLabels(NamedTuple):
    """The labels that tell which workload a pod belongs to. An absent one is empty."""

    group: str  # of the pods that work in step
    revision: str
    scaled_as: str  # the `Kind/name` that an autoscaler names, if that is not the pod's controller
    is_rollout: bool


def is_in_gang(pod: PodInfo) -> bool:
    """Whether the pod works in step with others, so that the slowest of them sets the pace."""
    return bool(pod.gang or _naming_labels(pod.labels).group)


def workload_key(pod: PodInfo) -> str:
    """The `namespace/Kind/name` of the workload whose pods share a bound or a measured limit."""
    gang = pod.gang or _naming_labels(pod.labels).group
    return f"{pod.namespace}/PodGroup/{gang}" if gang else scale_target(pod)


def scale_target(pod: PodInfo) -> str:
    """The `namespace/Kind/name` by which an autoscaler would name the pod's workload."""
    named, owner = _naming_labels(pod.labels), pod.owner
    if not (owner and owner.controller):
        return f"{pod.namespace}/Pod/{pod.key.rpartition('/')[2]}"
    name = named.scaled_as or workload_name(owner.kind, owner.name, named.revision)
    return (
        f"{pod.namespace}/{name.replace('Deployment/', 'Rollout/') if named.is_rollout else name}"
    )


def revision_of(pod: PodInfo) -> tuple[OwnerReference | None, str]:
    """What pods have in common that are made from one template."""
    return pod.owner, _naming_labels(pod.labels).revision


@lru_cache(maxsize=2**14)
def _naming_labels(labels: Labels) -> _NamingLabels:
    tags = label_map(labels)
    leader_worker_set = tags.get("leaderworkerset.sigs.k8s.io/name")
    return _NamingLabels(
        first_label(tags, (*GROUP_LABELS, *_JOB_SET_LABELS)),
        first_label(tags, ("pod-template-hash", _ROLLOUT_HASH, "controller-revision-hash")),
        f"LeaderWorkerSet/{leader_worker_set}" if leader_worker_set else "",
        _ROLLOUT_HASH in tags,
    )


def decidable(labels: Labels, tests: Sequence[Requirement]) -> Sequence[Requirement]:
    """The tests that the kept labels of a pod decide. Of too many, the first by key are kept."""
    if len(labels) <= MOST_ITEMS:
        return tests
    last = labels[-1].partition("=")[0]
    return [test for test in tests if test.key <= last]


@lru_cache(maxsize=2**14, typed=True)
def _interned(value: object) -> object:
    return value


def _shared(value: T) -> T:
    """One copy of a value that the replicas of a workload all have."""
    return cast(T, _interned(value))
