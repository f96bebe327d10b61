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
    memory: str | float = 0.0
    gpus: Annotated[float, Meta(ge=0, le=256)] = 0.0  # in cards, so a shared one is a fraction


class SpreadConstraint(_Strict, frozen=True):
    """A topology spread constraint over the service's own replicas."""

    topology_key: Annotated[str, Meta(min_length=1)]
    max_skew: Annotated[int, Meta(ge=1, le=MAX_REPLICAS)] = 1
    when_unsatisfiable: Literal["ScheduleAnyway", "DoNotSchedule"] = "ScheduleAnyway"


class DisruptionBudget(_Strict, frozen=True):
    """A PodDisruptionBudget over the service's replicas. It states one of its two keys."""

    min_available: _Count | None = None
    max_unavailable: _Count | None = None


class Autoscaler(_Strict, frozen=True):
    """A HorizontalPodAutoscaler that holds the replicas' use at a share of their requests."""

    max_replicas: Annotated[int, Meta(ge=1, le=MAX_REPLICAS)]
    min_replicas: Annotated[int, Meta(ge=1, le=MAX_REPLICAS)] = 1
    target_utilization: Annotated[float, Meta(gt=0, le=100)] = 0.6


class ObjectiveSpec(Objective, frozen=True, forbid_unknown_fields=True):
    """A WorkloadPolicy's objective, in which a misspelt key is an error."""


class SignalSpec(_Strict, frozen=True):
    """The latency histogram that a GPU service exports and a WorkloadPolicy names."""

    idle_latency: Duration = "100ms"  # of a request on an idle replica, without limits
    objective: ObjectiveSpec | None = None


class ServiceSpec(_Strict, frozen=True):
    """A workload whose replicas run until they are told to stop.

    Each series has a value for every `step` from time 0, and begins again when it runs out.
    """

    name: Annotated[str, Meta(min_length=1, max_length=253)]
    requests: ServiceRequests
    namespace: str = ""
    # A `Pod` has no owner to replace it. A `DaemonSet` has a replica on each of `nodes`, or
    # without those on every node that its rules admit.
    kind: Literal["Deployment", "StatefulSet", "DaemonSet", "Pod"] = "Deployment"
    workload_class: str = field(default="", name="class")
    max_slowdown: str | float | None = None

    replicas: _Replicas | Annotated[tuple[_Replicas, ...], Meta(max_length=MAX_SAMPLES)] = 1
    # Where its replicas are at time 0. Without the key, the stock scheduler has placed them.
    nodes: tuple[str, ...] | None = None
    # The use of all replicas together, in units of one replica's request: of GPUs if it has any,
    # or else of CPU. Without the key it is drawn from measured services.
    usage: _Use | Annotated[tuple[_Use, ...], Meta(max_length=MAX_SAMPLES)] | None = None
    # For a service with GPUs: the share of its requested cores that it uses.
    cpu_utilization: Annotated[float, Meta(ge=0, le=1)] | None = None
    step: Duration = "10m"
    autoscaler: Autoscaler | None = None  # with one, `replicas` only says how many it starts with

    start: Duration = 0.0
    end: Duration | None = None  # None: with the scenario
    startup: Duration = "30s"  # from a replica's binding until it is Ready
    rollouts: Annotated[tuple[Duration, ...], Meta(max_length=MAX_SAMPLES)] = ()

    gpu_vendor: Literal["", "nvidia", "amd", "intel"] = ""
    node_selector: dict[str, str | bool | int] = field(default_factory=dict)
    # A required node affinity. A node must pass all the tests of any one of these terms.
    node_affinity: tuple[tuple[MatchExpression, ...], ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    spread: tuple[SpreadConstraint, ...] = ()  # none: kube-scheduler's default constraints
    one_per_node: bool = False  # by a required anti-affinity, or by a host port
    disruption_budget: DisruptionBudget | None = None
    movable: bool = True  # false where its replicas have local data, or refuse eviction
    signal: SignalSpec | None = None


def service_lines(services: Iterable[ServiceSpec]) -> Iterator[bytes]:
    """Encode services as the lines of a file."""
    for record in ({"servicesVersion": SERVICES_VERSION}, *services):
        yield msgspec.json.encode(record) + b"\n"
