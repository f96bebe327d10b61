"""The cpufreq subsystem of a node: its policies, its global switches and the clocks it reports."""

from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean

from joulie.sim.simulator.emulator.cpu_policy import CpufreqGlobals, EmulatedCpufreqPolicy
from joulie.sim.simulator.emulator.layout import (
    Adjustment,
    HwComponent,
    TreeLayout,
    WritableAttribute,
    parse_number,
    parse_switch,
)
from joulie.sim.simulator.emulator.topology import CPUS
from joulie.sim.simulator.emulator.tree import FileTree
from joulie.sim.world.profiles import schema

_EVERY_CPU = HwComponent("cpu", "cpu")
_REPORTED_STEP_KHZ = 50_000
_PREFERENCES = "energy_performance_available_preferences"


class EmulatedCpufreq:
    """All of a node's policies, reduced to the clock limit and throttled share of the physics."""

    def __init__(
        self, layout: TreeLayout, hardware: schema.HardwareSchema, sustained_khz: int
    ) -> None:
        config, cpu = hardware.cpufreq, hardware.cpu
        assert config
        self.max_khz = config.max_khz
        self.sustained_khz = max(config.min_khz, min(sustained_khz, config.max_khz))
        boost = config.boost is None or bool(config.boost)
        drop = hardware.physics.cpu.epp_ceiling_drop
        self._shared = CpufreqGlobals(config, self.sustained_khz, drop, boost)
        self._shared.min_perf_pct = 100 * config.min_khz // config.max_khz
        self._policies: dict[str, EmulatedCpufreqPolicy] = {}
        self._declare_switches(layout, config)
        per_core = config.policy_grouping == "per-core"
        for first in range(cpu.cores if per_core else cpu.logical_cpus):
            directory = f"{CPUS}/cpufreq/policy{first}"
            cpus = cpu.siblings(first) if per_core else range(first, first + 1)
            policy = EmulatedCpufreqPolicy(self._shared, cpu.socket_of(first) % cpu.packages)
            policy.declare(layout, directory, cpus)
            self._policies[directory] = policy
            layout.readings[f"{directory}/scaling_cur_freq"] = str(config.min_khz)
            if config.epp:
                layout.readings[f"{directory}/{_PREFERENCES}"] = policy.available_preferences
            for number in cpus:
                layout.add_link(f"{CPUS}/cpu{number}/cpufreq", directory)
        self._sockets = cpu.packages
        self._published: object = None
        self.recompute()

    def recompute(self) -> None:
        """Work out what the policies allow, after a write."""
        policies = self._policies.values()
        self._busy_khz = [policy.busy_khz() for policy in policies]
        free = [khz for khz in self._busy_khz if khz > self._shared.config.min_khz]
        self.throttled = 1 - len(free) / len(policies)
        self.clock_limit = fmean(free) / self.sustained_khz if free else 1.0
        self.governors, self.clock_ceilings_khz = [], []
        for socket in range(self._sockets):
            own = [
                (p, k) for p, k in zip(policies, self._busy_khz, strict=True) if p.socket == socket
            ]
            self.governors.append(Counter(p.describe() for p, _ in own).most_common(1)[0][0])
            self.clock_ceilings_khz.append(fmean(khz for _, khz in own))
        self._published = None

    def publish(self, tree: FileTree, load: float, free_clocks: Sequence[float]) -> None:
        """Write each policy's current clock, if the load or the clocks have changed.

        `free_clocks` are, by socket, those of its busy CPUs as shares of the sustained clock.
        """
        step = _REPORTED_STEP_KHZ
        clocks = [round(share * self.sustained_khz / step) * step for share in free_clocks]
        busy = round(load * len(self._policies) / self._sockets)
        if self._published == (busy, clocks):
            return
        seen = [0] * self._sockets
        for (directory, policy), khz in zip(self._policies.items(), self._busy_khz, strict=True):
            seen[policy.socket] += 1
            if policy.follows_load and seen[policy.socket] > busy:
                khz = policy.min_khz()
            held = max(self._shared.config.min_khz, min(khz, clocks[policy.socket]))
            tree.publish(f"{directory}/scaling_cur_freq", held)
            if self._shared.config.epp:
                tree.publish(f"{directory}/{_PREFERENCES}", policy.available_preferences)
        self._published = busy, clocks

    def _declare_switches(self, layout: TreeLayout, config: schema.Cpufreq) -> None:
        shared = self._shared

        def attribute(
            path: str, show: Callable[[], int], write: Callable[[str], Adjustment]
        ) -> None:
            layout.writable[f"{CPUS}/{path}"] = WritableAttribute(_EVERY_CPU, show, write)

        if config.driver.startswith("intel"):
            mode = "active" if config.driver == "intel_pstate" else "passive"
            layout.add_fixed(f"{CPUS}/intel_pstate", status=config.driver_mode or mode)
            attribute("intel_pstate/no_turbo", lambda: int(not shared.boost), self._write_no_turbo)
            attribute("intel_pstate/max_perf_pct", lambda: shared.max_perf_pct, self._write_max_pct)
            attribute("intel_pstate/min_perf_pct", lambda: shared.min_perf_pct, self._write_min_pct)
            if config.hwp:
                attribute("intel_pstate/hwp_dynamic_boost", *_stored(0, parse_switch))
        elif config.boost is not None:
            attribute("cpufreq/boost", lambda: int(shared.boost), self._write_boost)
        if config.driver.startswith("amd-pstate"):
            mode = "active" if config.driver.endswith("epp") else "passive"
            layout.add_fixed(f"{CPUS}/amd_pstate", status=config.driver_mode or mode)
        for governor, tunables in config.tunables.items():
            for name, value in tunables.items():
                attribute(f"cpufreq/{governor}/{name}", *_stored(value, parse_number))

    def _set_boost(self, on: bool) -> None:
        if on != self._shared.boost:
            self._shared.boost = on
            for policy in self._policies.values():
                policy.set_boost(on)

    def _write_boost(self, text: str) -> Adjustment:
        self._set_boost(parse_switch(text))
        return None

    def _write_no_turbo(self, text: str) -> Adjustment:
        self._set_boost(not parse_number(text))
        return None

    def _write_max_pct(self, text: str) -> Adjustment:
        shared, wanted = self._shared, parse_number(text)
        shared.max_perf_pct = max(shared.min_perf_pct, min(wanted, 100))
        return None if shared.max_perf_pct == wanted else "clamped"

    def _write_min_pct(self, text: str) -> Adjustment:
        shared, wanted = self._shared, parse_number(text)
        least = 100 * shared.config.min_khz // shared.config.max_khz
        shared.min_perf_pct = max(least, min(wanted, shared.max_perf_pct))
        return None if shared.min_perf_pct == wanted else "clamped"


def _stored(
    value: int, parse: Callable[[str], int]
) -> tuple[Callable[[], int], Callable[[str], Adjustment]]:
    """A setting that reads back, and that nothing in the physics answers to."""

    def write(text: str) -> Adjustment:
        nonlocal value
        value = int(parse(text))
        return None

    return lambda: value, write
