"""What is shown of a node, a pod, the cluster and so on. The fields are the keys of `-o json`.

`None` is unknown, and is printed as null. A field at its default does not apply, and is left out.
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
    """One limit on a node's CPUs or GPUs. Watts are for each socket or card.

    A budget's watts for GPUs are the mean, and a limit for single pods is the lowest of them.
    """

    device: Device
    set_by: Literal["policy", "pods", "budget", "other"]
    in_force: bool
    cap_w: float | None = None
    cap_pct: float | None = None
    clock_ceiling_pct: float | None = None
    lowest_clocks: bool = False
    demand_response: str = ""  # that has lowered some of the node's planned limits, perhaps this


class NodeRow(Model, frozen=True, kw_only=True):
    """One node: its hardware, power, caps, requests and agent."""

    name: str
    node_class: str = field(name="class")
    cpu_model: str | None
    sockets: int | None
    gpu_model: str | UnsetType | None = UNSET
    gpus: int = 0
    power_source: str
    measured_power_w: float | None
    wall_power_w: float | None = None
    wall_power_measured: bool = False
    capped_power_w: float | None
    tdp_w: float | None
    power_trend_w_per_min: float | None
    cpu_cap_pct: float | None = None
    gpu_cap_pct: float | None = None
    headroom_pct: float | None
    cooling_stress_pct: float | None
    psu_stress_pct: float | None
    cpu_requested_pct: float | None
    memory_requested_pct: float | None
    gpu_requested_pct: float | UnsetType | None = UNSET
    pods: int | None
    performance_pods: int | None
    agent_reporting: bool | None
    agent_reason: str
    stale: bool = False
    guard_taint: str = ""
    sleep: str = ""
    rank: int = 0  # the number of soft taints that put it down the scheduler's choice
    standby: bool = False
    budget_taint: bool = False
    predicted_slowdown_pct: float | None = None
    consolidation_reason: str = ""
    emptying: bool = False
    gpu_limited_pods: int = 0  # that have a limit of their own
    limits: tuple[LimitRow, ...] = ()
    held_by_budget: bool = False
    demand_response: str = ""  # whose limits are in force on it
    observe_only: bool = False
    outside_pilot: bool = False  # ENFORCE_NODE_SELECTOR leaves it out
    planned_slowdown_pct: float | None = None  # of the policy's limits, if others are in force
    cap_problem: str = ""

    @property
    def dormant(self) -> bool:
        """Whether the node is asleep, or on its way there or back."""
        return self.sleep in DORMANT_PHASES


class GpuLimitRow(Model, frozen=True):
    """The limits on each GPU of one pod. `limited` says whether any of them is in force."""

    limited: bool
    own: bool  # the plan lists the pod; otherwise the limit is its node's
    cap_w: float | None = None
    cap_pct: float | None = None
    clock_ceiling_pct: float | None = None
    lowest_clocks: bool = False
    only_planned: bool = False  # the four above are not in force
    budget_cap_w: float | None = None  # the mean of its node's cards
    other_cap_w: float | None = None

    @property
    def is_planned(self) -> bool:
        """Whether the policy has a limit for them."""
        return bool(self.cap_w or self.cap_pct or self.clock_ceiling_pct or self.lowest_clocks)


class WaitingRow(Model, frozen=True):
    """Why a pod has no node. Joulie is the cause under the first three reasons."""

    reason: Literal["NodeBoot", "PowerBudget", "PerformanceNode", "Unschedulable", "NotTried"]
    message: str
    scheduler_message: str = ""
    remedy: str = ""
    node: str = ""

    @property
    def is_for_joulie(self) -> bool:
        """Whether the pod waits for something that Joulie decides."""
        return self.reason not in ("Unschedulable", "NotTried")


class PodRow(Model, frozen=True):
    """One pod, with its node's class and its requests."""

    namespace: str
    name: str
    pod_class: str = field(name="class")
    node: str
    node_class: str
    misplaced: bool
    cpu: float
    gpus: float
    gpu_limit: GpuLimitRow | None = None
    movable: bool | UnsetType | None = UNSET
    unmovable_reason: str = ""
    waiting: WaitingRow | None = None
    annotation_mistakes: tuple[str, ...] = ()


class BudgetRow(Model, frozen=True):
    """One PowerBudget, with its limit and what is allocated and measured under it."""

    name: str
    nodes: int | None
    limit_w: float
    limit_source: str
    allocated_w: float | None
    floor_w: float | None
    measured_w: float | None
    current: bool  # the status answers the present spec
    conditions: tuple[Condition, ...]


class ResponseRow(Model, frozen=True):
    """One DemandResponse."""

    name: str
    spec: DemandResponseSpec
    status: DemandResponseStatus
    current: bool  # the status answers the present spec
    stale: bool = False  # it has begun, and the controller has stopped reporting

    @property
    def is_active(self) -> bool:
        """Whether it sheds power or is giving it back, as far as its status says."""
        return self.status.phase in ("Shedding", "Recovering")


