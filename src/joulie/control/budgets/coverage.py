"""Which budgets cover which nodes."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from joulie.api.budgets import BudgetSpec
from joulie.api.selectors import Selector
from joulie.control.budgets.ratings import BudgetedNode, NodeLiveness
from joulie.control.columns import Flags, Floats, Ints


@dataclass(frozen=True)
class Membership:
    """Which budget covers which node: one entry for each pair, in the order of the nodes."""

    budget: Ints
    node: Ints
    budgets: int
    nodes: int

    def total(self, of_links: Floats) -> Floats:
        """For each budget, the sum of a figure that is given by pair."""
        return np.bincount(self.budget, of_links, self.budgets).astype(float)

    def sum_of(self, of_nodes: Floats) -> Floats:
        """For each budget, the sum over its nodes."""
        return self.total(of_nodes[self.node])

    def any_of(self, of_budgets: Flags) -> Flags:
        """For each node, whether this holds of any of its budgets."""
        return np.bincount(self.node, of_budgets[self.budget], self.nodes) > 0

    def pairs(self, chosen: Flags) -> Iterator[tuple[int, int]]:
        """The budget and the node of each chosen pair."""
        return zip(self.budget[chosen].tolist(), self.node[chosen].tolist(), strict=True)


@dataclass(frozen=True)
class BudgetTable:
    """The budgets and their nodes, as one allocation sees them."""

    specs: Sequence[BudgetSpec]
    nodes: Sequence[BudgetedNode]
    rows: Mapping[str, int]  # of the nodes, by name
    links: Membership
    host_overhead_watts: Floats  # by pair: what the node adds to that budget beside its processors
    doubtful: Flags  # by pair: the node's worst case is guessed, or cannot be lowered
    off: Flags  # by node

    def with_nodes(self, changed: Collection[BudgetedNode]) -> Self:
        """A copy of the table in which these versions of its nodes replace the earlier ones."""
        nodes, off = list(self.nodes), self.off.copy()
        is_changed = np.zeros(len(nodes), bool)
        for node in changed:
            row = self.rows[node.name]
            nodes[row], off[row], is_changed[row] = node, node.liveness is NodeLiveness.OFF, True
        due, watts, doubts = is_changed[self.links.node], [], []
        for budget, row in self.links.pairs(due):
            node, spec = nodes[row], self.specs[budget]
            watts.append(node.rating.host_overhead_watts(spec))
            unbound = node.ignores_cap or node.liveness is NodeLiveness.NO_AGENT
            doubts.append(unbound or bool(node.rating.lacks(spec)))
        overhead, doubtful = self.host_overhead_watts.copy(), self.doubtful.copy()
        overhead[due], doubtful[due] = watts, doubts
        return replace(self, nodes=nodes, host_overhead_watts=overhead, doubtful=doubtful, off=off)


class _SelectorIndex:
    """Selectors, each filed under the value of a label that it requires, if there is one."""

    def __init__(self, selectors: list[Selector]) -> None:
        self.selectors = selectors
        self._filed: dict[str, dict[str | None, list[int]]] = {}  # by key, then by value
        self._others: list[int] = []
        required = [[r for r in each.requirements if r.operator == "In"] for each in selectors]
        uses = Counter(requirement for own in required for requirement in own)
        for row, own in enumerate(required):
            if rarest := min(own, key=uses.__getitem__, default=None):
                for value in set(rarest.values):
                    self._filed.setdefault(rarest.key, {}).setdefault(value, []).append(row)
            else:
                self._others.append(row)

    def matching(self, labels: Mapping[str, str]) -> tuple[int, ...]:
        """The places of the selectors that these labels meet, in order."""
        rows = [row for key, filed in self._filed.items() for row in filed.get(labels.get(key), ())]
        return tuple(r for r in sorted(rows + self._others) if self.selectors[r].matches(labels))


class BudgetCoverage:
    """Matches budgets with nodes, and again only when a node's labels or the selectors change."""

    def __init__(self) -> None:
        self._index = _SelectorIndex([])
        self._labels: dict[str, Mapping[str, str]] = {}
        self._rows: dict[str, tuple[int, ...]] = {}

    def follow(
        self, specs: Sequence[BudgetSpec], labels: Mapping[str, Mapping[str, str]]
    ) -> dict[str, tuple[int, ...]]:
        """For each node that has any, in name order, the places of its budgets among `specs`."""
        selectors = [spec.node_selector.compiled() for spec in specs]
        if selectors != self._index.selectors:
            self._index, self._labels = _SelectorIndex(selectors), {}
        known, index = self._labels, self._index
        self._rows = {
            name: self._rows[name]
            if known.get(name) is own or known.get(name) == own
            else index.matching(own)
            for name, own in labels.items()
        }
        self._labels = dict(labels)
        return {name: rows for name, rows in sorted(self._rows.items()) if rows}


def tabulate(
    specs: Sequence[BudgetSpec],
    members: Sequence[BudgetedNode],
    covering: Mapping[str, Sequence[int]],
) -> BudgetTable:
    """Join the budgets and their nodes, given the answer of `BudgetCoverage.follow`."""
    budgets, nodes = [], []
    for place, member in enumerate(members):
        for row in covering[member.name]:
            budgets.append(row)
            nodes.append(place)
    links = Membership(
        np.array(budgets, np.int64), np.array(nodes, np.int64), len(specs), len(members)
    )
    blank = BudgetTable(
        specs,
        members,
        rows={member.name: row for row, member in enumerate(members)},
        links=links,
        host_overhead_watts=np.zeros(len(nodes)),
        doubtful=np.zeros(len(nodes), bool),
        off=np.zeros(len(members), bool),
    )
    return blank.with_nodes(members)
