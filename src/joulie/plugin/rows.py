"""What is shown of a node, a pod, the cluster and so on. The fields are the keys of `-o json`.

`None` is unknown, and is printed as null. A field at its default does not apply, and is left out.
The docstrings become docs/reference/plugin-json.md.
"""

from typing import Literal, TypeAlias

from msgspec import UNSET, UnsetType, field

from joulie.api.core import Condition, Model
from joulie.api.demand_response import DemandResponseSpec, DemandResponseStatus
from joulie.api.twin import UNMEASURED_SOURCES, ConsolidationStatus, NodeTwin
from joulie.api.workload_policies import MeasuredSlowdown

Source: TypeAlias = Literal["annotation", "nodeRules", "policy", "namespaceDefault", "operator"]
LimitBasis: TypeAlias = Literal[
    "measured", "bound", "predicted", "fixed", "budget", "demandResponse", "none"
]
Device: TypeAlias = Literal["cpu", "gpu"]

# In these a node is meant to be silent, so it is neither stale nor without an agent.
DORMANT_PHASES = ("stopping", "asleep", "waking")


def measured_watts(twin: NodeTwin) -> float | None:
    """A node's measured power, or `None` if its twin has no measurement."""
    power = twin.status.power_measurement
    return power.measured_node_power_w if power and power.source not in UNMEASURED_SOURCES else None


def consolidation_status(twin: NodeTwin | None) -> ConsolidationStatus | None:
    """What the controller says of emptying a node, if anything."""
    return twin.status.adaptive.consolidation if twin and twin.status.adaptive else None


class LimitRow(Model, frozen=True):
    """One limit on a node's CPUs or GPUs."""

    device: Device
    """The kind of device that is limited."""
    set_by: Literal["policy", "pods", "budget", "other"]
    """Who has set the limit. The policy's is for the whole node, and `pods` is the lowest of those
    for single pods' GPUs. `other` is a lower limit on a GPU from an administrator, another tool or
    the firmware.
    """
    in_force: bool
    """Whether the limit holds. The policy's does not while the agent is absent, only observes or
    reports a failure, and a budget's does once the agent has read it back.
    """
    cap_w: float | None = None
    """The cap in watts for each socket or card. A budget's is the mean of the cards."""
    cap_pct: float | None = None
    """The cap as a percentage of full power."""
    clock_ceiling_pct: float | None = None
    """The clock ceiling as a percentage of the highest clock."""
    lowest_clocks: bool = False
    """Whether the clocks are held at their lowest."""
    demand_response: str = ""
    """The DemandResponse that has lowered some of the node's planned limits, perhaps this one."""


