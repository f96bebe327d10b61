"""The variables that say where the forecasts come from."""

import re
from dataclasses import dataclass, field
from typing import Literal

from joulie.api.units import Seconds
from joulie.config.settings import http_url, interval, one_of, optional, setting

_CONFIG_MAP = re.compile(
    r"configmap:([a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?/[\w.-]{1,253})", re.ASCII
)
_ENERGY_CHARTS = re.compile(r"energy-charts:([A-Za-z0-9-]{2,32})")
_SHORTEST_INTERVAL: Seconds = 60.0


@dataclass(frozen=True)
class Origin:
    """Where one forecast comes from. `where` is `NAME/KEY`, a URL or a bidding zone."""

    kind: Literal["configmap", "url", "energy-charts", "carbon-intensity-gb"]
    where: str = field(default="", repr=False)


def _series(text: str, service: str) -> Origin:
    if found := _CONFIG_MAP.fullmatch(text):
        return Origin("configmap", found[1])
    if text.lower().startswith(("http://", "https://")):
        try:
            return Origin("url", http_url(text))
        except ValueError:
            pass
    # Not cited: a mistyped URL may hold a password.
    raise ValueError(f"write configmap:NAME/KEY, an http or https URL, or {service}")


def _price_origin(text: str) -> Origin:
    if found := _ENERGY_CHARTS.fullmatch(text):
        return Origin("energy-charts", found[1])
    return _series(text, "energy-charts:ZONE, like energy-charts:DE-LU")


def _carbon_origin(text: str) -> Origin:
    if text == "carbon-intensity-gb":
        return Origin("carbon-intensity-gb")
    return _series(text, "carbon-intensity-gb")


def _polite_interval(text: str) -> Seconds:
    if (seconds := interval(text)) < _SHORTEST_INTERVAL:
        raise ValueError(f"{text} must be at least 1m")
    return seconds


@dataclass(frozen=True)
class ForecastSettings:
    """The sources of the forecasts. None is contacted unless it is named."""

    price: Origin | None = setting(
        "PRICE_FORECAST",
        "",
        optional(_price_origin),
        "Where the forecast of prices comes from: `configmap:NAME/KEY`, the URL of a CSV series, "
        "or `energy-charts:ZONE`. It needs `ENERGY_CURRENCY`. Unset: `ENERGY_TARIFF`.",
        fatal=True,
    )
    price_unit: str | None = setting(
        "PRICE_FORECAST_UNIT",
        "",
        optional(one_of("kWh", "MWh")),
        "What a series' column gives the price of, `kWh` or `MWh`, if it is named just `price`.",
        fatal=True,
    )
    carbon: Origin | None = setting(
        "CARBON_FORECAST",
        "",
        optional(_carbon_origin),
        "Where the forecast of carbon intensity comes from: `configmap:NAME/KEY`, the URL of a "
        "CSV series, or `carbon-intensity-gb`. The series' column is `direct_gco2e_per_kwh`, or "
        "`lifecycle_gco2e_per_kwh` with `ENERGY_CARBON_KIND=life-cycle`.",
        fatal=True,
    )
    interval: Seconds = setting(
        "FORECAST_INTERVAL",
        "30m",
        _polite_interval,
        "How often a URL or a public service is asked, at least `1m`.",
    )
    energy_charts_address: str = setting(
        "ENERGY_CHARTS_ADDRESS",
        "https://api.energy-charts.info",
        http_url,
        "Where `energy-charts:ZONE` is asked. Set it for a mirror.",
        fatal=True,
    )
    carbon_intensity_gb_address: str = setting(
        "CARBON_INTENSITY_GB_ADDRESS",
        "https://api.carbonintensity.org.uk",
        http_url,
        "Where `carbon-intensity-gb` is asked. Set it for a mirror.",
        fatal=True,
    )
