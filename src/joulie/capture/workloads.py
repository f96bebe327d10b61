"""Groups a cluster's pods into services and batch pods. It does no I/O.

Pods are taken one at a time and not kept, so memory grows with the workloads and not the pods.
"""

import math
import statistics
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from joulie.api.core import Node
from joulie.api.evictions import PodDisruptionBudget
from joulie.api.pods import ENDED_PHASES, is_active
from joulie.api.times import parse_time
from joulie.capture.objects import HorizontalPodAutoscaler, WorkloadPod
from joulie.capture.policies import signal_notes, signal_of, terms_of, with_signal, with_terms
from joulie.capture.templates import Requests, omissions, requests_of, template_of
from joulie.config.notes import Note, NoteCollector
from joulie.config.services import MAX_REPLICAS, Autoscaler, DisruptionBudget, ServiceSpec
from joulie.control.workload_policies import WorkloadPolicies

# Ready may have changed since the start; beyond this, that is the likelier cause.
_LONGEST_STARTUP_S = 3600.0
_MIRROR = "kubernetes.io/config.mirror"
_TEMPLATE_HASHES = ("pod-template-hash", "rollouts-pod-template-hash")
_GANG_LABELS = ("scheduling.x-k8s.io/pod-group", "kueue.x-k8s.io/pod-group-name")
_GANG_ANNOTATION = "scheduling.k8s.io/group-name"
# The pods of these owners come from one template. Any other owner may have several.
_UNIFORM_KINDS = ("Deployment", "ReplicaSet", "Rollout", "StatefulSet", "DaemonSet", "Node")


class Owner(NamedTuple):
    """A workload. A bare pod has the kind `Pod`, and static pods have the kind `Node`."""

    namespace: str
    kind: str
    name: str


@dataclass(frozen=True)
class RelatedObjects:
    """The other objects that say something about pods. Each may be missing."""

    nodes: Mapping[str, Node] = field(default_factory=dict)
    parents: Mapping[Owner, Owner] = field(default_factory=dict)  # of ReplicaSets and Jobs
    budgets: Iterable[PodDisruptionBudget] = ()
    autoscalers: Iterable[HorizontalPodAutoscaler] = ()
    policies: WorkloadPolicies = field(default_factory=WorkloadPolicies)


class BatchPod(msgspec.Struct, frozen=True, gc=False):
    """A pod that runs to completion. Its times are Unix seconds, and `None` if yet to come."""

    name: str
    uid: str
    owner: Owner
    requests: Requests
    template: ServiceSpec  # holds its class and its rules, and is shared with pods like it
    created: float | None
    started: float | None = None
    ended: float | None = None
    node: str = ""
    gang: str = ""
    cpu_utilization: float | None = None  # of its request, where that was measured
    gpu_utilization: float | None = None


@dataclass(frozen=True)
class Workloads:
    """All that runs on a cluster. No two services of one namespace have the same name."""

    services: dict[Owner, ServiceSpec]
    batch: list[BatchPod]
    notes: tuple[Note, ...]


@dataclass(slots=True)
class _Replicas:
    """The pods of one service that have been seen so far, described by the newest."""

    template: ServiceSpec
    created: str
    remarks: tuple[tuple[str, str], ...]
    requests: Counter[Requests] = field(default_factory=Counter)
    nodes: list[str] = field(default_factory=list)
    startups: list[float] = field(default_factory=list)


