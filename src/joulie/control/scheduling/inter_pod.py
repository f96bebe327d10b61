"""kube-scheduler's filters for pod affinity, anti-affinity and topology spread."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from joulie.api.core import Taint
from joulie.api.placement_rules import ANY_TAINT, MOST_ITEMS, InterPodRules, PlacementRules
from joulie.api.pod_affinity import TopologyRule
from joulie.api.pod_details import Toleration
from joulie.api.selectors import Requirement
from joulie.control.columns import Flags, Floats, Ints
from joulie.control.matching import untolerated
from joulie.control.pod_index import Neighbours
from joulie.control.pods import PodInfo, decidable, label_map
from joulie.control.scheduling.effort import Effort, Exhausted
from joulie.control.state import ClusterState

_NAMESPACE_NAME = "kubernetes.io/metadata.name"
_NO_RULES = InterPodRules()


class Undecidable(Exception):
    """A rule tests labels of the pending pod, or of a namespace, that are not known."""


class NeighbourCounts:
    """The pods that are bound, and those that one simulation has placed so far."""

    def __init__(self, state: ClusterState) -> None:
        self.state = state
        self.indexes = state.pods.neighbours, Neighbours()
        self.assumed: dict[str, list[tuple[PodInfo, int]]] = {}  # so many of each, by node
        self.log: list[str] = []  # the node of each of those, in turn
        self.effort = Effort()
        # Apart, so that no tenant's rules can use up what another has for its own.
        self.effort_on_others = Effort()

    def assume(self, pod: PodInfo, node: str, pods: int) -> None:
        """Count so many pods like this one on a node, or one less if the number is -1."""
        self.log.append(node)
        self.indexes[-1].count(pod, node, pods)
        self.assumed.setdefault(node, []).append((pod, pods))

    def forget_after(self, count: int) -> None:
        """Undo all but the first so many calls of `assume`."""
        while len(self.log) > count:
            pod, pods = self.assumed[node := self.log.pop()].pop()
            self.indexes[-1].count(pod, node, -pods)
            if not self.assumed[node]:
                del self.assumed[node]

    def barred_now(self, tolerations: Sequence[Toleration]) -> Flags:
        """For each of all nodes, whether a taint keeps such a pod off it, if only for a while."""
        nodes = self.state.all_nodes
        self.effort.spend(len(self._tainted) + len(nodes.names) / 100 + len(self.assumed) / 10)
        barred = np.zeros(len(nodes.names), dtype=bool)
        for taint in untolerated(self._tainted, tolerations):
            barred[self._tainted[taint]] = True
        for name, pods in self.assumed.items():  # it is about to be emptied, or else to be woken
            barred[nodes.rows[name]] = pods[0][1] < 0
        return barred

    @cached_property
    def _tainted(self) -> dict[Taint, Ints]:
        rows = defaultdict(list)
        for row, name in enumerate(self.state.all_nodes.names):
            for taint in self.state.nodes[name].node.spec.taints:
                if taint.effect != "PreferNoSchedule":
                    rows[Taint(taint.key, taint.effect, taint.value)].append(row)
        return {taint: np.array(each) for taint, each in rows.items()}


class _Selection(NamedTuple):
    """The pods on each node that a rule selects, and those with too many labels to tell."""

    pods: Floats
    unsure: Floats


class _Tally(NamedTuple):
    """The pods that one rule selects, in each of its domains."""

    rule: TopologyRule
    domain: Ints  # of each node of the cluster
    pods: Floats
    unsure: Floats  # these count wherever that admits more nodes
    selects_itself: bool


class InterPodFilter:
    """Says where the next of some equal pods may go. It counts pods on unmanaged nodes too.

    Raises `Undecidable`, or `Exhausted` when the pods' namespace has used up its effort. If it
    `is_strict`, it does so for the rules of other pods too.
    """

    def __init__(self, pod: PodInfo, around: NeighbourCounts, *, is_strict: bool = False) -> None:
        state = self._state = around.state
        self._pod, self._around, self._effort = pod, around, around.effort
        self._nodes = state.all_nodes
        self._rows = state.table.matcher.rows_in(self._nodes)
        self._labels = label_map(pod.labels)
        rules = pod.inter_pod or _NO_RULES
        self._barred = self._repelled(() if is_strict else (Exhausted, Undecidable))
        self._anti = [self._tally(rule, self._selected([rule])) for rule in rules.anti_affinity]
        # A pod counts for an affinity only if it meets every one of its terms.
        wanted = self._selected(rules.affinity)
        self._affinity = [self._tally(rule, wanted) for rule in rules.affinity]
        self._labelled = np.ones(len(self._nodes.names), dtype=bool)
        for rule in rules.spread:
            self._labelled &= self._nodes.domains(rule.topology_key).of_node > 0
        self._spread = [self._spread_tally(rule) for rule in rules.spread]

    @property
    def depends_on_itself(self) -> bool:
        """Whether one such pod can change the answer for the next."""
        tallies = (*self._anti, *self._affinity, *(tally for tally, _ in self._spread))
        return any(tally.selects_itself for tally in tallies)

    def admits(self) -> Flags:
        """The answer for each row of the table."""
        passed = self._labelled & ~self._barred
        self._effort.spend(
            (2 + len(self._anti + self._affinity + self._spread)) * len(passed) / 200
        )
        for _, domain, pods, _, _ in self._anti:
            passed &= pods[domain] == 0
        # The first of some pods that want to be with each other may go anywhere.
        is_first = all(t.selects_itself and not t.pods.any() for t in self._affinity)
        for _, domain, pods, unsure, _ in self._affinity:
            passed &= domain > 0 if is_first else (pods + unsure)[domain] > 0
        for (rule, domain, pods, unsure, selects_itself), counted in self._spread:
            enough = np.count_nonzero(counted) >= rule.min_domains
            fewest = (pods + unsure)[counted].min() if enough else 0
            passed &= pods[domain] + selects_itself - fewest <= rule.max_skew
        admitted: Flags = passed[self._rows]
        return admitted

    def add(self, row: int) -> None:
        """Count one such pod on a row of the table."""
        node = self._rows[row]
        together = self._affinity if all(t.selects_itself for t in self._affinity) else []
        for tally in (*self._anti, *together):
            tally.pods[tally.domain[node]] += tally.selects_itself and tally.domain[node] > 0
        for tally, counted in self._spread:
            tally.pods[tally.domain[node]] += tally.selects_itself and bool(tally.rule.pods)
            counted[tally.domain[node]] = True

    def _tally(self, rule: TopologyRule, selection: _Selection) -> _Tally:
        self._effort.spend(10 + len(selection.pods) / 100)
        domains = self._nodes.domains(rule.topology_key)
        pods, unsure = map(domains.totals, selection)
        pods[0] = unsure[0] = 0
        return _Tally(rule, domains.of_node, pods, unsure, self._applies_to_pod(rule, self._effort))

    def _spread_tally(self, rule: TopologyRule) -> tuple[_Tally, Flags]:
        """The tally of a spread constraint, and which domains it compares."""
        own, nodes, eligible = self._pod.rules or PlacementRules(), self._nodes, self._labelled
        if rule.honors_affinity:
            eligible = eligible & nodes.matching(PlacementRules(own.selector, own.terms, ANY_TAINT))
        if rule.honors_taints:
            eligible = eligible & ~self._around.barred_now(own.tolerations)
        # Here, unlike in an affinity, an empty selector counts no pod.
        pods, unsure = self._selected([rule] if rule.pods else [], with_terminating=False)
        counted = nodes.domains(rule.topology_key).totals(eligible.astype(float)) > 0
        return self._tally(rule, _Selection(pods * eligible, unsure * eligible)), counted

    def _repelled(self, ignored: tuple[type[Exception], ...]) -> Flags:
        """The nodes that the anti-affinity of other pods closes to this one, within the effort."""
        barred = np.zeros(len(self._nodes.names), dtype=bool)
        rows, effort = self._nodes.rows, self._around.effort_on_others
        bound, assumed = (index.repelling(self._pod.namespace) for index in self._around.indexes)
        with suppress(*ignored):
            for rule, nodes in (each for own in (*bound, *assumed) for each in own.items()):
                try:
                    if not self._applies_to_pod(rule, effort):
                        continue
                except Undecidable:
                    if ignored:
                        continue
                    raise
                effort.spend(30 + len(nodes) / 10 + len(barred) / 100)
                moved = next((own[rule] for own in assumed if rule in own), {})
                there = (n for n, pods in nodes.items() if pods + min(0, moved.get(n, 0)) > 0)
                domain = self._nodes.domains(rule.topology_key).of_node
                taken = domain[[rows[name] for name in there if name in rows]]
                barred |= np.isin(domain, taken[taken > 0], kind="table")
        return barred

    def _selected(
        self, rules: Sequence[TopologyRule], *, with_terminating: bool = True
    ) -> _Selection:
        """The pods that all these rules select. Without rules there are none."""
        found, rows = _Selection(*np.zeros((2, len(self._nodes.names)))), self._nodes.rows
        if not rules or any(rule.pods is None for rule in rules):
            return found
        for nodes, is_sure in self._matching(rules, with_terminating=with_terminating):
            self._effort.spend(len(nodes) / 5)
            counts = found.pods if is_sure else found.unsure
            for name, pods in nodes.items():
                if name in rows:
                    counts[rows[name]] += pods
        return found

    def _matching(
        self, rules: Sequence[TopologyRule], *, with_terminating: bool
    ) -> Iterator[tuple[Mapping[str, int], bool]]:
        tests = [test for rule in rules for test in rule.pods or ()]
        steps = _steps(tests)
        # Most pods are ruled out by one label, without taking their labels apart.
        equal = (test for test in tests if test.operator == "In" and len(test.values) == 1)
        needed = next((f"{test.key}={test.values[0]}" for test in equal), "")
        for index in self._around.indexes:
            for namespace in self._namespaces(rules, index):
                groups = index.by_labels[namespace]
                self._effort.spend(len(groups) / 5)
                for (tags, terminating), nodes in groups.items():
                    may_match = not needed or needed in tags or len(tags) > MOST_ITEMS
                    if may_match and (with_terminating or not terminating):
                        self._effort.spend(len(tags) / 3 + steps)
                        own, decided = label_map(tags), decidable(tags, tests)
                        if all(test.matches(own) for test in decided):
                            yield nodes, len(decided) == len(tests)

    def _namespaces(self, rules: Sequence[TopologyRule], index: Neighbours) -> Iterator[str]:
        """Those with pods that all the rules cover."""
        first, known = rules[0], index.by_labels.keys()
        for name in known & first.namespaces if first.namespace_selector is None else known:
            if all(self._covers(rule, name, self._effort) for rule in rules):
                yield name

    def _applies_to_pod(self, rule: TopologyRule, effort: Effort) -> bool:
        if not self._covers(rule, self._pod.namespace, effort):
            return False
        effort.spend(_steps(tests := rule.pods or ()))
        if len(decidable(self._pod.labels, tests)) < len(tests):
            raise Undecidable
        return rule.selects(self._labels)

    def _covers(self, rule: TopologyRule, namespace: str, effort: Effort) -> bool:
        effort.spend(_steps(rule.namespace_selector or ()))
        if namespace in rule.namespaces or (tests := rule.namespace_selector) is None:
            return namespace in rule.namespaces
        if (tags := self._state.namespaces.get(namespace)) is None:
            if any(test.key != _NAMESPACE_NAME for test in tests):
                raise Undecidable
            tags = {_NAMESPACE_NAME: namespace}
        return all(test.matches(tags) for test in tests)


def _steps(tests: Sequence[Requirement]) -> float:
    """The effort of trying these tests on one object."""
    return 1 + sum(1 + len(test.values) / 50 for test in tests) if tests else 1
