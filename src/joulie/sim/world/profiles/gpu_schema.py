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
    """Its class, like `0x0302`."""
    vendor: Hex
    """Its vendor ID."""
    device: Hex
    """Its device ID."""
    drm: bool = True
    """Whether it is also a DRM card."""


class GpuPowerLimits(Strict, frozen=True):
    """The range of a GPU's power limit, and the values that it starts with."""

    min_w: Wattage
    """The lowest limit, in watts."""
    max_w: Annotated[float, Meta(gt=0, le=5000)]
    """The highest limit."""
    default_w: Wattage | None = None
    """The limit after a reset, by default the highest."""
    current_w: Wattage | None = None
    """The limit at the start, by default that after a reset."""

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
    """The absolute paths at which the file may be."""
    exit: Annotated[int, Meta(ge=1, le=255)]
    """The tool's exit code if it is at none of them."""
    stderr: str = ""
    """Its message in that case."""


class GpuToolSpec(Strict, frozen=True):
    """A vendor's command-line tool that the emulated node has."""

    name: Literal["nvidia-smi", "rocm-smi", "amd-smi"]
    """The tool's name. One that is not listed exits with 127."""
    variant: Line = "default"
    """The version to imitate. `amd-smi` takes `set -o W` as `7.1`, and otherwise `set -o ppt0 W`.
    """
    requires: tuple[ToolRequirement, ...] = ()


class ClockRangeSpec(Strict, frozen=True):
    """The range of one of a GPU's clocks."""

    min_mhz: _MHz = field(name="minMHz")
    """The lowest clock, in MHz."""
    max_mhz: _MHz = field(name="maxMHz")
    """The highest clock."""
    idle_mhz: _MHz | None = field(name="idleMHz", default=None)
    """The clock of an idle GPU."""


class SmClock(ClockRangeSpec, frozen=True):
    """The clock of an NVIDIA GPU's streaming multiprocessors."""

    sustained_max_mhz: _MHz | None = field(name="sustainedMaxMHz", default=None)
    """The clock of a busy GPU without limits, by default the highest."""


class MemoryClock(ClockRangeSpec, frozen=True):
    """The clock of an NVIDIA GPU's memory."""

    runtime_lock: bool = False
    """Whether `nvidia-smi -lmc` can lock it."""


class SupportedClocks(Strict, frozen=True):
    """The clocks that an NVIDIA GPU lists.

    If empty, they are steps of 15 MHz, and the two ends of the memory's range.
    """

    sm_mhz: tuple[_MHz, ...] = field(name="smMHz", default=())
    """The graphics clocks, by default in steps of 15 MHz."""
    mem_mhz: tuple[_MHz, ...] = field(name="memMHz", default=())
    """The memory clocks, by default the two ends of their range."""


class GpuClocksSpec(Strict, frozen=True):
    """The clocks of an NVIDIA GPU, and how locks on them behave."""

    sm: SmClock
    mem: MemoryClock
    idle_pstate: Line = field(name="idlePState", default="P0")
    """The performance state of an idle GPU."""
    supported: SupportedClocks = SupportedClocks()
    lock_floor_at_idle: bool = True
    """Whether an idle GPU also keeps to the lower end of a clock lock."""
    locks_reset_on_deinit: bool = True
    """Whether an idle GPU without persistence mode forgets its clock locks."""


class DpmLevels(Strict, frozen=True):
    """The performance levels that an AMD GPU accepts, and its errors for the others."""

    accept: tuple[FileName, ...]
    """The levels that can be set."""
    reject: dict[FileName, FileName] = field(default_factory=dict)
    """The name of the error for each level that cannot, by default `EINVAL`."""


class Sclk(Strict, frozen=True):
    """The range of an AMD GPU's shader clock."""

    min_mhz: _MHz = field(name="minMHz")
    """The lowest clock, in MHz."""
    max_mhz: _MHz = field(name="maxMHz")
    """The highest clock."""
    fine: bool = True
    """Whether the clock is fine-grained, so that it can lie between those two."""


