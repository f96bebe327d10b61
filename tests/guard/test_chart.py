"""The chart, with the real Helm on the real API server. Its pods run as local processes."""

import pytest

from joulie.guard.config import read_config
from joulie.kube.client import KubeClient
from tests.guard.rig import BUSY, CALM, FOREIGN, KEY, TAINT, Host
from tests.support.cluster import EVENTS, NODES
from tests.support.helm import CHARTS, await_policy, find, pod_of, verdict
from tests.support.waiting import eventually, eventually_async

NAME = "joulie-guard"
NAMESPACE = "guarded"
ACCOUNT = f"{NAMESPACE}:{NAME}"
LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases"
CONFIG = {"pollInterval": "100ms", "thresholds": {"load1m": 2.5}, "maxTaintedNodes": 1}
MARKS = {"joulie.io/guard": "Overloaded", "joulie.io/guard-taint": '{"key":"old/key"}'}


@pytest.fixture(scope="module")
def release(control_plane, helm):
    """In a namespace that admits only pods of the restricted security standard."""
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    namespace = {"metadata": {"name": NAMESPACE, "labels": restricted}}
    control_plane.admin.post("/api/v1/namespaces", namespace)
    release = helm.install(NAME, NAMESPACE, {"config": CONFIG})
    yield release
    release.discard()


@pytest.fixture
def pod_on(cluster, release, kubelet):
    """Admits the guard's pod to a new node, with the admission policy in force."""

    def pod_on(node):
        cluster.add_node(node)
        pod = kubelet.admit(release.workload("DaemonSet", NAME), node)
        await_policy(pod.client, "PATCH", f"{NODES}/{node}", {"spec": {"unschedulable": True}})
        return pod

    yield pod_on
    cluster.delete(LEASES)


def overloaded_guard(kubelet, release, node):
    host = Host(kubelet.root, node)
    host.set_load(BUSY)
    roots = {"HOST_PROC_ROOT": host.root, "HOST_SYS_ROOT": host.root}
    return kubelet.start(release.workload("DaemonSet", NAME), node, environ=roots)


def test_it_passes_lint(helm):
    helm.run("helm", "lint", "--strict", CHARTS / NAME)


def test_the_defaults_make_a_valid_config(helm, tmp_path):
    manifests = helm.render(NAME)
    (tmp_path / "config.yaml").write_text(find(manifests, "ConfigMap")["data"]["config.yaml"])
    config = read_config(tmp_path / "config.yaml", "n1")
    assert config.thresholds == {"load1m": 2, "load5m": 1.5, "load15m": 1}
    assert "leases" not in str([manifest.get("rules") for manifest in manifests])


def test_the_same_values_never_restart_the_guards(helm):
    assert len({helm.run("helm", "template", CHARTS / NAME) for _ in range(8)}) == 1


def test_its_own_taint_is_tolerated_for_ever_whatever_the_effect(helm):
    extra = {"key": "gpu", "operator": "Exists"}
    manifests = helm.render(NAME, {"config": {"taintKey": "a/b"}, "tolerations": [extra]})
    tolerations = pod_of(find(manifests, "DaemonSet"))["tolerations"]
    own = [{"key": key, "operator": "Exists"} for key in ("a/b", "joulie.io/power-budget")]
    assert tolerations == [*own, extra]


@pytest.mark.parametrize(
    "value", ["pollIntervall=1s", "pollInterval=10", "taintEffect=Never", "thresholds.load1m=-1.5"]
)
def test_a_mistaken_value_is_refused_before_it_reaches_a_node(helm, value):
    result = helm.attempt("helm", "template", CHARTS / NAME, "--set", f"config.{value}")
    assert result.returncode != 0
    assert value.partition("=")[0].rpartition(".")[2] in result.stderr


def test_the_guard_runs_as_the_chart_starts_it(cluster, release, pod_on, kubelet, view, helm):
    pod_on("n1")
    guard = overloaded_guard(kubelet, release, "n1")
    eventually(lambda: view.messages("TaintAdded"))
    assert view.taints() == [TAINT]
    described = helm.run("kubectl", "describe", "node", "n1")
    assert "joulie.io/guard: Overloaded at" in described
    assert (
        f"Added {KEY}:NoSchedule: load1m is 3.00 per CPU, above the threshold of 2.5" in described
    )
    events = helm.run("kubectl", "get", "events", "--field-selector", "source=joulie-guard")
    assert "TaintAdded" in events
    cluster.set_release_marker()
    eventually(lambda: not view.taints())
    assert guard.stop() == 0
    assert '"warning"' not in guard.log


