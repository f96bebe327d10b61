"""The OTLP push and its retry rules, against a receiver on loopback."""

import asyncio
from email.utils import formatdate

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from google.protobuf.json_format import Parse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from joulie.api.errors import InputError
from joulie.config.settings import load
from joulie.telemetry import otlp
from joulie.telemetry.push import Pusher
from joulie.telemetry.push_settings import PushSettings

NODE = otlp.resource_metrics({}, [otlp.gauge("hw.power", "W", [otlp.point(5, {}, 1)])])
BASE = "OTEL_EXPORTER_OTLP_ENDPOINT"


class Finished(Exception):
    pass


async def one_round(answers, environ=None, nodes=1):
    """Gives the results, the pauses between retries, and the requests received."""
    answers, results, pauses, received = list(answers), [], [], []

    async def receive(request):
        received.append((request, Parse(await request.read(), ExportMetricsServiceRequest())))
        answer = answers.pop(0) if answers else web.Response()
        return await asyncio.Future() if answer is None else answer

    async def sleep(seconds):
        if seconds == 60 and 60 in pauses:
            raise Finished
        pauses.append(seconds)

    app = web.Application()
    app.router.add_post("/otlp/v1/metrics", receive)
    async with Server(app) as server, aiohttp.ClientSession() as session:
        settings = load(PushSettings, {BASE: str(server.make_url("/otlp/"))} | (environ or {}))
        with pytest.raises(Finished):
            await Pusher(session, settings, sleep).run(lambda: [NODE] * nodes, results.append)
    return results, pauses[1:], received


@pytest.mark.parametrize("status", [429, 502, 503, 504])
async def test_a_busy_receiver_is_asked_again_when_it_says(status):
    answers = [
        web.Response(status=status),
        web.Response(status=status, headers={"Retry-After": "3"}),
    ]
    results, pauses, _ = await one_round(answers)
    assert (results, pauses) == (["success"], [0.5, 3])


@pytest.mark.parametrize(
    ("status", "retry_after"),
    [
        (400, "1"),
        (404, "1"),
        (500, "1"),
        (307, "1"),
        (503, "3600"),
        (503, formatdate(4e9, usegmt=True)),
    ],
)
async def test_other_failures_and_long_waits_are_left_to_the_next_push(status, retry_after):
    answer = web.Response(status=status, headers={"Retry-After": retry_after, "Location": "/otlp"})
    results, _, received = await one_round([answer])
    assert (results, len(received)) == (["error"], 1)


async def test_retries_end():
    results, pauses, _ = await one_round(web.Response(status=503) for _ in range(9))
    assert (results, pauses) == (["error"], [0.5, 1, 2, 4])


async def test_a_silent_receiver_costs_one_timeout():
    results, _, _ = await one_round([None], {"OTEL_EXPORTER_OTLP_METRICS_TIMEOUT": "50"})
    assert results == ["error"]


@pytest.mark.parametrize(
    ("rejected", "result"), [("2", "partial"), (2, "partial"), ("0", "success")]
)
async def test_a_partial_success_is_not_retried(rejected, result):
    answer = web.json_response({"partialSuccess": {"rejectedDataPoints": rejected}})
    results, _, received = await one_round([answer])
    assert (results, len(received)) == ([result], 1)


async def test_batches_headers_and_compression():
    environ = {
        "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Bearer%20a=b, X-Tenant=1",
        "OTEL_EXPORTER_OTLP_METRICS_COMPRESSION": "gzip",
    }
    _, _, received = await one_round([], environ, nodes=70)
    assert [len(body.resource_metrics) for _, body in received] == [64, 6]
    headers = received[0][0].headers
    assert (headers["Authorization"], headers["Content-Encoding"]) == ("Bearer a=b", "gzip")


@pytest.mark.parametrize(
    ("environ", "url"),
    [
        ({}, "http://receiver/v1/metrics"),
        ({BASE: "", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, None),
        ({"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": "http://other"}, "http://other"),
        ({"OTEL_SDK_DISABLED": "TRUE"}, None),
        ({"OTEL_SDK_DISABLED": "1"}, "http://receiver/v1/metrics"),
        ({"OTEL_METRICS_EXPORTER": "none"}, None),
    ],
)
def test_where_it_pushes(environ, url):
    assert load(PushSettings, {BASE: "http://receiver"} | environ).url == url


def test_another_protocol_stops_the_start_and_a_bad_header_is_not_logged(caplog):
    with pytest.raises(InputError, match=r"^OTEL_EXPORTER_OTLP_PROTOCOL"):
        load(PushSettings, {BASE: "http://receiver", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"})
    assert load(PushSettings, {"OTEL_EXPORTER_OTLP_HEADERS": "a=secret%0D%0Ab"}).headers == {}
    assert "OTEL_EXPORTER_OTLP_HEADERS" in caplog.text
    assert "secret" not in caplog.text
