"""The schema of a hardware profile, once its parents are merged in and its sources set aside."""

from typing import Annotated, Literal

from msgspec import Meta, field

from joulie.api.core import Taint
from joulie.sim.world.inputs.documents import Fraction, Strict
from joulie.sim.world.profiles.gpu_schema import Gpus
from joulie.sim.world.profiles.values import FileName, Hex, Line, Name, Natural, Positive, Wattage


class ProfileSource(Strict, frozen=True):
    """A document or a measurement that a profile's values can cite."""

    kind: Literal["published", "corpus", "measured"]
    """The kind of source, which a `src` must repeat unless it says `derived`."""
    ref: str
    """Where it is found."""
    note: str = ""
    """A remark on it."""


class ProfileHeader(Strict, frozen=True):
    """The keys that describe a profile itself. They are not inherited, except for `sources`."""

    schema_version: Literal[1]
    """The version of this format."""
    name: Name
    """The name of the file without `.yaml`. It may not be that of a builtin profile."""
    description: Annotated[str, Meta(pattern=r"\S", description="a sentence")]
    """A sentence about the machine."""
    extends: str = ""
    """The profile to start from, in a chain of at most 16. Mappings merge deeply, while lists,
    values and each group under `node.labels` are replaced.
    """
    sources: dict[str, ProfileSource] = field(default_factory=dict)
    """The documents and measurements that values cite, by ID."""


class TaintSpec(Strict, frozen=True, omit_defaults=True):
    """A taint on an emulated Node."""

    key: str
    """The taint's key."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    """Its effect."""
    value: str = ""
    """Its value."""

    @property
    def taint(self) -> Taint:
        """The taint as a Node has it."""
        return Taint(self.key, self.effect, self.value)


class LabelGroup(Strict, frozen=True):
    """A set of Node labels, which a child profile replaces as a whole."""

    values: dict[str, str] = field(default_factory=dict)
    """The labels."""


class Capacity(Strict, frozen=True):
    """The memory and the CPUs that the Node reports."""

    memory_ki: Annotated[int, Meta(ge=1024, le=2**37)]
    """The memory in KiB."""
    cpu: Annotated[int, Meta(ge=1, le=4096)] | None = None
    """The CPUs, by default all the logical ones."""


class Reserved(Strict, frozen=True):
    """The CPU and the memory that the kubelet keeps from pods, as quantities."""

    cpu: str | float = 0
    """The reserved cores."""
    memory: str | float = 0
    """The reserved memory."""


class NodeSection(Strict, frozen=True):
    """The `node` block: how the machine appears as a Kubernetes Node."""

    capacity: Capacity
    nfd: Literal["present", "absent"] = "present"
    """Whether the Node has the labels of Node Feature Discovery."""
    power_meter: bool = False
    """Whether it has ACPI's power meter of the whole host."""
    labels: dict[str, LabelGroup] = field(default_factory=dict)
    taints: tuple[TaintSpec, ...] = ()
    reserved: Reserved = Reserved()
    extended_resources: dict[str, str | int] = field(default_factory=dict)
    """Further resources that the Node advertises, with their amounts."""


class PciDevice(Strict, frozen=True):
    """A PCI device other than the GPUs."""

    device_class: Hex = field(name="class")
    """Its class, like `0x0200`."""
    vendor: Hex
    """Its vendor ID."""
    device: Hex
    """Its device ID."""
    drm: bool = False
    """Whether it is also a DRM card, as a BMC's display is."""


class ArmCore(Strict, frozen=True):
    """The numbers by which an Arm CPU names its core."""

    implementer: Annotated[int, Meta(ge=0, le=0xFF)]
    """`CPU implementer` in `cpuinfo`."""
    part: Annotated[int, Meta(ge=0, le=0xFFF)]
    """`CPU part` in `cpuinfo`."""


