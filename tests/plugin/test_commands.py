import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from unittest.mock import Mock

import pytest

from joulie.kube.client import Scope
from joulie.kube.kubeconfig import NO_OVERRIDES
from joulie.kube.resources import PODS
from joulie.plugin import source
from joulie.sim.sandbox.processes import LOOPBACK, free_port
from joulie.sim.sandbox.roles import rule
from tests.plugin.rig import HOSTILE

NODE_KEYS = {
    *("name", "class", "cpuModel", "sockets", "gpuModel", "gpus", "powerSource", "measuredPowerW"),
    *("cappedPowerW", "tdpW", "powerTrendWPerMin", "cpuCapPct", "gpuCapPct", "headroomPct"),
    *("coolingStressPct", "psuStressPct", "cpuRequestedPct", "memoryRequestedPct"),
    *("gpuRequestedPct", "pods", "performancePods", "agentReporting", "agentReason"),
}


def words(text):
    return " ".join(text.split())


def line_of(text, name):
    return next(words(line) for line in text.splitlines() if line.startswith(f"{name} "))


def test_status_as_json(plugin):
    document = plugin.json()
    assert list(document) == ["time", "summary", "nodes"]
    assert document["summary"] == {
        "nodes": {"performance": 1, "eco": 3, "draining": 0},
        "pods": 3,
        "performancePods": 2,
        "misplacedPods": 1,
        "measuredPowerW": 1000,
        "cappedPowerW": 4000,
        "tdpW": 6000,
        "powerTrendWPerMin": None,
        "avgHeadroomPct": 50,
        "avgCoolingStressPct": None,
        "avgPsuStressPct": None,
        "avgPUE": 1.2,
        "agentsReporting": 2,
        "agentsNotReporting": 1,
        "sleepingNodes": 1,
        "budgetHeldNodes": 1,
        "blockingBudgets": ["rack-1"],
    }
    busy, gpu, lost, resting = document["nodes"]
    assert set(gpu) == NODE_KEYS | {"limits", "heldByBudget", "capProblem"}
    assert (gpu["name"], gpu["cpuRequestedPct"], gpu["memoryRequestedPct"]) == ("gpu.a", 25, 25)
    assert gpu["gpuRequestedPct"] == pytest.approx(100 * (3 / 7) / (3 + 6 / 7), abs=0.01)
    assert NODE_KEYS - set(busy) == {
        "gpuModel",
        "gpus",
        "gpuRequestedPct",
        "cpuCapPct",
        "gpuCapPct",
    }
    assert (busy["cpuModel"], busy["predictedSlowdownPct"]) == (HOSTILE, 7.5)
    assert (lost["measuredPowerW"], lost["agentReporting"], lost["stale"]) == (None, False, True)
    assert (resting["sleep"], resting["agentReporting"]) == ("asleep", None)
    assert "stale" not in resting


def test_status_as_a_table(plugin):
    text = plugin.text("status")
    assert "1000 W measured on 2 of 4 nodes" in text
    assert "4\N{MULTIPLICATION SIGN} NVIDIA H100 NVL eco 800 W" in line_of(text, "gpu.a")
    assert line_of(text, "gpu.a").endswith("(60%) budget ? 20% ? 25% 25% 11% 1 ▲1 ! GPUCapBlocked")
    assert "7.5%" in line_of(text, "busy")
    assert "eco static" in line_of(text, "lost")
    assert line_of(text, "lost").endswith("✗ NodeHardwareStale")
    assert "eco asleep" in line_of(text, "resting")
    notes = [line for line in text.splitlines() if line.startswith("!")]
    assert [note.rpartition(": ")[2] for note in notes[1:]] == ["gpu.a.", "lost.", "lost.", "busy."]


