"""One pass of the controller: from the cluster's state and its readings to a plan for each node."""

import math
from collections.abc import Collection, Mapping
from enum import Enum
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from joulie.api.core import Taint
from joulie.api.labels import digest
from joulie.api.times import format_time, parse_time
from joulie.api.twin import (
    AdaptiveStatus,
    GpuPodLimit,
    PowerMeasurement,
)
from joulie.api.workload_policies import WorkloadStatus
from joulie.control.caps import gpu_cap_holds
from joulie.control.changes import ChangeReader, Timers
from joulie.control.columns import GPUS, Floats, NodeClass, take_rows
from joulie.control.conditions import (
    AGENT_ASLEEP,
    AGENT_CURRENT,
    AGENT_SILENCE,
    DesiredCondition,
    agent_reporting,
)
from joulie.control.consolidation.evictor import ConsolidationPlan
from joulie.control.consolidation.planner import ConsolidationPlanner
from joulie.control.deferral.planner import DeferralPlan, DeferralPlanner
from joulie.control.energy.calibration import Calibration
from joulie.control.figures import FleetFigures
from joulie.control.intent import IntentInputs, intent_for
from joulie.control.min_awake import AwakeMinimum
from joulie.control.node_plan import NodePlan
from joulie.control.nodes import NodeInfo
from joulie.control.pods import PodInfo
from joulie.control.policy import AwakeDemand, Decision, NodeDecision
from joulie.control.readings import Readings
from joulie.control.registry import PolicyEntry
from joulie.control.settings import PlanSettings
from joulie.control.shedding.plan import SheddingPlan
from joulie.control.shedding.planner import PolicyView, SheddingPlanner
from joulie.control.sleep import SleepPlanner, SleepTransition
from joulie.control.state import Change, ClusterState, NodeChange, PodChange
from joulie.control.table import NodeTable
from joulie.control.taints import TaintPlanner

_NO_DECISION = NodeDecision()


class Plan(NamedTuple):
    """What every managed node should do. It is the only way from a decision to a node.

    A plan never changes once it is made, so metrics may read it from another thread.
    """

    nodes: Mapping[str, NodePlan] = {}
    changed: Collection[str] = ()  # the nodes that differ from the last plan, or have left it
    transitions: Mapping[str, SleepTransition] = {}
    figures: FleetFigures | None = None  # None until power and facility have been measured
    recheck_at: float = math.inf  # when to plan again without waiting for the next measurement
    stable_until: float = math.inf  # until then, only a change or a new reading alters the plan
    taints: Mapping[str, frozenset[Taint]] = {}  # the steering taints of any node that has some
    retainted: Collection[str] = ()  # the nodes for which those differ from the last plan
    consolidation: ConsolidationPlan = ConsolidationPlan()
    # By the key of each WorkloadPolicy whose signal the policy follows. Unchanged, it is the same.
    workloads: Mapping[str, tuple[WorkloadStatus, ...]] = {}
    waiting: Mapping[str, str] = {}  # by pod's key, the node that has to boot for it
    shedding: SheddingPlan = SheddingPlan()
    deferral: DeferralPlan = DeferralPlan()


