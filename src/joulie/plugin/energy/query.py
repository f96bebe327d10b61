"""What the user asks of the accounts."""

import calendar
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal

from joulie.api.energy import Grouping


@dataclass(frozen=True)
class EnergyQuery:
    """A period, the rows to show for it, and their form."""

    since: int | date = 7  # a number of days that ends with today, or the first day
    one_month: bool = False
    by: Grouping | Literal["team"] = "namespace"
    shares_idle: bool = False
    namespace: str = ""
    form: Literal["table", "json", "csv", "html"] = "table"

    @property
    def grouping(self) -> Grouping:
        """The grouping of the accounts that hold these rows."""
        return "namespace" if self.by == "team" else self.by

    def period(self, today: date) -> tuple[date, date]:
        """The first and the last day. The last is never after today, though the first may be."""
        if isinstance(self.since, int):
            return today - timedelta(self.since - 1), today
        first = self.since
        end_of_month = first.replace(day=calendar.monthrange(first.year, first.month)[1])
        return first, min(today, end_of_month) if self.one_month else today
