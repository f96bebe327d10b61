"""How long jobs wait under `adaptive` when a third of them arrive in large batches.

Each of those jobs is moved to the next multiple of four hours. The waits are simulated.
"""

import argparse
import math
from dataclasses import replace

from benchmarks.report import Scoreboard
from joulie.api.units import HOUR
from joulie.sim.replay.comparison import class_limits
from joulie.sim.replay.engine import simulate
from joulie.sim.replay.experiment import ReplayOptions, plan
from joulie.sim.replay.measures import measure
from joulie.sim.replay.policies import ADAPTIVE, ADAPTIVE_NO_EXTENDER, BASELINE
from joulie.sim.sandbox.reaper import leave_no_process_behind
from joulie.sim.world.workloads.scenario import load_scenario

EVERY = 4 * HOUR


def in_batches(jobs):
    """A gang moves as one, or not at all."""
    numbers = {}
    moved = (
        replace(job, submit_s=math.ceil(job.submit_s / EVERY) * EVERY)
        if numbers.setdefault(job.gang or job.name, len(numbers)) % 3 == 0
        else job
        for job in jobs
    )
    return sorted(moved, key=lambda job: job.submit_s)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="*", default=[11, 12, 13])
    seeds, board = parser.parse_args().seeds, Scoreboard("Added p95 wait, the worst of any seed")
    for name in ("h100", "cpu"):
        experiment = plan(load_scenario(name), ReplayOptions(days=3))
        scenario, added_s = experiment.scenario, {}
        for seed in seeds:
            jobs = in_batches(experiment.jobs(seed, None))
            runs = {
                policy: simulate(scenario.machines, jobs, policy, seed, climate=scenario.climate)
                for policy in (BASELINE, ADAPTIVE, ADAPTIVE_NO_EXTENDER)
            }
            usual = measure(runs.pop(BASELINE), jobs, None).classes
            for policy, run in runs.items():
                for kind, own in measure(run, jobs, None).classes.items():
                    extra_s = own.wait_s.p95 - usual[kind].wait_s.p95
                    added_s.setdefault((policy, kind), []).append(extra_s)
        for (policy, kind), seconds in added_s.items():
            limit_s = class_limits(kind, experiment.settings).extra_wait_s
            board.at_most(f"{name}, {policy}, {kind}", max(seconds), limit_s, "s")
    board.finish()


if __name__ == "__main__":
    leave_no_process_behind()
    main()
