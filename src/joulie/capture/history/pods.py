"""Rebuilds pods that the API server no longer has from what kube-state-metrics said of them."""

import math
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field

import msgspec

from joulie.api import labels as keys
from joulie.api.gpu_resources import gpu_share, metered_share
from joulie.api.pod_details import Toleration
from joulie.api.pods import Demand
from joulie.api.taints import configured_taints
from joulie.capture.cluster import Cluster
from joulie.capture.history.owners import owner_of
from joulie.capture.history.queries import CLASS_LABEL, Queries, in_chunks
from joulie.capture.policies import with_terms
from joulie.capture.templates import Requests, gpu_vendor_of, with_gpus
from joulie.capture.workloads import BatchPod
from joulie.config.services import ServiceRequests, ServiceSpec
from joulie.control.pods import PodInfo
from joulie.telemetry.prometheus import PastSeries

_SELECTOR = "nodeselector_"


@dataclass(slots=True)
class _Facts:
    """What the series say about one pod."""

    info: dict[str, str] = field(default_factory=dict)
    times: dict[str, float] = field(default_factory=dict)
    requests: dict[tuple[str, str], float] = field(default_factory=dict)  # by container, resource
    tolerations: set[tuple[str, ...]] = field(default_factory=set)
    selector: dict[str, str] | None = None
    stated_class: str = ""
    has_ended: bool = False

    def add(self, series: PastSeries) -> None:
        """Take in one more series."""
        labels, value = series.metric, series.value[1]
        match labels.get("__name__", "").removeprefix("kube_pod_"):
            case "":
                self.has_ended = True
            case "info" if not self.info.get("node"):  # it had none while it waited
                self.info = labels
            case "created" | "start_time" | "completion_time" as name if value > 0:
                self.times[name] = value
            case "container_resource_requests" if 0 < value < math.inf:
                self.requests[labels.get("container", ""), labels.get("resource", "")] = value
            case "tolerations":
                parts = ("key", "operator", "value", "effect")
                self.tolerations.add(tuple(labels.get(part, "") for part in parts))
            case "annotations":
                self.stated_class = labels.get(CLASS_LABEL, "").strip().lower()
            case "nodeselectors":
                self.selector = {k: v for k, v in labels.items() if k.startswith(_SELECTOR)}


class PastPods:
    """Reads past pods by their uids."""

    def __init__(self, queries: Queries, cluster: Cluster) -> None:
        self._queries, self._cluster = queries, cluster
        nodes = cluster.nodes.values()
        resources = {name for node in nodes for name in node.status.allocatable}
        resources |= {"nvidia.com/gpu", "amd.com/gpu"}
        labels = {key for node in nodes for key in node.metadata.labels}
        # kube-state-metrics spells these names as labels must be, which cannot be undone.
        self._gpus = {
            _as_label(name): name for name in resources if gpu_share(name) or metered_share(name)
        }
        self._selectors = {_SELECTOR + _as_label(key): key for key in labels}
        # Most pods are like many others, so equal parts are kept once.
        self._templates: dict[bytes, ServiceSpec] = {}
        self._requests: dict[Requests, Requests] = {}

    async def read(self, uids: Sequence[str], end: int, span_s: int) -> AsyncIterator[BatchPod]:
        """Yield those of the pods that were bound to a node, as last seen in a span up to `end`.

        A pod has no `ended` unless it was seen to complete.
        """
        async for _, found in in_chunks(
            uids, lambda some: self._queries.details(some, end, span_s)
        ):
            pods: defaultdict[str, _Facts] = defaultdict(_Facts)
            for series in found:
                pods[series.metric.get("uid", "")].add(series)
            for uid, facts in pods.items():
                if facts.info.get("node"):
                    yield self._pod(uid, facts)

    def _pod(self, uid: str, facts: _Facts) -> BatchPod:
        totals: defaultdict[str, float] = defaultdict(float)
        for (_, resource), amount in facts.requests.items():
            totals[resource] += amount
        gpus = {self._gpus[name]: units for name, units in totals.items() if name in self._gpus}
        node = self._cluster.nodes.get(facts.info["node"])
        requests = with_gpus(Requests(totals["cpu"], totals["memory"]), gpus, node)
        times = facts.times
        return BatchPod(
            name=facts.info.get("pod", ""),
            uid=uid,
            owner=owner_of(facts.info, self._cluster),
            requests=self._requests.setdefault(requests, requests),
            template=self._template(facts, requests),
            created=times.get("created", times.get("start_time")),
            started=times.get("start_time", times.get("created")),
            # The time is there as soon as any one container has ended.
            ended=times.get("completion_time") if facts.has_ended else None,
        )

    def _template(self, facts: _Facts, requests: Requests) -> ServiceSpec:
        """The pod's rules, as far as its series and the node on which it ran give them away."""
        stated = (facts.selector or {}).items()
        selector = {self._selectors[k]: value for k, value in stated if k in self._selectors}
        profile = (facts.selector or {}).get(_SELECTOR + _as_label(keys.POWER_PROFILE))
        selector.pop(keys.POWER_PROFILE, None)
        tolerations = [
            Toleration(key, operator or "Equal", value, effect)
            for key, operator, value, effect in sorted(facts.tolerations)
        ]
        if node := self._cluster.nodes.get(facts.info["node"]):
            if not tolerations:
                tolerations = [
                    Toleration(taint.key, "Equal", taint.value, taint.effect)
                    for taint in configured_taints(node)
                    if taint.effect != "PreferNoSchedule"
                ]
            model = node.metadata.labels.get(keys.GPU_MODEL)
            if requests.cards and model and facts.selector is None:
                selector = {keys.GPU_MODEL: model}
        template = ServiceSpec(
            name="past",
            requests=ServiceRequests(),
            gpu_vendor=gpu_vendor_of(requests),
            node_selector=dict(selector),
            tolerations=tuple(tolerations),
        )
        stated_class = facts.stated_class
        own = Demand(
            performance="performance" in (stated_class, profile),
            says_standard=stated_class == "standard",
        )
        # Its labels are unknown, so it gets the policy of a pod that has none.
        pod = PodInfo("", own, namespace=facts.info.get("namespace", ""))
        template = with_terms(template, self._cluster.policies.applied_to(pod))
        return self._templates.setdefault(msgspec.json.encode(template), template)


def _as_label(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)
