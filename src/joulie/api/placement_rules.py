"""What kube-scheduler's filters read of a pod, in a form that its replicas share.

Any tenant can write these rules, so their size is limited. A rule past a limit is left out, which
lets the pod seem to fit more nodes than it does. `control.scheduling.retries` deals with that.
"""

from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import NamedTuple, Protocol

from joulie.api import labels
from joulie.api.core import ObjectMeta
from joulie.api.pod_affinity import PodTerm, TopologyRule
from joulie.api.pod_details import (
    DetailedPod,
    DetailedSpec,
    DetailedTerm,
    FullAffinity,
    HostPort,
    Toleration,
)

MOST_ITEMS = 64  # of a pod's tests, tolerations, labels, ports, volumes or claims
MOST_VALUES = 1000  # in those tests together
MOST_POD_TERMS = 8  # of each kind; their tests are counted together

ANY_TAINT = (Toleration(operator="Exists"),)
_NO_AFFINITY = FullAffinity()
# The labels and annotations by which gang schedulers know the members of a pod group.
_GANG_KEYS = (
    "scheduling.x-k8s.io/pod-group",
    "pod-group.scheduling.sigs.k8s.io",
    "scheduling.k8s.io/group-name",
    "gang.scheduling.koordinator.sh/name",
    "pod-group-name",
)
# HAMi's extender hands these out, and no node lists them.
_OF_AN_EXTENDER = frozenset(
    f"nvidia.com/{name}" for name in ("gpumem", "gpumem-percentage", "gpucores", "priority")
)


class PlacementRules(NamedTuple):
    """What a node must be like to take a pod, however much room it has."""

    selector: tuple[tuple[str, str], ...] = ()
    terms: tuple[DetailedTerm, ...] = ()  # one of them must hold, if there are any
    tolerations: tuple[Toleration, ...] = ()
    resources: frozenset[str] = frozenset()  # those that it asks for, beside CPU and memory


class InterPodRules(NamedTuple):
    """What a pod requires of the pods around it."""

    ports: tuple[HostPort, ...] = ()
    affinity: tuple[TopologyRule, ...] = ()
    anti_affinity: tuple[TopologyRule, ...] = ()
    spread: tuple[TopologyRule, ...] = ()  # those with `DoNotSchedule`

    @property
    def label_keys(self) -> set[str]:
        """The labels of pods that these rules test."""
        rules = (*self.affinity, *self.anti_affinity, *self.spread)
        return {test.key for rule in rules for test in rule.pods or ()}


class ReplicaGroup(NamedTuple):
    """Pods that should be kept apart, and the node labels by which their domains are told."""

    name: str
    topology_keys: tuple[str, ...]

    @classmethod
    def of(cls, name: str, stated_keys: Iterable[str] = ()) -> "ReplicaGroup":
        """A group that is spread over nodes and zones, and by any other keys that it states."""
        return cls(name, tuple(dict.fromkeys([labels.HOSTNAME, labels.ZONE, *stated_keys])))


class _Test(Protocol):
    """A test of one label."""

    @property
    def values(self) -> tuple[str, ...]:
        """The values that it names."""


def placement_rules(pod: DetailedPod, resources: Iterable[str]) -> PlacementRules:
    """The rules of a pod that asks for these resources beside CPU and memory."""
    spec = pod.spec
    return PlacementRules(
        selector=tuple(sorted(spec.node_selector.items())[:MOST_ITEMS]),
        terms=spec.node_terms if _has_small_terms(spec) else (),
        tolerations=spec.tolerations if len(spec.tolerations) <= MOST_ITEMS else ANY_TAINT,
        resources=frozenset(resources) - _OF_AN_EXTENDER,
    )


