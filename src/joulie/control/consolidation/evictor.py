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
    has_consolidation_taint,
    node_objection,
    record_of,
)
from joulie.api.units import Seconds
from joulie.control.consolidation import steps
from joulie.control.consolidation.movable import MovablePods, Obstacle, pods_to_move, ready_pods
from joulie.control.consolidation.search import Evacuation
from joulie.control.pods import PodInfo
from joulie.control.policy import AwakeDemand
from joulie.control.settings import AdaptiveSettings
from joulie.control.state import Change, ClusterState, NodeChange

# A ReplicaSet replaces a pod within this time, unless it has been scaled down meanwhile.
_TIME_TO_CREATE: Seconds = 30.0
_Reason = ConsolidationReason


class ConsolidationPlan(NamedTuple):
    """What consolidation asks of a driver. Any other node must lose its record and its taint."""

    records: Mapping[str, ConsolidationRecord] = {}
    evictions: Mapping[str, PodInfo] = {}  # by node; each is due until its pod is terminating
    changed: Collection[str] = ()  # the nodes for which either differs from the last plan


class Circumstances(NamedTuple):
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
        self._unready_at: dict[str, float] = {}  # when a node's replacement was last seen so

    @property
    def evicting(self) -> list[str]:
        """The nodes that still have pods to lose or to wait for."""
        return sorted(name for name in self.tainted if self.records[name].phase == "evicting")

    @property
    def wakes(self) -> set[str]:
        """The nodes that must be awake to take those pods."""
        return {self.records[name].wakes for name in self.tainted} & self._state.table.rows.keys()

    def needs_replan(self, change: Change) -> bool:
        """Whether a tainted node may now take its next step."""
        if not self.tainted:
            return False
        if isinstance(change, NodeChange):
            old, new = change
            changed = old.node is not new.node or old.sleep != new.sleep
            return changed and (new.name in self.tainted or new.name in self.wakes)
        waits = (self.records[name].under_way for name in self.tainted)
        workloads = {each.workload for each in waits if each}
        return any(p and (p.node in self.tainted or p.workload in workloads) for p in change)

    def advance(self, this: Circumstances) -> None:
        """Take the next step of each tainted node, and drop the records that have expired."""
        self._evictions, self.recheck_at = {}, math.inf
        for name in sorted(self.tainted):
            record = self.records[name]
            step = self._while_evicting if record.phase == "evicting" else self._while_emptied
            self._set(name, step(name, record, this))
        if this.now >= self.expires_at:
            ends = {n: steps.expires_at(r) for n, r in self.records.items() if not r.taints}
            for name, end in ends.items():
                if end <= this.now or not self._state.node(name).exists:
                    self._set(name, None)
            self.expires_at = min(
                (end for end in ends.values() if end > this.now), default=math.inf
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
        if record.under_way is None:
            self._unready_at.pop(name, None)
        if record.taints:
            self.tainted.add(name)
        else:
            self.tainted.discard(name)
            self._tainted_at.pop(name, None)
            self.expires_at = min(self.expires_at, steps.expires_at(record))

    def _while_emptied(
        self, name: str, record: ConsolidationRecord, this: Circumstances
    ) -> ConsolidationRecord:
        """The taint stays until sleep has put on its own, so that no other node's pods come."""
        info, demand = self._state.node(name), this.demand
        ends_at = steps.last_step_at(record) + self._sleep.after + self._timeout
        needed = name in demand.spare or name in demand.pending or pods_to_move(self._state, name)
        if needed or self._objection(name) or info.sleep.phase != "awake" or this.now >= ends_at:
            return steps.over(record, this.now)
        return record

    def _while_evicting(
        self, name: str, record: ConsolidationRecord, this: Circumstances
    ) -> ConsolidationRecord:
        now, node, pods = this.now, self._state.node(name).node, pods_to_move(self._state, name)
        awaited = record.under_way
        due = next((pod for pod in pods if awaited and pod.uid == awaited.pod_uid), None)

        def stopped(reason: ConsolidationReason, *, failed: bool) -> ConsolidationRecord:
            kept = steps.withdrawn(record) if due else record
            return steps.over(kept, now, reason.name, failed=failed)

        # An eviction that has been made is seen through, whatever the hour.
        if reason := self._objection(name) or (
            this.halt if pods and (due or not awaited) else None
        ):
            return stopped(reason, failed=False)
        if name in this.demand.pending:
            return stopped(_Reason.Needed, failed=True)
        if now >= (deadline := steps.last_step_at(record) + self._timeout):
            return stopped(
                _Reason.NotReplaced if awaited and not due else _Reason.Stuck, failed=True
            )
        self._recheck_by(deadline)
        if record_of(node) != record or not has_consolidation_taint(node):
            return record
        if due:
            if reason := this.movable().objection_to(due):
                return stopped(reason, failed=True)
            if this.movable().can_go_now(due):
                self._evictions[name] = due
            return record
        if awaited:
            if (uid := self._replacement(name, awaited.workload, awaited.ready, now)) is None:
                return record
            record = steps.replaced(record, uid, now)
        if not pods:
            return steps.emptied(record, now)
        step = self._next_eviction(name, record, pods, this)
        return stopped(step.reason, failed=True) if isinstance(step, Obstacle) else step

    def _next_eviction(
        self, name: str, record: ConsolidationRecord, pods: list[PodInfo], this: Circumstances
    ) -> ConsolidationRecord | Obstacle:
        """Returns the same record while it is too early for any of the pods."""
        # A pod that the scheduler had chosen this node for may still be on its way.
        settled_at = self._tainted_at.setdefault(name, this.now) + self._sleep.recheck
        if this.now < settled_at:
            self._recheck_by(settled_at)
            return record
        woken = self._state.node(record.wakes)
        if this.halt or (woken.managed and not (woken.up and woken.sleep.phase == "awake")):
            return record
        movable = this.movable()
        if obstacle := movable.obstacle_among(pods):
            return obstacle
        waits = (self.records[other].under_way for other in self.tainted if other != name)
        busy = {each.workload for each in waits if each}
        pod = next((p for p in pods if p.workload not in busy and movable.can_go_now(p)), None)
        if pod is None:
            return record
        if isinstance(found := this.recheck(name, pods), Obstacle):
            return found
        return steps.evicting(record, pod, ready_pods(self._state, pod.workload)[0], this.now)

    def _replacement(self, name: str, workload: str, before: int, now: float) -> str | None:
        """The UID of the pod that has replaced the evicted one; empty if none is to come."""
        ready, all_ready = ready_pods(self._state, workload)
        if not workload or (ready >= before and all_ready):
            pods = self._state.pods.by_workload.get(workload, {}).values()
            # Of pods that were created in one second, the last to be listed is the latest.
            newest = max(reversed(pods), key=lambda pod: pod.created_at, default=None)
            return newest.uid if newest else ""
        if not all_ready:
            self._unready_at[name] = now
        elif name in self._unready_at:  # it came and was deleted
            if now >= self._unready_at[name] + _TIME_TO_CREATE:
                return ""
            self._recheck_by(self._unready_at[name] + _TIME_TO_CREATE)
        return None

    def _objection(self, name: str) -> ConsolidationReason | None:
        info = self._state.node(name)
        if reason := node_objection(info.node):
            return reason
        return None if info.managed and info.up else _Reason.Unknown

    def _recheck_by(self, at: float) -> None:
        self.recheck_at = min(self.recheck_at, at)
