"""The controller on a real API server and a real Prometheus, at a fleet's size and a tenth of it.

Heartbeats take minutes, and nothing here speeds them up: a full run lasts about 20 minutes.
The controller has its default interval. Only its rate limit is raised, which shortens the first
rollout and leaves nothing but its own restraint to hold the writes down.
"""

import argparse
import asyncio
import bisect
import random
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field

from prometheus_client.parser import text_string_to_metric_families

from benchmarks import fleet
from benchmarks.report import Scoreboard
from joulie.api.times import format_time, parse_time
from joulie.control.registry import DEFAULT_POLICY, POLICIES
from joulie.kube.client import KubeClient
from joulie.kube.credentials import from_kubeconfig
from joulie.kube.informer import Informer
from joulie.kube.resources import NODE_HARDWARES, NODE_TWINS
from joulie.service.lifecycle import in_background
from joulie.sim.sandbox.reaper import leave_no_process_behind
from tests.controller.harness import web_server
from tests.support.cluster import TWINS, http_get
from tests.support.waiting import eventually

PODS_PER_NODE = 4
AGENT_HEARTBEAT = 300
PASS_CPU = "joulie_controller_pass_cpu_seconds"
KINDS = ("nodes", "pods", "nodetwins", "nodehardwares")


class Exporter:
    """A power gauge for each CPU, and with `gpus` for each GPU. Constant until `restless`."""

    def __init__(self, nodes, *, restless=False, gpus=False):
        self.nodes, self.restless, self.gpus = nodes, restless, gpus

    def __call__(self, _):
        chance = random.Random(time.time() if self.restless else 0)
        lines = []
        for index in range(self.nodes):
            name, kind = fleet.node_name(index), fleet.machine(index)
            parts = ["cpu"] * fleet.SOCKETS + ["gpu"] * (kind.gpus if self.gpus else 0)
            lines += (
                f'hw_power_watts{{k8s_node_name="{name}",hw_type="{part}",hw_id="{number}"}} '
                f"{kind.tdp * chance.uniform(0.1, 0.6) / len(parts)}\n"
                for number, part in enumerate(parts)
            )
        return 200, "".join(lines).encode()


@dataclass
class Window:
    """What happened while the controller was watched."""

    status_writes: list[float] = field(default_factory=list)
    oldest_status: float = 0.0
    requests: Counter = field(default_factory=Counter)
    cpu_each_second: list[float] = field(default_factory=list)  # running totals

    @property
    def cpu_per_minute(self):
        totals = self.cpu_each_second
        return 60 * (totals[-1] - totals[0]) / (len(totals) - 1)

    @property
    def cpu_of_a_pass(self):
        """From outside and from above: the busiest five seconds hold a pass, its query and more."""
        totals = self.cpu_each_second
        return max(later - earlier for earlier, later in zip(totals, totals[5:], strict=False))

    @property
    def busiest_minute(self):
        times = self.status_writes
        return max((bisect.bisect(times, at + 60) - i for i, at in enumerate(times)), default=0)


def cpu_seconds(service):
    return sum(service.process.cpu_times()[:2])


def cpu_of_a_scrape(service):
    before = cpu_seconds(service)
    http_get(f"{service.url}/metrics")
    return cpu_seconds(service) - before


def samples(page, name):
    """The samples whose names begin so. Parsing all of a large page of metrics takes seconds."""
    wanted = "".join(line for line in page.splitlines(True) if line.startswith(name))
    return [each for family in text_string_to_metric_families(wanted) for each in family.samples]


async def server_metrics(client):
    return (await client.request("GET", "/metrics")).decode()


async def requests_served(client):
    """By the API server's own count."""
    counts = Counter()
    for _, labels, count, *_ in samples(await server_metrics(client), "apiserver_request_total"):
        if labels["resource"] not in KINDS or labels["verb"] == "WATCH":
            continue
        if labels["verb"] in ("GET", "LIST"):
            counts["reads"] += count
        elif not labels["subresource"]:
            counts["plan writes"] += count
    return counts


async def observe(cluster, controller, nodes, seconds):
    window = Window()

    def rewritten(_, old, new):
        if old and new:
            window.status_writes.append(time.time())
            window.oldest_status = max(window.oldest_status, time.time() - old[0])

    def summary(twin):
        return parse_time(twin.status.last_updated), twin.metadata.resource_version

    async def agents(client):
        for index in range(nodes):
            due = began + index * AGENT_HEARTBEAT / nodes
            await asyncio.sleep(due - time.monotonic())
            patch = {"status": {"updatedAt": format_time(time.time())}}
            await client.patch(NODE_HARDWARES, fleet.node_name(index), patch, subresource="status")

    async with KubeClient(await from_kubeconfig(str(cluster.kubeconfig)), "benchmark") as client:
        twins = Informer(client, NODE_TWINS, summary, on_change=rewritten)
        async with in_background(twins.run()):
            await twins.synced.wait()
            before = await requests_served(client)
            began = time.monotonic()
            async with in_background(agents(client)):
                for second in range(seconds + 1):
                    await asyncio.sleep(began + second - time.monotonic())
                    window.cpu_each_second.append(cpu_seconds(controller))
            unwritten = time.time() - min(updated for updated, _ in twins.items.values())
            window.oldest_status = max(window.oldest_status, unwritten)
        window.requests = await requests_served(client) - before
    return window


