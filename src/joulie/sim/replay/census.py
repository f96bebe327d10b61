"""The pods as the adaptive controller counts them from its watch."""

import math
from collections import Counter, deque
from collections.abc import Sequence

import numpy as np

from joulie.api.pods import Demand
from joulie.api.units import Seconds
from joulie.control.adaptive.snapshot import RECENT_S, Pods
from joulie.control.columns import Flags
from joulie.sim.replay.scheduler import Request

_RULES, _PERFORMANCE, _RUNNING, _RECENT, _PENDING = range(5)


class NodeCensus:
    """What is bound to each node."""

    def __init__(self, nodes: int) -> None:
        self.used, self.performance_used = np.zeros((2, 3, nodes))
        self.pods = np.zeros((2, 2, nodes))
        self.strictest = np.full(nodes, math.inf)
        self.bound_at = np.full(nodes, -math.inf)
        self._limits = [Counter[float]() for _ in range(nodes)]

    def count(self, pod: Demand, row: int, sign: int) -> None:
        self.pods[int(pod.performance), int(pod.gpus > 0), row] += sign
        for used in (self.used, self.performance_used)[: 1 + pod.performance]:
            for resource, amount in enumerate(_needs(pod)):
                # Rounded, so that no error builds up and an empty node is at zero.
                used[resource, row] = round(float(used[resource, row]) + sign * amount, 9)
        if pod.max_slowdown < math.inf:
            self._limits[row][pod.max_slowdown] += sign
            self.strictest[row] = min(+self._limits[row], default=math.inf)


class PodCensus:
    """The unfinished pods by request. An entry is reused once its last pod has ended."""

    def __init__(self, hosts: Flags) -> None:
        self._hosts = hosts
        self._entries: dict[Request, int] = {}
        self._vacant: list[int] = []
        self._needs = np.zeros((3, 0))
        self._counts = np.zeros((5, 0), dtype=np.int64)
        self._pending_since = np.zeros(0)
        self._waiting: dict[Request, deque[Seconds]] = {}
        self._young: deque[tuple[Seconds, Request]] = deque()
        self._recent: Counter[Request] = Counter()
        self.pending_performance = 0

    def created(self, request: Request, now: Seconds) -> None:
        if (entry := self._entries.get(request)) is None:
            entry = self._entries[request] = self._take_entry(request)
        self._counts[_PENDING, entry] += 1
        self.pending_performance += request.demand.performance
        waiting = self._waiting.setdefault(request, deque())
        waiting.append(now)
        self._pending_since[entry] = waiting[0]
        self._young.append((now, request))
        self._recent[request] += 1
        self._counts[_RECENT, entry] = self._recent[request]

    def bound(self, request: Request) -> None:
        """Of equal pods the oldest goes first."""
        entry, waiting = self._entries[request], self._waiting[request]
        self._counts[_PENDING, entry] -= 1
        self._counts[_RUNNING, entry] += 1
        self.pending_performance -= request.demand.performance
        waiting.popleft()
        if waiting:
            self._pending_since[entry] = waiting[0]
        else:
            del self._waiting[request]

    def ended(self, request: Request) -> None:
        entry = self._entries[request]
        self._counts[_RUNNING, entry] -= 1
        if not self._counts[_RUNNING, entry] and request not in self._waiting:
            self._vacant.append(self._entries.pop(request))

    def at(self, now: Seconds) -> Pods:
        while self._young and self._young[0][0] <= now - RECENT_S:
            request = self._young.popleft()[1]
            self._recent[request] -= 1
            if (entry := self._entries.get(request)) is not None:
                self._counts[_RECENT, entry] = self._recent[request]
        rules, performance, running, recent, pending = self._counts
        return Pods(
            needs=self._needs,
            performance=performance > 0,
            rules=rules,
            hosts=self._hosts,
            running=running,
            recent=np.minimum(recent, running + pending),
            pending=pending,
            pending_since=self._pending_since,
        )

    def _take_entry(self, request: Request) -> int:
        if not self._vacant:
            size = len(self._pending_since)
            more = max(16, size)
            self._needs = np.pad(self._needs, ((0, 0), (0, more)))
            self._counts = np.pad(self._counts, ((0, 0), (0, more)))
            self._pending_since = np.pad(self._pending_since, (0, more))
            self._vacant = list(reversed(range(size, size + more)))
        entry = self._vacant.pop()
        self._needs[:, entry] = _needs(request.demand)
        self._counts[:, entry] = request.rules, request.demand.performance, 0, 0, 0
        return entry


def _needs(pod: Demand) -> Sequence[float]:
    return pod.cores, pod.memory_gib, pod.gpus
