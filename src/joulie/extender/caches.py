"""Watches the cluster, and carries each change into the fleet's columns as it arrives."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from joulie.api.core import Node
from joulie.api.labels import object_names
from joulie.api.pod_details import UNFINISHED_PODS, Tenant, TimedPod
from joulie.config.catalog import catalog_or_builtin
from joulie.control.bursts import Arrival, unseen_watts
from joulie.control.columns import NodeClass
from joulie.control.facts import describe
from joulie.control.marginal import rating
from joulie.extender import records
from joulie.extender.assumed_pods import AssumedPods
from joulie.extender.budgets import TightBudgets
from joulie.extender.fleet import Fleet, NodeState
from joulie.extender.packing import Packing
from joulie.extender.records import HardwareRecord, PodRecord, TwinRecord
from joulie.extender.settings import Settings
from joulie.kube.client import KubeClient, Scope
from joulie.kube.informer import Informer
from joulie.kube.release import ReleaseWatch
from joulie.kube.resources import DETAILED_PODS, NODE_HARDWARES, NODE_TWINS, NODES, Resource
from joulie.service.lifecycle import Work

Record = TypeVar("Record", TwinRecord, HardwareRecord)

_TIMED_PODS = Resource("v1", "Pod", "pods", TimedPod)
_UNFINISHED = Scope(fields=UNFINISHED_PODS)
_NO_NODE = Node()


class Caches:
    def __init__(self, client: KubeClient, settings: Settings) -> None:
        self.fleet = Fleet(settings.staleness_threshold)
        self.holds = AssumedPods(self.fleet.hold)
        self._settings = settings
        self._catalog = catalog_or_builtin(settings.catalog_path)
        self._arrivals: dict[str, dict[str, Arrival]] = {}  # by node, then by pod
        self._promoted: set[str] = set()  # nodes whose twin's status lags behind its spec
        self._outdated_labels: set[str] = set()  # nodes still labelled eco since their promotion

        self._release = ReleaseWatch(client, lambda: None)
        self._nodes = Informer(
            client, NODES, records.node_record, on_change=lambda name, *_: self._refresh(name)
        )
        self._twins = Informer(
            client, NODE_TWINS, records.twin_record, on_change=self._twin_changed
        )
        self._hardware = Informer(
            client, NODE_HARDWARES, records.hardware_record, on_change=self._record_changed
        )
        self.tight_budgets = TightBudgets(client, self._nodes.items)
        self.packing: Packing | None = None
        self._pods: Informer[Any, Any]
        if settings.policy == "adaptive":
            self.packing = Packing(self.fleet, self._nodes.items, self._catalog, settings.adaptive)
            tenant = partial(Tenant.of, profile_label=settings.profile_label)
            on_change = partial(_tenant_changed, self.packing)
            self._pods = Informer(client, DETAILED_PODS, tenant, _UNFINISHED, on_change)
        else:
            keep_pod = partial(records.pod_record, profile_label=settings.profile_label)
            self._pods = Informer(client, _TIMED_PODS, keep_pod, _UNFINISHED, self._pod_changed)
        self.informers: list[Informer[Any, Any]] = [self._nodes, self._twins, self._hardware]
        if settings.burst_window or self.packing:
            self.informers.append(self._pods)

    def watches(self) -> list[Work]:
        # Answers do not wait for the budgets: the ceilings, not the filter, keep their limits.
        informers = (*self.informers, self.tight_budgets.informer)
        return [self._release.run(), *(informer.run() for informer in informers)]

    @property
    def released(self) -> bool:
        return self._release.release_id is not None

    @property
    def can_answer(self) -> bool:
        """A released extender needs no cache: the CRDs may be gone already."""
        return self.released or (
            self._release.known and all(informer.synced.is_set() for informer in self.informers)
        )

    def is_ready(self, monotonic_now: float) -> bool:
        """A replica that is cut off steps back, so that a Service prefers one that is not."""
        cut_off = any(
            informer.failing_since is not None
            and monotonic_now - informer.failing_since > self._settings.cache_ttl
            for informer in self.informers
        )
        return self.released or (self.can_answer and not cut_off)

    def awaits_node(self, pod_key: str) -> bool:
        pod = self._pods.items.get(pod_key)
        return pod is not None and not pod.node

    def _twin_changed(self, key: str, old: TwinRecord | None, new: TwinRecord | None) -> None:
        """A promotion counts from the spec on, ahead of the label and the status.

        The new label makes kube-scheduler retry its waiting pods, perhaps before our own watch
        has delivered it. Were they refused again, nothing might wake them for five minutes.
        """
        if old and new and new.planned_performance and not old.planned_performance:
            self._outdated_labels.add(new.node)
            self._promoted.add(new.node)
        if old and not (new and new.planned_performance and new.node_class is old.node_class):
            self._promoted.discard(old.node)
        self._record_changed(key, old, new)

    def _record_changed(self, _: str, old: Record | None, new: Record | None) -> None:
        for name in {record.node for record in (old, new) if record}:
            self._refresh(name)

    def _pod_changed(self, key: str, old: PodRecord | None, new: PodRecord | None) -> None:
        if new and not new.node:
            self.holds.confirm(key)
        else:
            self.holds.release(key)
        if old and old.node:
            del self._arrivals[old.node][key]
            if not self._arrivals[old.node]:
                del self._arrivals[old.node]
        if new and new.node:
            self._arrivals.setdefault(new.node, {})[key] = new.arrival
        for name in {pod.node for pod in (old, new) if pod}:
            self._charge(name)

    def _refresh(self, name: str) -> None:
        self._describe(name)
        self.tight_budgets.refresh(name)
        if self.packing:
            self.packing.refresh(name)

    def _describe(self, name: str) -> None:
        node = self._nodes.items.get(name)
        twin, hardware = _about(name, self._twins.items), _about(name, self._hardware.items)
        settings, known = self._settings, node or _NO_NODE
        labelled_eco = known.metadata.labels.get(settings.profile_label) == "eco"
        if not (labelled_eco and twin and twin.planned_performance):
            self._outdated_labels.discard(name)
        if not (node or twin or hardware):
            self.fleet.remove(name)
            return
        if twin and name in self._promoted:
            twin = replace(twin, node_class=NodeClass.PERFORMANCE)
        status = hardware.status if hardware else None
        state = NodeState(
            exists=node is not None,
            labelled_eco=labelled_eco and name not in self._outdated_labels,
            facts=describe(known, status, self._catalog, settings.gpu_product_keys),
            twin=twin,
        )
        self.fleet.put(name, state)
        self._charge(name)

    def _charge(self, name: str) -> None:
        state = self.fleet.states.get(name)
        if state and state.twin and state.twin.updated_at is not None:
            watts = unseen_watts(
                self._arrivals.get(name, {}).values(),
                rating(state.facts),
                state.twin.updated_at,
                self._settings.burst_window,
                self._settings.score,
            )
            self.fleet.charge(name, watts)


def _tenant_changed(packing: Packing, key: str, old: Tenant | None, new: Tenant | None) -> None:
    if new and not new.node:
        packing.holds.confirm(key)
    else:
        packing.holds.release(key)
    for tenant, sign in ((old, -1), (new, 1)):
        if tenant and tenant.node:
            packing.count(tenant, sign)


def _about(node: str, records_by_name: Mapping[str, Record]) -> Record | None:
    candidates = map(records_by_name.get, object_names(node))
    return next((record for record in candidates if record and record.node == node), None)
