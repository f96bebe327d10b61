"""The agent exits for a new container when only that can bring its GPUs back."""

import pytest

from joulie.agent.restart import RestartTrigger
from joulie.devices.gpus import GpuFinder
from joulie.devices.tool import VendorTool
from tests.agent.plans import ECO, hardware, journalled, reported, results
from tests.support.cluster import HARDWARE
from tests.support.gpu_trees import GpuTree
from tests.support.machine import MICRO, number, put
from tests.support.waiting import eventually

MISMATCH = "echo Failed to initialize NVML: Driver/library version mismatch; exit 18"
NO_ACCESS = "echo Failed to initialize NVML: Unknown Error; exit 255"
WORKS = ""


def seconds_until_restart(machine, answers):
    """Discovers once every 20 s. Before each discovery the tool takes the next answer."""
    machine.nvidia(0)
    now = 0
    finder = GpuFinder(machine.sys, VendorTool("nvidia-smi", str(machine.bin), 60))
    trigger = RestartTrigger(20, lambda: now)
    for answer in answers:
        machine.before_each_tool_call(answer)
        trigger.note(finder.discover())
        if trigger.due.is_set():
            return now
        now += 20
    return None


@pytest.mark.parametrize("fault", [MISMATCH, NO_ACCESS])
def test_a_failure_must_last_a_minute(machine, fault):
    assert seconds_until_restart(machine, [WORKS, *[fault] * 10]) == 20 + 60


@pytest.mark.parametrize("between", [WORKS, "exit 9"])
def test_failures_that_pass_are_not_added_up(machine, between):
    assert seconds_until_restart(machine, [WORKS, *[*[MISMATCH] * 3, between] * 3]) is None


@pytest.mark.parametrize(
    "fault", ["exit 9", "exit 15", "echo Unable to determine the device handle; exit 255"]
)
def test_a_missing_driver_or_a_lost_gpu_is_no_reason(machine, fault):
    assert seconds_until_restart(machine, [WORKS, *[fault] * 10]) is None


def test_a_restart_that_did_not_help_is_tried_again_only_after_the_kubelets_back_off(machine):
    assert seconds_until_restart(machine, [MISMATCH] * 50) == 900


@pytest.mark.parametrize("marker", ["driver_upgraded", "gpu_access_lost"])
def test_fakesmis_faults_are_recognised(tmp_path, monkeypatch, marker):
    tree = GpuTree(tmp_path)
    tree.add_nvidia(0)
    for name, value in tree.environ.items():
        monkeypatch.setenv(name, value)
    finder = GpuFinder(tmp_path / "sys", VendorTool("nvidia-smi", str(tmp_path), 60))
    trigger = RestartTrigger(20, iter(range(0, 6000, 60)).__next__)
    trigger.note(finder.discover())
    (tree.state / marker).touch()
    found = finder.discover()
    for _ in range(3):
        assert not trigger.due.is_set()
        trigger.note(found)
    assert trigger.due.is_set()
    assert "restart the pod" in found.faults[0].remedy


def test_the_agent_exits_with_all_in_force_and_the_next_goes_on(cluster, machine, start_agent):
    machine.cpus(sockets=1)
    zone, gpu = machine.zone("intel-rapl:0", "package-0"), machine.nvidia(0, 350)
    ceiling = {"id": "a", "gpuWatts": 220}
    cluster.add_node("n1")
    cluster.add_twin("n1", ECO)
    cluster.add_hardware("n1")
    cluster.patch(f"{HARDWARE}/n1", {"spec": {"ceiling": ceiling}})

    def limits():
        gpu_watts = float((gpu / "power.limit").read_text())
        return number(zone / "constraint_0_power_limit_uw") / MICRO, gpu_watts

    agent = start_agent()
    eventually(lambda: limits() == (99, 220) and results(cluster, "n1") == ("applied", "applied"))
    originals = journalled(cluster, "n1")

    machine.before_each_tool_call(MISMATCH)
    put(gpu, **{"power.limit": "400.00"})  # the new driver starts at its default
    eventually(lambda: not agent.process)
    assert agent.stop() == 1
    assert "exited with 18" in agent.log.splitlines()[-1]
    assert "the driver was upgraded" in reported(cluster, "n1", "gpu")["message"]
    assert (limits(), journalled(cluster, "n1")) == ((99, 400), originals)
    status = hardware(cluster, "n1")
    assert not status.get("stopped")
    assert status["journal"]["ceiling"].items() >= ceiling.items()

    machine.before_each_tool_call(WORKS)
    start_agent()
    eventually(lambda: limits() == (99, 220))
    cluster.set_release_marker()
    eventually(lambda: limits() == (165, 350))
