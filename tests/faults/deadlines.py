"""How long an excuse lasts. A deadline may pause, but nothing restarts it."""

from collections import deque

PROMISED_SECONDS = 10.0
BOUND_IN_DEADLINES = 6  # an excuse ends after so many, however long it was paused
API = frozenset({"kube-apiserver", "etcd"})


def path_to(*nodes):
    """What must work for a limit to reach these nodes' hardware."""
    own = {f"{what}-{node}" for what in ("agent", "tool", "reset", "boot") for node in nodes}
    return API | own | {"simulator"}


class Deadline:
    """Runs out after `seconds` without hindrance, and after `bound` seconds in any case."""

    def __init__(self, now, seconds, bound=None):
        self.used = 0.0
        self._began = self._now = now
        self._seconds, self._bound = seconds, bound or BOUND_IN_DEADLINES * seconds

    def advance(self, now, *, paused):
        self.used += 0.0 if paused else now - self._now
        self._now = now

    @property
    def age(self):
        return self._now - self._began

    @property
    def ran_out(self):
        return self.used > self._seconds or self.age > self._bound

    def __str__(self):
        return f"{self.age:.1f} s, {self.used:.1f} of them unhindered"


class Allowance:
    """Bounds excuses that follow each other: together they get `seconds` of any twice as many."""

    def __init__(self, seconds):
        self._seconds = seconds
        self._spent = deque()

    def spend(self, now, seconds):
        self._spent.append((now, seconds))

    def is_spent(self, now):
        while self._spent and self._spent[0][0] <= now - 2 * self._seconds:
            self._spent.popleft()
        return sum(seconds for _, seconds in self._spent) > self._seconds
