"""Groups the pending pods into batches of equal pods, and picks those that one pass looks at."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Set
from typing import NamedTuple

from joulie.control.pod_index import PendingKey, PodKind
from joulie.control.pods import Labels, PodInfo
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
        for key, waiting in pods.pending.items():
            if key.inter_pod or key.has_claims or pods.neighbours.repelling(key.namespace):
                yield from self._split(key, waiting)
            else:
                yield Batch((key, (), NO_NEEDS), key.kind, next(iter(waiting.values())), waiting)

    def _split(self, key: PendingKey, waiting: Mapping[str, PodInfo]) -> Iterator[Batch]:
        """Tell pods apart by their claims, and by those of their labels that any rule tests."""
        parts: defaultdict[tuple[Labels, ClaimNeeds], dict[str, PodInfo]] = defaultdict(dict)
        tested: dict[Labels, Labels] = {}
        claimed: set[tuple[str, ...]] = set()
        own = key.inter_pod.label_keys if key.inter_pod else set()
        for pod in waiting.values():
            needs = self._state.claims.needs_of(pod) if key.has_claims else NO_NEEDS
            # Pods that share their claims follow the first of them to its devices.
            if needs is None or pod.device_claims in claimed:
                continue
            if needs.devices:
                claimed.add(pod.device_claims)
            if pod.labels not in tested:
                tested[pod.labels] = self._tested(pod, own)
            parts[tested[pod.labels], needs][pod.key] = pod
        for (labels, needs), pods in parts.items():
            yield Batch((key, labels, needs), key.kind, next(iter(pods.values())), pods, needs)

    def _tested(self, pod: PodInfo, by_itself: Set[str]) -> Labels:
        by_others, namespace = self._state.pods.neighbours.is_tested, pod.namespace
        keys = ((label, label.partition("=")[0]) for label in pod.labels)
        return tuple(label for label, key in keys if key in by_itself or by_others(namespace, key))
