"""A fleet at one moment, read from manifests or from a cluster."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from joulie.api.core import Node, Object
from joulie.api.errors import InputError
from joulie.api.gpu_pools import GPUModel, GPUPool
from joulie.api.labels import FAKE_NODE
from joulie.api.resource_claims import ResourceClaim
from joulie.api.text import quoted
from joulie.kube.client import KubeClient
from joulie.kube.credentials import find_credentials
from joulie.kube.dra import RESOURCE_CLAIMS
from joulie.kube.errors import NotFound
from joulie.kube.informer import keep_all
from joulie.kube.resources import NODES, Resource
from joulie.sim.simulator.gpus.assignment import assign_pools
from joulie.sim.simulator.gpus.consumers import GpuPod, allocation_of, consumer_of
from joulie.sim.simulator.gpus.inventory import CardInventory
from joulie.sim.simulator.gpus.kinds import GPU_PODS, MODELS, POOLS
from joulie.sim.simulator.gpus.nodes import node_state
from joulie.sim.simulator.gpus.readings import skipped_workloads
from joulie.sim.world.inputs.documents import convert
from joulie.sim.world.inputs.objects import manifests_in

T = TypeVar("T", bound=Object)
Kept = TypeVar("Kept")

_KINDS: tuple[Resource[Any], ...] = (MODELS, POOLS, NODES, GPU_PODS, RESOURCE_CLAIMS)
_MODELS = {each.kind.lower(): each.model for each in _KINDS}


async def read_cluster(environ: Mapping[str, str]) -> list[Object]:
    """List the objects that describe a GPU fleet, from the cluster of the environment."""
    objects: list[Object] = []
    async with KubeClient(await find_credentials(environ), "joulie-backfill") as client:
        for resource in _KINDS:
            with suppress(NotFound):
                objects += await client.list_all(resource)
    return objects


def read_manifests(paths: Sequence[Path]) -> list[Object]:
    """Read the objects that describe a GPU fleet from files, passing over other kinds."""
    objects: dict[tuple[type, str], Object] = {}
    for path in paths:
        for where, kind, body in manifests_in(path):
            if model := _MODELS.get(kind):
                found = convert(body, model, where)
                if not found.metadata.name:
                    raise InputError(f"{where}: metadata.name is missing; add it")
                if objects.setdefault((model, found.metadata.key), found) != found:
                    name = quoted(found.metadata.key)
                    raise InputError(f"{where}: {name} was given before, differently; keep one")
    return list(objects.values())


def build_inventory(objects: Sequence[Object]) -> tuple[CardInventory, list[str]]:
    """Build an uncapped fleet's inventory from its objects, with notes on what was left out."""

    def kept(model: type[T], keep: Callable[[T], Kept | None]) -> dict[str, Kept]:
        found = {}
        for each in objects:
            try:
                if isinstance(each, model) and (summary := keep(each)):
                    found[each.metadata.key] = summary
            except ValueError as exc:
                raise InputError(f"{quoted(each.metadata.key)}: {exc}") from exc
        return found

    pools = kept(GPUPool, keep_all)
    nodes = {name: state.candidate for name, state in kept(Node, node_state).items()}
    assignment = assign_pools(pools.values(), kept(GPUModel, keep_all), nodes)
    if assignment.invalid:
        raise InputError(
            "\n".join(f"GPUPool {quoted(n)}: {p}" for n, p in assignment.invalid.items())
        )
    if not pools:
        raise InputError("there is no GPUPool; give one, with its GPUModel and its Nodes")
    if not assignment.node_gpus:
        raise InputError(
            "no Node matches a GPUPool; give Nodes that have the pool's nodeSelector labels "
            f"and the annotation {FAKE_NODE}"
        )
    consumers = kept(GpuPod, consumer_of)
    inventory = CardInventory()
    inventory.update(
        assignment.node_gpus, consumers.values(), kept(ResourceClaim, allocation_of).values()
    )
    inventory.meter(0)
    holding = inventory.pods()
    notes = [
        f"the pod {quoted(key)} holds no GPU; check its spec.nodeName, or its claim's status"
        for key, consumer in consumers.items()
        if (consumer.namespace, consumer.name) not in holding
    ]
    for name, pool in pools.items():
        notes += (f"GPUPool {quoted(name)}: {note}" for note in skipped_workloads(pool))
    return inventory, notes
