"""Enforces the GPU cap: one limit for each physical card, whoever shares it."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol, TypeAlias

from msgspec.structs import replace

from joulie.agent.binding import BindingMonitor, EnergyReadings
from joulie.agent.gpu_holders import GpuHolders
from joulie.agent.inventory import gpu_info, labelled_gpu_vendor
from joulie.agent.meter import EnergyMeter
from joulie.agent.metrics import NodeMetrics
from joulie.api.catalog import Catalog
from joulie.api.core import Node
from joulie.api.hardware import GpuInfo, HardwareStatus, HeldCeiling
from joulie.api.twin import ControlResult, GpuIntent, GpuPodLimit, GpuPowerCap
from joulie.api.units import Watts
from joulie.devices.faults import DeviceError
from joulie.devices.gpus import GpuInventory
from joulie.devices.model import MICRO
from joulie.nodecontrol.desired_state import DesiredState
from joulie.nodecontrol.gpu_holders import has_pod_caps

FULL_POWER = GpuPowerCap(cap_pct_of_max=100)
CardLimits: TypeAlias = Mapping[str, GpuPodLimit]  # by bus id


class GpuBackend(Protocol):
    """A way to cap a node's GPUs, on the host or over HTTP. Failures are `DeviceError`s."""

    @property
    def name(self) -> str:
        """The backend, as the twin's status names it."""

    @property
    def in_force(self) -> Mapping[str, int]:
        """The limits read back since the last discovery, in µW by journal key."""

    @property
    def held_ceiling(self) -> HeldCeiling | None:
        """How far the last call of `limit` kept the ceiling; `None` if it is exceeded."""

    def set_inventory(self, found: GpuInventory) -> None:
        """Take in the GPUs that were just discovered."""

    def describe(self, gpu: GpuInfo) -> GpuInfo:
        """Add to `gpu` what this backend can do."""

    async def limit(
        self, cap: GpuPowerCap, gpu: GpuInfo, ceiling: Watts | None, standard: CardLimits
    ) -> str:
        """Set the cap within a ceiling for all GPUs together, and return a status message.

        `standard` has the cards that only standard pods hold, with the limits of those pods.
        """

    async def lift(self) -> None:
        """Give the limits back."""


class GpuControl:
    """Enforces the twin's GPU cap and the budgets' ceiling, and reports the GPUs."""

    name = "gpu"

    def __init__(
        self,
        find: Callable[[str], Awaitable[GpuInventory]],
        backend: GpuBackend | ControlResult,
        holders: GpuHolders | None,
        meter: EnergyMeter | None,
        catalog: Catalog,
        metrics: NodeMetrics,
        unused: GpuBackend | ControlResult | None = None,
    ) -> None:
        """Where nothing may be written, `backend` is the result to report instead.

        `holders` is given where the backend can limit each card by itself. Under `SIMULATE_ONLY`,
        `unused` is what `backend` would otherwise be.
        """
        self._unused = unused
        self._find = find
        self._backend = backend
        self._holders = holders
        self._catalog = catalog
        self._node = Node()
        self._found = GpuInventory()
        self._held: HeldCeiling | None = None
        self._meter = meter
        self._binding = BindingMonitor(self.name, metrics)

    def recover(self, stored: HardwareStatus) -> None:
        """Take over the caps that an earlier agent found not to bind."""
        self._binding.recover(stored.gpu.ignored_caps)
        if stored.gpu.ignored_caps:
            self._held = None  # a pass before the API server answered has counted on them

    async def discover(self, node: Node) -> None:
        """Read the GPUs, and pass them on to the backend."""
        self._node = node
        self._found = await self._find(labelled_gpu_vendor(node))
        if not isinstance(backend := self._unused or self._backend, ControlResult):
            backend.set_inventory(self._found)
        if self._holders:
            await self._holders.check()

    def describe(self, status: HardwareStatus) -> HardwareStatus:
        """Add the GPUs to the status, with the ceiling that they were read back within."""
        return replace(status, gpu=replace(self._info(), ceiling=self._held))

    async def enforce(self, desired: DesiredState) -> ControlResult:
        """Set the desired cap, or give the GPUs back if there is none."""
        held, ceiling, backend = None, desired.ceiling, self._backend
        try:
            result = await self._enforce(desired, ceiling.gpu_watts if ceiling else None)
            if ceiling and ceiling.gpu_watts:
                held = (
                    HeldCeiling("") if isinstance(backend, ControlResult) else backend.held_ceiling
                )
                boot_id = self._node.status.node_info.boot_id
                held = held and replace(held, id=ceiling.id, node_boot_id=boot_id)
            return result
        finally:
            self._held = held

    async def _enforce(self, desired: DesiredState, ceiling: Watts | None) -> ControlResult:
        backend, holders = self._backend, self._holders
        intent = (desired.spec and desired.spec.gpu) or GpuIntent()
        by_card = bool(holders) and has_pod_caps(intent)
        cap = _cap_in(intent) or (FULL_POWER if ceiling or by_card else None)
        standard = await holders.limits(intent) if holders and (ceiling or by_card) else {}
        idle = ControlResult("none", "none", desired.reason or "the twin has no GPU cap")
        # Before the write, so that the other cards make room in this very pass.
        caps = self._limits({}) if cap and not isinstance(backend, ControlResult) else {}
        self._binding.observe(caps, self._energy(), self._node.status.node_info.boot_id)
        if isinstance(backend, ControlResult):
            return backend if cap else idle
        try:
            if cap:
                message = await backend.limit(cap, self._info(), ceiling, standard)
                self._binding.check(self._limits(backend.in_force))
                if by_card and holders and holders.fault:
                    raise holders.fault
                return ControlResult(backend.name, "applied", self._binding.with_note(message))
            await backend.lift()
        except DeviceError as exc:
            if cap:
                return ControlResult(backend.name, exc.result, str(exc))
            return ControlResult(backend.name, "error", f"not given back yet: {exc}")
        return idle

    def _limits(self, written: Mapping[str, int]) -> dict[str, Watts]:
        """Each card's limit by its PCI address: as `written` has it, or else as it was found."""
        settings = {gpu.bus_id: gpu.limit.setting for gpu in self._found.gpus if gpu.limit}
        values = {bus_id: written.get(s.key, s.value) for bus_id, s in settings.items()}
        return {bus_id: value / MICRO for bus_id, value in values.items() if value}

    def _energy(self) -> EnergyReadings:
        if self._meter is None:
            return EnergyReadings()
        sample = self._meter.latest()
        return EnergyReadings({p.sensors[0]: p.joules for p in sample.parts}, sample.taken_at)

    def _info(self) -> GpuInfo:
        backend = None if isinstance(self._backend, ControlResult) else self._backend
        info = replace(
            gpu_info(self._node, self._catalog, self._found, backend.in_force if backend else {}),
            control_available=False,
            telemetry_available=any(gpu.sensor for gpu in self._found.gpus),
            ignored_caps=self._binding.ignored,
        )
        if holders := self._holders:
            warnings = (*info.warnings, *holders.warnings)
            info = replace(info, holders_known=holders.known, warnings=warnings)
        if unused := self._unused:
            would_be = info if isinstance(unused, ControlResult) else unused.describe(info)
            return replace(info, could_control=would_be.control_available)
        return backend.describe(info) if backend else info


def _cap_in(intent: GpuIntent) -> GpuPowerCap | None:
    cap = intent.power_cap
    return cap if cap and (cap.cap_watts_per_gpu or cap.cap_pct_of_max) else None
