"""Builds the events that tell what happens in the emulator.

Each line of `events.jsonl` is an OTLP `LogsData` with one record. Its `eventName` is `joulie.sim.`
and one of these:

- `node.ready`: a tree was made or resumed.
- `node.mismatch`: the cluster has no such Node, or the Node names another profile.
- `cap.applied`, `setting.applied`: a write was accepted, perhaps rounded or clamped.
- `write.rejected`: a write was undone, and `error.type` says why.
- `cap.reset`: an idle NVIDIA GPU without persistence mode forgot a setting.
- `fault.started`, `fault.ended`: a fault began or ended.
"""

from joulie.api.units import Seconds
from joulie.sim.simulator.emulator.faults import ScheduledFault
from joulie.sim.simulator.emulator.node import NodeEmulator
from joulie.sim.simulator.emulator.snapshot import SimEvent
from joulie.sim.simulator.emulator.tree import WriteResult
from joulie.sim.world.profiles.cluster import SpecNode

_PREFIX = "joulie.sim."
_LONGEST_VALUE = 200


def of_write(node: str, result: WriteResult, now: Seconds) -> SimEvent:
    """Return the event for a write that was applied, rejected or forgotten."""
    written, effective = result.written[:_LONGEST_VALUE], result.effective[:_LONGEST_VALUE]
    attributes: dict[str, str | int | bool] = {
        "hw.id": result.component.id,
        f"{_PREFIX}file": result.path,
        f"{_PREFIX}outcome": result.outcome,
        f"{_PREFIX}value.written": written,
        f"{_PREFIX}value.effective": effective,
    }
    if result.component.type:
        attributes["hw.type"] = result.component.type
    if result.event == "write.rejected":
        attributes["error.type"] = result.outcome
    message = f"{result.path}: {written!r} reads {effective!r} ({result.outcome})"
    applied = result.event.endswith("applied")
    return SimEvent(
        _PREFIX + result.event, "INFO" if applied else "WARN", now, node, message, attributes
    )


def of_readiness(node: NodeEmulator, now: Seconds) -> SimEvent:
    """Return the event for a tree that was made or resumed."""
    attributes: dict[str, str | int | bool] = {
        f"{_PREFIX}profile": node.spec.pool.profile,
        f"{_PREFIX}pool": node.spec.pool.name,
        f"{_PREFIX}tree.resumed": node.resumed,
        f"{_PREFIX}tree.added": node.added,
    }
    message = "tree resumed" if node.resumed else "tree made"
    return SimEvent(f"{_PREFIX}node.ready", "INFO", now, node.spec.name, message, attributes)


def of_mismatch(node: SpecNode, found: str | None, now: Seconds) -> SimEvent:
    """Return the event for a Node that names another profile, `found`, or is missing (`None`)."""
    attributes = {
        "error.type": "node_missing" if found is None else "profile_mismatch",
        f"{_PREFIX}profile": node.pool.profile,
        f"{_PREFIX}node.profile": found or "",
    }
    problem = "there is no such Node" if found is None else "the Node names another profile"
    message = f"{problem}; apply the output of `joulie clusterspec render-nodes`"
    return SimEvent(f"{_PREFIX}node.mismatch", "WARN", now, node.name, message, attributes)


def of_fault(entry: ScheduledFault, now: Seconds) -> SimEvent:
    """Return the event for a fault that has just started or ended."""
    fault, verb = entry.fault, "started" if entry.active else "ended"
    attributes: dict[str, str | int | bool] = {
        f"{_PREFIX}fault.id": entry.id,
        f"{_PREFIX}fault.kind": fault.kind,
    }
    if fault.socket is not None:
        attributes |= {"hw.id": f"cpu{fault.socket}", "hw.type": "cpu"}
    if fault.gpu is not None:
        attributes |= {"hw.id": f"gpu{fault.gpu}", "hw.type": "gpu"}
    if fault.zone:
        attributes["joulie.cooling_zone.name"] = fault.zone
    name, message = f"{_PREFIX}fault.{verb}", f"{fault.kind} {verb}"
    return SimEvent(name, "WARN" if entry.active else "INFO", now, fault.node, message, attributes)
