"""Finds misspelt keys in the formats that must let unknown keys pass."""

import difflib
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import islice
from typing import get_args

import msgspec

from joulie.api.text import quoted

_LIKENESS = 0.88
_MOST_KEYS = 64


def misspelt_keys(document: object, kind: type[msgspec.Struct]) -> Iterator[str]:
    """Yield a remark on each unknown key that looks like one which the document lacks."""
    if isinstance(document, dict):
        yield from _remarks(tuple(islice(document, _MOST_KEYS)), kind)
        for key, inner in _inner_structs(kind):
            if key in document:
                yield from misspelt_keys(document[key], inner)


@lru_cache(maxsize=256)
def _remarks(keys: tuple[str, ...], kind: type[msgspec.Struct]) -> tuple[str, ...]:
    known = kind.__struct_encode_fields__
    absent = {key.lower(): key for key in known if key not in keys}
    return tuple(
        f"The key {quoted(key)} is ignored, though it looks like {absent[meant]!r}"
        for key in keys
        if key not in known
        for meant in difflib.get_close_matches(key[:100].lower(), absent, 1, _LIKENESS)
    )


@cache
def _inner_structs(kind: type[msgspec.Struct]) -> list[tuple[str, type[msgspec.Struct]]]:
    return [
        (field.encode_name, option)
        for field in msgspec.structs.fields(kind)
        for option in (field.type, *get_args(field.type))
        if isinstance(option, msgspec.StructMeta) and issubclass(option, msgspec.Struct)
    ]
