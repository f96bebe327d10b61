"""Puts a node's consolidation into words, with the names of the pods that its twin gives by UID."""

from joulie.api.consolidation import ConsolidationReason, ConsolidationRecord, record_of
from joulie.api.text import quoted
from joulie.api.times import parse_time
from joulie.api.twin import ConsolidationStatus
from joulie.plugin import cells
from joulie.plugin.remedies import REMEDIES
from joulie.plugin.rows import Explanation, MoveRow, consolidation_status
from joulie.plugin.snapshot import ClusterSnapshot

# The reasons of a node whose pods can be moved, the furthest along first.
MOVING = ("Evicting", "Planned", "OutsideHours", "DryRun")


def consolidation_of(snapshot: ClusterSnapshot, name: str) -> Explanation | None:
    """Why a node is being emptied or is not; `None` if the controller has not said."""
    record = record_of(snapshot.nodes[name]) if name in snapshot.nodes else None
    status = consolidation_status(snapshot.twins.get(name)) or _from_record(record, snapshot.now)
    if status is None:
        return None
    pod = snapshot.pod_names.get(status.pod_uid, "")
    moving = status.pod_uid if status.reason == "Evicting" else None
    message, until = _message(status, pod), None
    if status.reason == "BackingOff" and record and (retry := parse_time(record.retry_at)):
        until = record.retry_at
        message = f"{message[:-1]}, so it is left alone until {cells.moment(retry, snapshot.now)}."
        if cause := ConsolidationReason.__members__.get(record.stopped_by):
            message += f" {_message(ConsolidationStatus(cause.name), '')}"
    known = status.reason in ConsolidationReason.__members__
    return Explanation(
        reason=status.reason,
        message=message,
        remedy=REMEDIES.get(status.reason, "") if known else "Upgrade the plugin.",
        pod=pod,
        pod_uid=status.pod_uid,
        until=until,
        gain_w=status.gain_watts,
        moves=tuple(
            MoveRow(snapshot.pod_names.get(m.pod_uid), m.pod_uid, m.to_node, m.pod_uid == moving)
            for m in status.moves
        ),
        wakes=status.wakes,
    )


def about_pod(reason: ConsolidationReason, pod: str) -> str:
    """The sentence that says why this pod is in the way."""
    return f"Pod {pod} {reason.value}."


def move_text(move: MoveRow) -> str:
    """Write a move as the pod and its destination."""
    pod = move.pod or f"pod with UID {move.pod_uid}"
    return f"{pod} → {move.to_node}{' (under way)' * move.under_way}"


def _from_record(record: ConsolidationRecord | None, now: float) -> ConsolidationStatus | None:
    """The record outlives a restart of the controller, and a twin that was deleted."""
    if record and record.phase == "evicting":
        pod = record.under_way
        return ConsolidationStatus("Evicting", pod, record.gain_watts, wakes=record.wakes)
    if record and (parse_time(record.retry_at) or 0.0) > now:
        return ConsolidationStatus("BackingOff")
    return None


def _message(status: ConsolidationStatus, pod: str) -> str:
    pod = pod or (status.pod_uid and f"with UID {status.pod_uid}")
    reason = ConsolidationReason.__members__.get(status.reason)
    if reason is None:
        subject = f" for pod {pod}" if pod else ""
        return f"The controller says {quoted(status.reason)}{subject}, which is new to this plugin."
    if reason.is_about_a_pod:
        return about_pod(reason, pod) if pod else f"One of its pods {reason.value}."
    if reason is ConsolidationReason.GainTooSmall and status.gain_watts is not None:
        return f"{reason.value[:-1]}: an estimated {cells.watts(status.gain_watts)}."
    return reason.value