class PodGrouper:
    """Collects pods, and gives the workloads that they make up.

    - The pods of a Deployment, StatefulSet or DaemonSet become one service, with the rules of the
      newest pod and the commonest requests. Static pods become a DaemonSet.
    - The pods of any other owner become a Deployment for each size of pod. A pod without an owner
      becomes a service that cannot be moved.
    - The pods of a Job, and those with the restart policy `Never` or `OnFailure`, become jobs.
    - A service keeps its class, slowdown limit, nodes, rules on placement and disruption budget.
      Its start-up time is the median from binding to Ready.
    - It cannot be moved if its pods are protected, are tied to a node by name, or have two
      disruption budgets.
    - Its autoscaler is kept if its only metric is CPU utilisation.
    """

    def __init__(self, related: RelatedObjects | None = None) -> None:
        self._related = related or RelatedObjects()
        self._budgets: defaultdict[str, list[PodDisruptionBudget]] = defaultdict(list)
        for budget in self._related.budgets:
            self._budgets[budget.metadata.namespace].append(budget)
        self._covered: defaultdict[str, set[Owner]] = defaultdict(set)
        self._services: dict[Owner, _Replicas] = {}
        self._shapes: defaultdict[Owner, dict[Requests, int]] = defaultdict(dict)
        self._batch: list[BatchPod] = []
        self._templates: dict[bytes, ServiceSpec] = {}
        self._tally = NoteCollector("pod")

    def add(self, pod: WorkloadPod) -> None:
        """Take one more pod. A replica that has ended or is being deleted counts for nothing."""
        try:
            requests = requests_of(pod, self._related.nodes.get(pod.spec.node_name))
        except ValueError:
            self._tally.count("podsSkipped", "Skipped for a malformed request", pod.metadata.key)
            return
        owner = self._owner_of(pod)
        if owner.kind in ("Job", "CronJob") or pod.spec.restart_policy in ("Never", "OnFailure"):
            self._add_batch(pod, owner, requests)
        elif is_active(pod):
            self._add_replica(pod, owner, requests)

    def workloads(self) -> Workloads:
        """Describe the pods that were added."""
        tally, names = NoteCollector("service"), ServiceNames()
        autoscalers = {
            Owner(hpa.metadata.namespace, target.kind, target.name): hpa
            for hpa in self._related.autoscalers
            if (target := hpa.spec.scale_target_ref)
        }
        sharing = {owner for group in self._covered.values() if len(group) > 1 for owner in group}
        services = {}
        for owner, replicas in sorted(self._services.items()):
            service, remarks = _service(owner, names.take(owner), replicas), [*replicas.remarks]
            if len(replicas.requests) > 1:
                remarks.append(("requestsDiffer", "Requests differ, so all get the commonest"))
            if owner in sharing:
                remarks.append(("budgetShared", "Shares a disruption budget, but gets it whole"))
            if hpa := autoscalers.get(owner):
                service = _autoscaled(service, hpa)
                if not service.autoscaler:
                    what = "Its autoscaler follows more than CPU utilisation, so is not simulated"
                    remarks.append(("autoscalerIgnored", what))
            for kind, what in remarks:
                tally.count(kind, what, f"{owner.namespace}/{service.name}")
            services[owner] = service
        return Workloads(services, self._batch, (*tally.notes(), *self._tally.notes()))

    def _owner_of(self, pod: WorkloadPod) -> Owner:
        meta, reference = pod.metadata, pod.metadata.owner
        if _MIRROR in meta.annotations or (reference and reference.kind == "Node"):
            return Owner(meta.namespace, "Node", meta.name.removesuffix(f"-{pod.spec.node_name}"))
        if reference is None:
            return Owner(meta.namespace, "Pod", meta.name)
        owner = Owner(meta.namespace, reference.kind, reference.name)
        if parent := self._related.parents.get(owner):
            return parent
        for label, kind in zip(_TEMPLATE_HASHES, ("Deployment", "Rollout"), strict=True):
            suffix = f"-{meta.labels.get(label)}"
            if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
                return Owner(meta.namespace, kind, owner.name.removesuffix(suffix))
        return owner

    def _add_replica(self, pod: WorkloadPod, owner: Owner, requests: Requests) -> None:
        if owner.kind in ("DaemonSet", "Node") and not pod.spec.node_name:
            return
        if owner.kind not in (*_UNIFORM_KINDS, "Pod"):
            shapes = self._shapes[owner]
            if number := shapes.setdefault(requests, len(shapes)):
                owner = owner._replace(kind=f"{owner.kind}/{number}")
        created, group = pod.metadata.creation_timestamp or "", self._services.get(owner)
        if group is None or created > group.created:
            template, remarks = self._described(pod, requests, serves=True)
            template = self._with_budget(template, pod, owner)
            group = self._services.setdefault(owner, _Replicas(template, created, remarks))
            group.template, group.created, group.remarks = template, created, remarks
        group.requests[requests] += 1
        if pod.spec.node_name:
            group.nodes.append(sys.intern(pod.spec.node_name))
        if (seconds := _startup_s(pod)) is not None:
            group.startups.append(seconds)

    def _described(
        self, pod: WorkloadPod, requests: Requests, *, serves: bool
    ) -> tuple[ServiceSpec, tuple[tuple[str, str], ...]]:
        """A pod's template under its policies, and the notes on what that leaves out."""
        terms = terms_of(pod, self._related.policies)
        template = with_terms(template_of(pod, requests), terms)
        signal = signal_of(terms, self._related.policies)
        remarks = (*omissions(pod), *signal_notes(signal, serves=serves))
        return with_signal(template, signal) if serves else template, remarks

    def _with_budget(self, template: ServiceSpec, pod: WorkloadPod, owner: Owner) -> ServiceSpec:
        budgets = [
            budget
            for budget in self._budgets.get(owner.namespace, ())
            if budget.spec.selector and budget.spec.selector.matches(pod.metadata.labels)
        ]
        if not budgets:
            return template
        self._covered[budgets[0].metadata.key].add(owner)
        spec = budgets[0].spec
        budget = DisruptionBudget(_count(spec.min_available), _count(spec.max_unavailable))
        return replace(
            template,
            disruption_budget=None if budget == DisruptionBudget() else budget,
            # The API server refuses to evict a pod that has two budgets.
            movable=template.movable and len(budgets) == 1,
        )

    def _add_batch(self, pod: WorkloadPod, owner: Owner, requests: Requests) -> None:
        meta, status = pod.metadata, pod.status
        created = parse_time(meta.creation_timestamp)
        started = ended = None
        if pod.spec.node_name:
            started = parse_time(status.start_time) or _since(pod, "PodScheduled") or created
        if not is_active(pod):
            states = (container.state.terminated for container in status.container_statuses)
            ends = (parse_time(state.finished_at) or 0.0 for state in states if state)
            ended = max(ends, default=0.0)
            if status.phase not in ENDED_PHASES or started is None or ended < started:
                what = "Skipped for ending without a known run time"
                self._tally.count("podsSkipped", what, meta.key)
                return
        template, remarks = self._described(pod, requests, serves=False)
        template = replace(template, name="batch")
        for kind, what in remarks:
            self._tally.count(kind, what, meta.key)
        gangs = (*map(meta.labels.get, _GANG_LABELS), meta.annotations.get(_GANG_ANNOTATION))
        self._batch.append(
            BatchPod(
                name=meta.name,
                uid=meta.uid,
                owner=owner,
                requests=requests,
                template=self._templates.setdefault(msgspec.json.encode(template), template),
                created=created,
                started=started,
                ended=ended,
                node=sys.intern(pod.spec.node_name),
                gang=next(filter(None, gangs), ""),
            )
        )


