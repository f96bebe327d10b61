"""The one path by which a limit on the host is written: journal, write, read back."""

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from joulie.agent.journal import Entry, Journal
from joulie.agent.worker import Worker
from joulie.devices.faults import Blocked, DeviceError
from joulie.devices.parts import Knob, PowerLimit
from joulie.nodecontrol.holding import Hold, Move, decide, reads_as, same_boot

log = logging.getLogger(__name__)

_SETTLE_POLLS = 10
_SETTLE_SECONDS = 0.02


class Holder:
    """Looks after the journal entries under one prefix."""

    def __init__(self, prefix: str, journal: Journal, worker: Worker, boot_id: str) -> None:
        self.in_force: dict[str, int] = {}  # the last value read from each knob
        self._prefix = prefix
        self._journal = journal
        self._worker = worker
        self._boot_id = boot_id
        self._undone: Counter[str] = Counter()
        self._last_written: dict[str, int] = {}

    @property
    def held(self) -> set[str]:
        return set(self._journal.entries(self._prefix))

    def original(self, knob: Knob) -> int | None:
        """What the knob was before any write of ours."""
        held = _hold_in(self._journal.entries(knob.key).get(knob.key))
        return held.original if held and same_boot(held.boot_id, self._boot_id) else knob.value

    async def hold_limits(
        self, limits: Sequence[PowerLimit], wanted: Mapping[str, int]
    ) -> dict[str, DeviceError]:
        """As `hold`, with each limit's switch on for as long as the limit is wanted."""
        switched = [(limit.knob.key, limit.switch) for limit in limits if limit.switch]
        # Off before its limit goes back, and on only after that is set.
        faults = await self.hold([switch for key, switch in switched if key not in wanted], {})
        # A limit of 0 with its switch stuck on would all but stop the CPU.
        entries = self._journal.entries(self._prefix)
        zero = {key for key, entry in entries.items() if entry.original == "0"}
        unsafe = zero & {key for key, switch in switched if switch.key in faults}
        faults |= await self.hold([x.knob for x in limits if x.knob.key not in unsafe], wanted)
        due = [(key, switch) for key, switch in switched if key in wanted and key not in faults]
        failed = await self.hold([switch for _, switch in due], {s.key: 1 for _, s in due})
        return faults | {key: failed[switch.key] for key, switch in due if switch.key in failed}

    async def hold(
        self, knobs: Sequence[Knob], wanted: Mapping[str, int]
    ) -> dict[str, DeviceError]:
        """Bring each knob to its wanted value, or without one give it back. Gives the failures."""
        entries = self._journal.entries(self._prefix)
        faults: dict[str, DeviceError] = {}
        moves: dict[Knob, Move] = {}
        for knob in knobs:
            held = _hold_in(entries.get(knob.key))
            move = decide(knob, held, wanted.get(knob.key), self._boot_id)
            unreadable = knob.value is None and (knob.key in wanted or move.hold)
            if knob.fault and (unreadable or (move.hold and move.write is not None)):
                faults[knob.key] = knob.fault
            else:
                moves[knob] = move
            if knob.value is not None:
                self.in_force[knob.key] = knob.value

        writes = {knob: move.write for knob, move in moves.items() if move.write is not None}
        ahead = {knob.key: _entry_of(hold) for knob in writes if (hold := moves[knob].hold)}
        try:
            await self._journal.record(ahead)
        except DeviceError as exc:
            # Not `Blocked`: no other way of capping would get past this either.
            faults |= dict.fromkeys(ahead, DeviceError(exc.cause, exc.remedy))
            writes = {knob: value for knob, value in writes.items() if knob.key not in ahead}
        outcomes = await self._write(writes)
        for knob, value in writes.items():
            if fault := self._judge(knob, value, outcomes[knob.key]):
                faults[knob.key] = fault
        done = {knob: move for knob, move in moves.items() if knob.key not in faults}
        self._settle(done)
        return faults | self._undone_faults(done)

    def absent(self, knobs: Sequence[Knob]) -> list[DeviceError]:
        """A fault for each entry whose device is not there. Those of an earlier boot just go."""
        entries = self._journal.entries(self._prefix)
        missing = entries.keys() - {knob.key for knob in knobs}
        over = {key for key in missing if not same_boot(entries[key].boot_id, self._boot_id)}
        self._journal.forget(over)
        remedy = "it is given back when it returns, and a reboot resets it"
        return [DeviceError(f"{key} cannot be reached", remedy) for key in sorted(missing - over)]

    async def _write(self, writes: Mapping[Knob, int]) -> dict[str, int | DeviceError]:
        if not writes:
            return {}
        try:
            return await self._worker.call(partial(_write_and_read_back, writes))
        except DeviceError as exc:
            return {knob.key: exc for knob in writes}

    def _judge(self, knob: Knob, written: int, found: int | DeviceError) -> DeviceError | None:
        if isinstance(found, DeviceError):
            return type(found)(f"{knob.label}: {found.cause}", found.remedy, found.code)
        self.in_force[knob.key] = found
        if reads_as(knob, found, written):
            level = logging.DEBUG if knob.shared or self._undone[knob.key] else logging.INFO
            log.log(level, "%s is now %s", knob.label, knob.show(found))
            return None
        # What the device made of our write must not later pass for the administrator's doing.
        entry = self._journal.entries(knob.key).get(knob.key)
        if entry and found != knob.value and str(found) not in entry.written:
            self._journal.amend({knob.key: replace(entry, written=(*entry.written, str(found)))})
        cause = f"{knob.label} reads back {knob.show(found)} after a write of {knob.show(written)}"
        if knob.unit:
            return DeviceError(cause, "the hardware does not take that value")
        return Blocked(cause, "the firmware does not allow it")

    def _settle(self, done: Mapping[Knob, Move]) -> None:
        held = {
            knob.key: move.hold if move.write is None else replace(move.hold, written=(move.write,))
            for knob, move in done.items()
            if move.hold
        }
        self._journal.amend({key: _entry_of(hold) for key, hold in held.items()})
        self._journal.forget(knob.key for knob in done if knob.key not in held)

    def _undone_faults(self, done: Mapping[Knob, Move]) -> dict[str, DeviceError]:
        faults: dict[str, DeviceError] = {}
        for knob, move in done.items():
            again = move.write is not None and self._last_written.get(knob.key) == move.write
            self._undone[knob.key] = self._undone[knob.key] + 1 if again and move.hold else 0
            if move.hold is None:
                self._last_written.pop(knob.key, None)
            elif move.write is not None:
                self._last_written[knob.key] = move.write
            # A limit undone once may be a driver reload. Any more, and it is not in force.
            if self._undone[knob.key] > bool(knob.unit):
                faults[knob.key] = Blocked(
                    f"{knob.label} is undone after every write",
                    "look for a firmware lock, another tool, or a GPU without persistence mode",
                )
        return faults


