"""Makes sure that no process outlives the program that started it, however that program ends.

Call `leave_no_process_behind()` first, before any thread or process is started:

    def main():
        leave_no_process_behind()
        processes = Processes(directory)
        try:
            ...
        finally:
            processes.stop_all()

The program then runs as three processes:

    the command    passes signals on, and exits last, with the program's exit code
      the reaper   adopts every orphan, and stops all its descendants when the program has ended
        the program

The reaper has a process group of its own, so it survives SIGKILL to the command, to the program
or to their whole group.
"""

import os
import signal
import sys
import time
from contextlib import suppress
from typing import NoReturn

import psutil

from joulie.sim.sandbox.interrupts import (
    SIGNALS,
    adopt_orphans,
    interrupt_on_termination,
    signal_on_parent_exit,
)

_ORPHAN_GRACE_SECONDS = 2.0
_POLL_SECONDS = 0.05
_AWAITED = {*SIGNALS, signal.SIGCHLD, signal.SIGALRM}


def leave_no_process_behind(grace: float = 30.0) -> None:
    """Have every descendant of this program stopped when it ends, daemons included.

    The first SIGINT, SIGTERM or SIGHUP raises `KeyboardInterrupt`. The program's own clean-up
    then has `grace` seconds.
    """
    if "MAKELEVEL" in os.environ:
        # make passes SIGTERM to a recipe's shell, which exits without passing it on.
        signal_on_parent_exit(signal.SIGTERM)
    sys.stdout.flush()
    command, group = os.getpid(), os.getpgrp()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    if reaper := os.fork():
        _pass_signals_on(reaper)
    os.setpgid(0, 0)
    adopt_orphans()
    signal_on_parent_exit(signal.SIGTERM)
    if os.getppid() != command:
        os._exit(1)
    if program := os.fork():
        code = _wait_for(program, grace)
        _stop_descendants()
        os._exit(code)
    os.setpgid(0, group)  # the terminal's input, Ctrl-C and Ctrl-Z go to this group
    signal_on_parent_exit(signal.SIGTERM)
    interrupt_on_termination()
    # Ctrl-C arrives twice: from the terminal, and as the reaper's SIGTERM.
    signal.signal(signal.SIGINT, signal.getsignal(signal.SIGTERM))
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _pass_signals_on(reaper: int) -> NoReturn:
    def pass_on(number: int, _: object) -> None:
        with suppress(ProcessLookupError):
            os.kill(reaper, number)

    for number in SIGNALS:
        signal.signal(number, pass_on)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
    os._exit(_exit_code(os.waitpid(reaper, 0)[1]))


def _wait_for(program: int, grace: float) -> int:
    """Reap children until the program has ended, and return its exit code."""
    interrupted = False
    while True:
        number = signal.sigwait(_AWAITED)
        if number == signal.SIGALRM:
            os.kill(program, signal.SIGKILL)
        elif number in SIGNALS and not interrupted:
            interrupted = True
            os.kill(program, signal.SIGTERM)
            signal.setitimer(signal.ITIMER_REAL, grace)
        if (status := _reap().get(program)) is not None:
            return _exit_code(status)


def _stop_descendants() -> None:
    """Send SIGTERM once to each, then SIGKILL until none is left, not even one just forked."""
    asked: set[psutil.Process] = set()
    deadline = time.monotonic() + _ORPHAN_GRACE_SECONDS
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.Error):
                if time.monotonic() > deadline:
                    process.kill()
                elif process not in asked:
                    process.terminate()
        asked.update(descendants)
        time.sleep(_POLL_SECONDS)
        _reap()


def _reap() -> dict[int, int]:
    """Collect the children that have ended, and return the wait status of each."""
    statuses = {}
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses[ended[0]] = ended[1]
    return statuses


def _exit_code(status: int) -> int:
    """Return the exit code as a shell gives it: 128 + N for a process that signal N ended."""
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code
