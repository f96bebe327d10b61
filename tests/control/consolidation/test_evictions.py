"""From a node's taint to its sleep: the order of the steps, their limits, and every way out."""

import math

import pytest

from joulie.api import labels
from joulie.api.consolidation import record_annotation, record_of
from joulie.api.core import Node, ObjectMeta, Taint
from joulie.api.errors import InputError
from joulie.api.evictions import Protection
from joulie.api.placement_rules import PlacementRules
from joulie.api.times import parse_time
from joulie.config.settings import load
from joulie.control.settings import ConsolidationSettings
from tests.control.consolidation.services import ServiceCluster
from tests.control.consolidation.test_choice import PINNED, one_to_empty
from tests.support.control import pod


def begun(**variables):
    """The first node has just been tainted, and has a pod of each of three workloads."""
    cluster = one_to_empty(**variables)
    for app, cores in (("a", 4), ("b", 16), ("c", 8)):
        cluster.deploy(app, [0, 1], pod(cores=cores))
    return cluster.until(lambda: cluster.tainted)


def apps(pods):
    return "".join(each.owner.name for each in pods)


def test_standby_then_the_taint_then_the_largest_pod_and_each_next_after_a_ready_replacement():
    cluster = begun()
    assert (cluster.state.table.rank[0], cluster.evicted, cluster.why[0]) == (3, [], "Evicting")
    cluster.replacements_start = False
    assert not cluster.step(1).step(25).step(1).evicted  # a pod may still be on its way to it
    assert apps(cluster.run(10).evicted) == "b"
    cluster.replacements_start = True
    cluster.until(lambda: cluster.record(0).phase == "emptied")
    assert apps(cluster.evicted) == "bca"
    assert cluster.run(5).tainted == [0]
    assert (cluster.run(10).phases[0], cluster.tainted) == ("asleep", [])


@pytest.mark.parametrize("fault", ["replaces", "replacements_start"])
def test_without_a_ready_replacement_it_stops_untaints_and_backs_off(fault):
    cluster = begun()
    setattr(cluster, fault, False)
    cluster.until(lambda: not cluster.tainted, 20)
    record = cluster.record(0)
    assert (record.stopped_by, apps(cluster.evicted), cluster.why[0]) == (
        "ReplacementTimedOut",
        "b",
        "BackingOff",
    )
    assert parse_time(record.retry_at) == cluster.now + 3600
    assert not cluster.step().plan.taints
    setattr(cluster, fault, True)
    assert apps(cluster.run(55).evicted) == "b"
    assert apps(cluster.run(40).evicted) == "bca"


def test_a_workload_that_got_no_replacement_loses_no_pod_on_another_node():
    cluster = ServiceCluster(8)
    cluster.deploy("db", range(4, 8), **PINNED)
    cluster.deploy("web", range(4))
    cluster.replaces = False
    assert len(cluster.run(60).step(86400).run(60).evicted) == 1
    cluster.replaces = True
    cluster.deploy("web", [7])
    assert len(cluster.run(60).evicted) == 4


def test_each_eviction_waits_for_a_replacement_of_its_own():
    cluster = begun()
    cluster.until(lambda: cluster.evicted)
    cluster.replacements_start = False
    cluster.step(1).step(1)
    cluster.replacements_start, cluster.replaces = True, False
    assert apps(cluster.run(12).evicted) == "bc"


def test_a_node_stays_awake_until_its_last_pod_is_replaced_and_a_slow_replacement_is_remembered():
    cluster = one_to_empty()
    cluster.deploy("web", [0, 1])
    cluster.replacements_start = False
    cluster.until(lambda: cluster.evicted).run(14)
    assert cluster.phases[0] == "awake"
    (slow,) = (each for each in cluster.state.pods.by_key.values() if not each.ready)
    assert cluster.run(2).record(0).evictions[0].replacement_uid == slow.uid


def test_an_eviction_that_was_refused_is_checked_again_before_the_next_try():
    cluster = begun()
    cluster.grants_evictions = False
    cluster.until(lambda: cluster.plan.consolidation.evictions)
    cluster.deploy("filler", range(1, 5), pod(cores=150), **PINNED)
    cluster.grants_evictions = True
    assert (cluster.step(1).evicted, cluster.record(0).stopped_by) == ([], "NoRoom")


def test_a_limit_of_no_nodes_stops_those_that_have_begun():
    cluster = begun()
    cluster.settings = ServiceCluster(0, CONSOLIDATE_MAX_NODES=0).settings
    cluster.restart()
    assert (cluster.run(5).evicted, cluster.record(0).stopped_by) == ([], "Paused")


def test_each_failure_in_a_row_doubles_the_back_off_and_a_refused_eviction_is_not_counted():
    cluster, pauses = begun(), []
    cluster.grants_evictions = False
    for _ in range(3):
        cluster.until(lambda: cluster.tainted, 200).until(lambda: not cluster.tainted)
        pauses.append((parse_time(cluster.record(0).retry_at) - cluster.now) / 3600)
    assert (pauses, cluster.record(0).stopped_by, cluster.record(0).evictions) == (
        [1, 2, 4],
        "EvictionTimedOut",
        (),
    )


