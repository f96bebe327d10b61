"""Reads a cluster spec into its nodes, with all of its errors reported together."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from msgspec import Struct, structs, to_builtins

from joulie.api import labels as keys
from joulie.api.errors import InputError, suggestion
from joulie.api.selectors import is_label_key, is_label_value
from joulie.api.text import quoted
from joulie.config.files import read_yaml
from joulie.config.notes import Note, NoteCollector
from joulie.config.settings import duration, interval
from joulie.sim.world.machines import Machine
from joulie.sim.world.profiles.checks import check_exposure, check_labels, check_taints
from joulie.sim.world.profiles.library import HardwareProfile, ProfileLibrary
from joulie.sim.world.profiles.machines import machine_of_profile
from joulie.sim.world.profiles.provenance import strip_sources
from joulie.sim.world.profiles.schema import HardwareSchema
from joulie.sim.world.profiles.spec_schema import (
    MAX_SPEC_NODES,
    ClusterSpecBody,
    ClusterSpecFile,
    FacilitySpec,
    FaultSpec,
    NodePoolSpec,
    PoolDefaults,
)
from joulie.sim.world.validation import Problems, validate

S = TypeVar("S", bound=Struct)

_OUR_LABELS = re.compile(
    r"kubernetes\.io/hostname|sim\.joulie\.io/.*|joulie\.io/(hw\..*|rack|cooling-zone)"
)
_OUR_ANNOTATIONS = re.compile(r"sim\.joulie\.io/.*|kwok\.x-k8s\.io/node")
_LONGEST_NAME = 63
_ONLY_UTILIZATION = "Of baseLoad, only cpuUtil and gpuUtil have an effect"


@dataclass(frozen=True)
class SpecNode:
    """One node of a cluster spec.

    `hardware` is its profile's with the pool's overrides, and `pool` includes the spec's defaults.
    """

    name: str
    pool: NodePoolSpec
    hardware: HardwareSchema
    machine: Machine
    digest: str  # of the values that the profile and the overrides state


@dataclass(frozen=True)
class ClusterSpec:
    """A validated cluster spec, with its pools expanded into nodes."""

    name: str
    nodes: Mapping[str, SpecNode]
    kwok: bool
    site: FacilitySpec
    faults: tuple[FaultSpec, ...]
    pools_without_tools: frozenset[str]  # whose agents find none of what the GPU tools require
    notes: tuple[Note, ...]

    @property
    def zones(self) -> dict[str, float]:
        """The degrees by which each cooling zone is warmer than the outdoor air."""
        return {zone.name: zone.offset_c for zone in self.site.cooling_zones}


def read_cluster_spec(path: Path, library: ProfileLibrary) -> ClusterSpec:
    """Read and validate a cluster spec, whose profiles come from the library."""
    document = read_yaml(path)
    if not isinstance(document, dict):
        raise InputError(f"{path}: not a cluster spec, which is a mapping with kind: ClusterSpec")
    problems, tally = Problems(path), NoteCollector("node")
    file = validate(document, ClusterSpecFile, problems)
    spec = file.spec
    _check_metadata(spec.defaults, "spec.defaults", problems)
    _check_zones(spec.facility, problems)
    nodes = _nodes(spec, library, tally, problems)
    cluster = ClusterSpec(
        name=file.metadata.name,
        nodes=nodes,
        kwok=spec.defaults.kwok,
        site=spec.facility,
        faults=spec.faults,
        pools_without_tools=_pools_without_tools(spec.harness, problems),
        notes=tally.notes(),
    )
    for index, fault in enumerate(spec.faults):
        check_fault(fault, cluster, f"spec.faults[{index}].", problems)
    problems.raise_if_any()
    return cluster


def check_fault(fault: FaultSpec, cluster: ClusterSpec, prefix: str, problems: Problems) -> None:
    """Record what is wrong with a fault for this cluster. `prefix` goes before each key."""
    for key, text, parse in (
        ("after", fault.after, duration),
        ("duration", fault.duration, interval),
    ):
        if text:
            with problems.at(prefix + key):
                parse(text)
    if problems.covers(prefix + "kind"):
        return
    takes = {
        "gpuLost": "node gpu duration",
        "toolHang": "node duration",
        "driverReload": "node",
        "coolingFailure": "zone riseC duration",
        "limitIgnored": "node socket gpu duration",
    }[fault.kind].split()
    stated = {"node": fault.node, "gpu": fault.gpu, "zone": fault.zone, "riseC": fault.rise_c}
    for key, value in (stated | {"socket": fault.socket, "duration": fault.duration}).items():
        if key not in takes and value not in ("", None):
            problems.add(prefix + key, f"{fault.kind} does not take it; remove it")
    if "zone" in takes:
        _check_zone_name(fault.zone, cluster.site, prefix + "zone", problems)
    else:
        _check_faulty_part(fault, cluster, prefix, problems)


def _check_faulty_part(
    fault: FaultSpec, cluster: ClusterSpec, prefix: str, problems: Problems
) -> None:
    if (node := cluster.nodes.get(fault.node)) is None:
        problems.add(prefix + "node", f"{quoted(fault.node)} is no node of the spec; name one")
    elif fault.socket not in (None, *range(sockets := node.machine.sockets)):
        problems.add(prefix + "socket", f"give the socket's index, from 0 to {sockets - 1}")
    elif fault.kind == "limitIgnored" and fault.gpu is None:
        return
    elif (gpus := node.hardware.gpus) is None:
        problems.add(prefix + "node", f"{fault.node} has no GPU; choose another node")
    elif fault.kind == "toolHang" and not gpus.tools:
        problems.add(prefix + "node", f"{fault.node} has no GPU tool; choose another node")
    elif fault.kind in ("gpuLost", "limitIgnored") and fault.gpu not in range(gpus.count):
        problems.add(prefix + "gpu", f"give the GPU's index, from 0 to {gpus.count - 1}")


def _nodes(
    spec: ClusterSpecBody, library: ProfileLibrary, tally: NoteCollector, problems: Problems
) -> dict[str, SpecNode]:
    if not spec.pools:
        problems.add("spec.pools", "list at least one pool")
    if sum(pool.count for pool in spec.pools) > MAX_SPEC_NODES:
        problems.add("spec.pools", f"more than the limit of {MAX_SPEC_NODES:,} nodes; list fewer")
        return {}
    nodes: dict[str, SpecNode] = {}
    problems.require_unique("spec.pools", (pool.name for pool in spec.pools))
    node_names: set[str] = set()
    for index, stated in enumerate(spec.pools):
        path = f"spec.pools[{index}]"
        names = _node_names(stated, node_names, path, problems)
        if (profile := _check_pool(stated, spec.facility, library, path, problems)) is None:
            continue
        pool, hardware = _with_defaults(stated, spec.defaults), profile.hardware
        hardware = _overridden(hardware, pool, f"{path}.overrides.gpus", problems)
        digest, load = _digest(profile, pool), pool.base_load
        for name in names:
            machine = machine_of_profile(name, profile, tally)
            nodes[name] = SpecNode(name, pool, hardware, machine, digest)
            if load.memory_intensity or load.cpu_class or load.gpu_class:
                tally.count("baseLoadKeysUnused", _ONLY_UTILIZATION, name)
    return nodes


def _node_names(
    pool: NodePoolSpec, taken: set[str], path: str, problems: Problems
) -> Sequence[str]:
    names = [f"{pool.prefix or pool.name}-{pool.start_index + i}" for i in range(pool.count)]
    where = f"{path}.{'name' if pool.prefix is None else 'prefix'}"
    if names and len(names[-1]) > _LONGEST_NAME:
        problems.add(where, f"{names[-1]} is longer than {_LONGEST_NAME} characters; shorten it")
    if repeated := next((name for name in names if name in taken), None):
        problems.add(where, f"an earlier pool has a node {repeated}; change prefix or startIndex")
    taken.update(names)
    return names


def _check_pool(
    pool: NodePoolSpec, site: FacilitySpec, library: ProfileLibrary, path: str, problems: Problems
) -> HardwareProfile | None:
    profile = None
    with problems.at(f"{path}.profile"):
        profile = library.get(pool.profile)
    _check_metadata(pool, path, problems)
    if not is_label_value(pool.rack):
        problems.add(f"{path}.rack", "use at most 63 letters, digits and inner - _ .")
    if pool.cooling_zone:
        _check_zone_name(pool.cooling_zone, site, f"{path}.coolingZone", problems)
    for index, taint in enumerate(pool.taints):
        if taint.key == keys.FAKE_NODE:
            problems.add(f"{path}.taints[{index}].key", "defaults.kwok sets it; remove it")
    earlier = profile.hardware.node.taints if profile else ()
    check_taints(pool.taints, f"{path}.taints", problems, earlier)
    return profile


def _check_metadata(block: NodePoolSpec | PoolDefaults, path: str, problems: Problems) -> None:
    for key in filter(_OUR_LABELS.fullmatch, block.labels):
        problems.add(f"{path}.labels.{key}", "the simulator or the agent owns it; remove it")
    check_labels(block.labels, f"{path}.labels", problems)
    for key in block.annotations:
        if _OUR_ANNOTATIONS.fullmatch(key):
            problems.add(f"{path}.annotations.{key}", "the simulator owns it; remove it")
        elif not is_label_key(key):
            problems.add(f"{path}.annotations.{key}", "write the key like example.com/name")


def _check_zones(site: FacilitySpec, problems: Problems) -> None:
    for index, zone in enumerate(site.cooling_zones):
        path = f"spec.facility.coolingZones[{index}].name"
        if not zone.name or not is_label_value(zone.name):
            problems.add(path, "use 1 to 63 letters, digits and inner - _ .")
    problems.require_unique("spec.facility.coolingZones", (z.name for z in site.cooling_zones))


def _check_zone_name(name: str, site: FacilitySpec, path: str, problems: Problems) -> None:
    known = [zone.name for zone in site.cooling_zones]
    if name not in known:
        remedy = suggestion(name, known) if known else "declare it"
        problems.add(path, f"{quoted(name)} is not in facility.coolingZones; {remedy}")


def _overlaid(base: S, top: Struct) -> S:
    stated = {key: value for key, value in structs.asdict(top).items() if value is not None}
    return structs.replace(base, **stated)


def _with_defaults(pool: NodePoolSpec, defaults: PoolDefaults) -> NodePoolSpec:
    return structs.replace(
        pool,
        labels=defaults.labels | pool.labels,
        annotations=defaults.annotations | pool.annotations,
        base_load=_overlaid(defaults.base_load, pool.base_load),
    )


def _overridden(
    hardware: HardwareSchema, pool: NodePoolSpec, path: str, problems: Problems
) -> HardwareSchema:
    node = structs.replace(hardware.node, nfd=pool.overrides.nfd or hardware.node.nfd)
    gpus, stated = hardware.gpus, pool.overrides.gpus
    if stated and gpus is None:
        problems.add(path, f"profile {pool.profile} has no GPUs; remove it")
    elif stated and gpus:
        if stated.persistence_mode and gpus.vendor != "nvidia":
            problems.add(f"{path}.persistenceMode", "only NVIDIA GPUs have it; remove it")
        gpus = _overlaid(gpus, stated)
        check_exposure(gpus, path, problems)
    return structs.replace(hardware, node=node, gpus=gpus)


def _digest(profile: HardwareProfile, pool: NodePoolSpec) -> str:
    stated = [strip_sources(profile.sourced_values), to_builtins(pool.overrides)]
    text = json.dumps(stated, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()


def _pools_without_tools(harness: Any, problems: Problems) -> frozenset[str]:
    """Return the pools with `toolDelivery: none`. All else under `harness` is for other tools."""
    pools = harness.get("pools") if isinstance(harness, dict) else None
    found = set()
    for name, block in pools.items() if isinstance(pools, dict) else ():
        if isinstance(block, dict) and "toolDelivery" in block:
            kind: Any = Literal["mounted", "none"]
            path = f"spec.harness.pools.{name}.toolDelivery"
            if validate(block["toolDelivery"], kind, problems, path) == "none":
                found.add(name)
    return frozenset(found)
