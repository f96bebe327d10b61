"""Sleep through the real scheduler, controller and extender, with the simulator's BMCs."""

import subprocess

import psutil
import pytest

from joulie.api.labels import SLEEP_TAINT
from tests.support.cluster import pod_manifest
from tests.support.sandboxes import Sandbox
from tests.support.scratch import scratch_directory
from tests.support.waiting import eventually

FLEET = """
nodes:
  - {node_name_prefix: cpu, replicas: 2, cpu: AMD EPYC 9654, cpu_sockets: 2, cpu_cores: 192,
     memory_gib: 1024}
"""
SETTINGS = {
    "POLICY_TYPE": "adaptive",
    "ADAPTIVE_SLEEP": "true",
    "RECONCILE_INTERVAL": "500ms",
    "SLEEP_AFTER": "1s",
    "SLEEP_RECHECK": "1s",
    "SLEEP_SPARE": "0",
    "SLEEP_MAX_PCT_PER_MINUTE": "100",
    "SIM_SHUTDOWN_TIME": "1s",
    "SIM_BOOT_TIME": "2s",
}
PATIENCE = 180


@pytest.fixture(scope="module")
def sleepy(binaries):
    with scratch_directory() as directory:
        (directory / "fleet.yaml").write_text(FLEET)
        sandbox = Sandbox(directory / "sandbox")
        settings = [f"--set={name}={value}" for name, value in SETTINGS.items()]
        up = sandbox.run("up", "--nodes", directory / "fleet.yaml", *settings)
        try:
            assert up.returncode == 0, up.stderr
            eventually(lambda: phases(sandbox) == ["asleep", "asleep"], PATIENCE)
            yield sandbox
        finally:
            sandbox.run("down")


def phases(sandbox):
    twins = sandbox.objects("nodetwins").values()
    return sorted(twin["status"]["sleep"]["phase"] for twin in twins)


def is_serving(node):
    ready = next(c["status"] for c in node["status"]["conditions"] if c["type"] == "Ready")
    return ready == "True" and all(t["key"] != SLEEP_TAINT for t in node["spec"].get("taints", ()))


def test_a_restarted_controller_wakes_one_node_for_a_pod_and_a_release_wakes_the_other(sleepy):
    boots = {n: node["status"]["nodeInfo"]["bootID"] for n, node in sleepy.objects("nodes").items()}
    (old,) = (p for p in sleepy.processes() if p.cmdline()[-1:] == ["controller"])
    command, environ = old.cmdline(), old.environ()
    old.kill()
    eventually(lambda: not old.is_running() or old.status() == psutil.STATUS_ZOMBIE)
    with subprocess.Popen(command, env=environ, cwd=sleepy.directory) as controller:
        try:
            pod = {"apiVersion": "v1", "kind": "Pod"} | pod_manifest("fast", performance=True)
            sleepy.kubectl("create", "-f", "-", manifest=pod)
            name = eventually(lambda: sleepy.objects("pods")["fast"]["spec"]["nodeName"], PATIENCE)
            node = sleepy.objects("nodes")[name]
            assert is_serving(node)
            assert node["status"]["nodeInfo"]["bootID"] != boots[name]
            assert phases(sleepy) == ["asleep", "awake"]
            assert sleepy.objects("nodetwins")[name]["spec"]["profile"] == "performance"

            sleepy.joulie("release")
            eventually(lambda: all(map(is_serving, sleepy.objects("nodes").values())), PATIENCE)
            eventually(lambda: not sleepy.objects("nodetwins"))
        finally:
            controller.kill()
