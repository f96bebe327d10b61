"""The emulated node as a tool sees it: its roots, its privileges and its files."""

import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path

_TRUE = ("1", "t", "T", "true", "TRUE", "True")
_READ_ATTEMPTS = 3
_REWRITE_SECONDS = 0.005


class ToolExit(Exception):
    """Ends the call with this code, and with this message on standard error or output."""

    def __init__(self, code: int, message: str = "", *, stderr: bool = False) -> None:
        self.code, self.message, self.stderr = code, message, stderr


class ToolHost:
    """Where a tool finds the node's files, and whether it may change settings.

    - `HWEMU_SYS_ROOT` (`/host-sys`) is the node's sysfs tree.
    - `HWEMU_STATE_ROOT` (`/emu/state`) holds `tools.json` and the NVIDIA GPUs.
    - `HWEMU_ROOTFS` (`/`) is where a tool looks for the files that it requires.
    - `HWEMU_UNPRIVILEGED=true` refuses every setting, as without root.
    """

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.sys = Path(environ.get("HWEMU_SYS_ROOT") or "/host-sys")
        self.state = Path(environ.get("HWEMU_STATE_ROOT") or "/emu/state")
        self.rootfs = Path(environ.get("HWEMU_ROOTFS") or "/")
        self.privileged = environ.get("HWEMU_UNPRIVILEGED") not in _TRUE


def read(path: Path) -> str:
    """Return a file's text, or nothing if it cannot be read.

    An empty file may be in the middle of a write, so it is read again.
    """
    for _ in range(_READ_ATTEMPTS):
        try:
            if text := path.read_text("utf-8", "replace"):
                return text.strip()
        except OSError:
            break
        time.sleep(_REWRITE_SECONDS)
    return ""


def read_integer(path: Path) -> int | None:
    """Return the whole number in a file, or `None`."""
    return whole_number(read(path))


def whole_number(text: str) -> int | None:
    """Parse plain digits, or return `None`."""
    return int(text) if text.isascii() and text.isdigit() and len(text) < 20 else None


def write(path: Path, value: object) -> None:
    """Write a value in place. As on sysfs, this never creates the file."""
    descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC)
    try:
        os.write(descriptor, f"{value}\n".encode())
    finally:
        os.close(descriptor)


def print_lines(*lines: str) -> None:
    """Print each line to standard output."""
    sys.stdout.writelines(f"{line}\n" for line in lines)


def numbered(directory: Path, prefix: str) -> list[tuple[int, Path]]:
    """Return the entries named by the prefix and a number, in the order of their numbers."""
    found = ((whole_number(p.name.removeprefix(prefix)), p) for p in directory.glob(f"{prefix}*"))
    return sorted((number, path) for number, path in found if number is not None)


def not_emulated(tool: str, option: str) -> ToolExit:
    """Return the exit for an option that fakesmi lacks. No real tool uses its code, 64."""
    return ToolExit(64, f"fakesmi: {tool} {option} is not emulated", stderr=True)
