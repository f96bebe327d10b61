"""A pool of processes that ends at once with its owner, on Ctrl-C or even on `kill -9`."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any, TypeVar

T = TypeVar("T")

# Not forked: the progress bar has a thread, and the owner's pipe must have one writer.
CONTEXT = multiprocessing.get_context("spawn")


class WorkerPool:
    """Submits tasks to worker processes that never see Ctrl-C."""

    def __init__(self, executor: ProcessPoolExecutor) -> None:
        self._executor = executor

    def submit(self, task: Callable[..., T], *arguments: object) -> Future[T]:
        """Run `task(*arguments)` in a worker."""
        # A process may start here. It inherits the mask, so Ctrl-C only ever reaches the owner.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            return self._executor.submit(task, *arguments)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def usable_cpus() -> int:
    """The number of CPUs that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def worker_pool(size: int, prepare: Callable[[T], None], shared: T) -> Iterator[WorkerPool]:
    """Open a pool of `size` processes, each of which first calls `prepare(shared)`.

    The workers watch a pipe from the owner, and exit when it closes.
    """
    owner_pipe, our_end = CONTEXT.Pipe(duplex=False)
    executor = ProcessPoolExecutor(size, CONTEXT, _start, (owner_pipe, prepare, shared))
    with owner_pipe, our_end, executor:
        try:
            yield WorkerPool(executor)
        except BaseException:
            our_end.close()
            raise


def _start(owner_pipe: Connection, prepare: Callable[[Any], None], shared: object) -> None:
    def exit_with_owner() -> None:
        owner_pipe.poll(None)
        os._exit(1)

    threading.Thread(target=exit_with_owner, daemon=True).start()
    prepare(shared)
