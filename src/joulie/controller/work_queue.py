"""The writes that are owed, most urgent first."""

import heapq
import math
from typing import NamedTuple

from joulie.control.rollout import Step


class WorkItem(NamedTuple):
    not_before: float  # monotonic
    rank: float  # among jobs of one step that are due; lower goes first
    name: str  # the twin's when removing one, else the node's
    step: Step


class WorkQueue:
    """A job is a reminder: whoever takes it checks that it is still owed."""

    def __init__(self) -> None:
        self._queues: dict[Step, list[WorkItem]] = {step: [] for step in Step}

    def add(self, job: WorkItem) -> None:
        heapq.heappush(self._queues[job.step], job)

    def take(self, now: float, least_urgent: Step) -> WorkItem | None:
        for step, queue in self._queues.items():
            if step <= least_urgent and queue and queue[0].not_before <= now:
                return heapq.heappop(queue)
        return None

    def next_due(self, least_urgent: Step) -> float:
        heads = (q[0].not_before for s, q in self._queues.items() if q and s <= least_urgent)
        return min(heads, default=math.inf)
