"""The scheduling simulation: how often kube-scheduler agrees with it, and what a tenant can cost.

For `agreement`, each seed draws a small cluster with about 100 pending pods, and creates it in a
real API server. An extender records the nodes that pass kube-scheduler's filters and refuses them
all, so no pod is bound. The controller's own watches read the same objects, and the two sets of
nodes are compared for each pod. The shares describe this generator, and no real workload. Only
single pods on awake nodes are covered.

`agreement` takes about four seconds a seed, and `tenants` about a minute.
"""

import argparse
import gc
import time

from benchmarks.fleet import control_plane
from benchmarks.report import Scoreboard
from joulie.api.labels import ZONE
from joulie.control.readings import Readings
from joulie.sim.sandbox.reaper import leave_no_process_behind
from tests.support.agreement import compare
from tests.support.random_clusters import UNREAD
from tests.support.tenants import ABUSES, TenantCluster


def report(board, title, verdicts, *, exact):
    pods, pairs = len(verdicts), sum(v.nodes for v in verdicts)
    offered = [len(v.wrongly_offered) for v in verdicts if v.wrongly_offered]
    refused = [len(v.wrongly_refused) for v in verdicts if v.wrongly_refused]
    print(f"{title}: {pods:,} pods, {pairs:,} pairs of a pod and a node")
    board.note("pods that kube-scheduler has a node for", sum(bool(v.real) for v in verdicts))
    board.note("pairs that it takes", sum(len(v.real) for v in verdicts))
    board.note("pods that agree", 100 * sum(v.ours == v.real for v in verdicts) / pods, "%")
    board.note("pairs that agree", 100 * (1 - sum(offered + refused) / pairs), "%")
    for unit, count in (("pods", len), ("pairs", sum)):
        board.at_most(f"we refuse a node that it takes, {unit}", count(refused), 0)
        if exact:
            board.at_most(f"we offer a node that it refuses, {unit}", count(offered), 0)
        else:
            board.note(f"we offer a node that it refuses, {unit}", count(offered))


def agreement(board, options):
    """Every second cluster also has rules that are known not to be read."""
    by_unread = {False: [], True: []}
    with control_plane() as cluster:
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            unread = seed % 2 == 1
            by_unread[unread] += (verdicts := compare(cluster, seed, unread=unread))
            for v in verdicts:
                if v.wrongly_refused or (v.wrongly_offered and not unread):
                    print(f"  seed {seed}, {v.pod.key}, {v.pod.rules}: {sorted(v.ours ^ v.real)}")
    report(board, "Clusters with only the rules that are read", by_unread[False], exact=True)
    report(board, "Clusters with unread rules too", by_unread[True], exact=False)
    report(board, "All clusters", by_unread[False] + by_unread[True], exact=False)
    print("Pods that were offered a node too many, by their unread rule")
    for name in [*(rule.__name__ for rule in UNREAD), ""]:
        own = [bool(v.wrongly_offered) for v in by_unread[True] if v.pod.unread == name]
        board.note(f"{name or 'none of its own'}, of {len(own)}", sum(own))


def tenants(board, options):
    print(f"The first pass after {options.pods:,} such pods have come to {options.nodes:,} nodes")
    for abuse in (None, *ABUSES):
        cluster = TenantCluster(ADAPTIVE_STANDBY="true", SLEEP_SPARE=1)
        for zone in "abcd":
            cluster.add_nodes(options.nodes // 4, labels={ZONE: zone})
        cluster.step()
        if abuse:
            abuse(cluster, options.pods)
        else:
            cluster.add_pods(options.pods)
        gc.collect()
        began = time.process_time()
        cluster.planner.plan(Readings(), cluster.now + 1)
        name = abuse.__name__ if abuse else "plain pods"
        board.at_most(name, time.process_time() - began, 1, "CPU s")


def main():
    parts = {part.__name__: part for part in (agreement, tenants)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--seeds", type=int, default=40, help="at least 2")
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--nodes", type=int, default=5000, help="for `tenants`")
    parser.add_argument("--pods", type=int, default=2000, help="for `tenants`")
    options = parser.parse_args()
    if not set(options.parts) <= set(parts) or options.seeds < 2:
        parser.error(f"choose among {', '.join(parts)}, with at least two seeds")

    board = Scoreboard("The scheduling simulation")
    for name in options.parts or parts:
        parts[name](board, options)
    board.finish()


if __name__ == "__main__":
    leave_no_process_behind()
    main()
