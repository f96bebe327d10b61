"""The agent's own meter: what reaches a counter, and how it is exported."""

import json
import urllib.parse
from itertools import pairwise

import msgspec
import pytest
from google.protobuf.json_format import Parse
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from prometheus_client import CollectorRegistry

from joulie.agent.meter import EnergyMeter, as_otlp
from joulie.agent.metrics import Metrics
from joulie.nodecontrol.metering import EnergyCounter, count_energy, count_power
from joulie.telemetry.otlp import MetricsRequest
from joulie.telemetry.prometheus import PrometheusSettings
from joulie.telemetry.promql import otel_power
from tests.agent.rig import Rig
from tests.support.cluster import http_get
from tests.support.machine import ENERGY_RANGE, MICRO, put, refuse
from tests.support.waiting import eventually

RANGE = ENERGY_RANGE / MICRO


class Clocked:
    """A rig whose meters are sampled by hand, ten seconds apart."""

    def __init__(self, machine):
        self.now = 1000.0
        self.rig = Rig(machine)
        self.cpu = self.rig.host.cpu_meter = EnergyMeter("cpu", lambda: self.now)
        self.gpu = self.rig.host.gpu_meter = EnergyMeter("gpu", lambda: self.now)

    async def sample(self):
        self.now += 10
        await self.rig.cpu(None)
        await self.rig.gpu(None)
        self.cpu.sample()
        self.gpu.sample()
        parts = (*self.cpu.latest().parts, *self.gpu.latest().parts)
        return {part.id: (round(part.joules), round(part.watts)) for part in parts}


@pytest.mark.parametrize(
    ("before", "after", "seconds", "joules"),
    [
        (1000, 4000, 10, 3000),
        (RANGE - 1000, 2000, 10, 3000),  # a wrap
        (50_000, 10, 10, None),  # a reset
        (50_000, 49_999, 10, None),
        (1000, 91_000, 10, None),  # 9 kW
        (1000, 1.8e13, 10, None),
        (1000, 4000, 900, None),  # the gap could hide a wrap
        (1000, 4000, 0, None),
    ],
)
def test_only_believable_steps_count(before, after, seconds, joules):
    first = count_energy(EnergyCounter(), before, 100, RANGE, max_watts=400)
    assert (first.joules, first.watts) == (0, None)
    second = count_energy(first, after, 100 + seconds, RANGE, max_watts=400)
    assert second.joules == pytest.approx(joules or 0)
    assert second.watts == (joules and pytest.approx(joules / seconds))


def test_a_small_range_allows_only_a_short_gap():
    first = count_energy(EnergyCounter(), 0, 100, 65_532, max_watts=800)
    assert count_energy(first, 9000, 130, 65_532, max_watts=800).watts == 300
    assert count_energy(first, 9000, 200, 65_532, max_watts=800).watts is None


@given(st.lists(st.tuples(st.floats(0, 1e20), st.floats(0, 1000))), st.sampled_from([RANGE, None]))
def test_no_readings_make_a_counter_fall_or_leap(readings, wraps_at):
    counted, integrated, now = EnergyCounter(), EnergyCounter(), 0.0
    for reading, pause in readings:
        before, now = now, now + pause
        pairs = (
            (counted, counted := count_energy(counted, reading, now, wraps_at, 400)),
            (integrated, integrated := count_power(integrated, reading, now, 400)),
        )
        for old, new in pairs:
            assert 0 <= new.joules - old.joules <= 400 * (now - before) + 1e-6


async def test_each_zone_is_unwrapped_by_its_own_range_and_dies_are_summed(machine):
    dies = [
        machine.zone("intel-rapl:0", "package-0-die-0", energy_uj=ENERGY_RANGE - 400 * MICRO),
        machine.zone("intel-rapl:1", "package-0-die-1", max_energy_range_uj=65_000 * MICRO),
    ]
    others = [machine.zone("intel-rapl:0:0", "dram"), machine.zone("intel-rapl:2", "psys")]
    put(dies[1], energy_uj=64_900 * MICRO)
    clocked = Clocked(machine)
    assert await clocked.sample() == {}
    for zone in (*dies, *others):
        put(zone, energy_uj=600 * MICRO)
    assert await clocked.sample() == {"cpu0": (1700, 170)}
    clocked.now += 60
    assert clocked.cpu.latest().parts == ()


async def test_amd_dies_that_mirror_their_socket_count_once(machine):
    machine.cpus(sockets=1, vendor="AuthenticAMD")
    dies = [machine.zone(f"intel-rapl:{i}", f"package-0-die-{i}", limit=None) for i in range(4)]
    clocked = Clocked(machine)
    await clocked.sample()
    for die in dies:
        put(die, energy_uj=2000 * MICRO)
    assert await clocked.sample() == {"cpu0": (2000, 200)}


async def test_an_unreadable_package_is_unknown_and_not_zero(machine, monkeypatch):
    zones = [machine.zone(f"intel-rapl:{i}", f"package-{i}") for i in (0, 1)]
    refuse(monkeypatch, zones[0] / "energy_uj", "EACCES", "read")
    clocked = Clocked(machine)
    await clocked.sample()
    put(zones[1], energy_uj=1000 * MICRO)
    assert await clocked.sample() == {"cpu1": (1000, 100)}
    assert (clocked.cpu.latest().watts, clocked.cpu.latest().unmeasured) == (None, 1)
    cpu = clocked.rig.hardware.cpu
    assert not cpu.telemetry_available
    assert any("run as root" in warning for warning in cpu.warnings)


