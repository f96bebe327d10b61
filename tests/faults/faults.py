"""The faults. Each is a generator: it breaks something, yields, and puts it right again.

What it yields is said in the log.
"""

import json
import time
from collections.abc import Callable
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from joulie.agent.journal import JournalFile
from joulie.api import labels
from joulie.kube.errors import Conflict
from tests.faults import fleet, truth
from tests.faults.relay import BmcHandler
from tests.support.cluster import NODES, PODS, TWINS, node_manifest

_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_TICKS_SECONDS = 1.0  # by when the emulator shows a change


class NoOccasion(Exception):
    """The cluster is in no state for this fault."""


def kill(people, part, _):
    with people.hindering(part):
        people.lab.kill(part)
        if part == "controller":
            people.end_back_offs()
        yield
        people.lab.start(part)


def pause(people, part, _):
    if (process := people.lab.process(part)) is None:
        raise NoOccasion
    with people.hindering(part):
        with suppress(psutil.NoSuchProcess):
            process.suspend()
        yield
        with suppress(psutil.NoSuchProcess):
            process.resume()
        people.lab.wait_until_up(part)


def expire_watches(people, plural, rng):
    """A changed CRD gets a new watch cache, which ends each watch and knows no earlier version."""
    names = {"categories": [f"campaign{rng.randrange(10**9)}"]}
    people.lab.request("PATCH", f"{_CRDS}/{plural}.joulie.io", {"spec": {"names": names}})
    yield


def _prometheus_set_to(mode):
    def fault(people, *_):
        with people.hindering("relay"):
            people.prometheus.mode = mode
            yield
            people.prometheus.mode = ""

    return fault


def odd_bmcs(people, _, rng):
    """It counts only if the controller called a BMC in that time."""
    relay, spoiled = people.bmcs, people.bmcs.spoiled
    with suppress(NoOccasion):
        _await_node(people, lambda node, _: truth.has_taint(node, labels.SLEEP_TAINT))
    with people.hindering("bmc"):
        relay.mode = rng.choice(BmcHandler.MODES)
        yield relay.mode
        relay.mode = ""
    if relay.spoiled == spoiled:
        raise NoOccasion


