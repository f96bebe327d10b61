"""The faults that were asked for, and when each begins and ends."""

import math
from dataclasses import dataclass
from itertools import count

from joulie.api.times import parse_duration
from joulie.api.units import Seconds
from joulie.sim.world.profiles.spec_schema import FaultSpec


@dataclass
class ScheduledFault:
    """A fault with its id and the Unix times at which it starts and ends."""

    id: int
    fault: FaultSpec
    start_s: Seconds
    end_s: Seconds
    active: bool = False


class FaultSchedule:
    """The faults that are due or under way, by id."""

    def __init__(self) -> None:
        self.entries: dict[int, ScheduledFault] = {}
        self._ids = count(1)

    def add(self, fault: FaultSpec, now: Seconds) -> ScheduledFault:
        """Schedule a fault, whose delay counts from `now`."""
        start_s = now + parse_duration(fault.after or "0s")
        length_s = parse_duration(fault.duration) if fault.duration else math.inf
        if fault.kind == "driverReload":
            length_s = 0.0
        entry = ScheduledFault(next(self._ids), fault, start_s, start_s + length_s)
        self.entries[entry.id] = entry
        return entry

    def cancel(self, entry: ScheduledFault) -> None:
        """Drop a fault. One that is under way ends at the next tick."""
        entry.end_s = -math.inf
        if not entry.active:
            del self.entries[entry.id]

    def advance(self, now: Seconds) -> list[ScheduledFault]:
        """Start and end the faults that are due, and return them. Each lasts at least a tick."""
        changed = []
        for entry in list(self.entries.values()):
            if (entry.end_s if entry.active else entry.start_s) <= now:
                entry.active = not entry.active
                changed.append(entry)
                if not entry.active:
                    del self.entries[entry.id]
        return changed

    @property
    def active(self) -> list[FaultSpec]:
        """The faults that are under way."""
        return [entry.fault for entry in self.entries.values() if entry.active]
