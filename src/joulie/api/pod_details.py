"""More of a pod than most readers decode: its times, its owner, and where it may run."""

import sys
from functools import lru_cache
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
from joulie.api.pods import Demand, demand_of
from joulie.api.times import parse_time

UNFINISHED_PODS = "status.phase!=Succeeded,status.phase!=Failed"  # a field selector
_MIRROR = "kubernetes.io/config.mirror"


class _Running(Model, frozen=True):
    started_at: str | None = None


class _ContainerState(Model, frozen=True):
    running: _Running | None = None


class _ContainerStatus(Model, frozen=True):
    state: _ContainerState = field(default_factory=_ContainerState)


class _PodCondition(Model, frozen=True):
    type: str = ""
    last_transition_time: str | None = None


class _TimedStatus(PodStatus, frozen=True):
    conditions: tuple[_PodCondition, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()


class TimedPod(Pod, frozen=True):
    """A pod with the times at which it was bound and began to run."""

    status: _TimedStatus = field(default_factory=_TimedStatus)

    @property
    def started_at(self) -> float:
        """From the object, never from our clock, so that a restart finds the same."""
        status = self.status
        moments = [
            self.metadata.creation_timestamp,
            *(c.last_transition_time for c in status.conditions if c.type == "PodScheduled"),
            *(c.state.running.started_at for c in status.container_statuses if c.state.running),
        ]
        return max(parse_time(moment) or 0.0 for moment in moments)


class Owner(Model, frozen=True):
    kind: str = ""


def has_daemon_set(owners: tuple[Owner, ...]) -> bool:
    return any(owner.kind == "DaemonSet" for owner in owners)


class _OwnedMeta(ObjectMeta, frozen=True):
    owner_references: tuple[Owner, ...] = ()


class Toleration(Model, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def covers(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.effect in ("", taint.effect)
            and (self.operator == "Exists" or self.value == taint.value)
        )


class Term(NodeSelectorTerm, frozen=True):
    match_fields: tuple[MatchExpression, ...] = ()


class Terms(NodeSelector, frozen=True):
    node_selector_terms: tuple[Term, ...] | None = None


class _NodeAffinity(NodeAffinity, frozen=True):
    required: Terms | None = field(
        default=None, name="requiredDuringSchedulingIgnoredDuringExecution"
    )


class _Affinity(Affinity, frozen=True):
    node_affinity: _NodeAffinity | None = None


class _Gate(Model, frozen=True):
    name: str = ""


class _RuledSpec(PodSpec, frozen=True):
    affinity: _Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    scheduling_gates: tuple[_Gate, ...] = ()


class Rules(NamedTuple):
    """What a node must be like to take a pod, however much room it has."""

    selector: tuple[tuple[str, str], ...] = ()
    terms: tuple[Term, ...] = ()  # one of them must hold, if there are any
    tolerations: tuple[Toleration, ...] = ()
    resources: frozenset[str] = frozenset()  # the extended ones that it asks for


class DetailedPod(TimedPod, frozen=True):
    metadata: _OwnedMeta = field(default_factory=_OwnedMeta)
    spec: _RuledSpec = field(default_factory=_RuledSpec)

    @property
    def is_daemon_or_static(self) -> bool:
        """A DaemonSet or static pod, which is there for the node's sake."""
        meta = self.metadata
        return _MIRROR in meta.annotations or has_daemon_set(meta.owner_references)

    @property
    def was_tried(self) -> bool:
        return any(condition.type == "PodScheduled" for condition in self.status.conditions)

    @property
    def rules(self) -> Rules:
        spec = self.spec
        affinity = spec.affinity.node_affinity if spec.affinity else None
        required = affinity.required if affinity else None
        return Rules(
            selector=tuple(sorted(spec.node_selector.items())),
            terms=(required.node_selector_terms or ()) if required else (),
            tolerations=spec.tolerations,
            resources=frozenset(
                name
                for container in (*(spec.containers or ()), *spec.init_containers)
                for name, units in (
                    container.resources.limits | container.resources.requests
                ).items()
                if "/" in name and units not in ("0", 0)
            ),
        )


class Tenant(NamedTuple):
    """A pod as a load on its node. One that is being deleted still holds its room."""

    node: str  # empty while it waits for the scheduler
    demand: Demand
    fixture: bool = False

    @classmethod
    def of(cls, pod: DetailedPod, profile_label: str) -> "Tenant":
        demand = _shared(demand_of(pod, profile_label))
        return cls(sys.intern(pod.spec.node_name), demand, pod.is_daemon_or_static)


@lru_cache(maxsize=4096)
def _shared(demand: Demand) -> Demand:
    return demand