def skew_clock(people, clock, rng):
    """The clock jumps, and later jumps back. The service may be restarted in between."""
    part = clock.removeprefix("clock-")
    most = fleet.MOST_CONTROLLER_SKEW if part == "controller" else 3600
    seconds = rng.choice([-1, 1]) * rng.randint(most // 6, most)
    with people.hindering(clock):
        people.clocks.set(part, seconds)
        yield f"{seconds:+} s"
        people.clocks.set(part, 0)


@contextmanager
def disk_full(directory, node):
    """Each save of that journal fails with ENOSPC, since its draft leads to /dev/full."""
    draft = JournalFile(directory, node).path.with_suffix(".new")
    while not draft.is_symlink():
        with suppress(FileExistsError):  # the agent is just saving, or was killed while it did
            draft.unlink(missing_ok=True)
            draft.symlink_to("/dev/full")
    try:
        yield
    finally:
        draft.unlink()


def fill_disk(people, disk, _):
    node = disk.removeprefix("disk-")
    directory = Path(people.lab.variable(f"agent-{node}", "STATE_DIR"))
    with people.hindering(disk), disk_full(directory, node):
        yield


def _emulated(kind, hindrance):
    def fault(people, node, rng):
        body = {"kind": kind, "node": node} | (
            {"gpu": rng.randrange(4)} if kind == "gpuLost" else {}
        )
        with people.hindering(f"{hindrance}-{node}"):
            entry = json.loads(people.lab.simulate("POST", "/sim/v1/faults", body))
            yield
            if kind != "driverReload":
                people.lab.simulate("DELETE", f"/sim/v1/faults/{entry['id']}")
            people.lab.snapshot()  # waits for a simulator that is paused
            time.sleep(_TICKS_SECONDS)

    return fault


def add_node(people, _, rng):
    """One without an agent, and never of the same name, as in a cluster that scales."""
    name = f"new-{rng.randrange(10**9)}"
    with suppress(Conflict):
        people.lab.request("POST", NODES, node_manifest(name, {labels.MANAGED: "true"}))
    yield
    people.delete(f"{NODES}/{name}")


def delete_node(people, name, _):
    """Only one that is up, since no kubelet would register a sleeping one again."""
    try:
        while True:
            node = people.lab.request("GET", f"{NODES}/{name}")
            if truth.has_taint(node, labels.SLEEP_TAINT):
                raise NoOccasion
            with suppress(Conflict):  # the write that came between may have been that taint
                people.delete_node(node)
                break
        yield
    finally:
        people.register(name)


def cordon(people, node, _):
    people.lab.request("PATCH", f"{NODES}/{node}", {"spec": {"unschedulable": True}})
    yield
    people.lab.request("PATCH", f"{NODES}/{node}", {"spec": {"unschedulable": None}})


def relabel(people, node, rng):
    changes = {labels.MANAGED: None, labels.RESERVED: "true", labels.SLEEP: None, labels.RACK: "x"}
    key = rng.choice(list(changes))
    people.relabel(node, {key: changes[key]})
    yield
    people.relabel(node, {key: people.found[node]["metadata"]["labels"].get(key)})


def delete_twin(people, node, _):
    people.delete(f"{TWINS}/{node}")
    yield


def delete_replica(people, _, rng):
    """As a crash would, it takes the disruption that the service had to spare."""
    pods = people.lab.request("GET", PODS)["items"]
    if not (names := [pod["metadata"]["name"] for pod in pods if truth.service_of(pod)]):
        raise NoOccasion
    people.removed |= {name := rng.choice(names)}
    people.delete(f"{PODS}/{name}")
    yield


def change_limit(people, name, rng):
    budget = fleet.BUDGETS[name]
    people.set_limit(name, rng.randint(budget.least_limit, budget.most_limit))
    yield


def overload(people, guard, _):
    node = guard.removeprefix("load-")
    people.lab.set_load(node, 1000)
    yield
    people.lab.set_load(node, 0)


def _await_node(people, wanted):
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        machines = {machine.name: machine for machine in people.lab.snapshot().nodes}
        for node in people.lab.request("GET", NODES)["items"]:
            machine = machines.get(node["metadata"]["name"])
            if machine and machine.power_state == "On" and wanted(node, machine):
                return machine.name
        time.sleep(0.5)
    raise NoOccasion


def _stray_pod(outage):
    def fault(people, extender, rng):
        """The scheduler passes over an extender that is down."""

        def is_held_back(node, machine):
            eco = node["metadata"]["labels"].get(labels.POWER_PROFILE) == "eco"
            return eco and truth.has_clock_lock(machine) and machine.name in fleet.ALWAYS_AWAKE

        selector = {"kubernetes.io/hostname": _await_node(people, is_held_back)}
        for _ in outage(people, extender, rng):
            name = people.submit(30, performance=True, nodeSelector=selector)
            yield
        if "nodeName" not in people.lab.request("GET", f"{PODS}/{name}")["spec"]:
            people.delete(f"{PODS}/{name}")
            raise NoOccasion

    return fault


def late_pod(people, *_):
    """Bound by name to a node that is about to be shut down."""
    node = _await_node(people, lambda node, _: truth.has_taint(node, labels.SLEEP_TAINT))
    people.submit(10, nodeName=node)
    yield


def pod_for_sleeper(people, *_):
    """It can run only on a node that is off."""
    off = [machine.name for machine in people.lab.snapshot().nodes if machine.power_state == "Off"]
    if not off:
        raise NoOccasion
    people.submit(5, nodeSelector={labels.HOSTNAME: off[0]})
    yield off[0]


class Kind(NamedTuple):
    fault: Callable
    targets: tuple[str, ...]  # one is drawn; two faults never share one
    weight: float
    seconds: tuple[float, float] = (1.5, 6)


def kinds(parts, *, spare_services):
    """The simulator stands for the hardware, so it is only ever paused."""
    agents = tuple(part for part in parts if part.startswith("agent-"))
    services = ("controller", "extender", *(p for p in parts if p.startswith("guard-")), *agents)
    others = tuple(part for part in parts if part not in (*services, "simulator"))
    # There is only one controller, and most promises rest on it.
    weighted = (*services, "controller", "controller", "controller")
    cards, disks = tuple(fleet.GPU_NODES), tuple(f"disk-{node}" for node in fleet.NODES)
    plurals = ("nodetwins", "nodehardwares", "powerbudgets", "demandresponses", "energyaccounts")
    return {
        "kill a service": Kind(kill, weighted, 0 if spare_services else 6),
        "pause a service": Kind(pause, weighted, 4),
        "kill another part": Kind(kill, others, 1),
        "pause another part": Kind(pause, (*others, "simulator"), 1.5),
        "restart the API server": Kind(kill, ("kube-apiserver",), 1, (0, 2)),
        "expire watches": Kind(expire_watches, plurals, 1.5),
        "cut Prometheus": Kind(_prometheus_set_to("cut"), ("relay",), 1, (6, 10)),
        "Prometheus answers NaN": Kind(_prometheus_set_to("nan"), ("relay",), 1, (6, 10)),
        "skew a clock": Kind(skew_clock, tuple(f"clock-{part}" for part in weighted), 3, (4, 12)),
        "fill a disk": Kind(fill_disk, disks, 2, (6, 14)),
        "BMCs answer oddly": Kind(odd_bmcs, ("bmc",), 3, (6, 10)),
        "lose a GPU": Kind(_emulated("gpuLost", "reset"), cards, 1.5, (3, 10)),
        "hang a tool": Kind(_emulated("toolHang", "tool"), cards, 1.5, (4, 14)),
        "reload a driver": Kind(_emulated("driverReload", "reset"), cards, 1, (0, 0)),
        "add a node": Kind(add_node, ("new",), 1),
        "delete a node": Kind(delete_node, fleet.NODES, 1.5),
        "cordon a node": Kind(cordon, fleet.NODES, 1),
        "relabel a node": Kind(relabel, fleet.NODES, 2, (1.5, 14)),
        "delete a twin": Kind(delete_twin, fleet.NODES, 1.5, (0, 0)),
        "delete a replica": Kind(delete_replica, ("replica",), 1, (0, 0)),
        "change a limit": Kind(change_limit, tuple(fleet.BUDGETS), 3, (0, 0)),
        "overload a node": Kind(overload, tuple(f"load-{node}" for node in fleet.GUARDED), 1),
        "performance pod on an eco node": Kind(
            _stray_pod(pause if spare_services else kill), ("extender",), 2, (6, 8)
        ),
        "pod for a sleeping node": Kind(pod_for_sleeper, ("pinned",), 1.5, (0, 0)),
        "pod on a closing node": Kind(late_pod, ("late",), 1.5, (0, 0)),
    }
