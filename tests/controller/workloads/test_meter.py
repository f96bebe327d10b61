"""Signals and the use of GPUs, read from the real Prometheus."""

import json
import logging
import math
import shutil
import time
from types import SimpleNamespace

import aiohttp
import msgspec
import pytest

from joulie.api.errors import InputError
from joulie.api.workload_policies import WorkloadPolicy
from joulie.config.settings import load
from joulie.controller.settings import Settings
from joulie.controller.workloads.meter import NO_PROMETHEUS, WorkloadMeter
from joulie.service.clock import Clock
from tests.controller.harness import dependencies, web_server
from tests.controller.workloads.pods import add_gpu_pod
from tests.support.cluster import http_get
from tests.support.waiting import eventually

UTIL, POWER = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_POWER_USAGE"
EXPORTER = {"namespace": "gpu-operator", "pod": "dcgm"}
MOST_SAMPLES = 400  # that this Prometheus loads for a query


def line(name, value, namespace=None, pod=None, age=0, **labels):
    labels |= {"namespace": namespace, "pod": pod} if pod else {}
    text = ",".join(f'{key}="{value}"' for key, value in labels.items())
    return f"{name}{{{text}}} {value}", age


def histogram(name, pod, count, total, buckets=(), namespace="a", **more):
    yield line(f"{name}_count", count, namespace, pod, **more)
    yield line(f"{name}_sum", total, namespace, pod, **more)
    for edge, within in dict(buckets).items():
        yield line(f"{name}_bucket", within, namespace, pod, le=edge, **more)


LINES = [
    *histogram("vllm:e2e_request_latency_seconds", "vllm", 10, 5, {"1.0": 9}, engine="0"),
    *histogram("vllm:e2e_request_latency_seconds", "vllm", 20, 7, {"1.0": 18}, engine="1"),
    *histogram("vllm:e2e_request_latency_seconds", "vllm", 999, 99, namespace="b"),
    *histogram("vllm:time_to_first_token_seconds", "vllm", 30, 3, {"0.25": 28, "2.5": 30}),
    *histogram("vllm:inter_token_latency_seconds", "vllm", 300, 6),
    *histogram("vllm:time_per_output_token_seconds", "vllm", 300, 6),
    *histogram("vllm:time_per_output_token_seconds", "old", 200, 4),
    *histogram("vllm_e2e_request_latency_seconds", "escaped", 11, 2),
    *histogram("sglang:e2e_request_latency_seconds", "sglang", 12, 3),
    *histogram("sglang_inter_token_latency_seconds", "gateway", 13, 4),
    line("nv_inference_request_success", 40, "a", "triton", model="m"),
    line("nv_inference_request_duration_us", 2e6, "a", "triton", model="m"),
    *histogram("rpc_ms", "own", 8, 400, {"5": 1, "50": 6, "500": 8, "60000": 8, "+Inf": 8}),
    *histogram("rpc_us", "own", 8, 4e5, {"100000": 5, "1e+06": 7, "2.5E7": 8}),
    *histogram("fast", "own", 8, 1, {"2.5e-05": 2, "0.100": 3}),
    *histogram("batch_count", "own", 3, 1),
    *histogram("twice", "own", 5, 1, job="pods"),
    *histogram("twice", "own", 6, 2, job="services"),
    *histogram("moved", "own", 5, 1, job="former", age=200),
    *histogram("moved", "own", 6, 2, job="present"),
    *histogram("stale", "own", 5, 1, age=200),
    *histogram("gone", "own", 5, 1, age=400),
    *histogram("broken", "own", 5, "NaN"),
    *histogram("broken", "own", 5, "+Inf", namespace="b"),
    *histogram("broken", "own", 5, 1, namespace="c"),
    line("steps_total", 70, "a", "own"),
    line("sum", 71, "a", "own"),
    line("inf", 72, "a", "own"),
    line("otel_steps", 73, k8s_namespace_name="a", k8s_pod_name="own", cluster="here"),
    line("otel_steps", 900, k8s_namespace_name="a", k8s_pod_name="own", cluster="there"),
    *(line("steps_total", 1, "huge", "own", user=user) for user in range(2 * MOST_SAMPLES)),
    line(UTIL, 20, "a", "plain", gpu=0),
    line(UTIL, 60, "a", "plain", gpu=1),
    line(POWER, 100, "a", "plain", gpu=0),
    line(POWER, 300, "a", "plain", gpu=1),
    line(UTIL, 30, **EXPORTER, exported_namespace="a", exported_pod="renamed"),
    line(POWER, 150, **EXPORTER, exported_namespace="a", exported_pod="renamed"),
    line(UTIL, 0, **EXPORTER, pod_namespace="a", pod_name="former"),
    line(UTIL, 2147483632, "a", "blank"),
    line(UTIL, 10, "a", "silent", age=200),
]


