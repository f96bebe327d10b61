"""Demand response and deferral in a sandbox, against the simulator's true power.

One performance Job and six standard ones, of which four may be suspended, keep the emulated GPUs
busy while power is cut. Jobs are then held by prices in a ConfigMap. A run takes ten minutes.
"""

import argparse
import json
import time
from itertools import pairwise
from typing import NamedTuple

from benchmarks.report import Scoreboard
from joulie.api import labels
from joulie.api.times import format_time
from joulie.api.units import HOUR
from joulie.sim.sandbox.reaper import leave_no_process_behind
from tests.support.cluster import RESPONSES
from tests.support.command import joulie
from tests.support.sandboxes import Sandbox
from tests.support.scratch import scratch_directory
from tests.support.specs import pool, write_spec
from tests.support.waiting import eventually

SETTINGS = {
    "DEFERRAL": "true",
    "DEMAND_RESPONSE_SUSPEND_JOBS": "true",
    "PRICE_FORECAST": "configmap:spot/prices.csv",
}
JOBS = "/apis/batch/v1/namespaces/default/jobs"
SETTLING, BASELINE, RAMP_IN, HOLD, RAMP_OUT, RECOVERY = 45, 60, 120, 120, 60, 60  # seconds
STEP = 5
NOISE = 1.01  # of a draw that nothing holds back


class Step(NamedTuple):
    """The mean of the true power from `at` on, and the Jobs that were then suspended."""

    at: float
    watts: float
    suspended: set


def add_job(sandbox, name, notes=None, *, gpus=0, pod_notes=None):
    resources = {"requests": {"cpu": 4}, "limits": {"nvidia.com/gpu": gpus}}
    busy = {"sim.joulie.io/gpu-util-pct": "95", "sim.joulie.io/cpu-util-pct": "50"}
    template = {
        "metadata": {"annotations": busy | (pod_notes or {})},
        "spec": {
            "restartPolicy": "Never",
            "tolerations": [{"key": labels.FAKE_NODE, "operator": "Exists"}],
            "containers": [{"name": "main", "image": "never-pulled", "resources": resources}],
        },
    }
    job = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "annotations": notes},
    }
    spec = {"suspend": labels.START_WITHIN in (notes or {}), "template": template}
    sandbox.kubectl("create", "-f", "-", manifest=job | {"spec": spec})


def running(sandbox):
    return {name for name, job in sandbox.objects_at(JOBS).items() if job["status"].get("ready")}


def suspended(sandbox):
    return {name for name, job in sandbox.objects_at(JOBS).items() if job["spec"]["suspend"]}


def watch(sandbox, until):
    seen = []
    while time.time() < until:
        energy = json.loads(sandbox.get("simulator", "/debug/energy"))
        seen.append((energy["at"], energy["totalJoules"], suspended(sandbox)))
        time.sleep(STEP)
    return [Step(a[0], (b[1] - a[1]) / (b[0] - a[0]), a[2]) for a, b in pairwise(seen)]


def mean(steps):
    return sum(step.watts for step in steps) / len(steps)


