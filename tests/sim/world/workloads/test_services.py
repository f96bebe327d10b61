"""Services as scenarios state them, and as they are generated."""

from dataclasses import replace
from statistics import fmean

import msgspec
import numpy as np
import pytest
import yaml

from joulie.api import labels
from joulie.api.errors import InputError
from joulie.api.units import DAY, HOUR
from joulie.config.services import ObjectiveSpec, SignalSpec
from joulie.sim.replay.engine import simulate
from joulie.sim.replay.experiment import ReplayOptions, plan
from joulie.sim.replay.measures import measure
from joulie.sim.world.feasibility import fits
from joulie.sim.world.workloads.demand import fitted_demand
from joulie.sim.world.workloads.scenario import load_scenario
from tests.support.files import counts, write
from tools import fit_demand

RUNNING = ("services", "inference", "production")
WEB = {"name": "web", "requests": {"cpu": "500m", "memory": "1Gi"}}
GPU = {"name": "llm", "requests": {"cpu": 4, "gpus": 1}}
NODES = [
    {"node_name": "cpu", "profile": "intel-xeon-2s-rapl"},
    {"node_name": "gpu", "profile": "nvidia-l40s-4gpu", "taints": ["gpu=yes:NoSchedule"]},
]


def scenario_with(tmp_path, services, **workload):
    document = {"schemaVersion": 1, "name": "lab", "duration": "24h", "cluster": {"nodes": NODES}}
    document["workload"] = {"services": services, **workload}
    return load_scenario(str(write(tmp_path, yaml.safe_dump(document))))


def test_a_stated_service_is_read_whole(tmp_path):
    stated = WEB | {
        "namespace": "shop",
        "class": "Performance",
        "maxSlowdown": "5%",
        "nodes": ["cpu", "cpu"],
        "usage": [0.1, 0.3],
        "step": "1h",
        "startup": 45,
        "rollouts": ["2h", "1h"],
        "disruptionBudget": {"minAvailable": "50%"},
    }
    (service,) = scenario_with(tmp_path, [stated]).services(1)
    pod = service.pod
    assert (pod.owner, pod.cores, pod.performance, pod.max_slowdown) == (
        "shop/web",
        0.5,
        True,
        0.05,
    )
    assert (list(service.replicas), list(service.usage), service.step_s) == ([2], [0.1, 0.3], HOUR)
    assert (service.startup_s, service.rollouts_s, service.end_s) == (45, (HOUR, 2 * HOUR), DAY)
    assert service.least_ready(3) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"replica": 2}, "did you mean 'replicas'"),
        ({"requests": {"cpu": "lots"}}, r"services\[0\].requests.cpu"),
        ({"class": "fast"}, "not a class"),
        ({"step": "1s"}, "step: give 1m or more"),
        ({"start": "2h", "end": "1h"}, "end: it is not after start"),
        ({"start": "2h", "nodes": ["cpu"]}, "nodes: they are for time 0"),
        ({"replicas": []}, "at least one"),
        ({"usage": -1}, "usage"),
        ({"disruptionBudget": {"minAvailable": 1, "maxUnavailable": 1}}, "not both"),
        ({"autoscaler": {"minReplicas": 3, "maxReplicas": 2}}, "swap them"),
        ({"signal": {"idleLatency": 0}}, "signal.idleLatency: give a time"),
        ({"signal": {"idleLatency": "fast"}}, "signal.idleLatency: .* not a duration"),
        ({"signal": {"objective": {"threshold": "soon"}}}, "signal.objective.threshold"),
        ({"signal": {"objective": {"threshold": "1s", "percentil": 9}}}, "mean 'percentile'"),
    ],
)
def test_a_wrong_service_is_refused_by_its_field(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        scenario_with(tmp_path, [WEB | change])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"name": "web", "requests": {}}', "line 1: a file of services begins with"),
        ('{"servicesVersion": 2}', "upgrade Joulie"),
        ('{"servicesVersion": 1}\n\n{"name": "a", "requets": {}}', "line 3.*did you mean"),
        ('{"servicesVersion": 1}' + '\n{"name":"a","requests":{},"replicas":300000}' * 2, "limit"),
    ],
)
def test_a_wrong_file_of_services_is_refused_by_its_line(tmp_path, text, message):
    (tmp_path / "services.jsonl").write_text(text)
    with pytest.raises(InputError, match=message):
        scenario_with(tmp_path, "services.jsonl")


