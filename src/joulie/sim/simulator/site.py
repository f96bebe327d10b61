"""Everything that the simulator models, as its routes and its kubelet see it."""

import time
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from joulie.api.units import Seconds
from joulie.sim.simulator.emulator.snapshot import NodeSnapshot, Snapshot
from joulie.sim.simulator.fleet import Fleet
from joulie.sim.simulator.journal import Journal
from joulie.sim.simulator.settings import Settings
from joulie.sim.simulator.totals import Totals, add_up
from joulie.sim.world import node as physics

_EPOCH = time.time() - time.monotonic()


def wall_time() -> Seconds:
    """Unix time that never steps back."""
    return _EPOCH + time.monotonic()


class Workplace(NamedTuple):
    hardware: physics.Node
    fake: bool  # no kubelet stands behind it, so we may act as one


class Site:
    def __init__(self, settings: Settings, now: Seconds) -> None:
        self.fleet = Fleet(settings.seed, now)
        self.journal = Journal(settings.debug)
        self.snapshot: Snapshot | None = None  # of the emulated nodes, after their first tick
        self.emulated: dict[str, NodeSnapshot] = {}
        self.emulated_hardware: Mapping[str, physics.Node] = {}
        self.emulated_workplaces: dict[str, Workplace] = {}
        self._climate, self._began = settings.weather.climate, now
        self.totals = self.add_up()

    def hardware(self, name: str) -> physics.Node | None:
        node = self.fleet.nodes.get(name)
        return node.hardware if node else self.emulated_hardware.get(name)

    def boot_id(self, name: str) -> str:
        node = self.fleet.nodes.get(name) or self.emulated.get(name)
        return node.boot_id if node else ""

    def workplace(self, name: str) -> Workplace | None:
        """`None` also while the node is not up, since its kubelet does nothing then."""
        place = self._place(name)
        return place if place and place.hardware.is_up else None

    def workplaces(self) -> Iterator[Workplace]:
        """Whether they are up or not."""
        return filter(None, map(self._place, chain(self.fleet.nodes, self.emulated_workplaces)))

    def take_snapshot(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.emulated = {node.name: node for node in snapshot.nodes}

    def add_up(self) -> Totals:
        self.totals = add_up(self.fleet, self.snapshot, self._climate, self._began)
        return self.totals

    def _place(self, name: str) -> Workplace | None:
        if node := self.fleet.nodes.get(name):
            return Workplace(node.hardware, node.description.fake)
        return self.emulated_workplaces.get(name)
