"""Deferral over the German and the Californian year of 2023, beside perfect foresight.

The controller's planner runs through the year on a simulated fleet that has room, and restarts at
random. It learns the next local day's prices at 13:00 local time. Of carbon, it knows only the
hours that are over, and the intensities are averages. A saving is of the Jobs' own cost or carbon
at a steady draw, against starting each at once.

The first days also run through replay, where each Job takes a whole node. On the smaller fleet the
cheap hours cannot hold all the Jobs, while the foresight that they are compared with ignores room.
"""

import argparse
import random
import time
from functools import partial
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np

from benchmarks.report import Scoreboard
from joulie.api.times import parse_time
from joulie.api.units import HOUR
from joulie.control.forecasts import PAST_DAYS, Forecasts, published
from joulie.sim.replay.engine import simulate
from joulie.sim.sandbox.reaper import leave_no_process_behind
from joulie.sim.world.inputs.grid import read_prices
from tests.sim.replay.test_engine import gpu_job, gpu_node, variables
from tests.support.deferral import JobCluster, hourly

DATA = Path(__file__).parents[2] / "shared" / "data" / "grid"
MARKETS = {
    "Germany": ("de", ZoneInfo("Europe/Berlin")),
    "California": ("caiso", ZoneInfo("America/Los_Angeles")),
}
RUN_H, WAIT_H = 4, 24
EVERY_H = 5  # so that Jobs are created at every hour of the day in turn
RESTARTS_PER_HOUR = 0.1
TARGET_SHARE = 0.7
REPLAY_DAYS = 14
AMPLE_NODES, FEW_NODES = 6, 2  # a job takes a whole one, and up to five wait at once
MANY_JOBS, MANY_NODES, TARGET_SECONDS = 10_000, 1000, 1.0


def read_series(path):
    """The first column of values, which must have every hour."""
    rows = [line.split(",") for line in path.read_text().splitlines()[1:]]
    series = hourly([row[1] for row in rows], parse_time(rows[0][0]))
    assert series.starts.tolist() == [parse_time(row[0]) for row in rows]
    return series


def only_the_past(series, now):
    """The hours that are over. The last one's value is taken to hold for the present hour."""
    hour = int(np.searchsorted(series.starts, now))
    first = max(0, hour - 24 * PAST_DAYS)
    known = series.values[first:hour]
    return hourly([*known, *known[-1:]], series.starts[first])


def run_means(series, starts):
    edges, totals = np.append(series.starts, series.ends[-1]), np.append(0, series.values.cumsum())
    return (
        np.interp(starts + RUN_H * HOUR, edges, totals) - np.interp(starts, edges, totals)
    ) / RUN_H


def through_planner(series, goal, known_at):
    """When each Job was created, and when it was let go."""
    cluster, chance, jobs = JobCluster(2, DEFERRAL_GOAL=goal), random.Random(1), []
    cluster.now = series.starts[0]
    for hour in range(len(series.starts)):
        cluster.forecasts = Forecasts(**{goal: known_at(cluster.now)})
        if hour % EVERY_H == 0 and hour + WAIT_H + RUN_H <= len(series.starts):
            jobs.append(cluster.hold(str(hour), WAIT_H, RUN_H))
        if chance.random() < RESTARTS_PER_HOUR:
            cluster.restart()
        cluster.play(1)
    assert not cluster.overbooked
    events = np.mean([len(cluster.told[job.uid]) for job in jobs])
    return *np.array([(job.created_at, cluster.started[job.uid].at) for job in jobs]).T, events


def through_replay(path, zone, nodes):
    """When each job was submitted and when its pod started."""
    created = HOUR * np.arange(0, 24 * REPLAY_DAYS, EVERY_H)
    jobs = [
        gpu_job(str(index), at, RUN_H * HOUR, start_within_s=WAIT_H * HOUR)
        for index, at in enumerate(created.tolist())
    ]
    settings, prices = variables(ENERGY_TIME_ZONE=zone.key), read_prices(str(path))
    machines = [gpu_node(f"node-{index}") for index in range(nodes)]
    result = simulate(machines, jobs, "adaptive-awake", 1, settings=settings, prices=prices)
    return prices.starts_at + created, prices.starts_at + result.start_s


def report(board, title, series, created, started, target=None):
    at_once = run_means(series, created).sum()
    # On hourly values, the best start of a Job that is created on the hour is on the hour too.
    best = run_means(series, created[:, None] + HOUR * np.arange(WAIT_H + 1)).min(1).sum()
    saving, most = 1 - run_means(series, started).sum() / at_once, 1 - best / at_once
    board.note(f"{title}: saving of {len(created):,} Jobs", 100 * saving, "%")
    board.note("  With perfect foresight", 100 * most, "%")
    if target:
        board.at_least("  Share of that", saving / most, target)
    else:
        board.note("  Share of that", saving / most)
    board.note("  Mean wait", (started - created).mean() / HOUR, "h")
    board.at_most("  Late Jobs", int((~(started <= created + WAIT_H * HOUR)).sum()), 0)


def measure_speed(board):
    chance = random.Random(1)
    cluster = JobCluster(MANY_NODES, [chance.uniform(0, 100) for _ in range(48)])
    for number in range(MANY_JOBS):
        size = {"gpus": chance.randint(0, 2), "pods": chance.randint(1, 2)}
        cluster.hold(str(number), chance.uniform(1, 48), chance.uniform(0.1, 6), **size)

    def cpu_of_pass():
        start = time.process_time()
        cluster.look()
        return time.process_time() - start

    title = f"CPU of planning {MANY_JOBS:,} Jobs on {MANY_NODES:,} nodes"
    board.at_most(title, cpu_of_pass(), TARGET_SECONDS, "s")
    board.note("  Of a pass when nothing has changed", 1e6 * cpu_of_pass(), "us")
    cluster.hold("another")
    board.note("  Of one more Job", 1e3 * cpu_of_pass(), "ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA, help="the folder of the series")
    data = parser.parse_args().data
    board = Scoreboard(f"Deferral: Jobs of {RUN_H} h that may wait {WAIT_H} h")
    measure_speed(board)
    for market, (code, zone) in MARKETS.items():
        for goal in ("price", "carbon"):
            if not (path := data / f"{goal}_{code}_2023.csv").is_file():
                print(
                    f"  Skipped {market}, {goal}: there is no {path}; name its folder with --data"
                )
                continue
            series = read_series(path)
            known_at, target = partial(published, series, zone=zone), TARGET_SHARE
            if goal == "carbon":
                known_at, target = partial(only_the_past, series), None
            created, started, events = through_planner(series, goal, known_at)
            report(board, f"{market}, {goal}", series, created, started, target)
            board.note("  Starts announced for each Job", events)
            if goal == "price":
                for nodes, share in (AMPLE_NODES, TARGET_SHARE), (FEW_NODES, None):
                    title = f"{market}, replay on {nodes} nodes"
                    report(board, title, series, *through_replay(path, zone, nodes), share)
    board.finish()


if __name__ == "__main__":
    leave_no_process_behind()
    main()
