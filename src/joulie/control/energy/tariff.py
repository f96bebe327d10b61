"""The variables that turn energy into money and carbon, and what a tariff charges over time."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import get_args
from zoneinfo import ZoneInfo

import numpy as np

from joulie.api.energy import CarbonKind
from joulie.api.errors import InputError
from joulie.api.text import quoted
from joulie.api.units import DAY, Seconds
from joulie.config.hours import MOST_PRICE, PricedWindow, parse_tariff, time_zone
from joulie.config.settings import number, one_of, optional, setting
from joulie.control.forecasts import PAST_DAYS, Forecast

# The least and the most that is believed, whether it is set or read.
PRICE_RANGE, PUE_RANGE, CARBON_G_RANGE = (-MOST_PRICE, MOST_PRICE), (1, 10), (0, 10_000)

_CLOCKS_CHANGE_ON: Seconds = 900.0  # in every time zone, on a quarter of an hour
_DAYS_AHEAD = 8


def _currency(text: str) -> str:
    if not re.fullmatch("([A-Za-z]{3})?", text):
        raise ValueError(f"{quoted(text)} is not a currency's code, such as EUR or USD")
    return text.upper()


@dataclass(frozen=True)
class RateSettings:
    """The price of energy, its carbon intensity, and the facility's overhead."""

    zone: ZoneInfo = setting(
        "ENERGY_TIME_ZONE",
        "UTC",
        time_zone,
        "The time zone of the accounts' days and of the tariff, such as `Europe/Zurich`.",
        fatal=True,
    )
    currency: str = setting(
        "ENERGY_CURRENCY",
        "",
        _currency,
        "The code of the prices' currency, such as `EUR`; needed with any price.",
        fatal=True,
    )
    price: float | None = setting(
        "ENERGY_PRICE",
        "",
        optional(number(*PRICE_RANGE)),
        "The price of a kWh, at all times or outside the tariff's windows.",
        fatal=True,
    )
    tariff: tuple[PricedWindow, ...] | None = setting(
        "ENERGY_TARIFF",
        "",
        optional(parse_tariff),
        "JSON list of windows with `start`, `end`, `days`, `months` and the `price` of a kWh. "
        "Where they overlap, the first counts. A window that ends before its start runs past "
        "midnight, and `days` and `months` are those on which it starts.",
        fatal=True,
    )
    price_query: str = setting(
        "ENERGY_PRICE_QUERY",
        "",
        str,
        "PromQL that gives the price, in place of `ENERGY_PRICE` and `ENERGY_TARIFF`. It is asked "
        "of `FACILITY_PROMETHEUS_ADDRESS`, or else of `PROMETHEUS_ADDRESS`. While it does not have "
        "exactly one value, energy is unpriced.",
    )
    price_unit: str | None = setting(
        "ENERGY_PRICE_UNIT",
        "",
        optional(one_of("kWh", "MWh")),
        "What that query gives the price of, `kWh` or `MWh`; needed with it.",
        fatal=True,
    )
    pue: float | None = setting(
        "ENERGY_PUE",
        "",
        optional(number(*PUE_RANGE)),
        "The facility's energy over the servers', by which cost and carbon are multiplied. "
        "Unset: 1.",
        fatal=True,
    )
    pue_query: str = setting(
        "ENERGY_PUE_QUERY",
        "",
        str,
        "PromQL that gives the PUE. It needs `ENERGY_PUE`, which counts while it has no value.",
    )
    carbon_g: float | None = setting(
        "ENERGY_CARBON_INTENSITY",
        "",
        optional(number(*CARBON_G_RANGE)),
        "Grams of CO2e in a kWh. Unset: what `FACILITY_CARBON_INTENSITY_QUERY` gives, "
        "else `CARBON_FORECAST`.",
        fatal=True,
    )
    carbon_kind: CarbonKind | None = setting(
        "ENERGY_CARBON_KIND",
        "",
        optional(one_of(*get_args(CarbonKind))),
        "`location-based`, `market-based`, `life-cycle` or `marginal`; needed with a fixed "
        "intensity. Unset: `marginal` for a marginal signal, and `location-based` for an average.",
        fatal=True,
    )

    def __post_init__(self) -> None:
        if self.price_query and (self.price is not None or self.tariff):
            raise InputError(
                "ENERGY_PRICE_QUERY replaces ENERGY_PRICE and ENERGY_TARIFF; unset it or them"
            )
        if self.tariff and self.price is None:
            raise InputError("ENERGY_TARIFF needs ENERGY_PRICE, the price outside its windows")
        if self.price_query and not self.price_unit:
            raise InputError("ENERGY_PRICE_QUERY needs ENERGY_PRICE_UNIT: kWh or MWh")
        if self.price_unit == "MWh" and not self.price_query:
            raise InputError(
                "ENERGY_PRICE_UNIT=MWh is only for ENERGY_PRICE_QUERY; "
                "unset it, and give the price of a kWh"
            )
        if self.has_price and not self.currency:
            raise InputError("a price needs ENERGY_CURRENCY, such as EUR or USD")
        if self.pue_query and self.pue is None:
            raise InputError("ENERGY_PUE_QUERY needs ENERGY_PUE, for when it has no value")
        if self.carbon_g is not None and not self.carbon_kind:
            kinds = ", ".join(get_args(CarbonKind))
            raise InputError(f"ENERGY_CARBON_INTENSITY needs ENERGY_CARBON_KIND, one of {kinds}")

    @property
    def has_price(self) -> bool:
        """Whether a price is set or queried."""
        return self.price is not None or bool(self.price_query)

    def mean_price(self, start: float, end: float) -> float:
        """The set price of a kWh between two times, weighted by time; NaN if none is set."""
        if self.price is None:
            return math.nan
        first, _ = self.price_from(start)
        at, excess = start, 0.0  # over the first price, so that a constant one stays exact
        while self.tariff and at < end:
            price, until = self.price_from(at)
            excess += (price - first) * (min(until, end) - at) / (end - start)
            at = until
        return first + excess

    def price_from(self, at: float) -> tuple[float, int]:
        """The set price at a time, and a later time until which it holds.

        It follows what the local clock shows, so a skipped hour has none and a repeated one has
        it twice.
        """
        second = math.floor(at)
        clock = int(datetime.fromtimestamp(second, self.zone).replace(tzinfo=UTC).timestamp())
        spans = [
            (opens, closes, each.price)
            for each in self.tariff or ()
            for opens, closes in each.window.spans(clock)
            if not each.months or datetime.fromtimestamp(opens, UTC).month in each.months
        ]
        prices = (price for opens, closes, price in spans if opens <= clock < closes)
        waits = [edge - clock for *edges, _ in spans for edge in edges if edge > clock]
        waits.append(_CLOCKS_CHANGE_ON - second % _CLOCKS_CHANGE_ON)
        otherwise = math.nan if self.price is None else self.price
        return next(prices, otherwise), second + int(min(waits))


def tariff_forecast(rates: RateSettings, now: float) -> Forecast | None:
    """The tariff's prices for the past days and the next eight; `None` without a tariff.

    It covers whole days of UTC, so it is the same for every `now` of one such day.
    """
    if not rates.tariff:
        return None
    today = now // DAY * DAY
    at, end = today - PAST_DAYS * DAY, today + (1 + _DAYS_AHEAD) * DAY
    starts: list[float] = []
    prices: list[float] = []
    while at < end:
        price, until = rates.price_from(at)
        if prices[-1:] != [price]:
            starts.append(at)
            prices.append(price)
        at = until
    edges = np.array([*starts, end], dtype=float)
    return Forecast("the tariff", edges[:-1], edges[1:], np.array(prices, dtype=float))
