"""A node's files while it runs: judges what others write, and publishes the readings.

A plain file takes any write. The verdict therefore comes at the next tick, which leaves the file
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
    SPARES,
    WRITABLE,
    Knob,
    Layout,
    Part,
    Refused,
    as_content,
)
from joulie.sim.simulator.emulator.watcher import Changes

# A file is empty between a writer's truncation and its write.
_EMPTY_GRACE_S = 2.0
_HOST = Part("host", "")


class Verdict(NamedTuple):
    event: str  # cap.applied, setting.applied, cap.reset or write.rejected
    part: Part
    path: str
    outcome: str
    written: str
    effective: str


class Tree:
    def __init__(self, root: Path, layout: Layout) -> None:
        self.root = str(root)
        self._layout = layout
        self._on_disk: dict[str, str] = {}  # of the knobs
        self._empty_since: dict[str, Seconds] = {}
        self._hidden: tuple[str, ...] = ()
        self._spares: dict[str, str] = {}

    @property
    def live_directories(self) -> set[str]:
        """Those that hold a file, but for each CPU's topology, which would double their number."""
        layout = self._layout
        found = map(posixpath.dirname, layout.fixed | layout.knobs | layout.readings)
        return {directory for directory in found if not directory.endswith("/topology")}

    def assume_as_built(self) -> None:
        self._on_disk = {path: str(knob.show()) for path, knob in self._layout.knobs.items()}

    def overwrite(self) -> None:
        """Put the layout's first values in place of whatever the files hold."""
        layout = self._layout
        self._on_disk = dict.fromkeys(layout.knobs, "")
        self.settle()
        for path, text in layout.readings.items():
            self._replace(path, text, layout.modes.get(path, READ_ONLY))

    def resume(self) -> None:
        """Take up the settings and readings that the files hold, and mend the fixed ones."""
        layout = self._layout
        for path in layout.readings:
            layout.readings[path] = self._read(path) or ""
        for path, knob in layout.knobs.items():
            text = self._on_disk[path] = self._read(path) or ""
            if text and text != str(knob.show()):
                with suppress(Refused):
                    (knob.resume or knob.write)(text)
        self.settle()
        list(self._restore_fixed())

    def judge(self, changes: Changes, now: Seconds) -> tuple[list[Verdict], bool]:
        """Gives the verdicts worth telling, and whether a setting may have changed."""
        layout, verdicts, touched = self._layout, [], False
        if changes is None:
            changes = dict.fromkeys(layout.knobs, False)
        for path, written in (dict.fromkeys(self._empty_since, False) | changes).items():
            if path.startswith(self._hidden):
                continue
            if knob := layout.knobs.get(path):
                text = self._read(path)
                if written or text != self._on_disk[path]:
                    touched = True
                    verdicts += self._judge_knob(path, knob, text, now)
            elif written and path in layout.readings:
                verdicts += self._restore(path, layout.readings[path])
        if any(path in layout.fixed for path in changes):
            verdicts += self._restore_fixed()  # all of them, as they share inodes
        if touched:
            self.settle()
        return verdicts, touched

    def settle(self) -> None:
        """Rewrite each knob that does not hold what it should show."""
        for path, knob in self._layout.knobs.items():
            text = str(knob.show())
            if text != self._on_disk[path] and not (
                path in self._empty_since or path.startswith(self._hidden)
            ):
                self._replace(path, text, WRITABLE)
                self._on_disk[path] = text

    def publish(self, path: str, value: object) -> None:
        text, layout = str(value), self._layout
        if text != layout.readings[path] and not path.startswith(self._hidden):
            spare = self._spares.get(path) or self._spares.setdefault(
                path, f"{self.root}/{SPARES}/{len(self._spares)}"
            )
            disk.exchange(
                f"{self.root}/{path}", spare, f"{text}\n", layout.modes.get(path, READ_ONLY)
            )
            layout.readings[path] = text

    def set_hidden(self, path: str, hidden: bool) -> None:
        """Take a directory or a link out of the tree, or put it back."""
        here = Path(self.root, path)
        away = Path(self.root, SPARES, path.replace("/", "_"))
        others = tuple(prefix for prefix in self._hidden if prefix != f"{path}/")
        if hidden:
            here.rename(away)
        else:
            away.rename(here)
        self._hidden = (*others, f"{path}/") if hidden else others

    def set_marker(self, path: str, present: bool) -> None:
        if present:
            self._replace(path, "", READ_ONLY)
        else:
            Path(self.root, path).unlink(missing_ok=True)

    def _judge_knob(self, path: str, knob: Knob, text: str | None, now: Seconds) -> list[Verdict]:
        self._on_disk[path], before = text or "", str(knob.show())
        if text == "" and now - self._empty_since.setdefault(path, now) < _EMPTY_GRACE_S:
            self._on_disk[path] = before
            return []
        self._empty_since.pop(path, None)
        if not text:
            return [Verdict("write.rejected", knob.part, path, "restored", "", before)]
        try:
            outcome = knob.write(text)
        except Refused as refusal:
            if text == before:  # put back by a writer who found it so
                return []
            return [Verdict("write.rejected", knob.part, path, str(refusal), text, before)]
        if text == before == str(knob.show()):
            return []
        event = "cap.applied" if knob.is_cap else "setting.applied"
        return [Verdict(event, knob.part, path, outcome or "accepted", text, str(knob.show()))]

    def _restore_fixed(self) -> Iterator[Verdict]:
        for path, text in self._layout.fixed.items():
            if not path.startswith(self._hidden):
                yield from self._restore(path, text)

    def _restore(self, path: str, text: str) -> Iterator[Verdict]:
        if (found := self._read(path, len(text))) != text.strip():
            self._replace(path, text, self._layout.modes.get(path, READ_ONLY))
            yield Verdict("write.rejected", _HOST, path, "restored", found or "", text)

    def _read(self, path: str, expected: int = 0) -> str | None:
        content = disk.read(f"{self.root}/{path}", expected)
        return content and content.strip()

    def _replace(self, path: str, text: str, mode: int) -> None:
        disk.replace(f"{self.root}/{path}", f"{self.root}/{SPARES}/new", as_content(text), mode)
