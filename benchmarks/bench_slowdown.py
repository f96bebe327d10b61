"""The feedback loop on real processes, which are slowed by the clocks of their emulated GPUs.

The controller sees only their counters, through Prometheus. The benchmark reads the clocks from
the cards, and measures the slowdowns itself.

Each process stands for a Job's pod with one GPU, and counts steps of hashing and sleeping. A duty
cycle slows the hashing in proportion to its card's clock ceiling, and the sleep stays the same. All
cards show the same use and draw, so only the counters tell the processes apart. The signal's window
is a twentieth of the default, so a real loop takes twenty times as long to settle.

Midway the controller is killed, and later one process stops exporting. At the end each card is
switched between its last ceiling and none, which gives the true slowdown. That may exceed the limit
by no more than its 95 % interval. A run takes nine minutes.
"""

import argparse
import asyncio
import itertools
import json
import math
import signal
import statistics
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families
from scipy import stats

from benchmarks import paced_worker
from benchmarks.report import Scoreboard
from joulie.kube.pod_resources import list_pod_devices
from joulie.kube.resources import WORKLOAD_POLICIES
from joulie.sim.sandbox.processes import LOOPBACK, free_port
from joulie.sim.sandbox.reaper import leave_no_process_behind
from tests.faults.lab import open_lab
from tests.support.cluster import http_get, pod_manifest
from tests.support.scratch import scratch_directory
from tests.support.specs import pool, write_spec
from tests.support.waiting import eventually

NODE, NAMESPACE = "gpu-0", "default"
POLICIES = WORKLOAD_POLICIES.path(namespace=NAMESPACE)
COMPUTING = {"computes": 1.0, "mixed": 0.4, "waits": 0.05}  # the share of each one's time
LIMIT_PCT = 10
BOUND_PCT = 100 / (1 + LIMIT_PCT / 100)
WINDOW_SECONDS = 12
LONGEST_PROBE_SECONDS = 2.5 * WINDOW_SECONDS  # full speed for longer than this is a decision
SETTLED_PCT = 2  # a clock that stays this near to its last value has settled
ROUNDS, ROUND_SECONDS = 60, 1.0
SETTINGS = {
    "POLICY_TYPE": "adaptive",
    "GOVERNOR_CONTROL": "gpu",
    "GOVERNOR_WRITES": "true",
    "RECONCILE_INTERVAL": "2s",
    "ADAPTIVE_SIGNAL_WINDOW": f"{WINDOW_SECONDS}s",
}


@dataclass
class Worker:
    """A Job's pod, its card, and the process that does its work."""

    name: str
    pod: str
    card: Path
    scraped_port: int = field(default_factory=free_port)
    own_port: int = field(default_factory=free_port)
    ceilings: list = field(default_factory=list)  # (time, percent) at each change, without probes
    limited_at: float = 0.0  # when its card was last seen under a ceiling

    def clock_pct(self):
        return 100 * eventually(lambda: paced_worker.clock_of(self.card), pause=0.001)

    def set_clock(self, pct):
        top = int((self.card / "clocks_max_sm_mhz").read_text())
        lock = "none" if pct == 100 else f"0,{round(top * pct / 100)}"
        (self.card / "locked_gpu_clocks").write_text(f"{lock}\n")

    def count(self):
        """The time, and the steps done by then."""
        began, page = time.monotonic(), http_get(f"http://{LOOPBACK}:{self.own_port}")
        at = (began + time.monotonic()) / 2
        return at, next(text_string_to_metric_families(page)).samples[0].value

    def status(self, lab):
        policy = lab.request("GET", f"{POLICIES}/{self.name}")
        return next(iter(policy.get("status", {}).get("workloads", ())), {})

    def note_ceiling(self, now):
        if (pct := self.clock_pct()) < 100:
            self.limited_at = now
        elif now - self.limited_at < LONGEST_PROBE_SECONDS:
            return
        if not self.ceilings or pct != self.ceiling:
            self.ceilings.append((now, pct))

    @property
    def ceiling(self):
        return self.ceilings[-1][1]

    @property
    def settled_at(self):
        def is_near(change):
            return abs(change[1] - self.ceiling) <= SETTLED_PCT

        return [*itertools.takewhile(is_near, reversed(self.ceilings))][-1][0]

    @property
    def reversals(self):
        rises = [b > a for (_, a), (_, b) in itertools.pairwise(self.ceilings)]
        return sum(a != b for a, b in itertools.pairwise(rises))


