"""Scenarios are read from files, and judged on runs in virtual time."""

from dataclasses import replace

import pytest
import yaml

from joulie.api.errors import InputError
from joulie.sim.scenario.expectations import parse_expectation
from joulie.sim.scenario.outcome import LoggedEvent, TwinError, VariantOutcome
from joulie.sim.scenario.plan import read_plan
from joulie.sim.scenario.summary import summarise
from tests.sim.simulator.runs.rig import Rig

TRAIN = {"name": "train", "requests": {"cpu": 8}, "gpus": {"count": 1}, "runtime": "100s"}
FAST = {"name": "fast", "class": "performance", "requests": {"cpu": 8}, "runtime": "50s"}
LAB = {
    "schemaVersion": 1,
    "name": "lab",
    "duration": "1m",
    "cluster": {"nodes": [{"node_name": "n", "profile": "nvidia-l40s-4gpu"}]},
    "workload": {"jobs": [TRAIN, FAST]},
    "variants": [{"name": "free"}, {"name": "capped"}],
}
ENERGY = {"name": "e", "variant": "capped", "reference": "free", "metric": "class.standard.energy"}


@pytest.fixture
def plan_with(tmp_path):
    def read(**keys):
        (path := tmp_path / "lab.yaml").write_text(yaml.safe_dump(LAB | keys))
        return read_plan(path)

    return read


def outcomes(plan, until=500):
    def play(cap, node_class):
        rig = Rig(plan.jobs)
        rig.hardware.cap_gpu(cap)
        for job in plan.jobs:
            rig.add_pod(job.name)
        rig.step(0, until, node_class=node_class)
        ending = "finished" if rig.run.over else "timed_out"
        rig.run.stop()
        return VariantOutcome(rig.record, ending)

    return {"free": play(None, "performance"), "capped": play(200, "eco")}


@pytest.mark.parametrize(
    ("stated", "unit", "inside", "outside"),
    [
        (">= 0.9", "", 0.9, 0.89),
        ("<5 %", "", 0.04, 0.05),
        ("< 2m", "s", 119, 120),
        ("> 1 kWh", "J", 3.7e6, 3.5e6),
        (3, "", 3, 4),
        (False, "", 0, 1),
        ("!= 0", "", 1, None),
    ],
)
def test_expectations(stated, unit, inside, outside):
    expectation = parse_expectation(stated, unit)
    assert expectation.holds_for(inside)
    assert not expectation.holds_for(outside)


@pytest.mark.parametrize(
    ("assertion", "results"),
    [
        ({"type": "jobs", "workload": "fast", "expect": {"completed": 1}}, "pass pass"),
        ({"type": "jobs", "workload": "typo", "expect": {"failed": 0}}, "fail fail"),
        (
            {"type": "latency", "metric": "runTime", "quantile": "max", "expect": "<101s"},
            "pass fail",
        ),
        ({"type": "latency", "metric": "duration", "reference": "free", "expect": ">1"}, "pass"),
        ({"type": "placement", "class": "performance", "forbidden": ["eco"]}, "pass fail"),
        (
            {"type": "placement", "workload": "fast", "forbidden": "eco", "graceSeconds": 51},
            "pass pass",
        ),
        (
            {"type": "energy", "scope": "class:performance", "hwType": "gpu", "expect": 0},
            "pass pass",
        ),
        ({"type": "energy", "scope": "node:absent", "expect": ">= 0 J"}, "fail fail"),
        ({"type": "stall", "expect": {"runStalled": True}, "severity": "warn"}, "warn warn"),
        (
            {"type": "events", "event": "cap.applied", "where": {"hw.id": "gpu0"}, "expect": 1},
            "fail pass",
        ),
        ({"type": "twinPower", "warmup": "30s", "tolerance": 0.05}, "fail pass"),
        ({"type": "promql", "query": "up", "expect": ">= 0", "variants": ["free"]}, "fail"),
    ],
)
def test_each_type_of_assertion_can_pass_and_fail(plan_with, assertion, results):
    plan = plan_with(assertions=[{"name": "a", **assertion}])
    played = outcomes(plan)
    played["capped"] = replace(
        played["capped"],
        events=[LoggedEvent("joulie.sim.cap.applied", {"hw.id": f"gpu{i}"}) for i in range(2)],
        twin_errors=[TwinError(0, "n", 1.0), TwinError(30, "n", 0.01)],
    )
    summary = summarise(plan, played)
    assert [each.result for each in summary.assertions if each.name == "a"] == results.split()
    assert summary.exit_code == ("fail" in results)


