"""Describes the files of a node's tree, as its drivers declare them, and makes them on disk."""

import os
import posixpath
import re
import shutil
import stat
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from joulie.sim.simulator.emulator import disk

SCRATCH = "state/.tmp"
READ_ONLY, WRITABLE, ROOT_ONLY = 0o444, 0o644, 0o400

# How a write was adjusted; `None` if it stands as it was written.
Adjustment: TypeAlias = Literal["quantized", "clamped"] | None


class WriteRejected(Exception):
    """A write that the kernel would fail. The argument is the event's `error.type`."""


class WrongFileType(Exception):
    """An entry of an existing tree is not the file, link or directory that belongs there."""


class HwComponent(NamedTuple):
    """The part of a node that a file concerns, as OpenTelemetry's `hw.id` and `hw.type`."""

    id: str
    type: str


@dataclass(slots=True)
class WritableAttribute:
    """A file that an agent may write, with a `show` and a `write` like a sysfs attribute's."""

    component: HwComponent
    show: Callable[[], object]
    write: Callable[[str], Adjustment]
    is_cap: bool = False
    # Takes up the file's content after a restart, where what it shows is not what it accepts.
    resume: Callable[[str], object] | None = None


@dataclass
class TreeLayout:
    """Every file, link and directory of one node's tree.

    Paths are relative to the node's directory. Texts lack the newline that ends each file.
    """

    fixed: dict[str, str] = field(default_factory=dict)
    writable: dict[str, WritableAttribute] = field(default_factory=dict)
    readings: dict[str, str] = field(default_factory=dict)  # what each holds now
    modes: dict[str, int] = field(default_factory=dict)  # of the readings that differ
    links: dict[str, str] = field(default_factory=dict)
    directories: set[str] = field(default_factory=set)  # that may be empty

    def add_fixed(self, directory: str, **texts: object) -> None:
        """Add read-only files that never change, one for each keyword."""
        self.fixed |= {f"{directory}/{name}": str(text) for name, text in texts.items()}

    def add_link(self, path: str, target: str) -> None:
        """Add a relative symbolic link."""
        self.links[path] = posixpath.relpath(f"/{target}", f"/{posixpath.dirname(path)}")

    def add_class_device(self, kind: str, directory: str) -> None:
        """Link a device's directory with its class under `sys/class`."""
        self.add_link(f"sys/class/{kind}/{posixpath.basename(directory)}", directory)
        self.add_link(f"{directory}/subsystem", f"sys/class/{kind}")

    def build(self, root: Path) -> int:
        """Make only what is missing under `root`, and return the number of entries made."""
        files = {path: (text, READ_ONLY) for path, text in self.fixed.items()}
        files |= {
            path: (str(attribute.show()), WRITABLE) for path, attribute in self.writable.items()
        }
        files |= {p: (text, self.modes.get(p, READ_ONLY)) for p, text in self.readings.items()}
        directories = _with_parents({*map(posixpath.dirname, files | self.links), SCRATCH})
        made = {
            directory
            for directory in sorted(directories | _with_parents(self.directories))
            if _make_directory(root, directory)
        }
        for spare in (root / SCRATCH).iterdir():
            shutil.rmtree(spare) if spare.is_dir() and not spare.is_symlink() else spare.unlink()

        def missing(path: str, is_kind: Callable[[int], bool]) -> bool:
            return posixpath.dirname(path) in made or not _exists(root, path, is_kind)

        new_links = [path for path in self.links if missing(path, stat.S_ISLNK)]
        for path in new_links:
            os.symlink(self.links[path], f"{root}/{path}")  # noqa: PTH211
        new_files = [path for path in files if missing(path, stat.S_ISREG)]
        # Most fixed files repeat for each CPU. Sharing an inode saves a block of the disk for each.
        first_with: dict[str, str] = {}
        for path in new_files:
            text, mode = files[path]
            if path in self.fixed and (first := first_with.setdefault(text, path)) != path:
                os.link(f"{root}/{first}", f"{root}/{path}")
            else:
                disk.write(f"{root}/{path}", as_content(text), mode)
        return len(made) + len(new_links) + len(new_files)


def as_content(text: str) -> str:
    """Return what a file holds for this text: the text and a newline, or nothing."""
    return f"{text}\n" if text else ""


def parse_number(text: str) -> int:
    """Parse an unsigned 64-bit number as the kernel does, or raise `WriteRejected`."""
    if not re.fullmatch(r"\+?[0-9]{1,20}", text) or int(text) >= 2**64:
        raise WriteRejected("parse_error")
    return int(text)


def parse_switch(text: str) -> bool:
    """Parse 0 or 1, or raise `WriteRejected`."""
    if (number := parse_number(text)) > 1:
        raise WriteRejected("einval")
    return bool(number)


def _with_parents(directories: set[str]) -> set[str]:
    parents = {posixpath.dirname(directory) for directory in directories} - directories
    return (directories | _with_parents(parents) if parents - {""} else directories) - {""}


def _make_directory(root: Path, directory: str) -> bool:
    if _exists(root, directory, stat.S_ISDIR):
        return False
    os.mkdir(f"{root}/{directory}")  # noqa: PTH102
    return True


def _exists(root: Path, path: str, is_kind: Callable[[int], bool]) -> bool:
    try:
        mode = os.lstat(f"{root}/{path}").st_mode
    except FileNotFoundError:
        return False
    if not is_kind(mode):
        raise WrongFileType(path)
    return True
