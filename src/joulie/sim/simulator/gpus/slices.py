"""A node's cards as ResourceSlices, in the form that the API server at hand accepts."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import msgspec

from joulie.api import gpu_pools
from joulie.api.core import Model, Object
from joulie.sim.simulator.gpus.layout import DEVICES_PER_SLICE, Part, Size
from joulie.sim.simulator.gpus.plan import Equipment

DRIVER = "gpu.ghostgpu.dev"
POOL_LABEL = "ghostgpu.dev/pool"

_COUNTER_SETS_PER_SLICE = 8
_LONGEST_PREFIX = 240

T = TypeVar("T")


@dataclass(frozen=True)
class Features:
    """What the API server keeps of a slice.

    Up to Kubernetes 1.34 counters stand `beside` the devices that use them; later ones need them
    `apart`. With its feature gate off, the server drops counters or taints without a word.
    """

    counters: Literal["beside", "apart", "dropped"]
    taints: bool


class DeviceTaint(Model, frozen=True):
    key: str
    effect: str
    value: str = ""


class Device(Model, frozen=True):
    name: str
    attributes: dict[str, Any] | None = None
    capacity: dict[str, Any] | None = None
    consumes_counters: list[Any] | None = None
    taints: list[DeviceTaint] | None = None


class SliceSpec(Model, frozen=True):
    driver: str
    pool: dict[str, Any]
    node_name: str = ""
    devices: list[Device] | None = None
    shared_counters: list[Any] | None = None


class ResourceSlice(Object, frozen=True):
    spec: SliceSpec | None = None


@dataclass(frozen=True, slots=True)
class Fingerprint:
    """Enough of a slice to tell whether it needs a write."""

    pool: str
    node: str
    digest: bytes


def fingerprint(pool: str, spec: SliceSpec) -> Fingerprint:
    digest = hashlib.sha256(msgspec.json.encode(spec, order="sorted")).digest()
    return Fingerprint(pool, spec.node_name, digest)


def name_prefix(equipment: Equipment, *, usual_is_taken: bool) -> str:
    """The pool `a` on the node `b-c` and the pool `a-b` on the node `c` share the usual one."""
    usual = f"{equipment.pool}-{equipment.node}"
    if len(usual) <= _LONGEST_PREFIX and not usual_is_taken:
        return usual
    digest = hashlib.sha256(equipment.node.encode()).hexdigest()[:10]
    return f"{usual[: _LONGEST_PREFIX - 11].rstrip('.-')}-{digest}"


def metadata_of(equipment: Equipment, name: str) -> dict[str, Any]:
    owner = {
        "apiVersion": gpu_pools.API_VERSION,
        "kind": "GPUPool",
        "name": equipment.pool,
        "uid": equipment.pool_uid,
        "controller": True,
    }
    return {"name": name, "labels": {POOL_LABEL: equipment.pool}, "ownerReferences": [owner]}


def published_cards(equipment: Equipment, features: Features) -> range:
    """Without device taints, only leaving a card out keeps pods off it."""
    if not equipment.layout.spec.advertise.dra:
        return range(0)
    if equipment.layout.mig and features.counters == "dropped":
        return range(0)  # its instances would be handed out on top of each other
    return equipment.cards if features.taints else equipment.cards[equipment.unavailable :]


def slice_specs(equipment: Equipment, prefix: str, features: Features) -> dict[str, SliceSpec]:
    contents = dict(_contents(equipment, features))
    pool = {"name": equipment.node, "generation": 1, "resourceSliceCount": len(contents)}
    return {
        prefix + suffix: SliceSpec(DRIVER, pool, equipment.node, **content)
        for suffix, content in contents.items()
    }


def _contents(equipment: Equipment, features: Features) -> Iterator[tuple[str, dict[str, Any]]]:
    layout, cards = equipment.layout, published_cards(equipment, features)

    def devices(group: Sequence[int]) -> list[Device]:
        return [_device(equipment, card, part) for card in group for part in layout.parts]

    def counter_sets(group: Sequence[int]) -> list[Any]:
        return [{"name": f"gpu-{card}", "counters": _counters(layout.budget)} for card in group]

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


def _device(equipment: Equipment, card: int, part: Part) -> Device:
    model, topology = equipment.layout.model, equipment.layout.spec.topology
    attributes: dict[str, str | int] = {
        "productName": model.product_name,
        "vendor": model.vendor,
        "uuid": equipment.uuid(card),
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
    return Device(
        part.device_name(card),
        {key: {"int" if isinstance(v, int) else "string": v} for key, v in attributes.items()},
        {"memory": _memory(part.size.mib)},
        consumed,
        _taints(equipment, card),
    )


def _taints(equipment: Equipment, card: int) -> list[DeviceTaint] | None:
    if equipment.is_faulted(card):
        fault = equipment.fault
        effect = "NoExecute" if fault.effect == "Evict" else "NoSchedule"
        value = f"xid-{fault.xid}" if fault.xid else "unspecified"
        return [DeviceTaint("ghostgpu.dev/faulted", effect, value)]
    if equipment.is_occupied(card):
        return [DeviceTaint("ghostgpu.dev/occupied", "NoSchedule", "ghostgpu")]
    return None


def _counters(size: Size) -> dict[str, dict[str, str]]:
    return {"memory": _memory(size.mib), "slices": {"value": str(size.slices)}}


def _memory(mib: int) -> dict[str, str]:
    """In the server's own spelling, so that what is read back compares equal."""
    units = (("Pi", 2**30), ("Ti", 2**20), ("Gi", 2**10), ("Mi", 1))
    return next({"value": f"{mib // size}{unit}"} for unit, size in units if mib % size == 0)