class NodeRow(Model, frozen=True, kw_only=True):
    """One node: its hardware, power, caps, requests and agent."""

    name: str
    """The node's name."""
    node_class: str = field(name="class")
    """The node's class, such as `performance`, `eco` or `draining`."""
    cpu_model: str | None
    """The CPUs' model."""
    sockets: int | None
    """The number of CPU sockets."""
    gpu_model: str | UnsetType | None = UNSET
    """The GPUs' model."""
    gpus: int = 0
    """The number of GPUs."""
    power_source: str
    """Where the reading of its power comes from."""
    measured_power_w: float | None
    """That reading, which by default covers only the CPUs and GPUs."""
    wall_power_w: float | None = None
    """The whole node's draw at the wall."""
    wall_power_measured: bool = False
    """Whether a meter gave that draw. Otherwise it is an estimate."""
    capped_power_w: float | None
    """The most that the CPUs and GPUs may draw under their caps."""
    tdp_w: float | None
    """The rated power of the CPUs and GPUs."""
    power_trend_w_per_min: float | None
    """The change of the reading in watts a minute."""
    cpu_cap_pct: float | None = None
    """The lowest CPU cap in force, whoever set it."""
    gpu_cap_pct: float | None = None
    """The lowest GPU cap in force, whoever set it."""
    headroom_pct: float | None
    """The twin's headroom score, which goes by the policy's caps alone."""
    cooling_stress_pct: float | None
    """The twin's cooling stress score."""
    psu_stress_pct: float | None
    """The twin's PSU stress score."""
    cpu_requested_pct: float | None
    """The share of the allocatable cores that unfinished pods request."""
    memory_requested_pct: float | None
    """The share of the allocatable memory that they request."""
    gpu_requested_pct: float | UnsetType | None = UNSET
    """The share of the GPUs that they request. A MIG device counts as its part of a GPU, and DRA
    claims are not counted.
    """
    pods: int | None
    """The number of unfinished pods."""
    performance_pods: int | None
    """The number of performance pods among them."""
    agent_reporting: bool | None
    """Whether an agent reports for the node."""
    agent_reason: str
    """The reason of the twin's condition `AgentReporting`."""
    stale: bool = False
    """Whether the twin's status is more than five minutes old."""
    guard_taint: str = ""
    """The guard's taint, if the node has one."""
    sleep: str = ""
    """The sleep phase of a node that is not awake."""
    rank: int = 0
    """The number of soft taints that put it down the scheduler's choice, from 1 to 3."""
    standby: bool = False
    """Whether it is on standby, which is rank 3."""
    budget_taint: bool = False
    """Whether a power budget's taint keeps new pods off it."""
    predicted_slowdown_pct: float | None = None
    """What the adaptive policy predicts for the pod that suffers most. A pod with a signal counts
    at its limit.
    """
    consolidation_reason: str = ""
    """Why the node is being emptied, or why not."""
    emptying: bool = False
    """Whether consolidation is emptying it."""
    gpu_limited_pods: int = 0
    """The number of pods whose GPUs have a limit of their own."""
    limits: tuple[LimitRow, ...] = ()
    """The node's limits."""
    held_by_budget: bool = False
    """Whether a power budget holds it below the policy's plan."""
    demand_response: str = ""
    """The DemandResponse whose limits are in force on it."""
    observe_only: bool = False
    """Whether its agent only observes."""
    outside_pilot: bool = False
    """Whether `ENFORCE_NODE_SELECTOR` leaves it out, so that it is only measured."""
    planned_slowdown_pct: float | None = None
    """The slowdown of the policy's limits. It takes the place of `predictedSlowdownPct` while those
    are not the limits in force.
    """
    cap_problem: str = ""
    """Why the agent cannot cap the node."""

    @property
    def dormant(self) -> bool:
        """Whether the node is asleep, or on its way there or back."""
        return self.sleep in DORMANT_PHASES


class GpuLimitRow(Model, frozen=True):
    """The limits on each GPU of one pod. A GPU that pods share gets the loosest of their limits."""

    limited: bool
    """Whether any of these limits is in force."""
    own: bool
    """Whether the twin lists the pod. Otherwise the limit is that of its node."""
    cap_w: float | None = None
    """The policy's cap in watts."""
    cap_pct: float | None = None
    """The policy's cap as a percentage of full power."""
    clock_ceiling_pct: float | None = None
    """The policy's clock ceiling as a percentage of the highest clock."""
    lowest_clocks: bool = False
    """Whether the policy holds the clocks at their lowest."""
    only_planned: bool = False
    """Whether the four limits above are planned but not in force."""
    budget_cap_w: float | None = None
    """The mean that a power budget leaves each card of the node."""
    other_cap_w: float | None = None
    """A lower cap that someone else has set."""

    @property
    def is_planned(self) -> bool:
        """Whether the policy has a limit for them."""
        return bool(self.cap_w or self.cap_pct or self.clock_ceiling_pct or self.lowest_clocks)


class WaitingRow(Model, frozen=True):
    """Why a pod has no node."""

    reason: Literal["NodeBoot", "PowerBudget", "PerformanceNode", "Unschedulable", "NotTried"]
    """The pod waits for a sleeping node to boot, for a power budget, or for a performance node.
    Under the last two reasons Joulie is not the cause: the scheduler has found no node, or has not
    tried yet.
    """
    message: str
    """The cause in a sentence."""
    scheduler_message: str = ""
    """What the scheduler has said of the pod."""
    remedy: str = ""
    """What can be done about it."""
    node: str = ""
    """The node that the pod waits for."""

    @property
    def is_for_joulie(self) -> bool:
        """Whether the pod waits for something that Joulie decides."""
        return self.reason not in ("Unschedulable", "NotTried")