class ServiceNames:
    """Names for services. Workloads of different kinds may have the same name; services may not."""

    def __init__(self, taken: Iterable[ServiceSpec] = ()) -> None:
        self._taken = {(service.namespace, service.name) for service in taken}

    def take(self, owner: Owner) -> str:
        """Return the workload's own name if that is free, or else that with a number."""
        name, number = owner.name[:253] or "unnamed", 1
        while (owner.namespace, name) in self._taken:
            number += 1
            name = f"{owner.name[:240]}.{number}"
        self._taken.add((owner.namespace, name))
        return name


def of_kind(service: ServiceSpec, kind: str) -> ServiceSpec:
    """Make a service behave as an owner of this kind does. Most behave as a Deployment."""
    if kind in ("DaemonSet", "Node"):
        return replace(service, kind="DaemonSet", one_per_node=False, spread=(), movable=True)
    if kind == "Pod":
        return replace(service, kind="Pod", movable=False)
    return replace(service, kind="StatefulSet" if kind == "StatefulSet" else "Deployment")


def unloaded_notes(services: Iterable[ServiceSpec]) -> tuple[Note, ...]:
    """Name the services that draw no power in replay, whose use is a share of the requests."""
    tally = NoteCollector("service")
    for service in services:
        if not service.requests.gpus and not service.requests.cpu:
            name = f"{service.namespace}/{service.name}"
            tally.count("usageUnknown", "Requests no CPU, so replay gives it no load", name)
    return tally.notes()


