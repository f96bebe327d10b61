"""Meters at the wall, read from the real Prometheus."""

import json
import shutil
import time

import pytest

from joulie.control.energy.calibration import Calibration
from tests.controller.harness import exposition, web_server
from tests.controller.meters import meters
from tests.support.cluster import http_get
from tests.support.waiting import eventually

PDU = {"HOST_POWER_QUERY": "pdu_watts # of each outlet", "HOST_POWER_NODE_LABEL": "host"}
GAUGES = {
    'pdu_watts{host="s0",outlet="1"}': 220,
    'pdu_watts{host="s0",outlet="2"}': 230,
    'pdu_watts{host="s1",outlet="3"}': 4e6,
    'pdu_watts{host="s2",outlet="4"}': 0,
    'pdu_watts{host="unmanaged",outlet="5"}': 300,
    'hw_host_power_watts{k8s_node_name="s0"}': 400,
    'hw_power_watts{k8s_node_name="s3",hw_type="cpu",hw_id="0"}': 200,
}
COUNTERS = {'hw_host_energy_joules_total{k8s_node_name="s1"}': 500}


@pytest.fixture(scope="module")
def from_prometheus(control_plane):
    # For a minute back and eight ahead, s0 changes between 100 and 300 W each second.
    now, series = int(time.time()), 'jumpy_watts{node="s0"}'
    jumpy = (f"{series} {100 + 200 * (s % 2)} {1000 * s}\n" for s in range(now - 60, now + 480))
    ended = f'jumpy_watts{{node="s1"}} 100 {1000 * (now - 305)}\n'
    page = exposition(GAUGES, COUNTERS) + "".join([ended, *jumpy]).encode()
    with web_server(lambda _: (200, page)) as exporter:
        url = control_plane.start_prometheus({"meters": exporter}, "1s")
        eventually(lambda: json.loads(http_get(f"{url}/api/v1/query?query=up"))["data"]["result"])
        source = {"NODE_POWER_SOURCE": "prometheus", "PROMETHEUS_RATE_WINDOW": "30s"}
        yield source | {"PROMETHEUS_ADDRESS": url}
        control_plane.processes.stop("prometheus", grace=0)
    shutil.rmtree(control_plane.state / "prometheus")


@pytest.mark.parametrize(
    ("environ", "watts"),
    [
        ({}, {"s0": 400, "s1": 500}),
        (PDU, {"s0": 450, "s1": 500}),
        (PDU | {"NODE_POWER_SCOPE": "host"}, {"s0": 450, "s1": 500}),
        (PDU | {"HOST_POWER_OTEL": "false"}, {"s0": 450}),
        ({"HOST_POWER_QUERY": "sum("}, {"s0": 400, "s1": 500}),
        ({"HOST_POWER_QUERY": "jumpy_watts", "HOST_POWER_OTEL": "false"}, {"s0": 200}),
    ],
)
async def test_the_first_plausible_meter_counts(from_prometheus, environ, watts):
    async with meters(from_prometheus | environ) as made:
        assert await made.read() == pytest.approx(watts, rel=0.06 if watts["s0"] == 200 else 1e-6)


async def test_a_pdu_alone_is_enough_and_reads_a_node_that_is_off(from_prometheus, caplog):
    async with meters(from_prometheus | PDU | {"NODE_POWER_SOURCE": "static"}) as made:
        await made.read()
        assert Calibration(made.state).draw(made.readings).wall_w[0] == 450
        await made.read()
    assert caplog.text.count("input host_power_query: rejecting 4e+06 W") == 1
    async with meters(from_prometheus | PDU) as made:
        for name in ("s0", "s1"):
            made.set_phase(name, "asleep")
        assert await made.read() == {"s0": 450}


async def test_a_query_that_names_no_node_is_logged(from_prometheus, caplog):
    async with meters(from_prometheus | PDU | {"HOST_POWER_NODE_LABEL": "outlet"}) as made:
        await made.read()
    assert "input host_power_query gave no_data: check HOST_POWER_QUERY" in caplog.text
