"""The energy accounts of a sandbox, whose controller is killed, against the true ledger."""

import json
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pytest

from joulie.api.energy import JOULES_PER_KWH
from joulie.api.times import parse_time
from joulie.sim.sandbox.processes import Processes
from tests.support.cluster import pod_manifest
from tests.support.specs import pool, write_profile, write_spec
from tests.support.waiting import eventually

PATIENCE, WINDOW_S, PUE = 120, 10, 1.4
METERED = 'src: "assumed:a test"\nnode: {powerMeter: true}\n'
SETTINGS = {
    "RECONCILE_INTERVAL": "400ms",
    "PROMETHEUS_RATE_WINDOW": f"{WINDOW_S}s",
    "STATIC_HP_FRAC": "1",
    "SIM_PHYSICS_TICK": "250ms",
    "SIM_EMULATE_TICK": "250ms",
    "GPU_TOOL_TIMEOUT": "60s",
    "ENERGY_STORE_INTERVAL": "2s",
    "ENERGY_CURRENCY": "EUR",
    "ENERGY_PRICE": "9",
    "ENERGY_PUE": PUE,
}
# The namespace, node, cores, cards, and percent of the cores and of the cards that are used.
PODS = {
    "front": ("web", "cpu-0", 16, 0, 25, 0),
    "crunch": ("batch", "cpu-0", 68, 0, 90, 0),
    "train": ("ml", "gpu-0", 16, 2, 50, 95),
    "infer": ("web", "gpu-0", 8, 1, 30, 35),
    "seen": ("batch", "cpu-0", 12, 0, 70, 0),
    "unseen": ("batch", "cpu-0", 12, 0, 50, 0),
    "unseen-gpu": ("ml", "gpu-0", 8, 1, 60, 60),
}


