"""Servers that speak Prometheus' API for many tenants, or from many stores."""

import json

import aiohttp
import pytest
from prometheus_client import CollectorRegistry

from joulie.config.settings import load
from joulie.controller.facility import FacilityMeter
from joulie.controller.metrics import InputLog, Metrics
from joulie.controller.power_sources import choose_source
from joulie.controller.settings import Settings
from tests.controller.harness import web_server

SERIES = {"metric": {"k8s_node_name": "a"}, "value": [1, "120"]}
STORE_DOWN = {"warnings": ["receive series from store-1: connection refused"]}
NOT_A_COUNTER = {"warnings": ['PromQL info: metric might not be a counter: "hw_energy"']}


@pytest.mark.parametrize("query", ["watts", 'watts{node="{node}"}'])
@pytest.mark.parametrize(
    ("marks", "environ", "result", "known"),
    [
        ({}, {}, "success", True),
        ({}, {"PROMETHEUS_HEADERS": ""}, "error", False),
        (NOT_A_COUNTER, {}, "success", True),
        (STORE_DOWN, {}, "partial", False),
        ({"isPartial": True}, {}, "partial", False),
        (STORE_DOWN, {"PROMETHEUS_USE_PARTIAL_ANSWERS": "true"}, "partial", True),
    ],
)
async def test_the_tenant_is_named_and_a_partial_answer_is_unknown(
    query, marks, environ, result, known
):
    body = json.dumps({"data": {"resultType": "vector", "result": [SERIES]}} | marks).encode()

    def answer(request):
        return (200, body) if request.headers["X-Scope-OrgID"] == "a|b" else (401, b"no org id")

    registry = CollectorRegistry()
    metrics = Metrics(registry)
    with web_server(answer) as address:
        base = {
            "PROMETHEUS_ADDRESS": f"http://{address}",
            "PROMETHEUS_HEADERS": "X-Scope-OrgID=a|b",
            "NODE_POWER_SOURCE": "prometheus",
            "NODE_POWER_PROMETHEUS_QUERY": query,
            "FACILITY_PRESET": "custom",
            "FACILITY_IT_POWER_QUERY": "watts",
        }
        settings = load(Settings, base | environ)
        async with aiohttp.ClientSession() as session:
            server = settings.prometheus
            source = choose_source(session, settings.node_power, server, InputLog(metrics))
            watts = await source.read({"a": 0})
            facility = await FacilityMeter(session, settings.facility, server, metrics).measure()
    assert (watts, facility.it_w == 120) == ({"a": 120} if known else {}, known)
    for name in ("node_power", "it_power"):
        labels = {"input": name, "result": result}
        assert registry.get_sample_value("joulie_twin_input_queries_total", labels) == 1
