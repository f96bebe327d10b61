import msgspec
import pytest

from joulie.api.evictions import PodDisruptionBudget
from joulie.api.workload_policies import WorkloadPolicy
from joulie.capture.objects import HorizontalPodAutoscaler, WorkloadPod
from joulie.capture.workloads import Owner, RelatedObjects, within_limit
from joulie.config.notes import NoteCollector
from joulie.config.services import (
    Autoscaler,
    DisruptionBudget,
    ServiceSpec,
    SignalSpec,
    SpreadConstraint,
)
from joulie.control.workload_policies import WorkloadPolicies
from tests.capture.grouping import group_pods

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
OWN = {"matchLabels": {"app": "web"}}
ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"


def asking(**requests):
    return {"resources": {"requests": requests}}


def pod(name="p", owner="StatefulSet/web", node="n1", meta=None, status=None, **spec):
    kind, _, owner_name = owner.partition("/")
    owners = [{"kind": kind, "name": owner_name, "controller": True}] if owner else []
    metadata = {"name": name, "namespace": "shop", "labels": {"app": "web"}}
    document = {
        "metadata": metadata | {"ownerReferences": owners} | (meta or {}),
        "spec": {"nodeName": node, "containers": [asking(cpu="1")]} | spec,
        "status": status or {},
    }
    return msgspec.convert(document, WorkloadPod)


def only(*pods, **around):
    (service,) = group_pods(pods, RelatedObjects(**around)).services.values()
    assert msgspec.json.decode(msgspec.json.encode(service), type=ServiceSpec) == service
    return service


def budget(namespace="shop", **spec):
    document = {"metadata": {"name": "b", "namespace": namespace}, "spec": spec}
    return msgspec.convert(document, PodDisruptionBudget)


def test_replica_sets_join_their_deployment_by_owner_or_by_hash():
    service = only(
        pod("a", "ReplicaSet/web-5d8", "n2", {"labels": {"pod-template-hash": "5d8"}}),
        pod("b", "ReplicaSet/odd"),
        pod("pending", "ReplicaSet/odd", ""),
        pod("evicted", "ReplicaSet/odd", status={"phase": "Failed"}),
        pod("leaving", "ReplicaSet/odd", meta={"deletionTimestamp": "2026-01-01T00:00:00Z"}),
        parents={Owner("shop", "ReplicaSet", "odd"): Owner("shop", "Deployment", "web")},
    )
    assert (service.name, service.kind) == ("web", "Deployment")
    assert (service.replicas, service.nodes) == (3, ("n1", "n2"))


def test_each_kind_of_owner_makes_its_kind_of_workload():
    found = group_pods(
        [
            pod(),
            pod(owner="DaemonSet/web"),
            pod("proxy-n1", "Node/n1"),
            pod("proxy-n2", "Node/n2", "n2"),
            pod("bare", ""),
            pod("head", "RayCluster/ray"),
            pod("worker", "RayCluster/ray", containers=[asking(cpu="8")]),
            pod("nightly", "Job/nightly-1"),
            pod("step", "Workflow/etl", restartPolicy="Never"),
        ]
    )
    assert {s.name: (s.kind, s.replicas) for s in found.services.values()} == {
        "web": ("DaemonSet", 1),
        "web.2": ("StatefulSet", 1),
        "proxy": ("DaemonSet", 2),
        "bare": ("Pod", 1),
        "ray": ("Deployment", 1),
        "ray.2": ("Deployment", 1),
    }
    assert [batch.name for batch in found.batch] == ["nightly", "step"]


SIDECAR = asking(cpu="500m") | {"restartPolicy": "Always"}


@pytest.mark.parametrize(
    ("spec", "cores"),
    [
        ({"initContainers": [SIDECAR]}, 1.5),
        ({"initContainers": [SIDECAR, asking(cpu="2")]}, 2.5),
        ({"initContainers": [asking(cpu="2"), SIDECAR]}, 2),
        ({"overhead": {"cpu": "250m"}}, 1.25),
        ({"overhead": {"cpu": "250m"}} | asking(cpu="4"), 4.25),
    ],
)
def test_requests_are_counted_as_the_scheduler_counts_them(spec, cores):
    assert only(pod(**spec)).requests.cpu == cores


