import json
import urllib.error
import urllib.request

import pytest

from joulie.sim.sandbox.processes import LOOPBACK, free_port
from joulie.sim.world.profiles.cluster import read_cluster_spec
from joulie.sim.world.profiles.library import ProfileLibrary
from joulie.sim.world.profiles.rendering import render_node
from tests.support.cluster import NODES, PODS, http_get
from tests.support.otlp_receiver import attributes, decode_logs, decode_metrics, values
from tests.support.waiting import eventually

SPEC = """\
apiVersion: sim.joulie.io/v1alpha1
kind: ClusterSpec
metadata: {name: lab}
spec: {pools: [{name: web, profile: intel-xeon-2s-rapl, count: 2}]}
"""


@pytest.fixture
def environ(tmp_path):
    (tmp_path / "spec.yaml").write_text(SPEC)
    return {
        "SIM_EMULATE": "true",
        "SIM_CLUSTER_SPEC": tmp_path / "spec.yaml",
        "SIM_HWEMU_ROOT": tmp_path / "root",
        "SIM_EMULATE_TICK": "100ms",
        "SIM_PHYSICS_TICK": "100ms",
        "SIM_OTEL_FILE_DIR": tmp_path,
    }


def cpu_watts(simulator, node):
    (resource,) = decode_metrics(http_get(f"{simulator.url}/telemetry/{node}")).resource_metrics
    return sum(values(resource, "hw.power", hw_type="cpu"))


def test_emulated_and_label_based_nodes_side_by_side(cluster, nodes, environ, tmp_path):
    spec = read_cluster_spec(environ["SIM_CLUSTER_SPEC"], ProfileLibrary(None))
    cluster.post(NODES, render_node(spec, spec.nodes["web-0"]))
    simulator = cluster.start("simulator", environ)
    idle = cpu_watts(simulator, "web-0")
    cluster.add_pod("busy", nodeName="web-0", requests={"cpu": "90"})
    eventually(lambda: cluster.get(f"{PODS}/busy")["status"]["phase"] == "Running")
    eventually(lambda: cpu_watts(simulator, "web-0") > 1.5 * idle)
    assert cpu_watts(simulator, "web-1") == pytest.approx(idle)

    def control(node):
        body = b'{"action": "dvfs.set_throttle_pct", "throttlePct": 10}'
        return http_get(urllib.request.Request(f"{simulator.url}/control/{node}", body))

    assert json.loads(control("cpu"))["ok"]
    with pytest.raises(urllib.error.HTTPError, match="409"):
        control("web-0")
    assert json.loads(http_get(f"{simulator.url}/state/web-0"))["emulated"]
    energy = json.loads(http_get(f"{simulator.url}/debug/energy"))
    assert energy["byNodeJoules"].keys() == {"web-0", "web-1", "cpu", "gpu", "real"}

    assert simulator.stop() == 0
    lines = (tmp_path / "events.jsonl").read_text().splitlines()
    assert [
        (attributes(logs.resource)["k8s.node.name"], logs.scope_logs[0].log_records[0].event_name)
        for line in lines
        for logs in decode_logs(line).resource_logs
    ] == [
        ("web-0", "joulie.sim.node.ready"),
        ("web-1", "joulie.sim.node.ready"),
        ("web-1", "joulie.sim.node.mismatch"),
    ]


def test_the_selector_chooses_only_among_the_label_based_nodes(cluster, nodes, environ):
    spec = read_cluster_spec(environ["SIM_CLUSTER_SPEC"], ProfileLibrary(None))
    cluster.post(NODES, render_node(spec, spec.nodes["web-0"]))
    environ["SIM_NODE_SELECTOR"] = "kubernetes.io/hostname=cpu"
    simulator = cluster.start("simulator", environ)

    def listed():
        answer = json.loads(http_get(f"{simulator.url}/debug/nodes"))
        return [(node["name"], "emulated" in node) for node in answer["nodes"]]

    assert listed() == [("cpu", False), ("web-0", True), ("web-1", True)]
    assert simulator.metric("joulie_sim_node_class_info") == 1
    cluster.add_pod("busy", nodeName="web-0")
    eventually(lambda: cluster.get(f"{PODS}/busy")["status"]["phase"] == "Running")
    cluster.patch(f"{NODES}/cpu", {"metadata": {"labels": {"kubernetes.io/hostname": "other"}}})
    eventually(lambda: listed() == [("web-0", True), ("web-1", True)])


def test_it_ticks_without_a_cluster_and_with_a_dead_receiver(cluster, environ, tmp_path):
    environ |= {
        "SIM_K8S_POD_WATCH": "false",
        "KUBECONFIG": tmp_path / "absent",
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{LOOPBACK}:{free_port()}",
        "OTEL_METRIC_EXPORT_INTERVAL": "100",
        "SIM_EXPORTERS": "kepler-0.12",
    }
    simulator = cluster.start("simulator", environ)
    failures = {"signal": "metrics", "result": "error"}
    eventually(lambda: (simulator.metric("joulie_sim_otlp_requests_total", **failures) or 0) >= 3)
    assert simulator.metric("joulie_sim_emulate_tick_duration_seconds_count") >= 3
    assert simulator.metric("joulie_sim_emulate_nodes") == 2
    assert 'node_name="web-1"' in http_get(f"{simulator.url}/exporters/kepler-0.12/metrics")
