"""The nodes of a cluster spec, stepped together on a fixed tick."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, closing

from joulie.api.errors import JoulieError
from joulie.api.units import Seconds
from joulie.sim.simulator.emulator import events, root
from joulie.sim.simulator.emulator.faults import Entry, Schedule
from joulie.sim.simulator.emulator.layout import WrongKind
from joulie.sim.simulator.emulator.ledger import Ledger, read_ledger, write_ledger
from joulie.sim.simulator.emulator.node import EmulatedNode
from joulie.sim.simulator.emulator.settings import EmulateSettings
from joulie.sim.simulator.emulator.site import Site
from joulie.sim.simulator.emulator.snapshot import Event, Snapshot, Tick
from joulie.sim.simulator.emulator.watcher import Watcher
from joulie.sim.world.facility import Climate
from joulie.sim.world.jobs import Job, WorkProfile
from joulie.sim.world.models import Reference
from joulie.sim.world.node import Node
from joulie.sim.world.profiles.cluster import SpecNode, read_cluster_spec
from joulie.sim.world.profiles.library import Library
from joulie.sim.world.traits import draw_traits

log = logging.getLogger(__name__)


class Emulator:
    """`clock` gives Unix seconds and never steps back. The spec's weather overrides `climate`."""

    def __init__(
        self,
        settings: EmulateSettings,
        climate: Climate,
        seed: int,
        clock: Callable[[], Seconds],
        on_event: Callable[[Event], None],
    ) -> None:
        assert settings.spec
        library = Library(settings.profiles_dir)
        if library.local_names:
            loaded = {"dir": str(settings.profiles_dir), "profiles": library.local_names}
            log.info("local profiles loaded", extra=loaded)
        self.cluster = read_cluster_spec(settings.spec, library)
        for note in self.cluster.notes:
            log.warning("cluster spec: %s", note)
        self.clock, self._settings, self._on_event = clock, settings, on_event
        self._climate, self._began = self.cluster.site.over(climate), clock()
        nodes = self.cluster.nodes
        reference = Reference.of([node.machine for node in nodes.values()])
        self.hardware: Mapping[str, Node] = {
            name: _loaded(Node(node.machine, reference, seed, self._began), node, seed)
            for name, node in nodes.items()
        }
        self.faults = Schedule()
        self.snapshot: Snapshot | None = None
        self._nodes: dict[str, EmulatedNode] = {}
        self._failing: set[str] = set()
        self._profiles_seen: dict[str, str | None] = {}

    async def run(self, on_tick: Callable[[Tick], None]) -> None:
        """Ticks keep to their grid. After a late one, the next covers the time that was missed."""
        period = self._settings.tick
        async with self.opened():
            due = self.clock()
            while True:
                began = self.clock()
                snapshot = self.step()
                ended = self.clock()
                missed = max(0, math.floor((ended - due) / period))
                on_tick(Tick(snapshot, ended - began, missed > 0, tuple(sorted(self._failing))))
                due += (1 + missed) * period
                await asyncio.sleep(due - self.clock())

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Hold the root, with every tree made or resumed."""
        directory = self._settings.root
        with root.locked(directory), closing(Watcher()) as watcher:
            try:
                root.claim_trees(directory, self.cluster.nodes.values())
                root.install_fakesmi(directory, self._settings.fakesmi_source)
                ledger = read_ledger(directory, self._began)
                for name, spec in self.cluster.nodes.items():
                    self._nodes[name] = await asyncio.to_thread(self._make, spec, ledger, watcher)
            except OSError as exc:
                remedy = "check the space and the permissions of SIM_HWEMU_ROOT"
                raise JoulieError(f"cannot make the emulated nodes: {exc}; {remedy}") from exc
            self._site = Site(self.cluster, self._climate, ledger, self._began)
            self._counting_since, now = ledger.counting_since, self.clock()
            for node in self._nodes.values():
                self._on_event(events.of_readiness(node, now))
            for fault in self.cluster.faults:
                self.faults.add(fault, now)
            yield

    def step(self) -> Snapshot:
        now, site = self.clock(), self._site
        site.advance(now, self.faults.active)
        changed = self.faults.advance(now)
        for entry in changed:
            self._on_event(events.of_fault(entry, now))
        for name, node in self._nodes.items():
            node.advance(now, site.inlet_c(node.spec.pool.cooling_zone))
            try:
                for verdict in node.exchange(now):
                    self._on_event(events.of_verdict(name, verdict, now))
                self._strike(node, [entry for entry in changed if entry.fault.node == name])
            except OSError as exc:
                if name not in self._failing:
                    log.error(
                        "cannot keep a tree up: %s; restart to mend it", exc, extra={"node": name}
                    )
                self._failing.add(name)
            else:
                self._failing.discard(name)
        nodes = tuple(node.describe() for node in self._nodes.values())
        snapshot = Snapshot(
            self.cluster.name, now, self._counting_since, nodes, site.account(nodes)
        )
        try:
            # First, so that nothing is exported which a restart would take back.
            write_ledger(self._settings.root, snapshot)
        except OSError as exc:
            log.error("cannot save the energy ledger: %s", exc)
        self.snapshot = snapshot
        return snapshot

    def compare_nodes(self, profiles: Mapping[str, str]) -> None:
        """Takes each Node's profile annotation, and tells of each new difference from the spec."""
        for name, node in self.cluster.nodes.items():
            found, wanted = profiles.get(name), node.pool.profile
            if found not in (wanted, self._profiles_seen.get(name, wanted)):
                self._on_event(events.of_mismatch(node, found, self.clock()))
            self._profiles_seen[name] = found

    def _make(self, spec: SpecNode, ledger: Ledger, watcher: Watcher) -> EmulatedNode:
        directory, physics = self._settings.root / spec.name, self.hardware[spec.name]
        try:
            return EmulatedNode(spec, physics, directory, ledger.totals_of(spec), watcher)
        except WrongKind as exc:
            raise JoulieError(
                root.mismatch(directory, f"{exc} is the wrong kind of entry")
            ) from exc

    def _strike(self, node: EmulatedNode, changed: list[Entry]) -> None:
        if not changed:
            return
        active = [fault for fault in self.faults.active if fault.node == node.spec.name]
        lost = {fault.gpu for fault in active if fault.gpu is not None}
        node.set_faults(lost, any(fault.kind == "toolHang" for fault in active))
        if any(entry.active and entry.fault.kind == "driverReload" for entry in changed):
            node.reload_gpu_driver()


def _loaded(physics: Node, spec: SpecNode, seed: int) -> Node:
    load = spec.pool.base_load
    if load.cpu_util or load.gpu_util:
        profile = WorkProfile(load.cpu_util or 0.0, load.gpu_util or 0.0)
        physics.set_background(draw_traits(Job(spec.name, 0, 0, 0, 0, 0, profile=profile), seed))
    return physics
