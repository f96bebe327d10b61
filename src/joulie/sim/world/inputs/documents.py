"""Checks a parsed YAML or JSON document against a type, with errors that name the field."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Annotated, Any, TypeAlias, TypeVar

import msgspec
from msgspec import Meta, inspect

from joulie.api.errors import InputError, suggestion
from joulie.api.text import printable, quoted

T = TypeVar("T")

Fraction: TypeAlias = Annotated[float, Meta(ge=0, le=1)]
Finite: TypeAlias = Annotated[float, Meta(ge=-1e18, le=1e18)]
# YAML reads `true` and `8` without quotes as a boolean and a number.
Scalar: TypeAlias = str | bool | int | float

_MOST_PROBLEMS = 10
_NUMBER_AS_TEXT = re.compile(r"0[0-9]+|[0-9.]+(,[0-9.]+)+")


class Strict(msgspec.Struct, rename="camel", frozen=True, forbid_unknown_fields=True):
    """A mapping in which a misspelt key is an error."""


def convert(document: object, kind: type[T], source: str) -> T:
    try:
        return msgspec.convert(document, kind, strict=False)
    except msgspec.ValidationError as exc:
        problems = list(islice(_problems(document, inspect.type_info(kind), ""), _MOST_PROBLEMS))
        lines = (f"{source}: {problem}" for problem in problems or [_explain(exc, "")])
        raise InputError("\n".join(lines)) from exc


def decode_json(text: str, kind: type[T], source: str) -> T:
    """Decodes only the fields of `kind`, so a large file stays cheap."""
    try:
        return msgspec.json.decode(text, type=kind, strict=False)
    except msgspec.ValidationError as exc:
        raise InputError(f"{source}: {_explain(exc, '')}") from exc
    except (msgspec.DecodeError, RecursionError) as exc:
        raise InputError(f"{source}: not valid JSON: {_json_fault(text, exc)}") from exc


def as_text(values: Mapping[str, Scalar]) -> dict[str, str]:
    return {k: str(v).lower() if isinstance(v, bool) else str(v) for k, v in values.items()}


def cited(value: object) -> str:
    return printable(json.dumps(value, ensure_ascii=False)[:60])


def remedy_for(value: object) -> str:
    """For a value of the wrong type or range."""
    if isinstance(value, str) and _NUMBER_AS_TEXT.fullmatch(value[:60]):
        return "write a number like 1200 or 0.5, without commas or leading zeros"
    if isinstance(value, str) and re.fullmatch(r"[0-9]:[0-9]{2}|[0-9]{2}:[0-9]{2}:00", value):
        return "write a time of day like 07:00"
    return "correct it"


def _json_fault(text: str, fault: Exception) -> str:
    if isinstance(fault, RecursionError):
        return "it is nested too deeply"
    if not (byte := re.search(r" \(byte ([0-9]+)\)", str(fault))):
        return f"{fault}; correct it there"
    data, at = text.encode(), int(byte[1])
    problem = str(fault).replace(byte[0], "").removeprefix("JSON is malformed: ")
    line = data.count(b"\n", 0, at) + 1
    place = f"line {line}" if "\n" in text else f"byte {at}"
    found = data[at : at + 20].decode(errors="ignore").partition("\n")[0]
    remedy = (
        "JSON allows no comments" if found.startswith(("#", "//", "/*")) else "correct it there"
    )
    return f"{problem} at {place} ({quoted(found)}); {remedy}"


def _problems(value: Any, info: inspect.Type, path: str) -> Iterator[str]:
    """Every fault that can be told apart, where msgspec stops at the first."""
    for option in info.types if isinstance(info, inspect.UnionType) else [info]:
        if isinstance(option, inspect.StructType) and isinstance(value, dict):
            yield from _struct_problems(value, option, path)
        elif isinstance(option, inspect.VarTupleType) and isinstance(value, list):
            for index, item in enumerate(value):
                yield from _problems(item, option.item_type, f"{path}[{index}]")


def _struct_problems(value: dict[Any, Any], info: inspect.StructType, path: str) -> Iterator[str]:
    infos = {field.encode_name: field.type for field in info.fields}
    fields = {field.encode_name: field for field in msgspec.structs.fields(info.cls)}
    for key, item in value.items():
        inner = f"{path}.{key}".removeprefix(".")
        if key not in fields:
            if info.forbid_unknown_fields:
                yield f"{quoted(inner, 120)} is not a known key; {suggestion(str(key), fields)}"
            continue
        try:
            msgspec.convert(item, fields[key].type, strict=False)
        except msgspec.ValidationError as exc:
            yield from list(_problems(item, infos[key], inner)) or [_explain(exc, inner, item)]
    for key, field in fields.items():
        if field.required and key not in value:
            yield f"{path}.{key} is missing; add it".removeprefix(".")


def _explain(fault: msgspec.ValidationError, path: str, value: object = None) -> str:
    problem, _, inner = str(fault).replace("`", "").partition(" - at $")
    found = f" ({cited(value)})" if isinstance(value, Scalar) else ""
    where = f"{path}{inner}".removeprefix(".") or "the top level"
    return f"{where}{found}: {problem[:1].lower()}{problem[1:]}; {remedy_for(value)}"
