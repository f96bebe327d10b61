"""Joins the emulator to the rest of the simulator: its metrics, routes, pods and export."""

import asyncio
import logging
from collections.abc import Mapping
from typing import NamedTuple

from aiohttp import web

from joulie.api.core import Node
from joulie.service.lifecycle import in_background
from joulie.sim.simulator.descriptions import is_fake
from joulie.sim.simulator.emulator.emulator import Emulator
from joulie.sim.simulator.emulator.routes import EmulatorRoutes
from joulie.sim.simulator.emulator.snapshot import Event, Tick
from joulie.sim.simulator.export.exporters import Exporters
from joulie.sim.simulator.export.sender import Sender
from joulie.sim.simulator.metrics import Metrics
from joulie.sim.simulator.settings import Settings
from joulie.sim.simulator.site import Site, Workplace, wall_time
from joulie.sim.world.profiles.rendering import PROFILE_ANNOTATION

log = logging.getLogger(__name__)


class Registration(NamedTuple):
    """What the cluster's Node says of an emulated node."""

    profile: str
    fake: bool


class Emulation:
    def __init__(self, settings: Settings, site: Site, metrics: Metrics) -> None:
        self._site, self._metrics = site, metrics
        self._emulator = Emulator(
            settings.emulate, settings.weather.climate, settings.seed, wall_time, self._on_event
        )
        directory = settings.export.directory(settings.debug.directory)
        self._sender = Sender(settings.export, directory, self._emulator.cluster.name, metrics)
        self._exporters = Exporters(settings.export)
        self.resources = self._sender.resources
        site.emulated_hardware = self._emulator.hardware
        self.names = self._emulator.hardware.keys()
        self.ticking = asyncio.Event()

    def routes(self) -> list[web.RouteDef]:
        return [*EmulatorRoutes(self._emulator).table(), *self._exporters.routes()]

    async def run(self) -> None:
        async with in_background(self._sender.run()):
            await self._emulator.run(self._on_tick)

    def registration(self, node: Node) -> Registration | None:
        if node.metadata.name not in self.names:
            return None
        return Registration(node.metadata.annotations.get(PROFILE_ANNOTATION, ""), is_fake(node))

    def follow(self, registered: Mapping[str, Registration]) -> None:
        self._emulator.compare_nodes({name: each.profile for name, each in registered.items()})
        self._site.emulated_workplaces = {
            name: Workplace(self._emulator.hardware[name], each.fake)
            for name, each in registered.items()
        }

    def _on_tick(self, tick: Tick) -> None:
        self._site.take_snapshot(tick.snapshot)
        self._exporters.follow(tick.snapshot)
        self._sender.take_snapshot(tick.snapshot)
        self._metrics.emulated_nodes.set(len(tick.snapshot.nodes))
        self._metrics.tick_time.observe(tick.duration_s)
        self._metrics.tick_overruns.inc(tick.overran)
        for name in tick.failed_nodes:
            self._metrics.step_errors.labels(name).inc()
        self.ticking.set()

    def _on_event(self, event: Event) -> None:
        self._sender.take_event(event)
        self._site.journal.note(event.name, event.node, event.attributes)
        if event.name.endswith("node.mismatch"):
            log.warning("%s", event.message, extra={"node": event.node})
