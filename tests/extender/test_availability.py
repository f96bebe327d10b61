"""Replicas, pilots, preemption and tenants, through the real kube-scheduler.

One extender and one scheduler serve all the tests, so each has nodes and names of its own.
"""

import time
from collections import Counter
from functools import partial

import pytest

from joulie.api import labels
from joulie.api.hosts import sleep_annotation
from joulie.api.times import format_time
from joulie.api.twin import SleepStatus
from joulie.control.policies.adaptive.scorer import RECOMMENDED_WEIGHT
from tests.support.cluster import BUDGETS, NODES, PODS, TWINS, Cluster, pod_manifest
from tests.support.extender import GPU_SERVER, Extender, asked_pod, twin_status
from tests.support.waiting import eventually

CLASS = "/apis/scheduling.k8s.io/v1/priorityclasses"
SETTINGS = {
    "POLICY_TYPE": "adaptive",
    "ADAPTIVE_SLEEP": "true",
    "ADAPTIVE_STANDBY": "true",
    "PERFORMANCE_NAMESPACES": "def*",
}
WHOLE_NODE = {"cpu": "64"}


@pytest.fixture(scope="module")
def running(control_plane):
    cluster = Cluster(control_plane)
    cluster.post(CLASS, {"metadata": {"name": "urgent"}, "value": 1000})
    extender = Extender.start(cluster, SETTINGS)
    control_plane.start_scheduler(
        extender.url, weight=RECOMMENDED_WEIGHT, ignorable=False, preemptVerb="preempt"
    )
    yield cluster, extender
    cluster.delete(f"{CLASS}/urgent")
    cluster.reset()


class Group:
    """Nodes with a label of their own, and pods that select it."""

    def __init__(self, cluster, extender, name):
        self.cluster, self.extender, self.name = cluster, extender, name
        self.selector = {"group": name}

    def node(self, name, profile="eco", tags=None, **metadata):
        """A node without a profile is not managed. Returns once the extender has seen a twin."""
        tags = self.selector | ({labels.POWER_PROFILE: profile} if profile else {}) | (tags or {})
        self.cluster.add_node(name, tags, **metadata)
        if profile:
            self.cluster.add_hardware(name, {"cpu": GPU_SERVER["cpu"]})
            self.cluster.add_twin(name, {"profile": profile}, twin_status(profile))
            eventually(lambda: not self.extender.explained(name)["stale"])

    def full_node(self, name, profile, **details):
        self.node(name, profile, **details)
        self.cluster.add_pod(f"on-{name}", requests=WHOLE_NODE, nodeName=name)

    def pod(self, name, tags=None, **details):
        pod = pod_manifest(f"{self.name}-{name}", nodeSelector=self.selector, **details)
        pod["metadata"]["labels"] = tags or {}
        return self.cluster.post(PODS, pod)["metadata"]["name"]

    def urgent_pod(self, **details):
        return self.pod("urgent", requests=WHOLE_NODE, priorityClassName="urgent", **details)

    def replicas(self, count, **details):
        app = {"app": self.name}
        spread = {
            "maxSkew": 1,
            "topologyKey": labels.HOSTNAME,
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": app},
        }
        return [
            self.pod(n, app, topologySpreadConstraints=[spread], **details) for n in range(count)
        ]

    def node_of(self, pod):
        return eventually(lambda: self.cluster.get(f"{PODS}/{pod}")["spec"]["nodeName"])

    def verdict(self, pod):
        """The scheduler's status for a pod that it could not place, written after preemption."""
        eventually(lambda: self.cluster.get(f"{PODS}/{pod}")["status"]["conditions"])
        status = self.cluster.get(f"{PODS}/{pod}")["status"]
        assert status["conditions"][0]["reason"] == "Unschedulable"
        return status

    def may_preempt(self, node, age=0, **details):
        pod = asked_pod(requests=WHOLE_NODE, **{"nodeSelector": self.selector} | details)
        pod["metadata"]["creationTimestamp"] = format_time(time.time() - age)
        victims = {node: {"Pods": [{"UID": "1"}]}}
        answer = self.extender.ask("/preempt", {"Pod": pod, "NodeNameToMetaVictims": victims})
        return node in answer["NodeNameToMetaVictims"]

    def preempted(self):
        pods = (pod["metadata"] for pod in self.cluster.get(PODS)["items"])
        return [pod["name"] for pod in pods if "deletionTimestamp" in pod]

    def tighten(self):
        head = {"apiVersion": "joulie.io/v1alpha1", "kind": "PowerBudget"}
        spec = {"limitWatts": 10, "nodeSelector": {"matchLabels": self.selector}}
        self.cluster.post(BUDGETS, head | {"metadata": {"name": self.name}, "spec": spec})
        too_tight = {"conditions": [{"type": "Feasible", "status": "False"}]}
        self.cluster.patch(f"{BUDGETS}/{self.name}/status", {"status": too_tight})


