"""Shares performance slots among hardware families, so that no kind of node is all eco."""

from collections.abc import Sequence

import numpy as np

from joulie.control.columns import Flags, Ints


class Families:
    """The families of a fleet whose nodes are in name order. Build it once per fleet."""

    def __init__(self, family_of_node: Sequence[str]) -> None:
        self.names = sorted(set(family_of_node))
        position = {name: index for index, name in enumerate(self.names)}
        self.of_node: Ints = np.array([position[f] for f in family_of_node], dtype=np.int64)
        self.sizes: Ints = np.bincount(self.of_node)
        starts = np.cumsum(self.sizes) - self.sizes
        # For nodes sorted by family: each one's family, and its place within that.
        sorted_family = np.repeat(np.arange(len(self.names)), self.sizes)
        self._place = np.arange(len(sorted_family)) - starts[sorted_family]
        # Sainte-Laguë: the families in the order in which they win each slot after their first.
        further = self._place > 0
        quotient = self.sizes[sorted_family[further]] / (2 * self._place[further] + 1)
        self._winners = sorted_family[further][np.argsort(-quotient, kind="stable")]

    def slots(self, total: int) -> Ints:
        """Slots per family: one each, then in proportion to size."""
        further = self._winners[: max(0, total - len(self.names))]
        return 1 + np.bincount(further, minlength=len(self.names))

    def ranks(self, preferred: Flags) -> Ints:
        """Each node's turn for a slot of its family: preferred nodes first, then by name."""
        order = np.argsort(2 * self.of_node + ~preferred, kind="stable")
        ranks = np.empty_like(self._place)
        ranks[order] = self._place
        return ranks
