"""One node's agent in a small cluster and in a large, busy one: memory, CPU and latency.

The agent has in-cluster credentials and its default intervals, and is scraped every 15 s. Its
node is a temporary tree with 2 sockets, 256 CPUs and 8 GPUs behind a scripted nvidia-smi, whose
own CPU time is not counted. Both caps and both governor presets are in force. In one case the
twin also lists pods with limits of their own, and a kubelet with 110 pods tells who holds each GPU.
Meanwhile twins' statuses are written 50 times a second.
"""

import argparse
import itertools
import json
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks import fleet
from benchmarks.report import Scoreboard
from joulie.api.labels import digest
from joulie.sim.sandbox.processes import LOOPBACK, free_port
from joulie.sim.sandbox.reaper import leave_no_process_behind
from joulie.sim.sandbox.roles import ROLES
from tests.agent.governing import EPP, locks, word
from tests.agent.plans import reported, results
from tests.support.cluster import TWINS, Service, http_get
from tests.support.machine import MICRO, Machine, number, put
from tests.support.pod_resources import PodResourcesServer, plugin
from tests.support.waiting import eventually

NODE = fleet.node_name(0)
CPUS, GPUS, PODS = 256, 8, 110
SCRAPE_SECONDS = 15
CHANGES = 15
IN_CLUSTER = """
import pathlib, sys
from joulie.cli.main import main
from joulie.kube import credentials
credentials.SERVICE_ACCOUNT_DIR = pathlib.Path(sys.argv.pop(1))
main()
"""


def plan(pct, cpu_preset):
    ceiling = {"preset": "efficient", "computeClockCeilingPctOfMax": pct}
    return {
        "cpu": {"packagePowerCapPctOfMax": pct, "governor": {"preset": cpu_preset}},
        "gpu": {"powerCap": {"capPctOfMax": pct}, "governor": ceiling},
    }


def listing(pods, limit):
    return {"spec": {"gpu": {"standardPods": [{"pod": digest(pod)} | limit for pod in pods]}}}


def limit_each_gpu(cluster, machine, kubelet):
    """Give all GPUs but the first to listed pods, so that both GPU controls ask at every pass."""
    names = [f"tenant/workload-{index}-5d8f7c9b6d-x2x7k" for index in range(PODS)]
    kubelet.pods = {name: {"name": "main", "cpu_ids": [0, 1]} for name in names}
    for index, name in enumerate(names[:GPUS]):
        kubelet.pods[name] |= plugin("nvidia.com/gpu", f"GPU-0000000{index}")
    limit = {"capWattsPerGpu": 220, "computeClockCeilingPctOfMax": 50}
    cluster.patch(f"{TWINS}/{NODE}", listing(names[1:GPUS], limit))
    gpu = machine.nvml / f"gpu{GPUS - 1}"
    eventually(lambda: (word(gpu / "power.limit"), locks(gpu)[0]) == ("220.00", "345,900"))
    return names[1:GPUS]


def latencies_by_pod(cluster, machine, pods):
    """From sending a twin with other caps for the listed pods until the last GPU holds its own."""
    limit_file, taken = machine.nvml / f"gpu{GPUS - 1}/power.limit", []
    for watts in itertools.islice(itertools.cycle([210, 230]), CHANGES):
        started = time.monotonic()
        cluster.patch(f"{TWINS}/{NODE}", listing(pods, {"capWattsPerGpu": watts}))
        eventually(lambda watts=watts: float(word(limit_file)) == watts, pause=0.005)
        taken.append(time.monotonic() - started)
        time.sleep(1)
    cluster.patch(f"{TWINS}/{NODE}", listing([], {}))
    return {"a pod's GPU cap": taken}


