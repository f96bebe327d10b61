"""What the plugin shows of consolidation, and of limits for single GPUs."""

import time

import pytest

from joulie.api import labels
from joulie.api.consolidation import ConsolidationReason, ConsolidationRecord, record_annotation
from joulie.api.times import format_time
from joulie.kube.kubeconfig import NO_OVERRIDES
from joulie.plugin.awake import awake_report
from joulie.plugin.awake_page import awake_page
from joulie.plugin.commands import ViewOptions, scopes_for
from joulie.plugin.detail import node_page
from joulie.plugin.layout import to_text
from joulie.plugin.snapshot import ClusterSnapshot
from joulie.plugin.source import WatchCache, connect, fetch
from joulie.plugin.top import Top
from joulie.sim.sandbox.roles import rule
from tests.plugin.rig import HOSTILE, LONG_AGO, condition, twin_status
from tests.plugin.test_commands import line_of, words
from tests.plugin.workloads import add_replica
from tests.support.cluster import HARDWARE, NODES, PODS, Cluster

DISRUPTION_BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
ALLOWED = condition("SleepAllowed", "True", "OptedIn")
LATER = format_time(time.time() + 5 * 3600 + 1800)
ONE_GPU = {"cpu": "1", "nvidia.com/gpu": "1"}


def add_twin(cluster, name, allowed=ALLOWED, *, spec=None, sleep=None, **adaptive):
    adaptive |= {"predictedSlowdownPct": 0, "predictedSavingPct": 0}
    status = twin_status("draining", 300, adaptive=adaptive, sleep=sleep)
    status["conditions"] += [allowed] if allowed else []
    cluster.add_twin(name, spec, status)


def add_budget(cluster, name, app, desired):
    spec = {"selector": {"matchLabels": {"app": app}}, "minAvailable": desired}
    cluster.post(DISRUPTION_BUDGETS, {"metadata": {"name": name}, "spec": spec})
    status = {"observedGeneration": 1, "desiredHealthy": desired, "expectedPods": 2}
    cluster.patch(f"{DISRUPTION_BUDGETS}/{name}/status", {"status": status})


def add_node(cluster, name, allowed=ALLOWED, notes=None, **twin):
    cluster.add_node(name, {labels.SLEEP: "true"}, annotations=notes or {})
    add_twin(cluster, name, allowed, **twin)


def populate_unjudged(cluster):
    """Nodes of which consolidation says nothing."""
    add_node(cluster, "no-sleep", None)
    add_node(cluster, "no-label", condition("SleepAllowed", "False", "NotOptedIn", "It lacks it."))
    add_node(cluster, "bad-bmc", condition("SleepAllowed", "False", "BMCFailed", HOSTILE))
    add_node(cluster, "held", idleSince=LONG_AGO, awakeUntil=LATER)
    add_node(cluster, "idle", idleSince=LONG_AGO, awakeUntil=LONG_AGO)
    add_node(cluster, "closing", sleep={"phase": "closing"})
    add_node(cluster, "stuck", sleep={"phase": "failed", "power": "shutdownRequested"})
    add_node(cluster, "asleep", sleep={"phase": "asleep"})
    add_node(cluster, "kept", notes={"karpenter.sh/do-not-disrupt": "true"})
    for name in ("spare", "down", "movable", "pinned", "leaving"):
        add_node(cluster, name)
    unready = {"conditions": [{"type": "Ready", "status": "False"}]}
    cluster.patch(f"{NODES}/down/status", {"status": unready})
    add_replica(cluster, "logs-1", "spare", "DaemonSet/logs")
    add_replica(cluster, "web-1", "movable")
    add_replica(cluster, "web-2", "kept")
    add_replica(cluster, "bare-1", "kept", "", notes={"descheduler.alpha.kubernetes.io/evict": ""})
    add_replica(cluster, "pair-1", "kept")
    add_replica(cluster, "pair-2", "")
    add_replica(cluster, "willing-1", "movable", notes={labels.CONSOLIDATE: "true"})
    add_replica(cluster, "cache-1", "pinned", volumes=[{"name": "v", "emptyDir": {}}])
    for name in ("lone-1", "quorum-1", "quorum-2", "twice-1", "twice-2"):
        add_replica(cluster, name, "pinned")
    add_replica(cluster, "lone-2", "leaving")
    cluster.plane.admin.request("DELETE", f"{PODS}/lone-2", {"gracePeriodSeconds": 3600})
    for name, app, desired in (
        ("a", "web", 1),
        ("b", "quorum", 2),
        ("c", "twice", 1),
        ("d", "twice", 1),
    ):
        add_budget(cluster, name, app, desired)