def start_worker(lab, name, duty):
    """Create a Job, and start a process on the card that the kubelet gives its pod."""
    anywhere = [{"effect": "NoSchedule", "operator": "Exists"}]
    pod = pod_manifest(name, requests={"cpu": "1", "nvidia.com/gpu": "1"}, tolerations=anywhere)
    # All cards show the same use and draw, which therefore tell the controller nothing.
    pod["metadata"] = {"annotations": {"sim.joulie.io/gpu-util-pct": "100"}}
    job = {"metadata": {"name": name}, "spec": {"template": pod}}
    lab.request("POST", f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs", job)
    state = lab.tree(NODE) / "state"

    def devices():
        held = asyncio.run(list_pod_devices(state / "kubelet.sock", 30))
        return [each for each in held if each.pod.startswith(f"{NAMESPACE}/{name}-")]

    (device,) = eventually(devices, pause=0.25)
    (card,) = (f.parent for f in state.glob("nvml/gpu*/uuid") if device.name in f.read_text())
    worker = Worker(name, device.pod.partition("/")[2], card)
    arguments = card, COMPUTING[name], duty, worker.scraped_port, worker.own_port
    lab.plane.processes.start(name, [sys.executable, paced_worker.__file__, *map(str, arguments)])
    eventually(worker.count)
    return worker


def scrape(lab, workers):
    """Have Prometheus scrape each worker with its pod's labels, as a PodMonitor would."""
    targets = [
        {
            "targets": [f"{LOOPBACK}:{each.scraped_port}"],
            "labels": {"namespace": NAMESPACE, "pod": each.pod},
        }
        for each in workers
    ]
    path = lab.plane.state / "prometheus.json"
    config = json.loads(path.read_text())
    job = {"job_name": "workers", "scrape_interval": "1s", "static_configs": targets}
    config["scrape_configs"].append(job)
    path.write_text(json.dumps(config))
    lab.process("prometheus").send_signal(signal.SIGHUP)
    query = f"{lab.endpoints['prometheus']}/api/v1/query?query={paced_worker.COUNTER}"
    eventually(lambda: len(json.loads(http_get(query))["data"]["result"]) == len(workers), pause=1)


def add_policy(lab, worker):
    head = {"apiVersion": "joulie.io/v1alpha1", "kind": "WorkloadPolicy"}
    spec = {
        "selector": {"matchLabels": {"job-name": worker.name}},
        "maxSlowdown": f"{LIMIT_PCT}%",
        "signal": {"progress": paced_worker.COUNTER},
    }
    lab.request("POST", POLICIES, head | {"metadata": {"name": worker.name}, "spec": spec})


def watch(workers, seconds):
    until = time.monotonic() + seconds
    while (now := time.monotonic()) < until:
        for each in workers:
            each.note_ceiling(now)
        time.sleep(0.25)


def restart_controller(lab, board, workers):
    """Kill the controller. A successor that knew nothing would begin again at the bound."""
    deepest = workers[-1]
    lab.kill("controller")
    watch(workers, 2)
    before, known, seen = deepest.ceiling, deepest.status(lab), len(deepest.ceilings)
    lab.start("controller")
    watch(workers, 5 * WINDOW_SECONDS)
    highest = max(pct for _, pct in deepest.ceilings[seen - 1 :])
    earlier, later = (
        each.get("measured", {}).get("comparisons", 0) for each in (known, deepest.status(lab))
    )
    board.at_most(f"{deepest.name}: clock when the controller is killed", before, 85, "%")
    board.at_most("  highest ceiling in the next five windows", highest, before + SETTLED_PCT, "%")
    board.at_least("  comparisons in its status by then", later, earlier + 1)


def stop_signal(lab, board, worker):
    began = time.monotonic()
    lab.process(worker.name).send_signal(signal.SIGUSR1)
    eventually(lambda: worker.status(lab)["reason"] == "NoSignal", pause=0.25)
    eventually(lambda: BOUND_PCT <= worker.clock_pct() < 100)
    seconds = time.monotonic() - began
    board.at_most(f"{worker.name}: back at the bound without its counter", seconds, 30, "s")
    board.at_most("  its clock then", worker.clock_pct(), BOUND_PCT + 1, "%")


def true_slowdowns(workers):
    """Each one's slowdown at its last ceiling, and half of its 95 % interval, in percent.

    The cards change between that ceiling and none, so that a drift in the machine's speed cancels.
    """

    def paces(limited):
        for each in workers:
            each.set_clock(each.ceiling if limited else 100)
        time.sleep(0.05)
        before = [each.count() for each in workers]
        time.sleep(ROUND_SECONDS)
        after = [each.count() for each in workers]
        return [(b[1] - a[1]) / (b[0] - a[0]) for a, b in zip(before, after, strict=True)]

    rounds = [paces(limited=number % 4 in (1, 2)) for number in range(ROUNDS)]
    for own in zip(*rounds, strict=True):
        fours = [own[first : first + 4] for first in range(0, ROUNDS, 4)]
        slowdowns = [100 * ((a + d) / (b + c) - 1) for a, b, c, d in fours]
        error = stats.t.ppf(0.975, len(fours) - 1) * stats.sem(slowdowns)
        yield statistics.fmean(slowdowns), error


def report(board, worker, status, truth, began, ended):
    (slowdown, error), measured = truth, status.get("measured", {})
    highest = {"computes": BOUND_PCT + 1, "mixed": BOUND_PCT - 5, "waits": 70}[worker.name]
    name = f"{worker.name} ({COMPUTING[worker.name]:.0%} computing), {status['reason']}"
    board.at_most(f"{name}: clock", worker.ceiling, highest, "%")
    board.at_most("  true slowdown there", slowdown, LIMIT_PCT + error, "%")
    board.at_most("    error of that measurement (95 %)", error, 1.5, "points")
    board.note("  ceiling in its status", status.get("clockCeilingPct", math.nan), "%")
    board.note("  slowdown in its status", measured.get("slowdownPct", math.nan), "%")
    board.note("    uncertainty", measured.get("uncertaintyPct", math.nan), "points")
    board.note("    measured at a ceiling of", measured.get("clockCeilingPct", math.nan), "%")
    board.note("    comparisons", measured.get("comparisons", 0))
    board.note("  time limited in its status", status["limitedSeconds"], "s")
    board.note("  lowest ceiling of the run", min(pct for _, pct in worker.ceilings), "%")
    latest = ended - began - 3 * WINDOW_SECONDS
    board.at_most("  time to settle", worker.settled_at - began, round(latest), "s")
    board.at_most("  reversals", worker.reversals, 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=7.5, help="for which the loop runs")
    parser.add_argument("--duty", type=float, default=0.3, help="of a core, at the top clock")
    options = parser.parse_args()
    board = Scoreboard(f"Real processes on emulated GPUs, each allowed {LIMIT_PCT} % of slowdown")
    with scratch_directory() as directory:
        spec = write_spec(directory, pool("nvidia-h100-sxm-4gpu", "gpu"))
        with open_lab(directory, spec, SETTINGS) as lab:
            workers = [start_worker(lab, name, options.duty) for name in COMPUTING]
            scrape(lab, workers)
            began = time.monotonic()
            for each in workers:
                add_policy(lab, each)
            watch(workers, 20 * options.minutes)
            restart_controller(lab, board, workers)
            watch(workers, began + 60 * options.minutes - time.monotonic())
            ended, statuses = time.monotonic(), [each.status(lab) for each in workers]
            stop_signal(lab, board, workers[-1])
            for part in ("controller", f"agent-{NODE}", "simulator"):
                lab.kill(part)
            truths = list(true_slowdowns(workers))
    for worker, status, truth in zip(workers, statuses, truths, strict=True):
        report(board, worker, status, truth, began, ended)
    board.finish()


if __name__ == "__main__":
    leave_no_process_behind()
    main()
