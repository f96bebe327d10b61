"""Which nodes are found worth emptying, and what keeps the others."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from joulie.api import labels
from joulie.api.consolidation import ConsolidationReason as Reason
from joulie.api.core import MatchExpression, Taint
from joulie.api.evictions import Protection
from joulie.api.placement_rules import InterPodRules, PlacementRules
from joulie.api.pod_affinity import TopologyRule
from joulie.api.pod_details import DetailedTerm
from joulie.api.resource_claims import DeviceClaimInfo, DeviceId, DeviceInfo, DeviceNeed, SliceInfo
from joulie.api.selectors import Requirement
from joulie.api.volumes import VolumeClaimInfo, VolumeInfo
from joulie.control.consolidation import planner
from joulie.control.scheduling.claims import DeviceOffer, Storage
from tests.control.consolidation.services import ServiceCluster
from tests.support.control import gpu_node, pod

PINNED = {"protection": Protection(Reason.LocalData)}


def one_to_empty(zones="a", **variables):
    """The first of five nodes can be emptied, and the others are pinned."""
    cluster = ServiceCluster(5, zones, **variables)
    cluster.deploy("db", range(1, 5), pod(cores=32), **PINNED)
    return cluster


def of_web(key):
    return TopologyRule(key, (Requirement("app", "In", ("web",)),), frozenset(["shop"]))


def test_scattered_replicas_end_on_three_nodes_and_are_not_moved_again():
    cluster = ServiceCluster(9, "abc")
    for app in ("web", "api"):
        cluster.deploy(app, range(9))
    cluster.run(90)
    assert cluster.phases.count("asleep") == 6
    for app in ("web", "api"):
        assert sorted((row % 3, pods) for row, pods in cluster.placed(app).items()) == [
            (0, 3),
            (1, 3),
            (2, 3),
        ]
    for _ in range(4 * 24):
        cluster.step(3600)
    assert len(cluster.evicted) == 12
    assert not any(map(cluster.record, range(9)))


def test_it_is_off_by_default():
    cluster = one_to_empty(ADAPTIVE_CONSOLIDATE="")
    cluster.deploy("web", [0, 1])
    assert (cluster.run(60).evicted, cluster.why, cluster.plan.taints) == ([], [None] * 5, {})


@pytest.mark.parametrize("switch", ["true", "false"])
def test_a_dry_run_shows_each_move_and_its_gain_and_touches_nothing(switch):
    cluster = one_to_empty(CONSOLIDATE_DRY_RUN="true", ADAPTIVE_CONSOLIDATE=switch)
    web, _ = cluster.deploy("web", [0, 1])
    status = cluster.run(60).statuses[0]
    assert (status.reason, [move.pod_uid for move in status.moves]) == ("DryRun", [web.uid])
    assert status.moves[0].to_node in cluster.names[2:]
    model = cluster.info(0).traits.model
    assert status.gain_watts == round(model.idle_w + model.waking_w)
    assert (cluster.evicted, cluster.plan.taints, cluster.record(0)) == ([], {}, None)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        (PINNED, "LocalData"),
        ({"protection": Protection(until=math.inf)}, "PodOptedOut"),
        ({"critical": True}, "SystemPod"),
        ({"rules": PlacementRules(selector=((labels.HOSTNAME, "n0000"),))}, "NoRoom"),
        ({"volume_claims": ("data",)}, "UnreadRules"),  # volumes cannot be read
        ({"device_claims": ("card",)}, "UnreadRules"),
    ],
)
def test_one_pod_that_cannot_move_leaves_the_whole_node_alone(fields, reason):
    cluster = one_to_empty(ADAPTIVE_SPREAD_NODES=0)
    cluster.deploy("web", [0, 1], pod(cores=16))
    stays, _ = cluster.deploy("other", [0, 1], **fields)
    status = cluster.run(60).statuses[0]
    assert (status.reason, status.pod_uid, cluster.evicted) == (reason, stays.uid, [])


@pytest.mark.parametrize(
    ("on_disk", "many_nodes", "rows", "reason"),
    [
        (False, False, [0, 1], "Planned"),
        (True, False, [0, 1], "LocalData"),
        (False, False, [0, 0], "LocalData"),
        (False, True, [0, 0], "Planned"),
    ],
)
def test_a_volume_must_be_able_to_follow(on_disk, many_nodes, rows, reason):
    cluster = one_to_empty()
    claims = {"shop/data": VolumeClaimInfo("pv", "", many_nodes=many_nodes)}
    cluster.state.claims.storage = Storage(
        claims, {"pv": VolumeInfo((), (), on_disk, "", False)}, {}
    )
    cluster.deploy("web", rows, volume_claims=("data",))
    assert cluster.step().why[0] == reason


@pytest.mark.parametrize(
    ("row", "fields", "reason"),
    [
        (1, {"ready": False}, "WorkloadNotReady"),
        (1, {"ready": False, "terminating": True}, "WorkloadNotReady"),
        (0, {"ready": False, "terminating": True, "workload": ""}, "StuckTerminating"),
    ],
)
def test_a_node_that_waits_for_a_pod_too_long_gives_up_its_turn(row, fields, reason):
    cluster = one_to_empty()
    cluster.replacements_start = False
    cluster.deploy("web", [0, 2])
    cluster.deploy("web", [row], **fields)
    assert cluster.run(12).why[0] == "Planned"
    assert (cluster.run(20).why[0], cluster.evicted, cluster.plan.taints) == (reason, [], {})


def test_a_node_that_may_not_be_powered_off_again_today_is_not_emptied():
    cluster = one_to_empty(SLEEP_MAX_CYCLES_PER_DAY=1)
    cluster.until(lambda: cluster.step().phases[0] == "asleep")
    cluster.deploy("web", [0, 1])
    assert (cluster.run(60).why[0], cluster.evicted) == ("CapacityNeeded", [])


def test_an_opt_out_for_a_time_ends():
    cluster = one_to_empty()
    cluster.deploy("web", [0, 1], protection=Protection(until=cluster.now + 3600))
    assert not cluster.run(60).evicted
    assert cluster.run(30).evicted


@pytest.mark.parametrize("opted_in", [False, True])
def test_a_lone_replica_moves_only_if_it_opts_in(opted_in):
    cluster = one_to_empty()
    cluster.deploy("web", [0], protection=Protection(opted_in=opted_in))
    assert cluster.step().why[0] == ("Planned" if opted_in else "LoneReplica")
    assert len(cluster.run(30).evicted) == opted_in


def test_bare_pods_that_opt_in_are_not_waited_for():
    cluster = one_to_empty()
    bare = {"owner": None, "workload": "", "replica_of": None}
    cluster.deploy("debug", [0, 0], protection=Protection(opted_in=True), **bare)
    assert cluster.run(35).phases[0] == "asleep"
    assert cluster.record(0).stopped_by == ""


@pytest.mark.parametrize(
    ("budgets", "reason"),
    [
        ([{"now": False, "ever": False}], "DisruptionBudget"),
        ([{"name": "one"}, {"name": "two"}], "SeveralBudgets"),
        ([{"now": False}], "WorkloadNotReady"),
        ([{"name": f"b{n}"} for n in range(65)], "UnreadRules"),
    ],
)
def test_a_node_is_not_begun_that_a_budget_would_stop_halfway(budgets, reason):
    cluster = one_to_empty()
    cluster.deploy("api", [0, 1], pod(cores=16))
    cluster.deploy("web", [0, 1])
    for budget in budgets:
        cluster.budget("web", **budget)
    assert (cluster.run(60).why[0], cluster.evicted, cluster.record(0)) == (reason, [], None)


@pytest.mark.parametrize(
    ("mark", "reason"),
    [
        (lambda c: c.label(0, labels.SLEEP, "false"), "NotOptedIn"),
        (lambda c: c.label(0, labels.CONSOLIDATE, "false"), "NodeOptedOut"),
        (lambda c: c.annotate(0, "karpenter.sh/do-not-disrupt", "true"), "NodeOptedOut"),
        (lambda c: c.taint(0, Taint("karpenter.sh/disrupted", "NoSchedule")), "DrainedByOthers"),
        (lambda c: c.fail(0), "NodeNotReady"),
    ],
)
def test_a_node_is_left_alone_by_its_own_marks(mark, reason):
    cluster = one_to_empty()
    cluster.deploy("web", [0, 1])
    mark(cluster)
    assert (cluster.run(60).why[0], cluster.evicted, cluster.plan.taints) == (reason, [], {})


def test_a_node_that_an_autoscaler_means_to_remove_takes_no_pods():
    cluster = one_to_empty()
    cluster.deploy("web", [0, 1])
    for row in (2, 3, 4):
        cluster.taint(row, Taint("DeletionCandidateOfClusterAutoscaler", "PreferNoSchedule"))
    assert cluster.step().why[0] == "Spread"


@pytest.mark.parametrize("variable", ["CONSOLIDATE_MIN_GAIN", "CONSOLIDATE_MIN_GAIN_PER_POD"])
def test_a_move_must_gain_enough(variable):
    cluster = one_to_empty(**{variable: 2000})
    cluster.deploy("web", [0, 1])
    status = cluster.run(30).statuses[0]
    assert (status.reason, cluster.evicted) == ("GainTooSmall", [])
    assert 100 < status.gain_watts < 2000


def test_a_node_that_cannot_sleep_gains_only_what_its_packages_shed():
    cluster = one_to_empty(ADAPTIVE_SLEEP="false")
    cluster.deploy("web", [0, 1])
    assert cluster.step().statuses[0].gain_watts == round(cluster.info(0).traits.model.waking_w)


def test_a_node_that_must_stay_awake_anyway_is_not_emptied():
    cluster = one_to_empty(SLEEP_MIN_AWAKE='[{"nodes": 5}]')
    cluster.deploy("web", [0, 1])
    assert (cluster.run(30).why[0], cluster.evicted) == ("CapacityNeeded", [])


def test_the_spare_room_is_not_given_away():
    def evictions(spare):
        cluster = ServiceCluster(5, SLEEP_SPARE=spare)
        cluster.deploy("db", range(1, 5), pod(cores=160), **PINNED)
        cluster.deploy("web", [0, 1], pod(cores=30))
        return len(cluster.run(40).evicted)

    assert (evictions(0), evictions(1)) == (1, 0)


def test_the_node_with_more_watts_for_its_disruption_goes_first():
    cluster = ServiceCluster(6, CONSOLIDATE_MAX_NODES=1)
    cluster.deploy("db", range(2, 6), pod(cores=32), **PINNED)
    for app in ("a", "b", "c"):
        cluster.deploy(app, [0, 2])
    cluster.deploy("d", [1, 2])
    assert cluster.until(lambda: cluster.tainted).tainted == [1]


def test_a_replica_stays_in_its_zone_and_off_its_siblings():
    cluster = one_to_empty("abbba")
    cluster.deploy("filler", [4], pod(cores=155), **PINNED)
    cluster.deploy("web", [0, 1])
    assert cluster.step().why[0] == "Spread"
    cluster = one_to_empty()
    cluster.deploy("web", range(5))
    assert cluster.step().why[0] == "Spread"
    cluster.deploy("web", [1])  # of six replicas, two on one node are no more than a third
    assert cluster.step(600).why[0] == "Planned"


def test_a_required_anti_affinity_does_not_count_the_pod_that_leaves():
    apart = InterPodRules(anti_affinity=(of_web(labels.ZONE),))
    cluster = one_to_empty("abbab")
    cluster.deploy("web", [0, 1], inter_pod=apart)
    assert [move.to_node for move in cluster.step().statuses[0].moves] == ["n0003"]


def test_a_required_spread_counts_the_emptied_node_as_the_scheduler_will():
    cluster = one_to_empty()
    cluster.deploy(
        "web", [*range(5)] * 2, inter_pod=InterPodRules(spread=(of_web(labels.HOSTNAME),))
    )
    assert cluster.step().why[0] == "NoRoom"


@pytest.mark.parametrize(
    ("shared", "free", "reason"), [(False, 1, "Planned"), (False, 0, "NoRoom"), (True, 1, "NoRoom")]
)
def test_a_dra_device_must_be_free_elsewhere(shared, free, reason):
    cluster = one_to_empty()
    device = {row: DeviceId("fpga.example.com", f"pool-{row}", "d") for row in range(2 + free)}
    slices = {
        str(row): SliceInfo(cluster.names[row], (DeviceInfo(each, (), (), False),))
        for row, each in device.items()
    }
    cluster.state.claims.offer = DeviceOffer(slices, {"fpga": ()})
    for row in (0, 1):
        terms = (DetailedTerm((MatchExpression(labels.HOSTNAME, "In", (cluster.names[row],)),)),)
        anew = None if shared else ((DeviceNeed("fpga", 1),),)
        claim = DeviceClaimInfo((), (device[row],), terms, needs_anew=anew)
        cluster.state.set_device_claim(f"shop/claim-{row}", claim)
        cluster.deploy("web", [row], device_claims=(f"claim-{row}",))
    assert cluster.step().why[0] == reason


def test_a_better_node_is_woken_to_replace_an_inefficient_one():
    builds = [gpu_node("NVIDIA_V100", 300), gpu_node("NVIDIA_V100", 300), gpu_node()]
    cluster = ServiceCluster(
        builds=builds,
        ADAPTIVE_SPREAD_NODES=0,
        CONSOLIDATE_HOURS='[{"start": "09:00", "end": "23:00"}]',
    )
    cluster.deploy("llm", [0, 1], pod(gpus=4))
    cluster.until(lambda: cluster.phases[2] == "asleep")
    cluster.until(lambda: cluster.tainted)
    (source,) = cluster.tainted
    assert cluster.record(source).wakes == "n0002"
    cluster.until(lambda: cluster.evicted)
    assert cluster.placed("llm") == {1 - source: 1, 2: 1}
    assert cluster.run(30).phases[source] == "asleep"


def test_a_like_node_is_not_woken():
    cluster = ServiceCluster(builds=[gpu_node()] * 3, ADAPTIVE_SPREAD_NODES=0)
    cluster.deploy("llm", [0, 1], pod(gpus=4))
    assert (cluster.run(60).why, cluster.evicted) == (["NoRoom", "NoRoom", None], [])


def test_nodes_that_cannot_be_emptied_do_not_use_up_every_search(monkeypatch):
    monkeypatch.setattr(planner, "MOST_PODS_TRIED", 2)
    cluster = ServiceCluster(8, ADAPTIVE_SPREAD_NODES=0)
    cluster.deploy("db", [6, 7], **PINNED)
    for row in range(5):
        tied = PlacementRules(selector=((labels.HOSTNAME, cluster.names[row]),))
        cluster.deploy("tied", [row], pod(cores=190), rules=tied)
    for app in "abcdefghijklmnopqrst":
        cluster.deploy(app, [5, 6], pod(cores=1))
    assert cluster.step().why[5] is None
    cluster.until(lambda: cluster.phases[5] == "asleep")


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    apps=st.lists(
        st.tuples(
            st.lists(st.integers(0, 7), min_size=1, max_size=9),
            st.sampled_from([2, 8, 20]),
            st.booleans(),
        ),
        min_size=1,
        max_size=5,
    )
)
def test_under_steady_demand_no_pod_moves_twice_and_every_node_that_lost_one_sleeps(apps):
    cluster = ServiceCluster(8, "ab", CONSOLIDATE_MAX_NODES=2)
    movable = set()
    for app, (rows, cores, pinned) in enumerate(apps):
        pods = cluster.deploy(str(app), rows, pod(cores=cores), **(PINNED if pinned else {}))
        movable |= {each.uid for each in pods if len(rows) > 1 and not pinned}
    cluster.run(150)
    assert {each.uid for each in cluster.evicted} <= movable
    assert {cluster.state.nodes[each.node].sleep.phase for each in cluster.evicted} <= {"asleep"}
    for app, (rows, _, _) in enumerate(apps):
        placed = cluster.placed(str(app))
        assert placed.total() == len(rows)
        assert {row % 2 for row in placed} >= {row % 2 for row in rows}
        assert len(placed) >= min(3, len(set(rows)))