def test_a_workload_that_is_scaled_down_meanwhile_is_not_waited_for():
    cluster = begun()
    cluster.replacements_start = False
    cluster.until(lambda: cluster.evicted).step(1)
    (unready,) = (each for each in cluster.state.pods.by_key.values() if not each.ready)
    cluster.state.set_pod(unready.key, None)
    assert apps(cluster.step(1).step(1).evicted) == "b"
    assert apps(cluster.run(3).evicted) == "bc"


def test_no_pod_is_evicted_before_the_cluster_shows_the_taint_and_the_record():
    cluster = begun()
    cluster.stores_records = False
    assert not cluster.run(10).evicted
    assert cluster.plan.consolidation.records["n0000"].under_way


def test_a_workload_that_is_not_all_ready_or_whose_budget_is_spent_waits_its_turn():
    cluster = begun()
    cluster.budget("b", now=False)
    assert apps(cluster.run(9).evicted) == "ca"
    cluster.budget("b")
    cluster.replacements_start = False
    (sibling,) = (p for p in cluster.state.pods.on("n0001").pods.values() if p.owner.name == "b")
    cluster.change(sibling, ready=False)
    assert apps(cluster.run(3).evicted) == "ca"
    cluster.replacements_start = True
    assert apps(cluster.run(3).evicted) == "cab"


def opt_out(cluster):
    last = min(cluster.state.pods.on("n0000").pods.values(), key=lambda each: each.demand.cores)
    cluster.change(last, protection=Protection(until=math.inf))


def lose_pods(cluster):
    cluster.state.pods_known = False


def lose_budgets(cluster):
    cluster.state.disruption_budgets.known = False


def need_it(cluster):
    only_there = PlacementRules(selector=((labels.HOSTNAME, "n0000"),))
    cluster.submit(pod(), rules=only_there, unschedulable=True)


@pytest.mark.parametrize(
    ("event", "reason", "backs_off"),
    [
        (opt_out, "PodOptedOut", True),
        (lambda c: c.deploy("late", [0], **PINNED), "LocalData", True),
        (lambda c: c.deploy("filler", range(1, 5), pod(cores=150), **PINNED), "NoRoom", True),
        (need_it, "CapacityNeeded", True),
        (lambda c: c.label(0, labels.CONSOLIDATE, "false"), "NodeOptedOut", False),
        (lambda c: c.label(0, labels.RESERVED, "true"), "NotManaged", False),
        (
            lambda c: c.taint(0, Taint("ToBeDeletedByClusterAutoscaler", "NoSchedule")),
            "DrainedByOthers",
            False,
        ),
        (lose_pods, "ClusterUnreadable", False),
        (lose_budgets, "ClusterUnreadable", False),
    ],
)
def test_the_recheck_gives_the_node_back_before_any_eviction(event, reason, backs_off):
    cluster = begun()
    event(cluster)
    cluster.until(lambda: not cluster.tainted, 3)
    record = cluster.record(0)
    assert (record.stopped_by, bool(record.retry_at), cluster.evicted) == (reason, backs_off, [])
    assert "n0000" not in cluster.step().plan.taints


def test_an_emptied_node_is_given_back_to_a_pod_that_needs_it():
    cluster = begun()
    cluster.until(lambda: cluster.record(0).phase == "emptied")
    need_it(cluster)
    assert (cluster.step().tainted, cluster.plan.taints) == ([], {})


@pytest.mark.parametrize("after_steps", range(8))
def test_a_new_leader_goes_on_from_any_step(after_steps):
    cluster = begun()
    cluster.run(after_steps).restart()
    cluster.run(30)
    assert (apps(cluster.evicted), cluster.phases[0], cluster.tainted) == ("bca", "asleep", [])
    assert len(cluster.record(0).evictions) == 3


def test_a_new_leader_waits_for_the_same_replacement():
    cluster = begun()
    cluster.replaces = False
    cluster.until(lambda: cluster.evicted).restart()
    assert (apps(cluster.run(20).evicted), cluster.record(0).stopped_by) == (
        "b",
        "ReplacementTimedOut",
    )


def test_a_new_leader_waits_for_a_budget_that_an_unfinished_eviction_has_spent():
    cluster = begun()
    cluster.grants_evictions = False
    cluster.until(lambda: cluster.plan.consolidation.evictions).restart()
    cluster.budget("b", now=False)
    cluster.grants_evictions = True
    assert (cluster.run(2).evicted, cluster.tainted) == ([], [0])
    cluster.budget("b")
    assert (apps(cluster.run(30).evicted), cluster.phases[0]) == ("bca", "asleep")
    assert len(cluster.record(0).evictions) == 3


def test_a_clock_that_is_set_back_leaves_no_node_tainted_for_long():
    cluster = begun()
    cluster.grants_evictions = False
    cluster.run(2).step(-3600).until(lambda: not cluster.tainted, 20)


