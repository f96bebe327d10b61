"""The unschedulable jobs. None blocks another, and the oldest that fits goes first.

A waiting job fits nowhere, so only a node that has just gained room needs a look. Jobs with
equal requests share one entry, which keeps that look short however long the queue grows.
"""

import heapq
from collections.abc import Iterator

import numpy as np

from joulie.api.pods import Demand
from joulie.control.columns import Ints
from joulie.sim.replay.scheduler import Request, Scheduler

_VACANT = np.iinfo(np.int64).max
_PERFORMANCE_POD = Demand(performance=True)


class Waiting:
    """Jobs are known by their turn: their place in the order of submission."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._slots: dict[Request, int] = {}
        self._entries: list[tuple[Request, list[int]]] = []
        self._vacant: list[int] = []
        # A column per slot: millicores, memory, GPUs, rules, is performance, oldest turn.
        self._table: Ints = np.empty((6, 16), dtype=np.int64)

    def add(self, turn: int, request: Request) -> None:
        if (slot := self._slots.get(request)) is None:
            slot = self._slots[request] = self._take_slot(request)
        turns = self._entries[slot][1]
        heapq.heappush(turns, turn)
        self._table[-1, slot] = turns[0]

    def take_fitting(self, row: int) -> Iterator[tuple[int, Request]]:
        """Remove and yield jobs while any fits that node. The caller binds each in between."""
        scheduler = self._scheduler
        if scheduler.open is not None and not scheduler.open[row]:
            return
        while self._slots and scheduler.free_pods[row] and scheduler.untainted[row]:
            cpu, memory, gpus, rules, performance, oldest = self._table[:, : len(self._entries)]
            fitting = (cpu <= scheduler.free_cpu[row]) & (gpus <= scheduler.free_gpus[row])
            slots = (fitting & (memory <= scheduler.free_memory[row])).nonzero()[0]
            slots = slots[scheduler.allowed[rules[slots], row]]
            if len(slots) and not len(scheduler.admitted(np.array([row]), _PERFORMANCE_POD)):
                slots = slots[performance[slots] == 0]
            if not len(slots):
                return
            yield self._pop(int(slots[oldest[slots].argmin()]))

    def _take_slot(self, request: Request) -> int:
        if self._vacant:
            slot = self._vacant.pop()
            self._entries[slot] = request, []
        else:
            slot = len(self._entries)
            self._entries.append((request, []))
            if slot == self._table.shape[1]:
                self._table = np.hstack([self._table, self._table])
        needs = request.millicores, request.memory, request.gpus, request.rules
        self._table[:-1, slot] = *needs, request.demand.performance
        return slot

    def _pop(self, slot: int) -> tuple[int, Request]:
        request, turns = self._entries[slot]
        turn = heapq.heappop(turns)
        if turns:
            self._table[-1, slot] = turns[0]
        else:
            self._table[0, slot] = _VACANT  # more millicores than any node has
            self._vacant.append(slot)
            del self._slots[request]
        return turn, request