async def test_every_right_granted_is_used(release, pod_on, new_guard, view, monkeypatch):
    used = set()
    send = KubeClient._open

    def note(client, method, path, query, *rest, **options):
        parts = path.split("/v1/")[1].split("/")
        namespace, (resource, *name) = (parts[1], parts[2:]) if len(parts) > 2 else (None, parts)
        read = "get" if name else "watch" if "watch" in (query or {}) else "list"
        used.add((namespace, resource, {"GET": read, "POST": "create"}.get(method, method.lower())))
        return send(client, method, path, query, *rest, **options)

    monkeypatch.setattr(KubeClient, "_open", note)
    guard = await new_guard(
        kubeconfig=pod_on("n1").kubeconfig, namespace=NAMESPACE, maxTaintedNodes=1
    )
    await guard.poll(BUSY)
    await guard.poll(CALM, times=4)
    await eventually_async(lambda: view.messages("TaintRemoved"))
    assert used == {
        (role["metadata"].get("namespace"), resource, verb)
        for role in release.manifests
        for rule in role.get("rules", ())
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


@pytest.mark.usefixtures("release")
def test_other_leases_and_config_maps_are_out_of_reach(view):
    leases = {"group": "coordination.k8s.io", "namespace": NAMESPACE}
    assert view.allowed(ACCOUNT, "patch", "leases", name="joulie-guard-0", **leases)
    assert not view.allowed(ACCOUNT, "patch", "leases", name="kube-scheduler", **leases)
    assert not view.allowed(ACCOUNT, "list", "configmaps", namespace="kube-system")


async def test_a_guard_takes_a_dead_ones_lease_under_the_policy(cluster, pod_on, new_guard, view):
    options = {"namespace": NAMESPACE, "maxTaintedNodes": 1}
    dead, heir = [
        await new_guard(node, kubeconfig=pod_on(node).kubeconfig, **options)
        for node in ("n1", "n2")
    ]
    cluster.patch(f"{NODES}/n1", {"spec": {"taints": [FOREIGN]}})
    await dead.poll(BUSY)
    assert view.tainted() == {"n1"}
    await heir.poll(BUSY, times=9)
    assert view.tainted() == {"n2"}
    assert (view.taints("n1"), view.annotations("n1")) == ([FOREIGN], {})


def node_patch(taints, **metadata):
    return {"metadata": metadata, "spec": {"taints": taints}}


def test_the_policy_allows_the_guards_writes_and_no_other(cluster, pod_on):
    guard = pod_on("own").client
    cluster.add_node("other")
    cluster.add_node("calm")
    outdated = TAINT | {"key": "old/key"}
    standing = [FOREIGN, outdated]
    for node in ("own", "other"):
        cluster.patch(f"{NODES}/{node}", node_patch(standing, annotations=MARKS | {"a": "b"}))
    cleared = dict.fromkeys(MARKS)

    def patch(node, taints=standing, **metadata):
        return verdict(guard, "PATCH", f"{NODES}/{node}", node_patch(taints, **metadata))

    assert not patch("own", [FOREIGN, TAINT], annotations={"joulie.io/guard": "Busy"})
    assert not patch("other", [FOREIGN], annotations=cleared)
    assert "its own node" in patch("calm", [TAINT])
    assert "its own taint" in patch("own", [*standing, TAINT | {"effect": "NoExecute"}])
    assert "only remove" in patch("other", annotations={"joulie.io/guard": "Busy"})
    for node in ("own", "other"):
        assert "only a guard's taint" in patch(node, [outdated], annotations=cleared)
        for changes in ({"a": None}, {"a": "c"}, {"new": ""}):
            assert "two annotations" in patch(node, annotations=cleared | changes)
        assert "two annotations" in patch(node, labels={"new": ""})
        assert "two annotations" in patch(node, finalizers=["example.com/hold"])

    def claim(name, holder):
        lease = {"metadata": {"name": name}, "spec": {"holderIdentity": holder}}
        return "POST", LEASES, lease

    assert not verdict(guard, *claim("joulie-guard-0", "own"))
    assert "Lease" in verdict(guard, *claim("joulie-guard-0", "other"))
    assert "Lease" in verdict(guard, *claim("kube-scheduler", "own"))
    cluster.post(*claim("joulie-guard-0", "other")[1:])
    freed = {"spec": {"holderIdentity": None}}
    assert "Lease" in verdict(guard, "PATCH", f"{LEASES}/joulie-guard-0", freed)
    event = {"metadata": {"name": "e"}, "involvedObject": {"kind": "Pod", "name": "own"}}
    assert "about nodes" in verdict(guard, "POST", EVENTS, event)


def test_an_uninstall_stops_the_guards_before_their_rights_go(cluster, helm, kubelet, view):
    cluster.add_node("n1")
    cluster.add_node("n2", annotations=MARKS)
    helm.install(NAME, "leaving", {"config": CONFIG})
    leases = LEASES.replace(NAMESPACE, "leaving")
    slot = {"name": "joulie-guard-0", "labels": {"joulie.io/guard-slot": "v1"}}
    cluster.post(leases, {"metadata": slot})
    cluster.post(leases, {"metadata": {"name": "someone-elses"}})
    release = helm.install(NAME, "leaving", {"config": CONFIG | {"maxTaintedNodes": 0}})
    daemon_set = release.path("DaemonSet", NAME)
    # With no ceiling, there is no cause to clear another node.
    client = kubelet.admit(cluster.get(daemon_set), "n1").client
    await_policy(client, "PATCH", f"{NODES}/n2", {"metadata": {"annotations": None}})
    guard = overloaded_guard(kubelet, release, "n1")
    eventually(lambda: view.messages("TaintAdded"))

    with release.start_uninstall() as uninstall:
        job = release.workload("Job", f"{NAME}-stop")
        hook = kubelet.start(job, "n1", wait=False)
        # As the garbage collector would: the pods go first, and then the DaemonSet.
        finalizers = eventually(lambda: cluster.get(daemon_set)["metadata"]["finalizers"])
        assert finalizers == ["foregroundDeletion"]
        assert guard.stop() == 0
        assert hook.process
        cluster.patch(daemon_set, {"metadata": {"finalizers": None}})
        assert kubelet.finish_job(job, hook)
        assert uninstall.wait() == 0, uninstall.stderr.read()
    assert (view.taints(), view.annotations()) == ([], {})
    assert not view.allowed(f"leaving:{NAME}", "patch", "nodes")
    assert [each["metadata"]["name"] for each in cluster.get(leases)["items"]] == ["someone-elses"]


def test_the_hook_may_delete_only_the_quotas_leases(helm):
    manifests = helm.render(NAME, {"config": {"maxTaintedNodes": 2}})
    rules = find(manifests, "Role", f"{NAME}-stop")["rules"]
    deletable = [rule["resourceNames"] for rule in rules if "delete" in rule["verbs"]]
    assert deletable == [[NAME], ["joulie-guard-0", "joulie-guard-1"]]


def test_a_failed_hook_leaves_nothing_behind(cluster, helm, kubelet):
    release = helm.install(NAME, "failing")
    with release.start_uninstall() as uninstall:
        job = release.workload("Job", f"{NAME}-stop")
        hook = kubelet.start(job, "n1", environ={"KUBECONFIG": "/nonexistent"}, wait=False)
        assert not kubelet.finish_job(job, hook)
        assert uninstall.wait() != 0
    release.discard()
    assert not helm.run("kubectl", "get", "jobs,roles,serviceaccounts", "-n", "failing", "-oname")


def test_the_keys_of_a_central_kube_dethrottler_reach_the_config(helm, tmp_path):
    config = {"nodeFilter": "pool=batch", "leaderElection": {"enabled": True}}
    rendered = find(helm.render(NAME, {"config": config}), "ConfigMap")
    (tmp_path / "config.yaml").write_text(rendered["data"]["config.yaml"])
    assert read_config(tmp_path / "config.yaml", "n1").node_filter == "pool=batch"
