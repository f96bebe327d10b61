"""The scenario file, version 1. Keys typed `Any` matter only to a run in wall time."""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, field

from joulie.config.services import Duration
from joulie.sim.world.inputs.budgets import NamedBudget
from joulie.sim.world.inputs.demand_responses import NamedResponse
from joulie.sim.world.inputs.documents import Scalar, Strict
from joulie.sim.world.inputs.pods import Sensitivity, Tolerations, UsageProfile, WorkClass
from joulie.sim.world.inputs.pools import InventoryPool
from joulie.sim.world.inputs.trace import MAX_JOBS
from joulie.sim.world.inputs.weather import WeatherSpec
from joulie.sim.world.profiles.values import Name
from joulie.sim.world.workloads.generator import GeneratorSettings
from joulie.sim.world.workloads.service_generator import ServiceMix

MAX_SEEDS = 100

_Count: TypeAlias = Annotated[int, Meta(ge=1, le=MAX_JOBS)]


class ClusterSection(Strict, frozen=True):
    """The `cluster` key: the fleet, as pools, an inventory file or a cluster spec."""

    nodes: tuple[InventoryPool, ...] | None = None
    """The fleet as a list of pools. Give one of `nodes`, `inventory` and `spec`."""
    inventory: str = ""
    """The path of a fleet file, in any format that `--nodes` takes."""
    spec: str = ""
    """The path of a cluster spec. `joulie scenario` emulates its machines."""
    timing: Literal["dev", "production"] | None = None
    """For `joulie scenario`: a controller pass every 5 s (`dev`, the default) or every minute."""


class JobRequests(Strict, frozen=True):
    """The CPU and the memory that each pod of a group requests, as quantities."""

    cpu: str | float
    """The cores, as a Kubernetes quantity."""
    memory: str | float = 0.0
    """The memory, as a Kubernetes quantity."""


class GpuRequest(Strict, frozen=True):
    """The GPUs that each pod of a group requests."""

    count: Annotated[int, Meta(ge=0)]
    """The number of GPUs."""
    resource: str = ""
    """The extended resource, such as `amd.com/gpu`, which also picks the vendor."""


class JobGroup(Strict, frozen=True):
    """One entry of `workload.jobs`: equal jobs that arrive at a fixed interval."""

    name: Name
    """The name of the group, from which its jobs take theirs."""
    requests: JobRequests
    runtime: Duration
    """How long a job runs without limits on the fleet's mean core or GPU."""
    intent_class: str = field(default="", name="class")
    """`performance`, or by default `standard`."""
    count: _Count = 1
    """The number of jobs."""
    every: Duration = "0"
    """The time from one job's arrival to the next."""
    pods: _Count = 1
    """The number of pods in each job."""
    gang: bool = False
    """Whether a job's pods start together and advance at the pace of the slowest."""
    start_within: Duration = "0"
    """For replay: how long deferral may hold a job."""
    suspendable: bool = False
    """For replay: whether a DemandResponse may suspend a job."""
    gpus: GpuRequest | None = None
    work_class: WorkClass = WorkClass()
    profile: UsageProfile = UsageProfile()
    sensitivity: Sensitivity = Sensitivity()
    affinity: dict[str, Any] | None = None
    """A pod's affinity, of which replay uses the required node affinity."""
    node_selector: dict[str, Scalar] | None = None
    """The labels that a node must have."""
    tolerations: Tolerations | None = None
    """A pod's tolerations."""


class GenerateSection(Strict, frozen=True):
    """The `workload.generate` key, which names a generator of jobs, one of services, or both."""

    synthetic: GeneratorSettings | None = None
    """Generates batch jobs."""
    services: ServiceMix | None = None
    """Generates services, alone or beside the jobs."""
    workloadgen: dict[str, Any] | None = None
    """This key is refused. Give the output of that generator as a trace."""


class PlacementSection(Strict, frozen=True):
    """The `workload.placement` key: a node selector and tolerations for every pod."""

    node_selector: dict[str, Scalar] | None = None
    """For `joulie scenario`: the labels that every pod selects."""
    tolerations: Tolerations | None = None
    """For `joulie scenario`: the tolerations that every pod gets."""


