import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from joulie.control.adaptive.caps import PROBE_EVERY_S, SETTLE_S
from joulie.control.adaptive.plan import hurries
from tests.support.adaptive import Cluster, cpu_node, gpu_node, pod

ECO = 1  # the family's first node is its performance pool


def pair(build, *pods, **variables):
    cluster = Cluster([build] * 2, ADAPTIVE_SLEEP="false", **variables)
    for each in pods:
        cluster.bind(each, ECO)
    return cluster


@given(st.lists(st.floats(0, 0.5), max_size=4), st.integers(0, 40), st.booleans())
def test_a_node_obeys_the_strictest_of_its_pods_and_the_operator(limits, operator, clocks):
    pods = [pod(gpus=1, max_slowdown=limit) for limit in limits]
    cluster = pair(gpu_node(clocks=clocks), *pods, ADAPTIVE_MAX_SLOWDOWN=f"{operator}%")
    chosen = cluster.step().limits
    assert chosen.slowdown[0] == 0
    assert chosen.slowdown[ECO] <= min([operator / 100, *limits])
    assert not chosen.gpu_cap_w[ECO] < 200
    written = ~np.isnan([chosen.gpu_clock_pct[ECO], chosen.gpu_cap_w[ECO]])
    assert written.sum() == (chosen.saving[ECO] > 0)


def test_a_ceiling_is_preferred_and_a_cap_serves_where_there_is_none():
    by_clock, by_cap = (pair(gpu_node(clocks=c)).step().limits for c in (True, False))
    assert by_clock.gpu_clock_pct[ECO] == 86.5  # the lowest at which the curve gives 1 / 1.1
    assert 200 < by_cap.gpu_cap_w[ECO] < 400
    assert by_clock.saving[ECO] > by_cap.saving[ECO] > 0


def test_a_generous_limit_is_not_used_up_past_the_least_energy():
    limits = Cluster([gpu_node()] * 2, ADAPTIVE_MAX_SLOWDOWN="90%").step().limits
    assert 0.1 < limits.slowdown[ECO] < 0.3


def test_switched_off_nothing_is_limited():
    limits = pair(gpu_node(), pod(gpus=1), ADAPTIVE_CAPS="false").step().limits
    assert np.isnan([limits.gpu_clock_pct, limits.gpu_cap_w, limits.cpu_cap_w]).all()


def test_a_stricter_pod_hurries_the_next_pass():
    state = pair(gpu_node()).step()
    assert hurries(state, ECO, pod(gpus=1, max_slowdown=0.03))
    assert not hurries(state, ECO, pod(gpus=1))


def test_a_node_that_pods_queue_for_runs_at_full_speed():
    cluster = pair(gpu_node(), pod(gpus=4))
    cluster.bind(pod(gpus=4, performance=True), 0)
    assert cluster.step().limits.slowdown[ECO] > 0
    cluster.submit(pod(gpus=4))
    assert cluster.step(1).limits.slowdown[ECO] == 0


@pytest.mark.parametrize("change", ["binding", "age"])
def test_a_cpu_cap_comes_from_a_settled_reading_and_is_lifted_for_a_new_one(change):
    cluster = pair(cpu_node(), pod(cores=184))
    assert np.isnan(cluster.step(SETTLE_S).limits.cpu_cap_w[ECO])
    cluster.cpu_w[ECO] = 560
    cap_w = cluster.step(1).limits.cpu_cap_w[ECO]
    assert 480 < cap_w < 560
    cluster.cpu_w[ECO] = cap_w
    assert cluster.run(10).limits.cpu_cap_w[ECO] == cap_w

    if change == "binding":
        cluster.bind(pod(), ECO)
    lifted = cluster.step(1 if change == "binding" else PROBE_EVERY_S)
    assert np.isnan(lifted.limits.cpu_cap_w[ECO])
    assert np.isnan(cluster.step(SETTLE_S - 1).limits.cpu_cap_w[ECO])
