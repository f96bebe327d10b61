import numpy as np
import pytest

from joulie.config.settings import load
from joulie.control.policies.adaptive.placement import MarginalCost, pod_terms
from joulie.control.policies.adaptive.scorer import RECOMMENDED_WEIGHT
from joulie.control.settings import AdaptiveSettings
from tests.support.control import Cluster, cpu_node, gpu_node, pod

DENSE, FAST = cpu_node("AMD_EPYC_9965", 384, 500), cpu_node("AMD_EPYC_9375F", 64, 320)


def test_efficient_hardware_comes_first_and_unknown_hardware_is_not_taken_for_it():
    cluster = Cluster([gpu_node("NVIDIA_L40S", 350), gpu_node("Mystery", 350), gpu_node()])
    assert cluster.favourite(pod(gpus=1)) == 2


def test_the_fullest_node_leads_by_more_than_the_scheduler_can_spread():
    cluster = Cluster([gpu_node()] * 3)
    cluster.bind(pod(gpus=1), 0)
    cluster.bind(pod(gpus=3), 2)
    second, last, first = cluster.scores(pod(gpus=1))
    assert last < second
    assert (first - second) * 10 * RECOMMENDED_WEIGHT > 350


@pytest.mark.parametrize("nodes", [10, 300])
def test_the_six_cheapest_nodes_score_by_rank_and_ties_go_by_name(nodes):
    cluster = Cluster([gpu_node()] * nodes, ADAPTIVE_CAPS="false")  # so that empty nodes tie
    cluster.bind(pod(gpus=3), nodes - 1)
    cluster.bind(pod(gpus=1), 7)
    scored = {row: score for row, score in enumerate(cluster.scores(pod(gpus=1))) if score}
    assert sorted(scored, key=scored.get, reverse=True) == [nodes - 1, 7, 0, 1, 2, 3]


def test_costing_a_large_fleet_by_runs_of_like_nodes_gives_each_node_its_own_cost():
    cluster = Cluster([gpu_node()] * 300 + [DENSE] * 300 + [FAST] * 300)
    for row in (7, 8, 299, 300, 899):
        cluster.bind(pod(cores=8), row)
    cost, conditions = MarginalCost(cluster.state, load(AdaptiveSettings, {})), np.zeros((4, 900))
    conditions[0, 40], conditions[1:3, 8], conditions[3, 500:700] = 30.0, 0.05, 1.0
    cost.update(conditions)
    pods = [pod_terms((n, 4 * n, n % 2), 0.01 * n, 100.0) for n in range(1, 13)]

    one_by_one = [cost.of(each, np.arange(900)) for each in pods]

    np.testing.assert_array_equal(cost.of_each(pods), one_by_one)


def test_gpu_nodes_are_kept_for_gpu_work():
    cluster = Cluster([gpu_node(), FAST])
    cluster.bind(pod(gpus=3), 0)
    assert cluster.favourite(pod()) == 1


def test_a_cool_zone_is_preferred_and_an_unknown_one_is_not_cool():
    cluster = Cluster([cpu_node()] * 3)
    cluster.air_c = {1: 30, 2: 20}
    assert cluster.favourite(pod()) == 2


def test_a_strict_pod_spares_a_node_whose_limit_it_would_lift():
    cluster = Cluster([gpu_node()] * 2)
    cluster.bind(pod(gpus=1, performance=True), 0)
    cluster.bind(pod(gpus=3), 1)
    cluster.step()
    assert cluster.favourite(pod(gpus=1)) == 1
    assert cluster.favourite(pod(gpus=1, max_slowdown=0.0)) == 0


def test_a_class_that_has_lost_its_time_on_slow_hardware_gets_fast_hardware():
    cluster = Cluster([DENSE, FAST])
    assert cluster.favourite(pod(cores=32)) == 0
    for _ in range(10):
        cluster.bind(pod(), 0)
    assert cluster.favourite(pod(cores=32)) == 1


def test_switched_off_all_nodes_score_alike():
    cluster = Cluster([gpu_node(), DENSE, FAST], ADAPTIVE_PLACEMENT="false")
    assert len(set(cluster.scores(pod()))) == 1
