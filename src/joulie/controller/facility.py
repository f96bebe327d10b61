"""Polls the building's meters. An input that does not answer is unknown, not its last value."""

import asyncio
import logging
import math
from collections.abc import Mapping
from dataclasses import replace

import aiohttp

from joulie.control.readings import FacilityReadings
from joulie.controller.input_settings import FacilitySettings
from joulie.controller.metrics import InputLog, Metrics
from joulie.telemetry.prometheus import Prometheus, PrometheusSettings, QueryResult
from joulie.telemetry.promql import FACILITY_INPUTS, facility_query

log = logging.getLogger(__name__)

_DEFAULT_ADDRESS = "http://prometheus-operated.monitoring:9090"
# Sensors that fail report -127, 255 and the like.
_AIR_CELSIUS = (-90.0, 100.0)


def facility_prometheus(
    session: aiohttp.ClientSession, settings: FacilitySettings, server: PrometheusSettings
) -> Prometheus:
    """A client of the Prometheus that has the facility's series."""
    return Prometheus(session, settings.address or server.address or _DEFAULT_ADDRESS, server)


class FacilityMeter:
    """Reads the facility's inputs from Prometheus, and exports them as metrics."""

    def __init__(
        self,
        session: aiohttp.ClientSession,
        settings: FacilitySettings,
        server: PrometheusSettings,
        metrics: Metrics,
    ) -> None:
        self._prometheus = facility_prometheus(session, settings, server)
        self._settings = settings
        self._metrics = metrics
        self._inputs = InputLog(metrics)
        self._queries = {}
        for name in FACILITY_INPUTS:
            override = getattr(settings, name)
            if query := facility_query(server.dialect, name, settings.preset, override):
                self._queries[name] = query
                log.info("input facility %s: %s", name, query.text)
        if settings.preset == "legacy":
            log.warning("FACILITY_PRESET=legacy is deprecated; use otel or custom")

    async def measure(self) -> FacilityReadings:
        """Poll every input once."""
        values = await asyncio.gather(*map(self._read, self._queries))
        read = dict(zip(self._queries, values, strict=True))
        single = {name: found[""] for name, found in read.items() if "" in found}
        self.export(single)
        carbon = single.get("carbon_intensity", math.nan) * self._settings.carbon_grams_per_kwh
        if single.get("it_power") and "cooling_power" in single:
            pue = 1 + single["cooling_power"] / single["it_power"]
            log.info("facility measured", extra={"pue": round(pue, 3)})
        return FacilityReadings(
            outdoor_c=single.get("ambient_temp", math.nan),
            it_w=single.get("it_power", math.nan),
            carbon_g_per_kwh=carbon,
            zone_c=read.get("zone_ambient_temp", {}),
            rack_w=read.get("rack_power", {}),
            inlet_c=read.get("node_inlet_temp", {}),
        )

    def export(self, values: Mapping[str, float]) -> None:
        """Export the facility-wide values as metrics, and clear those that have no value."""
        settings = self._settings
        for name, gauge in self._metrics.facility.items():
            if name not in values:
                gauge.clear()
            elif name == "carbon_intensity":
                grams = values[name] * settings.carbon_grams_per_kwh
                gauge.labels(settings.carbon_signal).set(grams)
            else:
                gauge.labels(settings.preset).set(values[name])

    async def _read(self, name: str) -> Mapping[str, float]:
        answer = _within_range(name, await self._prometheus.query(self._queries[name]))
        self._inputs.note(name, answer)
        return answer.values


def _within_range(name: str, answer: QueryResult) -> QueryResult:
    """Drop the values that no working meter gives, and mark the answer as partial or failed."""
    least, most = _AIR_CELSIUS if name.endswith("_temp") else (0.0, math.inf)
    values = {key: value for key, value in answer.values.items() if least <= value <= most}
    if len(values) < len(answer.values):
        remark = f"a value is outside {least:g} to {most:g}; check the meter and its unit"
        return QueryResult("partial" if values else "error", values, remark)
    if name == "carbon_intensity" and answer.not_finite:
        return replace(answer, result="error")
    return answer
