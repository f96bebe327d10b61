"""Starts a service, paces its loop and stops it cleanly."""

import asyncio
import gc
import logging
import os
import signal
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeAlias

from joulie.api.units import Seconds
from joulie.config.settings import load
from joulie.service.logs import LogSettings, log_as_json

log = logging.getLogger(__name__)

Work: TypeAlias = Coroutine[Any, Any, None]

_BETWEEN_COLLECTIONS_SECONDS = 60.0
_NEVER = 2**30


def run_service(name: str, serve: Callable[[], Work]) -> None:
    """Run a service with JSON logs until SIGTERM or SIGINT, which cancels its work once.

    Its `finally` blocks may then await what they need; further signals do not interrupt them.
    """
    log_as_json()
    logging.getLogger("joulie").setLevel(load(LogSettings, os.environ).level.upper())
    log.info("starting", extra={"service": name})
    asyncio.run(_until_signalled(serve()))
    log.info("stopped", extra={"service": name})


async def _until_signalled(work: Work) -> None:
    task = asyncio.create_task(work)
    signalled = False  # not `task.cancelling()`, which an expiring timeout makes true as well

    def cancel_once() -> None:
        nonlocal signalled
        if not signalled:
            signalled = True
            task.cancel()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, cancel_once)
    with suppress(asyncio.CancelledError):
        async with in_background(_collect_garbage()):
            await task


async def _collect_garbage() -> None:
    """Make a full collection of garbage once a minute, and at no other time.

    Python's collector counts objects, not bytes, and a closed TLS connection holds 256 KiB. It
    would also go through every cache whenever a large pass has left enough new objects.
    """
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _NEVER)
    gc.freeze()  # the service has imported its modules by now, and they stay for good
    while True:
        await asyncio.sleep(_BETWEEN_COLLECTIONS_SECONDS)
        gc.collect()


@asynccontextmanager
async def in_background(*works: Work) -> AsyncIterator[None]:
    """Run the works beside the block and cancel them after it. One that fails ends the block."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(work) for work in works]
            yield
            for task in tasks:
                task.cancel()
    except ExceptionGroup as failures:
        if len(failures.exceptions) > 1:
            raise
        (failure,) = failures.exceptions
        raise failure from failure.__cause__


async def wait_for_event(event: asyncio.Event, timeout: Seconds) -> bool:
    """Sleep until the event is set or the time is up; clear it, and say whether it was set."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()
    was_set = event.is_set()
    event.clear()
    return was_set
