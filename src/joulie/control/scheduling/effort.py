"""A limit on the work that one simulation spends on the rules of pods.

Work is counted in steps of about a microsecond and is not timed, so a replay repeats exactly.
"""

from collections import defaultdict

FOR_ALL = 300_000
FOR_A_NAMESPACE = 100_000
ASSURED = 2_000  # to each namespace, whatever the others have spent


class Exhausted(Exception):
    """No more work may be spent on the pods of this namespace."""


class Effort:
    """Counts work against the `namespace` whose pods are being placed, and against all."""

    def __init__(self) -> None:
        self.namespace = ""
        self.total = 0.0
        self._spent: defaultdict[str, float] = defaultdict(float)

    def spend(self, steps: float) -> None:
        """Count some work that is about to be done, or raise `Exhausted`."""
        spent = self._spent[self.namespace] + steps
        if spent > (FOR_A_NAMESPACE if self.total + steps <= FOR_ALL else ASSURED):
            raise Exhausted
        self._spent[self.namespace] = spent
        self.total += steps
