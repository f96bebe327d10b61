"""What WorkloadPolicies make of a pod."""

import math

import msgspec
import pytest

from joulie.api import labels
from joulie.api.pod_details import DetailedPod
from joulie.api.workload_policies import MOST_POLICIES
from joulie.control.pods import PodInfo, scale_target, workload_key
from tests.control.slowdown.workloads import policy
from tests.support.control import Cluster

WEB = {"selector": {"matchLabels": {"app": "web"}}}
LATER = "2026-06-01T00:00:00Z"


def web_pod(notes=None, tags=None, owner=("ReplicaSet", "web-5d4f"), namespace="shop", **spec):
    metadata = {"name": "web-1", "namespace": namespace, "annotations": notes or {}}
    metadata["labels"] = {"app": "web"} | (tags or {})
    if owner:
        metadata["ownerReferences"] = [{"kind": owner[0], "name": owner[1], "controller": True}]
    found = msgspec.convert({"metadata": metadata, "spec": {"containers": []} | spec}, DetailedPod)
    return PodInfo.of(found, labels.POWER_PROFILE)


def admitted(pod, *policies, **variables):
    state = Cluster(**variables).state
    for each in policies:
        state.set_workload_policy(*each)
    return state.admit(pod)


def test_a_selecting_policy_comes_before_the_default_which_fills_its_gaps():
    default = policy("default", **{"class": "performance"}, maxSlowdown="3%")
    own = policy(created=LATER, **{"class": "standard"}, **WEB)
    found = admitted(web_pod(), default, own)
    assert (found.policy, found.demand.performance, found.demand.max_slowdown) == (
        own[0],
        False,
        0.03,
    )
    other = admitted(web_pod(tags={"app": "db"}), default, own)
    assert (other.policy, other.demand.performance) == (default[0], True)


def test_the_oldest_of_several_counts_and_no_policy_reaches_another_namespace():
    old, new = (
        policy("z", maxSlowdown="4%", **WEB),
        policy("a", created=LATER, maxSlowdown="1%", **WEB),
    )
    assert admitted(web_pod(), new, old).demand.max_slowdown == 0.04
    assert admitted(stranger := web_pod(namespace="lab"), new, old) == stranger


def test_annotations_overrule_a_policy():
    stated = policy(**{"class": "performance"}, maxSlowdown="2%", consolidate=False)
    notes = {
        labels.WORKLOAD_CLASS: "Standard",
        labels.MAX_SLOWDOWN: "8%",
        labels.CONSOLIDATE: "true",
    }
    found = admitted(web_pod(notes), stated)
    assert (found.demand.performance, found.demand.max_slowdown) == (False, 0.08)
    assert found.protection.at(0) is None
    fast = web_pod({labels.WORKLOAD_CLASS: "performance"})
    assert admitted(fast, policy(**{"class": "standard"})).demand.performance


def test_a_policy_gains_a_namespace_no_trust():
    stated = policy(**{"class": "performance"}, maxSlowdown="0%")
    demand = admitted(web_pod(), stated, PERFORMANCE_NAMESPACES="prod").demand
    assert (demand.performance, demand.max_slowdown) == (False, math.inf)


@pytest.mark.parametrize("consent", [True, False])
@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"owner": ("Job", "train")},
        {"owner": None},
        {"owner": ("Job", "train"), "tolerations": [{"operator": "Exists"}]},
        {"notes": {"karpenter.sh/do-not-disrupt": "true"}},
        {"notes": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}},
    ],
    ids=str,
)
def test_a_policys_consent_is_as_good_as_the_annotation(fields, consent):
    notes = fields.get("notes", {}) | {labels.CONSOLIDATE: str(consent)}
    by_note = web_pod(**fields | {"notes": notes})
    by_policy = admitted(web_pod(**fields), policy(consolidate=consent))
    assert by_policy.protection.at(0) == by_note.protection.at(0)
    assert by_policy.workload == by_note.workload


def test_running_pods_follow_a_policy_as_it_comes_and_goes_but_not_its_status():
    state, pod = Cluster().state, web_pod(nodeName="n")
    state.set_pod(pod.key, pod)
    key, stated = policy(**{"class": "performance"})
    (change,) = state.set_workload_policy(key, stated)
    assert (change.new.demand.performance, state.pods.by_policy) == (True, {key: 1})
    version = state.workload_policies.version
    assert (state.set_workload_policy(key, stated), state.workload_policies.version) == (
        [],
        version,
    )
    (change,) = state.set_workload_policy(key, None)
    assert (change.new, state.pods.by_policy, state.pods.performance_pods) == (pod, {}, 0)


def test_a_policy_that_comes_to_count_when_an_older_one_goes_reaches_its_pods():
    state, pod = Cluster().state, web_pod()
    state.set_pod(pod.key, pod)
    for n in range(MOST_POLICIES):
        assert not state.set_workload_policy(*policy(f"p{n}", selector={"matchLabels": {"a": "b"}}))
    assert not state.set_workload_policy(*policy(created=LATER, **WEB))
    (change,) = state.set_workload_policy("shop/p0", None)
    assert change.new.policy == "shop/own"


def test_only_the_oldest_policies_of_a_namespace_count():
    others = [policy(f"p{n}", selector={"matchLabels": {"a": "b"}}) for n in range(MOST_POLICIES)]
    last = policy(created=LATER, **WEB)
    assert admitted(web_pod(), last, *others).policy == ""
    assert admitted(web_pod(), last, *others[1:]).policy == last[0]


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"tags": {"pod-template-hash": "5d4f"}}, "Deployment/web"),
        ({}, "ReplicaSet/web-5d4f"),
        ({"owner": ("Job", "report-29471040")}, "CronJob/report"),
        ({"owner": ("Job", "train-7")}, "Job/train-7"),
        ({"owner": None}, "Pod/web-1"),
        ({"tags": {"leaderworkerset.sigs.k8s.io/group-key": "ab12"}}, "PodGroup/ab12"),
        ({"tags": {"jobset.sigs.k8s.io/jobset-name": "ring"}}, "PodGroup/ring"),
        ({"tags": {"rollouts-pod-template-hash": "5d4f"}}, "Rollout/web"),
    ],
)
def test_a_workload_keeps_its_name_across_rollouts_and_runs(fields, name):
    assert workload_key(web_pod(**fields)) == f"shop/{name}"


def test_an_autoscaler_names_a_leader_worker_set_and_not_its_group():
    tags = {
        "leaderworkerset.sigs.k8s.io/group-key": "ab",
        "leaderworkerset.sigs.k8s.io/name": "llm",
    }
    assert scale_target(web_pod(tags=tags)) == "shop/LeaderWorkerSet/llm"
