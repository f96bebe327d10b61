"""The caps that the controller plans for a node, and the power that they leave it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from joulie.api.core import Model
from joulie.api.twin import GpuPowerCap
from joulie.api.units import Percent, WattRange, Watts
from joulie.config.settings import boolean, number, percentage, setting
from joulie.control.facts import NodeFacts


class GpuModelCaps(Model, frozen=True):
    """The range of limits that an operator states for a GPU product."""

    max_cap_watts: float
    min_cap_watts: float = 1.0


def _model_caps(text: str) -> Mapping[str, GpuModelCaps]:
    try:
        return msgspec.convert(json.loads(text), dict[str, GpuModelCaps])
    except (ValueError, RecursionError) as exc:
        shape = '{"PRODUCT": {"minCapWatts": 200, "maxCapWatts": 400}}'
        raise ValueError(f"{exc}; write it like {shape}") from exc


@dataclass(frozen=True)
class CapSettings:
    """The caps of the two profiles."""

    cpu_performance_pct: Percent = setting(
        "CPU_PERFORMANCE_CAP_PCT_OF_MAX",
        "100",
        percentage,
        "CPU cap of performance nodes. Under `adaptive`, it also holds on an eco node for which "
        "the policy chooses no cap.",
    )
    cpu_eco_pct: Percent = setting(
        "CPU_ECO_CAP_PCT_OF_MAX",
        "60",
        percentage,
        "CPU cap of eco nodes without GPUs. `adaptive` ignores it.",
    )
    cpu_absolute: bool = setting(
        "CPU_WRITE_ABSOLUTE_CAPS",
        "false",
        boolean,
        "Plan CPU caps in watts, not percent. They are held within the node's range, and are for "
        "each package or for the whole node, as its NodeHardware says in `cpu.capScope`.",
    )
    cpu_performance_watts: Watts = setting(
        "PERFORMANCE_CAP_WATTS",
        "5000",
        number(low=1),
        "CPU cap in watts of performance nodes, and of every GPU node.",
    )
    cpu_eco_watts: Watts = setting(
        "ECO_CAP_WATTS", "120", number(low=1), "CPU cap in watts of eco nodes without GPUs."
    )
    cpu_eco_on_uncappable_gpu_nodes: bool = setting(
        "CPU_ECO_CAP_ON_UNCAPPABLE_GPU_NODES",
        "false",
        boolean,
        "Cap the CPUs of a node whose GPUs cannot be capped, as if it had none.",
    )
    gpu_performance_pct: Percent = setting(
        "GPU_PERFORMANCE_CAP_PCT_OF_MAX",
        "100",
        number(high=100),
        "GPU cap of performance nodes; 0 or less plans none. Under `adaptive`, it also holds on "
        "an eco node for which the policy chooses no cap.",
    )
    gpu_eco_pct: Percent = setting(
        "GPU_ECO_CAP_PCT_OF_MAX",
        "60",
        number(high=100),
        "GPU cap of eco nodes; 0 or less plans none. `adaptive` ignores it.",
    )
    gpu_absolute: bool = setting(
        "GPU_WRITE_ABSOLUTE_CAPS", "false", boolean, "Also plan GPU caps in watts."
    )
    gpu_model_caps: Mapping[str, GpuModelCaps] = setting(
        "GPU_MODEL_CAPS_JSON",
        "{}",
        _model_caps,
        "`minCapWatts` and `maxCapWatts` by product, for GPUs that report no range.",
    )


@dataclass(frozen=True, slots=True)
class Caps:
    """The caps planned for one node. At most one of the two CPU figures is set."""

    cpu_watts: Watts | None = None
    cpu_pct: Percent | None = None
    gpu: GpuPowerCap | None = None


@dataclass(frozen=True, slots=True)
class CappedPower:
    """The most that a node's processors can draw under its caps."""

    cpu_watts: Watts
    gpu_watts: Watts
    cpu_pct: Percent
    gpu_pct: Percent


def plan_caps(facts: NodeFacts, settings: CapSettings, *, eco: bool) -> Caps:
    """Plan a node's caps for its profile. `eco` is false for a draining node."""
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
    """Whether eco caps the CPUs. On a GPU node it does not: slow CPUs starve the GPUs."""
    uncappable_gpus = facts.reported and not facts.gpu_controllable
    return not facts.gpu_count or (settings.cpu_eco_on_uncappable_gpu_nodes and uncappable_gpus)


def gpu_cap_holds(facts: NodeFacts, last_result: str) -> bool:
    """Whether the planned GPU cap can be believed, given the agent's last word on it."""
    if last_result in ("blocked", "error"):
        return False
    return facts.gpu_controllable or last_result == "applied"


def capped_power(facts: NodeFacts, caps: Caps, last_gpu_result: str = "") -> CappedPower:
    """The power that the caps allow. A GPU cap that the agent could not apply does not count."""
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

    return CappedPower(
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
    if settings.gpu_absolute and (accepted := _gpu_range(facts, settings)):
        watts = max(1.0, accepted.clamp(accepted.most * pct / 100))
    return GpuPowerCap(scope="perGpu", cap_watts_per_gpu=watts, cap_pct_of_max=pct)


def _gpu_range(facts: NodeFacts, settings: CapSettings) -> WattRange | None:
    if facts.gpu_range and not facts.gpu_range_yields:
        return facts.gpu_range
    by_product = settings.gpu_model_caps
    names = (facts.gpu_product, facts.gpu_model, facts.gpu_former_model)
    declared = next((by_product[name] for name in names if name in by_product), None)
    if declared is None or declared.max_cap_watts <= 0:
        return facts.gpu_range
    return WattRange(min(declared.min_cap_watts, declared.max_cap_watts), declared.max_cap_watts)
