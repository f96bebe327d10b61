"""Joins the cluster's objects into rows and a summary."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from joulie.api import labels
from joulie.api.budgets import PowerBudget
from joulie.api.consolidation import ConsolidationReason, has_consolidation_taint
from joulie.api.core import Node, Pod, Taint, find_condition
from joulie.api.evictions import Protection, protection_of
from joulie.api.gpus import gpu_count, gpu_offer
from joulie.api.hardware import HardwareStatus
from joulie.api.pod_details import DetailedPod, OwnedPod
from joulie.api.pods import Demand, demand_of, is_active, is_performance
from joulie.api.quantities import parse_quantity
from joulie.api.taints import STANDBY_RANK, rank_of
from joulie.api.times import parse_time
from joulie.api.twin import NodeTwin, PowerMeasurement, TwinSpec, sleep_phase
from joulie.api.units import GIB, Seconds
from joulie.kube.errors import NotFound
from joulie.kube.resources import (
    CONFIG_MAPS,
    DETAILED_PODS,
    DISRUPTION_BUDGETS,
    HOSTS,
    NODE_HARDWARES,
    NODE_TWINS,
    NODES,
    PODS,
    POWER_BUDGETS,
    WORKLOAD_POLICIES,
)
from joulie.plugin.annotations import AnnotationMistakes
from joulie.plugin.gpu_limits import gpu_limit_of, limited_pods
from joulie.plugin.limits import NodeLimits
from joulie.plugin.pending import PendingPods
from joulie.plugin.protections import PodProtections
from joulie.plugin.rows import (
    DORMANT_PHASES,
    BudgetRow,
    NodeRow,
    PodRow,
    Summary,
    consolidation_status,
    measured_watts,
)
from joulie.plugin.source import ListedObjects, explain

if TYPE_CHECKING:
    from joulie.plugin.policies import PodPolicies

STALE_AFTER: Seconds = 300.0  # where the extender, by default, stops trusting a status
UNMANAGED = "unmanaged"
CLASSES = ("performance", "eco", "draining")

_NO_NODE, _NO_HARDWARE = Node(), HardwareStatus()
_NO_AGENT = ("NoNodeHardware", "NodeHardwareStale")
_NO_TWIN = NodeTwin(spec=TwinSpec("", "performance"))


@dataclass
class _Requests:
    """The number of pods on one node, and the sum of their requests."""

    pods: int = 0
    performance_pods: int = 0
    cores: float = 0.0
    memory_gib: float = 0.0
    gpus: float = 0.0


class ClusterSnapshot:
    """The cluster at one moment. Each part is worked out when it is first asked for.

    A view that needs to know more reads `HOSTS` in place of `NODES`, and likewise `DETAILED_PODS`.
    """

    def __init__(self, objects: ListedObjects, now: float) -> None:
        self.objects, self.now = objects, now
        self.twins = {twin.spec.node_name: twin for twin in objects.of(NODE_TWINS)}
        nodes = (*objects.of(NODES), *objects.of(HOSTS))
        self.nodes = {node.metadata.name: node for node in nodes}
        self.hardware = {found.spec.node_name: found for found in objects.of(NODE_HARDWARES)}
        self.release = next(iter(objects.of(CONFIG_MAPS)), None)
        asked = {PODS, DETAILED_PODS} & {*objects.items, *objects.failures}
        self.pods_known = bool(asked) and asked <= objects.items.keys()
        self.pods_failure = objects.failures.get(PODS) or objects.failures.get(DETAILED_PODS)
        self.disruption_budgets_known = DISRUPTION_BUDGETS in objects.items
        self.twins_known = NODE_TWINS in objects.items
        no_crd = isinstance(objects.failures.get(WORKLOAD_POLICIES), NotFound)
        self.policies_known = WORKLOAD_POLICIES in objects.items or no_crd
        self._policy_namespaces = {p.metadata.namespace for p in objects.of(WORKLOAD_POLICIES)}
        self._demands: dict[bytes, Demand] = {}
        self._limits: dict[str, NodeLimits] = {}

    @cached_property
    def node_rows(self) -> list[NodeRow]:
        """A row for each node that has a twin, by name."""
        return [self.node_row(name) for name in sorted(self.twins)]

    @cached_property
    def pod_rows(self) -> list[PodRow]:
        """A row for each active pod on those nodes, or on any if they are unknown, by name."""
        nodes = self.twins if self.twins_known else filter(None, self._pods)
        return sorted(
            (row for name in nodes for row in self.pods_on(name)),
            key=lambda row: (row.namespace, row.name),
        )

    @cached_property
    def pending_rows(self) -> list[PodRow]:
        """A row for each active pod that has no node, with the reason, by name."""
        pending = PendingPods(self)
        rows = (
            replace(self._pod_row(pod, performance, demand), waiting=pending.why(pod))
            for pod, performance, demand in self._pods.get("", ())
            if isinstance(pod, DetailedPod)
        )
        return sorted(rows, key=lambda row: (row.namespace, row.name))

    @cached_property
    def waiting_rows(self) -> list[PodRow]:
        """Those of them that wait for Joulie."""
        return [row for row in self.pending_rows if row.waiting and row.waiting.is_for_joulie]

    @cached_property
    def kept_asleep(self) -> list[str]:
        """The nodes that a power budget has no watts to wake."""
        statuses = ((name, twin.status.adaptive) for name, twin in self.twins.items())
        return sorted(name for name, each in statuses if each and each.kept_asleep_by_budget)

    def limits_on(self, name: str) -> NodeLimits:
        """The limits on a node."""
        if name not in self._limits:
            twin = self.twins.get(name, _NO_TWIN)
            silent = any(c.reason in _NO_AGENT for c in twin.status.conditions)
            self._limits[name] = NodeLimits(twin, self.hardware.get(name), has_agent=not silent)
        return self._limits[name]

    @cached_property
    def budget_rows(self) -> list[BudgetRow]:
        """A row for each PowerBudget, by name."""
        return sorted(map(_budget_row, self.objects.of(POWER_BUDGETS)), key=lambda row: row.name)

    def budgets_of(self, node: Node) -> list[BudgetRow]:
        """The rows of the budgets that select a node."""
        return [
            _budget_row(budget)
            for budget in self.objects.of(POWER_BUDGETS)
            if budget.spec.node_selector.compiled().matches(node.metadata.labels)
        ]

    def pods_on(self, name: str) -> list[PodRow]:
        """The rows of the active pods on a node."""
        return [self._pod_row(*each) for each in self._pods.get(name, ())]

    def detailed_pods_on(self, name: str) -> list[DetailedPod]:
        """The pods on a node, by namespace and name, with those that are being deleted."""
        return sorted(self._detailed_pods.get(name, ()), key=lambda pod: pod.metadata.key)

    @cached_property
    def pod_names(self) -> dict[str, str]:
        """The `namespace/name` of each pod that could be listed, by its UID."""
        return {pod.metadata.uid: pod.metadata.key for pod in self.objects.of(DETAILED_PODS)}

    @cached_property
    def protections(self) -> PodProtections:
        """What keeps pods from being moved. It holds only if whole namespaces were listed."""
        of = self.objects.of
        return PodProtections(of(DETAILED_PODS), of(DISRUPTION_BUDGETS), self._protection, self.now)

    @cached_property
    def policies(self) -> "PodPolicies | None":
        """The WorkloadPolicies, if there are any."""
        if not self._policy_namespaces:
            return None
        from joulie.plugin.policies import PodPolicies

        return PodPolicies(self.objects.of(WORKLOAD_POLICIES))

    def own_terms(self, pod: Pod) -> Demand:
        """The class and the slowdown limit that a pod states itself, without its requests."""
        return demand_of(pod, self._profile_label(pod), {})

    @cached_property
    def consolidation_reported(self) -> bool:
        """Whether any twin tells of consolidation, which is all that shows that it is on."""
        return any(map(consolidation_status, self.twins.values()))

    @cached_property
    def summary(self) -> Summary:
        """The totals and means of the node rows."""
        rows, failure = self.node_rows, self.pods_failure
        eco = [row for row in rows if row.node_class == "eco"]
        known, budgets = self.pods_known, () if self.release else self.objects.of(POWER_BUDGETS)
        pods = (each[0] for name in self.twins for each in self._pods.get(name, ()))
        return Summary(
            nodes=dict.fromkeys(CLASSES, 0) | Counter(row.node_class for row in rows),
            pods=sum(row.pods or 0 for row in rows) if known else None,
            performance_pods=sum(row.performance_pods or 0 for row in rows) if known else None,
            misplaced_pods=sum(row.performance_pods or 0 for row in eco) if known else None,
            pods_error=explain(PODS, failure) if failure and not known else "",
            measured_power_w=total(row.measured_power_w for row in rows),
            wall_power_w=total(row.wall_power_w for row in rows),
            capped_power_w=total(row.capped_power_w for row in rows),
            tdp_w=total(row.tdp_w for row in rows),
            power_trend_w_per_min=total(row.power_trend_w_per_min for row in rows),
            avg_headroom_pct=_mean(row.headroom_pct for row in rows),
            avg_cooling_stress_pct=_mean(row.cooling_stress_pct for row in rows),
            avg_psu_stress_pct=_mean(row.psu_stress_pct for row in rows),
            avg_pue=_mean(twin.status.estimated_pue for twin in self.twins.values()),
            agents_reporting=sum(row.agent_reporting is True for row in rows),
            agents_not_reporting=sum(row.agent_reporting is False for row in rows),
            sleeping_nodes=sum(row.sleep == "asleep" for row in rows),
            standby_nodes=sum(row.standby for row in rows),
            budget_tainted_nodes=sum(map(has_budget_taint, self.nodes.values())),
            emptying_nodes=sum(row.emptying for row in rows),
            gpu_limited_nodes=sum(row.gpu_limited_pods > 0 for row in rows),
            released=self.release is not None,
            observe_only_nodes=sum(row.observe_only for row in rows),
            budget_held_nodes=sum(row.held_by_budget for row in rows),
            blocking_budgets=tuple(sorted(b.metadata.name for b in budgets if b.too_tight)),
            nodes_kept_asleep=len(self.kept_asleep),
            waiting_pods=len(self.waiting_rows),
            misannotated_pods=sum(bool(self._mistakes.of(pod)) for pod in pods)
            + sum(bool(row.annotation_mistakes) for row in self.waiting_rows),
        )

    def node_row(self, name: str) -> NodeRow:
        """Join a node's twin, Node, hardware and pods, any of which may be missing."""
        twin, node = self.twins.get(name, _NO_TWIN), self.nodes.get(name, _NO_NODE)
        found = self.hardware[name].status if name in self.hardware else _NO_HARDWARE
        status, asked, known = twin.status, self._requests(name), self.pods_known
        power = status.power_measurement or PowerMeasurement()
        limits = self.limits_on(name)
        sleep, adaptive = sleep_phase(twin), status.adaptive
        agent = find_condition(status.conditions, "AgentReporting")
        if dormant := sleep in DORMANT_PHASES:
            agent = None
        updated = parse_time(status.last_updated)
        offered, rank = node.status.allocatable, rank_of(node)
        told = consolidation_status(twin)
        reason = told.reason if told else ""
        gpus = found.gpu.count or gpu_count(node)
        has_gpus = bool(gpus or found.gpu.present or power.gpu_tdp_w)
        held = not dormant and limits.held_by_budget("cpu", "gpu")
        slowdown = adaptive.predicted_slowdown_pct if adaptive else None
        response = "" if dormant else limits.demand_response("cpu", "gpu")
        differs = held or response or limits.only_planned

        def requested(amount: float, whole: float) -> float | None:
            return round(100 * amount / whole, 2) if known and whole > 0 else None

        return NodeRow(
            name=name,
            node_class=self._class_of(name),
            cpu_model=found.cpu.model or found.cpu.raw_model or None,
            sockets=found.cpu.sockets or None,
            gpu_model=(found.gpu.model or found.gpu.raw_model or None) if has_gpus else UNSET,
            gpus=gpus,
            power_source=power.source,
            measured_power_w=measured_watts(twin),
            wall_power_w=power.wall_power_w,
            wall_power_measured=power.wall_power_measured,
            capped_power_w=limits.capped_power_w,
            tdp_w=power.node_tdp_w,
            power_trend_w_per_min=power.power_trend_w_per_min,
            cpu_cap_pct=limits.cap_pct("cpu"),
            gpu_cap_pct=limits.cap_pct("gpu") if has_gpus else None,
            headroom_pct=status.predicted_power_headroom_score,
            cooling_stress_pct=status.predicted_cooling_stress_score,
            psu_stress_pct=status.predicted_psu_stress_score,
            cpu_requested_pct=requested(asked.cores, parse_quantity(offered.get("cpu", 0))),
            memory_requested_pct=requested(
                asked.memory_gib, parse_quantity(offered.get("memory", 0)) / GIB
            ),
            gpu_requested_pct=requested(asked.gpus, gpu_offer(node, 0).gpus) if has_gpus else UNSET,
            pods=asked.pods if known else None,
            performance_pods=asked.performance_pods if known else None,
            agent_reporting={"True": True, "False": False}.get(agent.status) if agent else None,
            agent_reason=agent.reason if agent else "",
            stale=not dormant and updated is not None and self.now - updated > STALE_AFTER,
            guard_taint=", ".join(taint_text(t) for t in node.spec.taints if is_guard_taint(t)),
            sleep="" if sleep == "awake" else sleep,
            rank=rank,
            standby=rank == STANDBY_RANK,
            budget_taint=has_budget_taint(node),
            predicted_slowdown_pct=None if differs else slowdown,
            consolidation_reason=reason,
            emptying=not dormant and (reason == "Evicting" or has_consolidation_taint(node)),
            gpu_limited_pods=len(limited_pods(twin)),
            limits=limits.rows,
            held_by_budget=held,
            demand_response=response,
            observe_only=limits.observe_only,
            outside_pilot=any(each.reason == "OutsidePilot" for each in status.conditions),
            planned_slowdown_pct=slowdown if differs else None,
            cap_problem="" if dormant else limits.problem,
        )

    def _pod_row(self, pod: OwnedPod, performance: bool, demand: Demand) -> PodRow:
        name, limit = pod.spec.node_name, None
        twin, node_class = self.twins.get(name), name and self._class_of(name)
        gpus = self.hardware[name].status.gpu if name in self.hardware else None
        claims = isinstance(pod, DetailedPod) and pod.spec.resource_claims
        if twin and (demand.gpus or (claims and (twin.spec.gpu or (gpus and gpus.count)))):
            limit = gpu_limit_of(pod.metadata.key, twin.spec.gpu, gpus)
            limit = self.limits_on(name).on_pod(limit)
        return PodRow(
            pod.metadata.namespace,
            pod.metadata.name,
            "performance" if performance else "standard",
            name,
            node_class,
            performance and node_class == "eco",
            round(demand.cores, 3),
            round(demand.gpus, 3),
            limit,
            *self._movable(pod, twin),
            annotation_mistakes=self._mistakes.of(pod),
        )

    @cached_property
    def _mistakes(self) -> AnnotationMistakes:
        return AnnotationMistakes(self.objects)

    def _movable(self, pod: Pod, twin: NodeTwin | None) -> tuple[bool | UnsetType | None, str]:
        """Whether consolidation may move a pod, and the name of the reason if it may not."""
        if not isinstance(pod, DetailedPod) or pod.is_daemon_or_static or not pod.spec.node_name:
            return UNSET, ""
        reason, told = self.protections.reason(pod), consolidation_status(twin)
        if reason is None and told and told.pod_uid == pod.metadata.uid:
            reason = ConsolidationReason.__members__.get(told.reason)
        if reason and reason.is_about_a_pod:
            return False, reason.name
        return self.disruption_budgets_known or None, ""

    def _class_of(self, name: str) -> str:
        if twin := self.twins.get(name):
            return twin.status.schedulable_class or "unknown"
        return UNMANAGED if self.twins_known else "unknown"

    def _profile_label(self, pod: Pod) -> str:
        """The node records the label that the controller uses, which may not be the default."""
        notes = self.nodes.get(pod.spec.node_name, _NO_NODE).metadata.annotations
        return notes.get(labels.OWNED_LABEL, labels.POWER_PROFILE)

    def _is_performance(self, pod: Pod) -> bool:
        if pod.metadata.namespace in self._policy_namespaces and self.policies:
            return self.policies.demand(pod, self.own_terms(pod)).performance
        return is_performance(pod, self._profile_label(pod))

    def _protection(self, pod: DetailedPod) -> Protection:
        own = protection_of(pod)
        if pod.metadata.namespace in self._policy_namespaces and self.policies:
            return self.policies.protection(pod, own)
        return own

    def _requests(self, name: str) -> _Requests:
        asked = _Requests()
        for _, performance, demand in self._pods.get(name, ()):
            asked.pods += 1
            asked.performance_pods += performance
            asked.cores += demand.cores
            asked.memory_gib += demand.memory_gib
            asked.gpus += demand.gpus
        return asked

    @cached_property
    def _detailed_pods(self) -> dict[str, list[DetailedPod]]:
        by_node = defaultdict(list)
        for pod in self.objects.of(DETAILED_PODS):
            by_node[pod.spec.node_name].append(pod)
        return by_node

    @cached_property
    def _pods(self) -> dict[str, list[tuple[OwnedPod, bool, Demand]]]:
        by_node = defaultdict(list)
        for pod in filter(is_active, (*self.objects.of(PODS), *self.objects.of(DETAILED_PODS))):
            by_node[pod.spec.node_name].append((pod, self._is_performance(pod), self.demand(pod)))
        return by_node

    def demand(self, pod: Pod) -> Demand:
        """Add up a pod's requests, once for all replicas that ask for the same."""
        spec = pod.spec
        key = msgspec.json.encode(
            (spec.containers, spec.init_containers, spec.resources, spec.overhead)
        )
        if key not in self._demands:
            try:
                self._demands[key] = demand_of(pod)
            except ValueError:
                self._demands[key] = Demand()
        return self._demands[key]


def is_guard_taint(taint: Taint) -> bool:
    """Whether a taint is the guard's, which shows in its value."""
    return taint.value == labels.GUARD_TAINT_VALUE


def has_budget_taint(node: Node) -> bool:
    """Whether a power budget that is too tight has closed the node by a taint."""
    return any(taint.key == labels.BUDGET_TAINT for taint in node.spec.taints)


def taint_text(taint: Taint) -> str:
    """Write a taint as kubectl does: `key=value:Effect`."""
    return f"{taint.key}{'=' * bool(taint.value)}{taint.value}:{taint.effect}"


def total(values: Iterable[float | None]) -> float | None:
    """Add up the known values, or return `None` if none is known."""
    known = [value for value in values if value is not None]
    return round(sum(known), 2) if known else None


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(sum(known) / len(known), 3) if known else None


def _budget_row(budget: PowerBudget) -> BudgetRow:
    status = budget.status
    return BudgetRow(
        budget.metadata.name,
        status.nodes,
        status.limit_watts or budget.spec.limit_watts,
        status.limit_source,
        status.allocated_watts,
        status.floor_watts,
        status.measured_watts,
        status.observed_generation == budget.metadata.generation,
        status.conditions,
    )
