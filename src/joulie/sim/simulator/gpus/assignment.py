"""Decides which pool equips which fake node, and with what."""

import hashlib
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from joulie.api.gpu_pools import GpuFaultSpec, GPUModel, GPUPool, OccupancySpec
from joulie.api.selectors import is_label_value
from joulie.api.text import quoted
from joulie.sim.simulator.gpus.layout import CardLayout, InvalidPool, lay_out

Entry = TypeVar("Entry", GpuFaultSpec, OccupancySpec)


@dataclass(frozen=True)
class CandidateNode:
    """A Node that is fake, or that a pool has changed."""

    fake: bool
    own_labels: Mapping[str, str]  # as they are without any pool
    pool: str = ""  # the one that last changed it


@dataclass(frozen=True)
class NodeGpus:
    """The cards that a pool gives one node, and which of them are occupied or faulted."""

    node: str
    pool: str
    pool_uid: str
    layout: CardLayout
    occupancy: OccupancySpec
    fault: GpuFaultSpec

    @property
    def cards(self) -> range:
        """The indices of the cards."""
        return range(self.layout.spec.gpus_per_node)

    @property
    def unavailable(self) -> int:
        """The number of cards, from index 0, that take no new pod."""
        return max(self.occupancy.busy_per_node, self.fault.gpus)

    def is_faulted(self, card: int) -> bool:
        """Return whether a card has failed."""
        return card < self.fault.gpus

    def is_occupied(self, card: int) -> bool:
        """Return whether a card is busy without a pod. A fault wins over that."""
        return self.fault.gpus <= card < self.occupancy.busy_per_node

    def uuid(self, card: int) -> str:
        """Return a card's UUID, which follows from the node's name and the index."""
        digest = hashlib.sha256(f"ghostgpu/{self.node}/{card}".encode()).digest()
        return f"GPU-{uuid.UUID(bytes=digest[:16])}"


@dataclass
class PoolAssignment:
    """Each node's cards, and the pools that are invalid or lost nodes to another."""

    node_gpus: dict[str, NodeGpus] = field(default_factory=dict)  # by node
    # By pool. What an invalid pool published earlier stays as it is.
    invalid: dict[str, InvalidPool] = field(default_factory=dict)
    # By pool, the matching nodes that another pool has.
    contested: dict[str, list[str]] = field(default_factory=dict)


def assign_pools(
    pools: Iterable[GPUPool], models: Mapping[str, GPUModel], nodes: Mapping[str, CandidateNode]
) -> PoolAssignment:
    """Give each fake node the cards of the oldest valid pool that matches it."""
    assignment = PoolAssignment()
    valid: list[tuple[GPUPool, CardLayout]] = []
    for pool in sorted(pools, key=lambda p: (p.metadata.creation_timestamp or "", p.metadata.name)):
        try:
            valid.append((pool, _layout_of(pool, models)))
        except InvalidPool as problem:
            assignment.invalid[pool.metadata.name] = problem
    for pool, layout in valid:
        spec, meta = layout.spec, pool.metadata
        for name, node in sorted(nodes.items()):
            if not (node.fake and spec.node_selector.items() <= node.own_labels.items()):
                continue
            if name in assignment.node_gpus or node.pool in assignment.invalid:
                assignment.contested.setdefault(meta.name, []).append(name)
                continue
            occupancy = _first_match(spec.occupancy, node) or OccupancySpec()
            fault = _first_match(spec.faults, node) or GpuFaultSpec()
            assignment.node_gpus[name] = NodeGpus(
                name, meta.name, meta.uid, layout, occupancy, fault
            )
    return assignment


def _layout_of(pool: GPUPool, models: Mapping[str, GPUModel]) -> CardLayout:
    if pool.spec is None:
        raise InvalidPool(
            "SpecInvalid", "spec is missing or unreadable; give modelRef and gpusPerNode"
        )
    if not is_label_value(pool.metadata.name):
        raise InvalidPool("SpecInvalid", "the name is not a label value; use 63 characters at most")
    name = quoted(pool.spec.model_ref)
    if (model := models.get(pool.spec.model_ref)) is None:
        known = f" to one of {', '.join(map(quoted, sorted(models)))}" if models else ""
        raise InvalidPool(
            "ModelNotFound", f"there is no GPUModel {name}; create it, or correct modelRef{known}"
        )
    if model.spec is None:
        raise InvalidPool("ModelInvalid", f"the GPUModel {name} has no spec; add one")
    return lay_out(pool.spec, model.spec)


def _first_match(entries: Iterable[Entry], node: CandidateNode) -> Entry | None:
    return next((e for e in entries if e.node_selector.items() <= node.own_labels.items()), None)
