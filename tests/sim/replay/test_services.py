"""Services in a whole run: their lifetime, their latency, and what their owners do."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from joulie.api import labels
from joulie.api.core import Taint
from joulie.api.pod_details import Toleration
from joulie.api.units import HOUR
from joulie.config.services import Autoscaler, DisruptionBudget, SpreadConstraint
from joulie.sim.replay import engine
from joulie.sim.replay.engine import simulate
from joulie.sim.replay.measures import measure
from joulie.sim.replay.policies import usual_policies
from joulie.sim.replay.services import ServiceController
from joulie.sim.world.jobs import Job, WorkProfile
from joulie.sim.world.machines import Machine
from joulie.sim.world.services import Service
from joulie.sim.world.sleep import ASLEEP_WATTS
from tests.sim.replay.test_engine import PAIR, gpu_job, gpu_node


def cpu_node(name, zone="a", model="AMD_EPYC_9534", cores=128, **more):
    return Machine(name, model, 2, cores, 512, labels={labels.ZONE: zone}, **more)


SIX = [cpu_node(f"n{index}", "abc"[index % 3]) for index in range(6)]


def template(name="web", cores=8, gpus=0, **more):
    return Job(name, 0, 0, 0, cores, 8, gpus, owner=name, service=True, **more)


def service(replicas=3, usage=None, pod=None, **more):
    counts = replicas if isinstance(replicas, tuple) else (replicas,)
    usage = usage or (0.2 * counts[0],)
    return Service(pod or template(), counts, usage, **{"end_s": 2 * HOUR, **more})


def run(machines, *services, policy="none", jobs=(), seed=1):
    return simulate(machines, jobs, policy, seed, services=services)


def pods_at(running, at_s, since="bound_s"):
    return [pod for pod in running.history if getattr(pod, since) <= at_s < pod.deleted_s]


@pytest.mark.parametrize("policy", ["none", "clock80", "adaptive"])
def test_a_replica_keeps_its_lifetime_on_any_hardware_and_under_any_limit(policy):
    fleet = [gpu_node("fast"), gpu_node("slow", "NVIDIA_T4")]
    rows = [gpu_job(name, 10, 5000, service=True) for name in "ab"]
    result = simulate(fleet, rows, policy, 1)
    assert sorted(result.node) == [0, 1]
    assert result.end_s.tolist() == [5010, 5010]
    assert result.horizon_s == 5010


@pytest.mark.parametrize("policy", usual_policies())
def test_what_runs_at_time_0_is_placed_alike_under_every_policy(policy):
    services = service(6, end_s=60), service(2, pod=template("db"), nodes=("n5", "n5"), end_s=60)
    job = Job("job", 0, 30, 0, 8, 8, node="n4")
    result = run(SIX, *services, policy=policy, jobs=[job])
    web, db = ([pod.row for pod in running.history] for running in result.services)
    assert web == [pod.row for pod in run(SIX, *services, jobs=[job]).services[0].history]
    assert len(set(web)) >= 5
    assert (db, result.node[0], result.start_s[0]) == ([5, 5], 4, 0)
    assert all(pod.ready_s == 0 for running in result.services for pod in running.history)


def test_a_replica_whose_node_is_gone_or_full_runs_where_the_stock_scheduler_puts_it():
    pod = template(cores=100)
    (running,) = run(SIX, service(3, pod=pod, nodes=("n0", "n0", "gone"), startup_s=20)).services
    assert [pod.ready_s for pod in running.history] == [0, 0, 0]
    assert len({pod.row for pod in running.history}) == 3


def test_a_policy_packs_the_replicas_that_arrive_but_not_those_that_were_running():
    def nodes(**more):
        rows = [Job(f"r{i}", 0, 60, 0, 8, 8, service=True, **more) for i in range(6)]
        return len(set(simulate(SIX, rows, "prefer-sleep", 1).node))

    assert (nodes(), nodes(was_running=True)) == (1, 6)


def test_power_follows_the_use_and_the_load_follows_the_requests():
    result = run(SIX[:1], service(4, (0.4, 3.2), pod=template(cores=32), step_s=HOUR))
    quiet_w, busy_w = np.interp([0.5 * HOUR, 1.5 * HOUR], result.time_s, result.it_power_w)
    assert busy_w > 1.4 * quiet_w
    assert result.mean_load == pytest.approx(1)


def test_a_gpu_replica_draws_for_the_share_of_the_time_that_it_is_busy():
    def gpu_watts(use):
        pod = template(gpus=4, profile=WorkProfile(cpu_utilization=0))
        return run(PAIR[:1], service(1, (use,), pod)).peak_power_w

    idle, half, full = map(gpu_watts, (0.0, 0.5, 1.0))
    assert full > idle + 400
    assert half == pytest.approx((idle + full) / 2, rel=0.05)


def test_a_slower_clock_costs_more_latency_the_busier_a_replica_is():
    def slowdown(use):
        llm = service(1, (use,), template(gpus=1), nodes=("b",))
        return (
            measure(run(PAIR, llm, policy="clock80"), [], None).services["standard"].slowdown.most
        )

    light, heavy = slowdown(0.01), slowdown(0.7)
    speed = 1 / (1 + light)
    assert light > 0.01
    assert heavy == pytest.approx((1 - 0.7) / (speed - 0.7) - 1, rel=0.05)


def test_demand_beyond_its_replicas_is_not_served_and_not_counted_as_work():
    result = run(PAIR, service(1, (2.0,), template(gpus=1)))
    assert measure(result, [], None).availability.unserved == pytest.approx(0.5)
    assert result.window.done.gpu_s == pytest.approx(result.window.offered.gpu_s / 2)


def test_a_cpu_replica_may_burst_beyond_its_request():
    assert measure(run(SIX, service(2, (6.0,))), [], None).availability.unserved == 0


def test_an_autoscaler_follows_the_demand_within_its_bounds_and_its_tolerance():
    usage, scaler = (2.0, 2.1, 3.0, 3.0, 0.1, 5.0, 5.0, 5.0), Autoscaler(7, 2, 0.5)
    scaled = service(4, usage, autoscaler=scaler, step_s=600, end_s=4800, startup_s=90)
    (running,) = run(SIX, scaled).services
    counts = [len(pods_at(running, at_s)) for at_s in range(300, 4800, 600)]
    assert counts == [4, 4, 6, 6, 2, 4, 7, 7]  # two saturated replicas show only part of it
    assert [len(pods_at(running, at_s, "ready_s")) for at_s in (1289, 1290)] == [4, 6]


def test_an_autoscaler_adds_replicas_to_make_up_for_a_limit():
    def replicas(policy):
        llm = service(
            4, (2.2,), template(gpus=1), nodes=("b",) * 4, autoscaler=Autoscaler(8, 1, 0.52)
        )
        return len(pods_at(run(PAIR, llm, policy=policy).services[0], HOUR))

    assert (replicas("none"), replicas("clock80")) == (4, 5)


def test_a_stated_history_of_replicas_repeats_and_sheds_pending_pods_first():
    (running,) = run(SIX[:2], service((1, 3), pod=template(cores=100), step_s=1800)).services
    assert [len(pods_at(running, at_s)) for at_s in range(900, 7200, 1800)] == [1, 2, 1, 2]
    assert running.history[0].deleted_s == 2 * HOUR
    assert [pod.wait_s for pod in running.history if pod.row < 0] == [1800, 1800]


@pytest.mark.parametrize(
    ("kind", "most", "least_ready", "takes_s"),
    [("Deployment", 10, 6, 120), ("StatefulSet", 8, 7, 480)],
)
def test_a_rollout_replaces_every_pod_within_its_limits(kind, most, least_ready, takes_s):
    (running,) = run(SIX, service(8, kind=kind, rollouts_s=(1000,), startup_s=60)).services
    moments = range(1000, 2000, 30)
    assert max(len(pods_at(running, at_s)) for at_s in moments) == most
    assert min(len(pods_at(running, at_s, "ready_s")) for at_s in moments) == least_ready
    assert {pod.revision for pod in pods_at(running, 2000)} == {1}
    assert max(pod.ready_s for pod in running.history) == 1000 + takes_s


@pytest.mark.parametrize(
    ("budget", "allowed"),
    [
        (DisruptionBudget(), 5),
        (DisruptionBudget(max_unavailable="25%"), 2),
        (DisruptionBudget(min_available=4), 1),
        (DisruptionBudget(min_available="90%"), 0),
    ],
)
def test_a_disruption_budget_limits_evictions_until_replacements_are_ready(
    budget, allowed, monkeypatch
):
    granted = []

    class Evicting(ServiceController):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            for at_s in (100, 150, 200):
                self.call_at(at_s, self.evict_ready)

        def evict_ready(self):
            (running,) = self.services
            ready = [pod for pod, own in running.pods.items() if own.is_ready]
            granted.append(sum(self.evict(pod.info.key) for pod in ready))

    monkeypatch.setattr(engine, "ServiceController", Evicting)
    result = run(SIX, service(5, budget=budget, startup_s=60))
    assert granted == [allowed, 0, allowed]
    assert result.evictions == 2 * allowed
    assert len(pods_at(result.services[0], HOUR, "ready_s")) == 5
    assert result.services[0].below_budget_s == 0


def test_time_below_a_budget_is_counted():
    growing = service((2, 8), step_s=HOUR, startup_s=100, budget=DisruptionBudget(None, 1))
    assert run(SIX, growing).services[0].below_budget_s == 100


def test_a_required_spread_holds_a_pod_back_until_a_crowded_zone_has_room():
    pod = template(cores=64, spread=(SpreadConstraint(labels.ZONE, 1, "DoNotSchedule"),))
    blocker = Job("blocker", 0, 500, 0, 128, 1, node="n2")
    result = run(SIX[:3], service(5, pod=pod, start_s=10, nodes=()), jobs=[blocker])
    assert sorted(pod.bound_s for pod in result.services[0].history) == [10, 10, 500, 500, 500]


def test_one_replica_a_node_leaves_the_rest_pending_and_still_rolls_out():
    crowded = service(3, pod=template(one_per_node=True), nodes=(), rollouts_s=(100,))
    assert len(pods_at(run(SIX[:2], crowded).services[0], 50)) == 2
    assert [pod.revision for pod in pods_at(run(SIX[:3], crowded).services[0], 500)] == [1] * 3


def test_a_daemon_set_takes_room_and_power_but_keeps_no_node_awake():
    daemon = Service(template("logs", cores=64), usage=(0.5,), end_s=2 * HOUR, kind="DaemonSet")
    wide = Job("wide", 0, 60, 0, 100, 1)
    result = run(SIX, daemon, jobs=[wide])
    assert result.node[0] == -1
    assert result.peak_power_w > 1.3 * run(SIX, replace(daemon, usage=(0.0,))).peak_power_w
    assert run(SIX, daemon, policy="adaptive").it_power_w[-1] == pytest.approx(6 * ASLEEP_WATTS)


@pytest.mark.parametrize("policy", ["none", "prefer-sleep", "adaptive"])
def test_taints_outlast_a_nodes_sleep_and_only_a_tolerating_pod_wakes_it(policy):
    fleet = [cpu_node("kept", taints=(Taint("team", "NoSchedule", "x"),)), cpu_node("open")]
    jobs = [Job(f"plain{i}", HOUR, 600, 0, 128, 1) for i in range(2)]
    jobs.append(Job("own", 3 * HOUR, 600, 0, 128, 1, tolerations=(Toleration("team", "Exists"),)))
    jobs += [Job("busy", 2.5 * HOUR, HOUR, 0, 128, 1), Job("late", 3.3 * HOUR, 60, 0, 1, 1)]
    assert simulate(fleet, jobs, policy, 1).node.tolist() == [1, 1, 0, 1, 1]


@st.composite
def services(draw):
    drawn = []
    for index in range(draw(st.integers(1, 5))):
        gpus, start_s = draw(st.sampled_from([0, 0, 1, 2])), draw(st.sampled_from([0, 0, 700]))
        pod = template(f"s{index}", 16, gpus, performance=draw(st.booleans()))
        more = {
            "usage": draw(st.lists(st.floats(0, 4), min_size=1, max_size=4)),
            "autoscaler": draw(st.sampled_from([None, Autoscaler(6)])),
            "rollouts_s": (draw(st.integers(0, 3000)),),
            "startup_s": draw(st.sampled_from([0, 45, 900])),
        }
        replicas = draw(st.lists(st.integers(0, 5), min_size=1, max_size=3))
        drawn.append(Service(pod, replicas, start_s=start_s, end_s=4000, **more))
    return drawn


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["none", "static_partition", "prefer-sleep", "adaptive"])
@settings(max_examples=20)
@given(drawn=services())
def test_laws(policy, drawn):
    fleet = [*PAIR, *SIX[:2]]
    result = run(fleet, *drawn, policy=policy, jobs=[gpu_job("job", 500, gpus=1)])
    pods = [(running.service, pod) for running in result.services for pod in running.history]
    for stated, pod in pods:
        assert stated.start_s <= pod.created_s <= pod.deleted_s <= stated.end_s
        assert not pod.ready_s < pod.bound_s + stated.startup_s or pod.was_running
        beside = [
            s.pod for s, p in pods if p.row == pod.row and p.bound_s <= pod.bound_s < p.deleted_s
        ]
        machine = fleet[result.node_of_row[pod.row]]
        assert sum(each.cores for each in beside) <= machine.cores
        assert sum(each.gpus for each in beside) <= machine.gpu_count
    for running in result.services:
        meter = running.meter
        assert meter.served <= meter.offered * (1 + 1e-9) <= running.demanded * (1 + 2e-9) + 1e-9
        assert meter.latency >= meter.unlimited_latency
        assert policy != "none" or meter.latency == meter.unlimited_latency
    assert math.isfinite(result.window.facility_energy_j)
    again = run(fleet, *drawn, policy=policy, jobs=[gpu_job("job", 500, gpus=1)])
    assert again.facility_energy_j == result.facility_energy_j
