"""WorkloadPolicy: what the owner of some pods allows, and how their speed can be measured.

The controller writes its status. The CRD is generated from these classes, their docstrings
included.
"""

import re
from enum import Enum
from typing import Annotated, Literal, Self, TypeAlias

from msgspec import Meta, field
from msgspec.structs import replace

from joulie.api.budgets import BudgetSelector, validations
from joulie.api.core import Model, Object, Time
from joulie.api.twin import Conditions

# True unless the namespace has too many policies, or is not trusted with what this one states.
ACCEPTED = "Accepted"
# Of a policy with a signal: true while the signal sets the limit of any of its workloads.
MEASURING = "Measuring"

MOST_POLICIES = 64  # in one namespace; the oldest count
MOST_WORKLOADS = 64  # that one policy measures or remembers

Preset: TypeAlias = Literal["vllm", "sglang", "triton"]
PresetLatency: TypeAlias = Literal["request", "firstToken", "interToken"]
_MetricName: TypeAlias = Annotated[str, Meta(pattern="^[a-zA-Z_:][a-zA-Z0-9_:]*$", max_length=200)]
_Slowdown: TypeAlias = Annotated[
    str, Meta(pattern=r"^([0-9]{1,2}(\.[0-9]+)? ?%|0(\.[0-9]+)?)$", max_length=16)
]
_Threshold: TypeAlias = Annotated[
    str, Meta(pattern=r"^([1-9][0-9]*(\.[0-9]+)?|0\.[0-9]*[1-9][0-9]*)(ms|s|m)$", max_length=16)
]
_CRON_JOB_SUFFIX = re.compile(r"-\d{8}$")  # the minute for which it was scheduled


class WorkloadReason(Enum):
    """Why a workload has the limit that it has. The names are those of a status's `reason`."""

    # The signal sets the limit.
    Learning = "Its slowdown has not been measured yet."
    SteppingDown = "Its measured slowdown leaves room, so its clock is lowered step by step."
    SlowdownLimit = "A lower clock might slow it by more than its limit."
    LeastEnergy = "A lower clock would take more energy for the same work."
    NearObjective = "Its latency is near its objective, so its clock is not lowered further."
    ObjectiveAtRisk = "Its objective was at risk, so it runs at full speed for a while."
    Autoscaler = "A lower clock might make its autoscaler add replicas."
    # It has the bound, although its policy names a signal.
    NoisySignal = "Its signal is too noisy to show a slowdown of the size that it allows."
    NoSignal = "Prometheus has no recent values of its pods' signal, or they do not grow."
    NoSuchBucket = "Its histogram has no bucket that ends at the objective's threshold."
    SignalsOff = "ADAPTIVE_SIGNALS or ADAPTIVE_CAPS is off."
    NotTrusted = "Its namespace is not one of PERFORMANCE_NAMESPACES."
    ProgressOfService = "It is a service, whose throughput shows only its load."
    MixedPods = "Its pods must share one limit, but differ in their policy or their class."
    Performance = "Its pods are of the performance class, or allow no slowdown."
    NoLimitPerGPU = "One of its nodes cannot limit the GPUs of single pods."
    OutsidePilot = "One of its nodes does not match ENFORCE_NODE_SELECTOR, and is only measured."
    SharedGPU = "It shares a GPU, whose clock other pods have a say in."
    NodeContended = "Pods queue for one of its nodes, which therefore runs at full speed."
    UnderBudget = "A power budget may slow its GPUs, which would hide what a limit costs."
    DemandResponse = "A DemandResponse slows its nodes, which would hide what a limit costs."
    NotEnforced = "The agent of one of its nodes does not report the limit as applied."
    Released = "The cluster is released."
    NotAdaptive = "Signals are followed only under POLICY_TYPE=adaptive."
    NoManagedNodes = "Joulie manages no node."
    NoPods = "It has no pods now. What was measured is kept for its next ones."
    # A service has no bound, and is left alone.
    Busy = "It is a busy service, whose latency has no bound under a limit."
    UsageUnknown = "It is a service whose use of its GPUs is unknown, so its latency has no bound."

    @property
    def is_measured(self) -> bool:
        """Whether the signal sets the limit."""
        members = list(WorkloadReason)
        return members.index(self) <= members.index(WorkloadReason.Autoscaler)

    @property
    def remedy(self) -> str:
        """What can be done about it; empty if nothing need be."""
        return _REMEDIES.get(self, "")


