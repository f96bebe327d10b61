"""A node's cards as ResourceSlices, in the form that the API server at hand accepts."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import msgspec

from joulie.api import gpu_pools
from joulie.api.core import Model, Object
from joulie.sim.simulator.gpus.assignment import NodeGpus
from joulie.sim.simulator.gpus.layout import DEVICES_PER_SLICE, CardPartition, PartitionSize

DRIVER = "gpu.ghostgpu.dev"
POOL_LABEL = "ghostgpu.dev/pool"

_COUNTER_SETS_PER_SLICE = 8
_LONGEST_PREFIX = 240

T = TypeVar("T")


@dataclass(frozen=True)
class SliceFeatures:
    """What the API server keeps of a slice.

    Up to Kubernetes 1.34 counters stand `beside` the devices that use them; later ones need them
    `apart`. With its feature gate off, the server drops counters or taints without a word.
    """

    counters: Literal["beside", "apart", "dropped"]
    taints: bool


class DeviceTaint(Model, frozen=True):
    """A taint on a device, which keeps claims off it or evicts its pod."""

    key: str
    effect: str
    value: str = ""


class SliceDevice(Model, frozen=True):
    """One device of a ResourceSlice: a card or a MIG instance."""

    name: str
    attributes: dict[str, Any] | None = None
    capacity: dict[str, Any] | None = None
    consumes_counters: list[Any] | None = None
    taints: list[DeviceTaint] | None = None


class SliceSpec(Model, frozen=True):
    """The spec of a ResourceSlice."""

    driver: str
    pool: dict[str, Any]
    node_name: str = ""
    devices: list[SliceDevice] | None = None
    shared_counters: list[Any] | None = None


class WrittenSlice(Object, frozen=True):
    """A ResourceSlice, with the fields that the simulator writes."""

    spec: SliceSpec | None = None


@dataclass(frozen=True, slots=True)
class SliceFingerprint:
    """Enough of a slice to tell whether it needs a write."""

    pool: str
    node: str
    digest: bytes


def fingerprint(pool: str, spec: SliceSpec) -> SliceFingerprint:
    """Return the fingerprint of one of a pool's slices."""
    digest = hashlib.sha256(msgspec.json.encode(spec, order="sorted")).digest()
    return SliceFingerprint(pool, spec.node_name, digest)


def name_prefix(node_gpus: NodeGpus, *, usual_is_taken: bool) -> str:
    """Return what the names of a node's slices begin with: `<pool>-<node>`, or that with a hash.

    The hash is for a name that is too long or taken, as `a` on `b-c` takes that of `a-b` on `c`.
    """
    usual = f"{node_gpus.pool}-{node_gpus.node}"
    if len(usual) <= _LONGEST_PREFIX and not usual_is_taken:
        return usual
    digest = hashlib.sha256(node_gpus.node.encode()).hexdigest()[:10]
    return f"{usual[: _LONGEST_PREFIX - 11].rstrip('.-')}-{digest}"


def metadata_of(node_gpus: NodeGpus, name: str) -> dict[str, Any]:
    """Return a slice's metadata, which makes its pool the owner."""
    owner = {
        "apiVersion": gpu_pools.API_VERSION,
        "kind": "GPUPool",
        "name": node_gpus.pool,
        "uid": node_gpus.pool_uid,
        "controller": True,
    }
    return {"name": name, "labels": {POOL_LABEL: node_gpus.pool}, "ownerReferences": [owner]}


def published_cards(node_gpus: NodeGpus, features: SliceFeatures) -> range:
    """Return the cards to put in slices. Without device taints, unavailable ones are left out."""
    if not node_gpus.layout.spec.advertise.dra:
        return range(0)
    if node_gpus.layout.mig and features.counters == "dropped":
        return range(0)  # its instances would be handed out on top of each other
    return node_gpus.cards if features.taints else node_gpus.cards[node_gpus.unavailable :]


