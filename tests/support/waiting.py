"""Waits for real processes. The timeouts only bound a failure; they assert nothing about speed."""

import asyncio
import time

from joulie.kube.errors import KubeError

_NOT_YET = (AssertionError, LookupError, OSError, KubeError)


def _attempts(check, timeout):
    deadline = time.monotonic() + timeout
    while True:
        late = time.monotonic() > deadline
        try:
            result = check()
            assert result, f"still {result!r} after {timeout} s"
        except _NOT_YET:
            if late:
                raise
            result = None
        yield result


def eventually(check, timeout=60, pause=0.05):
    """Poll until `check` returns something true, and return that."""
    for result in _attempts(check, timeout):
        if result:
            break
        time.sleep(pause)
    return result


async def eventually_async(check, timeout=60):
    """The same, while the event loop keeps running."""
    for result in _attempts(check, timeout):
        if result:
            break
        await asyncio.sleep(0.02)
    return result
