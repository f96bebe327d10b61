"""The control core on nodes whose cards are shared."""

import numpy as np
import pytest

from joulie.api.placement_rules import PlacementRules
from joulie.config.settings import load
from joulie.control.budgets.planner import BudgetPlanner
from joulie.control.policies.adaptive.placement import MarginalCost, pod_terms
from joulie.control.settings import AdaptiveSettings
from tests.support.control import Build, Cluster, cpu_node, gpu_node, pod

WHOLE = gpu_node()
SLICED = Build(WHOLE.allocatable | {"nvidia.com/gpu": "16"}, WHOLE.hardware)


def test_a_time_sliced_node_draws_and_is_limited_as_its_cards_are():
    cluster = Cluster([WHOLE, WHOLE, SLICED], ADAPTIVE_SLEEP="false")
    cluster.bind(pod(gpus=1, performance=True), 0)
    cluster.bind(pod(gpus=1), 1)
    cluster.bind(pod(gpus=1), 2)
    cluster.step()
    whole, sliced = (cluster.info(row).traits.model for row in (1, 2))
    assert (sliced.gpus, sliced.idle_w) == (4, whole.idle_w)
    assert cluster.limits[2] == cluster.limits[1]
    assert cluster.savings[2] == cluster.savings[1] > 0


def test_four_slices_cost_what_a_card_does_and_do_as_much_work():
    cluster = Cluster([WHOLE, SLICED])
    cluster.bind(pod(gpus=2), 0)
    cluster.bind(pod(gpus=8), 1)
    table, cost = cluster.state.table, MarginalCost(cluster.state, load(AdaptiveSettings, {}))
    cost.update(table.twins.conditions)
    card, slices = (
        cost.of(pod_terms((8, 8, gpus), 1.0, 0.0), np.array([row])) * table.model.gpu_speed[row]
        for row, gpus in enumerate((1, 4))
    )
    assert slices == pytest.approx(card)
    assert table.model.gpu_speed[0] == pytest.approx(4 * table.model.gpu_speed[1])


def test_a_performance_pod_is_not_sent_to_a_slice_to_save_watts():
    assert Cluster([SLICED, WHOLE]).favourite(pod(gpus=1, performance=True)) == 1


@pytest.mark.parametrize(("slices", "awake"), [(16, 1), (17, 2)])
def test_as_many_nodes_are_woken_as_the_pending_slices_fill(slices, awake):
    cluster = Cluster([SLICED] * 3, WAKE_MAX_PCT_PER_MINUTE=100).run(60)
    assert cluster.phases == ["asleep"] * 3
    cluster.submit(pod(gpus=1, cores=1), slices, unschedulable=True)
    assert cluster.step(1).phases.count("asleep") == 3 - awake


def test_a_slice_asks_a_budget_for_a_quarter_of_a_card():
    cluster = Cluster([SLICED])
    cluster.bind(pod(gpus=1, performance=True), 0)
    cluster.bind(pod(gpus=5), 0)
    load = BudgetPlanner(cluster.state, 60, "term").load_of(cluster.info(0), None)
    assert (load.gpus, load.performance_gpus) == (1.5, 0.25)


def test_a_slice_takes_a_quarter_of_a_cards_headroom():
    cluster = Cluster([WHOLE, SLICED], POLICY_TYPE="static_partition").step()
    cluster.bind(pod(gpus=1), 0)
    cluster.bind(pod(gpus=4), 1)
    card, slices = cluster.plugin.scorer.unseen_watts()
    assert slices == pytest.approx(card)
    assert card > 200


def test_an_integrated_gpu_is_no_card_but_its_node_is_woken_for_a_pod_that_needs_it():
    host, i915 = cpu_node(), "gpu.intel.com/i915"
    cluster = Cluster([host])
    tags = {"gpu.intel.com/device-id.0300-9a49.count": "1"}
    cluster.add(Build(host.allocatable | {i915: "10"}, host.hardware), **tags)
    plain, integrated = (cluster.info(row).traits.model for row in (0, 1))
    assert (integrated.family, integrated.idle_w) == (plain.family, plain.idle_w)
    assert cluster.run(60).phases == ["asleep", "asleep"]
    cluster.submit(pod(gpus=1), rules=PlacementRules(resources=frozenset([i915])))
    assert cluster.step(1).phases == ["asleep", "waking"]