def test_only_a_gpu_service_keeps_its_signal(tmp_path):
    signal = {"idleLatency": "50ms", "objective": {"threshold": "1s", "percentile": 99}}
    scenario = scenario_with(tmp_path, [GPU | {"signal": signal}, WEB | {"signal": {}}])
    signals = [service.pod.signal for service in scenario.services(1)]
    assert signals == [SignalSpec("50ms", ObjectiveSpec("1s", 99)), None]
    assert counts(scenario.notes)["valuesIgnored"] == 1


def test_signals_are_drawn_by_workload_and_change_nothing_else():
    scenario = load_scenario("production")
    silent = replace(
        scenario,
        workload=msgspec.structs.replace(scenario.workload, signal_fraction=0),
        running=msgspec.structs.replace(scenario.running, signal_fraction=0),
    )
    jobs = scenario.jobs(1)
    services = [service.pod for seed in range(10) for service in scenario.services(seed)]
    assert [replace(job, signal=None) for job in jobs] == silent.jobs(1)
    without = [replace(s, pod=replace(s.pod, signal=None)) for s in scenario.services(1)]
    assert without == silent.services(1)
    assert not any(pod.signal for pod in (*jobs, *services) if not pod.gpus)
    assert fmean(bool(job.signal) for job in jobs if job.gpus) == pytest.approx(0.25, abs=0.03)
    assert fmean(bool(pod.signal) for pod in services if pod.gpus) == pytest.approx(0.5, abs=0.1)
    gangs = {(job.gang, job.signal) for job in jobs if job.gang}
    assert len(gangs) == len(dict(gangs)) > 10


def test_what_cannot_be_as_stated_is_noted(tmp_path):
    stated = [
        WEB | {"nodes": ["cpu", "gone"]},
        WEB,
        GPU,
        GPU | {"name": "huge", "requests": {"gpus": 8}},
    ]
    scenario = plan(scenario_with(tmp_path, stated), ReplayOptions()).scenario
    kinds = {"podsMoved": 1, "servicesRenamed": 1, "taintsIgnored": 1, "servicesUnfit": 1}
    assert counts(scenario.notes) == kinds
    assert [service.pod.name for service in scenario.services(1)] == ["web", "web-2", "llm"]


def test_replicas_that_share_cards_hold_as_many_as_they_fill(tmp_path):
    shared = GPU | {"requests": {"cpu": 1, "gpus": 0.25}, "nodes": ["gpu"] * 10, "usage": 5}
    scenario = plan(scenario_with(tmp_path, [shared]), ReplayOptions()).scenario
    result = simulate(scenario.machines, [], "none", 1, services=scenario.services(1))
    assert result.mean_load > 0
    assert sum(running.service.pod.gpus for running in result.services) == 3
    assert [pod.was_running for s in result.services for pod in s.history] == [True] * 10


@pytest.mark.parametrize("load", [0.02, 0.06])
def test_a_load_scales_the_replicas_of_stated_services_and_keeps_them_as_busy(tmp_path, load):
    stated = [WEB | {"replicas": 30, "usage": 6}]
    experiment = plan(scenario_with(tmp_path, stated), ReplayOptions(load=load))
    (scaled,) = experiment.services(1, experiment.goal.first_scale)
    result = simulate(experiment.scenario.machines, [], "none", 1, services=[scaled])
    assert scaled.usage[0] / scaled.replicas[0] == pytest.approx(0.2)
    assert result.window.mean_load == pytest.approx(load, rel=0.1)


def test_services_that_start_too_late_are_noted_or_refused(tmp_path):
    late = WEB | {"name": "late", "start": "30h"}
    scenario = plan(scenario_with(tmp_path, [WEB, late]), ReplayOptions()).scenario
    assert counts(scenario.notes) == {"servicesSkipped": 1}
    with pytest.raises(InputError, match="no service starts that early"):
        plan(scenario_with(tmp_path, [late]), ReplayOptions())


