"""The machines and their budgets: replay's physics, with a power switch, a BMC and a meter."""

import asyncio
import bisect
from dataclasses import replace
from typing import NamedTuple

from joulie.api import labels
from joulie.api.core import Taint
from joulie.control.readings import SourceNames
from joulie.devices.faults import Blocked, DeviceError
from joulie.devices.redfish import ComputerSystem, RedfishClient
from joulie.sim.world.machines import Machine
from joulie.sim.world.manifests import system_uuid
from joulie.sim.world.node import PhysicalNode
from joulie.sim.world.sleep import ASLEEP_WATTS, PowerState
from joulie.sim.world.speeds import ReferenceSpeeds
from joulie.telemetry import prometheus
from tests.faults.virtual.world import CONTROLLER, NO_EXCUSE

SHUTDOWN_S, BOOT_S, RATE_WINDOW_S = 8, 25, 30
LEAST_SOCKET_WATTS = 150
BMC_FAULTS = REFUSES, HANGS, HANGS_BUT_ACTS, STALE, ODD = (
    "BMC refuses",
    "BMC hangs",
    "BMC acts and hangs",
    "BMC reports a stale state",
    "BMC reports an odd state",
)
NO_READINGS = "no readings"
_BMC_TIMEOUT_S = 10


def _machine(name, rack, gpus=0):
    gpu = ("NVIDIA_H100_SXM", gpus, "NVIDIA H100 80GB HBM3") if gpus else ()
    return Machine(name, "AMD_EPYC_9654", 2, 192, 768, *gpu, labels={labels.RACK: rack})


# It takes no pod and never sleeps or reboots, so its energy is known whatever a clock says.
STEADY = replace(
    _machine("steady", "b"),
    labels={labels.RACK: "b", labels.SLEEP: "false"},
    taints=(Taint("example.com/dedicated", "NoSchedule"),),
)
MACHINES = [
    *(_machine(f"cpu-{n}", "ab"[n % 2]) for n in range(6)),
    *(_machine(f"gpu-{n}", "c", gpus=4) for n in range(3)),
    STEADY,
]


class Budget(NamedTuple):
    name: str
    racks: str
    host_watts: int

    @property
    def nodes(self):
        return [machine.name for machine in MACHINES if machine.labels[labels.RACK] in self.racks]


BUDGETS = [
    Budget("rack-a", "a", 250),
    Budget("cpu-row", "ab", 250),
    Budget("rack-c", "c", 750),
    Budget("site", "abc", 750),
]


class Server:
    """One machine. `on_power` hears of each new power state."""

    def __init__(self, world, machine):
        self.name, self.machine, self.on_power = machine.name, machine, []
        self.node = node = PhysicalNode(machine, ReferenceSpeeds.of(MACHINES), 0, integrate=False)
        self.boots = 0
        self.rated_watts = self.limit_watts
        self.floor_watts = 2 * LEAST_SOCKET_WATTS + machine.gpu_count * node.gpu.min_cap_watts
        self._world, self._switching = world, None
        self._times, self._meter = [0.0], [(0.0, node.power.wall, node.power_state)]

    @property
    def state(self):
        return self.node.power_state

    @property
    def limit_watts(self):
        """The most that its processors may draw under the limits in the hardware."""
        return sum(self.node.cpu_caps) + sum(self.node.gpu_caps)

    def worst_watts(self, host_watts):
        return ASLEEP_WATTS if self.state is PowerState.OFF else host_watts + self.limit_watts

    def joules_at(self, moment):
        index = max(0, bisect.bisect_right(self._times, moment) - 1)
        joules, watts, _ = self._meter[index]
        return joules + watts * (moment - self._times[index])

    def state_at(self, moment):
        return self._meter[max(0, bisect.bisect_right(self._times, moment) - 1)][2]

    def change(self, method, *args):
        """Call a method of `node`, and meter what comes of it."""
        now = self._world.now
        self.node.advance(now)
        result = method(*args)
        self._meter.append((self.joules_at(now), self.node.power.wall, self.state))
        self._times.append(now)
        self._world.changes += 1
        return result

    def shut_down(self):
        self._enter(PowerState.STOPPING, (SHUTDOWN_S, PowerState.OFF))

    def boot(self, seconds=BOOT_S):
        """Start, or start again. Every limit is forgotten."""
        self.change(self.node.set_limits, None, [None] * self.machine.gpu_count)
        self._enter(PowerState.BOOTING, (seconds, PowerState.ON))

    def _enter(self, state, then=None):
        if self._switching:
            self._switching.cancel()
        self._switching = then and self._world.loop.call_later(then[0], self._enter, then[1])
        self.boots += state is PowerState.ON
        self.node.power_state = state
        self.change(self.node.follow_demand)
        self._world.note(f"{self.name} is {state.value}")
        for listener in self.on_power:
            listener(self)


class Bmcs(RedfishClient):
    """The controller's own checks of a BMC, on answers that come from the servers."""

    def __init__(self, world, servers, channel):
        self._world, self._servers, self._channel = world, servers, channel

    async def read(self, bmc):
        world, server = self._world, self._servers[bmc.address.name]
        fault = await self._reach(server, "read")
        state = server.state
        if fault and fault.name == STALE:
            if (state := server.state_at(world.now - fault.seconds)) is not server.state:
                world.strike(fault)
        elif fault and fault.name == ODD:
            world.strike(fault)
            state = None
        action = {"target": f"{bmc.address.path}/reset"}
        said = state.value if state else "Unknown"
        return ComputerSystem(bmc, bmc.address, system_uuid(server.name), said, action)

    async def reset(self, system, kind):
        server = self._servers[system.url.name]
        fault = await self._reach(server, kind)
        if kind == "GracefulShutdown" and server.state is PowerState.ON:
            server.shut_down()
        elif kind == "On" and server.state is PowerState.OFF:
            server.boot()
        if fault and fault.name == HANGS_BUT_ACTS:
            await self._hang(fault)

    async def _reach(self, server, what):
        world = self._world
        await world.loop.in_order("BMC", server.name, what)
        if self._channel.is_dead:
            raise DeviceError("the process is dead")
        fault = world.armed(server.name, BMC_FAULTS)
        await asyncio.sleep(world.chance.uniform(0.05, 0.5))
        if fault and fault.name == HANGS:
            await self._hang(fault)
        if fault and fault.name == REFUSES:
            world.strike(fault)
            raise Blocked("the BMC answers 409")
        return fault

    async def _hang(self, fault):
        self._world.strike(fault, self._world.now + _BMC_TIMEOUT_S)
        await asyncio.sleep(_BMC_TIMEOUT_S)
        raise DeviceError("the BMC has not answered")


class Meters:
    """Prometheus as the source of node power: the mean at the wall, of the present or the past."""

    names = SourceNames("prometheus", "prometheus-no-data", "prometheus-no-data")

    def __init__(self, world, servers):
        self._world, self._servers = world, servers

    async def read(self, nodes):
        world = self._world
        await asyncio.sleep(0.01)
        if fault := world.armed(CONTROLLER, (NO_READINGS,)):
            world.strike(fault, NO_EXCUSE)  # no promise depends on a reading
            return {}
        past = prometheus._evaluated_at.get()
        at = min(world.now, past - world.epoch) if past else world.now
        up = (self._servers[n] for n in nodes if self._servers[n].state_at(at) is PowerState.ON)
        joules = {each.name: each.joules_at(at) - each.joules_at(at - RATE_WINDOW_S) for each in up}
        return {name: round(own / RATE_WINDOW_S, 3) for name, own in joules.items()}
