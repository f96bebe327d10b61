"""What the control plane knows about a node's hardware: its agent first, then labels, catalogue."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from joulie.api import labels as keys
from joulie.api.catalog import Catalog, CpuEntry, GpuEntry, normalise_model
from joulie.api.core import Node
from joulie.api.estimates import CpuClues, GpuClues, estimate_cpu
from joulie.api.gpus import card_share, gpu_count, gpu_product
from joulie.api.hardware import CpuCapRange, CpuInfo, GpuCapRange, GpuInfo, HardwareStatus
from joulie.api.quantities import parse_quantity
from joulie.api.units import WattRange, Watts, clamp

WATTS_PER_UNKNOWN_CORE = 5.0

_TIMES_RATED = 2
# Assumed, and generous: they are used only where the rating is unknown.
_LARGEST_SOCKET: Watts = 500.0
_LARGEST_GPU: Watts = 1500.0
_LARGEST_NODE: Watts = 25_000.0
_REST_OF_HOST: Watts = 500.0


@dataclass(frozen=True, slots=True)
class NodeFacts:
    """A node's CPUs and GPUs, and the caps that they accept.

    It is equal for nodes that are built alike, so it serves as a cache key.
    """

    reported: bool  # an agent has published NodeHardware
    cpu_model: str
    sockets: int = 1
    cores: float = 0.0
    socket_range: WattRange | None = None
    cpu_cap_per_socket: bool = False  # else a cap in watts is for all sockets together
    gpu_model: str = ""
    gpu_product: str = ""
    gpu_count: int = 0
    gpu_domains: int = 0  # GPUs that hold a limit of their own
    gpu_range: WattRange | None = None
    gpu_range_reported: bool = False  # by its agent, and not only by the catalogue
    gpu_controllable: bool = False  # or it would be, if its agent did not only observe
    observed_only: bool = False
    outside_pilot: bool = False  # ENFORCE_NODE_SELECTOR leaves it out, so it is only measured
    gpu_holders_known: bool = False  # its agent can limit each card by the pods that hold it
    gpu_range_yields: bool = False  # to one that GPU_MODEL_CAPS_JSON declares
    gpu_former_model: str = ""  # a key that settings may still name it by
    # The node's own name for a part, where its model may be other hardware's too.
    cpu_kind: str = ""
    gpu_kind: str = ""
    # What it reports of a part for which the catalogue lacks figures.
    cpu_clues: CpuClues | None = None
    gpu_clues: GpuClues | None = None

    @property
    def family(self) -> str:
        """The name of the node's hardware family: its GPU model, or without GPUs its CPU model."""
        if self.gpu_count:
            return f"gpu:{self.gpu_kind or self.gpu_model or 'unknown-gpu'}"
        return f"cpu:{self.cpu_kind or self.cpu_model or 'unknown-cpu'}"

    @property
    def cpu_tdp(self) -> Watts:
        """The rated watts of all CPUs, estimated by cores if unknown; 0 without an agent."""
        if not self.reported:
            return 0.0
        if self.socket_range:
            return self.socket_range.most * self.sockets
        return WATTS_PER_UNKNOWN_CORE * self.cores

    @property
    def gpu_tdp(self) -> Watts:
        """The rated watts of all GPUs; 0 if they are unknown or no agent has reported."""
        return self.gpu_range.most * self.gpu_domains if self.reported and self.gpu_range else 0.0


