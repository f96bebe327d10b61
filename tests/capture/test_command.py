"""`joulie capture` as a user runs it, on a sandbox whose real controllers have placed its pods."""

import json
import re
import time
from pathlib import Path

import pytest
import yaml

from joulie.sim.sandbox.processes import LOOPBACK, free_port
from joulie.sim.world.feasibility import fits
from joulie.sim.world.workloads.scenario import load_scenario
from tests.controller.harness import web_server
from tests.support.command import joulie
from tests.support.history import FLAGS, Past
from tests.support.sandboxes import Sandbox
from tests.support.scratch import scratch_directory
from tests.support.waiting import eventually

MANIFESTS = Path(__file__).with_name("cluster.yaml")
FLEET = """
nodes:
  - {node_name_prefix: acme-cpu, replicas: 3, cpu: AMD EPYC 9654, cpu_cores: 192, memory_gib: 512}
  - {node_name: acme-gpu, cpu_cores: 128, memory_gib: 512, product: NVIDIA L40S, gpu_count: 4}
"""


def capture(kubeconfig, out, *options):
    return joulie("capture", "--kubeconfig", kubeconfig, "--out", out, *options)


def text_of(directory):
    return "".join(path.read_text() for path in directory.iterdir())


def services_in(directory):
    lines = (directory / "services.jsonl").read_text().splitlines()[1:]
    return {service["name"]: service for service in map(json.loads, lines)}


def note_kinds(directory):
    return [note["kind"] for note in json.loads((directory / "capture.json").read_text())["notes"]]


def replayed(directory, out):
    options = ("--days", "0.1", "--seeds", "1", "--policies", "adaptive", "--workers", "1")
    result = joulie("replay", directory / "scenario.yaml", *options, "--out", out)
    assert result.returncode == 0, result.stderr
    return json.loads((out / "summary.json").read_text())["runs"]


@pytest.fixture(scope="module")
def sandbox(binaries):
    with scratch_directory() as directory:
        sandbox = Sandbox(directory / "sandbox")
        (directory / "fleet.yaml").write_text(FLEET)
        up = sandbox.run("up", "--nodes", directory / "fleet.yaml")
        try:
            assert up.returncode == 0, up.stderr
            for index, node in enumerate(sandbox.objects("nodes")):
                labels = (f"topology.kubernetes.io/zone=acme-{index % 2}", "owner=hunter2")
                sandbox.kubectl("label", "--overwrite", "node", node, *labels)
                sandbox.kubectl("annotate", "node", node, "note=hunter2")
                if "gpu" in node:
                    sandbox.kubectl("label", "node", node, "acme.example/pool=acme-ml")
                    sandbox.kubectl("taint", "node", node, "acme.example/team=acme-ml:NoSchedule")
            sandbox.kubectl("apply", "-f", MANIFESTS)
            eventually(lambda: [p["status"]["phase"] for p in pods(sandbox)] == ["Running"] * 13)
            yield sandbox
        finally:
            sandbox.run("down")


def pods(sandbox):
    return json.loads(sandbox.kubectl("get", "pods", "-n", "acme", "-o", "json"))["items"]


@pytest.fixture(scope="module")
def plain(sandbox, tmp_path_factory):
    out = tmp_path_factory.mktemp("plain") / "new" / "capture"
    result = capture(sandbox.directory / "kubeconfig", out)
    assert result.returncode == 0, result.stderr
    assert f"4 nodes, 4 services and 1 job. Next:\n  joulie replay {out}/" in result.stdout
    assert "Note: There is no history" in result.stderr
    return out


