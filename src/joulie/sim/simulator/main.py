"""The simulator's loops: step the physics, report on pods, and carry out runs."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack

from joulie.api.core import Node
from joulie.api.twin import NodeTwin
from joulie.kube.client import KubeClient, Scope
from joulie.kube.credentials import find_credentials
from joulie.kube.informer import Informer
from joulie.kube.resources import NODE_TWINS, NODES
from joulie.service.http import listening, new_registry, operations_app
from joulie.service.lifecycle import in_background
from joulie.sim.simulator.bmc.service import bmcs
from joulie.sim.simulator.debug import Debug
from joulie.sim.simulator.descriptions import Describer, NodeDescription
from joulie.sim.simulator.emulation import Emulation
from joulie.sim.simulator.gpus.service import gpu_fleets
from joulie.sim.simulator.kubelet import KUBELET_PODS, Kubelet, seen_pod
from joulie.sim.simulator.metrics import Metrics
from joulie.sim.simulator.routes import NodeRoutes
from joulie.sim.simulator.runs.engine import Engine
from joulie.sim.simulator.runs.routes import RunRoutes
from joulie.sim.simulator.settings import Settings, warn_of_variables_without_effect
from joulie.sim.simulator.site import Site, wall_time


async def serve(settings: Settings, environ: Mapping[str, str]) -> None:
    warn_of_variables_without_effect(environ)
    await _Simulator(settings).serve(environ)


class _Simulator:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._describer = Describer.of(settings)
        self._registry = new_registry()
        self._metrics = metrics = Metrics(self._registry)
        self._site = site = Site(settings, wall_time())
        metrics.site.nodes = site.fleet.nodes
        self._kubelet = Kubelet(site, metrics)
        self._emulation = Emulation(settings, site, metrics) if settings.emulate.enabled else None
        self._engine = Engine(settings, site, self._kubelet, metrics)
        self._ready = False

    async def serve(self, environ: Mapping[str, str]) -> None:
        settings, emulation = self._settings, self._emulation
        debug = Debug(self._site, self._kubelet.jobs, settings.debug)
        node_routes = NodeRoutes(self._site, self._metrics, emulation)
        app = operations_app(self._registry, lambda: self._ready)
        app.middlewares.append(self._metrics.middleware())
        run_routes = RunRoutes(self._engine, watching=settings.watch_cluster)
        app.add_routes([*node_routes.table(), *run_routes.table(), *debug.table()])
        async with AsyncExitStack() as stack:
            client = None
            if settings.watch_cluster:
                client = KubeClient(await find_credentials(environ), "joulie-simulator")
                await stack.enter_async_context(client)
                hardware, writes = self._site.hardware, self._metrics.gpu_pool_writes
                await stack.enter_async_context(
                    gpu_fleets(client, settings.gpu_fleets, environ, hardware, writes)
                )
            app.add_routes(emulation.routes() if emulation else [])
            await stack.enter_async_context(listening(app, settings.listen_at(environ), "SIM_ADDR"))
            if emulation:
                await stack.enter_async_context(in_background(emulation.run()))
                await emulation.ticking.wait()
            await stack.enter_async_context(bmcs(settings.bmc, self._site, client))
            await stack.enter_async_context(in_background(debug.keep_files()))
            await (self._run_beside(client) if client else self._keep_stepping(lambda: None))

    async def _run_beside(self, client: KubeClient) -> None:
        settings, site, emulation = self._settings, self._site, self._emulation
        nodes = Informer(client, NODES, self._describe, Scope(labels=settings.node_selector.text))
        pods = Informer(client, KUBELET_PODS, seen_pod)
        # The spec alone decides which nodes are emulated, whatever the selector.
        emulated = emulation and Informer(client, NODES, emulation.registration)
        informers = [each for each in (nodes, pods, emulated) if each]
        # Not waited for: a cluster without Joulie has no such kind.
        twins, engine = Informer(client, NODE_TWINS, _class_of), self._engine
        watched = [*informers, twins] if engine.v1 else informers

        def follow_nodes() -> None:
            site.fleet.follow(nodes.items)
            if emulation and emulated:
                emulation.follow(emulated.items)

        def follow() -> None:
            follow_nodes()
            engine.step(pods.items, dict(twins.items.values()))

        async def report() -> None:
            while True:
                await self._kubelet.report(client, pods.items)
                await asyncio.sleep(settings.tick)

        async with in_background(*(each.run() for each in watched)):
            for informer in informers:
                await informer.synced.wait()
            site.fleet.advance(wall_time())
            follow_nodes()
            await engine.open(client)
            async with in_background(report(), engine.keep_writing(), engine.keep_cleaning()):
                await self._keep_stepping(follow)

    async def _keep_stepping(self, follow: Callable[[], None]) -> None:
        while True:
            self._site.fleet.advance(wall_time())
            follow()
            self._metrics.site.totals = totals = self._site.add_up()
            self._site.journal.sample(totals, self._kubelet.running)
            self._ready = True
            await asyncio.sleep(self._settings.tick)

    def _describe(self, node: Node) -> NodeDescription | None:
        if self._emulation and node.metadata.name in self._emulation.names:
            return None
        return self._describer.describe(node)


def _class_of(twin: NodeTwin) -> tuple[str, str]:
    return twin.spec.node_name, twin.status.schedulable_class or "unknown"
