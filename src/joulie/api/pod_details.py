"""More of a pod than most readers decode: its times, its owner, and where it may run."""

from typing import NamedTuple

from msgspec import field

from joulie.api.core import (
    Affinity,
    MatchExpression,
    Model,
    NodeAffinity,
    NodeSelector,
    NodeSelectorTerm,
    ObjectMeta,
    Pod,
    PodSpec,
    PodStatus,
    Taint,
)
from joulie.api.pods import requested
from joulie.api.times import parse_time

UNFINISHED_PODS = "status.phase!=Succeeded,status.phase!=Failed"  # a field selector
_MIRROR = "kubernetes.io/config.mirror"


class _Running(Model, frozen=True):
    """The state of a container that runs."""

    started_at: str | None = None


class _ContainerState(Model, frozen=True):
    """A container's state, of which only `running` is read."""

    running: _Running | None = None


class _ContainerStatus(Model, frozen=True):
    """One entry of `containerStatuses`."""

    state: _ContainerState = field(default_factory=_ContainerState)


class _PodCondition(Model, frozen=True):
    """One of a pod's conditions, and when it last changed."""

    type: str = ""
    last_transition_time: str | None = None


class _DetailedStatus(PodStatus, frozen=True):
    """A pod's status, with the times at which it was bound and its containers started."""

    conditions: tuple[_PodCondition, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()


class OwnerReference(Model, frozen=True):
    """An entry of `ownerReferences`: the workload that a pod belongs to."""

    kind: str = ""
    name: str = ""
    controller: bool = False


class DeviceRequest(NamedTuple):
    """So many units of an extended resource, such as `nvidia.com/gpu`."""

    resource: str
    units: float


class _DetailedMeta(ObjectMeta, frozen=True):
    """A pod's metadata with its owners."""

    owner_references: tuple[OwnerReference, ...] = ()


class Toleration(Model, frozen=True):
    """A pod's permission to run on nodes with certain taints."""

    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def covers(self, taint: Taint) -> bool:
        """Whether it tolerates this taint."""
        return (
            self.key in ("", taint.key)
            and self.effect in ("", taint.effect)
            and (self.operator == "Exists" or self.value == taint.value)
        )


class DetailedTerm(NodeSelectorTerm, frozen=True):
    """A node selector term that may also test fields, such as the node's name."""

    match_fields: tuple[MatchExpression, ...] = ()


class DetailedSelector(NodeSelector, frozen=True):
    """A node selector whose terms may also test fields."""

    node_selector_terms: tuple[DetailedTerm, ...] | None = None


class _DetailedNodeAffinity(NodeAffinity, frozen=True):
    """A required node affinity whose terms may also test fields."""

    required: DetailedSelector | None = field(
        default=None, name="requiredDuringSchedulingIgnoredDuringExecution"
    )


class _DetailedAffinity(Affinity, frozen=True):
    """A pod's `affinity`, holding the detailed node affinity."""

    node_affinity: _DetailedNodeAffinity | None = None


class _SchedulingGate(Model, frozen=True):
    """A gate that keeps kube-scheduler from trying the pod until it is removed."""

    name: str = ""


class _DetailedSpec(PodSpec, frozen=True):
    """A pod's spec with its tolerations, scheduling gates and priority."""

    affinity: _DetailedAffinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    scheduling_gates: tuple[_SchedulingGate, ...] = ()
    priority: int = 0


class PlacementRules(NamedTuple):
    """What a node must be like to take a pod, however much room it has."""

    selector: tuple[tuple[str, str], ...] = ()
    terms: tuple[DetailedTerm, ...] = ()  # one of them must hold, if there are any
    tolerations: tuple[Toleration, ...] = ()
    resources: frozenset[str] = frozenset()  # the extended ones that it asks for


class DetailedPod(Pod, frozen=True):
    """A pod with its owner, its times and its placement rules."""

    metadata: _DetailedMeta = field(default_factory=_DetailedMeta)
    spec: _DetailedSpec = field(default_factory=_DetailedSpec)
    status: _DetailedStatus = field(default_factory=_DetailedStatus)

    @property
    def owner(self) -> OwnerReference | None:
        """The workload that controls it, or else its first owner."""
        owners = self.metadata.owner_references
        return max(owners, key=lambda owner: owner.controller, default=None)

    @property
    def is_daemon_or_static(self) -> bool:
        """Whether it is a DaemonSet or static pod, which is there for the node's sake."""
        meta = self.metadata
        daemon = any(owner.kind == "DaemonSet" for owner in meta.owner_references)
        return daemon or _MIRROR in meta.annotations

    @property
    def was_tried(self) -> bool:
        """Whether kube-scheduler has looked for a node for it."""
        return any(condition.type == "PodScheduled" for condition in self.status.conditions)

    @property
    def started_at(self) -> float:
        """When it was bound or began to run, read from the object so that a restart agrees."""
        status = self.status
        moments = [
            self.metadata.creation_timestamp,
            *(c.last_transition_time for c in status.conditions if c.type == "PodScheduled"),
            *(c.state.running.started_at for c in status.container_statuses if c.state.running),
        ]
        return max(parse_time(moment) or 0.0 for moment in moments)

    @property
    def devices(self) -> tuple[DeviceRequest, ...]:
        """The extended resources that its containers ask for, such as GPUs."""
        spec = self.spec
        names = {
            name
            for container in (*(spec.containers or ()), *spec.init_containers)
            for name in container.resources.limits | container.resources.requests
            if "/" in name
        }
        devices = (DeviceRequest(name, requested(spec, name.__eq__)) for name in sorted(names))
        return tuple(device for device in devices if device.units)

    @property
    def rules(self) -> PlacementRules:
        """What a node must be like to take it."""
        spec = self.spec
        affinity = spec.affinity.node_affinity if spec.affinity else None
        required = affinity.required if affinity else None
        return PlacementRules(
            selector=tuple(sorted(spec.node_selector.items())),
            terms=(required.node_selector_terms or ()) if required else (),
            tolerations=spec.tolerations,
            resources=frozenset(device.resource for device in self.devices),
        )
