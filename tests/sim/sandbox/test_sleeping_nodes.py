"""What `--set ADAPTIVE_SLEEP=true` sets up, used as the controller would use it."""

import base64
import json

from tests.support.redfish import System
from tests.support.specs import pool, write_spec
from tests.support.waiting import eventually


def test_an_emulated_node_and_its_agent_stop_and_start_through_the_secret(sandbox, tmp_path):
    pools = (
        pool("intel-xeon-2s-rapl"),
        pool("vm-no-powercap", "vm", labels={"joulie.io/sleep": "no"}),
    )
    settings = [
        "ADAPTIVE_SLEEP=true",
        "CPU_PERFORMANCE_CAP_PCT_OF_MAX=60",
        "SIM_EMULATE_TICK=200ms",
    ]
    settings += ["SIM_BOOT_TIME=1s", "SIM_SHUTDOWN_TIME=1s", "RECONCILE_INTERVAL=1s"]
    up = sandbox.run(
        "up", "--spec", write_spec(tmp_path, *pools), *(f"--set={s}" for s in settings)
    )
    assert up.returncode == 0, up.stderr
    opted = {
        n: o["metadata"]["labels"]["joulie.io/sleep"] for n, o in sandbox.objects("nodes").items()
    }
    assert opted == {"n-0": "true", "vm-0": "no"}
    found = sandbox.kubectl("get", "secrets", "-njoulie-system", "-ljoulie.io/bmc=true", "-ojson")
    data = {
        k: base64.b64decode(v).decode() for k, v in json.loads(found)["items"][0]["data"].items()
    }
    system = System(data["address"], data["username"], data["password"], data["ca.crt"])
    tree = sandbox.directory / "state" / "hwemu" / data["node"]

    def shown():
        return sandbox.objects("nodes")["n-0"]["status"]["nodeInfo"]

    def journalled_boots():
        journal = sandbox.objects("nodehardwares")["n-0"]["status"]["journal"]
        return {entry["bootId"] for entry in journal["entries"]}

    first_boot = eventually(lambda: shown()["bootID"])
    assert shown()["systemUUID"] == system.call()[1]["UUID"]
    eventually(lambda: journalled_boots() == {first_boot})

    assert system.reset("GracefulShutdown") == 204
    eventually(lambda: system.state == "Off")
    eventually(lambda: sandbox.objects("nodehardwares")["n-0"]["status"]["stopped"])

    assert system.reset("On") == 204
    eventually(lambda: journalled_boots() == {shown()["bootID"]} != {first_boot})
    limit = tree / "sys/class/powercap/intel-rapl:0/constraint_0_power_limit_uw"
    eventually(lambda: limit.read_text() == "99000000\n")
    sandbox.run("down")
    assert sandbox.processes() == []
