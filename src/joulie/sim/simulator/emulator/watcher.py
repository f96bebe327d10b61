"""Learns from inotify which files were written, since a fleet has too many to read at each tick."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from typing import TypeAlias

from inotify_simple import INotify, flags  # type: ignore[import-untyped]

log = logging.getLogger(__name__)

# By path within a tree, in the order of the last change: whether it was written or removed,
# as opposed to replaced, which the emulator itself does. `None`: any file may have changed.
ChangedFiles: TypeAlias = dict[str, bool] | None

_WATCHED = flags.MODIFY | flags.MOVED_TO | flags.DELETE
# Plain integers, which are quicker to compare with each of a tick's many events.
_OVERFLOW, _MOVED_TO = int(flags.Q_OVERFLOW), int(flags.MOVED_TO)


class TreeWatcher:
    """Collects the changes to every tree through one inotify instance."""

    def __init__(self) -> None:
        self._inotify: INotify | None = None
        self._watches: dict[int, tuple[str, str]] = {}
        self._changes: defaultdict[str, dict[str, bool]] = defaultdict(dict)
        self._unwatched: set[str] = set()
        self._missed: set[str] = set()

    def close(self) -> None:
        """Release the inotify instance."""
        if self._inotify:
            self._inotify.close()

    def watch(self, root: str, directories: Iterable[str]) -> None:
        """Watch these directories of a tree. If that fails, all its files count as changed."""
        try:
            inotify = self._inotify = self._inotify or INotify()
            for directory in directories:
                watch = inotify.add_watch(f"{root}/{directory}", _WATCHED)
                self._watches[watch] = root, f"{directory}/" if directory else ""
        except OSError as exc:
            if not self._unwatched:
                log.warning(
                    "cannot watch a tree (%s), so ticks will be slow; raise "
                    "fs.inotify.max_user_watches and max_user_instances",
                    exc.strerror,
                )
            self._unwatched.add(root)

    def take(self, root: str) -> ChangedFiles:
        """Return what has changed in one tree since the last call."""
        for watch, mask, _, name in self._inotify.read(timeout=0) if self._inotify else ():
            if mask & _OVERFLOW:
                self._missed |= {tree for tree, _ in self._watches.values()}
            elif name and watch in self._watches:
                tree, directory = self._watches[watch]
                changes, path = self._changes[tree], directory + name
                changes[path] = changes.pop(path, False) or mask != _MOVED_TO
        changes = self._changes.pop(root, {})
        if root in self._missed or root in self._unwatched:
            self._missed.discard(root)
            return None
        return changes
