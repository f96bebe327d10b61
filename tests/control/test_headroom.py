"""The score by headroom, from twins that the test writes."""

from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

from joulie.api.labels import POWER_PROFILE
from joulie.api.pods import Demand
from joulie.api.times import format_time
from joulie.api.twin import NodeTwin, PowerMeasurement, TwinSpec, TwinStatus
from joulie.control.pods import PodInfo
from joulie.control.policies.headroom import RatedPower, marginal_watts, unseen_share
from joulie.control.policy import Scores
from joulie.control.settings import ScoreSettings
from tests.support.control import START, Cluster, cpu_node
from tests.support.control import gpu_node as gpu_build

POD = Demand(cores=8, memory_gib=16, gpus=1)
SERVER = gpu_build(host=cpu_node(tdp_w=360))
ECO_NODE = {"node_class": "eco", "capped_w": 1680, "headroom": 30.95}
PERFORMANCE_NODE = {"node_class": "performance", "capped_w": 2320, "headroom": 50}


def twin(name, node_class, capped_w, headroom, power_w=1160, trend=12, age=0):
    measurement = PowerMeasurement(
        "http", power_w, node_capped_power_w=capped_w, power_trend_w_per_min=trend
    )
    status = TwinStatus(
        node_class,
        headroom,
        predicted_cooling_stress_score=500 / 9,
        power_measurement=measurement,
        last_updated=format_time(START - age),
    )
    return NodeTwin(spec=TwinSpec(name, "eco"), status=status)


def cluster_of(*nodes):
    cluster = Cluster([SERVER] * len(nodes), POLICY_TYPE="static_partition")
    for name, node in zip(cluster.names, nodes, strict=True):
        cluster.state.set_twin(name, twin(name, **node) if node else None)
    return cluster


def scores_on(cluster, pod=POD):
    return cluster.plugin.score(PodInfo("asked", pod), np.arange(len(cluster.names)), START)


def scores(*nodes):
    return scores_on(cluster_of(*nodes))


def added_watts(pod, facts):
    return marginal_watts(pod, np.array(RatedPower.of(facts)), ScoreSettings())


def test_marginal_watts(gpu_node):
    assert added_watts(structs.replace(POD, gpus=0), gpu_node) == pytest.approx(24.36)
    assert added_watts(POD, gpu_node) == pytest.approx(24.36 + 260)
    assert added_watts(structs.replace(POD, performance=True), gpu_node) == pytest.approx(
        24.36 + 340
    )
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
    surge = scores(ECO_NODE, ECO_NODE | {"trend": 600})
    assert surge.score[0] == pytest.approx(24.485 - 4, abs=0.005)


def test_pods_that_telemetry_has_not_seen_use_up_headroom():
    cluster = cluster_of(ECO_NODE)
    assert scores_on(cluster).headroom[0] == pytest.approx(14.03, abs=0.005)
    cluster.bind(Demand(cores=64), 0)  # 168 W
    assert scores_on(cluster).headroom[0] == pytest.approx(4.03, abs=0.005)


@pytest.mark.parametrize(("measured_at", "share"), [(0, 1), (100, 1), (175, 0.75), (900, 0)])
def test_a_pod_fades_out_as_it_enters_the_measured_mean(measured_at, share):
    assert unseen_share(100, measured_at, window=300) == share


def test_the_shares_of_a_nodes_pods_add_up_and_fade_with_each_measurement():
    cluster = cluster_of(ECO_NODE)
    for age in (1000, 150, 0):
        cluster.bind(Demand(cores=64), 0, started_at=START - age)
    for later, watts in [(0, 84 + 168), (150, 84), (300, 0)]:
        cluster.state.set_twin("n0000", twin("n0000", **ECO_NODE, age=-later))
        assert cluster.plugin.scorer.unseen_watts().tolist() == pytest.approx([watts])
        scores_on(cluster)


def test_without_a_budget_the_twins_own_headroom_serves():
    assert scores(ECO_NODE | {"capped_w": None}).headroom[0] == 30.95


def test_missing_stale_and_unmeasured_nodes_score_neutral():
    unmeasured = PERFORMANCE_NODE | {"power_w": None}
    assert scores({}, ECO_NODE | {"age": 301}, unmeasured).score.tolist() == [50, 50, 50]
    assert scores(unmeasured, PERFORMANCE_NODE).score[1] == scores(PERFORMANCE_NODE).score[0]


def test_priorities_are_whole_numbers_up_to_ten():
    raw = np.array([0, 4.9, 24.485, 25, 100])
    assert Scores(raw, raw).priorities.tolist() == [0, 0, 2, 3, 10]


def test_only_performance_pods_are_kept_off_eco_nodes():
    stale, draining = ECO_NODE | {"age": 301}, ECO_NODE | {"node_class": "draining"}
    cluster = cluster_of(PERFORMANCE_NODE, {}, stale, draining, PERFORMANCE_NODE)
    cluster.label(4, POWER_PROFILE, "eco")
    for performance, passed in [(True, [True] * 2 + [False] * 3), (False, [True] * 5)]:
        asked = PodInfo("asked", Demand(performance))
        assert cluster.plugin.filter(asked, cluster.names, np.arange(5)).tolist() == passed


def test_a_node_that_leaves_and_returns_keeps_only_the_pods_still_assumed_on_it():
    cluster = Cluster([SERVER] * 2, POLICY_TYPE="static_partition").step()
    scorer = cluster.plugin.scorer
    for row, key in enumerate("ab"):
        scorer.assume(PodInfo(key, POD), np.array([row]), 1)
    for reserved in ("true", "false"):
        cluster.label(0, "joulie.io/reserved", reserved)
        scorer.unseen_watts()

    scorer.forget("a")

    assert scorer.unseen_watts()[0] == 0 < scorer.unseen_watts()[1]
