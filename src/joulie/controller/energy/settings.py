"""The variables that say how often the energy accounts are written, and how long they are kept."""

from dataclasses import dataclass

from joulie.api.energy import Grouping
from joulie.api.units import Seconds
from joulie.config.settings import integer, interval, setting

_days = integer(7, 3660)


@dataclass(frozen=True)
class StoreSettings:
    """The pace of the writes to EnergyAccounts, and their retention."""

    interval: Seconds = setting(
        "ENERGY_STORE_INTERVAL",
        "1m",
        interval,
        "Time between writes of the accounts. Large ones by workload or node wait twice as long.",
    )
    # A default in the place of a mistyped value could delete what was to be kept.
    retention_days: int = setting(
        "ENERGY_RETENTION_DAYS",
        "400",
        _days,
        "Days for which the accounts by namespace and team are kept, from 7 to 3660.",
        fatal=True,
    )
    detail_days: int = setting(
        "ENERGY_DETAIL_DAYS",
        "35",
        _days,
        "Days for which the accounts by workload and by node are kept, from 7 to 3660.",
        fatal=True,
    )

    def days_of(self, by: Grouping) -> int:
        """The days before today for which this grouping is kept."""
        return self.retention_days if by == "namespace" else self.detail_days
