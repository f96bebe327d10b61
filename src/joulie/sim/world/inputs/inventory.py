"""Reads a fleet: inventory YAML, a cluster spec, Alibaba's node CSV, or kubectl's Nodes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from joulie.api.core import Model, Node
from joulie.api.errors import InputError
from joulie.api.text import quoted
from joulie.config.files import MAX_YAML_BYTES, MIB, parse_yaml, read_text
from joulie.config.notes import Note, NoteCollector
from joulie.config.tables import parse_table
from joulie.sim.world.inputs.documents import Strict, convert, decode_json
from joulie.sim.world.inputs.hardware import identify
from joulie.sim.world.inputs.nodes import machine_of
from joulie.sim.world.inputs.pools import (
    MAX_NODES,
    InventoryPool,
    check_node_count,
    machines_of_pools,
)
from joulie.sim.world.machines import Machine, StatedHardware
from joulie.sim.world.profiles.cluster import ClusterSpec, read_cluster_spec
from joulie.sim.world.profiles.library import ProfileLibrary
from joulie.sim.world.profiles.rendering import pool_labels

MAX_INVENTORY_BYTES = 256 * MIB

_ALIBABA_COLUMNS = ("sn", "cpu_milli", "memory_mib", "gpu", "model")
# Assumed: most of its nodes have 96 or 104 threads, as two Xeons of this generation do.
_ALIBABA_CPU = "INTEL_XEON_GOLD_6252"
_YAML_KEY = re.compile(
    r"^[-{ \t]*[\"']?(nodes?|node_name\w*|apiVersion|kind|items|schemaVersion)[\"']?[ \t]*:"
    r"[ \t]*($|[#\[&]|\S+[ \t]*(#.*)?$)",
    re.MULTILINE | re.IGNORECASE,
)
_CONTROL_PLANE_TAINTS = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")


@dataclass(frozen=True)
class NodeInventory:
    """The machines of a fleet, with notes on what was assumed or left out."""

    machines: tuple[Machine, ...]
    notes: tuple[Note, ...]


class _InventoryFile(Strict, frozen=True):
    """An inventory file: a list of pools under `nodes`."""

    nodes: tuple[InventoryPool, ...]


class _KindField(Model, frozen=True):
    """Any JSON object, decoded only as far as its `kind`."""

    kind: str = ""


class _NodeItem(Node, frozen=True):
    """A Node with its `kind`, so that another object in a List can be refused."""

    kind: str = "Node"


class _NodeList(Model, frozen=True):
    """A Kubernetes List of Nodes."""

    items: tuple[_NodeItem, ...]


def read_inventory(path: Path, library: ProfileLibrary | None = None) -> NodeInventory:
    """Read a fleet from a file in any of the supported formats.

    `library` has the profiles that the file may name; by default, the builtin ones.
    """
    library = library or ProfileLibrary()
    text, source, tally = read_text(path, MAX_INVENTORY_BYTES), str(path), NoteCollector("node")
    if not text.strip():
        raise InputError(f"{source}: the file is empty; list at least one node")
    if re.search(r'(\A\s*|\n)\{\s*"', text[:4096]):
        machines = _from_json(text, source, tally, library)
    elif _YAML_KEY.search(text, 0, MIB):
        machines = _from_yaml(text, source, tally, library)
    else:
        machines = _from_alibaba(text, source, tally)
    return _inventory(machines, source, tally)


def inventory_of_pools(
    pools: Sequence[InventoryPool], where: str, library: ProfileLibrary
) -> NodeInventory:
    """Build a fleet from the pools that a scenario lists. `where` names the list in errors."""
    tally = NoteCollector("node")
    return _inventory(machines_of_pools(pools, where, tally, library), where, tally)


def inventory_of_spec(cluster: ClusterSpec) -> NodeInventory:
    """Build a fleet from the nodes of a cluster spec."""
    tally = NoteCollector("node")
    return _inventory(_from_spec(cluster, tally), cluster.name, tally)


def _inventory(machines: Iterable[Machine], source: str, tally: NoteCollector) -> NodeInventory:
    by_name: dict[str, Machine] = {}
    for machine in machines:
        if not machine.name:
            raise InputError(f"{source}: node {len(by_name) + 1} has no name; give it one")
        if by_name.setdefault(machine.name, machine) is not machine:
            raise InputError(f"{source}: two nodes are named {quoted(machine.name)}; rename one")
        check_node_count(len(by_name), source)
    if not by_name:
        why = "".join(f" {note}." for note in tally.notes())
        raise InputError(f"{source}: no node that can run jobs; list at least one.{why}")
    return NodeInventory(tuple(by_name.values()), tally.notes())


def _from_json(
    text: str, source: str, tally: NoteCollector, library: ProfileLibrary
) -> Iterator[Machine]:
    # Decoding costs far more than this count, which errs on the low side.
    left_out = sum(map(text.count, ('"unschedulable"', *_CONTROL_PLANE_TAINTS)))
    check_node_count(text.count('"allocatable"') - left_out, source)
    kind = decode_json(text, _KindField, source).kind
    if kind == "Node":
        return _from_nodes([decode_json(text, _NodeItem, source)], source, tally)
    if kind or '"items"' in text:
        return _from_nodes(decode_json(text, _NodeList, source).items, source, tally)
    pools = convert(decode_json(text, dict, source), _InventoryFile, source).nodes
    return machines_of_pools(pools, f"{source}: nodes", tally, library)


def _from_yaml(
    text: str, source: str, tally: NoteCollector, library: ProfileLibrary
) -> Iterator[Machine]:
    if len(text) > MAX_YAML_BYTES:
        limit = f"{MAX_YAML_BYTES // MIB} MiB"
        raise InputError(f"{source}: YAML may be {limit} at most; save the nodes as JSON")
    document = parse_yaml(text, source)
    kind = document.get("kind") if isinstance(document, dict) else None
    if kind == "Node":
        return _from_nodes([convert(document, _NodeItem, source)], source, tally)
    if kind in ("List", "NodeList"):
        return _from_nodes(convert(document, _NodeList, source).items, source, tally)
    if kind == "ClusterSpec":
        return _from_spec(read_cluster_spec(Path(source), library), tally)
    if kind:
        raise InputError(f"{source}: a {quoted(str(kind))} is no inventory; list them under nodes:")
    return machines_of_pools(
        convert(document, _InventoryFile, source).nodes, f"{source}: nodes", tally, library
    )


def _from_spec(cluster: ClusterSpec, tally: NoteCollector) -> Iterator[Machine]:
    tally.extend(cluster.notes)
    if cluster.faults:
        tally.extend([Note("faultsIgnored", "Replay does not play the spec's faults")])
    for name, node in cluster.nodes.items():
        if node.pool.base_load.cpu_util or node.pool.base_load.gpu_util:
            tally.count("baseLoadIgnored", "Has a baseLoad, but replay runs only its jobs", name)
        taints = tuple(spec.taint for spec in (*node.hardware.node.taints, *node.pool.taints))
        yield replace(node.machine, labels=pool_labels(cluster, node), taints=taints)


def _from_nodes(nodes: Sequence[_NodeItem], source: str, tally: NoteCollector) -> Iterator[Machine]:
    """Read the Nodes that `kubectl get nodes` printed.

    Cordoned and control-plane nodes are left out. A node offers its allocatable resources, and
    keeps its taints except those that tell of its state at the moment. Its CPU comes from the
    labels `joulie.io/hw.cpu-model` and `joulie.io/hw.cpu-sockets`, or from those of Node Feature
    Discovery. GPUs are counted in cards, and any other accelerator draws no power.
    """
    for node in nodes:
        name = node.metadata.name
        if node.kind != "Node":
            remedy = "save the output of: kubectl get nodes -o json"
            raise InputError(f"{source}: {quoted(name)} is a {quoted(node.kind)}; {remedy}")
        taints = [taint.key for taint in node.spec.taints if taint.effect != "PreferNoSchedule"]
        if node.spec.unschedulable or any(key in _CONTROL_PLANE_TAINTS for key in taints):
            tally.count("nodesLeftOut", "Cordoned or kept for the control plane, so left out", name)
            continue
        try:
            machine, notes = machine_of(node)
        except InputError as exc:
            raise InputError(f"{source}: {exc}") from exc
        tally.extend(notes)
        yield machine


def _from_alibaba(text: str, source: str, tally: NoteCollector) -> Iterator[Machine]:
    """Read the node list of Alibaba's 2023 trace.

    It has the columns `sn`, `cpu_milli`, `memory_mib`, `gpu` and `model`. It names no CPU, so a
    Xeon Gold 6252 is assumed. The GPUs that it calls G2 and G3 are taken for an A10 and an A100.
    """
    other_forms = "the YAML of an inventory, or the output of kubectl get nodes -o json"
    try:
        rows = parse_table(text, source, [_ALIBABA_COLUMNS]).rows
    except InputError as exc:
        raise InputError(f"{exc}. If this is no CSV, give {other_forms}") from exc
    listed = list(islice(rows, MAX_NODES + 1))
    check_node_count(len(listed), source)
    for row in listed:
        if not row.text("sn"):
            raise row.error("sn", "the node has no name; give it one")
        try:
            hardware = StatedHardware(
                cores=row.whole_number("cpu_milli") / 1000,
                memory_gib=row.whole_number("memory_mib") / 1024,
                gpu=row.text("model").upper(),
                gpu_count=row.whole_number("gpu", default=0),
                likely_cpu=_ALIBABA_CPU,
            )
        except ValueError as exc:
            raise InputError(f"{source}, line {row.line}: {exc}") from exc
        yield identify(row.text("sn"), hardware, tally)
