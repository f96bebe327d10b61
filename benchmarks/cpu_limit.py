"""Holds a process to a share of one core, as a container's CPU limit does.

A cgroup needs root. So a process of its own, which no thread of the benchmark can delay, stops the
other one for the rest of each period once that has used its quota.
"""

import multiprocessing
import time
from contextlib import contextmanager, suppress

import psutil

_PERIOD = 0.1  # the kubelet's
_SHORTEST_TURN = 0.005


@contextmanager
def cpu_limit(process, cores):
    """Limit the process during the block."""
    context = multiprocessing.get_context("spawn")
    started, over = context.Event(), context.Event()
    limiter = context.Process(target=_limit, args=(process.pid, cores, started, over), daemon=True)
    limiter.start()
    try:
        assert started.wait(60), "the limit did not start"
        yield
    finally:
        over.set()
        limiter.join()


def _limit(pid, cores, started, over):
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)

        def used():
            return sum(process.cpu_times()[:2])

        allowed = used()
        started.set()
        while not over.is_set():
            end = time.monotonic() + _PERIOD
            # What was overdrawn is owed, and what was left is lost.
            allowed = min(allowed, used()) + cores * _PERIOD
            while (rest := end - time.monotonic()) > 0:
                if (left := allowed - used()) > 0:
                    time.sleep(min(rest, max(left, _SHORTEST_TURN)))
                    continue
                process.suspend()
                time.sleep(rest)
                process.resume()
