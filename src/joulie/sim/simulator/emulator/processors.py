"""A node's CPU sockets: joins their drivers to the physics."""

from collections.abc import Iterator
from typing import Self

from joulie.api.units import Joules, Seconds, Watts
from joulie.sim.simulator.emulator.arm_sensors import EmulatedArmSensors
from joulie.sim.simulator.emulator.counters import EnergyCounterFile
from joulie.sim.simulator.emulator.cpufreq import EmulatedCpufreq
from joulie.sim.simulator.emulator.layout import (
    Adjustment,
    HwComponent,
    TreeLayout,
    WritableAttribute,
    parse_number,
)
from joulie.sim.simulator.emulator.ledger import NodeLedger
from joulie.sim.simulator.emulator.powercap import EmulatedPowercap
from joulie.sim.simulator.emulator.snapshot import LimitSnapshot, MeterSnapshot, SocketSnapshot
from joulie.sim.simulator.emulator.tree import FileTree
from joulie.sim.world.models import cpu_of
from joulie.sim.world.node import NodeMeters, PhysicalNode
from joulie.sim.world.profiles.cluster import SpecNode
from joulie.sim.world.profiles.schema import Hsmp
from joulie.sim.world.sleep import PowerState

_HSMP_DEVICE = "sys/devices/platform/amd_hsmp"
_MILLIWATT_UW = 1000


