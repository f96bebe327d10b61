"""One series of events gives the same plans and scores in replay and in a live cluster."""

import msgspec
import pytest

from joulie.api.taints import OVER_BUDGET, SOFT_TAINTS
from joulie.control.registry import POLICIES
from joulie.sim.replay.policies import ADAPTIVE_NO_EXTENDER
from joulie.sim.world.inputs.budgets import NamedBudget
from tests.drivers import recording as events
from tests.drivers.live import assert_live_agrees

BUDGETS = msgspec.convert(
    [
        {
            "name": "hall",
            "nodeSelector": {},
            "limitWatts": 11_000,
            # Too tight for every node to be on.
            "windows": [{"start": "00:22", "end": "00:26", "limitWatts": 3000}],
        },
        {
            "name": "rack",
            "nodeSelector": {
                "matchExpressions": [{"key": "sim.joulie.io/gpu-product", "operator": "Exists"}]
            },
            "limitWatts": 7000,
        },
    ],
    list[NamedBudget],
)


@pytest.mark.parametrize("budgets", [(), BUDGETS], ids=["alone", "with budgets"])
@pytest.mark.parametrize("policy", POLICIES)
async def test_both_drivers_make_the_same_plans_and_scores(cluster, policy, budgets):
    recording = events.record(policy, budgets)

    await assert_live_agrees(cluster, recording)


async def test_both_drivers_set_the_same_taints(cluster):
    recording = events.record(ADAPTIVE_NO_EXTENDER, BUDGETS)
    plans = [event.plan for event in recording.of(events.Planned)]
    used = {taint for plan in plans for taints in plan.taints.values() for taint in taints}
    assert used == {*SOFT_TAINTS, OVER_BUDGET}

    await assert_live_agrees(cluster, recording)


def test_the_events_reach_every_kind_of_decision():
    recording = events.record("adaptive", BUDGETS)

    plans = [event.plan for event in recording.of(events.Planned)]
    specs = [node.spec for plan in plans for node in plan.nodes.values()]
    budgets = [event.plan for event in recording.of(events.BudgetsPlanned)]
    assert {spec.profile for spec in specs} == {"performance", "eco"}
    assert any(spec.gpu and spec.gpu.governor for spec in specs)
    assert {kind for *_, kind in recording.resets} == {"GracefulShutdown", "On"}
    assert any(plan.ceilings for plan in budgets)
    assert any(plan.unpowered for plan in budgets)
    assert any(event.pod and event.pod.unschedulable for event in recording.of(events.PodChanged))
    assert any(not all(event.passed.values()) for event in recording.of(events.Filtered))
    assert any(len(set(event.scores.score)) > 1 for event in recording.of(events.Scored))


@pytest.mark.parametrize(
    ("policy", "variable", "value"),
    [
        ("adaptive", "GOVERNOR_CONTROL", "off"),  # the controller's
        ("static_partition", "MARGINAL_CPU_UTIL_COEFF", "0.1"),  # the extender's
    ],
)
async def test_a_live_cluster_with_one_other_setting_disagrees(cluster, policy, variable, value):
    recording = events.record(policy)
    recording.variables = {**recording.variables, variable: value}

    with pytest.raises(AssertionError):
        await assert_live_agrees(cluster, recording)
