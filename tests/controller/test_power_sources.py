"""Every preset's PromQL, on the real Prometheus."""

import json
import shutil
import ssl

import aiohttp
import pytest
import trustme
from prometheus_client import CollectorRegistry

from joulie.api.errors import InputError
from joulie.config.settings import load
from joulie.controller.facility import FacilityMeter
from joulie.controller.metrics import InputLog, Metrics
from joulie.controller.power_sources import choose_source
from joulie.controller.settings import Settings
from joulie.telemetry.prometheus import Prometheus, PrometheusSettings
from joulie.telemetry.promql import Query
from tests.controller.harness import exposition, web_server
from tests.support.cluster import http_get
from tests.support.waiting import eventually

A = 'k8s_node_name="a",job="j",instance="1"'
A_AGAIN = 'k8s_node_name="a",job="j",instance="2"'  # a second producer on the same node
B = 'job="j",instance="3"'  # its node is named only in target_info
CPU, GPU = 'hw_type="cpu",hw_id="0"', 'hw_type="gpu",hw_id="0"'

COUNTERS = {
    f"hw_energy_joules_total{{{A},{CPU}}}": 100,
    f"hw_energy_joules_total{{{A_AGAIN},{CPU}}}": 100,
    f'hw_energy_joules_total{{{A},hw_type="memory",hw_id="0"}}': 30,
    f"hw_energy_joules_total{{{B},{CPU}}}": 70,
    f"hw_host_energy_joules_total{{{A}}}": 500,
    f"hw_energy{{{A},{CPU}}}": 111,
    'kepler_node_cpu_active_joules_total{node_name="a",zone="package"}': 80,
    'kepler_node_cpu_idle_joules_total{node_name="a",zone="package"}': 20,
    'kepler_node_cpu_active_joules_total{node_name="a",zone="core"}': 60,
    'kepler_node_cpu_active_joules_total{node_name="b",zone="package-0-die-1"}': 40,
    'kepler_node_gpu_joules_total{node_name="a",exported_instance="a",mode="idle"}': 300,
    'kepler_node_package_joules_total{node_name="a",exported_instance="a",mode="idle"}': 15,
    'kepler_node_package_joules_total{node_name="a",exported_instance="a",mode="dynamic"}': 35,
    'kepler_node_platform_joules_total{exported_instance="a",mode="idle"}': 200,
    'kepler_node_platform_joules_total{exported_instance="a",mode="dynamic"}': 250,
    "joulie_facility_it_energy_joules_total": 9000,
    'joulie_rack_energy_joules_total{joulie_rack_name="r1"}': 4000,
}
GAUGES = {
    f"target_info{{{A}}}": 1,
    f'target_info{{{B},k8s_node_name="b"}}': 1,
    f"hw_power_watts{{{A},{CPU}}}": 999,  # the counter wins
    f"hw_power_watts{{{A},{GPU}}}": 250,
    f"hw_host_power_watts{{{B}}}": 180,
    f"hw_power{{{A},{GPU}}}": 222,
    'pdu_watts{host="a",outlet="1"}': 120,
    'pdu_watts{host="a",outlet="2"}': 130,
    'pdu_watts{host="b",outlet="3"}': float("nan"),
    'pdu_watts{host="off",outlet="4"}': 0,
    "joulie_facility_ambient_temperature_celsius": 0,
    "joulie_facility_it_power_watts": 1,
    'joulie_rack_power_watts{joulie_rack_name="r1"}': 1,
    'joulie_rack_power_watts{joulie_rack_name="r2"}': 5000,
    'joulie_cooling_zone_ambient_temperature_celsius{joulie_cooling_zone_name="z",at="1"}': 20,
    'joulie_cooling_zone_ambient_temperature_celsius{joulie_cooling_zone_name="z",at="2"}': 24,
    f"hw_host_ambient_temperature_celsius{{{A}}}": 21,
    f"hw_host_ambient_temperature_celsius{{{B}}}": 27,
    "datacenter_ambient_temperature_celsius": 12,
    "datacenter_total_it_power_watts": 7000,
}


