"""A pod's speed is compared only with that of the nodes which it may use."""

import pytest

from joulie.api.placement_rules import PlacementRules
from joulie.api.pod_details import Toleration
from joulie.config.settings import load
from joulie.control.policies.adaptive.placement import MarginalCost
from joulie.control.settings import AdaptiveSettings
from tests.support.control import Cluster, cpu_node, gpu_node, pod

DENSE, FAST = cpu_node("AMD_EPYC_9965", 384, 500), cpu_node("AMD_EPYC_9375F", 64, 320)
H100, T4 = gpu_node(), gpu_node("NVIDIA_T4", 70)
ANYWHERE = PlacementRules(tolerations=(Toleration(operator="Exists"),))
ON_T4 = PlacementRules(selector=(("model", "t4"),))


def marginal_cost(cluster):
    cost = MarginalCost(cluster.state, load(AdaptiveSettings, {}))
    cost.update(cluster.state.table.twins.conditions)
    return cost


def price(cluster):
    return marginal_cost(cluster).time_price(performance=True)


def two_models():
    cluster = Cluster([H100, H100])
    cluster.add(T4, model="t4")
    return cluster


def test_nodes_that_are_tainted_against_a_pod_do_not_lower_the_speed_expected_of_it():
    def after_five_pods(gpu_nodes, rules):
        cluster = Cluster([cpu_node(), FAST])
        for _ in range(gpu_nodes):
            cluster.add(gpu_node(host=DENSE), taints=["nvidia.com/gpu"])
        for row in (0, 0, 0, 1, 1):
            cluster.bind(pod(performance=True), row, rules=rules)
        return price(cluster)

    alone = after_five_pods(0, PlacementRules())
    assert after_five_pods(10, PlacementRules()) == pytest.approx(alone, rel=0.01)
    assert after_five_pods(10, ANYWHERE) < alone / 100


def test_a_pod_that_names_a_slow_gpu_has_lost_no_time_on_it():
    cluster = two_models()
    without_pods = price(cluster)
    cluster.bind(pod(gpus=1, performance=True), 2, rules=ON_T4)
    assert price(cluster) == pytest.approx(without_pods, rel=0.01)
    cluster.bind(pod(gpus=1, performance=True), 2)
    assert price(cluster) > 10 * without_pods


def test_the_price_follows_pods_and_labels_as_if_it_were_worked_out_afresh():
    cluster = two_models()
    following, prices = marginal_cost(cluster), []

    def check():
        prices.append(following.time_price(performance=True))
        assert prices[-1] == price(cluster)

    cluster.bind(pod(gpus=1, performance=True), 0)
    free = cluster.bind(pod(gpus=1, performance=True), 2)
    check()
    cluster.end(free)
    cluster.bind(pod(gpus=1, performance=True), 2, rules=ON_T4)
    check()
    cluster.label(1, "model", "t4")
    check()
    assert prices[0] > prices[1] < prices[2]
