"""Reads the inventory's YAML form, which lists pools of equal nodes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle
from typing import Annotated, TypeAlias

import msgspec
from msgspec import Meta

from joulie.api import labels as keys
from joulie.api.core import Taint
from joulie.api.errors import InputError, suggestion
from joulie.api.selectors import is_label_key, is_label_value
from joulie.api.text import quoted
from joulie.config.notes import NoteCollector
from joulie.sim.world.inputs.documents import Scalar, Strict, as_text
from joulie.sim.world.inputs.hardware import identify
from joulie.sim.world.machines import Machine, StatedHardware
from joulie.sim.world.models import gpu_vendor
from joulie.sim.world.profiles.library import HardwareProfile, ProfileLibrary
from joulie.sim.world.profiles.machines import machine_of_profile

MAX_NODES = 50_000

_Count: TypeAlias = Annotated[int, Meta(ge=0, le=MAX_NODES)]
_Watts: TypeAlias = Annotated[float, Meta(ge=0, le=5000)]

_PCI_VENDORS = {"nvidia": "10de", "amd": "1002", "intel": "8086"}
_EFFECTS = {effect.lower(): effect for effect in ("NoSchedule", "PreferNoSchedule", "NoExecute")}


class _PoolTaint(Strict, frozen=True):
    """A taint as a Node's manifest has it."""

    key: str
    """The taint's key."""
    effect: str
    """`NoSchedule`, `PreferNoSchedule` or `NoExecute`."""
    value: Scalar | None = None
    """The taint's value."""


