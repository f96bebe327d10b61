"""What the agent has changed, and what it found there first.

The journal is kept twice, in a file on the node and in NodeHardware, so that it survives the loss
of either. A device may first be written once both hold its original. From then on it may be moved
whatever happens to the copies, so that a full disk never pins a limit. Taking an entry out needs no
care either: a leftover one gives back a setting that is already back.

Keys are paths such as `cpu/limit/rapl/package-0`; each control owns a prefix. Values are text.
"""

import fcntl
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import msgspec

from joulie.api.errors import JoulieError
from joulie.api.hardware import Ceiling, JournalEntry, JournalRecord
from joulie.devices.faults import Blocked, DeviceError
from joulie.nodecontrol.limit_updates import same_boot

log = logging.getLogger(__name__)

VERSION = 1
_LONGEST_FILE = 4 * 2**20
_LONGEST_STEM = 200


@dataclass(frozen=True)
class SavedSetting:
    """A changed setting's original value, the values written since, and the boot's id."""

    original: str
    written: tuple[str, ...] = ()
    boot_id: str = ""


class JournalFile:
    """The journal's copy on the node. It is replaced whole, so a kill leaves the old or the new.

    It is not synced to disk: a power cut resets the hardware too, and NodeHardware remains.
    """

    def __init__(self, directory: Path, node: str) -> None:
        self.path = directory / f"{node[:_LONGEST_STEM]}.json"
        self._draft = self.path.with_suffix(".new")
        self._stale_marker = self.path.with_suffix(".stale")  # empty, so that it fits a full disk
        self._lock: IO[bytes] | None = None

    def claim(self) -> bool:
        """Lock the journal until this process exits. Returns false while another agent holds it."""
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = self._lock or self.path.with_suffix(".lock").open("ab")
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError as exc:
            log.warning("cannot lock the journal %s: %s", self.path, exc.strerror)
        return True

    def load(self) -> JournalRecord | None:
        """Read the file, or return `None` if it is absent or unreadable."""
        try:
            return msgspec.json.decode(self._content(), type=JournalRecord)
        except FileNotFoundError:
            return None
        except (OSError, msgspec.DecodeError, UnicodeError, RecursionError) as exc:
            log.warning("%s is unreadable, so NodeHardware's copy counts: %s", self.path, exc)
            return None

    def save(self, record: JournalRecord) -> None:
        """Write the record if the file differs, which also brings back a deleted file."""
        content = msgspec.json.encode(record)
        try:
            if self.path.is_file() and self._content() == content:
                return
            self._write_draft(content)
            self._draft.replace(self.path)
            self._stale_marker.unlink(missing_ok=True)
        except OSError as exc:
            with suppress(OSError):
                self._stale_marker.touch()
            raise Blocked(
                f"cannot write the journal {self.path}: {exc.strerror}",
                "make room in STATE_DIR, or set it to a writable directory of the host",
            ) from exc

    def may_be_stale(self) -> bool:
        """Whether an earlier run may have failed to save: it left a marker, or writes fail now."""
        try:
            self._write_draft(b"\n")
            self._draft.unlink()
            return self._stale_marker.exists()
        except OSError:
            return True

    def _write_draft(self, content: bytes) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._draft.write_bytes(content)

    def _content(self) -> bytes:
        with self.path.open("rb") as file:
            return file.read(_LONGEST_FILE)


