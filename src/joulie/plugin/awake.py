"""Works out what keeps each node awake."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import asdict

from joulie.api.consolidation import ConsolidationReason, node_objection
from joulie.api.core import find_condition
from joulie.api.hosts import Host
from joulie.api.pod_details import DetailedPod
from joulie.api.pods import is_active
from joulie.api.text import counted
from joulie.api.times import parse_time
from joulie.api.twin import NodeTwin
from joulie.plugin import cells
from joulie.plugin.consolidation import MOVING, about_pod, consolidation_of
from joulie.plugin.remedies import REMEDIES
from joulie.plugin.rows import AwakeRow, AwakeSummary, Explanation, ProtectedPod
from joulie.plugin.snapshot import ClusterSnapshot, total


class AwakeReport(NamedTuple):
    """The managed nodes that are awake, by name, and their totals."""

    summary: AwakeSummary
    nodes: list[AwakeRow]


def awake_report(snapshot: ClusterSnapshot) -> AwakeReport:
    """Explain each managed node that is awake."""
    from joulie.plugin.idle_power import power_models

    models, rows = power_models(snapshot), []
    for name, twin in sorted(snapshot.twins.items()):
        if not _is_awake(twin):
            continue
        pods = [pod for pod in snapshot.detailed_pods_on(name) if not pod.is_daemon_or_static]
        protected = tuple(
            ProtectedPod(pod.metadata.key, reason.name)
            for pod in filter(is_active, pods)
            if (reason := snapshot.protections.reason(pod))
        )
        rows.append(
            AwakeRow(
                name=name,
                idle_w=round(models[name].idle_w, 1) if name in models else None,
                pods=len(pods) if snapshot.pods_known else None,
                protected_pods=protected,
                **asdict(_explain(snapshot, twin, pods, protected)),
            )
        )
    moving = [row for row in rows if row.reason in MOVING]
    summary = AwakeSummary(
        managed_nodes=len(snapshot.twins),
        awake_nodes=len(rows),
        idle_w=total(row.idle_w for row in rows),
        consolidation_reported=snapshot.consolidation_reported,
        nodes_to_empty=len(moving),
        moves=sum(len(row.moves) for row in moving),
        gain_w=total(row.gain_w for row in moving) if moving else 0.0,
    )
    return AwakeReport(summary, rows)


def _is_awake(twin: NodeTwin) -> bool:
    sleep = twin.status.sleep
    if sleep is None or sleep.phase in ("awake", "closing"):
        return True
    return sleep.phase == "failed" and sleep.power == "shutdownRequested"


def _explain(
    snapshot: ClusterSnapshot,
    twin: NodeTwin,
    pods: Sequence[DetailedPod],
    protected: Sequence[ProtectedPod],
) -> Explanation:
    """Give the reason that would have to go first."""
    if snapshot.release:
        return _because("Released", "The cluster is released, so no node sleeps.")
    if twin.status.sleep and twin.status.sleep.phase == "closing":
        return _because("Closing", "It is empty and closed to new pods, and about to shut down.")
    if twin.status.sleep and twin.status.sleep.phase == "failed":
        return _because("ShutdownFailed", "It was asked to shut down, and has not.")
    told = consolidation_of(snapshot, twin.spec.node_name)
    if told and told.reason in MOVING:
        return told
    allowed = find_condition(twin.status.conditions, "SleepAllowed")
    if allowed is None:
        return _because("SleepOff", "Sleep is off.")
    if allowed.status != "True":
        return _because(allowed.reason, allowed.message or "It may not sleep.")
    idle = twin.status.adaptive and twin.status.adaptive.idle_since
    if not pods and (snapshot.pods_known or idle):
        return _explain_empty(snapshot, twin)
    return told or _explain_pods(snapshot, twin.spec.node_name, pods, protected)


def _explain_empty(snapshot: ClusterSnapshot, twin: NodeTwin) -> Explanation:
    node, adaptive = snapshot.nodes.get(twin.spec.node_name), twin.status.adaptive
    now = snapshot.now
    if isinstance(node, Host) and not node.ready:
        return _because("NotReady", "It is not Ready, and only a Ready node is shut down.")
    if adaptive is None or (since := parse_time(adaptive.idle_since)) is None:
        return _because("CapacityNeeded", ConsolidationReason.CapacityNeeded.value)
    if (until := parse_time(adaptive.awake_until) or 0.0) > now:
        text = f"It is empty, but was woken lately and is held until {cells.moment(until, now)}."
        return Explanation(reason="Held", message=text, until=adaptive.awake_until)
    return _because(
        "Idle",
        f"It has been empty and not needed for {cells.age(now - since)}, and sleeps once "
        "SLEEP_AFTER and the limits on the pace allow.",
    )


def _explain_pods(
    snapshot: ClusterSnapshot,
    name: str,
    pods: Sequence[DetailedPod],
    protected: Sequence[ProtectedPod],
) -> Explanation:
    """Explain a node of whose pods the controller has said nothing."""
    if not snapshot.pods_known:
        return _because(
            "PodsUnknown", "It has pods or is needed; the pods would have to be listed."
        )
    count = counted(len(pods), "pod")
    if not any(map(is_active, pods)):
        return _because("Terminating", f"It waits for {count} to terminate.")
    if name in snapshot.nodes and (objection := node_objection(snapshot.nodes[name])):
        text = f"It has {count}, and is not to be emptied. {objection.value}"
        return _because(objection.name, text)
    if protected:
        pod, reason = protected[0].pod, protected[0].reason
        return _because(reason, about_pod(ConsolidationReason[reason], pod), pod)
    if snapshot.consolidation_reported:
        return _because("NotConsidered", f"It has {count}, and consolidation has yet to judge it.")
    return _because("HasPods", f"It has {count} that could be moved.")


def _because(reason: str, message: str, pod: str = "") -> Explanation:
    return Explanation(reason=reason, message=message, remedy=REMEDIES.get(reason, ""), pod=pod)
