"""All that is planned for one node once its class is known: caps, presets and the reasons."""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from joulie.api.twin import CpuIntent, GpuIntent, PolicyRef, Profile, Scheduling, TwinSpec
from joulie.control import conditions
from joulie.control.adaptive_limits import Limit, clock_ceiling, limit_findings, limited_caps
from joulie.control.caps import Budget, budget, plan_caps
from joulie.control.columns import NodeClass
from joulie.control.conditions import Finding
from joulie.control.facts import NodeFacts
from joulie.control.presets import Governors, GovernorSettings, cpu_preset, gpu_preset
from joulie.control.settings import CapSettings


class Situation(NamedTuple):
    """Nameless, so that the thousands of nodes in one situation share one intent."""

    facts: NodeFacts
    governors: Governors
    node_class: NodeClass
    reason: Enum  # its name is the reason of the `EcoProfile` condition
    agent: Finding | None  # None: NodeHardware cannot be read
    last_gpu_result: str
    multi_gpu_pod: bool
    limit: Limit | None = None  # under the adaptive policy, in place of the eco caps and presets
    sleep_allowed: Finding | None = None


@dataclass(frozen=True, slots=True)
class Intent:
    situation: Situation
    policy: PolicyRef
    cpu: CpuIntent
    gpu: GpuIntent | None
    budget: Budget
    findings: tuple[Finding, ...]

    @property
    def node_class(self) -> NodeClass:
        return self.situation.node_class

    @property
    def profile(self) -> Profile:
        return "performance" if self.node_class is NodeClass.PERFORMANCE else "eco"

    def spec(self, node: str) -> TwinSpec:
        scheduling = Scheduling(draining=self.node_class is NodeClass.DRAINING)
        return TwinSpec(node, self.profile, self.cpu, self.gpu, self.policy, scheduling)


def class_of(spec: TwinSpec) -> NodeClass:
    if spec.profile == "performance":
        return NodeClass.PERFORMANCE
    return NodeClass.DRAINING if spec.scheduling and spec.scheduling.draining else NodeClass.ECO


def decide(
    situation: Situation, policy: str, cap_settings: CapSettings, presets: GovernorSettings
) -> Intent:
    facts, governors, node_class, reason, agent, gpu_result, multi_gpu_pod, limit, sleep = situation
    eco = node_class is NodeClass.ECO
    if eco and limit is not None:
        caps = limited_caps(limit, facts, plan_caps(facts, cap_settings, eco=False))
        cpu_governor, gpu_governor = None, clock_ceiling(limit)
        findings = limit_findings(limit, facts, caps, gpu_result, presets)
    else:
        caps = plan_caps(facts, cap_settings, eco=eco)
        cpu_governor, cpu_finding = cpu_preset(facts, governors, node_class, presets)
        gpu_governor, gpu_finding = gpu_preset(
            facts, governors, node_class, presets, multi_gpu_pod=multi_gpu_pod
        )
        findings = (
            conditions.cpu_eco_cap(facts, node_class, cap_settings),
            conditions.gpu_eco_cap(facts, node_class, caps, gpu_result),
            cpu_finding,
            gpu_finding,
        )
    profile = conditions.eco_profile(node_class, reason)
    return Intent(
        situation=situation,
        policy=PolicyRef(policy),
        cpu=CpuIntent(caps.cpu_watts, caps.cpu_pct, cpu_governor),
        gpu=GpuIntent(caps.gpu, gpu_governor) if caps.gpu or gpu_governor else None,
        budget=budget(facts, caps, gpu_result),
        findings=tuple(each for each in (agent, profile, *findings, sleep) if each),
    )
