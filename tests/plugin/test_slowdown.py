"""What the plugin shows of WorkloadPolicies, and of a pod's slowdown."""

import time
from pathlib import Path

import msgspec
import pytest
import yaml

from joulie.api.labels import digest
from joulie.api.times import format_time
from joulie.api.workload_policies import WorkloadReason
from joulie.kube.errors import Forbidden, NotFound
from joulie.kube.kubeconfig import NO_OVERRIDES
from joulie.kube.resources import WORKLOAD_POLICIES
from joulie.plugin.awake import awake_report
from joulie.plugin.commands import ViewOptions, scopes_for
from joulie.plugin.detail import node_page
from joulie.plugin.layout import UNBOUNDED, to_text
from joulie.plugin.pod_page import find_pod, pod_page
from joulie.plugin.slowdown import slowdown_of
from joulie.plugin.snapshot import ClusterSnapshot
from joulie.plugin.source import connect, fetch
from joulie.sim.sandbox.roles import rule
from tests.plugin.rig import HOSTILE, LONG_AGO, condition, twin_status
from tests.plugin.test_commands import words
from tests.plugin.workloads import add_replica
from tests.support.cluster import POLICIES, Cluster

EXAMPLE = Path(__file__).parents[2] / "examples" / "workload-policies.yaml"
GPU = {"nvidia.com/gpu": "1"}
MEASURED = {
    "slowdownPct": 3.2,
    "uncertaintyPct": 0.8,
    "clockCeilingPct": 75,
    "comparisons": 4,
    "measuredAt": "2026-03-02T09:14:07Z",
}


def add_policy(cluster, name, workload=None, conditions=(), **spec):
    """Add a policy for the Deployment of that name, with the status of that workload."""
    cluster.add_policy(name, spec | {"selector": {"matchLabels": {"app": name}}})
    report(cluster, name, workload, conditions)


def report(cluster, name, workload, conditions=()):
    usual = {"name": f"Deployment/{name}", "pods": 2, "updatedAt": format_time(time.time())}
    status = {"workloads": [usual | workload] if workload else [], "conditions": conditions}
    cluster.patch(f"{POLICIES}/{name}/status", {"status": status})


@pytest.fixture(scope="module")
def fleet(control_plane):
    cluster, vllm = Cluster(control_plane), {"preset": "vllm"}
    for policy in yaml.safe_load_all(EXAMPLE.read_text()):
        cluster.post(f"{POLICIES}?fieldValidation=Strict", policy)
    chat = {"reason": "SlowdownLimit", "clockCeilingPct": 72.5, "limitedSeconds": 11_000}
    report(cluster, "chat", chat | {"measured": MEASURED})
    silent = [condition("Measuring", "False", "NoSignal", f"Prometheus says {HOSTILE}")]
    add_policy(cluster, "mute", {"reason": "NoSignal"}, silent, signal=vllm)
    add_policy(cluster, "odd", {"reason": "Novel", "updatedAt": LONG_AGO}, signal=vllm)
    add_policy(cluster, "new", {"reason": "Learning", "clockCeilingPct": 97}, signal=vllm)
    add_policy(cluster, "pay", consolidate=False, **{"class": "performance"})
    add_policy(cluster, "solo", consolidate=True, signal=vllm)
    untrusted = [condition("Accepted", "False", "NotTrusted", "Ask the operator.")]
    add_policy(cluster, "guest", conditions=untrusted, maxSlowdown="1%")

    ceilings = {"chat-a": 72.5, "chat-b": None, "plain-a": 93, "new-a": 97}
    listed = [
        {"pod": digest(f"default/{pod}"), "computeClockCeilingPctOfMax": pct}
        for pod, pct in ceilings.items()
    ]
    predicted = {"predictedSlowdownPct": 7.5, "predictedSavingPct": 12}
    spared = [{"pod": digest(f"default/{pod}"), "reason": "Busy"} for pod in ("hot-a", "mute-a")]
    status = twin_status("eco", 900, adaptive=predicted | {"unlimitedServices": spared})
    cluster.add_node("gpu", resources={"nvidia.com/gpu": "8"})
    cluster.add_twin("gpu", {"gpu": {"standardPods": listed}}, status)
    cluster.add_hardware("gpu", {"gpu": {"count": 8, "holdersKnown": True}})
    for name in (*ceilings, "hot-a", "mute-a", "odd-a"):
        add_replica(cluster, name, "gpu", requests=GPU)

    no_bound = [condition("CPUEcoCap", "False", "ServiceWithoutBound", "A service runs here.")]
    cluster.add_node("cpu")
    cluster.add_twin("cpu", status=twin_status("eco", 90, adaptive=predicted, conditions=no_bound))
    for name in ("pay-a", "solo-a", "guest-a"):
        add_replica(cluster, name, "cpu")
    own = {"workload-class": "standard", "max-slowdown": "2%", "consolidate": "true"}
    add_replica(cluster, "pay-b", "cpu", notes={f"joulie.io/{k}": v for k, v in own.items()})
    cluster.add_node("static")
    cluster.add_twin("static", status=twin_status("eco", 90))
    cluster.add_pod("job", nodeName="static")
    yield cluster
    cluster.reset()


async def read(fleet, view="pod"):
    scopes = scopes_for(ViewOptions(view, "gpu", "", False, False, 1, False))
    async with connect(str(fleet.kubeconfig), NO_OVERRIDES) as client:
        return ClusterSnapshot(await fetch(client, scopes), client.now())


