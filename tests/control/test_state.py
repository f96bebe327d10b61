"""What the state keeps of pods and nodes, and that keeping it in place loses nothing."""

import math

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from joulie.api import labels
from joulie.api.budgets import PowerBudget
from joulie.api.placement_rules import PlacementRules
from joulie.api.pod_details import DetailedPod, OwnerReference
from joulie.api.times import format_time
from joulie.control.budgets.planner import BudgetPlanner
from joulie.control.changes import ChangeLog, ChangeReader, Timers
from joulie.control.planner import Planner
from joulie.control.pod_index import PodIndex
from joulie.control.pods import DeviceRequest, PodInfo
from joulie.control.readings import Readings
from joulie.control.scheduling import retries
from joulie.control.table import NodeTable
from tests.support.control import Cluster, cpu_node, gpu_node, pod


def pod_info(metadata=(), **spec):
    manifest = {"metadata": {"namespace": "team", "name": "web-1", **dict(metadata)}, "spec": spec}
    return PodInfo.of(msgspec.convert(manifest, DetailedPod), labels.POWER_PROFILE)


def test_a_pod_keeps_its_owner_requests_rules_and_devices():
    owners = [{"kind": "Other"}, {"kind": "ReplicaSet", "name": "web", "controller": True}]
    limits = {"cpu": "2", "memory": "1Gi", "nvidia.com/mig-3g.40gb": "2", "rdma/hca": "0"}
    info = pod_info(
        {"ownerReferences": owners},
        containers=[{"resources": {"limits": limits}}],
        nodeSelector={"zone": "a"},
    )
    assert (info.key, info.owner) == (
        "team/web-1",
        OwnerReference("ReplicaSet", "web", controller=True),
    )
    assert info.requests == pytest.approx((2, 1, 6 / 7))
    assert info.devices == (DeviceRequest("nvidia.com/mig-3g.40gb", 2),)
    assert info.rules.selector == (("zone", "a"),)


@pytest.mark.parametrize(
    ("metadata", "spec"),
    [
        ({"deletionTimestamp": "2026-01-01T00:00:00Z"}, {}),
        ({"ownerReferences": [{"kind": "DaemonSet"}]}, {}),
        ({}, {"schedulingGates": [{"name": "quota"}]}),
    ],
)
def test_no_room_is_sought_for_a_pod_that_the_scheduler_will_not_place(metadata, spec):
    index = PodIndex()
    index.replace(None, pod_info(metadata, **spec))
    assert not index.pending
    index.replace(None, pod_info({"name": "plain"}))
    assert len(index.pending) == 1


def test_a_daemon_lowers_a_nodes_capacity_and_does_not_occupy_it():
    cluster = Cluster([cpu_node()])
    cluster.bind(pod(cores=2), 0, daemon_or_static=True)
    table = cluster.state.table
    assert (table.capacity[0, 0], table.requested[0, 0], table.occupied[0]) == (190, 0, 0)


EVENT = st.tuples(
    st.sampled_from(["bind", "bind", "submit", "end", "join", "leave", "return", "pass", "pass"]),
    st.integers(0, 99),
)


def apply(cluster, action, number):
    row, pods = number % len(cluster.names), list(cluster.state.pods.by_key)
    demand = pod(number % 2, 0.1 * number, performance=number % 3 == 0, max_slowdown=number / 500)
    if action == "bind" and not cluster.info(row).down:
        cluster.bind(demand, row, daemon_or_static=number % 7 == 0)
    elif action == "submit":
        cluster.submit(demand)
    elif action == "end" and pods:
        cluster.state.set_pod(pods[number % len(pods)], None)
    elif action == "join":
        cluster.add(gpu_node() if number % 2 else cpu_node())
    elif action in ("leave", "return"):
        cluster.label(row, labels.RESERVED, str(action == "leave"))
    elif action == "pass":
        cluster.step(3 * number)


@settings(max_examples=40)
@given(st.lists(EVENT, min_size=10, max_size=60))
def test_a_table_that_is_updated_in_place_equals_one_that_is_built_anew(events):
    cluster = Cluster([cpu_node(), gpu_node()], SLEEP_AFTER="1m")
    for event in events:
        apply(cluster, *event)
    state, index = cluster.state, PodIndex()
    for each in state.pods.by_key.values():
        index.replace(None, each)
    kept = state.table
    managed = [info for _, info in sorted(state.nodes.items()) if info.managed]
    anew = NodeTable(managed, index, labels.POWER_PROFILE)
    assert kept.nodes == anew.nodes
    for column in ("capacity", "requested", "free", "pod_counts", "phase", "takes_pods"):
        np.testing.assert_allclose(getattr(kept, column), getattr(anew, column), atol=1e-6)
    assert (state.pods.pending, state.pods.groups.keys()) == (index.pending, index.groups.keys())


