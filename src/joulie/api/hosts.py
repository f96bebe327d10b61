"""A Node as a machine that can be powered off, and the marks that it carries meanwhile."""

from typing import Literal

import msgspec
from msgspec import field
from msgspec.structs import replace

from joulie.api import labels
from joulie.api.core import Model, Node, NodeStatus, Taint
from joulie.api.twin import NodeTwin, SleepStatus

SLEEP_TAINT = Taint(labels.SLEEP_TAINT, "NoSchedule")
AWAKE = SleepStatus("awake")


class NodeCondition(Model, frozen=True):
    """One of a Node's conditions, such as Ready."""

    type: str = ""
    status: str = ""


class HostStatus(NodeStatus, frozen=True):
    """A Node's status with its conditions."""

    conditions: tuple[NodeCondition, ...] = ()


class Host(Node, frozen=True):
    """A Node with its conditions, which tell whether the machine is up."""

    status: HostStatus = field(default_factory=HostStatus)

    @property
    def ready(self) -> bool:
        """Whether the Node is Ready.

        One without the condition counts as Ready: a Node that has no kubelet still gets pods.
        """
        return all(c.status == "True" for c in self.status.conditions if c.type == "Ready")

    @property
    def boot_id(self) -> str:
        """The id of the boot that the kubelet last reported."""
        return self.status.node_info.boot_id


class _SleepRecord(Model, frozen=True):
    """The stored form of a node's sleep state, in the annotation `joulie.io/sleep-record`."""

    version: Literal[1]
    sleep: SleepStatus


def has_sleep_taint(node: Node) -> bool:
    """Whether the node has the taint that keeps pods off it while it is not awake."""
    return any(taint.key == labels.SLEEP_TAINT for taint in node.spec.taints)


def has_sleep_marks(node: Node) -> bool:
    """Whether the node has the sleep taint or the sleep record."""
    return labels.SLEEP_RECORD in node.metadata.annotations or has_sleep_taint(node)


def sleep_annotation(sleep: SleepStatus) -> str | None:
    """The text of the sleep record for this state, or `None` for an awake node, which has none."""
    return None if sleep.phase == "awake" else msgspec.json.encode(_SleepRecord(1, sleep)).decode()


def sleep_of(node: Host, twin: NodeTwin | None) -> SleepStatus:
    """Read a node's sleep state from its record, or else from the twin's copy.

    The record comes first, since it changes together with the taint and outlives a twin. Should it
    be lost, the copy still tells of a shutdown that is ours to undo.
    """
    if text := node.metadata.annotations.get(labels.SLEEP_RECORD):
        try:
            return msgspec.json.decode(text, type=_SleepRecord).sleep
        except (msgspec.DecodeError, RecursionError):
            return _sleep_from_twin(twin, node)
    return _sleep_from_twin(twin, node)


def owes_power(sleep: SleepStatus) -> bool:
    """Whether we shut the machine down, and nobody has been seen to start it since."""
    return sleep.power in ("shutdownRequested", "off")


def is_up(sleep: SleepStatus, node: Host) -> bool:
    """Whether the machine runs and is Ready.

    Ready outlives a shutdown by most of a minute, so after one it counts only from another boot,
    or once it is clear that the machine has ignored the shutdown.
    """
    ignored_shutdown = sleep.phase == "failed" and sleep.power == "shutdownRequested"
    return node.ready and (sleep.power is None or node.boot_id != sleep.boot_id or ignored_shutdown)


def _sleep_from_twin(twin: NodeTwin | None, node: Host) -> SleepStatus:
    copy = twin.status.sleep if twin else None
    if copy is None or copy.phase == "awake":
        return copy or AWAKE
    if owes_power(copy) and copy.boot_id == node.boot_id:
        return copy
    return replace(copy, phase="awake", power=None, boot_id="")