def shown(snapshot, name):
    pod = find_pod(snapshot, name)
    page = pod_page(snapshot, pod, UNBOUNDED)
    row = msgspec.to_builtins(slowdown_of(snapshot, pod))
    return row, words(to_text([*page.head, *page.body], False))


def test_the_json_of_a_measured_pod(plugin):
    slowdown = plugin.json("pod", "chat-a")["slowdown"]
    assert slowdown.pop("updatedAt")
    assert slowdown == {
        "workload": "Deployment/chat",
        "policy": "chat",
        "defaultPolicy": "default",
        "classSource": "namespaceDefault",
        "limitPct": 5,
        "limitSource": "policy",
        "basis": "measured",
        "measured": MEASURED,
        "clockCeilingPct": 72.5,
        "limitedSeconds": 11_000,
        "reasons": [{"reason": "SlowdownLimit", "message": WorkloadReason.SlowdownLimit.value}],
    }


def test_a_tenant_with_only_their_namespace_gets_what_is_measured(plugin, fleet):
    kubeconfig = fleet.plane.add_account("pod-owner", [])
    roles, name = "/apis/rbac.authorization.k8s.io/v1/namespaces/default", {"name": "pod-owner"}
    rules = [rule("", "pods", "list"), rule("joulie.io", "workloadpolicies", "list")]
    fleet.post(f"{roles}/roles", {"metadata": name, "rules": rules})
    binding = {"roleRef": {"kind": "Role"} | name, "subjects": [{"kind": "ServiceAccount"} | name]}
    fleet.post(f"{roles}/rolebindings", {"metadata": name} | binding)
    text = words(plugin.text("pod", "default/chat-b", KUBECONFIG=kubeconfig))
    assert "Slowdown Measured: 3.2% ± 0.8 at clocks 75%, on 2026-03-02T09:14:07Z" in text
    assert "limited for 3 h." in text
    assert "may not list nodetwins" in text
    assert "probe" not in text
    assert "with -n" in plugin.refusal("pod", "chat-b", KUBECONFIG=kubeconfig)


@pytest.mark.parametrize(
    ("name", "basis", "reasons", "phrase"),
    [
        ("chat-a", "measured", ["SlowdownLimit"], "72.5% for Deployment/chat. Time limited"),
        ("chat-b", "measured", ["SlowdownLimit"], "This pod is in a probe at full speed"),
        ("new-a", "bound", ["Learning"], "has not been measured yet"),
        ("plain-a", "bound", [], "Slowdown Predicted: at most 7.5% for any pod on its node"),
        ("plain-a", "bound", [], "8%, from the namespace's default, default, or the operator's"),
        ("hot-a", "none", ["Busy"], "Remedy Name its latency in a WorkloadPolicy"),
        ("mute-a", "none", ["NoSignal", "Busy"], r"Prometheus says [red]x[/red]\x1b"),
        ("odd-a", "none", ["Novel"], "Upgrade the plugin. Stale The policy's status is"),
        ("solo-a", "none", ["NoGPUs", "ServiceWithoutBound"], "and is left alone"),
        ("guest-a", "none", ["NotTrusted", "ServiceWithoutBound"], "Ask the operator."),
        ("pay-a", "none", [], "Class Performance, from the policy pay."),
        ("pay-b", "none", ["ServiceWithoutBound"], "2%, from its annotation"),
        ("job", "fixed", ["NotAdaptive"], "WorkloadPolicy default, the namespace's default."),
    ],
)
async def test_each_pod_is_told_what_its_limit_rests_on(fleet, name, basis, reasons, phrase):
    row, text = shown(await read(fleet), name)
    assert (row["basis"], [each["reason"] for each in row.get("reasons", ())]) == (basis, reasons)
    assert row.get("probing", False) == (name == "chat-b")
    assert phrase in text
    assert "\x1b" not in text


async def test_policies_count_wherever_a_class_or_consent_is_shown(fleet):
    summary = (await read(fleet, "status")).summary
    assert (summary.performance_pods, summary.misplaced_pods) == (1, 1)
    snapshot = await read(fleet, "awake")
    rows = {row.name: (row.pod_class, row.unmovable_reason) for row in snapshot.pods_on("cpu")}
    assert rows == {
        "pay-a": ("performance", "PodOptedOut"),
        "pay-b": ("standard", ""),
        "solo-a": ("standard", ""),
        "guest-a": ("standard", "LoneReplica"),
    }
    protected = awake_report(snapshot).nodes[0].protected_pods
    assert [each.pod for each in protected] == ["default/guest-a", "default/pay-a"]


async def test_a_nodes_page_names_the_measured_pods_and_those_left_alone(fleet):
    text = words(to_text(node_page(await read(fleet, "node"), "gpu", UNBOUNDED).body, False))
    assert "Measured default/chat-a: 3.2% ± 0.8 at clocks 75%." in text
    assert "Left alone default/hot-a. It is a busy service" in text


@pytest.mark.parametrize(
    ("failure", "policy", "source"), [(NotFound, "", "operator"), (Forbidden, None, None)]
)
async def test_without_the_crd_or_the_right_annotations_still_count(fleet, failure, policy, source):
    objects = (await read(fleet)).objects
    del objects.items[WORKLOAD_POLICIES]
    objects.failures[WORKLOAD_POLICIES] = failure("no")
    snapshot = ClusterSnapshot(objects, time.time())
    row, text = shown(snapshot, "plain-a")
    assert (row["policy"], row["limitSource"], row["basis"]) == (policy, source, "bound")
    assert ("may not list workloadpolicies" in text) == (failure is Forbidden)
    assert shown(snapshot, "pay-b")[0]["limitPct"] == 2
