"""Divides a node's GPU ceiling among its cards, by what each has a use for."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from joulie.api.hardware import HeldCeiling
from joulie.api.units import Seconds, Watts

# An estimate falls only after this long, since training pauses between its steps.
_HOLD: Seconds = 180.0
_MARGIN = 1.03
_PRESSING_OF_LIMIT = 0.98
_STEPS_IN_RANGE = 20


class GpuReading(NamedTuple):
    """One card as the agent has just read it, in watts."""

    least: int  # the range of limits that it may be given
    most: int
    limit: Watts  # in force
    draw: Watts | None  # None: unknown
    planned: Watts | None  # the policy's cap
    standard: bool = False  # only standard pods hold it, so it gives way to the other cards


class GpuDemand(NamedTuple):
    """The limit that one card has a use for, within the range that it may be given."""

    least: int
    wanted: int
    most: int
    standard: bool = False

    def under(self, planned: Watts | None) -> "GpuDemand":
        """The demand that is left under a cap of the policy's."""
        most = max(self.least, min(self.most, math.floor(planned or self.most)))
        return self._replace(wanted=min(self.wanted, most), most=most)


class GpuDemandEstimate(NamedTuple):
    """The limit under which a card would not be held back, learned from its draw."""

    watts: Watts = 0.0
    peak: Watts = 0.0  # what the readings call for since the hold began
    held_until: Seconds = 0.0

    def after(self, gpu: GpuReading, now: Seconds) -> "GpuDemandEstimate":
        """The estimate after one more reading.

        A card at its limit hides what it wants, so it keeps a known estimate or asks for all.
        """
        if gpu.draw is None or gpu.draw >= _PRESSING_OF_LIMIT * gpu.limit:
            watts = self.watts if self.watts > gpu.limit else gpu.most
            return GpuDemandEstimate(watts, 0.0, now + _HOLD)
        step = max(1, (gpu.most - gpu.least) / _STEPS_IN_RANGE)
        seen = gpu.least + step * max(0, math.ceil((_MARGIN * gpu.draw - gpu.least) / step))
        if seen >= self.watts:
            return GpuDemandEstimate(seen, 0.0, now + _HOLD)
        if not self.peak:
            return GpuDemandEstimate(self.watts, seen, now + _HOLD)
        if now >= self.held_until:
            return GpuDemandEstimate(max(self.peak, seen), 0.0, now + _HOLD)
        return self._replace(peak=max(self.peak, seen))


class GpuCeilingDivider:
    """Follows the draw of one node's cards, and gives each its share of the node's ceiling."""

    def __init__(self) -> None:
        self._estimates: dict[str, GpuDemandEstimate] = {}
        self._ceiling: Watts = 0.0
        self._shares: dict[str, int] = {}

    @property
    def next_change_at(self) -> Seconds:
        """When an estimate will fall even if the readings stay as they are."""
        falling = (e.held_until for e in self._estimates.values() if 0 < e.peak < e.watts)
        return min(falling, default=math.inf)

    def divide(
        self, ceiling: Watts, gpus: Mapping[str, GpuReading], now: Seconds
    ) -> tuple[dict[str, int], HeldCeiling]:
        """Return each card's limit, and what to report once all of them are in force."""
        demands = {key: self._demand(key, gpu, now) for key, gpu in gpus.items()}
        # A card that stops answering may go on drawing, so it keeps its share of this ceiling.
        same = ceiling == self._ceiling
        kept = {key: watts for key, watts in self._shares.items() if same and key not in gpus}
        usable = {key: demand.under(gpus[key].planned) for key, demand in demands.items()}
        shares = share_out(ceiling - sum(kept.values()), usable)
        self._ceiling, self._shares = ceiling, shares | kept
        # The controller knows the node's cap, but not which cards have one of their own.
        return shares, _report(
            [d._replace(wanted=usable[k].wanted) if d.standard else d for k, d in demands.items()],
            busy=sum(demand.wanted > demand.least for demand in demands.values()),
        )

    def _demand(self, key: str, gpu: GpuReading, now: Seconds) -> GpuDemand:
        estimate = self._estimates.get(key, GpuDemandEstimate())
        if gpu.least < gpu.most:
            estimate = self._estimates[key] = estimate.after(gpu, now)
        wanted = max(gpu.least, min(gpu.most, math.ceil(estimate.watts)))
        return GpuDemand(gpu.least, wanted, gpu.most, gpu.standard)


def share_out(ceiling: Watts, gpus: Mapping[str, GpuDemand]) -> dict[str, int]:
    """Give each GPU its minimum cap, and share the rest equally up to what each one wants.

    Standard cards get more than their minimum only once the others have what they want. Watts that
    are then left over bring the cards towards their maximum. Shares are not in proportion to
    demand, because a card that is held back hides a new job's demand, and could then starve for
    good.
    """
    room = max(0, math.floor(ceiling) - sum(gpu.least for gpu in gpus.values()))
    shares = {key: gpu.least for key, gpu in gpus.items()}
    for standard in (False, True):
        wants = {key: g.wanted - g.least for key, g in gpus.items() if g.standard == standard}
        level = _level([*wants.values()], room)
        for key, want in wants.items():
            shares[key] += want if level is None else min(want, level)
        if level is not None:
            return shares
        room -= sum(wants.values())
    spare = sum(gpu.most - gpu.wanted for gpu in gpus.values())
    left = min(spare, room)
    return {key: g.wanted + (g.most - g.wanted) * left // (spare or 1) for key, g in gpus.items()}


def _level(wants: list[int], room: int) -> int | None:
    """The highest that the wants can be cut to within the room, or None if all of them fit."""
    for served, want in enumerate(sorted(wants)):
        share = room // (len(wants) - served)
        if want > share:
            return share
        room -= want
    return None


def _report(gpus: Collection[GpuDemand], busy: int) -> HeldCeiling:
    least, wanted, most, _ = (sum(figures) for figures in zip(*gpus, strict=True))
    standard = sum(gpu.wanted - gpu.least for gpu in gpus if gpu.standard)
    return HeldCeiling("", len(gpus), least, most, wanted, busy, standard_watts=standard or None)
