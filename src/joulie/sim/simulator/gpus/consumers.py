"""Pods and ResourceClaims, reduced to what they say about who uses a GPU."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import field

from joulie.api.core import Model, Object, Resources
from joulie.api.pod_details import PodClaim
from joulie.api.pods import ENDED_PHASES
from joulie.api.quantities import parse_quantity
from joulie.api.resource_claims import DeviceResult, ResourceClaim
from joulie.sim.simulator.gpus.layout import MIG_PREFIX, WHOLE_GPU
from joulie.sim.simulator.gpus.slices import DRIVER


class _ClaimUse(Model, frozen=True):
    """A container's use of one of its pod's claims."""

    name: str
    request: str = ""


class _ContainerResources(Resources, frozen=True):
    """A container's requests and limits, with the claims that it uses."""

    claims: tuple[_ClaimUse, ...] = ()


class _GpuContainer(Model, frozen=True):
    """The fields of a container that tell which GPUs it uses."""

    name: str = ""
    resources: _ContainerResources = field(default_factory=_ContainerResources)
    restart_policy: str = ""


class _GpuPodSpec(Model, frozen=True):
    """The fields of a pod's spec that tell which GPUs it uses."""

    node_name: str = ""
    containers: tuple[_GpuContainer, ...] = ()
    init_containers: tuple[_GpuContainer, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()


class _GpuPodStatus(Model, frozen=True):
    """A pod's phase, and the claims that were generated for it."""

    phase: str = ""
    resource_claim_statuses: tuple[PodClaim, ...] = ()


class GpuPod(Object, frozen=True):
    """A Pod, with only the fields that tell which GPUs it uses."""

    spec: _GpuPodSpec = field(default_factory=_GpuPodSpec)
    status: _GpuPodStatus = field(default_factory=_GpuPodStatus)


class ContainerDevices(NamedTuple):
    """A container's request for some devices of an extended resource."""

    container: str
    resource: str
    devices: int


@dataclass(frozen=True)
class GpuConsumer:
    """A pod that asks for GPUs, through extended resources or through claims."""

    namespace: str
    name: str
    uid: str
    created: str
    node: str
    labels: Mapping[str, str]
    requests: tuple[ContainerDevices, ...]  # none once it has ended
    containers: Mapping[tuple[str, str], str]  # by claim and request; an empty request is all

    def container_for(self, claim: str, request: str) -> str:
        """Return the container that uses this request of a claim, or an empty string."""
        parent = request.partition("/")[0]  # of a subrequest
        uses = ((claim, request), (claim, parent), (claim, ""))
        return next((self.containers[use] for use in uses if use in self.containers), "")


@dataclass(frozen=True)
class ClaimAllocation:
    """A claim that a pod has reserved, with our devices in it."""

    namespace: str
    claim: str
    pod: str
    results: tuple[DeviceResult, ...]


def consumer_of(pod: GpuPod) -> GpuConsumer | None:
    """Summarise a pod, or return `None` if it asks for no GPU."""
    meta, spec = pod.metadata, pod.spec
    requests = () if pod.status.phase in ENDED_PHASES else tuple(_requests(spec))
    if not requests and not spec.resource_claims:
        return None
    claims = (*spec.resource_claims, *pod.status.resource_claim_statuses)
    names = {claim.name: claim.resource_claim_name for claim in claims}
    containers: dict[tuple[str, str], str] = {}
    for container in (*spec.containers, *spec.init_containers):
        for use in container.resources.claims:
            containers.setdefault((names.get(use.name, ""), use.request), container.name)
    return GpuConsumer(
        meta.namespace or "default",
        meta.name,
        meta.uid,
        meta.creation_timestamp or "",
        spec.node_name,
        meta.labels,
        requests,
        containers,
    )


def allocation_of(claim: ResourceClaim) -> ClaimAllocation | None:
    """Summarise a claim, or return `None` unless a pod holds simulated devices through it."""
    meta, status = claim.metadata, claim.status
    # Admin access is for watching a device that someone else may hold.
    results = status.allocation.devices.results if status.allocation else ()
    ours = [r for r in results if r.driver == DRIVER and not r.admin_access]
    pods = [
        each.name for each in status.reserved_for if each.resource == "pods" and not each.api_group
    ]
    return (
        ClaimAllocation(meta.namespace or "default", meta.name, pods[0], tuple(ours))
        if ours and pods
        else None
    )


def _requests(spec: _GpuPodSpec) -> Iterator[ContainerDevices]:
    """An init container that runs alone adds only what the others do not already hold."""
    sidecars = [c for c in spec.init_containers if c.restart_policy == "Always"]
    together = (*spec.containers, *sidecars)
    held: Counter[str] = Counter()
    for container in (*together, *(c for c in spec.init_containers if c not in sidecars)):
        for resource, amount in (container.resources.limits | container.resources.requests).items():
            if resource == WHOLE_GPU or resource.startswith(MIG_PREFIX):
                count = int(parse_quantity(amount))
                if (count := count if container in together else count - held[resource]) > 0:
                    held[resource] += count
                    yield ContainerDevices(container.name, resource, count)
