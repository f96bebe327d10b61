"""Runs the programs that build the images and the disk."""

import os
import signal
import subprocess
from contextlib import suppress


def run(directory, *command, **environ):
    """Run a command to its end. Its output goes to `logs/build.log` in the run's directory.

    Its temporary files stay in that directory, and its mounts in a namespace of its own. So even
    an interrupted command leaves nothing behind.
    """
    environ = os.environ | {"TMPDIR": str(directory)} | environ
    with (directory / "logs/build.log").open("a") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        isolated = ["unshare", "--mount", *command]
        with subprocess.Popen(isolated, env=environ, process_group=0, **streams) as process:
            try:
                status = process.wait()
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    assert status == 0, f"{command[0]} exited with {status}; its output is in build.log"