class Summary(Model, frozen=True, kw_only=True):
    """The totals and means over all managed nodes."""

    nodes: dict[str, int]
    pods: int | None
    performance_pods: int | None
    misplaced_pods: int | None
    pods_error: str = ""
    measured_power_w: float | None
    wall_power_w: float | None = None
    capped_power_w: float | None
    tdp_w: float | None
    power_trend_w_per_min: float | None
    avg_headroom_pct: float | None
    avg_cooling_stress_pct: float | None
    avg_psu_stress_pct: float | None
    avg_pue: float | None = field(name="avgPUE")
    agents_reporting: int
    agents_not_reporting: int
    sleeping_nodes: int = 0
    standby_nodes: int = 0
    budget_tainted_nodes: int = 0
    emptying_nodes: int = 0
    gpu_limited_nodes: int = 0
    released: bool = False
    observe_only_nodes: int = 0
    budget_held_nodes: int = 0
    blocking_budgets: tuple[str, ...] = ()
    nodes_kept_asleep: int = 0
    waiting_pods: int = 0
    misannotated_pods: int = 0


class MoveRow(Model, frozen=True):
    """A pod to be evicted, and the node on which its replacement is expected."""

    pod: str | None
    pod_uid: str
    to_node: str
    under_way: bool = False


class Explanation(Model, frozen=True, kw_only=True):
    """Why a node stays awake or is emptied, or a pod has its limit. The gain is an estimate."""

    reason: str
    message: str
    remedy: str = ""
    pod: str = ""
    pod_uid: str = ""
    until: str | None = None
    gain_w: float | None = None
    moves: tuple[MoveRow, ...] = ()
    wakes: str = ""


class JobRow(Model, frozen=True, kw_only=True):
    """A Job that Joulie holds before its start, or has suspended."""

    namespace: str
    name: str
    state: Literal["Held", "Suspended"]
    until: str | None
    deadline: str | None = None
    demand_response: str = ""
    reason: str = ""
    message: str = ""
    problem: Explanation | None = None


class SlowdownRow(Model, frozen=True, kw_only=True):
    """The slowdown that one pod allows, what its limit rests on, and what has been measured."""

    workload: str
    policy: str | None  # the closest; empty if it has none
    default_policy: str = ""
    class_source: Source | None
    limit_pct: float | None  # the plugin does not know the operator's
    limit_source: Source | None
    basis: LimitBasis | None
    measured: MeasuredSlowdown | None = None
    predicted_pct: float | None = None  # for the pod of its node that suffers most
    planned_pct: float | None = None  # the same of the policy's limits, if others are in force
    clock_ceiling_pct: float | None = None  # that the signal sets, outside probes
    power_cap_watts: float | None = None  # in that ceiling's place
    probing: bool = False
    left_alone: bool = False
    limited_seconds: int | None = None
    held_until: str | None = None
    updated_at: str | None = None
    reasons: tuple[Explanation, ...] = ()


class ProtectedPod(Model, frozen=True):
    """A pod that consolidation may not move, and the name of the reason."""

    pod: str
    reason: str


class AwakeRow(Explanation, frozen=True, kw_only=True):
    """One node that is awake, with its estimated idle power and what keeps it so."""

    name: str
    idle_w: float | None
    pods: int | None  # other than DaemonSet and static pods
    protected_pods: tuple[ProtectedPod, ...] = ()


class AwakeSummary(Model, frozen=True, kw_only=True):
    """The totals of the nodes that are awake. The watts are estimates."""

    managed_nodes: int
    awake_nodes: int
    idle_w: float | None
    consolidation_reported: bool
    nodes_to_empty: int
    moves: int
    gain_w: float | None


class Excess(Model, frozen=True):
    """What each pod of a workload requests of a resource, and what the busiest has used."""

    requested: float
    used: float


class WasteRow(Model, frozen=True):
    """The pods of one workload that reserve what they do not use. The watts are an estimate."""

    namespace: str
    kind: str
    name: str
    pods: int
    at_stake_w: float | None
    cpu: Excess | None = None
    memory_gib: Excess | None = field(default=None, name="memoryGiB")
    idle_gpus: float | None = None


class ReadingCounts(Model, frozen=True):
    """The pods that request one resource, by whether Prometheus has enough readings of it."""

    judged: int
    too_few: int
    none: int


class WasteSummary(Model, frozen=True, kw_only=True):
    """The total of the waste, and how many pods could be judged."""

    window_seconds: int
    pods: int
    at_stake_w: float | None
    cpu: ReadingCounts
    memory: ReadingCounts
    gpu: ReadingCounts
