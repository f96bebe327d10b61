"""Demand response against its targets in replay, and a rebuild of Emerald AI's field trial.

Each replay cuts 25 % for three hours under `adaptive`, with no meter at the wall. The baseline is
the half hour before, and power is the true mean of each minute from the fifth on.

The rebuild lets the controller steer the trial's six jobs without knowing their published power-cap
curves. It assumes 32 nodes of eight A100s of 400 W, a constant draw for the rest of each host, and
straight lines between the measured caps. It uses caps alone, treats inference as batch work, takes
each job's least throughput as its `max-slowdown`, and weights throughput by GPUs. The trial needs
`../shared/data`. The run ends with tables for docs/results.md.
"""

import csv
import itertools
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from benchmarks.report import Scoreboard
from joulie.sim.replay.engine import simulate
from joulie.sim.replay.experiment import ReplayOptions, plan
from joulie.sim.replay.policies import ADAPTIVE
from joulie.sim.replay.workers import usable_cpus
from joulie.sim.sandbox.reaper import leave_no_process_behind
from joulie.sim.world.traits import Physics
from joulie.sim.world.workloads.scenario import load_scenario
from tests.support.control import Build, gpu_node
from tests.support.metered import MeteredCluster, steady

LOADS = {"h100": 0.85, "production": None}
STARTS = {1: 14, 2: 20, 3: 26}  # the hour of each seed's event
TARGETED = "every standard Job"
CASES = {
    TARGETED: {"suspendable": 1.0},
    "half of them": {"suspendable": 0.5},
    "none": {"suspendable": 0.0},
    "every one, harsh physics": {"suspendable": 1.0, "physics": Physics.HARSH},
}

DATA = Path(__file__).parents[2] / "shared" / "data"
# The trial's jobs, with their GPUs and the least throughput that each allowed.
TRIAL_JOBS = (
    ("ft_llama_8b_p3", 32, 0.75),
    ("infer_llama_8b_32g", 32, 0.5),
    ("infer_llama_8b_48g", 48, 0.9),
    ("infer_llama_8b_48g", 48, 0.75),
    ("pt_mpt_13b_sm", 48, 0.5),
    ("pt_mpt_7b_fast", 48, 0.5),
)
TRIAL_BEFORE_W, TRIAL_DURING_W = 93_300, 63_900
HOST_W = 900  # assumed; the trial's figures are of the GPUs alone
MARGIN = 0.025  # of the baseline, by which the loop aims below its target


class Event(NamedTuple):
    """One event in replay. Power is in points of the baseline, by true one-minute means."""

    minutes_over: int
    highest: float  # above the target, from the fifth minute on
    deepest: float  # below it
    rebound: float  # above the baseline
    performance_pct: float
    later_pct: float  # performance jobs' time from submission to end, against no event
    redone_pct: float  # GPU work that suspensions undid, against that which was done
    was_said: bool  # its status said so if the target was missed


def replay_event(scenario, case, seed):
    hour = STARTS[seed]
    options = ReplayOptions([ADAPTIVE], load=LOADS[scenario], days=(hour + 5) / 24, **CASES[case])
    ran = plan(load_scenario(scenario, demand_response=f"25% at {hour}h for 3h"), options)
    scale = ran.goal.first_scale if ran.goal else None
    jobs = ran.jobs(seed, scale)
    run = partial(
        simulate,
        ran.scenario.machines,
        jobs,
        ADAPTIVE,
        seed,
        services=ran.services(seed, scale),
        climate=ran.scenario.climate,
        settings=ran.settings,
    )
    result = run(demand_responses=ran.demand_responses)
    (event,), later_pct = result.events, 0.0
    if case == TARGETED:  # they may also wait for a node that has been put to sleep
        submit_s = np.array([job.submit_s if job.performance else -1 for job in jobs])
        fast = (event.times.start_s <= submit_s) & (submit_s < event.times.end_s)
        # A dry run, so that the two runs are the same until the start.
        (asked,) = ran.demand_responses
        unshed = run(demand_responses=[replace(asked, spec=replace(asked.spec, dry_run=True))])
        taken_s, usual_s = (np.nansum((r.end_s - submit_s)[fast]) for r in (result, unshed))
        later_pct = 100 * (taken_s / usual_s - 1)
    watts = event.power.between(event.times.start_s + 4 * 60, event.times.end_s)
    points = 100 * (watts - event.target_w) / event.baseline_w
    over, status = int((points > 0).sum()), event.response.status
    return Event(
        over,
        points.max(),
        -points.min(),
        100 * (event.rebound_w / event.baseline_w - 1),
        100 * (event.performance_slowdown or 0.0),
        later_pct,
        100 * event.redone.gpu_s / event.done.gpu_s,
        over < 10 or status.seconds_over_target > 0,
    )


def measure_replays(board):
    runs = list(itertools.product(LOADS, CASES, STARTS))
    with ProcessPoolExecutor(usable_cpus()) as pool:
        events = dict(zip(runs, pool.map(replay_event, *zip(*runs, strict=True)), strict=True))
    rows = []
    for scenario, case in itertools.product(LOADS, CASES):
        own = [events[scenario, case, seed] for seed in STARTS]
        worst = Event(*map(max, zip(*own, strict=True)))
        minutes = ", ".join(str(each.minutes_over) for each in own)
        figures = f"{worst.highest:+.1f} | {worst.deepest:.1f} | {worst.rebound:+.1f}"
        rows.append(f"| `{scenario}` | {case} | {minutes} | {figures} |")
        name = f"{scenario}, {case}"
        if case == TARGETED:
            board.at_most(f"{name}: minutes over", worst.minutes_over, 0)
            board.at_most(f"{name}: performance jobs end", worst.later_pct, 2, "% later")
            board.note(f"{name}: work redone", worst.redone_pct, "%")
            board.at_most(f"{name}: points below", worst.deepest, 5)
        board.at_most(f"{name}: performance work", worst.performance_pct, 2, "%")
        board.at_most(f"{name}: untold misses", sum(not each.was_said for each in own), 0)
    return rows


