"""The Events on tenants' pods and workloads, and what the plugin makes of the same cases."""

from collections import Counter

import pytest

from joulie.api.labels import MAX_SLOWDOWN, WORKLOAD_CLASS
from joulie.controller.tenant_events import Turns
from joulie.kube.owners import OWNERS, owner_scope
from joulie.sim.sandbox.roles import ROLES
from tests.controller.machines import EAGER
from tests.plugin.rig import Plugin
from tests.plugin.test_commands import words
from tests.support.cluster import EVENTS, PODS, pod_manifest
from tests.support.waiting import eventually

DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
CRON_JOBS = "/apis/batch/v1/namespaces/default/cronjobs"
FAST = {"annotations": {WORKLOAD_CLASS: "performance"}}


def events(cluster, reason):
    found = cluster.get(f"{EVENTS}?fieldSelector=reason={reason}")["items"]
    return sorted((event["involvedObject"]["name"], event["message"]) for event in found)


def add_replica(cluster, deployment, number, **metadata):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{deployment}-abc", "uid": "1"}
    metadata |= {
        "name": f"{deployment}-{number}",
        "ownerReferences": [owner | {"controller": True}],
        "labels": {"pod-template-hash": "abc"} | metadata.get("labels", {}),
    }
    cluster.post(PODS, pod_manifest("", nodeName="a") | {"metadata": metadata})


@pytest.fixture
def owners(cluster):
    """Each has the annotation on itself, and `both` also has it on its template."""
    pod = pod_manifest("")["spec"]
    for name, on_template in (("both", FAST), ("outer", {})):
        template = {"metadata": {"labels": {"a": "b"}} | on_template}
        template["spec"] = pod | {"restartPolicy": "Always"}
        spec = {"selector": {"matchLabels": {"a": "b"}}, "template": template}
        cluster.post(DEPLOYMENTS, {"metadata": {"name": name} | FAST, "spec": spec})
    spec = {"schedule": "@daily", "jobTemplate": {"spec": {"template": {"spec": pod}}}}
    cluster.post(CRON_JOBS, {"metadata": {"name": "nightly"} | FAST, "spec": spec})
    yield
    cluster.delete(DEPLOYMENTS)
    cluster.delete(CRON_JOBS)


def test_each_workload_is_warned_once_of_its_annotations(cluster, fleet, owners, tmp_path):
    fleet.add("a")
    for number in range(20):
        add_replica(cluster, "typo", number, annotations={WORKLOAD_CLASS: "performace"})
    add_replica(cluster, "label", 0, labels={WORKLOAD_CLASS: "performance"})
    add_replica(cluster, "outer", 0)
    add_replica(cluster, "both", 0, **FAST)
    fleet.start()
    eventually(lambda: len(events(cluster, "InvalidAnnotation")) >= 4)
    # Its Event comes after any second one for the others would have.
    add_replica(cluster, "slow", 0, annotations={MAX_SLOWDOWN: "5"})
    eventually(lambda: "slow-0" in dict(events(cluster, "InvalidAnnotation")))

    told = events(cluster, "InvalidAnnotation")
    assert [name for name, _ in told] == ["label-0", "nightly", "outer", "slow-0", "typo-0"]
    assert "no effect on the Deployment 'outer' itself" in dict(told)["outer"]
    page = words(Plugin(cluster, tmp_path).text("pods"))
    assert "0 misplaced · 23 with a mistake in an annotation" in page
    assert f"default/typo-0 and 19 more: {dict(told)['typo-0']}" in page
    assert f"default/outer-0: {dict(told)['outer']}" in page


async def test_owners_are_listed_and_watched_without_their_specs(cluster, kube, owners):
    deployments = OWNERS[0]
    listed = await kube.list_all(deployments, owner_scope(deployments))
    assert [(each.metadata.name, each.template.labels) for each in listed] == [
        ("both", {}),
        ("outer", {}),
    ]
    since = listed[0].metadata.resource_version
    async with kube.watch(deployments, owner_scope(deployments), since) as changes:
        assert b"PartialObjectMetadata" in bytes((await anext(changes)).object)


def test_namespaces_take_turns_within_the_allowance():
    turns = Turns(per_tick=2)
    flood = [("noisy", number, f"noisy/{number}") for number in range(1000)]
    wanted = [*flood, *((name, name, f"{name}/0") for name in "abc")]
    picked = [turns.pick(wanted, now) for now in (1.0, 2.0, 3.0)]
    assert picked == [["noisy/0", "a/0"], ["b/0", "c/0"], ["noisy/1", "noisy/2"]]
    assert Counter(key for now in range(4, 9000, 10) for key in turns.pick(wanted, now)) == Counter(
        key for *_, key in flood[3:]
    )


def test_a_pod_hears_which_node_boots_for_it(cluster, machines, tmp_path):
    """The controller may not read owners here, and trusts no namespace with performance pods."""
    machines.rack("a", {"disk": "ssd"})
    machines.rack("b", {"disk": "hdd"})
    rules = [rule for rule in ROLES["controller"] if rule["apiGroups"][0] not in ("apps", "batch")]
    kubeconfig = cluster.plane.add_account("no-owners", rules)
    machines.start(**EAGER, KUBECONFIG=kubeconfig, PERFORMANCE_NAMESPACES="prod")
    machines.until("asleep", "a", "b")

    cluster.add_pod("first", nodeSelector={"disk": "ssd"}, performance=True)
    ((_, message),) = eventually(lambda: events(cluster, "WaitingForNode"))
    assert message.startswith("Waiting for the node a, which was off to save energy")
    assert "No boot has been timed yet" in message
    assert f"Pending {message}" in words(Plugin(cluster, tmp_path).text("pod", "first"))
    ((_, warning),) = eventually(lambda: events(cluster, "InvalidAnnotation"))
    assert "PERFORMANCE_NAMESPACES" in warning

    machines.boot("a")
    machines.until("awake", "a")
    cluster.add_pod("second", nodeSelector={"disk": "hdd"})
    eventually(lambda: len(events(cluster, "WaitingForNode")) > 1)
    _, (pod, message) = events(cluster, "WaitingForNode")
    assert (pod, message[:23]) == ("second", "Waiting for the node b,")
    assert "The last boot of another node took" in message
