"""Wires the simulator together: the fleet and its clock, the cluster, the routes and the export."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack

from aiohttp import web

from joulie.api.core import Node
from joulie.api.twin import NodeTwin
from joulie.api.units import Seconds
from joulie.kube.client import KubeClient, Scope
from joulie.kube.credentials import find_credentials
from joulie.kube.informer import Informer
from joulie.kube.resources import NODE_TWINS, NODES
from joulie.service.http import listening, new_registry, operations_app
from joulie.service.lifecycle import in_background
from joulie.sim.simulator.bmc.redfish import serve_bmcs
from joulie.sim.simulator.cadvisor import cadvisor_route
from joulie.sim.simulator.clock import PeriodicTask, keep_ticking, wall_time
from joulie.sim.simulator.debug import DebugRoutes
from joulie.sim.simulator.debug_log import DebugLog
from joulie.sim.simulator.descriptions import NodeDescriber, NodeDescription, describe_emulated
from joulie.sim.simulator.emulator.emulator import Emulator, load_cluster_spec
from joulie.sim.simulator.emulator.pod_resources import serve_pod_resources
from joulie.sim.simulator.emulator.routes import EmulatorRoutes
from joulie.sim.simulator.emulator.snapshot import SimEvent
from joulie.sim.simulator.export.service import SnapshotExport
from joulie.sim.simulator.fleet import SimFleet
from joulie.sim.simulator.gpus.service import gpu_fleets
from joulie.sim.simulator.kubelet import KUBELET_PODS, FakeKubelet, observed_pod
from joulie.sim.simulator.metrics import Metrics
from joulie.sim.simulator.routes import NodeRoutes
from joulie.sim.simulator.runs.manager import RunManager
from joulie.sim.simulator.runs.routes import RunRoutes
from joulie.sim.simulator.settings import Settings, warn_of_variables_without_effect
from joulie.sim.simulator.signals import PodSignals


async def serve(settings: Settings, environ: Mapping[str, str]) -> None:
    """Run the simulator until it is cancelled."""
    warn_of_variables_without_effect(environ)
    await _Simulator(settings).serve(environ)


class _Simulator:
    """The parts of one simulator process.

    Each step advances the fleet and then follows the cluster. After a step, the physics tick
    samples the facility and the emulate tick syncs the trees, each if it is due.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._describer = NodeDescriber.of(settings)
        self._registry = new_registry()
        self._metrics = metrics = Metrics(self._registry)
        self._debug_log = debug_log = DebugLog(settings.debug)
        spec = load_cluster_spec(settings.emulate) if settings.emulate.enabled else None
        self._fleet = fleet = SimFleet(settings.seed, settings.weather.climate, wall_time(), spec)
        metrics.fleet.nodes = fleet.nodes
        self._kubelet = FakeKubelet(fleet, debug_log, metrics)
        self._signals = PodSignals()
        self._registry.register(self._signals)
        self._runs = RunManager(settings, fleet, self._kubelet, debug_log, metrics)
        self._emulator: Emulator | None = None
        self._export: SnapshotExport | None = None
        if spec:
            self._emulator = Emulator(fleet, settings.emulate, wall_time, self._on_event)
            self._export = SnapshotExport(settings, spec.name, metrics)
        self._sync_cluster: Callable[[], None] | None = None  # once the cluster has been read
        self._ready = False

    async def serve(self, environ: Mapping[str, str]) -> None:
        """Start every part in turn, and then keep time."""
        settings, fleet, metrics = self._settings, self._fleet, self._metrics
        debug = DebugRoutes(fleet, self._debug_log, self._kubelet.jobs, settings.debug)
        tasks = [PeriodicTask(settings.tick, self._sample)]
        async with AsyncExitStack() as stack:
            start = stack.enter_async_context
            client = None
            if settings.watch_cluster:
                client = await start(
                    KubeClient(await find_credentials(environ), "joulie-simulator")
                )
                writes = metrics.gpu_pool_writes
                await start(
                    gpu_fleets(client, settings.gpu_fleets, environ, fleet.hardware, writes)
                )
            await start(listening(self._app(debug), settings.listen_at(environ), "SIM_ADDR"))
            if self._emulator and self._export:
                await start(in_background(self._export.sender.run()))
                await start(self._emulator.opened())
                nodes, held = fleet.nodes.values(), self._kubelet.held_gpus
                await start(serve_pod_resources(settings.emulate.root, nodes, held))
                overrun = metrics.tick_overruns.inc
                tasks.insert(0, PeriodicTask(settings.emulate.tick, self._sync_trees, overrun))
            await start(serve_bmcs(settings.bmc, fleet, self._debug_log, client))
            await start(in_background(debug.keep_files()))
            if client:
                await start(in_background(self._watch_cluster(client)))
            await keep_ticking(self._step, tasks)

    def _app(self, debug: DebugRoutes) -> web.Application:
        app = operations_app(self._registry, lambda: self._ready)
        app.middlewares.append(self._metrics.middleware())
        app.add_routes(
            NodeRoutes(self._fleet, self._debug_log, self._metrics, self._export).routes()
        )
        app.add_routes(RunRoutes(self._runs, watching=self._settings.watch_cluster).routes())
        app.add_routes([*debug.routes(), cadvisor_route(self._fleet, self._kubelet)])
        if self._emulator and self._export:
            app.add_routes(EmulatorRoutes(self._emulator).routes())
            app.add_routes(self._export.exporters.routes())
        return app

    async def _watch_cluster(self, client: KubeClient) -> None:
        """Read the cluster, have each step follow it from then on, and write to it."""
        settings, runs = self._settings, self._runs
        # The spec alone decides which nodes are emulated, so with one the selector is applied here.
        scope = Scope() if self._emulator else Scope(labels=settings.node_selector.text)
        nodes = Informer(client, NODES, self._describe, scope)
        pods = Informer(client, KUBELET_PODS, observed_pod)
        # Not waited for: a cluster without Joulie has no such kind.
        twins = Informer(client, NODE_TWINS, _class_of)

        def sync_cluster() -> None:
            self._fleet.sync_nodes(nodes.items)
            if self._emulator:
                self._emulator.report_mismatches()
            runs.step(pods.items, dict(twins.items.values()))

        async with in_background(nodes.run(), pods.run(), *([twins.run()] if runs.v1 else [])):
            await nodes.synced.wait()
            await pods.synced.wait()
            self._step(wall_time())
            self._fleet.sync_nodes(nodes.items)
            await runs.open(client)
            self._sync_cluster = sync_cluster
            self._step(wall_time())
            self._sample()
            async with in_background(runs.keep_writing(), runs.keep_cleaning()):
                while True:
                    await self._kubelet.report(client, pods.items)
                    await asyncio.sleep(settings.tick)

    def _describe(self, node: Node) -> NodeDescription | None:
        spec = self._fleet.spec
        if spec and (emulated := spec.nodes.get(node.metadata.name)):
            return describe_emulated(node, emulated)
        if self._settings.node_selector.matches(node.metadata.labels):
            return self._describer.describe(node)
        return None

    def _step(self, now: Seconds) -> None:
        self._fleet.advance(now)
        self._signals.follow(self._kubelet.fake_gpu_pods(), now)
        if self._sync_cluster:
            self._sync_cluster()

    def _sample(self) -> None:
        if self._settings.watch_cluster and not self._sync_cluster:
            return  # the fleet is not whole yet
        self._metrics.fleet.totals = totals = self._fleet.add_up()
        self._debug_log.add_sample(totals, self._kubelet.unfinished)
        self._ready = True

    def _sync_trees(self) -> None:
        assert self._emulator
        assert self._export
        with self._metrics.tick_time.time():
            snapshot = self._emulator.sync()
        self._export.publish(snapshot, self._kubelet.gpu_holders())
        self._metrics.emulated_nodes.set(len(snapshot.nodes))
        for name in self._emulator.failing:
            self._metrics.step_errors.labels(name).inc()

    def _on_event(self, event: SimEvent) -> None:
        assert self._export
        self._export.sender.take_event(event)
        self._debug_log.add_event(event.name, event.node, event.attributes)


def _class_of(twin: NodeTwin) -> tuple[str, str]:
    return twin.spec.node_name, twin.status.schedulable_class or "unknown"
