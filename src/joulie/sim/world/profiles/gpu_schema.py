"""The `gpus` block of a hardware profile."""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, field

from joulie.sim.world.inputs.documents import Strict
from joulie.sim.world.profiles.values import FileName, Hex, Line, Natural, Wattage

Exposure: TypeAlias = Literal[
    "whole", "mig-single", "mig-mixed", "timeslice-rename", "timeslice-norename", "dra"
]
Persistence: TypeAlias = Literal["enabled", "disabled"]
MigProfile: TypeAlias = Annotated[
    str, Meta(pattern=r"\A[1-7]g\.[0-9]{1,3}gb\Z", description="a MIG profile, such as 1g.10gb")
]
MigDevices: TypeAlias = Annotated[int, Meta(ge=1, le=7)]
Replicas: TypeAlias = Annotated[int, Meta(ge=2, le=1024)]
_MHz: TypeAlias = Annotated[int, Meta(ge=1, le=50_000)]


class GpuPci(Strict, frozen=True):
    """The PCI identity of each GPU."""

    device_class: Hex = field(name="class")
    vendor: Hex
    device: Hex
    drm: bool = True


class GpuPowerLimits(Strict, frozen=True):
    """The range of a GPU's power limit, and the values that it starts with."""

    min_w: Wattage
    max_w: Annotated[float, Meta(gt=0, le=5000)]
    default_w: Wattage | None = None
    current_w: Wattage | None = None

    @property
    def default(self) -> float:
        """The limit after a reset, which is the greatest unless stated."""
        return self.max_w if self.default_w is None else self.default_w

    @property
    def current(self) -> float:
        """The limit at the start, which is the default unless stated."""
        return self.default if self.current_w is None else self.current_w


class ToolRequirement(Strict, frozen=True):
    """A file that a GPU tool needs at one of several paths, and how the tool fails without it."""

    paths: tuple[
        Annotated[
            str,
            Meta(
                pattern=r"\A(/[A-Za-z0-9_][-A-Za-z0-9_.+]{0,99}){1,16}\Z",
                description="an absolute path, with no part that starts with a dot",
            ),
        ],
        ...,
    ]
    exit: Annotated[int, Meta(ge=1, le=255)]
    stderr: str = ""


class GpuToolSpec(Strict, frozen=True):
    """A vendor's command-line tool that the emulated node has."""

    name: Literal["nvidia-smi", "rocm-smi", "amd-smi"]
    variant: Line = "default"
    requires: tuple[ToolRequirement, ...] = ()


class ClockRangeSpec(Strict, frozen=True):
    """The range of one of a GPU's clocks."""

    min_mhz: _MHz = field(name="minMHz")
    max_mhz: _MHz = field(name="maxMHz")
    idle_mhz: _MHz | None = field(name="idleMHz", default=None)


class SmClock(ClockRangeSpec, frozen=True):
    """The clock of an NVIDIA GPU's streaming multiprocessors."""

    sustained_max_mhz: _MHz | None = field(name="sustainedMaxMHz", default=None)


class MemoryClock(ClockRangeSpec, frozen=True):
    """The clock of an NVIDIA GPU's memory."""

    runtime_lock: bool = False


class SupportedClocks(Strict, frozen=True):
    """The clocks that an NVIDIA GPU lists.

    If empty, they are steps of 15 MHz, and the two ends of the memory's range.
    """

    sm_mhz: tuple[_MHz, ...] = field(name="smMHz", default=())
    mem_mhz: tuple[_MHz, ...] = field(name="memMHz", default=())


class GpuClocksSpec(Strict, frozen=True):
    """The clocks of an NVIDIA GPU, and how locks on them behave."""

    sm: SmClock
    mem: MemoryClock
    idle_pstate: Line = field(name="idlePState", default="P0")
    supported: SupportedClocks = SupportedClocks()
    lock_floor_at_idle: bool = True
    locks_reset_on_deinit: bool = True


class DpmLevels(Strict, frozen=True):
    """The performance levels that an AMD GPU accepts, and its errors for the others."""

    accept: tuple[FileName, ...]
    reject: dict[FileName, FileName] = field(default_factory=dict)  # level: errno


class Sclk(Strict, frozen=True):
    """The range of an AMD GPU's shader clock."""

    min_mhz: _MHz = field(name="minMHz")
    max_mhz: _MHz = field(name="maxMHz")
    fine: bool = True


class DpmTables(Strict, frozen=True):
    """The clock and PCIe states that an AMD GPU lists in sysfs."""

    sclk: Sclk
    mclk: tuple[_MHz, ...] = ()
    fclk: tuple[_MHz, ...] = ()
    socclk: tuple[_MHz, ...] = ()
    pcie: tuple[Line, ...] = ()


class Overdrive(Strict, frozen=True):
    """Whether an AMD GPU has an overdrive table, and whether that can be written."""

    enabled: bool = False
    writable: bool = True


class PowerProfiles(Strict, frozen=True):
    """The power profile modes of an AMD GPU."""

    modes: tuple[FileName, ...]
    default: FileName


class Dpm(Strict, frozen=True):
    """The dynamic power management of an AMD GPU."""

    levels: DpmLevels
    tables: DpmTables
    default: FileName = "auto"
    od: Overdrive = Overdrive()
    power_profiles: PowerProfiles | None = None


class IntelDriver(Strict, frozen=True):
    """The driver of an Intel GPU, and the units of its hwmon files."""

    driver: Literal["i915", "xe"] = "i915"
    power_unit_shift: Annotated[int, Meta(ge=0, le=15)] = 3
    max_interval_ms: Natural = field(name="maxIntervalMS", default=28000)


class Gpus(Strict, frozen=True):
    """The GPUs of a machine, which are all alike."""

    vendor: Literal["nvidia", "amd", "intel"]
    count: Annotated[int, Meta(ge=1, le=64)]
    product: Line
    pci: GpuPci
    limits: GpuPowerLimits
    exposure: Exposure = "whole"
    labeller: Literal["listed", "gfd"] = "listed"
    tools: tuple[GpuToolSpec, ...] = ()
    memory_mib: Natural = field(name="memoryMiB", default=0)

    architecture: FileName = "unknown"
    compute_capability: Annotated[
        str, Meta(pattern=r"\A[0-9]{1,2}\.[0-9]\Z", description='like "9.0"')
    ] = "0.0"
    mig_capable: bool = False
    mig_profile: MigProfile | None = None
    mig_devices_per_gpu: MigDevices | None = field(name="migDevicesPerGPU", default=None)
    timeslice_replicas: Replicas | None = None
    persistence_mode: Persistence = "enabled"
    field_support: dict[Line, Line] = field(default_factory=dict)
    clocks: GpuClocksSpec | None = None

    vbios_version: Line = ""
    gfx_version: Line = ""
    power_sensor: Literal["input", "average", "both"] = "input"
    secondary_dies: bool = False  # every second GPU is the other die of the one before it
    partition_nodes: Annotated[int, Meta(ge=0, le=7)] = 0  # further DRM nodes of each GPU
    dpm: Dpm | None = None

    intel: IntelDriver = IntelDriver()
