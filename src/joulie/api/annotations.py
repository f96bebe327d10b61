"""Finds the mistakes that keep Joulie's pod annotations from meaning what their writer meant."""

import difflib
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice

from joulie.api.core import ObjectMeta
from joulie.api.labels import CONSOLIDATE, MAX_SLOWDOWN, WORKLOAD_CLASS
from joulie.api.pods import parse_slowdown
from joulie.api.text import quoted

_BY_NAME = {key.partition("/")[2]: key for key in (WORKLOAD_CLASS, MAX_SLOWDOWN, CONSOLIDATE)}
_CLASSES = ("performance", "standard")
# A name behind `joulie.io/`, or behind a slip of the hand like `joule.io/` or `joulie.io.`.
_LIKE_OURS = re.compile(r"j[oulie]{3,6}(?:\.[a-z]{1,3})?[/.-](.{1,30})")
_LIKENESS = 0.75
_MOST_KEYS = 8


def mistakes_on_pod(pod: ObjectMeta) -> tuple[str, ...]:
    """A sentence on each of Joulie's annotations that the pod has in a form that does not work."""
    notes, found = pod.annotations, []
    for key, meant in _our_keys(notes):
        if key == meant:
            found += _value_mistake(key, notes[key])
        elif meant not in notes:
            found.append(f"The annotation {quoted(key)} is ignored; write {meant}.")
    for key, meant in _our_keys(pod.labels):
        if key == CONSOLIDATE:  # which may be a label too
            found += _value_mistake(key, pod.labels[key])
        elif meant not in notes:
            found.append(f"The label {quoted(key)} is ignored; write the annotation {meant}.")
    return tuple(found)


def meant_keys(metadata: ObjectMeta) -> frozenset[str]:
    """Those of Joulie's pod annotations that an object has, even as a label or misspelt."""
    both = (metadata.annotations, metadata.labels)
    return frozenset(meant for each in both for _, meant in _our_keys(each))


def mistakes_on_owner(kind: str, name: str, keys: frozenset[str], pod: ObjectMeta) -> list[str]:
    """A sentence on each of an owner's `meant_keys` that its pod, or pod template, lacks."""
    return [
        f"{key} has no effect on the {kind} {quoted(name)} itself; "
        "move it to the annotations of its pod template."
        for key in sorted(keys - meant_keys(pod))
    ]


def _our_keys(given: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each key that is or resembles one of ours, with that one."""
    if not given:
        return
    for key in islice((key for key in given if key.startswith(("j", "J"))), _MOST_KEYS):
        if meant := _meant_by(key):
            yield key, meant
    # Without a prefix it may be anyone's, so only its value tells.
    if given.get("workload-class") in _CLASSES:
        yield "workload-class", WORKLOAD_CLASS


@lru_cache(maxsize=1024)
def _meant_by(key: str) -> str:
    if not (match := _LIKE_OURS.fullmatch(key.lower())):
        return ""
    ending = [name for name in _BY_NAME if name.endswith(f"-{match[1]}")]
    alike = ending or difflib.get_close_matches(match[1], _BY_NAME, 1, _LIKENESS)
    return _BY_NAME[alike[0]] if alike else ""


def _value_mistake(key: str, value: str) -> list[str]:
    word, said = value.strip().lower(), f"{key} is {quoted(value)}"
    if key == WORKLOAD_CLASS and word not in _CLASSES:
        return [f"{said}, which is ignored; write performance or standard."]
    if key == CONSOLIDATE and word not in ("true", "false"):
        return [f"{said}, which counts as false; write true or false."]
    if key == MAX_SLOWDOWN:
        try:
            parse_slowdown(word)
        except ValueError:
            effect = "counts as 0" if word else "is ignored"
            return [f"{said}, which {effect}; write a slowdown under 100%, like 5% or 0.05."]
    return []
