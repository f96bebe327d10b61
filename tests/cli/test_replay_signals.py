"""What a replay shows of the work that exports a signal."""

import json

import pytest

from joulie.sim.replay.experiment import ReplayOptions, plan
from joulie.sim.replay.helm import values_yaml
from joulie.sim.world.workloads.scenario import load_scenario
from tests.support.command import joulie
from tests.support.files import write

SCENARIO = """
schemaVersion: 1
name: small
seeds: 1
duration: 2h
cluster: {nodes: [{node_name: a, profile: nvidia-l40s-4gpu}]}
workload:
  trace: jobs.csv
  services:
    - name: llm
      requests: {cpu: 2, gpus: 1}
      replicas: 2
      usage: 0.5
      autoscaler: {minReplicas: 2, maxReplicas: 3}
      signal: {idleLatency: 50ms, objective: {threshold: 1s, percentile: 99}}
"""
JOBS = "submit_s,duration_s,cpu,memory_gib,gpus,class,signal\n0,7000,4,8,1,,progress\n"


@pytest.fixture
def scenario(tmp_path):
    write(tmp_path, JOBS, "jobs.csv")
    return write(tmp_path, SCENARIO, "scenario.yaml")


@pytest.mark.slow
def test_the_accounts_estimate_is_shown_beside_the_true_saving(scenario, tmp_path):
    out = tmp_path / "out"
    arguments = "--policies=adaptive", "--accounts", "--workers=1", "--out", out
    result = joulie("replay", scenario, *arguments)

    assert (result.returncode, result.stderr) == (0, "")
    none, adaptive = (r["accounts"] for r in json.loads((out / "summary.json").read_text())["runs"])
    (default,) = adaptive["namespaces"]
    assert none is None
    assert default["kWh"] + adaptive["idleKWh"] == pytest.approx(adaptive["totalKWh"], rel=1e-4)
    assert default["kWh"] == pytest.approx(default["trueKWh"], rel=0.05)
    for text in (result.stdout, (out / "report.html").read_text()):
        assert "estimate of its saving" in text


@pytest.mark.slow
def test_the_gain_over_the_bound_is_shown_with_the_levers(scenario, tmp_path):
    out = tmp_path / "out"
    result = joulie(
        "replay", scenario, "--policies=adaptive", "--levers", "--workers=1", "--out", out
    )
    assert (result.returncode, result.stderr) == (0, "")
    stated = json.loads((out / "summary.json").read_text())
    runs = {run["policy"]: run for run in stated["runs"]}

    def saving(policy, *kinds):
        parts = [runs[policy]["withSignal"][kind] for kind in kinds]
        used_j = sum(part["gpuEnergyJ"] for part in parts)
        return 1 - used_j / sum(part["unlimitedGpuEnergyJ"] for part in parts)

    both = "jobs", "services"
    for name, kinds in {"jobs": both[:1], "services": both[1:], "all": both}.items():
        gain, measured = stated["signals"][name], saving("adaptive", *kinds)
        assert gain["gpuSaving"]["mean"] == pytest.approx(measured)
        assert gain["ratio"] == pytest.approx(measured / saving("adaptive-no-signals", *kinds))
    assert runs["adaptive"]["services"]["autoscaledGpuPodSeconds"] == 2 * 7200
    for text in (result.stdout, (out / "report.html").read_text("utf-8")):
        assert f"{stated['signals']['all']['ratio']:.2f}" in text
        assert "+0.0 % under adaptive," in " ".join(text.split())


@pytest.mark.parametrize(("policy", "is_read"), [("adaptive", True), ("adaptive-defaults", False)])
def test_the_values_say_what_the_readings_of_workloads_need(scenario, policy, is_read):
    values = values_yaml(plan(load_scenario(str(scenario)), ReplayOptions(policies=[policy])))
    assert ("dcgm-exporter" in values, "WorkloadPolicy" in values) == (is_read, is_read)
