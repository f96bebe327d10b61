"""Fills a real control plane with a large fleet of mixed hardware, the same one every time.

with control_plane() as cluster:
    fill(cluster, nodes=5000, pods=20_000, twins=True)
"""

import asyncio
import random
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from joulie.api import labels
from joulie.api.core import Object
from joulie.api.times import format_time
from joulie.config.catalog import builtin_catalog
from joulie.kube.client import KubeClient
from joulie.kube.credentials import from_kubeconfig
from joulie.kube.resources import NODE_HARDWARES, NODE_TWINS, NODES, PODS
from joulie.sim.sandbox.binaries import ensure_binaries
from joulie.sim.sandbox.control_plane import ControlPlane
from joulie.sim.world.manifests import system_uuid
from tests.support.cluster import Cluster, node_manifest, pod_manifest

SOCKETS = 2
NODES_PER_RACK = 20
BOOT_ID = "first-boot"

_WRITERS = 16
_RACKS_PER_ZONE = 10
# Real nodes carry dozens of labels that mean nothing to Joulie but must be decoded and held.
_FEATURE_LABELS = {f"{labels.NFD}cpu-cpuid.FEATURE{index}": "true" for index in range(40)}


@dataclass(frozen=True)
class Machine:
    cpu: str
    cores: int
    gpu: str = ""
    gpus: int = 0

    @property
    def cpu_entry(self):
        return builtin_catalog().cpu(self.cpu)

    @property
    def gpu_entry(self):
        return builtin_catalog().gpu(self.gpu)

    @property
    def tdp(self):
        gpu_watts = self.gpus * self.gpu_entry.max_watts if self.gpus else 0
        return SOCKETS * self.cpu_entry.max_watts + gpu_watts


# In the proportions of the `mixed` scenario.
_MIX = [
    *[Machine("AMD_EPYC_9654", 192, "NVIDIA_H100_NVL", 8)] * 12,
    *[Machine("INTEL_XEON_GOLD_6530", 64, "NVIDIA_H100_SXM", 4)] * 6,
    *[Machine("AMD_EPYC_9534", 128, "NVIDIA_L40S", 4)] * 7,
    *[Machine("AMD_EPYC_9534", 128, "AMD_INSTINCT_MI300X", 8)] * 2,
    *[Machine("AMD_EPYC_9534", 128, "AMD_RADEON_PRO_W7900", 4)] * 6,
    *[Machine("AMD_EPYC_9965", 384)] * 2,
    *[Machine("AMD_EPYC_9375F", 64)] * 2,
    *[Machine("AMD_EPYC_9655", 192)] * 4,
]


def node_name(index):
    return f"node-{index:05}"


def machine(index):
    return _MIX[index % len(_MIX)]


def is_eco(index):
    """Where `fill` writes twins, it plans every second node eco."""
    return index % 2 == 1


@contextmanager
def control_plane():
    """etcd and kube-apiserver in a temporary directory. Every process ends with the block."""
    with tempfile.TemporaryDirectory(prefix="joulie-bench-") as directory:
        plane = ControlPlane(Path(directory), ensure_binaries())
        try:
            plane.start_api()
            yield Cluster(plane)
        finally:
            plane.processes.stop_all(grace=0)


def fill(cluster, *, nodes, pods=0, twins=False, first=0, may_sleep=False):
    """Add the nodes from `first` up to `nodes`, with NodeHardware, and bind `pods` pods to them.

    A second call with `first` grows the fleet. A quarter of the pods are performance pods, and
    none of those is on an odd node. No kubelet starts them, so they stay Pending.
    """
    indices = range(first, nodes)

    async def add_node(client, index):
        name = node_name(index)
        await _create(client, NODES, node(index, twins, may_sleep))
        await _create_with_status(client, NODE_HARDWARES, {"nodeName": name}, hardware(index))
        if twins:
            spec = {"nodeName": name, "profile": _profile(index)}
            await _create_with_status(client, NODE_TWINS, spec, twin_status(index))

    async def add_pod(client, number):
        index = indices[number % len(indices)]
        performance = not is_eco(index) and number // len(indices) % 2 == 0
        pod = pod_manifest(
            f"bound-{first}-{number}",
            performance=performance,
            requests={"cpu": str(1 + number % 7), "memory": "8Gi"},
            nodeName=node_name(index),
        )
        await _create(client, PODS, pod, "default")

    for_each(cluster, indices, add_node)
    for_each(cluster, range(pods), add_pod)


