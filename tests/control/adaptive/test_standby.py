"""The soft taints by which the adaptive policy ranks nodes, and the hard one of a tight budget."""

import msgspec
import numpy as np
import pytest

from joulie.api import labels
from joulie.api.budgets import PowerBudget
from joulie.api.taints import OVER_BUDGET, STANDBY_RANK, rank_of, steering_taints
from joulie.control.taints import TaintPlanner
from tests.support.control import Cluster, cpu_node, gpu_node, pod

FRUGAL, THIRSTY = cpu_node(), cpu_node("INTEL_XEON_GOLD_6530", 64, 270)


def steered(builds, **variables):
    return Cluster(builds, **{"ADAPTIVE_STANDBY": "true", "ADAPTIVE_SLEEP": "false"} | variables)


def ranks(cluster):
    return [rank_of(cluster.info(row).node) for row in range(len(cluster.names))]


def opened(cluster):
    return [row for row, rank in enumerate(ranks(cluster)) if rank < STANDBY_RANK]


def test_nothing_is_tainted_unless_the_switch_is_on():
    assert ranks(Cluster([FRUGAL] * 6).run(30)) == [0] * 6


def test_the_efficient_nodes_that_hold_the_demand_stay_open_wherever_the_pods_are():
    cluster = steered([THIRSTY] * 4 + [FRUGAL] * 4, ADAPTIVE_SPREAD_NODES=1)
    for row in range(4):
        cluster.bind(pod(cores=60), row)
    assert ranks(cluster.run(9)) == [0] * 8
    assert opened(cluster.run(3)) == [4, 5]


def test_the_nodes_that_hold_the_last_of_the_demand_rank_lower():
    cluster = steered([FRUGAL] * 12, ADAPTIVE_SPREAD_NODES=1)
    for row in range(10):
        cluster.bind(pod(cores=192), row)
    assert sorted(ranks(cluster.run(12))[:10]) == [0] * 7 + [1, 1, 2]


