"""The replay engine's speed, memory and scaling: `python -m benchmarks.bench_replay`."""

import resource
import time
from dataclasses import replace

import numpy as np

from benchmarks.report import Scoreboard
from joulie.api.units import DAY
from joulie.sim.replay.engine import simulate
from joulie.sim.replay.policies import usual_policies
from joulie.sim.world.workloads.scenario import load_scenario

SEED = 1
POLICY = "queue_aware_v1"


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


def main():
    board = Scoreboard(f"Replay, in CPU time, under {POLICY} unless named")
    small = cpu_seconds(*one_day(500, 10_000), POLICY)
    day = one_day(5000, 100_000)
    large = cpu_seconds(*day, POLICY)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    board.at_most("a day of 5,000 nodes and 100,000 jobs", large, 90, "s")
    board.at_most("its peak memory", peak_mb, 1000, "MB")
    board.at_most("its time over that of 500 nodes and 10,000 jobs", large / small, 15, "x")
    board.note("the day of 5,000 nodes, adaptive", cpu_seconds(*day, "adaptive"), "s")

    mixed = load_scenario("mixed")
    week = mixed.jobs(SEED)
    for policy in usual_policies():
        board.note(f"a week of mixed, {policy}", cpu_seconds(mixed.machines, week, policy), "s")
    # No two requests alike, which is the queue's worst case.
    flood = [
        replace(job, submit_s=0.0, memory_gib=job.memory_gib * (1 - turn / 1e6))
        for turn, job in enumerate(week)
    ]
    board.note("that week's jobs all at once", cpu_seconds(mixed.machines, flood, POLICY), "s")
    board.finish()


if __name__ == "__main__":
    main()
