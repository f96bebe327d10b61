"""A trace through the real scheduler and all four services, each a process of its own."""

import csv
import json
from urllib.parse import quote

import pytest

from joulie.sim.world.workloads.scenario import load_scenario
from tests.support.cluster import pod_manifest
from tests.support.sandboxes import Sandbox
from tests.support.waiting import eventually

FLEET = """
nodes:
  - {node_name_prefix: gpu, replicas: 4, cpu: Xeon Gold 6530, cpu_sockets: 2, cpu_cores: 128,
     memory_gib: 1024, product: H100 NVL, gpu_count: 8}
  - {node_name_prefix: cpu, replicas: 2, cpu: AMD EPYC 9654, cpu_sockets: 2, cpu_cores: 192,
     memory_gib: 1024}
"""
JOBS = 40
SECONDS_OF_ARRIVALS = 20


def write_slice(jobs, path):
    """Consecutive jobs from the middle of a trace; gives the speed-up that makes it short."""
    chosen = jobs[len(jobs) // 2 :][:JOBS]
    with path.open("w") as file:
        rows = csv.writer(file)
        rows.writerow(["submit_s", "duration_s", "cpu", "memory_gib", "gpus", "class"])
        first, span = chosen[0].submit_s, chosen[-1].submit_s - chosen[0].submit_s
        for job in chosen:
            times = [job.submit_s - first, min(job.duration_s, span / 4)]
            rows.writerow([*times, job.cores, job.memory_gib, job.gpus, job.workload_class])
    return span / SECONDS_OF_ARRIVALS


@pytest.fixture(scope="module")
def running(binaries, tmp_path_factory):
    directory = tmp_path_factory.mktemp("loop")
    fleet, trace = directory / "fleet.yaml", directory / "trace.csv"
    fleet.write_text(FLEET)
    jobs = load_scenario("mixed", nodes=fleet).jobs(seed=1)
    settings = [f"SIM_WORKLOAD_SPEEDUP={write_slice(jobs, trace)}", "RECONCILE_INTERVAL=1s"]

    sandbox = Sandbox(directory / "sandbox")
    up = sandbox.run("up", "--nodes", fleet, "--trace", trace, *(f"--set={s}" for s in settings))
    assert up.returncode == 0, up.stderr
    yield sandbox
    sandbox.run("down")
    assert sandbox.processes() == []


def classes(sandbox):
    twins = sandbox.objects("nodetwins")
    return {name: twin["status"]["schedulableClass"] for name, twin in twins.items()}


def nodes_of(sandbox, family, wanted):
    return [n for n, kind in classes(sandbox).items() if kind == wanted and n.startswith(family)]


def hardware_state(sandbox, node):
    return json.loads(sandbox.get("simulator", f"/state/{node}"))["state"]


def measured_watts(sandbox, node):
    status = sandbox.objects("nodetwins")[node]["status"]
    return status["powerMeasurement"]["measuredNodePowerW"]


def finished_trace(sandbox):
    pods = [pod for name, pod in sandbox.objects("pods").items() if name.startswith("sim-")]
    assert [pod["status"]["phase"] for pod in pods] == ["Succeeded"] * JOBS
    return pods


def test_eco_nodes_are_capped_and_the_others_are_not(running):
    def caps(family, wanted, key):
        return [hardware_state(running, n)[key] for n in nodes_of(running, family, wanted)]

    eventually(lambda: caps("gpu", "eco", "gpuCapWattsPerGpuApplied") == [240, 240])
    eventually(lambda: caps("cpu", "eco", "capWatts") == [pytest.approx(0.6 * 720)])
    assert caps("gpu", "performance", "gpuCapWattsPerGpuApplied") == [400, 400]
    assert caps("cpu", "performance", "capWatts")[0] >= 720


def test_the_trace_finishes_with_no_performance_pod_on_an_eco_node(running):
    pods = eventually(lambda: finished_trace(running), timeout=200)
    node_class = classes(running)
    placements = {
        (pod["metadata"]["annotations"]["joulie.io/workload-class"], node_class[node])
        for pod in pods
        if (node := pod["spec"]["nodeName"])
    }
    assert {("performance", "performance"), ("standard", "eco")} <= placements
    assert ("performance", "eco") not in placements


def test_prometheus_scrapes_every_service(running):
    def value(query):
        answer = json.loads(running.get("prometheus", f"/api/v1/query?query={quote(query)}"))
        return float(answer["data"]["result"][0]["value"][1])

    eventually(lambda: value("sum(up)") == 6)
    assert value('up{job="gpu-metrics"}') == 1
    eventually(lambda: value("sum(joulie_scheduler_filter_requests_total)") > 0)
    for service in ("simulator", "agent", "controller", "extender"):
        assert running.get(service, "/healthz") == running.get(service, "/readyz") == "ok"
        lines = (running.directory / "logs" / f"{service}.log").read_text().splitlines()
        assert {json.loads(line)["level"] for line in lines} <= {"info", "warning"}


def test_a_draining_node_keeps_full_power_until_its_performance_pod_ends(running):
    eventually(lambda: finished_trace(running), timeout=200)
    node = max(nodes_of(running, "gpu", "performance"))
    pinned = {"nodeSelector": {"kubernetes.io/hostname": node}}
    heavy = pod_manifest("heavy", requests={"cpu": "8", "nvidia.com/gpu": "8"}, **pinned)
    heavy["metadata"]["annotations"]["sim.joulie.io/gpu-util-pct"] = "100"
    fast = pod_manifest("fast", performance=True, requests={"cpu": "10m"}, **pinned)
    for pod in (heavy, fast):
        running.kubectl("create", "-f", "-", manifest={"apiVersion": "v1", "kind": "Pod", **pod})
    eventually(lambda: hardware_state(running, node)["podsRunning"] == 2)

    # With fewer nodes the family keeps one slot, which goes to the first by name.
    leavers = nodes_of(running, "gpu", "eco")
    running.kubectl("cordon", *leavers)
    eventually(lambda: classes(running)[node] == "draining")
    for leaver in leavers:
        eventually(lambda n=leaver: hardware_state(running, n)["gpuCapWattsPerGpuApplied"] == 400)
    eventually(lambda: measured_watts(running, node) > 8 * 300)
    full_power = measured_watts(running, node)
    assert running.objects("nodes")[node]["metadata"]["labels"]["joulie.io/power-profile"] == "eco"
    assert hardware_state(running, node)["gpuCapWattsPerGpuApplied"] == 400

    running.kubectl("delete", "pod", "fast")
    eventually(lambda: classes(running)[node] == "eco")
    eventually(lambda: hardware_state(running, node)["gpuCapWattsPerGpuApplied"] == 240)
    eventually(lambda: measured_watts(running, node) < 0.8 * full_power)
    assert running.objects("pods")["heavy"]["status"]["phase"] == "Running"