def test_a_node_of_each_zone_stays_open():
    cluster = steered([])
    for row in range(12):
        cluster.add(FRUGAL, **{labels.ZONE: "abcd"[row // 3]})
    assert [row // 3 for row in opened(cluster.run(12))] == [0, 1, 2, 3]


def test_in_a_large_fleet_any_run_of_equal_nodes_has_an_open_one():
    cluster = steered([FRUGAL] * 200, SLEEP_AFTER="0s", ADAPTIVE_STANDBY_PER_MINUTE=200)
    for row in range(200):
        cluster.bind(pod(cores=19), row)
    rows = opened(cluster.step())
    assert len(rows) < 25
    assert max(np.diff([-1, *rows, 200])) < 20


def test_each_kind_of_pod_keeps_a_node_open_that_suits_it():
    cluster = steered([FRUGAL] * 4 + [gpu_node()] * 3, ADAPTIVE_SPREAD_NODES=1)
    cluster.bind(pod(), 0)
    cluster.bind(pod(gpus=1), 6)
    assert [row < 4 for row in opened(cluster.run(12))] == [True, False]


def test_a_node_opens_at_once_and_demand_that_comes_and_goes_does_not_make_it_flap():
    cluster = steered([FRUGAL] * 3, ADAPTIVE_SPREAD_NODES=1)
    cluster.bind(pod(cores=150), 0)
    assert opened(cluster.run(12)) == [0]
    changes = 0
    for _ in range(10):
        extra = cluster.bind(pod(cores=150), 1)
        changes += len(cluster.step(60).plan.retainted)
        assert opened(cluster) == [0, 1]
        cluster.end(extra)
        changes += sum(len(cluster.step(60).plan.retainted) for _ in range(5))
    assert changes == 1
    assert opened(cluster.run(12)) == [0]


def test_a_pending_pod_opens_a_node_only_if_no_open_one_has_room():
    cluster = steered([FRUGAL] * 2, ADAPTIVE_SPREAD_NODES=1)
    assert opened(cluster.run(12)) == [0]
    cluster.bind(pod(cores=20), 1)  # so the next pod would cost least there
    cluster.submit(pod(cores=100))
    assert opened(cluster.step()) == [0]
    cluster.submit(pod(cores=100))
    assert opened(cluster.step()) == [0, 1]


def test_only_so_many_nodes_are_tainted_in_a_minute():
    cluster = steered([FRUGAL] * 13, ADAPTIVE_STANDBY_PER_MINUTE=4, SLEEP_AFTER="0s")
    counts = [13 - len(opened(cluster.step(30))) for _ in range(6)]
    assert counts == [4, 4, 8, 8, 10, 10]


def test_a_new_leader_leaves_the_taints_as_they_are():
    cluster = steered([THIRSTY, FRUGAL] * 5)
    cluster.bind(pod(), 0)
    before = ranks(cluster.run(12))
    cluster.restart()
    assert [ranks(cluster.step(60)) for _ in range(12)] == [before] * 12
    assert STANDBY_RANK in before


@pytest.mark.parametrize("cause", ["released", "pods_known"])
def test_every_node_opens_on_a_release_and_while_pods_cannot_be_read(cause):
    cluster = steered([FRUGAL] * 5).run(12)
    assert len(opened(cluster)) == 3
    setattr(cluster.state, cause, cause == "released")
    assert ranks(cluster.step()) == [0] * 5


def test_a_node_that_is_no_longer_managed_loses_its_taints():
    cluster = steered([FRUGAL] * 5).run(12)
    cluster.label(4, labels.RESERVED, "true")
    assert ranks(cluster.step()) == [0, 0, 0, STANDBY_RANK, 0]


@pytest.mark.parametrize("standby", [True, False])
def test_a_tight_budget_closes_its_nodes_only_in_this_mode(standby):
    cluster = steered([FRUGAL], ADAPTIVE_STANDBY=standby)
    cluster.add(FRUGAL, rack="r1", **{labels.RESERVED: "true"})
    tight = {"type": "Feasible", "status": "False", "reason": "TooTight"}
    spec = {"nodeSelector": {"matchLabels": {"rack": "r1"}}, "limitWatts": 1}
    budget = msgspec.convert({"spec": spec, "status": {"conditions": [tight]}}, PowerBudget)

    def closed():
        return [OVER_BUDGET in steering_taints(cluster.step().info(row).node) for row in (0, 1)]

    cluster.state.set_budget("rack", budget)
    assert closed() == [False, standby]
    cluster.state.set_budget("rack", None)
    assert closed() == [False, False]


def test_a_performance_pod_on_a_limited_node_is_urgent_and_lifts_the_limit_in_one_pass():
    cluster = steered([gpu_node()] * 2).run(1)
    assert cluster.limits[1].gpu_clock_pct
    assert not cluster.planner.is_urgent(cluster.bind(pod(gpus=1), 1))
    assert cluster.planner.is_urgent(cluster.bind(pod(gpus=1, performance=True), 1))
    assert not cluster.step().limits[1].gpu_clock_pct


def test_with_sleep_the_efficient_nodes_stay_awake_and_open_for_a_new_workload():
    cluster = steered([THIRSTY] * 4 + [FRUGAL] * 4, ADAPTIVE_SLEEP="true")
    for row in range(4):
        cluster.bind(pod(), row)
    assert opened(cluster.run(60)) == [4, 5, 6]
    assert cluster.phases[4:] == ["awake", "awake", "awake", "asleep"]


def test_a_performance_pod_wakes_a_node_outside_a_fixed_pool():
    variables = {"ADAPTIVE_POOL": "false", "ADAPTIVE_SLEEP": "true", "ADAPTIVE_SPREAD_NODES": 0}
    cluster = steered([FRUGAL] * 2, **variables)
    cluster.bind(pod(cores=192), 0)
    assert cluster.run(15).phases == ["awake", "asleep"]
    cluster.submit(pod(performance=True))
    assert cluster.step().phases == ["awake", "waking"]


def test_a_node_gets_only_the_taints_that_it_could_have_had_for_the_whole_hold():
    cluster = steered([FRUGAL])
    taints, name = TaintPlanner(cluster.state, cluster.settings.planning.adaptive), cluster.names[0]
    wanted = {0: {name: 1}, 590: {}, 600: {}, 660: {}, 1260: {}}
    plans = [taints.plan(wanted[now], now, holds_back=False) for now in wanted]
    assert [len(plan.by_node.get(name, ())) for plan in plans] == [0, 0, 1, 1, STANDBY_RANK]
