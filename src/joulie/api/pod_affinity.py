"""A pod's rules about other pods: affinity, anti-affinity and topology spread."""

from collections.abc import Mapping

from msgspec import Struct, field

from joulie.api.core import MatchExpression, Model, ObjectMeta
from joulie.api.selectors import Requirement

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class LabelSelector(Model, frozen=True):
    """A selector of pods or namespaces. An empty one takes all."""

    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: tuple[MatchExpression, ...] = ()

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        """The tests that must all hold."""
        equal = (Requirement(key, "In", (value,)) for key, value in self.match_labels.items())
        return (*equal, *(test.requirement for test in self.match_expressions))

    def matches(self, labels: Mapping[str, str]) -> bool:
        """Whether an object with these labels is selected."""
        return self.match_labels.items() <= labels.items() and all(
            test.requirement.matches(labels) for test in self.match_expressions
        )


class TopologyRule(Struct, frozen=True, gc=False, cache_hash=True):
    """A `PodTerm` with its pod's namespace and labels filled in, so that replicas share it."""

    topology_key: str
    pods: tuple[Requirement, ...] | None  # None selects no pod
    namespaces: frozenset[str]
    namespace_selector: tuple[Requirement, ...] | None = None  # adds to `namespaces`
    # The rest is for a spread constraint.
    max_skew: int = 1
    min_domains: int = 1
    honors_affinity: bool = True
    honors_taints: bool = False

    def selects(self, labels: Mapping[str, str]) -> bool:
        """Whether it counts a pod of its namespaces that has these labels."""
        return self.pods is not None and all(test.matches(labels) for test in self.pods)


class PodTerm(Model, frozen=True):
    """A spread constraint or a term of an affinity for pods: which pods, and in which domains."""

    topology_key: str = ""
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    max_skew: int = 1
    min_domains: int = 1
    when_unsatisfiable: str = ""
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"

    def selects(self, labels: Mapping[str, str]) -> bool:
        """Whether its label selector takes the pods that have these labels."""
        return self.label_selector is not None and self.label_selector.matches(labels)

    def rule_for(self, pod: ObjectMeta) -> TopologyRule:
        """What the term asks on behalf of that pod."""
        pods, scope = self.label_selector, self.namespace_selector
        tests = pods.requirements if pods else ()
        # Older API servers leave `matchLabelKeys` for kube-scheduler to merge.
        merged = {test.key for test in tests}
        keys = (key for key in self.match_label_keys if key in pod.labels and key not in merged)
        alike = (Requirement(key, "In", (pod.labels[key],)) for key in keys)
        return TopologyRule(
            self.topology_key,
            None if pods is None else (*tests, *alike),
            frozenset(self.namespaces or ([pod.namespace] if scope is None else [])),
            None if scope is None else scope.requirements,
            self.max_skew,
            self.min_domains,
            self.node_affinity_policy == "Honor",
            self.node_taints_policy == "Honor",
        )


class _WeightedTerm(Model, frozen=True):
    """A preferred term of an affinity for pods."""

    pod_affinity_term: PodTerm = field(default_factory=PodTerm)


class PodAffinity(Model, frozen=True):
    """An affinity or anti-affinity for pods."""

    required: tuple[PodTerm, ...] = field(default=(), name=REQUIRED)
    preferred: tuple[_WeightedTerm, ...] = field(default=(), name=PREFERRED)
