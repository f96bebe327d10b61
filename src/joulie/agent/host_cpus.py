"""Caps the host's CPUs with RAPL or HSMP limits, or with cpufreq's clock limits as the fallback."""

import math
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from joulie.agent.cpu import UNLIMITED_WATTS, CpuCap, PowerLimitUnavailable
from joulie.agent.host import HostDevices
from joulie.agent.inventory import CpuInventory, full_range, socket_range
from joulie.agent.journal import Journal
from joulie.agent.limit_writer import LimitWriter
from joulie.agent.metrics import NodeMetrics
from joulie.api.hardware import CpuInfo
from joulie.api.units import WattRange, Watts
from joulie.devices.cpufreq import CpufreqPolicy, discover_policies
from joulie.devices.faults import Blocked, combined
from joulie.devices.model import MICRO, CpuPackage, PowerLimit, settings_of
from joulie.nodecontrol.dvfs import throttled_count
from joulie.nodecontrol.limits import cpu_limit

_LEAST_WATTS = 1.0


class HostCpuBackend:
    """The `CpuBackend` that writes the host's sysfs."""

    def __init__(
        self, host: HostDevices, journal: Journal, low_khz: int, metrics: NodeMetrics
    ) -> None:
        self._host = host
        self._low_khz = low_khz
        self._metrics = metrics
        self._limits = LimitWriter("cpu/limit/", journal, host.cpu_worker, host.boot_id)
        self._clocks = LimitWriter("cpu/clock/", journal, host.cpu_worker, host.boot_id)
        self._found = CpuInventory()
        self.sockets_within_ceiling = 0

    @property
    def limiter(self) -> str:
        """`rapl`, `hsmp` or `none`."""
        return self._found.cpus.limiter or "none"

    @property
    def can_throttle(self) -> bool:
        """Whether the node has cpufreq."""
        return self._found.clocks is not None

    def describe(self, cpu: CpuInfo, found: CpuInventory) -> CpuInfo:
        """Keep what was discovered, and report caps for each package, up to the limit found."""
        self._found = found
        available = bool(found.cpus.limiter or found.clocks)
        return replace(
            cpu,
            cap_range=socket_range(found.cpus, self._highest_watts),
            cap_scope="package",
            control_available=available,
            warnings=(*cpu.warnings, *self._limits.warnings, *self._clocks.warnings),
        )

    async def limit(self, cap: CpuCap) -> tuple[Watts, str]:
        """Write each package's limit, and return the highest in force with a message."""
        cpus, self.sockets_within_ceiling = self._found.cpus, 0
        if not cpus.limiter:
            fault = combined(cpus.faults)
            raise (
                PowerLimitUnavailable(fault.cause, fault.remedy)
                if isinstance(fault, Blocked)
                else fault
            )
        wanted, faults = {}, list(cpus.faults)
        for package in cpus.packages:
            for limit in package.limits:
                full = full_range(limit, self._limits.found_watts)
                if (watts := _watts_for(cap, package, limit, full)) is not None:
                    wanted[limit.setting.key] = round(watts * MICRO)
                elif cap.pct != 100:
                    unknown = f"the TDP of {limit.setting.label} is unknown"
                    faults.append(Blocked(unknown, "plan the cap in watts"))
        failed = await self._limits.apply_limits(cpus.limits, wanted)
        unreliable = failed.keys() | self._limits.contended
        self.sockets_within_ceiling = sum(
            bool(package.limits)
            and all(setting.key not in unreliable for setting in settings_of(package.limits))
            for package in cpus.packages
        )
        if failed or faults:
            fault = combined([*failed.values(), *faults])
            all_refused = isinstance(fault, Blocked) and wanted and wanted.keys() <= failed.keys()
            raise PowerLimitUnavailable(fault.cause, fault.remedy) if all_refused else fault
        return self._summary(cpus.packages, wanted)

    def loop_target(self, cap: CpuCap) -> Watts | None:
        """The cap for one socket times the sockets; `None` for a cap in percent."""
        sockets = len(self._found.cpus.packages) or self._found.topology.sockets or 1
        return cap.watts and cap.watts * sockets

    async def throttle(self, pct: int, target: Watts | None) -> None:
        """Lower the clock limit of the first `pct` percent of the CPUs, and restore the rest."""
        policies = await self._policies()
        online = [policy for policy in policies if not policy.offline]
        held, faults, wanted = self._clocks.journalled, [], {}
        for policy in _first_share(online, pct):
            if policy.held_down and policy.max_freq.key not in held:
                faults.append(policy.held_down)
            else:
                wanted[policy.max_freq.key] = max(self._low_khz, policy.floor)
        failed = await self._clocks.apply([policy.max_freq for policy in online], wanted)
        self._export_clocks(online)
        if failed or faults:
            raise combined([*failed.values(), *faults])
        if pct and all(p.highest and max(self._low_khz, p.floor) >= p.highest for p in online):
            raise Blocked(
                "no CPU clock can go lower", "lower scaling_min_freq or DVFS_MIN_FREQ_KHZ"
            )

    async def throttle_in_force(self) -> int:
        """The percentage of the CPUs whose clock limit is in the journal."""
        if not (held := self._clocks.journalled):
            return 0
        policies = await self._policies()
        throttled = sum(len(policy.cpus) for policy in policies if policy.max_freq.key in held)
        return 100 * throttled // max(1, sum(len(policy.cpus) for policy in policies))

    async def lift_limit(self) -> None:
        """Restore the original power limits."""
        limits = self._found.cpus.limits
        failed = await self._limits.apply_limits(limits, {})
        if faults := [*failed.values(), *self._limits.absent(settings_of(limits))]:
            raise combined(faults)

    async def lift_throttle(self) -> None:
        """Restore the original clock limits."""
        series = self._metrics.all
        self._metrics.clear(series.clock, series.clock_ceiling)
        if self._clocks.journalled or self._clocks.warnings:
            max_freqs = [policy.max_freq for policy in await self._policies()]
            failed = await self._clocks.apply(max_freqs, {})
            if faults := [*failed.values(), *self._clocks.absent(max_freqs)]:
                raise combined(faults)

    def _highest_watts(self, limit: PowerLimit) -> Watts | None:
        """The limit found, or a higher one that another tool has set: budgets count on no more."""
        found = self._limits.found_watts(limit)
        return found and max(found, limit.watts or 0.0)

    async def _policies(self) -> list[CpufreqPolicy]:
        return await self._host.cpu_worker.call(partial(discover_policies, self._host.roots.sys))

    def _summary(self, packages: Sequence[CpuPackage], wanted: dict[str, int]) -> tuple[Watts, str]:
        in_force = self._limits.in_force
        watts = [
            sum(in_force.get(limit.setting.key, 0) for limit in package.limits) / MICRO
            for package in packages
        ]
        notes = [", ".join(f"{each:g} W" for each in dict.fromkeys(watts)) + " per package"]
        notes += self._limits.notes(wanted)
        return max(watts), "; ".join([*notes, *self._found.cpus.rapl.notes])

    def _export_clocks(self, policies: Sequence[CpufreqPolicy]) -> None:
        metrics = self._metrics
        for policy in policies:
            ceiling = self._clocks.in_force.get(policy.max_freq.key)
            if ceiling and policy.highest:
                ceiling = min(ceiling, policy.highest)
            for cpu in map(str, policy.cpus):
                metrics.set(metrics.all.clock, policy.current, cpu)
                metrics.set(metrics.all.clock_ceiling, ceiling, cpu)


def _watts_for(
    cap: CpuCap, package: CpuPackage, limit: PowerLimit, full: WattRange | None
) -> Watts | None:
    share = cap.watts and cap.watts / len(package.limits)
    watts = cpu_limit(share, cap.pct, limit.accepted if share else full)
    if cap.ceiling:
        most = cpu_limit(cap.ceiling / len(package.limits), None, limit.accepted)
        watts = min(watts or math.inf, most or math.inf)
    # The register keeps only 15 bits, unchecked: 4100 W would become 4 W.
    return watts and min(max(watts, _LEAST_WATTS), UNLIMITED_WATTS)


def _first_share(policies: Sequence[CpufreqPolicy], pct: int) -> list[CpufreqPolicy]:
    """The policies that hold the first `pct` percent of the CPUs."""
    cpus = sorted(cpu for policy in policies for cpu in policy.cpus)
    chosen = set(cpus[: throttled_count(len(cpus), pct)])
    return [policy for policy in policies if chosen.intersection(policy.cpus)]
