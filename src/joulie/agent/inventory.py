"""Builds NodeHardware's inventory from discovered devices, node labels and the catalogue."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from joulie.api import labels as keys
from joulie.api.catalog import Catalog
from joulie.api.core import Node
from joulie.api.gpus import gpu_count, gpu_product
from joulie.api.hardware import (
    Capabilities,
    CpuCapRange,
    CpuInfo,
    CpuLandmarks,
    GpuCapRange,
    GpuInfo,
    HardwareStatus,
    InventoryResolution,
    PerComponent,
    Quality,
)
from joulie.api.quantities import parse_quantity
from joulie.api.units import WattRange, Watts
from joulie.devices.cpufreq import CpufreqInfo
from joulie.devices.cpus import CpuPackages
from joulie.devices.faults import DeviceError
from joulie.devices.gpus import GpuInventory
from joulie.devices.model import MICRO, GpuDevice, PowerLimit
from joulie.devices.topology import CpuTopology
from joulie.nodecontrol.limits import up_to_full_power

_CPU_VENDORS = {"intel": "GenuineIntel", "amd": "AuthenticAMD"}
_CPU_VENDOR_KEYS = (keys.NFD + "cpu-vendor", keys.NFD + "cpu-model.vendor_id")
_INSTANCE_TYPE = "beta.kubernetes.io/instance-type"
_PCI_LABEL = re.compile(
    re.escape(keys.NFD) + r"pci-(?:(?:0300|0302|0380|1200)_)?(10de|1002)\.present"
)
_GPU_DOMAINS = {"nvidia.com/": "nvidia", "amd.com/": "amd", "gpu.intel.com/": "intel"}

# Gives the limit that a device had before the agent changed it, or `None` if that is not known.
FoundWatts = Callable[[PowerLimit], Watts | None]


@dataclass(frozen=True)
class CpuInventory:
    """All that was discovered about the CPUs. It is empty for a node of a pool."""

    topology: CpuTopology = field(default_factory=CpuTopology)
    clocks: CpufreqInfo | None = None
    cpus: CpuPackages = field(default_factory=CpuPackages)
    unmeasurable: tuple[DeviceError, ...] = ()


def cpu_info(node: Node, catalog: Catalog, found: CpuInventory) -> CpuInfo:
    """Describe the CPUs from what was discovered, and fill the gaps from labels and catalogue."""
    labels, topology, clocks = node.metadata.labels, found.topology, found.clocks
    # An instance type names no CPU, so what the CPU says of itself comes before that.
    name = (
        keys.first_label(labels, (keys.NFD_CPU_MODEL, keys.CPU_MODEL))
        or topology.model
        or keys.first_label(labels, (_INSTANCE_TYPE,))
    )
    entry = catalog.cpu(name) or catalog.cpu(topology.model)
    vendor = topology.vendor or keys.first_label(labels, _CPU_VENDOR_KEYS)
    vendor = vendor or (entry.vendor if entry else "")
    sockets = (
        topology.sockets
        or keys.first_count(labels, (keys.NFD_CPU_SOCKETS, keys.CPU_SOCKETS))
        or len(found.cpus.packages)
    )
    cores = int(parse_quantity(node.status.capacity.get("cpu", 0))) or topology.online_cpus or 0
    warnings = [] if entry else ["cpu model not recognized"]
    warnings += map(str, (*found.cpus.faults, *found.unmeasurable))
    return CpuInfo(
        raw_model=name,
        model=entry.key if entry else "",
        vendor=_CPU_VENDORS.get(vendor.lower(), vendor),
        sockets=sockets,
        total_cores=cores,
        cores_per_socket=cores // sockets if sockets else 0,
        driver_family=clocks.driver if clocks else "",
        cap_range=socket_range(found.cpus, _not_known),
        landmarks=_landmarks(clocks) if clocks else None,
        warnings=(*warnings, *found.cpus.rapl.notes),
    )


def full_range(limit: PowerLimit, found: FoundWatts) -> WattRange | None:
    """The range from a device's least limit to full power, or `None` if its maximum is unknown."""
    return limit.accepted and up_to_full_power(limit.accepted, found(limit), limit.factory_watts)


def socket_range(cpus: CpuPackages, found: FoundWatts) -> CpuCapRange | None:
    """The range to publish for one socket. Where they differ, budgets need the highest."""
    sockets = [
        [each for limit in package.limits if (each := full_range(limit, found))]
        for package in cpus.packages
        if package.tdp
    ]
    if not sockets:
        return None
    least = max(sum(die.least for die in dies) for dies in sockets)
    return CpuCapRange("package", least, max(sum(die.most for die in dies) for dies in sockets))


def card_range(gpus: Sequence[GpuDevice], found: FoundWatts) -> GpuCapRange | None:
    """The range to publish for one GPU: the first card's, up to the highest full power of any."""
    cards = [(gpu.vendor, gpu.limit) for gpu in gpus if gpu.limit and gpu.limit.most]
    if not cards:
        return None
    vendor, first = cards[0]
    ranges = filter(None, (full_range(limit, found) for _, limit in cards))
    most = min(first.most or 0.0, max(each.most for each in ranges))
    # amdgpu takes its default from whatever limit was in force when the driver started.
    default = (first.setting.default or 0) / MICRO if vendor == "nvidia" else 0
    return GpuCapRange(first.least, most, default if 0 < first.least <= default <= most else most)


