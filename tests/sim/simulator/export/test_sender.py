import asyncio

import pytest
from aiohttp import web
from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from joulie.api.errors import InputError
from joulie.config.settings import load
from joulie.service.lifecycle import in_background
from joulie.sim.simulator.emulator.snapshot import SimEvent
from joulie.sim.simulator.export.sender import MAX_WAITING_RECORDS, OtlpSender
from joulie.sim.simulator.export.settings import ExportSettings
from joulie.sim.simulator.metrics import Metrics
from tests.support.otlp_receiver import (
    SILENCE,
    attributes,
    decode_logs,
    decode_metrics,
    receiving,
)
from tests.support.waiting import eventually_async

EVENT = SimEvent(
    "joulie.sim.cap.reset", "WARN", 1.8e9, "nv-0", "reset", {"a": "b", "n": 3, "t": True}
)


class Bench:
    def __init__(self, receiver, directory):
        self.receiver, self.directory, self.registry = receiver, directory, CollectorRegistry()

    def make(self, **environ):
        settings = load(
            ExportSettings, {"OTEL_EXPORTER_OTLP_ENDPOINT": self.receiver.url} | environ
        )
        self.sender = OtlpSender(settings, self.directory, "lab", Metrics(self.registry))
        return self.sender

    def count(self, name, **labels):
        return self.registry.get_sample_value(f"joulie_sim_otlp_{name}_total", labels) or 0

    async def tick_until(self, snapshot, check):
        await eventually_async(lambda: self.sender.take_snapshot(snapshot) or check())


@pytest.fixture
async def bench(tmp_path):
    async with receiving() as receiver:
        yield Bench(receiver, tmp_path)


def many(snapshot, count):
    return replace(
        snapshot, nodes=tuple(replace(snapshot.nodes[2], name=f"n{i}") for i in range(count))
    )


async def test_a_request_has_64_nodes_at_most_and_the_facility_goes_once(bench, snapshots):
    sender = bench.make(SIM_OTEL_FILE_METRICS="1", OTEL_EXPORTER_OTLP_COMPRESSION="gzip")
    requests = bench.receiver.requests["metrics"]
    async with in_background(sender.run()):
        await bench.tick_until(many(snapshots[-1], 130), lambda: len(requests) == 3)
    assert [len(request.resource_metrics) for request in requests] == [65, 64, 2]
    assert bench.receiver.headers["metrics"]["Content-Encoding"] == "gzip"
    lines = (bench.directory / "metrics.jsonl").read_text().splitlines()
    assert list(map(decode_metrics, lines)) == requests


@pytest.mark.parametrize(
    ("status", "attempts", "result"), [(503, 2, "success"), (400, 1, "error"), (500, 1, "error")]
)
async def test_only_a_passing_refusal_is_retried(bench, snapshots, status, attempts, result):
    bench.receiver.answers["metrics"].append(web.Response(status=status))
    async with in_background(bench.make().run()):
        await bench.tick_until(
            snapshots[-1], lambda: bench.count("requests", signal="metrics", result=result)
        )
    assert len(bench.receiver.requests["metrics"]) == attempts
    assert bool(bench.count("dropped_points", signal="metrics")) == (result == "error")


async def test_a_partial_success_counts_what_was_rejected(bench, snapshots):
    answer = web.json_response({"partialSuccess": {"rejectedDataPoints": "5"}})
    bench.receiver.answers["metrics"].append(answer)
    async with in_background(bench.make().run()):
        await bench.tick_until(snapshots[-1], lambda: bench.count("points", signal="metrics"))
    assert bench.count("dropped_points", signal="metrics") == 5


async def test_events_reach_the_file_and_the_receiver_alike(bench):
    headers = {"OTEL_EXPORTER_OTLP_HEADERS": "a=all", "OTEL_EXPORTER_OTLP_LOGS_HEADERS": "a=logs"}
    sender = bench.make(POD_NAME="sim-0", **headers)
    async with in_background(sender.run()):
        sender.take_event(EVENT)
        sender.take_event(replace(EVENT, node=""))
        (request,) = await eventually_async(lambda: bench.receiver.requests["logs"])
    lines = (bench.directory / "events.jsonl").read_text().splitlines()
    assert [decode_logs(line).resource_logs[0] for line in lines] == list(request.resource_logs)
    instances = [attributes(logs.resource)["service.instance.id"] for logs in request.resource_logs]
    assert instances == ["nv-0", "sim-0"]
    (record,) = request.resource_logs[0].scope_logs[0].log_records
    assert (record.event_name, record.severity_number) == (EVENT.name, 13)
    assert (attributes(record), record.time_unix_nano) == (EVENT.attributes, 18 * 10**17)
    assert bench.receiver.headers["logs"]["a"] == "logs"


async def test_a_404_turns_the_push_of_logs_off_but_not_the_file(bench, caplog):
    bench.receiver.answers["logs"].append(web.Response(status=404))
    sender, file = bench.make(), bench.directory / "events.jsonl"
    async with in_background(sender.run()):
        sender.take_event(EVENT)
        await eventually_async(lambda: "no logs receiver" in caplog.text)
        sender.take_event(EVENT)
        await eventually_async(lambda: file.read_text().count("\n") == 2)
    assert len(bench.receiver.requests["logs"]) == 1
    assert [record.levelname for record in caplog.records].count("WARNING") == 1


async def test_a_silent_receiver_costs_a_bounded_queue(bench):
    bench.receiver.answers["logs"].append(SILENCE)
    sender = bench.make(OTEL_EXPORTER_OTLP_TIMEOUT="600000")
    async with in_background(sender.run()):
        sender.take_event(EVENT)
        await eventually_async(lambda: bench.receiver.requests["logs"])
        for _ in range(MAX_WAITING_RECORDS + 7):
            sender.take_event(EVENT)
        await asyncio.sleep(0)
        assert bench.count("dropped_points", signal="logs") == 7


async def test_a_failing_export_gives_way_to_the_next(bench, snapshots):
    bench.receiver.answers["metrics"].append(SILENCE)
    sender = bench.make(OTEL_METRIC_EXPORT_INTERVAL="1", OTEL_EXPORTER_OTLP_TIMEOUT="300")
    async with in_background(sender.run()):
        await bench.tick_until(
            many(snapshots[-1], 130),
            lambda: bench.count("requests", signal="metrics", result="dropped") >= 2,
        )


@pytest.mark.parametrize("signal", ["", "METRICS_", "LOGS_"])
def test_another_protocol_stops_the_start(bench, signal):
    name = f"OTEL_EXPORTER_OTLP_{signal}PROTOCOL"
    with pytest.raises(InputError, match=name):
        bench.make(**{name: "grpc"})


def test_logs_have_their_own_endpoint_and_switch():
    def url(**environ):
        settings = load(ExportSettings, environ)
        return settings.logs.over(settings.push).url

    base = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://a/otlp/"}
    assert url() is url(OTEL_EXPORTER_OTLP_METRICS_ENDPOINT="http://a/metrics") is None
    assert url(**base) == url(**base, OTEL_METRICS_EXPORTER="none") == "http://a/otlp/v1/logs"
    assert url(**base, OTEL_EXPORTER_OTLP_LOGS_ENDPOINT="http://b") == "http://b"
    assert url(**base, OTEL_LOGS_EXPORTER="none") is url(**base, OTEL_SDK_DISABLED="TRUE") is None
