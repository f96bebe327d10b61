"""Caps through a control endpoint.

The contract has no way to read a limit before setting it. So giving back means lifting: no
throttle, and a limit at or above the maximum, which the endpoint clamps to its own.
"""

import math
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from joulie.agent.cpu import CpuCap, PowerLimitUnavailable
from joulie.agent.gpu import FULL_POWER, CardLimits
from joulie.agent.inventory import (
    CpuInventory,
    socket_range,
    with_catalog_gpu_range,
    with_catalog_range,
)
from joulie.agent.journal import Journal, SavedSetting
from joulie.api import labels
from joulie.api.catalog import Catalog
from joulie.api.hardware import CpuInfo, GpuInfo, HeldCeiling
from joulie.api.twin import GpuPowerCap
from joulie.api.units import WattRange, Watts
from joulie.devices.faults import Blocked, DeviceError
from joulie.devices.gpus import GpuInventory
from joulie.devices.remote import Declined, RemoteControl
from joulie.nodecontrol.limits import Refusal, cpu_limit, gpu_floor_notes, gpu_limit

T = TypeVar("T")

_NO_LIMIT_WATTS = 5000
_ACCEPTED = ("accepted",)
_NO_GPU = Refusal(f"the node has no GPU; if it has, label it {labels.GPU_COUNT}")


class _RemoteSetting:
    """One setting behind the endpoint, journalled while it may be off its resting value."""

    def __init__(self, key: str, journal: Journal) -> None:
        self._key = key
        self._journal = journal

    async def set(self, send: Callable[[], Awaitable[T]], resting: int, *, at_rest: bool) -> T:
        """Send a value, journalling it first unless it is the resting one; return the answer."""
        entry = self._journal.entries(self._key).get(self._key) or SavedSetting(str(resting))
        if not at_rest:
            try:
                await self._journal.record({self._key: entry})
            except DeviceError as exc:
                raise DeviceError(exc.cause, exc.remedy) from exc
        answer = await send()
        if at_rest:
            self._journal.forget([self._key])
        else:
            self._journal.amend({self._key: SavedSetting(entry.original, _ACCEPTED)})
        return answer

    async def lift(self, send: Callable[[int], Awaitable[object]]) -> None:
        """Send the resting value if the journal says that another may be in force."""
        if (entry := self._journal.entries(self._key).get(self._key)) is None:
            return
        try:
            await send(int(entry.original))
        except (Blocked, Declined):
            # An endpoint that has only ever refused this setting holds nothing of ours.
            if entry.written:
                raise
        self._journal.forget([self._key])


class HttpCpuBackend:
    """The `CpuBackend` that posts to a control endpoint. Its caps cover all sockets together."""

    limiter = "rapl"
    can_throttle = True

    def __init__(
        self, control: RemoteControl, journal: Journal, catalog: Catalog, *, dvfs_only: bool
    ) -> None:
        self._control = control
        self._catalog = catalog
        self._dvfs_only = dvfs_only
        self._limit = _RemoteSetting("http/cpu/limit", journal)
        self._throttle = _RemoteSetting("http/cpu/throttle", journal)
        self._accepted: WattRange | None = None
        self._sockets = 0
        self.sockets_within_ceiling = 0

    def describe(self, cpu: CpuInfo, found: CpuInventory) -> CpuInfo:
        """Take the rated range of limits, or the catalogue's, and report caps for the node."""
        # The host's present limit may be the endpoint's work, and shares of it would spiral down.
        rated = socket_range(found.cpus, lambda _: None)
        cpu = with_catalog_range(replace(cpu, cap_range=rated), self._catalog)
        self._accepted, self._sockets = None, cpu.sockets
        if (socket := cpu.cap_range) and socket.max_watts_per_socket:
            one = WattRange(socket.min_watts_per_socket or 0.0, socket.max_watts_per_socket)
            self._accepted = one.times(cpu.sockets or 1)
        return replace(cpu, cap_scope="node", control_available=True)

    async def limit(self, cap: CpuCap) -> tuple[Watts, str]:
        """Send the limit, and return the one in force with a message."""
        watts, self.sockets_within_ceiling = self._watts(cap), 0
        if ceiling := (cap.ceiling or 0) * self._sockets:
            watts = min(watts or ceiling, ceiling)
        if self._dvfs_only or watts is None:
            await self.lift_limit()
            mode = "TELEMETRY_CPU_CONTROL_MODE is dvfs"
            raise PowerLimitUnavailable(
                mode if self._dvfs_only else "the CPU's maximum power is unknown"
            )
        send = partial(self._control.limit_cpus, watts)
        try:
            found = await self._limit.set(send, _NO_LIMIT_WATTS, at_rest=watts >= _NO_LIMIT_WATTS)
        except (Blocked, Declined) as exc:
            raise PowerLimitUnavailable(exc.cause) from exc
        self.sockets_within_ceiling = self._sockets if found <= ceiling else 0
        return found, f"{found:g} W for all sockets together"

    def loop_target(self, cap: CpuCap) -> Watts | None:
        """The cap in watts. In `dvfs` mode, a cap in percent is converted to watts too."""
        return self._watts(cap) if self._dvfs_only else cap.watts

    async def throttle(self, pct: int, target: Watts | None) -> None:
        """Send the throttle and its target."""
        send = partial(self._control.throttle, pct, target or 0)
        await self._throttle.set(send, 0, at_rest=pct == 0)

    async def throttle_in_force(self) -> int:
        """Return 0, since the contract has no way to read a throttle."""
        return 0

    async def lift_limit(self) -> None:
        """Send a limit above any maximum, if one was set."""
        await self._limit.lift(self._control.limit_cpus)

    async def lift_throttle(self) -> None:
        """Send a throttle of 0, if one was set."""
        await self._throttle.lift(self._control.throttle)

    def _watts(self, cap: CpuCap) -> Watts | None:
        watts = cap.watts or cpu_limit(None, cap.pct, self._accepted)
        return watts and round(watts, 3)


