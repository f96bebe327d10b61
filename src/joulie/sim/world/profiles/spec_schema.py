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


class BaseLoad(Strict, frozen=True):
    """The load that runs on whatever cores and GPUs no pod holds."""

    cpu_util: Fraction | None = None
    gpu_util: Fraction | None = None
    memory_intensity: Fraction | None = None
    cpu_class: CpuClass | None = None
    gpu_class: GpuClass | None = None


class PoolDefaults(Strict, frozen=True):
    """The settings that every pool has unless it states its own."""

    kwok: bool = True
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    base_load: BaseLoad = BaseLoad()


class CoolingZone(Strict, frozen=True):
    """A part of the site whose air is warmer or cooler than that outdoors."""

    name: str
    offset_c: Annotated[float, Meta(ge=-60, le=60)] = 0.0


class FacilitySpec(WeatherSpec, frozen=True):
    """The `facility` block: the weather and the cooling zones."""

    # In wall time a day of a few minutes is of use.
    period_h: Annotated[float, Meta(ge=0.001, le=1e6)] | None = None
    cooling_zones: tuple[CoolingZone, ...] = ()


class GpuOverrides(Strict, frozen=True, omit_defaults=True):
    """The GPU settings that a pool can change in its profile."""

    persistence_mode: Persistence | None = None
    exposure: Exposure | None = None
    mig_profile: MigProfile | None = None
    mig_devices_per_gpu: MigDevices | None = field(name="migDevicesPerGPU", default=None)
    timeslice_replicas: Replicas | None = None


class PoolOverrides(Strict, frozen=True, omit_defaults=True):
    """The settings that a pool can change in its profile."""

    nfd: Literal["present", "absent"] | None = None
    gpus: GpuOverrides | None = None


class NodePoolSpec(Strict, frozen=True):
    """A number of nodes with the same hardware profile."""

    name: Name
    profile: str
    count: Annotated[int, Meta(ge=1, le=MAX_SPEC_NODES)]
    prefix: Name | None = None
    start_index: Annotated[int, Meta(ge=0, le=10**9)] = 0
    rack: str = ""
    cooling_zone: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    taints: tuple[TaintSpec, ...] = ()
    base_load: BaseLoad = BaseLoad()
    overrides: PoolOverrides = PoolOverrides()


class FaultSpec(Strict, frozen=True, omit_defaults=True):
    """A failure to inject into the emulated hardware.

    In a spec, `after` counts from the simulator's start; in a request, from the request.
    """

    kind: FaultKind
    node: str = ""
    gpu: Annotated[int, Meta(ge=0)] | None = None
    zone: str = ""
    rise_c: Annotated[float, Meta(gt=0, le=60)] | None = None
    after: str = ""
    duration: str = ""  # empty: until it is deleted
    socket: Annotated[int, Meta(ge=0)] | None = None


class ClusterSpecBody(Strict, frozen=True):
    """The `spec` of a cluster spec."""

    pools: tuple[NodePoolSpec, ...]
    defaults: PoolDefaults = PoolDefaults()
    facility: FacilitySpec = FacilitySpec()
    faults: tuple[FaultSpec, ...] = ()
    harness: Any = None


class ClusterSpecMetadata(Strict, frozen=True):
    """The `metadata` of a cluster spec."""

    name: Name


class ClusterSpecFile(Strict, frozen=True):
    """A whole cluster spec file."""

    api_version: Literal["sim.joulie.io/v1alpha1"]
    kind: Literal["ClusterSpec"]
    metadata: ClusterSpecMetadata
    spec: ClusterSpecBody
