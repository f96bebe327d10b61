"""Two ways to find the nodes that need a look, so that a pass costs only what has changed."""

import heapq
import math


class ChangeLog:
    """The names of the nodes that have changed, for any number of readers."""

    def __init__(self) -> None:
        self.version = 0
        self._versions: dict[str, int] = {}  # of each node's latest change, oldest first

    def add(self, name: str) -> None:
        """Note a change to this node."""
        self._versions.pop(name, None)
        self._versions[name] = self.version = self.version + 1

    def remove(self, name: str) -> None:
        """Forget a node that is gone. Readers learn of that from the list of nodes."""
        self._versions.pop(name, None)
        self.version += 1

    def since(self, version: int) -> list[str]:
        """The nodes that have changed after that version, the latest first."""
        names = []
        for name, changed in reversed(self._versions.items()):
            if changed <= version:
                break
            names.append(name)
        return names


class ChangeReader:
    """One reader's place in some change logs. At first every node counts as changed."""

    def __init__(self, *logs: ChangeLog) -> None:
        self._seen = dict.fromkeys(logs, 0)

    def take(self) -> set[str]:
        """The nodes that have changed since the last call."""
        names: set[str] = set()
        for log, seen in self._seen.items():
            if log.version != seen:
                names.update(log.since(seen))
                self._seen[log] = log.version
        return names


class Timers:
    """For each node, the time at which a decision about it may change by itself."""

    def __init__(self) -> None:
        self._due: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []  # also holds times that have been replaced

    @property
    def next_at(self) -> float:
        """The earliest time that is set; infinite if none is."""
        heap = self._heap
        while heap and self._due.get(heap[0][1]) != heap[0][0]:
            heapq.heappop(heap)
        return heap[0][0] if heap else math.inf

    def set(self, name: str, at: float) -> None:
        """Replace the node's time. An infinite one clears it."""
        if at == math.inf:
            self._due.pop(name, None)
        elif self._due.get(name) != at:
            self._due[name] = at
            heapq.heappush(self._heap, (at, name))

    def take_due(self, now: float) -> list[str]:
        """Clear the timers that have run out, and return their nodes."""
        names = []
        while self.next_at <= now:
            names.append(name := heapq.heappop(self._heap)[1])
            del self._due[name]
        return names
