"""A second process that restores the node if the selftest is killed.

It waits for its standard input to close, which happens however the selftest ends. It shares the
selftest's lock, so no agent writes in between.
"""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

from joulie.agent.selftest_lock import SelftestFiles
from joulie.agent.settings import Settings
from joulie.api.errors import JoulieError
from joulie.api.text import printable
from joulie.selftest.load import MARK, end_marked
from joulie.selftest.node import NodeUnderTest, settings_from
from joulie.selftest.processors import Timer

# Ctrl-Z is among them: a suspended selftest would leave its load running and its limits low.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP)


def mark_of(settings: Settings) -> str:
    """The value by which the processes of this node's selftests are known."""
    return str(SelftestFiles(settings.state_dir).directory.resolve())


def clean_up(settings: Settings) -> tuple[int, list[str]]:
    """End a dead selftest's processes and restore its limits. The caller holds the lock.

    Returns the number of settings that it had left, and the causes of any that still are.
    """
    # First, because one of them may be an `nvidia-smi` that is about to lower a limit.
    end_marked(mark_of(settings))
    node = NodeUnderTest(settings, Timer())
    return node.changed_settings, asyncio.run(node.restore())


@contextmanager
def watched(settings: Settings, lock: IO[bytes]) -> Iterator[Callable[[], None]]:
    """Keep a watcher for the length of the block. Yields a check that it is still there."""

    def check() -> None:
        if watcher.poll() is not None:
            raise JoulieError("the process that restores the node after a kill has ended")

    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        pass_fds=[lock.fileno()],
        start_new_session=True,
    ) as watcher:
        assert watcher.stdout
        if not watcher.stdout.readline():
            raise JoulieError("cannot start the process that restores the node after a kill")
        os.environ[MARK] = mark_of(settings)
        try:
            yield check
        finally:
            del os.environ[MARK]
        watcher.kill()  # not after an exception, when it has one more try at restoring


def main() -> None:
    """Say that the watcher is ready, wait for the selftest to end, and clean up after it."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    settings = settings_from(os.environ)
    with suppress(OSError):
        os.write(sys.stdout.fileno(), b"ready\n")
    sys.stdin.buffer.read()
    count, causes = clean_up(settings)
    if causes:
        said = printable("; ".join(causes))
        sys.exit(f"joulie: not restored: {said}; run `joulie selftest --restore`")
    if count:
        sys.stderr.write("joulie: the selftest was cut short, and its limits are restored\n")


if __name__ == "__main__":
    main()
