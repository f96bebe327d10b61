"""Runs the GPU fleets beside the rest of the simulator. Without their CRDs it only waits."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress

from aiohttp import web
from prometheus_client import Counter

from joulie.api.errors import JoulieError
from joulie.config.settings import Address
from joulie.kube.client import KubeClient
from joulie.service.http import METRICS_CONTENT_TYPE, listening
from joulie.service.lifecycle import in_background, wait_for_event
from joulie.sim.simulator.gpus.assignment import NodeGpus, assign_pools
from joulie.sim.simulator.gpus.informers import GpuInformers
from joulie.sim.simulator.gpus.inventory import CardInventory, HardwareOf
from joulie.sim.simulator.gpus.publisher import PoolPublisher
from joulie.sim.simulator.gpus.series import exposition
from joulie.sim.simulator.gpus.settings import GpuFleetSettings

log = logging.getLogger(__name__)

_DCGM_PORT = 9400
_PACE_SECONDS = 0.25  # a burst of changes makes one pass
_RETRY_SECONDS = 2.0
_METER_SECONDS = 1.0
_CHUNK_CHARACTERS = 2**18


@asynccontextmanager
async def gpu_fleets(
    client: KubeClient,
    settings: GpuFleetSettings,
    environ: Mapping[str, str],
    hardware_of: HardwareOf,
    writes: Counter,
) -> AsyncIterator[None]:
    """Publish the GPUPools and serve their DCGM series during the block."""
    controller = _GpuPoolController(client, hardware_of, writes)
    app = web.Application()
    app.add_routes([web.get("/metrics", controller.scrape, allow_head=False)])
    async with AsyncExitStack() as stack:
        if (address := settings.metrics_address) == "auto":
            host = None if environ.get("KUBERNETES_SERVICE_HOST") else "127.0.0.1"
            try:
                await stack.enter_async_context(_serving(app, Address(host, _DCGM_PORT)))
            except JoulieError as exc:
                log.warning("no GPU metrics are served: %s", exc)
        elif address != "off":
            await stack.enter_async_context(_serving(app, address))
        async with in_background(
            controller.informers.run(), controller.publish(), controller.keep_inventory()
        ):
            yield


def _serving(app: web.Application, address: Address) -> AbstractAsyncContextManager[None]:
    return listening(app, address, "SIM_GPU_METRICS_ADDR")


class _GpuPoolController:
    """Keeps the cluster and the inventory of cards in step with the GPUPools."""

    def __init__(self, client: KubeClient, hardware_of: HardwareOf, writes: Counter) -> None:
        self._supply_changed, self._inventory_stale = asyncio.Event(), asyncio.Event()
        self.informers = GpuInformers(client, self._supply_changed.set, self._inventory_stale.set)
        self._publisher = PoolPublisher(client, self.informers, writes)
        self._inventory = CardInventory(hardware_of)
        self._node_gpus: Mapping[str, NodeGpus] | None = None
        self._counted = False

    async def publish(self) -> None:
        """Assign and publish the pools whenever the supply changes, and retry what fails."""
        informers = self.informers
        await informers.pools.synced.wait()
        while True:
            await asyncio.sleep(_PACE_SECONDS)
            if not informers.supply_known:
                continue
            self._supply_changed.clear()
            pools = list(informers.pools.items.values())
            nodes = {name: state.candidate for name, state in informers.nodes.items.items()}
            assignment = assign_pools(pools, informers.models.items, nodes)
            # The devices of a pool that has become invalid are still there, and still report.
            node_gpus = assignment.node_gpus | {
                name: each
                for name, each in (self._node_gpus or {}).items()
                if each.pool in assignment.invalid
                and name in nodes
                and name not in assignment.node_gpus
            }
            if node_gpus != self._node_gpus:
                self._node_gpus = node_gpus
                self._inventory_stale.set()
            if await self._publisher.publish(pools, assignment):
                await self._supply_changed.wait()
            else:
                await wait_for_event(self._supply_changed, _RETRY_SECONDS)

    async def keep_inventory(self) -> None:
        """Update the inventory when cards or holders change, and its meters every second."""
        informers, stale = self.informers, False
        while True:
            stale |= await wait_for_event(self._inventory_stale, _METER_SECONDS)
            if stale and self._node_gpus is not None and informers.demand_known:
                consumers, allocations = (
                    informers.consumers.items.values(),
                    informers.allocations.items.values(),
                )
                self._inventory.update(self._node_gpus, consumers, allocations)
                self._counted, stale = True, False
            self._inventory.meter(time.monotonic())
            await asyncio.sleep(_PACE_SECONDS)

    async def scrape(self, request: web.Request) -> web.StreamResponse:
        """Stream the DCGM series, or answer 503 while the holders are unknown."""
        if not (self._counted or self.informers.no_pools):
            raise web.HTTPServiceUnavailable(text="who holds the GPUs is not known yet")
        response = web.StreamResponse(headers={"Content-Type": METRICS_CONTENT_TYPE})
        with suppress(ConnectionError):  # the scraper gave up
            await response.prepare(request)
            pieces, size = [], 0
            for piece in exposition(self._inventory.read(time.monotonic())):
                pieces.append(piece)
                if (size := size + len(piece)) > _CHUNK_CHARACTERS:
                    await response.write("".join(pieces).encode())
                    await asyncio.sleep(0)
                    pieces, size = [], 0
            await response.write_eof("".join(pieces).encode())
        return response
