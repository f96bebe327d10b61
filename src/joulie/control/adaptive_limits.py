"""Turns the limit that the adaptive policy chose for an eco node into its twin's terms."""

import math
from dataclasses import replace
from typing import NamedTuple

from joulie.api.twin import GpuGovernorIntent, GpuPowerCap
from joulie.api.units import Percent, Watts
from joulie.control import conditions
from joulie.control.caps import Caps
from joulie.control.columns import NodeClass
from joulie.control.conditions import Finding
from joulie.control.facts import NodeFacts
from joulie.control.presets import CPU_PRESET, GPU_PRESET, GovernorSettings

_CHOSEN = "WithinSlowdownLimit"


class Limit(NamedTuple):
    """0 is no such limit."""

    gpu_clock_pct: Percent = 0.0
    gpu_cap_w: Watts = 0.0  # for each GPU
    cpu_cap_w: Watts = 0.0  # for all packages together


def limited_caps(limit: Limit, facts: NodeFacts, unlimited: Caps) -> Caps:
    if limit.cpu_cap_w:
        shares = facts.sockets if facts.cpu_cap_per_socket else 1
        return Caps(cpu_watts=float(math.ceil(limit.cpu_cap_w / shares)), gpu=unlimited.gpu)
    if limit.gpu_cap_w and facts.gpu_range:
        pct = min(100.0, round(100 * limit.gpu_cap_w / facts.gpu_range.most, 2))
        return replace(unlimited, gpu=GpuPowerCap("perGpu", limit.gpu_cap_w, pct))
    return unlimited


def clock_ceiling(limit: Limit) -> GpuGovernorIntent | None:
    return GpuGovernorIntent("efficient", limit.gpu_clock_pct) if limit.gpu_clock_pct else None


def limit_findings(
    limit: Limit, facts: NodeFacts, caps: Caps, gpu_result: str, presets: GovernorSettings
) -> tuple[Finding, ...]:
    cpu_cap = "GPUNodeCPUUncapped" if facts.gpu_count else "AwaitingPowerReading"
    cpu_preset = "SlowdownUnpredictable" if presets.control in ("cpu", "all") else ""
    gpu_cap = gpu_preset = "NoLimitPlanned" if facts.gpu_count else "NoGPU"
    if limit.cpu_cap_w:
        cpu_cap = _CHOSEN
    if limit.gpu_cap_w:
        usual = conditions.gpu_eco_cap(facts, NodeClass.ECO, caps, gpu_result)
        gpu_cap = _CHOSEN if usual.holds else usual.reason
    if limit.gpu_clock_pct:
        gpu_cap, gpu_preset = "ClockCeilingInstead", _CHOSEN
    if presets.control not in ("gpu", "all"):
        gpu_preset = ""
    reasons = {
        "CPUEcoCap": cpu_cap,
        "GPUEcoCap": gpu_cap,
        CPU_PRESET: cpu_preset,
        GPU_PRESET: gpu_preset,
    }
    return tuple(
        Finding(kind, reason == _CHOSEN, reason or "GovernorControlOff")
        for kind, reason in reasons.items()
    )
