"""Groups the pending pods into batches of equal pods, and picks those that one pass looks at."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Set
from typing import NamedTuple

from joulie.api.pod_affinity import TopologyRule
from joulie.control.pod_index import PendingKey, PodKind
from joulie.control.pods import PodInfo
from joulie.control.scheduling.claims import NO_NEEDS, ClaimNeeds
from joulie.control.state import ClusterState

MOST_BATCHES = 128


class Batch(NamedTuple):
    """Pending pods that fit the same nodes."""

    key: Hashable  # the same from one pass to the next
    kind: PodKind
    pod: PodInfo  # the first of them
    pods: Mapping[str, PodInfo]
    claims: ClaimNeeds = NO_NEEDS


class PendingBatches:
    """Takes turns among the batches when there are more than `MOST_BATCHES`.

    Namespaces take turns too, and a batch that found no node goes to the back. So pods that fit
    nowhere delay another pod by a few passes at most, and one of another namespace not at all.
    """

    def __init__(self, state: ClusterState) -> None:
        self.keys: Set[Hashable] = frozenset()  # of all batches, picked or not
        self.has_unseen = False  # whether some that were not picked have never been
        self._state = state
        self._passes = 0
        self._passed_over_in: dict[Hashable, int] = {}  # the pass in which each last found no node

    def pick(self) -> list[Batch]:
        """The batches for this pass, the oldest first."""
        batches = sorted(self._all(), key=lambda batch: batch.pod.created_at)
        self.keys, self.has_unseen = {batch.key for batch in batches}, False
        if len(batches) <= MOST_BATCHES:
            self._passed_over_in = {}
            return batches
        self._passes += 1
        last = {batch.key: self._passed_over_in.get(batch.key, 0) for batch in batches}
        self._passed_over_in, turns = last, Counter[str]()
        ranked = []
        for place in sorted(range(len(batches)), key=lambda place: last[batches[place].key]):
            batch = batches[place]
            turns[batch.pod.namespace] += 1
            ranked.append((last[batch.key] > 0, turns[batch.pod.namespace], last[batch.key], place))
        ranked.sort()
        self.has_unseen = not ranked[MOST_BATCHES][0]
        return [batches[place] for place in sorted(each[-1] for each in ranked[:MOST_BATCHES])]

    def note(self, batch: Batch, *, found_a_node: bool) -> None:
        """Take in what came of a batch that was picked."""
        if self._passed_over_in:
            self._passed_over_in[batch.key] = 0 if found_a_node else self._passes

    def _all(self) -> Iterator[Batch]:
        pods = self._state.pods
        repelling = _label_keys(pods.by_anti_affinity) if pods.pending else set()
        for key, waiting in pods.pending.items():
            if repelling or key.inter_pod or key.has_claims:
                yield from self._split(key, waiting, repelling)
            else:
                yield Batch((key, (), NO_NEEDS), key.kind, next(iter(waiting.values())), waiting)

    def _split(
        self, key: PendingKey, waiting: Mapping[str, PodInfo], repelling: Set[str]
    ) -> Iterator[Batch]:
        """Tell pods apart by their claims, and by those of their labels that any rule tests."""
        rules = key.inter_pod
        own = _label_keys([*rules.affinity, *rules.anti_affinity, *rules.spread] if rules else ())
        parts: defaultdict[tuple[tuple[str, ...], ClaimNeeds], dict[str, PodInfo]] = defaultdict(
            dict
        )
        for pod in waiting.values():
            needs = self._state.claims.needs_of(pod) if key.has_claims else NO_NEEDS
            if needs is not None:
                names = ((label, label.partition("=")[0]) for label in pod.labels)
                tested = tuple(label for label, name in names if name in own or name in repelling)
                parts[tested, needs][pod.key] = pod
        for (tested, needs), pods in parts.items():
            yield Batch((key, tested, needs), key.kind, next(iter(pods.values())), pods, needs)


def _label_keys(rules: Iterable[TopologyRule]) -> set[str]:
    return {test.key for rule in rules for test in rule.pods or ()}
