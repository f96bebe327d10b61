"""An energy counter that counts in whole units, wraps, and goes on from where its file stood."""

import hashlib

from joulie.api.units import Joules
from joulie.sim.simulator.emulator.layout import TreeLayout
from joulie.sim.simulator.emulator.tree import FileTree


class EnergyCounterFile:
    """A file that shows a hardware counter of `steps` units, each of `unit_nj` nanojoules.

    The file itself counts in `file_unit_nj`. A `seed` text starts it somewhere within its range.
    """

    def __init__(
        self,
        layout: TreeLayout,
        path: str,
        unit_nj: int,
        steps: int,
        file_unit_nj: int,
        seed: str = "",
    ) -> None:
        self._layout, self._path = layout, path
        self._unit_nj, self._steps, self._file_unit_nj = unit_nj, steps, file_unit_nj
        self._start = int.from_bytes(hashlib.sha256(seed.encode()).digest()[:8]) if seed else 0
        layout.readings[path] = str(self._value(0.0))

    def resume(self) -> None:
        """Go on from the value that the file of an existing tree holds."""
        if (text := self._layout.readings[self._path]).isdecimal():
            self._start = -(-int(text) * self._file_unit_nj // self._unit_nj)

    def restart(self, joules: Joules) -> None:
        """Make the counter read zero at this energy."""
        self._start = -self._units(joules)

    def publish(self, tree: FileTree, joules: Joules) -> None:
        """Write the counter's value for the energy used since this process started."""
        tree.publish(self._path, self._value(joules))

    def _units(self, joules: Joules) -> int:
        return int(joules * 1e9 / self._unit_nj)

    def _value(self, joules: Joules) -> int:
        units = (self._start + self._units(joules)) % self._steps
        return units * self._unit_nj // self._file_unit_nj
