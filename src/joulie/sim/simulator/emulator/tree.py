"""Keeps a node's files while it runs: processes what others write, and publishes the readings.

A plain file takes any write. The result therefore comes at the next tick, which leaves the file
holding what a read of the kernel's file would give.
"""

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from joulie.api.units import Seconds
from joulie.sim.simulator.emulator import disk
from joulie.sim.simulator.emulator.layout import (
    READ_ONLY,
    SCRATCH,
    WRITABLE,
    HwComponent,
    TreeLayout,
    WritableAttribute,
    WriteRejected,
    as_content,
)
from joulie.sim.simulator.emulator.watcher import ChangedFiles

# A file is empty between a writer's truncation and its write.
_EMPTY_GRACE_S = 2.0
_HOST = HwComponent("host", "")


class WriteResult(NamedTuple):
    """What came of a write to one file: the text written, and the text that it reads now."""

    event: str  # cap.applied, setting.applied, cap.reset or write.rejected
    component: HwComponent
    path: str
    outcome: str
    written: str
    effective: str


class FileTree:
    """The files of one node on disk, kept in step with their layout."""

    def __init__(self, root: Path, layout: TreeLayout) -> None:
        self.root = str(root)
        self._layout = layout
        self._on_disk: dict[str, str] = {}  # of the writable files
        self._empty_since: dict[str, Seconds] = {}
        self._hidden: tuple[str, ...] = ()
        self._spares: dict[str, str] = {}

    @property
    def live_directories(self) -> set[str]:
        """The directories to watch: those with a file, except the CPUs' many `topology` ones."""
        layout = self._layout
        found = map(posixpath.dirname, layout.fixed | layout.writable | layout.readings)
        return {directory for directory in found if not directory.endswith("/topology")}

    def assume_as_built(self) -> None:
        """Record that the files of a new tree hold their defaults, without reading them."""
        self._on_disk = {
            path: str(attribute.show()) for path, attribute in self._layout.writable.items()
        }

    def overwrite(self) -> None:
        """Put the layout's first values in place of whatever the files hold."""
        layout = self._layout
        self._on_disk = dict.fromkeys(layout.writable, "")
        self.rewrite_stale()
        for path, text in layout.readings.items():
            self._replace(path, text, layout.modes.get(path, READ_ONLY))

    def resume(self) -> None:
        """Take up the settings and readings that the files hold, and mend the fixed ones."""
        layout = self._layout
        for path in layout.readings:
            layout.readings[path] = self._read(path) or ""
        for path, attribute in layout.writable.items():
            text = self._on_disk[path] = self._read(path) or ""
            if text and text != str(attribute.show()):
                with suppress(WriteRejected):
                    (attribute.resume or attribute.write)(text)
        self.rewrite_stale()
        list(self._restore_fixed())

    def process_writes(self, changes: ChangedFiles, now: Seconds) -> tuple[list[WriteResult], bool]:
        """Apply or undo each change. Return the results, and whether a setting may have changed."""
        layout, results, touched = self._layout, [], False
        if changes is None:
            changes = dict.fromkeys(layout.writable, False)
        for path, written in (dict.fromkeys(self._empty_since, False) | changes).items():
            if path.startswith(self._hidden):
                continue
            if attribute := layout.writable.get(path):
                text = self._read(path)
                if written or text != self._on_disk[path]:
                    touched = True
                    results += self._process_write(path, attribute, text, now)
            elif written and path in layout.readings:
                results += self._restore(path, layout.readings[path])
        if any(path in layout.fixed for path in changes):
            results += self._restore_fixed()  # all of them, as they share inodes
        if touched:
            self.rewrite_stale()
        return results, touched

    def rewrite_stale(self) -> None:
        """Rewrite each writable file that does not hold what it should show."""
        for path, attribute in self._layout.writable.items():
            text = str(attribute.show())
            if text != self._on_disk[path] and not (
                path in self._empty_since or path.startswith(self._hidden)
            ):
                self._replace(path, text, WRITABLE)
                self._on_disk[path] = text

    def publish(self, path: str, value: object) -> None:
        """Write a reading, if it has changed."""
        text, layout = str(value), self._layout
        if text != layout.readings[path] and not path.startswith(self._hidden):
            spare = self._spares.get(path) or self._spares.setdefault(
                path, f"{self.root}/{SCRATCH}/{len(self._spares)}"
            )
            disk.exchange(
                f"{self.root}/{path}", spare, f"{text}\n", layout.modes.get(path, READ_ONLY)
            )
            layout.readings[path] = text

    def set_hidden(self, path: str, hidden: bool) -> None:
        """Take a directory or a link out of the tree, or put it back."""
        here = Path(self.root, path)
        away = Path(self.root, SCRATCH, path.replace("/", "_"))
        others = tuple(prefix for prefix in self._hidden if prefix != f"{path}/")
        if hidden:
            here.rename(away)
        else:
            away.rename(here)
        self._hidden = (*others, f"{path}/") if hidden else others

    def set_marker(self, path: str, present: bool) -> None:
        """Create or remove an empty file whose presence is the signal."""
        if present:
            self._replace(path, "", READ_ONLY)
        else:
            Path(self.root, path).unlink(missing_ok=True)

    def _process_write(
        self, path: str, attribute: WritableAttribute, text: str | None, now: Seconds
    ) -> list[WriteResult]:
        self._on_disk[path], before = text or "", str(attribute.show())
        if text == "" and now - self._empty_since.setdefault(path, now) < _EMPTY_GRACE_S:
            self._on_disk[path] = before
            return []
        self._empty_since.pop(path, None)
        if not text:
            return [
                WriteResult("write.rejected", attribute.component, path, "restored", "", before)
            ]
        try:
            outcome = attribute.write(text)
        except WriteRejected as refusal:
            if text == before:  # put back by a writer who found it so
                return []
            return [
                WriteResult("write.rejected", attribute.component, path, str(refusal), text, before)
            ]
        if text == before == str(attribute.show()):
            return []
        event = "cap.applied" if attribute.is_cap else "setting.applied"
        return [
            WriteResult(
                event, attribute.component, path, outcome or "accepted", text, str(attribute.show())
            )
        ]

    def _restore_fixed(self) -> Iterator[WriteResult]:
        for path, text in self._layout.fixed.items():
            if not path.startswith(self._hidden):
                yield from self._restore(path, text)

    def _restore(self, path: str, text: str) -> Iterator[WriteResult]:
        if (found := self._read(path, len(text))) != text.strip():
            self._replace(path, text, self._layout.modes.get(path, READ_ONLY))
            yield WriteResult("write.rejected", _HOST, path, "restored", found or "", text)

    def _read(self, path: str, expected: int = 0) -> str | None:
        content = disk.read(f"{self.root}/{path}", expected)
        return content and content.strip()

    def _replace(self, path: str, text: str, mode: int) -> None:
        disk.replace(f"{self.root}/{path}", f"{self.root}/{SCRATCH}/new", as_content(text), mode)