@pytest.fixture(scope="module")
def prometheus_url(control_plane):
    def page(_):
        lines = (f"{text} {int(1000 * (began - age))}" if age else text for text, age in LINES)
        return 200, "".join(f"{each}\n" for each in lines).encode()

    began, flags = time.time(), [f"--query.max-samples={MOST_SAMPLES}"]
    with web_server(page) as exporter:
        url = control_plane.start_prometheus({"pods": exporter}, "1s", flags)
        eventually(
            lambda: json.loads(http_get(f"{url}/api/v1/query?query=otel_steps"))["data"]["result"]
        )
        yield url
        control_plane.processes.stop("prometheus", grace=0)
    shutil.rmtree(control_plane.state / "prometheus")


class Tenants:
    """Pods and policies in a controller's state, and its meter."""

    def __init__(self, session, **environ):
        # Its clock is a day ahead of Prometheus', and it never talks to an API server.
        clock, client = Clock(now=lambda: time.time() + 86400), SimpleNamespace(now=time.time)
        self.deps = dependencies(client, clock, POLICY_TYPE="adaptive", **environ)
        self.state, self.measure = self.deps.cache.state, WorkloadMeter(session, self.deps).measure

    def add(self, key, signal=None, **details):
        """A pod, and with a signal a policy of the same name that selects it."""
        namespace, name = key.split("/")
        add_gpu_pod(self.state, key, **details)
        if signal:
            spec = {"selector": {"matchLabels": {"app": name}}, "signal": signal}
            policy = {"metadata": {"namespace": namespace, "name": name}, "spec": spec}
            self.state.set_workload_policy(key, msgspec.convert(policy, WorkloadPolicy))

    def queries(self):
        (family,) = self.deps.metrics.workloads.queries.collect()
        counted = (each for each in family.samples if each.name.endswith("_total") and each.value)
        return {tuple(each.labels.values()): each.value for each in counted}


@pytest.fixture
async def tenants(prometheus_url):
    async with aiohttp.ClientSession() as session:
        yield lambda **environ: Tenants(session, **{"PROMETHEUS_ADDRESS": prometheus_url} | environ)


def within(threshold):
    return {"objective": {"threshold": threshold, "percentile": 95}}


MS, US = (
    {"latency": "rpc_ms", "unit": "milliseconds"},
    {"latency": "rpc_us", "unit": "microseconds"},
)
NONE = math.nan


@pytest.mark.parametrize(
    ("pod", "signal", "expected"),
    [
        ("vllm", {"preset": "vllm"}, (30, 12, NONE)),
        ("vllm", {"preset": "vllm"} | within("1s"), (30, 12, 27)),
        ("vllm", {"preset": "vllm", "presetLatency": "firstToken"} | within("250ms"), (30, 3, 28)),
        ("vllm", {"preset": "vllm", "presetLatency": "interToken"}, (300, 6, NONE)),
        ("old", {"preset": "vllm", "presetLatency": "interToken"}, (200, 4, NONE)),
        ("escaped", {"preset": "vllm"}, (11, 2, NONE)),
        ("sglang", {"preset": "sglang"}, (12, 3, NONE)),
        ("gateway", {"preset": "sglang", "presetLatency": "interToken"}, (13, 4, NONE)),
        ("triton", {"preset": "triton"}, (40, 2, NONE)),
        ("own", MS | within("0.05s"), (8, 0.4, 6)),
        ("own", MS | within("1m"), (8, 0.4, 8)),
        ("own", MS | within("51ms"), (8, 0.4, NONE)),
        ("own", MS | {"latency": "rpc_ms_bucket"}, (8, 0.4, NONE)),
        ("own", MS | {"latency": "rpc_ms_sum"}, (8, 0.4, NONE)),
        ("own", US | within("1s"), (8, 0.4, 7)),
        ("own", US | within("25s"), (8, 0.4, 8)),
        ("own", {"latency": "fast"} | within("0.025ms"), (8, 1, 2)),
        ("own", {"latency": "fast"} | within("100ms"), (8, 1, 3)),
        ("own", {"latency": "batch_count"}, (3, 1, NONE)),
        ("own", {"latency": "twice"}, (5, 1, NONE)),
        ("own", {"latency": "moved"}, (6, 2, NONE)),
        ("own", {"progress": "steps_total"}, (70, NONE, NONE)),
        ("own", {"progress": "steps"}, (70, NONE, NONE)),
        ("own", {"progress": "sum"}, (71, NONE, NONE)),
        ("own", {"progress": "inf"}, (72, NONE, NONE)),
    ],
)
async def test_each_spelling_gives_the_pods_counters_once_and_in_seconds(
    tenants, pod, signal, expected
):
    own, key = tenants(ADAPTIVE_SIGNAL_WINDOW="3m"), f"a/{pod}"
    own.add(key, signal)
    reading = await own.measure()
    assert reading.problems == {}
    assert reading.signals[key].keys() == {key}
    assert reading.signals[key][key][2:] == pytest.approx(expected, nan_ok=True)