def describe(
    node: Node,
    hardware: HardwareStatus | None,
    catalog: Catalog,
    product_keys: Iterable[str] = keys.GPU_PRODUCT_KEYS,
) -> NodeFacts:
    """Gather a node's facts from its agent's report, filling gaps from labels and catalogue."""
    labels = node.metadata.labels
    cpu, gpu = (hardware.cpu, hardware.gpu) if hardware else (CpuInfo(), GpuInfo())

    cpu_name = cpu.raw_model or keys.first_label(labels, (keys.CPU_MODEL, keys.NFD_CPU_MODEL))
    cpu_entry = catalog.cpu(cpu.model) or catalog.cpu(cpu_name)
    cpu_caps = cpu.cap_range or CpuCapRange()
    reported_cpu_range = _range(cpu_caps.min_watts_per_socket, cpu_caps.max_watts_per_socket)
    labelled_sockets = keys.first_count(labels, (keys.CPU_SOCKETS, keys.NFD_CPU_SOCKETS))

    product = gpu_product(node, product_keys)
    gpu_entry = catalog.gpu(gpu.model) or catalog.gpu(gpu.raw_model or product)
    gpu_caps = gpu.cap_range_per_gpu or GpuCapRange()
    gpus = gpu.count if gpu.count > 0 else gpu_count(node)

    cores = max(0.0, cpu.total_cores or parse_quantity(node.status.capacity.get("cpu", 0)))
    cpu_clues = gpu_clues = None
    if not (cpu_entry and cpu_entry.efficiency):
        cpu_clues = CpuClues.of(
            labels, cpu_name or cpu.model, cores, cpu.sockets or labelled_sockets
        )
        cpu_clues = _with_report(cpu_clues, cpu)
    if gpus and not (gpu_entry and gpu_entry.efficiency):
        name, vendor = gpu.raw_model or product or gpu.model, _gpu_vendor(node, gpu)
        gpu_clues = GpuClues.of(labels, name, vendor, gpu_caps.max_watts or 0.0)
    rated = cpu_entry if cpu_entry and not cpu_entry.tdp_assumed else None
    gpu_kind = _gpu_kind(catalog, gpu_entry, gpu.raw_model, product)
    firm = gpu_caps.max_watts or (gpu_entry and not gpu_kind and _is_firm(catalog, gpu_entry))

    return NodeFacts(
        reported=hardware is not None,
        cpu_model=cpu_entry.key if cpu_entry else cpu.model or cpu_name,
        sockets=max(1, cpu.sockets or labelled_sockets),
        cores=cores,
        socket_range=reported_cpu_range
        or (_range(rated.min_watts, rated.max_watts) if rated else None),
        cpu_cap_per_socket=(
            cpu.cap_scope == "package" if cpu.cap_scope else reported_cpu_range is not None
        ),
        gpu_model=gpu_entry.key if gpu_entry else gpu.model or gpu.raw_model or product,
        gpu_product=product or gpu.raw_model,
        gpu_count=gpus,
        gpu_domains=gpu.power_domains if gpu.power_domains > 0 else gpus,
        gpu_range=_range(gpu_caps.min_watts, gpu_caps.max_watts)
        or (_range(gpu_entry.min_watts, gpu_entry.max_watts) if gpu_entry else None),
        gpu_range_reported=bool(gpu_caps.max_watts),
        gpu_controllable=bool(gpu.control_available or gpu.could_control),
        observed_only=gpu.could_control is not None,
        gpu_holders_known=gpu.holders_known and gpus > 0,
        gpu_range_yields=not firm,
        gpu_former_model=gpu_entry.former_key if gpu_entry else "",
        cpu_kind=_cpu_kind(catalog, cpu_entry, cpu_name, cpu_clues),
        gpu_kind=gpu_kind,
        cpu_clues=cpu_clues,
        gpu_clues=gpu_clues,
    )


def max_plausible_watts(facts: NodeFacts, *, whole_host: bool) -> Watts:
    """The highest power reading to accept for a node. Exporters do report megawatts."""
    if not facts.reported:
        return _LARGEST_NODE
    cpus = facts.cpu_tdp
    if facts.socket_range is None:
        cpus = max(cpus, _LARGEST_SOCKET * facts.sockets)
    gpus = facts.gpu_tdp or _LARGEST_GPU * facts.gpu_domains
    return _TIMES_RATED * (cpus + gpus) + _REST_OF_HOST * whole_host


def _with_report(clues: CpuClues, cpu: CpuInfo) -> CpuClues:
    return replace(
        clues,
        vendor=cpu.vendor or clues.vendor,
        tdp=(cpu.cap_range and cpu.cap_range.max_watts_per_socket) or 0.0,
        boost_ghz=((cpu.landmarks and cpu.landmarks.max_boost_mhz) or 0.0) / 1000,
    )


def _gpu_vendor(node: Node, gpu: GpuInfo) -> str:
    """Text that names the GPUs' vendor: the agent's word, or the resources that they offer."""
    offered = node.status.allocatable
    return gpu.vendor or " ".join(name for name in offered if card_share(node, name))


def _cpu_kind(catalog: Catalog, entry: CpuEntry | None, name: str, clues: CpuClues | None) -> str:
    if entry:
        return "" if catalog.cpu(name) is entry else name
    if clues is None or clues.name:
        return ""
    # An Arm CPU has no name in /proc/cpuinfo, and NFD gives none for any CPU.
    estimate = estimate_cpu(catalog.builtin, clues)
    return estimate.model.generation if estimate.generation_known else ""


def _gpu_kind(catalog: Catalog, entry: GpuEntry | None, *names: str) -> str:
    """Pods select products, so those that merely share a model's number stay apart."""
    if not entry or any(catalog.gpus.get(normalise_model(name)) is entry for name in names):
        return ""
    return next(filter(None, names), "")


def _is_firm(catalog: Catalog, entry: GpuEntry) -> bool:
    builtin = catalog.builtin.gpus.get(entry.key)
    return not builtin or builtin.entry != entry or entry.key in catalog.builtin.firm_gpu_ranges


def _range(least: Watts | None, most: Watts | None) -> WattRange | None:
    if most is None or most <= 0:
        return None
    return WattRange(clamp(least or 0.0, 0.0, most), most)
