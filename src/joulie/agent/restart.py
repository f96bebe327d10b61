"""Decides when the agent exits so that the kubelet gives it a new container.

A container gets NVIDIA's libraries and devices when it is created. After a driver upgrade, or once
it has lost its devices, only a new container can reach the GPUs.
"""

import asyncio
import time
from collections.abc import Callable

from joulie.api.units import Seconds, clamp
from joulie.devices.gpus import GpuInventory
from joulie.devices.nvidia import needs_new_container

_LEAST_FAILURES = 3
_PATIENCE_SECONDS = (5.0, 60.0)
# Over the ten minutes after which the kubelet forgets its back-off, so it restarts us at once.
_PATIENCE_IF_NEVER_WORKED_SECONDS = 900.0


class RestartTrigger:
    """Watches the GPU discoveries for a lasting failure that a new container may cure."""

    def __init__(self, interval: Seconds, clock: Callable[[], float] = time.monotonic) -> None:
        """`interval` is the pause between discoveries."""
        self.due = asyncio.Event()
        self.cause = ""
        self._clock = clock
        self._patience_once_worked = clamp(_LEAST_FAILURES * interval, *_PATIENCE_SECONDS)
        # If even this container never reached a GPU, the next is unlikely to.
        self._patience = _PATIENCE_IF_NEVER_WORKED_SECONDS
        self._failures = 0
        self._failing_since = 0.0

    def note(self, found: GpuInventory) -> None:
        """Take in one discovery, and set `due` once the failure has lasted."""
        if any(gpu.vendor == "nvidia" for gpu in found.gpus):
            self._patience, self._failures = self._patience_once_worked, 0
        elif fault := next(filter(needs_new_container, found.faults), None):
            if not self._failures:
                self._failing_since = self._clock()
            self._failures += 1
            lasted = self._clock() - self._failing_since
            if self._failures >= _LEAST_FAILURES and lasted >= self._patience:
                self.cause = fault.cause
                self.due.set()
        else:
            self._failures = 0
