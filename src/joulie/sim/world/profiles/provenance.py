"""The facts of a profile, where each comes from, and how a profile extends another."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from joulie.api.text import quoted
from joulie.sim.world.profiles.problems import Problems, below
from joulie.sim.world.profiles.schema import Source

_CITATION = re.compile(r"(?s)(published|corpus|measured|derived):([^#\s]+)(#.+)?|assumed:\s*\S.*")
# These say how to lay a machine out or present it. They claim nothing, so they need no source.
_CHOICES = re.compile(
    r"node\.(nfd|taints).*|gpus\.(exposure|labeller|vendor|migProfile|migDevicesPerGPU"
    r"|timesliceReplicas|tools\[\d+\]\.(name|variant))|physics\.cpu\.model"
    r"|.*\.(name|nameFormat|repeat|layout|numbering|rejectWrites|drm)"
)
_REPLACED_WHOLE = re.compile(r"node\.labels\..+")


@dataclass(frozen=True)
class Fact:
    value: Any
    source: str  # empty: a choice


def facts_of(value: Any, problems: Problems, path: str = "", source: str = "") -> Any:
    """The same tree with a `Fact` at each leaf. The nearest `src` above a value is its source."""
    if isinstance(value, dict):
        source = str(value.get("src") or source)
        if "v" in value:
            for key in value.keys() - {"v", "src"}:
                problems.add(below(path, key), "a fact has only v and src; remove it")
            return _fact(value["v"], problems, path, source)
        return {
            key: facts_of(item, problems, below(path, key), source)
            for key, item in value.items()
            if key != "src" and item is not None
        }
    if isinstance(value, list) and (not value or any(isinstance(item, dict) for item in value)):
        return [facts_of(item, problems, f"{path}[{i}]", source) for i, item in enumerate(value)]
    return _fact(value, problems, path, source)


def _fact(value: Any, problems: Problems, path: str, source: str) -> Fact:
    if not source and not _CHOICES.fullmatch(path):
        problems.add(path, 'has no source; write {v: VALUE, src: "assumed:why"}, or cite one')
    return Fact(value, source)


def merge(parent: Any, child: Any, path: str = "") -> Any:
    """Mappings merge deeply. Lists, facts and each group of labels are replaced."""
    if isinstance(parent, dict) and isinstance(child, dict) and not _REPLACED_WHOLE.fullmatch(path):
        return parent | {
            key: merge(parent.get(key), item, below(path, key)) for key, item in child.items()
        }
    return child


def values_of(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: values_of(item) for key, item in tree.items()}
    return [values_of(item) for item in tree] if isinstance(tree, list) else tree.value


def citations(tree: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Each field that has a source, with it."""
    if isinstance(tree, dict):
        for key, item in tree.items():
            yield from citations(item, below(path, key))
    elif isinstance(tree, list):
        for index, item in enumerate(tree):
            yield from citations(item, f"{path}[{index}]")
    elif tree.source:
        yield path, tree.source


def check_citations(tree: Any, sources: Mapping[str, Source], problems: Problems) -> None:
    """A faulty `src` is reported once, at the first field that it covers."""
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
