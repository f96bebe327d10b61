"""`joulie release` and `joulie resume`, with real agents and no controller."""

import shutil
import subprocess
import sys

import pytest

from joulie.api.labels import GUARD_ANNOTATION, OWNED_LABEL
from joulie.kube.release import MARKER_NAME
from joulie.sim.sandbox.roles import ROLES, rule
from tests.agent.plans import ECO, hardware, results
from tests.support.cluster import MARKERS, NODES, TWINS
from tests.support.machine import MICRO, number
from tests.support.waiting import eventually

HELD = {"version": 1, "entries": [{"keys": ["gpu/limit/0000:10:00.0"], "original": "400000000"}]}


@pytest.fixture
def joulie(cluster):
    account = cluster.plane.add_account("joulie-release", ROLES["release"])

    def run(*arguments, kubeconfig=account):
        command = [sys.executable, "-m", "joulie", *arguments, "--kubeconfig", str(kubeconfig)]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    return run


def test_release_removes_every_steering_taint_and_no_other(cluster, joulie):
    def taint(key, effect="PreferNoSchedule", **more):
        return {"key": key, "effect": effect, **more}

    theirs = [taint("a/b", "NoExecute", value="c", timeAdded="2026-01-01T00:00:00Z"), taint("soft")]
    ranks = [taint(f"joulie.io/{key}") for key in ("second-choice", "third-choice", "standby")]
    guards = taint("busy", "NoSchedule", value="high-load")
    record = {"joulie.io/guard-taint": '{"version": 1, "key": "busy", "effect": "NoSchedule"}'}
    for name, taints, notes in (
        ("mixed", [theirs[0], *ranks, guards, theirs[1]], record),
        ("unmanaged", [taint("joulie.io/power-budget", "NoSchedule")], {}),
        ("theirs", theirs, {}),
    ):
        cluster.add_node(name, {"joulie.io/managed": "false"}, annotations=notes)
        cluster.patch(f"{NODES}/{name}", {"spec": {"taints": taints}})

    done = joulie("release")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Joulie's steering taints removed from 2 nodes." in done.stdout
    left = {n["metadata"]["name"]: n["spec"].get("taints") for n in cluster.get(NODES)["items"]}
    assert left == {"mixed": theirs, "unmanaged": None, "theirs": theirs}


def test_release_restores_and_holds_until_resume(cluster, machine, start_agent, joulie):
    limit = machine.zone("intel-rapl:0", "package-0") / "constraint_0_power_limit_uw"
    labels = {"example.com/profile": "eco", "joulie.io/power-profile": "theirs"}
    cluster.add_node("n1", labels, annotations={OWNED_LABEL: "example.com/profile"})
    twin = cluster.add_twin("n1", ECO)
    agent = start_agent()
    eventually(lambda: number(limit) == 99 * MICRO)

    done = joulie("release")
    assert (done.returncode, number(limit)) == (0, 165 * MICRO), done.stderr
    marker = cluster.get(f"{MARKERS}/{MARKER_NAME}")["metadata"]["uid"]
    assert hardware(cluster, "n1")["release"] == {"id": marker, "confirmed": True}
    node = cluster.get(f"{NODES}/n1")["metadata"]
    assert "example.com/profile" not in node["labels"]
    assert node["labels"]["joulie.io/power-profile"] == "theirs"
    assert OWNED_LABEL not in node.get("annotations", {})
    assert cluster.get(f"{TWINS}/n1")["spec"] == twin["spec"]

    assert agent.stop() == 0
    start_agent()
    eventually(lambda: not hardware(cluster, "n1").get("stopped"))
    eventually(lambda: "release" in hardware(cluster, "n1"))
    assert (number(limit), results(cluster, "n1")) == (165 * MICRO, ("none", "none"))

    assert joulie("resume").stdout == "Resumed.\n"
    eventually(lambda: number(limit) == 99 * MICRO)