class Planner:
    """Runs a policy, and turns its decisions into caps, presets, taints and steps of sleep.

    Plan after each measurement, at `Plan.recheck_at`, whenever `needs_replan` says so, and when
    the state's `grid_version` has risen.
    """

    def __init__(self, state: ClusterState, settings: PlanSettings, entry: PolicyEntry) -> None:
        self.calibration = Calibration(state)
        self._state = state
        self._settings = settings
        self._entry = entry
        self._intent_for = lru_cache(maxsize=4096)(partial(intent_for, entry.twin_name, settings))
        self._sleep = SleepPlanner(state, settings.adaptive.sleep)
        self._minimum = AwakeMinimum(state, settings.adaptive.sleep)
        self._taints = TaintPlanner(state, settings.adaptive)
        self._shedding = SheddingPlanner(state, settings, self.calibration)
        self._deferral = DeferralPlanner(state, settings)
        self._steers = entry.steers(settings.adaptive)
        self._sleeps = entry.sleeps(settings.adaptive)
        self._changes = ChangeReader(state.node_changes)
        self._pod_changes = ChangeReader(state.pod_changes)
        self._silences = Timers()  # when each agent will count as silent
        self._plan, self._planned_at = Plan(), -math.inf
        self._start_afresh()

    def needs_replan(self, change: Change) -> bool:
        """Whether this change cannot wait for the pass after the next measurement."""
        if self._consolidation and self._consolidation.needs_replan(change):
            return True
        if self._plan.shedding.active and isinstance(change, PodChange) and _moves_power(change):
            return True
        if isinstance(change, NodeChange):
            return self._node_needs_replan(change) or self._sleep.needs_replan(change)
        return self._table is not None and self._pod_needs_replan(change)

    def is_urgent(self, change: Change) -> bool:
        """Whether a performance pod has come to a node that is planned to be limited."""
        pod = change.new
        if not (isinstance(pod, PodInfo) and pod.demand.performance) or _only_status(change):
            return False
        planned = self._plan.nodes.get(pod.node)
        return planned is not None and (
            planned.intent.node_class is NodeClass.ECO or bool(planned.gpu_pods)
        )

    def plan(self, readings: Readings, now: float) -> Plan:
        """Make the next plan."""
        plan = self._plan_nodes(readings, now)
        shedding = self._shedding.plan
        deferral = self._deferral.plan(readings.forecasts, shedding, now)
        self._plan = plan._replace(
            shedding=shedding,
            deferral=deferral,
            recheck_at=min(plan.recheck_at, shedding.recheck_at, deferral.recheck_at),
            stable_until=min(plan.stable_until, shedding.stable_until, deferral.recheck_at),
        )
        return self._plan

    def _plan_nodes(self, readings: Readings, now: float) -> Plan:
        state, sleep = self._state, self._sleep
        if state.released or not state.table.names:
            left, marked = list(self._plan.nodes), list(self._plan.consolidation.records)
            if left:
                self._start_afresh()
            taints = self._taints.plan(None, now, holds_back=self._steers and not state.released)
            steps = sleep.plan(None, now)
            self._shedding.update(readings, None, now)
            state.shedding = frozenset()
            return Plan(
                {},
                left,
                steps,
                None,
                sleep.recheck_at,
                math.inf,
                *taints,
                ConsolidationPlan(changed=marked),
            )

        table, decision = state.table, self._policy.decide(readings, now)
        awake, least = decision.awake, None
        if awake and self._sleeps:
            least = self._least_awake(awake, decision, now) if state.demand_responses else None
            sheds = least and self._shedding.plan.sleeps_spare
            awake = least if sheds else self._minimum.added_to(awake, now)
        left, due = self._follow(table), self._due(table, decision, now)
        due.update(self.calibration.observe(readings))
        moves, open_nodes = ConsolidationPlan(), decision.open
        timed: list[Decision | SleepPlanner | ConsolidationPlanner] = [decision, sleep]
        if awake and (consolidation := self._consolidator()):
            moves = consolidation.plan(decision.schedule, awake, sleep.held_until, now)
            awake = awake._replace(spare=awake.spare | consolidation.awake)
            open_nodes = consolidation.ranks(open_nodes)
            due |= consolidation.restated
            timed.append(consolidation)
        transitions = sleep.plan(awake if self._sleeps else None, now)
        taints = self._taints.plan(open_nodes, now, holds_back=self._steers)
        due &= table.rows.keys()
        for name in due:
            self._usual[name] = self._plan_node(name, decision, now)
        for name in sleep.retimed - due:
            self._usual[name] = self._retimed(self._usual[name])
        changed = self._shed(due | sleep.retimed, decision, least, readings, now)
        nodes, figures = self._with(table, changed, left), None
        if readings.power and readings.facility:
            capacity, has_air = self._settings.rack_capacity_watts, bool(self._decisions)
            wall = partial(self.calibration.wall_power, readings)
            figures = FleetFigures(
                table, readings.power, readings.facility, self._ratings, capacity, has_air, wall
            )
        return Plan(
            nodes,
            [*sorted(changed), *left],
            transitions,
            figures,
            min(part.recheck_at for part in timed),
            min(
                min(part.stable_until for part in (*timed, self._minimum, self._taints)),
                self._silences.next_at,
            ),
            *taints,
            moves,
            decision.workloads,
            awake.waiting if awake else {},
        )

    def _least_awake(self, awake: AwakeDemand, decision: Decision, now: float) -> AwakeDemand:
        """The demand while power is shed, which keeps spare room only for performance pods."""
        spare = awake.spare & decision.pool.keys()
        return self._minimum.added_to(awake._replace(spare=spare, at_once=True), now)

    def _shed(
        self,
        replanned: set[str],
        decision: Decision,
        least: AwakeDemand | None,
        readings: Readings,
        now: float,
    ) -> dict[str, NodePlan]:
        """Lay the limits of demand response over the policy's plans. Returns those that changed."""
        contended = decision.schedule.contended if decision.schedule else ()
        needed = {*least.spare, *least.pending} if least else None
        before, view = (
            self._shedding.limits,
            PolicyView(self._usual, decision.service_bound, contended, needed),
        )
        self._shedding.update(readings, view, now)
        limits, changed = self._shedding.limits, {}
        self._state.shedding = frozenset(limits)
        replanned |= {n for n in before.keys() | limits.keys() if before.get(n) != limits.get(n)}
        for name in sorted(replanned & self._usual.keys()):  # this is the order of the plan
            usual = self._usual[name]
            planned = limits[name].laid_over(usual) if name in limits else usual
            if planned != self._plan.nodes.get(name):
                changed[name] = planned
        return changed

    def _start_afresh(self) -> None:
        """Forget every node, as when none has been planned yet."""
        self._policy = self._entry.policy(self._state, self._settings)
        self._consolidation: ConsolidationPlanner | None = None
        self._table: NodeTable | None = None
        self._ratings: Floats = np.zeros((2, 0))  # for `FleetFigures`
        self._pool: Mapping[str, Enum] = {}
        self._decisions: dict[str, NodeDecision] = {}
        self._usual: dict[str, NodePlan] = {}  # without the limits of demand response
        self._common: object = None  # what bears on every node's plan

    def _consolidator(self) -> ConsolidationPlanner | None:
        """It reads the nodes' records as it is made, so that is left until they are known."""
        adaptive = self._settings.adaptive
        if not self._consolidation and self._entry.consolidates(adaptive):
            self._consolidation = ConsolidationPlanner(self._state, adaptive)
        return self._consolidation

    def _node_needs_replan(self, change: NodeChange) -> bool:
        old, new = change
        if not (old.managed or new.managed):
            return False
        if old.traits is not new.traits or _circumstances(old) != _circumstances(new):
            return True
        planned = self._plan.nodes.get(new.name)
        silent = planned and planned.intent.inputs.agent not in (AGENT_CURRENT, AGENT_ASLEEP)
        # A heartbeat that is set back may make the agent count as silent at once.
        set_back = (new.heard_at or 0.0) < (old.heard_at or 0.0)
        return set_back or (bool(silent) and old.heard_at != new.heard_at)

    def _pod_needs_replan(self, change: PodChange) -> bool:
        for pod in () if _only_status(change) else change:
            if pod and pod.node and self._is_outdated_by(pod):
                return True
        return self._policy.needs_replan(change)

    def _is_outdated_by(self, pod: PodInfo) -> bool:
        """Whether the plan of the pod's node no longer suits the pods that are there."""
        if (planned := self._plan.nodes.get(pod.node)) is None:
            return False
        inputs = planned.intent.inputs
        if pod.demand.performance and inputs.node_class is not self._class_of(pod.node):
            return True
        if pod.demand.performance and planned.gpu_pods:  # it may have got a limited pod's cards
            return True
        if pod.demand.gpu_units >= 2 and inputs.multi_gpu_pod != self._has_multi_gpu_pod(pod.node):
            return True
        return pod.node in self._state.sleepers and not pod.daemon_or_static

    def _follow(self, table: NodeTable) -> list[str]:
        """Move to a new table, and return the nodes that have left."""
        if table is self._table:
            return []
        former = self._table.rows_of(table.names) if self._table else np.full(len(table.names), -1)
        self._table, self._ratings = table, take_rows(self._ratings, former, np.nan)
        left = sorted(self._plan.nodes.keys() - table.rows.keys())
        for name in left:
            self._decisions.pop(name, None)
            del self._usual[name]
        return left

    def _due(self, table: NodeTable, decision: Decision, now: float) -> set[str]:
        """The nodes whose plan may have changed."""
        state, pool, planned = self._state, decision.pool, self._usual
        due = self._changes.take()
        due.update(decision.nodes, self._silences.take_due(now))
        self._decisions.update(decision.nodes)
        if pool is not self._pool and pool != self._pool:
            due.update(pool.keys() ^ self._pool.keys())
            due.update(name for name, why in self._pool.items() if pool.get(name) is not why)
        self._pool = pool
        for name in self._pod_changes.take() & planned.keys():
            inputs = planned[name].intent.inputs
            node_class, multi_gpu_pod = self._class_of(name), self._has_multi_gpu_pod(name)
            if (inputs.node_class, inputs.multi_gpu_pod) != (node_class, multi_gpu_pod) or (
                inputs.facts.gpu_holders_known and planned[name].gpu_pods != self._gpu_pods(name)
            ):
                due.add(name)
        common = decision.eco_reason, state.pods_known, state.hardware_known
        # A clock that is set back undoes what the timers have done.
        if common != self._common or now < self._planned_at:
            due.update(table.names)
        self._common, self._planned_at = common, now
        return due

    def _class_of(self, name: str) -> NodeClass:
        if name in self._pool or self._state.nodes[name].traits.facts.outside_pilot:
            return NodeClass.PERFORMANCE
        # Where pods cannot be read, any node may be running one that must stay fast.
        draining = self._state.pods.on(name).performance_pods or not self._state.pods_known
        return NodeClass.DRAINING if draining else NodeClass.ECO

    def _has_multi_gpu_pod(self, name: str) -> bool:
        matters = self._settings.governors.sustained_only_multi_gpu
        return matters and self._state.pods.on(name).has_multi_gpu_pod

    def _gpu_pods(self, name: str) -> tuple[GpuPodLimit, ...]:
        """The pods that have limits of their own or, under a budget, must give way to others."""
        if chosen := self._decisions.get(name, _NO_DECISION).gpu_pods:
            return chosen
        info, usage = self._state.nodes[name], self._state.pods.on(name)
        ceiling = info.hardware and info.hardware.spec.ceiling
        if not (ceiling and ceiling.gpu_watts and usage.performance_requested[GPUS]):
            return ()
        if not (info.traits.facts.gpu_holders_known and self._settings.adaptive.per_gpu):
            return ()
        keys = sorted(pod.key for pod in usage.standard_gpu_pods) if self._state.pods_known else ()
        return tuple(GpuPodLimit(digest(key)) for key in keys)

    def _plan_node(self, name: str, decision: Decision, now: float) -> NodePlan:
        info, chosen = self._state.nodes[name], self._decisions.get(name)
        agent = self._agent_reporting(info, now)
        inputs = IntentInputs(
            info.traits.facts,
            info.traits.governors,
            self._class_of(name),
            decision.pool.get(name, decision.eco_reason),
            agent if self._state.hardware_known else None,
            info.agent.gpu_cap_result,
            self._has_multi_gpu_pod(name),
            chosen.limit if chosen else None,
            info.sleep_allowed,
            bool(chosen and chosen.gpu_pods),
            chosen.why_no_cpu_cap if chosen else "",
        )
        adaptive = None
        if chosen or self._sleeps:
            limited = inputs.node_class is NodeClass.ECO or inputs.limits_each_gpu
            enforced = limited and agent in (AGENT_CURRENT, AGENT_ASLEEP)
            adaptive = self._adaptive_status(info, chosen or _NO_DECISION, enforced=enforced)
        learnt = self.calibration.statuses.get(name)
        return NodePlan(name, self._intent_for(inputs), adaptive, self._gpu_pods(name), learnt)

    def _retimed(self, planned: NodePlan) -> NodePlan:
        """The plan of a node of which nothing has changed but the timers of its sleep."""
        name, status = planned.name, planned.adaptive
        idle, held = self._sleep.idle_since.get(name), self._sleep.awake_until.get(name)
        status = status and replace(status, idle_since=_stamp(idle), awake_until=_stamp(held))
        return planned._replace(adaptive=status)

    def _agent_reporting(self, info: NodeInfo, now: float) -> DesiredCondition:
        if info.down:
            return AGENT_ASLEEP
        heard_at = info.heard_at
        if heard_at and info.sleep.cycles:  # silence counts from the moment that the node woke
            heard_at = max(heard_at, parse_time(info.sleep.since) or 0.0)
        finding = agent_reporting(info.traits.facts, heard_at, now)
        if heard_at and finding is AGENT_CURRENT:
            self._silences.set(info.name, heard_at + AGENT_SILENCE + 1)
        return finding

    def _adaptive_status(
        self, info: NodeInfo, chosen: NodeDecision, *, enforced: bool
    ) -> AdaptiveStatus:
        """A limit that nothing enforces is predicted to do nothing."""
        if chosen.limit.gpu_cap_w or any(each.cap_watts_per_gpu for each in chosen.gpu_pods):
            enforced &= gpu_cap_holds(info.traits.facts, info.agent.gpu_cap_result)
        return AdaptiveStatus(
            predicted_slowdown_pct=round(100 * chosen.slowdown, 2) if enforced else 0.0,
            predicted_saving_pct=round(100 * chosen.saving, 2) if enforced else 0.0,
            may_sleep=info.may_sleep,
            cpu_cap_watts=chosen.limit.cpu_cap_w or None,
            cpu_cap_changed_at=_stamp(chosen.cpu_cap_changed_at),
            surplus_since=_stamp(chosen.surplus_since),
            idle_since=_stamp(self._sleep.idle_since.get(info.name)),
            awake_until=_stamp(self._sleep.awake_until.get(info.name)),
            consolidation=self._consolidation.statuses.get(info.name)
            if self._consolidation
            else None,
            unlimited_services=chosen.unlimited_services,
            kept_asleep_by_budget=info.unpowered,
        )

    def _with(
        self, table: NodeTable, changed: Mapping[str, NodePlan], left: Collection[str]
    ) -> Mapping[str, NodePlan]:
        """The last plan's nodes with these changes. That plan's own are left as they were."""
        if not (changed or left):
            return self._plan.nodes
        last = self._plan.nodes
        nodes, self._ratings = {**last, **changed}, self._ratings.copy()
        for name in left:
            del nodes[name]
        for name, planned in changed.items():
            if name in last and last[name].intent is planned.intent:
                continue
            rated = planned.intent.status.power_measurement or PowerMeasurement()
            self._ratings[:, table.rows[name]] = rated.node_capped_power_w, rated.node_tdp_w
        return nodes


def _only_status(change: Change) -> bool:
    """Whether a pod has only become Ready or ceased to be, which no limit depends on."""
    old, new = change
    return (
        isinstance(old, PodInfo)
        and isinstance(new, PodInfo)
        and replace(old, ready=new.ready) == new
    )


def _moves_power(change: PodChange) -> bool:
    """Whether a pod has been bound, has begun to run, or has ceased to."""
    before, after = ((pod.node, pod.running) if pod else ("", False) for pod in change)
    return before != after


def _circumstances(info: NodeInfo) -> object:
    """What bears on a node's plan, beside its traits, its pods and its own sleep."""
    ready = info.down or info.sleep.phase == "closing" or info.up
    return info.managed, ready, info.agent, info.sleep_allowed, info.unpowered


@lru_cache(maxsize=2**14)
def _stamp(at: float | None) -> str | None:
    return None if at is None else format_time(at)