class InventoryPool(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A pool of equal nodes. An inventory file lists its pools under `nodes`.

    A pool needs a name, and either a `profile` or both `cpu_cores` and `memory_gib`.
    """

    node_name: str = ""
    """The name of a single node."""
    node_name_prefix: str = ""
    """Names the nodes `<prefix>-0`, `<prefix>-1` and so on."""
    replicas: _Count | None = None
    """The number of nodes with that prefix."""
    profile: str = ""
    """A hardware profile, in place of all the keys from `vendor` to `gpu_max_cap_watts`."""
    vendor: str | None = None
    """The vendor of the GPUs."""
    product: str | None = None
    """The GPU model, such as `NVIDIA H100 NVL`."""
    cpu: str | None = None
    """The CPU model, such as `AMD EPYC 9654`. One that the catalogue lacks is estimated."""
    cpu_sockets: _Count | None = None
    """The number of sockets, by default as many as the cores need."""
    cpu_cores: float | None = None
    """The cores that pods can request."""
    memory_gib: float | None = None
    """The memory that pods can request, in GiB."""
    gpu_count: _Count | None = None
    """The number of GPUs in each node."""
    gpu_min_cap_watts: _Watts | None = None
    """A GPU's lowest power limit, by default that of its model."""
    gpu_max_cap_watts: _Watts | None = None
    """A GPU's highest power limit, by default that of its model."""
    labels: dict[str, Scalar] | None = None
    """The nodes' labels."""
    taints: tuple[_PoolTaint | str, ...] | None = None
    """The nodes' taints, each written like `key=value:NoSchedule` or as a mapping."""
    zones: tuple[str | int, ...] | None = None
    """The nodes take these in turn as their label `topology.kubernetes.io/zone`."""


_KEYS = InventoryPool.__struct_fields__
_HARDWARE_KEYS = _KEYS[_KEYS.index("vendor") : _KEYS.index("labels")]


def check_node_count(count: int, source: str) -> None:
    """Raise `InputError` if a fleet of this many nodes is past the limit."""
    if count > MAX_NODES:
        raise InputError(f"{source}: more than the limit of {MAX_NODES:,} nodes; list fewer")


def machines_of_pools(
    pools: Sequence[InventoryPool], where: str, tally: NoteCollector, library: ProfileLibrary
) -> Iterator[Machine]:
    """Yield a machine for each node of each pool. `where` names the list in errors."""
    check_node_count(sum(1 if pool.replicas is None else pool.replicas for pool in pools), where)
    for index, pool in enumerate(pools):
        try:
            names, zones = _names(pool), _zone_labels(pool)
            taints = tuple(map(_taint, pool.taints or ()))
            stated = _profile(pool, library) if pool.profile else _hardware(pool)
        except ValueError as exc:
            raise InputError(f"{where}[{index}]: {exc}") from exc
        labels: list[dict[str, str]] = []  # one copy for each zone of the pool
        for name, zone in zip(names, cycle(range(len(zones)))):
            if isinstance(stated, HardwareProfile):
                machine = machine_of_profile(name, stated, tally)
            else:
                machine = identify(name, stated, tally)
            if zone == len(labels):
                labels.append(_usual_labels(machine) | as_text(pool.labels or {}) | zones[zone])
            yield replace(machine, labels=labels[zone], taints=taints)


def _names(pool: InventoryPool) -> list[str]:
    name, prefix = pool.node_name.strip(), pool.node_name_prefix.strip()
    if name and not prefix and pool.replicas in (None, 1):
        return [name]
    if prefix and not name and pool.replicas is not None:
        return [f"{prefix}-{index}" for index in range(pool.replicas)]
    raise ValueError("give either node_name, or node_name_prefix with replicas")


def _zone_labels(pool: InventoryPool) -> list[dict[str, str]]:
    if pool.zones and keys.ZONE in (pool.labels or {}):
        raise ValueError(f"give either zones or the label {keys.ZONE}")
    zones = [str(zone).strip() for zone in pool.zones or ()]
    for zone in zones:
        if not (zone and is_label_value(zone)):
            raise ValueError(f"zones: {quoted(zone)} is no label value; write it like eu-west-1a")
    return [{keys.ZONE: zone} for zone in zones] or [{}]


def _taint(stated: _PoolTaint | str) -> Taint:
    if isinstance(stated, str):
        pair, _, effect = stated.partition(":")
        key, _, value = pair.partition("=")
    else:
        key, effect = stated.key, stated.effect
        value = "" if stated.value is None else as_text({key: stated.value})[key]
    key, value, effect = key.strip(), value.strip(), effect.strip()
    if not (effect and is_label_key(key) and is_label_value(value)):
        text = stated if isinstance(stated, str) else f"{key}={value}:{effect}"
        raise ValueError(f"taints: {quoted(text)} is no taint; write it like key=value:NoSchedule")
    if effect.lower() not in _EFFECTS:
        remedy = suggestion(effect, _EFFECTS.values())
        raise ValueError(f"taints: {quoted(effect)} is no effect; {remedy}")
    return Taint(key, _EFFECTS[effect.lower()], value)


def _hardware(pool: InventoryPool) -> StatedHardware:
    if pool.cpu_cores is None or pool.memory_gib is None:
        raise ValueError("give cpu_cores and memory_gib, or a profile")
    if pool.product and pool.gpu_count is None:
        raise ValueError("product names a GPU, but gpu_count is missing; add it")
    least, most = pool.gpu_min_cap_watts or None, pool.gpu_max_cap_watts or None
    if least and most and least > most:
        raise ValueError("gpu_min_cap_watts is above gpu_max_cap_watts; swap them")
    return StatedHardware(
        cores=pool.cpu_cores,
        memory_gib=pool.memory_gib,
        cpu=(pool.cpu or "").strip(),
        sockets=pool.cpu_sockets or 0,
        gpu=(pool.product or "").strip(),
        gpu_vendor=pool.vendor or "",
        gpu_count=pool.gpu_count or 0,
        gpu_min_cap_watts=least,
        gpu_max_cap_watts=most,
        labels=as_text(pool.labels or {}),
    )


def _profile(pool: InventoryPool, library: ProfileLibrary) -> HardwareProfile:
    if stated := [key for key in _HARDWARE_KEYS if getattr(pool, key) is not None]:
        raise ValueError(f"a profile states all the hardware; remove it or {', '.join(stated)}")
    return library.get(pool.profile)


def _usual_labels(machine: Machine) -> dict[str, str]:
    """Return the labels that a real node of this kind would carry, for node selectors."""
    labels = {keys.MANAGED: "true"}
    if machine.gpu_count:
        vendor = _PCI_VENDORS[gpu_vendor(machine)]
        labels[f"{keys.NFD}pci-{vendor}.present"] = "true"
    return labels