class _HsmpSocket:
    """The hwmon device through which the kernel caps one EPYC socket."""

    def __init__(self, layout: TreeLayout, config: Hsmp, socket: int) -> None:
        self._most_uw, self._cap_uw = config.cap_max_uw, config.cap_default_uw
        directory = f"{_HSMP_DEVICE}/hwmon/hwmon{socket}"
        self._input = f"{directory}/power1_input"
        layout.add_fixed(directory, name="amd_hsmp_hwmon", power1_cap_max=config.cap_max_uw)
        layout.add_class_device("hwmon", directory)
        layout.add_link(f"{directory}/device", _HSMP_DEVICE)
        layout.add_link("sys/bus/platform/devices/amd_hsmp", _HSMP_DEVICE)
        layout.readings[self._input] = "0"
        layout.writable[f"{directory}/power1_cap"] = WritableAttribute(
            HwComponent(f"cpu{socket}", "cpu"), lambda: self._cap_uw, self._write_cap, is_cap=True
        )

    @property
    def limit(self) -> Watts:
        """The socket's power cap."""
        return self._cap_uw / 1e6

    def publish(self, tree: FileTree, watts: Watts) -> None:
        """Write the socket's power."""
        tree.publish(self._input, round(watts * 1000) * _MILLIWATT_UW)

    def _write_cap(self, text: str) -> Adjustment:
        wanted = parse_number(text)
        self._cap_uw = min(wanted // _MILLIWATT_UW * _MILLIWATT_UW, self._most_uw)
        if wanted > self._most_uw:
            return "clamped"
        return None if self._cap_uw == wanted else "quantized"


class EmulatedProcessors:
    """All of a node's sockets, between the physics and their RAPL, hwmon and cpufreq files."""

    def __init__(self, layout: TreeLayout, spec: SpecNode, physics: PhysicalNode) -> None:
        hardware, self._physics = spec.hardware, physics
        self._sockets = range(spec.machine.sockets)
        self._core_fraction = hardware.physics.cpu.core_fraction
        self._powercap = EmulatedPowercap(layout, hardware, spec.name)
        hsmp = hardware.hsmp
        self._hsmp = [_HsmpSocket(layout, hsmp, socket) for socket in self._sockets] if hsmp else []
        self._arm_sensors = EmulatedArmSensors(layout, hardware)
        sustained_khz = round(cpu_of(spec.machine).sustained_ghz * 1e6)
        self._cpufreq = (
            EmulatedCpufreq(layout, hardware, sustained_khz) if hardware.cpufreq else None
        )
        self._requested: list[Watts | None] = [None for _ in self._sockets]
        self._dram_j: Joules = 0.0  # of each socket
        self.ignoring_limits: set[int] = set()  # sockets whose limits read back but do not bind
        self.has_rapl = bool(self._powercap.zones)

    def resume(self) -> None:
        """Take up the energy counters and clamp bits of an existing tree."""
        for zone in self._powercap.zones:
            zone.resume()

    def continue_after_boot(self, before: Self, energy: NodeMeters) -> None:
        """Restart the energy files from zero after a boot, but keep the memory's total."""
        self._dram_j = before._dram_j
        for counter, joules in self._counted(energy):
            counter.restart(joules)

    def apply_limits(self) -> None:
        """Hand the limits in force to the physics."""
        for socket in self._sockets:
            limits = [*self._powercap.limits(socket)]
            if self._hsmp:
                limits.append((self._hsmp[socket].limit, True))
            self._requested[socket] = min((watts for watts, _ in limits), default=None)
            ignored = socket in self.ignoring_limits
            binding = (watts for watts, binds in limits if binds and not ignored)
            self._physics.cap_cpu(min(binding, default=None), socket)
        if cpufreq := self._cpufreq:
            cpufreq.recompute()
            self._physics.limit_cpu_clock(cpufreq.clock_limit)
            self._physics.throttle_cpu(cpufreq.throttled)

    def count_dram(self, elapsed_s: Seconds) -> None:
        """Add the memory's energy over this time, which the physics does not count apart."""
        self._dram_j += self._dram_watts * elapsed_s

    def publish(self, tree: FileTree, energy: NodeMeters) -> None:
        """Write the energy counters, the power sensors and the current clocks."""
        physics = self._physics
        for counter, joules in self._counted(energy):
            counter.publish(tree, joules)
        for socket, watts in zip(self._hsmp, physics.power.sockets, strict=False):
            socket.publish(tree, watts)
        self._arm_sensors.publish(tree, physics.power)
        for zone in self._powercap.zones:
            zone.publish_clamp(tree)
        if self._cpufreq:
            slow, least = physics.cpu_throttled, physics.socket.least_clock
            free = [(c - slow * least) / (1 - slow) if slow < 1 else c for c in self._clocks()]
            self._cpufreq.publish(tree, physics.cpu_load, free)

    def describe(self, energy: NodeMeters, earlier: NodeLedger) -> Iterator[SocketSnapshot]:
        """Yield each socket's snapshot, with its energy added to the ledger's `earlier`."""
        physics, cpufreq, kinds = self._physics, self._cpufreq, self._powercap.kinds
        temperatures, fraction = physics.socket_temperatures, self._core_fraction
        dram = MeterSnapshot(self._dram_watts, earlier.dram_j + self._dram_j)
        for socket, clock in enumerate(self._clocks()):
            watts = physics.power.sockets[socket]
            joules = earlier.packages_j[socket] + energy.sockets[socket]
            requested, cap = self._requested[socket], physics.cpu_caps[socket]
            clock_hz = limit_hz = None
            if cpufreq:
                clock_hz = round(clock * cpufreq.sustained_khz) * 1000
                ceiling_hz = round(cpufreq.clock_ceilings_khz[socket]) * 1000
                limit_hz = min(clock_hz, ceiling_hz) if watts >= cap - 1e-6 else ceiling_hz
            yield SocketSnapshot(
                package=MeterSnapshot(watts, joules),
                idle_w=physics.socket.watts_by_load[0],
                core=MeterSnapshot(watts * fraction, joules * fraction)
                if "core" in kinds
                else None,
                dram=dram if "dram" in kinds else None,
                limit=None if requested is None else LimitSnapshot(requested, cap),
                clock_hz=clock_hz,
                clock_limit_hz=limit_hz,
                max_clock_hz=cpufreq.max_khz * 1000 if cpufreq else None,
                governor=cpufreq.governors[socket] if cpufreq else None,
                temperature_c=temperatures[socket],
            )

    def _counted(self, energy: NodeMeters) -> Iterator[tuple[EnergyCounterFile, Joules]]:
        return self._powercap.counted(energy.sockets, self._dram_j, energy.wall - sum(energy.gpus))

    @property
    def _dram_watts(self) -> Watts:
        if self._physics.power_state is PowerState.OFF:
            return 0.0
        return self._physics.host.memory_watts(self._physics.cpu_load) / len(self._sockets)

    def _clocks(self) -> list[float]:
        """Each socket's mean clock: the one at which it draws what it does."""
        node = self._physics
        return [
            node.socket.operate(node.cpu_load, watts, node.cpu_clock_limit, node.cpu_throttled)[1]
            for watts in node.power.sockets
        ]
