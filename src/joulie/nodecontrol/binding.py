"""Tells from a device's measured energy whether its power limit binds.

A limit can read back as written and still be ignored: firmware may override it, or the part may be
unable to go so low. Only the draw shows that.
"""

from dataclasses import dataclass, replace

from joulie.api.units import Joules, Seconds, Watts

# A limit holds the mean, not each moment: a CPU that was idle may run above its long-term limit for
# a minute. Such a burst can raise the mean of two windows, but not of three.
WINDOW: Seconds = 60.0
_WINDOWS_TO_FAIL = 3
# NVIDIA states 5 % or 5 W for the accuracy of its readings.
_TOLERATED_SHARE = 0.05
_TOLERATED_WATTS = 5.0


def exceeds(watts: Watts, limit: Watts) -> bool:
    """Whether a draw is further above a limit than a meter's error explains."""
    return watts > limit * (1 + _TOLERATED_SHARE) + _TOLERATED_WATTS


@dataclass(frozen=True, slots=True)
class DrawWindow:
    """The stretch of time over which one device's mean draw is being compared with its limit."""

    started_at: Seconds
    joules: Joules  # the device's counter at the start
    limit: Watts  # the highest that was in force since then
    windows_above: int = 0  # in a row, before this one

    def after(
        self, joules: Joules, limit: Watts, now: Seconds
    ) -> tuple["DrawWindow", tuple[Watts, Watts] | None]:
        """Take in a reading. Also return the draw and the limit, if that has now failed.

        A gap in the readings only lowers the mean, so it can delay a failure but never cause one.
        """
        highest, elapsed = max(self.limit, limit), now - self.started_at
        if elapsed < WINDOW:
            return replace(self, limit=highest), None
        watts = (joules - self.joules) / elapsed
        above = self.windows_above + 1 if exceeds(watts, highest) else 0
        failure = (watts, highest) if above >= _WINDOWS_TO_FAIL else None
        return DrawWindow(now, joules, limit, above), failure
