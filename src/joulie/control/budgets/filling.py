"""Max-min fair shares under limits that nest and overlap."""

from dataclasses import dataclass

import numpy as np

from joulie.control.columns import Flags, Floats, Ints

_TIE = 1e-12


@dataclass(frozen=True)
class Membership:
    """Which budget covers which node: one entry for each pair, in the order of the nodes."""

    budget: Ints
    node: Ints
    budgets: int
    nodes: int

    def total(self, of_links: Floats) -> Floats:
        """For each budget."""
        return np.bincount(self.budget, of_links, self.budgets).astype(float)

    def sum_of(self, of_nodes: Floats) -> Floats:
        return self.total(of_nodes[self.node])

    def any_of(self, of_budgets: Flags) -> Flags:
        """For each node."""
        return np.bincount(self.node, of_budgets[self.budget], self.nodes) > 0


def fill(links: Membership, asked: Floats, room: Floats) -> Floats:
    """The share of what it asks that each node gets.

    All shares rise together, and a budget that runs out stops its nodes. Every budget that is the
    tightest of all its nodes' stops in the same round, so the rounds are about as many as the
    levels of nesting.
    """
    share, rising, room = np.zeros(links.nodes), asked > 0, room.copy()
    while rising.any():
        wanted = links.sum_of(asked * rising)
        level = np.divide(room, wanted, out=np.ones_like(room), where=wanted > 0).clip(0, 1)
        tightest = np.ones(links.nodes)
        np.minimum.at(tightest, links.node, level[links.budget])
        held_lower = rising[links.node] & (tightest[links.node] < level[links.budget] - _TIE)
        settled = (wanted > 0) & (links.total(held_lower.astype(float)) == 0)
        stopping = rising & (links.any_of(settled) | (tightest >= 1))
        share[stopping] = tightest[stopping]
        room -= links.sum_of(asked * share * stopping)
        rising &= ~stopping
    return share


def admit(links: Membership, order: Ints, cost: Floats, room: Floats) -> tuple[Flags, Floats]:
    """Take the nodes in `order` whose cost, given by link, fits. Also gives the room then left."""
    taken = np.zeros(links.nodes, dtype=bool)
    taken[order] = True
    asked = links.total(cost * taken[links.node])
    if ((asked <= room) | (links.sum_of(taken.astype(float)) == 0)).all():
        return taken, room - asked
    left, budget, costs = room.tolist(), links.budget.tolist(), cost.tolist()
    starts = links.node.searchsorted(np.arange(links.nodes + 1)).tolist()
    for node in order.tolist():
        own = range(starts[node], starts[node + 1])
        if all(costs[link] <= left[budget[link]] for link in own):
            for link in own:
                left[budget[link]] -= costs[link]
        else:
            taken[node] = False
    return taken, np.array(left)
