"""Keeps the limits of a node's GPUs within one ceiling for all of them, at every moment."""

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from joulie.agent.limit_writer import LimitWriter
from joulie.agent.worker import DriverWorker
from joulie.api.hardware import HeldCeiling, IgnoredCap
from joulie.api.units import Seconds, Watts
from joulie.devices.faults import DeviceError
from joulie.devices.model import MICRO, GpuDevice, PowerLimit, Sensor
from joulie.nodecontrol.gpu_shares import GpuCeilingDivider, GpuReading


class GpuCeilingResult(NamedTuple):
    """The limit that each card was to get, the writes that failed, and what to report."""

    wanted: dict[str, int]
    faults: dict[str, DeviceError]
    held: HeldCeiling | None  # None: a card has newly failed, and the sum is too high


class GpuCeilingEnforcer:
    """Writes each card's share of the ceiling, lowering limits before it raises any."""

    def __init__(
        self,
        writer: LimitWriter,
        worker: DriverWorker,
        clock: Callable[[], Seconds] = time.monotonic,
    ) -> None:
        self._writer = writer
        self._worker = worker
        self._clock = clock
        self._divider = GpuCeilingDivider()
        self._stuck: set[str] = set()  # would not come down, and so count at their highest

    async def enforce(
        self,
        gpus: Sequence[GpuDevice],
        planned: Mapping[str, int],
        ceiling: Watts,
        ignored: Collection[IgnoredCap],
        standard: Collection[str],
    ) -> GpuCeilingResult:
        """Divide the ceiling and write the shares.

        `planned` has the twin's limit for each card that takes one, in µW. A card in `ignored`
        counts at its highest limit, like one that takes no write or that another tool sets. It is
        held down only if the ceiling has no room for that. The `standard` cards give way first.
        """
        devices = {each.device for each in ignored}
        unbound = {g.limit.setting.key for g in gpus if g.limit and g.bus_id in devices}
        self._stuck |= unbound | self._writer.contended
        limits = {
            g.limit.setting.key: g.limit for g in gpus if g.limit and g.limit.setting.key in planned
        }
        draws = await self._draws(gpus)
        cards = {
            key: self._reading(limit, draws.get(key), planned[key] / MICRO, key in standard)
            for key, limit in limits.items()
        }
        shares, held = self._divider.divide(ceiling, cards, self._clock())
        wanted = {
            key: (math.ceil(limits[key].least) if key in self._stuck else share) * MICRO
            for key, share in shares.items()
        }
        if ceiling >= (held.least_watts or 0):
            wanted |= {key: planned[key] for key in unbound & wanted.keys()}

        rising = {
            key for key, limit in limits.items() if 0 < (limit.setting.value or 0) < wanted[key]
        }
        faults = await self._writer.apply_limits(
            [limits[k] for k in limits.keys() - rising], wanted
        )
        # A write that reads back proves little of a card that loses its limit between passes.
        unproven = {k for k in self._stuck & wanted.keys() if not _is_within(limits[k], wanted[k])}
        newly_stuck, self._stuck = faults.keys() - self._stuck, faults.keys() | unproven
        if newly_stuck:
            return GpuCeilingResult(wanted, faults, None)
        faults |= await self._writer.apply_limits([limits[key] for key in sorted(rising)], wanted)
        return GpuCeilingResult(wanted, faults, held)

    def _reading(
        self, limit: PowerLimit, draw: Watts | None, planned: Watts, standard: bool
    ) -> GpuReading:
        most = least = math.ceil(limit.most or 0)
        if limit.setting.key not in self._stuck:
            # No limit goes above the administrator's, so watts beyond that would be wasted.
            most = min(most, math.ceil((self._writer.original(limit.setting) or 0) / MICRO) or most)
            least = min(max(1, math.ceil(limit.least)), most)
        in_force = (limit.setting.value or 0) / MICRO or most
        return GpuReading(least, most, in_force, draw, planned, standard)

    async def _draws(self, gpus: Sequence[GpuDevice]) -> dict[str, Watts]:
        """Read each card's power, leaving out those that cannot tell it at this moment."""
        sensors = {g.limit.setting.key: g.sensor for g in gpus if g.limit and g.sensor}
        try:
            return await self._worker.call(partial(_read, sensors))
        except DeviceError:
            return {}


def _is_within(limit: PowerLimit, microwatts: int) -> bool:
    return 0 < (limit.setting.value or 0) <= microwatts


def _read(sensors: Mapping[str, Sensor]) -> dict[str, Watts]:
    draws = {}
    for key, sensor in sensors.items():
        if not sensor.counter:
            with suppress(DeviceError):
                draws[key] = sensor.read()
    return draws