@pytest.mark.parametrize("name", RUNNING)
def test_the_builtin_services_are_as_the_manual_describes_them(name):
    scenario = load_scenario(name)
    machines = scenario.machines
    assert {machine.labels[labels.ZONE] for machine in machines} == {"a", "b", "c"}
    assert all(bool(machine.taints) == bool(machine.gpu_count) for machine in machines)
    assert scenario.services(1) == scenario.services(1) != scenario.services(2)

    services = [s for seed in range(1, 6) for s in scenario.services(seed) if s.kind != "DaemonSet"]
    pods = np.array(
        [
            fmean(s.usage) / s.autoscaler.target_utilization + 0.5
            if s.autoscaler
            else s.replicas[0]
            for s in services
        ]
    )
    for on_gpus in {bool(machine.gpu_count) for machine in machines}:
        held = pods * [
            (s.pod.gpus or s.pod.cores) * (bool(s.pod.gpus) == on_gpus) for s in services
        ]
        size = sum(m.gpu_count or m.cores for m in machines if bool(m.gpu_count) == on_gpus)
        assert held.sum() / 5 / size == pytest.approx(scenario.running.load, abs=0.025)
        for share, chosen in (
            (0.25, [s.pod.performance for s in services]),
            (0.5, [s.autoscaler is not None for s in services]),
        ):
            assert held[chosen].sum() / held.sum() == pytest.approx(share, abs=0.06)
    assert pods[[not s.movable for s in services]].sum() / pods.sum() == pytest.approx(
        0.03, abs=0.015
    )
    assert fmean(len(s.rollouts_s) for s in services if s.movable) == pytest.approx(1, abs=0.1)
    assert all(s.least_ready(4) == 3 and len(s.pod.spread) == 2 for s in services)
    assert all(s.pod.gpus in (1, 2, 4) and s.pod.gpu_models for s in services if s.pod.gpus)


def test_production_has_gangs_over_several_nodes_and_names_every_gpu():
    scenario = load_scenario("production")
    jobs = [job for job in scenario.jobs(1) if job.gpus]
    work = np.array([job.gpus * job.duration_s for job in jobs])
    assert work.sum() / (188 * 7 * DAY) == pytest.approx(0.3, abs=0.02)
    assert 0.25 < work[[bool(job.gang) for job in jobs]].sum() / work.sum() < 0.33
    for job in {(job.gang, job.gpu_models): job for job in jobs}.values():
        hosts = [machine for machine in scenario.machines if fits(job, machine)]
        assert len({host.gpu_model for host in hosts}) == 1
        if job.gang:
            assert sum(each.gpus for each in jobs if each.gang == job.gang) > hosts[0].gpu_count


@pytest.mark.slow
@pytest.mark.parametrize(("name", "load"), [("inference", 0.55), ("production", 0.6)])
def test_a_builtin_holds_its_load_and_serves_its_demand(name, load):
    scenario = load_scenario(name)
    jobs = scenario.jobs(1)
    result = simulate(scenario.machines, jobs, "none", 1, services=scenario.services(1))
    run = measure(result, jobs, None)
    assert run.window.mean_load == pytest.approx(load, abs=0.04)
    assert (run.completed, run.window.end_s) == (run.submitted, 7 * DAY)
    assert run.availability.unserved < 0.01


def test_generated_cpu_services_use_far_less_than_they_request():
    services = [s for s in load_scenario("services").services(1) if not s.autoscaler][3:]
    used = sum(fmean(s.usage) * s.pod.cores for s in services)
    assert 0.1 < used / sum(s.replicas[0] * s.pod.cores for s in services) < 0.2


def test_too_much_generated_work_is_refused_before_any_is_made(tmp_path, monkeypatch):
    monkeypatch.setattr(np.random, "default_rng", None)
    pool = {"node_name_prefix": "n", "replicas": 6000, "profile": "amd-epyc-2s-hsmp"}
    nodes = write(tmp_path, yaml.safe_dump({"nodes": [pool]}))
    for name, what in (("mixed", "jobs"), ("services", "replicas")):
        with pytest.raises(InputError, match=f"about .* {what}, more than the limit"):
            plan(load_scenario(name, nodes=nodes), ReplayOptions(load=0.99))


@pytest.mark.parametrize(("name", "made"), [("mixed", "jobs"), ("services", "services")])
def test_the_generators_refuse_it_for_callers_that_make_no_plan(tmp_path, monkeypatch, name, made):
    monkeypatch.setattr(np.random, "default_rng", None)
    pool = {"node_name_prefix": "n", "replicas": 12_000, "profile": "amd-epyc-2s-hsmp"}
    scenario = load_scenario(name, nodes=write(tmp_path, yaml.safe_dump({"nodes": [pool]})))
    with pytest.raises(InputError, match="more than the limit"):
        getattr(scenario, made)(1)  # as `joulie scenario` and `replay --fit` do


def test_the_demand_is_what_the_public_traces_give(shared_data):
    fitted = fitted_demand()
    assert fit_demand.fit(shared_data) == fitted
    for curve, series in zip(
        fitted.requests, fit_demand.measured_requests(shared_data), strict=True
    ):
        assert fit_demand.variance_explained(curve, series) > 0.79
    assert fmean(fitted.cpu_use_levels) == pytest.approx(0.155, abs=0.005)
