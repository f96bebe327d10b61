"""The caps that the controller plans for a node, and the power budget that they leave."""

from dataclasses import dataclass

from joulie.api.twin import GpuPowerCap
from joulie.api.units import Percent, WattRange, Watts
from joulie.control.facts import NodeFacts
from joulie.control.settings import CapSettings


@dataclass(frozen=True, slots=True)
class Caps:
    """Exactly one of the two CPU figures is set."""

    cpu_watts: Watts | None = None
    cpu_pct: Percent | None = None
    gpu: GpuPowerCap | None = None


@dataclass(frozen=True, slots=True)
class Budget:
    cpu_watts: Watts
    gpu_watts: Watts
    cpu_pct: Percent
    gpu_pct: Percent

    @property
    def watts(self) -> Watts:
        return self.cpu_watts + self.gpu_watts


def plan_caps(facts: NodeFacts, settings: CapSettings, *, eco: bool) -> Caps:
    """`eco` is the profile in force, so it is false for a draining node."""
    gpu = _gpu_cap(facts, settings, eco) if facts.gpu_count else None
    if not cpu_follows_profile(facts, settings):
        return Caps(cpu_watts=settings.cpu_performance_watts, gpu=gpu)
    if not settings.cpu_absolute:
        return Caps(cpu_pct=settings.cpu_eco_pct if eco else settings.cpu_performance_pct, gpu=gpu)
    watts = settings.cpu_eco_watts if eco else settings.cpu_performance_watts
    if accepted := facts.socket_range:
        watts = accepted.times(1 if facts.cpu_cap_per_socket else facts.sockets).clamp(watts)
    return Caps(cpu_watts=max(1.0, watts), gpu=gpu)


def cpu_follows_profile(facts: NodeFacts, settings: CapSettings) -> bool:
    """A slow CPU starves GPUs that draw far more, so a GPU node's CPUs stay fast."""
    uncappable_gpus = facts.reported and not facts.gpu_controllable
    return not facts.gpu_count or (settings.cpu_eco_on_uncappable_gpu_nodes and uncappable_gpus)


def gpu_cap_holds(facts: NodeFacts, last_result: str) -> bool:
    """Whether the planned GPU cap can be believed, given the agent's last word on it."""
    if last_result in ("blocked", "error"):
        return False
    return facts.gpu_controllable or last_result == "applied"


def budget(facts: NodeFacts, caps: Caps, last_gpu_result: str = "") -> Budget:
    cpu_tdp, gpu_tdp = facts.cpu_tdp, facts.gpu_tdp
    cpu_pct = caps.cpu_pct or 100.0
    if caps.cpu_watts is not None and cpu_tdp:
        node_watts = caps.cpu_watts * (facts.sockets if facts.cpu_cap_per_socket else 1)
        cpu_pct = min(100.0, 100 * node_watts / cpu_tdp)
    cpu_floor = facts.socket_range.least * facts.sockets if facts.socket_range else 0.0

    gpu_pct, gpu_floor = 100.0, 0.0
    if caps.gpu and gpu_cap_holds(facts, last_gpu_result):
        gpu_pct = caps.gpu.cap_pct_of_max or 100.0
        gpu_floor = facts.gpu_range.least * facts.gpu_domains if facts.gpu_range else 0.0

    return Budget(
        cpu_watts=min(cpu_tdp, max(cpu_tdp * cpu_pct / 100, cpu_floor)),
        gpu_watts=min(gpu_tdp, max(gpu_tdp * gpu_pct / 100, gpu_floor)),
        cpu_pct=cpu_pct,
        gpu_pct=gpu_pct,
    )


def _gpu_cap(facts: NodeFacts, settings: CapSettings, eco: bool) -> GpuPowerCap | None:
    pct = settings.gpu_eco_pct if eco else settings.gpu_performance_pct
    if pct <= 0:
        return None
    watts = None
    if settings.gpu_absolute and (accepted := facts.gpu_range or _declared_range(facts, settings)):
        watts = max(1.0, accepted.clamp(accepted.most * pct / 100))
    return GpuPowerCap(scope="perGpu", cap_watts_per_gpu=watts, cap_pct_of_max=pct)


def _declared_range(facts: NodeFacts, settings: CapSettings) -> WattRange | None:
    by_product = settings.gpu_model_caps
    declared = by_product.get(facts.gpu_product) or by_product.get(facts.gpu_model)
    if declared is None or declared.max_cap_watts <= 0:
        return None
    return WattRange(min(declared.min_cap_watts, declared.max_cap_watts), declared.max_cap_watts)
