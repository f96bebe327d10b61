"""The extender's watches, which keep its `ClusterState` up to date."""

from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from joulie.api.budgets import PowerBudget
from joulie.api.core import NodeSpec, ObjectMeta
from joulie.api.gpus import REGISTER_ANNOTATIONS
from joulie.api.hardware import HardwareSpec, HardwareStatus, NodeHardware
from joulie.api.hosts import SLEEP_TAINT, Host, has_sleep_taint
from joulie.api.labels import SLEEP_RECORD, object_names, object_of
from joulie.api.pod_details import UNFINISHED_PODS, DetailedPod
from joulie.api.resource_claims import DeviceClaimInfo, ResourceClaim
from joulie.api.taints import steering_taints, taints_while_awake
from joulie.api.text import quoted
from joulie.api.twin import NodeTwin
from joulie.api.workload_policies import WorkloadPolicy
from joulie.config.catalog import catalog_or_builtin
from joulie.control.nodes import trimmed_node
from joulie.control.pods import PodInfo
from joulie.control.state import ClusterState
from joulie.extender.settings import Settings
from joulie.kube.client import KubeClient, Scope
from joulie.kube.dra import RESOURCE_CLAIMS
from joulie.kube.informer import Informer
from joulie.kube.release import ReleaseWatch
from joulie.kube.resources import (
    DETAILED_PODS,
    HOSTS,
    NODE_HARDWARES,
    NODE_TWINS,
    POWER_BUDGETS,
    WORKLOAD_POLICIES,
)
from joulie.kube.workload_policies import checked_policy, salvaged_policy
from joulie.service.lifecycle import Work

_KEPT_ANNOTATIONS = (SLEEP_RECORD, *REGISTER_ANNOTATIONS)


class ExtenderCache:
    """Watches the cluster, and keeps little of each object and nothing that changes idly.

    The extender does not know `NODE_SELECTOR`, so a node counts as managed if it has a twin or
    the eco label.
    """

    def __init__(self, client: KubeClient, settings: Settings) -> None:
        nodes = settings.scoring.nodes
        self.state = ClusterState(
            nodes,
            catalog_or_builtin(nodes.catalog_path),
            lambda info: info.twin is not None or info.labelled_eco,
        )
        self.on_pod: Callable[[str, PodInfo | None], None] = lambda *_: None
        self.server_time = client.now
        self._settings = settings
        self._promoted: set[str] = set()  # nodes whose twin's status lags behind its spec
        self._outdated_labels: set[str] = set()  # nodes still labelled eco since their promotion

        self._release = ReleaseWatch(client, self._release_changed)
        self._nodes = Informer(
            client, HOSTS, _kept_node, on_change=lambda name, *_: self._set_node(name)
        )
        self._twins = Informer(client, NODE_TWINS, _kept_twin, on_change=self._twin_changed)
        self._hardware = Informer(
            client, NODE_HARDWARES, _kept_hardware, on_change=self._hardware_changed
        )
        self._budgets: Informer[PowerBudget, PowerBudget] = Informer(
            client,
            POWER_BUDGETS,
            lambda budget: budget if budget.too_tight else None,
            on_change=lambda name, _, budget: self.state.set_budget(name, budget),
        )
        pods: Informer[DetailedPod, PodInfo] = Informer(
            client,
            DETAILED_PODS,
            partial(PodInfo.of, profile_label=nodes.profile_label),
            Scope(fields=UNFINISHED_PODS),
            self._pod_changed,
        )
        claims = Informer(
            client, RESOURCE_CLAIMS, ResourceClaim.reduced, on_change=self._device_claim_changed
        )
        self._policies = Informer(
            client,
            WORKLOAD_POLICIES,
            _kept_policy,
            on_change=self._policy_changed,
            salvage=salvaged_policy,
        )
        # Answers do not wait for these: ceilings keep the budgets, and DRA may be absent.
        self._optional: list[Informer[Any, Any]] = [self._budgets, claims]
        self.informers: list[Informer[Any, Any]] = [self._nodes, self._twins, self._hardware]
        if settings.policy.scorer.reads_pods(settings.scoring):
            self.informers.append(pods)

    def watches(self) -> list[Work]:
        """The work that keeps the cache filled."""
        informers = *self.informers, self._policies, *self._optional
        return [self._release.run(), *(each.run() for each in informers)]

    @property
    def can_answer(self) -> bool:
        """Whether every kind has been listed. A release needs none: the CRDs may be gone.

        WorkloadPolicies give pods their class, but their CRD or the right to them may be missing.
        """
        listed = self._policies.answered and all(each.synced.is_set() for each in self.informers)
        return self.state.released or (self._release.known and listed)

    def is_ready(self, monotonic_now: float) -> bool:
        """Whether to take calls. A replica that is cut off steps back in favour of the others."""
        cut_off = any(
            informer.failing_since is not None
            and monotonic_now - informer.failing_since > self._settings.cache_ttl
            for informer in self.informers
        )
        return self.state.released or (self.can_answer and not cut_off)

    def _release_changed(self) -> None:
        self.state.released = self._release.release_id is not None

    def _pod_changed(self, key: str, _: PodInfo | None, pod: PodInfo | None) -> None:
        self.state.set_pod(key, pod)
        self.on_pod(key, pod)

    def _device_claim_changed(self, key: str, _: object, claim: DeviceClaimInfo | None) -> None:
        self.state.set_device_claim(key, claim)

    def _policy_changed(self, key: str, _: object, policy: WorkloadPolicy | None) -> None:
        self.state.set_workload_policy(key, policy)

    def _hardware_changed(self, _: str, old: NodeHardware | None, new: NodeHardware | None) -> None:
        for node in {hardware.spec.node_name for hardware in (old, new) if hardware}:
            self.state.set_hardware(node, object_of(node, self._hardware.items))

    def _twin_changed(self, _: str, old: NodeTwin | None, new: NodeTwin | None) -> None:
        """A promotion counts from the spec on, ahead of the label and the status.

        The new label makes kube-scheduler retry its waiting pods, perhaps before our own watch
        has delivered it. Were they refused again, nothing might wake them for five minutes.
        """
        if old and new and _is_performance(new) and not _is_performance(old):
            self._outdated_labels.add(new.spec.node_name)
            self._promoted.add(new.spec.node_name)
        same_class = old and new and old.status.schedulable_class == new.status.schedulable_class
        if old and not (same_class and _is_performance(new)):
            self._promoted.discard(old.spec.node_name)
        for node in {twin.spec.node_name for twin in (old, new) if twin}:
            twin = object_of(node, self._twins.items)
            if twin and node in self._promoted:
                twin = replace(twin, status=replace(twin.status, schedulable_class="performance"))
            self.state.set_twin(node, twin)
            if node in self._outdated_labels:
                self._set_node(node)

    def _set_node(self, name: str) -> None:
        node, label = self._nodes.items.get(name), self._settings.scoring.nodes.profile_label
        labelled_eco = node is not None and node.metadata.labels.get(label) == "eco"
        if not (labelled_eco and _is_performance(self.state.node(name).twin)):
            self._outdated_labels.discard(name)
        if node and name in self._outdated_labels:
            tags = node.metadata.labels | {label: "performance"}
            node = replace(node, metadata=replace(node.metadata, labels=tags))
        self.state.set_node(name, node)


