"""Makes one node emulated: gives it a tree of files that shows and sets its physics."""

from collections.abc import Sequence
from pathlib import Path

from joulie.api.units import Seconds
from joulie.sim.simulator.emulator.accelerators import EmulatedAccelerators
from joulie.sim.simulator.emulator.acpi_meter import declare_acpi_meter, publish_acpi_meter
from joulie.sim.simulator.emulator.activity import EmulatedCpuTimes, HeldLoad
from joulie.sim.simulator.emulator.gpu import EmulatedGpu, declare_pci_device
from joulie.sim.simulator.emulator.layout import TreeLayout
from joulie.sim.simulator.emulator.ledger import NodeLedger
from joulie.sim.simulator.emulator.processors import EmulatedProcessors
from joulie.sim.simulator.emulator.snapshot import MeterSnapshot, NodeSnapshot
from joulie.sim.simulator.emulator.topology import BOOT_ID, declare_topology
from joulie.sim.simulator.emulator.tree import FileTree, WriteResult
from joulie.sim.simulator.emulator.watcher import TreeWatcher
from joulie.sim.world.node import NodeMeters, PhysicalNode
from joulie.sim.world.profiles.cluster import SpecNode
from joulie.sim.world.profiles.spec_schema import FaultSpec

POWERED_DOWN = "state/powered_down"
_TOOL_HANG = "state/tool_hang"


