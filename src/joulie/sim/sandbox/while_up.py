"""`while_up MARKER COMMAND...` runs an emulated node's agent only while that node is up."""

import signal
import subprocess
import sys
import time
from pathlib import Path

from joulie.sim.sandbox.interrupts import signal_on_parent_exit

_POLL_SECONDS = 0.1


def run_while_up(powered_down: Path, command: list[str]) -> int:
    """Run a command whenever the marker file is absent, and stop it when the file appears.

    Returns once the command ends by itself. SIGTERM is passed on to it.
    """
    signal.signal(signal.SIGTERM, _leave)
    while True:
        while powered_down.exists():
            time.sleep(_POLL_SECONDS)
        with subprocess.Popen(command, preexec_fn=_die_with_parent) as child:
            try:
                while not powered_down.exists():
                    if child.poll() is not None:
                        return child.returncode
                    time.sleep(_POLL_SECONDS)
            finally:
                child.terminate()


def _leave(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second must not cut the command's exit short
    sys.exit(0)


def _die_with_parent() -> None:
    signal_on_parent_exit(signal.SIGKILL)


if __name__ == "__main__":
    sys.exit(run_while_up(Path(sys.argv[1]), sys.argv[2:]))
