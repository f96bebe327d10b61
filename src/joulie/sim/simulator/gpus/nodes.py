"""A pool's labels and capacity on a Node, and the way back.

An annotation, written in the same request as the first change, holds what the Node had before.
So a pool that goes, even while the simulator is down, leaves the Node as it found it.
"""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from joulie.api import labels as keys
from joulie.api.core import Model, Node, ResourceList
from joulie.api.quantities import parse_quantity
from joulie.kube.patches import merge_patch
from joulie.sim.simulator.gpus.assignment import CandidateNode, NodeGpus
from joulie.sim.simulator.gpus.layout import MIG_PREFIX, WHOLE_GPU

ANNOTATION = "sim.joulie.io/gpu-pool"

_OUR_LABEL = re.compile(
    r"nvidia\.com/(gpu\.(present|count|product|memory|compute\.m(aj|in)or)|mig\.(capable|strategy))"
    rf"|{re.escape(keys.GPU_MODEL)}|{re.escape(keys.GPU_COUNT)}"
)


class NodeGpuFields(Model, frozen=True):
    """The parts of a Node that a pool decides."""

    labels: dict[str, str] = msgspec.field(default_factory=dict)
    capacity: dict[str, int] = msgspec.field(default_factory=dict)
    allocatable: dict[str, int] = msgspec.field(default_factory=dict)


class PoolAnnotation(Model, frozen=True):
    """The annotation that names a Node's pool, and keeps the fields that the Node had before."""

    version: Literal[1]
    pool: str
    before: NodeGpuFields


@dataclass(frozen=True)
class GpuNodeState:
    """What a Node shows of GPUs and pools, which decides whether it needs a patch."""

    candidate: CandidateNode
    gpu_fields: NodeGpuFields
    record: PoolAnnotation | None


def node_state(node: Node) -> GpuNodeState | None:
    """Summarise a Node, or return `None` if it is not fake and no pool has changed it."""
    meta = node.metadata
    fake = keys.FAKE_NODE in meta.annotations
    try:
        record = msgspec.json.decode(meta.annotations.get(ANNOTATION, ""), type=PoolAnnotation)
    except (msgspec.DecodeError, RecursionError):
        record = None
    if not fake and record is None:
        return None
    ours = {key: value for key, value in meta.labels.items() if _OUR_LABEL.fullmatch(key)}
    gpu_fields = NodeGpuFields(
        ours, _gpus_in(node.status.capacity), _gpus_in(node.status.allocatable)
    )
    others = {key: value for key, value in meta.labels.items() if key not in ours}
    own_labels = others | (record.before.labels if record else ours)
    return GpuNodeState(
        CandidateNode(fake, own_labels, record.pool if record else ""), gpu_fields, record
    )


def node_patch(state: GpuNodeState, node_gpus: NodeGpus | None) -> dict[str, Any]:
    """Return the patch that gives a Node these cards, or its own back. Empty if none is needed.

    It is for the status subresource, which takes metadata too.
    """
    before = state.record.before if state.record else state.gpu_fields
    wanted, record = before, None
    if node_gpus and state.candidate.fake:
        wanted, record = _gpu_fields(node_gpus), PoolAnnotation(1, node_gpus.pool, before)
    if (wanted, record) == (state.gpu_fields, state.record):
        return {}
    now = state.gpu_fields
    return {
        "metadata": {
            "labels": merge_patch(now.labels, wanted.labels),
            "annotations": {ANNOTATION: record and msgspec.json.encode(record).decode()},
        },
        "status": {
            "capacity": merge_patch(now.capacity, wanted.capacity),
            "allocatable": merge_patch(now.allocatable, wanted.allocatable),
        },
    }


def _gpus_in(resources: ResourceList) -> dict[str, int]:
    return {
        name: int(parse_quantity(amount))
        for name, amount in resources.items()
        if name == WHOLE_GPU or name.startswith(MIG_PREFIX)
    }


def _gpu_fields(node_gpus: NodeGpus) -> NodeGpuFields:
    layout, cards = node_gpus.layout, len(node_gpus.cards)
    product = re.sub(r"[^A-Za-z0-9_.-]+", "-", layout.model.product_name).strip("-_.")
    major, _, minor = layout.model.compute_capability.partition(".")
    discovered = {
        "gpu.present": "true",
        "gpu.count": "0" if layout.mig else str(cards),
        "gpu.product": product,
        "gpu.memory": str(layout.card_mib),
        "gpu.compute.major": major,
        "gpu.compute.minor": minor,
    } | ({"mig.capable": "true", "mig.strategy": "mixed"} if layout.mig else {})
    labels = {f"nvidia.com/{key}": value for key, value in discovered.items()}
    # Joulie caps cards, which the labels above do not count under MIG.
    labels |= {keys.GPU_MODEL: product, keys.GPU_COUNT: str(cards)}
    if not layout.spec.advertise.extended_resource:
        return NodeGpuFields(labels)
    per_card = {WHOLE_GPU: 0, **Counter(part.resource for part in layout.parts)}
    return NodeGpuFields(
        labels,
        {resource: count * cards for resource, count in per_card.items()},
        {resource: count * (cards - node_gpus.unavailable) for resource, count in per_card.items()},
    )
