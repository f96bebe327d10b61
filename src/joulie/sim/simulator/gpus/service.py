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
from joulie.sim.simulator.gpus.caches import Caches
from joulie.sim.simulator.gpus.census import Census, HardwareOf
from joulie.sim.simulator.gpus.plan import Equipment, make_plan
from joulie.sim.simulator.gpus.publisher import Publisher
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
    fleets = _Fleets(client, hardware_of, writes)
    app = web.Application()
    app.add_routes([web.get("/metrics", fleets.scrape, allow_head=False)])
    async with AsyncExitStack() as stack:
        if (address := settings.metrics_address) == "auto":
            host = None if environ.get("KUBERNETES_SERVICE_HOST") else "127.0.0.1"
            try:
                await stack.enter_async_context(_serving(app, Address(host, _DCGM_PORT)))
            except JoulieError as exc:
                log.warning("no GPU metrics are served: %s", exc)
        elif address != "off":
            await stack.enter_async_context(_serving(app, address))
        async with in_background(fleets.caches.run(), fleets.publish(), fleets.count()):
            yield


def _serving(app: web.Application, address: Address) -> AbstractAsyncContextManager[None]:
    return listening(app, address, "SIM_GPU_METRICS_ADDR")


class _Fleets:
    def __init__(self, client: KubeClient, hardware_of: HardwareOf, writes: Counter) -> None:
        self._supply_changed, self._census_stale = asyncio.Event(), asyncio.Event()
        self.caches = Caches(client, self._supply_changed.set, self._census_stale.set)
        self._publisher = Publisher(client, self.caches, writes)
        self._census = Census(hardware_of)
        self._equipment: Mapping[str, Equipment] | None = None
        self._counted = False

    async def publish(self) -> None:
        caches = self.caches
        await caches.pools.synced.wait()
        while True:
            await asyncio.sleep(_PACE_SECONDS)
            if not caches.supply_known:
                continue
            self._supply_changed.clear()
            pools = list(caches.pools.items.values())
            nodes = {name: state.candidate for name, state in caches.nodes.items.items()}
            plan = make_plan(pools, caches.models.items, nodes)
            # The devices of a pool that has become invalid are still there, and still report.
            equipment = plan.equipment | {
                name: each
                for name, each in (self._equipment or {}).items()
                if each.pool in plan.invalid and name in nodes and name not in plan.equipment
            }
            if equipment != self._equipment:
                self._equipment = equipment
                self._census_stale.set()
            if await self._publisher.publish(pools, plan):
                await self._supply_changed.wait()
            else:
                await wait_for_event(self._supply_changed, _RETRY_SECONDS)

    async def count(self) -> None:
        caches, stale = self.caches, False
        while True:
            stale |= await wait_for_event(self._census_stale, _METER_SECONDS)
            if stale and self._equipment is not None and caches.demand_known:
                users, grants = caches.users.items.values(), caches.grants.items.values()
                self._census.follow(self._equipment, users, grants)
                self._counted, stale = True, False
            self._census.meter(time.monotonic())
            await asyncio.sleep(_PACE_SECONDS)

    async def scrape(self, request: web.Request) -> web.StreamResponse:
        if not (self._counted or self.caches.no_pools):
            raise web.HTTPServiceUnavailable(text="who holds the GPUs is not known yet")
        response = web.StreamResponse(headers={"Content-Type": METRICS_CONTENT_TYPE})
        with suppress(ConnectionError):  # the scraper gave up
            await response.prepare(request)
            pieces, size = [], 0
            for piece in exposition(self._census.read(time.monotonic())):
                pieces.append(piece)
                if (size := size + len(piece)) > _CHUNK_CHARACTERS:
                    await response.write("".join(pieces).encode())
                    await asyncio.sleep(0)
                    pieces, size = [], 0
            await response.write_eof("".join(pieces).encode())
        return response
