"""Which budgets cover which nodes."""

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


class Coverage:
    """Matches budgets with nodes. A selector meets a node again only when one of them is new."""

    def __init__(self) -> None:
        self._selectors: list[Selector] = []
        self._labels: dict[str, Mapping[str, str]] = {}
        self._rows: dict[str, tuple[int, ...]] = {}

    def follow(
        self, specs: Sequence[BudgetSpec], labels: Mapping[str, Mapping[str, str]]
    ) -> dict[str, tuple[int, ...]]:
        """For each node that has any, in name order, the places of its budgets among `specs`."""
        selectors = [spec.node_selector.compiled() for spec in specs]
        if selectors != self._selectors:
            self._rematch(selectors)
        self._rows = {
            name: self._rows[name]
            if self._labels.get(name) == own
            else tuple(row for row, selector in enumerate(selectors) if selector.matches(own))
            for name, own in labels.items()
        }
        self._labels = dict(labels)
        return {name: rows for name, rows in sorted(self._rows.items()) if rows}

    def _rematch(self, selectors: list[Selector]) -> None:
        matched: dict[Selector, list[str]] = {selector: [] for selector in self._selectors}
        for name, rows in self._rows.items():
            for selector in {self._selectors[row] for row in rows}:
                matched[selector].append(name)
        fresh: dict[str, list[int]] = {name: [] for name in self._labels}
        for row, selector in enumerate(selectors):
            if selector not in matched:
                matched[selector] = [n for n, own in self._labels.items() if selector.matches(own)]
            for name in matched[selector]:
                fresh[name].append(row)
        self._selectors, self._rows = selectors, {n: tuple(rows) for n, rows in fresh.items()}


def tabulate(
    specs: Sequence[BudgetSpec],
    members: Sequence[BudgetedNode],
    covering: Mapping[str, Sequence[int]],
) -> BudgetTable:
    """Join the budgets and their nodes, given the answer of `Coverage.follow`."""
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
