"""The time of one call of each fake GPU tool, start to exit, on a node with eight GPUs."""

import resource
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.report import Scoreboard
from joulie.sim.sandbox.reaper import leave_no_process_behind
from tests.support.gpu_trees import GpuTree

CALLS = 30
TARGET_MS = 150
INVENTORY = "index,power.min_limit,power.max_limit,power.limit,power.draw,name,power.default_limit"
COMMANDS = {
    "nvidia-smi, the agent's inventory": f"nvidia-smi --query-gpu={INVENTORY} --format=csv",
    "nvidia-smi, set a limit": "nvidia-smi -pl 300",
    "rocm-smi, product and power": "rocm-smi --showproductname --showpower --json",
    "amd-smi, limits": "amd-smi static --limit --json",
}


def milliseconds(tree, command):
    began = time.perf_counter()
    tree.output(command)
    return 1000 * (time.perf_counter() - began)


def children_cpu_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    board = Scoreboard(f"fakesmi, 95th percentile of {CALLS} calls")
    with tempfile.TemporaryDirectory() as directory:
        tree = GpuTree(Path(directory))
        for index in range(8):
            tree.add_nvidia(index)
            tree.add_amd(index)
        for name, command in COMMANDS.items():
            before_s = children_cpu_s()
            times = [milliseconds(tree, command) for _ in range(CALLS)]
            board.at_most(name, statistics.quantiles(times, n=20)[-1], TARGET_MS, "ms")
            board.note("  mean CPU time", 1000 * (children_cpu_s() - before_s) / CALLS, "ms")
    board.finish()


if __name__ == "__main__":
    leave_no_process_behind()
    main()
