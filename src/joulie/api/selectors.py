"""Kubernetes label selectors, evaluated locally against watch caches."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from joulie.api.text import quoted

VALUE_PATTERN = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DOMAIN_PATTERN = r"[a-z0-9](?:[-a-z0-9.]{0,251}[a-z0-9])?"
KEY_PATTERN = rf"(?:{_DOMAIN_PATTERN}/)?{VALUE_PATTERN}"
_PRESENCE = re.compile(rf"(!?)\s*({KEY_PATTERN})")
_COMPARISON = re.compile(rf"({KEY_PATTERN})\s*(==|!=|=|<|>)\s*({VALUE_PATTERN})?")
_MEMBERSHIP = re.compile(rf"({KEY_PATTERN})\s+(in|notin)\s*\(([^()]*)\)")
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^(]*\))")
_OPERATORS = {
    **dict.fromkeys(("=", "==", "in"), "In"),
    **dict.fromkeys(("!=", "notin"), "NotIn"),
    "<": "Lt",
    ">": "Gt",
}
_LONGEST_TEXT = 4096


def is_node_name(text: str) -> bool:
    """Whether the text has the length and the characters of a Node's name."""
    return re.fullmatch(_DOMAIN_PATTERN, text) is not None


def is_label_key(text: str) -> bool:
    """Whether the text is a label's key: a name, with or without a domain before it."""
    return re.fullmatch(KEY_PATTERN, text) is not None


def is_label_value(text: str) -> bool:
    """Whether the text is a label's value, which may be empty."""
    return not text or re.fullmatch(VALUE_PATTERN, text) is not None


@dataclass(frozen=True)
class Requirement:
    """One test of one label. Operators are spelled as in a node affinity."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        """Whether the labels pass this test. An unknown operator matches nothing."""
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        try:
            excess = int(value or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return {"Gt": excess > 0, "Lt": excess < 0}.get(self.operator, False)


@dataclass(frozen=True)
class Selector:
    """A label selector. All its requirements must hold, so an empty one matches everything."""

    text: str
    requirements: tuple[Requirement, ...]

    def matches(self, labels: Mapping[str, str]) -> bool:
        """Whether the labels meet every requirement."""
        return all(requirement.matches(labels) for requirement in self.requirements)


def parse_selector(text: str) -> Selector:
    """Parse a selector as `kubectl --selector` takes it, or raise `ValueError`."""
    text = text.strip()
    if len(text) > _LONGEST_TEXT:
        raise ValueError(f"a selector may have at most {_LONGEST_TEXT} characters")
    terms = _COMMA_OUTSIDE_BRACKETS.split(text) if text else []
    return Selector(text, tuple(_parse_requirement(term.strip()) for term in terms))


def _parse_requirement(term: str) -> Requirement:
    if match := _PRESENCE.fullmatch(term):
        return Requirement(match[2], "DoesNotExist" if match[1] else "Exists")
    if match := _COMPARISON.fullmatch(term) or _MEMBERSHIP.fullmatch(term):
        operator = _OPERATORS[match[2]]
        values = tuple(value.strip() for value in (match[3] or "").split(","))
        valid = str.isdigit if operator in ("Gt", "Lt") else is_label_value
        if all(map(valid, values)):
            return Requirement(match[1], operator, values)
    raise ValueError(
        f"{quoted(term)} is not a label selector; write it like key=value, !key or key in (a,b)"
    )
