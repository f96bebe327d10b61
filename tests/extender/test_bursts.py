from collections import Counter

import pytest
from msgspec.structs import replace

from joulie.api.pods import Demand
from joulie.api.times import format_time, parse_time
from joulie.extender.assumed_pods import ASSUMED_FOR, MOST_ASSUMED, WIDEST_TIE, AssumedPods
from tests.support.cluster import PODS, TWINS
from tests.support.control import Cluster, cpu_node
from tests.support.extender import GPU_SERVER, Extender, asked_pod, twin_status
from tests.support.waiting import eventually

HALF_THE_CORES = {"cpu": "96"}
THEIR_WATTS = 0.7 * 360


def add_server(cluster, name, watts, budget):
    cluster.add_node(name, resources={"cpu": "192", "pods": "250"})
    cluster.add_hardware(name, {"cpu": GPU_SERVER["cpu"]})
    cluster.add_twin(name, status=twin_status("eco", watts, budget))


def has_unseen(extender, **watts):
    found = {name: extender.explained(name)["unseenPowerW"] for name in watts}
    assert found == pytest.approx(watts)
    return True


@pytest.mark.parametrize(("window", "within_budget"), [("5m", True), ("0", False)])
def test_200_pods_at_once_overload_the_emptiest_node_only_without_the_window(
    cluster, window, within_budget
):
    budget, pod_watts = 432, 0.7 * 720 * 2 / 192
    measured = {"n0": 50} | {f"n{index}": 200 for index in range(1, 10)}
    for name, watts in measured.items():
        add_server(cluster, name, watts, budget)
    for index in range(200):
        cluster.add_pod(f"p{index}", requests={"cpu": "2"})
    environ = {"BURST_WINDOW": window, "TWIN_STALENESS_THRESHOLD": "1h"}
    extender = Extender.start(cluster, environ)
    cluster.plane.start_scheduler(extender.url, weight=5, ignorable=False)

    eventually(lambda: not cluster.get(f"{PODS}?fieldSelector=spec.nodeName=")["items"], 120)
    placed = Counter(pod["spec"]["nodeName"] for pod in cluster.get(PODS)["items"])
    peak = max(watts + placed[name] * pod_watts for name, watts in measured.items())
    assert (peak <= budget) == within_budget, placed
    assert placed["n0"] > 200 / len(measured)


def test_a_bound_pod_counts_until_the_measurement_shows_it_even_across_a_restart(cluster):
    add_server(cluster, "n1", 100, 720)
    environ = {"BURST_WINDOW": "100s"}
    extender = Extender.start(cluster, environ)
    assert extender.scores(["n1"]) == [8]

    pod = cluster.add_pod("p", requests=HALF_THE_CORES, nodeName="n1")
    eventually(lambda: has_unseen(extender, n1=THEIR_WATTS))
    assert extender.scores(["n1"]) == [6]

    def later(seconds):
        return format_time(parse_time(pod["metadata"]["creationTimestamp"]) + seconds)

    cluster.patch(f"{TWINS}/n1/status", {"status": {"lastUpdated": later(75)}})
    extender.service.kill()
    extender = Extender.start(cluster, environ)
    assert has_unseen(extender, n1=THEIR_WATTS / 4)

    cluster.patch(f"{TWINS}/n1/status", {"status": {"lastUpdated": later(100)}})
    eventually(lambda: has_unseen(extender, n1=0))

    after_a_slow_pull = {"name": "work", "state": {"running": {"startedAt": later(50)}}}
    cluster.patch(f"{PODS}/p/status", {"status": {"containerStatuses": [after_a_slow_pull]}})
    eventually(lambda: has_unseen(extender, n1=THEIR_WATTS / 2))

    cluster.patch(f"{PODS}/p/status", {"status": {"phase": "Succeeded"}})
    eventually(lambda: has_unseen(extender, n1=0))


def test_a_scored_pod_counts_on_our_favourite_until_its_binding_shows(cluster):
    add_server(cluster, "best", 100, 720)
    add_server(cluster, "next", 200, 720)
    extender = Extender.start(cluster)
    names, pod = ["best", "next"], asked_pod("p", requests=HALF_THE_CORES)

    assert extender.scores(names, pod) == [6, 5]
    assert has_unseen(extender, best=0, next=0), "no such pod exists"
    cluster.add_pod("p", requests=HALF_THE_CORES)
    eventually(
        lambda: extender.scores(names, pod) == [6, 5] and has_unseen(extender, best=THEIR_WATTS)
    )
    assert extender.scores(names, asked_pod("q", requests=HALF_THE_CORES)) == [4, 5]

    cluster.post(f"{PODS}/p/binding", {"metadata": {"name": "p"}, "target": {"name": "next"}})
    eventually(lambda: has_unseen(extender, best=0, next=THEIR_WATTS))


def test_assumed_pods_count_once_when_seen_pending_and_are_bounded_in_age_and_number():
    cluster = Cluster([cpu_node(cores=100, tdp_w=500)] * 3, POLICY_TYPE="static_partition")
    scorer, (a, _, c) = cluster.plugin.scorer, cluster.names
    assumed, (early,) = AssumedPods(scorer), cluster.submit(Demand(cores=10))
    assumed.assume(replace(early.new, key="made-up"), [a], now=0)
    assert not scorer.unseen_watts().any()
    assumed.assume(early.new, [a, c], now=0)
    assumed.pod_changed(early.new.key, early.new)
    assumed.expire(ASSUMED_FOR - 1)
    assert scorer.unseen_watts().tolist() == pytest.approx([35, 0, 35])
    assumed.expire(ASSUMED_FOR)
    assert not scorer.unseen_watts().any()

    for change in cluster.submit(Demand(cores=10), MOST_ASSUMED + 5):
        assumed.assume(change.new, [a], now=100)
    assert scorer.unseen_watts()[0] == pytest.approx(70 * MOST_ASSUMED)


def test_no_pod_is_assumed_where_no_node_stands_out(cluster):
    add_server(cluster, "n1", 100, 720)
    cluster.add_pod("p", requests=HALF_THE_CORES)
    cluster.patch(f"{TWINS}/n1/status", {"status": twin_status("eco", 100, 720, age=3600)})
    extender, pod = Extender.start(cluster), asked_pod("p", requests=HALF_THE_CORES)
    others = [f"other-{number}" for number in range(WIDEST_TIE)]
    extender.scores(["n1", *others[1:]], pod)
    assert has_unseen(extender, n1=THEIR_WATTS / WIDEST_TIE)
    extender.scores(["n1", *others], pod)
    assert has_unseen(extender, n1=0)
