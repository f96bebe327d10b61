"""The one path by which a limit on the host is written: journal, write, read back."""

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from joulie.agent.journal import Journal, SavedSetting
from joulie.agent.worker import DriverWorker
from joulie.devices.faults import Blocked, DeviceError, unreachable
from joulie.devices.model import MICRO, IntSetting, PowerLimit
from joulie.nodecontrol.limit_updates import (
    LimitRecord,
    LimitUpdate,
    plan_update,
    reads_as,
    same_boot,
)

log = logging.getLogger(__name__)

_SETTLE_POLLS = 10
_SETTLE_SECONDS = 0.02


class LimitWriter:
    """Writes limits and gives them back, for the journal entries under one prefix."""

    def __init__(self, prefix: str, journal: Journal, worker: DriverWorker, boot_id: str) -> None:
        self.in_force: dict[str, int] = {}  # the last value read from each setting
        self._prefix = prefix
        self._journal = journal
        self._worker = worker
        self._boot_id = boot_id
        self._undone: Counter[str] = Counter()
        self._last_written: dict[str, int] = {}

    @property
    def journalled(self) -> set[str]:
        """The keys of the settings that have been changed and not yet given back."""
        return set(self._journal.entries(self._prefix))

    def original(self, setting: IntSetting) -> int | None:
        """The value that a setting had before the agent first wrote it."""
        held = _record_in(self._journal.entries(setting.key).get(setting.key))
        return held.original if held and same_boot(held.boot_id, self._boot_id) else setting.value

    async def apply_limits(
        self, limits: Sequence[PowerLimit], wanted: Mapping[str, int]
    ) -> dict[str, DeviceError]:
        """Do as `apply` for power limits, and keep each one's switch on while it is wanted."""
        switched = [(limit.setting.key, limit.switch) for limit in limits if limit.switch]
        # Off before its limit goes back, and on only after that is set.
        faults = await self.apply([switch for key, switch in switched if key not in wanted], {})
        # A limit of 0 with its switch stuck on would all but stop the CPU.
        entries = self._journal.entries(self._prefix)
        zero = {key for key, entry in entries.items() if entry.original == "0"}
        unsafe = zero & {key for key, switch in switched if switch.key in faults}
        faults |= await self.apply(
            [x.setting for x in limits if x.setting.key not in unsafe], wanted
        )
        due = [(key, switch) for key, switch in switched if key in wanted and key not in faults]
        failed = await self.apply([switch for _, switch in due], {s.key: 1 for _, s in due})
        return faults | {key: failed[switch.key] for key, switch in due if switch.key in failed}

    async def apply(
        self, settings: Sequence[IntSetting], wanted: Mapping[str, int]
    ) -> dict[str, DeviceError]:
        """Set each setting to its wanted value, or give it back without one; return failures."""
        entries = self._journal.entries(self._prefix)
        faults: dict[str, DeviceError] = {}
        updates: dict[IntSetting, LimitUpdate] = {}
        for setting in settings:
            held = _record_in(entries.get(setting.key))
            update = plan_update(setting, held, wanted.get(setting.key), self._boot_id)
            unreadable = setting.value is None and (setting.key in wanted or update.record)
            if setting.fault and (unreadable or (update.record and update.write is not None)):
                faults[setting.key] = setting.fault
            else:
                updates[setting] = update
            if setting.value is not None:
                self.in_force[setting.key] = setting.value

        writes = {
            setting: update.write for setting, update in updates.items() if update.write is not None
        }
        ahead = {
            setting.key: _entry_of(record)
            for setting in writes
            if (record := updates[setting].record)
        }
        try:
            await self._journal.record(ahead)
        except DeviceError as exc:
            # Not `Blocked`: no other way of capping would get past this either.
            faults |= dict.fromkeys(ahead, DeviceError(exc.cause, exc.remedy))
            writes = {
                setting: value for setting, value in writes.items() if setting.key not in ahead
            }
        outcomes = await self._write(writes)
        for setting, value in writes.items():
            if fault := self._verify(setting, value, outcomes[setting.key]):
                faults[setting.key] = fault
        done = {setting: update for setting, update in updates.items() if setting.key not in faults}
        self._update_journal(done)
        return faults | self._undone_faults(done)

    def notes(self, wanted: Mapping[str, int]) -> list[str]:
        """A note for the status if any limit stands a watt or more below what was wanted."""
        lower = any(self.in_force[key] <= value - MICRO for key, value in wanted.items())
        return ["a limit that was already lower is kept"] if lower else []

    def absent(self, settings: Sequence[IntSetting]) -> list[DeviceError]:
        """Return a fault for each entry whose device is gone; drop those of an earlier boot."""
        entries = self._journal.entries(self._prefix)
        missing = entries.keys() - {setting.key for setting in settings}
        over = {key for key in missing if not same_boot(entries[key].boot_id, self._boot_id)}
        self._journal.forget(over)
        return [unreachable(key) for key in sorted(missing - over)]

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
        self.in_force[setting.key] = found
        if reads_as(setting, found, written):
            level = logging.DEBUG if setting.shared or self._undone[setting.key] else logging.INFO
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

    def _undone_faults(self, done: Mapping[IntSetting, LimitUpdate]) -> dict[str, DeviceError]:
        faults: dict[str, DeviceError] = {}
        for setting, update in done.items():
            again = update.write is not None and self._last_written.get(setting.key) == update.write
            self._undone[setting.key] = (
                self._undone[setting.key] + 1 if again and update.record else 0
            )
            if update.record is None:
                self._last_written.pop(setting.key, None)
            elif update.write is not None:
                self._last_written[setting.key] = update.write
            # A limit undone once may be a driver reload. Any more, and it is not in force.
            if self._undone[setting.key] > bool(setting.unit):
                faults[setting.key] = Blocked(
                    f"{setting.label} is undone after every write",
                    "look for a firmware lock, another tool, or a GPU without persistence mode",
                )
        return faults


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
