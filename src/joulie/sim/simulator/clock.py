"""The simulator's wall clock, and the one loop that moves simulated time along with it."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from joulie.api.units import Seconds

_EPOCH = time.time() - time.monotonic()


def wall_time() -> Seconds:
    """Return the Unix time, from a clock that never steps back."""
    return _EPOCH + time.monotonic()


@dataclass(frozen=True, eq=False)
class PeriodicTask:
    """Work to do once in each period. `on_overrun` is called if it ends after the next is due."""

    period: Seconds
    run: Callable[[], None]
    on_overrun: Callable[[], None] = lambda: None


async def keep_ticking(
    step: Callable[[Seconds], None],
    tasks: Sequence[PeriodicTask],
    clock: Callable[[], Seconds] = wall_time,
) -> None:
    """Whenever a task is due, call `step` with the time and then run the tasks that are due.

    Each task keeps to its own grid and skips the periods that it missed. No time is lost by that,
    since the next step covers all the time since the one before.
    """
    due = dict.fromkeys(tasks, clock())
    while True:
        step(now := clock())
        reached = max(now, min(due.values()))  # a sleep may end a moment early
        for task in [task for task in tasks if due[task] <= reached]:
            task.run()
            if missed := max(0, math.floor((clock() - due[task]) / task.period)):
                task.on_overrun()
            due[task] += (1 + missed) * task.period
        await asyncio.sleep(min(due.values()) - clock())
