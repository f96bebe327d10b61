"""The one definition of a performance pod, and of what a pod asks for."""

import math
from collections.abc import Callable, Mapping

import msgspec

from joulie.api import labels
from joulie.api.core import Affinity, Container, Pod, ResourceList
from joulie.api.gpu_resources import gpu_share, metered_share
from joulie.api.quantities import parse_quantity
from joulie.api.text import quoted
from joulie.api.units import GIB

ENDED_PHASES = ("Succeeded", "Failed")


class Demand(msgspec.Struct, frozen=True, gc=False):
    """A pod's class and requests, which is what the policies know of it."""

    performance: bool = False
    cores: float = 0.0
    memory_gib: float = 0.0
    gpus: float = 0.0  # by the names of the resources: a 3g MIG device is 3/7
    gpu_units: float = 0.0  # in devices, whatever their size
    amd_gpu: bool = False
    max_slowdown: float = math.inf  # the pod's own limit, as a fraction
    says_standard: bool = False  # its annotation does, which overrules a WorkloadPolicy


def parse_slowdown(text: str) -> float:
    """Parse `5%` or `0.05` into a fraction, or raise `ValueError`.

    A bare number of 1 or more could be meant either way, so it is refused.
    """
    digits = text.strip().removesuffix("%")
    try:
        share = float(digits) / (100 if "%" in text else 1)
    except ValueError:
        share = math.nan
    if not 0 <= share < 1:
        raise ValueError(f"{quoted(text)} is not a slowdown under 100%; write it like 5% or 0.05")
    return share


def max_slowdown(pod: Pod) -> float:
    """The slowdown that the pod's annotation allows, as a fraction; infinite without one.

    Whoever wrote a limit that cannot be read still wanted one, so that counts as 0.
    """
    if not (text := pod.metadata.annotations.get(labels.MAX_SLOWDOWN, "").strip()):
        return math.inf
    try:
        return parse_slowdown(text)
    except ValueError:
        return 0.0


def is_performance(pod: Pod, profile_label: str = labels.POWER_PROFILE) -> bool:
    """Whether the pod needs full power: it says so, or its rules keep it off eco nodes."""
    return (
        _stated_class(pod) == "performance"
        or pod.spec.node_selector.get(profile_label) == "performance"
        or excludes_eco(pod.spec.affinity, profile_label)
    )


def _stated_class(pod: Pod) -> str:
    return pod.metadata.annotations.get(labels.WORKLOAD_CLASS, "").strip().lower()


def excludes_eco(affinity: Affinity | None, profile_label: str = labels.POWER_PROFILE) -> bool:
    """Whether any term of the required node affinity rules out the eco profile."""
    return affinity is not None and any(
        (rule.operator == "NotIn" and "eco" in rule.values)
        or (rule.operator == "In" and bool(rule.values) and "eco" not in rule.values)
        for term in affinity.required_terms
        for rule in term.match_expressions
        if rule.key == profile_label
    )


def is_active(pod: Pod) -> bool:
    """Whether the pod runs or still will. A bound pod that is Pending counts."""
    return pod.status.phase not in ENDED_PHASES and not pod.metadata.deletion_timestamp


def demand_of(
    pod: Pod, profile_label: str = labels.POWER_PROFILE, requests: Mapping[str, float] | None = None
) -> Demand:
    """Read a pod's class and its `pod_requests`. Raises `ValueError` on a malformed quantity."""
    amounts = pod_requests(pod) if requests is None else requests

    def total(weight: Callable[[str], float]) -> float:
        return sum((weight(name) * units for name, units in amounts.items() if "/" in name), 0.0)

    return Demand(
        performance=is_performance(pod, profile_label),
        cores=amounts.get("cpu", 0.0),
        memory_gib=amounts.get("memory", 0.0) / GIB,
        gpus=total(gpu_share) or total(metered_share),
        gpu_units=total(lambda name: gpu_share(name) > 0),
        amd_gpu=total(lambda name: name.startswith("amd.com/") and gpu_share(name)) > 0,
        max_slowdown=max_slowdown(pod),
        says_standard=_stated_class(pod) == "standard",
    )


def pod_requests(pod: Pod) -> dict[str, float]:
    """What kube-scheduler counts for the pod, by resource. Raises `ValueError` on a bad quantity.

    Containers and sidecars run together; any other init container runs beside only the sidecars
    that are listed before it. A request of the pod as a whole takes the place of their sum.
    """
    spec, status = pod.spec, pod.status
    statuses = {s.name: s for s in (*status.container_statuses, *status.init_container_statuses)}
    refused = any(
        (c.type, c.reason) == ("PodResizePending", "Infeasible") for c in status.conditions
    )
    total: dict[str, float] = {}
    starting: dict[str, float] = {}

    def add(container: Container) -> None:
        stated = [container.resources.limits | container.resources.requests]
        if (held := statuses.get(container.name)) and held.resources:
            # While it is being resized, the larger size counts, unless the node has refused it.
            stated = [*stated[refused:], held.resources.requests, held.allocated_resources]
        for name, amount in _largest(*stated).items():
            total[name] = total.get(name, 0.0) + amount

    for container in spec.init_containers:
        if container.restart_policy == "Always":
            add(container)
            continue
        own = _largest(container.resources.limits | container.resources.requests)
        for name, amount in own.items():
            starting[name] = max(starting.get(name, 0.0), total.get(name, 0.0) + amount)
    for container in spec.containers or ():
        add(container)
    for name, amount in starting.items():
        total[name] = max(total.get(name, 0.0), amount)
    if whole := spec.resources:
        # The API server fills in a missing request from the containers, or else from the limit.
        total = _largest(whole.limits) | total | _largest(whole.requests)
    for name, amount in _largest(spec.overhead).items():
        total[name] = total.get(name, 0.0) + amount
    return total


def _largest(*lists: ResourceList) -> dict[str, float]:
    amounts: dict[str, float] = {}
    for each in lists:
        for name, amount in each.items():
            amounts[name] = max(amounts.get(name, 0.0), parse_quantity(amount))
    return amounts