class HttpGpuBackend:
    """The `GpuBackend` that posts one limit for all GPUs to a control endpoint."""

    name = "http"

    def __init__(self, control: RemoteControl, journal: Journal, catalog: Catalog) -> None:
        self.in_force: Mapping[str, int] = {}
        self._control = control
        self._catalog = catalog
        self._limit = _RemoteSetting("http/gpu/limit", journal)
        self._current: Watts | None = None
        self.held_ceiling: HeldCeiling | None = None

    def set_inventory(self, found: GpuInventory) -> None:
        """Ignore the discovered GPUs: `limit` is told all that is known of them."""

    def describe(self, gpu: GpuInfo) -> GpuInfo:
        """Take the range of limits from the catalogue, and add the limit last set."""
        gpu = with_catalog_gpu_range(gpu, self._catalog)
        return replace(gpu, control_available=gpu.count > 0, current_cap_watts=self._current)

    async def limit(
        self, cap: GpuPowerCap, gpu: GpuInfo, ceiling: Watts | None, standard: CardLimits
    ) -> str:
        """Send the limit, at most an equal share of the ceiling, and return a message."""
        rated, self.held_ceiling = gpu.cap_range_per_gpu, HeldCeiling("")
        most = rated.max_watts if rated else None
        accepted = [WattRange(rated.min_watts or 0.0, most)] if rated and most else []
        watts = gpu_limit(cap, accepted) if gpu.count or gpu.vendor != "none" else _NO_GPU
        if isinstance(watts, Refusal):
            if ceiling and accepted:
                await self.limit(FULL_POWER, gpu, ceiling, standard)
            elif not most or (cap.cap_watts_per_gpu or 0) > most:
                await self.lift()  # may be a plan for more, which the cap before must not outlive
            raise Blocked(watts.reason)
        # The contract has one limit for all GPUs, so each gets the same part of a ceiling.
        part = math.floor(accepted[0].clamp(ceiling / gpu.count)) if ceiling and accepted else None
        watts = min(watts, part or watts)
        resting = round(most or _NO_LIMIT_WATTS)
        send = partial(self._control.limit_gpus, watts)
        self._current = await self._limit.set(send, resting, at_rest=watts >= resting)
        if part and self._current <= part:
            together = accepted[0].times(gpu.count)
            self.held_ceiling = HeldCeiling("", gpu.count, together.least, together.most)
        return "; ".join([f"{self._current:g} W per GPU", *gpu_floor_notes(cap, accepted)])

    async def lift(self) -> None:
        """Send the GPUs' maximum, if a lower limit was set."""
        await self._limit.lift(self._control.limit_gpus)
        self._current = None
