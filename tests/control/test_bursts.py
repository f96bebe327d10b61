import numpy as np
import pytest

from joulie.api.pods import Demand
from joulie.control.bursts import Arrival, forecast, unseen_share, unseen_watts
from joulie.control.marginal import Rating
from joulie.control.placement import FleetView, Scores
from joulie.control.settings import ScoreSettings

POD = Demand(cores=10)


@pytest.mark.parametrize(("measured_at", "share"), [(0, 1), (100, 1), (175, 0.75), (900, 0)])
def test_a_pod_fades_out_as_it_enters_the_measured_mean(measured_at, share):
    assert unseen_share(100, measured_at, window=300) == share


def test_the_shares_of_a_nodes_pods_add_up():
    arrivals = [Arrival(POD, started_at) for started_at in (0, 850, 1000)]
    node = Rating(cores=100, cpu_w=1000)
    assert unseen_watts(arrivals, node, 1000, 300, ScoreSettings()) == pytest.approx(35 + 70)


def forecast_for(scores):
    view, rows = FleetView.unknown(len(scores)), np.arange(len(scores))
    view.cores[:], view.cpu_w[:] = 100, 1000
    given = Scores(np.array(scores, dtype=float), np.zeros(len(scores)))
    return forecast(view, rows, POD, given, ScoreSettings())


def test_nodes_that_tie_on_the_wire_share_the_pod():
    expected = forecast_for([81, 60, 77])
    assert expected.rows.tolist() == [0, 2]
    assert expected.watts.tolist() == pytest.approx([35, 35])


def test_there_is_no_forecast_where_no_node_stands_out():
    assert forecast_for([]) is None
    assert forecast_for([50] * 500) is None
