"""An emulator in this process, on a clock that the test moves."""

from contextlib import AsyncExitStack

from joulie.sim.simulator.emulator.emulator import Emulator, load_cluster_spec
from joulie.sim.simulator.emulator.settings import EmulateSettings
from joulie.sim.simulator.fleet import SimFleet
from joulie.sim.world.facility import Climate
from tests.support.specs import pool, write_profile, write_spec

BUSY = {"baseLoad": {"cpuUtil": 1, "gpuUtil": 1}}
RAPL = "sys/class/powercap/intel-rapl"
CPU = "sys/devices/system/cpu"
GPU0 = "sys/bus/pci/devices/0000:10:00.0"


def emulated_fleet(settings, clock, on_event=lambda _: None):
    """The fleet of a cluster spec, and its emulator."""
    fleet = SimFleet(1, Climate(), clock(), load_cluster_spec(settings))
    return fleet, Emulator(fleet, settings, clock, on_event)


class Rig:
    """Paths are within the tree of the node `n-0`."""

    def __init__(self, directory):
        self.directory, self.root = directory, directory / "root"
        self.tree = self.root / "n-0"
        self.now, self.events = 1.8e9, []
        self._stack = AsyncExitStack()
        self._profiles = None

    async def start(self, profile, *, changes="", spec=None, **details):
        """`changes` make a local profile that extends the builtin."""
        if changes:
            body = f'src: "assumed:a test"\n{changes}'
            self._profiles = write_profile(self.directory / "profiles", "local", profile, body)
            profile = "local"
        spec = {"defaults": BUSY, "facility": {"amplitudeC": 0}} | (spec or {})
        write_spec(self.directory, pool(profile, **details), **spec)
        await self.restart()

    def another(self):
        settings = EmulateSettings(
            True, self.directory / "spec.yaml", self.root, profiles_dir=self._profiles
        )
        return emulated_fleet(settings, lambda: self.now, self.events.append)

    async def restart(self):
        await self.stop()
        self.fleet, self.emulator = self.another()
        await self._stack.enter_async_context(self.emulator.opened())
        self.fleet.advance(self.now)
        self.emulator.sync()

    async def stop(self):
        await self._stack.aclose()

    def tick(self, seconds=1.0):
        self.events.clear()
        self.now += seconds
        self.fleet.advance(self.now)
        self.emulator.sync()
        return self.node

    @property
    def node(self):
        return self.emulator.snapshot.nodes[0]

    @property
    def cpu_watts(self):
        return [socket.package.power_w for socket in self.node.sockets]

    @property
    def gpu_watts(self):
        return [gpu.meter.power_w for gpu in self.node.gpus]

    @property
    def outcomes(self):
        return [event.attributes.get("joulie.sim.outcome") for event in self.events]

    def read(self, path):
        return (self.tree / path).read_text().strip()

    def write(self, pattern, value):
        """To every file that matches, without a tick."""
        paths = list(self.tree.glob(pattern))
        assert paths, pattern
        for path in paths:
            path.write_text(f"{value}\n")

    def write_and_tick(self, path, value):
        """What the file holds a tick after a write, and the outcomes that were told."""
        self.write(path, value)
        self.tick()
        return self.read(path), *self.outcomes
