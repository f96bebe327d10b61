"""YAML read as its writer meant it, within stated limits.

YAML 1.1 would take `010` for 8, `17:00` for 1020 and a label's `no` for false. Here they stay text.
"""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import yaml

from joulie.api.errors import InputError
from joulie.api.text import quoted

MAX_DEPTH = 64
MAX_VALUES = 1_000_000

_CHARACTERS_PER_VALUE = 100  # so that aliases cannot multiply one long text either
_LONGEST_KEY = 1024  # YAML's own limit, unless a key is written after `?`
_TAG = "tag:yaml.org,2002:"
_TEXT, _NULL, _MERGE = (_TAG + name for name in ("str", "null", "merge"))
_NUMBERS = (_TAG + "int", _TAG + "float")
_HARMLESS_TAGS = (None, _TEXT, _MERGE, _TAG + "map", _TAG + "seq")
_MISREAD_NUMBER = re.compile(r"[-+]?0[0-9_]+|.*:.*|.{41,}|[-+]?0[xb]_+")
_MAPPINGS_OF_TEXT = ("labels", "matchLabels", "nodeSelector", "annotations", "set")
_CURLY_QUOTED = re.compile("[\u2018\u201c\u201e].*[\u2019\u201c\u201d]")


def load_documents(text: str, source: str) -> list[Any]:
    """Parse the documents of a text that are not empty. `source` names it in errors."""
    try:
        _check_events(text)
        return [doc for doc in yaml.load_all(text, _Loader) if doc is not None]
    except yaml.MarkedYAMLError as exc:
        line = exc.problem_mark.line if exc.problem_mark else 0
        remedy = exc.note or _remedy(exc, "".join(text.split("\n", line + 1)[line : line + 1]))
        raise InputError(f"{source}, line {line + 1}: {exc.problem}; {remedy}") from exc
    except yaml.reader.ReaderError as exc:
        line = text.encode()[: exc.position].count(b"\n")
        raise InputError(f"{source}, line {line + 1}: a control character; remove it") from exc
    except (yaml.YAMLError, ValueError) as exc:
        raise InputError(f"{source}: not valid YAML: {exc}") from exc


def _remedy(fault: yaml.MarkedYAMLError, line: str) -> str:
    if "nesting" in str(fault.problem):  # libyaml's own limit, met as it reads ahead
        return "flatten it"
    if "\t" in line:
        return "indent with spaces, not tabs"
    if "\\" in line and "quoted" in str(fault.context):
        return "put text with backslashes in single quotes"
    if fault.context_mark and re.search("quoted|flow", str(fault.context)):
        return f"check the quote or bracket that opens on line {fault.context_mark.line + 1}"
    return "check the indentation, and quote any value that has `: ` or starts with a symbol"


def _problem(message: str, remedy: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=message, problem_mark=mark, note=remedy)


class _Loader(yaml.CSafeLoader):
    """A safe loader that keeps keys, label values and ambiguous scalars as text."""

    def __init__(self, stream: str) -> None:
        super().__init__(stream)
        self._flattened: set[yaml.Node] = set()

    def resolve(self, kind: type, value: Any, implicit: Any) -> str:
        """Choose a scalar's tag, with text in place of YAML 1.1's octals, times and dates."""
        tag: str = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        misread = tag in _NUMBERS and _MISREAD_NUMBER.fullmatch(value)
        return _TEXT if misread or tag in (_TAG + "timestamp", _TAG + "value") else tag

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Check a mapping's keys, resolve its merges, and keep keys and label values as text."""
        if node in self._flattened:  # its keys may now repeat those that it merged in
            return
        self._flattened.add(node)
        _check_pairs(node)
        node.value = [(key if key.tag == _MERGE else _text(key), item) for key, item in node.value]
        super().flatten_mapping(node)
        for index, (key, item) in enumerate(node.value):
            if key.value in _MAPPINGS_OF_TEXT and isinstance(item, yaml.MappingNode):
                self.flatten_mapping(item)
                pairs = [(name, _label_value(value)) for name, value in item.value]
                node.value[index] = (key, copy := yaml.MappingNode(item.tag, pairs))
                self._flattened.add(copy)


def _text(node: yaml.Node) -> yaml.Node:
    return yaml.ScalarNode(_TEXT, node.value) if isinstance(node, yaml.ScalarNode) else node


def _label_value(node: yaml.Node) -> yaml.Node:
    if node.tag == _TAG + "bool" and node.value.lower() in ("true", "false"):
        return yaml.ScalarNode(_TEXT, node.value.lower())
    return node if node.tag == _NULL else _text(node)


def _check_pairs(node: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in node.value:
        if not isinstance(key, yaml.ScalarNode):
            remedy = "fill in any {{ template }}, or put the value in quotes"
            raise _problem("a list or a mapping as a key", remedy, key.start_mark)
        if len(key.value) > _LONGEST_KEY:
            problem = f"a key of more than {_LONGEST_KEY:,} characters"
            raise _problem(problem, "shorten it", key.start_mark)
        if key.value in seen:
            raise _problem(f"the key {quoted(key.value)} appears twice", "keep one", key.start_mark)
        seen.add(key.value)
    for (_, before), (key, item) in pairwise(node.value if node.flow_style else ()):
        if before.tag in _NUMBERS and key.value[:1].isdigit() and item.tag == _NULL:
            problem = f"the comma splits {quoted(f'{before.value},{key.value}')} in two"
            raise _problem(problem, "write numbers like 1200 or 0.5", key.start_mark)


@dataclass(slots=True)
class _Extent:
    """The size of a YAML node once its aliases are expanded."""

    values: int = 1
    depth: int = 0


def _check_events(text: str) -> None:
    """Measure the text as its aliases would expand it, before anything is built."""
    values = 0
    anchors: dict[str | None, _Extent] = {}
    unfinished: list[tuple[str | None, int, _Extent]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            _check_spelling(event)
            anchors[event.anchor] = _Extent(MAX_VALUES)  # an alias inside it would never end
            unfinished.append((event.anchor, values, _Extent(depth=1)))
            extent = _Extent()
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, closed = unfinished.pop()
            anchors[anchor] = _Extent(values - values_before, closed.depth)
            extent = _Extent(0, closed.depth)
        elif isinstance(event, yaml.ScalarEvent):
            _check_spelling(event)
            extent = anchors[event.anchor] = _Extent(1 + len(event.value) // _CHARACTERS_PER_VALUE)
        else:
            extent = anchors.get(getattr(event, "anchor", ""), _Extent())
        values += extent.values
        if extent.depth and unfinished:
            parent = unfinished[-1][2]
            parent.depth = max(parent.depth, extent.depth + 1)
        if len(unfinished) + extent.depth > MAX_DEPTH:
            raise _problem(f"nested deeper than {MAX_DEPTH} levels", "flatten it", event.start_mark)
        if values > MAX_VALUES:
            problem = f"expands to more than {MAX_VALUES:,} values"
            raise _problem(problem, "trim it, or use fewer aliases", event.start_mark)


def _check_spelling(event: yaml.ScalarEvent | yaml.CollectionStartEvent) -> None:
    if event.tag not in _HARMLESS_TAGS:
        problem = f"{quoted(str(event.tag).replace(_TAG, '!!'))} reads as a YAML tag"
        raise _problem(problem, "remove it, or put the value in quotes", event.start_mark)
    if (
        isinstance(event, yaml.ScalarEvent)
        and not event.style
        and _CURLY_QUOTED.fullmatch(event.value)
    ):
        raise _problem("curly quotes", "use straight ones", event.start_mark)
