"""Runs a vendor's tool, which may hang in the kernel where no signal can end it."""

import os
import selectors
import shutil
import signal
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from joulie.api.units import Seconds
from joulie.devices.faults import DeviceError

NOT_INSTALLED = 127
_LONGEST_OUTPUT = 4 * 2**20
_REAP_SECONDS = 0.2
_HANG_REMEDY = (
    "turn on persistence mode, without which a call can take 25 s; "
    "else look for a failed GPU in the kernel log, or raise GPU_TOOL_TIMEOUT"
)


@dataclass(frozen=True)
class ToolOutput:
    """The exit status and the output of one call."""

    status: int
    text: str  # both streams, since errors go to either


class VendorTool:
    """Runs a program such as `nvidia-smi` with a timeout.

    One call is in flight at a time, across threads, and an abandoned one still counts.
    """

    def __init__(self, name: str, search_path: str, timeout: Seconds) -> None:
        self.answers = 0  # calls that ran to their end
        self._name = name
        self._search_path = search_path
        self._timeout = timeout
        self._lock = threading.Lock()
        self._abandoned: subprocess.Popen[bytes] | None = None

    def run(self, *arguments: str) -> ToolOutput:
        """Run the tool and block. Raises `DeviceError` unless it ran to its end."""
        with self._lock:
            if self._abandoned and self._abandoned.poll() is None:
                raise DeviceError(f"an earlier {self._name} still hangs", _HANG_REMEDY)
            process = self._start(arguments)
            try:
                output = self._collect(process)
            except DeviceError:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_REAP_SECONDS)
                self._abandoned = process
                raise
            self.answers += 1
            return output

    def _start(self, arguments: tuple[str, ...]) -> subprocess.Popen[bytes]:
        remedy = "run the agent under the GPU's container runtime, or add the tool to PATH"
        if (program := shutil.which(self._name, path=self._search_path)) is None:
            raise DeviceError(f"{self._name} is not on PATH", remedy, NOT_INSTALLED)
        try:
            return subprocess.Popen(
                [program, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as exc:
            raise DeviceError(f"cannot run {program}: {exc.strerror}", remedy) from exc

    def _collect(self, process: subprocess.Popen[bytes]) -> ToolOutput:
        assert process.stdout is not None
        deadline = time.monotonic() + self._timeout
        output = bytearray()
        with process.stdout as pipe, selectors.DefaultSelector() as selector:
            selector.register(pipe, selectors.EVENT_READ)
            while (left := deadline - time.monotonic()) > 0 and selector.select(left):
                if not (chunk := os.read(pipe.fileno(), 65536)):
                    with suppress(subprocess.TimeoutExpired):
                        return ToolOutput(process.wait(left), output.decode(errors="replace"))
                output += chunk
                if len(output) > _LONGEST_OUTPUT:
                    raise DeviceError(f"{self._name} prints without end")
        raise DeviceError(f"{self._name} gave no answer in {self._timeout:g} s", _HANG_REMEDY)
