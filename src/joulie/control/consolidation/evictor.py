"""Leads each node that is being emptied through its evictions, one pod at a time.

It says what a node's record should be, and a driver stores that together with the taint. The node
takes no further step until the cluster shows both, so a new leader can go on from there.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from joulie.api.consolidation import (
    ConsolidationReason,
    ConsolidationRecord,
    PastEviction,
    has_consolidation_taint,
    node_objection,
    record_of,
)
from joulie.api.units import Seconds
from joulie.control.consolidation import steps
from joulie.control.consolidation.movable import MovablePods, Obstacle, pods_to_move, replicas_of
from joulie.control.consolidation.search import Evacuation
from joulie.control.pods import PodInfo
from joulie.control.policy import AwakeDemand
from joulie.control.settings import AdaptiveSettings
from joulie.control.state import Change, ClusterState, NodeChange

# A ReplicaSet replaces a pod within this time, unless it has been scaled down meanwhile.
_TIME_TO_CREATE: Seconds = 30.0
_CLOCK_SKEW: Seconds = 60.0  # between two leaders
_Reason = ConsolidationReason


class ConsolidationPlan(NamedTuple):
    """What consolidation asks of a driver. Any other node must lose its record and its taint."""

    records: Mapping[str, ConsolidationRecord] = {}
    evictions: Mapping[str, PodInfo] = {}  # by node; each is due until its pod is terminating
    changed: Collection[str] = ()  # the nodes for which either differs from the last plan


class PassInputs(NamedTuple):
    """What the nodes' steps depend on in one pass, beside the cluster."""

    now: float
    demand: AwakeDemand
    halt: ConsolidationReason | None  # why no pod may be evicted just now
    movable: Callable[[], MovablePods]
    recheck: Callable[[str, Sequence[PodInfo]], Evacuation | Obstacle]


