"""Writes the simulator's logs and records. A slow or full disk never holds up a tick."""

import asyncio
import logging
import os
import tempfile
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from joulie.config.files import MIB

log = logging.getLogger(__name__)

MAX_LOG_BYTES = 64 * MIB
_MOST_WAITING_LINES = 50_000


def open_plain(path: Path, mode: str) -> BinaryIO:
    """Open a file, but never through a link: the default directory is in a shared one."""

    def opener(name: str, flags: int) -> int:
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644)

    file: BinaryIO = open(path, mode, opener=opener)  # type: ignore[assignment]  # noqa: SIM115
    return file


def replace_file(path: Path, data: bytes) -> None:
    """Replace a file's content at once, through a hidden draft beside it."""
    draft = path.with_name(f".{path.name}.new")
    with open_plain(draft, "wb") as file:
        file.write(data)
    draft.replace(path)


class _BackgroundFile:
    """A file that is written in a thread, with one warning for each series of failures."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._failing = False

    async def _write(self, write: Callable[[bytes], None], data: bytes) -> None:
        def attempt() -> None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            write(data)

        try:
            await asyncio.to_thread(attempt)
        except OSError as exc:
            if not self._failing:
                log.warning("cannot write %s: %s", self.path, exc.strerror)
            self._failing = True
        else:
            self._failing = False


class LogFile(_BackgroundFile):
    """A file of lines, appended in batches. A full one becomes `NAME.1`, in place of the last."""

    def __init__(self, path: Path, header: bytes = b"") -> None:
        super().__init__(path)
        self._header = header
        self._waiting: deque[bytes] = deque(maxlen=_MOST_WAITING_LINES)
        self._flushing = asyncio.Lock()

    def add(self, line: bytes) -> None:
        """Queue a line. If too many wait, the oldest is dropped."""
        self._waiting.append(line + b"\n")

    async def flush(self) -> None:
        """Append the lines that wait."""
        async with self._flushing:
            if data := b"".join(self._waiting):
                self._waiting.clear()
                await self._write(self._append, data)

    def _append(self, data: bytes) -> None:
        with suppress(FileNotFoundError):
            if self.path.lstat().st_size + len(data) > MAX_LOG_BYTES:
                self.path.replace(f"{self.path}.1")
        with open_plain(self.path, "ab") as file:
            file.write(data if file.tell() else self._header + data)


class SnapshotFile(_BackgroundFile):
    """A file that is replaced whole, so that it is never seen half written."""

    async def save(self, data: bytes) -> None:
        """Replace the file's content."""
        await self._write(self._replace, data)

    def _replace(self, data: bytes) -> None:
        with tempfile.TemporaryDirectory(prefix=".", dir=self.path.parent) as scratch:
            (draft := Path(scratch) / self.path.name).write_bytes(data)
            draft.replace(self.path)