class Cpu(Strict, frozen=True):
    """The `cpu` block: the processors' identity and topology."""

    vendor_id: Line = field(name="vendorID")
    """`vendor_id` in `cpuinfo`."""
    model_name: Line
    """`model name` in `cpuinfo`, which also picks the power model."""
    sockets: Annotated[int, Meta(ge=1, le=64)]
    """The number of sockets."""
    cores_per_socket: Annotated[int, Meta(ge=1, le=512)]
    """The physical cores of each socket."""
    family: Natural = 0
    """`cpu family` in `cpuinfo`."""
    model: Natural = 0
    """`model` in `cpuinfo`."""
    stepping: Natural = 0
    """`stepping` in `cpuinfo`."""
    dies_per_package: Annotated[int, Meta(ge=1, le=32)] = 1
    """The dies of each socket."""
    threads_per_core: Annotated[int, Meta(ge=1, le=8)] = 1
    """The hardware threads of each core."""
    cpu_mhz: Annotated[float, Meta(ge=1, le=1e5)] = field(name="cpuMHz", default=2000.0)
    """`cpu MHz` in `cpuinfo`."""
    hypervisor: bool = False
    """Whether the machine is a virtual one."""
    one_socket_per_vcpu: bool = field(name="oneSocketPerVCPU", default=False)
    """Whether it is a guest that shows a socket for each CPU."""
    numbering: Literal["socket-major-smt-last"] = "socket-major-smt-last"
    """CPUs are numbered socket by socket, with the second threads last."""
    arm: ArmCore | None = None
    """The numbers by which an Arm CPU names its core. Without them the CPU is x86."""
    power_sensors: Literal["", "apm_xgene", "power_meter"] = ""
    """The name of the hwmon devices that measure an Arm CPU's power."""

    @property
    def cores(self) -> int:
        """The number of physical cores in all sockets."""
        return self.sockets * self.cores_per_socket

    @property
    def logical_cpus(self) -> int:
        """The number of hardware threads in all sockets."""
        return self.cores * self.threads_per_core

    @property
    def packages(self) -> int:
        """The number of sockets that draw power.

        A guest that shows a socket for each CPU has only one.
        """
        return 1 if self.one_socket_per_vcpu else self.sockets

    def socket_of(self, cpu: int) -> int:
        """Return the socket that a logical CPU is on."""
        return cpu % self.cores // self.cores_per_socket

    def siblings(self, cpu: int) -> range:
        """Return the logical CPUs that share a core with this one, itself included."""
        return range(cpu % self.cores, self.logical_cpus, self.cores)


class Constraint(Strict, frozen=True):
    """One power limit of a RAPL zone."""

    name: Literal["long_term", "short_term", "peak_power"]
    """Which limit it is."""
    power_limit_uw: Natural = field(name="powerLimitUW")
    """The limit at the start, in microwatts."""
    max_power_uw: Natural | None = field(name="maxPowerUW", default=None)
    """The highest power that it reports, in microwatts."""
    time_window_us: Natural = field(name="timeWindowUS", default=0)
    """Its time window, in microseconds."""
    reject_writes: Literal["", "locked", "disabled"] = ""
    """Makes writes fail, because the firmware has locked or disabled the limit."""


class Subzone(Strict, frozen=True):
    """A RAPL zone that has no zones within it, such as `core` or `dram`."""

    name_format: Line
    """The zone's name. Each `%d` takes the next of the package's and the die's number."""
    repeat: Literal["per-package", "per-die", "once"] = "once"
    """How often the zone appears."""
    enabled: bool | Literal[0, 1] = False
    """The value of its `enabled` file at the start."""
    energy_unit_nj: Positive = field(name="energyUnitNJ", default=61035)
    """The step of its energy counter, in nanojoules."""
    power_unit_uw: Positive = field(name="powerUnitUW", default=125000)
    """The step to which a limit is rounded down, in microwatts."""
    limit_bits: Annotated[int, Meta(ge=1, le=32)] = 15
    """The width of the limit's register. Higher bits of a write are lost."""
    max_energy_range_uj: Positive | None = field(name="maxEnergyRangeUJ", default=None)
    """Where its energy counter wraps, in microjoules."""
    extra_files: dict[FileName, Line] = field(default_factory=dict)
    """Further read-only files in its directory, with their text."""
    constraints: tuple[Constraint, ...] = ()

    @property
    def is_package(self) -> bool:
        """Whether the zone covers a CPU package, or one die of it."""
        return self.name_format.startswith("package")


class Zone(Subzone, frozen=True):
    """A top-level RAPL zone, with the zones within it."""

    children: tuple[Subzone, ...] = ()


class ControlType(Strict, frozen=True):
    """A powercap control type, such as `intel-rapl`, with its zones."""

    name: Literal["intel-rapl", "intel-rapl-mmio"]
    """The control type's name."""
    zones: tuple[Zone, ...] = ()


class PowercapSpec(Strict, frozen=True):
    """The `powercap` block: what the machine has under /sys/class/powercap."""

    control_types: tuple[ControlType, ...] = ()
    clamped: bool = True
    """With `false`, no limit binds until 1 is written to its zone's `enabled`."""


class EppSpec(Strict, frozen=True):
    """The energy-performance preferences that the cpufreq driver offers."""

    available: str | tuple[str, ...]
    """The preferences, as a list or with spaces between."""
    default: FileName
    """The preference at the start."""

    @property
    def words(self) -> list[str]:
        """The preferences on offer, as a list."""
        return self.available.split() if isinstance(self.available, str) else [*self.available]


