"""Gathers every fault of a document, so that one run shows a user all there is to correct."""

import math
import re
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

import msgspec

from joulie.api.errors import InputError, suggestion
from joulie.sim.world.inputs.documents import cited, remedy_for

T = TypeVar("T")

_MOST_SHOWN = 100
_MOST_GATHERED = 2000


class Problems:
    """The first problem of a field hides later ones in or below it, which would only echo it."""

    def __init__(self, source: object) -> None:
        self._source = source
        self._found: dict[str, str] = {}

    def __bool__(self) -> bool:
        return bool(self._found)

    def add(self, field: str, message: str) -> None:
        if not self.covers(field):
            self._found[field] = message
        if len(self._found) > _MOST_GATHERED:
            raise InputError("\n".join([*self.lines()[:_MOST_SHOWN], "and many more"]))

    def covers(self, field: str) -> bool:
        ends = [match.start() for match in re.finditer(r"[.\[]|$", field)]
        return any(field[:end] in self._found for end in [0, *ends])

    def lines(self) -> list[str]:
        return [
            f"{self._source}: {field[:200] or 'the top level'}: {message}"
            for field, message in self._found.items()
        ]


def refuse(lines: list[str]) -> None:
    """Raise if there is anything to report."""
    if len(lines) > _MOST_SHOWN:
        lines = [*lines[:_MOST_SHOWN], f"and {len(lines) - _MOST_SHOWN:,} more"]
    if lines:
        raise InputError("\n".join(lines))


def below(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


def salvage(document: object, kind: type[T], problems: Problems, path: str = "") -> T:
    """Convert strictly. A faulty part is reported and left blank, so that checks can go on."""
    return cast(T, _salvage(document, kind, problems, path))


def _salvage(value: Any, kind: Any, problems: Problems, path: str) -> Any:
    base = _base(kind)
    origin, arguments = get_origin(base), get_args(base)
    if _is_struct(base) and isinstance(value, dict):
        return _struct(value, base, problems, path)
    if origin is tuple and isinstance(value, list):
        return tuple(
            _salvage(item, arguments[0], problems, f"{path}[{index}]")
            for index, item in enumerate(value)
        )
    if origin is dict and isinstance(value, dict):
        return {
            _salvage(key, arguments[0], problems, below(path, key)): _salvage(
                item, arguments[1], problems, below(path, key)
            )
            for key, item in value.items()
        }
    try:
        if isinstance(value, float) and not math.isfinite(value):
            raise msgspec.ValidationError("expected a finite number")
        return msgspec.convert(value, kind)
    except (msgspec.ValidationError, UnicodeError) as exc:
        problems.add(path, _explain(value, kind, exc))
        return _blank(base)


def _struct(value: dict[Any, Any], kind: Any, problems: Problems, path: str) -> Any:
    fields = {field.encode_name: field for field in msgspec.structs.fields(kind)}
    for key in value:
        if key not in fields:
            problems.add(below(path, key), f"not a known key; {suggestion(str(key), fields)}")
    stated = {}
    for key, field in fields.items():
        if value.get(key) is not None:
            stated[field.name] = _salvage(value[key], field.type, problems, below(path, key))
        elif field.required:
            problems.add(below(path, key), "is missing; add it")
            stated[field.name] = _blank(_base(field.type))
    return kind(**stated)


def _explain(value: object, kind: Any, fault: Exception) -> str:
    shown = cited(value) if not isinstance(value, dict | list) else "this"
    base = _base(kind)
    if get_origin(base) is Literal:
        if isinstance(value, str) and value in map(str, get_args(base)):
            return f"{shown} is text, not a number; remove the quotes"
        return f"{shown} is unknown; {suggestion(str(value), map(str, get_args(base)))}"
    if base is str and not isinstance(value, str | dict | list | NoneType):
        return f"{shown} is not text; put it in quotes"
    metas = getattr(_required(kind), "__metadata__", ())
    if meaning := next((meta.description for meta in metas if meta.description), None):
        return f"{shown} must be {meaning}"
    problem = str(fault).replace("`", "").replace(" | null", "")
    return f"{shown} does not fit: {problem[:1].lower()}{problem[1:]}; {remedy_for(value)}"


def _required(kind: Any) -> Any:
    if get_origin(kind) in (Union, UnionType):
        options = [option for option in get_args(kind) if option is not NoneType]
        return options[0] if len(options) == 1 else kind
    return kind


def _base(kind: Any) -> Any:
    kind = _required(kind)
    return get_args(kind)[0] if get_origin(kind) is Annotated else kind


def _is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)


def _blank(base: Any) -> Any:
    origin = get_origin(base)
    if _is_struct(base):
        return _struct({}, base, Problems(""), "")
    if origin is Literal:
        return get_args(base)[0]
    if origin in (Union, UnionType):
        return _blank(_base(get_args(base)[0]))
    return (origin or base)()
