"""One simulated node in wall time, whether it is label-based or emulated."""

import uuid
from collections.abc import Sequence
from typing import NamedTuple

from joulie.api.units import Joules, Seconds, Watts
from joulie.sim.simulator.descriptions import NodeDescription
from joulie.sim.simulator.emulator.node import NodeEmulator
from joulie.sim.simulator.pod_ledger import PodLedger
from joulie.sim.world.node import NodeMeters, PhysicalNode
from joulie.sim.world.profiles.cluster import SpecNode
from joulie.sim.world.tasks import Task


class StepEnergy(NamedTuple):
    """A node's meters before and after one step, and the tasks that were on it in between."""

    start_s: Seconds
    end_s: Seconds
    before: NodeMeters
    after: NodeMeters
    tasks: Sequence[Task]

    @property
    def joules(self) -> NodeMeters:
        """The energy that each part used in the step."""
        before, after = self.before, self.after
        return NodeMeters(
            [new - old for new, old in zip(after.sockets, before.sockets, strict=True)],
            [new - old for new, old in zip(after.gpus, before.gpus, strict=True)],
            after.rest - before.rest,
        )


class SimNode:
    """A simulated server: its physics, its boot id and the way in which it takes limits.

    A node of the cluster spec is *emulated*: it has a `spec`, and its `emulator` reads its limits
    from a tree of files. Any other node is *label-based*, and takes its limits over HTTP.
    """

    def __init__(
        self, hardware: PhysicalNode, description: NodeDescription, spec: SpecNode | None = None
    ) -> None:
        self.name, self.hardware, self.description = hardware.machine.name, hardware, description
        self.spec = spec
        self.emulator: NodeEmulator | None = None  # from when its tree is made
        self.in_cluster = spec is None  # an emulated node exists even without its Node
        self.boot_id = str(uuid.uuid4())
        self.energy = hardware.energy  # since this process made the node, as of the last step
        # What was last set over HTTP.
        self.cpu_cap_watts: Watts = 0.0
        self.throttle_pct = 0
        self.last_action = self.last_result = ""
        self.last_update: Seconds | None = None
        if not self.emulated:
            hardware.check_heat()
            self.cap_cpus(description.cpu_caps.initial)

    @property
    def emulated(self) -> bool:
        """Whether the node has a sysfs tree and fake GPU tools."""
        return self.spec is not None

    @property
    def rack(self) -> str:
        """The name of the node's rack, or an empty string. Only a cluster spec states one."""
        return self.spec.pool.rack if self.spec else ""

    @property
    def wall_joules(self) -> Joules:
        """The energy used at the wall, with what an emulated node used before a restart."""
        return self.energy.wall + (self.emulator.earlier.host_j if self.emulator else 0.0)

    def attach(self, emulator: NodeEmulator) -> None:
        """Take over the limits and the boot id that a new or resumed tree holds."""
        self.emulator, self.boot_id = emulator, emulator.boot_id
        emulator.apply_limits()

    def cap_cpus(self, watts: Watts) -> None:
        """Limit all sockets together, to at most the node's highest cap."""
        self.cpu_cap_watts = min(watts, self.description.cpu_caps.most)
        self.hardware.cap_cpu(self.cpu_cap_watts / self.hardware.machine.sockets)

    def advance(self, now: Seconds, ledger: PodLedger) -> StepEnergy:
        """Run the physics up to `now` under the limits in force, and return the energy used."""
        hardware, before = self.hardware, self.energy
        start_s, boots, tasks = hardware.now, hardware.boots, tuple(hardware.tasks)
        if self.emulator:
            self.emulator.count_dram(now - start_s)
        while True:  # from change to change, so that a pod is charged only until it ends
            until = min(now, hardware.next_change_s)
            ledger.book(hardware, max(0.0, until - hardware.now))
            hardware.advance(until)
            if until == now:
                break
        if hardware.boots != boots:
            self._boot()
        stated = hardware.machine.overrides
        if (stated.cpu_cooling.throttle_c or stated.gpu_cooling.throttle_c) and not self.emulated:
            hardware.check_heat()
        self.energy = hardware.energy
        return StepEnergy(start_s, now, before, self.energy, tasks)

    def _boot(self) -> None:
        """No limit outlives a boot. An emulator resets its files when it sees the new boot id."""
        self.boot_id = str(uuid.uuid4())
        if not self.emulated:
            self.throttle_pct = 0
            self.hardware.throttle_cpu(0.0)
            self.hardware.cap_gpu(None)
            self.cap_cpus(self.description.cpu_caps.initial)