@pytest.fixture(scope="module")
def prometheus_url(control_plane):
    page = exposition(GAUGES, COUNTERS)
    with web_server(lambda _: (200, page)) as exporter:
        url = control_plane.start_prometheus({"fleet": exporter}, "1s")
        eventually(
            lambda: json.loads(http_get(f"{url}/api/v1/query?query=pdu_watts"))["data"]["result"]
        )
        yield url
        control_plane.processes.stop("prometheus", grace=0)
    shutil.rmtree(control_plane.state / "prometheus")


@pytest.fixture
async def session():
    async with aiohttp.ClientSession() as session:
        yield session


@pytest.fixture
def configure(prometheus_url):
    base = {
        "NODE_POWER_SOURCE": "prometheus",
        "PROMETHEUS_ADDRESS": prometheus_url,
        "PROMETHEUS_RATE_WINDOW": "20s",
    }
    return lambda **environ: load(Settings, base | environ)


def source_of(session, settings):
    inputs = InputLog(Metrics(CollectorRegistry()))
    return choose_source(session, settings.node_power, settings.prometheus, inputs)


@pytest.mark.parametrize(
    ("environ", "watts"),
    [
        ({}, {"a": 350, "b": 70}),
        ({"PROMETHEUS_RESOURCE_ATTRIBUTES": "labels"}, {"a": 350}),
        ({"PROMETHEUS_RESOURCE_ATTRIBUTES": "target_info"}, {"a": 350, "b": 70}),
        ({"NODE_POWER_SCOPE": "host"}, {"a": 500, "b": 180}),
        ({"NODE_POWER_SCOPE": "host", "PROMETHEUS_RESOURCE_ATTRIBUTES": "labels"}, {"a": 500}),
        ({"PROMETHEUS_NAME_TRANSLATION": "underscoreescapingwithoutsuffixes"}, {"a": 333}),
        ({"NODE_POWER_PRESET": "kepler"}, {"a": 400, "b": 40}),
        ({"NODE_POWER_PRESET": "kepler-legacy"}, {"a": 350}),
        ({"NODE_POWER_PRESET": "kepler-legacy", "NODE_POWER_SCOPE": "host"}, {"a": 450}),
        (
            {"NODE_POWER_PROMETHEUS_QUERY": "pdu_watts # outlets", "NODE_POWER_NODE_LABEL": "host"},
            {"a": 250},
        ),
        ({"OPERATOR_NODE_POWER_PROMETHEUS_QUERY": 'pdu_watts{host="{node}"}'}, {"a": 250}),
        ({"NODE_POWER_PROMETHEUS_QUERY": "pdu_watts{"}, {}),
    ],
)
async def test_node_power(session, configure, environ, watts):
    source = source_of(session, configure(**environ))
    assert await source.read(dict.fromkeys(["a", "b", "off"], 0)) == pytest.approx(watts)


@pytest.mark.parametrize(
    ("gpus", "watts"),
    [
        ({"a": 1, "b": 0}, {"a": 350, "b": 70}),
        ({"a": 2, "b": 0}, {"b": 70}),
        ({"b": 8}, {"a": 350}),
    ],
)
async def test_a_sum_that_lacks_a_gpu_is_unknown(session, configure, gpus, watts):
    assert await source_of(session, configure()).read(gpus) == pytest.approx(watts)


async def test_the_form_that_works_is_the_only_query_of_the_next_pass(
    session, configure, prometheus_url
):
    source = source_of(session, configure())
    await source.read(dict.fromkeys(["a", "b"], 0))
    asked = []

    async def note(_, __, request):
        asked.append(request.url.query["query"])

    tracing = aiohttp.TraceConfig()
    tracing.on_request_start.append(note)
    tracing.freeze()
    session.trace_configs.append(tracing)
    assert await source.read(dict.fromkeys(["a", "b"], 0)) == pytest.approx({"a": 350, "b": 70})
    assert ["target_info" in query for query in asked] == [True]


