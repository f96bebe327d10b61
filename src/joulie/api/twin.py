"""NodeTwin: what the controller wants of a node, and what it predicts about it.

The agent writes `status.controlStatus`; the controller writes the rest. A number that is
absent is unknown. The CRD is generated from these classes, their docstrings included.
"""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, field

from joulie.api.core import Condition, Model, Object, Time

Profile: TypeAlias = Literal["performance", "eco"]
SchedulableClass: TypeAlias = Literal["performance", "eco", "draining", "unknown"]
CpuPreset: TypeAlias = Literal["performance", "balanced", "efficiency"]
GpuPreset: TypeAlias = Literal["auto", "sustained", "efficient", "low", "peak"]
Switch: TypeAlias = Literal["on", "off"]
SleepPhase: TypeAlias = Literal["awake", "closing", "stopping", "asleep", "waking", "failed"]
SleepPower: TypeAlias = Literal["shutdownRequested", "off", "restored"]

CapWatts: TypeAlias = Annotated[float, Meta(ge=1)]
CapPercent: TypeAlias = Annotated[float, Meta(gt=0, le=100)]
Conditions: TypeAlias = Annotated[
    tuple[Condition, ...],
    Meta(
        extra_json_schema={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
    ),
]

# Values of `powerMeasurement.source` under which nothing was measured.
UNMEASURED_SOURCES = frozenset({"static", "prometheus-no-data", "http-error", "http-no-endpoint"})


class CpuGovernorIntent(Model, frozen=True):
    """The CPU frequency preset. Without it the governor is left alone, or restored."""

    preset: CpuPreset
    boost: Switch | None = None


class CpuIntent(Model, frozen=True):
    """The CPU cap. Watts win over the percentage; NodeHardware's cpu.capScope gives their scope."""

    package_power_cap_watts: CapWatts | None = None
    package_power_cap_pct_of_max: CapPercent | None = None
    governor: CpuGovernorIntent | None = None


class GpuPowerCap(Model, frozen=True):
    """One cap for each physical GPU. Watts win over the percentage."""

    scope: Literal["perGpu"] | None = None
    cap_watts_per_gpu: CapWatts | None = None
    cap_pct_of_max: CapPercent | None = None


class GpuGovernorIntent(Model, frozen=True):
    """The GPU clock preset. The ceiling applies to `efficient` only, and defaults to 80.

    A card takes the nearest of its clocks below the ceiling or, with roundUp, above it.
    """

    preset: GpuPreset
    compute_clock_ceiling_pct_of_max: CapPercent | None = None
    round_up: bool = False


class GpuPodLimit(Model, frozen=True):
    """A pod of standard work, and the limit for the GPUs that it holds, if any.

    pod is the first 16 hexadecimal digits of the SHA-256 of its namespace/name. A card takes the
    nearest of its clocks above the ceiling.
    """

    pod: str
    cap_watts_per_gpu: CapWatts | None = None
    compute_clock_ceiling_pct_of_max: CapPercent | None = None


class GpuIntent(Model, frozen=True):
    """The GPU limits. Without it the GPUs are left alone, or restored.

    A GPU that only standardPods hold gets the limit of the one that allows the least slowdown, on
    top of powerCap and in place of governor. It also gives way first under a power budget.
    """

    power_cap: GpuPowerCap | None = None
    governor: GpuGovernorIntent | None = None
    standard_pods: tuple[GpuPodLimit, ...] = ()


class PolicyRef(Model, frozen=True):
    """The policy that made this plan."""

    name: str = ""


class Scheduling(Model, frozen=True):
    """Whether the node is draining.

    A draining node is planned eco, but keeps full power until its performance pods end.
    """

    draining: bool | None = None


class TwinSpec(Model, frozen=True):
    """The plan for one node."""

    node_name: str
    profile: Profile
    cpu: CpuIntent | None = None
    gpu: GpuIntent | None = None
    policy: PolicyRef | None = None
    scheduling: Scheduling | None = None


class CapState(Model, frozen=True):
    """The caps in force, in percent of the maximum."""

    cpu_pct: float | None = None
    gpu_pct: float | None = None


class PowerMeasurement(Model, frozen=True):
    """Measured power against the budget that the caps leave. An absent figure is unknown.

    wallPowerW is the whole node's draw. Unless wallPowerMeasured, it is estimated from the
    reading of the processors.
    """

    source: str = ""
    measured_node_power_w: float | None = None
    cpu_capped_power_w: float | None = None
    gpu_capped_power_w: float | None = None
    node_capped_power_w: float | None = None
    cpu_tdp_w: float | None = None
    gpu_tdp_w: float | None = None
    node_tdp_w: float | None = None
    power_trend_w_per_min: float | None = None
    wall_power_w: float | None = None
    wall_power_measured: bool = False


class ControlResult(Model, frozen=True):
    """What came of enforcing one setting, as read back from the device."""

    backend: str = ""
    result: str = ""
    message: str = ""
    applied: str = ""
    updated_at: str = ""

    @property
    def is_simulated(self) -> bool:
        """Whether it is a cap's result under SIMULATE_ONLY, when nothing is written."""
        return (self.backend, self.result) == ("none", "applied")


class ControlStatus(Model, frozen=True):
    """The agent's report on each cap and governor that it enforces."""

    cpu: ControlResult | None = None
    gpu: ControlResult | None = None
    cpu_governor: ControlResult | None = None
    gpu_governor: ControlResult | None = None

    @property
    def results(self) -> list[ControlResult]:
        """The results that are present, the caps' before the governors'."""
        return [each for each in (self.cpu, self.gpu, self.cpu_governor, self.gpu_governor) if each]


class PodMove(Model, frozen=True):
    """A pod that would be evicted, and the node on which its replacement is expected."""

    pod_uid: str
    to_node: str


class ConsolidationStatus(Model, frozen=True):
    """Why the node is being emptied, or why not.

    podUid is the pod that is in the way, or that is being moved. gainWatts is an estimate of what
    emptying the node saves. wakes is a sleeping node that would take some of the pods.
    """

    reason: str
    pod_uid: str = ""
    gain_watts: float | None = None
    moves: tuple[PodMove, ...] = ()
    wakes: str = ""


class UnlimitedService(Model, frozen=True):
    """A service's pod whose GPUs are left alone, by the digest of its name as in standardPods."""

    pod: str
    reason: str


class AdaptiveStatus(Model, frozen=True):
    """What the adaptive policy predicts of the node's limits, and what it has to remember.

    The slowdown is that of the pod that suffers most, and the saving is in energy per unit of
    work. Neither is measured. cpuCapWatts is for all packages together. surplusSince is when the
    performance pool stopped needing the node, and idleSince when it became empty and not needed.
    A node that pods had to wait for does not sleep again before awakeUntil. keptAsleepByBudget
    says that a power budget has no watts to wake it.
    """

    predicted_slowdown_pct: float
    predicted_saving_pct: float
    may_sleep: bool = False
    cpu_cap_watts: float | None = None
    cpu_cap_changed_at: Time | None = None
    surplus_since: Time | None = None
    idle_since: Time | None = None
    awake_until: Time | None = None
    consolidation: ConsolidationStatus | None = None
    unlimited_services: tuple[UnlimitedService, ...] = ()
    kept_asleep_by_budget: bool = False


class SleepStatus(Model, frozen=True):
    """Where the node is between awake and powered off. Absent if it has never left awake.

    power follows the shutdown that Joulie asked for, which ended the boot bootId. cycles counts
    the shutdowns in the 24 hours from cyclesSince.
    """

    phase: SleepPhase
    since: Time | None = None
    power: SleepPower | None = None
    boot_id: str = ""
    cycles: int = 0
    cycles_since: Time | None = None


class PowerModelStatus(Model, frozen=True):
    """What the node's own readings have shown of it. Absent until there is an hour of them.

    idleWatts is its draw at the wall when empty, and hostWatts the part of that beside its
    processors. Each is an estimate unless it is marked as measured. errorPct is the mean distance
    between the readings and the watts that the policy predicts from the pods' requests.
    """

    idle_watts: Annotated[float, Meta(ge=0)]
    host_watts: Annotated[float, Meta(ge=0)]
    error_pct: float
    idle_measured: bool = False
    host_measured: bool = False


class TwinStatus(Model, frozen=True):
    """The node's predicted state. Scores run from 0 to 100; headroom can be negative."""

    schedulable_class: SchedulableClass | None = None
    predicted_power_headroom_score: float | None = None
    predicted_cooling_stress_score: float | None = None
    predicted_psu_stress_score: float | None = None
    estimated_pue: float | None = field(default=None, name="estimatedPUE")
    effective_cap_state: CapState | None = None
    power_measurement: PowerMeasurement | None = None
    last_updated: Time | None = None
    conditions: Conditions = ()
    control_status: ControlStatus | None = None
    air_temperature_c: float | None = None
    adaptive: AdaptiveStatus | None = None
    sleep: SleepStatus | None = None
    power_model: PowerModelStatus | None = None


class NodeTwin(Object, frozen=True, kw_only=True):
    """The power plan of one node and its predicted effect."""

    spec: TwinSpec
    status: TwinStatus = field(default_factory=TwinStatus)


def sleep_phase(twin: NodeTwin | None) -> SleepPhase:
    """The sleep phase that a twin shows. A node without a twin or a sleep status is awake."""
    return twin.status.sleep.phase if twin and twin.status.sleep else "awake"
