"""The real process on a temporary tree, against a real API server."""

import shutil

import pytest

from tests.agent.plans import ECO, FULL, hardware, journalled, reported, results
from tests.support.cluster import HARDWARE, NODES, TWINS
from tests.support.machine import MICRO, number, put
from tests.support.waiting import eventually

NODE = "n1"
CAPPED = (99, 90, 240, 220)
FOUND = (165, 90, 350, 220)  # the administrator has lowered all but the first


@pytest.fixture
def limits(cluster, machine):
    machine.cpus()
    zones = [machine.zone(f"intel-rapl:{i}", f"package-{i}", FOUND[i]) for i in (0, 1)]
    gpus = [machine.nvidia(i, FOUND[2 + i]) for i in (0, 1)]
    cluster.add_node(NODE)
    cluster.add_twin(NODE, ECO)
    return lambda: (
        *(number(zone / "constraint_0_power_limit_uw") / MICRO for zone in zones),
        *(float((gpu / "power.limit").read_text()) for gpu in gpus),
    )


def label(cluster, **labels):
    patch = {f"joulie.io/{key}": value for key, value in labels.items()}
    cluster.patch(f"{NODES}/{NODE}", {"metadata": {"labels": patch}})


def test_it_discovers_caps_and_gives_back_on_every_trigger(cluster, machine, limits, start_agent):
    before = machine.files()
    agent = start_agent(RECONCILE_INTERVAL="1h")  # so that only watches can cause what follows
    eventually(lambda: results(cluster, NODE) == ("applied", "applied"))
    assert limits() == CAPPED
    assert reported(cluster, NODE, "cpu")["backend"] == "rapl"
    assert reported(cluster, NODE, "gpu")["backend"] == "host-nvidia"
    assert journalled(cluster, NODE) == {
        "cpu/limit/rapl/package-0": "165000000",
        "gpu/limit/0000:10:00.0": "350000000",
    }
    cpu, gpu = (hardware(cluster, NODE)[part] for part in ("cpu", "gpu"))
    assert (cpu["model"], cpu["sockets"]) == ("INTEL_XEON_PLATINUM_8260", 2)
    assert (cpu["capScope"], cpu["capRange"]["maxWattsPerSocket"]) == ("package", 165)
    assert (gpu["model"], gpu["count"], gpu["currentCapWatts"]) == ("NVIDIA_H100_NVL", 2, 240)
    assert agent.metric("joulie_backend_mode", mode="rapl") == 1
    assert agent.metric("joulie_agent_cap_result", result="applied") == 2

    def replan(spec):
        cluster.patch(f"{TWINS}/{NODE}", {"spec": spec})

    triggers = [
        (lambda: replan(FULL), lambda: replan(ECO)),
        (lambda: replan({"cpu": None, "gpu": None}), lambda: replan(ECO)),
        (lambda: cluster.delete(f"{TWINS}/{NODE}"), lambda: cluster.add_twin(NODE, ECO)),
        (lambda: label(cluster, reserved="true"), lambda: label(cluster, reserved=None)),
        (lambda: label(cluster, managed=None), lambda: label(cluster, managed="true")),
        (cluster.set_release_marker, cluster.clear_release_marker),
    ]
    for trigger, undo in triggers:
        trigger()
        eventually(lambda: limits() == FOUND and journalled(cluster, NODE) == {})
        undo()
        eventually(lambda: limits() == CAPPED)

    assert agent.stop() == 0
    assert machine.files() == before
    assert hardware(cluster, NODE)["stopped"]
    assert results(cluster, NODE) == ("none", "none")


def test_the_originals_survive_kills_and_the_loss_of_either_copy(
    cluster, machine, limits, start_agent
):
    losses = [lambda: cluster.delete(f"{HARDWARE}/{NODE}"), lambda: shutil.rmtree(machine.state)]
    agent = start_agent()
    eventually(lambda: limits() == CAPPED)
    for lose in losses:
        agent.kill()
        lose()
        agent = start_agent()
        eventually(lambda: journalled(cluster, NODE) and (machine.state / "n1.json").exists())
        lose()  # while it runs, too
        eventually(lambda: journalled(cluster, NODE) and (machine.state / "n1.json").exists())
        assert limits() == CAPPED
    agent.kill()
    label(cluster, managed=None)  # with no controller to delete the twin
    start_agent()
    eventually(lambda: limits() == FOUND)
    eventually(lambda: "joulie.io/managed" in reported(cluster, NODE, "cpu")["message"])


