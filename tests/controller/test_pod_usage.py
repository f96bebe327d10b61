"""What the pods use, read from the real Prometheus."""

import json
import shutil
import time
from types import SimpleNamespace

import aiohttp
import msgspec
import pytest

from joulie.api.hosts import Host
from joulie.api.labels import MANAGED
from joulie.controller.pod_usage import usage_meter
from joulie.service.clock import Clock
from tests.controller.harness import dependencies, exposition, web_server
from tests.controller.workloads.pods import add_gpu_pod
from tests.support.cluster import http_get
from tests.support.waiting import eventually

MOST_SAMPLES = 2000  # that this Prometheus loads for a query


def series(name, pod, namespace="a", cluster="here", **labels):
    labels |= {"namespace": namespace, "pod": pod, "cluster": cluster}
    return name + "{" + ",".join(f'{key}="{value}"' for key, value in labels.items()) + "}"


def cpu(pod, container="app", **labels):
    return series("container_cpu_usage_seconds_total", pod, container=container, **labels)


def card(pod, gpu, **labels):
    return series("DCGM_FI_DEV_POWER_USAGE", pod, gpu=gpu, **labels)


CORES = {
    cpu("web"): 2,
    cpu("web", "sidecar"): 0.5,
    cpu("web", ""): 2.5,
    cpu("web", "POD"): 9,
    cpu("web", cluster="there"): 40,
    cpu("twice", id="1", job="kubelet"): 3,
    cpu("twice", id="1", job="former-release"): 3,
    cpu("twice", job="resource"): 3,
    cpu("restarted", id="1"): 1,
    cpu("restarted", id="2"): 0.25,
    cpu("quiet"): 0,
    cpu("web", namespace="unmanaged"): 7,
}
WATTS = {
    card("web", 0): 100,
    card("web", 1): 300,
    card("web", 0, cluster="there"): 700,
    card("dcgm", 0, namespace="gpu", exported_namespace="a", exported_pod="twice"): 150,
    card("quiet", 0): 140737488355328,
}


@pytest.fixture(scope="module")
def prometheus_url(control_plane):
    many = "".join(f"{card('web', gpu, namespace='huge')} 1\n" for gpu in range(MOST_SAMPLES))
    page = exposition(WATTS, CORES) + many.encode()
    with web_server(lambda _: (200, page)) as exporter:
        flags = [f"--query.max-samples={MOST_SAMPLES}"]
        url = control_plane.start_prometheus({"pods": exporter}, "1s", flags)
        eventually(lambda: json.loads(http_get(f"{url}/api/v1/query?query=up"))["data"]["result"])
        yield url
        control_plane.processes.stop("prometheus", grace=0)
    shutil.rmtree(control_plane.state / "prometheus")


async def read(*pods, **environ):
    """A reading with these GPU pods on a managed node, and the outcome of each input."""
    environ |= {"PROMETHEUS_RATE_WINDOW": "30s", "SIGNAL_CLUSTER_LABELS": "cluster=here"}
    deps = dependencies(SimpleNamespace(now=time.time), Clock(), **environ)
    node = {"metadata": {"name": "n", "labels": {MANAGED: "true"}}}
    deps.cache.state.set_node("n", msgspec.convert(node, Host))
    add_gpu_pod(deps.cache.state, "unmanaged/web", nodeName="other")
    for key in pods:
        add_gpu_pod(deps.cache.state, key)
    async with aiohttp.ClientSession() as session:
        meter = usage_meter(session, deps)
        usage = meter and await meter.measure()
    counted = [each.labels for each in deps.metrics.queries.collect()[0].samples]
    return usage, {labels["input"]: labels["result"] for labels in counted}


async def test_each_container_and_card_counts_once(prometheus_url):
    usage, results = await read("a/web", PROMETHEUS_ADDRESS=prometheus_url)
    assert usage.cores == pytest.approx(
        {"a/web": 2.5, "a/twice": 3, "a/restarted": 1.25, "a/quiet": 0}
    )
    assert usage.card_watts == {"a/web": 200, "a/twice": 150}
    assert (usage.window_s, usage.taken_at) == (30, pytest.approx(time.time(), abs=60))
    assert results == {"pod_cpu": "success", "pod_gpu_power": "success"}


async def test_a_namespace_that_is_too_large_costs_no_other_its_reading(prometheus_url, caplog):
    usage, results = await read("a/web", "huge/web", PROMETHEUS_ADDRESS=prometheus_url)
    assert usage.card_watts == {"a/web": 200, "a/twice": 150}
    assert results == {"pod_cpu": "success", "pod_gpu_power": "partial"}
    assert "input pod_gpu_power gave partial: huge: HTTP 422" in caplog.text


async def test_what_is_not_read_is_absent(prometheus_url, caplog):
    usage, results = await read("new/web", PROMETHEUS_ADDRESS=prometheus_url)
    assert (usage.cores, usage.card_watts, set(results.values())) == ({}, {}, {"no_data"})
    assert "scrape the kubelets' cAdvisor" in caplog.text
    usage, results = await read("a/web", PROMETHEUS_ADDRESS=f"{prometheus_url}/elsewhere")
    assert (usage.cores, usage.card_watts, set(results.values())) == ({}, {}, {"error"})


async def test_nothing_is_read_without_prometheus_or_accounts(prometheus_url):
    assert await read("a/web") == (None, {})
    off = {"PROMETHEUS_ADDRESS": prometheus_url, "ENERGY_ACCOUNTS": "false"}
    assert await read("a/web", **off) == (None, {})
