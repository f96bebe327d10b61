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
    """The profile's name, like 3g.40gb."""
    memory: Quantity
    """The memory of one instance, like 40Gi."""
    slices: OneToEight
    """The compute slices of one instance."""


class MigBudget(_StrictModel, frozen=True):
    """What the MIG instances of one card share."""

    memory: Quantity | None = None
    """The memory that they share. Without it, they share the model's memory."""
    slices: OneToEight = 7
    """The compute slices that they share."""


class GPUModelSpec(_StrictModel, frozen=True):
    """The product that a simulated GPU claims to be."""

    product_name: Annotated[str, Meta(min_length=1, max_length=63)]
    """The product's name, as labels and metrics show it."""
    memory: Quantity
    """The memory of one card, like 80Gi."""
    compute_capability: Annotated[str, Meta(pattern=r"^[0-9]+\.[0-9]+$", max_length=16)]
    """The CUDA compute capability, like 9.0."""
    vendor: Annotated[Literal["nvidia"], Meta(extra_json_schema={"default": "nvidia"})] = "nvidia"
    """The card's vendor."""
    mig_profiles: tuple[MigProfile, ...] = ()
    """The sizes of MIG instance. They replace the builtin ones of A100 and H100 products."""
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
    """Publish ResourceSlices of the driver gpu.ghostgpu.dev."""
    extended_resource: TrueByDefault = True
    """Publish the resource nvidia.com/gpu, or under MIG one resource for each profile."""


class MigShare(_StrictModel, frozen=True):
    """So many instances of a profile on each card."""

    profile: str
    """The name of a MIG profile."""
    count: OneToEight
    """The number of its instances on each card."""


class TopologySpec(_StrictModel, frozen=True):
    """How consecutive cards are grouped."""

    nvlink_domain_size: Count = 0
    """The number of cards in an NVLink domain, which gives the attribute nvlinkDomain."""
    numa_aware: bool = False
    """Also give each card the attribute numaNode."""


class OccupancySpec(_StrictModel, frozen=True):
    """Cards, counted from index 0, that are busy without a pod. The first match applies."""

    node_selector: dict[str, str] = field(default_factory=dict)
    """The labels of the nodes that this entry is for."""
    busy_per_node: Count = 0
    """The number of busy cards on each of them."""


class GpuFaultSpec(_StrictModel, frozen=True):
    """Cards, counted from index 0, that have failed. The first match applies."""

    node_selector: dict[str, str] = field(default_factory=dict)
    """The labels of the nodes that this entry is for."""
    gpus: Count = 0
    """The number of failed cards on each of them. A fault wins over occupancy."""
    effect: Annotated[
        Literal["Evict", "Unschedulable"], Meta(extra_json_schema={"default": "Evict"})
    ] = "Evict"
    """Whether the pods on a failed card are evicted, or only new ones are kept off."""
    xid: Count = 0
    """The XID error that a failed card reports."""


class ReadingSpec(_StrictModel, frozen=True):
    """What a device reports. A field left out keeps the value from the layer below."""

    gpu_util: Percent | None = None
    """The percentage for DCGM_FI_DEV_GPU_UTIL."""
    mem_copy_util: Percent | None = None
    """The percentage for DCGM_FI_DEV_MEM_COPY_UTIL."""
    fb_used_percent: Percent | None = None
    """The share of the memory for DCGM_FI_DEV_FB_USED."""
    gr_engine_active_percent: Percent | None = None
    """The percentage for DCGM_FI_PROF_GR_ENGINE_ACTIVE."""
    tensor_active_percent: Percent | None = None
    """The percentage for DCGM_FI_PROF_PIPE_TENSOR_ACTIVE."""
    power_watts: Count | None = None
    """The watts for DCGM_FI_DEV_POWER_USAGE."""
    temperature_c: Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)] | None = None
    """The degrees for DCGM_FI_DEV_GPU_TEMP."""


class PodSelector(_StrictModel, frozen=True):
    """Selects pods by their labels. An empty selector takes all."""

    match_labels: dict[str, str] = field(default_factory=dict)
    """Labels that must all be present, with these values."""
    match_expressions: tuple[MatchExpression, ...] = ()
    """Tests of labels that must all pass."""


class WorkloadReadingSpec(ReadingSpec, frozen=True):
    """What the devices of matching pods report, over whenAllocated. The first match applies."""

    pod_selector: PodSelector = field(default_factory=PodSelector)


class UtilizationSpec(_StrictModel, frozen=True):
    """What devices report while held and while idle.

    Without it, a held device is fully busy and any other reports zero.
    """

    when_allocated: ReadingSpec = field(default_factory=ReadingSpec)
    """What a device reports while it is held."""
    when_idle: ReadingSpec = field(default_factory=ReadingSpec)
    """What a device reports while it is idle."""
    workloads: tuple[WorkloadReadingSpec, ...] = ()


class GPUPoolSpec(_StrictModel, frozen=True):
    """Which nodes get GPUs, how many of which model, and what those report."""

    model_ref: Annotated[str, Meta(min_length=1)]
    """The name of a GPUModel."""
    gpus_per_node: Annotated[int, Meta(ge=1, le=128)]
    """The number of cards on each node."""
    node_selector: dict[str, str] = field(default_factory=dict)
    """The labels of the fake nodes that get GPUs. A node goes to the oldest pool that
    matches it.
    """
    advertise: Annotated[AdvertiseSpec, Meta(extra_json_schema={"default": {}})] = field(
        default_factory=AdvertiseSpec
    )
    sharing_mode: Annotated[Literal["none", "mig"], Meta(extra_json_schema={"default": "none"})] = (
        "none"
    )
    """Whether the cards are whole, or are partitioned by MIG."""
    mig_partition: tuple[MigShare, ...] = ()
    """A fixed partition of each card. Without it, every profile is offered as often as it fits."""
    topology: TopologySpec = field(default_factory=TopologySpec)
    occupancy: tuple[OccupancySpec, ...] = ()
    faults: tuple[GpuFaultSpec, ...] = ()
    utilization: UtilizationSpec = field(default_factory=UtilizationSpec)
    physics: bool = False
    """Let power, energy and temperature follow the utilization and Joulie's GPU cap, in place of
    any declared readings.
    """


class GPUPoolStatus(Model, frozen=True):
    """How many nodes and devices the simulator has published for the pool."""

    observed_generation: int | None = None
    """The generation of the spec that this status answers."""
    nodes_matched: int | None = None
    """The number of nodes that belong to the pool."""
    devices_published: int | None = None
    """The number of devices that are published."""
    gpus_occupied: int | None = None
    """The number of cards that are busy without a pod."""
    gpus_faulted: int | None = None
    """The number of cards that have failed."""
    mig_profiles_published: int | None = None
    """The number of MIG profiles that are published."""
    conditions: Conditions = ()
    """Ready says whether the pool is published, with the cause and the remedy if it is not."""


class GPUPool(Object, frozen=True):
    """Gives GPUs to the matching Nodes that carry the annotation kwok.x-k8s.io/node."""

    spec: GPUPoolSpec | None = None
    status: GPUPoolStatus = field(default_factory=GPUPoolStatus)
