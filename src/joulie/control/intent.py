"""Turns a decision about one node into its twin's terms: caps, presets and their reasons."""

import math
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple, cast

import msgspec

from joulie.api.twin import (
    CapState,
    CpuIntent,
    GpuGovernorIntent,
    GpuIntent,
    GpuPodLimit,
    GpuPowerCap,
    PolicyRef,
    PowerMeasurement,
    Profile,
    SchedulableClass,
    Scheduling,
    TwinSpec,
    TwinStatus,
)
from joulie.api.units import Percent, Watts
from joulie.control import conditions
from joulie.control.caps import CappedPower, Caps, capped_power, plan_caps
from joulie.control.columns import NodeClass
from joulie.control.conditions import DesiredCondition
from joulie.control.facts import NodeFacts
from joulie.control.presets import (
    CPU_PRESET,
    GPU_PRESET,
    GovernorSupport,
    cpu_preset,
    gpu_preset,
)
from joulie.control.settings import PlanSettings

_CHOSEN = "WithinSlowdownLimit"
_EACH_GPU = DesiredCondition("GPUEcoCap", True, "LimitsForEachGPU")
_OUTSIDE_PILOT = tuple(
    DesiredCondition(kind, False, conditions.OUTSIDE_PILOT)
    for kind in ("CPUEcoCap", "GPUEcoCap", CPU_PRESET, GPU_PRESET)
)


class Limit(NamedTuple):
    """The limit that a policy has chosen for an eco node. 0 is no such limit."""

    gpu_clock_pct: Percent = 0.0  # the ceiling of the `efficient` preset
    gpu_cap_w: Watts = 0.0  # for each GPU
    cpu_cap_w: Watts = 0.0  # for all packages together
    spares_service: bool = False  # it has none, since the latency of a service has no bound


class IntentInputs(NamedTuple):
    """All that a node's intent depends on. Thousands of like nodes share one, so it has no name."""

    facts: NodeFacts
    governors: GovernorSupport
    node_class: NodeClass
    reason: Enum  # of the `EcoProfile` condition
    agent: DesiredCondition | None  # None: NodeHardware cannot be read
    last_gpu_result: str = ""
    multi_gpu_pod: bool = False
    limit: Limit | None = None  # in place of the settings' eco caps and presets
    sleep_allowed: DesiredCondition | None = None
    limits_each_gpu: bool = False
    why_no_cpu_cap: str = ""


@dataclass(frozen=True, slots=True)
class Intent:
    """What the twin of any node with these inputs should say."""

    inputs: IntentInputs
    policy: PolicyRef
    cpu: CpuIntent
    gpu: GpuIntent | None
    status: TwinStatus  # without measurements and conditions
    findings: tuple[DesiredCondition, ...]

    @property
    def node_class(self) -> NodeClass:
        """The node's class."""
        return self.inputs.node_class

    @property
    def profile(self) -> Profile:
        """The node's profile label, which is eco for a draining node too."""
        return "performance" if self.node_class is NodeClass.PERFORMANCE else "eco"

    def spec(self, node: str, gpu_pods: tuple[GpuPodLimit, ...] = ()) -> TwinSpec:
        """The spec of that node's twin."""
        gpu = self.gpu
        if gpu_pods:
            gpu = msgspec.structs.replace(gpu or GpuIntent(), standard_pods=gpu_pods)
        scheduling = Scheduling(draining=self.node_class is NodeClass.DRAINING)
        return TwinSpec(node, self.profile, self.cpu, gpu, self.policy, scheduling)


def class_of(spec: TwinSpec) -> NodeClass:
    """The class that a twin's spec was written for."""
    if spec.profile == "performance":
        return NodeClass.PERFORMANCE
    return NodeClass.DRAINING if spec.scheduling and spec.scheduling.draining else NodeClass.ECO


def intent_for(policy: str, settings: PlanSettings, inputs: IntentInputs) -> Intent:
    """Work out a node's caps and presets. `policy` is the name to put in the twin."""
    facts, governors, node_class, reason, agent, gpu_result, multi_gpu_pod, limit = inputs[:8]
    eco, presets = node_class is NodeClass.ECO, settings.governors
    if facts.outside_pilot:
        caps, cpu_governor, gpu_governor, findings = Caps(), None, None, _OUTSIDE_PILOT
    elif eco and limit is not None:
        caps = limited_caps(limit, facts, plan_caps(facts, settings.caps, eco=False))
        cpu_governor = gpu_governor = None
        if limit.gpu_clock_pct:
            gpu_governor = GpuGovernorIntent("efficient", limit.gpu_clock_pct, round_up=True)
        findings = _limit_findings(limit, inputs, caps, settings)
    else:
        caps = plan_caps(facts, settings.caps, eco=eco)
        cpu_governor, cpu_finding = cpu_preset(facts, governors, node_class, presets)
        gpu_governor, gpu_finding = gpu_preset(
            facts, governors, node_class, presets, multi_gpu_pod=multi_gpu_pod
        )
        findings = (
            conditions.cpu_eco_cap(facts, node_class, settings.caps),
            conditions.gpu_eco_cap(facts, node_class, caps, gpu_result),
            cpu_finding,
            gpu_finding,
        )
    if inputs.limits_each_gpu:
        findings = tuple(_EACH_GPU if f.type == _EACH_GPU.type else f for f in findings)
    profile, sleep = conditions.eco_profile(facts, node_class, reason), inputs.sleep_allowed
    return Intent(
        inputs=inputs,
        policy=PolicyRef(policy),
        cpu=CpuIntent(caps.cpu_watts, caps.cpu_pct, cpu_governor),
        gpu=GpuIntent(caps.gpu, gpu_governor) if caps.gpu or gpu_governor else None,
        status=planned_status(facts, node_class, capped_power(facts, caps, gpu_result)),
        findings=tuple(each for each in (agent, profile, *findings, sleep) if each),
    )