def replica(owner, number, **details):
    """A pod of a ReplicaSet to ask about, which the API server does not have."""
    pod = asked_pod(f"{owner}-{number}", restartPolicy="Always", **details)
    pod["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": owner}]
    return pod


@pytest.fixture
def group(running, request):
    cluster, _ = running
    yield Group(*running, request.node.originalname.replace("_", "-")[5:45].strip("-"))
    cluster.delete(PODS)


@pytest.mark.parametrize("performance", [False, True])
def test_six_replicas_get_six_nodes(group, performance):
    group.selector = {"group": f"six-{performance}"}
    for number in range(6):
        group.node(f"six-{int(performance)}-{number}", "eco" if number else "performance")
    pods = group.replicas(6, performance=performance)
    assert len(set(map(group.node_of, pods))) == 6


def test_a_pilot_draws_about_its_share_and_stacks_no_replicas(group):
    for number in range(15):
        group.node(f"pilot-{number}", "eco" if number < 2 else None)
    nodes = Counter(map(group.node_of, [group.pod(f"single-{n}") for n in range(30)]))
    assert 1 <= nodes["pilot-0"] + nodes["pilot-1"] <= 8

    # Whatever its lot, a replica does not join another on the pilot while a node is without one.
    names = ["pilot-0", "pilot-2"]
    scores = Counter(tuple(group.extender.scores(names, replica("pilot", n))) for n in range(8))
    assert scores == {(10, 2): 1, (0, 2): 7}


def test_replicas_stay_apart_before_the_watch_shows_them_and_take_no_room(group):
    names = [f"unseen-{number}" for number in range(3)]
    for name in names:
        group.node(name)
    alone = group.extender.scores(names[::-1])
    pods = [replica("unseen", number, requests={"cpu": "8"}) for number in range(3)]
    assert {group.extender.scores(names, pod).index(10) for pod in pods[:2]} == {0, 1}
    assert group.extender.scores(names[::-1]) == alone
    assert group.extender.scores(names, pods[2]).index(10) == 2


def test_preemption_for_a_performance_pod_prefers_a_performance_node(group):
    group.full_node("prefer-fast", "performance")
    group.full_node("prefer-eco", "eco")  # its pod is the younger, which the scheduler would take
    eventually(lambda: group.may_preempt("prefer-fast", performance=True))
    pod = group.urgent_pod(performance=True)
    assert group.verdict(pod)["nominatedNodeName"] == "prefer-fast"
    assert eventually(group.preempted) == ["on-prefer-fast"]


def test_a_pod_gets_the_eco_node_on_which_it_has_preempted(group):
    group.full_node("only-a", "eco")
    group.full_node("only-b", "eco")
    eventually(lambda: group.may_preempt("only-a", performance=True))
    pod = group.urgent_pod(performance=True)
    node = group.verdict(pod)["nominatedNodeName"]
    assert eventually(group.preempted) == [f"on-{node}"]
    group.cluster.delete(f"{PODS}/on-{node}")
    assert group.node_of(pod) == node
    assert not group.preempted()