@pytest.fixture
def no_retries(monkeypatch):
    """Refusals are remembered for one term only."""
    monkeypatch.setattr(retries, "PATIENCE", math.inf)


@pytest.mark.usefixtures("no_retries")
@pytest.mark.parametrize("policy", ["static_partition", "queue_aware_v1", "adaptive"])
@settings(max_examples=40)
@given(events=st.lists(EVENT, min_size=10, max_size=60))
def test_a_plan_that_is_kept_up_to_date_equals_a_new_leaders(policy, events):
    variables = {"SLEEP_AFTER": "2m", "SLEEP_SPARE": 1, "QUEUE_PERF_PER_HP_NODE": 1}
    variables["SLEEP_HOLD_PER_POD"] = "0s"  # past batches are remembered for one term only
    cluster = Cluster([cpu_node(), gpu_node()] * 2, POLICY_TYPE=policy, **variables)
    for event in events:
        apply(cluster, *event)
    for _ in range(5):  # until its own writes have shown
        cluster.step()
    kept = cluster.plan
    cluster.restart()
    assert cluster.step().plan.nodes == kept.nodes


def test_a_pass_looks_only_at_the_nodes_that_have_changed(monkeypatch):
    cluster, planned = Cluster([gpu_node()] * 200, ADAPTIVE_SLEEP="false").run(2), []
    plan_node = Planner._plan_node

    def noted(planner, name, *rest):
        planned.append(name)
        return plan_node(planner, name, *rest)

    monkeypatch.setattr(Planner, "_plan_node", noted)
    assert (cluster.step(60).plan.changed, planned) == ([], [])
    cluster.bind(pod(gpus=1, max_slowdown=0.02), 77)
    assert cluster.step(60).plan.changed == planned == [cluster.names[77]]


def test_each_reader_of_a_log_sees_each_change_once():
    log = ChangeLog()
    early, late = ChangeReader(log), ChangeReader(log)
    for name in "aba":
        log.add(name)
    assert (early.take(), early.take()) == ({"a", "b"}, set())
    log.add("c")
    log.remove("b")
    assert (early.take(), late.take()) == ({"c"}, {"a", "c"})


def test_a_timer_that_is_set_again_runs_out_only_at_its_new_time():
    timers = Timers()
    for name, at in [("a", 1), ("b", 2), ("a", 3), ("c", 0), ("c", float("inf"))]:
        timers.set(name, at)
    assert (timers.next_at, timers.take_due(2), timers.take_due(9)) == (2, ["b"], ["a"])


@given(cores=st.lists(st.integers(1, 6), min_size=1, max_size=30), ended=st.integers(0, 29))
def test_a_groups_large_request_is_its_ninth_decile(cores, ended):
    cluster = Cluster([cpu_node()])
    pods = [cluster.bind(pod(cores=each), 0) for each in cores]
    for change in pods[1 : 1 + ended]:
        cluster.end(change)
    (group,) = cluster.state.pods.groups.values()

    left = sorted([cores[0], *cores[1 + ended :]])
    assert group.request_at(0.9)[0] == left[-(-9 * len(left) // 10) - 1]


def test_a_new_label_counts_for_placement_without_a_new_table():
    cluster, rules = Cluster([cpu_node()] * 2), PlacementRules(selector=(("team", "a"),))
    table = cluster.state.table
    assert table.matcher.matching(rules).tolist() == [False, False]

    cluster.label(1, "team", "a")

    assert cluster.state.table is table
    assert table.matcher.matching(rules).tolist() == [False, True]


def test_an_agent_is_heard_again_once_a_clock_that_jumped_is_set_back():
    cluster = Cluster([gpu_node()], ADAPTIVE_SLEEP="false")
    state, name, hardware = cluster.state, cluster.names[0], cluster.info(0).hardware
    status = replace(hardware.status, updated_at=format_time(cluster.now))
    state.set_hardware(name, replace(hardware, status=status))
    budget = {"metadata": {"name": "all"}, "spec": {"limitWatts": 7000, "nodeSelector": {}}}
    state.set_budget("all", msgspec.convert(budget, PowerBudget))
    budgets, heard = BudgetPlanner(state, 60, "term"), []

    for monotonic, seconds in enumerate((0, 1, 3600, -3600)):
        reporting = cluster.step(seconds).plan.nodes[name].intent.inputs.agent
        (node,) = budgets.plan(Readings(), cluster.now, monotonic).table.nodes
        heard.append((reporting.holds, node.liveness.name))

    assert heard[1:] == [(True, "LIVE"), (False, "NO_AGENT"), (True, "LIVE")]
