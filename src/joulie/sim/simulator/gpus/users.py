"""Pods and ResourceClaims, reduced to what they say about who uses a GPU."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import field

from joulie.api.core import Model, Object, Resources
from joulie.api.pods import ENDED_PHASES
from joulie.api.quantities import parse_quantity
from joulie.sim.simulator.gpus.layout import MIG_PREFIX, WHOLE_GPU
from joulie.sim.simulator.gpus.slices import DRIVER


class _ClaimUse(Model, frozen=True):
    name: str
    request: str = ""


class _Resources(Resources, frozen=True):
    claims: tuple[_ClaimUse, ...] = ()


class _Container(Model, frozen=True):
    name: str = ""
    resources: _Resources = field(default_factory=_Resources)
    restart_policy: str = ""


class _PodClaim(Model, frozen=True):
    name: str
    resource_claim_name: str = ""


class _PodSpec(Model, frozen=True):
    node_name: str = ""
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    resource_claims: tuple[_PodClaim, ...] = ()


class _PodStatus(Model, frozen=True):
    phase: str = ""
    resource_claim_statuses: tuple[_PodClaim, ...] = ()


class GpuPod(Object, frozen=True):
    spec: _PodSpec = field(default_factory=_PodSpec)
    status: _PodStatus = field(default_factory=_PodStatus)


class _Result(Model, frozen=True):
    driver: str
    pool: str
    device: str
    request: str = ""
    admin_access: bool = False


class _Results(Model, frozen=True):
    results: tuple[_Result, ...] = ()


class _Allocation(Model, frozen=True):
    devices: _Results = field(default_factory=_Results)


class _Consumer(Model, frozen=True):
    resource: str
    name: str
    api_group: str = ""


class _ClaimStatus(Model, frozen=True):
    allocation: _Allocation = field(default_factory=_Allocation)
    reserved_for: tuple[_Consumer, ...] = ()


class ResourceClaim(Object, frozen=True):
    status: _ClaimStatus = field(default_factory=_ClaimStatus)


class Request(NamedTuple):
    container: str
    resource: str
    devices: int


@dataclass(frozen=True)
class User:
    """A pod that asks for GPUs, in either way."""

    namespace: str
    name: str
    uid: str
    created: str
    node: str
    labels: Mapping[str, str]
    requests: tuple[Request, ...]  # none once it has ended
    containers: Mapping[tuple[str, str], str]  # by claim and request; an empty request is all

    def container_for(self, claim: str, request: str) -> str:
        parent = request.partition("/")[0]  # of a subrequest
        uses = ((claim, request), (claim, parent), (claim, ""))
        return next((self.containers[use] for use in uses if use in self.containers), "")


@dataclass(frozen=True)
class Grant:
    """A claim that a pod has reserved, with our devices in it."""

    namespace: str
    claim: str
    pod: str
    results: tuple[_Result, ...]


def user_of(pod: GpuPod) -> User | None:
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
    return User(
        meta.namespace or "default",
        meta.name,
        meta.uid,
        meta.creation_timestamp or "",
        spec.node_name,
        meta.labels,
        requests,
        containers,
    )


def grant_of(claim: ResourceClaim) -> Grant | None:
    meta, status = claim.metadata, claim.status
    # Admin access is for watching a device that someone else may hold.
    ours = [
        r for r in status.allocation.devices.results if r.driver == DRIVER and not r.admin_access
    ]
    pods = [
        each.name for each in status.reserved_for if each.resource == "pods" and not each.api_group
    ]
    return (
        Grant(meta.namespace or "default", meta.name, pods[0], tuple(ours))
        if ours and pods
        else None
    )


def _requests(spec: _PodSpec) -> Iterator[Request]:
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
                    yield Request(container.name, resource, count)