_NAME_A_SIGNAL = "Name its latency in a WorkloadPolicy's signal, so that it can be measured."
_REMEDIES = {
    WorkloadReason.NoisySignal: "Allow a larger maxSlowdown, or name a steadier metric.",
    WorkloadReason.NoSignal: "Check the metric's name, and that Prometheus scrapes the pods.",
    WorkloadReason.NoSuchBucket: "Set the threshold to a bucket's `le`, or drop the percentile.",
    WorkloadReason.SignalsOff: "The operator can switch both on.",
    WorkloadReason.ProgressOfService: "Replace the signal's progress by latency or preset.",
    WorkloadReason.MixedPods: "Select all of them with one policy, and give them one class.",
    WorkloadReason.Performance: "Make them standard, with a maxSlowdown above zero.",
    WorkloadReason.NoLimitPerGPU: (
        "That needs ADAPTIVE_PER_GPU, and an agent that limits the cards and knows their holders."
    ),
    WorkloadReason.SharedGPU: "Request whole GPUs.",
    WorkloadReason.NotEnforced: "`kubectl joulie node NAME` shows what the agent reports.",
    WorkloadReason.Released: "`joulie resume` ends that.",
    WorkloadReason.NoManagedNodes: "See NODE_SELECTOR.",
    WorkloadReason.Busy: _NAME_A_SIGNAL,
    WorkloadReason.UsageUnknown: f"{_NAME_A_SIGNAL} Or have Prometheus scrape dcgm-exporter.",
}


class Objective(Model, frozen=True):
    """The latency that the owner has promised."""

    threshold: _Threshold
    """The latency to stay within, like 250ms."""
    percentile: Annotated[float, Meta(ge=50, le=99.99)] | None = None
    """The share of requests that must be within the threshold, which must then be the end of one of
    the histogram's buckets. Without it, the mean must be within the threshold.
    """


class Signal(Model, frozen=True):
    """The metric that shows how fast the pods work. Give one of preset, latency and progress."""

    preset: Preset | None = None
    """An inference server whose latency metrics Joulie knows."""
    preset_latency: PresetLatency | None = None
    """Which of the preset's latencies counts. Without it, that of a whole request does."""
    latency: _MetricName | None = None
    """The name of a histogram of latencies."""
    unit: Literal["seconds", "milliseconds", "microseconds"] | None = None
    """The unit of that histogram. Without it, the unit is seconds."""
    progress: _MetricName | None = None
    """The name of a counter of work, such as steps. It suits only pods that run to completion."""
    objective: Objective | None = None


_CheckedSignal: TypeAlias = Annotated[
    Signal,
    validations(
        (
            "[has(self.preset), has(self.latency), has(self.progress)].exists_one(x, x)",
            "give exactly one of preset, latency and progress",
        ),
        ("has(self.preset) || !has(self.presetLatency)", "presetLatency needs a preset"),
        ("has(self.latency) || !has(self.unit)", "unit needs latency"),
        ("!has(self.progress) || !has(self.objective)", "an objective needs a latency or a preset"),
        (
            "!has(self.preset) || self.preset != 'triton' || "
            "(!has(self.presetLatency) || self.presetLatency == 'request') && "
            "(!has(self.objective) || !has(self.objective.percentile))",
            "Triton gives only the mean latency of requests; drop presetLatency and percentile",
        ),
    ),
]


class PolicySelector(BudgetSelector, frozen=True):
    """The pods of this namespace that the policy is for. Without one, it is the default for all."""


