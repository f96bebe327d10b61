"""More of a pod than most readers decode: its times, its owner, and where it may run."""

from collections.abc import Iterator

from msgspec import field

from joulie.api.core import (
    Affinity,
    Container,
    ContainerStatus,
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
from joulie.api.pod_affinity import PREFERRED, REQUIRED, PodAffinity, PodTerm
from joulie.api.times import parse_time

UNFINISHED_PODS = "status.phase!=Succeeded,status.phase!=Failed"  # a field selector
DEFAULT_SCHEDULER = "default-scheduler"
_ANY_ADDRESS = "0.0.0.0"
_MIRROR = "kubernetes.io/config.mirror"


class _Running(Model, frozen=True):
    """The state of a container that runs."""

    started_at: str | None = None


class _ContainerState(Model, frozen=True):
    """A container's state, of which only `running` is read."""

    running: _Running | None = None


class _ContainerStatus(ContainerStatus, frozen=True):
    """One entry of `containerStatuses`."""

    state: _ContainerState = field(default_factory=_ContainerState)


class PodClaim(Model, frozen=True):
    """A pod's own name for a claim on devices, and the ResourceClaim behind it."""

    name: str
    resource_claim_name: str = ""


class _DetailedStatus(PodStatus, frozen=True):
    """A pod's status, with the times at which its containers started."""

    container_statuses: tuple[_ContainerStatus, ...] = ()
    nominated_node_name: str = ""
    start_time: str | None = None
    resource_claim_statuses: tuple[PodClaim, ...] = ()


class OwnerReference(Model, frozen=True):
    """An entry of `ownerReferences`: the workload that a pod belongs to."""

    kind: str = ""
    name: str = ""
    controller: bool = False


class OwnedMeta(ObjectMeta, frozen=True):
    """An object's metadata with its owners."""

    owner_references: tuple[OwnerReference, ...] = ()

    @property
    def owner(self) -> OwnerReference | None:
        """The object that controls it, or else its first owner."""
        return max(self.owner_references, key=lambda owner: owner.controller, default=None)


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


class Present(Model, frozen=True):
    """A mapping of which only the presence matters."""


class _DetailedNodeAffinity(NodeAffinity, frozen=True):
    """An affinity for nodes, whose terms may also test a node's name."""

    required: DetailedSelector | None = field(default=None, name=REQUIRED)
    preferred: tuple[Present, ...] = field(default=(), name=PREFERRED)


class FullAffinity(Affinity, frozen=True):
    """A pod's affinities for nodes and for other pods."""

    node_affinity: _DetailedNodeAffinity | None = None
    pod_affinity: PodAffinity = field(default_factory=PodAffinity)
    pod_anti_affinity: PodAffinity = field(default_factory=PodAffinity)


class HostPort(Model, frozen=True):
    """The port of its node that a container's port takes, if any."""

    host_port: int = 0
    protocol: str = "TCP"
    host_ip: str = field(default="", name="hostIP")

    def conflicts_with(self, other: "HostPort") -> bool:
        """Whether the two cannot be on one node."""
        addresses = {self.host_ip or _ANY_ADDRESS, other.host_ip or _ANY_ADDRESS}
        same = (self.host_port, self.protocol) == (other.host_port, other.protocol)
        return same and (len(addresses) == 1 or _ANY_ADDRESS in addresses)


class _DetailedContainer(Container, frozen=True):
    """A container with its ports."""

    ports: tuple[HostPort, ...] = ()


class _VolumeClaim(Model, frozen=True):
    """The PersistentVolumeClaim behind a pod's volume."""

    claim_name: str = ""


class _EmptyDir(Model, frozen=True):
    """A scratch volume, on disk unless it names a medium."""

    medium: str = ""


class _Volume(Model, frozen=True):
    """A pod's volume, as far as it ties the pod to a node."""

    name: str = ""
    host_path: Present | None = None
    empty_dir: _EmptyDir | None = None
    persistent_volume_claim: _VolumeClaim | None = None
    ephemeral: Present | None = None

    @property
    def is_local(self) -> bool:
        """Whether its data is on the node's disk."""
        return self.host_path is not None or (self.empty_dir or _EmptyDir("none")).medium == ""


class DetailedSpec(PodSpec, frozen=True):
    """All of a pod's spec that decides where it can run."""

    affinity: FullAffinity | None = None
    containers: tuple[_DetailedContainer, ...] | None = None
    init_containers: tuple[_DetailedContainer, ...] = ()
    priority: int = 0
    resource_claims: tuple[PodClaim, ...] = ()
    restart_policy: str = "Always"
    scheduler_name: str = DEFAULT_SCHEDULER
    scheduling_gates: tuple[Present, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[PodTerm, ...] = ()
    volumes: tuple[_Volume, ...] = ()

    @property
    def node_terms(self) -> tuple[DetailedTerm, ...]:
        """The terms of which a node must match one; empty if the pod requires none."""
        affinity = self.affinity.node_affinity if self.affinity else None
        return (
            (affinity.required.node_selector_terms or ()) if affinity and affinity.required else ()
        )

    @property
    def host_ports(self) -> Iterator[HostPort]:
        """The ports that it takes on its node for as long as it runs."""
        sidecars = (each for each in self.init_containers if each.restart_policy == "Always")
        for container in (*sidecars, *(self.containers or ())):
            yield from (port for port in container.ports if port.host_port)


class OwnedPod(Pod, frozen=True):
    """A pod with its owner."""

    metadata: OwnedMeta = field(default_factory=OwnedMeta)


class DetailedPod(OwnedPod, frozen=True):
    """A pod with its owner, its times and every rule on its placement."""

    spec: DetailedSpec = field(default_factory=DetailedSpec)
    status: _DetailedStatus = field(default_factory=_DetailedStatus)

    @property
    def is_daemon_or_static(self) -> bool:
        """Whether it is a DaemonSet or static pod, which is there for the node's sake."""
        meta = self.metadata
        daemon = any(owner.kind == "DaemonSet" for owner in meta.owner_references)
        return daemon or _MIRROR in meta.annotations

    @property
    def is_ready(self) -> bool:
        """Whether it takes requests, which is what a disruption budget counts."""
        ready = any(c.type == "Ready" and c.status == "True" for c in self.status.conditions)
        return ready and not self.metadata.deletion_timestamp

    @property
    def was_tried(self) -> bool:
        """Whether a scheduler has looked for a node for it."""
        # The API server itself sets the condition of a pod that is gated.
        conditions = self.status.conditions
        return any(c.type == "PodScheduled" and c.reason != "SchedulingGated" for c in conditions)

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
    def volume_claims(self) -> Iterator[str]:
        """The names of its PersistentVolumeClaims."""
        for volume in self.spec.volumes:
            if volume.persistent_volume_claim:
                yield volume.persistent_volume_claim.claim_name
            elif volume.ephemeral is not None:
                yield f"{self.metadata.name}-{volume.name}"

    @property
    def device_claims(self) -> Iterator[str]:
        """The names of its ResourceClaims; empty for one that has yet to be made for it."""
        made = {each.name: each.resource_claim_name for each in self.status.resource_claim_statuses}
        for claim in self.spec.resource_claims:
            # A claim that was found to be needless has a status without a name.
            if (name := claim.resource_claim_name or made.get(claim.name)) != "":
                yield name or ""