def shed(sandbox, board, percent):
    add_job(sandbox, "urgent", gpus=4, pod_notes={labels.WORKLOAD_CLASS: "performance"})
    for number in range(6):
        notes = {labels.SUSPENDABLE: "true"} if number < 4 else None
        add_job(sandbox, f"train-{number}", notes, gpus=2)
    eventually(lambda: len(running(sandbox)) == 7)
    start = round(time.time() + SETTLING + BASELINE)
    due, end = start + RAMP_IN, start + RAMP_IN + HOLD
    spec = {"start": format_time(start), "end": format_time(end), "reducePercent": percent}
    spec |= {"baselineWindow": f"{BASELINE}s", "rampIn": f"{RAMP_IN}s"}
    spec |= {"rampOut": f"{RAMP_OUT}s", "recovery": f"{RECOVERY}s"}
    head = {"apiVersion": "joulie.io/v1alpha1", "kind": "DemandResponse"}
    sandbox.kubectl(
        "create", "-f", "-", manifest=head | {"metadata": {"name": "peak"}, "spec": spec}
    )
    steps = watch(sandbox, end + RAMP_OUT + RECOVERY + SETTLING)
    status = sandbox.objects_at(RESPONSES)["peak"]["status"]

    def between(first, last):
        return [step for step in steps if first <= step.at <= last - STEP]

    baseline, held = mean(between(start - BASELINE, start)), between(due, end)
    target = baseline * (1 - percent / 100)
    over = [step.at + STEP for step in between(start, end) if step.watts > target]
    board.note("true baseline", baseline, "W")
    board.note("baseline in the status", status["baselineWatts"], "W")
    board.at_most("time until under the target for good", max(over) - start, RAMP_IN, "s")
    board.at_most("highest power after the ramp", max(s.watts for s in held), target, "W")
    board.at_least("mean power after the ramp", mean(held), target - 0.05 * baseline, "W")
    board.note("that mean in the status", status["meanWatts"], "W")
    board.note("time over the target in the status", status["secondsOverTarget"], "s")
    board.note("Jobs suspended at once", max(len(step.suspended) for step in steps))
    others = {name for step in steps for name in step.suspended} & {"urgent", "train-4", "train-5"}
    board.at_most("Jobs suspended that had not opted in", len(others), 0)
    peak = max(step.watts for step in between(end, end + RAMP_OUT + RECOVERY))
    board.at_most("highest power in the recovery", peak, NOISE * baseline, "W")
    board.at_least("power afterwards", mean(steps[-3:]), 0.95 * baseline, "W")
    board.at_least("Jobs running afterwards", len(running(sandbox)), 7)


def publish_prices(sandbox, cheap_hour):
    """Counted from the present hour."""
    first = time.time() // HOUR * HOUR
    rows = ["time,eur_per_mwh"]
    rows += [f"{format_time(first + n * HOUR)},{20 if n == cheap_hour else 200}" for n in range(24)]
    metadata = {"name": "spot", "namespace": "joulie-system"}
    head = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
    sandbox.kubectl("apply", "-f", "-", manifest=head | {"data": {"prices.csv": "\n".join(rows)}})
    return first + cheap_hour * HOUR


def hold(sandbox, name):
    """Create a Job, and wait until its Event names the cheap hour."""
    cheap_at = format_time(publish_prices(sandbox, 6))
    time.sleep(3 * STEP)  # until the controller has read them
    add_job(sandbox, name, {labels.START_WITHIN: "12h", labels.EXPECTED_DURATION: "15m"})

    def messages():
        events = sandbox.objects("events").values()
        return [each["message"] for each in events if each["involvedObject"]["name"] == name]

    eventually(lambda: any(cheap_at in message for message in messages()))
    assert suspended(sandbox) == {name}


def seconds_until_running(sandbox, name):
    began = time.monotonic()
    eventually(lambda: name in running(sandbox))
    return time.monotonic() - began


def defer(sandbox, board):
    hold(sandbox, "first")
    publish_prices(sandbox, 0)
    seconds = seconds_until_running(sandbox, "first")
    board.at_most("from a low price until a held Job runs", seconds, 30, "s")

    hold(sandbox, "second")
    result = joulie("release", "--kubeconfig", sandbox.directory / "kubeconfig")
    assert result.returncode == 0, result.stderr
    board.at_most("Jobs still held after `joulie release`", len(suspended(sandbox)), 0)
    seconds_until_running(sandbox, "second")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--percent", type=float, default=45, help="the cut")
    parser.add_argument("--policy", default="adaptive")
    options = parser.parse_args()
    settings = SETTINGS | {"POLICY_TYPE": options.policy}
    board = Scoreboard(f"A cut of {options.percent:g} % on 16 busy emulated H100s, then held Jobs")
    with scratch_directory() as directory:
        sandbox = Sandbox(directory / "sandbox")
        spec = write_spec(directory, pool("nvidia-h100-sxm-4gpu", "gpu", 4))
        try:
            up = sandbox.run("up", "--spec", spec, *(f"--set={k}={v}" for k, v in settings.items()))
            assert up.returncode == 0, up.stderr
            shed(sandbox, board, options.percent)
            defer(sandbox, board)
        finally:
            sandbox.run("down")
    board.finish()


if __name__ == "__main__":
    leave_no_process_behind()
    main()
