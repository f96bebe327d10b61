"""Keeps calls into drivers off the event loop, where one that hangs would stop everything."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from joulie.api.units import Seconds
from joulie.devices.faults import DeviceError

log = logging.getLogger(__name__)

T = TypeVar("T")


class DriverWorker:
    """Runs blocking driver calls on a thread, with a timeout.

    One call runs at a time, so a late write can never overtake the one that undoes it. The threads
    are daemons: unlike an executor's, one that is stuck in a driver does not bar the exit.
    """

    def __init__(
        self, devices: str, timeout: Seconds, progress: Callable[[], int] = lambda: 0
    ) -> None:
        """The timeout starts again if `progress` has changed: slow steps are not a hang."""
        self._progress = progress
        self._devices = devices
        self._timeout = timeout
        self._running: asyncio.Future[Any] | None = None
        self._lock = asyncio.Lock()

    async def call(self, work: Callable[[], T]) -> T:
        """Run `work` and return its result. Every failure, a timeout too, is a `DeviceError`."""
        async with self._lock:
            if self._running is None or await self._finished(self._running):
                outcome: Future[T] = Future()
                running: asyncio.Future[T] = asyncio.wrap_future(outcome)
                self._running = running
                threading.Thread(target=self._run, args=(work, outcome), daemon=True).start()
                if await self._finished(running):
                    return running.result()
        raise DeviceError(
            f"the {self._devices} driver has not answered in {self._timeout:g} s",
            "check the kernel log",
        )

    async def _finished(self, running: asyncio.Future[Any]) -> bool:
        seen = None
        while not running.done() and self._progress() != seen:
            seen = self._progress()
            await asyncio.wait([running], timeout=self._timeout)
        return running.done()

    def _run(self, work: Callable[[], T], outcome: Future[T]) -> None:
        try:
            outcome.set_result(work())
        except DeviceError as exc:
            outcome.set_exception(exc)
        except Exception as exc:
            log.exception("the %s driver failed", self._devices)
            outcome.set_exception(DeviceError(f"the {self._devices} driver failed: {exc!r}"))
