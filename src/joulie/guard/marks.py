"""What a guard leaves on a Node: its taint, an annotation saying why, and a record.

The record names the taint, so that it can be removed by a guard whose config differs. It is
written before the taint and removed with it. Removing it changes the Node's version, which voids
any patch that a paused guard or a timed-out request may still deliver.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import Literal, TypeVar

import msgspec
from msgspec.structs import replace

from joulie.api.core import Node, Taint, taints_patch
from joulie.api.labels import GUARD_ANNOTATION, GUARD_TAINT_VALUE
from joulie.api.times import format_time
from joulie.kube.client import KubeClient
from joulie.kube.errors import Conflict
from joulie.kube.resources import NODES

T = TypeVar("T")

RECORD_ANNOTATION = "joulie.io/guard-taint"
"""Node annotation: The guard records here which taint it has set, so that a guard with another
config can still remove it.
"""
_NO_TAINT = Taint("", "")
_ATTEMPTS = 12
_PAUSE_SECONDS = 0.02


class _TaintRecord(msgspec.Struct):
    """The JSON of the annotation that names the guard's taint."""

    version: Literal[1]
    key: str
    effect: str


def same_taint(one: Taint, other: Taint) -> bool:
    """Whether two taints have the same key and effect, which is how Kubernetes compares them."""
    return (one.key, one.effect) == (other.key, other.effect)


def has_taint(node: Node, taint: Taint) -> bool:
    """Whether the node has a taint with this key and effect."""
    return any(same_taint(present, taint) for present in node.spec.taints)


def owned_taints(node: Node, taint: Taint) -> list[Taint]:
    """The configured taint and the recorded one, as far as the node has them."""
    try:
        text = node.metadata.annotations.get(RECORD_ANNOTATION, "")
        record = msgspec.json.decode(text, type=_TaintRecord)
        recorded = Taint(record.key, record.effect)
    except (msgspec.DecodeError, RecursionError):
        recorded = taint
    # The value is checked because more parties may annotate a node than may untaint it.
    return [
        present
        for present in node.spec.taints
        if same_taint(present, taint)
        or (same_taint(present, recorded) and present.value == GUARD_TAINT_VALUE)
    ]


def summary(node: Node) -> tuple[object, ...]:
    """Everything on the node that matters to a guard."""
    annotations = node.metadata.annotations
    return node.spec.taints, annotations.get(GUARD_ANNOTATION), annotations.get(RECORD_ANNOTATION)


async def ensure_record(client: KubeClient, node: Node, taint: Taint) -> Node:
    """Make sure that the node has a record, before `mark` adds the taint."""
    if RECORD_ANNOTATION in node.metadata.annotations:
        return node
    patch = {"metadata": {"annotations": {RECORD_ANNOTATION: _record(taint)}}}
    return await client.patch(NODES, node.metadata.name, patch)


async def mark(client: KubeClient, node: Node, taint: Taint, why: str) -> Node:
    """Leave the node with this taint and no earlier one of ours. A standing reason is kept."""
    outdated = [owned for owned in owned_taints(node, taint) if not same_taint(owned, taint)]
    taints = [present for present in node.spec.taints if present not in outdated]
    if has_taint(node, taint):
        why = node.metadata.annotations.get(GUARD_ANNOTATION) or why
    else:
        added = format_time(client.now()) if taint.effect == "NoExecute" else None
        taints.append(replace(taint, time_added=added))
    return await _write(client, node, taints, why, _record(taint))


async def unmark(client: KubeClient, node: Node, taint: Taint) -> Node:
    """Remove the guard's taints and both of its annotations, in one patch."""
    owned = owned_taints(node, taint)
    return await _write(client, node, [t for t in node.spec.taints if t not in owned], None, None)


def has_guard_marks(node: Node) -> bool:
    """Whether the node has either of the guard's annotations."""
    return not node.metadata.annotations.keys().isdisjoint((GUARD_ANNOTATION, RECORD_ANNOTATION))


async def remove_recorded(client: KubeClient, node: Node) -> None:
    """Remove the taint that the record names, for `joulie release`, which has no config.

    A guard's taint that the record fails to name keeps its annotations.
    """
    owned = owned_taints(node, _NO_TAINT)
    if owned or all(taint.value != GUARD_TAINT_VALUE for taint in node.spec.taints):
        await unmark(client, node, _NO_TAINT)


async def retry_on_conflict(attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeat an attempt, which reads afresh, for as long as other writers come first."""
    for count in range(1, _ATTEMPTS):
        try:
            return await attempt()
        except Conflict:
            await asyncio.sleep(random.uniform(0, count * _PAUSE_SECONDS))
    return await attempt()


def _record(taint: Taint) -> str:
    return msgspec.json.encode(_TaintRecord(1, taint.key, taint.effect)).decode()


async def _write(
    client: KubeClient, node: Node, taints: list[Taint], why: str | None, record: str | None
) -> Node:
    if (tuple(taints), why, record) == summary(node):
        return node
    patch = taints_patch(node, taints, {GUARD_ANNOTATION: why, RECORD_ANNOTATION: record})
    return await client.patch(NODES, node.metadata.name, patch)
