"""The one path by which a limit on the host is written: journal, write, read back."""

import logging
import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

from joulie.agent.journal import Journal, SavedSetting
from joulie.agent.other_writers import OtherWriters
from joulie.agent.worker import DriverWorker
from joulie.api.units import Seconds, Watts
from joulie.devices.faults import Blocked, DeviceError, combined, unreachable
from joulie.devices.model import MICRO, IntSetting, PowerLimit
from joulie.nodecontrol.limit_updates import (
    LimitRecord,
    LimitUpdate,
    in_this_boot,
    plan_update,
    reads_as,
    same_boot,
)

log = logging.getLogger(__name__)

_SETTLE_POLLS = 10
_SETTLE_SECONDS = 0.02


class LimitWriter:
    """Writes limits and gives them back, for the journal entries under one prefix."""

    def __init__(
        self,
        prefix: str,
        journal: Journal,
        worker: DriverWorker,
        boot_id: str,
        clock: Callable[[], Seconds] = time.monotonic,
    ) -> None:
        self.in_force: dict[str, int] = {}  # the last value read from each setting
        self._prefix = prefix
        self._journal = journal
        self._worker = worker
        self._boot_id = boot_id
        self._others = OtherWriters(clock)
        # A setting's own `value` is that of its discovery, which a write has outdated.
        self._rewritten: WeakKeyDictionary[IntSetting, int] = WeakKeyDictionary()
        self._clamped: set[str] = set()  # the limits whose switch was written after their value

    @property
    def journalled(self) -> set[str]:
        """The keys of the settings that have been changed and not yet given back."""
        return set(self._journal.entries(self._prefix))

    @property
    def contended(self) -> set[str]:
        """The keys of the settings that no budget may count on, since another tool sets them."""
        return self._others.contended

    @property
    def warnings(self) -> list[str]:
        """A warning for NodeHardware if any limit is being left to another tool."""
        conflicts = [*self._others.conflicts.values()]
        return [str(combined(conflicts))] if conflicts else []

    def original(self, setting: IntSetting) -> int | None:
        """The value that a setting had before the agent first wrote it."""
        held = _record_in(self._journal.entries(setting.key).get(setting.key))
        held = in_this_boot(setting, held, self._boot_id)
        return held.original if held else self._rewritten.get(setting, setting.value)

    def found_watts(self, limit: PowerLimit) -> Watts | None:
        """A device's original power limit, or `None` if it had none or is unreadable."""
        return (self.original(limit.setting) or 0) / MICRO or None

    async def apply_limits(
        self, limits: Sequence[PowerLimit], wanted: Mapping[str, int]
    ) -> dict[str, DeviceError]:
        """Do as `apply` for power limits, and keep each one's switch on while it is wanted."""
        switched = [(limit.setting.key, limit.switch) for limit in limits if limit.switch]
        were_off = {key for key, switch in switched if self.original(switch) == 0}
        # Off before its limit goes back, and on only after that is set.
        faults = await self.apply([switch for key, switch in switched if key not in wanted], {})
        # A limit of 0 with its switch stuck on would all but stop the CPU.
        entries = self._journal.entries(self._prefix)
        zero = {key for key, entry in entries.items() if entry.original == "0"}
        unsafe = zero & {key for key, switch in switched if switch.key in faults}
        faults |= await self.apply(
            [x.setting for x in limits if x.setting.key not in unsafe], wanted, were_off
        )
        due = [(key, switch) for key, switch in switched if key in wanted and key not in faults]
        failed = await self.apply([switch for _, switch in due], {s.key: 1 for _, s in due})
        faults |= {key: failed[switch.key] for key, switch in due if switch.key in failed}
        held = wanted.keys() - faults.keys()
        return faults | await self._clamp([x for x in limits if x.setting.key in held])

    async def apply(
        self,
        settings: Sequence[IntSetting],
        wanted: Mapping[str, int],
        were_off: Collection[str] = (),
    ) -> dict[str, DeviceError]:
        """Set each setting to its wanted value, or give it back without one; return failures.

        No setting goes above its original, except those that `were_off` and so did not bind.
        """
        updates, faults = self._plan(settings, wanted, were_off)
        faults |= await self._journal_ahead(updates)
        writes = {
            setting: update.write
            for setting, update in updates.items()
            if update.write is not None and setting.key not in faults
        }
        self._clamped -= {setting.key for setting in writes}
        outcomes = await self._write(writes)
        for setting, value in writes.items():
            if fault := self._verify(setting, value, outcomes[setting.key]):
                faults[setting.key] = fault
        done = {setting: update for setting, update in updates.items() if setting.key not in faults}
        self._update_journal(done)
        return faults | self._others.reset_faults(done)

    def notes(self, wanted: Mapping[str, int]) -> list[str]:
        """Notes for the status on limits that stand a watt or more below what was wanted."""
        lower = [key for key, value in wanted.items() if self.in_force[key] <= value - MICRO]
        kept = self._others.kept
        notes = [kept.get(key, "a limit that was already lower is kept") for key in lower]
        return list(dict.fromkeys(notes))

    def absent(self, settings: Sequence[IntSetting]) -> list[DeviceError]:
        """Return a fault for each entry whose device is gone; drop those of an earlier boot."""
        entries = self._journal.entries(self._prefix)
        missing = entries.keys() - {setting.key for setting in settings}
        over = {key for key in missing if not same_boot(entries[key].boot_id, self._boot_id)}
        self._journal.forget(over)
        self._others.note_away(missing)
        return [unreachable(key) for key in sorted(missing - over)]

    def _plan(
        self, settings: Sequence[IntSetting], wanted: Mapping[str, int], were_off: Collection[str]
    ) -> tuple[dict[IntSetting, LimitUpdate], dict[str, DeviceError]]:
        entries = self._journal.entries(self._prefix)
        faults: dict[str, DeviceError] = {}
        updates: dict[IntSetting, LimitUpdate] = {}
        for setting in settings:
            key = setting.key
            held, value = _record_in(entries.get(key)), wanted.get(key)
            update = plan_update(
                setting, held, value, self._boot_id, original_binds=key not in were_off
            )
            update = self._others.review(setting, held, value, update)
            unreadable = setting.value is None and (key in wanted or update.record)
            if setting.fault and (unreadable or (update.record and update.write is not None)):
                faults[key] = setting.fault
            elif conflict := self._others.conflicts.get(key):
                faults[key] = conflict
            else:
                updates[setting] = update
            if setting.value is not None:
                self.in_force[key] = setting.value
        return updates, faults

    async def _journal_ahead(
        self, updates: Mapping[IntSetting, LimitUpdate]
    ) -> dict[str, DeviceError]:
        """Journal what is about to be written, and return a fault for each that must not be."""
        ahead = {
            setting.key: _entry_of(update.record)
            for setting, update in updates.items()
            if update.record and update.write is not None
        }
        try:
            await self._journal.record(ahead)
        except DeviceError as exc:
            stored = {
                k: entry for k, entry in ahead.items() if self._journal.has_original(k, entry)
            }
            await self._journal.record(stored)
            # Not `Blocked`: no other way of capping would get past this either.
            return {key: DeviceError(exc.cause, exc.remedy) for key in ahead if key not in stored}
        return {}

    async def _clamp(self, limits: Sequence[PowerLimit]) -> dict[str, DeviceError]:
        """Write 1 to the switch of each limit below the TDP, even if it reads 1 already.

        Only that write sets RAPL's clamp bit, without which the CPU stays at the P-state that the
        OS asks for. sysfs does not show the bit, so it can be neither journalled nor put back.
        """
        due = {
            limit.setting.key: limit.switch
            for limit in limits
            if limit.switch
            and limit.setting.key not in self._clamped
            and self.in_force[limit.setting.key] < (limit.most or math.inf) * MICRO
        }
        outcomes = await self._write(dict.fromkeys(due.values(), 1))
        faults = {
            key: fault
            for key, switch in due.items()
            if (fault := self._verify(switch, 1, outcomes[switch.key]))
        }
        self._clamped |= due.keys() - faults.keys()
        return faults

    async def _write(self, writes: Mapping[IntSetting, int]) -> dict[str, int | DeviceError]:
        if not writes:
            return {}
        try:
            return await self._worker.call(partial(_write_and_read_back, writes))
        except DeviceError as exc:
            return {setting.key: exc for setting in writes}

    def _verify(
        self, setting: IntSetting, written: int, found: int | DeviceError
    ) -> DeviceError | None:
        if isinstance(found, DeviceError):
            return type(found)(f"{setting.label}: {found.cause}", found.remedy, found.code)
        self.in_force[setting.key] = self._rewritten[setting] = found
        self._others.note_read_back(setting, found)
        if reads_as(setting, found, written):
            routine = setting.shared or found == setting.value or self._others.was_reset(setting)
            level = logging.DEBUG if routine else logging.INFO
            log.log(level, "%s is now %s", setting.label, setting.show(found))
            return None
        # What the device made of our write must not later pass for the administrator's doing.
        entry = self._journal.entries(setting.key).get(setting.key)
        if entry and found != setting.value and str(found) not in entry.written:
            self._journal.amend({setting.key: replace(entry, written=(*entry.written, str(found)))})
        label, show = setting.label, setting.show
        cause = f"{label} reads back {show(found)} after a write of {show(written)}"
        if setting.unit:
            return DeviceError(cause, "the hardware does not take that value")
        return Blocked(cause, "the firmware does not allow it")

    def _update_journal(self, done: Mapping[IntSetting, LimitUpdate]) -> None:
        held = {
            setting.key: update.record
            if update.write is None
            else replace(update.record, written=(update.write,))
            for setting, update in done.items()
            if update.record
        }
        self._journal.amend({key: _entry_of(record) for key, record in held.items()})
        self._journal.forget(setting.key for setting in done if setting.key not in held)


