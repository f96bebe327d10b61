"""The stored form of a service: what `joulie capture` writes and a scenario lists.

A file of services has one JSON object a line, and its first line is `{"servicesVersion": 1}`.
"""

from collections.abc import Iterable, Iterator
from typing import Annotated, Literal, TypeAlias

import msgspec
from msgspec import Meta, field

from joulie.api.core import MatchExpression, Model
from joulie.api.pod_details import Toleration
from joulie.api.workload_policies import Objective

SERVICES_VERSION = 1
MAX_REPLICAS = 500_000  # of all services together
MAX_SAMPLES = 11_000  # in one series

Duration: TypeAlias = str | float  # `90s` or `1h30m`, or a number of seconds
_Replicas: TypeAlias = Annotated[int, Meta(ge=0, le=MAX_REPLICAS)]
_Use: TypeAlias = Annotated[float, Meta(ge=0, le=1e9)]
_Count: TypeAlias = _Replicas | Annotated[str, Meta(pattern=r"^(100|[0-9]{1,2})%$")]


class _Strict(Model, frozen=True, forbid_unknown_fields=True):
    """A mapping in which a misspelt key is an error."""


class ServiceRequests(_Strict, frozen=True):
    """What each replica requests."""

    cpu: str | float = 0.0
    """The cores, as a Kubernetes quantity."""
    memory: str | float = 0.0
    """The memory, as a Kubernetes quantity."""
    gpus: Annotated[float, Meta(ge=0, le=256)] = 0.0
    """The GPUs, counted in cards. A fraction is rounded up unless `nodes` is given. Replicas that
    share cards neither scale nor roll out, and one of them loads each card.
    """


class SpreadConstraint(_Strict, frozen=True):
    """A topology spread constraint over the service's own replicas."""

    topology_key: Annotated[str, Meta(min_length=1)]
    """The node label to spread over."""
    max_skew: Annotated[int, Meta(ge=1, le=MAX_REPLICAS)] = 1
    """The greatest difference in replicas between two values of that label."""
    when_unsatisfiable: Literal["ScheduleAnyway", "DoNotSchedule"] = "ScheduleAnyway"
    """Whether the constraint is a preference or a requirement."""


class DisruptionBudget(_Strict, frozen=True):
    """A PodDisruptionBudget over the service's replicas. It states one of its two keys."""

    min_available: _Count | None = None
    """The replicas that must stay Ready, as a number or a percentage."""
    max_unavailable: _Count | None = None
    """The replicas that may be missing, as a number or a percentage."""


class Autoscaler(_Strict, frozen=True):
    """A HorizontalPodAutoscaler that holds the replicas' use at a share of their requests."""

    max_replicas: Annotated[int, Meta(ge=1, le=MAX_REPLICAS)]
    """The greatest number of replicas."""
    min_replicas: Annotated[int, Meta(ge=1, le=MAX_REPLICAS)] = 1
    """The least number of replicas."""
    target_utilization: Annotated[float, Meta(gt=0, le=100)] = 0.6
    """The share of their requests that the replicas should use."""


class ObjectiveSpec(Objective, frozen=True, forbid_unknown_fields=True):
    """A WorkloadPolicy's objective, in which a misspelt key is an error."""


class SignalSpec(_Strict, frozen=True):
    """The latency histogram that a GPU service exports and a WorkloadPolicy names."""

    idle_latency: Duration = "100ms"
    """The time that a request takes on an idle replica without limits."""
    objective: ObjectiveSpec | None = None
    """The `threshold` and the optional `percentile`, as in a WorkloadPolicy."""


class ServiceSpec(_Strict, frozen=True):
    """A workload whose replicas run until they are told to stop.

    A list of values has one for every `step` from time 0, and begins again when it runs out. A time
    is a duration such as `90s`, or a number of seconds. A file of services has one JSON object a
    line, and its first line is `{"servicesVersion": 1}`.
    """

    name: Annotated[str, Meta(min_length=1, max_length=253)]
    """The service's name."""
    requests: ServiceRequests
    namespace: str = ""
    """Its namespace."""
    kind: Literal["Deployment", "StatefulSet", "DaemonSet", "Pod"] = "Deployment"
    """Its owner's kind. A `Pod` has no owner to replace it. A `DaemonSet` has a replica on each of
    `nodes`, or without those on every node that its rules admit.
    """
    workload_class: str = field(default="", name="class")
    """`performance`, or by default `standard`."""
    max_slowdown: str | float | None = None
    """Its own slowdown limit, as in the annotation `joulie.io/max-slowdown`."""

    replicas: _Replicas | Annotated[tuple[_Replicas, ...], Meta(max_length=MAX_SAMPLES)] = 1
    """The number of replicas, or a list of numbers. With `nodes`, the default is one for each. With
    an autoscaler, this is only the number to start with.
    """
    nodes: tuple[str, ...] | None = None
    """The node of each replica at time 0. Without this key, or if that node is gone or full, the
    stock scheduler has placed the replica.
    """
    usage: _Use | Annotated[tuple[_Use, ...], Meta(max_length=MAX_SAMPLES)] | None = None
    """The use of all replicas together, in units of one replica's request: of GPUs if it has any,
    or else of CPU. Without this key it is drawn from measured services.
    """
    cpu_utilization: Annotated[float, Meta(ge=0, le=1)] | None = None
    """For a service with GPUs, the share of its requested cores that it uses."""
    step: Duration = "10m"
    """The time for which each value of a list holds, at least a minute."""
    autoscaler: Autoscaler | None = None  # with one, `replicas` only says how many it starts with

    start: Duration = 0.0
    """When the service is created."""
    end: Duration | None = None
    """When it is deleted, by default at the end of the scenario."""
    startup: Duration = "30s"
    """The time from a replica's binding until it is Ready."""
    rollouts: Annotated[tuple[Duration, ...], Meta(max_length=MAX_SAMPLES)] = ()
    """The times at which a rollout begins."""

    gpu_vendor: Literal["", "nvidia", "amd", "intel"] = ""
    """The vendor of its GPUs, if that matters."""
    node_selector: dict[str, str | bool | int] = field(default_factory=dict)
    """The labels that a node must have."""
    node_affinity: tuple[tuple[MatchExpression, ...], ...] = ()
    """A required node affinity. Each term is a list of match expressions, and a node must pass all
    those of any one term.
    """
    tolerations: tuple[Toleration, ...] = ()
    """A pod's tolerations."""
    spread: tuple[SpreadConstraint, ...] = ()
    """Topology spread constraints over its own replicas, by default those of kube-scheduler."""
    one_per_node: bool = False
    """Whether an anti-affinity or a host port allows only one replica on a node."""
    disruption_budget: DisruptionBudget | None = None
    movable: bool = True
    """`false` if its replicas have local data or refuse eviction."""
    signal: SignalSpec | None = None


def service_lines(services: Iterable[ServiceSpec]) -> Iterator[bytes]:
    """Encode services as the lines of a file."""
    for record in ({"servicesVersion": SERVICES_VERSION}, *services):
        yield msgspec.json.encode(record) + b"\n"