def test_the_class_stands_for_the_rules_on_the_profile():
    tests = [
        {"key": "joulie.io/power-profile", "operator": "NotIn", "values": ["eco"]},
        {"key": "pool", "operator": "Exists"},
    ]
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": tests}]}}}
    service = only(pod(affinity=affinity, meta={"annotations": {"joulie.io/max-slowdown": "5%"}}))
    assert (service.workload_class, service.max_slowdown) == ("performance", 0.05)
    assert [[test.key for test in term] for term in service.node_affinity] == [["pool"]]


def policies(**specs):
    found = WorkloadPolicies()
    for name, spec in specs.items():
        found.set(f"shop/{name}", msgspec.convert({"spec": spec}, WorkloadPolicy))
    return found


def test_policies_give_what_a_pods_annotations_leave_open():
    def terms(**meta):
        service = only(pod(meta=meta), policies=stated)
        return service.workload_class, service.max_slowdown, service.movable

    web = {"selector": OWN, "class": "performance", "consolidate": False}
    stated = policies(default={"maxSlowdown": "4%"}, web=web)
    assert terms() == ("performance", 0.04, False)
    assert terms(labels={}) == ("", 0.04, True)
    assert terms(namespace="other") == ("", None, True)
    own = {"workload-class": "standard", "max-slowdown": "6%", "consolidate": "true"}
    assert terms(annotations={f"joulie.io/{k}": v for k, v in own.items()}) == ("", 0.06, True)


def test_a_policys_consent_frees_a_service_with_local_data():
    cache = pod(volumes=[{"name": "data", "emptyDir": {}}])
    assert not only(cache).movable
    assert only(cache, policies=policies(web={"consolidate": True})).movable


@pytest.mark.parametrize(
    ("owner", "gpus", "signal", "kept", "notes"),
    [
        ("StatefulSet/web", 1, {"preset": "vllm"}, True, []),
        ("StatefulSet/web", 0, {"preset": "vllm"}, False, []),
        ("StatefulSet/web", 1, {"progress": "steps"}, False, []),
        ("Job/train", 1, {"progress": "steps"}, False, ["signalIgnored"]),
        (
            "StatefulSet/web",
            1,
            {"latency": "took", "objective": {"threshold": "1s"}},
            True,
            ["objectiveIgnored"],
        ),
    ],
)
def test_a_gpu_service_keeps_its_latency_signal(owner, gpus, signal, kept, notes):
    worker = pod(owner=owner, containers=[asking(**{"cpu": "1", "nvidia.com/gpu": str(gpus)})])
    found = group_pods([worker], RelatedObjects(policies=policies(web={"signal": signal})))
    (template,) = [*found.services.values(), *(each.template for each in found.batch)]
    assert template.signal == (SignalSpec() if kept else None)
    assert [note.kind for note in found.notes] == notes


def test_only_rules_about_its_own_pods_spread_a_service():
    others = {"matchLabels": {"app": "db"}}
    spread = [
        {"topologyKey": ZONE, "maxSkew": 2, "labelSelector": OWN},
        {"topologyKey": "rack", "labelSelector": others},
    ]
    apart = {"podAntiAffinity": {REQUIRED: [{"topologyKey": HOST, "labelSelector": OWN}]}}
    found = group_pods([pod(topologySpreadConstraints=spread, affinity=apart)])
    (service,) = found.services.values()
    assert (service.spread, service.one_per_node) == ((SpreadConstraint(ZONE, 2),), True)
    assert [note.kind for note in found.notes] == ["podAffinityIgnored"]
    assert only(pod(containers=[{"ports": [{"hostPort": 80}]}])).one_per_node


SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"


