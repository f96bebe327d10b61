"""Settings that name times of day: `CONSOLIDATE_HOURS`, `SLEEP_MIN_AWAKE`, `ENERGY_TARIFF`."""

import re
from collections.abc import Callable, Iterator
from typing import Annotated, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta

from joulie.api.core import Model
from joulie.api.daily import DAYS, daily_spans, zone_named
from joulie.api.selectors import Selector, parse_selector
from joulie.api.text import quoted

Entry = TypeVar("Entry")
T = TypeVar("T")

MOST_ENTRIES = 64
MOST_PRICE = 1_000_000  # for a kWh, in any currency and of either sign

_TIME_OF_DAY = re.compile(r"([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00")
_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


class DailyWindow(NamedTuple):
    """The time from `start` to `end` of each day."""

    start: str
    end: str
    days: frozenset[str]  # on which it starts; none: all
    zone: ZoneInfo

    def spans(self, now: float) -> Iterator[tuple[float, float]]:
        """The times at which it opens and closes, within a day of `now`."""
        return daily_spans(*self, now)

    def holds_at(self, now: float) -> bool:
        """Whether it is open at that time."""
        return any(opens <= now < closes for opens, closes in self.spans(now))


class MinAwake(NamedTuple):
    """So many of the nodes that a selector matches, within a window."""

    selector: Selector
    nodes: int
    window: DailyWindow


class PricedWindow(NamedTuple):
    """The price of a kWh within a window. Its zone is UTC, which stands for the local clock."""

    price: float
    months: frozenset[int]  # in which it starts; none: all
    window: DailyWindow


class _HoursEntry(Model, frozen=True, forbid_unknown_fields=True):
    """The times and days of a window as they are written."""

    start: str | None = None
    end: str | None = None
    days: tuple[str, ...] = ()


class _WindowEntry(_HoursEntry, frozen=True):
    """A window with a time zone of its own."""

    time_zone: str = "UTC"


class _MinAwakeEntry(_WindowEntry, frozen=True, kw_only=True):
    """An entry of `SLEEP_MIN_AWAKE` as it is written."""

    nodes: Annotated[int, Meta(ge=0)]
    selector: str = ""


class _TariffEntry(_HoursEntry, frozen=True, kw_only=True):
    """An entry of `ENERGY_TARIFF` as it is written."""

    price: Annotated[float, Meta(ge=-MOST_PRICE, le=MOST_PRICE)]
    months: tuple[Annotated[int, Meta(ge=1, le=12)], ...] = ()


def parse_windows(text: str) -> tuple[DailyWindow, ...]:
    """Parse a JSON list of windows, or raise `ValueError`."""
    example = '[{"start": "22:00", "end": "06:00", "timeZone": "Europe/Zurich"}]'
    return _parse(text, list[_WindowEntry], _window, example)


def parse_min_awake(text: str) -> tuple[MinAwake, ...]:
    """Parse a JSON list of windows that each have a number of nodes, or raise `ValueError`."""
    example = '[{"selector": "pool=gpu", "nodes": 2, "start": "08:00", "end": "18:00"}]'
    return _parse(text, list[_MinAwakeEntry], _min_awake, example)


def parse_tariff(text: str) -> tuple[PricedWindow, ...]:
    """Parse a JSON list of windows that each have a price, or raise `ValueError`."""
    example = '[{"start": "07:00", "end": "20:00", "days": ["Mon"], "months": [1], "price": 0.3}]'
    return _parse(text, list[_TariffEntry], _priced, example)


def time_zone(name: str) -> ZoneInfo:
    """Parse the name of a time zone, or raise `ValueError`."""
    if (zone := zone_named(name)) is None:
        raise ValueError(f"{quoted(name)} is not a time zone like Europe/Zurich")
    return zone


def _parse(
    text: str, kind: type[list[Entry]], checked: Callable[[Entry], T], example: str
) -> tuple[T, ...]:
    try:
        entries = msgspec.json.decode(text, type=kind, strict=False)
    except (msgspec.DecodeError, RecursionError) as exc:
        raise ValueError(f"{exc}; write it like {example}") from exc
    if len(entries) > MOST_ENTRIES:
        raise ValueError(f"it has more than {MOST_ENTRIES} entries; join some")
    parsed = []
    for number, entry in enumerate(entries, start=1):
        try:
            parsed.append(checked(entry))
        except ValueError as exc:
            raise ValueError(f"entry {number}: {exc}") from exc
    return tuple(parsed)


def _min_awake(entry: _MinAwakeEntry) -> MinAwake:
    return MinAwake(parse_selector(entry.selector), entry.nodes, _window(entry))


def _priced(entry: _TariffEntry) -> PricedWindow:
    return PricedWindow(entry.price, frozenset(entry.months), _hours(entry, "UTC"))


def _window(entry: _WindowEntry) -> DailyWindow:
    return _hours(entry, entry.time_zone)


def _hours(entry: _HoursEntry, zone_name: str) -> DailyWindow:
    if (entry.start is None) != (entry.end is None):
        raise ValueError("give both start and end, or neither")
    start, end = entry.start or "00:00", entry.end or "24:00"
    for time in (start, end):
        if not _TIME_OF_DAY.fullmatch(time):
            raise ValueError(f"{quoted(time)} is not a time of day; write it like 08:00 or 17:30")
    if start.zfill(5) in (end.zfill(5), "24:00"):
        raise ValueError("the window is empty; for a whole day leave out start and end")
    return DailyWindow(start, end, frozenset(map(_day, entry.days)), time_zone(zone_name))


def _day(text: str) -> str:
    word = text.strip().lower()
    for day, name in zip(DAYS, _DAY_NAMES, strict=True):
        if len(word) >= len(day) and name.startswith(word):
            return day
    raise ValueError(f"{quoted(text)} is not a day; list each one, like Mon or Monday")