def test_a_capture_has_each_workload_where_the_scheduler_put_it(sandbox, plain):
    services = services_in(plain)
    assert {name: service.get("kind", "Deployment") for name, service in services.items()} == {
        "acme-web": "Deployment",
        "acme-llm": "Deployment",
        "acme-db": "StatefulSet",
        "acme-logs": "DaemonSet",
    }
    nodes = {}
    for pod in pods(sandbox):
        nodes.setdefault(pod["metadata"]["labels"]["app"], []).append(pod["spec"]["nodeName"])
    (job,) = map(json.loads, (plain / "jobs.jsonl").read_text().splitlines())
    assert [job["podTemplate"]["nodeName"]] == nodes.pop("acme-train")
    assert {name: s["nodes"] for name, s in services.items()} == {
        name: sorted(found) for name, found in nodes.items()
    }
    assert (services["acme-llm"]["maxSlowdown"], services["acme-llm"]["signal"]) == (0.04, {})
    web = services["acme-web"]
    assert web["disruptionBudget"] == {"maxUnavailable": "25%"}
    assert web["autoscaler"] == {"minReplicas": 4, "maxReplicas": 8, "targetUtilization": 0.5}
    assert (services["acme-db"]["movable"], services["acme-db"]["onePerNode"]) == (False, True)


def test_nothing_secret_is_stored_but_the_notes_are(plain):
    assert not re.search(r"hunter2|last-applied|127\.0\.0\.1", text_of(plain))
    assert "noHistory" in note_kinds(plain)


def test_a_capture_is_replayed(plain, tmp_path):
    runs = replayed(plain, tmp_path)
    assert [(run["policy"], run["jobsCompleted"]) for run in runs] == [("none", 1), ("adaptive", 1)]


def test_an_anonymised_capture_has_the_same_hardware_and_rules(sandbox, plain, tmp_path):
    out = tmp_path / "capture"
    assert capture(sandbox.directory / "kubeconfig", out, "--anonymise").returncode == 0
    assert not re.search("acme|hunter2", text_of(out))
    assert shape(out) == shape(plain)
    assert [run["jobsCompleted"] for run in replayed(out, tmp_path / "out")] == [1, 1]


def shape(directory):
    """Each service's size, the hardware that it is on, and all that its rules admit."""
    scenario = load_scenario(str(directory / "scenario.yaml"))
    hardware = {m.name: (m.cpu_model, m.gpu_model, m.gpu_count) for m in scenario.machines}
    return sorted(
        (
            service.pod.cores,
            sorted(hardware[node] for node in service.nodes),
            sorted(hardware[m.name] for m in scenario.machines if fits(service.pod, m)),
            [
                len({m.labels[c.topology_key] for m in scenario.machines})
                for c in service.pod.spread
            ],
        )
        for service in scenario.services(1)
    )


def test_history_is_replayed_and_its_address_is_not_stored(sandbox, cluster, tmp_path):
    url, now = cluster.plane.start_prometheus({}, flags=FLAGS), int(time.time())
    past, out = Past(url, now), tmp_path / "capture"
    for index in range(4):
        past.pod(f"acme/w{index}", "ReplicaSet/acme-web-5d8f7", now - 2 * 86400, cores=2)
    began = now - 86400 + 3600
    past.job("acme/etl", "Job/etl", began, began, began + 1800, requests={"cpu": 8}, cores=4)
    past.flush()
    typed = url.replace("//", "//acme:hunter2@") + "/graph?g0.expr=up"
    result = capture(sandbox.directory / "kubeconfig", out, "--prometheus", typed, "--days", "1")
    assert result.returncode == 0, result.stderr
    assert services_in(out)["acme-web"]["usage"] == 1
    assert not re.search(r"hunter2|127\.0\.0\.1", text_of(out) + result.stdout + result.stderr)
    assert [run["jobsCompleted"] for run in replayed(out, tmp_path / "out")] == [2, 2]


def documented_rules():
    page = (Path(__file__).parents[2] / "docs" / "guides" / "predict.md").read_text()
    return yaml.safe_load(re.search("```yaml(.*?)```", page, re.DOTALL)[1])["rules"]