def populate_judged(cluster):
    uids = {
        name: add_replica(cluster, name, node)
        for name, node in (
            *(("api-1", "dry"), ("api-2", "dry"), ("api-3", "going"), ("api-4", "full")),
            *(("api-5", "failed"), ("api-6", "newer")),
        )
    }

    def moves(**destinations):
        return [{"podUid": uids[f"api-{n[1]}"], "toNode": to} for n, to in destinations.items()]

    dry = {"gainWatts": 180, "moves": moves(n1="full", n2="asleep"), "wakes": "asleep"}
    add_node(cluster, "dry", consolidation={"reason": "DryRun", **dry})
    going = {"podUid": uids["api-3"], "gainWatts": 120, "moves": moves(n3="full")}
    add_node(cluster, "going", consolidation={"reason": "Evicting", **going})
    add_node(cluster, "full", consolidation={"reason": "NoRoom", "podUid": uids["api-4"]})
    add_node(cluster, "newer", consolidation={"reason": f"Eclipse{HOSTILE}"})
    record = record_annotation(
        ConsolidationRecord("ended", LONG_AGO, retry_at=LATER, stopped_by="EvictionTimedOut")
    )
    notes = {labels.CONSOLIDATION_RECORD: record}
    add_node(cluster, "failed", notes=notes, consolidation={"reason": "BackingOff"})

    cluster.add_node("gpu", {labels.SLEEP: "true"}, {"nvidia.com/gpu": "8"})
    gpu = {"count": 8, "model": "NVIDIA_H100_NVL", "holdersKnown": True}
    cluster.add_hardware("gpu", {"gpu": gpu})
    listed = [
        {"pod": labels.digest("default/train-1"), "capWattsPerGpu": 250},
        {"pod": labels.digest("default/train-2"), "computeClockCeilingPctOfMax": 70},
        {"pod": labels.digest("default/train-3")},
    ]
    plan = {"powerCap": {"capPctOfMax": 100}, "standardPods": listed}
    add_twin(cluster, "gpu", spec={"gpu": plan})
    for number in range(1, 5):
        add_replica(cluster, f"train-{number}", "gpu", requests=ONE_GPU)


@pytest.fixture(scope="module")
def fleet(control_plane):
    cluster = Cluster(control_plane)
    populate_unjudged(cluster)
    populate_judged(cluster)
    yield cluster
    cluster.delete(DISRUPTION_BUDGETS)
    cluster.reset()


def options(live=False):
    return ViewOptions("awake", "", "", as_json=False, live=live, interval=3600, colour=False)


async def snapshot_of(fleet, *names):
    """The cluster as if it had only the twins of these nodes."""
    async with connect(str(fleet.kubeconfig), NO_OVERRIDES) as client:
        snapshot = ClusterSnapshot(await fetch(client, scopes_for(options())), client.now())
    snapshot.twins = {name: snapshot.twins[name] for name in names}
    return snapshot


def test_each_awake_node_has_its_reason(plugin):
    document = plugin.json("awake")
    nodes = {node["name"]: node for node in document["nodes"]}
    assert {name: node["reason"] for name, node in nodes.items()} == {
        "no-sleep": "SleepOff",
        "no-label": "NotOptedIn",
        "bad-bmc": "BMCFailed",
        "held": "Held",
        "idle": "Idle",
        "closing": "Closing",
        "stuck": "ShutdownFailed",
        "kept": "NodeOptedOut",
        "spare": "CapacityNeeded",
        "down": "NotReady",
        "leaving": "Terminating",
        "pinned": "LocalData",
        "movable": "NotConsidered",
        "gpu": "NotConsidered",
        "dry": "DryRun",
        "going": "Evicting",
        "full": "NoRoom",
        "failed": "BackingOff",
        "newer": f"Eclipse{HOSTILE}",
    }
    assert nodes["full"]["message"] == f"Pod default/api-4 {ConsolidationReason.NoRoom.value}."
    assert (nodes["held"]["until"], nodes["failed"]["until"]) == (LATER, LATER)
    assert "protectedPods" not in nodes["movable"] | nodes["kept"]
    assert [(each["pod"], each["reason"]) for each in nodes["pinned"]["protectedPods"]] == [
        ("default/cache-1", "LocalData"),
        ("default/lone-1", "LoneReplica"),
        ("default/quorum-1", "DisruptionBudget"),
        ("default/quorum-2", "DisruptionBudget"),
        ("default/twice-1", "SeveralBudgets"),
        ("default/twice-2", "SeveralBudgets"),
    ]
    assert 20 < nodes["dry"]["idleW"] < 200 < nodes["gpu"]["idleW"] < 2000
    assert document["summary"] == {
        "managedNodes": 20,
        "awakeNodes": 19,
        "idleW": pytest.approx(sum(node["idleW"] for node in nodes.values())),
        "consolidationReported": True,
        "nodesToEmpty": 2,
        "moves": 3,
        "gainW": 300,
    }


def test_the_page_shows_each_move_and_fits_80_columns(plugin):
    page = plugin.text("awake", COLUMNS=80)
    assert max(map(len, page.splitlines())) <= 80
    assert page.replace("\n", "").isprintable()
    text = words(page)
    assert "Emptying 2 nodes takes 3 moves, and saves an estimated 300 W." in text
    assert "180 W, and wakes asleep. default/api-1 → full default/api-2 → asleep Remedy" in text
    assert text.index("default/api-3 → full (under way)") < text.index("DryRun")
    assert (
        f"left alone until {LATER} (in 5 h). {ConsolidationReason.EvictionTimedOut.value}" in text
    )
    assert "2 other pods may not be moved" in text
    assert "new to this plugin. Remedy Upgrade the plugin." in text
    assert "kubectl joulie waste" in text
    assert "No node reports consolidation" not in text