class PodRow(Model, frozen=True):
    """One pod, with its node's class and its requests."""

    namespace: str
    """The pod's namespace."""
    name: str
    """The pod's name."""
    pod_class: str = field(name="class")
    """The class that the pod or its WorkloadPolicy asks for."""
    node: str
    """Its node. It is empty while the pod has none."""
    node_class: str
    """The class of that node."""
    misplaced: bool
    """Whether it is a performance pod on an eco node."""
    cpu: float
    """The cores that it requests."""
    gpus: float
    """The GPUs that it requests."""
    gpu_limit: GpuLimitRow | None = None
    """The limits on its GPUs."""
    movable: bool | UnsetType | None = UNSET
    """Whether the pod, its WorkloadPolicies, its number of replicas and its disruption budgets let
    consolidation evict it. DaemonSet and static pods do not have this key.
    """
    unmovable_reason: str = ""
    """Why it may not be evicted."""
    waiting: WaitingRow | None = None
    """Why it has no node."""
    annotation_mistakes: tuple[str, ...] = ()
    """A sentence on each mistake in its annotations."""


class BudgetRow(Model, frozen=True):
    """One PowerBudget, with its limit and what is allocated and measured under it."""

    name: str
    """The budget's name."""
    nodes: int | None
    """The number of nodes that it selects."""
    limit_w: float
    """The limit in force."""
    limit_source: str
    """What sets that limit."""
    allocated_w: float | None
    """The most that the nodes can draw under their ceilings."""
    floor_w: float | None
    """The most that they can draw with every cap at its lowest."""
    measured_w: float | None
    """The sum of their readings."""
    current: bool
    """Whether the status answers the present spec."""
    conditions: tuple[Condition, ...]
    """The budget's conditions, as in the object."""


class ResponseRow(Model, frozen=True):
    """One DemandResponse."""

    name: str
    """The DemandResponse's name."""
    spec: DemandResponseSpec
    """Its spec as in the object, without the fields that have their defaults."""
    status: DemandResponseStatus
    """Its status, in the same way."""
    current: bool
    """Whether the status answers the present spec."""
    stale: bool = False
    """Whether it has begun and its status is more than five minutes old."""

    @property
    def is_active(self) -> bool:
        """Whether it sheds power or is giving it back, as far as its status says."""
        return self.status.phase in ("Shedding", "Recovering")


class Summary(Model, frozen=True, kw_only=True):
    """The totals and means over all managed nodes.

    Each covers the nodes whose figure is known. With `-n`, only that namespace's pods are counted.
    """

    nodes: dict[str, int]
    """The number of nodes in each class."""
    pods: int | None
    """The number of unfinished pods."""
    performance_pods: int | None
    """The number of performance pods among them."""
    misplaced_pods: int | None
    """The number of performance pods on eco nodes."""
    pods_error: str = ""
    """Why the pods could not be listed."""
    measured_power_w: float | None
    """The sum of the nodes' readings."""
    wall_power_w: float | None = None
    """The nodes' draw at the wall. It leaves out a sleeping node that has no meter."""
    capped_power_w: float | None
    """The most that the CPUs and GPUs may draw under their caps."""
    tdp_w: float | None
    """The rated power of the CPUs and GPUs."""
    power_trend_w_per_min: float | None
    """The change of the readings in watts a minute."""
    avg_headroom_pct: float | None
    """The mean headroom score."""
    avg_cooling_stress_pct: float | None
    """The mean cooling stress score."""
    avg_psu_stress_pct: float | None
    """The mean PSU stress score."""
    avg_pue: float | None = field(name="avgPUE")
    """The mean PUE that the twins predict. The energy accounts do not use it."""
    agents_reporting: int
    """The number of nodes whose agent reports."""
    agents_not_reporting: int
    """The number of nodes whose agent does not, other than sleeping ones."""
    sleeping_nodes: int = 0
    """The number of nodes that sleep."""
    standby_nodes: int = 0
    """The number of nodes on standby."""
    budget_tainted_nodes: int = 0
    """The number of nodes that a power budget's taint closes."""
    emptying_nodes: int = 0
    """The number of nodes that are being emptied."""
    gpu_limited_nodes: int = 0
    """The number of nodes with limits for single pods' GPUs."""
    released: bool = False
    """Whether the cluster is released."""
    observe_only_nodes: int = 0
    """The number of nodes whose agent only observes."""
    budget_held_nodes: int = 0
    """The number of nodes that a power budget holds below the policy's plan."""
    blocking_budgets: tuple[str, ...] = ()
    """The names of the budgets that block new pods."""
    nodes_kept_asleep: int = 0
    """The number of nodes that a power budget has no watts to wake."""
    waiting_pods: int = 0
    """The number of pods that are Pending because of Joulie."""
    misannotated_pods: int = 0
    """The number of pods with a mistake in their annotations."""


