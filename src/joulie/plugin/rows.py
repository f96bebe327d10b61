"""What is shown of a node, a pod, a budget and the cluster. The fields are the keys of `-o json`.

`None` is unknown, and is printed as null. A field at its default does not apply, and is left out.
"""

from msgspec import UNSET, UnsetType, field

from joulie.api.core import Condition, Model
from joulie.api.twin import UNMEASURED_SOURCES, NodeTwin

# In these a node is meant to be silent, so it is neither stale nor without an agent.
DORMANT_PHASES = ("stopping", "asleep", "waking")


def measured_watts(twin: NodeTwin) -> float | None:
    """A node's measured power, or `None` if its twin has no measurement."""
    power = twin.status.power_measurement
    return power.measured_node_power_w if power and power.source not in UNMEASURED_SOURCES else None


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

    @property
    def dormant(self) -> bool:
        """Whether the node is asleep, or on its way there or back."""
        return self.sleep in DORMANT_PHASES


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


class Summary(Model, frozen=True, kw_only=True):
    """The totals and means over all managed nodes."""

    nodes: dict[str, int]
    pods: int | None
    performance_pods: int | None
    misplaced_pods: int | None
    pods_error: str = ""
    measured_power_w: float | None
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
    released: bool = False
