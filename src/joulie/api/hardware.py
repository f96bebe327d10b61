"""NodeHardware: what the agent found on a node. The agent owns all of it but `spec.ceiling`.

The CRD is generated from these classes, their docstrings included.
"""

from typing import Annotated, Literal

from msgspec import Meta, field

from joulie.api.core import Model, Object, Time


class Ceiling(Model, frozen=True):
    """The highest caps that the power budgets allow, whatever the NodeTwin asks for.

    gpuWatts is for all GPUs that take a limit together; the agent divides it among them. The
    agent keeps a ceiling until it is given another, so one without watts is what lifts it.
    """

    id: str
    cpu_watts_per_socket: Annotated[float, Meta(ge=1)] | None = None
    gpu_watts: Annotated[float, Meta(ge=1)] | None = None


class HeldCeiling(Model, frozen=True):
    """The agent's answer to the ceiling named id: how many devices it has read back within it.

    For GPUs, leastWatts and mostWatts are the range of those devices together, wantedWatts is
    what their work has a use for, and busy counts those that want more than their least.
    standardWatts is what the cards that only standard pods hold want above their least.
    nodeBootId is the boot that the Node showed then; after another, this answer is void.
    """

    id: str
    devices: int = 0
    least_watts: float | None = None
    most_watts: float | None = None
    wanted_watts: float | None = None
    busy: int = 0
    node_boot_id: str = ""
    standard_watts: float | None = None


class IgnoredCap(Model, frozen=True):
    """A device whose mean draw stayed above a cap that read back as written.

    Power budgets count it at its rating. The entry goes a day after seenAt, or with the boot that
    the Node showed then.
    """

    device: str
    cap_watts: float
    draw_watts: float
    seen_at: Time
    node_boot_id: str = ""


class CpuCapRange(Model, frozen=True):
    """The range of limits that one socket can be given.

    It ends at full power, to which a cap in percent refers. An agent that writes nothing gives
    the highest limit that the socket accepts.
    """

    type: str = ""
    min_watts_per_socket: float | None = None
    max_watts_per_socket: float | None = None


class CpuLandmarks(Model, frozen=True):
    """Notable clock frequencies."""

    min_freq_mhz: float | None = field(default=None, name="minFreqMHz")
    nominal_freq_mhz: float | None = field(default=None, name="nominalFreqMHz")
    max_boost_mhz: float | None = field(default=None, name="maxBoostMHz")
    lowest_nonlinear_freq_mhz: float | None = field(default=None, name="lowestNonlinearFreqMHz")


class PresetSupport(Model, frozen=True):
    """A preset that this node can express, and the native setting that it becomes."""

    preset: str
    result: str = ""
    native: str = ""


class Epp(Model, frozen=True):
    """The energy-performance preference."""

    current: str = ""
    available: tuple[str, ...] = ()


class Boost(Model, frozen=True):
    """The turbo switch; its scope is global, per-cpu or no-turbo."""

    state: str = ""
    scope: str = ""


class CpuBaselineGroup(Model, frozen=True):
    """The original settings of some cpufreq policies, listed like 0-63 or 0,2,4."""

    policies: str = ""
    governor: str = ""
    epp: str = ""
    boost: str = ""


class CpuGovernorBaseline(Model, frozen=True):
    """The CPU governor settings that the agent found, and that a restore puts back."""

    groups: tuple[CpuBaselineGroup, ...] = ()
    recorded_at: Time | None = None


class CpuGovernorInfo(Model, frozen=True):
    """The state of cpufreq; absent on a node without it."""

    driver: str = ""
    driver_mode: str = ""
    current: str = ""
    available: tuple[str, ...] = ()
    epp: Epp | None = None
    boost: Boost | None = None
    baseline: CpuGovernorBaseline | None = None
    presets: tuple[PresetSupport, ...] = ()
    writable: bool | None = None


class CpuInfo(Model, frozen=True):
    """The CPUs. capScope says whether a cap in watts is for each package or the whole node.

    couldControl is given under SIMULATE_ONLY, and says what controlAvailable would be without it.
    """

    raw_model: str = ""
    model: str = ""
    vendor: str = ""
    sockets: int = 0
    total_cores: int = 0
    cores_per_socket: int = 0
    driver_family: str = ""
    cap_range: CpuCapRange | None = None
    cap_scope: Literal["package", "node"] | None = None
    landmarks: CpuLandmarks | None = None
    control_available: bool | None = None
    could_control: bool | None = None
    telemetry_available: bool | None = None
    warnings: tuple[str, ...] = ()
    governor: CpuGovernorInfo | None = None
    ceiling: HeldCeiling | None = None
    ignored_caps: tuple[IgnoredCap, ...] = ()


class GpuCapRange(Model, frozen=True):
    """The range of limits that one GPU can be given.

    It ends at full power, to which a cap in percent refers. An agent that writes nothing gives
    the highest limit that the card accepts.
    """

    min_watts: float | None = None
    max_watts: float | None = None
    default_watts: float | None = None


class ClockRange(Model, frozen=True):
    """The lowest and highest frequency of one clock, in MHz."""

    min: float | None = None
    max: float | None = None


