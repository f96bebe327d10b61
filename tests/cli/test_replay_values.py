"""What a replay says of its settings, and how it treats a `values.yaml` that it finds."""

import json
from pathlib import Path

import pytest

from joulie.sim.replay.experiment import ReplayOptions, plan
from joulie.sim.replay.helm import values_yaml
from joulie.sim.replay.outputs import staging_in
from joulie.sim.world.workloads.scenario import load_scenario
from tests.support.command import joulie
from tests.support.files import write

SCENARIO = """
{schemaVersion: 1, name: small, seeds: 1, duration: 1h,
 cluster: {nodes: [{node_name: a, profile: intel-xeon-2s-rapl}]},
 workload: {jobs: [{name: job, requests: {cpu: 8}, runtime: 1m}]}}
"""


@pytest.fixture
def replay(tmp_path):
    def replay(*options):
        scenario = write(tmp_path, SCENARIO, "scenario.yaml")
        result = joulie("replay", scenario, *options, "--workers=1", "--out", tmp_path)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return replay


@pytest.mark.slow
def test_the_settings_are_named_everywhere(replay, tmp_path):
    hostile, values = "<img src=x>\x1b[2J", tmp_path / "values.yaml"
    printed = replay("--policies=adaptive,binpack", f"--set=GPU_PRODUCT_LABEL_KEYS={hostile}")
    every_lever = "ADAPTIVE_CONSOLIDATE=true, ADAPTIVE_SLEEP=true, GOVERNOR_CONTROL=gpu"
    report = (tmp_path / "report.html").read_text("utf-8")
    for text in (printed, report):
        assert f" ran with {every_lever}" in text
        assert "the scheduler extender at weight 10" in text
    assert "\x1b" not in printed + report + values.read_text()
    assert "<img" not in report
    assert f"Helm values for adaptive: {values}" in printed
    policies = json.loads((tmp_path / "summary.json").read_text())["policies"]
    assert {each["policy"]: each["settings"] for each in policies} == {
        "none": None,
        "adaptive": {
            "POLICY_TYPE": "adaptive",
            "ADAPTIVE_CONSOLIDATE": "true",
            "ADAPTIVE_SLEEP": "true",
            "GOVERNOR_CONTROL": "gpu",
            "GOVERNOR_WRITES": "true",
            "GPU_PRODUCT_LABEL_KEYS": hostile,
            "EXTENDER_WEIGHT": "10",
        },
        "binpack": None,
    }


@pytest.mark.slow
def test_the_users_own_values_are_left_alone(replay, tmp_path):
    values = write(tmp_path, "observeOnly: true\n", "values.yaml")
    assert f"No Helm values were written: {values}" in replay("--policies=static_partition")
    assert values.read_text() == "observeOnly: true\n"
    assert (tmp_path / "summary.json").exists()


def publish(out, *policies):
    with staging_in(out, []) as staging:
        return staging.publish_values(
            values_yaml(plan(load_scenario("cpu"), ReplayOptions(policies)))
        )


def test_earlier_values_go_when_no_policy_that_ran_can_be_installed(tmp_path):
    assert publish(tmp_path, "adaptive")
    assert [path.name for path in tmp_path.iterdir()] == ["values.yaml"]
    assert publish(tmp_path, "binpack", "binpack-sleep", "wao")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("policy", ["adaptive", "none"])
@pytest.mark.parametrize("make", [Path.touch, Path.mkdir, lambda path: path.symlink_to("gone")])
def test_nothing_else_of_that_name_is_replaced_or_removed(tmp_path, make, policy):
    make(values := tmp_path / "values.yaml")
    before = values.lstat().st_ino
    assert not publish(tmp_path, policy)
    assert values.lstat().st_ino == before
