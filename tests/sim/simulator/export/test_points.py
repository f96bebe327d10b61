import msgspec
import pytest
from msgspec.structs import replace

from joulie.config.settings import load
from joulie.sim.simulator.emulator.snapshot import GovernorSnapshot
from joulie.sim.simulator.export.points import OtlpResources
from joulie.telemetry.otlp import MetricsRequest
from joulie.telemetry.power_documents import PowerDocuments
from joulie.telemetry.push_settings import PushSettings
from tests.support.otlp_receiver import attributes, decode_metrics, values


@pytest.fixture
def resources():
    stated = {"OTEL_RESOURCE_ATTRIBUTES": "site=a%2Cb,k8s.node.name=mine,service.instance.id=mine"}
    return OtlpResources(load(PushSettings, stated), "lab")


def encoded(resource):
    return msgspec.json.encode(MetricsRequest([resource]))


def decoded(resource):
    return decode_metrics(encoded(resource)).resource_metrics[0]


def test_a_node_is_its_own_resource_whatever_the_user_states(resources, snapshots):
    last = snapshots[-1]
    node = attributes(decoded(resources.node_metrics(last.nodes[0], last)).resource)
    assert {node[key] for key in ("k8s.node.name", "host.name", "service.instance.id")} == {"nv-0"}
    assert (node["site"], node["k8s.cluster.name"], len(node["host.id"])) == ("a,b", "lab", 38)
    facility = attributes(decoded(resources.facility_metrics(last)).resource)
    assert (facility["service.instance.id"], "k8s.node.name" in facility) == ("facility", False)


def test_the_rate_of_the_counters_is_the_power(resources, snapshots):
    reader = PowerDocuments("nv-0", ("cpu", "gpu"))
    for snapshot in snapshots:
        watts = reader.watts(encoded(resources.node_metrics(snapshot.nodes[0], snapshot)))
    node = decoded(resources.node_metrics(snapshot.nodes[0], snapshot))
    gauges = values(node, "hw.power", hw_type="cpu") + values(node, "hw.power", hw_type="gpu")
    assert (len(gauges), sum(gauges)) == (6, pytest.approx(watts))
    assert sum(values(node, "hw.energy", hw_type="gpu")) == pytest.approx(20 * sum(gauges[2:]))
    assert values(node, "hw.host.energy") == [int(snapshot.nodes[0].host.energy_j)]
    assert values(node, "joulie.hw.power.limit", hw_id="gpu0") == [700, 700]


def test_the_facility_adds_up(resources, snapshots):
    last = snapshots[-1]
    facility, hosts = decoded(resources.facility_metrics(last)), [n.host for n in last.nodes]
    assert values(facility, "joulie.facility.it.power") == [sum(host.power_w for host in hosts)]
    rack = values(facility, "joulie.rack.energy", joulie_rack_name="r1")
    assert rack == [pytest.approx(hosts[0].energy_j + hosts[1].energy_j)]
    assert len(values(facility, "joulie.cooling_zone.ambient_temperature")) == 1


def test_a_vm_and_a_lost_gpu_report_nothing(resources, snapshots):
    last = snapshots[-1]
    nv, _, vm = last.nodes
    assert not decoded(resources.node_metrics(vm, last)).scope_metrics[0].metrics
    nv = replace(nv, gpus=(replace(nv.gpus[0], lost=True), *nv.gpus[1:]))
    assert len(values(decoded(resources.node_metrics(nv, last)), "hw.power", hw_type="gpu")) == 3


def test_a_governor_that_was_left_reads_zero(resources, snapshots):
    last = snapshots[-1]
    node = last.nodes[0]
    resources.node_metrics(node, last)
    node = replace(
        node, gpus=(replace(node.gpus[0], governor=GovernorSnapshot("low", "-lgc 345,345")),)
    )
    exported = decoded(resources.node_metrics(node, last))
    assert values(exported, "joulie.hw.governor", hw_id="gpu0") == [0, 1]
