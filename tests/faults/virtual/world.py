"""What every part of an episode shares: the time, the one generator, the trace and the faults."""

import math
import random
from collections import Counter, defaultdict
from dataclasses import dataclass

from joulie.api.times import format_time
from tests.faults.virtual.loop import VirtualLoop

MIDNIGHT = 1_704_153_600  # the accounts' day and the tariff both change within an episode
CONTROLLER = "controller"
NO_EXCUSE = -math.inf  # the end of a disturbance that may delay nothing


@dataclass
class Fault:
    """Something that is wrong with one party, the controller or a node, until a time."""

    name: str
    party: str
    until: float
    kind: str = ""  # of the objects that it concerns; empty for all
    seconds: float = 0.0  # by which it delays
    lasts: float | None = None  # from its first effect, which then sets `until` anew
    took_effect: bool = False


class World:
    def __init__(self, seed):
        self.loop, self.chance = VirtualLoop(), random.Random(seed)
        self.epoch = MIDNIGHT - self.chance.randrange(300, 700)
        self.effective = Counter()  # the faults that took effect, by name
        self.disturbed_until = defaultdict(lambda: NO_EXCUSE)  # by party
        self.changes = 0  # rises whenever the truth changes
        self._faults = defaultdict(list)
        self._notes = []

    @property
    def now(self):
        """Seconds since the episode began."""
        return self.loop.time()

    @property
    def stamp(self):
        return format_time(self.epoch + self.now)

    @property
    def trace(self):
        """What has happened. Within an instant, the lines are in the order of the alphabet."""
        return [f"{at:9.3f}  {text}" for at, text in sorted(self._notes)]

    def note(self, text):
        self._notes.append((self.now, text))

    def after(self, least, most, callback, *args):
        return self.loop.call_later(self.chance.uniform(least, most), callback, *args)

    def arm(self, fault):
        """Let a fault wait for an occasion."""
        self._faults[fault.party].append(fault)

    def armed(self, party, names, kind=""):
        """A fault of one of these names that is in force for the party and the kind."""
        now, faults = self.now, self._faults[party]
        faults[:] = [fault for fault in faults if now < fault.until]
        found = [each for each in faults if each.name in names and each.kind in ("", kind)]
        return self.chance.choice(found) if found else None

    def strike(self, fault, disturbs_until=None):
        """Count a fault, once, now that it has changed what would have happened."""
        if not fault.took_effect:
            fault.took_effect = True
            fault.until = fault.until if fault.lasts is None else self.now + fault.lasts
            self.effective[fault.name] += 1
            what = " ".join(filter(None, (fault.party, fault.kind)))
            self.note(f"FAULT {fault.name}: {what} until {fault.until:.1f} ({fault.seconds:.1f} s)")
        until = fault.until if disturbs_until is None else disturbs_until
        self.disturbed_until[fault.party] = max(self.disturbed_until[fault.party], until)
