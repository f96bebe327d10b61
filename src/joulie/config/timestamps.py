"""Reads a table's column of times, as exports and spreadsheets write them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import lru_cache

from joulie.api.text import quoted
from joulie.config.tables import CsvRow

_YEARS = range(1970, 2200)
_UNIX_SECONDS = re.compile(r"[0-9]{9,10}")
_STAMP = re.compile(
    r"(?P<date>.{6,20}?)(?:(?:T|,? +)(?P<hour>[0-9]{1,2})(?P<rest>:[0-9]{2}(?::[0-9.]{2,12})?)"
    r" ?(?P<half>[AP]M)? ?(?:Z|UTC|GMT)?(?P<offset>[+-][0-9:]{2,5})?)?"
)
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y")
_SLASHED = ("%d/%m/%Y", "%m/%d/%Y")
_REMEDY = "write it like 2026-01-31T17:00:00Z"


def column_times(rows: Sequence[CsvRow], column: str) -> list[float]:
    """Each row's time in Unix seconds. One without an offset is in UTC. Raises `InputError`.

    A date like 01/02/2026 counts only if another row shows whether the day comes first.
    """
    readings = [[_parse(row.text(column), slashed) for row in rows] for slashed in _SLASHED]
    best, other = sorted(readings, key=lambda times: times.count(None))
    is_settled = None in other
    times = []
    for row, moment, alternative in zip(rows, best, other, strict=True):
        text = quoted(row.text(column))
        if moment is None:
            raise row.error(column, f"{text} is not a date with a time; {_REMEDY}")
        if moment != alternative and not is_settled:
            raise row.error(column, f"{text} may have the day or the month first; {_REMEDY}")
        times.append(moment)
    return times


def _parse(text: str, slashed: str) -> float | None:
    if _UNIX_SECONDS.fullmatch(text):
        return float(text)
    stamp = _STAMP.fullmatch(text.upper())
    if not (stamp and (day := _date(stamp["date"], slashed))):
        return None
    hour = int(stamp["hour"] or 0)
    if stamp["half"] and hour <= 12:
        hour = hour % 12 + 12 * (stamp["half"] == "PM")
    try:
        clock = time.fromisoformat(f"{hour:02}{stamp['rest'] or ''}{stamp['offset'] or ''}")
    except ValueError:
        return None
    return datetime.combine(day, clock, clock.tzinfo or UTC).timestamp()


@lru_cache(maxsize=64)
def _date(text: str, slashed: str) -> date | None:
    for spelling in (*_DATES, slashed):
        with suppress(ValueError):
            day = datetime.strptime(text, spelling).replace(tzinfo=UTC).date()
            return day if day.year in _YEARS else None
    return None
