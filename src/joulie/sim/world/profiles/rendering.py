"""Renders a cluster spec's nodes as Kubernetes Nodes, labelled as the discovery tools would."""

from typing import Any

import msgspec

from joulie.api import labels as keys
from joulie.sim.world.profiles.cluster import ClusterSpec, SpecNode
from joulie.sim.world.profiles.gpu_schema import GpuPci, Gpus
from joulie.sim.world.profiles.machines import allocatable_bytes, allocatable_cores
from joulie.sim.world.profiles.schema import HardwareSchema, PciDevice, TaintSpec
from joulie.sim.world.profiles.values import hex_digits

CLUSTER_LABEL = "sim.joulie.io/cluster"
POOL_LABEL = "sim.joulie.io/pool"
PROFILE_ANNOTATION = "sim.joulie.io/profile"
NVIDIA_DRIVER_VERSION = "590.48.01"

_PODS_PER_NODE = "110"
_LABELLED_PCI_CLASSES = ("03", "0b40", "12")
_NFD_VENDORS = {"GenuineIntel": "Intel", "AuthenticAMD": "AMD", "ARM": "ARM"}


def render_node(cluster: ClusterSpec, node: SpecNode) -> dict[str, Any]:
    """Return the Node manifest of one of the spec's nodes."""
    hardware, pool = node.hardware, node.pool
    annotations = pool.annotations | {PROFILE_ANNOTATION: pool.profile}
    taints = [*hardware.node.taints, *pool.taints]
    if cluster.kwok:
        annotations[keys.FAKE_NODE] = "fake"
        taints.append(TaintSpec(keys.FAKE_NODE, "NoSchedule", "fake"))
    capacity = {
        "cpu": str(hardware.node.capacity.cpu or hardware.cpu.logical_cpus),
        "memory": f"{hardware.node.capacity.memory_ki}Ki",
        "pods": _PODS_PER_NODE,
        **(_gpu_resources(hardware.gpus) if hardware.gpus else {}),
        **{name: str(amount) for name, amount in hardware.node.extended_resources.items()},
    }
    millicores = round(allocatable_cores(hardware) * 1000)
    allocatable = capacity | {
        "cpu": f"{millicores}m" if millicores % 1000 else str(millicores // 1000),
        "memory": f"{int(allocatable_bytes(hardware) // 1024)}Ki",
    }
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": node.name,
            "labels": {"kubernetes.io/hostname": node.name} | pool_labels(cluster, node),
            "annotations": annotations,
        },
        "spec": {"taints": msgspec.to_builtins(taints)},
        "status": {"capacity": capacity, "allocatable": allocatable},
    }


def pool_labels(cluster: ClusterSpec, node: SpecNode) -> dict[str, str]:
    """Return the labels that a node shares with its pool, which are all but its host name."""
    pool = node.pool
    place = {keys.RACK: pool.rack, keys.COOLING_ZONE: pool.cooling_zone}
    return {
        **_hardware_labels(node.hardware),
        **pool.labels,
        **{key: value for key, value in place.items() if value},
        CLUSTER_LABEL: cluster.name,
        POOL_LABEL: pool.name,
    }


def _hardware_labels(hardware: HardwareSchema) -> dict[str, str]:
    cpu, gpus = hardware.cpu, hardware.gpus
    labels = {
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "arm64" if cpu.arm else "amd64",
        f"{keys.NFD}cpu-model.vendor_id": _NFD_VENDORS.get(cpu.vendor_id, "VendorUnknown"),
        f"{keys.NFD}cpu-model.family": str(cpu.family),
        f"{keys.NFD}cpu-model.id": str(cpu.arm.part << 4 if cpu.arm else cpu.model),
    }
    devices: list[PciDevice | GpuPci] = [*hardware.pci, *([gpus.pci] if gpus else [])]
    for device in devices:
        if (kind := hex_digits(device.device_class, 6)[:4]).startswith(_LABELLED_PCI_CLASSES):
            labels[f"{keys.NFD}pci-{kind}_{hex_digits(device.vendor, 4)}.present"] = "true"
    if gpus and gpus.labeller == "gfd":
        labels |= {f"nvidia.com/{key}": str(value) for key, value in _gfd_labels(gpus).items()}
    for group in hardware.node.labels.values():
        labels |= group.values
    if hardware.node.nfd == "absent":
        return {key: value for key, value in labels.items() if not key.startswith(keys.NFD)}
    return labels


def _gfd_labels(gpus: Gpus) -> dict[str, object]:
    major, minor, revision = NVIDIA_DRIVER_VERSION.split(".")
    product = gpus.product.replace(" ", "-")
    compute_major, compute_minor = gpus.compute_capability.split(".")
    labels: dict[str, object] = {
        "gpu.product": product,
        "gpu.count": gpus.count,
        "gpu.replicas": 1,
        "gpu.present": "true",
        "gpu.mode": "compute",
        "gpu.family": gpus.architecture,
        "gpu.memory": gpus.memory_mib,
        "gpu.compute.major": compute_major,
        "gpu.compute.minor": compute_minor,
        "gpu.sharing-strategy": "none",
        "mig.capable": str(gpus.mig_capable).lower(),
        "mig.strategy": "none",
        "cuda.driver-version.full": NVIDIA_DRIVER_VERSION,
        "cuda.driver-version.major": major,
        "cuda.driver-version.minor": minor,
        "cuda.driver-version.revision": revision,
        "cuda.driver.major": major,
        "cuda.driver.minor": minor,
        "cuda.driver.rev": revision,
    }
    match gpus.exposure:
        case "mig-single":
            labels["gpu.product"] = f"{product}-MIG-{gpus.mig_profile}"
            labels |= {"gpu.count": _units(gpus), "mig.strategy": "single"}
        case "mig-mixed":
            labels |= {f"mig-{gpus.mig_profile}.count": _units(gpus), "mig.strategy": "mixed"}
        case "timeslice-rename" | "timeslice-norename":
            labels["gpu.replicas"] = gpus.timeslice_replicas
            labels["gpu.sharing-strategy"] = "time-slicing"
            if gpus.exposure == "timeslice-norename":
                labels["gpu.product"] = f"{product}-SHARED"
        case "dra":
            del labels["gpu.replicas"]
    return labels


def _units(gpus: Gpus) -> int:
    shares = {"mig": gpus.mig_devices_per_gpu, "timeslice": gpus.timeslice_replicas}
    return gpus.count * (shares.get(gpus.exposure.partition("-")[0]) or 1)


def _gpu_resources(gpus: Gpus) -> dict[str, str]:
    if gpus.exposure == "dra":
        return {}
    whole = (
        f"gpu.intel.com/{gpus.intel.driver}" if gpus.vendor == "intel" else f"{gpus.vendor}.com/gpu"
    )
    renamed = {
        "mig-mixed": f"nvidia.com/mig-{gpus.mig_profile}",
        "timeslice-rename": "nvidia.com/gpu.shared",
    }
    return {renamed.get(gpus.exposure, whole): str(_units(gpus))}