class MoveRow(Model, frozen=True):
    """A pod to be evicted, and the node on which its replacement is expected."""

    pod: str | None
    """The pod's namespace and name, if you may list it."""
    pod_uid: str
    """The pod's UID."""
    to_node: str
    """The node on which its replacement is expected."""
    under_way: bool = False
    """Whether this move has begun."""


class Explanation(Model, frozen=True, kw_only=True):
    """Why a node stays awake or is emptied, a pod has its limit, or a Job needs attention."""

    reason: str
    """One word that names the cause."""
    message: str
    """The cause in a sentence."""
    remedy: str = ""
    """What can be done about it."""
    pod: str = ""
    """The pod that is the cause."""
    pod_uid: str = ""
    """That pod's UID."""
    until: str | None = None
    """The time at which the cause ends."""
    gain_w: float | None = None
    """An estimate of what emptying the node saves."""
    moves: tuple[MoveRow, ...] = ()
    """The moves that would empty the node."""
    wakes: str = ""
    """A sleeping node that would take some of the pods."""


class JobRow(Model, frozen=True, kw_only=True):
    """A Job that Joulie holds before its start, or has suspended."""

    namespace: str
    """The Job's namespace."""
    name: str
    """The Job's name."""
    state: Literal["Held", "Suspended"]
    """Whether it is held before its start, or suspended for a DemandResponse."""
    until: str | None
    """A held Job's planned start, or the end of the window for a suspended one."""
    deadline: str | None = None
    """The latest start of a held Job."""
    demand_response: str = ""
    """The DemandResponse for which it is suspended."""
    reason: str = ""
    """The reason of Joulie's latest Event about it."""
    message: str = ""
    """That Event's message."""
    problem: Explanation | None = None
    """A Job is `Overdue` if it is still held two minutes after its deadline, and `Unattended` if no
    controller seems to be looking after it.
    """


class SlowdownRow(Model, frozen=True, kw_only=True):
    """The slowdown that one pod allows, what its limit rests on, and what has been measured."""

    workload: str
    """The pod's workload, which the measurement and the times are of."""
    policy: str | None
    """The pod's closest WorkloadPolicy. It is empty if there is none."""
    default_policy: str = ""
    """The default WorkloadPolicy of its namespace."""
    class_source: Source | None
    """Where the pod's class comes from."""
    limit_pct: float | None
    """The slowdown that the pod allows. It is null for the operator's limit, which the plugin does
    not know.
    """
    limit_source: Source | None
    """Where that limit comes from."""
    basis: LimitBasis | None
    """What the limit on its hardware rests on. `measured` is set by its signal, and `bound` holds
    even for work that follows the clock fully. `predicted` is a CPU cap from a model. `fixed`,
    which is the operator's eco setting, and `budget` keep to no slowdown limit.
    """
    measured: MeasuredSlowdown | None = None
    """The measured slowdown, as in the WorkloadPolicy's status."""
    predicted_pct: float | None = None
    """The predicted slowdown of the pod of its node that suffers most."""
    planned_pct: float | None = None
    """The slowdown of the policy's limits, while those are not the limits in force."""
    clock_ceiling_pct: float | None = None
    """The clock ceiling that the signal sets, outside probes."""
    power_cap_watts: float | None = None
    """The power cap that takes the place of that ceiling."""
    probing: bool = False
    """Whether the pod is in a probe at full speed."""
    left_alone: bool = False
    """Whether it is a service that gets no limit."""
    limited_seconds: int | None = None
    """The time for which the signal has kept the workload limited."""
    held_until: str | None = None
    """The time until which it stays at full speed for its objective."""
    updated_at: str | None = None
    """When the controller last reported on the workload."""
    reasons: tuple[Explanation, ...] = ()
    """Why the pod has this limit."""