class Cpufreq(Strict, frozen=True):
    """The `cpufreq` block: the frequency driver, its governors and its range."""

    driver: FileName
    """The driver's name, such as `intel_pstate`."""
    governor: FileName
    """The governor at the start."""
    available_governors: Line
    """The governors on offer, with spaces between."""
    min_khz: Positive = field(name="cpuinfoMinKHz")
    """The lowest clock, in kHz."""
    max_khz: Positive = field(name="cpuinfoMaxKHz")
    """The highest clock, in kHz."""
    base_khz: Positive | None = field(name="baseKHz", default=None)
    """The highest clock without boost, in kHz."""
    available_khz: tuple[Positive, ...] = field(name="availableKHz", default=())
    """The driver's table of clocks, to which a limit is rounded down."""
    bios_limit_khz: Positive | None = field(name="biosLimitKHz", default=None)
    """The entry of that table above which the firmware allows no limit."""
    driver_mode: Literal["", "active", "passive", "guided"] = ""
    """The mode of a P-state driver."""
    policy_grouping: Literal["per-cpu", "per-core"] = "per-cpu"
    """Whether each logical CPU or each core has a policy."""
    boost: bool | Literal[0, 1] | None = None
    """Whether boost is on at the start. Without this key there is no switch for it."""
    policy_boost: bool | Literal[0, 1] | None = None
    """The same for each policy's own switch."""
    boost_scope: Literal["global", "per-cpu", "no-turbo"] | None = None
    """Which file switches boost: the global one, each policy's, or `no_turbo`."""
    hwp: bool = False
    """Whether the CPU has hardware-managed P-states."""
    epp: EppSpec | None = None
    tunables: dict[FileName, dict[FileName, Natural]] = field(default_factory=dict)
    """For each governor, its tunable files and their values."""

    @property
    def governors(self) -> list[str]:
        """The governors on offer, as a list."""
        return self.available_governors.split()


class Hsmp(Strict, frozen=True):
    """The `hsmp` block: the socket power cap of AMD's Host System Management Port."""

    cap_max_uw: Positive = field(name="capMaxUW")
    """The highest cap, in microwatts."""
    cap_default_uw: Positive = field(name="capDefaultUW")
    """The cap at the start, in microwatts."""
    layout: Literal["platform"] = "platform"
    """The hwmon devices belong to a platform device."""


class CpuPhysics(Strict, frozen=True):
    """Figures that adjust the power model of a CPU package."""

    idle_pkg_w: Wattage | None = None
    """The watts of an idle package."""
    max_pkg_w: Annotated[float, Meta(gt=0, le=5000)] | None = None
    """The watts of a package at full load."""
    beta_freq: Annotated[float, Meta(ge=0.3, le=5)] | None = None
    """Dynamic power is the clock to this power."""
    core_fraction: Fraction = 0.7
    """The `core` zone's share of the package's power. The default is assumed."""
    epp_ceiling_drop: Fraction = 0.2
    """The share of the clock that the `power` preference gives up. The default is assumed."""


class DramPhysics(Strict, frozen=True):
    """A fixed power for the memory, in place of the model's."""

    watts_per_socket: Wattage | None = None
    """The watts of each socket's memory."""


class PlatformPhysics(Strict, frozen=True):
    """A fixed power for the rest of the board, in place of the model's."""

    other_w: Wattage | None = None
    """The watts of the rest of the board."""


class CapCurveSpec(Strict, frozen=True):
    """The parameters of a GPU cap curve, as `joulie calibrate` writes them."""

    a: Annotated[float, Meta(ge=0, le=1e6)]
    """`a` in throughput = 1 - a (1 - cap / draw) ^ b."""
    b: Annotated[float, Meta(gt=0, le=10)]
    """`b` in that formula."""


class GpuPhysics(Strict, frozen=True):
    """Figures that adjust the power model of a GPU."""

    idle_w: Wattage | None = None
    """The watts of an idle GPU."""
    natural_max_w: Annotated[float, Meta(gt=0, le=5000)] | None = None
    """The watts of a busy GPU without a limit."""
    cap_curve: CapCurveSpec | None = None


class PhysicsSection(Strict, frozen=True):
    """The `physics` block: figures that replace those of the fitted model."""

    cpu: CpuPhysics = CpuPhysics()
    dram: DramPhysics = DramPhysics()
    platform: PlatformPhysics = PlatformPhysics()
    gpu: GpuPhysics = GpuPhysics()


class HardwareSchema(Strict, frozen=True):
    """Everything that a hardware profile says about a machine."""

    node: NodeSection
    cpu: Cpu
    pci: tuple[PciDevice, ...] = ()
    powercap: PowercapSpec = PowercapSpec()
    cpufreq: Cpufreq | None = None
    hsmp: Hsmp | None = None
    gpus: Gpus | None = None
    physics: PhysicsSection = PhysicsSection()