def measure_passes(board, nodes=5000):
    cluster = MeteredCluster([gpu_node(holders=True)] * nodes)
    for index in range(2 * nodes):
        cluster.start(index // 2, steady(300 + 30 * (index % 4)), 2)
    cluster.run(1)
    cluster.ask(0, 30, reduce_percent=20)
    cluster.run(1)
    plan_once, seconds = cluster.planner.plan, []

    def timed(*arguments):
        began, planned = time.process_time(), plan_once(*arguments)
        seconds.append(time.process_time() - began)
        return planned

    cluster.planner.plan = timed
    cluster.run(2)
    board.note(f"a pass while {nodes:,} nodes shed, median", float(np.median(seconds)), "CPU s")
    board.note("the same with a new reading", max(seconds), "CPU s")


def trial_curves():
    """For each workload, its caps with the watts of a GPU and the throughput under each."""
    with (DATA / "gpu-power" / "emerald_cap_sweep.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    columns = ("GPU power cap", "power per GPU", "normalized throughput")
    return {
        name: np.array([[float(r[c]) for c in columns] for r in rows if r["Workload"] == name]).T
        for name, _, _ in TRIAL_JOBS
    }


def rebuild_trial(curves, *, target_w=None, mean_w=None):
    """The mean watts, the weighted throughput, and the least that a job had over its floor."""
    card = gpu_node("NVIDIA_A100", clocks=False, holders=True)
    gpus = card.hardware["gpu"] | {"count": 8, "capRangePerGpu": {"minWatts": 100, "maxWatts": 400}}
    build = Build(card.allocatable | {"nvidia.com/gpu": "8"}, card.hardware | {"gpu": gpus})
    cluster = MeteredCluster([build] * 32, HOST_W, ADAPTIVE_CAPS=False)
    rows, pods = iter(range(32)), []
    for number, (name, count, floor) in enumerate(TRIAL_JOBS):

        def work(limit, curve=curves[name]):
            return [np.interp(limit.gpu_cap_w or 400, curve[0], each).item() for each in curve[1:]]

        for row in itertools.islice(rows, count // 8):
            key = cluster.start(row, work, 8, max_slowdown=min(0.99, 1 / floor - 1))
            gang = f"job-{number}" * (not name.startswith("infer"))
            cluster.state.set_pod(key, replace(cluster.state.pods.by_key[key], gang=gang))
            pods.append((key, floor))
    hosts_w, baseline_w = 32 * HOST_W, cluster.run(6)[-1]
    cluster.ask(10, 180, target_watts=hosts_w + (target_w or mean_w + MARGIN * baseline_w))
    cluster.run(15)
    watts, speeds = [], []
    for _ in range(175):
        watts += [*cluster.run(1)]
        speeds.append([cluster.speed_of(key) for key, _ in pods])
    over_floor = np.mean(speeds, axis=0) - [floor for _, floor in pods]
    return np.mean(watts) - hosts_w, np.mean(speeds), over_floor.min()


def best_throughput(curves, watts):
    """The most that any choice of caps gives at that power, within the floors."""
    caps, best = np.arange(100, 401), (0.0, 0.0)
    for price in np.geomspace(1e-4, 1e-2, 2000):  # of a watt, in throughput
        total_w = throughput = 0.0
        for name, count, floor in TRIAL_JOBS:
            draw, speed = (np.interp(caps, curves[name][0], each) for each in curves[name][1:])
            chosen = np.where(speed >= floor, speed - price * draw, -np.inf).argmax()
            total_w, throughput = total_w + count * draw[chosen], throughput + count * speed[chosen]
        if total_w <= watts:  # the curves are concave, so a mix of two choices lies between them
            return float(np.interp(watts, (total_w, best[0]), (throughput, best[1]))) / 256
        best = total_w, throughput
    raise ValueError("the floors need more power")


def measure_trial(board):
    curves, rows = trial_curves(), []
    asked = {
        "The trial's target, 25 % below its baseline": {"target_w": 0.75 * TRIAL_BEFORE_W},
        "The power that the trial reached": {"mean_w": TRIAL_DURING_W},
    }
    for name, goal in asked.items():
        watts, throughput, over_floor = rebuild_trial(curves, **goal)
        best = best_throughput(curves, watts)
        board.at_least(f"{name}: least over a floor", over_floor, 0)
        rows.append(f"| {name} | {watts / 1000:.1f} kW | {throughput:.1%} | {best:.1%} |")
    return rows


def main():
    leave_no_process_behind()
    board = Scoreboard("Demand response")
    if not DATA.is_dir():
        print(f"  the trial is skipped, since {DATA} is absent")
    measure_passes(board)
    tables = measure_trial(board) if DATA.is_dir() else [], measure_replays(board)
    print("", *tables[1], "", *tables[0], sep="\n")
    board.finish()


if __name__ == "__main__":
    main()
