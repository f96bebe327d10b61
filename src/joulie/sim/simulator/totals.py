"""The whole simulated site at one moment: label-based and emulated nodes, and their facility."""

from dataclasses import dataclass
from statistics import fmean

from joulie.api.units import Celsius, Joules, Seconds, Watts
from joulie.sim.simulator.emulator.snapshot import Snapshot
from joulie.sim.simulator.fleet import Fleet
from joulie.sim.simulator.readings import gpu_utilization
from joulie.sim.world.facility import Climate, Facility


@dataclass(frozen=True)
class Totals:
    """IT power and energy are those at the wall."""

    time: Seconds
    elapsed_s: Seconds
    ambient_c: Celsius
    it_watts: Watts
    cpu_watts: Watts
    gpu_watts: Watts
    cooling_watts: Watts
    cpu_utilization: float  # the mean over nodes, as the next is over nodes with GPUs
    gpu_utilization: float
    joules: Joules
    joules_by_node: dict[str, Joules]

    @property
    def pue(self) -> float:
        return 1 + self.cooling_watts / self.it_watts if self.it_watts else 1.0


def add_up(fleet: Fleet, emulated: Snapshot | None, climate: Climate, began: Seconds) -> Totals:
    nodes = [node.hardware for node in fleet.nodes.values()]
    elapsed_s = fleet.now - began
    ambient_c = climate.outdoor_c(elapsed_s)
    it_watts = sum(node.power.wall for node in nodes)
    facility = Facility(climate, sum(node.host.rated_watts for node in nodes))
    cooling_watts = facility.overhead_watts(it_watts, elapsed_s)
    cpu_watts = sum(sum(node.power.sockets) for node in nodes)
    gpu_watts = sum(sum(node.power.gpus) for node in nodes)
    cpu_loads = [node.cpu_load for node in nodes]
    gpu_loads = [gpu_utilization(node) for node in nodes if node.machine.gpu_count]
    joules = {node.machine.name: node.energy.wall for node in nodes}
    if emulated:
        ambient_c = emulated.facility.ambient_c
        it_watts += emulated.facility.it.power_w
        cooling_watts += emulated.facility.cooling.power_w
        for node in emulated.nodes:
            cpu_watts += sum(socket.package.power_w for socket in node.sockets)
            gpu_watts += sum(gpu.meter.power_w for gpu in node.gpus)
            cpu_loads.append(node.cpu_utilization)
            gpu_loads += [fmean(gpu.utilization for gpu in node.gpus)] if node.gpus else []
            joules[node.name] = node.host.energy_j
    return Totals(
        time=fleet.now,
        elapsed_s=elapsed_s,
        ambient_c=ambient_c,
        it_watts=it_watts,
        cpu_watts=cpu_watts,
        gpu_watts=gpu_watts,
        cooling_watts=cooling_watts,
        cpu_utilization=fmean(cpu_loads or [0]),
        gpu_utilization=fmean(gpu_loads or [0]),
        joules=fleet.departed_joules + sum(joules.values()),
        joules_by_node=joules,
    )


def facility_figure(query: str, totals: Totals) -> float | None:
    """What a PromQL query for a facility input asks for, told by its words alone."""
    words = query.lower().replace(".", "_")
    if any(part in words for part in ("cooling_zone", "rack", "hw_host")):
        return None  # a series for each zone, rack or node, which one figure would misstate
    if "ambient" in words and "temp" in words:
        return totals.ambient_c
    if "it_power" in words or "it_energy" in words:
        return totals.it_watts
    if "cooling" in words and ("power" in words or "energy" in words):
        return totals.cooling_watts
    return totals.pue if "pue" in words else None
