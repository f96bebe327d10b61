"""The building around the emulated nodes: its weather, cooling zones, racks and overhead."""

import math
from collections.abc import Sequence

from joulie.api.units import Celsius, Joules, Seconds
from joulie.sim.simulator.emulator.ledger import Ledger
from joulie.sim.simulator.emulator.snapshot import FacilitySnapshot, Meter, NodeSnapshot
from joulie.sim.world.facility import Climate, Facility
from joulie.sim.world.models import peak_watts
from joulie.sim.world.profiles.cluster import ClusterSpec
from joulie.sim.world.profiles.spec_schema import Fault

# Both assumed: how far a zone without cooling warms, and how quickly it warms and cools.
_USUAL_RISE_C = 35.0
_ZONE_TIME_CONSTANT_S = 60.0


class Site:
    def __init__(
        self, cluster: ClusterSpec, climate: Climate, ledger: Ledger, now: Seconds
    ) -> None:
        nodes = cluster.nodes.values()
        self._facility = Facility(climate, sum(peak_watts(node.machine) for node in nodes))
        self._offsets_c = cluster.zones
        self._rises_c = dict.fromkeys(self._offsets_c, 0.0)
        self._began = self._now = now
        self._it_j, self._cooling_j = ledger.it_j, ledger.cooling_j
        racks = {node.pool.rack for node in nodes} - {""}
        self._racks_j = {rack: ledger.racks_j.get(rack, 0.0) for rack in sorted(racks)}
        self._hosts_j: dict[str, Joules] = {n.name: ledger.totals_of(n).host_j for n in nodes}

    def advance(self, now: Seconds, faults: Sequence[Fault]) -> None:
        self._elapsed_s, self._now = now - self._now, now
        self._outdoor_c = self._facility.climate.outdoor_c(now - self._began)
        kept = math.exp(-self._elapsed_s / _ZONE_TIME_CONSTANT_S)
        for zone, rise in self._rises_c.items():
            target = max((f.rise_c or _USUAL_RISE_C for f in faults if f.zone == zone), default=0.0)
            self._rises_c[zone] = target + (rise - target) * kept

    def inlet_c(self, zone: str) -> Celsius:
        return self._outdoor_c + (self._offsets_c[zone] + self._rises_c[zone] if zone else 0.0)

    def account(self, nodes: Sequence[NodeSnapshot]) -> FacilitySnapshot:
        """Book the energy that the nodes have used since the last call."""
        racks_w, used_j = dict.fromkeys(self._racks_j, 0.0), 0.0
        for node in nodes:
            joules = node.host.energy_j - self._hosts_j[node.name]
            self._hosts_j[node.name] = node.host.energy_j
            used_j += joules
            if node.rack:
                self._racks_j[node.rack] += joules
                racks_w[node.rack] += node.host.power_w
        facility, time_s, elapsed_s = self._facility, self._now - self._began, self._elapsed_s
        self._it_j += used_j
        if elapsed_s:
            self._cooling_j += facility.overhead_watts(used_j / elapsed_s, time_s) * elapsed_s
        it_w = sum(node.host.power_w for node in nodes)
        return FacilitySnapshot(
            ambient_c=self._outdoor_c,
            pue=facility.pue(it_w, time_s),
            it=Meter(it_w, self._it_j),
            cooling=Meter(facility.overhead_watts(it_w, time_s), self._cooling_j),
            zones_c={zone: self.inlet_c(zone) for zone in self._offsets_c},
            racks={rack: Meter(racks_w[rack], joules) for rack, joules in self._racks_j.items()},
        )
