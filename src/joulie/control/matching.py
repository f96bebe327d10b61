"""Which nodes meet a pod's rules, as kube-scheduler would judge them once they are awake."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from joulie.api import labels
from joulie.api.core import Node, Taint
from joulie.api.pod_details import Rules, Term
from joulie.api.selectors import Requirement
from joulie.control.columns import Flags

Key = TypeVar("Key", bound=Hashable)

_NAME = "\0name"  # stands for `matchFields`; no label has this key
# These go when the node is awake again.
_PASSING_TAINTS = {
    labels.SLEEP_TAINT,
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.cloudprovider.kubernetes.io/shutdown",
}
# A network plugin sets these while it is down, as it is on a node that sleeps.
_TAINTS_OF_SLEEP = {"node.kubernetes.io/network-unavailable", "node.cilium.io/agent-not-ready"}


class Traits(NamedTuple):
    name: str
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    resources: tuple[str, ...]

    @classmethod
    def of(cls, node: Node, profile_label: str) -> "Traits":
        asleep = labels.SLEEP_RECORD in node.metadata.annotations
        return cls(
            node.metadata.name,
            {key: value for key, value in node.metadata.labels.items() if key != profile_label},
            tuple(
                Taint(taint.key, taint.effect, taint.value)
                for taint in node.spec.taints
                if taint.effect != "PreferNoSchedule"
                and taint.key not in _PASSING_TAINTS
                and not (asleep and taint.key in _TAINTS_OF_SLEEP)
            ),
            tuple(node.status.allocatable),
        )


class NodeMatcher:
    """Answers for one list of nodes. Rules about the profile label are left out."""

    def __init__(self, nodes: Sequence[Traits], profile_label: str) -> None:
        self.nodes = nodes
        self._profile_label = profile_label
        self._by_taint = _rows_by(node.taints for node in nodes)
        self._by_resource = _rows_by(node.resources for node in nodes)
        self._by_label: dict[str, dict[str | None, list[int]]] = {}
        self._answers: dict[Rules, Flags] = {}

    def hosts(self, rules: Sequence[Rules]) -> Flags:
        """Rules by nodes."""
        known = self._answers
        self._answers = {r: known[r] if r in known else self._meeting(r) for r in rules}
        return np.array([self._answers[r] for r in rules], bool).reshape(-1, len(self.nodes))

    def _meeting(self, rules: Rules) -> Flags:
        hosts = self._all_of(Requirement(key, "In", (value,)) for key, value in rules.selector)
        if rules.terms:
            hosts &= np.any([self._in_term(term) for term in rules.terms], axis=0)
        for name in rules.resources:
            hosts &= self._flags([self._by_resource.get(name, [])])
        for taint, rows in self._by_taint.items():
            if not any(toleration.covers(taint) for toleration in rules.tolerations):
                hosts[rows] = False
        return hosts

    def _in_term(self, term: Term) -> Flags:
        tests = [e.requirement for e in term.match_expressions]
        tests += [Requirement(_NAME, e.operator, e.values) for e in term.match_fields]
        return self._all_of(tests) & bool(tests)  # an empty term matches nothing

    def _all_of(self, tests: Iterable[Requirement]) -> Flags:
        passing = np.ones(len(self.nodes), dtype=bool)
        for test in tests:
            if test.key != self._profile_label:
                passing &= self._passing(test)
        return passing

    def _passing(self, test: Requirement) -> Flags:
        key = test.key
        if key not in self._by_label:
            values = (node.name if key == _NAME else node.labels.get(key) for node in self.nodes)
            self._by_label[key] = _rows_by([value] for value in values)
        rows = self._by_label[key]
        if test.operator in ("In", "NotIn"):
            return self._flags(rows.get(v, []) for v in test.values) ^ (test.operator == "NotIn")
        return self._flags(rows[v] for v in rows if test.matches({} if v is None else {key: v}))

    def _flags(self, groups: Iterable[list[int]]) -> Flags:
        flags = np.zeros(len(self.nodes), dtype=bool)
        flags[[row for rows in groups for row in rows]] = True
        return flags


def _rows_by(keys_of_nodes: Iterable[Iterable[Key]]) -> dict[Key, list[int]]:
    rows = defaultdict(list)
    for row, keys in enumerate(keys_of_nodes):
        for key in keys:
            rows[key].append(row)
    return dict(rows)
