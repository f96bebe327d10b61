"""The controller's watches, which keep its `ClusterState` up to date."""

import logging
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol

import msgspec
from msgspec.structs import replace

from joulie.api.annotations import mistakes_on_pod
from joulie.api.autoscalers import AutoscalerInfo, AutoscalerState
from joulie.api.budgets import PowerBudget
from joulie.api.core import Model, ObjectMeta
from joulie.api.demand_response import DemandResponse
from joulie.api.evictions import DisruptionBudgetInfo, PodDisruptionBudget
from joulie.api.hardware import HardwareStatus, NodeHardware
from joulie.api.hosts import Host, HostStatus, has_sleep_marks
from joulie.api.labels import object_of
from joulie.api.pod_details import UNFINISHED_PODS, DetailedPod
from joulie.api.pods import Demand
from joulie.api.twin import NodeTwin
from joulie.api.units import Seconds
from joulie.api.workload_policies import WorkloadPolicy
from joulie.config.catalog import catalog_or_builtin
from joulie.control.energy.timeline import PodTimeline
from joulie.control.nodes import SleepChecks, trimmed_node
from joulie.control.pods import PodInfo
from joulie.control.settings import NodeSettings
from joulie.control.state import Change, ClusterState, PodChange
from joulie.controller.assume_cache import AssumeCache
from joulie.controller.claims import ClaimsCache
from joulie.controller.grid.job_cache import JobCache
from joulie.controller.heartbeats import TIMED_HARDWARES, TimedHardware
from joulie.controller.settings import Settings
from joulie.controller.sleep.bmcs import Bmcs, fault_reason
from joulie.kube.client import KubeClient, Scope, decode
from joulie.kube.errors import Forbidden, NotFound
from joulie.kube.informer import Informer, keep_all
from joulie.kube.release import ReleaseWatch
from joulie.kube.resources import (
    AUTOSCALERS,
    DEMAND_RESPONSES,
    DETAILED_PODS,
    DISRUPTION_BUDGETS,
    HOSTS,
    NODE_TWINS,
    POWER_BUDGETS,
    WORKLOAD_POLICIES,
)
from joulie.kube.workload_policies import checked_policy, salvaged_policy
from joulie.service.clock import Clock
from joulie.service.lifecycle import Work

log = logging.getLogger(__name__)

MANAGER = "joulie-controller-manager"
# On each twin that the controller planned. It deletes no other.
MANAGED_BY = "app.kubernetes.io/managed-by"

# After an outage the watches return one by one. Planning without the pods lifts every cap.
_PATIENCE: Seconds = 30.0
_NOT_TRUSTED = (
    "The class performance and a slowdown limit are ignored in this namespace; "
    "ask Joulie's operator to add it to PERFORMANCE_NAMESPACES."
)


def is_ours(twin: NodeTwin) -> bool:
    """Whether the controller planned this twin, and so may delete it."""
    return twin.metadata.labels.get(MANAGED_BY) == MANAGER


class CacheListener(Protocol):
    """Whoever acts on the cache while this replica leads."""

    def state_changed(self, change: Change) -> None:
        """A node or a pod has changed."""

    def release_changed(self) -> None:
        """The release marker has been set or removed."""


