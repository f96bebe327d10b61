"""The unfinished pods, added up by node, by kind of request, by labels and by workload."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

import msgspec

from joulie.api.placement_rules import InterPodRules, PlacementRules, ReplicaGroup
from joulie.api.pod_affinity import TopologyRule
from joulie.api.pods import Demand
from joulie.control.columns import Amounts
from joulie.control.pods import DeviceRequest, Labels, PodInfo, is_in_gang, workload_key

Key = TypeVar("Key", bound=Hashable)
PodsByNode: TypeAlias = dict[str, int]

_NOTHING: Amounts = (0.0, 0.0, 0.0)
_SEVERAL = "*"  # no namespace has this name


@dataclass(slots=True)
class NodeUsage:
    """The pods on one node, and what they request together.

    DaemonSet and static pods are there for the node's sake. Their requests count as `overhead`,
    and they never make a node occupied.
    """

    pods: dict[str, PodInfo] = field(default_factory=dict)
    requested: Amounts = _NOTHING
    performance_requested: Amounts = _NOTHING
    overhead: Amounts = _NOTHING
    # Standard pods without and with GPUs, then performance pods without and with GPUs.
    counts: list[int] = field(default_factory=lambda: [0, 0, 0, 0])
    groups: dict["PodGroup", int] = field(default_factory=dict)  # how many of each are here
    occupied: bool = False
    pinning_pods: int = 0  # those that keep it occupied for good
    bound_at: float = -math.inf  # when the latest pod was bound or started
    performance_pods: int = 0  # these two include DaemonSet and static pods
    max_slowdown: float = math.inf  # the least that any of them allows

    @property
    def has_multi_gpu_pod(self) -> bool:
        """Whether a pod of two or more GPUs is running."""
        return any(pod.running and pod.demand.gpu_units >= 2 for pod in self.pods.values())

    @property
    def standard_gpu_pods(self) -> list[PodInfo]:
        """The pods whose GPUs may be slowed."""
        return [
            pod
            for pod in self.pods.values()
            if pod.demand.gpus and pod.demand.max_slowdown
            if not (pod.demand.performance or pod.terminating)
        ]

    def count(self, pod: PodInfo, sign: int) -> None:
        """Add a pod with a `sign` of 1, or remove it with -1."""
        demand = pod.demand
        if sign > 0:
            self.pods[pod.key] = pod
        else:
            del self.pods[pod.key]
        self.performance_pods += sign * demand.performance
        if demand.max_slowdown < math.inf:
            limits = (each.demand.max_slowdown for each in self.pods.values())
            self.max_slowdown = min(limits, default=math.inf)
        if pod.daemon_or_static:
            self.overhead = _plus(self.overhead, demand, sign)
            return
        self.requested = _plus(self.requested, demand, sign)
        if demand.performance:
            self.performance_requested = _plus(self.performance_requested, demand, sign)
        self.counts[2 * demand.performance + (demand.gpus > 0)] += sign
        self.occupied = any(self.counts)
        self.pinning_pods += sign * pod.protection.pins_node
        if pod.started_at > self.bound_at:
            self.bound_at = pod.started_at


class PodKind(msgspec.Struct, frozen=True, gc=False, cache_hash=True):
    """What pods have in common that compete for the same nodes."""

    rules: PlacementRules
    performance: bool
    has_gpus: bool

    @classmethod
    def of(cls, pod: PodInfo) -> "PodKind | None":
        """The pod's kind; `None` if no room is to be found or kept for its like."""
        demand = pod.demand
        return None if pod.rules is None else cls(pod.rules, demand.performance, demand.gpus > 0)


class PendingKey(msgspec.Struct, frozen=True, gc=False, cache_hash=True):
    """What pending pods have in common that fit the same nodes, their labels and claims apart."""

    kind: PodKind
    requests: Amounts
    namespace: str
    devices: tuple[DeviceRequest, ...]
    inter_pod: InterPodRules | None
    gang: str
    nominated: str
    has_claims: bool


