"""Turns a twin's caps into the watts that an agent writes to a device."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from joulie.api.twin import GpuPowerCap
from joulie.api.units import Percent, WattRange, Watts, round_half_away


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why a cap cannot be turned into a limit."""

    reason: str


def up_to_full_power(accepted: WattRange, found: Watts | None, factory: Watts | None) -> WattRange:
    """Narrow a device's range to end at full power, which is what a percentage refers to.

    That is the limit found, since the agent never goes above it. Where the `factory` limit is
    known, a limit below it is an administrator's cap, and does not change what 100 % means.
    """
    return WattRange(accepted.least, accepted.clamp(max(found or accepted.most, factory or 0.0)))


def cpu_limit(watts: Watts | None, pct: Percent | None, accepted: WattRange | None) -> Watts | None:
    """The limit within `accepted`, or `None` where a percentage has no maximum to refer to.

    Never above the maximum: RAPL keeps only the low bits, and 4100 W would become 4 W.
    """
    if accepted is None:
        return watts
    if watts is None:
        watts = accepted.most * (pct or 100.0) / 100
    return accepted.clamp(watts)


def fixed_throttle_pct(cap_pct: Percent) -> int:
    """What a percentage cap becomes on a node that cannot be capped in watts."""
    return round_half_away(100 - cap_pct)


def gpu_limit(cap: GpuPowerCap, accepted: Sequence[WattRange]) -> int | Refusal:
    """One limit, in whole watts, for all GPUs of a node."""
    if (watts := cap.cap_watts_per_gpu) is not None:
        for device in accepted:
            if not device.least <= watts <= device.most:
                return Refusal(
                    f"{watts:g} W is outside the GPU's range of {device.least:g} to "
                    f"{device.most:g} W; plan a cap within it"
                )
    elif accepted:
        share = (cap.cap_pct_of_max or 100.0) / 100
        watts = min(device.clamp(device.most * share) for device in accepted)
    else:
        return Refusal("the power limit range of the GPUs is unknown; plan the cap in watts")
    lowest = min((device.least for device in accepted), default=0.0)
    return max(1, math.ceil(lowest), math.floor(round(watts, 6)))


def gpu_floor_notes(cap: GpuPowerCap, accepted: Iterable[WattRange]) -> list[str]:
    """Return a note for each kind of card whose least limit is above the percentage asked for."""
    if cap.cap_watts_per_gpu is not None or (pct := cap.cap_pct_of_max) is None:
        return []
    notes = (
        f"{pct:g} % would be {watts:g} W, below the card's least limit of {device.least:g} W"
        for device in accepted
        if (watts := round(device.most * pct / 100, 2)) < device.least
    )
    return list(dict.fromkeys(notes))
