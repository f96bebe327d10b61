"""A controller's meters of power, run inside the test."""

import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import msgspec

from joulie.api import labels
from joulie.api.hosts import Host, sleep_annotation
from joulie.api.twin import SleepStatus
from joulie.control.readings import Readings
from joulie.controller.bmc_power import BmcPowerMeter
from joulie.controller.host_power import HostMeter
from joulie.controller.measurements import PowerMeter
from joulie.controller.metrics import InputLog
from joulie.controller.power_sources import choose_source
from joulie.devices.redfish import RedfishClient
from joulie.service.clock import Clock
from joulie.service.lifecycle import in_background
from joulie.sim.world.manifests import system_uuid
from tests.controller.harness import dependencies

NAMES = ["s0", "s1", "s2", "s3"]


class Meters:
    """A controller's meters of four managed nodes, on a clock that the test moves."""

    def __init__(self, session, client, environ):
        self.now = 0.0
        self.deps = deps = dependencies(client, Clock(monotonic=lambda: self.now), **environ)
        self.state, settings, inputs = deps.cache.state, deps.settings, InputLog(deps.metrics)
        source = choose_source(session, settings.node_power, settings.prometheus, inputs)
        self.bmcs = BmcPowerMeter(deps, RedfishClient(session)) if settings.host_power.bmc else None
        self._power = PowerMeter(deps, source)
        self._hosts = HostMeter(session, deps, source, self.bmcs)
        for name in NAMES:
            self.set_phase(name, "awake")

    def set_phase(self, name, phase):
        record = sleep_annotation(SleepStatus(phase))
        metadata = {"name": name, "labels": {labels.MANAGED: "true"}}
        metadata["annotations"] = {labels.SLEEP_RECORD: record} if record else {}
        node = {"metadata": metadata, "status": {"nodeInfo": {"systemUUID": system_uuid(name)}}}
        self.state.set_node(name, msgspec.convert(node, Host))

    async def read(self):
        nodes = [info for info in self.state.table.nodes if info.sleep.phase != "asleep"]
        fleet = {info.name: info.traits.facts for info in nodes}
        power = await self._power.measure(fleet)
        self.readings = Readings(power, hosts=await self._hosts.measure(fleet, power))
        return self.readings.hosts

    async def polled(self, after=30):
        self.now += after
        await self.bmcs.poll()
        return await self.read()


@asynccontextmanager
async def meters(environ, kube=None):
    async with aiohttp.ClientSession() as session:
        made = Meters(session, kube or SimpleNamespace(now=time.time), environ)
        secrets = made.deps.cache.bmcs.informer
        async with in_background(*([secrets.run()] if kube else [])):
            if kube:
                await secrets.synced.wait()
            yield made