def test_pods(plugin):
    pods = plugin.json("pods")["pods"]
    assert [pod["name"] for pod in pods] == ["fast", "misplaced", "plain"]
    assert pods[1] == {
        "namespace": "default",
        "name": "misplaced",
        "class": "performance",
        "node": "gpu.a",
        "nodeClass": "eco",
        "misplaced": True,
        "cpu": 16,
        "gpus": 0.429,
        "gpuLimit": {
            "limited": True,
            "own": False,
            "capPct": 60,
            "onlyPlanned": True,
            "budgetCapW": 225,
        },
        "movable": False,
        "unmovableReason": "BarePod",
    }
    assert "misplaced performance gpu.a eco misplaced 16 0.429" in words(plugin.text("pods"))
    assert plugin.json("-n", "kube-system", "pods")["pods"] == []


async def test_very_many_pods_come_in_pages(fleet, monkeypatch):
    monkeypatch.setattr(source, "MOST_PODS_AT_ONCE", 2)
    async with source.connect(str(fleet.kubeconfig), NO_OVERRIDES) as client:
        pages = Mock(wraps=client.pages)
        monkeypatch.setattr(client, "pages", pages)
        objects = await source.fetch(client, {PODS: Scope(fields="spec.nodeName=busy")})
    assert (len(objects.of(PODS)), pages.call_count) == (3, 1)


def test_node_shows_caps_budgets_and_pods(plugin):
    text = words(plugin.text("node", "gpu.a"))
    assert "GPU cap planned: 60% of max blocked: [red]x[/red]\\x1b]0;owned\\x07\\x9b31m" in text
    assert "Ceiling 150 W for each CPU, not yet confirmed" in text
    assert "900 W for all GPUs together, read back on 4 devices" in text
    assert "Not binding 0000:10:00.0 drew 380 W under a cap of 240 W" in text
    assert "rack-1: 200 W are missing." in text
    assert "rack-2" not in text
    assert "default misplaced" in text
    document = plugin.json("node", "gpu.a")
    assert [len(document[key]) for key in ("nodes", "pods")] == [1, 1]
    assert document["summary"]["pods"] == 3


@pytest.mark.parametrize(
    ("node", "said", "unsaid"),
    [
        ("busy", "high-load=high-load:NoSchedule Overloaded: load1m is 4.00", "Stale"),
        ("resting", "went to sleep", "Stale"),
        ("kept", "Not planned It is labelled joulie.io/reserved=true", "Measured"),
    ],
)
def test_node_says_why(plugin, node, said, unsaid):
    text = words(plugin.text("node", node))
    assert said in text
    assert unsaid not in text
    assert "Released No." in text


def test_a_release_is_shown(plugin, fleet):
    fleet.set_release_marker()
    try:
        assert "Released Yes." in words(plugin.text("node", "busy"))
        assert plugin.json()["summary"]["released"]
    finally:
        fleet.clear_release_marker()


def test_budgets(plugin):
    text = plugin.text("budgets", COLUMNS=80)
    assert line_of(text, "rack-1").endswith("1200 W - 1400 W ? 950 W ? ✗")
    assert "rack-2: the controller has not yet answered" in text
    tight, new = plugin.json("budgets")["budgets"]
    assert (tight["limitW"], tight["allocatedW"], tight["measuredW"]) == (1200, 1400, 950)
    assert tight["conditions"][0]["reason"] == "BelowFloor"
    assert (new["limitW"], new["measuredW"], new["current"]) == (2000, None, False)


def test_without_rights_to_hardware_or_pods_the_rest_is_shown(plugin, fleet):
    rules = [rule("joulie.io", "nodetwins", "list"), rule("", "nodes", "list")]
    kubeconfig = fleet.plane.add_account("twins-only", rules)
    document = plugin.json(KUBECONFIG=kubeconfig)
    assert "may not list pods" in document["summary"]["podsError"]
    gpu = document["nodes"][1]
    assert [document["summary"]["pods"], gpu["pods"], gpu["gpuModel"]] == [None] * 3
    assert gpu["measuredPowerW"] == 800
    text = words(plugin.text("node", "gpu.a", KUBECONFIG=kubeconfig))
    assert "may not list nodehardwares" in text
    assert "Released Unknown" in text
    assert "-n" in plugin.refusal("pods", KUBECONFIG=kubeconfig)