class ProtectedPod(Model, frozen=True):
    """A pod that consolidation may not move."""

    pod: str
    """The pod's namespace and name."""
    reason: str
    """Why it may not be moved."""


class AwakeRow(Explanation, frozen=True, kw_only=True):
    """One node that is awake, with its estimated idle power and what keeps it so."""

    name: str
    """The node's name."""
    idle_w: float | None
    """Its idle power. It is estimated with the builtin catalogue, so it can differ from the figure
    of a controller that has a catalogue of your own.
    """
    pods: int | None
    """The number of its pods, other than DaemonSet and static pods."""
    protected_pods: tuple[ProtectedPod, ...] = ()
    """More of its pods that may not be moved."""


class AwakeSummary(Model, frozen=True, kw_only=True):
    """The totals of the nodes that are awake. The watts are estimates."""

    managed_nodes: int
    """The number of managed nodes."""
    awake_nodes: int
    """The number of them that are awake."""
    idle_w: float | None
    """The idle power of those nodes."""
    consolidation_reported: bool
    """Whether any twin reports on consolidation."""
    nodes_to_empty: int
    """The number of nodes that can be emptied."""
    moves: int
    """The number of evictions that this takes."""
    gain_w: float | None
    """The watts that it would save."""


class Excess(Model, frozen=True):
    """What each pod of a workload requests of a resource, and what the busiest has used."""

    requested: float
    """What each pod requests."""
    used: float
    """What the busiest pod has used. For CPUs this is the 99th percentile of
    `container_cpu_usage_seconds_total`, as rates over five minutes or a longer
    `PROMETHEUS_RATE_WINDOW`. For memory it is the peak of `container_memory_working_set_bytes`.
    """


class WasteRow(Model, frozen=True):
    """The pods of one workload that reserve what they do not use.

    Pods of one workload that have different requests are listed apart.
    """

    namespace: str
    """The workload's namespace."""
    kind: str
    """The workload's kind."""
    name: str
    """The workload's name."""
    pods: int
    """The number of its pods that are listed."""
    at_stake_w: float | None
    """An estimate of the idle power that the unused part reserves. A pod's share of its node is the
    largest of its shares of the cores, the memory and the GPUs. This figure is the node's idle
    power times the fall of that share if the pod asked only for what it uses.
    """
    cpu: Excess | None = None
    """The cores, if the request is at least twice the use and 0.1 cores above it."""
    memory_gib: Excess | None = field(default=None, name="memoryGiB")
    """The memory, if the request is at least twice the use and 256 MiB above it."""
    idle_gpus: float | None = None
    """The cards that its pods hold and that were never more than 1 % busy, by
    `DCGM_FI_DEV_GPU_UTIL` or else `DCGM_FI_PROF_GR_ENGINE_ACTIVE`.
    """


class ReadingCounts(Model, frozen=True):
    """The pods that request one resource, by whether Prometheus has enough readings of it."""

    judged: int
    """The number of pods whose readings cover 80 % of the window."""
    too_few: int
    """The number of pods with fewer readings."""
    none: int
    """The number of pods with no reading."""


class WasteSummary(Model, frozen=True, kw_only=True):
    """The total of the waste, and how many pods could be judged."""

    window_seconds: int
    """The length of the window that was read."""
    pods: int
    """The number of pods that were examined."""
    at_stake_w: float | None
    """The watts at stake in all listed workloads. It is null if none is listed."""
    cpu: ReadingCounts
    """The readings of the pods' cores."""
    memory: ReadingCounts
    """The readings of their memory."""
    gpu: ReadingCounts
    """The readings of their GPUs."""