async def test_gpus_are_metered_once_each_by_gauge_or_by_counter(machine):
    nvidia = machine.nvidia(0, **{"power.draw": "420.00"})  # a draw may exceed the limit
    intel = machine.intel(1, power1_max=0, energy1_input=5 * MICRO)
    tile = put(intel.with_name("hwmon1"), name="i915_gt0", energy1_input=0)
    machine.hsmp(0)
    clocked = Clocked(machine)
    assert await clocked.sample() == {"cpu0": (0, 200), "gpu0": (0, 420)}
    put(nvidia, **{"power.draw": "380.00"})
    for counter in (intel, tile):
        put(counter, energy1_input=905 * MICRO)
    assert await clocked.sample() == {"cpu0": (2000, 200), "gpu0": (4000, 380), "gpu1": (900, 90)}
    put(nvidia, **{"power.draw": "300000.00"})
    assert "gpu0" not in await clocked.sample()


def scraped_joules(clocked):
    metrics = Metrics(registry := CollectorRegistry())
    metrics.meters.attach("n1", [clocked.cpu])
    samples = (sample for family in registry.collect() for sample in family.samples)
    return [sample.value for sample in samples if sample.name == "hw_energy_joules_total"]


async def test_scrapes_see_the_true_rate_wherever_they_fall_between_samples(machine):
    machine.hsmp(0)  # 200 W
    clocked = Clocked(machine)
    await clocked.sample()
    assert scraped_joules(clocked) == []  # a flat counter would read as 0 W
    scrapes = []
    for _ in range(3):
        await clocked.sample()
        sampled_at = clocked.now
        for age in (0.1, 4, 9.9):
            clocked.now = sampled_at + age
            scrapes.append((clocked.now, *scraped_joules(clocked)))
        clocked.now = sampled_at
    rates = [(j1 - j0) / (t1 - t0) for (t0, j0), (t1, j1) in pairwise(scrapes)]
    assert rates == pytest.approx([200] * 8)


async def test_exported_energy_never_falls_or_passes_what_was_measured(machine):
    zone = machine.zone("intel-rapl:0", "package-0", energy_uj=0)
    clocked = Clocked(machine)
    await clocked.sample()
    clocked.now += 10
    exported = []
    for joules, pause in ((2000, 19), (2001, 1), (2001, 12), (2300, 0.5), (2301, 10)):
        put(zone, energy_uj=joules * MICRO)
        clocked.cpu.sample()
        for _ in range(4):
            clocked.now += pause / 4
            exported += scraped_joules(clocked)
            assert exported[-1] <= joules
    assert (len(exported), exported[-1]) == (20, 2301)
    assert exported == sorted(exported)


async def test_the_export_follows_the_otlp_schema(machine):
    machine.amd(0)
    clocked = Clocked(machine)
    assert as_otlp([clocked.gpu], {}, 1, 2) == []
    await clocked.sample()
    (first,) = as_otlp([clocked.gpu], {}, 1, 2)
    assert [metric.name for metric in first.scope_metrics[0].metrics] == ["hw.power"]
    await clocked.sample()
    clocked.now += 10
    body = msgspec.json.encode(
        MetricsRequest(as_otlp([clocked.gpu], {"k8s.node.name": "n1"}, 1, 2))
    )
    (resource,) = Parse(body, ExportMetricsServiceRequest()).resource_metrics
    energy, power = resource.scope_metrics[0].metrics
    assert (energy.name, energy.unit, power.name, power.unit) == ("hw.energy", "J", "hw.power", "W")
    assert (energy.sum.is_monotonic, energy.sum.aggregation_temporality) == (True, 2)
    (point,) = energy.sum.data_points
    assert (point.as_double, point.start_time_unix_nano) == (3000, 10**9)
    assert {a.key: a.value.string_value for a in point.attributes} == {
        "hw.id": "gpu0",
        "hw.type": "gpu",
        "hw.name": "AMD Instinct MI300X",
    }


def test_the_otel_preset_reads_a_real_agent_which_also_pushes(
    cluster, machine, endpoint, start_agent
):
    machine.hsmp(0)
    machine.amd(0)
    cluster.add_node("n1")
    agent = start_agent(
        OTEL_EXPORTER_OTLP_ENDPOINT=endpoint.url,
        OTEL_METRIC_EXPORT_INTERVAL="200",
        OTEL_RESOURCE_ATTRIBUTES="k8s.node.name=other,site=a",
    )
    prometheus = cluster.plane.start_prometheus({"agent": agent.address}, "1s")

    pushed = eventually(lambda: endpoint.pushed[-1])
    (resource,) = Parse(json.dumps(pushed), ExportMetricsServiceRequest()).resource_metrics
    attributes = {a.key: a.value.string_value for a in resource.resource.attributes}
    identity = {"k8s.node.name": "n1", "service.instance.id": "n1", "service.name": "joulie-agent"}
    assert (identity | {"site": "a"}).items() <= attributes.items()

    def ask(query):
        url = f"{prometheus}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
        series = json.loads(http_get(url))["data"]["result"]
        return [(each["metric"].get("k8s_node_name"), float(each["value"][1])) for each in series]

    # Over a window this short, rate() is rough; the gauges are exact.
    preset = otel_power(
        PrometheusSettings(window_seconds=10).dialect, "components", "", joined=False
    )
    eventually(lambda: [(node, 350 < w < 650) for node, w in ask(preset.text)] == [("n1", True)])
    eventually(lambda: sorted(ask("hw_power_watts")) == [("n1", 200), ("n1", 300)])
    eventually(lambda: len(ask("hw_energy_joules_total > 0")) == 2)