def price_at(moment):
    """The tariff changes every minute."""
    return (0.2, 0.3)[int(moment // 60) % 2]


def tariff():
    def clock(moment):
        return f"{datetime.fromtimestamp(moment, UTC):%H:%M}"

    starts = (time.time() + 60 * minute for minute in range(12))
    return json.dumps(
        [{"start": clock(t), "end": clock(t + 60), "price": price_at(t)} for t in starts]
    )


class Site:
    """The sandbox, and the simulator's ledger as of each time that something was waited for."""

    def __init__(self, sandbox):
        self.sandbox, self.processes, self.ledger = sandbox, Processes(sandbox.directory), []

    def until(self, holds):
        def check():
            self.ledger.append(json.loads(self.sandbox.get("simulator", "/debug/energy")))
            return holds()

        return eventually(check, PATIENCE, pause=0.5)

    def true_kwh(self, moments):
        times, joules = ([entry[key] for entry in self.ledger] for key in ("at", "totalJoules"))
        return np.interp(moments, times, joules) / JOULES_PER_KWH

    def run_for(self, seconds):
        end = time.time() + seconds
        self.until(lambda: time.time() >= end)

    def create(self, items):
        listed = {"apiVersion": "v1", "kind": "List", "items": items}
        self.sandbox.kubectl("create", "-f", "-", manifest=listed)

    def start_pods(self, *names, **annotations):
        self.create([manifest(name, annotations) for name in names])

    def phases(self):
        pods = json.loads(self.sandbox.kubectl("get", "pods", "-A", "-o", "json"))["items"]
        return {pod["metadata"]["name"]: pod["status"]["phase"] for pod in pods}

    def accounted_through(self):
        accounts = self.sandbox.objects("energyaccounts").values()
        specs = (each["spec"] for each in accounts if each["spec"]["by"] == "namespace")
        return max((parse_time(spec["through"]) for spec in specs), default=0)

    def await_accounts(self, moment):
        self.run_for(moment - time.time())
        self.until(lambda: self.accounted_through() > moment)

    def report(self, *options):
        command = [Path(sys.executable).with_name("kubectl-joulie"), "energy", "-o", "json"]
        command += ["--kubeconfig", self.sandbox.directory / "kubeconfig", *options]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


def manifest(name, annotations):
    namespace, node, cores, cards, cpu_pct, gpu_pct = PODS[name]
    requests = {"cpu": str(cores)} | ({"nvidia.com/gpu": str(cards)} if cards else {})
    pod = pod_manifest(name, requests=requests, nodeName=node)
    work = {"cpu-util-pct": cpu_pct, "gpu-util-pct": gpu_pct, **annotations}
    annotations = {f"sim.joulie.io/{key}": str(value) for key, value in work.items()}
    pod["metadata"] |= {"namespace": namespace, "annotations": annotations}
    return {"apiVersion": "v1", "kind": "Pod"} | pod


@pytest.mark.timeout(600)
def test_the_accounts_match_the_ledger_though_the_controller_is_killed(sandbox):
    directory = sandbox.directory.parent
    write_profile(directory / "profiles", "cpu", "intel-xeon-2s-rapl", METERED)
    profiles = write_profile(directory / "profiles", "gpu", "nvidia-h100-sxm-4gpu", METERED)
    spec = write_spec(directory, pool("cpu", "cpu"), pool("gpu", "gpu"))
    settings = (f"--set={k}={v}" for k, v in (SETTINGS | {"ENERGY_TARIFF": tariff()}).items())
    up = sandbox.run("up", "--spec", spec, "--profiles-dir", profiles, *settings)
    assert up.returncode == 0, up.stderr
    site = Site(sandbox)
    site.run_for(0)  # the ledger's first entry
    names = {pod[0] for pod in PODS.values()}
    site.create([{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": n}} for n in names])

    # A rate is too low until its series is as old as the window.
    mature = urlencode(
        {"query": f"count(sum by (node) (hw_energy_joules_total offset {WINDOW_S}s)) == 2"}
    )
    site.until(lambda: '"value"' in sandbox.get("prometheus", f"/api/v1/query?{mature}"))
    site.await_accounts(time.time() - 1)
    before = site.report()

    site.start_pods("front", "crunch", "train", "infer")
    site.start_pods("seen", duration="3s")
    site.run_for(12)
    controller = site.processes.find("controller")
    command, environ = controller.cmdline(), controller.environ()
    site.processes.stop("controller", grace=0)
    site.start_pods("unseen", "unseen-gpu", duration="4s")
    site.until(lambda: site.phases()["unseen"] == site.phases()["unseen-gpu"] == "Succeeded")
    site.processes.start("controller", command, environ)
    site.await_accounts(time.time())
    site.run_for(7)
    sandbox.kubectl("annotate", "pods", "--all", "-A", "sim.joulie.io/complete=true")
    site.until(lambda: set(site.phases().values()) == {"Succeeded"})
    site.await_accounts(time.time() + WINDOW_S)
    after = site.report()
    workloads = {row["name"] for row in site.report("--by=workload")["workloads"]}
    site.run_for(0)  # and its last
    site.processes.stop_all(grace=0)

    charged = {row["name"]: row["kWh"] for row in after["namespaces"]}
    true = {name: j / JOULES_PER_KWH for name, j in site.ledger[-1]["namespaces"].items()}
    since, through = (parse_time(each["period"]["through"]) for each in (before, after))
    seconds = np.arange(since, through + 1)
    true_kwh = np.diff(site.true_kwh(seconds))
    # A reading is the mean of its window, so energy meets the tariff up to that much later.
    lagged = np.convolve(
        np.pad(true_kwh, (WINDOW_S - 1, 0), "edge"), [1 / WINDOW_S] * WINDOW_S, "valid"
    )
    true_cost = PUE * lagged @ [price_at(second) for second in seconds[:-1]]
    figures = charged | {key: after[key] - before[key] for key in ("totalKWh", "cost")}
    truth = true | {"totalKWh": true_kwh.sum(), "cost": true_cost}
    print({key: f"{figures[key] / truth[key] - 1:+.1%}" for key in figures})  # noqa: T201

    assert charged.keys() == names
    assert figures == pytest.approx(truth, rel=0.05)
    assert sum(charged.values()) + after["idleKWh"] == pytest.approx(after["totalKWh"], abs=2e-6)
    assert after["coverage"]["gapNodeHours"] == before["coverage"]["gapNodeHours"]
    node_hours = after["coverage"]["nodeHours"] - before["coverage"]["nodeHours"]
    assert node_hours * 3600 == pytest.approx(2 * (through - since), abs=0.1)
    assert workloads == {f"{pod[0]}/Pod/{name}" for name, pod in PODS.items()}
