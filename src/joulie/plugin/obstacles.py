"""What `kubectl joulie check` says of each thing that it can find, and the remedy."""

from typing import Literal, NamedTuple, TypeAlias

from joulie.api import labels
from joulie.api.consolidation import ConsolidationReason
from joulie.api.workload_policies import WorkloadReason
from joulie.plugin.remedies import REMEDIES

# `failed` is a fault. `warning` is a switch that is off, or a limit of the hardware or the work.
Result: TypeAlias = Literal["ok", "warning", "failed", "skipped"]

_DOCTOR = "`joulie doctor`, run in the node's agent pod, gives the cause and the remedy."
_PRESET = "Upgrade with one of the chart's presets, which set"


class Advice(NamedTuple):
    """What to say of one obstacle to saving energy."""

    result: Result
    message: str
    remedy: str


def _about_pods(reason: ConsolidationReason) -> Advice:
    text = f"The node cannot be emptied, since one of its pods {reason.value}."
    return Advice("warning", text, REMEDIES[reason.name])


OBSTACLES = {
    **{each.name: _about_pods(each) for each in ConsolidationReason if each.is_about_a_pod},
    "Released": Advice(
        "failed", "The cluster is released, so nothing is planned.", REMEDIES["Released"]
    ),
    "NoManagedNodes": Advice(
        "failed",
        "No node has a NodeTwin.",
        f"Label the nodes {labels.MANAGED}=true, and check that the controller's pod runs.",
    ),
    "NotManaged": Advice(
        "warning",
        "The node is not managed, so it is neither measured nor limited.",
        f"Label it {labels.MANAGED}=true, or {labels.MANAGED}=false if that is intended.",
    ),
    "StatusStale": Advice(
        "failed",
        "The controller has written no status for over five minutes.",
        "Check that the controller's pod runs, and read its log.",
    ),
    "NoAgent": Advice(
        "failed",
        "No agent reports, so nothing is measured or limited.",
        "Check the agent's pod on the node, and the DaemonSet's node selector and tolerations.",
    ),
    "NoMeter": Advice("failed", "The agent finds no power meter.", _DOCTOR),
    "NoPowerSource": Advice(
        "failed",
        "The controller is not told where to read power, so no energy is accounted for.",
        "Set controllerManager.env.NODE_POWER_SOURCE=prometheus, and PROMETHEUS_ADDRESS.",
    ),
    "NotInPrometheus": Advice(
        "failed",
        "Prometheus gives the power of other nodes, but not of this one.",
        "Check that its agent's pod runs, and that Prometheus reaches it. If so, run "
        "`joulie doctor` in that pod.",
    ),
    "NothingInPrometheus": Advice(
        "failed",
        "Prometheus gives no power, so no energy is accounted for.",
        "Check controllerManager.env.PROMETHEUS_ADDRESS, and that Prometheus scrapes the agents "
        "(serviceMonitor.enabled and serviceMonitor.labels). A new agent needs two scrapes.",
    ),
    "NoPowerOverHTTP": Advice(
        "failed",
        "The power endpoint gives no reading, so no energy is accounted for.",
        "Check NODE_POWER_HTTP_ENDPOINT; the controller's log has the error.",
    ),
    "UnknownCPU": Advice(
        "warning",
        "The CPU is not in the hardware catalogue, so its power and speed are guessed.",
        "Add the name in its NodeHardware's status.cpu.rawModel to a catalogue of your own, and "
        "set hardwareCatalog.enabled.",
    ),
    "UnknownGPU": Advice(
        "warning",
        "The GPU is not in the hardware catalogue, so its power and speed are guessed.",
        "Add the name in its NodeHardware's status.gpu.rawModel to a catalogue of your own, and "
        "set hardwareCatalog.enabled.",
    ),
    "FixedCaps": Advice(
        "warning",
        "The policy sets fixed caps, which save little and can slow jobs by a quarter.",
        f"{_PRESET} policy.type=adaptive.",
    ),
    "ObserveOnly": Advice(
        "warning",
        "Joulie only observes, and writes no limit.",
        "When you are ready, upgrade with presets/pilot.yaml or presets/everywhere.yaml.",
    ),
    "OutsidePilot": Advice(
        "warning",
        "The node is outside the pilot, and only measured.",
        f"Label it to match pilot.nodeSelector, which is {labels.ENFORCE}=true in the preset. "
        "To end the pilot, upgrade with presets/everywhere.yaml.",
    ),
    "CapFailed": Advice(
        "failed",
        "The agent could not set a planned limit.",
        "`kubectl joulie node NAME` shows its message.",
    ),
    "NoGPUControl": Advice(
        "failed",
        "The agent cannot limit the GPUs.",
        f"NVIDIA's need agent.runtimeClassName. Otherwise, {_DOCTOR}",
    ),
    "NoCPUControl": Advice("warning", "The agent cannot limit the CPUs.", _DOCTOR),
    "ServiceUsageUnknown": Advice(
        "warning",
        "A GPU service is not limited, since nothing shows how busy it is.",
        WorkloadReason.UsageUnknown.remedy,
    ),
    "NoClockCeiling": Advice(
        "warning",
        "The GPUs take no clock ceiling, so they get power caps, which save much less.",
        "Some models have none. `joulie doctor`, run in the agent's pod, says if this one has.",
    ),
    "GovernorControlOff": Advice(
        "warning",
        "The controller plans no clock ceiling, and power caps save much less.",
        f"{_PRESET} controllerManager.env.GOVERNOR_CONTROL=gpu and agent.env.GOVERNOR_WRITES=true.",
    ),
    "ClockCeilingDeclined": Advice(
        "warning",
        "The agent has not set the planned clock ceiling, and power caps save much less.",
        "Set agent.env.GOVERNOR_WRITES=true. If it is set, see `kubectl joulie node NAME`.",
    ),
    "NotOptedIn": Advice(
        "warning",
        "The node may not be powered off, so it draws its idle power even when empty.",
        f"Give it a BMC Secret, try that with `joulie bmc check NAME`, label it "
        f"{labels.SLEEP}=true, and set policy.sleep.enabled.",
    ),
    "SleepOff": Advice(
        "warning",
        "The node has opted in to sleep, but sleep is off, so its BMC has not been tried.",
        "Try it with `joulie bmc check NAME`, and set policy.sleep.enabled. "
        "Observing and a pilot both hold sleep off.",
    ),
    "NoBMCSecret": Advice("failed", "The node has no BMC Secret.", REMEDIES["NoBMCSecret"]),
    "UUIDMismatch": Advice("failed", "The BMC may be another machine's.", REMEDIES["UUIDMismatch"]),
    "BMCFailed": Advice("failed", "The BMC cannot be used.", REMEDIES["BMCFailed"]),
    "NoBootID": Advice(
        "failed",
        "The Node reports no bootID, so Joulie could not tell when it is back, and keeps it awake.",
        "Check the kubelet, which sets status.nodeInfo.bootID.",
    ),
    "VolumesUnknown": Advice(
        "failed",
        "The controller cannot read PersistentVolumes, so no node sleeps.",
        "Check the controller's ClusterRole.",
    ),
    "NothingMovable": Advice(
        "warning",
        "No node that has pods can be emptied, so none can sleep until its pods end.",
        "Start with the reason below that holds the most nodes.",
    ),
    "ConsolidationOff": Advice(
        "warning",
        "The node's pods could be moved, but nothing shows that consolidation may evict them.",
        f"Label it {labels.CONSOLIDATE}=true, and set policy.adaptive.consolidate. Its first "
        "report can take ten minutes. Observing and a pilot both make it a dry run.",
    ),
}