def _write_and_read_back(writes: Mapping[Knob, int]) -> dict[str, int | DeviceError]:
    """All writes come first, so that the devices settle together."""
    outcomes: dict[str, int | DeviceError] = {}
    for knob, value in writes.items():
        try:
            knob.write(value)
        except DeviceError as exc:
            outcomes[knob.key] = exc
    unsettled = [knob for knob in writes if knob.key not in outcomes]
    for _ in range(_SETTLE_POLLS):
        outcomes |= {knob.key: _read_back(knob) for knob in unsettled}
        unsettled = [k for k in unsettled if k.shared and outcomes[k.key] != writes[k]]
        if not unsettled:
            break
        time.sleep(_SETTLE_SECONDS)
    return outcomes


def _read_back(knob: Knob) -> int | DeviceError:
    try:
        return knob.read()
    except DeviceError as exc:
        return exc


def _hold_in(entry: Entry | None) -> Hold | None:
    if entry is None:
        return None
    values = (entry.original, *entry.written)
    if not all(value.isascii() and value.isdigit() and len(value) <= 20 for value in values):
        log.warning("dropping a journal entry that holds no number: %r", values)
        return None
    return Hold(int(entry.original), tuple(map(int, entry.written)), entry.boot_id)


def _entry_of(hold: Hold) -> Entry:
    return Entry(str(hold.original), tuple(map(str, hold.written)), hold.boot_id)
