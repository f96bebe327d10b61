"""Keeps the trees of the fleet's emulated nodes, and injects the faults that were asked for."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing

from joulie.api.errors import JoulieError
from joulie.api.units import Seconds
from joulie.sim.simulator.emulator import events, root
from joulie.sim.simulator.emulator.faults import FaultSchedule, ScheduledFault
from joulie.sim.simulator.emulator.layout import WrongFileType
from joulie.sim.simulator.emulator.ledger import FacilityLedger, read_ledger, write_ledger
from joulie.sim.simulator.emulator.node import NodeEmulator
from joulie.sim.simulator.emulator.settings import EmulateSettings
from joulie.sim.simulator.emulator.snapshot import EmulatorSnapshot, NodeSnapshot, SimEvent
from joulie.sim.simulator.emulator.watcher import TreeWatcher
from joulie.sim.simulator.fleet import SimFleet
from joulie.sim.simulator.node import SimNode
from joulie.sim.world.profiles.cluster import ClusterSpec, read_cluster_spec
from joulie.sim.world.profiles.library import ProfileLibrary

log = logging.getLogger(__name__)


def load_cluster_spec(settings: EmulateSettings) -> ClusterSpec:
    """Read the cluster spec with the local profiles, and log what is notable in them."""
    assert settings.spec
    library = ProfileLibrary(settings.profiles_dir)
    if library.local_names:
        loaded = {"dir": str(settings.profiles_dir), "profiles": library.local_names}
        log.info("local profiles loaded", extra=loaded)
    cluster = read_cluster_spec(settings.spec, library)
    for note in cluster.notes:
        log.warning("cluster spec: %s", note)
    return cluster


class Emulator:
    """Gives each emulated node of a fleet its tree, and keeps the trees in step with the physics.

    It moves no time: `sync` shows the fleet as of its last step. `clock` only times the faults.
    """

    def __init__(
        self,
        fleet: SimFleet,
        settings: EmulateSettings,
        clock: Callable[[], Seconds],
        on_event: Callable[[SimEvent], None],
    ) -> None:
        assert fleet.spec
        self.cluster, self.clock = fleet.spec, clock
        self.faults = FaultSchedule()
        self.failing: set[str] = set()  # the nodes whose trees the last `sync` could not keep up
        self.snapshot: EmulatorSnapshot | None = None
        self._fleet, self._settings, self._on_event = fleet, settings, on_event
        self._nodes = [node for node in fleet.nodes.values() if node.emulated]
        self._profiles_seen: dict[str, str | None] = {}

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Lock the root, and make or resume every tree. The spec's faults count from then."""
        directory = self._settings.root
        with root.locked(directory), closing(TreeWatcher()) as watcher:
            try:
                root.claim_trees(directory, self.cluster.nodes.values())
                root.install_fakesmi(directory, self._settings.fakesmi_source)
                ledger = read_ledger(directory, self._fleet.now)
                made = [
                    await asyncio.to_thread(self._make, node, ledger, watcher)
                    for node in self._nodes
                ]
            except OSError as exc:
                remedy = "check the space and the permissions of SIM_HWEMU_ROOT"
                raise JoulieError(f"cannot make the emulated nodes: {exc}; {remedy}") from exc
            self._counting_since, now = ledger.counting_since, self.clock()
            for node, emulator in zip(self._nodes, made, strict=True):
                node.attach(emulator)
                self._on_event(events.of_readiness(emulator, now))
            self._fleet.account.resume(ledger, self._nodes)
            for fault in self.cluster.faults:
                self.faults.add(fault, now)
            yield

    def sync(self) -> EmulatorSnapshot:
        """Start and end faults, take the limits from each tree, publish its readings, and save."""
        fleet, now = self._fleet, self._fleet.now
        changed = self.faults.advance(now)
        fleet.air.faults = self.faults.active
        for entry in changed:
            self._on_event(events.of_fault(entry, now))
        nodes = tuple(self._sync_node(node, changed) for node in self._nodes)
        facility = fleet.account.snapshot(self._nodes)
        snapshot = EmulatorSnapshot(self.cluster.name, now, self._counting_since, nodes, facility)
        try:
            # First, so that nothing is exported which a restart would take back.
            write_ledger(self._settings.root, snapshot)
        except OSError as exc:
            log.error("cannot save the energy ledger: %s", exc)
        self.snapshot = snapshot
        return snapshot

    def report_mismatches(self) -> None:
        """Tell of each Node that has gone missing, or has begun to name another profile."""
        for node in self._nodes:
            spec = self.cluster.nodes[node.name]
            found = node.description.annotated_profile if node.in_cluster else None
            wanted = spec.pool.profile
            if found not in (wanted, self._profiles_seen.get(node.name, wanted)):
                event = events.of_mismatch(spec, found, self._fleet.now)
                log.warning("%s", event.message, extra={"node": node.name})
                self._on_event(event)
            self._profiles_seen[node.name] = found

    def _make(self, node: SimNode, ledger: FacilityLedger, watcher: TreeWatcher) -> NodeEmulator:
        spec, directory = self.cluster.nodes[node.name], self._settings.root / node.name
        try:
            earlier = ledger.totals_of(spec)
            return NodeEmulator(spec, node.hardware, directory, earlier, watcher, node.boot_id)
        except WrongFileType as exc:
            raise JoulieError(
                root.mismatch(directory, f"{exc} is the wrong kind of entry")
            ) from exc

    def _sync_node(self, node: SimNode, changed: list[ScheduledFault]) -> NodeSnapshot:
        name, emulator, now = node.name, node.emulator, self._fleet.now
        assert emulator
        try:
            for result in emulator.sync(node.energy, node.boot_id):
                self._on_event(events.of_write(name, result, now))
            if own := [entry for entry in changed if entry.fault.node == name]:
                self._inject(emulator, own)
        except OSError as exc:
            if name not in self.failing:
                log.error(
                    "cannot keep a tree up: %s; restart to mend it", exc, extra={"node": name}
                )
            self.failing.add(name)
        else:
            self.failing.discard(name)
        return emulator.describe()

    def _inject(self, node: NodeEmulator, changed: list[ScheduledFault]) -> None:
        node.set_faults([fault for fault in self.faults.active if fault.node == node.spec.name])
        if any(entry.active and entry.fault.kind == "driverReload" for entry in changed):
            node.reload_gpu_driver()
