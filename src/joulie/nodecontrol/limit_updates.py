"""Decides what to write to hold one limit below its original value, and what to give back.

All values are upper bounds: lower is stricter, and 0 is no bound at all.
"""

import math
from dataclasses import dataclass, replace
from typing import Protocol


class ObservedSetting(Protocol):
    """A setting as it was just read. The drivers' `IntSetting` is one."""

    @property
    def value(self) -> int | None:
        """The value found, or `None` if it is unreadable."""

    @property
    def slack(self) -> int:
        """How far below a written value it may read."""

    @property
    def default(self) -> int | None:
        """The value that a driver reload sets."""

    @property
    def shared(self) -> bool:
        """Whether it reads late, and as the lowest of several parties' requests."""


@dataclass(frozen=True, slots=True)
class LimitRecord:
    """The journal's entry for one limit, as numbers."""

    original: int
    written: tuple[int, ...]  # whatever the agent may have left in the device
    boot_id: str


@dataclass(frozen=True, slots=True)
class LimitUpdate:
    """A value to write, if any, and the record to journal before that.

    Without a record, the journal's entry goes once the write reads back.
    """

    write: int | None
    record: LimitRecord | None


def plan_update(
    setting: ObservedSetting,
    held: LimitRecord | None,
    wanted: int | None,
    boot_id: str,
    *,
    original_binds: bool = True,
) -> LimitUpdate:
    """Decide what to write and to journal. `wanted` is `None` to give the setting back.

    An original that was switched off does not bind, so `wanted` may be above it.
    """
    found = setting.value
    if found is None:
        # Unreadable: the way back is worth trying, but nothing new is.
        if held and wanted is None and same_boot(held.boot_id, boot_id):
            return LimitUpdate(held.original, None)
        return LimitUpdate(None, held)

    held = in_this_boot(setting, held, boot_id)
    if held and not is_ours(setting, held) and _lowered_by_another(setting, found, held):
        if wanted is not None and wanted >= found:
            return LimitUpdate(None, held)
        held = None

    original = held.original if held else found
    if wanted is None or (original_binds and wanted >= as_bound(original)):
        return LimitUpdate(None if found == original else original, None)
    if held is None:
        return LimitUpdate(wanted, LimitRecord(original, (wanted,), boot_id))
    if wanted in held.written and reads_as(setting, found, wanted):
        return LimitUpdate(None, held)
    if wanted not in held.written:
        in_device = (value for value in held.written if reads_as(setting, found, value))
        held = replace(held, written=(*in_device, wanted))
    return LimitUpdate(wanted, held)


def in_this_boot(
    setting: ObservedSetting, held: LimitRecord | None, boot_id: str
) -> LimitRecord | None:
    """The record, unless a reboot has reset the limit. What the node set then is the original."""
    if held is None or same_boot(held.boot_id, boot_id):
        return held
    survived = setting.value in held.written if setting.shared else is_ours(setting, held)
    return replace(held, boot_id=boot_id) if survived else None


def is_ours(setting: ObservedSetting, held: LimitRecord | None) -> bool:
    """Whether the setting holds a value that the agent wrote."""
    if held is None or (found := setting.value) is None:
        return False
    return any(reads_as(setting, found, value) for value in held.written)


def reads_as(setting: ObservedSetting, found: int, written: int) -> bool:
    """Whether a device that was given `written` may read `found`."""
    if setting.shared:
        return found <= written
    return found == written or (found != 0 and written - setting.slack <= found < written)


def same_boot(one: str, other: str) -> bool:
    """Whether two boot ids agree. An unknown one does, since keeping the originals is safer."""
    return one == other or not (one and other)


def _lowered_by_another(setting: ObservedSetting, found: int, held: LimitRecord) -> bool:
    """Whether someone else set a limit under all of ours, and no driver reload explains it."""
    below_ours = as_bound(found) < min(held.written, default=0)
    return below_ours and found != setting.default


def as_bound(value: int) -> float:
    """The value as a bound to compare with others, in which 0 is the highest."""
    return value or math.inf
