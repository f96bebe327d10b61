"""The extender as a real process, beside a real API server and kube-scheduler.

Latencies are whole HTTP round trips on one kept-alive loopback connection.
"""

import argparse
import asyncio
import http.client
import json
import multiprocessing
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from benchmarks.fleet import control_plane, fill, for_each, node_name, twin_status
from benchmarks.report import Scoreboard
from joulie.control.registry import DEFAULT_POLICY, POLICIES
from joulie.kube.client import KubeClient, Scope
from joulie.kube.credentials import from_kubeconfig
from joulie.kube.informer import Informer
from joulie.kube.resources import NODE_TWINS, PODS
from joulie.sim.sandbox.reaper import leave_no_process_behind
from tests.support.cluster import http_get, pod_manifest
from tests.support.extender import Extender, asked_pod

PODS_PER_NODE = 4
CALLS = 1000
PODS_PER_SCHEDULER_RUN = 750
# No controller refreshes the twins, and stale ones would be less work for the scheduler.
ENVIRON = {"TWIN_STALENESS_THRESHOLD": "24h"}


@dataclass
class Costs:
    start_cpu_s: float
    prioritize_ms: np.ndarray
    filter_ms: np.ndarray


def timed_calls(extender, path, nodes, turns):
    """One call for each of `turns`. /filter gets a performance pod, which half the nodes fail."""
    requests = {"cpu": "8", "memory": "16Gi", "nvidia.com/gpu": "1"}
    pod = asked_pod(performance=path == "/filter", requests=requests)
    names = [node_name(index) for index in range(nodes)]
    body = json.dumps({"Pod": pod, "Nodes": None, "NodeNames": names}).encode()
    milliseconds = []
    with closing(http.client.HTTPConnection(extender.address, timeout=60)) as connection:
        for _ in turns:
            began = time.perf_counter()
            connection.request("POST", path, body)
            response = connection.getresponse()
            answer = response.read()
            milliseconds.append(1000 * (time.perf_counter() - began))
            assert response.status == 200, answer
    return np.array(milliseconds)


def start_and_measure(cluster, nodes, policy):
    extender = Extender.start(cluster, ENVIRON | {"POLICY_TYPE": policy})
    costs = Costs(
        start_cpu_s=sum(extender.service.process.cpu_times()[:2]),
        prioritize_ms=timed_calls(extender, "/prioritize", nodes, range(CALLS)),
        filter_ms=timed_calls(extender, "/filter", nodes, range(CALLS)),
    )
    return extender, costs


def calls_during_churn(cluster, extender, nodes):
    """While every twin is rewritten as fast as the server allows, and scraped twice a second."""

    async def rewrite(client, index):
        patch = {"status": twin_status(index, reading=1)}
        await client.patch(NODE_TWINS, node_name(index), patch, subresource="status")

    def scrape():
        while True:
            http_get(f"{extender.service.url}/metrics")
            time.sleep(0.5)

    def while_churning():
        while churner.is_alive():
            yield time.sleep(0.005)

    extender.scores([node_name(index) for index in range(nodes)], asked_pod(performance=True))
    # Processes, not threads: the caller must not wait for its own interpreter lock.
    fork = multiprocessing.get_context("fork")
    churner = fork.Process(target=for_each, args=(cluster, range(nodes), rewrite), daemon=True)
    scraper = fork.Process(target=scrape, daemon=True)
    churner.start()
    scraper.start()
    milliseconds = timed_calls(extender, "/prioritize", nodes, while_churning())
    assert churner.exitcode == 0
    assert scraper.is_alive()
    scraper.kill()  # it has inherited our handler for SIGTERM
    return milliseconds


class SchedulerRun(NamedTuple):
    """From the first binding to the last."""

    seconds: float
    cpu_s: Counter  # by process
    nodes: list[str]  # of each pod


def cpu_seconds(cluster):
    processes = cluster.plane.processes
    return Counter(
        {name: sum(processes.find(name).cpu_times()[:2]) for name in processes.running()}
    )


