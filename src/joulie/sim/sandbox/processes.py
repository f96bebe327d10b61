"""Starts the sandbox's processes, and records them so that a later command can stop them.

They outlive their starter, as `joulie sandbox up` needs. A program whose processes must end with
it calls `joulie.sim.sandbox.reaper.leave_no_process_behind()` on the first line of its `main`.
"""

import os
import socket
import ssl
import subprocess
import time
import urllib.request
from collections.abc import Mapping, Sequence
from contextlib import suppress
from http.client import HTTPException
from itertools import groupby
from pathlib import Path
from typing import Literal

import msgspec
import psutil

from joulie.api.errors import JoulieError
from joulie.sim.sandbox.interrupts import interrupts_deferred

LOOPBACK = "127.0.0.1"
_READY_SECONDS = 120.0
_STOP_SECONDS = 10.0
_POLL_SECONDS = 0.05
_LOG_LINES_CITED = 8
_INHERITED_VARIABLES = ("PATH", "HOME", "LANG", "TMPDIR", "PYTHONPATH", "LD_LIBRARY_PATH", "GOGC")

_handed_out: set[int] = set()


def free_port() -> int:
    """Return an unused loopback port that this process has not returned before."""
    while True:
        with socket.socket() as probe:
            probe.bind((LOOPBACK, 0))
            port: int = probe.getsockname()[1]
            if port not in _handed_out:
                _handed_out.add(port)
                # Leave the port in TIME_WAIT: a server may still bind it, but for a minute
                # the kernel gives it to no other caller and to no outgoing connection.
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.listen()
                with socket.create_connection((LOOPBACK, port)):
                    probe.accept()[0].close()
                return port


class _ProcessRecord(msgspec.Struct, rename="camel"):
    """What identifies one started process."""

    pid: int
    # Seconds after boot. With the pid it tells our process from a later one of the same number.
    started: float


class _ProcessFile(msgspec.Struct):
    """The content of `processes.json`."""

    version: Literal[1] = 1
    processes: dict[str, _ProcessRecord] = {}


class Processes:
    """The processes of one sandbox. Each has a session of its own and logs to `logs/NAME.log`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._state_file = directory / "processes.json"
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        try:
            self._state = msgspec.json.decode(self._state_file.read_bytes(), type=_ProcessFile)
        except (FileNotFoundError, NotADirectoryError):
            self._state = _ProcessFile()
        except (OSError, msgspec.DecodeError) as exc:
            raise JoulieError(f"{self._state_file}: {exc}; is this a sandbox's directory?") from exc

    def log_file(self, name: str) -> Path:
        """Return the path of a process's log."""
        return self._directory / "logs" / f"{name}.log"

    @interrupts_deferred()  # a process that is started but not recorded would never be stopped
    def start(
        self, name: str, command: Sequence[str | Path], environ: Mapping[str, str] | None = None
    ) -> None:
        """Start a process and record it.

        It gets `environ` and a few basic variables, but never the caller's own settings.
        """
        basics = {key: os.environ[key] for key in _INHERITED_VARIABLES if key in os.environ}
        self.log_file(name).parent.mkdir(parents=True, exist_ok=True)
        with self.log_file(name).open("ab") as output:
            child = self._children[name] = subprocess.Popen(
                command,
                env=basics | dict(environ or {}),
                cwd=self._directory,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._state.processes[name] = _ProcessRecord(child.pid, _started(psutil.Process(child.pid)))
        self._save()

    def find(self, name: str) -> psutil.Process | None:
        """Return the process of this name, if it still runs."""
        if record := self._state.processes.get(name):
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(record.pid)
                ours = abs(_started(process) - record.started) < 2
                if ours and process.status() != psutil.STATUS_ZOMBIE:
                    return process
        return None

    def running(self) -> list[str]:
        """Return the names of the processes that still run."""
        return [name for name in self._state.processes if self.find(name)]

    def wait_until_ready(self, name: str, url: str, tls: ssl.SSLContext | None = None) -> None:
        """Wait until the URL answers.

        If the process exits or is too slow, the error cites its log.
        """
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        )
        deadline = time.monotonic() + _READY_SECONDS
        while self.find(name) and time.monotonic() < deadline:
            with suppress(OSError, HTTPException), opener.open(url, timeout=5):
                return
            time.sleep(2 * _POLL_SECONDS)
        fate = f"was not ready in {_READY_SECONDS:g} s" if self.find(name) else "exited"
        tail = self.log_file(name).read_text(errors="replace").splitlines()[-_LOG_LINES_CITED:]
        raise JoulieError("\n".join([f"{name} {fate}; the end of {self.log_file(name)}:", *tail]))

    def stop(self, name: str, grace: float = _STOP_SECONDS) -> int | None:
        """Stop a process with SIGTERM, and with SIGKILL after `grace` seconds.

        Returns its exit code if this object started it.
        """
        if process := self.find(name):
            with suppress(psutil.NoSuchProcess):
                if grace:
                    process.terminate()
                    self._wait_until_gone(name, grace)
                process.kill()
            if not self._wait_until_gone(name, _STOP_SECONDS):
                raise JoulieError(f"{name} (process {process.pid}) survives SIGKILL; try again")
        if self._state.processes.pop(name, None):
            self._save()
        child = self._children.pop(name, None)
        return child.wait() if child else None

    @interrupts_deferred()
    def stop_all(self, grace: float = _STOP_SECONDS) -> None:
        """Stop every process, newest first, so that services still have the API server."""
        names = reversed([*self._state.processes])
        for _, peers in groupby(names, lambda name: name.startswith("agent-") or name):
            together = list(peers)
            for process in filter(None, map(self.find, together[1:] if grace else ())):
                with suppress(psutil.NoSuchProcess):
                    process.terminate()  # the emulated nodes' agents need not wait for each other
            for name in together:
                self.stop(name, grace)

    def _wait_until_gone(self, name: str, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.find(name) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return self.find(name) is None

    def _save(self) -> None:
        draft = self._state_file.with_suffix(".new")
        draft.write_bytes(msgspec.json.encode(self._state))
        draft.replace(self._state_file)


def _started(process: psutil.Process) -> float:
    return process.create_time() - psutil.boot_time()
