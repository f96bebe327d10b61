"""What other programs send: each odd body gives a sane result or the reader's own error."""

import gzip
import json
import math
from contextlib import suppress
from unittest.mock import AsyncMock

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from joulie.agent.journal import Journal, JournalFile
from joulie.api.errors import InputError, JoulieError
from joulie.api.labels import POWER_PROFILE
from joulie.devices import redfish, redfish_http
from joulie.devices.faults import DeviceError
from joulie.devices.remote import RemoteControl
from joulie.extender import wire
from joulie.sim.simulator.runs.routes import RunRequest
from joulie.sim.world.inputs.documents import convert, decode_json
from joulie.telemetry import prometheus
from joulie.telemetry.fetch import MAX_BODY_BYTES, FetchError, fetch
from joulie.telemetry.power_documents import PowerDocuments
from joulie.telemetry.promql import Query
from tests.inputs.mutations import bodies

UUID = "4c4c4544-0042-3510-8054-b4c04f4e3032"


def otlp_point(part):
    names = {"hw.type": "cpu", "hw.id": part}
    attributes = [{"key": key, "value": {"stringValue": text}} for key, text in names.items()]
    times = {"startTimeUnixNano": "1000000000", "timeUnixNano": "1500000000"}
    return {"attributes": attributes, "asDouble": 50.0, **times}


ENERGY = {
    "name": "hw.energy",
    "sum": {"aggregationTemporality": 1, "dataPoints": [otlp_point("0")]},
}
OTLP = {"resourceMetrics": [{"scopeMetrics": [{"metrics": [ENERGY]}]}]}


@pytest.mark.parametrize("document", [OTLP, {"cpu": {"packagePowerWatts": 100}}])
def test_power_documents(document):
    found = set()
    for body in bodies(document):
        with suppress(ValueError):
            found.add(PowerDocuments("node", ("cpu",)).watts(body))
    assert 100 in found
    assert all(0 <= watts < math.inf for watts in found - {None})


async def test_prometheus_answers(monkeypatch):
    series = {"metric": {"node": "a"}, "value": [1, "100"]}
    client = prometheus.Prometheus(None, "http://127.0.0.1:1", prometheus.PrometheusSettings())
    monkeypatch.setattr(prometheus, "fetch", answer := AsyncMock())
    found = set()
    for answer.return_value in bodies({"data": {"resultType": "vector", "result": [series]}}):
        found.update((await client.query(Query("up", "node"))).values.values())
    assert 100 in found
    assert all(map(math.isfinite, found))


async def test_redfish_answers_never_lead_to_another_host_or_pass_for_off(monkeypatch):
    reset = {"target": "/reset", "ResetType@Redfish.AllowableValues": ["On", "GracefulShutdown"]}
    document = {"PowerState": "On", "UUID": UUID, "Actions": {"#ComputerSystem.Reset": reset}}
    bmc = redfish_http.Bmc.of(
        {"address": "https://127.0.0.1:1/s", "username": "u", "password": "p"}
    )
    monkeypatch.setattr(redfish_http, "fetch", answer := AsyncMock())
    targets = ("//127.0.0.2/", "http://127.0.0.1:1/", "https://[", "https://:x", "https://", "//@")
    elsewhere = [{"Actions": {"#ComputerSystem.Reset": {"target": each}}} for each in targets]
    found = set()
    client = redfish.RedfishClient(None)
    for answer.return_value in (
        *bodies(document),
        *(json.dumps(document | e).encode() for e in elsewhere),
    ):
        for read in (client.system, client.sleeping_system):
            with suppress(DeviceError):
                system = await read(bmc, UUID)
                found.add((system.off, str(system.reset_target.origin())))
    assert found == {(off, "https://127.0.0.1:1") for off in (False, None)}


async def test_control_answers_never_confirm_a_higher_limit():
    control = RemoteControl(transport := AsyncMock(), "http://127.0.0.1:1/{node}", "node")
    document = {"ok": True, "result": "applied", "message": "", "state": {"capWatts": 100}}
    found = set()
    for transport.exchange.return_value in bodies(document):
        with suppress(DeviceError):
            found.add(await control.limit_cpus(100))
    assert max(found) == 100


def test_extender_requests():
    resources = {"requests": {"cpu": "500m", "nvidia.com/gpu": "1"}}
    pod = {"metadata": {"name": "p"}, "spec": {"containers": [{"resources": resources}]}}
    nodes = {"items": [{"metadata": {"name": "a", "labels": {POWER_PROFILE: "eco"}}}]}
    parser, cores = wire.ArgsParser(POWER_PROFILE), set()
    for body in bodies({"Pod": pod, "Nodes": nodes}):
        with suppress(InputError):
            question = parser.parse(body)
            assert json.loads(wire.filter_answer(question, {}))["error"] == ""
            cores.add(question.pod.demand.cores)
    assert 0.5 in cores
    assert all(0 <= each < math.inf for each in cores)


def test_run_requests():
    options = {"jobTTL": "5m", "nodeSelector": {"a": "b"}, "baseSpeedPerCore": 2, "owner": "pod"}
    speeds = set()
    for body in bodies({"runId": "first", "options": options}):
        with suppress(InputError):
            asked = convert(decode_json(body.decode(errors="replace"), dict, "r"), RunRequest, "r")
            changes = asked.options.changes("") if asked.options else {}
            speeds.add(changes.get("base_speed_per_core", 2))
    assert speeds == {0.5, 2}


def test_journals(tmp_path):
    entry = {"keys": ["k"], "original": "100", "written": ["50"]}
    ceiling = {"id": "c", "gpuWatts": 300}
    record = {"version": 1, "revision": 2, "keeper": "own", "entries": [entry], "ceiling": ceiling}
    file, originals = JournalFile(tmp_path, "node"), set()
    for body in bodies(record):
        file.path.write_bytes(body)
        with suppress(JoulieError):
            originals.update(
                each.original for each in Journal("own", file, None).entries().values()
            )
    assert "100" in originals
    assert all(isinstance(each, str) for each in originals)


async def test_an_answer_is_measured_as_it_unpacks():
    async def bomb(_):
        body = gzip.compress(b" " * (MAX_BODY_BYTES + 1), 1)
        return web.Response(body=body, headers={"Content-Encoding": "gzip"})

    app = web.Application()
    app.router.add_get("/", bomb)
    async with TestServer(app) as server, aiohttp.ClientSession() as session:
        with pytest.raises(FetchError, match="larger than 8 MiB"):
            await fetch(session, "GET", str(server.make_url("/")), 60)
