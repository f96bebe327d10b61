"""Finds the price, the carbon intensity and the PUE of a span of time, from settings or series.

A span for which a query has no value stays without that rate. The last value never stands in.
"""

import asyncio
import math
from collections.abc import Sequence
from typing import NamedTuple

import aiohttp

from joulie.api.energy import AccountTerms
from joulie.api.units import Seconds
from joulie.control.energy.tariff import CARBON_G_RANGE, PRICE_RANGE, PUE_RANGE
from joulie.control.energy.totals import Rates
from joulie.control.readings import FacilityReadings
from joulie.controller.facility import facility_prometheus
from joulie.controller.forecasts.meter import ForecastMeter
from joulie.controller.forecasts.source import TIMEOUT
from joulie.controller.forecasts.spans import mean_between
from joulie.controller.metrics import InputLog, Metrics
from joulie.controller.settings import Settings
from joulie.service.clock import Clock
from joulie.telemetry.fetch import FetchError
from joulie.telemetry.prometheus import PastSeries, QueryResult
from joulie.telemetry.promql import facility_query

_TIMEOUT: Seconds = 10.0
_SHORTEST_STEP, _MOST_STEPS = 15, 1440
_PRESENT: Seconds = 120.0  # the facility's latest reading serves a span that began since then
_SYSTEM_CLOCK = Clock()


class _Series(NamedTuple):
    """A query for one rate, with the factor to our unit and the range that is believed."""

    name: str
    query: str
    factor: float
    bounds: tuple[float, float]


class RateSource:
    """Gives each interval its rates. `terms` are those of the accounts that they go into."""

    def __init__(
        self,
        session: aiohttp.ClientSession,
        settings: Settings,
        metrics: Metrics,
        clock: Clock = _SYSTEM_CLOCK,
        forecasts: ForecastMeter | None = None,
    ) -> None:
        rates, facility, server = settings.rates, settings.facility, settings.prometheus
        self.terms = metrics.energy.terms = AccountTerms(
            time_zone=rates.zone.key,
            currency=rates.currency if rates.has_price or settings.price_from_forecast else "",
            carbon_kind=settings.carbon_kind,
            team_label=settings.accounts.team_label or "",
            what_if=settings.accounts.what_if,
        )
        self._settings, self._clock, self._inputs = settings, clock, InputLog(metrics)
        self._forecasts = forecasts
        self._prometheus = facility_prometheus(session, facility, server)
        per_kwh = 1e-3 if rates.price_unit == "MWh" else 1.0
        self._price = _Series("energy_price", rates.price_query, per_kwh, PRICE_RANGE)
        self._pue = _Series("energy_pue", rates.pue_query, 1.0, PUE_RANGE)
        text = facility.carbon_intensity if settings.reads_carbon else ""
        query = facility_query(server.dialect, "carbon_intensity", "custom", text)
        grams = facility.carbon_grams_per_kwh
        self._carbon = _Series("energy_carbon", query.text if query else "", grams, CARBON_G_RANGE)

    async def during(self, start: float, end: float, facility: FacilityReadings | None) -> Rates:
        """The mean rates between two times. A failure makes a rate unknown, and is not raised."""
        rates = self._settings.rates
        price, carbon_g, pue = await asyncio.gather(
            self._mean(self._price, start, end, rates.mean_price(start, end)),
            self._carbon_g(start, end, facility),
            self._mean(self._pue, start, end, rates.pue or 1.0),
        )
        settings, meter = self._settings, self._forecasts
        if meter and (settings.price_from_forecast or settings.carbon_from_forecast):
            await meter.first_polls(TIMEOUT)  # else the time before a restart would go unpriced
            if settings.price_from_forecast:
                price = mean_between(meter.latest.price, start, end)
            if settings.carbon_from_forecast:
                carbon_g = mean_between(meter.latest.carbon, start, end)
        return Rates(price, carbon_g, pue)

    async def _carbon_g(self, start: float, end: float, facility: FacilityReadings | None) -> float:
        if (fixed := self._settings.rates.carbon_g) is not None:
            return fixed
        is_present = start >= self._clock.now() - _PRESENT
        if is_present and facility and facility.carbon_g_per_kwh <= CARBON_G_RANGE[1]:
            return facility.carbon_g_per_kwh
        return await self._mean(self._carbon, start, end, math.nan)

    async def _mean(self, series: _Series, start: float, end: float, otherwise: float) -> float:
        if not series.query:
            return otherwise
        first = math.floor(start)
        last = max(first + 1, math.floor(end))
        times = range(first, last, max(_SHORTEST_STEP, math.ceil((last - first) / _MOST_STEPS)))
        try:
            async with asyncio.timeout(_TIMEOUT):
                found, is_partial = await self._prometheus.past(series.query, times)
        except (FetchError, TimeoutError) as exc:
            answer = QueryResult("error", remark=str(exc) or f"no answer within {_TIMEOUT:g} s")
        else:
            answer = _weighted(series, found, times)
            if is_partial and not self._settings.prometheus.use_partial_answers:
                remark = "data is missing; mend that, or set PROMETHEUS_USE_PARTIAL_ANSWERS"
                answer = QueryResult("partial", remark=remark)
        self._inputs.note(series.name, answer)
        return answer.values.get("", otherwise)


def _weighted(series: _Series, found: Sequence[PastSeries], times: range) -> QueryResult:
    """The mean of an answer that has one value at each time, which holds until the next."""
    # An exporter that restarts goes on under other labels, so the series are taken together.
    points = {
        (at, value * series.factor)
        for each in found
        for at, value in each.values
        if math.isfinite(value)
    }
    values, (least, most) = dict(points), series.bounds
    if len(values) < len(points):
        return QueryResult("error", remark="there are several series; aggregate them in the query")
    if not all(least <= value <= most for value in values.values()):
        remark = f"a value is outside {least:,} to {most:,}; check the query and its unit"
        return QueryResult("error", remark=remark)
    if not values:
        return QueryResult("no_data")
    if len(values) < len(times):
        return QueryResult("partial", remark="it has no value for part of the time")
    total = sum(
        values[at] * min(times.step, times.stop - own)
        for at, own in zip(sorted(values), times, strict=False)
    )
    return QueryResult("success", {"": total / (times.stop - times.start)})
