"""kube-scheduler's filters for pod affinity, anti-affinity and topology spread."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from joulie.api.placement_rules import ANY_TAINT, InterPodRules, PlacementRules
from joulie.api.pod_affinity import TopologyRule
from joulie.control.columns import Flags, Floats, Ints
from joulie.control.pod_index import PodIndex
from joulie.control.pods import PodInfo, label_map
from joulie.control.scheduling.effort import Effort
from joulie.control.state import ClusterState

_NAMESPACE_NAME = "kubernetes.io/metadata.name"
_NO_RULES = InterPodRules()


class _Tally(NamedTuple):
    """The pods that one rule selects, in each of its domains."""

    rule: TopologyRule
    domain: Ints  # of each node of the cluster
    pods: Floats
    selects_itself: bool


class InterPodFilter:
    """Says where the next of some equal pods may go. It counts pods on unmanaged nodes too.

    `indexes` hold the pods that are bound and those that are assumed. Raises `Exhausted` when
    the pods' namespace has used up its `effort`.
    """

    def __init__(
        self, state: ClusterState, pod: PodInfo, indexes: Sequence[PodIndex], effort: Effort
    ) -> None:
        self._state, self._pod, self._indexes, self._effort = state, pod, indexes, effort
        self._nodes = state.all_nodes
        self._rows = state.table.matcher.rows_in(self._nodes)
        self._labels = label_map(pod.labels)
        rules = pod.inter_pod or _NO_RULES
        self._barred = self._repelled()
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
        for _, domain, pods, _ in self._anti:
            passed &= pods[domain] == 0
        # The first of some pods that want to be with each other may go anywhere.
        is_first = all(t.selects_itself and not t.pods.any() for t in self._affinity)
        for _, domain, pods, _ in self._affinity:
            passed &= domain > 0 if is_first else pods[domain] > 0
        for (rule, domain, pods, selects_itself), counted in self._spread:
            fewest = pods[counted].min() if np.count_nonzero(counted) >= rule.min_domains else 0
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

    def _tally(self, rule: TopologyRule, by_node: Floats) -> _Tally:
        domains = self._nodes.domains(rule.topology_key)
        pods = domains.totals(by_node)
        pods[0] = 0
        return _Tally(rule, domains.of_node, pods, self._applies_to_pod(rule))

    def _spread_tally(self, rule: TopologyRule) -> tuple[_Tally, Flags]:
        """The tally of a spread constraint, and which domains it compares."""
        own, nodes, eligible = self._pod.rules or PlacementRules(), self._nodes, self._labelled
        if rule.honors_affinity:
            eligible = eligible & nodes.matching(PlacementRules(own.selector, own.terms, ANY_TAINT))
        if rule.honors_taints:
            eligible = eligible & nodes.matching(PlacementRules(tolerations=own.tolerations))
            asleep = self._state.sleepers - self._indexes[-1].by_node.keys()
            eligible[[nodes.rows[name] for name in asleep]] = False
        # Here, unlike in an affinity, an empty selector counts no pod.
        pods = self._selected([rule] if rule.pods else [], with_terminating=False)
        counted = nodes.domains(rule.topology_key).totals(eligible.astype(float)) > 0
        return self._tally(rule, pods * eligible), counted

    def _repelled(self) -> Flags:
        """The nodes that the anti-affinity of other pods closes to this one."""
        barred = np.zeros(len(self._nodes.names), dtype=bool)
        namespace, rows = self._pod.namespace, self._nodes.rows
        for index in self._indexes:
            self._effort.spend(len(index.by_anti_affinity) / 10)
            for rule, nodes in index.by_anti_affinity.items():
                if namespace not in rule.namespaces and rule.namespace_selector is None:
                    continue
                self._effort.spend(1 + len(rule.pods or ()))
                if self._applies_to_pod(rule):
                    self._effort.spend(len(nodes) / 10 + len(barred) / 100)
                    domain = self._nodes.domains(rule.topology_key).of_node
                    taken = domain[[rows[name] for name in nodes if name in rows]]
                    barred |= np.isin(domain, taken[taken > 0], kind="table")
        return barred

    def _selected(self, rules: Sequence[TopologyRule], *, with_terminating: bool = True) -> Floats:
        """For each node, its pods that all these rules select. Without rules there are none."""
        counts, rows = np.zeros(len(self._nodes.names)), self._nodes.rows
        if not rules or any(rule.pods is None for rule in rules):
            return counts
        for nodes in self._matching(rules, with_terminating=with_terminating):
            self._effort.spend(len(nodes) / 5)
            for name, pods in nodes.items():
                if name in rows:
                    counts[rows[name]] += pods
        return counts

    def _matching(
        self, rules: Sequence[TopologyRule], *, with_terminating: bool
    ) -> Iterator[Mapping[str, int]]:
        tests = [test for rule in rules for test in rule.pods or ()]
        # Most pods are ruled out by one label, without taking their labels apart.
        equal = (test for test in tests if test.operator == "In" and len(test.values) == 1)
        needed = next((f"{test.key}={test.values[0]}" for test in equal), "")
        for index in self._indexes:
            for namespace in self._namespaces(rules, index):
                groups = index.by_labels[namespace]
                self._effort.spend(len(groups) / 5)
                for (tags, terminating), nodes in groups.items():
                    if (not needed or needed in tags) and (with_terminating or not terminating):
                        self._effort.spend(len(tags) / 3 + len(tests))
                        own = label_map(tags)
                        if all(test.matches(own) for test in tests):
                            yield nodes

    def _namespaces(self, rules: Sequence[TopologyRule], index: PodIndex) -> Iterator[str]:
        """Those with pods that all the rules cover."""
        first, known = rules[0], index.by_labels.keys()
        for name in known & first.namespaces if first.namespace_selector is None else known:
            if all(self._covers(rule, name) for rule in rules):
                yield name

    def _applies_to_pod(self, rule: TopologyRule) -> bool:
        return self._covers(rule, self._pod.namespace) and rule.selects(self._labels)

    def _covers(self, rule: TopologyRule, namespace: str) -> bool:
        if namespace in rule.namespaces or (tests := rule.namespace_selector) is None:
            return namespace in rule.namespaces
        self._effort.spend(1 + len(tests))
        tags = self._state.namespaces.get(namespace) or {_NAMESPACE_NAME: namespace}
        return all(test.matches(tags) for test in tests)
