"""What the energy accounts cost the controller and the API server, at a large cluster's size.

The controller's own accounting runs in this process, on a clock that jumps from one measurement to
the next. Its nodes, pods and readings are made up in memory, and it writes to a real API server.
Queries to Prometheus are therefore not counted. The server's heap is measured with a tenth of the
retained days, and scaled up.
"""

import argparse
import asyncio
import gc
import random
import statistics
import time
from datetime import date, timedelta

import aiohttp
import msgspec
import numpy as np
import psutil

from benchmarks import fleet
from benchmarks.bench_controller import samples, server_metrics
from benchmarks.report import Scoreboard
from joulie.api.energy import DAY_LABEL, OTHERS
from joulie.api.hardware import NodeHardware
from joulie.api.hosts import Host
from joulie.api.labels import POWER_PROFILE
from joulie.api.pod_details import DetailedPod
from joulie.api.units import DAY, HOUR
from joulie.control.planner import Planner
from joulie.control.pods import PodInfo
from joulie.control.readings import PodUsageReadings, PowerHistory, Readings, SourceNames
from joulie.controller.energy.loop import AccountingLoop
from joulie.controller.energy.rates import RateSource
from joulie.kube.client import KubeClient
from joulie.kube.credentials import from_kubeconfig
from joulie.kube.resources import ENERGY_ACCOUNTS
from joulie.service.clock import Clock
from joulie.service.lifecycle import in_background
from joulie.sim.sandbox.reaper import leave_no_process_behind
from tests.controller.harness import dependencies
from tests.support.cluster import ACCOUNTS, pod_manifest

PODS_PER_NODE, PODS_PER_WORKLOAD = 10, 5
MEASUREMENTS = 14  # of a minute each, so the placement is estimated anew among them
SAMPLED = 10  # one in so many of the retained days is stored, to measure the API server
SETTINGS = {
    "POLICY_TYPE": "adaptive",
    "ADAPTIVE_STANDBY": "true",
    "NODE_POWER_SOURCE": "prometheus",
    "RECONCILE_INTERVAL": "1m",
    "ENERGY_TEAM_LABEL": "team",
    "ENERGY_CURRENCY": "EUR",
    "ENERGY_PRICE": "0.21",
    "ENERGY_CARBON_INTENSITY": "380",
    "ENERGY_CARBON_KIND": "location-based",
}


def pod(number, nodes, namespaces):
    workload, index = number // PODS_PER_WORKLOAD, number % nodes
    requests = {"cpu": str(1 + number % 7), "memory": "8Gi"}
    if number // nodes < (machine := fleet.machine(index)).gpus // 2:
        requests[f"{machine.gpu_entry.vendor}.com/gpu"] = "1"
    manifest = pod_manifest(f"pod-{number}", requests=requests, nodeName=fleet.node_name(index))
    owner = {"kind": "StatefulSet", "name": f"payments-worker-{workload}", "controller": True}
    manifest["metadata"] |= {
        "namespace": f"product-area-{workload % namespaces}",
        "uid": str(number),
        "labels": {"team": f"team-{workload % 200}"},
        "ownerReferences": [owner],
    }
    return PodInfo.of(msgspec.convert(manifest, DetailedPod), POWER_PROFILE)


def fill(state, nodes, namespaces):
    """Gives the change that each pod makes."""
    for index in range(nodes):
        name = fleet.node_name(index)
        state.set_node(name, msgspec.convert(fleet.node(index), Host))
        hardware = {"spec": {"nodeName": name}, "status": fleet.hardware(index)}
        state.set_hardware(name, msgspec.convert(hardware, NodeHardware))
    pods = (pod(number, nodes, namespaces) for number in range(PODS_PER_NODE * nodes))
    return [state.set_pod(each.key, each) for each in pods]


def measure(state, history, now):
    table, chance = state.table, random.Random(now)
    watts = [fleet.machine(row).tdp * chance.uniform(0.3, 0.6) for row in range(len(table.names))]
    pods = state.pods.by_key
    cores = {key: own.demand.cores * chance.random() for key, own in pods.items()}
    cards = {key: chance.uniform(100, 250) for key, own in pods.items() if own.demand.gpus}
    power = history.record(table.rows, np.array(watts), now, now)
    return Readings(power, usage=PodUsageReadings(now, 300, cores, cards))


async def cost_of(work):
    """Its CPU time in all threads, the most CPU for which it held the event loop, and its time."""
    marks = []

    async def tick():
        while True:
            marks.append(time.thread_time())
            await asyncio.sleep(0)
            marks.append(time.thread_time())
            await asyncio.sleep(0.002)

    async with in_background(tick()):
        await asyncio.sleep(0)
        cpu, began = time.process_time(), time.monotonic()
        await work
        cpu, seconds = time.process_time() - cpu, time.monotonic() - began
    return cpu, max(np.diff([*marks, time.thread_time()])), seconds


