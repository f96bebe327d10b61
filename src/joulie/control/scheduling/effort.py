"""A limit on the work that one simulation spends on the rules of pods.

Work is counted in steps of about a microsecond and is not timed, so a replay repeats exactly.
"""

from collections import defaultdict

_FOR_ALL = 400_000
_FOR_A_NAMESPACE = 100_000


class Exhausted(Exception):
    """No more work may be spent on the pods of this namespace."""


class Effort:
    """Counts work against the `namespace` whose pods are being placed, and against all."""

    def __init__(self) -> None:
        self.namespace = ""
        self._total = 0.0
        self._spent: defaultdict[str, float] = defaultdict(float)

    def spend(self, steps: float) -> None:
        """Count some work that is about to be done, or raise `Exhausted`."""
        if self._spent[self.namespace] > _FOR_A_NAMESPACE or self._total > _FOR_ALL:
            raise Exhausted
        self._spent[self.namespace] += steps
        self._total += steps
