"""Every unfinished pod, counted by node and by request as the watch delivers it."""

import heapq
import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from joulie.api.pod_details import DetailedPod, Rules, Tenant
from joulie.api.pods import Demand
from joulie.api.times import parse_time
from joulie.control.adaptive.snapshot import RECENT_S, Pods
from joulie.control.loads import Amounts, Loads, table
from joulie.control.matching import NodeMatcher

# These bound a pass where every pod has rules of its own. The policy looks at far fewer.
_MOST_WAITING_REQUESTS = 512
_MOST_RUNNING_REQUESTS = 2048


class Request(NamedTuple):
    needs: Amounts
    performance: bool
    rules: Rules


class Stay(NamedTuple):
    """What is kept of one pod."""

    tenant: Tenant
    request: Request | None = None  # None: no room is to be kept for its like
    created_at: float = 0.0
    started_at: float = 0.0
    refused: bool = False

    @classmethod
    def of(cls, pod: DetailedPod, profile_label: str) -> "Stay | None":
        tenant, leaving = Tenant.of(pod, profile_label), bool(pod.metadata.deletion_timestamp)
        if not tenant.node and (leaving or tenant.fixture or pod.spec.scheduling_gates):
            return None
        demand, request = tenant.demand, None
        if leaving:
            tenant = tenant._replace(demand=replace(demand, performance=False))
        elif not tenant.fixture:
            needs = demand.cores, demand.memory_gib, demand.gpus
            request = _shared(Request(needs, demand.performance, pod.rules))
        created_at = parse_time(pod.metadata.creation_timestamp) or 0.0
        return cls(tenant, request, created_at, pod.started_at, not tenant.node and pod.was_tried)


@dataclass(slots=True)
class _Entry:
    running: int = 0
    waiting: dict[str, float] = field(default_factory=dict)  # each pod's creation


class Census:
    def __init__(self) -> None:
        self.loads = Loads()
        # Whether a pod on that node calls for a plan at once. The planner fills it in.
        self.hurries: Callable[[str, Demand], bool] = lambda *_: False
        self._entries: dict[Request, _Entry] = {}
        self._young: dict[str, Stay] = {}
        self._waiting_performance = 0

    def recount(self, key: str, old: Stay | None, new: Stay | None) -> bool:
        """Whether the change cannot wait for the next regular pass."""
        if new and new.tenant.node:  # first, so that a node's only pod keeps its `bound_at`
            self.loads.count(new.tenant, 1, new.started_at)
        if old and old.tenant.node:
            self.loads.count(old.tenant, -1)
        for stay, sign in ((old, -1), (new, 1)):
            if stay and stay.request:
                self._count(key, stay, stay.request, sign)
        if new is None:
            return self._waiting_performance > 0
        if not new.tenant.node:
            return new.refused or new.tenant.demand.performance
        arrived = old is None or old.tenant != new.tenant
        return arrived and self.hurries(new.tenant.node, new.tenant.demand)

    def _count(self, key: str, stay: Stay, request: Request, sign: int) -> None:
        entry = self._entries.get(request) or self._entries.setdefault(request, _Entry())
        if stay.tenant.node:
            entry.running += sign
        else:
            self._waiting_performance += sign * request.performance
            if sign > 0:
                entry.waiting[key] = stay.created_at
            else:
                del entry.waiting[key]
        if sign < 0:
            self._young.pop(key, None)
        elif stay.created_at > time.time() - RECENT_S:
            self._young[key] = stay
        if not entry.running and not entry.waiting:
            del self._entries[request]

    def pods(self, hosting: NodeMatcher, now: float) -> Pods:
        self._young = {k: s for k, s in self._young.items() if s.created_at > now - RECENT_S}
        recent = Counter(stay.request for stay in self._young.values())
        entries = self._entries
        since = {r: min(e.waiting.values()) for r, e in entries.items() if e.waiting}
        oldest = heapq.nsmallest(_MOST_WAITING_REQUESTS, since, key=since.__getitem__)
        largest = heapq.nlargest(_MOST_RUNNING_REQUESTS, entries.items(), lambda e: e[1].running)
        chosen = dict([*((request, entries[request]) for request in oldest), *largest])
        rows: dict[Rules, int] = {}
        rules = [rows.setdefault(request.rules, len(rows)) for request in chosen]
        return Pods(
            needs=table([request.needs for request in chosen]).reshape(3, -1),
            performance=np.array([request.performance for request in chosen], dtype=bool),
            rules=np.array(rules, dtype=np.int64),
            hosts=hosting.hosts(list(rows)),
            running=np.array([entry.running for entry in chosen.values()], dtype=np.int64),
            recent=np.array([recent[request] for request in chosen], dtype=np.int64),
            pending=np.array([len(entry.waiting) for entry in chosen.values()], dtype=np.int64),
            pending_since=np.array([since.get(request, math.inf) for request in chosen]),
        )


@lru_cache(maxsize=4096)
def _shared(request: Request) -> Request:
    return request