def _write_and_read_back(writes: Mapping[IntSetting, int]) -> dict[str, int | DeviceError]:
    """Write all values and only then read them back, so that the devices settle together."""
    outcomes: dict[str, int | DeviceError] = {}
    for setting, value in writes.items():
        try:
            setting.write(value)
        except DeviceError as exc:
            outcomes[setting.key] = exc
    unsettled = [setting for setting in writes if setting.key not in outcomes]
    for _ in range(_SETTLE_POLLS):
        outcomes |= {setting.key: _read_back(setting) for setting in unsettled}
        unsettled = [k for k in unsettled if k.shared and outcomes[k.key] != writes[k]]
        if not unsettled:
            break
        time.sleep(_SETTLE_SECONDS)
    return outcomes


def _read_back(setting: IntSetting) -> int | DeviceError:
    try:
        return setting.read()
    except DeviceError as exc:
        return exc


def _record_in(entry: SavedSetting | None) -> LimitRecord | None:
    if entry is None:
        return None
    values = (entry.original, *entry.written)
    if not all(value.isascii() and value.isdigit() and len(value) <= 20 for value in values):
        log.warning("dropping a journal entry that holds no number: %r", values)
        return None
    return LimitRecord(int(entry.original), tuple(map(int, entry.written)), entry.boot_id)


def _entry_of(record: LimitRecord) -> SavedSetting:
    return SavedSetting(str(record.original), tuple(map(str, record.written)), record.boot_id)
