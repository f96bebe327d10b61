"""The stock kube-scheduler's rate beside the controller, when most nodes are on standby.

It is set against the rate with the controller's taints alone, and with neither.
"""

import argparse
import asyncio
import time
from collections import Counter

from benchmarks.bench_extender import PODS_PER_NODE, schedule
from benchmarks.fleet import control_plane, fill, for_each
from benchmarks.report import Scoreboard
from joulie.api.labels import MANAGED
from joulie.api.taints import STANDBY_RANK, rank_of
from joulie.kube.client import KubeClient
from joulie.kube.credentials import from_kubeconfig
from joulie.kube.informer import Informer
from joulie.kube.resources import NODE_TWINS, NODES
from joulie.service.lifecycle import in_background
from joulie.sim.sandbox.reaper import leave_no_process_behind

PODS_PER_STANDBY_RUN = 2500
STANDBY = {"POLICY_TYPE": "adaptive", "ADAPTIVE_STANDBY": "true", "NODE_SELECTOR": MANAGED}
HURRIED = {
    "ADAPTIVE_STANDBY_PER_MINUTE": 100_000,
    "SLEEP_AFTER": "1s",
    "RECONCILE_INTERVAL": "5s",
    "KUBE_CLIENT_QPS": 2000,
}
SET_UP_SECONDS = 300


def list_nodes(cluster):
    async def listed():
        credentials = await from_kubeconfig(str(cluster.kubeconfig))
        async with KubeClient(credentials, "benchmark") as client:
            nodes = Informer(client, NODES, lambda node: node)
            watching = asyncio.create_task(nodes.run())
            await nodes.synced.wait()
            watching.cancel()
        return dict(nodes.items)

    return asyncio.run(listed())


def set_taints(cluster, by_node):
    async def write(client, name):
        await client.patch(NODES, name, {"spec": {"taints": by_node[name] or None}})

    for_each(cluster, by_node, write)


def put_on_standby(cluster, nodes):
    """A controller without its usual holds and limits plans the fleet and taints it."""

    async def settled():
        credentials = await from_kubeconfig(str(cluster.kubeconfig))
        async with KubeClient(credentials, "benchmark") as client:
            ranks = Informer(client, NODES, lambda node: rank_of(node) or None)
            twins = Informer(client, NODE_TWINS, lambda twin: twin.status.last_updated or None)
            async with in_background(ranks.run(), twins.run()):
                before = None
                for _ in range(SET_UP_SECONDS // 5):
                    await asyncio.sleep(5)
                    now = len(twins.items), dict(ranks.items)
                    if now == before and now[0] == nodes and len(now[1]) >= nodes // 2:
                        return
                    before = now
        raise TimeoutError(f"{now[0]} twins and {len(now[1])} tainted nodes\n{controller.log}")

    controller = cluster.start("controller", STANDBY | HURRIED)
    asyncio.run(settled())
    controller.stop()


def standby(nodes):
    """The arms run in an order that cancels a steady drift, and that retaints only twice."""
    board = Scoreboard(f"Standby, {nodes:,} nodes and {PODS_PER_NODE * nodes:,} pods")
    began, pods = time.monotonic(), min(PODS_PER_STANDBY_RUN, 2 * nodes)
    runs = {"with Joulie": [], "with its taints alone": [], "without Joulie": []}
    fleet, astray = {}, Counter()  # the Nodes as last listed, and the pods on those on standby

    def measure(arm):
        result = schedule(cluster, "", sum(map(len, runs.values())), pods)
        runs[arm].append(result)
        if arm != "without Joulie":
            fleet.update(list_nodes(cluster))
            astray[arm] += sum(rank_of(fleet[name]) == STANDBY_RANK for name in result.nodes)
        board.note(f"at {time.monotonic() - began:.0f} s, {arm}", pods / result.seconds, "pods/s")

    def measure_with_controller():
        controller = cluster.start("controller", STANDBY)
        time.sleep(2 + nodes / 1000)  # its first pass
        measure("with Joulie")
        controller.stop()

    with control_plane() as cluster:
        fill(cluster, nodes=nodes, pods=PODS_PER_NODE * nodes)
        board.note("filled after", time.monotonic() - began, "s")
        put_on_standby(cluster, nodes)
        board.note("tainted after", time.monotonic() - began, "s")
        measure_with_controller()
        measure("with its taints alone")
        ranks = Counter(map(rank_of, fleet.values()))
        taints = {name: node.spec.taints for name, node in fleet.items() if node.spec.taints}
        set_taints(cluster, dict.fromkeys(taints))
        measure("without Joulie")
        measure("without Joulie")
        set_taints(cluster, taints)
        measure("with its taints alone")
        measure_with_controller()

    board.at_least("nodes on standby", ranks[STANDBY_RANK], nodes // 2)
    board.note("nodes without a taint", ranks[0])
    rates = {}
    for arm, own in runs.items():
        count, cpu_s = pods * len(own), sum((run.cpu_s for run in own), Counter())
        rates[arm] = count / sum(run.seconds for run in own)
        board.note(f"{arm}: rate", rates[arm], "pods/s")
        for process in ("kube-scheduler", "controller"):
            if process in cpu_s:
                board.note(f"{arm}: {process}, CPU for a pod", 1000 * cpu_s[process] / count, "ms")
        board.note(f"{arm}: all processes, CPU for a pod", 1000 * cpu_s.total() / count, "ms")
        if arm in astray:
            board.note(f"{arm}: pods bound on standby", 100 * astray[arm] / count, "%")
    board.note("taints alone ÷ without", rates["with its taints alone"] / rates["without Joulie"])
    board.at_least("with ÷ without", rates["with Joulie"] / rates["without Joulie"], 0.9)
    board.finish()


if __name__ == "__main__":
    leave_no_process_behind()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000, help="the targets are for 5000")
    standby(parser.parse_args().nodes)