def within_limit(services: list[ServiceSpec], tally: NoteCollector) -> list[ServiceSpec]:
    """Lower the autoscalers' maxima to twice their need, if together they exceed replay's limit."""
    maxima = (s.autoscaler.max_replicas if s.autoscaler else _peak(s.replicas) for s in services)
    if sum(maxima) <= MAX_REPLICAS:
        return services

    def lowered(service: ServiceSpec) -> ServiceSpec:
        if not (scaler := service.autoscaler):
            return service
        need = math.ceil(2 * _peak(service.usage or 0) / scaler.target_utilization)
        most = max(need, scaler.min_replicas, int(_peak(service.replicas)))
        return replace(
            service, autoscaler=replace(scaler, max_replicas=min(most, scaler.max_replicas))
        )

    what = "The autoscalers' maxima are too many for replay, so each is at most twice its need"
    tally.extend([Note("maximaLowered", what)])
    return list(map(lowered, services))


def _peak(series: float | tuple[float, ...]) -> float:
    return max(series) if isinstance(series, tuple) else series


def _service(owner: Owner, name: str, replicas: _Replicas) -> ServiceSpec:
    service = replace(
        of_kind(replicas.template, owner.kind),
        name=name,
        requests=replicas.requests.most_common(1)[0][0].stored,
        replicas=replicas.requests.total(),
        nodes=tuple(sorted(replicas.nodes)),
    )
    if replicas.startups:
        return replace(service, startup=statistics.median(replicas.startups))
    return service


def _autoscaled(service: ServiceSpec, hpa: HorizontalPodAutoscaler) -> ServiceSpec:
    """Give a service its autoscaler, if that follows the utilisation of CPU and nothing else."""
    metrics = [metric.resource for metric in hpa.spec.metrics]
    target = metrics[0].target.average_utilization if len(metrics) == 1 else None
    if not target or metrics[0].name != "cpu" or service.requests.gpus or not service.requests.cpu:
        return service
    most = min(MAX_REPLICAS, max(1, hpa.spec.max_replicas))
    autoscaler = Autoscaler(most, min(most, max(1, hpa.spec.min_replicas)), min(100, target / 100))
    measured = (m.resource.current.average_utilization for m in hpa.status.current_metrics or ())
    # Without a reading, an autoscaler at rest is taken to be on its target.
    percent = next((value for value in measured if value is not None), target)
    usage = len(service.nodes or ()) * percent / 100
    return replace(service, autoscaler=autoscaler, usage=usage)


def _count(value: int | str | None) -> int | str | None:
    if isinstance(value, str):
        return f"{int(value[:-1])}%" if value[:-1].isdecimal() else None
    return value and min(value, MAX_REPLICAS)


def _since(pod: WorkloadPod, condition: str) -> float | None:
    met = (c for c in pod.status.conditions if c.type == condition and c.status == "True")
    return next((parse_time(c.last_transition_time) for c in met), None)


def _startup_s(pod: WorkloadPod) -> float | None:
    bound, ready = _since(pod, "PodScheduled"), _since(pod, "Ready")
    restarted = any(container.restart_count for container in pod.status.container_statuses)
    if bound is None or ready is None or restarted:
        return None
    return ready - bound if 0 <= ready - bound <= _LONGEST_STARTUP_S else None