class WorkloadPolicySpec(Model, frozen=True):
    """What the owner states of the selected pods. A pod's own annotation overrules each field.

    Of several policies that select a pod, the oldest counts. What it leaves out, but for the
    signal, comes from the namespace's default.
    """

    selector: PolicySelector = field(default_factory=PolicySelector)
    workload_class: Literal["performance", "standard"] | None = field(default=None, name="class")
    """Whether the pods must stay fast, or may be slowed."""
    max_slowdown: _Slowdown | None = None
    """The most that the pods may be slowed, like 5%. It can only tighten the operator's limit."""
    consolidate: bool | None = None
    """Whether the pods may be evicted so that a node can be emptied."""
    signal: _CheckedSignal | None = None


class MeasuredSlowdown(Model, frozen=True):
    """The slowdown under one clock ceiling, from comparisons with the same work unlimited."""

    slowdown_pct: float
    """The slowdown that was measured."""
    uncertainty_pct: Annotated[float, Meta(ge=0)]
    """The true slowdown is within this many points of the measured one, with a confidence of about
    95 %.
    """
    clock_ceiling_pct: Annotated[float, Meta(gt=0, lt=100)]
    """The clock ceiling under which it was measured."""
    comparisons: int
    """The number of comparisons behind the figure."""
    measured_at: Time
    """When it was measured."""
    latency_seconds: Annotated[float, Meta(gt=0)] | None = None
    """The mean latency at which the figure holds."""
    under_cap: bool = False
    """Whether a power cap took the place of the clock ceiling."""


class WorkloadStatus(Model, frozen=True):
    """One workload with GPUs that the policy's signal is for, and what has been learned of it.

    It is brought up to date at each change, and every ten minutes.
    """

    name: str
    """The workload's kind and name, like Deployment/chat."""
    reason: str
    """Why the workload has the limit that it has."""
    updated_at: Time
    """When this entry was written."""
    pods: int = 0
    """The number of its pods."""
    clock_ceiling_pct: Annotated[float, Meta(gt=0, le=100)] | None = None
    """The clock ceiling that the signal has set, apart from the short probes at full speed. It is
    absent while the signal does not set the limit.
    """
    power_cap_watts: float | None = None
    """The power cap for cards that take no clock ceiling. It slows them at most as much."""
    limited_seconds: int = 0
    """The time for which the signal has kept the workload under a ceiling or a cap."""
    measured: MeasuredSlowdown | None = None
    signal_digest: str = ""
    """A digest that tells which signal was measured."""
    held_until: Time | None = None
    """The time until which the workload stays at full speed for its objective."""

    def without_limit(self) -> Self:
        """The status of a workload whose signal no longer sets its limit."""
        return replace(self, clock_ceiling_pct=None, power_cap_watts=None)


class WorkloadPolicyStatus(Model, frozen=True):
    """The controller's report on the policy."""

    observed_generation: int = 0
    """The generation of the spec that this status answers."""
    pods: int | None = None
    """The number of pods for which this is the closest policy."""
    workloads: Annotated[tuple[WorkloadStatus, ...], Meta(max_length=MOST_WORKLOADS)] = ()
    conditions: Conditions = ()
    """Accepted is false if the namespace has too many policies, or is not trusted with what this
    one states. Measuring is true while the signal sets the limit of any workload.
    """


class WorkloadPolicy(Object, frozen=True, kw_only=True):
    """The class of some pods, the slowdown and the moves that they allow, and their signal."""

    spec: WorkloadPolicySpec = field(default_factory=WorkloadPolicySpec)
    status: WorkloadPolicyStatus = field(default_factory=WorkloadPolicyStatus)


def workload_name(kind: str, name: str, revision: str) -> str:
    """A controller of pods as a status names it, alike across rollouts and a CronJob's runs.

    `revision` is the hash of the pods' template, if a label gives it.
    """
    if kind == "ReplicaSet" and revision:
        return f"Deployment/{name.removesuffix(f'-{revision}')}"
    if kind == "Job" and (cron_job := _CRON_JOB_SUFFIX.sub("", name)) != name:
        return f"CronJob/{cron_job}"
    return f"{kind}/{name}"
