"""The signals of the simulator's pods, as a real Prometheus reads them."""

import json
import math

import pytest
from prometheus_client.parser import text_string_to_metric_families

from joulie.api.labels import FAKE_NODE
from joulie.sim.world.profiles.cluster import read_cluster_spec
from joulie.sim.world.profiles.library import ProfileLibrary
from joulie.sim.world.profiles.rendering import render_node
from tests.sim.simulator.gpus.prometheus import by_pod
from tests.support.cluster import NODES, PODS, http_get, pod_manifest
from tests.support.specs import pool, write_spec
from tests.support.waiting import eventually

OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "x", "uid": "1", "controller": True}
LATENCY = "vllm:e2e_request_latency_seconds"
PACE = 'irate(joulie_sim_pod_work_seconds_total{namespace="default"}[1m])'
CORES = 'irate(container_cpu_usage_seconds_total{container="work",pod=~"no-gpu|real"}[1m])'
MEAN = f"irate({LATENCY}_sum[1m]) / irate({LATENCY}_count[1m])"
WITHIN = f'irate({LATENCY}_bucket{{le="1.0"}}[1m]) / ignoring(le) irate({LATENCY}_count[1m])'


def add_pod(cluster, name, node, requests, *, service=False):
    policy = "Always" if service else "Never"
    pod = pod_manifest(name, nodeName=node, requests=requests, restartPolicy=policy)
    pod["metadata"]["annotations"]["sim.joulie.io/gpu-util-pct"] = "50"
    pod["metadata"]["annotations"]["sim.joulie.io/cpu-util-pct"] = "25"
    pod["metadata"]["ownerReferences"] = [OWNER] if service else []
    cluster.post(PODS, pod)


def test_a_lower_clock_shows_in_both_signals(cluster, tmp_path):
    path = write_spec(tmp_path, pool("nvidia-h100-sxm-4gpu", count=2))
    spec, gpu = read_cluster_spec(path, ProfileLibrary(None)), {"nvidia.com/gpu": "1"}
    fake, real = (render_node(spec, each) for each in spec.nodes.values())
    real["metadata"]["annotations"].pop(FAKE_NODE)
    for node in (fake, real):
        cluster.post(NODES, node)
    add_pod(cluster, "real", "n-1", gpu, service=True)
    cluster.patch(f"{PODS}/real/status", {"status": {"phase": "Running"}})
    add_pod(cluster, "train", "n-0", gpu)
    add_pod(cluster, "serve", "n-0", gpu, service=True)
    add_pod(cluster, "no-gpu", "n-0", {"cpu": "1"})
    environ = {
        "SIM_EMULATE": "true",
        "SIM_CLUSTER_SPEC": path,
        "SIM_HWEMU_ROOT": tmp_path / "root",
        "SIM_EMULATE_TICK": "100ms",
        "SIM_EXPORTERS": "dcgm-4.8.4",
    }
    simulator = cluster.start("simulator", environ)
    prometheus = cluster.plane.start_prometheus(
        {"simulator": simulator.address, "cadvisor": f"{simulator.address}/metrics/cadvisor"},
        "200ms",
    )

    def shows(query, pod, value):
        return eventually(lambda: by_pod(prometheus, query) == {pod: pytest.approx(value, 1e-3)})

    def speeds():
        jobs = json.loads(http_get(f"{simulator.url}/debug/jobs"))["jobs"]
        return {job["pod"]: job["speed"] for job in jobs}

    shows(CORES, "no-gpu", 0.25)
    shows(PACE, "train", 1)
    shows(MEAN, "serve", 0.5 / (1 - 0.5))
    shows(WITHIN, "serve", 1 - 1 / math.e)

    for lock in tmp_path.glob("root/n-0/state/nvml/gpu*/locked_gpu_clocks"):
        lock.write_text("345,1410\n")
    eventually(lambda: max(speeds()["train"], speeds()["serve"]) < 0.99)
    shows(PACE, "train", speeds()["train"])
    shows(MEAN, "serve", 0.5 / (speeds()["serve"] - 0.5))

    page = http_get(f"{simulator.url}/exporters/dcgm-4.8.4/metrics")
    held = {
        (each.name, each.labels["namespace"], each.labels["pod"]): each.value
        for family in text_string_to_metric_families(page)
        for each in family.samples
        if "pod" in each.labels
    }
    assert {pod for _, _, pod in held} == {"train", "serve", "real"}
    assert held["DCGM_FI_DEV_GPU_UTIL", "default", "serve"] == 50
    watts = {pod: held["DCGM_FI_DEV_POWER_USAGE", "default", pod] for pod in ("serve", "real")}
    assert watts["serve"] < watts["real"]