async def test_namespaces_share_a_query_but_not_their_values(tenants):
    own = tenants(ADAPTIVE_GPU_USAGE="false")
    for namespace in "abc":
        own.add(f"{namespace}/vllm", {"preset": "vllm"} | within(f"{'abc'.index(namespace) + 1}s"))
    reading = await own.measure()
    work = {
        key: {pod: s.work for pod, s in found.items()} for key, found in reading.signals.items()
    }
    assert work == {"a/vllm": {"a/vllm": 30}, "b/vllm": {"b/vllm": 999}, "c/vllm": {}}
    assert reading.problems.keys() == {"c/vllm"}
    assert "vllm:e2e_request_latency_seconds_count" in reading.problems["c/vllm"]
    assert own.queries() == {("signals", "success"): 1}


async def test_age_is_by_prometheus_clock_and_what_is_not_a_number_is_absent(tenants):
    own = tenants()
    own.add("a/own", {"latency": "stale"})
    sample = (await own.measure()).signals["a/own"]["a/own"]
    assert 200 <= sample.age < 400
    assert sample.scraped_at <= time.time() - 200

    own.add("a/own", {"latency": "gone"})
    assert (await own.measure()).signals == {"a/own": {}}

    for namespace in "abc":
        own.add(f"{namespace}/own", {"latency": "broken"})
    assert (await own.measure()).problems.keys() == {"a/own", "b/own"}


async def test_a_metric_that_is_too_large_costs_only_its_own_namespace(tenants):
    own = tenants(ADAPTIVE_GPU_USAGE="false")
    for namespace in ("a", "huge", "z"):
        own.add(f"{namespace}/own", {"progress": "steps_total"})
    # The group and then each of its three; after that, the two others together.
    for successes, failures in ((2, 2), (3, 3)):
        reading = await own.measure()
        assert reading.signals["a/own"]["a/own"].work == 70
        assert "too many series" in reading.problems["huge/own"]
        assert own.queries() == {
            ("signals", "success"): successes,
            ("signals", "too_expensive"): failures,
        }


async def test_the_holder_of_a_gpu_is_found_under_each_spelling(tenants):
    own = tenants()
    for name in ("plain", "renamed", "former", "blank", "silent"):
        own.add(f"a/{name}")
    own.add("gpu-operator/dcgm")
    own.add("b/plain")
    gpus = (await own.measure()).gpus
    assert gpus.keys() == {"a/plain", "a/renamed", "a/former"}
    assert (gpus["a/plain"], gpus["a/renamed"]) == ((0.6, 200), (0.3, 150))
    assert gpus["a/former"] == pytest.approx((0, math.nan), nan_ok=True)
    assert own.queries() == {("gpu_usage", "success"): 1}


async def test_other_labels_can_name_the_pod_and_the_cluster(tenants):
    own = tenants(
        SIGNAL_NAMESPACE_LABEL="k8s_namespace_name",
        SIGNAL_POD_LABEL="k8s_pod_name",
        SIGNAL_CLUSTER_LABELS="cluster=here",
    )
    own.add("a/own", {"progress": "otel_steps"})
    assert (await own.measure()).signals["a/own"]["a/own"].work == 73
    for name in ("SIGNAL_POD_LABEL", "SIGNAL_CLUSTER_LABELS"):
        with pytest.raises(InputError, match=name):
            load(Settings, {name: "pod) or (up"})


@pytest.mark.parametrize(
    ("environ", "details", "asked"),
    [
        ({}, {}, {"signals", "gpu_usage"}),
        ({}, {"gpus": 0}, set()),
        ({}, {"performance": True}, set()),
        ({"ADAPTIVE_CAPS": "false"}, {}, set()),
        ({"ADAPTIVE_SIGNALS": "false"}, {}, {"gpu_usage"}),
        ({"ADAPTIVE_SIGNALS": "false"}, {"restartPolicy": "Never"}, set()),
        ({"PERFORMANCE_NAMESPACES": "b"}, {}, {"gpu_usage"}),
    ],
)
async def test_nothing_is_asked_that_the_plan_cannot_use(tenants, environ, details, asked):
    own = tenants(**environ)
    own.add("a/vllm", {"preset": "vllm"}, **details)
    await own.measure()
    assert {name for name, _ in own.queries()} == asked


async def test_a_failure_is_a_problem_of_each_policy_and_is_logged_once(
    tenants, prometheus_url, caplog
):
    caplog.set_level(logging.INFO)
    for address, problem, logged in (
        ("", NO_PROMETHEUS, "PROMETHEUS_ADDRESS"),
        (f"{prometheus_url}/elsewhere", "HTTP 404", "input signals gave error"),
    ):
        own = tenants(PROMETHEUS_ADDRESS=address)
        own.add("a/vllm", {"preset": "vllm"})
        first, second = await own.measure(), await own.measure()
        assert first is not second
        assert (second.signals, second.gpus) == ({}, {})
        assert problem in second.problems["a/vllm"]
        assert caplog.text.count(logged) == 1
