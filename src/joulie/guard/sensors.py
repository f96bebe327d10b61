"""Takes the readings that have thresholds."""

import logging
from collections.abc import Iterable

from joulie.devices.load import LoadAverages, Unreadable, load_per_cpu
from joulie.devices.pressure import read_pressure
from joulie.devices.roots import HostRoots

log = logging.getLogger(__name__)


class LoadReader:
    def __init__(self, names: Iterable[str], roots: HostRoots) -> None:
        self._sources = {
            "load" if n in LoadAverages._fields else n.partition(".")[0] for n in names
        }
        self._roots = roots
        self._failing: set[str] = set()

    def read(self) -> dict[str, float]:
        """What cannot be read is left out."""
        readings: dict[str, float] = {}
        for source in self._sources:
            try:
                readings |= self._read(source)
            except Unreadable as exc:
                if source not in self._failing:
                    log.warning("%s; until it can be read, a taint's cooldown stands still", exc)
                self._failing.add(source)
            else:
                if source in self._failing:
                    log.info("readable again", extra={"source": source})
                self._failing.discard(source)
        return readings

    def _read(self, source: str) -> dict[str, float]:
        if source == "load":
            return load_per_cpu(self._roots.proc, self._roots.sys)._asdict()
        return read_pressure(self._roots.proc, source)
