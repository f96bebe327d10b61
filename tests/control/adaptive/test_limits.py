import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from joulie.api.twin import ControlResult, ControlStatus
from joulie.control.intent import Limit
from joulie.control.policies.adaptive.limits import CLOCKS_AGAIN, PROBE_EVERY, SETTLE
from tests.support.control import Cluster, cpu_node, gpu_node, pod

ECO = 1  # the family's first node is its performance pool


def pair(build, *pods, **variables):
    cluster = Cluster([build] * 2, ADAPTIVE_SLEEP="false", **variables).step()
    for each in pods:
        cluster.bind(each, ECO)
    return cluster.step()


@given(st.lists(st.floats(0, 0.5), max_size=4), st.integers(0, 40), st.booleans())
def test_a_node_obeys_the_strictest_of_its_pods_and_the_operator(limits, operator, clocks):
    pods = [pod(gpus=1, max_slowdown=limit) for limit in limits]
    cluster = pair(gpu_node(clocks=clocks), *pods, ADAPTIVE_MAX_SLOWDOWN=f"{operator}%")
    chosen = cluster.limits[ECO]
    assert cluster.slowdowns[0] == 0
    assert cluster.slowdowns[ECO] <= min([operator / 100, *limits]) + 5e-5  # a twin rounds it
    assert not 0 < chosen.gpu_cap_w < 200
    assert sum(map(bool, chosen)) == (cluster.savings[ECO] > 0)


def test_a_ceiling_is_preferred_and_a_cap_serves_where_there_is_none():
    by_clock, by_cap = (pair(gpu_node(clocks=clocks)) for clocks in (True, False))
    assert by_clock.limits[ECO].gpu_clock_pct == 91  # the lowest above 100 / 1.1
    assert 200 < by_cap.limits[ECO].gpu_cap_w < 400
    assert by_clock.savings[ECO] > by_cap.savings[ECO] > 0
    assert pair(gpu_node(), GOVERNOR_CONTROL="off").limits == by_cap.limits


def test_an_agent_that_refuses_a_ceiling_gets_a_cap_until_the_next_try():
    cluster = pair(gpu_node())
    name, twin = cluster.names[ECO], cluster.info(ECO).twin
    report = ControlStatus(gpu_governor=ControlResult(result="disabled"))
    refusal = replace(twin, status=replace(twin.status, control_status=report))
    assert cluster.planner.needs_replan(cluster.state.set_twin(name, refusal))
    assert cluster.step().step(CLOCKS_AGAIN - 1).limits[ECO].gpu_cap_w
    assert cluster.step(1).limits[ECO].gpu_clock_pct
    assert cluster.step(1).limits[ECO].gpu_cap_w


def test_a_generous_limit_is_not_used_up_past_the_least_energy():
    assert 0.1 < Cluster([gpu_node()] * 2, ADAPTIVE_MAX_SLOWDOWN="90%").step().slowdowns[ECO] < 0.4


def test_switched_off_nothing_is_limited():
    assert pair(gpu_node(), pod(gpus=1), ADAPTIVE_CAPS="false").limits == [Limit()] * 2


@pytest.mark.parametrize(
    ("arrival", "at_once"),
    [(pod(gpus=1), False), (pod(gpus=1, max_slowdown=0.03), True), (pod(performance=True), True)],
)
def test_a_stricter_pod_calls_for_a_plan_at_once(arrival, at_once):
    cluster = pair(gpu_node())
    assert cluster.planner.needs_replan(cluster.bind(arrival, ECO)) == at_once


def test_a_node_that_pods_queue_for_runs_at_full_speed():
    cluster = pair(gpu_node(), pod(gpus=4))
    cluster.bind(pod(gpus=4, performance=True), 0)
    assert cluster.step().slowdowns[ECO] > 0
    cluster.submit(pod(gpus=4))
    assert cluster.step(1).slowdowns[ECO] == 0


@pytest.mark.parametrize("change", ["binding", "age"])
def test_a_cpu_cap_comes_from_a_settled_reading_and_is_lifted_for_a_new_one(change):
    cluster = pair(cpu_node(), pod(cores=184))
    assert not cluster.step(SETTLE).limits[ECO].cpu_cap_w
    cluster.cpu_w[ECO] = 560
    cap_w = cluster.step(1).limits[ECO].cpu_cap_w
    assert 480 < cap_w < 560

    cluster.cpu_w[ECO] = cap_w
    assert cluster.run(10).limits[ECO].cpu_cap_w == cap_w
    if change == "binding":
        cluster.bind(pod(), ECO)
    assert not cluster.step(1 if change == "binding" else PROBE_EVERY).limits[ECO].cpu_cap_w
    assert not cluster.step(SETTLE - 1).limits[ECO].cpu_cap_w


@pytest.mark.parametrize(
    ("variables", "minutes"),
    [({}, 2), ({"NODE_POWER_SOURCE": "prometheus"}, 6), ({"NODE_POWER_SCOPE": "host"}, None)],
)
def test_a_cpu_cap_waits_until_a_reading_shows_only_the_packages_present_work(variables, minutes):
    cluster = pair(cpu_node(), pod(cores=184), **variables)
    cluster.cpu_w[ECO] = 560
    capped = (minute for minute in range(1, 20) if cluster.step(60).limits[ECO].cpu_cap_w)
    assert next(capped, None) == minutes


def test_a_new_leader_does_not_take_the_capped_draw_for_the_demand():
    cluster = pair(cpu_node(), pod(cores=184))
    cluster.cpu_w[ECO] = 560
    cluster.cpu_w[ECO] = cap_w = cluster.step(SETTLE).limits[ECO].cpu_cap_w
    cluster.restart()
    assert cluster.run(5).limits[ECO].cpu_cap_w == cap_w > 0
