"""Resident memory of Joulie's services over a soak."""

from collections import defaultdict
from contextlib import suppress
from statistics import median

import psutil

from tests.faults import fleet

MOST_GROWTH_MIB = 2.0
_SPANS = 6
# The agent of a node that sleeps starts anew at each boot, so it is left out.
PARTS = (
    "controller",
    "extender",
    *(f"agent-{node}" for node in fleet.ALWAYS_AWAKE),
    *(f"guard-{node}" for node in fleet.GUARDED),
    "simulator",
)


class Memory:
    def __init__(self, processes):
        self._processes = processes
        self.mib = defaultdict(list)

    def sample(self):
        for part, process in self._processes.items():
            with suppress(psutil.NoSuchProcess):  # the campaign reports a crash by itself
                self.mib[part].append(process.memory_info().rss / 2**20)

    def medians(self):
        """Of each sixth of the soak."""
        return {
            part: [
                median(mib[len(mib) * span // _SPANS : len(mib) * (span + 1) // _SPANS])
                for span in range(_SPANS)
            ]
            for part, mib in self.mib.items()
            if len(mib) >= _SPANS
        }

    def growing(self):
        """The first sixth is for warming up."""
        growth = {part: spans[-1] - spans[1] for part, spans in self.medians().items()}
        return {part: mib for part, mib in growth.items() if mib > MOST_GROWTH_MIB}