def slice_specs(node_gpus: NodeGpus, prefix: str, features: SliceFeatures) -> dict[str, SliceSpec]:
    """Return a node's slices by name."""
    contents = dict(_contents(node_gpus, features))
    pool = {"name": node_gpus.node, "generation": 1, "resourceSliceCount": len(contents)}
    return {
        prefix + suffix: SliceSpec(DRIVER, pool, node_gpus.node, **content)
        for suffix, content in contents.items()
    }


def _contents(node_gpus: NodeGpus, features: SliceFeatures) -> Iterator[tuple[str, dict[str, Any]]]:
    layout, cards = node_gpus.layout, published_cards(node_gpus, features)

    def devices(group: Sequence[int]) -> list[SliceDevice]:
        return [_device(node_gpus, card, part) for card in group for part in layout.parts]

    def counter_sets(group: Sequence[int]) -> list[Any]:
        return [{"name": f"gpu-{card}", "counters": _counters(layout.capacity)} for card in group]

    if not layout.mig:
        for k, group in _chunks(cards, DEVICES_PER_SLICE):
            yield f"-devices-{k}" if k else "", {"devices": devices(group)}
    elif features.counters == "beside":
        fitting = min(_COUNTER_SETS_PER_SLICE, DEVICES_PER_SLICE // len(layout.parts))
        for k, group in _chunks(cards, fitting):
            yield (
                f"-devices-{k}",
                {"devices": devices(group), "shared_counters": counter_sets(group)},
            )
    else:
        for k, group in _chunks(cards, _COUNTER_SETS_PER_SLICE):
            yield f"-counters-{k}", {"shared_counters": counter_sets(group)}
        for k, some in _chunks(devices(cards), DEVICES_PER_SLICE):
            yield f"-devices-{k}", {"devices": some}


def _chunks(items: Sequence[T], size: int) -> Iterator[tuple[int, Sequence[T]]]:
    return enumerate(items[start : start + size] for start in range(0, len(items), size))


def _device(node_gpus: NodeGpus, card: int, part: CardPartition) -> SliceDevice:
    model, topology = node_gpus.layout.model, node_gpus.layout.spec.topology
    attributes: dict[str, str | int] = {
        "productName": model.product_name,
        "vendor": model.vendor,
        "uuid": node_gpus.uuid(card),
    }
    domain = 0
    if topology.nvlink_domain_size:
        domain = card // topology.nvlink_domain_size
        attributes["nvlinkDomain"] = f"domain-{domain}"
    if topology.numa_aware:
        attributes["numaNode"] = domain
    consumed = None
    if part.profile:
        attributes |= {"migProfile": part.profile, "migInstanceID": part.instance_id}
        consumed = [{"counterSet": f"gpu-{card}", "counters": _counters(part.size)}]
    return SliceDevice(
        part.device_name(card),
        {key: {"int" if isinstance(v, int) else "string": v} for key, v in attributes.items()},
        {"memory": _memory(part.size.mib)},
        consumed,
        _taints(node_gpus, card),
    )


def _taints(node_gpus: NodeGpus, card: int) -> list[DeviceTaint] | None:
    if node_gpus.is_faulted(card):
        fault = node_gpus.fault
        effect = "NoExecute" if fault.effect == "Evict" else "NoSchedule"
        value = f"xid-{fault.xid}" if fault.xid else "unspecified"
        return [DeviceTaint("ghostgpu.dev/faulted", effect, value)]
    if node_gpus.is_occupied(card):
        return [DeviceTaint("ghostgpu.dev/occupied", "NoSchedule", "ghostgpu")]
    return None


def _counters(size: PartitionSize) -> dict[str, dict[str, str]]:
    return {"memory": _memory(size.mib), "slices": {"value": str(size.slices)}}


def _memory(mib: int) -> dict[str, str]:
    """In the server's own spelling, so that what is read back compares equal."""
    units = (("Pi", 2**30), ("Ti", 2**20), ("Gi", 2**10), ("Mi", 1))
    return next({"value": f"{mib // size}{unit}"} for unit, size in units if mib % size == 0)
