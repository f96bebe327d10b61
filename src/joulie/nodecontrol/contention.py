"""Decides when to leave a limit to another tool that keeps changing it, and when to try again."""

import math
from dataclasses import dataclass, field

from joulie.api.units import Seconds

PAUSE: Seconds = 1800.0
# Longer than the pause, so that one more change after a retry is enough to pause again.
_WINDOW: Seconds = 3600.0
_CHANGES_TO_YIELD = 2
# A return to the driver's default may be a reload, and those do come in pairs.
_RESETS_TO_YIELD = 3


@dataclass(slots=True)
class Contention:
    """The changes that others have lately made to one limit while the agent held it."""

    changes: list[Seconds] = field(default_factory=list)
    yielded_at: Seconds = -math.inf
    _refused: int | None = None  # the value that was wanted then
    _retried_at: Seconds = -math.inf

    def note_change(self, wanted: int | None, now: Seconds, *, to_default: bool) -> None:
        """Count a change by someone else, and yield the limit if it is one too many."""
        self.changes = [*(at for at in self.changes if now - at < _WINDOW), now][-_RESETS_TO_YIELD:]
        if len(self.changes) >= (_RESETS_TO_YIELD if to_default else _CHANGES_TO_YIELD):
            self.yielded_at, self._refused = now, wanted

    def is_contended(self, now: Seconds) -> bool:
        """Whether a value that the agent did not write is to be taken for another tool's."""
        return now - self.yielded_at < _WINDOW

    def take_retry(self, wanted: int, now: Seconds) -> bool:
        """Whether to write again: once the pause is over, or for a new plan.

        Only one new plan in each pause counts, since budgets and policies change theirs often.
        """
        if now - self.yielded_at >= PAUSE:
            return True
        if wanted == self._refused or now - self._retried_at < PAUSE:
            return False
        self._retried_at = now
        return True
