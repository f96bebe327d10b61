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
    ref: str
    note: str = ""


class ProfileHeader(Strict, frozen=True):
    """The keys that describe a profile itself. They are not inherited, except for `sources`."""

    schema_version: Literal[1]
    name: Name
    description: Annotated[str, Meta(pattern=r"\S", description="a sentence")]
    extends: str = ""
    sources: dict[str, ProfileSource] = field(default_factory=dict)


class TaintSpec(Strict, frozen=True, omit_defaults=True):
    """A taint on an emulated Node."""

    key: str
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    value: str = ""

    @property
    def taint(self) -> Taint:
        """The taint as a Node has it."""
        return Taint(self.key, self.effect, self.value)


class LabelGroup(Strict, frozen=True):
    """A set of Node labels, which a child profile replaces as a whole."""

    values: dict[str, str] = field(default_factory=dict)


class Capacity(Strict, frozen=True):
    """The memory and the CPUs that the Node reports."""

    memory_ki: Annotated[int, Meta(ge=1024, le=2**37)]
    cpu: Annotated[int, Meta(ge=1, le=4096)] | None = None  # None: the logical CPUs


class Reserved(Strict, frozen=True):
    """The CPU and the memory that the kubelet keeps from pods, as quantities."""

    cpu: str | float = 0
    memory: str | float = 0


class NodeSection(Strict, frozen=True):
    """The `node` block: how the machine appears as a Kubernetes Node."""

    capacity: Capacity
    nfd: Literal["present", "absent"] = "present"
    power_meter: bool = False  # ACPI's, of the whole host
    labels: dict[str, LabelGroup] = field(default_factory=dict)
    taints: tuple[TaintSpec, ...] = ()
    reserved: Reserved = Reserved()
    extended_resources: dict[str, str | int] = field(default_factory=dict)


class PciDevice(Strict, frozen=True):
    """A PCI device other than the GPUs."""

    device_class: Hex = field(name="class")
    vendor: Hex
    device: Hex
    drm: bool = False


class ArmCore(Strict, frozen=True):
    """The numbers by which an Arm CPU names its core."""

    implementer: Annotated[int, Meta(ge=0, le=0xFF)]
    part: Annotated[int, Meta(ge=0, le=0xFFF)]


class Cpu(Strict, frozen=True):
    """The `cpu` block: the processors' identity and topology."""

    vendor_id: Line = field(name="vendorID")
    model_name: Line
    sockets: Annotated[int, Meta(ge=1, le=64)]
    cores_per_socket: Annotated[int, Meta(ge=1, le=512)]
    family: Natural = 0
    model: Natural = 0
    stepping: Natural = 0
    dies_per_package: Annotated[int, Meta(ge=1, le=32)] = 1
    threads_per_core: Annotated[int, Meta(ge=1, le=8)] = 1
    cpu_mhz: Annotated[float, Meta(ge=1, le=1e5)] = field(name="cpuMHz", default=2000.0)
    hypervisor: bool = False
    one_socket_per_vcpu: bool = field(name="oneSocketPerVCPU", default=False)
    numbering: Literal["socket-major-smt-last"] = "socket-major-smt-last"
    arm: ArmCore | None = None  # None: x86
    power_sensors: Literal["", "apm_xgene", "power_meter"] = ""  # the name of their hwmon devices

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
    power_limit_uw: Natural = field(name="powerLimitUW")
    max_power_uw: Natural | None = field(name="maxPowerUW", default=None)
    time_window_us: Natural = field(name="timeWindowUS", default=0)
    reject_writes: Literal["", "locked", "disabled"] = ""


class Subzone(Strict, frozen=True):
    """A RAPL zone that has no zones within it, such as `core` or `dram`."""

    name_format: Line  # each %d takes the next of the package's and the die's number
    repeat: Literal["per-package", "per-die", "once"] = "once"
    enabled: bool | Literal[0, 1] = False
    energy_unit_nj: Positive = field(name="energyUnitNJ", default=61035)
    power_unit_uw: Positive = field(name="powerUnitUW", default=125000)
    limit_bits: Annotated[int, Meta(ge=1, le=32)] = 15
    max_energy_range_uj: Positive | None = field(name="maxEnergyRangeUJ", default=None)
    extra_files: dict[FileName, Line] = field(default_factory=dict)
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
    zones: tuple[Zone, ...] = ()


class PowercapSpec(Strict, frozen=True):
    """The `powercap` block: what the machine has under /sys/class/powercap."""

    control_types: tuple[ControlType, ...] = ()
    clamped: bool = True  # false: no limit binds until 1 is written to its zone's `enabled`


class EppSpec(Strict, frozen=True):
    """The energy-performance preferences that the cpufreq driver offers."""

    available: str | tuple[str, ...]
    default: FileName

    @property
    def words(self) -> list[str]:
        """The preferences on offer, as a list."""
        return self.available.split() if isinstance(self.available, str) else [*self.available]


class Cpufreq(Strict, frozen=True):
    """The `cpufreq` block: the frequency driver, its governors and its range."""

    driver: FileName
    governor: FileName
    available_governors: Line
    min_khz: Positive = field(name="cpuinfoMinKHz")
    max_khz: Positive = field(name="cpuinfoMaxKHz")
    base_khz: Positive | None = field(name="baseKHz", default=None)
    available_khz: tuple[Positive, ...] = field(name="availableKHz", default=())
    bios_limit_khz: Positive | None = field(name="biosLimitKHz", default=None)
    driver_mode: Literal["", "active", "passive", "guided"] = ""
    policy_grouping: Literal["per-cpu", "per-core"] = "per-cpu"
    boost: bool | Literal[0, 1] | None = None  # None: no switch for it
    policy_boost: bool | Literal[0, 1] | None = None
    boost_scope: Literal["global", "per-cpu", "no-turbo"] | None = None
    hwp: bool = False
    epp: EppSpec | None = None
    tunables: dict[FileName, dict[FileName, Natural]] = field(default_factory=dict)

    @property
    def governors(self) -> list[str]:
        """The governors on offer, as a list."""
        return self.available_governors.split()


class Hsmp(Strict, frozen=True):
    """The `hsmp` block: the socket power cap of AMD's Host System Management Port."""

    cap_max_uw: Positive = field(name="capMaxUW")
    cap_default_uw: Positive = field(name="capDefaultUW")
    layout: Literal["platform"] = "platform"


class CpuPhysics(Strict, frozen=True):
    """Figures that adjust the power model of a CPU package."""

    idle_pkg_w: Wattage | None = None
    max_pkg_w: Annotated[float, Meta(gt=0, le=5000)] | None = None
    beta_freq: Annotated[float, Meta(ge=0.3, le=5)] | None = None
    core_fraction: Fraction = 0.7
    epp_ceiling_drop: Fraction = 0.2


class DramPhysics(Strict, frozen=True):
    """A fixed power for the memory, in place of the model's."""

    watts_per_socket: Wattage | None = None


class PlatformPhysics(Strict, frozen=True):
    """A fixed power for the rest of the board, in place of the model's."""

    other_w: Wattage | None = None


class CapCurveSpec(Strict, frozen=True):
    """The parameters of a GPU cap curve, as `joulie calibrate` writes them."""

    a: Annotated[float, Meta(ge=0, le=1e6)]
    b: Annotated[float, Meta(gt=0, le=10)]


class GpuPhysics(Strict, frozen=True):
    """Figures that adjust the power model of a GPU."""

    idle_w: Wattage | None = None
    natural_max_w: Annotated[float, Meta(gt=0, le=5000)] | None = None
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