@pytest.mark.parametrize(
    ("volume", "annotations", "movable"),
    [
        ({"emptyDir": {}}, {}, False),
        ({"hostPath": {"path": "/data"}}, {}, False),
        ({"emptyDir": {"medium": "Memory"}}, {}, True),
        ({"emptyDir": {}}, {SAFE: "true"}, True),
        ({"emptyDir": {}}, {f"{SAFE}-local-volumes": "other, v"}, True),
        ({}, {SAFE: "false"}, False),
        ({}, {"karpenter.sh/do-not-disrupt": "true"}, False),
    ],
)
def test_local_data_and_opt_outs_pin_a_service(volume, annotations, movable):
    service = only(pod(volumes=[{"name": "v"} | volume], meta={"annotations": annotations}))
    assert service.movable == movable


@pytest.mark.parametrize(
    ("details", "movable"),
    [
        ({"meta": {"labels": {"joulie.io/consolidate": "false"}}}, False),
        ({"meta": {"namespace": "kube-system"}}, False),
        ({"owner": "RayCluster/ray"}, False),
        ({"tolerations": [{"operator": "Exists"}]}, False),
        (
            {
                "meta": {"annotations": {"karpenter.sh/do-not-disrupt": "30m"}},
                "status": {"startTime": "2026-01-01T00:00:00Z"},
            },
            True,
        ),
    ],
)
def test_a_service_is_pinned_by_what_consolidation_would_never_evict(details, movable):
    assert only(pod(**details)).movable == movable


def test_a_budget_applies_by_its_selector_and_two_pin_the_service():
    mine = budget(selector=OWN, minAvailable="50%")
    others = [budget(maxUnavailable=1), budget("other", selector={}, maxUnavailable=1)]
    service = only(pod(), budgets=[*others, mine])
    assert (service.disruption_budget, service.movable) == (DisruptionBudget("50%"), True)
    assert not only(pod(), budgets=[mine, budget(selector={}, maxUnavailable=0)]).movable


@pytest.mark.parametrize(("resource", "kept"), [("cpu", Autoscaler(9, 2, 0.7)), ("memory", None)])
def test_only_an_autoscaler_on_cpu_is_kept(resource, kept):
    target = {"kind": "StatefulSet", "name": "web"}
    metric = {"name": resource, "target": {"averageUtilization": 70}}
    spec = {"minReplicas": 2, "maxReplicas": 9, "metrics": [{"resource": metric}]}
    document = {
        "metadata": {"namespace": "shop"},
        "spec": spec | {"scaleTargetRef": target},
        "status": {"currentMetrics": [{"resource": {"current": {"averageUtilization": 40}}}]},
    }
    service = only(pod(), pod(), autoscalers=[msgspec.convert(document, HorizontalPodAutoscaler)])
    assert (service.autoscaler, service.usage) == (kept, kept and 0.8)


def test_generous_maxima_are_lowered_only_if_replay_would_refuse_them():
    scaler = Autoscaler(300_000, 2, 0.5)
    service = msgspec.structs.replace(only(pod()), autoscaler=scaler, usage=(1.0, 3.0))
    assert within_limit([service], NoteCollector("service")) == [service]
    lowered = within_limit([service] * 2, NoteCollector("service"))
    assert [each.autoscaler for each in lowered] == [Autoscaler(12, 2, 0.5)] * 2


def test_start_up_runs_from_binding_to_ready_and_ignores_a_late_flap():
    def ready_at(time):
        times = {"PodScheduled": "00:00:00", "Ready": time}
        conditions = [
            {"type": kind, "status": "True", "lastTransitionTime": f"2026-01-01T{at}Z"}
            for kind, at in times.items()
        ]
        return pod(status={"conditions": conditions})

    assert only(ready_at("00:00:45"), ready_at("09:00:00")).startup == 45


def test_a_finished_batch_pod_has_its_times():
    status = {
        "phase": "Succeeded",
        "startTime": "2026-01-01T00:01:00Z",
        "containerStatuses": [{"state": {"terminated": {"finishedAt": "2026-01-01T00:11:00Z"}}}],
    }
    found = group_pods(
        [pod(owner="Job/j", status=status), pod(owner="Job/j", status={"phase": "Failed"})]
    )
    assert [batch.ended - batch.started for batch in found.batch] == [600]
    assert [note.kind for note in found.notes] == ["podsSkipped"]
