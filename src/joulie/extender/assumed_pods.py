"""Covers the gap between our answer about a pod and its binding showing in the watch.

kube-scheduler asks about the next pod at once and binds in the background, seconds later when
its client is throttled. Meanwhile the pod is counted on the nodes that we favoured.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")

HOLD_SECONDS = 30.0
MAX_HOLDS = 2000


@dataclass(slots=True)
class _Hold(Generic[T]):
    forecast: T
    placed_at: float
    counted: bool = False


class AssumedPods(Generic[T]):
    """A hold counts only once it is confirmed, so a made-up request moves no score."""

    def __init__(self, count: Callable[[T, int], None]) -> None:
        """`count` is called with 1 when a hold begins to count, and with -1 when it ends."""
        self._count = count
        self._holds: dict[str, _Hold[T]] = {}  # oldest first

    def place(self, pod_key: str, forecast: T, now: float) -> None:
        self.release(pod_key)
        if len(self._holds) >= MAX_HOLDS:
            self.release(next(iter(self._holds)))
        self._holds[pod_key] = _Hold(forecast, now)

    def confirm(self, pod_key: str) -> None:
        """The pod does exist, and waits for a node."""
        hold = self._holds.get(pod_key)
        if hold and not hold.counted:
            hold.counted = True
            self._count(hold.forecast, 1)

    def release(self, pod_key: str) -> None:
        hold = self._holds.pop(pod_key, None)
        if hold and hold.counted:
            self._count(hold.forecast, -1)

    def expire(self, now: float) -> None:
        while self._holds:
            pod_key, oldest = next(iter(self._holds.items()))
            if abs(now - oldest.placed_at) < HOLD_SECONDS:
                return
            self.release(pod_key)
