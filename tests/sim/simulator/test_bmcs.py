import json
import urllib.error
import urllib.request

import pytest

from joulie.api.errors import InputError
from joulie.sim.sandbox.processes import LOOPBACK, free_port
from joulie.sim.simulator.bmc.quirks import parse_quirks
from joulie.sim.simulator.bmc.redfish import serve_bmcs
from joulie.sim.simulator.bmc.settings import BmcSettings
from joulie.sim.simulator.descriptions import NodeDescription
from joulie.sim.simulator.fleet import SimFleet
from joulie.sim.world.facility import Climate
from joulie.sim.world.machines import Machine
from tests.support.cluster import NODES, PODS, http_get
from tests.support.redfish import System
from tests.support.waiting import eventually


def test_a_node_sleeps_and_wakes_through_redfish(cluster, nodes, tmp_path):
    keys, address = cluster.plane.identities, f"{LOOPBACK}:{free_port()}"
    (tmp_path / "password").write_text("sécret\r\n")
    environ = {
        "SIM_REDFISH_ADDR": address,
        "SIM_REDFISH_TLS_CERT_FILE": keys.cert_file,
        "SIM_REDFISH_TLS_KEY_FILE": keys.key_file,
        "SIM_REDFISH_PASSWORD_FILE": tmp_path / "password",
        "SIM_BOOT_TIME": "1s",
        "SIM_SHUTDOWN_TIME": "500ms",
        "SIM_PHYSICS_TICK": "100ms",
    }
    pressure = {"type": "DiskPressure", "status": "False"}
    cluster.patch(f"{NODES}/gpu/status", {"status": {"conditions": [pressure]}})
    simulator = cluster.start("simulator", environ)

    def at(path, password="sécret"):
        return System(
            f"https://{address}/redfish/v1{path}", "joulie", password, keys.ca_file.read_text()
        )

    def info(node="gpu"):
        return cluster.get(f"{NODES}/{node}")["status"]["nodeInfo"]

    def conditions():
        return {c["type"]: c["status"] for c in cluster.get(f"{NODES}/gpu")["status"]["conditions"]}

    def cap():
        body = b'{"action": "gpu.set_power_cap_watts", "capWattsPerGpu": 250}'
        return json.loads(http_get(urllib.request.Request(f"{simulator.url}/control/gpu", body)))

    system, intruder = at("/Systems/gpu"), at("/Systems/gpu", "wrong")
    assert at("/", "wrong").call()[0] == 200
    assert at("/Systems").call()[1]["Members@odata.count"] == 3
    assert intruder.call()[0] == intruder.reset("GracefulShutdown") == 401
    assert at("/Systems/absent").call()[0] == 404
    assert system.reset("ForceOff") == system.reset(["On"]) == 400
    assert (system.reset("On"), system.state) == (204, "On")
    first_boot = eventually(lambda: info()["bootID"])
    assert info()["systemUUID"] == system.call()[1]["UUID"] != at("/Systems/cpu").call()[1]["UUID"]
    assert cap()["ok"]

    assert system.reset("GracefulShutdown") == 204
    cluster.add_pod("early", nodeName="gpu")
    cluster.add_pod("witness", nodeName="cpu")
    eventually(lambda: system.state == "Off")
    eventually(lambda: conditions() == {"DiskPressure": "False", "Ready": "Unknown"})
    eventually(lambda: cluster.get(f"{PODS}/witness")["status"]["phase"] == "Running")
    assert cluster.get(f"{PODS}/early")["status"]["phase"] == "Pending"
    with pytest.raises(urllib.error.HTTPError, match="503"):
        cap()

    assert system.reset("On") == 204
    eventually(lambda: conditions()["Ready"] == "True")
    assert info()["bootID"] not in ("", first_boot)
    eventually(lambda: cluster.get(f"{PODS}/early")["status"]["phase"] == "Running")
    state = json.loads(http_get(f"{simulator.url}/state/gpu"))["state"]
    assert state["gpuCapWattsPerGpuApplied"] == 400
    assert info("real")["bootID"] == ""


def test_the_ledger_charges_the_sleep_and_the_boot():
    fleet = SimFleet(1, Climate(), now=0)
    fleet.sync_nodes({"n": NodeDescription(Machine("n", "AMD_EPYC_9654", 2, 192, 512), fake=True)})
    server = fleet.nodes["n"].hardware
    idle = server.power.wall

    def joules_until(now):
        before = server.energy.wall
        fleet.advance(now)
        return server.energy.wall - before

    server.shut_down(BmcSettings().shutdown_time)
    assert joules_until(60) == pytest.approx(60 * idle)
    assert joules_until(1060) == pytest.approx(1000 * 10)
    server.power_on(BmcSettings().boot_time)
    assert joules_until(1359) > 1.2 * 299 * idle
    assert not server.is_up
    fleet.advance(1360)
    assert server.is_up


def test_redfish_is_never_served_without_tls_and_a_password():
    with pytest.raises(InputError, match="CERT_FILE, SIM_REDFISH_TLS_KEY_FILE, SIM_REDFISH_PASS"):
        BmcSettings(address=(LOOPBACK, 1))


def test_a_mistyped_quirk_is_named():
    with pytest.raises(ValueError, match="'lockot' is no quirk; did you mean 'lockout'"):
        parse_quirks("swapped-uuid, lockot")


@pytest.mark.parametrize(("password", "cause"), [("\n", "is empty"), ("p", "a PEM certificate")])
async def test_unusable_files_stop_the_start(tmp_path, password, cause):
    (file := tmp_path / "file").write_text(password)
    settings = BmcSettings((LOOPBACK, free_port()), file, file, password_file=file)
    with pytest.raises(InputError, match=cause):
        await serve_bmcs(settings, None, None, None).__aenter__()
