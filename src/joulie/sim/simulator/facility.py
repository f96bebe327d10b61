"""The building around the simulated nodes: its air, and the one account of its energy."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from joulie.api.units import Celsius, Joules, Seconds, Watts
from joulie.sim.simulator.emulator.ledger import FacilityLedger
from joulie.sim.simulator.emulator.snapshot import FacilitySnapshot, MeterSnapshot
from joulie.sim.simulator.gpu_load import gpu_utilization
from joulie.sim.simulator.node import SimNode, StepEnergy
from joulie.sim.simulator.pod_ledger import EnergyShares, PodLedger
from joulie.sim.world.facility import Climate, FacilityModel
from joulie.sim.world.profiles.spec_schema import FaultSpec

# Both assumed: how far a zone without cooling warms, and how quickly it warms and cools.
_USUAL_RISE_C = 35.0
_ZONE_TIME_CONSTANT_S = 60.0


class FacilityAir:
    """The temperature outdoors and in each cooling zone. The weather starts with the simulator."""

    def __init__(self, climate: Climate, zone_offsets_c: Mapping[str, Celsius]) -> None:
        self.climate = climate
        self.elapsed_s: Seconds = 0.0
        self.outdoor_c = climate.outdoor_c(0.0)
        self.faults: Collection[FaultSpec] = ()  # those under way; a cooling failure names its zone
        self._offsets_c = zone_offsets_c
        self._rises_c = dict.fromkeys(zone_offsets_c, 0.0)

    def advance(self, seconds: Seconds) -> None:
        """Let time pass. A zone whose cooling has failed warms up, and any other cools down."""
        self.elapsed_s += seconds
        self.outdoor_c = self.climate.outdoor_c(self.elapsed_s)
        kept = math.exp(-seconds / _ZONE_TIME_CONSTANT_S)
        for zone, rise in self._rises_c.items():
            failures = (fault for fault in self.faults if fault.zone == zone)
            target = max((fault.rise_c or _USUAL_RISE_C for fault in failures), default=0.0)
            self._rises_c[zone] = target + (rise - target) * kept

    def inlet_c(self, zone: str) -> Celsius:
        """Return the temperature in a cooling zone, or outdoors for an empty name."""
        return self.outdoor_c + (self._offsets_c[zone] + self._rises_c[zone] if zone else 0.0)

    @property
    def zones_c(self) -> dict[str, Celsius]:
        """The temperature of each cooling zone."""
        return {zone: self.inlet_c(zone) for zone in self._offsets_c}


class FacilityPower(NamedTuple):
    """What some nodes draw at the wall, and what it takes to feed and cool them."""

    it_watts: Watts
    cooling_watts: Watts

    @property
    def pue(self) -> float:
        """The power usage effectiveness: all the power over the IT power."""
        return 1 + self.cooling_watts / self.it_watts if self.it_watts else 1.0


@dataclass(frozen=True)
class FacilityTotals:
    """The whole facility at one moment, for the metrics, the debug routes and the time series."""

    time: Seconds
    elapsed_s: Seconds
    ambient_c: Celsius
    power: FacilityPower
    cpu_watts: Watts
    gpu_watts: Watts
    cpu_utilization: float  # the mean over nodes, as the next is over nodes with GPUs
    gpu_utilization: float
    joules: Joules  # at the wall, with those of the nodes that have left
    joules_by_node: dict[str, Joules]
    shares: EnergyShares


class FacilityAccount:
    """Books the energy of every node once in each step. All other figures derive from that.

    The debug routes show the totals of all nodes. The ledger and the export show those of the
    emulated nodes, which alone outlast a restart. A run shares `last_step` out among its jobs.
    """

    def __init__(self, air: FacilityAir) -> None:
        self.last_step: Mapping[SimNode, StepEnergy] = {}
        self.pods = PodLedger()
        self._air = air
        self._departed_j: Joules = 0.0
        # Of the emulated nodes.
        self._it_j: Joules = 0.0
        self._cooling_j: Joules = 0.0
        self._racks_j: dict[str, Joules] = {}

    def resume(self, ledger: FacilityLedger, emulated: Collection[SimNode]) -> None:
        """Go on from the energy that an earlier simulator counted for the emulated nodes."""
        self._it_j, self._cooling_j = ledger.it_j, ledger.cooling_j
        racks = sorted({node.rack for node in emulated} - {""})
        self._racks_j = {rack: ledger.racks_j.get(rack, 0.0) for rack in racks}

    def book(self, step: Mapping[SimNode, StepEnergy], seconds: Seconds) -> None:
        """Add what each node used in a step of this length."""
        self.last_step = step
        emulated = {node: used.joules.wall for node, used in step.items() if node.emulated}
        for node, joules in emulated.items():
            if node.rack:
                self._racks_j[node.rack] = self._racks_j.get(node.rack, 0.0) + joules
        self._it_j += (it_j := sum(emulated.values()))
        if seconds:
            self._cooling_j += self._cooling_watts(emulated, it_j / seconds) * seconds

    def keep_departed(self, node: SimNode) -> None:
        """Keep the energy of a node that leaves the fleet in the total."""
        self._departed_j += node.wall_joules
        self.pods.forget(node.hardware)

    def totals(self, nodes: Collection[SimNode], now: Seconds) -> FacilityTotals:
        """Add up the power, the load and the energy of all the nodes."""
        servers = [node.hardware for node in nodes]
        gpu_loads = [gpu_utilization(server) for server in servers if server.machine.gpu_count]
        joules = {node.name: node.wall_joules for node in nodes}
        return FacilityTotals(
            time=now,
            elapsed_s=self._air.elapsed_s,
            ambient_c=self._air.outdoor_c,
            power=self._power(nodes),
            cpu_watts=sum(sum(server.power.sockets) for server in servers),
            gpu_watts=sum(sum(server.power.gpus) for server in servers),
            cpu_utilization=fmean([server.cpu_load for server in servers] or [0]),
            gpu_utilization=fmean(gpu_loads or [0]),
            joules=self._departed_j + sum(joules.values()),
            joules_by_node=joules,
            shares=self.pods.shares,
        )

    def snapshot(self, emulated: Collection[SimNode]) -> FacilitySnapshot:
        """Return the emulated nodes' part of the account, for the ledger and the export."""
        power, racks_w = self._power(emulated), dict.fromkeys(self._racks_j, 0.0)
        for node in emulated:
            if node.rack:
                racks_w[node.rack] += node.hardware.power.wall
        return FacilitySnapshot(
            ambient_c=self._air.outdoor_c,
            pue=power.pue,
            it=MeterSnapshot(power.it_watts, self._it_j),
            cooling=MeterSnapshot(power.cooling_watts, self._cooling_j),
            zones_c=self._air.zones_c,
            racks={
                rack: MeterSnapshot(racks_w[rack], joules) for rack, joules in self._racks_j.items()
            },
        )

    def _power(self, nodes: Collection[SimNode]) -> FacilityPower:
        it_watts = sum(node.hardware.power.wall for node in nodes)
        return FacilityPower(it_watts, self._cooling_watts(nodes, it_watts))

    def _cooling_watts(self, nodes: Iterable[SimNode], it_watts: Watts) -> Watts:
        facility = FacilityModel(self._air.climate, sum(n.hardware.host.rated_watts for n in nodes))
        return facility.overhead_watts(it_watts, self._air.elapsed_s)
