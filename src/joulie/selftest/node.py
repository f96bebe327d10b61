"""The node under test: its devices, its limits, and the journal from which they are restored."""

import os
import socket
import time
from collections.abc import Mapping
from importlib.metadata import version
from typing import IO

from joulie.agent.host import HostDevices
from joulie.agent.selftest_lock import SelftestFiles
from joulie.agent.settings import Settings
from joulie.api.errors import JoulieError
from joulie.config.settings import load
from joulie.devices import sysfs
from joulie.devices.faults import DeviceError
from joulie.selftest.limits import (
    SteppedCpuClock,
    SteppedGpuClock,
    SteppedLimit,
    SteppedPowerLimit,
)
from joulie.selftest.processors import Processors, Timer
from joulie.selftest.report import SystemFacts

_VARIABLES = ("HOST_SYS_ROOT", "HOST_PROC_ROOT", "STATE_DIR", "GPU_TOOL_TIMEOUT")
_LOCK_SECONDS = 15.0


def settings_from(environ: Mapping[str, str]) -> Settings:
    """Load those of the agent's variables that say where the node is."""
    chosen = {name: environ[name] for name in _VARIABLES if name in environ}
    return load(Settings, chosen | {"NODE_NAME": "selftest"})


def lock_node(settings: Settings) -> IO[bytes]:
    """Take the lock under which limits are written, waiting for an agent's pass to end."""
    files, deadline = SelftestFiles(settings.state_dir), time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            return files.lock(files.write_lock)
        except BlockingIOError as exc:
            if time.monotonic() > deadline:
                raise JoulieError(
                    "another selftest is running on this node, or the agent is in a long pass; "
                    "try again when it has ended"
                ) from exc
        except OSError as exc:
            raise JoulieError(
                f"cannot keep a journal in {files.directory}: {exc.strerror}; "
                "run as root, with STATE_DIR set to the agent's directory"
            ) from exc
        time.sleep(0.1)


class NodeUnderTest:
    """This node as the selftest drives it. Make it after `lock_node`."""

    def __init__(self, settings: Settings, timer: Timer) -> None:
        self.settings, self.timer = settings, timer
        self.files = SelftestFiles(settings.state_dir)
        self.host = host = HostDevices(settings, os.environ.get("PATH", os.defpath))
        self.processors = Processors(host, timer)
        self._journal = journal = self.files.journal()
        self.limits: list[SteppedLimit] = [
            SteppedPowerLimit("cpu", self.processors, host, journal),
            SteppedCpuClock(host, journal),
            SteppedPowerLimit("gpu", self.processors, host, journal),
            SteppedGpuClock(host, journal),
        ]

    @property
    def changed_settings(self) -> int:
        """How many settings have been changed and not yet given back."""
        return len(self._journal.entries())

    async def restore(self) -> list[str]:
        """Give back everything in the journal, and return the causes of what is left."""
        causes = []
        for limit in self.limits:
            if self._journal.entries(limit.prefix):
                try:
                    faults = await limit.restore()
                except DeviceError as exc:
                    faults = [exc]
                if left := self._journal.entries(limit.prefix):
                    causes += [fault.cause for fault in faults] or sorted(left)
        return causes

    async def facts(self) -> SystemFacts:
        """Describe the software and the CPUs."""
        found = await self.host.find_cpus()
        return SystemFacts(
            joulie=version("joulie-py"),
            kernel=self._kernel_says("osrelease") or None,
            cpu_model=found.topology.model or None,
            sockets=found.topology.sockets,
            online_cpus=found.topology.online_cpus,
            cpufreq_driver=found.clocks.driver or None if found.clocks else None,
            nvidia_driver=await self.processors.nvidia_driver(),
        )

    def identifiers(self) -> dict[str, str]:
        """What a report must not hold, each with the text that takes its place."""
        roots = self.settings.roots
        directories = [roots.sys, roots.proc, self.settings.state_dir, *os.get_exec_path()]
        hosts = [socket.gethostname(), self._kernel_says("hostname"), os.getenv("NODE_NAME", "")]
        return {
            # What is left of a path loses its directories too.
            **{str(each): "/_" for each in directories if os.sep in str(each)[1:]},
            **{name: "HOST" for host in hosts for name in (host, host.partition(".")[0])},
            **{f"GPU {bus_id}": name for bus_id, name in self.processors.gpu_names.items()},
        }

    def _kernel_says(self, name: str) -> str:
        return sysfs.text_or_empty(self.settings.roots.proc / "sys/kernel" / name)
