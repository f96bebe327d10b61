from math import nan

import numpy as np
import pytest

from joulie.api.labels import COOLING_ZONE, RACK
from joulie.control.figures import FleetFigures
from joulie.control.readings import FacilityReadings, PowerHistory, PowerSourceInfo, SourceNames
from tests.support.control import Cluster, cpu_node

SOURCE = PowerSourceInfo(SourceNames("read", "failed", "not asked"))


def table_of(key, values):
    cluster = Cluster()
    for value in values:
        cluster.add(cpu_node(), **{key: value})
    return cluster.state.table


def twin(power=1160, budget=1680, tdp=2320, ambient=25, feed=30_000):
    table = table_of(RACK, [""])
    readings = PowerHistory(SOURCE).record(table.rows, np.array([power], float), 0, 0)
    facility, ratings = FacilityReadings(ambient, feed), np.array([[budget], [tdp]], float)
    figures = FleetFigures(table, readings, facility, ratings, 50_000, False).of(table.names[0])
    return {
        key: getattr(figures, key) for key in ("headroom", "cooling_stress", "psu_stress", "pue")
    }


def trends(history, now, **watts):
    rows = {name: row for row, name in enumerate(watts)}
    readings = history.record(rows, np.array(list(watts.values()), float), now, now)
    return readings.columns(rows)[1].tolist()


def test_an_eco_gpu_node():
    expected = {"headroom": 30.95, "cooling_stress": 55.56, "psu_stress": 60, "pue": 1.244}
    assert twin() == pytest.approx(expected, abs=0.005)
    assert twin(budget=2320)["headroom"] == 50


def test_unknown_power_is_not_an_idle_node():
    unknown = twin(power=nan)
    assert np.isnan([unknown["headroom"], unknown["cooling_stress"], unknown["pue"]]).all()
    assert np.isnan(twin(power=nan, budget=0)["headroom"])
    assert np.isnan(twin(feed=nan, budget=nan)["psu_stress"])


@pytest.mark.parametrize(("ambient", "stress"), [(nan, 50), (0, 50 / 1.4), (80, 100)])
def test_cooling_depends_on_the_air(ambient, stress):
    assert twin(ambient=ambient)["cooling_stress"] == pytest.approx(stress)


def test_headroom_is_negative_above_the_budget_and_full_without_one():
    assert twin(power=2100)["headroom"] == -25
    assert twin(budget=0)["headroom"] == 100


def test_the_trend_spans_five_minutes():
    history = PowerHistory(SOURCE)
    samples = [(0, 100), (3, 500), (120, 160), (420, 60)]
    assert [trends(history, now, a=watts)[0] for now, watts in samples] == [0, 0, 30, -20]


def test_lost_data_is_no_falling_trend():
    history = PowerHistory(SOURCE)
    trends(history, 0, a=900, b=nan)
    trends(history, 60, a=900, b=100)
    np.testing.assert_equal(trends(history, 120, a=nan, b=110), [nan, 10])


def test_history_follows_nodes_that_come_and_go():
    history = PowerHistory(SOURCE)
    trends(history, 0, gone=100, kept=200)
    assert trends(history, 60, kept=260, new=500) == [60, 0]


def test_the_most_local_temperature_wins():
    table = table_of(COOLING_ZONE, ["z", "z", "unmetered"])
    facility = FacilityReadings(outdoor_c=-3, zone_c={"z": 22}, inlet_c={table.names[0]: 0})
    assert facility.air_c(table).tolist() == [0, 22, -3]
    assert np.isnan(FacilityReadings().air_c(table)).all()


def test_a_feed_is_metered_else_planned_else_unknown():
    table = table_of(RACK, ["metered", "planned", "planned", "partly-known", "partly-known", ""])
    facility = FacilityReadings(it_w=9000, rack_w={"metered": 50})
    feeds = facility.feed_w(table, np.array([1, 200, 300, 400, nan, 600]), 50_000)
    np.testing.assert_equal(feeds, [50, 500, 500, nan, nan, 9000])


def test_a_node_without_a_rack_or_a_meter_falls_back_to_the_cluster():
    table, caps = table_of(RACK, ["r1", "", ""]), np.array([100.0, 200, 400])
    assert FacilityReadings().feed_w(table, caps, 50_000).tolist() == [100, 700, 700]
    assert twin(feed=nan)["psu_stress"] == pytest.approx(100 * 1680 / 50_000)


@pytest.mark.parametrize(("capacity", "feed"), [(301, nan), (300, 300)])
def test_an_unknown_node_hides_the_load_unless_the_others_fill_the_feed(capacity, feed):
    feeds = FacilityReadings().feed_w(table_of(RACK, [""] * 3), np.array([100, 200, nan]), capacity)
    np.testing.assert_equal(feeds, [feed] * 3)