def start(cluster, prometheus, name, policy, settings=None, wait=True):
    environ = {
        "POLICY_TYPE": policy,
        "NODE_SELECTOR": "joulie.io/managed=true",
        "NODE_POWER_SOURCE": "prometheus",
        "PROMETHEUS_ADDRESS": prometheus,
        "KUBE_CLIENT_QPS": "1000",
        "LEADER_ELECT": "true",
        "POD_NAMESPACE": "default",
    }
    return cluster.start("controller", environ | (settings or {}), name=name, wait=wait)


def wait_for_rollout(controller, nodes):
    def reported():
        time.sleep(max(5, nodes / 250))  # a scrape is not free
        writes = samples(http_get(f"{controller.url}/metrics"), "joulie_controller_writes_total")
        done = {"step": "report_plan", "result": "success"}
        return any(each.labels == done and each.value >= nodes for each in writes)

    eventually(reported, timeout=900)


@contextmanager
def planned_fleet(nodes, policy):
    exporter = Exporter(nodes)
    with fleet.control_plane() as cluster, web_server(exporter) as address:
        prometheus = cluster.plane.start_prometheus({"fleet": address}, "15s")
        fleet.fill(cluster, nodes=nodes, pods=PODS_PER_NODE * nodes)
        eventually(
            lambda: '"value"' in http_get(f"{prometheus}/api/v1/query?query=count(hw_power_watts)")
        )
        leader = start(cluster, prometheus, "leader", policy)
        wait_for_rollout(leader, nodes)
        yield cluster, exporter, prometheus, leader


def seconds_to_lift_a_cap(cluster):
    twins = cluster.get(TWINS)["items"]
    name = next(t["metadata"]["name"] for t in twins if t["status"]["schedulableClass"] == "eco")
    began = time.monotonic()
    cluster.add_pod("urgent", performance=True, nodeName=name)

    def lifted():
        spec = cluster.get(f"{TWINS}/{name}")["spec"]
        return spec["scheduling"]["draining"] or spec["profile"] == "performance"

    eventually(lifted)
    return time.monotonic() - began


def seconds_to_take_over(cluster, prometheus, leader, policy):
    """From `kill -9` to the standby's first write."""
    start(cluster, prometheus, "standby", policy)
    began = time.monotonic()
    leader.kill()
    twin = f"{TWINS}/{fleet.node_name(0)}"
    cluster.delete(twin)
    eventually(lambda: cluster.find(twin))
    return time.monotonic() - began


def judge_writes(board, window, policy):
    board.note("  all CPU a minute, with status writes and watches", window.cpu_per_minute, "s")
    board.at_most("  reads", window.requests["reads"], 0)
    if policy == "adaptive":  # its CPU caps follow the readings
        board.note("  spec and label writes", window.requests["plan writes"])
    else:
        board.at_most("  spec and label writes", window.requests["plan writes"], 0)
    board.at_most("  status writes in the busiest minute", window.busiest_minute, 2000)
    board.at_most("  oldest status", window.oldest_status, 300, "s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--minutes", type=int, default=4, help="length of each observation")
    parser.add_argument("--policy", choices=list(POLICIES), default=DEFAULT_POLICY)
    options = parser.parse_args()
    nodes, seconds, policy = options.nodes, 60 * options.minutes, options.policy
    board = Scoreboard(f"Controller, {policy}, {nodes} nodes and {PODS_PER_NODE * nodes} pods")

    with planned_fleet(nodes, policy) as (cluster, exporter, prometheus, leader):
        steady = asyncio.run(observe(cluster, leader, nodes, seconds))
        memory = leader.peak_megabytes
        board.at_most("Steady: CPU of a pass", steady.cpu_of_a_pass, 1, "s")
        judge_writes(board, steady, policy)

        exporter.restless = True
        restless = asyncio.run(observe(cluster, leader, nodes, seconds))
        board.at_most("Every node's power changing: CPU of a pass", restless.cpu_of_a_pass, 1, "s")
        judge_writes(board, restless, policy)

        planning = leader.metric(f"{PASS_CPU}_sum") / leader.metric(f"{PASS_CPU}_count")
        board.note("Planning alone, mean CPU of a pass", planning, "s")
        board.note("CPU of one scrape of /metrics", cpu_of_a_scrape(leader), "s")
        board.note(
            "From a performance pod's binding to its cap lifted",
            seconds_to_lift_a_cap(cluster),
            "s",
        )
        board.at_most("Peak memory", leader.peak_megabytes, 400, "MB")
        takeover = seconds_to_take_over(cluster, prometheus, leader, policy)
        board.at_most("From kill -9 to the standby's first write", takeover, 20, "s")

    with planned_fleet(nodes // 10, policy) as (cluster, _, _, leader):
        small = asyncio.run(observe(cluster, leader, nodes // 10, seconds))
        growth = steady.cpu_per_minute / small.cpu_per_minute
        board.at_most(f"Growth from {nodes // 10} nodes: steady CPU a minute", growth, 12, "times")
        board.at_most("  peak memory", memory / leader.peak_megabytes, 12, "times")
    board.finish()


if __name__ == "__main__":
    leave_no_process_behind()
    main()
