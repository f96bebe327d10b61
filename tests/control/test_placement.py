from dataclasses import replace
from math import nan

import numpy as np
import pytest

from joulie.api.pods import Demand
from joulie.control.columns import NodeClass
from joulie.control.marginal import marginal_watts, rating
from joulie.control.placement import FleetView, Scores, admits, cluster_load, score
from joulie.control.settings import ScoreSettings

POD = Demand(cores=8, memory_gib=16, gpus=1)
ECO_NODE = {
    "classes": NodeClass.ECO,
    "fresh": True,
    "power_w": 1160,
    "budget_w": 1680,
    "headroom": 30.95,
    "cooling_stress": 500 / 9,
    "trend_w_per_min": 12,
    "cores": 192,
    "cpu_w": 720,
    "gpu_w": 400,
}
PERFORMANCE_NODE = ECO_NODE | {"classes": NodeClass.PERFORMANCE, "budget_w": 2320, "headroom": 50}


def view_of(*nodes):
    view = FleetView.unknown(len(nodes))
    for row, node in enumerate(nodes):
        for column, value in node.items():
            getattr(view, column)[row] = value
    return view


def scores(*nodes, pod=POD):
    view = view_of(*nodes)
    return score(view, np.arange(len(nodes)), pod, cluster_load(view), ScoreSettings())


def added_watts(pod, facts):
    rated = rating(facts)
    columns = (np.array([value], float) for value in (rated.cores, rated.cpu_w, rated.gpu_w))
    return marginal_watts(pod, *columns, ScoreSettings())[0]


def test_marginal_watts(gpu_node):
    assert added_watts(replace(POD, gpus=0), gpu_node) == pytest.approx(24.36)
    assert added_watts(POD, gpu_node) == pytest.approx(24.36 + 260)
    assert added_watts(replace(POD, performance=True), gpu_node) == pytest.approx(24.36 + 340)
    assert added_watts(POD, replace(gpu_node, gpu_count=8)) == pytest.approx(24.36 + 130)
    assert added_watts(POD, replace(gpu_node, gpu_count=0)) == pytest.approx(24.36)
    assert added_watts(POD, replace(gpu_node, reported=False)) == 0


def test_marginal_watts_of_unknown_hardware_and_unstated_requests(gpu_node):
    unknown = replace(gpu_node, cores=20, socket_range=None, gpu_range=None)
    cpu = 150 * 0.7 * 0.25 / 20
    assert added_watts(Demand(), unknown) == pytest.approx(cpu)
    assert added_watts(Demand(performance=True), unknown) == pytest.approx(2 * cpu)
    assert added_watts(Demand(gpus=1), unknown) == pytest.approx(cpu + 350 * 0.65)
    assert added_watts(Demand(gpus=1, amd_gpu=True), unknown) == pytest.approx(cpu + 400 * 0.65)


def test_a_standard_pod_on_an_eco_node():
    result = scores(ECO_NODE)
    assert (result.headroom[0], result.score[0]) == pytest.approx((14.03, 24.485), abs=0.005)


def test_a_standard_pod_on_the_only_performance_node():
    result = scores(PERFORMANCE_NODE)
    assert (result.headroom[0], result.score[0]) == pytest.approx((37.74, 16.09), abs=0.005)


def test_trends_weigh_three_times_as_much_in_a_surge():
    surge = scores(ECO_NODE, ECO_NODE | {"trend_w_per_min": 600})
    assert surge.score[0] == pytest.approx(24.485 - 4, abs=0.005)


def test_pods_that_telemetry_has_not_seen_use_up_headroom():
    assert scores(ECO_NODE | {"unseen_w": 168}).headroom[0] == pytest.approx(4.03, abs=0.005)


def test_without_a_budget_the_twins_own_headroom_serves():
    assert scores(ECO_NODE | {"budget_w": 0, "power_w": nan}).headroom[0] == 30.95


def test_missing_stale_and_unmeasured_nodes_score_neutral():
    unmeasured = PERFORMANCE_NODE | {"power_w": nan, "headroom": nan}
    assert scores({}, ECO_NODE | {"fresh": False}, unmeasured).score.tolist() == [50, 50, 50]
    assert cluster_load(view_of(unmeasured, PERFORMANCE_NODE)).performance_pressure == 50


def test_priorities_are_whole_numbers_up_to_ten():
    raw = np.array([0, 4.9, 24.485, 25, 100])
    assert Scores(raw, raw).priorities.tolist() == [0, 0, 2, 3, 10]


def test_only_performance_pods_are_kept_off_eco_nodes():
    view = view_of(
        PERFORMANCE_NODE,
        {},
        ECO_NODE | {"fresh": False},
        ECO_NODE | {"classes": NodeClass.DRAINING},
        PERFORMANCE_NODE | {"labelled_eco": True},
    )
    rows = np.arange(5)
    assert admits(view, rows, Demand(performance=True)).tolist() == [True] * 2 + [False] * 3
    assert admits(view, rows, Demand()).all()