async def test_with_consolidation_off_it_says_what_that_would_move(fleet):
    snapshot = await snapshot_of(fleet, "movable", "pinned", "spare")
    page = awake_page(snapshot, awake_report(snapshot), 120)
    text = words(to_text([*page.head, *page.body], colour=False))
    assert "Of 8 pods, 6 may not be moved. ADAPTIVE_CONSOLIDATE would move the rest" in text
    assert "It has 2 pods that could be moved. Remedy With ADAPTIVE_CONSOLIDATE=true" in text
    assert "Pod default/lone-1 is the only replica of its workload." in text


async def test_a_release_comes_before_any_plan(fleet):
    fleet.set_release_marker()
    try:
        report = awake_report(await snapshot_of(fleet, "dry"))
    finally:
        fleet.clear_release_marker()
    assert (report.nodes[0].reason, report.summary.moves) == ("Released", 0)


async def test_node_says_when_the_agent_cannot_apply_limits_for_single_gpus(fleet):
    warned = []
    for known in (False, True):
        fleet.patch(f"{HARDWARE}/gpu/status", {"status": {"gpu": {"holdersKnown": known}}})
        page = node_page(await snapshot_of(fleet, "gpu"), "gpu", 80)
        warned.append("Not applied" in to_text(page.body, colour=False))
    assert warned == [True, False]


async def test_the_live_view(fleet):
    async with connect(str(fleet.kubeconfig), NO_OVERRIDES) as client:
        watches = WatchCache(client, scopes_for(options(live=True)))
        async with watches.running():
            app = Top(watches, "awake", "", 3600, colour=False)
            async with app.run_test(size=(80, 24)):
                assert "default/api-3 → full" in to_text(app.pane.lines, colour=False)


def test_with_only_the_right_to_twins_nothing_unknown_passes_for_none(plugin, fleet):
    kubeconfig = fleet.plane.add_account("twins", [rule("joulie.io", "nodetwins", "list")])
    document = plugin.json("awake", KUBECONFIG=kubeconfig)
    nodes = {node["name"]: node for node in document["nodes"]}
    reasons = [nodes[name]["reason"] for name in ("spare", "pinned", "idle", "failed")]
    assert reasons == ["PodsUnknown", "PodsUnknown", "Idle", "BackingOff"]
    assert nodes["full"]["message"].startswith(f"Pod with UID {nodes['full']['podUid']} fits")
    assert [move["pod"] for move in nodes["dry"]["moves"]] == [None, None]
    assert [document["summary"]["idleW"], nodes["dry"]["idleW"], nodes["dry"]["pods"]] == [None] * 3
    page = plugin.text("node", "gpu", KUBECONFIG=kubeconfig)
    assert f"pod with digest {labels.digest('default/train-1')}: 250 W" in page


def test_status_and_node_show_emptying_and_limits_for_single_gpus(plugin):
    text = plugin.text("status")
    assert "1 being emptied · 1 with limits for single GPUs (*)" in text
    assert "draining emptying" in line_of(text, "going")
    assert [name for name in ("gpu", "going") if "*" in line_of(text, name)] == ["gpu"]
    page = words(plugin.text("node", "gpu"))
    assert "default/train-1: 250 W default/train-2: clocks 70% default/train-3: none" in page
    page = words(plugin.text("node", "dry"))
    assert "a dry run. Gain 180 W, estimated Wakes asleep Moves default/api-1 → full" in page


def test_pods_have_their_own_gpu_limit_and_say_whether_they_may_be_moved(plugin):
    pods = {pod["name"]: pod for pod in plugin.json("pods")["pods"]}
    assert [pods[f"train-{number}"]["gpuLimit"] for number in range(1, 5)] == [
        {"limited": True, "own": True, "capW": 250},
        {"limited": True, "own": True, "clockCeilingPct": 70},
        {"limited": False, "own": True},
        {"limited": False, "own": False},
    ]
    assert not pods["logs-1"].keys() & {"gpuLimit", "movable"}
    assert [pods[name]["movable"] for name in ("api-3", "api-4")] == [True, False]
    text = words(plugin.text("pods"))
    assert "train-2 standard gpu draining 1 1 clocks 70% ✓" in text
    assert "lone-1 standard pinned draining 1 - - ✗ LoneReplica" in text


def test_one_pod(plugin, fleet):
    text = words(plugin.text("pod", "default/lone-1"))
    assert "Movable No. It is the only replica of its workload. Remedy Add a replica" in text
    assert "no pod 'lone-1'" in plugin.refusal("pod", "lone-1", "-n", "kube-system")
    rules = [rule("joulie.io", "nodetwins", "list"), rule("", "pods", "list")]
    kubeconfig = fleet.plane.add_account("no-budgets", rules)
    text = words(plugin.text("pod", "train-1", KUBECONFIG=kubeconfig))
    assert "which is draining. GPU limit Planned for its own GPUs: 250 W." in text
    assert "Movable Unknown." in text
