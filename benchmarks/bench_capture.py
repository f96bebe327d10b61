"""`joulie capture` of a week of 5,000 nodes, from a real kube-apiserver and a real Prometheus.

Every Deployment is rolled out once. Prometheus holds a sample for every 30 minutes, so a real one
has far more to read for the same answers.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.fleet import control_plane, fill, for_each, machine, node_name
from benchmarks.report import Scoreboard
from joulie.kube.resources import PODS
from joulie.sim.sandbox.reaper import leave_no_process_behind
from tests.support.cluster import pod_manifest
from tests.support.history import FLAGS, Past

DAY = 86400
REPLICAS = 10  # of each service
NAMESPACES = 100
TARGET_MB = 1000


def namespace(number):
    return f"team-{number % NAMESPACES}"


def gpus(service):
    """One service in ten has a GPU for each replica."""
    return int(service % 10 == 0)


def add_pods(cluster, pods, nodes):
    for number in range(NAMESPACES):
        name = namespace(number)
        cluster.post("/api/v1/namespaces", {"metadata": {"name": name}})
        cluster.post(
            f"/api/v1/namespaces/{name}/serviceaccounts", {"metadata": {"name": "default"}}
        )
    with_gpus = [i for i in range(nodes) if machine(i).gpus and "NVIDIA" in machine(i).gpu]

    async def add(client, number):
        service = number // REPLICAS
        asked = {"cpu": "2", "memory": "4Gi"} | ({"nvidia.com/gpu": "1"} if gpus(service) else {})
        nth = service // 10 * REPLICAS + number % REPLICAS
        node = node_name(with_gpus[nth % len(with_gpus)] if gpus(service) else number % nodes)
        pod = pod_manifest(f"new-{number}", requests=asked, nodeName=node, restartPolicy="Always")
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"s{service}-bbbbb"}
        pod["metadata"] |= {
            "labels": {"pod-template-hash": "bbbbb"},
            "ownerReferences": [owner | {"uid": str(service)}],
        }
        await client.create(PODS, pod, namespace(service))

    for_each(cluster, range(pods), add)


def add_history(past, pods, jobs, nodes):
    """Every service is rolled out once, and its use follows the day."""
    start = past.now - 7 * DAY
    for number in range(pods):
        service = number // REPLICAS
        rollout = start + DAY + service * 7919 % (5 * DAY)

        def cores(times, phase=service):
            return 0.6 + 0.4 * np.sin(times * (2 * math.pi / DAY) + phase)

        for age, suffix, since, until in (
            ("old", "aaaaa", start - DAY // 12, rollout),
            ("new", "bbbbb", rollout, None),
        ):
            name, owner = f"{age}-{number}", f"ReplicaSet/s{service}-{suffix}"
            where, node = namespace(service), node_name(number % nodes)
            past.pod(f"{where}/{name}", owner, since, until, node=node, cores=cores)
            if gpus(service):
                labels = {"exported_namespace": where, "exported_pod": name}
                past.series("DCGM_FI_DEV_GPU_UTIL", labels, lambda t: 90 * cores(t), since, until)
    for number in range(jobs):
        began = start + 3600 + number * (7 * DAY - 6 * 3600) // jobs
        past.job(
            *(f"{namespace(number)}/job-{number}", f"Job/job-{number}", began, began, began + 7200),
            kept_s=3600,
            node=node_name(number % nodes),
            requests={"cpu": 4, "memory": 2**33},
            cores=3,
        )
    past.flush()


def measure(board, command):
    began = time.perf_counter()
    process = subprocess.Popen(command)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    board.note("Time", time.perf_counter() - began, "s")
    board.note("CPU time of the command alone", usage.ru_utime + usage.ru_stime, "s")
    board.at_most("Its peak memory", usage.ru_maxrss * 1024 / 1e6, TARGET_MB, "MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=50_000)
    parser.add_argument("--jobs", type=int, default=50_000)
    parser.add_argument("--scrape", type=int, default=1800, help="seconds; at most half a step")
    size = parser.parse_args()
    board = Scoreboard(
        f"joulie capture: a week of {size.nodes:,} nodes, {size.pods:,} pods and "
        f"{size.jobs:,} jobs, scraped every {size.scrape} s"
    )
    with control_plane() as cluster, tempfile.TemporaryDirectory() as out:
        fill(cluster, nodes=size.nodes)
        add_pods(cluster, size.pods, size.nodes)
        lookback = f"--query.lookback-delta={2 * size.scrape}s"
        url = cluster.plane.start_prometheus({}, flags=(*FLAGS, lookback))
        past = Past(url, int(time.time()), size.scrape)
        add_history(past, size.pods, size.jobs, size.nodes)
        board.note("Samples in Prometheus", past.samples / 1e6, "million")
        options = ["--kubeconfig", cluster.kubeconfig, "--prometheus", url, "--out", out]
        measure(board, [sys.executable, "-m", "joulie", "capture", *options])
        board.note("Files", sum(path.stat().st_size for path in Path(out).iterdir()) / 1e6, "MB")
        with Path(out, "services.jsonl").open() as lines:
            found = [(len(s["usage"]), len(s["rollouts"])) for s in map(json.loads, [*lines][1:])]
        assert found == [(found[0][0], 1)] * math.ceil(size.pods / REPLICAS)
        assert Path(out, "jobs.jsonl").read_bytes().count(b"\n") == size.jobs
        board.note("Steps in each series", found[0][0])
    board.finish()


if __name__ == "__main__":
    leave_no_process_behind()
    main()