class Evictor:
    """The records of all nodes, and the evictions that they call for."""

    def __init__(self, state: ClusterState, settings: AdaptiveSettings) -> None:
        found = ((name, record_of(info.node)) for name, info in state.nodes.items())
        self.records = {name: record for name, record in found if record}
        self.tainted = {name for name, record in self.records.items() if record.taints}
        self.recheck_at = math.inf  # when a step is due that should not wait for a measurement
        self.expires_at = -math.inf  # when the first record may be dropped
        self._state, self._sleep = state, settings.sleep
        self._timeout = settings.consolidation.timeout
        self._plan, self._changed = ConsolidationPlan(), set(self.records)
        self._evictions: dict[str, PodInfo] = {}
        self._tainted_at: dict[str, float] = {}
        self._gone_at: dict[str, float] = {}  # when a node's replacement was found deleted

    @property
    def evicting(self) -> list[str]:
        """The nodes that still have pods to lose or to wait for."""
        return sorted(name for name in self.tainted if self.records[name].phase == "evicting")

    @property
    def wakes(self) -> set[str]:
        """The nodes that must be awake to take those pods."""
        return {self.records[name].wakes for name in self.tainted} & self._state.table.rows.keys()

    @property
    def disrupted(self) -> dict[str, int]:
        """The workloads of which a pod is being moved, each with the number of pods that it had."""
        waits = (self.records[name].awaited for name in self.tainted)
        return {each.workload: each.ready for each in waits if each and each.workload}

    def needs_replan(self, change: Change) -> bool:
        """Whether a tainted node may now take its next step."""
        if not self.tainted:
            return False
        if isinstance(change, NodeChange):
            old, new = change
            changed = old.node is not new.node or old.sleep != new.sleep
            return changed and (new.name in self.tainted or new.name in self.wakes)
        workloads = self.disrupted
        return any(p and (p.node in self.tainted or p.workload in workloads) for p in change)

    def advance(self, inputs: PassInputs) -> None:
        """Take the next step of each tainted node, and drop the records that have expired."""
        self._evictions, self.recheck_at = {}, math.inf
        for name in sorted(self.tainted):
            record = self.records[name]
            step = self._while_evicting if record.phase == "evicting" else self._while_emptied
            self._set(name, step(name, record, inputs))
        if inputs.now >= self.expires_at:
            ends = {n: steps.expires_at(r) for n, r in self.records.items() if not r.taints}
            for name, end in ends.items():
                if end <= inputs.now or not self._state.node(name).exists:
                    self._set(name, None)
            self.expires_at = min(
                (end for end in ends.values() if end > inputs.now), default=math.inf
            )

    def begin(self, name: str, evacuation: Evacuation, now: float) -> None:
        """Start to empty a node."""
        last = self.records.get(name)
        self._set(name, steps.begun(last, evacuation.gain_w, evacuation.wakes, now))

    def plan(self) -> ConsolidationPlan:
        """The outcome of this pass."""
        last, changed, self._changed = self._plan, self._changed, set()
        records = dict(self.records) if changed else last.records
        changed.update(name for name, _ in self._evictions.items() ^ last.evictions.items())
        self._plan = ConsolidationPlan(records, self._evictions, sorted(changed))
        return self._plan

    def _set(self, name: str, record: ConsolidationRecord | None) -> None:
        if record == self.records.get(name):
            return
        self._changed.add(name)
        if record is None:
            del self.records[name]
            return
        self.records[name] = record
        self._gone_at.pop(name, None)
        if record.taints:
            self.tainted.add(name)
        else:
            self.tainted.discard(name)
            self._tainted_at.pop(name, None)
            self.expires_at = min(self.expires_at, steps.expires_at(record))

    def _while_emptied(
        self, name: str, record: ConsolidationRecord, inputs: PassInputs
    ) -> ConsolidationRecord:
        """The taint stays until sleep has put on its own, so that no other node's pods come."""
        info, demand = self._state.node(name), inputs.demand
        ends_at = steps.last_step_at(record) + self._sleep.after + self._timeout
        needed = name in demand.spare or name in demand.pending or pods_to_move(self._state, name)
        if (
            needed
            or self._objection(name, inputs.now)
            or info.sleep.phase != "awake"
            or inputs.now >= ends_at
        ):
            return steps.ended(record, inputs.now)
        return record

    def _while_evicting(
        self, name: str, record: ConsolidationRecord, inputs: PassInputs
    ) -> ConsolidationRecord:
        now, node, pods = inputs.now, self._state.node(name).node, pods_to_move(self._state, name)
        awaited = record.awaited
        due = next((pod for pod in pods if awaited and pod.uid == record.under_way), None)

        def stopped(reason: ConsolidationReason, *, failed: bool) -> ConsolidationRecord:
            kept = steps.withdrawn(record) if due else record
            return steps.ended(kept, now, reason.name, failed=failed)

        # An eviction that has been made is seen through, whatever the hour.
        halt = inputs.halt if pods and (due or not awaited) else None
        if reason := self._objection(name, now) or halt:
            return stopped(reason, failed=False)
        if name in inputs.demand.pending:
            return stopped(_Reason.CapacityNeeded, failed=True)
        if now >= (deadline := steps.last_step_at(record) + self._timeout):
            was_evicted = awaited and not due
            reason = _Reason.ReplacementTimedOut if was_evicted else _Reason.EvictionTimedOut
            return stopped(reason, failed=True)
        self._recheck_by(deadline)
        if record_of(node) != record or not has_consolidation_taint(node):
            return record
        if awaited and not due and (record := self._await(name, record, awaited, now)).awaited:
            return record
        if not pods:
            return steps.emptied(record, now)
        step = self._ask(name, due, pods, inputs) if due else self._next(name, pods, inputs)
        if isinstance(step, Obstacle):
            return stopped(step.reason, failed=True)
        if step is None:
            return record
        return steps.evicting(record, step, len(replicas_of(self._state, step.workload)), now)

    def _next(
        self, name: str, pods: list[PodInfo], inputs: PassInputs
    ) -> PodInfo | Obstacle | None:
        """The pod to evict next; `None` while it is too early for any of them."""
        # A pod that the scheduler had chosen this node for may still be on its way.
        settled_at = self._tainted_at.setdefault(name, inputs.now) + self._sleep.recheck
        if inputs.now < settled_at:
            self._recheck_by(settled_at)
            return None
        woken = self._state.node(self.records[name].wakes)
        if inputs.halt or (woken.managed and not (woken.up and woken.sleep.phase == "awake")):
            return None
        movable = inputs.movable()
        if obstacle := movable.obstacle_among(pods):
            return obstacle
        waits = (self.records[other].awaited for other in self.tainted if other != name)
        busy = {each.workload for each in waits if each}
        pod = next((p for p in pods if p.workload not in busy and movable.can_go_now(p)), None)
        found = pod and inputs.recheck(name, pods)
        return found if isinstance(found, Obstacle) else pod

    def _ask(
        self, name: str, pod: PodInfo, pods: list[PodInfo], inputs: PassInputs
    ) -> Obstacle | None:
        """Have the recorded eviction asked for, as long as it still passes every check."""
        if reason := inputs.movable().objection_to(pod):
            return Obstacle(reason)
        if not inputs.movable().can_go_now(pod):
            return None
        if isinstance(found := inputs.recheck(name, pods), Obstacle):
            return found
        self._evictions[name] = pod
        return None

    def _await(
        self, name: str, record: ConsolidationRecord, eviction: PastEviction, now: float
    ) -> ConsolidationRecord:
        """Follow an evicted pod's replacement, until it is Ready or no longer wanted."""
        pods = replicas_of(self._state, eviction.workload)
        all_ready = all(pod.ready for pod in pods)
        is_there = any(pod.uid == eviction.replacement_uid for pod in pods)
        if len(pods) >= eviction.ready:
            if pods and not is_there:
                # Of the pods that were created in one second, it is one that is not Ready yet.
                newest = max(reversed(pods), key=lambda pod: (pod.created_at, not pod.ready))
                record = steps.with_replacement(record, newest.uid)
            return steps.replaced(record, now) if all_ready else record
        if not (eviction.replacement_uid and all_ready):
            self._gone_at.pop(name, None)
            return record
        # It was created, so the workload has been scaled down since, unless another pod follows.
        if now < (settled_at := self._gone_at.setdefault(name, now) + _TIME_TO_CREATE):
            self._recheck_by(settled_at)
            return record
        return steps.replaced(record, now)

    def _objection(self, name: str, now: float) -> ConsolidationReason | None:
        info = self._state.node(name)
        if reason := node_objection(info.node):
            return reason
        if steps.last_step_at(self.records[name]) > now + _CLOCK_SKEW:
            return _Reason.ClockSetBack
        if not info.managed:
            return _Reason.NotManaged
        return None if info.up else _Reason.NodeNotReady

    def _recheck_by(self, at: float) -> None:
        self.recheck_at = min(self.recheck_at, at)