def for_each(cluster, items, write):
    """Await `write(client, item)` for every item, several at a time, as administrator."""

    async def writer(client, remaining):
        for item in remaining:
            await write(client, item)

    async def write_all():
        credentials = await from_kubeconfig(str(cluster.kubeconfig))
        remaining = iter(items)
        async with KubeClient(credentials, "benchmark") as client, asyncio.TaskGroup() as group:
            for _ in range(_WRITERS):
                group.create_task(writer(client, remaining))

    asyncio.run(write_all())


def twin_status(index, reading=0):
    """A fresh status. Each `reading` of a node has another power."""
    tdp = machine(index).tdp
    budget = tdp * (0.6 if is_eco(index) else 1)
    watts = budget * random.Random(f"{index}/{reading}").uniform(0.15, 0.9)
    return {
        "schedulableClass": _profile(index),
        "predictedPowerHeadroomScore": 100 * (1 - watts / budget),
        "predictedCoolingStressScore": 100 * watts / tdp,
        "powerMeasurement": {
            "source": "prometheus",
            "measuredNodePowerW": watts,
            "nodeCappedPowerW": budget,
            "nodeTdpW": tdp,
            "powerTrendWPerMin": 0,
        },
        "lastUpdated": format_time(time.time()),
    }


def _profile(index):
    return "eco" if is_eco(index) else "performance"


def node(index, labelled=False, may_sleep=False):
    kind, rack = machine(index), index // NODES_PER_RACK
    node_labels = _FEATURE_LABELS | {
        labels.RACK: f"rack-{rack}",
        labels.COOLING_ZONE: f"zone-{rack // _RACKS_PER_ZONE}",
    }
    resources = {"cpu": str(kind.cores), "memory": "1Ti"}
    if kind.gpus:
        node_labels[labels.GPU_PRODUCT_KEYS[0]] = kind.gpu
        resources[f"{kind.gpu_entry.vendor}.com/gpu"] = str(kind.gpus)
    if labelled:
        node_labels[labels.POWER_PROFILE] = _profile(index)
    manifest = node_manifest(node_name(index), node_labels, resources)
    if may_sleep:
        manifest["metadata"]["labels"] |= {labels.SLEEP: "true", labels.ZONE: f"zone-{rack % 3}"}
        manifest["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
        manifest["status"]["nodeInfo"] = {
            "bootID": BOOT_ID,
            "systemUUID": system_uuid(node_name(index)),
        }
    return manifest


def hardware(index):
    kind = machine(index)
    cpu, gpu = kind.cpu_entry, kind.gpu_entry
    status = {
        "updatedAt": format_time(time.time()),
        "cpu": {
            "model": kind.cpu,
            "sockets": SOCKETS,
            "totalCores": kind.cores,
            "capRange": {"minWattsPerSocket": cpu.min_watts, "maxWattsPerSocket": cpu.max_watts},
            "controlAvailable": True,
        },
    }
    if kind.gpus:
        status["gpu"] = {
            "present": True,
            "vendor": gpu.vendor,
            "model": kind.gpu,
            "count": kind.gpus,
            "capRangePerGpu": {"minWatts": gpu.min_watts, "maxWatts": gpu.max_watts},
            "controlAvailable": True,
        }
    return status


async def _create(client, resource, body, namespace=""):
    await client.create(replace(resource, model=Object), body, namespace)


async def _create_with_status(client, resource, spec, status):
    name = spec["nodeName"]
    await _create(client, resource, {"metadata": {"name": name}, "spec": spec})
    await client.patch(resource, name, {"status": status}, subresource="status")
