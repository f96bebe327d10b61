import csv
import json
import urllib.error
import urllib.parse
import urllib.request

import pytest

from joulie.telemetry.power_documents import HOST, PowerDocuments
from tests.support.cluster import PODS, http_get, pod_manifest
from tests.support.waiting import eventually


@pytest.fixture
def simulator(cluster, nodes):
    return cluster.start("simulator", {"SIM_PHYSICS_TICK": "50ms"})


def bind(cluster, name, node, requests=None, **annotations):
    pod = pod_manifest(name, nodeName=node, requests=requests)
    for key, value in annotations.items():
        pod["metadata"]["annotations"][f"sim.joulie.io/{key.replace('_', '-')}"] = value
    return cluster.post(PODS, pod)


def phase(cluster, pod):
    return cluster.get(f"{PODS}/{pod}")["status"]["phase"]


def control(simulator, node, **body):
    request = urllib.request.Request(f"{simulator.url}/control/{node}", json.dumps(body).encode())
    return json.loads(http_get(request))


def watts(simulator, node, *types):
    return PowerDocuments(node, types).watts(http_get(f"{simulator.url}/telemetry/{node}").encode())


def test_pods_run_and_finish_on_fake_nodes_only(cluster, simulator):
    untouched = bind(cluster, "on-real", "real", duration="1ms")
    bind(cluster, "short", "cpu", duration="200ms")
    bind(cluster, "server", "cpu")
    bind(cluster, "typo", "cpu", duration="5 minutes")
    phases = {"short": "Succeeded", "server": "Running", "typo": "Failed"}
    eventually(lambda: {pod: phase(cluster, pod) for pod in phases} == phases)
    assert "sim.joulie.io/duration" in cluster.get(f"{PODS}/typo")["status"]["message"]
    assert cluster.get(f"{PODS}/on-real") == untouched

    for pod in ("on-real", "server"):
        cluster.plane.admin.request("DELETE", f"{PODS}/{pod}", {"gracePeriodSeconds": 600})
    eventually(lambda: cluster.find(f"{PODS}/server") is None)
    assert simulator.stop() == 0
    assert cluster.find(f"{PODS}/on-real")


def test_controls_lower_the_power_that_telemetry_shows(cluster, simulator):
    requests = {"cpu": "192", "nvidia.com/gpu": "2"}
    bind(cluster, "busy", "gpu", requests, cpu_util_pct="100", gpu_util_pct="100")
    eventually(lambda: watts(simulator, "gpu", "gpu") > 600)
    assert watts(simulator, "gpu", HOST) > watts(simulator, "gpu", "cpu", "gpu")

    answer = control(simulator, "gpu", action="gpu.set_power_cap_watts", capWattsPerGpu=240)
    assert (answer["ok"], answer["state"]["gpuCapWattsPerGpuTarget"]) == (True, 240)
    control(simulator, "gpu", action="rapl.set_power_cap_watts", capWatts=400)
    eventually(lambda: watts(simulator, "gpu", "cpu", "gpu") == pytest.approx(400 + 2 * 240))
    control(simulator, "gpu", action="dvfs.set_throttle_pct", throttlePct=100)
    eventually(lambda: watts(simulator, "gpu", "cpu") < 390)


def test_bad_requests_are_refused(simulator):
    results = [
        control(simulator, "gpu", action="gpu.set_power_cap_watts", capWattsPerGpu=10),
        control(simulator, "cpu", action="gpu.set_power_cap_watts", capWattsPerGpu=240),
        control(simulator, "cpu", action="reboot"),
    ]
    assert [answer["result"] for answer in results] == ["error", "blocked", "error"]
    for status, request in [
        (404, lambda: watts(simulator, "unknown")),
        (404, lambda: get(simulator, "/debug/timeseries")),
        (405, lambda: get(simulator, "/control/cpu")),
        (400, lambda: get(simulator, "/state/")),
        (400, lambda: get(simulator, "/api/v1/query")),
        (400, lambda: watts(simulator, "cpu?format=xml")),
        (400, lambda: control(simulator, "cpu", capWatts="many")),
    ]:
        with pytest.raises(urllib.error.HTTPError, match=str(status)):
            request()


def get(simulator, path):
    return json.loads(http_get(simulator.url + path))


