"""What a node's labels and a pod's resources say about physical GPUs."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from joulie.api import labels as keys
from joulie.api.core import Node
from joulie.api.quantities import parse_quantity

_WHOLE = re.compile(r"[^/]+/gpu|gpu\.intel\.com/(i915|xe)")
_MIG = re.compile(r"nvidia\.com/mig-(?:([0-9]{1,3})[cg](?![a-z]))?.*")
_AMD_PARTITION = re.compile(r"amd\.com/([sdtqc]px)_nps[0-9]+")
_PARTITIONS_PER_GPU = {"spx": 1, "dpx": 2, "tpx": 3, "qpx": 4, "cpx": 8}
_MIG_SLICES = 7


@lru_cache(maxsize=1024)
def gpu_share(resource: str) -> float:
    """The part of a physical GPU in one unit of a resource; 0 if it is no GPU."""
    resource = resource.lower().removesuffix(".shared")
    if _WHOLE.fullmatch(resource):
        return 1.0
    if match := _MIG.fullmatch(resource):
        return min(1.0, max(1, int(match[1] or 1)) / _MIG_SLICES)
    if match := _AMD_PARTITION.fullmatch(resource):
        return 1 / _PARTITIONS_PER_GPU[match[1]]
    return 0.0


def gpu_product(
    labels: Mapping[str, str], product_keys: Iterable[str] = keys.GPU_PRODUCT_KEYS
) -> str:
    """The card's name, without the suffixes that GPU feature discovery adds for sharing."""
    product = keys.first_label(labels, product_keys).removesuffix("-SHARED")
    return product.rsplit("-MIG-", 1)[0]


def gpu_count(node: Node) -> int:
    """The number of GPUs by the Node's labels or resources. An agent's own count is better."""
    labels = node.metadata.labels
    counts_mig_devices = labels.get("nvidia.com/mig.strategy") == "single" and (
        "-MIG-" in labels.get("nvidia.com/gpu.product", "")
    )
    count_keys = [keys.GPU_COUNT, "nvidia.com/gpu.count", "gpu.intel.com/device.count"]
    if counts_mig_devices:
        count_keys.remove("nvidia.com/gpu.count")
    allocatable = node.status.allocatable.items()
    return keys.first_count(labels, count_keys) or int(
        sum(parse_quantity(units) for name, units in allocatable if gpu_share(name))
    )
