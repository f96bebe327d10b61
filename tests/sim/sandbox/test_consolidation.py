"""Consolidation on the real scheduler, with real Deployments and disruption budgets."""

import json
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

from joulie.api import labels
from joulie.api.times import parse_time
from joulie.sim.sandbox.binaries import ensure_binaries
from tests.support.cluster import PDBS
from tests.support.manifests import pods_of, rolled_out, workload
from tests.support.waiting import eventually

FLEET = """
nodes:
  - {node_name_prefix: cpu, replicas: 9, zones: [a, b, c], cpu: AMD EPYC 9654, cpu_sockets: 2,
     cpu_cores: 192, memory_gib: 1024}
"""
SETTINGS = {
    "POLICY_TYPE": "adaptive",
    "ADAPTIVE_CONSOLIDATE": "true",
    "ADAPTIVE_SLEEP": "true",
    "CONSOLIDATE_MAX_NODES": "2",
    "RECONCILE_INTERVAL": "500ms",
    "SLEEP_AFTER": "2s",
    "SLEEP_RECHECK": "1s",
    "SLEEP_MAX_PCT_PER_MINUTE": "100",
    "SIM_SHUTDOWN_TIME": "1s",
    "SIM_BOOT_TIME": "1s",
}
APPS, REPLICAS = ("web", "api"), 9
PATIENCE = 120


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def protected_pods():
    """Three that may not move, each for a reason of its own."""
    lone = workload("Deployment", "lone", replicas=1)
    bare = {"apiVersion": "v1", "kind": "Pod"} | workload("Job", "bare")["spec"]["template"]
    bare["metadata"]["name"] = "bare"
    opted_out = workload("Deployment", "opted-out", replicas=2)
    opted_out["spec"]["template"]["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] = "true"
    return {"lone": lone, "bare": bare, "opted-out": opted_out}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("extender", [True, False], ids=["extender", "stock"])
def test_a_scattered_cluster_empties_and_sleeps_across_a_restart(sandbox, tmp_path, extender):
    (tmp_path / "fleet.yaml").write_text(FLEET)
    # A sandbox leaves the extender out under standby, which the controllers below turn off again.
    settings = SETTINGS | {"ADAPTIVE_STANDBY": str(not extender)}
    up = sandbox.run(
        "up", "--nodes", tmp_path / "fleet.yaml", *(f"--set={k}={v}" for k, v in settings.items())
    )
    assert up.returncode == 0, up.stderr
    kubeconfig = sandbox.directory / "kubeconfig"

    def create(manifest):
        sandbox.kubectl("create", "-f", "-", manifest=manifest)

    def placed(app):
        pods = pods_of(sandbox, app).values()
        live = (p for p in pods if "deletionTimestamp" not in p["metadata"])
        return {p["metadata"]["uid"]: p["spec"].get("nodeName") for p in live}

    def evictions():
        events = sandbox.objects("events").values()
        return [e["involvedObject"]["uid"] for e in events if e["reason"] == "EvictedToSaveEnergy"]

    sandbox.joulie("release")
    (first,) = (p for p in sandbox.processes() if p.cmdline()[-1:] == ["controller"])
    controller = {"args": first.cmdline(), "env": first.environ() | {"ADAPTIVE_STANDBY": "false"}}
    first.kill()
    nodes = sandbox.objects("nodes")
    zones = {name: node["metadata"]["labels"][labels.ZONE] for name, node in nodes.items()}
    for app in APPS:
        create(workload("Deployment", app, cores="8", stated={"startup": "1s"}, replicas=REPLICAS))
        rolled_out(sandbox, f"deployment/{app}")
        sandbox.kubectl("create", "pdb", app, f"--selector=app={app}", "--max-unavailable=1")
        assert set(placed(app).values()) == nodes.keys()
    # These hold every node of one zone, which would otherwise keep only one.
    pinned = [name for name, zone in zones.items() if zone == "a"]
    for (app, manifest), node in zip(protected_pods().items(), pinned, strict=True):
        sandbox.kubectl("cordon", *nodes.keys() - {node})
        create(manifest)
        eventually(lambda app=app: placed(app) and all(placed(app).values()), PATIENCE)
        if app != "bare":
            rolled_out(sandbox, f"deployment/{app}")
        sandbox.kubectl("uncordon", *nodes)
    protected = {app: placed(app) for app in protected_pods()}
    originals = {uid: node for app in APPS for uid, node in placed(app).items()}

    fields = "{.object.metadata.uid} {.object.metadata.labels.app} {.type}"
    fields += " {.object.metadata.deletionTimestamp}"
    fields += ' {.object.status.conditions[?(@.type=="Ready")].status}{"\\n"}'
    watch = [ensure_binaries() / "kubectl", "--kubeconfig", kubeconfig, "get", "pods", "--watch"]
    watch += ["--output-watch-events", f"-ojsonpath={fields}", "--cache-dir", tmp_path / "cache"]
    history = tmp_path / "pods.txt"
    with history.open("w") as out, running(watch, stdout=out):
        eventually(lambda: history.read_text().count("\n") >= len(originals) + 4)
        sandbox.joulie("resume")
        with running(controller["args"], env=controller["env"]):
            eventually(evictions, PATIENCE)
        killed_at = time.time()

        def slept():
            expire_cut_off_evictions(sandbox, killed_at)
            return asleep(sandbox, 4)  # all but one of each other zone

        with running(controller["args"], env=controller["env"]):
            emptied = eventually(slept, PATIENCE)
            settled = {app: placed(app) for app in APPS}
            passes = passes_of(sandbox)
            eventually(lambda: passes_of(sandbox) > passes + 16, PATIENCE)  # several searches
            assert {app: placed(app) for app in APPS} == settled
            awake = subprocess.run(
                [
                    Path(sys.executable).with_name("kubectl-joulie"),
                    "awake",
                    "--kubeconfig",
                    kubeconfig,
                ],
                capture_output=True,
                text=True,
            )
            sandbox.joulie("release")

    assert {app: placed(app) for app in protected} == protected
    ready, fewest, deleted = {}, dict.fromkeys(APPS, REPLICAS), set()
    for number, line in enumerate(history.read_text().splitlines()):
        uid, app, event, deleting, status = line.split(" ")
        ready[uid, app] = status == "True" and not deleting and event != "DELETED"
        deleted.update([uid] * bool(deleting))
        if app in APPS and number >= len(originals) + 4:
            fewest[app] = min(
                fewest[app], sum(is_ready for (_, of), is_ready in ready.items() if of == app)
            )
    assert fewest == dict.fromkeys(APPS, REPLICAS - 1)
    assert deleted == {uid for uid, node in originals.items() if node in emptied}
    # An Event may be lost with the controller that was killed.
    assert len(set(evictions())) == len(evictions()) >= len(deleted) - 2
    for pods in settled.values():
        by_zone = Counter(zones[node] for node in pods.values())
        assert min(by_zone[zone] for zone in "abc") >= 2
    assert "has opted out of eviction" in " ".join(awake.stdout.split()), awake.stderr
    released = json.dumps(sandbox.objects("nodes"))
    assert labels.CONSOLIDATION_RECORD not in released
    assert labels.CONSOLIDATION_TAINT not in released


def expire_cut_off_evictions(sandbox, killed_at):
    """Skip the two minutes for which an eviction that was cut off keeps its budget spent."""
    for name, budget in sandbox.objects_at(PDBS).items():
        for pod, at in budget["status"].get("disruptedPods", {}).items():
            if parse_time(at) <= killed_at:
                patch = json.dumps({"status": {"disruptedPods": {pod: "2000-01-01T00:00:00Z"}}})
                sandbox.kubectl("patch", "pdb", name, "--subresource=status", "--patch", patch)


def asleep(sandbox, expected):
    twins = {name: twin["status"] for name, twin in sandbox.objects("nodetwins").items()}
    names = {name for name, own in twins.items() if own.get("sleep", {}).get("phase") == "asleep"}
    why = {name: own.get("adaptive", {}).get("consolidation") for name, own in twins.items()}
    assert len(names) == expected, json.dumps(why)
    return names


def passes_of(sandbox):
    lines = sandbox.get("controller", "/metrics").splitlines()
    (line,) = (
        each for each in lines if each.startswith("joulie_controller_pass_cpu_seconds_count")
    )
    return float(line.split()[1])