def equip(machine, *, limits):
    machine.cpus(per_socket=CPUS // 2)
    for index in range(CPUS):
        machine.governed(index)
    for index in range(GPUS):
        machine.nvidia(index)
    limit = 165 if limits else None
    return [machine.zone(f"intel-rapl:{i}", f"package-{i}", limit) for i in (0, 1)]


def start(cluster, machine):
    plane = cluster.plane
    kubeconfig = json.loads(plane.add_account("joulie-agent", ROLES["agent"]).read_text())
    account = put(machine.root / "account", token=kubeconfig["users"][0]["user"]["token"])
    (account / "ca.crt").write_bytes(plane.identities.ca_file.read_bytes())
    agent = Service("agent", f"{LOOPBACK}:{free_port()}", plane.processes)
    environ = machine.environ | {
        "NODE_NAME": NODE,
        "GOVERNOR_WRITES": "true",
        "METRICS_ADDR": agent.address,
        "KUBERNETES_SERVICE_HOST": LOOPBACK,
        "KUBERNETES_SERVICE_PORT": plane.server.rpartition(":")[2],
    }
    cluster.patch(f"{TWINS}/{NODE}", {"spec": plan(60, "efficiency")})
    plane.processes.start("agent", [sys.executable, "-c", IN_CLUSTER, account, "agent"], environ)
    plane.processes.wait_until_ready("agent", f"{agent.url}/readyz")
    eventually(lambda: results(cluster, NODE) == ("applied", "applied"))
    eventually(lambda: reported(cluster, NODE, "cpuGovernor")["result"] == "applied")
    eventually(lambda: reported(cluster, NODE, "gpuGovernor")["result"] == "applied-unverified")
    return agent


def cpu_percent(cluster, agent, nodes, seconds):
    before, started, scrapes = sum(agent.process.cpu_times()[:2]), time.monotonic(), 0
    for write in itertools.count():
        if (elapsed := time.monotonic() - started) >= seconds:
            break
        if elapsed >= scrapes * SCRAPE_SECONDS:
            http_get(f"{agent.url}/metrics")
            scrapes += 1
        # Its own twin once a minute, as the controller would.
        index = 1 + write % (nodes - 1) if write % 3000 else 0
        status = {"status": fleet.twin_status(index, write)}
        cluster.patch(f"{TWINS}/{fleet.node_name(index)}/status", status)
        time.sleep(max(0, started + write / 50 - time.monotonic()))
    return 100 * (sum(agent.process.cpu_times()[:2]) - before) / elapsed


def latencies(cluster, machine, zones):
    """From sending a twin that changes everything until the last device holds each new setting."""
    gpu = machine.nvml / f"gpu{GPUS - 1}"
    policy = machine.sys / f"devices/system/cpu/cpufreq/policy{CPUS - 1}"
    readers = {
        "CPU cap": lambda: number(zones[-1] / "constraint_0_power_limit_uw") / MICRO,
        "GPU cap": lambda: float(word(gpu / "power.limit")),
        "CPU preset": lambda: word(policy / EPP),
        "GPU clock ceiling": lambda: locks(gpu)[0],
    }
    changes = itertools.cycle(
        [
            (plan(100, "balanced"), (165, 400, "balance_performance", "345,1785")),
            (plan(60, "efficiency"), (99, 240, "balance_power", "345,1065")),
        ]
    )
    taken = {what: [] for what in readers}
    for spec, values in itertools.islice(changes, CHANGES):
        awaited, started = dict(zip(readers, values, strict=True)), time.monotonic()
        cluster.patch(f"{TWINS}/{NODE}", {"spec": spec})
        while awaited:
            for what, value in list(awaited.items()):
                if readers[what]() == value or time.monotonic() - started > 30:
                    taken[what].append(time.monotonic() - started)
                    del awaited[what]
            time.sleep(0.005)
        time.sleep(1)
    return taken


def measure(cluster, nodes, seconds, board, *, limits=True, by_pod=False):
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="joulie-bench-"))
        machine = Machine(Path(directory))
        kubelet = stack.enter_context(PodResourcesServer().serving(machine.kubelet_socket))
        zones = equip(machine, limits=limits)
        agent = start(cluster, machine)
        case = f"{nodes} nodes, {'RAPL' if limits else 'DVFS'}{', listed pods' * by_pod}"
        pods = limit_each_gpu(cluster, machine, kubelet) if by_pod else []
        board.at_most(f"{case}: CPU", cpu_percent(cluster, agent, nodes, seconds), 0.5, "% core")
        if limits:
            if by_pod:
                times = latencies_by_pod(cluster, machine, pods)
            else:
                times = latencies(cluster, machine, zones)
            for what, taken in times.items():
                board.note(f"{case}: twin to {what}, median", statistics.median(taken), "s")
                board.at_most(f"{case}: twin to {what}, slowest of {CHANGES}", max(taken), 1, "s")
        board.at_most(f"{case}: peak memory", agent.peak_megabytes, 60, "MB")
        agent.stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--seconds", type=float, default=120)
    options = parser.parse_args()
    board = Scoreboard("Agent")
    with fleet.control_plane() as cluster:
        fleet.fill(cluster, nodes=5, twins=True)
        measure(cluster, 5, options.seconds, board)
        measure(cluster, 5, options.seconds, board, limits=False)
        measure(cluster, 5, options.seconds, board, by_pod=True)
        fleet.fill(cluster, nodes=options.nodes, twins=True, first=5)
        measure(cluster, options.nodes, options.seconds, board)
    board.finish()


if __name__ == "__main__":
    leave_no_process_behind()
    main()