class PodGroup:
    """The sizes and ages of the bound pods of one kind."""

    def __init__(self, kind: PodKind) -> None:
        self.kind = kind
        self.total = _NOTHING
        self.replicas: dict[ReplicaGroup, int] = {}  # how many of its pods each workload has
        self._pods = 0
        self._sizes: dict[Amounts, int] = {}  # the pods with so many GPUs, cores and memory
        self._young: dict[str, PodInfo] = {}  # until they are found old

    def __len__(self) -> int:
        return self._pods

    def count(self, pod: PodInfo, sign: int) -> None:
        """Add a pod with a `sign` of 1, or remove it with -1."""
        demand = pod.demand
        self.total = _plus(self.total, demand, sign)
        self._pods += sign
        _tally(self._sizes, (demand.gpus, demand.cores, demand.memory_gib), sign)
        if pod.replica_of:
            _tally(self.replicas, pod.replica_of, sign)
        if sign > 0:
            self._young[pod.key] = pod
        else:
            self._young.pop(pod.key, None)

    def request_at(self, quantile: float) -> Amounts:
        """The request of the pod that this share of the group is no larger than."""
        larger = (1 - quantile) * self._pods + 1e-9
        for gpus, cores, memory in sorted(self._sizes, reverse=True):
            if (larger := larger - self._sizes[gpus, cores, memory]) < 0:
                break
        return cores, memory, gpus

    def created_after(self, moment: float) -> list[PodInfo]:
        """The pods that are younger than that. Older ones are forgotten."""
        self._young = {key: pod for key, pod in self._young.items() if pod.created_at > moment}
        return list(self._young.values())


class Neighbours:
    """Where some pods are, in the groupings that rules about other pods look them up by."""

    def __init__(self) -> None:
        # By namespace, then by labels and `terminating`.
        self.by_labels: dict[str, dict[tuple[Labels, bool], PodsByNode]] = {}
        # These two are by the namespace whose pods a rule keeps away, or else under `_SEVERAL`.
        self._repelling: dict[str, dict[TopologyRule, PodsByNode]] = {}
        self._tested: dict[str, dict[str, int]] = {}  # how many rules test each label

    def repelling(self, namespace: str) -> list[dict[TopologyRule, PodsByNode]]:
        """The anti-affinities that are about this namespace alone, then those that may cover it."""
        return [self._repelling[name] for name in (namespace, _SEVERAL) if name in self._repelling]

    def is_tested(self, namespace: str, key: str) -> bool:
        """Whether one of those anti-affinities tests this label."""
        return key in self._tested.get(namespace, ()) or key in self._tested.get(_SEVERAL, ())

    def count(self, pod: PodInfo, node: str, pods: int) -> None:
        """Add so many pods like this one to a node, or remove them if the number is negative."""
        labelled = self.by_labels.setdefault(pod.namespace, {})
        _tally_on(labelled, (pod.labels, pod.terminating), node, pods)
        if not labelled:
            del self.by_labels[pod.namespace]
        for rule in pod.inter_pod.anti_affinity if pod.inter_pod else ():
            names = rule.namespaces
            scope = min(names) if len(names) == 1 and rule.namespace_selector is None else _SEVERAL
            rules = self._repelling.setdefault(scope, {})
            before = len(rules)
            _tally_on(rules, rule, node, pods)
            if added := len(rules) - before:
                for test in rule.pods or ():
                    _tally_on(self._tested, scope, test.key, added)
            if not rules:
                del self._repelling[scope]


