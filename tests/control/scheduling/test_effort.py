"""No tenant can stall a pass. These count work; `bench_scheduling tenants` takes the time."""

import sys

import numpy as np
import pytest

from joulie.api.labels import HOSTNAME, ZONE
from joulie.api.placement_rules import ANY_TAINT, MOST_ITEMS, MOST_POD_TERMS, MOST_VALUES
from joulie.control.scheduling.effort import ASSURED, FOR_A_NAMESPACE, FOR_ALL, Effort, Exhausted
from joulie.control.scheduling.pending import PendingBatches
from joulie.control.scheduling.snapshot import Snapshot
from tests.support import tenants
from tests.support.random_clusters import expression, terms
from tests.support.tenants import TenantCluster, apart_from, on_nodes, pod_term, spread_by


def calls_in(work):
    """The calls of functions, Python's and C's, which unlike time are the same in every run."""
    calls, former = 0, sys.getprofile()

    def count(_frame, event, _argument):
        nonlocal calls
        calls += event.endswith("call")

    sys.setprofile(count)
    try:
        work()
    finally:
        sys.setprofile(former)
    return calls


def place_all(cluster):
    """The pods that each namespace gets on each row. Lower rows are cheaper."""
    snapshot, costs = Snapshot(cluster.state, cluster.now), np.arange(len(cluster.names))
    return {
        batch.pod.namespace: snapshot.place(batch, np.where(snapshot.suited(batch), costs, np.inf))
        for batch in PendingBatches(cluster.state).pick()
    }


def read(**spec):
    cluster = TenantCluster()
    (key,) = cluster.add_pods(**spec)
    return cluster.state.pods.by_key[key]


def test_two_pods_with_12_000_expressions_cost_less_than_a_call_for_each_of_2_000_nodes():
    cluster = TenantCluster().add_nodes(2000)
    tenants.two_huge_affinities(cluster, 2)
    assert len(cluster.state.table.matcher.matching(read().rules)) == 2000
    assert calls_in(lambda: place_all(cluster)) < 2000


@pytest.mark.parametrize("excess", [0, 1])
def test_a_rule_is_read_up_to_its_limit_and_admits_every_node_past_it(excess):
    test, term = expression("key", "Exists"), pod_term(ZONE)
    many, values = MOST_ITEMS + excess, ["value"] * (MOST_VALUES + excess)
    kept = [
        read(**on_nodes(terms(*[test] * many))).rules.terms,
        read(**on_nodes(terms(expression("key", "In", *values)))).rules.terms,
        read(tolerations=[{"key": "key"}] * many).rules.tolerations != ANY_TAINT,
        read(tolerations=[{"key": "key"}] * many, **spread_by(ZONE, "web")).inter_pod,
        read(**apart_from(pod_term(ZONE, *[test] * (many - 1)), pod_term(ZONE, test))).inter_pod,
        read(**apart_from(term | {"namespaces": [*map(str, range(many))]})).inter_pod,
        read(**spread_by(ZONE, "web") | on_nodes(terms(*[test] * many))).inter_pod,
    ]
    assert [bool(each) for each in kept] == [not excess] * len(kept)


def test_no_more_is_kept_of_a_pod_than_its_limits():
    names = [str(number) for number in range(1, 1000)]
    container = {"ports": [{"hostPort": int(name)} for name in names]}
    container["resources"] = {"limits": {f"example.com/{name}": "1" for name in names}}
    pod = read(
        labels=dict.fromkeys(names, ""),
        nodeSelector=dict.fromkeys(names, ""),
        containers=[container],
        **tenants.mounting(*names) | tenants.claiming(*names),
        **apart_from(*map(pod_term, names)),
    )
    lists = pod.rules.selector, pod.devices, pod.inter_pod.ports, pod.volume_claims
    assert {*map(len, lists), len(pod.device_claims), len(pod.labels) - 1} == {MOST_ITEMS}
    assert len(pod.inter_pod.anti_affinity) == MOST_POD_TERMS


def test_effort_is_limited_for_one_namespace_and_for_all_and_each_is_assured_of_some():
    effort, spent = Effort(), []
    for effort.namespace in "abcde":
        before = effort.total
        with pytest.raises(Exhausted):
            [effort.spend(1000) for _ in range(1000)]
        spent.append(effort.total - before)
    assert spent == [FOR_A_NAMESPACE] * (FOR_ALL // FOR_A_NAMESPACE) + [ASSURED] * 2


@pytest.mark.parametrize(
    "abuse",
    [
        tenants.pending_kinds,
        tenants.anti_affinities_against_everyone,
        tenants.many_labels,
        tenants.host_ports,
        tenants.local_volumes,
        tenants.device_claims,
    ],
)
def test_past_the_limits_one_more_pod_costs_no_more_than_reading_it(abuse, monkeypatch):
    # Smaller limits are reached with fewer pods.
    monkeypatch.setattr("joulie.control.scheduling.pending.MOST_BATCHES", 4)
    monkeypatch.setattr("joulie.control.scheduling.effort.FOR_ALL", 0)

    def calls_with(pods):
        cluster = TenantCluster().add_nodes(40, labels={ZONE: "a"})
        abuse(cluster, pods)
        return calls_in(lambda: place_all(cluster))

    assert calls_with(80) - calls_with(40) < 40 * 8 * MOST_ITEMS


def test_nodes_that_one_batch_has_filled_are_not_tried_one_by_one_for_the_next():
    cluster = TenantCluster().add_nodes(300)
    tenants.backlog_of_whole_nodes(cluster, 127)
    assert len(cluster.state.table.names) == 300
    assert calls_in(lambda: place_all(cluster)) < 127 * 300


def test_a_tenants_rules_do_not_keep_anothers_from_being_read(monkeypatch):
    monkeypatch.setattr("joulie.control.scheduling.effort.FOR_ALL", 0)
    cluster = TenantCluster().add_nodes(3, labels={ZONE: "a"})
    for serial in range(1000):
        rule = pod_term(HOSTNAME, expression("app", "In", str(serial)), namespaceSelector={})
        cluster.add_pods(namespace="loud", nodeName="elsewhere", **apart_from(*[rule] * 8))
        cluster.add_pods(cores=0, namespace="loud", **spread_by(HOSTNAME, "loud"))
    cluster.add_pods(3, namespace="quiet", **spread_by(HOSTNAME, "web"))
    assert place_all(cluster)["quiet"] == {0: 1, 1: 1, 2: 1}
