"""A limit for the cards of each pod, on nodes whose agent knows who holds them."""

import pytest
from msgspec.structs import replace

from joulie.api.hardware import Ceiling
from joulie.api.labels import digest
from joulie.api.twin import GpuPodLimit
from tests.support.control import Cluster, gpu_node, pod

KNOWING = gpu_node(holders=True)


def listed(cluster, row=0):
    gpu = cluster.info(row).twin.spec.gpu
    return {each.pod: each.compute_clock_ceiling_pct_of_max for each in gpu.standard_pods}


def mixed(build=KNOWING, **variables):
    cluster = Cluster([build], **variables)
    cluster.bind(pod(1, performance=True), 0)
    standard = cluster.bind(pod(2), 0).new
    return cluster.step(), standard


def test_a_performance_pod_no_longer_lifts_the_limit_of_its_neighbours():
    cluster, standard = mixed()
    assert listed(cluster) == {digest(standard.key): 91}
    assert 0.09 < cluster.slowdowns[0] <= 0.1


def test_an_agent_that_ignores_the_list_limits_nothing():
    gpu, unlimited = mixed()[0].info(0).twin.spec.gpu, mixed(gpu_node())[0].info(0).twin.spec.gpu
    assert replace(gpu, standard_pods=()) == unlimited
    assert unlimited.governor is None


@pytest.mark.parametrize("switch", ["ADAPTIVE_PER_GPU", "ADAPTIVE_CAPS"])
def test_no_pod_is_listed_with_a_switch_off(switch):
    assert not listed(mixed(**{switch: "false"})[0])


def test_each_pod_gets_its_own_limit_and_like_pods_share_the_nodes():
    cluster = Cluster([KNOWING] * 2)
    cluster.bind(pod(4, performance=True), 0)
    job = cluster.bind(pod(1), 1).new
    assert (listed(cluster.step(), 1), cluster.limits[1].gpu_clock_pct) == ({}, 91)
    strict = cluster.bind(pod(1, max_slowdown=0.05), 1).new
    replica = cluster.bind(pod(1), 1, serves=True).new
    cluster.bind(pod(1, max_slowdown=0.0), 1)
    wanted = {digest(job.key): 91, digest(strict.key): 95.5, digest(replica.key): None}
    assert listed(cluster.step(), 1) == wanted
    assert cluster.info(1).twin.spec.gpu.governor is None


def test_without_clock_control_the_limit_is_a_cap():
    (limit,) = mixed(GOVERNOR_CONTROL="off")[0].info(0).twin.spec.gpu.standard_pods
    assert 200 < limit.cap_watts_per_gpu < 400


def test_a_listed_pod_that_becomes_a_performance_pod_is_freed_at_once():
    cluster, standard = mixed()
    change = cluster.state.set_pod(standard.key, replace(standard, demand=pod(2, performance=True)))
    assert cluster.planner.needs_replan(change)
    assert cluster.planner.is_urgent(change)
    assert not listed(cluster.step())


def test_a_probe_that_flaps_brings_no_pass():
    cluster, _ = mixed()
    fast = cluster.state.pods.by_key["pod-0"]
    change = cluster.state.set_pod(fast.key, replace(fast, ready=True))
    assert (cluster.planner.needs_replan(change), cluster.planner.is_urgent(change)) == (
        False,
        False,
    )


def test_no_card_is_limited_while_pods_queue_for_the_node_or_cannot_be_read():
    cluster, _ = mixed()
    cluster.submit(pod(4), unschedulable=True)
    assert not listed(cluster.step())
    cluster.end_all(bound=False)
    assert listed(cluster.step())
    cluster.state.pods_known = False
    assert not listed(cluster.step())


def test_under_a_budget_any_policy_says_which_pods_give_way():
    cluster, standard = mixed(POLICY_TYPE="static_partition")
    assert not listed(cluster)
    hardware = cluster.info(0).hardware
    spec = replace(hardware.spec, ceiling=Ceiling("1", gpu_watts=1000))
    cluster.state.set_hardware("n0000", replace(hardware, spec=spec))
    assert cluster.step().info(0).twin.spec.gpu.standard_pods == (
        GpuPodLimit(digest(standard.key)),
    )