class PodIndex:
    """Every unfinished pod, in the groupings that decisions look pods up by."""

    def __init__(self) -> None:
        self.by_key: dict[str, PodInfo] = {}
        self.by_node: dict[str, NodeUsage] = {}
        self.groups: dict[PodKind, PodGroup] = {}
        self.pending: dict[PendingKey, dict[str, PodInfo]] = {}  # those that wait for a node
        self.neighbours = Neighbours()  # of the bound pods
        self.by_replica_group: dict[ReplicaGroup, PodsByNode] = {}
        self.by_workload: dict[str, dict[str, PodInfo]] = {}  # bound or not
        self.by_policy: dict[str, int] = {}  # how many pods each WorkloadPolicy is closest to
        # The bound GPU pods of services, gangs and WorkloadPolicies, by `workload_key`.
        self.gpu_workloads: dict[str, dict[str, PodInfo]] = {}
        self.performance_pods = 0  # bound or not
        self.version = 0  # rises with every change
        self.updates = 0  # rises with every change but the end of a pod

    def on(self, node: str) -> NodeUsage:
        """The pods on a node."""
        return self.by_node.get(node, _VACANT)

    def replace(self, old: PodInfo | None, new: PodInfo | None) -> None:
        """Put one version of a pod in the place of another. `None` is no pod."""
        self.version += 1
        if old:
            del self.by_key[old.key]
            self._count(old, -1)
        if new:
            self.updates += 1
            self.by_key[new.key] = new
            self._count(new, 1)
        if old and old.node and not self.by_node[old.node].pods:
            del self.by_node[old.node]

    def _count(self, pod: PodInfo, sign: int) -> None:
        self.performance_pods += sign * pod.demand.performance
        if pod.policy:
            _tally(self.by_policy, pod.policy, sign)
        if pod.workload:
            _list(self.by_workload, pod.workload, pod, sign)
        if pod.node:
            self._count_bound(pod, sign)
            return
        if not (kind := PodKind.of(pod)):
            return
        has_claims = bool(pod.volume_claims or pod.device_claims)
        own = pod.namespace, pod.devices, pod.inter_pod, pod.gang, pod.nominated, has_claims
        _list(self.pending, PendingKey(kind, pod.requests, *own), pod, sign)

    def _count_bound(self, pod: PodInfo, sign: int) -> None:
        node = pod.node
        if (usage := self.by_node.get(node)) is None:
            usage = self.by_node[node] = NodeUsage()
        usage.count(pod, sign)
        self.neighbours.count(pod, node, sign)
        holds_gpus = pod.demand.gpus and not (pod.terminating or pod.daemon_or_static)
        if holds_gpus and (pod.serves or pod.policy or is_in_gang(pod)):
            _list(self.gpu_workloads, workload_key(pod), pod, sign)
        if not (kind := PodKind.of(pod)):
            return
        if pod.replica_of:
            _tally_on(self.by_replica_group, pod.replica_of, node, sign)
        if (group := self.groups.get(kind)) is None:
            group = self.groups[kind] = PodGroup(kind)
        group.count(pod, sign)
        _tally(usage.groups, group, sign)
        if not group:
            del self.groups[kind]


_VACANT = NodeUsage()


def _plus(amounts: Amounts, demand: Demand, sign: int) -> Amounts:
    """The sum, without the rounding errors that would leave an empty node looking used."""
    cores, memory, gpus = amounts
    cores += sign * demand.cores
    memory += sign * demand.memory_gib
    gpus += sign * demand.gpus
    return (
        cores if cores > 1e-7 else 0.0,
        memory if memory > 1e-7 else 0.0,
        gpus if gpus > 1e-7 else 0.0,
    )


def _list(index: dict[Key, dict[str, PodInfo]], key: Key, pod: PodInfo, sign: int) -> None:
    pods = index.setdefault(key, {})
    if sign > 0:
        pods[pod.key] = pod
    else:
        del pods[pod.key]
        if not pods:
            del index[key]


def _tally(counts: dict[Key, int], key: Key, sign: int) -> None:
    if count := counts.pop(key, 0) + sign:
        counts[key] = count


def _tally_on(index: dict[Key, PodsByNode], key: Key, node: str, sign: int) -> None:
    _tally(nodes := index.setdefault(key, {}), node, sign)
    if not nodes:
        del index[key]
