"""The limits of work without a signal."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from joulie.api.autoscalers import AutoscalerInfo
from joulie.api.labels import digest
from joulie.api.twin import UnlimitedService
from joulie.control.slowdown.bounds import ServiceBound
from joulie.sim.world.fitted import fitted
from joulie.sim.world.gpu import GpuPowerModel
from joulie.sim.world.replicas import latency
from tests.control.slowdown.workloads import MeasuredCluster, Work
from tests.support.control import Cluster, cpu_node, gpu_node, pod


def left_alone(cluster, row=1):
    return [
        each.reason for each in cluster.plan.nodes[cluster.names[row]].adaptive.unlimited_services
    ]


@given(st.floats(0, 1), st.floats(0, 0.1), st.floats(0, 0.9))
def test_a_service_keeps_its_limit_even_if_its_load_grows_a_little(usage, growth, limit):
    speed, load = 1 / (1 + ServiceBound(usage).allowed(limit)), usage + growth
    assert latency(load, speed) <= (1 + limit + 1e-9) * latency(load, 1)


@pytest.mark.parametrize("limit", [0.05, 0.1, 0.2])
def test_a_cap_holds_for_the_harshest_curve_at_the_usual_draws(limit):
    cluster = Cluster([gpu_node(clocks=False)] * 2, ADAPTIVE_MAX_SLOWDOWN=limit).step()
    cap, idle_w = cluster.limits[1].gpu_cap_w or 400, cluster.info(1).traits.model.gpu_idle_w
    card = GpuPowerModel(idle_w, 200, 400)
    for activity in np.linspace(0, 0.96, 25):
        _, speed = card.operate(activity, fitted().harsh_cap_curve, cap)
        assert 1 / speed - 1 <= limit


def test_a_service_is_left_alone_while_it_is_busy_and_for_a_while_after():
    cluster = MeasuredCluster()
    work = cluster.start(Work(1, load=0.3), [1, 2])
    assert (cluster.run(3).clock_pct(work.pods[0]), left_alone(cluster)) == (95, [])
    work.load = 0.8
    assert (cluster.run(1).clock_pct(work.pods[0]), left_alone(cluster)) == (100, ["Busy"])
    work.load = 0.3
    assert left_alone(cluster.run(14)) == ["Busy"]
    assert cluster.run(3).clock_pct(work.pods[0]) == 95


@pytest.mark.parametrize("holders", [True, False])
def test_a_service_whose_use_is_unknown_is_left_alone_and_the_twin_says_so(holders):
    cluster = MeasuredCluster(build=gpu_node(holders=holders))
    job, service = cluster.start(Work(1)), cluster.start(Work(1, load=0.2), name="llm")
    assert cluster.run(2).clock_pct(service.pods[0]) < 100
    cluster.has_dcgm = False
    assert cluster.run(1).clock_pct(service.pods[0]) == 100
    assert cluster.clock_pct(job.pods[0]) == (91 if holders else 100)
    status = cluster.info(1).twin.status.adaptive
    assert status.unlimited_services == (
        UnlimitedService(digest(service.pods[0].key), "UsageUnknown"),
    )


def test_readings_that_stop_coming_leave_no_service_limited():
    cluster = MeasuredCluster()
    cluster.start(Work(1, load=0.2))
    assert left_alone(cluster.run(2).step(120)) == []
    assert left_alone(cluster.step(61)) == ["UsageUnknown"]


def test_a_service_that_its_autoscaler_is_about_to_grow_is_left_alone():
    cluster = MeasuredCluster()
    cluster.start(Work(1, load=0.2))
    cluster.state.autoscalers.set("shop/hpa", AutoscalerInfo("shop/StatefulSet/work", 1.0))
    assert left_alone(cluster.run(2)) == ["Autoscaler"]


def test_a_new_service_calls_for_a_plan_at_once_on_a_limited_node():
    cluster = Cluster([gpu_node()] * 2).step()
    assert cluster.planner.needs_replan(cluster.bind(pod(gpus=1), 1, serves=True))


def test_a_node_without_gpus_loses_its_cap_to_a_service():
    cluster = Cluster([cpu_node()] * 2)
    cluster.cpu_w[1] = 760
    cluster.bind(pod(cores=180), 1)
    assert cluster.run(10).limits[1].cpu_cap_w
    cluster.bind(pod(cores=1), 1, serves=True)
    assert not cluster.run(10).limits[1].cpu_cap_w
    findings = cluster.plan.nodes[cluster.names[1]].intent.findings
    assert [f.reason for f in findings if f.type == "CPUEcoCap"] == ["ServiceWithoutBound"]
