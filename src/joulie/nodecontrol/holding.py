"""Holding one hardware setting below what was found, and knowing what to give back.

All values are ceilings: lower is stricter, and 0 is none at all.
"""

import math
from dataclasses import dataclass, replace
from typing import Protocol


class Setting(Protocol):
    """A setting as just read; `devices.parts.Knob` explains the fields."""

    @property
    def value(self) -> int | None: ...
    @property
    def slack(self) -> int: ...
    @property
    def default(self) -> int | None: ...
    @property
    def shared(self) -> bool: ...


@dataclass(frozen=True, slots=True)
class Hold:
    original: int
    written: tuple[int, ...]  # whatever the agent may have left in the device
    boot_id: str


@dataclass(frozen=True, slots=True)
class Move:
    """Journal `hold`, then write. Without a hold, the entry goes once the write reads back."""

    write: int | None
    hold: Hold | None


def decide(setting: Setting, held: Hold | None, wanted: int | None, boot_id: str) -> Move:
    """`wanted` is `None` to give the setting back."""
    found = setting.value
    if found is None:
        # Unreadable: the way back is worth trying, but nothing new is.
        if held and wanted is None and same_boot(held.boot_id, boot_id):
            return Move(held.original, None)
        return Move(None, held)

    ours = held is not None and any(reads_as(setting, found, value) for value in held.written)
    if held and not same_boot(held.boot_id, boot_id):
        # A reboot resets most limits, and what the node then set is the new original.
        survived = ours and (not setting.shared or found in held.written)
        held = replace(held, boot_id=boot_id) if survived else None
    elif held and not ours and _lowered_by_another(setting, found, held):
        if wanted is not None and wanted >= found:
            return Move(None, held)
        held = None

    original = held.original if held else found
    if wanted is None or wanted >= _height(original):
        return Move(None if found == original else original, None)
    if held is None:
        return Move(wanted, Hold(original, (wanted,), boot_id))
    if wanted in held.written and reads_as(setting, found, wanted):
        return Move(None, held)
    if wanted not in held.written:
        in_device = (value for value in held.written if reads_as(setting, found, value))
        held = replace(held, written=(*in_device, wanted))
    return Move(wanted, held)


def reads_as(setting: Setting, found: int, written: int) -> bool:
    """Whether a device that was given `written` may read `found`."""
    if setting.shared:
        return found <= written
    return found == written or (found != 0 and written - setting.slack <= found < written)


def same_boot(one: str, other: str) -> bool:
    """Where a boot id is unknown, keeping the originals is the safer guess."""
    return one == other or not (one and other)


def _lowered_by_another(setting: Setting, found: int, held: Hold) -> bool:
    """A limit under all of ours is the administrator's, unless a driver reload explains it."""
    below_ours = _height(found) < min(held.written, default=0)
    return below_ours and found != setting.default


def _height(value: int) -> float:
    return value or math.inf
