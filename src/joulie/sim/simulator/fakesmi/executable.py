"""Packs fakesmi into the one file that an emulated node's `bin/` links point at."""

import io
import shlex
import sys
import zipfile
from importlib import resources
from pathlib import Path

_ENTRY_POINT = "from fakesmi.main import main\n\nmain()\n"


def executable() -> bytes:
    """Return fakesmi as a zip application for this Python. The same sources give the same bytes."""
    # A shell line, because a shebang cannot hold a long path or one with spaces.
    python = shlex.quote(str(Path(sys.executable).resolve()))
    packed = io.BytesIO()
    packed.write(f'#!/bin/sh\nexec {python} -IS "$0" "$@"\n'.encode())
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(zipfile.ZipInfo("__main__.py"), _ENTRY_POINT)
        for source in sorted(resources.files(__package__).iterdir(), key=lambda each: each.name):
            if source.name.endswith(".py") and source.name != "executable.py":
                archive.writestr(zipfile.ZipInfo(f"fakesmi/{source.name}"), source.read_bytes())
    return packed.getvalue()
