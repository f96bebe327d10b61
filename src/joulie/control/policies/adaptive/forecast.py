"""How many more pods of each kind to keep room for, going by those that have come.

Joulie keeps room for about √n / 2 more pods of a kind where n are running, and for more after a
burst, so that most new pods need not wait for a boot. Nothing foretells a batch that arrives all
at once, but one that has come tends to come again.

The room is held by placeholder pods. One is as large as the kind's 90th percentile, and the others
have its mean size.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from joulie.api.units import DAY, HOUR, Seconds
from joulie.control.columns import CORES, GPUS, Amounts
from joulie.control.pod_index import PodGroup, PodKind
from joulie.control.pods import PodInfo
from joulie.control.settings import SleepSettings
from joulie.control.state import ClusterState

# A pod this young is part of a burst. It is about the time that a node needs to boot.
RECENT: Seconds = 300.0
MOST_KINDS = 64  # this bounds the time of a pass; the kinds that request least are left out

# Random arrivals move a count of n pods by about its root, and a burst shows in the recent ones.
_SPARE_PER_ROOT = 0.5
_SPARE_PER_RECENT = 0.5
_LARGE_QUANTILE = 0.9
_AT_ONCE: Seconds = 30.0  # pods that are created within this time are one batch
_SMALLEST_BATCH = 3
_LARGE_BATCH = 9
_LARGE_BATCH_GROWTH = 1.3  # the next may be larger still
_GANG_WEIGHT = 12  # a whole gang waits for the boot that one member needs
_BATCH_BOUND_WITHIN: Seconds = 3 * RECENT  # it may have had to wait for a boot
_LONGEST_MEMORY: Seconds = DAY + 2 * HOUR  # a daily batch may be a little late
_LONGEST_MEMORY_OF_A_GANG: Seconds = 3 * DAY  # gangs come seldom, and at any hour


class PastBatch(NamedTuple):
    """Pods of one kind that were created at once."""

    pods: int
    requests: Amounts  # their mean
    remembered_until: float

    @property
    def is_large(self) -> bool:
        """Whether it is too large to have come by chance."""
        return self.pods >= _LARGE_BATCH

    @property
    def size(self) -> float:
        """Their GPUs together, or else their cores."""
        cores, _, gpus = self.requests
        return self.pods * (gpus or cores)


class KindForecast(NamedTuple):
    """The pods of one kind on the managed nodes, and those to keep room for."""

    kind: PodKind
    typical: Amounts
    running: float = 0.0
    large: Amounts | None = None  # of one placeholder
    placeholders: int = 0  # beside that one
    batch: PastBatch | None = None
    replicas: Mapping[str, int] = {}  # of its largest workload, by node


class DemandForecast:
    """Works out a `KindForecast` for each kind. It remembers batches for one term as leader."""

    def __init__(self, state: ClusterState, settings: SleepSettings) -> None:
        self.holds_until = math.inf  # unless a pod is bound or ends
        self._state = state
        self._settings = settings
        self._batches: dict[PodKind, list[PastBatch]] = {}  # the largest first

    def make(self, now: float) -> list[KindForecast]:
        """The forecasts, of which there are at most twice `MOST_KINDS`."""
        pods, self.holds_until = self._state.pods, math.inf
        # Pods on the nodes that Joulie does not manage are no reason to keep its own awake.
        outside = Counter[PodGroup]()
        for name in pods.by_node.keys() - self._state.table.rows.keys():
            outside.update(pods.by_node[name].groups)
        inside = {group: len(group) - outside[group] for group in pods.groups.values()}
        largest = [group for group, running in inside.items() if running]
        if len(largest) > MOST_KINDS:
            largest.sort(key=lambda group: (-group.total[GPUS], -group.total[CORES]))
        largest = sorted(largest[:MOST_KINDS], key=lambda group: -inside[group])
        forecasts = {group.kind: self._of(group, inside[group], now) for group in largest}

        live = (
            (k, [b for b in own if now < b.remembered_until]) for k, own in self._batches.items()
        )
        kept = sorted((each for each in live if each[1]), key=lambda each: -each[1][0].pods)
        self._batches = dict(kept[:MOST_KINDS])
        for kind, (batch, *_) in self._batches.items():
            forecast = forecasts.get(kind) or KindForecast(kind, batch.requests)
            share = min(1.0, self._settings.spare) * (_LARGE_BATCH_GROWTH if batch.is_large else 1)
            scaled = batch._replace(pods=round(batch.pods * share))
            forecasts[kind] = forecast._replace(batch=scaled)
            self.holds_until = min(self.holds_until, batch.remembered_until)
        return list(forecasts.values())

    def _of(self, group: PodGroup, running: int, now: float) -> KindForecast:
        state, spare, size = self._state, self._settings.spare, len(group)
        young = group.created_after(now - _BATCH_BOUND_WITHIN)
        young = [pod for pod in young if pod.node in state.table.rows]
        recent = [pod.created_at for pod in young if pod.created_at > now - RECENT]
        if recent:
            self.holds_until = min(self.holds_until, min(recent) + RECENT)
        if len(young) >= _SMALLEST_BATCH:
            self._note_batches(group.kind, (pod for pod in young if not pod.replica_of))
        room = spare * (_SPARE_PER_ROOT * math.sqrt(running) + _SPARE_PER_RECENT * len(recent))
        cores, memory, gpus = group.total
        workload = max(group.replicas, key=group.replicas.__getitem__, default=None)
        return KindForecast(
            group.kind,
            (cores / size, memory / size, gpus / size),
            running,
            group.request_at(_LARGE_QUANTILE) if spare else None,
            max(0, int(room) - 1),
            replicas=state.pods.by_replica_group[workload] if workload else {},
        )

    def _note_batches(self, kind: PodKind, young: Iterable[PodInfo]) -> None:
        """Remember each batch unless a larger one will be remembered for longer."""
        runs: list[list[PodInfo]] = []
        for pod in sorted(young, key=lambda pod: pod.created_at):
            if not runs or pod.created_at > runs[-1][0].created_at + _AT_ONCE:
                runs.append([])
            runs[-1].append(pod)
        found = [self._batch_of(run) for run in runs if len(run) >= _SMALLEST_BATCH]
        if not found:
            return
        batches: list[PastBatch] = []
        for batch in sorted([*self._batches.get(kind, ()), *found], key=lambda batch: -batch.size):
            if not batches or batch.remembered_until > batches[-1].remembered_until:
                batches.append(batch)
        self._batches[kind] = batches

    def _batch_of(self, pods: list[PodInfo]) -> PastBatch:
        cores, memory, gpus = (
            math.fsum(p.requests[at] for p in pods) / len(pods) for at in range(3)
        )
        held_s = self._settings.hold_per_pod * len(pods)
        memory_s = min(_LONGEST_MEMORY, held_s)
        if pods[0].gang:
            memory_s = min(_LONGEST_MEMORY_OF_A_GANG, _GANG_WEIGHT * held_s)
        return PastBatch(len(pods), (cores, memory, gpus), pods[0].created_at + memory_s)
