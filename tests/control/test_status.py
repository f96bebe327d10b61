"""A twin's conditions and figures, and the pace at which they are rewritten."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from joulie.api.core import Condition
from joulie.api.times import format_time
from joulie.api.twin import TwinStatus
from joulie.control.caps import CapSettings
from joulie.control.columns import NodeClass
from joulie.control.conditions import AGENT_CURRENT
from joulie.control.facts import NodeFacts, max_plausible_watts
from joulie.control.figures import Figures
from joulie.control.intent import IntentInputs
from joulie.control.intent import intent_for as decide
from joulie.control.policies.partition import Reason
from joulie.control.presets import GovernorSupport
from joulie.control.settings import PlanSettings
from joulie.control.status import (
    MATERIAL,
    OLDEST_STATUS,
    drift,
    heartbeat_times,
    next_status,
    refreshes_per_second,
    shows_plan,
)

FIGURES = Figures("http", 500, 1160, 0, 30.952, 55.556, 60, 1.2444)


def intent_for(facts, node_class=NodeClass.ECO, gpu_result="", **caps):
    reason = Reason.NoPerformanceSlot
    inputs = IntentInputs(
        facts, GovernorSupport(), node_class, reason, AGENT_CURRENT, gpu_result, False
    )
    return decide("test", PlanSettings(caps=CapSettings(**caps)), inputs)


@pytest.mark.parametrize(
    ("facts", "details", "cpu", "gpu"),
    [
        ({}, {}, "GPUNodeCPUUncapped", "EcoProfile"),
        ({}, {"node_class": NodeClass.PERFORMANCE}, "PerformanceProfile", "PerformanceProfile"),
        ({}, {"gpu_result": "error"}, "GPUNodeCPUUncapped", "GPUCapFailed"),
        ({}, {"gpu_eco_pct": 0}, "GPUNodeCPUUncapped", "GPUCapNotConfigured"),
        ({"gpu_count": 0}, {}, "EcoProfile", "NoGPU"),
        (
            {"gpu_controllable": False},
            {"cpu_eco_on_uncappable_gpu_nodes": True},
            "CPUEcoCapOnUncappableGPUNode",
            "GPUCapNotApplicable",
        ),
    ],
)
def test_conditions_say_why_a_cap_is_or_is_not_in_force(gpu_node, facts, details, cpu, gpu):
    status = next_status(
        TwinStatus(), intent_for(replace(gpu_node, **facts), **details), FIGURES, 0
    )
    reasons = {condition.type: condition.reason for condition in status.conditions}
    assert (reasons["CPUEcoCap"], reasons["GPUEcoCap"]) == (cpu, gpu)


def test_only_a_condition_that_changes_gets_a_new_time(gpu_node):
    foreign = Condition("example.com/Burnt", "False")
    first = next_status(TwinStatus(conditions=(foreign,)), intent_for(gpu_node), FIGURES, 1000)
    second = next_status(first, intent_for(gpu_node, gpu_result="blocked"), FIGURES, 2000)
    changed = [c.type for c in second.conditions if c.last_transition_time == format_time(2000)]
    assert changed == ["GPUEcoCap"]
    assert foreign in second.conditions
    assert second.last_updated == format_time(FIGURES.measured_at)


def test_a_cpu_cap_in_watts_counts_in_the_budget(gpu_node):
    cpu_node = replace(gpu_node, gpu_count=0, gpu_domains=0)
    status = intent_for(cpu_node, cpu_absolute=True, cpu_eco_watts=180).status
    assert status.power_measurement.node_capped_power_w == 360


def test_gpus_of_unknown_rating_leave_the_budget_unknown(gpu_node):
    measurement = intent_for(replace(gpu_node, gpu_range=None)).status.power_measurement
    assert (measurement.cpu_tdp_w, measurement.node_capped_power_w) == (720, None)


@pytest.mark.parametrize(
    ("change", "material"),
    [
        ({}, False),
        ({"measured_at": 9000, "power_w": 1170, "headroom": 30.4, "trend_w_per_min": 2}, False),
        ({"power_w": 1200}, True),
        ({"trend_w_per_min": -10}, True),
        ({"psu_stress": 62}, True),
        ({"psu_stress": math.nan}, True),
        ({"source": "prometheus"}, True),
    ],
)
def test_what_is_worth_a_write(gpu_node, change, material):
    intent = intent_for(gpu_node)
    stored = next_status(TwinStatus(), intent, FIGURES, 0)
    assert shows_plan(stored, intent.status)
    assert (drift(stored, intent, FIGURES._replace(**change)) >= MATERIAL) == material


def test_the_wall_calls_for_a_write_only_where_it_is_the_sole_reading(gpu_node):
    intent, both = intent_for(gpu_node), FIGURES._replace(wall_w=1500, wall_is_measured=True)
    alone = both._replace(power_w=math.nan)
    stored = next_status(TwinStatus(), intent, alone, 0)
    assert shows_plan(stored, intent.status)
    assert drift(stored, intent, alone._replace(wall_w=1600)) >= MATERIAL
    under_an_older_crd = next_status(TwinStatus(), intent, FIGURES, 0)
    assert drift(under_an_older_crd, intent, both) < MATERIAL


@given(st.lists(st.floats(0, 60), min_size=1, max_size=20), st.integers(1, 1000))
def test_heartbeats_are_in_time_and_within_the_allowance(cohorts, size):
    updated = np.repeat(cohorts, size)
    times = heartbeat_times(updated)
    assert (times <= updated + OLDEST_STATUS + 1e-6).all()
    assert (np.diff(np.sort(times)) >= 1 / refreshes_per_second(len(times))).all()


def test_only_a_known_rating_makes_the_limit_on_readings_tight(gpu_node):
    assert max_plausible_watts(gpu_node, whole_host=False) == 2 * 2320
    assert max_plausible_watts(gpu_node, whole_host=True) > 2 * 2320
    assert max_plausible_watts(replace(gpu_node, gpu_range=None), whole_host=False) > 720 + 4 * 1400
    unseen = NodeFacts(reported=False, cpu_model="")
    assert 15_000 < max_plausible_watts(unseen, whole_host=False) < 300_000