NAN = float("nan")


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({}, (0, 9000, {"z": 22}, {"r1": 4000, "r2": 5000}, {"a": 21, "b": 27})),
        ({"FACILITY_PRESET": "legacy"}, (12, 7000, {}, {}, {})),
        (
            {
                "FACILITY_PRESET": "custom",
                "FACILITY_IT_POWER_METRIC": "datacenter_total_it_power_watts",
                "FACILITY_RACK_POWER_QUERY": "joulie_rack_power_watts",
            },
            (NAN, 7000, {}, {"r1": 1, "r2": 5000}, {}),
        ),
        ({"FACILITY_PRESET": "custom", "FACILITY_IT_POWER_QUERY": "-5"}, (NAN, NAN, {}, {}, {})),
    ],
)
async def test_facility(session, configure, environ, expected):
    settings = configure(**environ)
    metrics = Metrics(CollectorRegistry())
    facility = await FacilityMeter(
        session, settings.facility, settings.prometheus, metrics
    ).measure()
    read = facility.outdoor_c, facility.it_w, facility.zone_c, facility.rack_w, facility.inlet_c
    assert list(read) == [pytest.approx(figure, nan_ok=True) for figure in expected]


@pytest.mark.parametrize(
    ("query", "result", "values", "remark"),
    [
        (Query("1 + 1"), "success", {"": 2}, ""),
        (Query("vector(1) / 0"), "no_data", {}, ""),
        (Query("no_such_metric"), "no_data", {}, ""),
        (Query("pdu_watts", "outlet"), "partial", {"1": 120, "2": 130, "4": 0}, ""),
        (Query("pdu_watts", "rack"), "no_data", {}, "no label rack"),
        (Query("pdu_watts", "host"), "error", {}, "same host"),
        (Query("pdu_watts"), "error", {}, "several series"),
        (Query("pdu_watts[1m]"), "error", {}, "matrix"),
        (Query("sum("), "error", {}, "parse error"),
    ],
)
async def test_answers(session, prometheus_url, query, result, values, remark):
    answer = await Prometheus(session, prometheus_url, PrometheusSettings()).query(query)
    assert (answer.result, answer.values) == (result, values)
    assert remark in answer.remark


async def test_a_login_page_is_an_error(session):
    with web_server(lambda _: (200, b"<html>Sign in")) as address:
        answer = await Prometheus(session, f"http://{address}", PrometheusSettings()).query(
            Query("1")
        )
    assert answer.result == "error"


async def test_a_private_ca_a_rotated_token_and_warnings(session, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    token = tmp_path / "token"
    token.write_text("expired\n")
    body = b'{"data": {"resultType": "scalar", "result": [1, "7"]}, "warnings": ["PromQL info: x"]}'

    def proxy(request):
        return (200, body) if request.headers["Authorization"] == "Bearer good" else (401, b"")

    with web_server(proxy, tls) as address:
        url, query = f"https://{address}", Query("7")
        untrusting = Prometheus(session, url, PrometheusSettings(token_file=token))
        assert "certificate" in (await untrusting.query(query)).remark

        settings = PrometheusSettings(token_file=token, ca_file=tmp_path / "ca.pem")
        prometheus = Prometheus(session, url, settings)
        assert "401" in (await prometheus.query(query)).remark
        token.write_bytes(b"\xef\xbb\xbfgood\r\n")
        answer = await prometheus.query(query)
        assert (answer.values, answer.remark) == ({"": 7}, "PromQL info: x")
        token.unlink()
        assert "PROMETHEUS_BEARER_TOKEN_FILE" in (await prometheus.query(query)).remark

    with pytest.raises(InputError, match="PROMETHEUS_CA_FILE"):
        Prometheus(session, url, PrometheusSettings(ca_file=token))


@pytest.mark.parametrize(
    ("source", "name"), [("http", "http-no-endpoint"), ("prometheus", "prometheus-no-data")]
)
async def test_a_source_without_an_address_says_so(session, source, name):
    nothing = source_of(session, load(Settings, {"NODE_POWER_SOURCE": source}))
    assert (await nothing.read(dict.fromkeys(["a"], 0)), nothing.names.failed) == ({}, name)
