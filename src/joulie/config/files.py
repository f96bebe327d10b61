"""Reads the files that users write, however their editor saved them, within stated limits."""

import hashlib
import logging
import re
from pathlib import Path
from typing import Any

from joulie.api.errors import InputError
from joulie.config.yaml_loader import load_documents

MIB = 2**20
MAX_YAML_BYTES = 8 * MIB

# Tried in order, after the encoding of a byte-order mark. Any bytes are Latin-1, so the decoder
# never gets as far as guessing, and a file that needs it is in none of the supported encodings.
_UNSUPPORTED = "latin-1"
_ENCODINGS = ("utf-8", "windows-1252", _UNSUPPORTED)
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # it warns of an empty file
# What comes along, unseen, with text that is copied from a web page or joined from several files.
_LOOK_ALIKES = {"\r\n": "\n", "\r": "\n", "\xa0": " ", "\u202f": " ", "\u200b": "", "\ufeff": ""}
_CODE_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)


def read_text(path: Path, max_bytes: int) -> str:
    """Read a text file as `decode_text` does. Raises `InputError`."""
    try:
        with path.open("rb") as file:
            too_big = path.stat().st_size > max_bytes
            data = b"" if too_big else file.read(max_bytes + 1)
    except OSError as exc:
        raise InputError(f"{path}: {exc.strerror}; check the path and its permissions") from exc
    except ValueError as exc:
        raise InputError(f"{path}: no file can have this name; correct the path") from exc
    if too_big or len(data) > max_bytes:
        raise InputError(f"{path}: larger than the limit of {max_bytes / MIB:g} MiB; trim it")
    return decode_text(data, str(path))


def decode_text(data: bytes, source: str) -> str:
    """Decode UTF-8, Windows-1252, or UTF-16 or UTF-32 with a byte-order mark.

    Line ends become newlines, and invisible characters and code fences go. Raises `InputError`.
    """
    from bs4.dammit import UnicodeDammit  # imported late: an agent in a pod reads no such file

    decoded = UnicodeDammit(data, user_encodings=_ENCODINGS)
    text = decoded.unicode_markup or ""
    if decoded.original_encoding != _UNSUPPORTED and "\0" not in text:
        return _normalise(text)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{source}: a workbook or an archive; save it as CSV, or unpack it")
    raise InputError(f"{source}: not a text file; unpack it, or save it as UTF-8 text")


def _normalise(text: str) -> str:
    for hidden, plain in _LOOK_ALIKES.items():
        text = text.replace(hidden, plain)
    return (_CODE_FENCE.sub("", text) if "```" in text else text).removesuffix("\x1a")


def read_yaml_documents(path: Path) -> list[Any]:
    """Read every document of a YAML file, leaving out empty ones."""
    return load_documents(read_text(path, MAX_YAML_BYTES), str(path))


def read_yaml(path: Path) -> Any:
    """Read a YAML file of one document; an empty file gives `None`."""
    return parse_yaml(read_text(path, MAX_YAML_BYTES), str(path))


def parse_yaml(text: str, source: str) -> Any:
    """Parse one YAML document, or return `None` if there is none. `source` names it in errors."""
    documents = load_documents(text, source)
    if len(documents) > 1:
        raise InputError(f"{source}: holds {len(documents)} YAML documents; keep one")
    return documents[0] if documents else None


def sha256_of(path: Path) -> str:
    """The SHA-256 digest of a file, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
