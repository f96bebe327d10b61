"""A policy that exists only here needs one registry line to run in replay and in a live cluster."""

import math
from enum import Enum

import numpy as np
import pytest

from joulie.control.intent import Limit
from joulie.control.policy import Decision, NodeDecision, Policy, Scorer, Scores
from joulie.control.registry import POLICIES, PolicyEntry
from joulie.sim.replay.engine import simulate
from joulie.sim.replay.experiment import ReplayOptions, plan
from joulie.sim.world.workloads.scenario import load_scenario
from tests.drivers import recording as events
from tests.drivers.live import assert_live_agrees
from tests.support.cluster import TWINS


class Reason(Enum):
    FirstOfFamily = "The node is the first of its hardware family."
    NotFirstOfFamily = "Another node is the first of this hardware family."


class FirstOfFamily(Policy):
    def decide(self, readings, now):
        table = self.state.table
        pool = {names[0]: Reason.FirstOfFamily for names in table.families.values()}
        capped = NodeDecision(Limit(gpu_cap_w=250))
        limits = {info.name: capped for info in table.nodes if info.traits.facts.gpu_count}
        return Decision(pool, Reason.NotFirstOfFamily, limits, stable_until=math.inf)


class LastByName(Scorer):
    def score(self, pod, rows, now):
        return Scores(np.where(rows == rows.max(), 100.0, 0.0))


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(POLICIES, "first", PolicyEntry("first-v1", FirstOfFamily, LastByName, 10))


def test_replay_accepts_its_name():
    experiment = plan(load_scenario("cpu"), ReplayOptions(policies=["first"]))

    assert experiment.policies == ("none", "first")
    assert experiment.policy_to_install == "first"


def test_in_replay_its_scores_place_a_job_and_its_cap_slows_it():
    job = next(job for job in events.jobs() if job.gpus and not job.performance)

    run = simulate(events.MACHINES, [job], "first", 1)

    assert events.MACHINES[run.node[0]].name == "gpu-2"
    assert run.end_s[0] - run.start_s[0] > 1.01 * run.ideal_s[0]


async def test_live_it_writes_its_twins_and_agrees_with_replay(cluster):
    await assert_live_agrees(cluster, events.record("first"))

    specs = {twin["spec"]["nodeName"]: twin["spec"] for twin in cluster.get(TWINS)["items"]}
    fast = {name for name, spec in specs.items() if spec["profile"] == "performance"}
    assert fast == {"cpu-0", "old-0", "gpu-0"}
    assert specs["gpu-2"]["policy"]["name"] == "first-v1"
    assert specs["gpu-2"]["gpu"]["powerCap"]["capWattsPerGpu"] == 250