def test_a_comparison_is_a_ratio_and_needs_equal_work(plan_with):
    plan = plan_with(compare=[ENERGY | {"expect": "< 1"}])
    summary = summarise(plan, outcomes(plan)).document()
    joules = {name: each["byClassJoules"]["standard"] for name, each in summary["energy"].items()}
    assert summary["comparisons"][0]["value"] == pytest.approx(joules["capped"] / joules["free"])
    assert (summary["test.suite.run.status"], summary["exitCode"]) == ("success", 0)

    summary = summarise(plan, outcomes(plan, until=101)).document()
    assert (summary["test.suite.run.status"], summary["exitCode"]) == ("timed_out", 1)
    undone, unequal = summary["failures"]
    assert undone.startswith("all-jobs-complete [capped]")
    assert "unequal" in unequal


def test_a_variant_is_merged_over_the_scenario(plan_with):
    joulie = {"set": {"controllerManager.env.STATIC_HP_FRAC": 0.5, "POLICY_TYPE": "queue_aware_v1"}}
    own = {"name": "own", "joulie": {"enabled": False, "set": {"STATIC_HP_FRAC": 0.25}}}
    plain, own = plan_with(joulie=joulie, variants=[{"name": "plain"}, own]).variants
    assert (plain.with_joulie, own.with_joulie) == (True, False)
    assert own.variables == plain.variables | {"STATIC_HP_FRAC": "0.25"}
    assert plain.variables["STATIC_HP_FRAC"] == "0.5"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"duration": "7h"}, "duration: over 6h"),
        ({"drain": "10s"}, "cannot end before 100 s"),
        ({"workload": {"jobs": [TRAIN | {"count": 25}]}}, "95% of the GPUs"),
        ({"workload": {"jobs": [TRAIN], "jobTTL": "soon"}}, "workload.jobTTL"),
        ({"workload": {"jobs": [TRAIN], "owner": "me"}}, "workload.owner"),
        ({"isolation": "reuse"}, "isolation"),
        ({"variants": [{"name": "a"}] * 2}, "two are named 'a'"),
        ({"variants": [{"name": name} for name in "abcde"]}, "variants"),
        ({"joulie": {"set": {"NODE_POWER_SOURCE": "static"}}}, "set by the runner"),
        ({"joulie": {"set": {"LD_PRELOAD": "x"}}}, "is no variable"),
        ({"joulie": {"set": {"STATIC_HP_FRAC": "half"}}}, "joulie.set.STATIC_HP_FRAC"),
        ({"joulie": {"values": {"a": 1}}}, "installs no chart"),
        ({"capture": {"interval": "10ms"}}, "capture.interval"),
        ({"compare": [ENERGY | {"reference": "fre"}]}, "did you mean 'free'"),
        ({"compare": [ENERGY | {"metric": "energy"}]}, r"compare\[0\].metric"),
        ({"assertions": [{"name": "a", "type": "job"}]}, "did you mean 'jobs'"),
        ({"assertions": [{"name": "a", "type": "jobs"}]}, "give a bound for any of"),
        ({"assertions": [{"name": "a", "type": "energy", "expect": "< 2m"}]}, "no bound"),
        ({"assertions": [{"name": "a", "type": "twinPower", "warmup": "x"}]}, "not a duration"),
    ],
)
def test_a_bad_scenario_is_refused_by_field(plan_with, keys, message):
    with pytest.raises(InputError, match=message):
        plan_with(**keys)


def test_every_problem_of_a_scenario_is_reported_at_once(plan_with, tmp_path):
    with pytest.raises(InputError) as refusal:
        plan_with(
            drain="soon",
            joulie={"set": {"STATIC_HP_FRAC": "half", "NO_SUCH": 1}},
            assertions=[{"name": "a", "type": "job"}, {"name": "b", "type": "latency"}],
            compare=[ENERGY | {"reference": "fre", "expect": "less"}],
        )
    lines = [line.split(": ") for line in str(refusal.value).splitlines()]
    assert {file for file, *_ in lines} == {str(tmp_path / "lab.yaml")}
    assert sorted(field for _, field, *_ in lines) == [
        "assertions[0].type",
        "assertions[1].metric",
        "compare[0].expect",
        "compare[0].reference",
        "drain",
        "joulie.set.NO_SUCH",
        "joulie.set.STATIC_HP_FRAC",
    ]
