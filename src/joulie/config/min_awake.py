"""The value of `SLEEP_MIN_AWAKE`: how many nodes to keep awake for each selector, and when."""

import re
from typing import Annotated, NamedTuple
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta

from joulie.api.core import Model
from joulie.api.daily import DAYS, zone_named
from joulie.api.selectors import Selector, parse_selector
from joulie.api.text import quoted

MOST_ENTRIES = 64

_TIME_OF_DAY = re.compile(r"([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00")
_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_EXAMPLE = '[{"selector": "pool=gpu", "nodes": 2, "start": "08:00", "end": "18:00"}]'


class MinAwake(NamedTuple):
    """So many of the nodes that a selector matches, daily from `start` to `end`."""

    selector: Selector
    nodes: int
    start: str
    end: str
    days: frozenset[str]  # on which it starts; none: all
    zone: ZoneInfo


class _Entry(Model, frozen=True, forbid_unknown_fields=True):
    """One entry as it is written."""

    nodes: Annotated[int, Meta(ge=0)]
    selector: str = ""
    start: str | None = None
    end: str | None = None
    days: tuple[str, ...] = ()
    time_zone: str = "UTC"


def parse_min_awake(text: str) -> tuple[MinAwake, ...]:
    """Parse a JSON list of entries, or raise `ValueError`."""
    try:
        entries = msgspec.json.decode(text, type=list[_Entry], strict=False)
    except (msgspec.DecodeError, RecursionError) as exc:
        raise ValueError(f"{exc}; write it like {_EXAMPLE}") from exc
    if len(entries) > MOST_ENTRIES:
        raise ValueError(f"it has more than {MOST_ENTRIES} entries; join some")
    parsed = []
    for number, entry in enumerate(entries, start=1):
        try:
            parsed.append(_checked(entry))
        except ValueError as exc:
            raise ValueError(f"entry {number}: {exc}") from exc
    return tuple(parsed)


def _checked(entry: _Entry) -> MinAwake:
    if (entry.start is None) != (entry.end is None):
        raise ValueError("give both start and end, or neither")
    start, end = entry.start or "00:00", entry.end or "24:00"
    for time in (start, end):
        if not _TIME_OF_DAY.fullmatch(time):
            raise ValueError(f"{quoted(time)} is not a time of day; write it like 08:00 or 17:30")
    if start.zfill(5) in (end.zfill(5), "24:00"):
        raise ValueError("the window is empty; for a whole day leave out start and end")
    if (zone := zone_named(entry.time_zone)) is None:
        raise ValueError(f"{quoted(entry.time_zone)} is not a time zone like Europe/Zurich")
    days = frozenset(map(_day, entry.days))
    return MinAwake(parse_selector(entry.selector), entry.nodes, start, end, days, zone)


def _day(text: str) -> str:
    word = text.strip().lower()
    for day, name in zip(DAYS, _DAY_NAMES, strict=True):
        if len(word) >= len(day) and name.startswith(word):
            return day
    raise ValueError(f"{quoted(text)} is not a day; list each one, like Mon or Monday")
