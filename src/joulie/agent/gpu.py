"""The GPU cap: one limit for each physical card, whoever shares it."""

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
from joulie.devices.gpus import Gpus
from joulie.nodecontrol.orders import Orders

FULL_POWER = GpuPowerCap(cap_pct_of_max=100)


class GpuBackend(Protocol):
    """Failures are `DeviceError`s."""

    @property
    def name(self) -> str: ...

    @property
    def in_force(self) -> Mapping[str, int]:
        """Limits read since the survey, by journal key."""

    @property
    def holding(self) -> HeldCeiling | None:
        """What the last call of `limit` made of the ceiling; `None` if it is exceeded."""

    def take(self, found: Gpus) -> None: ...

    def describe(self, gpu: GpuInfo) -> GpuInfo:
        """Add what this backend can do."""

    async def limit(self, cap: GpuPowerCap, gpu: GpuInfo, ceiling: Watts | None) -> str:
        """Gives a message. The ceiling is for all GPUs together."""

    async def lift(self) -> None: ...


class GpuControl:
    name = "gpu"

    def __init__(
        self,
        find: Callable[[str], Awaitable[Gpus]],
        backend: GpuBackend | ControlResult,
        catalog: Catalog,
    ) -> None:
        """In place of a backend, `backend` may be the result to give without writing."""
        self._find = find
        self._backend = backend
        self._catalog = catalog
        self._node = Node()
        self._found = Gpus()
        self._held: HeldCeiling | None = None

    async def survey(self, node: Node) -> None:
        self._node = node
        self._found = await self._find(labelled_gpu_vendor(node))
        if not isinstance(self._backend, ControlResult):
            self._backend.take(self._found)

    def describe(self, status: HardwareStatus) -> HardwareStatus:
        return replace(status, gpu=replace(self._info(), ceiling=self._held))

    async def enforce(self, orders: Orders) -> ControlResult:
        held, ceiling, backend = None, orders.ceiling, self._backend
        try:
            result = await self._enforce(orders, ceiling.gpu_watts if ceiling else None)
            if ceiling and ceiling.gpu_watts:
                held = HeldCeiling("") if isinstance(backend, ControlResult) else backend.holding
                boot_id = self._node.status.node_info.boot_id
                held = held and replace(held, id=ceiling.id, node_boot_id=boot_id)
            return result
        finally:
            self._held = held

    async def _enforce(self, orders: Orders, ceiling: Watts | None) -> ControlResult:
        backend, cap = self._backend, _cap_in(orders) or (FULL_POWER if ceiling else None)
        idle = ControlResult("none", "none", orders.reason or "the twin has no GPU cap")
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


def _cap_in(orders: Orders) -> GpuPowerCap | None:
    cap = orders.spec.gpu.power_cap if orders.spec and orders.spec.gpu else None
    return cap if cap and (cap.cap_watts_per_gpu or cap.cap_pct_of_max) else None
