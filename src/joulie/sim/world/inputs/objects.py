"""Reads the Kubernetes objects in a file of manifests: documents and Lists, in YAML or JSON."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from joulie.api.errors import InputError
from joulie.api.text import counted, quoted
from joulie.config.files import read_yaml_documents


class _HasName(Protocol):
    """An object with a name."""

    @property
    def name(self) -> str: ...


_Named = TypeVar("_Named", bound=_HasName)


class Manifest(NamedTuple):
    """One Kubernetes object from a file, with its place there for error messages."""

    where: str
    kind: str  # in lower case
    body: dict[str, Any]


def manifests_in(path: Path) -> Iterator[Manifest]:
    """Yield each object in a file, unpacking Lists."""
    for number, document in enumerate(read_yaml_documents(path), start=1):
        where = f"{path}, document {number}"
        found = [(where, document)]
        if isinstance(document, dict) and isinstance(items := document.get("items"), list):
            found = [(f"{where}, items[{index}]", item) for index, item in enumerate(items)]
        for where, item in found:
            if not isinstance(item, dict) or "kind" not in item:
                raise InputError(f"{where}: not a Kubernetes object, for it has no kind; add one")
            yield Manifest(where, str(item["kind"]).strip().lower(), without_nulls(item))


def validate_named(
    specs: Iterable[_Named], fault_of: Callable[[_Named], str], source: str, noun: str, most: int
) -> tuple[_Named, ...]:
    """Return the specs, or raise `InputError` for a fault, a repeated name or too many."""
    by_name: dict[str, _Named] = {}
    for spec in specs:
        if fault := "the name is taken; rename it" if spec.name in by_name else fault_of(spec):
            raise InputError(f"{source}: {noun} {quoted(spec.name)}: {fault}")
        by_name[spec.name] = spec
    if len(by_name) > most:
        raise InputError(f"{source}: more than {counted(most, noun)}; give fewer")
    return tuple(by_name.values())


def without_nulls(value: Any) -> Any:
    """Drop the keys that have no value, which the API server reads as absent."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value
