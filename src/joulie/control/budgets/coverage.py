"""Which budgets cover which nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from joulie.api.budgets import BudgetSpec
from joulie.api.selectors import Selector
from joulie.control.budgets.ratings import BudgetedNode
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


@dataclass(frozen=True)
class BudgetTable:
    """The budgets and their nodes, as one allocation sees them."""

    specs: Sequence[BudgetSpec]
    nodes: Sequence[BudgetedNode]
    links: Membership
    host_overhead_watts: Floats  # by pair: what the node adds to that budget beside its processors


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
    budgets, nodes, host_overhead_watts = [], [], []
    for place, member in enumerate(members):
        for row in covering[member.name]:
            budgets.append(row)
            nodes.append(place)
            host_overhead_watts.append(member.rating.host_overhead_watts(specs[row]))
    links = Membership(
        np.array(budgets, np.int64), np.array(nodes, np.int64), len(specs), len(members)
    )
    return BudgetTable(specs, members, links, np.array(host_overhead_watts, float))
