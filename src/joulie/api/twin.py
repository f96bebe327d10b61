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
    """The preset, which the agent turns into the settings of the node's cpufreq driver."""
    boost: Switch | None = None
    """Whether turbo is on. Without it, turbo is left alone."""


class CpuIntent(Model, frozen=True):
    """The CPU cap and preset. A cap in watts wins over one in percent."""

    package_power_cap_watts: CapWatts | None = None
    """The cap in watts, for each package or for the whole node, as cpu.capScope of the NodeHardware
    says.
    """
    package_power_cap_pct_of_max: CapPercent | None = None
    """The cap as a percentage of full power."""
    governor: CpuGovernorIntent | None = None


class GpuPowerCap(Model, frozen=True):
    """One cap for each physical GPU. Watts win over the percentage."""

    scope: Literal["perGpu"] | None = None
    """What the cap applies to."""
    cap_watts_per_gpu: CapWatts | None = None
    """The cap in watts."""
    cap_pct_of_max: CapPercent | None = None
    """The cap as a percentage of full power."""


class GpuGovernorIntent(Model, frozen=True):
    """The GPU clock preset."""

    preset: GpuPreset
    """The preset, which the agent turns into clock settings for each card."""
    compute_clock_ceiling_pct_of_max: CapPercent | None = None
    """The clock ceiling of the preset efficient, as a percentage of the highest clock. Without it,
    the ceiling is 80.
    """
    round_up: bool = False
    """Take the nearest of the card's clocks above the ceiling, and not the nearest below it."""


class GpuPodLimit(Model, frozen=True):
    """A pod of standard work, and the limit for the GPUs that it holds, if any."""

    pod: str
    """The first 16 hexadecimal digits of the SHA-256 of the pod's namespace/name."""
    cap_watts_per_gpu: CapWatts | None = None
    """The power cap of each of its GPUs."""
    compute_clock_ceiling_pct_of_max: CapPercent | None = None
    """The clock ceiling of its GPUs. A card takes the nearest of its clocks above it."""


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
    """The policy's name, as in POLICY_TYPE."""


class Scheduling(Model, frozen=True):
    """Whether the node is draining."""

    draining: bool | None = None
    """The node is planned eco, but keeps full power until its performance pods end."""


class TwinSpec(Model, frozen=True):
    """The plan for one node."""

    node_name: str
    """The name of the Node."""
    profile: Profile
    """Whether the node is planned to run at full power or under limits."""
    cpu: CpuIntent | None = None
    gpu: GpuIntent | None = None
    policy: PolicyRef | None = None
    scheduling: Scheduling | None = None


class CapState(Model, frozen=True):
    """The caps in force, in percent of the maximum."""

    cpu_pct: float | None = None
    """The CPU cap."""
    gpu_pct: float | None = None
    """The GPU cap."""


class PowerMeasurement(Model, frozen=True):
    """Measured power against the most that the caps allow. An absent figure is unknown."""

    source: str = ""
    """Where the reading came from. With static, prometheus-no-data, http-error or http-no-endpoint,
    nothing was measured.
    """
    measured_node_power_w: float | None = None
    """The reading of the node's power, which by default covers only its CPUs and GPUs."""
    cpu_capped_power_w: float | None = None
    """The most that the CPUs may draw under their cap."""
    gpu_capped_power_w: float | None = None
    """The most that the GPUs may draw under their cap."""
    node_capped_power_w: float | None = None
    """The most that the CPUs and GPUs may draw together under their caps."""
    cpu_tdp_w: float | None = None
    """The rated power of the CPUs."""
    gpu_tdp_w: float | None = None
    """The rated power of the GPUs."""
    node_tdp_w: float | None = None
    """The rated power of the CPUs and GPUs together."""
    power_trend_w_per_min: float | None = None
    """The change of the reading in watts a minute, over the last five minutes."""
    wall_power_w: float | None = None
    """The whole node's draw at the wall."""
    wall_power_measured: bool = False
    """Whether a meter gave wallPowerW. Otherwise it is estimated from the reading of the
    processors.
    """


class ControlResult(Model, frozen=True):
    """What came of enforcing one setting, as read back from the device."""

    backend: str = ""
    """The mechanism that was used, such as rapl or dvfs."""
    result: str = ""
    """The outcome. A cap is applied once it has been read back, blocked if the device cannot take
    it or the agent may not write it, and in error after a failure that may pass. With none, nothing
    is asked for. A preset has further results, which the message explains.
    """
    message: str = ""
    """The details, with the cause and the remedy of a failure."""
    applied: str = ""
    """The setting that is in force on the device."""
    updated_at: str = ""
    """When the agent wrote this result."""

    @property
    def is_simulated(self) -> bool:
        """Whether it is a cap's result under SIMULATE_ONLY, when nothing is written."""
        return (self.backend, self.result) == ("none", "applied")


