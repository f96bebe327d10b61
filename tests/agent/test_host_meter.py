"""ACPI's meter of the whole host: which one counts, and what is exported of it."""

import asyncio
import threading

import msgspec
import pytest
from prometheus_client import CollectorRegistry

from joulie.agent.host import HostDevices
from joulie.agent.meter import EnergyMeter, as_otlp
from joulie.agent.metrics import Metrics
from joulie.agent.settings import Settings
from joulie.config.settings import load
from joulie.devices import acpi_meter
from joulie.devices.acpi_meter import discover_host_meter
from joulie.devices.faults import DeviceError
from joulie.service.lifecycle import in_background
from joulie.telemetry.otlp import MetricsRequest
from joulie.telemetry.power_documents import HOST, PowerDocuments
from tests.agent.rig import Rig
from tests.agent.test_arm_sensors import acpi_meters
from tests.sim.simulator.emulator.rig import Rig as EmulatorRig
from tests.support.machine import put

SOCKETS = {f"{kind} Power Socket 0": 100 for kind in ("Module", "Grace", "CPU", "SysIO")}


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("in_device", [True, False])
def test_the_host_s_meter_is_told_from_those_of_its_parts(machine, in_device):
    others = {"Meter measures memory domain": 30, "battery": 5, "unnamed": 80}
    *_, battery, of_a_cpu, host = acpi_meters(machine, SOCKETS | others | {"": 412}, in_device)
    put(battery, power1_is_battery=1)
    (of_a_cpu / "measures/LNXCPU:00").mkdir(parents=True)
    (host / "measures/LNXSYBUS:00").mkdir(parents=True)
    machine.hwmon(20, "card", name="amdgpu", power1_average=300_000_000)
    assert discover_host_meter(machine.sys).read() == 412
    (host / "power1_average").unlink()
    assert discover_host_meter(machine.sys) is None


@pytest.mark.parametrize(
    ("meters", "fault"), [({"a": 200, "b": 210}, "do not say what"), ({"": 0}, "reads 0 W")]
)
def test_a_meter_in_doubt_is_not_used(machine, meters, fault):
    acpi_meters(machine, meters)
    with pytest.raises(DeviceError, match=fault):
        discover_host_meter(machine.sys)


async def test_a_meter_that_hangs_does_not_hold_up_the_cpus(machine, monkeypatch):
    machine.cpus(sockets=1)
    acpi_meters(machine, {"Grace Power Socket 0": 150, "": 412})
    rig, reading, answer = Rig(machine), threading.Event(), threading.Event()
    monkeypatch.setattr(acpi_meter, "read_micro", lambda _: reading.set() or answer.wait(60) * 412)
    host = rig.host
    meters = host.host_meter.run(0.01), host.cpu_meter.run(0.01)
    async with in_background(host.keep_finding_host_meter(), *meters):
        await until(reading.is_set)
        await host.find_cpus()
        await until(lambda: host.cpu_meter.latest().watts == 150)
        assert host.host_meter.latest().watts is None
        answer.set()
        await until(lambda: host.host_meter.latest().watts == 412)


async def test_the_export_gives_the_emulated_wall(tmp_path):
    emulated = EmulatorRig(tmp_path)
    await emulated.start("nvidia-grace-2s", changes="node: {powerMeter: true}")
    roots = {"HOST_SYS_ROOT": emulated.tree / "sys", "HOST_PROC_ROOT": emulated.tree / "proc"}
    settings = load(Settings, {"NODE_NAME": "n-0"} | {k: str(v) for k, v in roots.items()})
    host, registry = HostDevices(settings, str(tmp_path)), CollectorRegistry()
    meter = host.host_meter = EnergyMeter("host", lambda: emulated.now)
    Metrics(registry).meters.attach("n-0", [meter])
    async with in_background(host.keep_finding_host_meter()):
        await until(lambda: meter.sample() or meter.latest().watts)
    began_j, busy_w = emulated.node.host.energy_j, emulated.node.host.power_w
    for second in range(200):
        if second == 100:
            emulated.fleet.hardware("n-0").set_background(None)
        truth = emulated.tick().host
        meter.sample()
    await emulated.stop()

    labels = {"node": "n-0", "k8s_node_name": "n-0", "hw_id": "host"}
    watts = registry.get_sample_value("hw_host_power_watts", labels)
    assert watts == pytest.approx(truth.power_w, abs=0.5)
    assert watts < busy_w / 1.2
    joules = registry.get_sample_value("hw_host_energy_joules_total", labels)
    assert joules == pytest.approx(truth.energy_j - began_j, rel=0.01)
    pushed = msgspec.json.encode(MetricsRequest(as_otlp([meter], {}, 1, 2)))
    assert PowerDocuments("n-0", (HOST,)).watts(pushed) == watts
    assert PowerDocuments("n-0", ("cpu", "gpu")).watts(pushed) is None
