"""The nodes that stay awake for replicas, for batches and because the operator says so."""

import json

import pytest

from joulie.api import labels
from joulie.api.errors import InputError
from joulie.api.placement_rules import PlacementRules, ReplicaGroup
from joulie.api.pod_details import Toleration
from joulie.api.times import parse_time
from joulie.config.hours import parse_min_awake
from joulie.control.columns import NodeClass
from joulie.control.policies.adaptive.forecast import MOST_KINDS
from tests.support.control import Cluster, cpu_node, pod


def awake(cluster):
    return [row for row, phase in enumerate(cluster.phases) if phase == "awake"]


def in_zones(zones, **variables):
    cluster = Cluster(SLEEP_MAX_PCT_PER_MINUTE=100, WAKE_MAX_PCT_PER_MINUTE=100, **variables)
    for zone in zones:
        cluster.add(cpu_node(), **{labels.ZONE: zone})
    return cluster


@pytest.mark.parametrize(
    ("zones", "replicas", "least", "expected"),
    [
        ("aaaaaa", 6, 3, "aaa"),
        ("aaaaaa", 2, 3, "aa"),
        ("aaaaaa", 1, 3, "a"),
        ("aabbccdd", 6, 3, "abcd"),
        ("aabbcc", 6, 0, "a"),
    ],
)
def test_enough_nodes_stay_awake_to_spread_a_workload(zones, replicas, least, expected):
    cluster = in_zones(zones, ADAPTIVE_SPREAD_NODES=least)
    for _ in range(replicas):
        cluster.bind(pod(), 0, replica_of=ReplicaGroup.of("web"))
    assert "".join(zones[row] for row in awake(cluster.run(15))) == expected


def test_a_minimum_holds_for_each_selector_and_busy_nodes_count():
    entries = [{"selector": f"{labels.ZONE}={zone}", "nodes": 2} for zone in "ab"]
    cluster = in_zones("aaabbbccc", SLEEP_MIN_AWAKE=json.dumps(entries))
    cluster.bind(pod(), 2)
    assert awake(cluster.run(15)) == [0, 2, 3, 4]


def test_a_minimum_is_not_met_by_nodes_that_take_no_pods():
    cluster = in_zones("", SLEEP_MIN_AWAKE='[{"nodes": 1}]')
    cluster.add(cpu_node(), ["node.kubernetes.io/disk-pressure"])
    cluster.add(cpu_node(), ["dedicated"])
    assert awake(cluster.run(15)) == [1]


def test_many_kinds_of_tiny_pods_do_not_take_a_services_nodes():
    cluster = in_zones("aaaa")
    for _ in range(3):
        cluster.bind(pod(), 0, replica_of=ReplicaGroup.of("web"))
    for number in range(4 * MOST_KINDS):
        rules = PlacementRules(tolerations=(Toleration(str(number // 4)),))
        cluster.bind(pod(cores=0.01), 0, rules=rules)
    assert len(awake(cluster.run(15))) == 3


def test_a_minimum_by_the_clock_has_its_nodes_up_when_the_window_opens():
    window = {"nodes": 3, "start": "10:00", "end": "11:00", "timeZone": "Europe/Zurich"}
    weekend = {"nodes": 4, "days": ["Sat", "sunday"]}
    cluster = in_zones("aaaa", SLEEP_MIN_AWAKE=json.dumps([window, weekend]))
    assert cluster.now == parse_time("2027-01-15T09:00:00+01:00")  # a Friday
    counts = [len(awake(cluster.run(minutes))) for minutes in (40, 20, 60, 15)]
    assert counts == [0, 3, 3, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"nodes": 1}', "write it like"),
        ('[{"node": 1}]', "unknown field `node`"),
        ('[{"nodes": 1}, {"nodes": 1, "start": "8:00"}]', "entry 2: give both start and end"),
        ('[{"nodes": 1, "start": "8am", "end": "9am"}]', "not a time of day"),
        ('[{"nodes": 1, "start": "8:00", "end": "08:00"}]', "the window is empty"),
        ('[{"nodes": 1, "days": ["Mon-Fri"]}]', "list each one"),
        ('[{"nodes": 1, "timeZone": "Mars"}]', "not a time zone"),
        (json.dumps([{"nodes": 1}] * 65), "more than 64 entries"),
    ],
)
def test_a_bad_minimum_is_refused_with_its_cause(text, message):
    with pytest.raises(ValueError, match=message):
        parse_min_awake(text)


def test_the_controller_does_not_start_without_its_minimum():
    with pytest.raises(InputError, match="SLEEP_MIN_AWAKE"):
        Cluster(SLEEP_MIN_AWAKE="2")


def test_room_is_kept_for_large_batches_of_both_classes_until_they_stop_coming():
    cluster = in_zones("a" * 12, SLEEP_SPARE=1)
    for number in range(20):
        cluster.bind(pod(cores=48, performance=number % 2 == 0), number // 4)
    cluster.run(2).end_all(bound=True)
    rows = awake(cluster.run(60))
    assert len(rows) == 7  # the five that it filled, and 30 % more
    assert {cluster.classes[row] for row in rows} == {NodeClass.PERFORMANCE}
    cluster.step(20 * 3600)
    assert awake(cluster.run(30)) == []


def test_room_for_a_gang_is_kept_longer_than_for_as_many_single_pods():
    def awake_after_ten_hours(gang):
        cluster = in_zones("aaaa", SLEEP_SPARE=1)
        for row in range(3):
            cluster.bind(pod(cores=192), row, gang=gang)
        cluster.run(2).end_all(bound=True)
        return len(awake(cluster.step(10 * 3600).run(30)))

    assert (awake_after_ten_hours(""), awake_after_ten_hours("training")) == (0, 3)