class ControlStatus(Model, frozen=True):
    """The agent's report on each cap and governor that it enforces."""

    cpu: ControlResult | None = None
    """The result for the CPU cap."""
    gpu: ControlResult | None = None
    """The result for the GPU cap."""
    cpu_governor: ControlResult | None = None
    """The result for the CPU preset."""
    gpu_governor: ControlResult | None = None
    """The result for the GPU preset."""

    @property
    def results(self) -> list[ControlResult]:
        """The results that are present, the caps' before the governors'."""
        return [each for each in (self.cpu, self.gpu, self.cpu_governor, self.gpu_governor) if each]


class PodMove(Model, frozen=True):
    """A pod that would be evicted, and the node on which its replacement is expected."""

    pod_uid: str
    """The UID of the pod."""
    to_node: str
    """The node on which its replacement is expected."""


class ConsolidationStatus(Model, frozen=True):
    """Why the node is being emptied, or why not."""

    reason: str
    """One word that names where the node stands."""
    pod_uid: str = ""
    """The UID of the pod that is in the way, or that is being moved."""
    gain_watts: float | None = None
    """An estimate of what emptying the node saves."""
    moves: tuple[PodMove, ...] = ()
    wakes: str = ""
    """A sleeping node that would take some of the pods."""


class UnlimitedService(Model, frozen=True):
    """A service's pod whose GPUs are left alone."""

    pod: str
    """The digest of the pod's name, as in standardPods."""
    reason: str
    """Why its GPUs get no limit."""


class AdaptiveStatus(Model, frozen=True):
    """What the adaptive policy predicts of the node's limits, and what it has to remember."""

    predicted_slowdown_pct: float
    """The predicted slowdown of the pod that suffers most. It is not measured."""
    predicted_saving_pct: float
    """The predicted saving of energy for each unit of work. It is not measured."""
    may_sleep: bool = False
    """Whether the node is allowed to sleep."""
    cpu_cap_watts: float | None = None
    """The CPU cap that the policy has chosen, for all packages together."""
    cpu_cap_changed_at: Time | None = None
    """When that cap last changed."""
    surplus_since: Time | None = None
    """When the performance pool stopped needing the node."""
    idle_since: Time | None = None
    """When the node became empty and not needed."""
    awake_until: Time | None = None
    """A node that pods had to wait for does not sleep again before this time."""
    consolidation: ConsolidationStatus | None = None
    unlimited_services: tuple[UnlimitedService, ...] = ()
    kept_asleep_by_budget: bool = False
    """Whether a power budget has no watts to wake the node."""


class SleepStatus(Model, frozen=True):
    """Where the node is between awake and powered off. It is absent if the node has never left
    awake.
    """

    phase: SleepPhase
    """The step that the node has reached."""
    since: Time | None = None
    """When the node entered that phase."""
    power: SleepPower | None = None
    """How far the shutdown that Joulie asked for has come."""
    boot_id: str = ""
    """The boot that this shutdown ended."""
    cycles: int = 0
    """The number of shutdowns in the 24 hours from cyclesSince."""
    cycles_since: Time | None = None
    """When that count began."""


class PowerModelStatus(Model, frozen=True):
    """What the node's own readings have shown of it. It is absent until there is an hour
    of them.
    """

    idle_watts: Annotated[float, Meta(ge=0)]
    """The node's draw at the wall when it is empty."""
    host_watts: Annotated[float, Meta(ge=0)]
    """The part of that draw beside its processors."""
    error_pct: float
    """The mean distance between the readings and the watts that the policy predicts from the pods'
    requests.
    """
    idle_measured: bool = False
    """Whether idleWatts was measured. Otherwise it is an estimate."""
    host_measured: bool = False
    """Whether hostWatts was measured. Otherwise it is an estimate."""


class TwinStatus(Model, frozen=True):
    """The node's predicted state. Scores run from 0 to 100; headroom can be negative."""

    schedulable_class: SchedulableClass | None = None
    """The class by which the extender admits pods to the node."""
    predicted_power_headroom_score: float | None = None
    """The share of the capped power that the node does not draw. It is negative above the caps."""
    predicted_cooling_stress_score: float | None = None
    """The node's draw as a share of its rated power, which counts for more in warm air."""
    predicted_psu_stress_score: float | None = None
    """The rack's power as a share of RACK_CAPACITY_WATTS."""
    estimated_pue: float | None = field(default=None, name="estimatedPUE")
    """A PUE that follows from the cooling stress. The energy accounts do not use it."""
    effective_cap_state: CapState | None = None
    power_measurement: PowerMeasurement | None = None
    last_updated: Time | None = None
    """When the power in this status was measured."""
    conditions: Conditions = ()
    """Why the node has its profile, caps and presets, whether its agent reports, and whether it may
    sleep.
    """
    control_status: ControlStatus | None = None
    air_temperature_c: float | None = None
    """The air temperature that the cooling stress goes by."""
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
