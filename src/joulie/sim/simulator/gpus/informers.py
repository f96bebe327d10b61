"""The watches behind the GPU fleets. Each starts only once it can be of use."""

import asyncio
from collections.abc import Callable
from typing import Any

import msgspec

from joulie.api.core import Object
from joulie.api.gpu_pools import GPUPool
from joulie.kube.client import KubeClient, Scope, decode
from joulie.kube.dra import RESOURCE_CLAIMS
from joulie.kube.errors import Forbidden, NotFound
from joulie.kube.informer import Informer, keep_all
from joulie.kube.resources import NODES
from joulie.sim.simulator.gpus.consumers import allocation_of, consumer_of
from joulie.sim.simulator.gpus.kinds import GPU_PODS, MODELS, POOLS, SLICES
from joulie.sim.simulator.gpus.nodes import node_state
from joulie.sim.simulator.gpus.slices import (
    DRIVER,
    POOL_LABEL,
    SliceFingerprint,
    WrittenSlice,
    fingerprint,
)


class GpuInformers:
    """Watches the supply of GPUs (pools, models, Nodes, slices) and the demand (pods, claims)."""

    def __init__(
        self, client: KubeClient, on_supply: Callable[[], None], on_demand: Callable[[], None]
    ) -> None:
        """`on_supply` follows a change to pools, models, nodes or slices; `on_demand` the rest."""
        self._first_pool = asyncio.Event()

        def supply(*_: object) -> None:
            if self.pools.items:
                self._first_pool.set()
            on_supply()

        def demand(*_: object) -> None:
            on_demand()

        self.pools = Informer(client, POOLS, _live, on_change=supply, salvage=_without_spec)
        self.models = Informer(client, MODELS, keep_all, on_change=supply)
        self.nodes = Informer(client, NODES, node_state, on_change=supply)
        ours = Scope(labels=POOL_LABEL, fields=f"spec.driver={DRIVER}")
        self.slices = Informer(client, SLICES, _fingerprint, ours, supply)
        self.consumers = Informer(client, GPU_PODS, consumer_of, on_change=demand)
        self.allocations = Informer(client, RESOURCE_CLAIMS, allocation_of, on_change=demand)

    async def run(self) -> None:
        """Run the watches: the pools' first, and those of the demand only once there is a pool."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self.pools.run())
            await self.pools.synced.wait()
            for supply in (self.models.run, self.nodes.run, self.slices.run):
                group.create_task(supply())
            await self._first_pool.wait()
            for demand in (self.consumers.run, self.allocations.run):
                group.create_task(demand())

    @property
    def supply_known(self) -> bool:
        """Whether the pools, models, Nodes and slices have been listed, as far as they can be."""
        needed = (self.pools.synced, self.models.synced, self.nodes.synced)
        return all(event.is_set() for event in needed) and _settled(self.slices)

    @property
    def demand_known(self) -> bool:
        """Whether the pods have been listed, and the claims too if the cluster has that kind."""
        # Claims that we may not read are unknown, and their devices must not look idle.
        absent = isinstance(self.allocations.failure, NotFound)
        return self.consumers.synced.is_set() and (self.allocations.synced.is_set() or absent)

    @property
    def no_pools(self) -> bool:
        """Whether there is known to be no pool, or no way to read any."""
        return _settled(self.pools) and not self.pools.items


def _settled(informer: Informer[Any, Any]) -> bool:
    return informer.synced.is_set() or isinstance(informer.failure, Forbidden | NotFound)


def _live(pool: GPUPool) -> GPUPool | None:
    """A deletion in the foreground waits for the slices to go."""
    return None if pool.metadata.deletion_timestamp else pool


def _without_spec(raw: msgspec.Raw) -> GPUPool | None:
    """A pool that cannot be read must not pass for a deleted one."""
    return _live(GPUPool(decode(raw, Object).metadata))


def _fingerprint(stored: WrittenSlice) -> SliceFingerprint | None:
    return fingerprint(stored.metadata.labels[POOL_LABEL], stored.spec) if stored.spec else None
