"""Prices, PUE and carbon intensities from a real Prometheus with a past."""

import math
import socket
import time

import aiohttp
import numpy as np
import pytest
from prometheus_client import CollectorRegistry

from joulie.api.energy import AccountTerms
from joulie.config.settings import load
from joulie.control.readings import FacilityReadings
from joulie.controller.energy.rates import RateSource
from joulie.controller.metrics import Metrics
from joulie.controller.settings import Settings
from joulie.service.clock import Clock
from joulie.sim.sandbox.control_plane import ControlPlane
from tests.support.history import FLAGS, Past

HOUR = 3600
NOW = int(time.time()) // HOUR * HOUR
NOON, START = NOW - 12 * HOUR, NOW - 24 * HOUR
CARBON = {
    "ENABLE_FACILITY_METRICS": "true",
    "FACILITY_CARBON_INTENSITY_QUERY": "grid",
    "FACILITY_CARBON_INTENSITY_UNIT": "kg/kWh",
    "FACILITY_CARBON_INTENSITY_SIGNAL": "average",
}


@pytest.fixture(scope="module")
def prometheus(binaries, tmp_path_factory):
    def changing(before, after):
        return lambda times: np.where(times < NOON, float(before), float(after))

    plane = ControlPlane(tmp_path_factory.mktemp("rates"), binaries)
    try:
        past = Past(plane.start_prometheus({}, flags=FLAGS), NOW, scrape_s=60)
        past.series("spot", {"zone": "DE"}, changing(100, -20), START)
        past.series("spot", {"zone": "FR"}, 50, START)
        past.series("moved", {"pod": "old"}, 100, START, NOON)
        past.series("moved", {"pod": "new"}, 300, NOON)
        past.series("pue", {}, changing(1.2, 0.4), START)
        past.series("grid", {}, changing(0.2, 0.4), START)
        past.flush()
        yield past.url
    finally:
        plane.processes.stop_all(grace=0)


@pytest.fixture
async def source(prometheus):
    def make(**environ):
        settings = load(Settings, {"PROMETHEUS_ADDRESS": prometheus} | environ)
        return RateSource(session, settings, Metrics(CollectorRegistry()), Clock(lambda: NOW))

    async with aiohttp.ClientSession() as session:
        yield make


def priced_by(query):
    return {"ENERGY_CURRENCY": "EUR", "ENERGY_PRICE_QUERY": query, "ENERGY_PRICE_UNIT": "MWh"}


@pytest.mark.parametrize(
    ("query", "start", "end", "price"),
    [
        ('spot{zone="DE"}', NOW - 0.5, NOW - 0.25, -0.02),
        ('spot{zone="DE"}', NOON - 30, NOON + 10, (30 * 0.1 - 10 * 0.02) / 40),
        ('spot{zone="DE"} + 100 # with fees', START, NOW, 0.14),
        ("moved", NOON - HOUR, NOON + HOUR, 0.2),
        ("0", NOW - 60, NOW, 0),
    ],
)
async def test_a_price_is_that_of_its_own_span(source, query, start, end, price):
    rates = await source(**priced_by(query)).during(start, end, None)
    assert rates.price == pytest.approx(price)


@pytest.mark.parametrize(
    ("query", "logged"),
    [
        ("absent_series", "gave no_data"),
        ("0 / 0", "gave no_data"),
        ("1 / 0", "gave error"),
        ('moved{pod="old"}', "no value for part of the time"),
        ("spot", "aggregate them"),
        ("1e300", "check the query and its unit"),
        ("spot[5m]", "gave error"),
        ("spot{", "gave error"),
    ],
)
async def test_a_price_that_cannot_be_read_is_unknown(source, caplog, query, logged):
    rates = await source(**priced_by(query)).during(NOON - 60, NOON + 60, None)
    assert math.isnan(rates.price)
    assert "input energy_price" in caplog.text
    assert logged in caplog.text


async def test_a_price_that_has_ended_is_not_kept(source):
    rates = source(**priced_by('moved{pod="old"}'))
    assert (await rates.during(NOON - 60, NOON, None)).price == pytest.approx(0.1)
    assert math.isnan((await rates.during(NOON, NOON + 60, None)).price)


async def test_the_fixed_pue_stands_in_for_one_below_1(source):
    rates = source(ENERGY_PUE="1.5", ENERGY_PUE_QUERY="pue")
    assert (await rates.during(NOON - 60, NOON, None)).pue == pytest.approx(1.2)
    assert (await rates.during(NOON, NOON + 60, None)).pue == 1.5


async def test_the_latest_carbon_intensity_serves_only_the_present(source):
    rates, latest = source(**CARBON), FacilityReadings(carbon_g_per_kwh=410)
    assert rates.terms == AccountTerms(carbon_kind="location-based")
    assert (await rates.during(NOW - 30, NOW, latest)).carbon_g == 410
    assert (await rates.during(NOW - 30, NOW, FacilityReadings())).carbon_g == pytest.approx(400)
    assert (await rates.during(START, NOW, latest)).carbon_g == pytest.approx(300)


async def test_what_is_fixed_outlasts_prometheus(source):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = {"PROMETHEUS_ADDRESS": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        queried = source(**down, **CARBON, **priced_by("1"), ENERGY_PUE="2", ENERGY_PUE_QUERY="1")
        fixed = source(
            **down | CARBON,
            ENERGY_TIME_ZONE="Asia/Tokyo",
            ENERGY_CURRENCY="jpy",
            ENERGY_PRICE="-3",
            ENERGY_CARBON_INTENSITY="0",
            ENERGY_CARBON_KIND="market-based",
            ENERGY_TEAM_LABEL="team",
            ENERGY_WHAT_IF="true",
        )
        unknown = pytest.approx((math.nan, math.nan, 2), nan_ok=True)
        assert await queried.during(START, NOW, None) == unknown
        latest = FacilityReadings(carbon_g_per_kwh=410)
        assert await fixed.during(NOW - 30, NOW, latest) == (-3, 0, 1)
    assert fixed.terms == AccountTerms("Asia/Tokyo", "JPY", "market-based", "team", True)
