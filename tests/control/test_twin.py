from math import nan

import numpy as np
import pytest

from joulie.control.settings import TwinSettings
from joulie.control.twin import PowerHistory, Readings, predict


def twin(power=1160, budget=1680, tdp=2320, ambient=25, feed=30_000):
    columns = (np.array([value], float) for value in (power, budget, tdp, ambient, feed))
    prediction = predict(Readings(*columns), TwinSettings())
    return {name: column[0] for name, column in vars(prediction).items()}


def test_an_eco_gpu_node():
    expected = {"headroom": 30.95, "cooling_stress": 55.56, "psu_stress": 60, "pue": 1.244}
    assert twin() == pytest.approx(expected, abs=0.005)
    assert twin(budget=2320)["headroom"] == 50


def test_unknown_power_is_not_an_idle_node():
    unknown = twin(power=nan)
    assert np.isnan([unknown["headroom"], unknown["cooling_stress"], unknown["pue"]]).all()
    assert np.isnan(twin(power=nan, budget=0)["headroom"])
    assert np.isnan(twin(feed=nan)["psu_stress"])


@pytest.mark.parametrize(("ambient", "stress"), [(nan, 50), (0, 50 / 1.4), (80, 100)])
def test_cooling_depends_on_the_air(ambient, stress):
    assert twin(ambient=ambient)["cooling_stress"] == pytest.approx(stress)


def test_headroom_is_negative_above_the_budget_and_full_without_one():
    assert twin(power=2100)["headroom"] == -25
    assert twin(budget=0)["headroom"] == 100


def test_the_trend_spans_five_minutes():
    history = PowerHistory()
    samples = [(0, 100), (3, 500), (120, 160), (420, 60)]
    assert [history.record(t, np.array([w], float))[0] for t, w in samples] == [0, 0, 30, -20]


def test_lost_data_is_no_falling_trend():
    history = PowerHistory()
    history.record(0, np.array([900.0, nan]))
    history.record(60, np.array([900.0, 100.0]))
    np.testing.assert_equal(history.record(120, np.array([nan, 110.0])), [nan, 10])


def test_history_follows_nodes_that_come_and_go():
    history = PowerHistory()
    history.record(0, np.array([100.0, 200.0]))
    history.reindex([-1, 1])
    assert history.record(60, np.array([500.0, 260.0])).tolist() == [0, 60]
