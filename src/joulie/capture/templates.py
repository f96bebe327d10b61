"""What one pod says about its workload: its requests and its rules on placement."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from joulie.api import labels
from joulie.api.core import MatchExpression, Node
from joulie.api.gpu_resources import gpu_share, metered_share
from joulie.api.gpus import card_share
from joulie.api.pod_details import FullAffinity
from joulie.api.pods import pod_requests
from joulie.capture.objects import WorkloadPod
from joulie.config.services import ServiceRequests, ServiceSpec, SpreadConstraint

_VENDORS: tuple[Literal["nvidia", "amd", "intel"], ...] = ("nvidia", "amd", "intel")
# Admission gives these to every pod, and they only delay its eviction from a node that is down.
_DEFAULT_TOLERATIONS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class Requests(NamedTuple):
    """A pod's requests, as kube-scheduler counts them."""

    cores: float = 0.0
    memory_bytes: float = 0.0
    gpu_resource: str = ""
    cards: float = 0.0

    @property
    def stored(self) -> ServiceRequests:
        """These requests in the form that a service states them."""
        return ServiceRequests(
            round(self.cores, 3), str(round(self.memory_bytes)), round(self.cards, 6)
        )


def requests_of(pod: WorkloadPod, node: Node | None) -> Requests:
    """Add up a pod's requests. Its node tells how much of a card one unit of a GPU is.

    Raises `ValueError` on a malformed quantity.
    """
    units = pod_requests(pod)
    return with_gpus(Requests(units.get("cpu", 0.0), units.get("memory", 0.0)), units, node)


def with_gpus(requests: Requests, units: dict[str, float], node: Node | None) -> Requests:
    """Add the GPUs among so many units of each extended resource to a pod's requests."""
    devices = {name: n for name, n in units.items() if n and gpu_share(name)}
    asked = devices or {name: n for name, n in units.items() if n and metered_share(name)}
    cards = {
        name: n * (card_share(node, name) if node else gpu_share(name) or metered_share(name))
        for name, n in asked.items()
    }
    if not any(cards.values()):
        return requests
    # Per cent of a card's cores and of its memory are two views of the same card.
    total = sum(cards.values()) if devices else max(cards.values())
    return requests._replace(gpu_resource=max(cards, key=cards.__getitem__), cards=total)


def gpu_vendor_of(requests: Requests) -> Literal["", "nvidia", "amd", "intel"]:
    """The vendor of the GPUs that are requested; empty if there are none, or any will do."""
    return next((vendor for vendor in _VENDORS if f"{vendor}.com" in requests.gpu_resource), "")


def template_of(pod: WorkloadPod, requests: Requests) -> ServiceSpec:
    """Describe a pod as a service of one replica that is yet to be placed. See `with_terms`."""
    spec = pod.spec
    return ServiceSpec(
        name=pod.metadata.name,
        namespace=pod.metadata.namespace,
        requests=requests.stored,
        gpu_vendor=gpu_vendor_of(requests),
        node_selector={k: v for k, v in spec.node_selector.items() if k != labels.POWER_PROFILE},
        node_affinity=_node_affinity(pod),
        tolerations=tuple(
            toleration
            for toleration in spec.tolerations
            if not (toleration.key in _DEFAULT_TOLERATIONS and toleration.effect == "NoExecute")
        ),
        spread=tuple({rule.topology_key: rule for rule in _spread(pod)}.values()),
        one_per_node=_is_one_per_node(pod),
        movable=not any(term.match_fields for term in spec.node_terms),
    )


def omissions(pod: WorkloadPod) -> Iterator[tuple[str, str]]:
    """Yield the kind and the text of a note for each thing that the pod's template leaves out."""
    spec, own = pod.spec, pod.metadata.labels
    affinity = spec.affinity or FullAffinity()
    terms = (*affinity.pod_anti_affinity.required, *spec.topology_spread_constraints)
    if affinity.pod_affinity.required or not all(term.selects(own) for term in terms):
        yield "podAffinityIgnored", "A rule about other workloads' pods is left out"
    if affinity.node_affinity and affinity.node_affinity.preferred:
        yield "preferenceIgnored", "A preferred node affinity is left out"
    if any(volume.persistent_volume_claim is not None for volume in spec.volumes):
        yield "volumesAssumed", "Has a volume claim, which is assumed to follow it to any node"
    if spec.resource_claims:
        yield "claimsIgnored", "Has a ResourceClaim, whose devices are not counted"
    for name in _extended_resources(pod):
        if not gpu_share(name) and not metered_share(name):
            yield "resourcesIgnored", "A request for an extended resource is left out"
            break


def _extended_resources(pod: WorkloadPod) -> list[str]:
    containers = (*(pod.spec.containers or ()), *pod.spec.init_containers)
    names = (name for c in containers for name in (*c.resources.limits, *c.resources.requests))
    return sorted({name for name in names if "/" in name})


def _node_affinity(pod: WorkloadPod) -> tuple[tuple[MatchExpression, ...], ...]:
    # The class stands for the tests of the profile. A term with no other test admits every node.
    terms = tuple(
        tuple(test for test in term.match_expressions if test.key != labels.POWER_PROFILE)
        for term in pod.spec.node_terms
    )
    return terms if all(terms) else ()


def _spread(pod: WorkloadPod) -> Iterator[SpreadConstraint]:
    """Yield the rules that keep a workload's own pods apart, the strictest last."""
    apart = (pod.spec.affinity or FullAffinity()).pod_anti_affinity
    stated = pod.spec.topology_spread_constraints
    rules = [
        *((weighted.pod_affinity_term, False) for weighted in apart.preferred),
        *((term, term.when_unsatisfiable == "DoNotSchedule") for term in stated),
        *((term, True) for term in apart.required if term.topology_key != labels.HOSTNAME),
    ]
    for term, hard in sorted(rules, key=lambda rule: rule[1]):
        if term.topology_key and term.selects(pod.metadata.labels):
            yield SpreadConstraint(
                term.topology_key,
                max(1, term.max_skew),
                "DoNotSchedule" if hard else "ScheduleAnyway",
            )


def _is_one_per_node(pod: WorkloadPod) -> bool:
    apart = (pod.spec.affinity or FullAffinity()).pod_anti_affinity.required
    return any(term.selects(pod.metadata.labels) for term in apart) or any(pod.spec.host_ports)
