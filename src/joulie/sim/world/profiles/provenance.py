"""Tracks the source of each value in a profile, also when one profile extends another."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from joulie.api.text import quoted
from joulie.sim.world.profiles.schema import ProfileSource
from joulie.sim.world.validation import Problems, child_path

_CITATION = re.compile(r"(?s)(published|corpus|measured|derived):([^#\s]+)(#.+)?|assumed:\s*\S.*")
# These say how to lay a machine out or present it. They claim nothing, so they need no source.
_CHOICES = re.compile(
    r"node\.(nfd|taints).*|gpus\.(exposure|labeller|vendor|migProfile|migDevicesPerGPU"
    r"|timesliceReplicas|tools\[\d+\]\.(name|variant))|physics\.cpu\.model"
    r"|.*\.(name|nameFormat|repeat|layout|numbering|rejectWrites|drm)"
)
_REPLACED_WHOLE = re.compile(r"node\.labels\..+")


@dataclass(frozen=True)
class SourcedValue:
    """A value in a profile, with the citation that supports it."""

    value: Any
    source: str  # empty: a choice


def attach_sources(value: Any, problems: Problems, path: str = "", source: str = "") -> Any:
    """Return the tree with a `SourcedValue` at each leaf, citing the nearest `src` above."""
    if isinstance(value, dict):
        source = str(value.get("src") or source)
        if "v" in value:
            for key in value.keys() - {"v", "src"}:
                problems.add(child_path(path, key), "a fact has only v and src; remove it")
            return _sourced(value["v"], problems, path, source)
        return {
            key: attach_sources(item, problems, child_path(path, key), source)
            for key, item in value.items()
            if key != "src" and item is not None
        }
    if isinstance(value, list) and (not value or any(isinstance(item, dict) for item in value)):
        return [
            attach_sources(item, problems, f"{path}[{i}]", source) for i, item in enumerate(value)
        ]
    return _sourced(value, problems, path, source)


def _sourced(value: Any, problems: Problems, path: str, source: str) -> SourcedValue:
    if not source and not _CHOICES.fullmatch(path):
        problems.add(path, 'has no source; write {v: VALUE, src: "assumed:why"}, or cite one')
    return SourcedValue(value, source)


def merge(parent: Any, child: Any, path: str = "") -> Any:
    """Lay a profile's tree over its parent's.

    Mappings merge deeply. Lists, values and each group of labels are replaced.
    """
    if isinstance(parent, dict) and isinstance(child, dict) and not _REPLACED_WHOLE.fullmatch(path):
        return parent | {
            key: merge(parent.get(key), item, child_path(path, key)) for key, item in child.items()
        }
    return child


def strip_sources(tree: Any) -> Any:
    """Return the tree with plain values at its leaves."""
    if isinstance(tree, dict):
        return {key: strip_sources(item) for key, item in tree.items()}
    return [strip_sources(item) for item in tree] if isinstance(tree, list) else tree.value


def citations(tree: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Yield the path and the citation of each value that has one."""
    if isinstance(tree, dict):
        for key, item in tree.items():
            yield from citations(item, child_path(path, key))
    elif isinstance(tree, list):
        for index, item in enumerate(tree):
            yield from citations(item, f"{path}[{index}]")
    elif tree.source:
        yield path, tree.source


def check_citations(tree: Any, sources: Mapping[str, ProfileSource], problems: Problems) -> None:
    """Record each faulty `src` once, at the first field that it covers."""
    first_use: dict[str, str] = {}
    for field, citation in citations(tree):
        first_use.setdefault(citation, field)
    for citation, field in first_use.items():
        if not (match := _CITATION.fullmatch(citation)):
            forms = "published:ID, corpus:ID, measured:ID, derived:ID or assumed:REASON"
            problems.add(f"{field}.src", f"{quoted(citation)} is no source; write {forms}")
        elif match[2] and match[2] not in sources:
            problems.add(f"{field}.src", f"{quoted(match[2])} is not under sources; add it there")
        elif match[2] and match[1] not in ("derived", kind := sources[match[2]].kind):
            problems.add(f"{field}.src", f"{quoted(match[2])} is a {kind} source; cite it as one")