class ClusterCache:
    """Watches the cluster, and carries each change into `state` as it arrives."""

    def __init__(self, client: KubeClient, settings: Settings, clock: Clock) -> None:
        planning = settings.planning
        catalog = catalog_or_builtin(planning.nodes.catalog_path)
        self.state = ClusterState(
            planning.nodes, catalog, lambda info: not planning.exclusion(info.node)
        )
        accounts = settings.accounts
        self.timeline = PodTimeline(accounts.team_label)
        self.nodes = AssumeCache(client, HOSTS, clock, trimmed_node, self._node_changed, _salvaged)
        self.twins = AssumeCache(client, NODE_TWINS, clock, keep_all, self._twin_changed)
        self.budgets = AssumeCache(client, POWER_BUDGETS, clock, keep_all, self._budget_changed)
        self.responses = AssumeCache(
            client, DEMAND_RESPONSES, clock, keep_all, self._response_changed
        )
        self.jobs = JobCache(client, self.state, planning)
        self.hardware: Informer[TimedHardware, TimedHardware] = Informer(
            client, TIMED_HARDWARES, _if_published, on_change=self._hardware_changed
        )
        self.pods: Informer[DetailedPod, PodInfo] = Informer(
            client,
            DETAILED_PODS,
            partial(_pod_info, planning.nodes),
            Scope(fields=UNFINISHED_PODS),
            self._pod_changed,
            _assume_performance,
        )
        self.misannotated: dict[str, PodInfo] = {}  # the pods that have `mistakes`
        self.release = ReleaseWatch(client, self._release_changed)
        self.bmcs = Bmcs(client, settings.namespace, self._check_sleep)
        simulates = settings.policy.policy.sleeps or settings.policy.policy.steers
        has_teams = accounts.enabled and bool(accounts.team_label)
        self.claims = ClaimsCache(
            client, self.state, self._tell, simulates=simulates, has_teams=has_teams
        )
        self.disruption_budgets: Informer[PodDisruptionBudget, DisruptionBudgetInfo] = Informer(
            client,
            DISRUPTION_BUDGETS,
            PodDisruptionBudget.reduced,
            on_change=lambda key, _, new: self.state.disruption_budgets.set(key, new),
        )
        self.workload_policies = AssumeCache(
            client, WORKLOAD_POLICIES, clock, checked_policy, self._policy_changed, salvaged_policy
        )
        self._autoscalers: Informer[AutoscalerState, AutoscalerInfo] = Informer(
            client,
            AUTOSCALERS,
            AutoscalerState.reduced,
            on_change=lambda key, _, new: self.state.autoscalers.set(key, new),
        )
        self.evicted: dict[str, str] = {}  # the UID of each node's last pod, ahead of the watch
        self.eco_since: dict[str, float] = {}  # when each eco label was first seen; monotonic
        self._settings = settings
        self._clock, self._server_time = clock, client.now
        self._listener: CacheListener | None = None
        self._waiting_since: float | None = None
        self._sleep_checked_for: object = None

    @property
    def informers(self) -> list[Informer[Any, Any]]:
        """The watches that the plan of the nodes depends on."""
        return [self.nodes.informer, self.twins.informer, *self._dispensable]

    @property
    def _dispensable(self) -> list[Informer[Any, Any]]:
        for_sleep: list[Informer[Any, Any]] = [self.bmcs.informer, self.claims.volumes]
        for_moves = [self.disruption_budgets] if self._settings.consolidates else []
        return [self.hardware, self.pods, *(for_sleep if self._settings.sleeps else ()), *for_moves]

    @property
    def of_workloads(self) -> list[Informer[Any, Any]]:
        """The watches on what tenants state. Nothing stops for want of their CRD or their right."""
        measures = self._settings.policy.policy.measures
        return [self.workload_policies.informer, *([self._autoscalers] if measures else ())]

    def watches(self) -> list[Work]:
        """The work that keeps the cache filled."""
        limits: list[Informer[Any, Any]] = [self.budgets.informer, self.responses.informer]
        others = *limits, *self.claims.informers, *self.of_workloads
        secrets = [self.bmcs.informer] * self._settings.host_power.bmc
        informers = dict.fromkeys([*self.informers, *others, *secrets])
        return [self.release.run(), self.jobs.run(), *(informer.run() for informer in informers)]

    @contextmanager
    def listened_to_by(self, listener: CacheListener) -> Iterator[None]:
        """Tell the listener of every change within the block."""
        self._listener = listener
        try:
            yield
        finally:
            self._listener = None

    def synced(self) -> bool:
        """Whether every kind has been listed once."""
        return self.release.known and all(i.synced.is_set() for i in self.informers)

    def is_ready(self) -> bool:
        """Whether every kind has been listed, and none has lost its CRD since."""
        return self.synced() and not any(isinstance(i.failure, NotFound) for i in self.informers)

    def can_plan(self) -> bool:
        """Whether enough is known to plan: nodes and twins, and for a while the rest."""
        essential = self.nodes.informer.current and self.twins.informer.current
        listed = self.claims.settled() and self._knows_budgets() and self._knows_workloads()
        if not (self.release.known and essential and listed and self._knows_grid()):
            self._waiting_since = None
            return False
        missing = [i for i in self._dispensable if not i.current]
        # A restarting API server forbids everything for a moment, so only a first refusal is final.
        if all(
            isinstance(i.failure, Forbidden | NotFound) and not i.synced.is_set() for i in missing
        ):
            self._waiting_since = None
            return True
        now = self._clock.monotonic()
        if self._waiting_since is None:
            self._waiting_since = now
        return now - self._waiting_since > _PATIENCE and all(i.failure for i in missing)

    def refresh(self) -> None:
        """Carry into the state what no single object's change announces."""
        self.nodes.expire_assumed()
        self.twins.expire_assumed()
        self.workload_policies.expire_assumed()
        self.responses.expire_assumed()
        self.state.pods_known, self.state.hardware_known = self.pods.current, self.hardware.current
        self.state.disruption_budgets.known = self.disruption_budgets.current
        secrets, claims = self.bmcs.informer, self.claims
        claims.refresh()
        of_secrets = secrets.synced.is_set() or str(secrets.failure)
        basis = of_secrets, claims.volumes.current, claims.local_volumes.version
        if basis != self._sleep_checked_for:
            self._sleep_checked_for = basis
            for name in self.nodes.items:
                self._check_sleep(name)

    def exclusion(self, name: str) -> str:
        """Why the node is not planned; empty if it is."""
        if self.state.released:
            return "the cluster is released"
        return self._settings.planning.exclusion(self.state.node(name).node)

    def sleep_checks(self, node: Host) -> SleepChecks:
        """What the volumes and the BMCs have to say on powering the node off."""
        name = node.metadata.name
        fault = self.bmcs.fault_of(name)
        return SleepChecks(
            runs_controller=name == self._settings.own_node,
            local_volume=self.claims.local_volumes.on(node),
            volumes_known=self.claims.volumes.current,
            bmc_reason=fault_reason(fault) if fault else "",
            bmc_problem=str(fault or ""),
        )

    def set_unpowered(self, names: frozenset[str]) -> None:
        """Take in the sleeping nodes that the power budgets have no watts for."""
        for change in self.state.set_unpowered(names):
            self._tell(change)

    def wrote(self, obj: Host | NodeTwin) -> None:
        """Take in the API server's answer to a write of ours, ahead of the watch."""
        if isinstance(obj, NodeTwin):
            self.twins.wrote(obj)
            return
        try:
            node = trimmed_node(obj)
        except ValueError:
            node = _as_cordoned(obj)
        self.nodes.wrote(node)

    def _knows_budgets(self) -> bool:
        """A plan made before they are listed would take the taint off a tight budget's nodes."""
        budgets = self.budgets.informer
        absent = isinstance(budgets.failure, Forbidden | NotFound)
        return not self._settings.steers or budgets.synced.is_set() or absent

    def _knows_workloads(self) -> bool:
        """A plan made before the policies are listed would cap the pods whose class they give."""
        policies, *others = self.of_workloads
        return policies.answered and all(each.answered or each.failure for each in others)

    def _knows_grid(self) -> bool:
        """A plan made before DemandResponses and Jobs are listed would give back what was shed."""
        return self.responses.informer.answered and self.jobs.settled()

    def _tell(self, change: Change) -> None:
        if isinstance(change, PodChange) and self._settings.accounts.enabled:
            self.timeline.note(change, self._clock.now())
        if self._listener:
            self._listener.state_changed(change)

    def _check_sleep(self, name: str) -> None:
        if self._settings.sleeps and (node := self.nodes.items.get(name)):
            change = self.state.set_sleep_checks(name, self.sleep_checks(node))
            if change.new is not change.old:
                self._tell(change)

    def _node_changed(self, name: str, old: Host | None, new: Host | None) -> None:
        change = self.state.set_node(name, new)
        if change.new.labelled_eco:
            self.eco_since.setdefault(name, self._clock.monotonic())
        else:
            self.eco_since.pop(name, None)
        if old and not new:
            self.bmcs.note(name, None)
            self.evicted.pop(name, None)
            if has_sleep_marks(old):
                log.warning("deleted while not awake, so it is left as it is", extra={"node": name})
        self._tell(change)
        self._check_sleep(name)

    def _pod_changed(self, key: str, _: PodInfo | None, new: PodInfo | None) -> None:
        if new and new.mistakes:
            self.misannotated[key] = new
        else:
            self.misannotated.pop(key, None)
        self._tell(self.state.set_pod(key, new))

    def _twin_changed(self, _: str, old: NodeTwin | None, new: NodeTwin | None) -> None:
        for node in {twin.spec.node_name for twin in (old, new) if twin}:
            self._tell(self.state.set_twin(node, object_of(node, self.twins.items)))

    def _hardware_changed(self, _: str, old: NodeHardware | None, new: NodeHardware | None) -> None:
        for node in {each.spec.node_name for each in (old, new) if each}:
            hardware, known = object_of(node, self.hardware.items), self.state.node(node)
            heard_at = known.heard_at
            if hardware and not (known.hardware and known.hardware.status == hardware.status):
                heard_at = self._clock.now() - hardware.silence(self._server_time())
            self._tell(self.state.set_hardware(node, hardware, heard_at if hardware else None))

    def _budget_changed(self, name: str, _: PowerBudget | None, new: PowerBudget | None) -> None:
        self.state.set_budget(name, new)

    def _response_changed(self, name: str, _: object, new: DemandResponse | None) -> None:
        self.state.set_demand_response(name, new)

    def _policy_changed(self, key: str, _: object, new: WorkloadPolicy | None) -> None:
        for change in self.state.set_workload_policy(key, new):
            self._tell(change)

    def _release_changed(self) -> None:
        self.state.released = self.release.release_id is not None
        if self._listener:
            self._listener.release_changed()


