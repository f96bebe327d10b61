"""Power budgets: the time of one allocation, and the `oversubscribed` scenario.

The scenario's work is shaped so that its peaks exceed the limits under `none`. A slowdown is the
mean of seeds 1 to 5, except that the worst job is the worst of all seeds.
"""

import random
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from statistics import fmean, median

import numpy as np

from benchmarks.report import Scoreboard
from joulie.control.budgets.coverage import BudgetCoverage, tabulate
from joulie.control.budgets.ratings import NodeLoad
from joulie.control.budgets.schedule import LimitInForce
from joulie.control.budgets.status import budget_statuses
from joulie.sim.replay.engine import simulate
from joulie.sim.replay.measures import measure
from joulie.sim.sandbox.reaper import leave_no_process_behind
from joulie.sim.world.workloads.scenario import load_scenario
from tests.budgets.site import Server, Site, budget

NODES, RACKS, ROWS = 5000, 225, 24


def allocation(board):
    chance = random.Random(1)

    def load():
        gpus, fast = chance.randint(0, 8), chance.random() < 0.25
        return NodeLoad(chance.uniform(0, 64), gpus, fast, gpus * fast)

    servers = {
        f"n{n}": Server({"rack": f"r{n % RACKS}", "row": f"w{n % RACKS % ROWS}"}, 8, load())
        for n in range(NODES)
    }
    site = Site(servers, [])
    scopes = [{"rack": f"r{n}"} for n in range(RACKS)] + [{"row": f"w{n}"} for n in range(ROWS)]
    for scope in [*scopes, {}]:
        rated = sum(server.rated for server in site.under(budget(1, **scope)))
        site.budgets.append(budget(rated / chance.uniform(1.25, 1.35), **scope))
    site.run(2)

    coverage, labels = BudgetCoverage(), {name: server.labels for name, server in servers.items()}
    coverage.follow(site.budgets, labels)
    seconds = []
    for _ in range(15):
        for server in chance.sample(list(servers.values()), 500):
            server.load = load()
        members = [servers[name].member(name) for name in sorted(servers)]
        limits = [LimitInForce(spec.limit_watts, "") for spec in site.budgets]
        began = time.process_time()
        table = tabulate(site.budgets, members, coverage.follow(site.budgets, labels))
        outcome = site.allocator.plan(table, [limit.watts for limit in limits], site.now)
        budget_statuses(table, outcome, limits, limits, np.zeros(NODES), released=False)
        seconds.append(time.process_time() - began)
        site.run(1)
    name = f"{NODES:,} nodes, {len(site.budgets)} budgets: allocation and statuses"
    board.at_most(f"{name}, median", 1000 * median(seconds), 200, "CPU ms")
    board.at_most("the slowest of 15", 1000 * max(seconds), 200, "CPU ms")


def replay(policy, seed):
    scenario = load_scenario("oversubscribed")
    jobs = scenario.jobs(seed)
    result = simulate(scenario.machines, jobs, policy, seed, budgets=scenario.budgets)
    return measure(result, jobs, None)


def oversubscribed(board):
    policies = ("none", "equal-split", "budgets-only")
    with ProcessPoolExecutor() as pool:
        runs = list(pool.map(replay, *zip(*product(policies, range(1, 6)), strict=True)))
    unmanaged, split, shared = ([run for run in runs if run.policy == p] for p in policies)
    board.at_least("mean load under none", fmean(run.mean_load for run in unmanaged), 0.5)
    least = min(run.violation_s for run in unmanaged)
    board.at_least("over a limit under none, least of 5 seeds", least, 1, "s")
    board.note("the same, mean", fmean(run.violation_s for run in unmanaged), "s")
    board.at_most("over a limit under budgets", sum(run.violation_s for run in shared), 0, "s")
    for name, own in (("equal split", split), ("budgets", shared)):
        board.note(f"{name}: mean slowdown", 100 * fmean(run.mean_slowdown for run in own), "%")
        for kind in ("performance", "standard"):
            spreads = [run.classes[kind].slowdown for run in own]
            board.note(f"{name}: {kind} p95", 100 * fmean(s.p95 for s in spreads), "%")
            board.note(f"{name}: {kind} worst", 100 * max(s.most for s in spreads), "%")
    worst_p95 = max(run.classes["performance"].slowdown.p95 for run in shared)
    board.at_most("performance p95, worst seed", 100 * worst_p95, 5, "%")
    ratio = fmean(run.mean_slowdown for run in shared) / fmean(run.mean_slowdown for run in split)
    board.at_most("mean slowdown against the equal split's", ratio, 0.5)


if __name__ == "__main__":
    leave_no_process_behind()
    scoreboard = Scoreboard("Power budgets (simulated)")
    allocation(scoreboard)
    oversubscribed(scoreboard)
    scoreboard.finish()
