import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from joulie.sim.simulator.emulator.routes import EmulatorRoutes
from tests.sim.simulator.emulator.rig import GPU0, RAPL

H100, FAULTS = "nvidia-h100-nvl-8gpu", "/sim/v1/faults"


def client_of(rig):
    app = web.Application()
    app.add_routes(EmulatorRoutes(rig.emulator).routes())
    return TestClient(TestServer(app, host="127.0.0.1"))


async def test_a_gpu_is_lost_on_request_and_comes_back_reset(rig):
    await rig.start(H100)
    lost = rig.tree / "state/nvml/gpu3/lost"
    async with client_of(rig) as client:
        answer = await client.post(FAULTS, json={"kind": "gpuLost", "node": "n-0", "gpu": 3})
        assert answer.status == 201
        path = f"{FAULTS}/{(await answer.json())['id']}"
        rig.tick()
        assert [event.name for event in rig.events] == ["joulie.sim.fault.started"]
        assert lost.exists()
        assert rig.gpu_watts[3] == pytest.approx(rig.node.gpus[3].idle_w)
        assert rig.gpu_watts[2] > 300
        assert (await (await client.get(FAULTS)).json())["faults"][0]["active"]
        shown = await (await client.get("/debug/emulate")).json()
        assert shown["nodes"][0]["gpus"][3]["lost"]
        assert shown["nodes"][0]["host"]["powerW"] == rig.node.host.power_w
        assert (await client.delete(path)).status == 204
        rig.tick()
        assert (await client.delete(path)).status == 404
    assert not lost.exists()
    assert rig.read("state/nvml/gpu3/power_limit_mw") == "310000"


async def test_a_bad_request_is_told_all_that_is_wrong(rig):
    await rig.start("vm-no-powercap")
    async with client_of(rig) as client:
        fault = {"kind": "gpuLost", "node": "../n-0", "duration": "soon", "zone": "a", "x": 1}
        answer = await client.post(FAULTS, json=fault)
        lines = (await answer.json())["error"].splitlines()
        assert answer.status == 400
        assert {line.split(": ")[1] for line in lines} == {"node", "duration", "zone", "x"}
        for body in (b"", b"[]", b"\xff", b"[" * 10**5):
            assert (await client.post(FAULTS, data=body)).status == 400
    assert not rig.emulator.faults.entries


async def test_the_faults_of_a_spec_keep_their_times(rig):
    faults = [
        {"kind": "toolHang", "node": "n-0", "after": "10s", "duration": "5s"},
        {"kind": "driverReload", "node": "n-0", "after": "20s"},
    ]
    await rig.start(H100, spec={"faults": faults})
    rig.write("state/nvml/gpu0/power_limit_mw", 250_000)
    seen = []
    for _ in range(4):
        rig.tick(5)
        hangs = (rig.tree / "state/tool_hang").exists()
        seen.append((hangs, rig.read("state/nvml/gpu0/power_limit_mw")))
    assert seen == [(False, "250000"), (True, "250000"), (False, "250000"), (False, "310000")]
    rig.tick()
    assert int(rig.read("state/nvml/gpu0/total_energy_mj")) == pytest.approx(310_000, abs=1)
    assert not rig.emulator.faults.entries


async def test_a_lost_amd_gpu_has_no_hwmon_device_until_it_is_back(rig):
    fault = {"kind": "gpuLost", "node": "n-0", "gpu": 0, "duration": "5s"}
    await rig.start("amd-radeon-pro-w7900-4gpu", spec={"faults": [fault]})
    rig.tick()
    assert not list(rig.tree.glob(f"{GPU0}/hwmon/*"))
    assert len(list(rig.tree.glob("sys/class/hwmon/*"))) == 3
    rig.tick(5)
    rig.tick()
    assert rig.write_and_tick("sys/class/hwmon/hwmon2/power1_cap", 1)[0] == "241000000"
    assert int(rig.read("sys/class/hwmon/hwmon2/power1_average")) > 200e6


@pytest.mark.parametrize(
    ("part", "sockets_held", "gpus_held"),
    [
        ({"socket": 1}, [True, False], [True, True]),
        ({"gpu": 0}, [True, True], [False, True]),
        ({}, [False, False], [False, False]),
    ],
)
async def test_an_ignored_limit_reads_back_and_does_not_bind(rig, part, sockets_held, gpus_held):
    fault = {"kind": "limitIgnored", "node": "n-0", "duration": "10s"} | part
    cpu = "hsmp: {capMaxUW: 400000000, capDefaultUW: 360000000}"
    await rig.start(H100, changes=cpu, spec={"faults": [fault]})
    rig.write("sys/class/hwmon/hwmon[01]/power1_cap", 100_000_000)
    rig.write("state/nvml/gpu*/power_limit_mw", 250_000)
    rig.tick()
    assert rig.read("sys/class/hwmon/hwmon1/power1_cap") == "100000000"
    assert rig.read("state/nvml/gpu0/power_limit_mw") == "250000"
    assert rig.read("state/nvml/gpu0/enforced_power_limit_mw") == "250000"
    assert [watts < 101 for watts in rig.cpu_watts] == sockets_held
    assert [watts < 251 for watts in rig.gpu_watts[:2]] == gpus_held
    rig.tick(10)
    assert max(rig.cpu_watts) < 101
    assert max(rig.gpu_watts) < 251


async def test_a_rapl_limit_can_be_ignored_and_only_on_a_part_that_exists(rig):
    await rig.start("intel-xeon-2s-rapl")
    free = rig.cpu_watts[0]
    async with client_of(rig) as client:
        for part, status in (({"socket": 2}, 400), ({"gpu": 0}, 400), ({"socket": 0}, 201)):
            fault = {"kind": "limitIgnored", "node": "n-0"} | part
            assert (await client.post(FAULTS, json=fault)).status == status
    rig.write(f"{RAPL}:[01]/constraint_0_power_limit_uw", 100_000_000)
    rig.tick()
    assert rig.read(f"{RAPL}:0/constraint_0_power_limit_uw") == "100000000"
    assert rig.cpu_watts == pytest.approx([free, 100])


async def test_a_restart_ends_a_requested_fault(rig):
    faults = [{"kind": "gpuLost", "node": "n-0", "gpu": 0}, {"kind": "toolHang", "node": "n-0"}]
    await rig.start(H100, spec={"faults": faults})
    await rig.start(H100)
    assert not [*rig.tree.glob("state/nvml/*/lost"), *rig.tree.glob("state/tool_hang")]


async def test_a_zone_without_cooling_warms_until_its_processors_throttle(rig):
    facility = {"amplitudeC": 0, "coolingZones": [{"name": "a", "offsetC": 2}, {"name": "b"}]}
    faults = [{"kind": "coolingFailure", "zone": "a", "duration": "20m"}]
    await rig.start(H100, coolingZone="a", spec={"facility": facility, "faults": faults})
    cool = rig.gpu_watts[0]
    assert 22 < rig.tick(10).inlet_c < 30
    rig.tick(1190)
    assert rig.emulator.snapshot.facility.zones_c == pytest.approx({"a": 57, "b": 20})
    assert rig.gpu_watts[0] < 0.8 * cool
    rig.tick(1200)
    assert rig.gpu_watts[0] == cool
