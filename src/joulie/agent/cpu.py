"""Enforces the CPU cap: with a power limit where the node has one, else by lowering clocks."""

import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from msgspec.structs import replace

from joulie.agent.binding import BindingMonitor, EnergyReadings
from joulie.agent.inventory import CpuInventory, cpu_info
from joulie.agent.meter import EnergyMeter
from joulie.agent.metrics import CPU_BACKENDS, NodeMetrics
from joulie.api.catalog import Catalog
from joulie.api.core import Node
from joulie.api.hardware import CpuInfo, HardwareStatus, HeldCeiling
from joulie.api.labels import object_names
from joulie.api.twin import ControlResult, CpuIntent
from joulie.api.units import Percent, Watts
from joulie.devices.faults import Blocked, DeviceError, combined
from joulie.nodecontrol import dvfs
from joulie.nodecontrol.desired_state import DesiredState
from joulie.nodecontrol.dvfs import DvfsSettings
from joulie.nodecontrol.limits import fixed_throttle_pct
from joulie.nodecontrol.metering import EnergyCounter, count_power, missed

# No socket draws this much: such a cap is the controller's way of asking for full speed.
UNLIMITED_WATTS = 4000.0
_ALL_CPUS = "the CPUs"


@dataclass(frozen=True)
class CpuCap:
    """The CPU cap to enforce, in watts or in percent; exactly one of the two is set.

    Only a power limit keeps to the budgets' ceiling. A clock throttle never does.
    """

    watts: Watts | None
    pct: Percent | None
    ceiling: Watts | None = None  # for each socket


@dataclass(frozen=True)
class CpuPowerSource:
    """Where the CPUs' power is read."""

    watts: Callable[[], Awaitable[Watts | None]]  # of all packages together
    meter: EnergyMeter | None = None  # of each package, where the agent reads its own host


class PowerLimitUnavailable(Blocked):
    """The CPUs take no limit in watts here, so the caller should throttle their clocks."""


class CpuBackend(Protocol):
    """A way to cap a node's CPUs, on the host or over HTTP. Failures are `DeviceError`s."""

    @property
    def limiter(self) -> str:
        """The name of the power limit's mechanism, such as `rapl`."""

    @property
    def can_throttle(self) -> bool:
        """Whether clocks can be lowered in place of a power limit."""

    @property
    def sockets_within_ceiling(self) -> int:
        """How many sockets the last call of `limit` read back within the ceiling."""

    def describe(self, cpu: CpuInfo, found: CpuInventory) -> CpuInfo:
        """Take in what was discovered, and add to `cpu` what this backend can do."""

    async def limit(self, cap: CpuCap) -> tuple[Watts, str]:
        """Set the power limit, and return it with a message for the status.

        Raises `PowerLimitUnavailable` to ask for a throttle instead.
        """

    def loop_target(self, cap: CpuCap) -> Watts | None:
        """The watts that the DVFS loop holds all packages to; `None` for a fixed throttle."""

    async def throttle(self, pct: int, target: Watts | None) -> None:
        """Hold `pct` percent of the CPUs at the low clock, on the way to `target` watts."""

    async def throttle_in_force(self) -> int:
        """The percentage of the CPUs that an earlier run has left throttled."""

    async def lift_limit(self) -> None:
        """Give the power limits back."""

    async def lift_throttle(self) -> None:
        """Give the clocks back."""


