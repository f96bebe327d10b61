"""How busy an emulated node is: the CPU times in `/proc/stat`, and a load that a process holds."""

import fcntl
import os
import re
from pathlib import Path

from joulie.api.units import Seconds
from joulie.sim.simulator.emulator.layout import TreeLayout
from joulie.sim.simulator.emulator.tree import FileTree
from joulie.sim.world.jobs import Job, WorkProfile
from joulie.sim.world.node import PhysicalNode

_STAT = "proc/stat"
_TICKS_PER_SECOND = 100
_FIRST_CPU = re.compile(r"^cpu0 ([0-9]{1,20}) 0 0 ([0-9]{1,20}) ", re.MULTILINE)
_LOAD_LOCKS = ("state/busy_cpu", "state/busy_gpu")


class EmulatedCpuTimes:
    """The CPU rows of `/proc/stat`. All CPUs are equally busy, and only in user mode."""

    def __init__(self, layout: TreeLayout, cpus: int) -> None:
        self._layout = layout
        self._names = [f"\ncpu{number}" for number in range(cpus)]
        self._busy = self._idle = 0.0  # in ticks of one CPU
        layout.readings[_STAT] = self._text()

    def resume(self) -> None:
        """Go on from the times in an existing tree."""
        if row := _FIRST_CPU.search(self._layout.readings[_STAT]):
            self._busy, self._idle = map(float, row.groups())

    def publish(self, tree: FileTree, load: float, elapsed_s: Seconds) -> None:
        """Add a stretch of time for which this share of the CPUs was busy."""
        self._busy += _TICKS_PER_SECOND * elapsed_s * load
        self._idle += _TICKS_PER_SECOND * elapsed_s * (1 - load)
        tree.publish(_STAT, self._text())

    def _text(self) -> str:
        def times(cpus: int) -> str:
            return f" {int(self._busy * cpus)} 0 0 {int(self._idle * cpus)} 0 0 0 0 0 0"

        return f"cpu {times(len(self._names))}{times(1).join([*self._names, ''])}"


class HeldLoad:
    """Keeps the CPUs or the GPUs fully busy while some process holds a lock in the tree.

    Unlike a marker, a lock goes with its process, as a real load does.
    """

    def __init__(self, root: Path, physics: PhysicalNode) -> None:
        self._paths = [f"{root}/{path}" for path in _LOAD_LOCKS]
        self._physics = physics
        self._held = [False, False]
        self._base_load = physics.background

    def follow(self) -> None:
        """Start or end the load, which replaces the pool's base load while it lasts."""
        held, physics = [_is_locked(path) for path in self._paths], self._physics
        if held == self._held:
            return
        if not any(self._held):
            self._base_load = physics.background
        self._held = held
        job = Job("held load", 0, 0, 0, 0, 0, profile=WorkProfile(float(held[0]), float(held[1])))
        physics.set_background(physics.traits_of(job) if any(held) else self._base_load)


def _is_locked(path: str) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False