def test_the_documented_role_is_enough_and_an_agent_names_the_hardware(cluster, tmp_path):
    cluster.add_node("n1", resources={"nvidia.com/gpu": "16"})
    gpu = {"rawModel": "NVIDIA L40S", "count": 4}
    cluster.add_hardware("n1", {"cpu": {"rawModel": "AMD EPYC 9654", "sockets": 2}, "gpu": gpu})
    cluster.add_pod("p", nodeName="n1", restartPolicy="Always", requests={"nvidia.com/gpu": "2"})
    kubeconfig = cluster.plane.add_account("capture", documented_rules())
    eventually(lambda: capture(kubeconfig, tmp_path).returncode == 0)
    assert note_kinds(tmp_path) == ["noHistory"]
    assert services_in(tmp_path)["p"]["requests"]["gpus"] == 0.5
    (machine,) = load_scenario(str(tmp_path / "scenario.yaml")).machines
    hardware = (machine.cpu_model, machine.sockets, machine.gpu_model, machine.gpu_count)
    assert hardware == ("AMD_EPYC_9654", 2, "NVIDIA_L40S", 4)


def test_a_service_that_requests_no_cpu_is_named_even_without_history(cluster, tmp_path):
    cluster.add_node("n1")
    cluster.add_pod("cache", nodeName="n1", restartPolicy="Always", requests={"memory": "1Gi"})
    result = capture(cluster.kubeconfig, tmp_path)
    assert "no load: 1 service ('default/cache')" in result.stderr
    assert "usageUnknown" in note_kinds(tmp_path)


def test_a_forbidden_kind_is_a_note_unless_it_is_nodes(cluster, tmp_path):
    cluster.add_node("n1")
    core, *others = documented_rules()
    refused = capture(cluster.plane.add_account("capture-no-nodes", others), tmp_path)
    assert (refused.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "grant list on nodes" in refused.stderr
    kubeconfig = cluster.plane.add_account("capture-core", [core])
    eventually(lambda: capture(kubeconfig, tmp_path, "--anonymize").returncode == 0)
    assert note_kinds(tmp_path).count("kindMissing") == sum(len(r["resources"]) for r in others)


def test_a_prometheus_that_is_down_leaves_the_last_capture(cluster, tmp_path):
    cluster.add_node("n1")
    assert capture(cluster.kubeconfig, tmp_path).returncode == 0
    before, url = text_of(tmp_path), f"http://me:hunter2@{LOOPBACK}:{free_port()}"
    result = capture(cluster.kubeconfig, tmp_path, "--prometheus", url)
    assert (result.returncode, text_of(tmp_path)) == (1, before)
    assert "--prometheus: Cannot connect" in result.stderr
    assert "ssl" not in result.stderr
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--days", "0"], "--days: 0 is out of range"),
        (["--days", "nan"], "--days: nan is out of range"),
        (["--prometheus", "me:hunter2@host"], "--prometheus: not a URL"),
        (["--prometheus-label", "a=b"], "give --prometheus URL too"),
        (["--prometheus", "http://127.0.0.1:1", "--prometheus-label", "a=~b"], "not NAME=VALUE"),
        (
            ["--prometheus", "http://127.0.0.1:1", "--prometheus-header", "hunter2"],
            "-header: write",
        ),
        (["--context", "prod"], "no context 'prod'"),
    ],
)
def test_a_bad_option_is_named(cluster, tmp_path, options, message):
    result = capture(cluster.kubeconfig, tmp_path, *options)
    assert (result.returncode, list(tmp_path.iterdir())) == (2, [])
    assert message in result.stderr


def test_a_tenants_partial_history_gets_a_note(cluster, tmp_path):
    body = b'{"status": "success", "data": [], "warnings": ["a store is down"]}'
    cluster.add_node("n1")
    with web_server(lambda r: (200 if r.headers["X-Scope-OrgID"] == "a" else 401, body)) as address:
        options = ["--prometheus", f"http://{address}", "--prometheus-header", "X-Scope-OrgID=a"]
        result = capture(cluster.kubeconfig, tmp_path, *options)
    assert result.returncode == 0, result.stderr
    assert "queryWarned" in note_kinds(tmp_path)