class DpmTables(Strict, frozen=True):
    """The clock and PCIe states that an AMD GPU lists in sysfs."""

    sclk: Sclk
    mclk: tuple[_MHz, ...] = ()
    """The memory clocks, in MHz."""
    fclk: tuple[_MHz, ...] = ()
    """The fabric clocks."""
    socclk: tuple[_MHz, ...] = ()
    """The SoC clocks."""
    pcie: tuple[Line, ...] = ()
    """The lines of the table of PCIe states."""


class Overdrive(Strict, frozen=True):
    """Whether an AMD GPU has an overdrive table, and whether that can be written."""

    enabled: bool = False
    """Whether it has the table."""
    writable: bool = True
    """Whether the table takes writes."""


class PowerProfiles(Strict, frozen=True):
    """The power profile modes of an AMD GPU."""

    modes: tuple[FileName, ...]
    """The modes on offer."""
    default: FileName
    """The mode at the start."""


class Dpm(Strict, frozen=True):
    """The dynamic power management of an AMD GPU."""

    levels: DpmLevels
    tables: DpmTables
    default: FileName = "auto"
    """The performance level at the start."""
    od: Overdrive = Overdrive()
    power_profiles: PowerProfiles | None = None


class IntelDriver(Strict, frozen=True):
    """The driver of an Intel GPU, and the units of its hwmon files."""

    driver: Literal["i915", "xe"] = "i915"
    """The driver's name."""
    power_unit_shift: Annotated[int, Meta(ge=0, le=15)] = 3
    """A watt has 2 to this power steps of the limit."""
    max_interval_ms: Natural = field(name="maxIntervalMS", default=28000)
    """The limit's time window, in milliseconds."""


class Gpus(Strict, frozen=True):
    """The GPUs of a machine, which are all alike."""

    vendor: Literal["nvidia", "amd", "intel"]
    """Their vendor."""
    count: Annotated[int, Meta(ge=1, le=64)]
    """Their number."""
    product: Line
    """Their product name, which also picks the power model."""
    pci: GpuPci
    limits: GpuPowerLimits
    exposure: Exposure = "whole"
    """How the Node advertises them: whole, as MIG devices, time-sliced or through claims."""
    labeller: Literal["listed", "gfd"] = "listed"
    """`gfd` adds the labels of GPU Feature Discovery to those listed under `node.labels`."""
    tools: tuple[GpuToolSpec, ...] = ()
    memory_mib: Natural = field(name="memoryMiB", default=0)
    """The memory of each, in MiB."""

    architecture: FileName = "unknown"
    """For NVIDIA: the architecture, such as `hopper`."""
    compute_capability: Annotated[
        str, Meta(pattern=r"\A[0-9]{1,2}\.[0-9]\Z", description='like "9.0"')
    ] = "0.0"
    """For NVIDIA: the CUDA compute capability."""
    mig_capable: bool = False
    """For NVIDIA: whether they support MIG."""
    mig_profile: MigProfile | None = None
    """The profile of each MIG device, such as `1g.10gb`."""
    mig_devices_per_gpu: MigDevices | None = field(name="migDevicesPerGPU", default=None)
    """The MIG devices on each GPU."""
    timeslice_replicas: Replicas | None = None
    """How often each time-sliced GPU is advertised."""
    persistence_mode: Persistence = "enabled"
    """For NVIDIA: without persistence mode, an idle GPU forgets its limit."""
    field_support: dict[Line, Line] = field(default_factory=dict)
    """For NVIDIA: the text that a query field gives in place of a number."""
    clocks: GpuClocksSpec | None = None

    vbios_version: Line = ""
    """For AMD: the version of the video BIOS."""
    gfx_version: Line = ""
    """For AMD: the graphics version, such as `gfx942`."""
    power_sensor: Literal["input", "average", "both"] = "input"
    """For AMD: whether hwmon has `power1_input`, `power1_average` or both."""
    secondary_dies: bool = False
    """For AMD: whether every second GPU is the other die of the one before it."""
    partition_nodes: Annotated[int, Meta(ge=0, le=7)] = 0
    """For AMD: the further DRM nodes of each GPU."""
    dpm: Dpm | None = None

    intel: IntelDriver = IntelDriver()
