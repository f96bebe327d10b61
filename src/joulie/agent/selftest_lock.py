"""Keeps the agent and `joulie selftest` from writing a node's limits at the same time.

The selftest holds a lock for its whole run, and the agent holds it for each pass that may write.
The selftest has a journal of its own, whose entries the agent takes over if the selftest is killed.
"""

import fcntl
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from joulie.agent.gpu_presets import GPUS
from joulie.agent.journal import Journal, JournalFile
from joulie.agent.node import HardwareControl
from joulie.agent.settings import Settings
from joulie.api.core import Node
from joulie.api.hardware import Ceiling, HardwareStatus
from joulie.api.twin import ControlResult, CpuIntent, GpuIntent
from joulie.nodecontrol.desired_state import DesiredState
from joulie.nodecontrol.gpu_holders import has_pod_caps

log = logging.getLogger(__name__)

_WAITING = ControlResult("none", "blocked", "`joulie selftest` is running on this node")


class SelftestFiles:
    """The selftest's journal and locks, in a directory of their own under `STATE_DIR`."""

    def __init__(self, state_dir: Path) -> None:
        self.directory = state_dir / "selftest"
        self.write_lock = self.directory / "write.lock"
        # Held for life by an agent that respects `write_lock`, which older ones do not.
        self.agent_lock = self.directory / "agent.lock"
        self._journal_file = JournalFile(self.directory, "journal")

    def journal(self) -> Journal:
        """Load the selftest's journal, which has no copy in the cluster. Take the lock first."""
        return Journal("selftest", self._journal_file, _publish_nowhere)

    def revision(self) -> int:
        """A number that changes with every limit. Reading it needs no lock."""
        record = self._journal_file.load()
        return record.revision if record else 0

    def lock(self, path: Path, *, shared: bool = False) -> IO[bytes]:
        """Take a lock, which lasts until the file is closed.

        Raises `BlockingIOError` while another process holds it, or any other `OSError`.
        """
        self.directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.directory.mkdir(mode=0o700, exist_ok=True)
        file = path.open("ab")
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except OSError:
            file.close()
            raise
        return file


async def _publish_nowhere() -> None:
    return


class SelftestLock:
    """The agent's side of the lock. Make it before the agent claims its own journal."""

    def __init__(self, settings: Settings) -> None:
        self._files = SelftestFiles(settings.state_dir)
        backends = {"cpu": settings.backends.cpu_control, "gpu": settings.backends.gpu_control}
        on_host = {part for part, backend in backends.items() if backend == "host"}
        self._written = set() if settings.simulate_only else on_host
        # The journal reports a STATE_DIR that cannot be written.
        with suppress(OSError), self._files.lock(self._files.agent_lock, shared=True) as file:
            os.dup(file.fileno())  # never closed, so the lock lasts as long as the process

    def around(
        self, controls: Sequence[HardwareControl], journal: Journal
    ) -> list[HardwareControl]:
        """Make each control that writes to the host wait for a selftest, and clean up after one."""
        return [
            _LockedControl(each, self._files, journal) if _part(each) in self._written else each
            for each in controls
        ]


class _LockedControl:
    """A control that enforces nothing while a selftest runs."""

    def __init__(self, control: HardwareControl, files: SelftestFiles, journal: Journal) -> None:
        self.name = control.name
        self._control, self._files, self._journal = control, files, journal
        self._node = Node()
        self._revision = 0
        self._result: ControlResult | None = None

    def recover(self, stored: HardwareStatus) -> None:
        self._control.recover(stored)

    async def discover(self, node: Node) -> None:
        self._node, self._revision = node, self._files.revision()
        await self._control.discover(node)

    def describe(self, status: HardwareStatus) -> HardwareStatus:
        return self._control.describe(status)

    async def enforce(self, desired: DesiredState) -> ControlResult | None:
        with self._locked() as ours:
            if not ours:
                return _WAITING if self._is_asked_for(desired) else self._result
            theirs = self._files.journal()
            if left := theirs.entries(f"{_part(self)}/"):
                log.warning("taking over the %d settings that a killed selftest left", len(left))
                self._journal.amend(left)
                theirs.forget(left)
            if self._files.revision() != self._revision:
                # What was discovered may be the selftest's limits, which must not become originals.
                await self._control.discover(self._node)
            self._result = await self._control.enforce(desired)
            return self._result

    def _is_asked_for(self, desired: DesiredState) -> bool:
        spec, ceiling = desired.spec, desired.ceiling or Ceiling("")
        cpu, gpu = (spec and spec.cpu) or CpuIntent(), (spec and spec.gpu) or GpuIntent()
        cpu_cap = cpu.package_power_cap_watts or cpu.package_power_cap_pct_of_max
        wanted = {
            "cpu": cpu_cap or ceiling.cpu_watts_per_socket,
            "gpu": gpu.power_cap or ceiling.gpu_watts or has_pod_caps(gpu),
            "cpu_governor": cpu.governor,
            "gpu_governor": spec and GPUS.intent_in(spec),
        }
        return bool(wanted[self.name])

    @contextmanager
    def _locked(self) -> Iterator[bool]:
        try:
            lock = self._files.lock(self._files.write_lock, shared=True)
        except OSError as exc:
            # Where the lock cannot even be made, no selftest can hold it.
            yield not isinstance(exc, BlockingIOError)
        else:
            with lock:
                yield True


def _part(control: HardwareControl) -> str:
    return control.name.partition("_")[0]
