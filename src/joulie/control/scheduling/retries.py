"""What to do about pods that stay pending although the simulation has a node for them.

Such pods have a rule that Joulie does not read. Waking more of the same nodes would not help, so
they get one sleeping node at a time, each as unlike as possible those that have refused them. A
round of that ends after `MOST_TRIES`, and the next one begins after a pause that doubles.
"""

import math
from collections.abc import Hashable, Mapping, Set
from dataclasses import dataclass, field

import numpy as np

from joulie.api.units import HOUR, Seconds
from joulie.control.columns import Flags, Floats, Ints
from joulie.control.scheduling.pending import Batch
from joulie.control.state import ClusterState

# kube-scheduler has refused a node that has been on offer to a pod for this long.
PATIENCE: Seconds = 60.0
MOST_TRIES = 8
FIRST_PAUSE: Seconds = HOUR / 2
LONGEST_PAUSE: Seconds = 8 * HOUR

_MOST_KINDS_COMPARED = 32


@dataclass(slots=True)
class Retry:
    """What has been tried for one batch since any of its pods was last bound."""

    pods: Set[str] = frozenset()  # as they were when last seen
    offered_since: float = math.inf  # from when all the nodes on offer have been awake
    tries: int = 0  # in this round; 0 while the simulation is believed
    trying: list[str] = field(default_factory=list)  # the nodes that are on offer in its place
    refused: set[str] = field(default_factory=set)  # in this round
    tried: set[str] = field(default_factory=set)  # in any round
    busy: Set[str] = frozenset()  # the nodes with pods that the simulation had offered
    helped: int = 0  # the pods that trying has got a node for, so that it may try more at once
    pause: Seconds = FIRST_PAUSE
    round_ends_at: float = math.inf


class Retries:
    """Remembers the refusals of each batch. A new leader starts with a first round."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._retries: dict[Hashable, Retry] = {}

    @property
    def stable_until(self) -> float:
        """When a node will count as having refused a batch, or a pause is over."""
        times = (min(r.offered_since + PATIENCE, r.round_ends_at) for r in self._retries.values())
        return min(times, default=math.inf)

    def keep(self, keys: Set[Hashable]) -> None:
        """Forget the batches that are no longer pending."""
        self._retries = {key: retry for key, retry in self._retries.items() if key in keys}

    def under_way(self, batch: Batch, now: float) -> Retry | None:
        """The batch's retry, unless the simulation is to be believed."""
        if (retry := self._retries.get(batch.key)) is None:
            return None
        known, gone = self._state.pods.by_key, retry.pods - batch.pods.keys()
        if bound := sum(key in known and known[key].node != "" for key in gone):
            retry = Retry(helped=retry.helped + bound * bool(retry.trying))
        elif now >= retry.round_ends_at:
            retry = Retry(tried=retry.tried, pause=min(2 * retry.pause, LONGEST_PAUSE))
        retry.pods, self._retries[batch.key] = set(batch.pods), retry
        return retry if retry.tries else None

    def is_refused(self, batch: Batch, offered: Mapping[int, int], now: float) -> bool:
        """Take in the rows that are on offer to a batch, and say whether it has refused them."""
        table, retry = self._state.table, self._retries.get(batch.key)
        # A scheduler that has yet to try the pods, as while it is down, has refused nothing.
        if not (offered and batch.pod.unschedulable) or any(table.phase[row] for row in offered):
            if retry:
                retry.offered_since = math.inf
            # A node that is being tried and can no longer be woken makes way for another.
            return not offered and retry is not None and bool(retry.trying)
        if retry is None:
            retry = self._retries[batch.key] = Retry(set(batch.pods))
        retry.offered_since = min(retry.offered_since, now)
        return now >= retry.offered_since + PATIENCE

    def try_others(
        self, batch: Batch, offered: Mapping[int, int], costs: Floats, now: float
    ) -> Retry:
        """Choose the next nodes for a batch that `is_refused`, among the rows of finite cost."""
        table, retry, fits = self._state.table, self._retries[batch.key], costs < math.inf
        if not retry.tries:
            retry.busy = {table.names[row] for row in offered if table.occupied[row]}
        # A node with pods may have refused because of those, which says nothing of its kind.
        empty = fits & table.awake & (table.occupied == 0) & (table.phase_since + PATIENCE <= now)
        retry.refused.update(table.names[row] for row in empty.nonzero()[0].tolist())
        retry.tried |= retry.refused
        retry.tries, retry.offered_since = retry.tries + 1, math.inf
        retry.round_ends_at, retry.trying = now + retry.pause, []
        if retry.tries <= MOST_TRIES:
            untried = fits & ~table.awake
            untried[self._rows(retry.tried)] = False
            rows = self._least_alike(untried, self._rows(retry.refused), costs)
            most = min(len(batch.pods), 1 + retry.helped)
            retry.trying = [table.names[row] for row in rows[:most].tolist()]
        return retry

    def _rows(self, names: Set[str]) -> Ints:
        rows = self._state.table.rows_of(sorted(names))
        known: Ints = rows[rows >= 0]
        return known

    def _least_alike(self, candidates: Flags, refused: Ints, costs: Floats) -> Ints:
        """The candidates that differ from every refused row, the most different first."""
        rows = candidates.nonzero()[0]
        distance = np.full(len(rows), math.inf)
        if len(rows) and len(refused):
            kinds = self._state.table.matcher.kinds
            distinct = {kinds[row].tobytes(): row for row in refused.tolist()}
            for row in list(distinct.values())[:_MOST_KINDS_COMPARED]:
                distance = np.minimum(distance, (kinds[rows] != kinds[row]).sum(axis=1))
        order = np.lexsort((costs[rows], -distance))
        unlike: Ints = rows[order[distance[order] > 0]]
        return unlike
