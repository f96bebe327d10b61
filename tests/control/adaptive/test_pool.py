from joulie.control.columns import NodeClass
from joulie.control.intent import Limit
from tests.support.control import Cluster, cpu_node, gpu_node, pod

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
    assert cluster.step().slowdowns[1] > 0
    cluster.submit(WHOLE_NODE)
    state = cluster.step(1)
    assert (state.reasons[1], state.slowdowns[1]) == ("PendingPerformancePod", 0)

    cluster.end_all(bound=False)
    cluster.step(1)
    assert cluster.step(299).reasons[1] == "PerformanceHold"
    assert cluster.classes[1] is PERFORMANCE
    cluster.step(1)
    assert cluster.classes[1] is ECO


def test_a_surplus_node_drains_without_a_limit_for_as_long_as_its_pod_runs():
    cluster = awake([gpu_node()] * 2)
    cluster.bind(pod(gpus=2, performance=True), 0)
    straggler = cluster.bind(pod(gpus=1, performance=True), 1)
    assert not any(cluster.run(30).slowdowns)
    assert cluster.classes == [PERFORMANCE, DRAINING]
    assert cluster.planner.needs_replan(cluster.end(straggler))
    assert cluster.step(1).slowdowns[1] > 0


def test_switched_off_the_pool_is_a_fixed_share():
    cluster = awake([gpu_node()] * 4, ADAPTIVE_POOL="false")
    cluster.submit(WHOLE_NODE, 4)
    cluster.step()
    assert cluster.classes == [PERFORMANCE, PERFORMANCE, ECO, ECO]


def test_no_node_is_limited_while_pods_are_unknown():
    cluster = awake([gpu_node()] * 3)
    assert any(cluster.step().slowdowns)
    cluster.state.pods_known = False
    assert cluster.step(1).limits == [Limit()] * 3
    assert cluster.classes == [PERFORMANCE, DRAINING, DRAINING]


def test_a_performance_pod_calls_for_a_plan_only_if_the_pool_has_no_room_or_it_is_refused():
    cluster = awake([gpu_node()] * 2).step()
    needs_replan = cluster.planner.needs_replan
    assert not needs_replan(*cluster.submit(WHOLE_NODE))
    assert needs_replan(*cluster.submit(WHOLE_NODE, unschedulable=True))
    cluster.bind(pod(gpus=1), 0)
    assert needs_replan(*cluster.submit(WHOLE_NODE))
    assert not needs_replan(*cluster.submit(pod(gpus=4)))
