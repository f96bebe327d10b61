"""NodeHardware: what the agent found on a node. The agent owns all of it but `spec.ceiling`.

The CRD is generated from these classes, their docstrings included.
"""

from typing import Annotated, Literal

from msgspec import Meta, field

from joulie.api.core import Model, Object, Time


class Ceiling(Model, frozen=True):
    """The highest caps that the power budgets allow, whatever the NodeTwin asks for.

    The agent keeps a ceiling until it is given another, so one without watts is what lifts it.
    """

    id: str
    """The name by which the agent's answer refers to this ceiling."""
    cpu_watts_per_socket: Annotated[float, Meta(ge=1)] | None = None
    """The highest cap of each CPU socket."""
    gpu_watts: Annotated[float, Meta(ge=1)] | None = None
    """The watts of all GPUs that take a limit, together. The agent divides them among the cards."""


class HeldCeiling(Model, frozen=True):
    """The agent's answer to a power budget's ceiling."""

    id: str
    """The ceiling that is answered."""
    devices: int = 0
    """The number of devices that the agent has read back within the ceiling."""
    least_watts: float | None = None
    """For GPUs, the lowest limits of those devices together."""
    most_watts: float | None = None
    """For GPUs, the highest limits of those devices together."""
    wanted_watts: float | None = None
    """For GPUs, the watts that their work has a use for."""
    busy: int = 0
    """The number of GPUs that want more than their lowest limit."""
    node_boot_id: str = ""
    """The boot that the Node showed then. After another boot, this answer is void."""
    standard_watts: float | None = None
    """What the cards that only standard pods hold want above their lowest limits."""


class IgnoredCap(Model, frozen=True):
    """A device whose mean draw stayed above a cap that read back as written.

    Power budgets count it at its rating. The entry goes a day after seenAt, or with the boot that
    the Node showed then.
    """

    device: str
    """The CPU package or the GPU."""
    cap_watts: float
    """The cap that read back."""
    draw_watts: float
    """The mean draw under that cap."""
    seen_at: Time
    """When that draw was seen."""
    node_boot_id: str = ""
    """The boot that the Node showed then."""


class CpuCapRange(Model, frozen=True):
    """The range of limits that one socket can be given.

    It ends at full power, to which a cap in percent refers. An agent that writes nothing gives
    the highest limit that the socket accepts.
    """

    type: str = ""
    """What a limit applies to, which is a package."""
    min_watts_per_socket: float | None = None
    """The lowest limit."""
    max_watts_per_socket: float | None = None
    """The limit at full power."""


class CpuLandmarks(Model, frozen=True):
    """Notable clock frequencies."""

    min_freq_mhz: float | None = field(default=None, name="minFreqMHz")
    """The lowest clock."""
    nominal_freq_mhz: float | None = field(default=None, name="nominalFreqMHz")
    """The highest clock without turbo."""
    max_boost_mhz: float | None = field(default=None, name="maxBoostMHz")
    """The highest clock with turbo."""
    lowest_nonlinear_freq_mhz: float | None = field(default=None, name="lowestNonlinearFreqMHz")
    """The clock below which slowing down saves no more energy for the same work."""


class PresetSupport(Model, frozen=True):
    """A preset that this node can express, and the native setting that it becomes."""

    preset: str
    """The preset's name."""
    result: str = ""
    """The result that the agent expects to report for it."""
    native: str = ""
    """The settings that it becomes on this node."""


class Epp(Model, frozen=True):
    """The energy-performance preference."""

    current: str = ""
    """The preference that is set."""
    available: tuple[str, ...] = ()
    """The preferences that the driver offers."""


class Boost(Model, frozen=True):
    """The turbo switch."""

    state: str = ""
    """Whether turbo is on or off."""
    scope: str = ""
    """The kind of switch that the node has: global, per-cpu or no-turbo."""


class CpuBaselineGroup(Model, frozen=True):
    """The original settings of some cpufreq policies."""

    policies: str = ""
    """The numbers of those policies, like 0-63 or 0,2,4."""
    governor: str = ""
    """Their scaling governor."""
    epp: str = ""
    """Their energy-performance preference."""
    boost: str = ""
    """Their turbo setting."""


class CpuGovernorBaseline(Model, frozen=True):
    """The CPU governor settings that the agent found, and that a restore puts back."""

    groups: tuple[CpuBaselineGroup, ...] = ()
    recorded_at: Time | None = None
    """When the agent found these settings."""


class CpuGovernorInfo(Model, frozen=True):
    """The state of cpufreq; absent on a node without it."""

    driver: str = ""
    """The cpufreq driver."""
    driver_mode: str = ""
    """The mode that the driver is in, such as active or passive."""
    current: str = ""
    """The scaling governor that is set."""
    available: tuple[str, ...] = ()
    """The scaling governors that the driver offers."""
    epp: Epp | None = None
    boost: Boost | None = None
    baseline: CpuGovernorBaseline | None = None
    presets: tuple[PresetSupport, ...] = ()
    writable: bool | None = None
    """Whether the agent can write these settings."""


