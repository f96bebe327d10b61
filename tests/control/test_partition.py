import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from joulie.control.columns import NodeClass
from joulie.control.families import Families
from joulie.control.partition import PerformancePods, Reason, Snapshot, partition
from joulie.control.settings import PartitionSettings

SMALL = ["cpu:A"] * 6 + ["gpu:B"] * 3 + ["gpu:C"]
PERFORMANCE, ECO, DRAINING = NodeClass.PERFORMANCE, NodeClass.ECO, NodeClass.DRAINING


def families_of(sizes):
    return Families([f"f{index}" for index, size in enumerate(sizes) for _ in range(size)])


def plan(families, *, labelled=(), busy=(), demand=0, pods_known=True, now=0, **settings):
    rows = np.arange(len(families))
    pods = PerformancePods(np.isin(rows, busy).astype(int), demand) if pods_known else None
    snapshot = Snapshot(Families(families), np.isin(rows, labelled), pods)
    return partition(snapshot, PartitionSettings(**settings), now, interval=60)


def performance_rows(result):
    return np.flatnonzero(result.classes == PERFORMANCE).tolist()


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
    assert families_of(sizes).slots(total).tolist() == slots


@given(st.lists(st.integers(1, 30), min_size=1, max_size=8), st.integers(0, 200))
def test_slots_equal_those_handed_out_one_at_a_time(sizes, total):
    slots = [1] * len(sizes)
    while sum(slots) < min(total, sum(sizes)):
        with_room = [f for f in range(len(sizes)) if slots[f] < sizes[f]]
        slots[max(with_room, key=lambda f: sizes[f] / (2 * slots[f] + 1))] += 1
    assert families_of(sizes).slots(total).tolist() == slots


def test_half_a_node_rounds_up():
    assert performance_rows(plan(["a"] * 5)) == [0, 1, 2]


def test_nodes_already_at_performance_keep_their_slots():
    assert performance_rows(plan(["a"] * 4, labelled=[3])) == [0, 3]


def test_families_may_be_interleaved():
    assert performance_rows(plan(["b", "b", "a", "b", "a", "b"], labelled=[4])) == [0, 1, 4]


def test_the_queue_adds_slots_for_demand():
    result = plan(SMALL, policy="queue_aware_v1", demand=75)
    assert performance_rows(result) == [0, 1, 2, 3, 4, 6, 7, 9]
    assert np.count_nonzero(result.reasons == Reason.PerformanceDemand) == 2
    assert result.reasons[5] == Reason.PerformanceDemandMet


@pytest.mark.parametrize(
    ("settings", "demand", "count", "eco_reason"),
    [
        ({}, 0, 6, Reason.NoPerformanceDemand),
        ({"queue_max_nodes": 7}, 500, 7, Reason.PerformanceNodesAtMax),
        ({"queue_max_nodes": 0}, 90, 9, Reason.PerformanceDemandMet),
        ({"queue_min_nodes": 8, "queue_max_nodes": 2}, 1, 8, Reason.PerformanceDemandMet),
        ({"queue_pods_per_node": 0}, 7, 7, Reason.PerformanceDemandMet),
        ({"queue_min_nodes": -3, "queue_base_share": 0}, 0, 1, Reason.NoPerformanceDemand),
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
    assert result.classes.tolist() == [PERFORMANCE, PERFORMANCE, ECO, DRAINING]
    assert result.reasons[3] == Reason.DrainingPerformancePods


@pytest.mark.parametrize("policy", ["static_partition", "queue_aware_v1", "rule_swap_v1"])
def test_no_node_is_capped_while_pods_cannot_be_read(policy):
    assert set(plan(SMALL, policy=policy, pods_known=False).classes) == {PERFORMANCE, DRAINING}


@pytest.mark.parametrize("policy", ["static_partition", "queue_aware_v1", "rule_swap_v1"])
def test_an_empty_fleet_has_an_empty_plan(policy):
    assert plan([], policy=policy).classes.tolist() == []
