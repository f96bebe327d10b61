"""What a node's agent would report and write, on hardware where every cap works."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from joulie.api.core import Node
from joulie.api.hardware import CpuCapRange, CpuInfo, GpuCapRange, GpuInfo, HardwareStatus
from joulie.api.units import Watts
from joulie.config.catalog import builtin_catalog
from joulie.control.caps import Caps
from joulie.control.facts import NodeFacts, describe
from joulie.control.power_model import Build, Hardware
from joulie.nodecontrol.limits import Refusal, cpu_limit, gpu_limit
from joulie.sim.world.cpu import Socket
from joulie.sim.world.machines import Machine
from joulie.sim.world.models import gpu_cap_range


@dataclass(frozen=True, slots=True)
class Enforced:
    """`None`: no limit."""

    socket_watts: Watts | None
    gpu_watts: Watts | None
    gpu_result: str


def report(machine: Machine) -> NodeFacts:
    """The controller's knowledge of a machine: its ratings, and nothing of its physics."""
    return _report(replace(machine, name="", labels={}))


def hardware_of(machines: Sequence[Machine]) -> Hardware:
    """The adaptive policy's knowledge of the fleet. Every GPU takes a clock ceiling."""
    builds = [
        Build(report(m), m.cores, m.memory_gib, m.gpu_count, m.gpu_count > 0) for m in machines
    ]
    return Hardware.of(builds, builtin_catalog())


@lru_cache(maxsize=256)
def _report(machine: Machine) -> NodeFacts:
    cpu = CpuInfo(
        model=machine.cpu_model,
        sockets=machine.sockets,
        total_cores=round(machine.cores),
        cap_range=CpuCapRange(max_watts_per_socket=Socket.of(machine).tdp_watts),
        cap_scope="package",
    )
    gpu = GpuInfo(
        model=machine.gpu_model,
        raw_model=machine.gpu_product,
        count=machine.gpu_count,
        cap_range_per_gpu=GpuCapRange(*gpu_cap_range(machine)),
        control_available=machine.gpu_count > 0,
    )
    return describe(Node(), HardwareStatus(cpu=cpu, gpu=gpu), builtin_catalog())


def enforce(facts: NodeFacts, caps: Caps) -> Enforced:
    socket_watts = cpu_limit(caps.cpu_watts, caps.cpu_pct, facts.socket_range)
    if caps.gpu is None or facts.gpu_range is None:
        return Enforced(socket_watts, None, "none")
    gpu_watts = gpu_limit(caps.gpu, [facts.gpu_range])
    if isinstance(gpu_watts, Refusal):
        return Enforced(socket_watts, None, "blocked")
    return Enforced(socket_watts, gpu_watts, "applied")
