"""Learns from inotify which files were written, since a fleet has too many to read at each tick."""

import ctypes
import logging
import os
import struct
from collections import defaultdict
from collections.abc import Iterable
from typing import TypeAlias

from joulie.sim.simulator.emulator.disk import libc

log = logging.getLogger(__name__)

# By path within a tree, in the order of the last change: whether it was written or removed,
# as opposed to replaced, which the emulator itself does. `None`: any file may have changed.
Changes: TypeAlias = dict[str, bool] | None

_MODIFY, _MOVED_TO, _DELETE, _OVERFLOW = 0x2, 0x80, 0x200, 0x4000
_EVENT = struct.Struct("iIII")
_BUFFER_BYTES = 2**16


class Watcher:
    def __init__(self) -> None:
        self._descriptor: int = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._watches: dict[int, tuple[str, str]] = {}
        self._changes: defaultdict[str, dict[str, bool]] = defaultdict(dict)
        self._unwatched: set[str] = set()
        self._missed: set[str] = set()

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)

    def watch(self, root: str, directories: Iterable[str]) -> None:
        for directory in directories:
            path = os.fsencode(f"{root}/{directory}")
            watch = libc.inotify_add_watch(self._descriptor, path, _MODIFY | _MOVED_TO | _DELETE)
            if watch < 0:
                if not self._unwatched:
                    log.warning(
                        "cannot watch a tree (%s), so ticks will be slow; raise "
                        "fs.inotify.max_user_watches and max_user_instances",
                        os.strerror(ctypes.get_errno()),
                    )
                self._unwatched.add(root)
                return
            self._watches[watch] = root, f"{directory}/" if directory else ""

    def take(self, root: str) -> Changes:
        """What has changed in one tree since the last call."""
        while self._descriptor >= 0:
            try:
                self._note(os.read(self._descriptor, _BUFFER_BYTES))
            except BlockingIOError:
                break
        changes = self._changes.pop(root, {})
        if root in self._missed or root in self._unwatched:
            self._missed.discard(root)
            return None
        return changes

    def _note(self, events: bytes) -> None:
        offset = 0
        while offset < len(events):
            watch, mask, _, length = _EVENT.unpack_from(events, offset)
            offset += _EVENT.size + length
            if mask & _OVERFLOW:
                self._missed |= {root for root, _ in self._watches.values()}
            elif length and watch in self._watches:
                root, directory = self._watches[watch]
                name = events[offset - length : offset].rstrip(b"\0").decode(errors="replace")
                changes, path = self._changes[root], directory + name
                changes[path] = changes.pop(path, False) or mask != _MOVED_TO
