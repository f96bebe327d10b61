"""Holding one hardware setting below what was found, and knowing what to give back.

All values are ceilings: lower is stricter, and 0 is none at all.
"""

import math
from dataclasses import dataclass, replace
from typing import Protocol


class ObservedSetting(Protocol):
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
class LimitRecord:
    original: int
    written: tuple[int, ...]  # whatever the agent may have left in the device
    boot_id: str


@dataclass(frozen=True, slots=True)
class LimitUpdate:
    """Journal `record`, then write. Without a hold, the entry goes once the write reads back."""

    write: int | None
    record: LimitRecord | None


def plan_update(
    setting: ObservedSetting, held: LimitRecord | None, wanted: int | None, boot_id: str
) -> LimitUpdate:
    """`wanted` is `None` to give the setting back."""
    found = setting.value
    if found is None:
        # Unreadable: the way back is worth trying, but nothing new is.
        if held and wanted is None and same_boot(held.boot_id, boot_id):
            return LimitUpdate(held.original, None)
        return LimitUpdate(None, held)

    ours = held is not None and any(reads_as(setting, found, value) for value in held.written)
    if held and not same_boot(held.boot_id, boot_id):
        # A reboot resets most limits, and what the node then set is the new original.
        survived = ours and (not setting.shared or found in held.written)
        held = replace(held, boot_id=boot_id) if survived else None
    elif held and not ours and _lowered_by_another(setting, found, held):
        if wanted is not None and wanted >= found:
            return LimitUpdate(None, held)
        held = None

    original = held.original if held else found
    if wanted is None or wanted >= _as_bound(original):
        return LimitUpdate(None if found == original else original, None)
    if held is None:
        return LimitUpdate(wanted, LimitRecord(original, (wanted,), boot_id))
    if wanted in held.written and reads_as(setting, found, wanted):
        return LimitUpdate(None, held)
    if wanted not in held.written:
        in_device = (value for value in held.written if reads_as(setting, found, value))
        held = replace(held, written=(*in_device, wanted))
    return LimitUpdate(wanted, held)


def reads_as(setting: ObservedSetting, found: int, written: int) -> bool:
    """Whether a device that was given `written` may read `found`."""
    if setting.shared:
        return found <= written
    return found == written or (found != 0 and written - setting.slack <= found < written)


def same_boot(one: str, other: str) -> bool:
    """Where a boot id is unknown, keeping the originals is the safer guess."""
    return one == other or not (one and other)


def _lowered_by_another(setting: ObservedSetting, found: int, held: LimitRecord) -> bool:
    """A limit under all of ours is the administrator's, unless a driver reload explains it."""
    below_ours = _as_bound(found) < min(held.written, default=0)
    return below_ours and found != setting.default


def _as_bound(value: int) -> float:
    return value or math.inf