def test_a_class_shapes_its_nodes_and_shows_in_the_metrics(cluster, nodes, tmp_path):
    (classes := tmp_path / "classes.yaml").write_text(
        "classes:\n- {name: hot, matchLabels: {kubernetes.io/hostname: cpu},"
        " model: {baseIdleW: 99}}"
    )
    environ = {"SIM_NODE_CLASS_CONFIG": classes, "SIM_BASE_IDLE_W": 111, "SIM_POD_W": 5}
    simulator = cluster.start("simulator", environ)
    assert [watts(simulator, node, "cpu") for node in ("cpu", "gpu")] == pytest.approx([99, 111])
    assert simulator.metric("joulie_sim_node_class_info", **{"class": "hot"}) == 1
    for _ in range(2):
        legacy = get(simulator, "/telemetry/cpu?format=legacy")
    assert legacy["packagePowerWatts"] == pytest.approx(99)
    assert simulator.metric("joulie_sim_requests_total", route="/telemetry/{node}") == 4
    assert simulator.log.count("format=legacy is deprecated") == 1
    assert "SIM_POD_W has no effect" in simulator.log


def test_the_facility_answers_the_controllers_queries(cluster, nodes):
    environ = {"SIM_FACILITY_AMBIENT_TEMP_C": 31, "SIM_FACILITY_TEMP_AMPLITUDE_C": 0}
    simulator = cluster.start("simulator", environ)

    def figures(query):
        answer = get(simulator, f"/api/v1/query?query={urllib.parse.quote(query)}")
        return [float(sample["value"][1]) for sample in answer["data"]["result"]]

    it_watts = sum(watts(simulator, node, HOST) for node in ("cpu", "gpu", "real"))
    assert figures("avg(joulie_facility_ambient_temperature_celsius)") == [31]
    assert figures("rate(joulie_facility_it_energy_joules_total[5m])") == [pytest.approx(it_watts)]
    (cooling_watts,) = figures("sum(datacenter_cooling_power_watts)")
    assert simulator.metric("joulie_sim_facility_pue") == pytest.approx(
        1 + cooling_watts / it_watts
    )
    assert figures("joulie_cooling_zone_ambient_temperature_celsius") == figures("up") == []


def test_debug_routes_and_files_tell_what_happened(cluster, nodes, tmp_path):
    environ = {"SIM_DEBUG_PERSIST_DIR": tmp_path, "SIM_PHYSICS_TICK": "50ms"}
    simulator = cluster.start("simulator", environ | {"SIM_DEBUG_EVENT_LIMIT": 2})
    bind(cluster, "short", "cpu", duration="100ms")
    bind(cluster, "server", "gpu")
    eventually(lambda: get(simulator, "/debug/events")["count"] == 1)
    for percent in (10, 20):
        control(simulator, "cpu", action="dvfs.set_throttle_pct", throttlePct=percent)
    events = get(simulator, "/debug/events")["events"]
    assert [event["payload"]["throttlePct"] for event in events] == [10, 20]
    assert get(simulator, "/state/cpu")["state"]["lastAction"] == "dvfs.set_throttle_pct"
    assert get(simulator, "/debug/nodes")["count"] == 3
    eventually(lambda: [j["pod"] for j in get(simulator, "/debug/jobs")["jobs"]] == ["server"])
    assert http_get(f"{simulator.url}/debug/timeseries").startswith("timestamp_utc,")

    assert simulator.stop() == 0
    energy = json.loads((tmp_path / "energy.json").read_text())
    assert energy["totalJoules"] == pytest.approx(sum(energy["byNodeJoules"].values()))
    assert energy["namespaces"].keys() == {"default"}
    parts = energy["namespaces"]["default"] + energy["idleJoules"] + energy["backgroundJoules"]
    assert parts == pytest.approx(energy["totalJoules"])
    *_, last = csv.DictReader((tmp_path / "timeseries.csv").read_text().splitlines())
    assert float(last["energy_cumulative_j"]) == pytest.approx(energy["totalJoules"], abs=0.1)
    assert (last["nodes_active"], last["pods_running"]) == ("3", "1")
    kinds = [
        json.loads(line)["kind"] for line in (tmp_path / "events.ndjson").read_text().splitlines()
    ]
    assert kinds == ["job_completed", "control", "control"]
