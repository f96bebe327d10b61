import numpy as np

from joulie.control.adaptive.state import Reason
from joulie.control.columns import NodeClass
from tests.support.adaptive import Cluster, cpu_node, gpu_node, pod

PERFORMANCE, ECO, DRAINING = NodeClass.PERFORMANCE, NodeClass.ECO, NodeClass.DRAINING
WHOLE_NODE = pod(gpus=4, performance=True)


def awake(builds, **variables):
    return Cluster(builds, ADAPTIVE_SLEEP="false", **variables)


def test_each_family_keeps_one_node_and_grows_with_its_own_demand():
    cluster = awake([cpu_node()] * 3 + [gpu_node()] * 3)
    cluster.bind(WHOLE_NODE, 4)
    cluster.bind(WHOLE_NODE, 5)
    cluster.step()
    assert cluster.classes == [PERFORMANCE, ECO, ECO, ECO, PERFORMANCE, PERFORMANCE]


def test_a_pending_pod_promotes_in_one_pass_and_the_node_is_held_before_it_leaves():
    cluster = awake([gpu_node()] * 2)
    cluster.bind(WHOLE_NODE, 0)
    assert cluster.step().limits.slowdown[1] > 0
    cluster.submit(WHOLE_NODE)
    state = cluster.step(1)
    assert (state.pool.reasons[1], state.limits.slowdown[1]) == (Reason.PendingPerformancePod, 0)

    cluster.pending.clear()
    cluster.step(1)
    assert cluster.step(299).pool.reasons[1] == Reason.PerformanceHold
    assert cluster.classes[1] is PERFORMANCE
    cluster.step(1)
    assert cluster.classes[1] is ECO


def test_a_surplus_node_drains_without_a_limit_for_as_long_as_its_pod_runs():
    cluster = awake([gpu_node()] * 2)
    cluster.bind(pod(gpus=2, performance=True), 0)
    cluster.bind(pod(gpus=1, performance=True), 1)
    assert not cluster.run(30).limits.slowdown.any()
    assert cluster.classes == [PERFORMANCE, DRAINING]
    cluster.bound.pop()
    assert cluster.step(1).limits.slowdown[1] > 0


def test_switched_off_the_pool_is_a_fixed_share():
    cluster = awake([gpu_node()] * 4, ADAPTIVE_POOL="false")
    cluster.submit(WHOLE_NODE, 4)
    cluster.step()
    assert cluster.classes == [PERFORMANCE, PERFORMANCE, ECO, ECO]


def test_no_node_is_limited_while_pods_are_unknown():
    cluster = awake([gpu_node()] * 3)
    assert cluster.step().limits.slowdown.any()
    cluster.pods_known = False
    assert np.isnan(cluster.step(1).limits.gpu_clock_pct).all()
