"""Scrapes of the DCGM port of a real simulator process, beside a real API server.

Every card is held by a pod of its own, through a claim, and the pool has the physics on.
"""

import asyncio
import statistics
import time

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.fleet import control_plane, for_each
from benchmarks.report import Scoreboard
from joulie.kube.client import KubeClient
from joulie.kube.credentials import from_kubeconfig
from joulie.kube.dra import RESOURCE_CLAIMS
from joulie.kube.resources import NODES, PODS
from joulie.sim.sandbox.processes import LOOPBACK, free_port
from joulie.sim.sandbox.reaper import leave_no_process_behind
from joulie.sim.simulator.gpus.kinds import MODELS, POOLS, SLICES
from tests.sim.simulator.gpus.manifests import ENERGY, NOTEBOOKS_IDLE, holding, model, node, pool
from tests.support.cluster import http_get
from tests.support.waiting import eventually

NODE_COUNT, GPUS_PER_NODE = 1000, 8
GPUS = NODE_COUNT * GPUS_PER_NODE
SCRAPES = 20
READ_BY_THE_FLEETS = {each.plural for each in (MODELS, POOLS, SLICES, RESOURCE_CLAIMS, NODES, PODS)}


async def add_node(client, index):
    await client.create(NODES, node(f"gpu-{index}"))
    for card in range(GPUS_PER_NODE):
        name, labels = f"job-{index}-{card}", {"job": "trainer" if card else "notebook"}
        pod, claim = holding(name, f"gpu-{card}", on=f"gpu-{index}", labels=labels)
        request = {"name": "gpu", "exactly": {"deviceClassName": "gpu"}}
        spec = {"devices": {"requests": [request]}}
        await client.create(RESOURCE_CLAIMS, claim | {"spec": spec}, "default")
        await client.patch(RESOURCE_CLAIMS, name, claim, namespace="default", subresource="status")
        await client.create(PODS, pod, "default")


def api_requests(cluster):
    """As the API server counts them. Watches stay open, so they are left out."""

    async def read():
        credentials = await from_kubeconfig(str(cluster.kubeconfig))
        async with KubeClient(credentials, "benchmark") as client:
            return await client.request("GET", "/metrics")

    page = asyncio.run(read()).decode()
    lines = [line for line in page.splitlines(True) if line.startswith("apiserver_request_total")]
    return sum(
        count
        for family in text_string_to_metric_families("".join(lines))
        for _, labels, count, *_ in family.samples
        if labels["resource"] in READ_BY_THE_FLEETS and labels["verb"] != "WATCH"
    )


def wait_until_quiet(cluster):
    """The simulator first publishes the pool and starts the pods."""
    earlier = None
    while earlier != (earlier := api_requests(cluster)):
        time.sleep(5)


def measure(cluster, board):
    for_each(cluster, range(NODE_COUNT), add_node)
    cluster.post(MODELS.path(), model())
    spec = {"gpusPerNode": GPUS_PER_NODE, "physics": True, "utilization": NOTEBOOKS_IDLE}
    cluster.post(POOLS.path(), pool(**spec))
    address = f"{LOOPBACK}:{free_port()}"
    simulator = cluster.start("simulator", {"SIM_GPU_METRICS_ADDR": address})
    eventually(lambda: cluster.get(POOLS.path())["items"][0]["status"]["devicesPublished"], 600)
    wait_until_quiet(cluster)

    before, seconds = api_requests(cluster), []
    for _ in range(SCRAPES):
        began = time.perf_counter()
        page = http_get(f"http://{address}/metrics")
        seconds.append(time.perf_counter() - began)
        time.sleep(0.3)  # so that the scrapes meet every part of the physics step
    requests = api_requests(cluster) - before

    series = [line for line in page.splitlines() if not line.startswith("#")]
    held = sum(line.startswith(ENERGY) and 'container="train"' in line for line in series)
    board.at_least("GPUs with a pod and an energy counter", held, GPUS)
    board.note("series", len(series))
    board.note("size", len(page) / 1e6, "MB")
    board.note("scrape, median", statistics.median(seconds), "s")
    board.at_most(f"scrape, slowest of {SCRAPES}", max(seconds), 1, "s")
    board.at_most("requests to the API server meanwhile", requests, 0)
    board.note("the simulator's resident memory", simulator.process.memory_info().rss / 1e6, "MB")


if __name__ == "__main__":
    leave_no_process_behind()
    board = Scoreboard(f"DCGM port: {GPUS:,} GPUs on {NODE_COUNT:,} nodes")
    with control_plane() as cluster:
        measure(cluster, board)
    board.finish()
