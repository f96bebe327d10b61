"""A performance pod lands on a limited node, under the stock scheduler and with a real agent."""

import itertools
import time

from benchmarks.report import Scoreboard
from joulie.api.labels import HOSTNAME
from joulie.sim.sandbox.reaper import leave_no_process_behind
from tests.faults.lab import open_lab
from tests.faults.truth import read_settings
from tests.support.cluster import PODS, TWINS, pod_manifest
from tests.support.scratch import scratch_directory
from tests.support.specs import pool, write_spec
from tests.support.waiting import eventually

ROUNDS = 5
SETTINGS = {
    "POLICY_TYPE": "adaptive",
    "ADAPTIVE_STANDBY": "true",
    "ADAPTIVE_POOL_HOLD": "0s",
    "SLEEP_SPARE": "0",
}


def gpu_limits(lab, node):
    settings = read_settings(lab.tree(node))
    return [int(value) for path, value in settings.items() if path.endswith("power_limit_mw")]


def lift(lab, name):
    """The seconds from the pod's creation until every GPU of its node has its full limit."""

    def limited_nodes():
        nodes = (twin["metadata"]["name"] for twin in lab.request("GET", TWINS)["items"])
        limits = {node: gpu_limits(lab, node) for node in nodes}
        full = max(itertools.chain(*limits.values()))
        return [(node, full) for node, own in limits.items() if max(own) < full]

    ((node, full),) = eventually(limited_nodes, 180)
    rules = {
        "nodeSelector": {HOSTNAME: node},
        "tolerations": [{"effect": "NoSchedule", "operator": "Exists"}],
    }
    began = time.monotonic()
    lab.request("POST", PODS, pod_manifest(name, performance=True, **rules))
    eventually(lambda: min(gpu_limits(lab, node)) == full, 60, 0.02)
    seconds = time.monotonic() - began
    lab.request("DELETE", f"{PODS}/{name}", {"gracePeriodSeconds": 0})
    return seconds


def main():
    board = Scoreboard("From a performance pod's creation to its node's limit being lifted")
    with scratch_directory() as directory:
        spec = write_spec(directory, pool("nvidia-h100-sxm-4gpu", "gpu", 2))
        with open_lab(directory, spec, SETTINGS | {"RECONCILE_INTERVAL": "10s"}) as lab:
            seconds = [lift(lab, f"fast-{number}") for number in range(ROUNDS)]
    board.note(f"four emulated GPUs, best of {ROUNDS}", min(seconds), "s")
    board.at_most(f"  worst of {ROUNDS}", max(seconds), 2, "s")
    board.finish()


if __name__ == "__main__":
    leave_no_process_behind()
    main()
