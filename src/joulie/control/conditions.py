"""The conditions of a twin, which say why its node is in its state."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from joulie.api.core import Condition
from joulie.api.times import format_time
from joulie.api.units import Seconds
from joulie.control.caps import Caps, CapSettings, cpu_follows_profile, gpu_cap_holds
from joulie.control.columns import NodeClass
from joulie.control.facts import NodeFacts

AGENT_REPORTING = "AgentReporting"
SLEEP_ALLOWED = "SleepAllowed"
SHEDDING = "Shedding"
OUTSIDE_PILOT = "OutsidePilot"
AGENT_SILENCE: Seconds = 15 * 60.0

CLASS_REASONS = {
    NodeClass.PERFORMANCE: "PerformanceProfile",
    NodeClass.ECO: "EcoProfile",
    NodeClass.DRAINING: "DrainingPerformancePods",
}

# No message holds a count or a time: a message that changes costs a write.
MESSAGES = {
    "NodeHardwareCurrent": "An agent publishes this node's NodeHardware.",
    "NoNodeHardware": (
        "No agent has published NodeHardware, so nothing enforces the plan. "
        "Check the agent's node selector and tolerations."
    ),
    "NodeHardwareStale": (
        "The agent has been silent for over 15 minutes, so nothing enforces the plan. "
        "Check its pod on this node."
    ),
    "DrainingPerformancePods": "Keeps full power while a performance pod is, or may be, on it.",
    "PerformanceProfile": "The node runs at the performance profile.",
    "EcoProfile": "The node runs at the eco profile.",
    OUTSIDE_PILOT: "The node does not match ENFORCE_NODE_SELECTOR, so it is only measured.",
    "CPUEcoCapOnUncappableGPUNode": "The GPUs cannot be capped, so the CPUs are.",
    "GPUNodeCPUUncapped": "The CPUs of a GPU node stay fast, to keep its GPUs fed.",
    "NoGPU": "The node has no GPU.",
    "GPUCapNotConfigured": "GPU_ECO_CAP_PCT_OF_MAX plans no cap.",
    "GPUCapBlocked": "The agent cannot apply the cap; see status.controlStatus.gpu.",
    "GPUCapFailed": "The agent failed to apply the cap; see status.controlStatus.gpu.",
    "GPUCapNotApplicable": "No agent reports that it can cap these GPUs.",
    "GovernorControlOff": "GOVERNOR_CONTROL leaves this governor alone.",
    "GPUNodeCPUGovernorUnset": "GPU nodes get a CPU preset only with CPU_GOVERNOR_ON_GPU_NODES.",
    "NoPresetConfigured": "No preset is set for this profile.",
    "PresetNotListed": "NodeHardware does not list the preset {}; choose one that it lists.",
    "ModelPreset": "Set by GPU_GOVERNOR_MODEL_PRESETS_JSON.",
    "MultiGPUPodRunning": "A pod of two or more GPUs runs here.",
    "NoMultiGPUPod": "The preset sustained waits for a pod of two or more GPUs.",
    "GovernorDiscoveryGap": "The agent cannot list the GPUs for now; the preset stays planned.",
    "NodeAsleep": "The agent is silent because Joulie has powered the node off.",
    "WithinSlowdownLimit": "It saves the most within the slowdown; see status.adaptive.",
    "LimitsForEachGPU": "Each GPU is limited by the pods that hold it; see spec.gpu.standardPods.",
    "NoLimitPlanned": (
        "No such limit saves energy within the slowdown that the node's pods allow, "
        "or pods are queueing for the node."
    ),
    "LimitsOff": "ADAPTIVE_CAPS is off, so no limit is planned.",
    "GPURangeUnknown": (
        "The GPUs' range of power limits is unknown, so they cannot be capped. Check that the "
        "agent reaches their driver; NodeHardware's status.gpu.warnings may say why it does not."
    ),
    "CPURangeUnknown": (
        "The CPUs' range of power limits is unknown, so no cap can be chosen. "
        "Add their model to the hardware catalogue."
    ),
    "CPUCapNotApplicable": "No agent has reported on these CPUs.",
    "ClockCeilingUnavailable": (
        "The agent cannot set a clock ceiling on these GPUs, or has declined to; "
        "see NodeHardware's status.gpu.governor, and the agent's GOVERNOR_WRITES."
    ),
    "NoPackagePower": (
        "A cap is chosen from the CPU packages' power, but NODE_POWER_SOURCE gives the whole "
        "host's; see NODE_POWER_SCOPE."
    ),
    "ClockCeilingInstead": "A clock ceiling saves more than a power cap.",
    "ServiceWithoutBound": (
        "A service runs here, and nothing shows how much latency a limit would cost it."
    ),
    "AwaitingPowerReading": (
        "No cap is known to save energy here. One needs running pods, "
        "and a settled reading of package power from NODE_POWER_SOURCE."
    ),
    "SlowdownUnpredictable": "The adaptive policy cannot predict what a CPU preset would cost.",
    "DemandResponse": "The DemandResponse {} holds its limits below those of the policy.",
    "OptedIn": "The node may be powered off while it is empty and not needed.",
    "NotOptedIn": "The node lacks the label joulie.io/sleep=true.",
    "ControlPlaneNode": "A control-plane node never sleeps.",
    "ControllerNode": "The controller runs here.",
    "LocalVolume": "The node holds a local persistent volume.",
    "VolumesUnknown": "PersistentVolumes cannot be read; check the controller's role.",
    "NoBootID": "The Node reports no bootID, so its return could not be recognised.",
    "NoBMCSecret": "It has no BMC: {}.",
    "UUIDMismatch": "The BMC may be another machine's: {}.",
    "BMCFailed": "Its BMC cannot be used: {}.",
}


class DesiredCondition(NamedTuple):
    """A condition before it is given a time."""

    type: str
    holds: bool
    reason: str
    subject: str = ""  # what the message is about, where it names something

    @property
    def message(self) -> str:
        """The condition's message. A policy's own reason has its whole message as the subject."""
        return MESSAGES.get(self.reason, "{}").format(self.subject)


AGENT_CURRENT = DesiredCondition(AGENT_REPORTING, True, "NodeHardwareCurrent")
AGENT_ABSENT = DesiredCondition(AGENT_REPORTING, False, "NoNodeHardware")
AGENT_STALE = DesiredCondition(AGENT_REPORTING, False, "NodeHardwareStale")
AGENT_ASLEEP = DesiredCondition(AGENT_REPORTING, True, "NodeAsleep")


def agent_reporting(facts: NodeFacts, heard_at: float | None, now: float) -> DesiredCondition:
    """The condition `AgentReporting`: whether the node has an agent that was heard from lately."""
    if not facts.reported:
        return AGENT_ABSENT
    return AGENT_STALE if heard_at is None or now - heard_at > AGENT_SILENCE else AGENT_CURRENT


def eco_profile(facts: NodeFacts, node_class: NodeClass, reason: Enum) -> DesiredCondition:
    """The condition `EcoProfile`, with the policy's reason where the policy has had its way."""
    if facts.outside_pilot:
        return DesiredCondition("EcoProfile", False, OUTSIDE_PILOT)
    if node_class is NodeClass.DRAINING:
        return DesiredCondition("EcoProfile", False, CLASS_REASONS[node_class])
    return DesiredCondition("EcoProfile", node_class is NodeClass.ECO, reason.name, reason.value)


