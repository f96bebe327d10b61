"""A node's controls on a temporary tree, one pass at a time, without a cluster."""

import msgspec
from prometheus_client import CollectorRegistry

from joulie.agent.controls import ControlFactory
from joulie.agent.host import HostDevices
from joulie.agent.inventory import with_summary
from joulie.agent.journal import Journal, JournalFile
from joulie.agent.metrics import Metrics
from joulie.agent.settings import Settings
from joulie.api.core import Node, ObjectMeta
from joulie.api.hardware import HardwareStatus
from joulie.api.twin import TwinSpec
from joulie.config.catalog import builtin_catalog
from joulie.config.settings import load
from joulie.nodecontrol.desired_state import DesiredState


def cpu_watts(watts):
    return {"cpu": {"packagePowerCapWatts": watts}}


def cpu_pct(pct):
    return {"cpu": {"packagePowerCapPctOfMax": pct}}


def gpu_watts(watts):
    return {"gpu": {"powerCap": {"capWattsPerGpu": watts}}}


def gpu_pct(pct):
    return {"gpu": {"powerCap": {"capPctOfMax": pct}}}


class Rig:
    """`published` stands for the journal's copy in NodeHardware."""

    def __init__(self, machine, environ=None, labels=None, published=None, transport=None):
        defaults = {"NODE_NAME": "n1", "GPU_TOOL_TIMEOUT": "60s"}
        settings = load(Settings, machine.environ | defaults | (environ or {}))
        self.node = Node(ObjectMeta("n1", labels=labels or {}))
        self.published = published
        self.host = HostDevices(settings, machine.environ["PATH"])
        self.journal = Journal("node", JournalFile(machine.state, "n1"), lambda: self.publish())
        self.journal.recover(published)
        self._registry = CollectorRegistry()
        metrics = Metrics(self._registry)
        metrics.meters.attach("n1", [self.host.cpu_meter, self.host.gpu_meter])
        factory = ControlFactory(settings, builtin_catalog(), transport, self.host)
        controls = factory.controls("n1", self.journal, metrics.of("n1"))
        self.controls = {control.name: control for control in controls}

    async def publish(self):
        self.published = self.journal.snapshot()

    async def run(self, name, spec, ceiling=None):
        """One pass of one control; `None` gives back."""
        head = {"nodeName": "n1", "profile": "eco"}
        twin = None if spec is None else msgspec.convert(head | spec, TwinSpec)
        await self.controls[name].discover(self.node)
        return await self.controls[name].enforce(DesiredState(twin, ceiling=ceiling))

    async def cpu(self, spec, ceiling=None):
        return await self.run("cpu", spec, ceiling)

    async def gpu(self, spec, ceiling=None):
        return await self.run("gpu", spec, ceiling)

    @property
    def hardware(self):
        status = HardwareStatus()
        for control in self.controls.values():
            status = control.describe(status)
        return with_summary(status)

    def metric(self, name, **labels):
        return self._registry.get_sample_value(name, {"node": "n1", **labels})