def _is_performance(twin: NodeTwin | None) -> bool:
    return twin is not None and twin.spec.profile == "performance"


def _kept_node(node: Host) -> Host:
    node = trimmed_node(node)
    found = node.metadata.annotations
    notes = {key: found[key] for key in _KEPT_ANNOTATIONS if key in found}
    steering = sorted(steering_taints(node), key=lambda taint: taint.key)
    taints = (*taints_while_awake(node), *steering, *[SLEEP_TAINT] * has_sleep_taint(node))
    return Host(
        ObjectMeta(node.metadata.name, labels=node.metadata.labels, annotations=notes),
        NodeSpec(taints=taints),
        node.status,
    )


def _kept_twin(twin: NodeTwin) -> NodeTwin:
    status = replace(twin.status, conditions=(), control_status=None, sleep=None)
    spec = replace(twin.spec, cpu=None, gpu=None, policy=None, scheduling=None)
    return NodeTwin(_checked_name(twin), spec=spec, status=status)


def _kept_policy(policy: WorkloadPolicy) -> WorkloadPolicy:
    found, spec = policy.metadata, checked_policy(policy).spec
    metadata = ObjectMeta(
        found.name, found.namespace, found.uid, creation_timestamp=found.creation_timestamp
    )
    return WorkloadPolicy(metadata, spec=replace(spec, signal=None))


def _kept_hardware(hardware: NodeHardware) -> NodeHardware:
    cpu, gpu = hardware.status.cpu, hardware.status.gpu
    status = HardwareStatus(cpu=replace(cpu, ceiling=None), gpu=replace(gpu, ceiling=None))
    spec = HardwareSpec(hardware.spec.node_name)
    return NodeHardware(_checked_name(hardware), spec=spec, status=status)


def _checked_name(obj: NodeTwin | NodeHardware) -> ObjectMeta:
    node, name = obj.spec.node_name, obj.metadata.name
    if name not in (names := object_names(node)):
        raise ValueError(f"it is about node {quoted(node)}, so name it {quoted(names[0])}")
    return ObjectMeta(name)
