"""GPUModel and GPUPool: simulated GPUs on fake nodes, in ghostgpu's format.

The CRDs are generated from these classes, their docstrings included.
"""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, field

from joulie.api.core import MatchExpression, Model, Object
from joulie.api.twin import Conditions

GROUP = "ghostgpu.dev"
API_VERSION = f"{GROUP}/v1alpha1"

Quantity: TypeAlias = int | str
Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**31 - 1)]
OneToEight: TypeAlias = Annotated[int, Meta(ge=1, le=8)]
Percent: TypeAlias = Annotated[int, Meta(ge=0, le=100)]
TrueByDefault: TypeAlias = Annotated[bool, Meta(extra_json_schema={"default": True})]


class _StrictModel(Model, frozen=True, forbid_unknown_fields=True):
    """The base of the parts of a spec, which refuse an unknown field."""


class MigProfile(_StrictModel, frozen=True):
    """One size of MIG instance."""

    name: Annotated[str, Meta(pattern=r"^[0-9]+g\.[0-9]+gb$", max_length=32)]
    memory: Quantity
    slices: OneToEight


class MigBudget(_StrictModel, frozen=True):
    """What a card's instances share. The defaults are the model's memory and 7 slices."""

    memory: Quantity | None = None
    slices: OneToEight = 7


class GPUModelSpec(_StrictModel, frozen=True):
    """The product that a simulated GPU claims to be.

    A100 and H100 products have built-in MIG profiles, which migProfiles replaces.
    """

    product_name: Annotated[str, Meta(min_length=1, max_length=63)]
    memory: Quantity
    compute_capability: Annotated[str, Meta(pattern=r"^[0-9]+\.[0-9]+$", max_length=16)]
    vendor: Annotated[Literal["nvidia"], Meta(extra_json_schema={"default": "nvidia"})] = "nvidia"
    mig_profiles: tuple[MigProfile, ...] = ()
    mig_budget: MigBudget = field(default_factory=MigBudget)


class GPUModelStatus(Model, frozen=True):
    """A model's status. It is empty, because each pool reports what is wrong with its model."""


class GPUModel(Object, frozen=True):
    """A kind of simulated GPU."""

    spec: GPUModelSpec | None = None
    status: GPUModelStatus | None = None


class AdvertiseSpec(_StrictModel, frozen=True):
    """How the scheduler learns of the GPUs: as ResourceSlices, as node capacity, or both."""

    dra: TrueByDefault = True
    extended_resource: TrueByDefault = True


class MigShare(_StrictModel, frozen=True):
    """So many instances of a profile on each card."""

    profile: str
    count: OneToEight


class TopologySpec(_StrictModel, frozen=True):
    """Groups consecutive cards into NVLink domains, and with numaAware into NUMA nodes."""

    nvlink_domain_size: Count = 0
    numa_aware: bool = False


class OccupancySpec(_StrictModel, frozen=True):
    """Cards, counted from index 0, that are busy without a pod. The first match applies."""

    node_selector: dict[str, str] = field(default_factory=dict)
    busy_per_node: Count = 0


class GpuFaultSpec(_StrictModel, frozen=True):
    """Cards, counted from index 0, that have failed. The first match applies."""

    node_selector: dict[str, str] = field(default_factory=dict)
    gpus: Count = 0
    effect: Annotated[
        Literal["Evict", "Unschedulable"], Meta(extra_json_schema={"default": "Evict"})
    ] = "Evict"
    xid: Count = 0


class ReadingSpec(_StrictModel, frozen=True):
    """What a device reports. A field left out keeps the value from the layer below."""

    gpu_util: Percent | None = None
    mem_copy_util: Percent | None = None
    fb_used_percent: Percent | None = None
    gr_engine_active_percent: Percent | None = None
    tensor_active_percent: Percent | None = None
    power_watts: Count | None = None
    temperature_c: Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)] | None = None


class PodSelector(_StrictModel, frozen=True):
    """Selects pods by their labels. An empty selector takes all."""

    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: tuple[MatchExpression, ...] = ()


class WorkloadReadingSpec(ReadingSpec, frozen=True):
    """What the devices of matching pods report, over whenAllocated. The first match applies."""

    pod_selector: PodSelector = field(default_factory=PodSelector)


class UtilizationSpec(_StrictModel, frozen=True):
    """What devices report while held and while idle.

    Without it, a held device is fully busy and any other reports zero.
    """

    when_allocated: ReadingSpec = field(default_factory=ReadingSpec)
    when_idle: ReadingSpec = field(default_factory=ReadingSpec)
    workloads: tuple[WorkloadReadingSpec, ...] = ()


class GPUPoolSpec(_StrictModel, frozen=True):
    """Which nodes get GPUs, how many of which model, and what those report.

    With physics, power, energy and temperature follow utilization and Joulie's GPU cap.
    """

    model_ref: Annotated[str, Meta(min_length=1)]
    gpus_per_node: Annotated[int, Meta(ge=1, le=128)]
    node_selector: dict[str, str] = field(default_factory=dict)
    advertise: Annotated[AdvertiseSpec, Meta(extra_json_schema={"default": {}})] = field(
        default_factory=AdvertiseSpec
    )
    sharing_mode: Annotated[Literal["none", "mig"], Meta(extra_json_schema={"default": "none"})] = (
        "none"
    )
    mig_partition: tuple[MigShare, ...] = ()
    topology: TopologySpec = field(default_factory=TopologySpec)
    occupancy: tuple[OccupancySpec, ...] = ()
    faults: tuple[GpuFaultSpec, ...] = ()
    utilization: UtilizationSpec = field(default_factory=UtilizationSpec)
    physics: bool = False


class GPUPoolStatus(Model, frozen=True):
    """How many nodes and devices the simulator has published for the pool."""

    observed_generation: int | None = None
    nodes_matched: int | None = None
    devices_published: int | None = None
    gpus_occupied: int | None = None
    gpus_faulted: int | None = None
    mig_profiles_published: int | None = None
    conditions: Conditions = ()


class GPUPool(Object, frozen=True):
    """Gives GPUs to the matching Nodes that carry the annotation kwok.x-k8s.io/node."""

    spec: GPUPoolSpec | None = None
    status: GPUPoolStatus = field(default_factory=GPUPoolStatus)
