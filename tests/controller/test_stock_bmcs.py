"""The controller, `joulie release` and `joulie bmc check`, on BMCs with the quirks of real ones."""

import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from joulie.api import labels
from joulie.api.hosts import sleep_annotation
from joulie.api.twin import SleepStatus
from joulie.controller.sleep.power_switch import PowerSwitch
from joulie.service.clock import Clock
from tests.controller.machines import EAGER, SECRETS
from tests.support.cluster import HARDWARE, NODES
from tests.support.redfish import PASSWORD
from tests.support.waiting import eventually


def leave_off(machines, bmcs, name, phase="asleep", power="off"):
    """Put a machine and its record as a controller that is gone has left them."""
    machines.bmcs[name].hardware.shut_down(1)
    bmcs.advance(1)
    boot_id = machines.cluster.get(f"{NODES}/{name}")["status"]["nodeInfo"]["bootID"]
    record = sleep_annotation(SleepStatus(phase, "2020-01-01T00:00:00Z", power, boot_id))
    patch = {"metadata": {"annotations": {labels.SLEEP_RECORD: record}}}
    ready = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
    machines.cluster.patch(f"{NODES}/{name}", patch)
    machines.cluster.patch(f"{NODES}/{name}/status", {"status": ready})


def check(cluster, *args):
    account = ["--kubeconfig", str(cluster.plane.kubeconfig), "-n", "default"]
    command = [sys.executable, "-m", "joulie", "bmc", "check", *account, *args]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_node_sleeps_and_wakes_through_every_quirk(cluster, stock_machines, stock_bmcs):
    machines, bmcs = stock_machines, stock_bmcs
    machines.rack("a")
    machines.start(**EAGER)
    eventually(lambda: bmcs.advance(60) or machines.phase("a") == "asleep")

    # The BMC has said Off, so its next answer is Unknown.
    cluster.patch(f"{SECRETS}/a", {"stringData": {"password": "wrong"}})
    cluster.patch(f"{NODES}/a", {"metadata": {"labels": {labels.SLEEP: None}}})
    eventually(lambda: "BMCFailed" in machines.events("a"))
    assert machines.status("a")["sleep"]["power"] == "off"
    cluster.patch(f"{SECRETS}/a", {"stringData": {"password": PASSWORD}})
    eventually(lambda: bmcs.advance(300) or machines.powered())
    machines.boot("a")
    eventually(lambda: machines.is_unmarked("a"))
    assert [each.status for each in bmcs.seen].count(401) == 1


def test_a_node_is_shut_down_only_from_on(stock_machines, stock_bmcs):
    machines, bmcs = stock_machines, stock_bmcs
    machines.rack("a")
    machines.cluster.add_pod("work", nodeName="a")
    machines.start(**EAGER)
    eventually(lambda: any(each.path.endswith("ActionInfo/") for each in bmcs.seen))  # probed
    bmcs.change(PowerState="Unknown")
    machines.set_phase("work", "Succeeded")
    eventually(lambda: {"SleepPlanned", "BMCFailed"} <= set(machines.events("a")))
    eventually(lambda: machines.is_unmarked("a"))
    assert {each.method for each in bmcs.seen} == {"GET"}


def test_release_powers_on_whatever_the_bmc_says(stock_machines, stock_bmcs):
    machines, bmcs = stock_machines, stock_bmcs
    records = {
        "asleep": ("asleep", "off"),
        "never-seen-off": ("failed", "shutdownRequested"),
        "in-repair": ("failed", "restored"),
    }
    for name, record in records.items():
        machines.rack(name)
        leave_off(machines, bmcs, name, *record)
    machines.cluster.delete(HARDWARE)
    bmcs.change(PowerState="Unknown", Actions=None)

    with ThreadPoolExecutor() as pool:
        release = pool.submit(machines.release, "--namespace", "default", "--timeout", "60s")
        eventually(lambda: bmcs.advance(300) or len(machines.powered()) == 2)
        for name in ("asleep", "never-seen-off"):
            assert not machines.is_unmarked(name)  # nothing has proved its start yet
            machines.boot(name)
        done = release.result()
    assert (done.returncode, machines.powered()) == (0, {"asleep", "never-seen-off"})
    assert "Sleep ended on 2 nodes" in done.stdout
    assert "in-repair has not booted since its sleep, and may be off on purpose" in done.stdout