class CpuInfo(Model, frozen=True):
    """The node's CPUs."""

    raw_model: str = ""
    """The model's name as the node gives it."""
    model: str = ""
    """The model's key in the hardware catalogue, if it is known there."""
    vendor: str = ""
    """The CPUs' vendor."""
    sockets: int = 0
    """The number of sockets."""
    total_cores: int = 0
    """The number of logical CPUs, as the Node's capacity gives it."""
    cores_per_socket: int = 0
    """The number of those CPUs in one socket."""
    driver_family: str = ""
    """The cpufreq driver."""
    cap_range: CpuCapRange | None = None
    cap_scope: Literal["package", "node"] | None = None
    """Whether a cap in watts is for each package or for the whole node."""
    landmarks: CpuLandmarks | None = None
    control_available: bool | None = None
    """Whether the agent can limit the CPUs."""
    could_control: bool | None = None
    """Under SIMULATE_ONLY, what controlAvailable would be without it."""
    telemetry_available: bool | None = None
    """Whether the agent can measure the CPUs' power."""
    warnings: tuple[str, ...] = ()
    """What the agent could not find out or do, and why."""
    governor: CpuGovernorInfo | None = None
    ceiling: HeldCeiling | None = None
    ignored_caps: tuple[IgnoredCap, ...] = ()


class GpuCapRange(Model, frozen=True):
    """The range of limits that one GPU can be given.

    It ends at full power, to which a cap in percent refers. An agent that writes nothing gives
    the highest limit that the card accepts.
    """

    min_watts: float | None = None
    """The lowest limit."""
    max_watts: float | None = None
    """The limit at full power."""
    default_watts: float | None = None
    """The card's default limit."""


class ClockRange(Model, frozen=True):
    """The lowest and highest frequency of one clock, in MHz."""

    min: float | None = None
    """The lowest frequency."""
    max: float | None = None
    """The highest frequency."""


class ClockRanges(Model, frozen=True):
    """The range of each of a GPU's clocks."""

    graphics: ClockRange | None = None
    """The clock of the compute units."""
    memory: ClockRange | None = None
    """The clock of the memory."""
    fabric: ClockRange | None = None
    """The clock of the interconnect."""


class GpuBaselineDevice(Model, frozen=True):
    """The original performance level of the GPU at one PCI address."""

    bus_id: str
    """The card's PCI address."""
    level: str = ""
    """Its performance level."""


class GpuGovernorBaseline(Model, frozen=True):
    """The GPU clock settings that the agent found, and that a restore puts back."""

    devices: tuple[GpuBaselineDevice, ...] = ()
    recorded_at: Time | None = None
    """When the agent found these settings."""


class GpuGovernorInfo(Model, frozen=True):
    """The state of the GPU clocks. A baseline without a mechanism marks a gap in discovery."""

    mechanism: str = ""
    """How the agent sets the clocks, such as amdgpu-sysfs."""
    current: str = ""
    """The clock setting that the cards have."""
    uniform: bool | None = None
    """Whether that setting is known and is the same on every card."""
    clock_ranges_mhz: ClockRanges | None = field(default=None, name="clockRangesMHz")
    baseline: GpuGovernorBaseline | None = None
    presets: tuple[PresetSupport, ...] = ()
    writable: bool | None = None
    """Whether the agent can set the clocks."""


class Slicing(Model, frozen=True):
    """How a GPU can be partitioned. It is reserved, and nothing writes it."""

    supported: bool | None = None
    """Whether the GPU can be partitioned."""
    modes: tuple[str, ...] = ()
    """The ways in which it can be."""


class GpuInfo(Model, frozen=True):
    """The node's GPUs."""

    present: bool | None = None
    """Whether the node has a GPU."""
    vendor: str = ""
    """The GPUs' vendor, or none."""
    raw_model: str = ""
    """The model's name as the node gives it."""
    model: str = ""
    """The model's key in the hardware catalogue, if it is known there."""
    count: int = 0
    """The number of GPUs."""
    power_domains: int = 0
    """The number of GPUs that hold a limit of their own, if that is fewer than all."""
    cap_range_per_gpu: GpuCapRange | None = None
    current_cap_watts: float | None = None
    """The power limit that is set."""
    enforced_cap_watts: float | None = None
    """The limit in force, if something else, such as the BMC, holds a GPU below the one that is
    set.
    """
    control_available: bool | None = None
    """Whether the agent can limit the GPUs."""
    could_control: bool | None = None
    """Under SIMULATE_ONLY, what controlAvailable would be without it."""
    telemetry_available: bool | None = None
    """Whether the agent can measure the GPUs' power."""
    warnings: tuple[str, ...] = ()
    """What the agent could not find out or do, and why."""
    governor: GpuGovernorInfo | None = None
    slicing: Slicing | None = None
    holders_known: bool = False
    """Whether the kubelet tells the agent which pod holds which GPU. It turns false after a minute
    without an answer, and the controller then plans one limit for all GPUs.
    """
    ceiling: HeldCeiling | None = None
    ignored_caps: tuple[IgnoredCap, ...] = ()