def test_a_release_takes_every_mark_away():
    cluster = begun()
    cluster.until(lambda: cluster.evicted).state.released = True
    node = cluster.step().info(0).node
    assert (node.spec.taints, node.metadata.annotations) == ((), {})


@pytest.mark.parametrize(("limit", "most"), [("1", 1), ("25%", 2), ("4", 4), ("0", 0)])
def test_no_more_nodes_at_once_than_allowed_and_one_replica_of_a_workload_at_a_time(limit, most):
    cluster = ServiceCluster(8, CONSOLIDATE_MAX_NODES=limit)
    cluster.deploy("db", range(4, 8), **PINNED)
    cluster.deploy("web", range(4))
    at_once = set()
    for _ in range(60):
        plan = cluster.step(60).plan.consolidation
        at_once.add(sum(record.phase == "evicting" for record in plan.records.values()))
        assert len(plan.evictions) <= 1
    assert (max(at_once), len(cluster.evicted)) == (most, 4 * bool(most))


def test_a_replica_that_is_between_two_nodes_does_not_stop_another_node():
    cluster = ServiceCluster(5, CONSOLIDATE_MAX_NODES=2)
    cluster.deploy("db", range(2, 5), **PINNED)
    for app in ("web", "api"):  # of nine replicas a node may hold three, and of eight only two
        cluster.deploy(app, [0, 1, 2, 2, 3, 3, 4, 4, 4])
    cluster.grants_evictions = False
    cluster.step().until(lambda: len(cluster.plan.consolidation.evictions) == 2)
    first, second = cluster.plan.consolidation.evictions.values()
    cluster.state.set_pod(first.key, None)
    assert list(cluster.step(1).plan.consolidation.evictions.values()) == [second]
    assert cluster.tainted == [0, 1]


def test_the_moves_of_a_workload_in_a_day_are_limited_across_a_restart():
    cluster = ServiceCluster(8, CONSOLIDATE_MAX_MOVES_PER_DAY="50%", CONSOLIDATE_MAX_NODES=4)
    cluster.deploy("db", range(4, 8), **PINNED)
    cluster.deploy("web", range(4))
    cluster.run(60).restart()
    assert (len(cluster.run(60).evicted), cluster.why.count("MoveLimit")) == (2, 2)
    assert len(cluster.step(22 * 3600).run(90).evicted) == 4


def test_a_replacement_is_left_alone_for_three_days():
    cluster = one_to_empty()
    cluster.deploy("web", [0, 1])
    cluster.until(lambda: cluster.phases[0] == "asleep")
    (row,) = cluster.placed("web").keys() - {1}
    (db,) = (
        p for p in cluster.state.pods.on(cluster.names[row]).pods.values() if p.owner.name == "db"
    )
    cluster.state.set_pod(db.key, None)
    cluster.restart()
    assert cluster.step(2.9 * 86400).why[row] == "MovedLately"
    assert cluster.step(0.2 * 86400).why[row] != "MovedLately"


def test_pods_are_evicted_only_within_the_hours():
    # The cluster's clock starts at 08:00 UTC.
    hours = '[{"start": "10:00", "end": "10:04", "timeZone": "Europe/Zurich"}]'
    cluster = one_to_empty(CONSOLIDATE_HOURS=hours)
    for app in "abc":
        cluster.deploy(app, [0, 1])
    assert (cluster.run(59).why[0], cluster.tainted) == ("OutsideHours", [])
    assert cluster.run(4).step(50).plan.recheck_at == cluster.now + 10
    record = cluster.step(10).run(26).record(0)
    assert (len(cluster.evicted), record.stopped_by, record.retry_at) == (1, "OutsideHours", None)
    assert len(cluster.step(23 * 3600).run(60).evicted) > 1


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("CONSOLIDATE_DRY_RUN", "ture"),
        ("CONSOLIDATE_MAX_NODES", "one"),
        ("CONSOLIDATE_MAX_MOVES_PER_DAY", "-5%"),
        ("CONSOLIDATE_HOURS", "22:00-06:00"),
        ("CONSOLIDATE_MIN_GAIN", "1kW"),
    ],
)
def test_a_bad_limit_is_not_replaced_by_a_default_that_allows_more(name, value):
    with pytest.raises(InputError, match=name):
        load(ConsolidationSettings, {name: value})


def test_a_stored_record_of_version_1_reads_back_whole():
    text = (
        '{"version":1,"consolidation":{"phase":"evicting","since":"2027-01-15T08:12:00Z",'
        '"gainWatts":240.0,"wakes":"n2","evictions":[{"workload":"3e23e8160039594a",'
        '"at":"2027-01-15T08:12:00Z","ready":2,"replacementUid":"u2"}],'
        '"underWay":"u1","failures":1,"retryAt":"2027-01-15T07:00:00Z",'
        '"stoppedBy":"EvictionTimedOut"}}'
    )
    node = Node(ObjectMeta(annotations={labels.CONSOLIDATION_RECORD: text}))
    assert record_annotation(record_of(node)) == text