@pytest.mark.parametrize("waker", ["controller", "release"])
def test_a_false_on_leaves_no_node_off(stock_machines, stock_bmcs, waker):
    machines, bmcs = stock_machines, stock_bmcs
    machines.rack("a")
    leave_off(machines, bmcs, "a")
    machines.cluster.delete(HARDWARE)
    bmcs.change(PowerState="On")
    lie, truth = bmcs.edit, lambda _, response: response
    bmcs.edit = lambda *args: (truth if 200 in {s.status for s in bmcs.seen} else lie)(*args)

    with ThreadPoolExecutor() as pool:
        if waker == "release":
            pool.submit(machines.release, "--namespace", "default", "--timeout", "60s")
        else:
            machines.start(POD_NAMESPACE="default")
        eventually(lambda: bmcs.advance(300) or machines.is_unmarked("a"))
    assert machines.powered() == {"a"}


def test_an_on_that_nobody_asked_for_is_believed_once_it_has_lasted():
    now, asleep = 0, SleepStatus("asleep", power="off")
    switch = PowerSwitch(None, None, None, Clock(monotonic=lambda: now))
    believed = []
    for seconds, off in (0, False), (29, False), (1, True), (1, False), (29, False), (1, False):
        now += seconds
        believed.append(switch.believed_off("a", asleep, SimpleNamespace(off=off)))
    assert believed == [None, None, True, None, None, False]


def test_bmc_check_reads_the_cluster_and_its_commands_mend_it(cluster, stock_machines, stock_bmcs):
    machines, bmcs = stock_machines, stock_bmcs
    for name in ("good", "unpinned", "stranded", "typo-1", "typo-2", "typo-3"):
        machines.rack(name)
        if name.startswith("typo"):
            cluster.patch(f"{SECRETS}/{name}", {"stringData": {"password": "wrong"}})
    machines.rack("miswired", system_uuid="4c4c4544-0042-3010-8056-b4c04f4d3332")
    machines.rack("unlisted", secret=False)
    cluster.add_node("unwilling")
    cluster.patch(f"{SECRETS}/unpinned", {"data": {"fingerprint": None}})
    leave_off(machines, bmcs, "stranded", "failed", "restored")

    result = check(cluster, "-o", "json")
    found = {each["node"]: each for each in json.loads(result.stdout)["bmcs"]}
    failed = {
        node: " ".join(c["name"] for c in each["checks"] if c["result"] == "failed")
        for node, each in found.items()
    }
    assert result.returncode == 1
    assert failed == dict.fromkeys(["typo-1", "typo-2", "typo-3"], "login") | {
        "good": "",
        "unpinned": "certificate",
        "stranded": "record",
        "miswired": "identity",
        "unlisted": "secret",
    }
    assert {each.method for each in bmcs.seen} == {"GET"}
    assert [each.status for each in bmcs.seen].count(401) == 1

    pin, rescue = (
        shlex.split(found[node]["suggestions"][0]["commands"][0])
        for node in ("unpinned", "stranded")
    )
    assert pin[2:9] == ["-n", "default", "patch", "secret", "unpinned", "--type=merge", "-p"]
    cluster.patch(f"{SECRETS}/unpinned", json.loads(pin[9]))
    mended = check(cluster, "good", "unpinned")
    assert mended.returncode == 0
    assert f"unpinned  works   {bmcs.fingerprint}\n2 of 2 BMCs work." in mended.stdout

    assert rescue[2:6] == ["annotate", "--overwrite", "node", "stranded"]
    annotations = dict([rescue[6].split("=", 1)])
    cluster.patch(f"{NODES}/stranded", {"metadata": {"annotations": annotations}})
    machines.start(POD_NAMESPACE="default")
    eventually(lambda: machines.bmcs["stranded"].state == "PoweringOn")

    unknown = check(cluster, "god")
    assert (unknown.returncode, "there is no Node 'god'" in unknown.stderr) == (2, True)
