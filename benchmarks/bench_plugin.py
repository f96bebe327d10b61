"""`kubectl joulie status` on 5,000 nodes, through real kubectl, from its start to its last line."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.fleet import control_plane, fill
from benchmarks.report import Scoreboard
from joulie.sim.sandbox.reaper import leave_no_process_behind

NODES = 5000
PODS = 20_000
RUNS = 5
TARGET_SECONDS = 3


def timed(cluster, *args):
    """The wall seconds, the plugin's own CPU seconds, and the output."""
    environ = {"PATH": str(Path(sys.executable).parent), "KUBECONFIG": str(cluster.kubeconfig)}
    before, start = os.times(), time.perf_counter()
    output = subprocess.check_output(
        [cluster.plane.binaries / "kubectl", "joulie", *args], env=environ | {"COLUMNS": "200"}
    )
    wall, after = time.perf_counter() - start, os.times()
    cpu = after.children_user + after.children_system
    return wall, cpu - before.children_user - before.children_system, output


def main():
    board = Scoreboard(f"kubectl joulie: {NODES:,} nodes, {PODS:,} pods, median of {RUNS}")
    with control_plane() as cluster:
        fill(cluster, nodes=NODES, pods=PODS, twins=True)
        for args, node_mark in ((["status"], b"\nnode-"), (["status", "-o", "json"], b'"node-')):
            walls, cpus, outputs = zip(*(timed(cluster, *args) for _ in range(RUNS)), strict=True)
            assert all(output.count(node_mark) == NODES for output in outputs)
            assert not any(b"is missing" in out or b"podsError" in out for out in outputs)
            board.at_most(" ".join(args), statistics.median(walls), TARGET_SECONDS, "s")
            board.note("  CPU time of the plugin alone", statistics.median(cpus), "s")
    board.finish()


if __name__ == "__main__":
    leave_no_process_behind()
    main()
