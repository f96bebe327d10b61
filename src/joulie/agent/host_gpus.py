"""Caps the host's GPUs. One that fails is named, and the others are capped all the same."""

import errno
import math
from collections.abc import Mapping

from msgspec.structs import replace

from joulie.agent.gpu import FULL_POWER, CardLimits
from joulie.agent.gpu_ceiling import GpuCeilingEnforcer
from joulie.agent.host import HostDevices
from joulie.agent.inventory import card_range, full_range
from joulie.agent.journal import Journal
from joulie.agent.limit_writer import LimitWriter
from joulie.api.hardware import GpuInfo, HeldCeiling
from joulie.api.twin import GpuPowerCap
from joulie.api.units import WattRange, Watts
from joulie.devices.faults import Blocked, DeviceError, combined
from joulie.devices.gpus import GpuInventory
from joulie.devices.model import MICRO, GpuDevice, PowerLimit, gpu_key, settings_of
from joulie.nodecontrol.gpu_holders import card_cap
from joulie.nodecontrol.limits import Refusal, gpu_floor_notes, gpu_limit

_VENDOR_NAMES = {"nvidia": "NVIDIA", "amd": "AMD", "intel": "Intel"}


class HostGpuBackend:
    """The `GpuBackend` that writes through `nvidia-smi` or the host's sysfs."""

    def __init__(self, host: HostDevices, journal: Journal) -> None:
        self._writer = LimitWriter("gpu/limit/", journal, host.gpu_worker, host.boot_id)
        self._found = GpuInventory()
        self._ceiling = GpuCeilingEnforcer(self._writer, host.gpu_worker)
        self.held_ceiling: HeldCeiling | None = None

    @property
    def name(self) -> str:
        """`host-` and the GPUs' vendor, or `none` without GPUs."""
        return f"host-{self._found.vendor}" if self._found.vendor else "none"

    @property
    def in_force(self) -> Mapping[str, int]:
        """The limits read back since the last discovery, in µW by journal key."""
        return self._writer.in_force

    def set_inventory(self, found: GpuInventory) -> None:
        """Keep the GPUs that were just discovered, whose readings replace the earlier ones."""
        self._found = found
        self._writer.in_force.clear()

    def describe(self, gpu: GpuInfo) -> GpuInfo:
        """Report the GPUs as cappable, up to full power, if their range of limits is known."""
        accepted = card_range(self._found.gpus, self._writer.found_watts)
        return replace(
            gpu,
            cap_range_per_gpu=accepted,
            control_available=accepted is not None,
            warnings=(*gpu.warnings, *self._writer.warnings),
        )

    async def limit(
        self, cap: GpuPowerCap, gpu: GpuInfo, ceiling: Watts | None, standard: CardLimits
    ) -> str:
        """Write each card's limit, and return a message. Raises if any card failed."""
        found, self.held_ceiling = self._found, HeldCeiling("")
        if not found.gpus:
            raise combined(found.faults or [Blocked("no supported GPU backend detected")])
        ranges = self._ranges_for(cap)
        uncappable = [fault for each in found.gpus if (fault := _cannot_cap(each))]
        if not ranges:
            raise combined([*found.faults, *uncappable] or [Blocked("no GPU has a power limit")])
        wanted = _wanted(cap, ranges)
        if isinstance(wanted, Refusal):
            if ceiling or standard:
                await self.limit(FULL_POWER, gpu, ceiling, standard)
            elif (cap.cap_watts_per_gpu or 0) > min(each.most for each in ranges.values()):
                await self.lift()  # asked for more: the cap before must not outlive its plan
            raise Blocked(wanted.reason)
        own = {
            key: watts * MICRO
            for card, pods in standard.items()
            if (key := gpu_key(card)) in ranges
            and (watts := card_cap(pods, ranges[key])) * MICRO < wanted[key]
        }
        wanted |= own
        if ceiling:
            wanted, failed, self.held_ceiling = await self._ceiling.enforce(
                found.gpus, wanted, ceiling, gpu.ignored_caps, set(map(gpu_key, standard))
            )
        else:
            failed = await self._writer.apply_limits(self._limits, wanted)
        # A GPU that never takes a limit is only a warning; one that has stopped answering is not.
        broken = [fault for fault in uncappable if not isinstance(fault, Blocked)]
        gone = self._writer.absent(settings_of(self._limits))
        if faults := [*([*found.faults, *broken] or gone), *map(_as_reported, failed.values())]:
            raise combined(faults)
        notes = [*self._summary(wanted), *gpu_floor_notes(cap, ranges.values())]
        notes += [f"the pods' own cap is on {len(own)} of them"] if own else []
        return "; ".join([*notes, *(fault.cause for fault in uncappable)])

    async def lift(self) -> None:
        """Restore the original limits."""
        failed = await self._writer.apply_limits(self._limits, {})
        if faults := [*failed.values(), *self._writer.absent(settings_of(self._limits))]:
            raise combined([*faults, *self._found.faults])

    @property
    def _limits(self) -> list[PowerLimit]:
        return [gpu.limit for gpu in self._found.gpus if gpu.limit]

    def _ranges_for(self, cap: GpuPowerCap) -> dict[str, WattRange]:
        """Each card's range. For a share of full power it ends there, and else at the maximum."""
        is_share = cap.cap_watts_per_gpu is None and cap.cap_pct_of_max != 100
        ranges = {
            x.setting.key: full_range(x, self._writer.found_watts) if is_share else x.accepted
            for x in self._limits
        }
        return {key: accepted for key, accepted in ranges.items() if accepted}

    def _summary(self, wanted: Mapping[str, int]) -> list[str]:
        watts = dict.fromkeys(f"{self.in_force[key] / MICRO:g} W" for key in wanted)
        notes = [f"{', '.join(watts)} on {len(wanted)} GPU{'s' * (len(wanted) > 1)}"]
        return notes + self._writer.notes(wanted)


def _wanted(cap: GpuPowerCap, ranges: Mapping[str, WattRange]) -> dict[str, int] | Refusal:
    if cap.cap_watts_per_gpu is None and cap.cap_pct_of_max == 100:
        # Full power is each card's own, or a small card would slow the large ones beside it.
        return {key: math.floor(accepted.most) * MICRO for key, accepted in ranges.items()}
    watts = gpu_limit(cap, list(ranges.values()))
    if isinstance(watts, Refusal):
        return watts
    return {key: max(watts, math.ceil(accepted.least)) * MICRO for key, accepted in ranges.items()}


def _cannot_cap(gpu: GpuDevice) -> DeviceError | None:
    if fault := gpu.fault:
        return type(fault)(f"GPU {gpu.bus_id} cannot be capped: {fault.cause}", fault.remedy)
    if gpu.limit and not gpu.limit.most:
        unknown = f"the power limit range of the {_VENDOR_NAMES[gpu.vendor]} GPUs is unknown"
        return gpu.limit.setting.fault if gpu.limit.setting.value is None else Blocked(unknown)
    return None


def _as_reported(fault: DeviceError) -> DeviceError:
    """Report a write that sysfs refuses as an `error`, even on a read-only mount."""
    return DeviceError(fault.cause, fault.remedy) if fault.code == errno.EROFS else fault