class CpuControl:
    """Enforces the twin's CPU cap and the budgets' ceiling, and reports the CPUs."""

    name = "cpu"

    def __init__(
        self,
        find: Callable[[], Awaitable[CpuInventory]],
        backend: CpuBackend | ControlResult,
        power: CpuPowerSource | None,
        catalog: Catalog,
        settings: DvfsSettings,
        metrics: NodeMetrics,
        unused: CpuBackend | ControlResult | None = None,
    ) -> None:
        """Where nothing may be written, `backend` is the result to report instead.

        Under `SIMULATE_ONLY`, `unused` is what `backend` would otherwise be.
        """
        self._unused = unused
        self._find = find
        self._backend = backend
        self._power = power
        self._catalog = catalog
        self._settings = settings
        self._metrics = metrics
        self._info = CpuInfo()
        self._twin_name = ""
        self._boot_id = ""
        self._held: HeldCeiling | None = None
        self._mechanism = "none"
        self._loop: dvfs.DvfsState | None = None
        self._loop_target: Watts | None = None
        self._throttled_for: CpuCap | None = None
        self._binding = BindingMonitor(self.name, metrics)
        self._remote_energy = EnergyCounter()

    def recover(self, stored: HardwareStatus) -> None:
        """Take over the caps that an earlier agent found not to bind."""
        self._binding.recover(stored.cpu.ignored_caps)
        if stored.cpu.ignored_caps:
            self._held = None  # a pass before the API server answered has counted on them

    async def discover(self, node: Node) -> None:
        """Read the CPUs, and work out their part of NodeHardware."""
        found = await self._find()
        self._twin_name = object_names(node.metadata.name)[0]
        self._boot_id = node.status.node_info.boot_id
        measured = bool(found.cpus.packages) and not found.unmeasurable
        self._info = replace(
            cpu_info(node, self._catalog, found),
            control_available=False,
            telemetry_available=bool(self._power and (measured or not self._power.meter)),
        )
        if not isinstance(self._backend, ControlResult):
            self._info = self._backend.describe(self._info, found)
        if unused := self._unused:
            info = self._info
            would_be = info if isinstance(unused, ControlResult) else unused.describe(info, found)
            self._info = replace(
                info, cap_scope=would_be.cap_scope, could_control=would_be.control_available
            )

    def describe(self, status: HardwareStatus) -> HardwareStatus:
        """Add the CPUs to the status, with the ceiling that they were read back within."""
        cpu = replace(self._info, ceiling=self._held, ignored_caps=self._binding.ignored)
        return replace(status, cpu=cpu)

    async def enforce(self, desired: DesiredState) -> ControlResult:
        """Set the desired cap, or give the CPUs back if there is none."""
        held = None
        try:
            result = await self._enforce(desired)
            if (ceiling := desired.ceiling) and ceiling.cpu_watts_per_socket:
                backend = self._backend
                sockets = (
                    0
                    if isinstance(backend, ControlResult) or self._binding.ignored
                    else backend.sockets_within_ceiling
                )
                held = HeldCeiling(ceiling.id, sockets, node_boot_id=self._boot_id)
            return result
        finally:
            self._held = held

    async def _enforce(self, desired: DesiredState) -> ControlResult:
        cap, watts = _cap_in(desired), None
        result = ControlResult("none", "none", desired.reason or "the twin has no CPU cap")
        try:
            if isinstance(self._backend, ControlResult):
                result = self._backend if cap else result
            elif cap is None:
                await self._give_back(self._backend)
            else:
                watts, message = await self._cap(self._backend, cap)
                result = ControlResult(self._mechanism, "applied", self._binding.with_note(message))
        except DeviceError as exc:
            result = ControlResult(self._mechanism, exc.result, str(exc))
        try:
            await self._check_binding(None if self._mechanism == "dvfs" else watts)
        except Blocked as exc:
            result = ControlResult(self._mechanism, exc.result, str(exc))
        metrics = self._metrics
        metrics.set_state(metrics.all.backend_mode, result.backend, CPU_BACKENDS)
        metrics.set(metrics.all.cap_watts, watts, self._twin_name)
        return result

    async def _check_binding(self, limit: Watts | None) -> None:
        """Raise `Blocked` if the power limit in force is one that the CPUs were seen to exceed."""
        energy = await self._energy() if limit else EnergyReadings()
        if self._info.cap_scope == "node" and energy.joules:
            energy = energy._replace(joules={_ALL_CPUS: sum(energy.joules.values())})
        elif limit and not (self._power and self._power.meter):
            limit *= self._info.sockets or math.inf  # one reading over HTTP covers every package
        devices = [*energy.joules, *(each.device for each in self._binding.ignored)]
        caps = dict.fromkeys(devices, limit) if limit else {}
        self._binding.observe(caps, energy, self._boot_id)
        self._binding.check(caps)

    async def _energy(self) -> EnergyReadings:
        """The energy of each package, or over HTTP of all together."""
        if self._power and self._power.meter:
            sample = self._power.meter.latest()
            if sample.unmeasured and self._info.cap_scope == "node":
                return EnergyReadings()  # the sum would jump when the missing package is back
            return EnergyReadings({p.name: p.joules for p in sample.parts}, sample.taken_at)
        (watts, _), now = await self._sample(), time.monotonic()
        if watts is None:
            self._remote_energy = missed(self._remote_energy)
            return EnergyReadings()
        self._remote_energy = count_power(self._remote_energy, watts, now, math.inf)
        return EnergyReadings({_ALL_CPUS: self._remote_energy.joules}, now)

    async def _give_back(self, backend: CpuBackend) -> None:
        self._mechanism = "none"
        faults = []
        for lift in (backend.lift_limit(), self._end_throttle(backend)):
            try:
                await lift
            except DeviceError as exc:
                faults.append(exc)
        if faults:
            fault = combined(faults)
            raise DeviceError(f"not given back yet: {fault.cause}", fault.remedy)

    async def _cap(self, backend: CpuBackend, cap: CpuCap) -> tuple[Watts | None, str]:
        self._mechanism = backend.limiter
        try:
            applied = await backend.limit(cap)
        except PowerLimitUnavailable as refusal:
            return await self._fall_back(backend, cap, refusal)
        except DeviceError:
            if cap != self._throttled_for:
                with suppress(DeviceError):
                    await self._end_throttle(backend)
            raise
        await self._end_throttle(backend)
        return applied

    async def _fall_back(
        self, backend: CpuBackend, cap: CpuCap, refusal: PowerLimitUnavailable
    ) -> tuple[Watts | None, str]:
        if not backend.can_throttle:
            self._mechanism = "none"
            raise Blocked(f"{refusal.cause}; there is no cpufreq either", refusal.remedy)
        self._mechanism, self._throttled_for = "dvfs", cap
        target = backend.loop_target(cap)
        try:
            if target is not None and (cap.watts or 0) < UNLIMITED_WATTS and cap.pct != 100:
                pct = await self._dvfs_step(backend, target)
            else:
                self._loop, pct = None, fixed_throttle_pct(cap.pct or 100)
                # Nothing is steered by this reading, so the throttle goes out even without it.
                watts, _ = await self._sample()
                await backend.throttle(pct, watts * (100 - pct) / 100 if watts and pct else None)
                self._export_dvfs(dvfs.DvfsState(pct), watts)
        except DeviceError as exc:
            raise combined([exc, refusal]) from exc
        return target, f"{pct} % of the CPUs throttled, since {refusal.cause}"

    async def _dvfs_step(self, backend: CpuBackend, target: Watts) -> int:
        """Take one step of the DVFS loop, and return the percentage of CPUs throttled."""
        if self._loop is None:
            self._loop = dvfs.DvfsState(await backend.throttle_in_force())
        elif target > (self._loop_target or target):
            self._loop = dvfs.DvfsState()  # a raised cap does not wait for the loop to unwind
        self._loop_target = target
        watts, fault = await self._sample()
        before = self._loop.throttle_pct
        loop = self._loop = dvfs.step(self._loop, watts, target, time.monotonic(), self._settings)
        if loop.throttle_pct != before:
            action = "throttle_up" if loop.throttle_pct > before else "throttle_down"
            self._metrics.count(self._metrics.all.actions, action)
        self._export_dvfs(loop, watts)
        await backend.throttle(loop.throttle_pct, target)
        if fault:
            raise fault
        over = (loop.smoothed_watts or 0) > target + self._settings.high_margin_watts
        if over and before == loop.throttle_pct == 100:
            raise Blocked(
                f"every CPU is throttled and power is still above {target:g} W",
                "lower DVFS_MIN_FREQ_KHZ or raise the cap",
            )
        return loop.throttle_pct

    async def _sample(self) -> tuple[Watts | None, DeviceError | None]:
        try:
            watts = await self._power.watts() if self._power else None
        except DeviceError as exc:
            return None, exc
        if watts is not None:
            return watts, None
        return None, Blocked(
            "there is no CPU power reading to steer the clocks by",
            "if that lasts, check TELEMETRY_CPU_SOURCE or plan the cap in percent",
        )

    async def _end_throttle(self, backend: CpuBackend) -> None:
        self._loop = self._throttled_for = None
        await backend.lift_throttle()
        self._export_dvfs(dvfs.DvfsState(), None)

    def _export_dvfs(self, loop: dvfs.DvfsState, watts: Watts | None) -> None:
        metrics, series = self._metrics, self._metrics.all
        metrics.set(series.throttle, loop.throttle_pct)
        metrics.set(series.observed, watts)
        metrics.set(series.smoothed, loop.smoothed_watts)
        metrics.set(series.above, loop.samples_above if self._loop else None)
        metrics.set(series.below, loop.samples_below if self._loop else None)


def _cap_in(desired: DesiredState) -> CpuCap | None:
    cpu = (desired.spec and desired.spec.cpu) or CpuIntent()
    ceiling = desired.ceiling.cpu_watts_per_socket if desired.ceiling else None
    if cpu.package_power_cap_watts:
        return CpuCap(cpu.package_power_cap_watts, None, ceiling)
    pct = cpu.package_power_cap_pct_of_max
    return CpuCap(None, pct or 100, ceiling) if pct or ceiling else None