def test_a_journal_that_is_read_after_the_marker_is_given_back_at_once(
    cluster, machine, start_agent
):
    limit = machine.zone("intel-rapl:0", "package-0") / "constraint_0_power_limit_uw"
    cluster.add_node("n1")
    cluster.add_twin("n1", ECO)
    agent = start_agent()
    eventually(lambda: number(limit) == 99 * MICRO)
    agent.kill()
    shutil.rmtree(machine.state)
    cluster.set_release_marker()

    rules = [each for each in ROLES["agent"] if "nodehardwares" not in each["resources"]]
    account = cluster.plane.add_account("late-reader", rules)
    agent = start_agent(wait=False, KUBECONFIG=account, RECONCILE_INTERVAL="1h")
    eventually(lambda: "cpu: none" in agent.log)
    assert number(limit) == 99 * MICRO
    role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/late-reader"
    cluster.patch(role, {"rules": ROLES["agent"]})
    eventually(lambda: number(limit) == 165 * MICRO)


def test_a_limit_that_cannot_go_back_is_reported_until_it_does(
    cluster, machine, start_agent, joulie
):
    gpu = machine.nvidia(0)
    cluster.add_node("n1")
    cluster.add_twin("n1", ECO)
    start_agent()
    eventually(lambda: results(cluster, "n1")[1] == "applied")
    machine.before_each_tool_call('case "$*" in *-pl*) echo Insufficient Permissions; exit 4; esac')
    cluster.set_release_marker()
    eventually(lambda: hardware(cluster, "n1")["release"])
    done = joulie("release", "--timeout", "0")
    assert done.returncode == 1
    assert "n1 did not confirm: not given back yet: GPU 0000:10:00.0" in done.stdout

    machine.before_each_tool_call("")
    assert joulie("release").returncode == 0
    assert (gpu / "power.limit").read_text() == "400.00\n"


def test_the_nodes_that_did_not_confirm_are_listed(cluster, joulie):
    for name in ("killed", "left-in-order", "left-holding", "hardware-deleted", "never-had-agent"):
        cluster.add_node(name)
    cluster.add_node("tainted", annotations={GUARD_ANNOTATION: "load"})
    unrecorded = {"key": "example.com/load", "value": "high-load", "effect": "NoSchedule"}
    cluster.patch("/api/v1/nodes/tainted", {"spec": {"taints": [unrecorded]}})
    cluster.add_hardware("killed", {"release": {"id": "an-earlier-release", "confirmed": True}})
    cluster.add_hardware("left-in-order", {"stopped": True})
    cluster.add_hardware("left-holding", {"stopped": True, "journal": HELD})
    cluster.add_hardware("no-such-node", {"journal": HELD})
    capped = {"controlStatus": {"cpu": {"backend": "rapl", "result": "applied"}}}
    cluster.add_twin("hardware-deleted", ECO, capped)
    cluster.add_twin("never-had-agent", ECO)

    done = joulie("release", "--timeout", "300ms")
    listed = {line.split()[0] for line in done.stdout.splitlines() if "did not confirm" in line}
    assert listed == {"killed", "left-holding", "hardware-deleted", "tainted"}
    assert "no-such-node left the cluster while capped" in done.stdout
    assert done.returncode == 1
    assert cluster.find(f"{MARKERS}/{MARKER_NAME}")


def test_it_works_without_the_crds(cluster, joulie):
    path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    crds = [crd for crd in cluster.get(path)["items"] if crd["spec"]["group"] == "joulie.io"]
    cluster.add_node("n1")
    try:
        for crd in crds:
            cluster.delete(f"{path}/{crd['metadata']['name']}")
        eventually(lambda: not any(cluster.find(f"{path}/{c['metadata']['name']}") for c in crds))
        done = joulie("release")
        assert (done.returncode, done.stderr) == (0, "")
    finally:
        for crd in crds:
            cluster.post(path, crd | {"metadata": {"name": crd["metadata"]["name"]}})
        for crd in crds:
            plural = crd["spec"]["names"]["plural"]
            eventually(lambda plural=plural: cluster.get(f"/apis/joulie.io/v1alpha1/{plural}"))


def test_failures_are_one_line(cluster, joulie):
    marker_only = cluster.plane.add_account("marker-only", [rule("", "configmaps", "get create")])
    denied = joulie("release", kubeconfig=marker_only)
    assert denied.returncode == 1
    assert denied.stderr.startswith("joulie: the marker is set, but the nodes cannot be checked")
    bad = joulie("release", "--timeout", "soon")
    assert (bad.returncode, bad.stderr.count("\n")) == (2, 1)