def cpu_eco_cap(facts: NodeFacts, node_class: NodeClass, settings: CapSettings) -> DesiredCondition:
    """The condition `CPUEcoCap`: whether the node's CPUs get the eco cap, and why."""
    if node_class is not NodeClass.ECO:
        return DesiredCondition("CPUEcoCap", False, CLASS_REASONS[node_class])
    if not cpu_follows_profile(facts, settings):
        return DesiredCondition("CPUEcoCap", False, "GPUNodeCPUUncapped")
    reason = "CPUEcoCapOnUncappableGPUNode" if facts.gpu_count else "EcoProfile"
    return DesiredCondition("CPUEcoCap", True, reason)


def gpu_eco_cap(
    facts: NodeFacts, node_class: NodeClass, caps: Caps, last_result: str
) -> DesiredCondition:
    """The condition `GPUEcoCap`: whether the node's GPUs are under the eco cap, and why.

    `last_result` is what the agent last reported of the GPU cap.
    """
    if not facts.gpu_count:
        reason = "NoGPU"
    elif node_class is not NodeClass.ECO:
        reason = CLASS_REASONS[node_class]
    elif caps.gpu is None:
        reason = "GPUCapNotConfigured"
    elif gpu_cap_holds(facts, last_result):
        return DesiredCondition("GPUEcoCap", True, "EcoProfile")
    else:
        failures = {"blocked": "GPUCapBlocked", "error": "GPUCapFailed"}
        reason = failures.get(last_result, "GPUCapNotApplicable")
    return DesiredCondition("GPUEcoCap", False, reason)


def updated_conditions(
    stored: tuple[Condition, ...], findings: Sequence[DesiredCondition], now: float
) -> tuple[Condition, ...]:
    """Merge the findings into a twin's stored conditions.

    A condition that has not changed keeps its time, and one that no finding speaks of stays.
    """
    by_type = {condition.type: condition for condition in stored}
    for kind in {SLEEP_ALLOWED, SHEDDING} - {finding.type for finding in findings}:
        by_type.pop(kind, None)  # sleep has been turned off, or shedding has ended
    for finding in findings:
        old = by_type.get(finding.type)
        if old is None or not _agrees(old, finding):
            by_type[finding.type] = Condition(
                finding.type,
                "True" if finding.holds else "False",
                finding.reason,
                finding.message,
                format_time(now),
            )
    return tuple(by_type.values())


def conditions_agree(stored: tuple[Condition, ...], findings: Sequence[DesiredCondition]) -> bool:
    """Whether the stored conditions already say what the findings do."""
    by_type = {condition.type: condition for condition in stored}
    if SHEDDING in by_type and all(finding.type != SHEDDING for finding in findings):
        return False
    return all((old := by_type.get(f.type)) is not None and _agrees(old, f) for f in findings)


def _agrees(condition: Condition, finding: DesiredCondition) -> bool:
    return (
        condition.reason == finding.reason
        and (condition.status == "True") == finding.holds
        and finding.subject in condition.message
    )