def inter_pod_rules(pod: DetailedPod) -> InterPodRules:
    """The pod's host ports, and its required rules about other pods."""
    spec, affinity = pod.spec, pod.spec.affinity or _NO_AFFINITY
    hard = [c for c in spec.topology_spread_constraints if c.when_unsatisfiable == "DoNotSchedule"]
    # A spread that is judged over more nodes than the pod can use would refuse too many.
    if hard and not _has_small_node_rules(spec):
        hard = []
    return InterPodRules(
        tuple(islice(spec.host_ports, MOST_ITEMS)),
        _rules(affinity.pod_affinity.required, pod.metadata),
        _rules(affinity.pod_anti_affinity.required[:MOST_POD_TERMS], pod.metadata),
        _rules(hard, pod.metadata),
    )


def has_unread_rules(pod: DetailedPod) -> bool:
    """Whether the pod may fit fewer nodes than its `placement_rules` and `inter_pod_rules` say."""
    spec, affinity, read = pod.spec, pod.spec.affinity or _NO_AFFINITY, inter_pod_rules(pod)
    hard = sum(c.when_unsatisfiable == "DoNotSchedule" for c in spec.topology_spread_constraints)
    stated = len(affinity.pod_affinity.required) + len(affinity.pod_anti_affinity.required) + hard
    counts = len(pod.metadata.labels), len(spec.volumes), len(spec.resource_claims), len(read.ports)
    resources = (name for each in spec.containers or () for name in each.resources.limits)
    return (
        stated != len(read.affinity) + len(read.anti_affinity) + len(read.spread)
        or max(counts) >= MOST_ITEMS
        or not _has_small_node_rules(spec)
        or not _OF_AN_EXTENDER.isdisjoint(resources)
    )


def replica_group(pod: DetailedPod) -> ReplicaGroup | None:
    """The pods that this one is a replica of, or that it asks to be spread from."""
    metadata, spec, owner = pod.metadata, pod.spec, pod.metadata.owner
    apart = (spec.affinity or _NO_AFFINITY).pod_anti_affinity.preferred
    terms = (*spec.topology_spread_constraints, *(each.pod_affinity_term for each in apart))
    own = [
        rule for rule in _rules(terms[:MOST_POD_TERMS], metadata) if rule.selects(metadata.labels)
    ]
    if owner and owner.kind != "Job" and spec.restart_policy == "Always":
        name = f"{owner.kind}/{owner.name}"
    elif own:
        name = repr(own[0].pods)
    else:
        return None
    return ReplicaGroup.of(f"{metadata.namespace}/{name}", (rule.topology_key for rule in own))


def gang_of(pod: ObjectMeta) -> str:
    """The name of the pod group that is scheduled whole or not at all; empty if there is none."""
    name = labels.first_label(pod.labels, _GANG_KEYS)
    return (name or labels.first_label(pod.annotations, _GANG_KEYS))[:253]


def _rules(terms: Sequence[PodTerm], pod: ObjectMeta) -> tuple[TopologyRule, ...]:
    """All or none, since some terms of an affinity or a spread can be stricter than all of them."""
    if not 0 < len(terms) <= MOST_POD_TERMS:
        return ()
    rules = tuple(term.rule_for(pod) for term in terms)
    tests = [test for r in rules for test in (*(r.pods or ()), *(r.namespace_selector or ()))]
    few_namespaces = all(len(rule.namespaces) <= MOST_ITEMS for rule in rules)
    return rules if few_namespaces and _is_small(tests) else ()


def _has_small_node_rules(spec: DetailedSpec) -> bool:
    longest = max(len(spec.node_selector), len(spec.tolerations))
    return longest <= MOST_ITEMS and _has_small_terms(spec)


def _has_small_terms(spec: DetailedSpec) -> bool:
    terms = spec.node_terms
    tests = [test for term in terms for test in (*term.match_expressions, *term.match_fields)]
    return len(terms) <= MOST_ITEMS and _is_small(tests)


def _is_small(tests: Collection[_Test]) -> bool:
    return len(tests) <= MOST_ITEMS and sum(len(test.values) for test in tests) <= MOST_VALUES