def rounded(value: float, digits: int = 2) -> float | None:
    """A figure as a status holds it: rounded, and absent if unknown."""
    return round(value, digits) if math.isfinite(value) else None


def planned_status(facts: NodeFacts, node_class: NodeClass, capped: CappedPower) -> TwinStatus:
    """The part of a twin's status that follows from its class and its caps."""
    cpu_tdp = facts.cpu_tdp or math.nan
    gpu_tdp = 0.0 if facts.reported and not facts.gpu_count else facts.gpu_tdp or math.nan
    cpu_w = math.nan if math.isnan(cpu_tdp) else capped.cpu_watts
    gpu_w = math.nan if math.isnan(gpu_tdp) else capped.gpu_watts
    return TwinStatus(
        schedulable_class=cast(SchedulableClass, node_class.name.lower()),
        effective_cap_state=CapState(rounded(capped.cpu_pct), rounded(capped.gpu_pct)),
        power_measurement=PowerMeasurement(
            cpu_capped_power_w=rounded(cpu_w),
            gpu_capped_power_w=rounded(gpu_w),
            node_capped_power_w=rounded(cpu_w + gpu_w),
            cpu_tdp_w=rounded(cpu_tdp),
            gpu_tdp_w=rounded(gpu_tdp),
            node_tdp_w=rounded(cpu_tdp + gpu_tdp),
        ),
    )


def limited_caps(limit: Limit, facts: NodeFacts, unlimited: Caps) -> Caps:
    """Those caps, with the limit's in place of one."""
    if limit.cpu_cap_w:
        shares = facts.sockets if facts.cpu_cap_per_socket else 1
        return Caps(cpu_watts=float(math.ceil(limit.cpu_cap_w / shares)), gpu=unlimited.gpu)
    if limit.gpu_cap_w and facts.gpu_range:
        pct = min(100.0, round(100 * limit.gpu_cap_w / facts.gpu_range.most, 2))
        return replace(unlimited, gpu=GpuPowerCap("perGpu", limit.gpu_cap_w, pct))
    return unlimited


def _limit_findings(
    limit: Limit, inputs: IntentInputs, caps: Caps, settings: PlanSettings
) -> tuple[DesiredCondition, ...]:
    facts, presets = inputs.facts, settings.governors
    spared = "ServiceWithoutBound" if limit.spares_service else ""
    common = spared if settings.adaptive.caps else "LimitsOff"
    cpu_cap = "GPUNodeCPUUncapped" if facts.gpu_count else common or _why_no_cpu_cap(inputs)
    cpu_preset = "SlowdownUnpredictable" if presets.control in ("cpu", "all") else ""
    gpu_cap = gpu_preset = "NoGPU"
    if facts.gpu_count:
        gpu_cap = common or _why_no_gpu_cap(facts)
        gpu_preset = common or _why_no_clock_ceiling(limit, inputs.governors)
    if limit.cpu_cap_w:
        cpu_cap = _CHOSEN
    if limit.gpu_cap_w:
        usual = conditions.gpu_eco_cap(facts, NodeClass.ECO, caps, inputs.last_gpu_result)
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
        DesiredCondition(kind, reason == _CHOSEN, reason or "GovernorControlOff")
        for kind, reason in reasons.items()
    )


def _why_no_cpu_cap(inputs: IntentInputs) -> str:
    if not inputs.facts.reported:
        return "CPUCapNotApplicable"
    if not inputs.facts.socket_range:
        return "CPURangeUnknown"
    return inputs.why_no_cpu_cap or "AwaitingPowerReading"


def _why_no_gpu_cap(facts: NodeFacts) -> str:
    if facts.gpu_controllable:
        return "NoLimitPlanned" if facts.gpu_range else "GPURangeUnknown"
    lacks_range = facts.reported and not facts.gpu_range_reported
    return "GPURangeUnknown" if lacks_range else "GPUCapNotApplicable"


def _why_no_clock_ceiling(limit: Limit, governors: GovernorSupport) -> str:
    """A power cap is chosen only where the agent would set no ceiling."""
    able = "efficient" in governors.gpu_presets and governors.gpu_writable and not limit.gpu_cap_w
    return "NoLimitPlanned" if able else "ClockCeilingUnavailable"