class Journal:
    """The original value of every setting that the agent has changed on one node.

    It also keeps what must outlast a restart: the ceiling in force, and which twin was managed.
    """

    def __init__(
        self, keeper: str, file: JournalFile | None, publish: Callable[[], Awaitable[None]]
    ) -> None:
        """`keeper` names the agent that owns the entries, and a pool has no `file`.

        `publish` puts `snapshot` in NodeHardware, or raises `DeviceError`.
        """
        self._keeper = keeper
        self._file = file
        self._publish = publish
        self._entries: dict[str, SavedSetting] = {}
        self._in_both: dict[str, SavedSetting] = {}
        self._on_file: dict[str, SavedSetting] = {}
        self._stale = False
        self._managed_twin = ""
        self._ceiling: Ceiling | None = None
        self._revision = 0
        self._save_failed = False
        self.recover(file.load() if file else None)
        self._on_file = dict(self._entries)

    def recover(self, record: JournalRecord | None) -> None:
        """Take over a stored copy if it is later than what is known."""
        if record and record.version > VERSION:
            raise JoulieError(
                f"the journal has version {record.version}, from a newer agent; "
                "run that agent, and `joulie release`, before going back to this one"
            )
        if record and record.keeper == self._keeper and record.revision > self._revision:
            self._revision, self._managed_twin = record.revision, record.managed_twin
            self._ceiling = record.ceiling
            self._in_both = {}
            self._entries = {
                key: SavedSetting(entry.original, entry.written, entry.boot_id)
                for entry in record.entries
                for key in entry.keys
            }
            if self._file and (self._entries or self._on_file):
                self._stale = self._stale or self._file.may_be_stale()
            if self._stale:
                # The last run may have written values that no copy lists, to any device on file.
                entries = self._on_file | self._entries
                self._entries = {key: replace(e, written=()) for key, e in entries.items()}

    def entries(self, prefix: str = "") -> dict[str, SavedSetting]:
        """The entries whose keys start with the prefix."""
        return {key: entry for key, entry in self._entries.items() if key.startswith(prefix)}

    def snapshot(self) -> JournalRecord:
        """The journal in its stored form, with equal entries grouped."""
        alike: dict[SavedSetting, list[str]] = defaultdict(list)
        for key, entry in self._entries.items():
            alike[entry].append(key)
        entries = tuple(
            JournalEntry(tuple(keys), entry.original, entry.written, entry.boot_id)
            for entry, keys in alike.items()
        )
        return JournalRecord(
            VERSION, self._revision, self._keeper, self._managed_twin, entries, self._ceiling
        )

    def has_original(self, key: str, entry: SavedSetting) -> bool:
        """Whether the entry's original is stored. A file that cannot be saved keeps old ones."""
        return any(
            stored and (stored.original, stored.boot_id) == (entry.original, entry.boot_id)
            for stored in (self._entries.get(key), self._on_file.get(key))
        )

    async def record(self, entries: Mapping[str, SavedSetting]) -> None:
        """Store entries in both copies before a write. If this raises, do not write.

        It never raises if the original of every entry is stored already.
        """
        if all(self._in_both.get(key) == entry for key, entry in entries.items()):
            return
        if all(self.has_original(key, entry) for key, entry in entries.items()):
            await self._record_if_possible(entries)
            return
        before = {key: self._entries.get(key) for key in entries}
        self._change(entries)
        try:
            self._save_file()
            await self._publish()
        except DeviceError:
            self._change(before)
            self.save()
            raise
        self._in_both.update(entries)

    def amend(self, entries: Mapping[str, SavedSetting]) -> None:
        """Note what a write came to. NodeHardware follows with the next report."""
        if self._change(entries):
            self._in_both.update({key: e for key, e in entries.items() if key in self._in_both})
            self.save()

    def forget(self, keys: Iterable[str]) -> None:
        """Drop the entries of settings that read back as they were found."""
        if self._change(dict.fromkeys(keys)):
            self.save()

    @property
    def managed_twin(self) -> str:
        """The uid of the twin under which the node last had the managed label."""
        return self._managed_twin

    def note_managed_twin(self, uid: str) -> None:
        """Remember that the node has the managed label under this twin."""
        if uid != self._managed_twin:
            self._managed_twin = uid
            self._revision += 1
            self.save()

    @property
    def ceiling(self) -> Ceiling | None:
        """The budgets' ceiling, which holds even while the API server is away."""
        return self._ceiling

    def may_trail_hardware(self, boot_id: str) -> bool:
        """Whether the devices may hold a later ceiling of this boot, which the file never got."""
        return self._stale and any(same_boot(e.boot_id, boot_id) for e in self._on_file.values())

    def note_ceiling(self, ceiling: Ceiling | None) -> None:
        """Remember the ceiling in force, or that there is none."""
        if ceiling != self._ceiling:
            self._ceiling = ceiling
            self._revision += 1
            self.save()

    def save(self) -> None:
        """Bring the file up to date, as far as that is possible."""
        if not (self._file and self._revision):
            return
        try:
            self._save_file()
        except DeviceError as exc:
            if not self._save_failed:
                log.warning("%s", exc)
            self._save_failed = True
        else:
            self._save_failed = False

    def _save_file(self) -> None:
        if self._file:
            self._file.save(self.snapshot())
            self._on_file = dict(self._entries)

    async def _record_if_possible(self, entries: Mapping[str, SavedSetting]) -> None:
        self._change(entries)
        self.save()
        for key in entries:
            self._in_both.pop(key, None)
        with suppress(DeviceError):
            await self._publish()
            if not self._save_failed:
                self._in_both.update(entries)

    def _change(self, entries: Mapping[str, SavedSetting | None]) -> bool:
        changed = {key: entry for key, entry in entries.items() if self._entries.get(key) != entry}
        for key, entry in changed.items():
            if entry is None:
                del self._entries[key]
                self._in_both.pop(key, None)
            else:
                self._entries[key] = entry
        self._revision += bool(changed)
        return bool(changed)
