"""Runs a load, counts the work that it does, and sees to it that none of its processes is left."""

import asyncio
import fcntl
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Protocol

from joulie.api.text import printable
from joulie.api.units import Seconds

# Every process that a selftest starts inherits this variable, whose value is its directory.
MARK = "JOULIE_SELFTEST"

_LONGEST_LINE = 4096
_LEAST_LINES = 3
_GRACE_SECONDS = 2.0
_KILL_SECONDS = 10.0


class RunningLoad(Protocol):
    """A load that has been started."""

    def check(self) -> None:
        """Raise `LoadEnded` if it is no longer running."""

    def take_rate(self) -> float | None:
        """Return the units of work a second since the last call, or `None` if that is unknown."""


class LoadEnded(Exception):
    """The load has ended too soon, or never started. Its last words are not for the report."""

    def __init__(self, cause: str, last_words: str = "") -> None:
        super().__init__(cause)
        self.last_words = last_words


class _Output:
    """A command's output, in which each line that matches is one unit of work."""

    def __init__(self, process: subprocess.Popen[bytes], fd: int, unit: re.Pattern[str] | None):
        self._process, self._fd, self._unit = process, fd, unit
        self._partial, self._last = b"", ""
        self._reads: list[tuple[Seconds, int]] = []  # when, and how many units

    def read(self) -> None:
        try:
            chunk = os.read(self._fd, 65536)
        except BlockingIOError:
            return
        except OSError:  # how a terminal says that nobody is left to write
            asyncio.get_running_loop().remove_reader(self._fd)
            return
        *whole, partial = (self._partial + chunk).split(b"\n")
        self._partial = partial[-_LONGEST_LINE:]
        lines = [line[:_LONGEST_LINE].decode(errors="replace").rstrip("\r") for line in whole]
        self._last = next(filter(None, reversed(lines)), self._last)
        if self._unit and (units := sum(bool(self._unit.search(line)) for line in lines)):
            self._reads.append((time.monotonic(), units))

    def check(self) -> None:
        if (status := self._process.poll()) is not None:
            self.read()
            how = f"exit status {status}" if status >= 0 else f"signal {-status}"
            raise LoadEnded(f"the load ended early, with {how}", printable(self._last[:200]))

    def take_rate(self) -> float | None:
        reads, self._reads = self._reads, []
        if len(reads) < _LEAST_LINES:
            return None
        # From one line to another, so that no unit is counted in part.
        return sum(units for _, units in reads[1:]) / (reads[-1][0] - reads[0][0])


def cpu_load_command(threads: int) -> list[str]:
    """The command line of the built-in CPU load."""
    return [sys.executable, "-P", "-m", "joulie.selftest.burn", str(threads)]


@contextmanager
def run_load(
    command: Sequence[str], unit: re.Pattern[str] | None, mark: str
) -> Iterator[RunningLoad]:
    """Run a command for the length of the block. Raises `LoadEnded` if it cannot start."""
    with ExitStack() as stack:
        # On a terminal a program prints each line at once, and in a pipe only now and then.
        output, terminal = os.openpty()
        stack.callback(os.close, output)
        lifeline, held = os.pipe()
        stack.callback(os.close, held)
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=terminal,
                stderr=terminal,
                env=os.environ | {MARK: mark},
                pass_fds=[lifeline],
                start_new_session=True,
            )
            stack.callback(_end, process, mark)
            _kill_group_on_close(lifeline, process.pid)
        except OSError as exc:
            raise LoadEnded(f"the load cannot be started: {exc.strerror}") from exc
        finally:
            os.close(terminal)
            os.close(lifeline)
        os.set_blocking(output, False)
        reader, loop = _Output(process, output, unit), asyncio.get_running_loop()
        loop.add_reader(output, reader.read)
        stack.callback(loop.remove_reader, output)
        yield reader


def end_marked(mark: str) -> None:
    """End every process that a selftest has started, even those that left their process group."""
    for number, seconds in ((signal.SIGTERM, _GRACE_SECONDS), (signal.SIGKILL, _KILL_SECONDS)):
        deadline, signalled = time.monotonic() + seconds, set[int]()
        while (pids := _marked(mark)) and time.monotonic() < deadline:
            for pid in pids - signalled:
                with suppress(OSError):
                    os.kill(pid, number)
            signalled |= pids
            time.sleep(0.02)


def _kill_group_on_close(pipe: int, group: int) -> None:
    """Have the kernel kill a process group when the pipe's other end closes, as on our death."""
    fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
    fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


def _end(process: subprocess.Popen[bytes], mark: str) -> None:
    end_marked(mark)
    process.kill()
    with suppress(subprocess.TimeoutExpired):  # it may hang in a GPU's driver
        process.wait(_GRACE_SECONDS)


def _marked(mark: str) -> set[int]:
    entry, pids = os.fsencode(f"{MARK}={mark}"), set()
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if entry in (path / "environ").read_bytes().split(b"\0"):
                pids.add(int(path.name))
    return pids - {os.getpid()}