class Capabilities(Model, frozen=True):
    """What the agent can limit and measure."""

    cpu_control: bool | None = None
    """Whether the CPUs can be limited."""
    gpu_control: bool | None = None
    """Whether the GPUs can be limited."""
    cpu_telemetry: bool | None = None
    """Whether the CPUs' power can be measured."""
    gpu_telemetry: bool | None = None
    """Whether the GPUs' power can be measured."""


class PerComponent(Model, frozen=True):
    """One value for the CPUs and one for the GPUs."""

    cpu: str = ""
    """The value for the CPUs."""
    gpu: str = ""
    """The value for the GPUs."""


class InventoryResolution(Model, frozen=True):
    """How the hardware matched the catalogue."""

    hardware_catalog_key: PerComponent | None = None
    """The models' keys in the catalogue."""
    exactness: PerComponent | None = None
    """The match is exact, proxy if only a name is known, or else generic."""


class Quality(Model, frozen=True):
    """How well the hardware is known."""

    overall: str = ""
    """It is exact if the catalogue has every model, heuristic if only names are known, and
    otherwise unavailable.
    """
    warnings: tuple[str, ...] = ()
    """The warnings about the CPUs and the GPUs together."""


class Memory(Model, frozen=True):
    """The node's memory. It is reserved, and nothing writes it."""

    total_bytes: int = 0
    """The size of the memory."""


class Network(Model, frozen=True):
    """The node's network link. It is reserved, and nothing writes it."""

    link_class: str = ""
    """The kind of link."""


class JournalEntry(Model, frozen=True):
    """Settings that the agent changed: what they were, and what it may have left in them.

    Each key names one setting. cpu/limit/rapl/ZONE, cpu/limit/hsmp/SOCKET and gpu/limit/BUS_ID
    hold microwatts, where 0 is no limit, and a zone's /enabled holds 0 or 1. cpu/clock/POLICY
    holds kHz, where 2147483647 is no ceiling. Keys under cpu/governor and gpu/governor hold the
    driver's own value, or unknown for an NVIDIA clock lock. Keys under http hold the watts or the
    percentage that lifts the limit. An entry whose bootId is of an earlier boot is dropped, unless
    the device still holds a value in written.
    """

    keys: tuple[str, ...]
    """The settings that this entry is for."""
    original: str
    """The value that they had before the agent's first write."""
    written: tuple[str, ...] = ()
    """The values that the agent may have left in them."""
    boot_id: str = ""
    """The boot in which the entry was made."""


class JournalRecord(Model, frozen=True):
    """What the agent has to give back. A copy is the file NODE.json in the agent's STATE_DIR."""

    version: int
    """The format's version, which is 1. An agent stops rather than overwrite a later one."""
    revision: int = 0
    """A number that grows with each change. Of the two copies, the later revision counts."""
    keeper: str = ""
    """Who keeps the journal: node, or pool:SELECTOR. An agent undoes only its own entries."""
    managed_twin: str = ""
    """The UID of the NodeTwin that was in force while the node had the managed label."""
    entries: tuple[JournalEntry, ...] = ()
    ceiling: Ceiling | None = None


class ReleaseReport(Model, frozen=True):
    """Whether the agent has restored the node for `joulie release`."""

    id: str
    """The UID of the ConfigMap that `joulie release` has created."""
    confirmed: bool
    """Whether the node is as it was found."""
    message: str = ""
    """Why it is not."""


class HardwareSpec(Model, frozen=True):
    """The node that is described, and the ceiling that the controller gives it."""

    node_name: str
    """The name of the Node."""
    ceiling: Ceiling | None = None


class HardwareStatus(Model, frozen=True):
    """What the agent has found on the node."""

    updated_at: Time | None = None
    """When the agent last reported. This is its heartbeat."""
    cpu: CpuInfo = field(default_factory=CpuInfo)
    gpu: GpuInfo = field(default_factory=GpuInfo)
    capabilities: Capabilities | None = None
    inventory_resolution: InventoryResolution | None = None
    quality: Quality | None = None
    memory: Memory | None = None
    network: Network | None = None
    journal: JournalRecord | None = None
    release: ReleaseReport | None = None
    stopped: bool = False
    """Whether the agent has stopped in an orderly way."""

    @property
    def ignored_caps(self) -> tuple[IgnoredCap, ...]:
        """The CPU packages and the GPUs whose caps do not bind."""
        return self.cpu.ignored_caps + self.gpu.ignored_caps


class NodeHardware(Object, frozen=True, kw_only=True):
    """The CPUs and GPUs of one node, and what can be done with them."""

    spec: HardwareSpec
    status: HardwareStatus = field(default_factory=HardwareStatus)
