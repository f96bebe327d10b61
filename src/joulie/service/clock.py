"""The clocks that a service reads. It is given them, so that a test can supply its own."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Clock:
    """Three readings of time in seconds, from the system unless others are given."""

    now: Callable[[], float] = time.time  # since the Unix epoch, for what is stored or compared
    monotonic: Callable[[], float] = time.monotonic  # for timeouts and rates
    cpu: Callable[[], float] = time.thread_time  # for pacing a loop by its own cost
