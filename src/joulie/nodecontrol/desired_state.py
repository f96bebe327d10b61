"""Whether an agent follows a node's twin, gives the node back, or does not know yet."""

from collections.abc import Mapping
from dataclasses import dataclass

from joulie.api import labels as keys
from joulie.api.hardware import Ceiling
from joulie.api.twin import TwinSpec

_FNV_OFFSET = 0x811C9DC5
_FNV_PRIME = 0x01000193


@dataclass(frozen=True, slots=True)
class DesiredState:
    """What a node's hardware should be set to: the twin's spec, within the budgets' ceiling.

    Without a spec, everything goes back as it was found, for the reason given. The ceiling holds
    with or without a spec.
    """

    spec: TwinSpec | None
    reason: str = ""
    release_id: str | None = None
    stopping: bool = False
    ceiling: Ceiling | None = None


@dataclass(frozen=True, slots=True)
class AgentInputs:
    """All that an agent knows when it works out a node's desired state."""

    known: bool  # the caches have been filled
    timed_out: bool  # they have been out of date for longer than allowed
    stopping: bool
    release_id: str | None
    labels: Mapping[str, str]  # empty once the Node is gone
    twin: TwinSpec | None
    twin_was_managed: bool  # the node has had the managed label under this very twin
    ceiling: Ceiling | None = None
    slow_start: bool = False  # the caches are taking their time to fill
    ceiling_in_doubt: bool = False  # the hardware may hold a lower one than the journal kept


def desired_state_for(now: AgentInputs, reserved_label: str) -> DesiredState | None:
    """Decide whether to follow the twin or give the node back.

    `None` means touch nothing, so that a restart does not flap the limits while the caches fill.
    """
    if now.ceiling and now.ceiling_in_doubt and not now.release_id:
        return None  # the budgets may have handed the difference to other nodes
    if now.stopping:
        reason = "the agent has left this node"
    elif now.release_id:
        reason = "the cluster is released; `joulie resume` ends that"
    elif now.timed_out:
        reason = "the API server has not been readable within SPEC_READ_TIMEOUT"
    elif not now.known:
        # After a reboot the ceiling is not in the hardware, and it cannot wait for the cluster.
        if not (now.ceiling and now.slow_start):
            return None
        reason = "the API server has not answered yet"
    elif now.twin is None:
        reason = "the node has no NodeTwin"
    elif now.labels.get(reserved_label) == "true":
        reason = "the node is reserved"
    elif now.twin_was_managed and not has_managed_label(now.labels):
        reason = f"the node has lost {keys.MANAGED}; label it again, or delete this NodeTwin"
    else:
        return DesiredState(now.twin, ceiling=now.ceiling)
    return DesiredState(None, reason, now.release_id, now.stopping, now.ceiling)


def ceiling_to_keep(kept: Ceiling | None, given: Ceiling | None, released: bool) -> Ceiling | None:
    """Choose the ceiling in force. A release or a new ceiling ends one, but no mere absence."""
    if released:
        return None
    if given is None:
        return kept
    return given if given.cpu_watts_per_socket or given.gpu_watts else None


def has_managed_label(labels: Mapping[str, str]) -> bool:
    """Whether the labels hand the node to Joulie."""
    return labels.get(keys.MANAGED) == "true"


def shard_of(node: str, shards: int) -> int:
    """The pool agent that owns a node: FNV-1a, 32 bits, of its name."""
    digest = _FNV_OFFSET
    for byte in node.encode():
        digest = (digest ^ byte) * _FNV_PRIME % 2**32
    return digest % shards
