"""`waste` against a real Prometheus that has a day of cAdvisor's and dcgm-exporter's series."""

import time

import numpy as np
import pytest

from joulie.api.errors import JoulieError
from joulie.api.units import GIB
from joulie.config.settings import load
from joulie.plugin import usage
from joulie.sim.sandbox.control_plane import ControlPlane
from joulie.sim.sandbox.processes import LOOPBACK, free_port
from joulie.sim.sandbox.roles import rule
from joulie.telemetry.prometheus import PrometheusSettings
from tests.plugin.rig import twin_status
from tests.plugin.test_commands import words
from tests.plugin.workloads import add_replica
from tests.support.cluster import Cluster
from tests.support.history import FLAGS, Past

NOW = int(time.time())
START = NOW - 25 * 3600
LARGE = {"cpu": "8", "memory": "16Gi"}
UTIL, ENGINE = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
HERE = ("--prometheus-label", "cluster=here")


def burst(usual, high, minutes):
    begins = NOW - 12 * 3600
    return lambda times: np.where((times > begins) & (times <= begins + 60 * minutes), high, usual)


def write_use(past, pod, cores, gib, start=START):
    """Two containers share the use, and the pod's own cgroup repeats it."""
    for container, share in (("app", 0.75), ("proxy", 0.25), ("", 1)):
        tags = {"namespace": "default", "pod": pod, "container": container, "id": container}

        def part(value, unit=1, share=share):
            return lambda times: share * unit * (value(times) if callable(value) else value)

        past.cpu(tags, part(cores), start)
        past.series("container_memory_working_set_bytes", tags, part(gib, GIB), start)


def populate_services(cluster, past):
    for name, cores, gib, start in (
        ("web-1", 0.5, 2, START),
        ("web-2", burst(1, 8, 4), 1, START),  # too short to count
        ("daily-1", burst(0.1, 7, 60), burst(1, 12, 2), START),
        ("roomy-1", 6, 1, START),
        ("young-1", 0.1, 1, NOW - 3 * 3600),
        ("grown-1", 0.1, 1, START),
        ("grown-2", 7, 12, NOW - 3600),
    ):
        add_replica(cluster, name, "cpu", requests=LARGE)
        write_use(past, name, cores, gib, start)
    add_replica(cluster, "web-3", "cpu", requests=LARGE)  # it has no series
    add_replica(cluster, "tiny-1", "unmanaged", requests=LARGE)
    write_use(past, "tiny-1", 0, 0)


def populate_gpus(cluster, past):
    def holder(name, count=1, resource="nvidia.com/gpu"):
        add_replica(cluster, name, "gpu", "", requests={resource: str(count)})
        return {"namespace": "default", "pod": name}

    def renamed(name, exporter):
        held = {"exported_namespace": "default", "exported_pod": name}
        return held | {"namespace": "monitoring", "pod": exporter}

    half = holder("half", 4)
    for card, busy in enumerate((0, 0, 90)):  # the fourth is not reported
        past.series(UTIL, half | {"UUID": f"h{card}"}, busy, START)
    holder("renamed")
    past.series(UTIL, renamed("renamed", "dcgm-a"), 0, START, NOW - 12 * 3600)
    past.series(UTIL, renamed("renamed", "dcgm-b"), 0, NOW - 12 * 3600)
    holder("old")
    past.series(UTIL, {"pod_namespace": "default", "pod_name": "old", "pod": "dcgm-a"}, 0, START)
    slice_ = holder("slice", 1, "nvidia.com/mig-3g.40gb") | {"GPU_I_PROFILE": "3g.40gb"}
    past.series(ENGINE, slice_, 0.001, START)
    past.series(UTIL, holder("rare"), burst(0, 80, 2), START)
    past.series(UTIL, holder("broken"), np.nan, START)
    past.series(UTIL, holder("namesake") | {"namespace": "other"}, 0, START)
    claims = [{"name": "gpu", "resourceClaimName": "gpu"}]
    add_replica(cluster, "claims", "gpu", "", requests={"cpu": "0"}, resourceClaims=claims)
    past.series(UTIL, {"namespace": "default", "pod": "claims"}, 0, START)


@pytest.fixture(scope="module")
def fleet(control_plane):
    cluster = Cluster(control_plane)
    cluster.url = control_plane.start_prometheus({}, flags=FLAGS)
    cluster.add_node("cpu")
    cluster.add_node("gpu", resources={"nvidia.com/gpu": "16"})
    for name in ("cpu", "gpu"):
        cluster.add_twin(name, status=twin_status("eco", 100))
    past = Past(cluster.url, NOW, scrape_s=60)
    past.scrapers = [{"cluster": "here", "replica": name} for name in "ab"]
    populate_services(cluster, past)
    populate_gpus(cluster, past)
    past.scrapers = [{"cluster": "there"}]
    write_use(past, "web-1", 8, 16)
    past.flush()
    yield cluster
    cluster.reset()


