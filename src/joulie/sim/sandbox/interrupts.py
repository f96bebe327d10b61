"""Handles the signals that end a command, so that none of them leaves a process behind."""

import ctypes
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def signal_on_parent_exit(number: int) -> None:
    """Have Linux send this process a signal when the thread that started it ends."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(number))


def adopt_orphans() -> None:
    """Have Linux make this process, not init, the parent of its orphaned descendants."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def interrupt_on_termination() -> None:
    """Make SIGTERM and SIGHUP raise `KeyboardInterrupt`, once, so that clean-up code runs."""

    def interrupt(*_: object) -> None:
        # systemd can send both signals together, and the second must not cut the clean-up short.
        for number in SIGNALS:
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, interrupt)


@contextmanager
def interrupts_deferred() -> Iterator[None]:
    """Deliver SIGINT, SIGTERM and SIGHUP only after the block has ended.

    It swaps the handlers, because a child process would inherit a signal mask.
    """
    with ExitStack() as at_exit:
        # Handlers run in the main thread alone, so no other thread needs this.
        if threading.current_thread() is threading.main_thread():
            received: list[int] = []
            at_exit.callback(_raise_signals, received)
            for number in SIGNALS:
                at_exit.callback(signal.signal, number, signal.getsignal(number))
                signal.signal(number, lambda caught, _: received.append(caught))
        yield


def _raise_signals(numbers: list[int]) -> None:
    for number in numbers:
        signal.raise_signal(number)
