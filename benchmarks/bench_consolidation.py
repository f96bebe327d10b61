"""Consolidation's share of the controller's passes, on a large cluster that is held in memory.

It plans an hour for services whose replicas are scattered, each under its own disruption budget.
"""

import argparse
import random
import statistics
import time

from benchmarks.report import Scoreboard
from joulie.sim.sandbox.reaper import leave_no_process_behind
from tests.control.consolidation.services import ServiceCluster
from tests.support.control import pod

REPLICAS = 10


def scattered(nodes, pods):
    cluster, chance = ServiceCluster(nodes, "abc", SLEEP_SPARE=1), random.Random(1)
    for app in map(str, range(pods // REPLICAS)):
        rows, size = chance.sample(range(nodes), REPLICAS), pod(cores=chance.choice([2, 4, 8]))
        cluster.deploy(app, rows, size)
        cluster.budget(app, app)
    return cluster


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    nodes = parser.parse_args().nodes
    board = Scoreboard(f"Consolidation: {nodes} nodes, {10 * nodes} pods, {nodes} budgets")
    cluster, spent = scattered(nodes, 10 * nodes).step(), []
    plan = cluster.planner.plan

    def timed(*args):
        began = time.process_time()
        made = plan(*args)
        spent.append(time.process_time() - began)
        return made

    cluster.planner.plan = timed
    cluster.run(60)
    board.at_most("CPU of the longest pass in an hour", max(spent), 1, "s")
    board.note("  of the median pass", statistics.median(spent), "s")
    board.note("Pods evicted", len(cluster.evicted))
    board.note("Nodes asleep", cluster.phases.count("asleep"))
    board.finish()


if __name__ == "__main__":
    leave_no_process_behind()
    main()