def megabytes():
    gc.collect()
    return psutil.Process().memory_info().rss / 1e6


async def server_megabytes(client):
    """What the API server's heap holds after a collection."""
    await client.request("GET", "/debug/pprof/heap", query={"gc": "1"})
    page = await server_metrics(client)
    return samples(page, "go_memstats_heap_alloc_bytes")[0].value / 1e6


async def account(board, cluster, client, session, options):
    now = (time.time() // DAY) * DAY + HOUR
    clock = Clock(lambda: now, lambda: now)
    deps = dependencies(client, clock, **SETTINGS)
    state, settings = deps.cache.state, deps.settings
    changes = fill(state, options.nodes, options.namespaces)
    planner = Planner(state, settings.planning, settings.policy)
    history = PowerHistory(settings.power_source(SourceNames("prometheus", "", "")))
    plan = planner.plan(measure(state, history, now), now)

    memory = megabytes()
    for change in changes:
        deps.cache.timeline.note(change, now - HOUR)
    rates = RateSource(session, settings, deps.metrics, clock)
    loop = AccountingLoop(deps, client, planner.calibration, rates, None, lambda: True)
    steps, writes, peak = [], [], 0.0
    server = cluster.plane.processes.find("kube-apiserver")
    server_cpu = sum(server.cpu_times()[:2])
    for _ in range(MEASUREMENTS):
        readings = measure(state, history, now)
        planner.calibration.observe(readings)
        loop.follow(plan, readings)
        steps.append(await cost_of(loop.step()))
        writes.append(await cost_of(loop.writer.write()))
        now, peak = now + 60, max(peak, megabytes())
    server_cpu = (sum(server.cpu_times()[:2]) - server_cpu) / (MEASUREMENTS - 1)

    (cpu, held, _), (write_cpu, write_held, seconds) = (np.array(x[1:]).T for x in (steps, writes))
    board.note("CPU of a measurement, median", statistics.median(cpu), "s")
    board.at_most("  the most", max(cpu), 1, "s")
    board.note("CPU of writing all three accounts, median", statistics.median(write_cpu), "s")
    board.note("  the API server's", server_cpu, "s")
    board.note("  time, median", statistics.median(seconds), "s")
    board.at_most("Most CPU without a turn for other tasks", max(*held, *write_held), 0.5, "s")
    board.at_most("Memory that accounting adds, with a reading of use", peak - memory, 90, "MB")
    series = sum(len(family.samples) for family in deps.metrics.energy.collect())
    board.at_most("Metric series", series, 600)
    return settings.account_store


async def retain(board, cluster, client, settings):
    accounts = cluster.get(ACCOUNTS)["items"]
    assert len(accounts) == 3, "the accounts were not stored"
    stored_mb = server_mb = 0.0
    for stored in accounts:
        spec, size = stored["spec"], len(msgspec.json.encode(stored))
        by, days = spec["by"], settings.days_of(spec["by"])
        board.at_most(f"An account by {by}", size / 1e3, 1000, "kB")
        board.note("  named rows", sum(not row["name"].endswith(OTHERS) for row in spec["rows"]))
        before, copies = await server_megabytes(client), -(-days // SAMPLED)
        for age in range(1, copies + 1):
            day = date.fromisoformat(spec["day"]) - timedelta(age)
            labels = stored["metadata"]["labels"] | {DAY_LABEL: f"{day:%Y%m%d}"}
            copy = {"metadata": {"name": f"{day}-{by}", "labels": labels}, "spec": spec}
            await client.create(ENERGY_ACCOUNTS, copy)
        stored_mb += days * size / 1e6
        own = (await server_megabytes(client) - before) * days / copies
        server_mb += own
        board.note(f"  the API server's heap for {days} days, from {copies}", own, "MB")
    board.note("All retained accounts, as JSON", stored_mb, "MB")
    board.note("  in the API server's heap", server_mb, "MB")


async def run(board, cluster, options):
    credentials = await from_kubeconfig(str(cluster.kubeconfig))
    async with KubeClient(credentials, "benchmark") as client, aiohttp.ClientSession() as session:
        settings = await account(board, cluster, client, session, options)
        await retain(board, cluster, client, settings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--namespaces", type=int, default=2000)
    options = parser.parse_args()
    size = f"{options.nodes} nodes, {PODS_PER_NODE * options.nodes} pods"
    board = Scoreboard(f"Energy accounts, {size} and {options.namespaces} namespaces")
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 2**30)  # as in a service, which collects in full by the clock
    with fleet.control_plane() as cluster:
        asyncio.run(run(board, cluster, options))
    board.finish()


if __name__ == "__main__":
    leave_no_process_behind()
    main()
