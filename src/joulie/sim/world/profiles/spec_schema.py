"""The schema of a cluster spec file."""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, field

from joulie.sim.world.inputs.documents import Fraction, Strict
from joulie.sim.world.inputs.weather import WeatherSpec
from joulie.sim.world.profiles.gpu_schema import (
    Exposure,
    MigDevices,
    MigProfile,
    Persistence,
    Replicas,
)
from joulie.sim.world.profiles.schema import TaintSpec
from joulie.sim.world.profiles.values import Name

MAX_SPEC_NODES = 50_000

CpuClass: TypeAlias = Literal["cpu.mixed", "cpu.compute_bound", "cpu.memory_bound", "cpu.io_bound"]
GpuClass: TypeAlias = Literal[
    "gpu.mixed", "gpu.compute_bound", "gpu.memory_bound", "gpu.bandwidth_bound"
]
FaultKind: TypeAlias = Literal[
    "gpuLost", "toolHang", "driverReload", "coolingFailure", "limitIgnored"
]
"""The faults of emulated hardware are of these kinds.

- `gpuLost` takes `node` and `gpu`. `nvidia-smi` fails for that GPU, or its hwmon device goes. It
  idles, and comes back with default settings.
- `toolHang` takes `node`. Every GPU tool hangs, but unlike a real one it can be killed.
- `driverReload` takes `node`, and happens once. GPU limits and clocks fall back to their defaults,
  and GPU energy counters to zero.
- `limitIgnored` takes `node`, and optionally `socket` or `gpu`. A power limit is stored and reads
  back, but the draw ignores it. Clock limits still bind.
- `coolingFailure` takes `zone` and `riseC`. The zone warms with a lag of a minute, and hot
  processors throttle.
"""


class BaseLoad(Strict, frozen=True):
    """The load that runs on whatever cores and GPUs no pod holds."""

    cpu_util: Fraction | None = None
    """How busy those cores are."""
    gpu_util: Fraction | None = None
    """How busy those GPUs are."""
    memory_intensity: Fraction | None = None
    """This key has no effect, and gives a warning."""
    cpu_class: CpuClass | None = None
    """This key has no effect, and gives a warning."""
    gpu_class: GpuClass | None = None
    """This key has no effect, and gives a warning."""


class PoolDefaults(Strict, frozen=True):
    """The settings that every pool has unless it states its own."""

    kwok: bool = True
    """Whether the Nodes are annotated and tainted as fake, so that the simulator runs their pods.
    """
    labels: dict[str, str] = field(default_factory=dict)
    """Labels for every Node."""
    annotations: dict[str, str] = field(default_factory=dict)
    """Annotations for every Node."""
    base_load: BaseLoad = BaseLoad()


class CoolingZone(Strict, frozen=True):
    """A part of the site whose air is warmer or cooler than that outdoors."""

    name: str
    """The zone's name."""
    offset_c: Annotated[float, Meta(ge=-60, le=60)] = 0.0
    """How many degrees warmer its air is."""


class FacilitySpec(WeatherSpec, frozen=True):
    """The cooling zones, and the weather, which overrides the `SIM_FACILITY_*` variables."""

    period_h: Annotated[float, Meta(ge=0.001, le=1e6)] | None = None
    """The hours that one swing takes, by default 24. A test may want a day of a few minutes."""
    cooling_zones: tuple[CoolingZone, ...] = ()


class GpuOverrides(Strict, frozen=True, omit_defaults=True):
    """The GPU settings that a pool can change in its profile."""

    persistence_mode: Persistence | None = None
    """As in a profile's `gpus`."""
    exposure: Exposure | None = None
    """As in a profile's `gpus`."""
    mig_profile: MigProfile | None = None
    """As in a profile's `gpus`."""
    mig_devices_per_gpu: MigDevices | None = field(name="migDevicesPerGPU", default=None)
    """As in a profile's `gpus`."""
    timeslice_replicas: Replicas | None = None
    """As in a profile's `gpus`."""


class PoolOverrides(Strict, frozen=True, omit_defaults=True):
    """The settings that a pool can change in its profile."""

    nfd: Literal["present", "absent"] | None = None
    """`absent` leaves out the labels of Node Feature Discovery."""
    gpus: GpuOverrides | None = None


class NodePoolSpec(Strict, frozen=True):
    """A number of nodes with the same hardware profile."""

    name: Name
    """The pool's name."""
    profile: str
    """The hardware profile of its nodes."""
    count: Annotated[int, Meta(ge=1, le=MAX_SPEC_NODES)]
    """The number of nodes. A whole spec may have 50,000."""
    prefix: Name | None = None
    """The nodes are named `<prefix>-<number>`. The default is the pool's name."""
    start_index: Annotated[int, Meta(ge=0, le=10**9)] = 0
    """The number of the first node."""
    rack: str = ""
    """The value of the label `joulie.io/rack`."""
    cooling_zone: str = ""
    """A zone under `facility`, and the value of the label `joulie.io/cooling-zone`."""
    labels: dict[str, str] = field(default_factory=dict)
    """Labels for its Nodes."""
    annotations: dict[str, str] = field(default_factory=dict)
    """Annotations for its Nodes."""
    taints: tuple[TaintSpec, ...] = ()
    base_load: BaseLoad = BaseLoad()
    overrides: PoolOverrides = PoolOverrides()


class FaultSpec(Strict, frozen=True, omit_defaults=True):
    """A failure to inject into the emulated hardware.

    In a spec, `after` counts from the simulator's start; in a request, from the request.
    """

    kind: FaultKind
    """What fails."""
    node: str = ""
    """The node on which it fails."""
    gpu: Annotated[int, Meta(ge=0)] | None = None
    """The index of the GPU."""
    zone: str = ""
    """The cooling zone."""
    rise_c: Annotated[float, Meta(gt=0, le=60)] | None = None
    """How many degrees the zone warms, by default 35."""
    after: str = ""
    """The delay until the fault starts, such as `5m`."""
    duration: str = ""
    """How long it lasts, by default until it is deleted."""
    socket: Annotated[int, Meta(ge=0)] | None = None
    """The index of the CPU socket."""


class ClusterSpecBody(Strict, frozen=True):
    """The `spec` of a cluster spec."""

    pools: tuple[NodePoolSpec, ...]
    defaults: PoolDefaults = PoolDefaults()
    facility: FacilitySpec = FacilitySpec()
    faults: tuple[FaultSpec, ...] = ()
    harness: Any = None
    """With `pools.<pool>.toolDelivery: none`, a sandbox's agents lack the files that the GPU tools
    require. Everything else under this key is ignored.
    """


class ClusterSpecMetadata(Strict, frozen=True):
    """The `metadata` of a cluster spec."""

    name: Name
    """The cluster's name, and the value of the label `sim.joulie.io/cluster`."""


class ClusterSpecFile(Strict, frozen=True):
    """A cluster spec, which lists the machines to emulate."""

    api_version: Literal["sim.joulie.io/v1alpha1"]
    """The version of this format."""
    kind: Literal["ClusterSpec"]
    """The kind of the file."""
    metadata: ClusterSpecMetadata
    spec: ClusterSpecBody
