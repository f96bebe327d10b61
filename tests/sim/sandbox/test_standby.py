"""Steering by taints alone: the stock kube-scheduler, real Deployments and the real controller."""

import json
from collections import Counter
from pathlib import Path

from joulie.api import labels
from tests.support.manifests import pods_of, rolled_out, workload
from tests.support.waiting import eventually

FLEET = """
nodes:
  - {node_name_prefix: cpu, replicas: 9, zones: [a, b, c], cpu: AMD EPYC 9654, cpu_sockets: 2,
     cpu_cores: 192, memory_gib: 1024}
"""
SETTINGS = {
    "POLICY_TYPE": "adaptive",
    "ADAPTIVE_STANDBY": "true",
    "ADAPTIVE_SLEEP": "true",
    "RECONCILE_INTERVAL": "500ms",
    "SLEEP_AFTER": "2s",
    "SLEEP_RECHECK": "1s",
    "SLEEP_SPARE": "0",
    "SLEEP_MAX_PCT_PER_MINUTE": "100",
    "SIM_SHUTDOWN_TIME": "1s",
    "SIM_BOOT_TIME": "1s",
}
THEIRS = "example.com/theirs"
APPS = ("web", "api")
PATIENCE = 120


def test_nodes_empty_and_sleep_while_replicas_stay_apart_and_a_release_undoes_it(sandbox, tmp_path):
    (tmp_path / "fleet.yaml").write_text(FLEET)
    settings = [f"--set={name}={value}" for name, value in SETTINGS.items()]
    up = sandbox.run("up", "--nodes", tmp_path / "fleet.yaml", *settings)
    assert up.returncode == 0, up.stderr
    (scheduler,) = (p for p in sandbox.processes() if p.name() == "kube-scheduler")
    config = next(arg for arg in scheduler.cmdline() if arg.startswith("--config="))
    assert json.loads(Path(config.removeprefix("--config=")).read_text())["extenders"] == []

    def tainted(key):
        nodes = sandbox.objects("nodes").items()
        return {
            name for name, node in nodes for t in node["spec"].get("taints", ()) if key in t["key"]
        }

    def placed(app):
        pods = pods_of(sandbox, app).values()
        return Counter(
            p["spec"]["nodeName"] for p in pods if "deletionTimestamp" not in p["metadata"]
        )

    def asleep():
        twins = sandbox.objects("nodetwins").items()
        return {n for n, twin in twins if twin["status"].get("sleep", {}).get("phase") == "asleep"}

    # Without Joulie the scheduler scatters the replicas over every node.
    sandbox.joulie("release")
    eventually(lambda: not tainted("joulie.io/"), PATIENCE)
    sandbox.kubectl("taint", "nodes", "--all", f"{THEIRS}:PreferNoSchedule")
    zones = {
        n: node["metadata"]["labels"][labels.ZONE] for n, node in sandbox.objects("nodes").items()
    }
    for app in APPS:
        manifest = workload("Deployment", app, cores="8", replicas=9)
        sandbox.kubectl("create", "-f", "-", manifest=manifest)
        rolled_out(sandbox, f"deployment/{app}")
        assert placed(app).keys() == zones.keys()

    sandbox.joulie("resume")
    eventually(lambda: len(tainted(labels.STANDBY_TAINT)) == 6, PATIENCE)
    standby = tainted(labels.STANDBY_TAINT)
    assert not asleep()
    for app in APPS:
        sandbox.kubectl("rollout", "restart", f"deployment/{app}")
    eventually(lambda: asleep() == standby, PATIENCE)
    for app in APPS:
        rolled_out(sandbox, f"deployment/{app}")
        assert sorted(zones[node] for node in placed(app)) == sorted(set(zones.values()))
        assert max(placed(app).values()) <= 4

    sandbox.joulie("release")
    assert not tainted("joulie.io/")
    assert tainted(THEIRS) == zones.keys()
