"""The replay engine's speed, memory and scaling: `python -m benchmarks.bench_replay`.

It needs the project's git history, since two of its targets are shares of a released commit's time.

A machine's speed varies, so it unpacks that commit and runs both trees at the same time. The shares
still move by about 0.03 from one run to the next.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.report import Scoreboard
from joulie.api.units import DAY
from joulie.sim.replay.engine import simulate
from joulie.sim.replay.policies import usual_policies
from joulie.sim.sandbox.reaper import leave_no_process_behind
from joulie.sim.world.workloads.scenario import load_scenario
from tests.support.released import RELEASED, ROOT, extract_released

SEED = 1
POLICY = "queue_aware_v1"

# Runs in either tree, whose own copy of this module has the three names.
TIMED = """
import sys
from benchmarks.bench_replay import SEED, cpu_seconds, load_scenario, one_day
mixed = load_scenario("mixed")
work = one_day(5000, 100_000) if sys.argv[1] == "day" else (mixed.machines, mixed.jobs(SEED))
print(cpu_seconds(*work, "adaptive"))
"""


def one_day(nodes, jobs):
    """The `mixed-5k` fleet and a day of its jobs, each thinned evenly to the given number."""
    scenario = load_scenario("mixed-5k")
    machines = scenario.machines[:: len(scenario.machines) // nodes]
    offered = replace(scenario, machines=machines, duration_s=DAY).jobs(SEED)
    assert len(machines) == nodes
    assert len(offered) >= jobs
    return machines, [offered[i] for i in np.linspace(0, len(offered) - 1, jobs).astype(int)]


def cpu_seconds(machines, jobs, policy):
    started = time.process_time()
    result = simulate(machines, jobs, policy, SEED)
    elapsed = time.process_time() - started
    assert not np.isnan(result.end_s).any()
    return elapsed


def timed(tree, span):
    environ = os.environ | {"PYTHONPATH": f"{tree / 'src'}{os.pathsep}{tree}"}
    command = [sys.executable, "-c", TIMED, span]
    return float(subprocess.check_output(command, cwd=tree, env=environ))


def side_by_side(reference, span, rounds):
    """The mean CPU time of this tree and of the reference, which run at the same time.

    A shared machine's speed changes by the minute, so this tree runs for as long as the other does.
    """
    with ThreadPoolExecutor(1) as pool:
        theirs, ours = pool.submit(lambda: [timed(reference, span) for _ in range(rounds)]), []
        while not theirs.done():
            ours.append(timed(ROOT, span))
    return fmean(ours), fmean(theirs.result())


def against_reference(board):
    spans = {"day": ("the day of 5,000 nodes", 1, 1 / 3), "week": ("a week of mixed", 6, 1 / 2)}
    with tempfile.TemporaryDirectory() as scratch:
        if not extract_released(scratch):
            sys.exit(f"this checkout's history lacks commit {RELEASED}")
        for span, (name, rounds, share) in spans.items():
            ours, theirs = side_by_side(Path(scratch), span, rounds)
            board.note(f"{name}, adaptive", ours, "s")
            board.note(f"the same at {RELEASED}", theirs, "s")
            board.at_most("the share of that time", ours / theirs, round(share, 3))


def main():
    board = Scoreboard(f"Replay, in CPU time, under {POLICY} unless named")
    small = cpu_seconds(*one_day(500, 10_000), POLICY)
    day = one_day(5000, 100_000)
    large = cpu_seconds(*day, POLICY)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    board.at_most("a day of 5,000 nodes and 100,000 jobs", large, 90, "s")
    board.at_most("its peak memory", peak_mb, 1000, "MB")
    board.at_most("its time over that of 500 nodes and 10,000 jobs", large / small, 15, "x")
    against_reference(board)

    mixed = load_scenario("mixed")
    week = mixed.jobs(SEED)
    for policy in usual_policies()[:-1]:
        board.note(f"a week of mixed, {policy}", cpu_seconds(mixed.machines, week, policy), "s")
    # No two requests alike, which is the queue's worst case.
    flood = [
        replace(job, submit_s=0.0, memory_gib=job.memory_gib * (1 - turn / 1e6))
        for turn, job in enumerate(week)
    ]
    board.note("that week's jobs all at once", cpu_seconds(mixed.machines, flood, POLICY), "s")
    board.finish()


if __name__ == "__main__":
    leave_no_process_behind()
    main()