class NodeEmulator:
    """One node's tree of files, with the drivers that connect it to the node's physics.

    The constructor makes or resumes the tree and leaves the physics alone, so it may run in a
    thread. `earlier` is the energy counted before this process; a resumed tree keeps its boot id.
    """

    def __init__(
        self,
        spec: SpecNode,
        physics: PhysicalNode,
        root: Path,
        earlier: NodeLedger,
        watcher: TreeWatcher,
        boot_id: str,
    ) -> None:
        self.spec, self._physics, self.earlier, self._watcher = spec, physics, earlier, watcher
        self._root, self._is_up = root, True
        self._faults: Sequence[FaultSpec] = ()
        self._held_load = HeldLoad(root, physics)
        self.resumed = (root / "sys").exists()
        self.added = self._load_drivers(boot_id)
        tree = self._tree
        if (root / POWERED_DOWN).exists():
            tree.overwrite()
            tree.set_marker(POWERED_DOWN, False)
        if self.resumed:
            tree.resume()
            tree.set_marker(_TOOL_HANG, False)
            self._processors.resume()
            self._cpu_times.resume()
            for gpu in self._accelerators.gpus:
                gpu.resume(tree)
        else:
            tree.assume_as_built()
        self.boot_id = self._layout.readings[BOOT_ID]
        self.snapshot: NodeSnapshot | None = None  # the last that `describe` took
        self._synced_at: Seconds | None = None

    @property
    def gpus(self) -> Sequence[EmulatedGpu]:
        """The node's GPUs, in the order in which the physics numbers them."""
        return self._accelerators.gpus

    def apply_limits(self) -> None:
        """Hand the limits that the files hold to the physics."""
        self._processors.apply_limits()
        self._accelerators.apply_limits()

    def count_dram(self, seconds: Seconds) -> None:
        """Count the memory's energy for a step that the physics is about to take."""
        self._processors.count_dram(seconds)

    def sync(self, energy: NodeMeters, boot_id: str) -> list[WriteResult]:
        """Process what was written and publish the readings. Raises `OSError` on a broken tree.

        A new `boot_id` means that the node has booted, which resets every file.
        """
        now, self._energy = self._physics.now, energy
        elapsed_s = 0.0 if self._synced_at is None else now - self._synced_at
        self._synced_at = now
        if boot_id != self.boot_id:
            self._boot(boot_id)
            elapsed_s = 0.0
        tree, accelerators = self._tree, self._accelerators
        if self._is_up != self._physics.is_up:
            tree.set_marker(POWERED_DOWN, self._is_up)
            self._is_up = self._physics.is_up
        if not self._is_up:
            accelerators.observe(energy, elapsed_s)
            return []
        self._cpu_times.publish(tree, self._physics.cpu_load, elapsed_s)
        try:
            self._held_load.follow()
            results, touched = tree.process_writes(self._watcher.take(tree.root), now)
            if forgotten := accelerators.reset_idle():
                tree.rewrite_stale()
            if touched or forgotten:
                self.apply_limits()
        finally:
            accelerators.observe(energy, elapsed_s)
        self._processors.publish(tree, energy)
        accelerators.publish(tree)
        if self.spec.hardware.node.power_meter:
            publish_acpi_meter(tree, self._physics.power.wall)
        return results + forgotten

    def describe(self) -> NodeSnapshot:
        """Take and return the node's snapshot, as of the last `sync`."""
        spec, physics, cpu = self.spec, self._physics, self.spec.hardware.cpu
        self.snapshot = NodeSnapshot(
            name=spec.name,
            profile=spec.pool.profile,
            pool=spec.pool.name,
            rack=spec.pool.rack,
            cooling_zone=spec.pool.cooling_zone,
            virtual=cpu.hypervisor,
            has_rapl=self._processors.has_rapl,
            cpu_vendor=cpu.vendor_id,
            cpu_model=cpu.model_name,
            cpu_utilization=physics.cpu_load,
            inlet_c=physics.inlet_c,
            host=MeterSnapshot(physics.power.wall, self.earlier.host_j + self._energy.wall),
            sockets=tuple(self._processors.describe(self._energy, self.earlier)),
            gpus=tuple(self._accelerators.describe(self.earlier)),
            power_state=physics.power_state.value,
            boot_id=self.boot_id,
        )
        return self.snapshot

    def set_faults(self, faults: Sequence[FaultSpec]) -> None:
        """Set the faults that are under way on this node. A lost GPU that comes back is reset."""
        self._faults = faults
        self._tree.set_marker(_TOOL_HANG, any(fault.kind == "toolHang" for fault in faults))
        lost_gpus = {fault.gpu for fault in faults if fault.kind == "gpuLost"}
        ignored = {(fault.socket, fault.gpu) for fault in faults if fault.kind == "limitIgnored"}
        sockets, gpus = {socket for socket, _ in ignored}, {gpu for _, gpu in ignored}
        whole_node = (None, None) in ignored
        self._processors.ignoring_limits = {
            socket for socket in range(self.spec.machine.sockets) if whole_node or socket in sockets
        }
        for gpu in self._accelerators.gpus:
            gpu.ignores_limit = whole_node or gpu.index in gpus
            if gpu.lost != (gpu.index in lost_gpus):
                gpu.set_lost(self._tree, not gpu.lost)
                if not gpu.lost:
                    gpu.reload(self._energy.gpus[gpu.index])
        self._take_effect()

    def reload_gpu_driver(self) -> None:
        """Return every GPU to its default settings, and its energy counter to zero."""
        for gpu in self._accelerators.gpus:
            gpu.reload(self._energy.gpus[gpu.index])
        self._take_effect()

    def _take_effect(self) -> None:
        """Of a change that no write made. This tick's snapshot shows it."""
        self._tree.rewrite_stale()
        self.apply_limits()
        self._accelerators.observe(self._energy, 0.0)

    def _load_drivers(self, boot_id: str) -> int:
        """Load every driver with its defaults. Gives the number of entries that the tree lacked."""
        spec, layout = self.spec, TreeLayout()
        declare_topology(layout, spec.hardware, boot_id)
        others = spec.hardware.pci
        for index, device in enumerate(others):
            declare_pci_device(layout, 1 + index, device, sum(each.drm for each in others[:index]))
        self._processors = EmulatedProcessors(layout, spec, self._physics)
        self._cpu_times = EmulatedCpuTimes(layout, spec.hardware.cpu.logical_cpus)
        self._accelerators = EmulatedAccelerators(layout, spec, self._physics)
        if spec.hardware.node.power_meter:
            declare_acpi_meter(layout, self._physics.power.wall)
        self._layout, self._tree = layout, FileTree(self._root, layout)
        added = layout.build(self._root)
        self._watcher.watch(self._tree.root, self._tree.live_directories)
        return added

    def _boot(self, boot_id: str) -> None:
        """The directories stay, since an agent's container may have them mounted."""
        before = self._processors
        self._load_drivers(boot_id)
        self._processors.continue_after_boot(before, self._energy)
        self._tree.overwrite()
        self._watcher.take(self._tree.root)
        self.reload_gpu_driver()
        self.set_faults(self._faults)
        self.boot_id = boot_id
