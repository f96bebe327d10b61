import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from prometheus_client.parser import text_string_to_metric_families

from joulie.api.errors import InputError
from joulie.config.settings import load
from joulie.sim.simulator.export.exporters import LookalikeExporters
from joulie.sim.simulator.export.settings import ExportSettings


async def scrape(snapshots, name, **environ):
    exporters = LookalikeExporters(load(ExportSettings, {"SIM_EXPORTERS": name, **environ}))
    for snapshot in snapshots:
        exporters.update(snapshot, {})
    app = web.Application()
    app.add_routes(exporters.routes())
    async with TestClient(TestServer(app)) as client:
        text = await (await client.get(f"/exporters/{name}/metrics")).text()
    samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
    return lambda series, **labels: [
        s.value for s in samples if s.name == series and labels.items() <= s.labels.items()
    ]


async def test_kepler_0_7_splits_the_ledger_by_mode(snapshots):
    find, node = await scrape(snapshots, "kepler-0.7"), snapshots[-1].nodes[0]

    def joules(part, **labels):
        return sum(find(f"kepler_node_{part}_joules_total", instance="nv-0", **labels))

    assert joules("package") == pytest.approx(sum(s.package.energy_j for s in node.sockets))
    assert joules("package", mode="idle") == pytest.approx(20 * 2 * node.sockets[0].idle_w)
    assert joules("gpu", source="NVML") == pytest.approx(sum(g.meter.energy_j for g in node.gpus))
    assert joules("platform") == pytest.approx(node.host.energy_j)
    assert find("kepler_node_package_joules_total", instance="vm-0") == []


async def test_kepler_0_12_merges_sockets_and_has_gpus_on_request(snapshots):
    find, node = await scrape(snapshots, "kepler-0.12"), snapshots[-1].nodes[0]
    zone = {"zone": "package", "path": "aggregated-package", "node_name": "nv-0"}
    (active,), (idle,) = (find(f"kepler_node_cpu_{s}_watts", **zone) for s in ("active", "idle"))
    assert active + idle == pytest.approx(sum(socket.package.power_w for socket in node.sockets))
    assert find("kepler_node_cpu_active_joules_total", **zone) == [pytest.approx(20 * active)]
    assert find("kepler_node_gpu_watts") == []
    find = await scrape(snapshots, "kepler-0.12", SIM_KEPLER012_GPU="on")
    assert find("kepler_node_gpu_watts") == pytest.approx([gpu.meter.power_w for gpu in node.gpus])


async def test_each_gpu_exporter_shows_its_vendors_cards_in_its_units(snapshots):
    nv, amd, _ = snapshots[-1].nodes
    find = await scrape(snapshots, "dcgm-4.8.4", SIM_DCGM_HOSTNAME_LABEL="Hostname")
    assert len(find("DCGM_FI_DEV_POWER_USAGE")) == 4
    millijoules = find("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", Hostname="nv-0", device="nvidia0")
    assert millijoules == [pytest.approx(1e3 * nv.gpus[0].meter.energy_j)]
    find = await scrape(snapshots, "amd-dme-1.5.2")
    assert find("gpu_energy_consumed") == [pytest.approx(1e6 * amd.gpus[0].meter.energy_j)] * 4


@pytest.mark.parametrize(
    "environ", [{"SIM_EXPORTERS": "kepler"}, {"SIM_OTEL_FILE_METRICS": "yes"}], ids=str
)
def test_a_bad_setting_stops_the_start(environ):
    with pytest.raises(InputError, match=next(iter(environ))):
        load(ExportSettings, environ)