class _Binding(Model, frozen=True):
    """The one field of a pod's spec that is needed of a malformed pod."""

    node_name: str = ""


class _BoundPod(Model, frozen=True):
    """A pod that is otherwise malformed."""

    metadata: ObjectMeta = msgspec.field(default_factory=ObjectMeta)
    spec: _Binding = msgspec.field(default_factory=_Binding)


def _pod_info(settings: NodeSettings, pod: DetailedPod) -> PodInfo:
    info, mistakes = PodInfo.of(pod, settings.profile_label), mistakes_on_pod(pod.metadata)
    asks = info.demand.performance or math.isfinite(info.demand.max_slowdown)
    if asks and not settings.trusts_with_performance(info.namespace):
        mistakes += (_NOT_TRUSTED,)
    return replace(info, mistakes=tuple(map(sys.intern, mistakes))) if mistakes else info


def _assume_performance(raw: msgspec.Raw) -> PodInfo:
    """A pod that cannot be read may be one that must stay fast."""
    pod = decode(raw, _BoundPod)
    metadata, demand = pod.metadata, Demand(performance=True)
    return PodInfo(metadata.key, demand, pod.spec.node_name, namespace=metadata.namespace)


def _salvaged(raw: msgspec.Raw) -> Host:
    return _as_cordoned(decode(raw, Host))


def _as_cordoned(node: Host) -> Host:
    """A node that cannot be read is not planned, but our marks must still be taken off."""
    status = HostStatus(conditions=node.status.conditions, node_info=node.status.node_info)
    return Host(node.metadata, replace(node.spec, unschedulable=True), status)


def _if_published(hardware: TimedHardware) -> TimedHardware | None:
    """An agent creates the object first and fills in its status next."""
    inventory = replace(hardware.status, journal=None, release=None)
    return None if inventory == HardwareStatus() else replace(hardware, status=inventory)
