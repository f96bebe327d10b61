"""Which nodes meet a pod's rules, as kube-scheduler would judge them once they are awake."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from joulie.api import labels
from joulie.api.core import Taint
from joulie.api.placement_rules import PlacementRules
from joulie.api.pod_details import DetailedTerm, Toleration
from joulie.api.selectors import Requirement
from joulie.control.columns import Flags, Floats, Ints
from joulie.control.nodes import NodeInfo

Key = TypeVar("Key", bound=Hashable)

_NAME = "\0name"  # stands for `matchFields`; no label has this key
_MOST_ANSWERS = 1024


class Domains(NamedTuple):
    """The nodes grouped by their value of one label."""

    of_node: Ints  # numbered from 1; a node without the label has 0
    numbers: dict[str, int]  # by value

    def totals(self, by_node: Floats) -> Floats:
        """The sum over the nodes of each domain."""
        return np.bincount(self.of_node, by_node, len(self.numbers) + 1).astype(float)


class NodeMatcher:
    """Matches placement rules against one list of nodes. No test costs more than a pass of numpy.

    Rules about the profile label are left out, since a node's profile can be changed for a pod.
    """

    def __init__(self, nodes: Sequence[NodeInfo], profile_label: str) -> None:
        self.names = [info.name for info in nodes]
        self._nodes = nodes
        self._profile_label = profile_label
        self._domains: dict[str, Domains] = {}
        self._unlabelled = Domains(np.zeros(len(nodes), np.int64), {})
        self._whole_numbers: dict[str, Floats] = {}
        self._answers: dict[PlacementRules, Flags] = {}
        self._rows_in: tuple[NodeMatcher, Ints] | None = None

    @cached_property
    def rows(self) -> dict[str, int]:
        """The place of each node in the list."""
        return {name: row for row, name in enumerate(self.names)}

    def rows_in(self, other: "NodeMatcher") -> Ints:
        """The place of each node in another list; 0 for one that it lacks."""
        if self._rows_in is None or self._rows_in[0] is not other:
            rows = [other.rows.get(name, 0) for name in self.names]
            self._rows_in = other, np.array(rows, np.int64)
        return self._rows_in[1]

    def matching(self, rules: PlacementRules) -> Flags:
        """For each node, whether it meets the rules. The caller must not change the answer."""
        if (answer := self._answers.get(rules)) is None:
            if len(self._answers) >= _MOST_ANSWERS:
                self._answers.clear()
            answer = self._answers[rules] = self._meeting(rules)
        return answer

    def passing(self, tests: Iterable[Requirement]) -> Flags:
        """For each node, whether its labels pass all the tests."""
        passing = np.ones(len(self._nodes), dtype=bool)
        for test in tests:
            if test.key != self._profile_label:
                passing &= self._passing(test)
        return passing

    def domains(self, key: str) -> Domains:
        """The nodes by their value of this label."""
        if key not in self._keys:
            return self._unlabelled
        if key not in self._domains:
            values = self.names
            if key != _NAME:
                values = [info.node.metadata.labels.get(key, _NAME) for info in self._nodes]
            numbers = {_NAME: 0}
            of_node = [numbers.setdefault(value, len(numbers)) for value in values]
            del numbers[_NAME]
            self._domains[key] = Domains(np.array(of_node, np.int64), numbers)
        return self._domains[key]

    @cached_property
    def kinds(self) -> Ints:
        """A row of numbers for each node, which differ where their hardware or a label does."""
        numbers: dict[Hashable, int] = {}
        builds = ((info.traits.model.family, info.traits.taints) for info in self._nodes)
        columns = [np.array([numbers.setdefault(build, len(numbers)) for build in builds])]
        keys = sorted(self._keys - {_NAME, labels.HOSTNAME, self._profile_label})
        by_key = (self.domains(key).of_node for key in keys)
        columns += (of_node for of_node in by_key if of_node.min() != of_node.max())
        return np.array(columns).T

    @cached_property
    def _keys(self) -> set[str]:
        return {_NAME}.union(*(info.node.metadata.labels for info in self._nodes))

    @cached_property
    def _by_taints(self) -> dict[Taint, Ints]:
        return _rows_by(info.traits.taints for info in self._nodes)

    @cached_property
    def _by_resource(self) -> dict[str, Ints]:
        return _rows_by(info.node.status.allocatable for info in self._nodes)

    def _meeting(self, rules: PlacementRules) -> Flags:
        hosts = self.passing(Requirement(key, "In", (value,)) for key, value in rules.selector)
        if rules.terms:
            in_any = np.zeros_like(hosts)
            for term in rules.terms:
                in_any |= self._in_term(term)
            hosts &= in_any
        for name in rules.resources:
            offering = np.zeros_like(hosts)
            offering[self._by_resource.get(name, [])] = True
            hosts &= offering
        for taint in untolerated(self._by_taints, rules.tolerations):
            hosts[self._by_taints[taint]] = False
        return hosts

    def _in_term(self, term: DetailedTerm) -> Flags:
        tests = [e.requirement for e in term.match_expressions]
        tests += [Requirement(_NAME, e.operator, e.values) for e in term.match_fields]
        return self.passing(tests) & bool(tests)  # an empty term matches nothing

    def _passing(self, test: Requirement) -> Flags:
        of_node, numbers = self.domains(test.key)
        passes = np.zeros(len(numbers) + 1, dtype=bool)  # by domain
        match test.operator:
            case "In" | "NotIn":
                passes[[numbers[value] for value in test.values if value in numbers]] = True
                passes ^= test.operator == "NotIn"
            case "Exists":
                passes[1:] = True
            case "DoesNotExist":
                passes[0] = True
            case "Gt" | "Lt" if numbers and test.values:
                excess = self._as_numbers(test.key) - _whole_number(test.values[0])
                passes = excess > 0 if test.operator == "Gt" else excess < 0
        passing: Flags = passes[of_node]
        return passing

    def _as_numbers(self, key: str) -> Floats:
        if key not in self._whole_numbers:
            values = map(_whole_number, self.domains(key).numbers)
            self._whole_numbers[key] = np.array([math.nan, *values])
        return self._whole_numbers[key]


def untolerated(taints: Iterable[Taint], tolerations: Iterable[Toleration]) -> Iterator[Taint]:
    """The taints that none of the tolerations covers."""
    by_key = defaultdict(list)
    for toleration in set(tolerations):
        by_key[toleration.key].append(toleration)
    for taint in taints:
        if not any(each.covers(taint) for key in ("", taint.key) for each in by_key.get(key, ())):
            yield taint


def _whole_number(text: str) -> float:
    with suppress(ValueError, OverflowError):
        return float(int(text))
    return math.nan


def _rows_by(keys_of_nodes: Iterable[Iterable[Key]]) -> dict[Key, Ints]:
    rows = defaultdict(list)
    for row, keys in enumerate(keys_of_nodes):
        for key in keys:
            rows[key].append(row)
    return {key: np.array(each) for key, each in rows.items()}