def test_pods_of_a_namespace_need_no_wider_right(plugin, fleet):
    kubeconfig = fleet.plane.add_account("tenant", [rule("joulie.io", "nodetwins", "list")])
    roles, name = "/apis/rbac.authorization.k8s.io/v1/namespaces/default", {"name": "tenant"}
    fleet.post(f"{roles}/roles", {"metadata": name, "rules": [rule("", "pods", "list")]})
    binding = {"roleRef": {"kind": "Role"} | name, "subjects": [{"kind": "ServiceAccount"} | name]}
    fleet.post(f"{roles}/rolebindings", {"metadata": name} | binding)
    text = plugin.text("pods", "-n", "default", KUBECONFIG=kubeconfig)
    assert "3 pods on managed nodes" in text
    assert not any(f"{kind} data is missing" in text for kind in ("Node", "NodeHardware"))


def test_each_failure_is_one_helpful_line(plugin, fleet):
    nobody = fleet.plane.add_account("nobody", [])
    assert "may not list nodetwins" in plugin.refusal("top", "--kubeconfig", nobody)
    assert "log in again" in plugin.refusal("--token", "wrong")
    assert "no answer" in plugin.refusal("--server", f"https://{LOOPBACK}:{free_port()}")
    # Under this prefix the real server has nothing, as it has no NodeTwins before an install.
    assert "no NodeTwin CRD" in plugin.refusal("--server", f"{fleet.plane.server}/apis/none/v1")
    assert "no such kubeconfig" in plugin.refusal(code=2, KUBECONFIG="/nonexistent")
    assert "did you mean 'busy'" in plugin.refusal("node", "bussy")
    assert "did you mean 'status'" in plugin.refusal("stats", code=2)
    assert "500ms" in plugin.refusal("top", "--interval", "100ms", code=2)


def test_flags_alone_reach_a_cluster(plugin, fleet):
    keys = fleet.plane.identities
    flags = ["-s", fleet.plane.server, "--token", keys.admin_token]
    flags += ["--certificate-authority", keys.ca_file]
    assert len(plugin.json(*flags, "status", KUBECONFIG="/nonexistent")["nodes"]) == 4


def on_a_terminal(plugin, *args, **environ):
    ours, theirs = pty.openpty()
    environ |= plugin.environ
    with subprocess.Popen([plugin.kubectl, "joulie", *args], stdout=theirs, env=environ):
        os.close(theirs)
        output = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                output += chunk
    os.close(ours)
    return output.decode()


def test_only_our_colours_reach_a_terminal(plugin):
    coloured = on_a_terminal(plugin, COLUMNS="200")
    assert "\x1b[32meco" in coloured
    assert "[red]x[/red]" in coloured
    for plain in (
        on_a_terminal(plugin, NO_COLOR="1", COLUMNS="200"),
        on_a_terminal(plugin, "--no-color"),
        on_a_terminal(plugin, "-o", "json"),
    ):
        assert "gpu.a" in plain
        assert plain.replace("\r\n", "").isprintable()


def test_watched_json_is_one_document_a_line(plugin):
    command = [plugin.kubectl, "joulie", "pods", "-W", "-ojson", "--interval=500ms"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=plugin.environ) as process:
        try:
            assert [len(json.loads(process.stdout.readline())["pods"]) for _ in "ab"] == [3, 3]
        finally:
            process.terminate()


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        (["bu"], ["budgets"]),
        (["node", "g"], ["gpu.a"]),
        (["pod", "m"], ["misplaced"]),
        (["--context", ""], ["joulie-sandbox"]),
        (["--token", "wrong", "node", ""], []),
    ],
)
def test_completion_through_kubectl(plugin, typed, offered):
    lines = plugin.text("joulie", *typed, command="__complete").splitlines()
    assert [line.split("\t")[0] for line in lines] == [*offered, ":4"]


def test_it_starts_without_the_heavy_or_the_linux_only():
    script = "import sys, joulie.cli.kubectl, joulie.plugin.commands; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"numpy", "textual", "kubernetes_asyncio", "psutil", "joulie.devices"}