def with_catalog_range(cpu: CpuInfo, catalog: Catalog) -> CpuInfo:
    """Add the catalogue's range of CPU limits, for HTTP control, where no device states one."""
    entry = catalog.cpu(cpu.model)
    if cpu.cap_range or not entry:
        return cpu
    return replace(cpu, cap_range=CpuCapRange("package", entry.min_watts, entry.max_watts))


def gpu_info(
    node: Node, catalog: Catalog, found: GpuInventory, limits: Mapping[str, int]
) -> GpuInfo:
    """Describe the GPUs from what was discovered, and fill the gaps from labels and catalogue.

    `limits` has the limits that were read back after the discovery, by journal key.
    """
    gpus = found.gpus
    product = gpu_product(node)
    count = len(gpus) + found.lost if gpus else found.lost or gpu_count(node)
    name = (gpus[0].name if gpus else "") or product
    entry = catalog.gpu(name) or catalog.gpu(product)
    vendor = found.vendor or labelled_gpu_vendor(node) or (entry.vendor if entry else "")
    domains = count - sum(gpu.secondary for gpu in gpus)
    warnings = ["gpu model not recognized"] if count and not entry else []
    warnings += [f"GPU {gpu.bus_id} cannot be capped: {gpu.fault}" for gpu in gpus if gpu.fault]
    info = GpuInfo(
        vendor=vendor or "none",
        raw_model=name,
        model=entry.key if entry else "",
        count=count,
        power_domains=domains if domains < count else 0,
        warnings=(*warnings, *map(str, found.faults)),
    )
    return _with_first_limit(info, gpus, limits)


def with_catalog_gpu_range(gpu: GpuInfo, catalog: Catalog) -> GpuInfo:
    """Add the catalogue's range of GPU limits, for HTTP control, where no device states one."""
    entry = catalog.gpu(gpu.model)
    if gpu.cap_range_per_gpu or not (entry and gpu.count):
        return gpu
    accepted = GpuCapRange(entry.min_watts, entry.max_watts, entry.max_watts)
    return replace(gpu, present=True, cap_range_per_gpu=accepted)


def labelled_gpu_vendor(node: Node) -> str:
    """The GPU vendor that the Node's labels or resources name, or nothing.

    Intel's PCI label does not count, because every integrated GPU has it.
    """
    labels = node.metadata.labels
    matches = (_PCI_LABEL.fullmatch(key) for key, value in labels.items() if value == "true")
    if pci_vendors := {match[1] for match in matches if match}:
        return "nvidia" if "10de" in pci_vendors else "amd"
    if labels.get("gpu.intel.com/family") in ("Flex_Series", "Max_Series"):
        return "intel"
    named = [key for key in keys.GPU_PRODUCT_KEYS if labels.get(key)]
    named += [key for key, units in node.status.allocatable.items() if parse_quantity(units)]
    found = (v for key in named for domain, v in _GPU_DOMAINS.items() if key.startswith(domain))
    return next(found, "")


def with_summary(status: HardwareStatus) -> HardwareStatus:
    """Fill in the fields that follow from `cpu` and `gpu`."""
    cpu, gpu = status.cpu, status.gpu
    if cpu.model and (gpu.model or not gpu.count):
        overall = "exact"
    else:
        overall = "heuristic" if cpu.raw_model or gpu.raw_model else "unavailable"
    return replace(
        status,
        capabilities=Capabilities(
            cpu.control_available,
            gpu.control_available,
            cpu.telemetry_available,
            gpu.telemetry_available,
        ),
        inventory_resolution=InventoryResolution(
            PerComponent(cpu.model, gpu.model), PerComponent(_exactness(cpu), _exactness(gpu))
        ),
        quality=Quality(overall, (*cpu.warnings, *gpu.warnings)),
    )


def _exactness(info: CpuInfo | GpuInfo) -> str:
    return "exact" if info.model else "proxy" if info.raw_model else "generic"


def _landmarks(clocks: CpufreqInfo) -> CpuLandmarks:
    in_khz = (clocks.lowest, clocks.nominal, clocks.highest)
    return CpuLandmarks(*(khz / 1000 if khz else None for khz in in_khz))


def _not_known(_limit: PowerLimit) -> None:
    """Without a journal, the limit in force may be a cap that a control endpoint has set."""


def _with_first_limit(
    info: GpuInfo, gpus: tuple[GpuDevice, ...], limits: Mapping[str, int]
) -> GpuInfo:
    limit = next((gpu.limit for gpu in gpus if gpu.limit and gpu.limit.most), None)
    if limit is None:
        return info
    current = limits.get(limit.setting.key, limit.setting.value)
    return replace(
        info,
        present=True,
        cap_range_per_gpu=card_range(gpus, _not_known),
        current_cap_watts=current / MICRO if current else None,
        enforced_cap_watts=min((g.enforced_watts for g in gpus if g.enforced_watts), default=None),
    )