class WorkloadSection(Strict, frozen=True):
    """The `workload` key: where the jobs and the services come from, and how they are run."""

    jobs: tuple[JobGroup, ...] | None = None
    """Groups of equal jobs. Give at most one of `jobs`, `generate` and `trace`."""
    generate: GenerateSection | None = None
    trace: str = ""
    """The path of a trace, in any format that `--trace` takes."""
    services: tuple[Any, ...] | str = ""
    """A list of services, or the path of a file of them, alone or beside the jobs."""
    base_speed_per_core: Annotated[float, Meta(ge=1e-6, le=1e9)] = 1.0
    """The work units of a JSONL trace that one core or GPU does in a second."""
    placement: PlacementSection = PlacementSection()
    namespace: Any = None
    """For `joulie scenario`: as `SIM_WORKLOAD_NAMESPACE`."""
    owner: Any = None
    """For `joulie scenario`: as `SIM_WORKLOAD_OWNER`."""
    intent: Any = None
    """For `joulie scenario`: as `SIM_WORKLOAD_INTENT`."""
    completion: Any = None
    """For `joulie scenario`: as `SIM_WORKLOAD_COMPLETION`."""
    job_ttl: Any = field(default=None, name="jobTTL")
    """For `joulie scenario`: as `SIM_WORKLOAD_JOB_TTL`."""
    stall_report: Any = None
    """For `joulie scenario`: as `SIM_WORKLOAD_STALL_REPORT`."""


class JoulieSection(Strict, frozen=True):
    """The `joulie` key: whether Joulie runs, and with which variables."""

    variables: dict[str, Scalar] | None = field(default=None, name="set")
    """Variables by name, as for `--set`. A chart path that ends in `.env.NAME` counts too. `joulie
    scenario` refuses those that wire the sandbox, such as `NODE_POWER_*`.
    """
    enabled: bool | None = None
    """For `joulie scenario`: `false` leaves only the stock scheduler and the simulator."""
    input_preset: Literal["otel", "kepler", "kepler-legacy"] | None = None
    """`joulie scenario` accepts only `otel`, because the sandbox runs no Kepler."""
    values: Any = None
    """`joulie scenario` refuses this key, because the sandbox installs no chart."""


class ScenarioFile(Strict, frozen=True):
    """A scenario file, which names a fleet and its work. Its paths are relative to the file."""

    schema_version: Literal[1]
    """The version of this format."""
    name: Name
    """The scenario's name, which is a DNS label."""
    cluster: ClusterSection
    duration: Duration
    """How long jobs arrive and services run. The scenario's own jobs that are due later are
    skipped, but those of `--trace` are not. `joulie scenario` allows up to 6h, and counts energy
    for at least this long.
    """
    workload: WorkloadSection
    description: str = ""
    """What the scenario is about."""
    seed: Annotated[int, Meta(ge=0, le=2**62)] = 1
    """The first seed. `joulie scenario` runs only this one."""
    seeds: Annotated[int, Meta(ge=1, le=MAX_SEEDS)] = 5
    """The number of seeds that replay runs."""
    facility: WeatherSpec = WeatherSpec()
    joulie: JoulieSection = JoulieSection()
    budgets: tuple[NamedBudget, ...] = ()
    """For replay: the specs of PowerBudgets, each with a `name`."""
    demand_responses: tuple[NamedResponse, ...] = ()
    """For replay: the specs of up to 32 DemandResponses, each with a `name`. Their `start` and
    `end` are both dates, or both durations from time 0. If no date falls within the run, all are
    moved by whole days so that the first follows the warm-up.
    """
    drain: Any = None
    abort_on_run_stalled: Any = None
    isolation: Any = None
    simulator: Any = None
    variants: Any = None
    capture: Any = None
    compare: Any = None
    assertions: Any = None

    def wall_time_keys(self) -> list[str]:
        """Return the keys that the file sets but that only a run in wall time uses."""
        workload = self.workload
        values = {
            "cluster.timing": self.cluster.timing,
            "drain": self.drain,
            "abortOnRunStalled": self.abort_on_run_stalled,
            "isolation": self.isolation,
            "workload.namespace": workload.namespace,
            "workload.owner": workload.owner,
            "workload.intent": workload.intent,
            "workload.completion": workload.completion,
            "workload.jobTTL": workload.job_ttl,
            "workload.stallReport": workload.stall_report,
            "workload.placement.nodeSelector": workload.placement.node_selector,
            "workload.placement.tolerations": workload.placement.tolerations,
            "joulie.enabled": self.joulie.enabled,
            "joulie.inputPreset": self.joulie.input_preset,
            "joulie.values": self.joulie.values,
            "simulator": self.simulator,
            "variants": self.variants,
            "capture": self.capture,
            "compare": self.compare,
            "assertions": self.assertions,
        }
        return [key for key, value in values.items() if value is not None]
