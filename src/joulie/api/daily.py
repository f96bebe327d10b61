"""Times of day that recur in a time zone, such as 17:00 to 20:00 on weekdays."""

from collections.abc import Collection, Iterator
from datetime import datetime, time, timedelta
from functools import lru_cache
from typing import get_args
from zoneinfo import ZoneInfo

from joulie.api.budgets import Day

DAYS: tuple[Day, ...] = get_args(Day)


@lru_cache(maxsize=1024)
def zone_named(name: str) -> ZoneInfo | None:
    """The time zone of that name; `None` if it is not known."""
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return None


def daily_spans(
    start: str, end: str, days: Collection[str], zone: ZoneInfo, now: float
) -> Iterator[tuple[float, float]]:
    """The times at which a daily window opens and closes, within a day of `now`.

    An end before the start is on the next day. `days` are those on which it starts, or else all.
    """
    opens, closes = _since_midnight(start), _since_midnight(end)
    if closes <= opens:
        closes += timedelta(days=1)
    today = datetime.fromtimestamp(now, zone)
    for offset in (-1, 0, 1):
        midnight = datetime.combine(today.date() + timedelta(offset), time(), today.tzinfo)
        if not days or DAYS[midnight.weekday()] in days:
            # Where the clocks change, an hour has two readings: the longer window counts.
            yield (
                min((midnight + opens).replace(fold=fold).timestamp() for fold in (0, 1)),
                max((midnight + closes).replace(fold=fold).timestamp() for fold in (0, 1)),
            )


def _since_midnight(clock: str) -> timedelta:
    hours, minutes = clock.split(":")
    return timedelta(hours=int(hours), minutes=int(minutes))
