"""Reads and writes kernel attribute files, and says what a failure means."""

import errno
import os
import re
from contextlib import suppress
from pathlib import Path

from joulie.api.text import quoted
from joulie.devices.faults import Blocked, DeviceError

_LONGEST_ATTRIBUTE = 65536
_NUMBER = re.compile(r"[0-9]{1,20}")
_NEEDS_ROOT = "run as root, in a privileged container"
_LOCKED = "the firmware has locked it: allow power limits in the BIOS"
_NEEDS_WRITABLE_MOUNT = "mount the host's /sys writable, and run as root"
_READ_REMEDIES = {errno.EACCES: _NEEDS_ROOT}
_WRITE_REMEDIES = {
    errno.EACCES: _NEEDS_ROOT,
    errno.EROFS: _NEEDS_WRITABLE_MOUNT,
    errno.ENODATA: _LOCKED,
    errno.ENOSYS: _LOCKED,
    errno.EOPNOTSUPP: "this driver cannot change it",
}


def read(path: Path | str) -> str:
    """Read an attribute's text, or raise `DeviceError`."""
    try:
        # Not blocking, so that something other than an attribute cannot hang the reader.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.read(descriptor, _LONGEST_ATTRIBUTE).decode(errors="replace").strip()
        finally:
            os.close(descriptor)
    except OSError as exc:
        raise _fault("read", path, exc, _READ_REMEDIES) from exc


def read_number(path: Path | str) -> int:
    """Read an attribute as a whole number of 0 or more, or raise `DeviceError`."""
    text = read(path)
    if not _NUMBER.fullmatch(text):
        raise DeviceError(f"{path} holds {quoted(text, 20)}, not a number", "check the kernel log")
    return int(text)


def text_or_empty(path: Path | str) -> str:
    """Read an attribute's text, or return nothing if that fails."""
    try:
        return read(path)
    except DeviceError:
        return ""


def number_or_none(path: Path | str) -> int | None:
    """Read an attribute as a whole number, or return `None` if that fails."""
    try:
        return read_number(path)
    except DeviceError:
        return None


def write(path: Path, value: int | str) -> None:
    """Write a value to an existing attribute, unbuffered, so that a refusal surfaces here."""
    data = f"{value}\n".encode()
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(descriptor, data)
            # For emulated trees of plain files: cut afterwards, they are never seen empty.
            with suppress(OSError):
                os.ftruncate(descriptor, len(data))
        finally:
            os.close(descriptor)
    except OSError as exc:
        raise _fault("write", path, exc, _WRITE_REMEDIES) from exc


def check_writable(path: Path) -> Blocked | None:
    """Return a fault if the file is read-only. A firmware lock shows only in a real write."""
    if os.access(path, os.W_OK):
        return None
    return Blocked(f"{path} is read-only", _NEEDS_WRITABLE_MOUNT, errno.EROFS)


def children(directory: Path, pattern: str) -> list[Path]:
    """List the entries whose whole name matches, in natural order, and without recursing."""
    try:
        names = [name for name in os.listdir(directory) if re.fullmatch(pattern, name)]  # noqa: PTH208
    except OSError:
        return []
    return [directory / name for name in sorted(names, key=lambda name: (len(name), name))]


def present(path: Path) -> bool:
    """Whether the path exists. Unlike `Path.exists`, this never raises."""
    return os.access(path, os.F_OK)


def _fault(verb: str, path: Path | str, exc: OSError, remedies: dict[int, str]) -> DeviceError:
    cause = f"cannot {verb} {path}: {exc.strerror}"
    if exc.errno in remedies:
        return Blocked(cause, remedies[exc.errno], exc.errno)
    return DeviceError(cause, "check the kernel log", exc.errno)
