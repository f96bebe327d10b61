import pytest
from hypothesis import given
from hypothesis import strategies as st

from joulie.api.labels import POWER_PROFILE
from joulie.control.columns import NodeClass
from joulie.control.policies.partition import slots_by_family
from tests.support.control import Cluster, cpu_node, pod

SMALL = ["A"] * 6 + ["B"] * 3 + ["C"]
PERFORMANCE, ECO, DRAINING = NodeClass.PERFORMANCE, NodeClass.ECO, NodeClass.DRAINING
FAST = pod(performance=True)


def plan(families, *, labelled=(), busy=(), demand=0, pods_known=True, now=0, **settings):
    policy = settings.pop("policy", "static_partition")
    cluster = Cluster(map(cpu_node, families), POLICY_TYPE=policy, **settings)
    for row in labelled:
        cluster.label(row, POWER_PROFILE, "performance")
    for row in busy:
        cluster.bind(FAST, row)
    cluster.submit(FAST, demand)
    cluster.state.pods_known = pods_known
    return cluster.step(now)


def performance_rows(cluster):
    return [row for row, node_class in enumerate(cluster.classes) if node_class is PERFORMANCE]


@pytest.mark.parametrize(
    ("sizes", "total", "slots"),
    [
        ([1450, 730, 850, 240, 730, 250, 250, 500], 1000, [290, 146, 170, 48, 146, 50, 50, 100]),
        ([6, 3, 1], 1, [1, 1, 1]),
        ([6, 3, 1], 5, [3, 1, 1]),
        ([6, 3, 1], 99, [6, 3, 1]),
        ([4, 4], 3, [2, 1]),
    ],
)
def test_slots_follow_family_size(sizes, total, slots):
    assert slots_by_family(sizes, total) == slots


@given(st.lists(st.integers(1, 30), min_size=1, max_size=8), st.integers(0, 200))
def test_slots_equal_those_handed_out_one_at_a_time(sizes, total):
    slots = [1] * len(sizes)
    while sum(slots) < min(total, sum(sizes)):
        with_room = [f for f in range(len(sizes)) if slots[f] < sizes[f]]
        slots[max(with_room, key=lambda f: sizes[f] / (2 * slots[f] + 1))] += 1
    assert slots_by_family(sizes, total) == slots


def test_half_a_node_rounds_up():
    assert performance_rows(plan(["a"] * 5)) == [0, 1, 2]


def test_nodes_already_at_performance_keep_their_slots():
    assert performance_rows(plan(["a"] * 4, labelled=[3])) == [0, 3]


def test_families_may_be_interleaved():
    assert performance_rows(plan(["b", "b", "a", "b", "a", "b"], labelled=[4])) == [0, 1, 4]


def test_the_queue_adds_slots_for_demand():
    result = plan(SMALL, policy="queue_aware_v1", demand=75)
    assert performance_rows(result) == [0, 1, 2, 3, 4, 6, 7, 9]
    assert result.reasons.count("PerformanceDemand") == 2
    assert result.reasons[5] == "PerformanceDemandMet"


@pytest.mark.parametrize(
    ("settings", "demand", "count", "eco_reason"),
    [
        ({}, 0, 6, "NoPerformanceDemand"),
        ({"QUEUE_HP_MAX": 7}, 500, 7, "PerformanceNodesAtMax"),
        ({"QUEUE_HP_MAX": 0}, 90, 9, "PerformanceDemandMet"),
        ({"QUEUE_HP_MIN": 8, "QUEUE_HP_MAX": 2}, 1, 8, "PerformanceDemandMet"),
        ({"QUEUE_PERF_PER_HP_NODE": 0}, 7, 7, "PerformanceDemandMet"),
        ({"QUEUE_HP_MIN": -3, "QUEUE_HP_BASE_FRAC": 0}, 0, 1, "NoPerformanceDemand"),
    ],
)
def test_queue_bounds(settings, demand, count, eco_reason):
    result = plan(["a"] * 10, policy="queue_aware_v1", demand=demand, **settings)
    assert (len(performance_rows(result)), result.reasons[-1]) == (count, eco_reason)


@pytest.mark.parametrize(("now", "fast"), [(59, [1, 2]), (60, [0, 2]), (120, [1, 2])])
def test_rule_swap_alternates_between_the_first_two_nodes(now, fast):
    assert performance_rows(plan(["a", "b", "c"], policy="rule_swap_v1", now=now)) == fast


def test_an_eco_node_drains_while_it_holds_a_performance_pod():
    result = plan(["a"] * 4, busy=[0, 3])
    assert result.classes == [PERFORMANCE, PERFORMANCE, ECO, DRAINING]
    assert result.reasons[3] == "DrainingPerformancePods"


@pytest.mark.parametrize("policy", ["static_partition", "queue_aware_v1", "rule_swap_v1"])
def test_no_node_is_capped_while_pods_cannot_be_read(policy):
    assert set(plan(SMALL, policy=policy, pods_known=False).classes) == {PERFORMANCE, DRAINING}


@pytest.mark.parametrize("policy", ["static_partition", "queue_aware_v1", "rule_swap_v1"])
def test_an_empty_fleet_has_an_empty_plan(policy):
    assert plan([], policy=policy).classes == []


def test_a_performance_pod_calls_for_a_plan_only_if_it_changes_the_size_of_the_pool():
    cluster = plan(["a"] * 10, policy="queue_aware_v1", demand=59)
    assert not cluster.planner.needs_replan(*cluster.submit(FAST))
    assert cluster.planner.needs_replan(*cluster.submit(FAST))