def test_nothing_is_preempted_while_an_eco_node_with_room_can_be_promoted(group):
    group.full_node("promote-fast", "performance")
    group.node("promote-eco", "eco")
    eventually(lambda: not group.may_preempt("promote-fast", performance=True))
    assert group.may_preempt("promote-fast", age=120, performance=True)
    pod = group.urgent_pod(performance=True)
    assert "nominatedNodeName" not in group.verdict(pod)
    group.cluster.patch(f"{TWINS}/promote-eco", {"spec": {"profile": "performance"}})
    eventually(lambda: group.extender.passing(["promote-eco"]))
    promoted = {"metadata": {"labels": {labels.POWER_PROFILE: "performance"}}}
    group.cluster.patch(f"{NODES}/promote-eco", promoted)
    assert group.node_of(pod) == "promote-eco"
    assert not group.preempted()


def test_a_tight_budget_allows_no_preemption_and_trusts_no_label(group):
    group.full_node("tight-full", "performance")
    group.node("tight-empty", "performance")
    group.tighten()
    eventually(lambda: not group.extender.passing(["tight-empty"], asked_pod()))
    assert "nominatedNodeName" not in group.verdict(group.urgent_pod())
    tenant = group.pod("tenant", {"app.kubernetes.io/part-of": "joulie"})
    assert "which is too tight" in group.verdict(tenant)["conditions"][0]["message"]
    assert not group.preempted()

    own = asked_pod()
    own["metadata"]["namespace"] = "joulie-system"
    assert group.extender.passing(["tight-empty"], own)


def test_a_priority_pod_waits_for_a_sleeping_node_but_not_for_ever(group):
    def sleep(phase):
        return {labels.SLEEP_RECORD: sleep_annotation(SleepStatus(phase, power="off"))}

    may_preempt = partial(group.may_preempt, "sleep-full")
    cluster, sleeper = group.cluster, f"{NODES}/sleep-empty"
    group.full_node("sleep-full", "eco")
    group.node("sleep-empty", annotations=sleep("asleep"))
    taint = {"key": labels.SLEEP_TAINT, "effect": "NoSchedule"}
    cluster.patch(sleeper, {"spec": {"taints": [taint]}})
    eventually(lambda: not may_preempt(0, schedulerName="another"))
    assert may_preempt(0, nodeSelector={labels.HOSTNAME: "sleep-full"})
    assert may_preempt(120)

    pod = group.urgent_pod()
    assert "nominatedNodeName" not in group.verdict(pod)
    cluster.patch(sleeper, {"metadata": {"annotations": sleep("waking")}})
    eventually(lambda: not may_preempt(120))
    assert may_preempt(3600)
    awake = {"metadata": {"annotations": {labels.SLEEP_RECORD: None}}, "spec": {"taints": None}}
    cluster.patch(sleeper, awake)
    assert group.node_of(pod) == "sleep-empty"
    assert not group.preempted()


def test_only_the_named_namespaces_have_performance_pods(group):
    group.node("trust-eco")
    outsider = asked_pod(performance=True)
    outsider["metadata"]["namespace"] = "tenant"
    assert group.extender.passing(["trust-eco"], outsider) == ["trust-eco"]
    assert group.extender.passing(["trust-eco"]) == []


def test_whole_nodes_do_not_close_the_node_that_a_pod_is_nominated_for(group):
    group.node("whole-eco")
    nodes = {"items": [group.cluster.get(f"{NODES}/whole-eco")]}
    pod = asked_pod(performance=True)
    for status, passing in (({}, []), ({"nominatedNodeName": "whole-eco"}, nodes["items"])):
        answer = group.extender.ask("/filter", {"Pod": pod | {"status": status}, "Nodes": nodes})
        assert answer["nodes"]["items"] == passing


def test_the_favourite_is_not_on_standby(group):
    names = ["pick-a", "pick-b"]
    for name in names:
        group.node(name)

    def favourite():
        return names[group.extender.scores(names).index(10)]

    assert favourite() == "pick-a"
    standby = {"key": labels.STANDBY_TAINT, "effect": "PreferNoSchedule"}
    group.cluster.patch(f"{NODES}/pick-a", {"spec": {"taints": [standby]}})
    eventually(lambda: favourite() == "pick-b")
