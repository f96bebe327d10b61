"""Enforces the GPU cap: one limit for each physical card, whoever shares it."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol

from msgspec.structs import replace

from joulie.agent.inventory import gpu_info, labelled_gpu_vendor
from joulie.api.catalog import Catalog
from joulie.api.core import Node
from joulie.api.hardware import GpuInfo, HardwareStatus, HeldCeiling
from joulie.api.twin import ControlResult, GpuPowerCap
from joulie.api.units import Watts
from joulie.devices.faults import DeviceError
from joulie.devices.gpus import GpuInventory
from joulie.nodecontrol.desired_state import DesiredState

FULL_POWER = GpuPowerCap(cap_pct_of_max=100)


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

    async def limit(self, cap: GpuPowerCap, gpu: GpuInfo, ceiling: Watts | None) -> str:
        """Set the cap within a ceiling for all GPUs together, and return a status message."""

    async def lift(self) -> None:
        """Give the limits back."""


class GpuControl:
    """Enforces the twin's GPU cap and the budgets' ceiling, and reports the GPUs."""

    name = "gpu"

    def __init__(
        self,
        find: Callable[[str], Awaitable[GpuInventory]],
        backend: GpuBackend | ControlResult,
        catalog: Catalog,
    ) -> None:
        """Where nothing may be written, `backend` is the result to report instead."""
        self._find = find
        self._backend = backend
        self._catalog = catalog
        self._node = Node()
        self._found = GpuInventory()
        self._held: HeldCeiling | None = None

    async def discover(self, node: Node) -> None:
        """Read the GPUs, and pass them on to the backend."""
        self._node = node
        self._found = await self._find(labelled_gpu_vendor(node))
        if not isinstance(self._backend, ControlResult):
            self._backend.set_inventory(self._found)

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
        backend, cap = self._backend, _cap_in(desired) or (FULL_POWER if ceiling else None)
        idle = ControlResult("none", "none", desired.reason or "the twin has no GPU cap")
        if isinstance(backend, ControlResult):
            return backend if cap else idle
        try:
            if cap:
                message = await backend.limit(cap, self._info(), ceiling)
                return ControlResult(backend.name, "applied", message)
            await backend.lift()
        except DeviceError as exc:
            if cap:
                return ControlResult(backend.name, exc.result, str(exc))
            return ControlResult(backend.name, "error", f"not given back yet: {exc}")
        return idle

    def _info(self) -> GpuInfo:
        backend = None if isinstance(self._backend, ControlResult) else self._backend
        info = replace(
            gpu_info(self._node, self._catalog, self._found, backend.in_force if backend else {}),
            control_available=False,
            telemetry_available=any(gpu.sensor for gpu in self._found.gpus),
        )
        return backend.describe(info) if backend else info


def _cap_in(desired: DesiredState) -> GpuPowerCap | None:
    cap = desired.spec.gpu.power_cap if desired.spec and desired.spec.gpu else None
    return cap if cap and (cap.cap_watts_per_gpu or cap.cap_pct_of_max) else None
