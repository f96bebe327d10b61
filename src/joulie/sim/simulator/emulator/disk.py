"""Reads and writes the small files of a tree, so that no reader sees one half written."""

import ctypes
import os

_AT_CWD = -100
_RENAME_EXCHANGE = 2
_PAGE = 4096  # the most that sysfs takes in a write
_LONGEST_FILE = 2**23
_renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)


def read(path: str, expected: int = 0) -> str | None:
    """Read a file, up to a page beyond the `expected` length. Return `None` if it is gone."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        return None
    try:
        return os.read(descriptor, min(expected, _LONGEST_FILE) + _PAGE).decode(errors="replace")
    finally:
        os.close(descriptor)


def write(path: str, text: str, mode: int) -> None:
    """Write a file in place and give it this mode, whatever its present mode and the umask."""
    flags, data = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, text.encode()
    try:
        descriptor = os.open(path, flags, mode)
    except PermissionError:
        os.chmod(path, mode | 0o200)  # noqa: PTH101
        descriptor = os.open(path, flags, mode)
    try:
        os.write(descriptor, data)
        status = os.fstat(descriptor)
        if status.st_size > len(data):
            os.ftruncate(descriptor, len(data))
        if status.st_mode & 0o777 != mode:
            os.fchmod(descriptor, mode)
    finally:
        os.close(descriptor)


def replace(path: str, spare: str, text: str, mode: int) -> None:
    """Replace a file at once, by writing `spare` and renaming it."""
    write(spare, text, mode)
    os.replace(spare, path)  # noqa: PTH105


def exchange(path: str, spare: str, text: str, mode: int) -> None:
    """Replace a file that changes at every tick, by swapping it with a spare of its own.

    On ext4 that costs a tenth of a replacement, which makes and frees an inode and forces a write.
    """
    write(spare, text, mode)
    if not _renameat2 or _renameat2(
        _AT_CWD, os.fsencode(spare), _AT_CWD, os.fsencode(path), _RENAME_EXCHANGE
    ):
        os.replace(spare, path)  # noqa: PTH105