class ClockRanges(Model, frozen=True):
    """The range of each of a GPU's clocks."""

    graphics: ClockRange | None = None
    memory: ClockRange | None = None
    fabric: ClockRange | None = None


class GpuBaselineDevice(Model, frozen=True):
    """The original performance level of the GPU at one PCI address."""

    bus_id: str
    level: str = ""


class GpuGovernorBaseline(Model, frozen=True):
    """The GPU clock settings that the agent found, and that a restore puts back."""

    devices: tuple[GpuBaselineDevice, ...] = ()
    recorded_at: Time | None = None


class GpuGovernorInfo(Model, frozen=True):
    """The state of the GPU clocks. A baseline without a mechanism marks a gap in discovery."""

    mechanism: str = ""
    current: str = ""
    uniform: bool | None = None
    clock_ranges_mhz: ClockRanges | None = field(default=None, name="clockRangesMHz")
    baseline: GpuGovernorBaseline | None = None
    presets: tuple[PresetSupport, ...] = ()
    writable: bool | None = None


class Slicing(Model, frozen=True):
    """How a GPU can be partitioned. It is reserved, and nothing writes it."""

    supported: bool | None = None
    modes: tuple[str, ...] = ()


class GpuInfo(Model, frozen=True):
    """The GPUs. powerDomains is given where fewer than count hold a limit of their own.

    enforcedCapWatts is given where something else, such as the BMC, holds a GPU below its limit.
    holdersKnown says that the kubelet tells the agent which pod holds which GPU. It turns false
    after a minute without an answer, and the controller then plans one limit for all GPUs.
    couldControl is given under SIMULATE_ONLY, and says what controlAvailable would be without it.
    """

    present: bool | None = None
    vendor: str = ""
    raw_model: str = ""
    model: str = ""
    count: int = 0
    power_domains: int = 0
    cap_range_per_gpu: GpuCapRange | None = None
    current_cap_watts: float | None = None
    enforced_cap_watts: float | None = None
    control_available: bool | None = None
    could_control: bool | None = None
    telemetry_available: bool | None = None
    warnings: tuple[str, ...] = ()
    governor: GpuGovernorInfo | None = None
    slicing: Slicing | None = None
    holders_known: bool = False
    ceiling: HeldCeiling | None = None
    ignored_caps: tuple[IgnoredCap, ...] = ()


class Capabilities(Model, frozen=True):
    """What the agent can limit and measure."""

    cpu_control: bool | None = None
    gpu_control: bool | None = None
    cpu_telemetry: bool | None = None
    gpu_telemetry: bool | None = None


class PerComponent(Model, frozen=True):
    """One value for the CPUs and one for the GPUs."""

    cpu: str = ""
    gpu: str = ""


class InventoryResolution(Model, frozen=True):
    """How the hardware matched the catalogue: exact, proxy (a name only) or generic."""

    hardware_catalog_key: PerComponent | None = None
    exactness: PerComponent | None = None


class Quality(Model, frozen=True):
    """How well the hardware is known: exact, heuristic or unavailable."""

    overall: str = ""
    warnings: tuple[str, ...] = ()


class Memory(Model, frozen=True):
    """The node's memory. It is reserved, and nothing writes it."""

    total_bytes: int = 0


class Network(Model, frozen=True):
    """The node's network link. It is reserved, and nothing writes it."""

    link_class: str = ""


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
    original: str
    written: tuple[str, ...] = ()
    boot_id: str = ""


class JournalRecord(Model, frozen=True):
    """What the agent has to give back. Of this and its copy on the node, the later revision counts.

    That copy is the file NODE.json in the agent's STATE_DIR. version is 1, and an agent stops
    rather than overwrite a later version. keeper is node or pool:SELECTOR, and an agent undoes
    only the entries of its own keeper. managedTwin is the uid of the NodeTwin that was in force
    while the node had the managed label.
    """

    version: int
    revision: int = 0
    keeper: str = ""
    managed_twin: str = ""
    entries: tuple[JournalEntry, ...] = ()
    ceiling: Ceiling | None = None


class ReleaseReport(Model, frozen=True):
    """Whether the agent has restored the node for `joulie release`.

    id is the uid of the ConfigMap that this command creates.
    """

    id: str
    confirmed: bool
    message: str = ""


class HardwareSpec(Model, frozen=True):
    """The node that is described, and the ceiling that the controller gives it."""

    node_name: str
    ceiling: Ceiling | None = None


class HardwareStatus(Model, frozen=True):
    """The inventory. updatedAt is the agent's heartbeat; stopped is set when it leaves in order."""

    updated_at: Time | None = None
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

    @property
    def ignored_caps(self) -> tuple[IgnoredCap, ...]:
        """The CPU packages and the GPUs whose caps do not bind."""
        return self.cpu.ignored_caps + self.gpu.ignored_caps


class NodeHardware(Object, frozen=True, kw_only=True):
    """The CPUs and GPUs of one node, and what can be done with them."""

    spec: HardwareSpec
    status: HardwareStatus = field(default_factory=HardwareStatus)