def test_kills_in_the_middle_of_a_write_lose_nothing(cluster, machine, limits, start_agent):
    def die_on_setting(gpu):
        (machine.nvml / "pid").unlink(missing_ok=True)
        kill = "timeout 60 sh -c 'until [ -f pid ]; do sleep 0.05; done'; kill -9 $(cat pid)"
        machine.before_each_tool_call(f'case "$*" in *"{gpu} -pl"*) {kill};; esac')
        agent = start_agent(wait=False)
        put(machine.nvml, pid=agent.process.pid)
        eventually(lambda: agent.process is None)

    die_on_setting("10:00.0")  # the orphaned tool still carries the write out
    eventually(lambda: limits()[2] == 240)
    cluster.patch(f"{TWINS}/{NODE}", {"spec": {"gpu": {"powerCap": {"capPctOfMax": 50}}}})
    shutil.rmtree(machine.state)
    die_on_setting("11:00.0")
    eventually(lambda: limits()[2:] == (200, 200))
    cluster.delete(f"{TWINS}/{NODE}")
    cluster.delete(f"{HARDWARE}/{NODE}")
    die_on_setting("10:00.0")
    eventually(lambda: limits()[2:] == (350, 200))
    machine.before_each_tool_call("")
    start_agent()
    eventually(lambda: limits() == FOUND and journalled(cluster, NODE) == {})


def test_sigterm_gives_back_while_the_api_server_hangs(cluster, machine, limits, start_agent):
    agent = start_agent()
    eventually(lambda: results(cluster, NODE) == ("applied", "applied"))
    server = cluster.plane.processes.find("kube-apiserver")
    server.suspend()
    try:
        # A higher limit is a new original, whose journalling now hangs.
        put(machine.nvml / "gpu1", **{"power.limit": "300.00"})
        eventually(lambda: "300000000" in (machine.state / "n1.json").read_text())
        agent.process.terminate()
        eventually(lambda: limits() == (*FOUND[:3], 300), timeout=20)
    finally:
        server.resume()
    eventually(lambda: agent.process is None)
    assert agent.stop() == 0


def test_it_gives_back_without_the_api_server(cluster, machine, limits, start_agent):
    agent = start_agent(SPEC_READ_TIMEOUT="1s")
    eventually(lambda: results(cluster, NODE) == ("applied", "applied"))
    agent.kill()
    unreachable = machine.root / "kubeconfig"
    server = cluster.plane.server
    unreachable.write_text(
        cluster.kubeconfig.read_text().replace(server, f"https://{agent.address}")
    )
    start_agent(SPEC_READ_TIMEOUT="1s", KUBECONFIG=unreachable, wait=False)
    eventually(lambda: limits() == FOUND)


def test_it_gives_back_once_the_twin_has_been_unreadable_too_long(cluster, limits, start_agent):
    start_agent(SPEC_READ_TIMEOUT="1s")
    eventually(lambda: limits() == CAPPED)
    cluster.stop_apiserver()
    eventually(lambda: limits() == FOUND)
    cluster.plane.start_apiserver()
    eventually(lambda: limits() == CAPPED)


def test_a_hung_tool_stalls_nothing_else_and_a_reset_is_undone(
    cluster, machine, limits, start_agent
):
    agent = start_agent(GPU_TOOL_TIMEOUT="2s")
    eventually(lambda: limits() == CAPPED)
    machine.before_each_tool_call("exec sleep 30")
    eventually(lambda: reported(cluster, NODE, "gpu")["message"].startswith("gpu inventory failed"))
    cluster.patch(f"{TWINS}/{NODE}", {"spec": {"cpu": {"packagePowerCapPctOfMax": 40}}})
    eventually(lambda: limits()[:2] == (66, 66))
    eventually(lambda: agent.metric("joulie_agent_unmeasured_devices", component="gpu") == 2)

    put(machine.nvml / "gpu0", **{"power.limit": "400.00"})  # the driver is reloaded
    machine.before_each_tool_call("")
    eventually(lambda: limits()[2] == 240 and results(cluster, NODE) == ("applied", "applied"))
    assert agent.stop() == 0
    assert limits() == FOUND


@pytest.mark.parametrize(
    ("environ", "result"),
    [
        ({"SIMULATE_ONLY": "true"}, "applied"),
        ({"TELEMETRY_CPU_CONTROL": "none", "TELEMETRY_GPU_CONTROL": "http"}, "blocked"),
    ],
)
def test_some_settings_write_nothing(cluster, machine, limits, start_agent, environ, result):
    before = machine.files()
    start_agent(**environ)
    eventually(lambda: results(cluster, NODE) == (result, result))
    assert {reported(cluster, NODE, part)["backend"] for part in ("cpu", "gpu")} == {"none"}
    found = hardware(cluster, NODE)
    assert found["gpu"]["count"] == 2
    for part in (found["cpu"], found["gpu"]):
        could = True if "SIMULATE_ONLY" in environ else None
        assert (part["controlAvailable"], part.get("couldControl")) == (False, could)
    assert machine.files() == before


def test_a_second_agent_waits_for_the_first(cluster, limits, start_agent):
    first = start_agent()
    eventually(lambda: limits() == CAPPED)
    second = start_agent(name="second", wait=False)
    eventually(lambda: "another agent" in second.log)
    first.kill()
    cluster.delete(f"{TWINS}/{NODE}")
    eventually(lambda: limits() == FOUND)
