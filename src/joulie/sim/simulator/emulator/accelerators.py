"""A node's GPUs: joins their drivers to the physics, and installs their tools."""

import json
from bisect import bisect_left
from collections.abc import Callable, Iterator

import msgspec

from joulie.api.units import Seconds, Watts
from joulie.sim.simulator.emulator.amdgpu import EmulatedAmdGpu
from joulie.sim.simulator.emulator.gpu import EmulatedGpu, GpuActivity
from joulie.sim.simulator.emulator.intel_gpu import EmulatedIntelGpu
from joulie.sim.simulator.emulator.layout import TreeLayout
from joulie.sim.simulator.emulator.ledger import NodeLedger
from joulie.sim.simulator.emulator.nvidia import EmulatedNvidiaGpu
from joulie.sim.simulator.emulator.snapshot import GpuSnapshot, LimitSnapshot, MeterSnapshot
from joulie.sim.simulator.emulator.tree import FileTree, WriteResult
from joulie.sim.simulator.gpu_load import gpu_demands, utilization_at
from joulie.sim.world.fitted import fitted
from joulie.sim.world.node import NodeMeters, PhysicalNode
from joulie.sim.world.profiles.cluster import SpecNode

_DRIVERS: dict[str, Callable[[TreeLayout, SpecNode, int], EmulatedGpu]] = {
    "nvidia": EmulatedNvidiaGpu,
    "amd": EmulatedAmdGpu,
    "intel": EmulatedIntelGpu,
}


class EmulatedAccelerators:
    """All of a node's GPUs, between their emulated drivers and the physics."""

    def __init__(self, layout: TreeLayout, spec: SpecNode, physics: PhysicalNode) -> None:
        config, self._physics = spec.hardware.gpus, physics
        count = config.count if config else 0
        self.gpus = [_DRIVERS[config.vendor](layout, spec, i) for i in range(count) if config]
        self._dies = 2 if config and config.secondary_dies else 1
        self._activities = [GpuActivity(0.0, 0.0, 0.0, 0.0, 1.0, False)] * count

        tools = {tool.name: msgspec.to_builtins(tool) for tool in config.tools} if config else {}
        for tool in tools.values():
            # Through `lib`, so that it holds on the host and where /emu/bin is beside /emu/lib.
            layout.add_link(f"bin/{tool.pop('name')}", "lib/fakesmi")
        layout.links["lib"] = "../lib"
        layout.directories.add("bin")
        layout.fixed["state/tools.json"] = json.dumps({"schemaVersion": 1, "tools": tools})

    def apply_limits(self) -> None:
        """Hand the limits in force to the physics. A lost GPU stops work, and idles."""
        for gpu in self.gpus:
            first_die = self.gpus[gpu.index - gpu.index % self._dies]
            limit = None if first_die.ignores_limit else first_die.limit
            self._physics.cap_gpu(None if limit is None else limit / self._dies, gpu.index)
            self._physics.limit_gpu_clock(0.0 if gpu.lost else gpu.clock_limit, gpu.index)

    def reset_idle(self) -> list[WriteResult]:
        """Let each idle GPU forget its settings, if its driver does that, and list them.

        A GPU that a pod holds is not idle, however little the pod does.
        """
        physics = self._physics
        if physics.background and physics.background.gpu_activity:
            return []
        held = {index for task in physics.tasks for index in task.gpus}
        return [result for gpu in self.gpus if gpu.index not in held for result in gpu.reset_idle()]

    def observe(self, energy: NodeMeters, elapsed_s: Seconds) -> None:
        """Read each GPU's activity from the physics, `elapsed_s` after the last reading."""
        physics, demands = self._physics, gpu_demands(self._physics)
        for index, gpu in enumerate(self.gpus):
            watts, joules = physics.power.gpus[index], energy.gpus[index]
            demand = demands[index]
            capped = demand > 0 and watts >= physics.gpu_caps[index]
            self._activities[index] = GpuActivity(
                watts=watts,
                mean_watts=(
                    (joules - self._activities[index].joules) / elapsed_s if elapsed_s else watts
                ),
                joules=joules,
                utilization=utilization_at(demand),
                clock=self._clock_at(watts, demand) if capped else gpu.clock_limit,
                capped=capped,
            )

    def publish(self, tree: FileTree) -> None:
        """Write the observed activity to each GPU's files."""
        for gpu, activity in zip(self.gpus, self._activities, strict=True):
            if self._dies > 1:
                other = self._activities[gpu.index ^ 1]
                activity = activity._replace(
                    watts=activity.watts + other.watts,
                    mean_watts=activity.mean_watts + other.mean_watts,
                )
            # A GPU that ignores its limit still claims to enforce it.
            claimed = gpu.limit if gpu.ignores_limit else None
            gpu.publish(tree, activity, claimed or self._physics.gpu_caps[gpu.index])

    def describe(self, earlier: NodeLedger) -> Iterator[GpuSnapshot]:
        """Yield each GPU's snapshot, with its energy added to the ledger's `earlier`."""
        physics = self._physics
        for gpu, activity, temperature in zip(
            self.gpus, self._activities, physics.gpu_temperatures, strict=True
        ):
            limit, clock_ceiling, top = gpu.limit, gpu.clock_ceiling_mhz, gpu.top_mhz
            enforced = physics.gpu_caps[gpu.index] * self._dies
            yield GpuSnapshot(
                vendor=gpu.config.vendor,
                product=gpu.config.product,
                uuid=gpu.uuid,
                bus_id=gpu.bus_id,
                lost=gpu.lost,
                meter=MeterSnapshot(activity.watts, earlier.gpus_j[gpu.index] + activity.joules),
                idle_w=physics.gpu.idle_watts,
                utilization=activity.utilization,
                limit=None if limit is None else LimitSnapshot(limit, enforced),
                clocks_hz={name: mhz * 10**6 for name, mhz in gpu.clocks_mhz(activity).items()},
                clock_limit_hz=clock_ceiling and clock_ceiling * 10**6,
                max_clock_hz=top and top * 10**6,
                governor=gpu.governor,
                temperature_c=temperature,
            )

    def _clock_at(self, watts: Watts, demand: float) -> float:
        """The clock at which the fitted curve has this work draw these watts."""
        gpu, curve = self._physics.gpu, fitted().gpu_dynamic_power_by_clock
        dynamic = demand * ((gpu.full_watts or gpu.max_cap_watts) - gpu.idle_watts)
        share = (watts - gpu.idle_watts) / dynamic if dynamic > 0 else 1.0
        if not 0 < (upper := bisect_left(curve, share)) < len(curve):
            return float(share > 0)
        between = (share - curve[upper - 1]) / (curve[upper] - curve[upper - 1])
        return (upper - 1 + between) / (len(curve) - 1)