def schedule(cluster, extender_url, run, pods):
    """All the pods are waiting when the scheduler starts."""

    async def add_pod(client, number):
        pod = pod_manifest(f"run-{run}-{number}", performance=number % 4 == 0)
        pod["metadata"]["labels"] = {"run": str(run)}
        await client.create(PODS, pod, "default")

    async def watch_bindings():
        clocks, done = [], asyncio.Event()

        def on_bound(*_):
            if len(bound.items) in (1, pods):
                clocks.append((time.perf_counter(), cpu_seconds(cluster)))
            if len(clocks) == 2:
                done.set()

        credentials = await from_kubeconfig(str(cluster.kubeconfig))
        async with KubeClient(credentials, "benchmark") as client, asyncio.timeout(600):
            scope = Scope(labels=f"run={run}")
            bound = Informer(client, PODS, lambda pod: pod.spec.node_name or None, scope, on_bound)
            watching = asyncio.create_task(bound.run())
            await bound.synced.wait()
            await asyncio.to_thread(cluster.plane.start_scheduler, extender_url, ignorable=False)
            await done.wait()
            watching.cancel()
        (began, cpu_before), (ended, cpu_after) = clocks
        return SchedulerRun(ended - began, cpu_after - cpu_before, list(bound.items.values()))

    for_each(cluster, range(pods), add_pod)
    result = asyncio.run(watch_bindings())
    cluster.plane.processes.stop("kube-scheduler", grace=0)
    return result


def seconds_per_pod(cluster, extender):
    """Wall and CPU, with and without the extender, in an order that cancels a steady drift."""
    seconds = {extender.url: 0.0, "": 0.0}
    for run, url in enumerate(["", extender.url, extender.url, ""]):
        result = schedule(cluster, url, run, PODS_PER_SCHEDULER_RUN)
        seconds[url] += np.array([result.seconds, result.cpu_s.total()])
    return [total / (2 * PODS_PER_SCHEDULER_RUN) for total in seconds.values()]


def with_extender(nodes, policy):
    tenth = nodes // 10
    board = Scoreboard(f"Extender, {policy}, {nodes:,} nodes and {PODS_PER_NODE * nodes:,} pods")

    with control_plane() as cluster:
        fill(cluster, nodes=tenth, pods=PODS_PER_NODE * tenth, twins=True)
        extender, small = start_and_measure(cluster, tenth, policy)
        small_megabytes = extender.service.peak_megabytes
        extender.service.stop()

        fill(cluster, first=tenth, nodes=nodes, pods=PODS_PER_NODE * (nodes - tenth), twins=True)
        extender, large = start_and_measure(cluster, nodes, policy)
        sample = timed_calls(extender, "/prioritize", tenth, range(CALLS))
        board.at_most(f"/prioritize, {tenth:,} names, p50", np.median(sample), 2, "ms")
        for percentile, target in [(50, 8), (99, 20)]:
            latency = np.percentile(large.prioritize_ms, percentile)
            board.at_most(f"/prioritize, {nodes:,} names, p{percentile}", latency, target, "ms")
        board.at_most(f"/filter, {nodes:,} names, p50", np.median(large.filter_ms), 6, "ms")
        slowest = calls_during_churn(cluster, extender, nodes).max()
        board.at_most("slowest call while twins churn and metrics are scraped", slowest, 100, "ms")

        (wall_with, cpu_with), (wall_without, cpu_without) = seconds_per_pod(cluster, extender)
        board.note("kube-scheduler without the extender", 1 / wall_without, "pods/s")
        board.note("kube-scheduler with it", 1 / wall_with, "pods/s")
        board.at_least("with ÷ without", wall_without / wall_with, 0.5)
        # On a busy machine each call waits for a core twice, which these two figures leave out.
        board.note("CPU of all processes for a pod, without", 1000 * cpu_without, "ms")
        board.note("CPU of all processes for a pod, with", 1000 * cpu_with, "ms")

        megabytes = extender.service.peak_megabytes
        board.at_most("peak memory", megabytes, 250, "MB")
        board.note("from start to ready", large.start_cpu_s, "CPU s")
        growth = {
            "/prioritize": np.median(large.prioritize_ms) / np.median(small.prioritize_ms),
            "/filter": np.median(large.filter_ms) / np.median(small.filter_ms),
            "start": large.start_cpu_s / small.start_cpu_s,
            "memory": megabytes / small_megabytes,
        }
        for what, factor in growth.items():
            board.at_most(f"growth from {tenth:,} nodes: {what}", factor, 12, "times")
    board.finish()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000, help="the targets are for 5000")
    parser.add_argument("--policy", choices=list(POLICIES), default=DEFAULT_POLICY)
    options = parser.parse_args()
    with_extender(options.nodes, options.policy)


if __name__ == "__main__":
    leave_no_process_behind()
    main()
