import math

import msgspec
import pytest

from joulie.api.consolidation import ConsolidationReason
from joulie.api.evictions import PodDisruptionBudget, protection_of, workload_of
from joulie.api.pod_details import DetailedPod
from joulie.api.times import parse_time

OURS = "joulie.io/consolidate"
KARPENTER = "karpenter.sh/do-not-disrupt"
SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"
EVICT = "descheduler.alpha.kubernetes.io/evict"
PREFER_NOT = "descheduler.alpha.kubernetes.io/prefer-no-eviction"
STARTED = "2026-03-02T09:00:00Z"
START = parse_time(STARTED)


def pod(
    notes=None,
    *,
    name="web",
    tags=None,
    owner="ReplicaSet",
    namespace="shop",
    started=STARTED,
    **spec,
):
    kind, _, loose = owner.partition("?")
    owners = [{"kind": kind, "name": name, "controller": not loose}] if kind else []
    metadata = {"namespace": namespace, "ownerReferences": owners}
    metadata |= {"annotations": notes or {}, "labels": tags or {}}
    document = {"metadata": metadata, "spec": spec, "status": {"startTime": started}}
    return msgspec.convert(document, DetailedPod)


def reason(*args, at=START, **details):
    found = protection_of(pod(*args, **details)).at(at)
    return found and found.name


def volume(name="v", **source):
    return {"name": name, **source}


@pytest.mark.parametrize(
    "details",
    [
        {},
        {"owner": "StatefulSet"},
        {"owner": "ReplicationController"},
        {"priority": 1_000_000_000},
        {"volumes": [volume(emptyDir={"medium": "Memory"}), volume("c", configMap={})]},
        {"volumes": [volume(persistentVolumeClaim={"claimName": "data"})]},
        {"tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}]},
        {"tolerations": [{"operator": "Exists", "effect": "NoExecute"}]},
    ],
)
def test_an_ordinary_replica_may_go(details):
    assert reason(**details) is None


@pytest.mark.parametrize(
    ("details", "protected_as", "lifted_by"),
    [
        ({"owner": ""}, "BarePod", {OURS, SAFE, EVICT}),
        ({"owner": "ReplicaSet?not its controller"}, "BarePod", {OURS, SAFE, EVICT}),
        ({"owner": "RayCluster"}, "UnknownController", {OURS, SAFE, EVICT}),
        ({"namespace": "kube-system"}, "SystemPod", {OURS, SAFE, EVICT}),
        ({"volumes": [volume(emptyDir={})]}, "LocalData", {OURS, SAFE, EVICT}),
        ({"volumes": [volume(hostPath={"path": "/d"})]}, "LocalData", {OURS, SAFE, EVICT}),
        ({"volumes": [volume(ephemeral={})]}, "LocalData", {OURS, SAFE, EVICT}),
        ({"priority": 2_000_000_000}, "SystemPod", {OURS}),
        ({"owner": "Job"}, "JobPod", {OURS}),
        ({"tags": {"scheduling.x-k8s.io/pod-group": "g"}}, "GangMember", {OURS}),
        ({"tags": {"leaderworkerset.sigs.k8s.io/group-key": "g"}}, "GangMember", {OURS}),
        ({"tolerations": [{"operator": "Exists"}]}, "ToleratesTaint", set()),
        ({"nodeSelector": {f"k{n}": "v" for n in range(65)}}, "UnreadRules", set()),
    ],
)
def test_each_opt_in_lifts_only_its_own_checks(details, protected_as, lifted_by):
    assert reason(**details) == protected_as
    assert {key for key in (OURS, SAFE, EVICT) if not reason({key: "true"}, **details)} == lifted_by


@pytest.mark.parametrize(
    "notes", [{KARPENTER: "true"}, {SAFE: "false"}, {PREFER_NOT: ""}, {OURS: "false"}, {OURS: "no"}]
)
def test_an_opt_out_holds_for_ever_and_wins_over_every_opt_in(notes):
    opt_ins = {SAFE: "true", EVICT: "true"}
    assert reason(opt_ins | notes, tags={OURS: "true"}, at=START + 1e9) == "PodOptedOut"


def test_our_key_works_as_a_label_and_alone_frees_a_lone_replica():
    assert reason(tags={OURS: "false"}) == "PodOptedOut"
    assert protection_of(pod(tags={OURS: "True"})).opted_in
    assert not protection_of(pod({SAFE: "true", EVICT: "true"})).opted_in


def test_karpenters_duration_counts_from_the_start():
    notes = {KARPENTER: "30m"}
    assert [reason(notes, at=START + s) for s in (1799, 1800)] == ["PodOptedOut", None]
    assert protection_of(pod(notes, started=None)).until == math.inf
    assert protection_of(pod(notes, owner="")).at(START + 1800) is ConsolidationReason.BarePod


@pytest.mark.parametrize("value", ["false", "soon", "0s", "-5m", "30", ""])
def test_karpenter_ignores_what_is_no_positive_duration(value):
    assert reason({KARPENTER: value}, started=None) is None


def test_the_safe_volumes_must_be_all_the_local_ones():
    volumes = [volume("a", emptyDir={}), volume("b", hostPath={})]
    key = f"{SAFE}-local-volumes"
    assert [reason({key: names}, volumes=volumes) for names in ("a", "a, b")] == ["LocalData", None]


def test_a_workload_keeps_its_name_through_a_rollout():
    def named(*args, opted_in=False, **details):
        return workload_of(pod(*args, **details), opted_in=opted_in)

    revisions = {named(name=f"web-{h}", tags={"pod-template-hash": h}) for h in ("5d8", "7c9")}
    assert revisions == {"shop/ReplicaSet/web"}
    assert [named(owner=""), named(owner="Job")] == ["", ""]
    assert named(owner="Job", opted_in=True) == "shop/Job/web"


def budget(spec=None, generation=2, **status):
    document = {"metadata": {"generation": generation}, "spec": spec or {}, "status": status}
    return msgspec.convert(document, PodDisruptionBudget).reduced()


def test_a_null_selector_takes_no_pod_and_an_empty_one_takes_all():
    assert (budget({"selector": None}).pods, budget({"selector": {}}).pods) == (None, ())
    (test,) = budget({"selector": {"matchLabels": {"app": "web"}}}).pods
    assert [test.matches({"app": app}) for app in ("web", "db")] == [True, False]


@pytest.mark.parametrize(
    ("observed", "allowed", "desired", "now_and_ever"),
    [
        (2, 1, 2, (True, True)),
        (2, 0, 2, (False, True)),  # a pod is not Ready
        (2, 0, 3, (False, False)),
        (2, -1, 3, (False, False)),
        (1, 1, 2, (False, True)),
    ],
)
def test_only_a_current_status_allows_an_eviction(observed, allowed, desired, now_and_ever):
    found = budget(
        observedGeneration=observed,
        disruptionsAllowed=allowed,
        desiredHealthy=desired,
        expectedPods=3,
    )
    assert (found.allows_now, found.allows_ever) == now_and_ever