def test_only_what_was_seen_to_be_unused_is_listed(plugin, fleet):
    idle_w = {node["name"]: node["idleW"] for node in plugin.json("awake")["nodes"]}
    document = plugin.json("waste", "--prometheus", fleet.url, *HERE)
    found = {row["name"]: row for row in document["workloads"]}
    assert found.pop("web") == {
        "namespace": "default",
        "kind": "Deployment",
        "name": "web",
        "pods": 2,
        "atStakeW": pytest.approx(idle_w["cpu"] * 2 * (8 - 1) / 64, abs=0.1),
        "cpu": {"requested": 8, "used": 1},
        "memoryGiB": {"requested": 16, "used": 2},
    }
    # Its cores reserve more of the node than its memory does.
    roomy = found.pop("roomy")
    assert (roomy["atStakeW"], "cpu" in roomy, roomy["memoryGiB"]["used"]) == (0, False, 1)
    idle = {name: row["idleGpus"] for name, row in found.items()}
    assert idle == {"half": 2, "renamed": 1, "old": 1, "claims": 1, "slice": 0.429}
    assert found["half"]["atStakeW"] == pytest.approx(idle_w["gpu"] * 2 / 16, abs=0.1)
    stakes = [row["atStakeW"] for row in document["workloads"]]
    assert stakes == sorted(stakes, reverse=True)
    assert document["summary"] == {
        "windowSeconds": 86400,
        "pods": 16,
        "atStakeW": pytest.approx(sum(stakes)),
        "cpu": {"judged": 5, "tooFew": 2, "none": 1},
        "memory": {"judged": 5, "tooFew": 2, "none": 1},
        "gpu": {"judged": 6, "tooFew": 0, "none": 2},
    }


def test_the_page_and_a_shorter_window(plugin, fleet):
    page = plugin.text(
        "waste", "--prometheus", f"{fleet.url}/graph", *HERE, "--since=2h", COLUMNS=80
    )
    assert max(map(len, page.splitlines())) <= 80
    text = words(page)
    assert "in the last 2 h, with an estimated" in text
    assert "young 1 0.1 of 8 1 of 16 -" in text
    assert "CPU: of 8 pods, 1 had no readings and 1 had readings for under 80% of the time." in text


def test_without_readings_nothing_is_called_idle(plugin, fleet):
    text = words(plugin.text("waste", "--prometheus", fleet.url, "--prometheus-label=cluster=no"))
    assert text.startswith("No pod has enough readings in the last 24 h, so nothing is known")
    assert "GPU: of 7 pods, 7 had no readings. Scrape dcgm-exporter" in text


def test_without_the_right_to_nodes_the_watts_are_unknown(plugin, fleet):
    rules = [rule("joulie.io", "nodetwins", "list"), rule("", "pods", "list")]
    kubeconfig = fleet.plane.add_account("owner", rules)
    flags = ("-n", "default", "--prometheus", fleet.url, *HERE)
    document = plugin.json("waste", *flags, KUBECONFIG=kubeconfig)
    assert {row["atStakeW"] for row in (document["summary"], *document["workloads"])} == {None}
    assert [row["name"] for row in document["workloads"]][-2:] == ["web", "roomy"]


def test_each_refusal_says_what_is_needed(plugin, fleet):
    assert "--prometheus URL" in plugin.refusal("waste", code=2, PROMETHEUS_ADDRESS=fleet.url)
    assert "for waste and energy" in plugin.refusal("awake", "--since", "1h", code=2)
    assert "10m to 31d" in plugin.refusal("waste", "--prometheus", fleet.url, "--since=32d", code=2)
    line = plugin.refusal("waste", "--prometheus", f"http://me:hunter2@{LOOPBACK}:{free_port()}")
    assert "check the URL" in line
    assert "hunter2" not in line


async def test_groups_that_prometheus_refuses_are_halved(binaries, tmp_path):
    plane = ControlPlane(tmp_path, binaries)
    try:
        url = plane.start_prometheus({}, flags=(*FLAGS, "--query.max-samples=2000"))
        past, pods = Past(url, NOW, scrape_s=60), [("default", f"p.{n}") for n in range(200)]
        for namespace, pod in pods:
            past.cpu({"namespace": namespace, "pod": pod, "container": "app"}, 2, START)
        past.flush()

        async def read(hours):
            source = usage.UsageSource(url, load(PrometheusSettings, {}), {}, hours * 3600)
            return await usage.read_usage(source, pods, [], NOW)

        assert (await read(1)).cores == dict.fromkeys(pods, (pytest.approx(2), True, ""))
        with pytest.raises(JoulieError, match="a shorter --since"):
            await read(24)
    finally:
        plane.processes.stop_all(grace=0)
