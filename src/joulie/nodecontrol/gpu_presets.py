"""What a GPU preset means on each family of cards. Clocks are in MHz."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

from joulie.api.twin import GpuPreset
from joulie.api.units import Percent

Architecture: TypeAlias = Literal["ampere", "ada", "hopper", "blackwell"]
Lock: TypeAlias = tuple[int, int]

DEFAULT_CEILING_PCT = 80.0
CEILING_LEVEL = "manual"

_NAVI_31 = {"auto": "auto", "sustained": "high", "low": "low", "peak": "profile_peak"}
_MI300 = {"auto": "auto", "efficient": CEILING_LEVEL}
_AMD_LEVELS = {
    **dict.fromkeys(("0x7448", "0x744c", "0x745e"), _NAVI_31),
    **dict.fromkeys(("0x7408", "0x740c", "0x740f"), _NAVI_31 | _MI300),  # Aldebaran
    **dict.fromkeys(("0x74a0", "0x74a1", "0x74a5"), _MI300),
}
_PRODUCTS: dict[Architecture, set[str]] = {
    "ampere": {"A100", "A800", "A40", "A30", "A10", "A10G", "A16", "A2", "A6000"},
    "ada": {"L4", "L40", "L40S", "L20", "ADA"},
    "hopper": {"H100", "H200", "H800", "H20", "GH200"},
    "blackwell": {"B100", "B200", "B300", "GB200", "GB300", "BLACKWELL"},
}
_BY_MAJOR: dict[str, Architecture] = {
    "8": "ampere",
    "9": "hopper",
    "10": "blackwell",
    "12": "blackwell",
}
_LOCKABLE_MEMORY = ("ampere", "ada")
_LOCK_SLACK = 0.02


def amd_level(preset: GpuPreset, device_id: str) -> str | None:
    """The performance level for a preset on an AMD card, or `None` if it has none."""
    return _AMD_LEVELS.get(device_id, {}).get(preset)


def amd_ceiling(pct: Percent, lowest: int, top: int, *, round_up: bool = False) -> int:
    """The clock ceiling at `pct` percent of the top clock, and at least the lowest clock."""
    return max(_whole_mhz(pct, top, round_up), lowest)


def nvidia_architecture(labels: Mapping[str, str], product: str) -> Architecture | None:
    """Tell a card's architecture from labels or its name; `None` before Ampere, or if unknown."""
    major, minor = (labels.get(f"nvidia.com/gpu.compute.{part}") for part in ("major", "minor"))
    if major:
        return "ada" if (major, minor) == ("8", "9") else _BY_MAJOR.get(major)
    tokens = set(re.split(r"[^A-Z0-9]+", product.upper()))
    family = labels.get("nvidia.com/gpu.family", "").lower()
    named = (name for name, products in _PRODUCTS.items() if tokens & products)
    return next(named, None) or next((name for name in _PRODUCTS if family.startswith(name)), None)


def nvidia_locks(
    preset: GpuPreset,
    pct: Percent,
    architecture: Architecture,
    graphics: Sequence[int],
    memory: Sequence[int],
    *,
    round_up: bool = False,
) -> dict[str, Lock]:
    """The lock of each clock domain for a preset, from the supported clocks in rising order."""
    lowest, top = graphics[0], graphics[-1]
    locks: dict[str, Lock] = {}
    if preset == "efficient":
        ceiling = _whole_mhz(pct, top, round_up)
        under = max((clock for clock in graphics if clock <= ceiling), default=lowest)
        over = min((clock for clock in graphics if clock >= ceiling), default=top)
        locks["graphics"] = lowest, over if round_up else under
    end = 0 if preset == "low" else -1
    if preset in ("low", "peak"):
        locks["graphics"] = graphics[end], graphics[end]
    lockable = architecture in _LOCKABLE_MEMORY and len(memory) > 1
    if lockable and preset in ("sustained", "low", "peak"):
        locks["memory"] = memory[end], memory[end]
    return locks


def obeys_lock(clock: int, lock: Lock) -> bool | None:
    """Whether a clock is inside a lock; `None` below it, where heat or a cap may hold it."""
    if clock < lock[0] * (1 - _LOCK_SLACK):
        return None
    return clock <= lock[1] * (1 + _LOCK_SLACK)


def _whole_mhz(pct: Percent, top: int, round_up: bool) -> int:
    mhz = round(pct * top / 100, 6)  # or a float's last digit might cost a whole step
    return math.ceil(mhz) if round_up else math.floor(mhz)
