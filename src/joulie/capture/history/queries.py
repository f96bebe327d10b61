"""Every query of the history. Replicas of an exporter or of Prometheus are merged with `max`.

- Replicas and rollouts come from `kube_pod_info`, `kube_pod_status_phase`,
  `kube_pod_restart_policy`, `kube_statefulset_status_update_revision` and
  `kube_daemonset_metadata_generation`.
- Use comes from `container_cpu_usage_seconds_total`, and from `DCGM_FI_DEV_GPU_UTIL` or else
  `DCGM_FI_PROF_GR_ENGINE_ACTIVE` with the pod's labels.
- Pods that are gone come from `kube_pod_created`, `kube_pod_start_time`,
  `kube_pod_completion_time`, `kube_pod_container_resource_requests` and `kube_pod_tolerations`, and
  from `kube_pod_nodeselectors` and `kube_pod_annotations` if those are enabled.

The series of kube-state-metrics must have their own `namespace`, `pod`, `uid` and `node` labels.
Queries are sent one at a time, and each covers at most a day. One that is refused as too large is
halved. A history may have 500,000 batch pods.
"""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import TypeVar

from joulie.telemetry.dcgm import HOLDER_LABELS
from joulie.telemetry.fetch import TooExpensive
from joulie.telemetry.prometheus import PastSeries, Prometheus
from joulie.telemetry.promql import one_of

T = TypeVar("T")

CLASS_LABEL = "annotation_joulie_io_workload_class"

_NAMES_IN_A_QUERY = 500
_POD = "namespace, pod, uid"  # a StatefulSet uses a name again, but never a uid
# `single` is the name of a bare or static pod, whose owner does not tell its workload.
_OWNER = "namespace, created_by_kind, created_by_name, single"
_OWNERLESS = "|<none>|Node"
_ENDED = 'phase=~"Succeeded|Failed"'
_DETAILS = (
    *("info", "created", "start_time", "completion_time", "container_resource_requests"),
    *("tolerations", "annotations"),
)
_DETAIL_LABELS = (
    "__name__, node, created_by_kind, created_by_name, container, resource, "
    f"key, operator, value, effect, {CLASS_LABEL}"
)


async def in_chunks(
    items: Sequence[T], read: Callable[[Sequence[T]], Awaitable[list[PastSeries]]]
) -> AsyncIterator[tuple[Sequence[T], list[PastSeries]]]:
    """Yield chunks of the items with what was read for each, halving them while that is refused."""
    done, size = 0, _NAMES_IN_A_QUERY
    while chunk := items[done : done + size]:
        try:
            found = await read(chunk)
        except TooExpensive:
            if not (size := len(chunk) // 2):
                raise
            continue
        yield chunk, found
        done += len(chunk)


class Queries:
    """The questions that a capture asks of one Prometheus. Each may raise `FetchError`."""

    def __init__(self, prometheus: Prometheus, labels: Mapping[str, str]) -> None:
        self._prometheus = prometheus
        self._scope = [f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in labels.items()]
        self.warned = False  # as Thanos does when a store does not answer

    async def namespaces(self, start: int, end: int) -> list[str]:
        """The namespaces that have had pods."""
        selector = self._select("kube_pod_info")
        found, warned = await self._prometheus.label_values("namespace", selector, start, end)
        self.warned |= warned
        return found

    async def presence(self, namespaces: Sequence[str], times: range) -> list[PastSeries]:
        """A series with a point wherever kube-state-metrics was scraped."""
        pods = self._select("kube_pod_info", f"namespace=~{one_of(namespaces)}")
        return await self._run(f"count({pods}) or count({self._select('kube_node_info')})", times)

    async def replicas(self, namespaces: Sequence[str], times: range) -> list[PastSeries]:
        """The number of each owner's pods, leaving out batch pods."""
        return await self._run(f"count by ({_OWNER}) ({self._replicas(namespaces)})", times)

    async def cores_per_replica(self, namespaces: Sequence[str], times: range) -> list[PastSeries]:
        """The cores that each owner's pods used over a step, on average."""
        cores = self._cpu("rate", f"namespace=~{one_of(namespaces)}", times.step)
        return await self._per_replica(cores, namespaces, times)

    async def gpu_per_replica(self, namespaces: Sequence[str], times: range) -> list[PastSeries]:
        """The utilisation of the GPUs of each owner's pods over a step, from 0 to 1."""
        utilization = self._gpu(one_of(namespaces), '".+"', times.step)
        return await self._per_replica(utilization, namespaces, times)

    async def revisions(self, namespaces: Sequence[str], times: range) -> list[PastSeries]:
        """A point for each step in which a StatefulSet or a DaemonSet got another template."""
        within, before = f"namespace=~{one_of(namespaces)}", f" offset {times.step}s"
        revision = self._select("kube_statefulset_status_update_revision", within)
        generation = self._select("kube_daemonset_metadata_generation", within)
        query = (
            f"max by (namespace, statefulset) ({revision}"
            f" unless on (namespace, statefulset, revision) {revision}{before}"
            f" and on (namespace, statefulset) {revision}{before})"
            f" or max by (namespace, daemonset) ({generation})"
            f" > max by (namespace, daemonset) ({generation}{before})"
        )
        return await self._run(query, times)

    async def batch_pods(self, end: int, span_s: int) -> list[PastSeries]:
        """The uid of each batch pod that existed in the `span_s` up to `end`."""
        selectors = (
            self._select("kube_pod_info", 'created_by_kind="Job"'),
            self._select("kube_pod_restart_policy", 'type!="Always"'),
        )
        terms = (f"max by (uid) (last_over_time({each}[{span_s}s]))" for each in selectors)
        return await self._run(" or ".join(terms), end)

    async def one_pod_each(self, names: Sequence[str], end: int, span_s: int) -> list[PastSeries]:
        """One pod of each owner, or each pod without one, that has one of these names."""
        pods = self._pods(
            lambda selector: f"last_over_time({selector}[{span_s}s])",
            owned=f"created_by_name=~{one_of(names)}",
            ownerless=f"pod=~{one_of(names)}",
        )
        return await self._run(f"topk by ({_OWNER}) (1, {pods})", end)

    async def details(self, uids: Sequence[str], end: int, span_s: int) -> list[PastSeries]:
        """The last that was said of some pods: their times, owners, requests and rules."""

        def last(metric: str, *matchers: str) -> str:
            selector = self._select(metric, f"uid=~{one_of(uids)}", *matchers)
            return f"last_over_time({selector}[{span_s}s])"

        names = "__name__=~" + one_of(f"kube_pod_{name}" for name in _DETAILS)
        usual = 'key!~"node.kubernetes.io/(not-ready|unreachable)"'
        query = (
            f"max by ({_POD}, {_DETAIL_LABELS}) ({last('', names, usual)})"
            f" or max by (uid, phase) ({last('kube_pod_status_phase', _ENDED)}) == 1"
            f" or {last('kube_pod_nodeselectors')}"
        )
        return await self._run(query, end)

    async def last_seen(self, uids: Sequence[str], end: int, span_s: int) -> list[PastSeries]:
        """The time of the last sample of each of some pods."""
        pods = self._select("kube_pod_info", f"uid=~{one_of(uids)}")
        return await self._run(
            f"max by (uid) (max_over_time(timestamp({pods})[{span_s}s:1m]))", end
        )

    async def cpu_seconds(self, pods: Sequence[str], end: int, span_s: int) -> list[PastSeries]:
        """The CPU time that each of some pods has used in its life."""
        return await self._run(self._cpu("max_over_time", f"pod=~{one_of(pods)}", span_s), end)

    async def gpu_of_pods(self, pods: Sequence[str], end: int, span_s: int) -> list[PastSeries]:
        """The mean utilisation of the GPUs of each of some pods, from 0 to 1."""
        return await self._run(self._gpu('".+"', one_of(pods), span_s), end)

    async def _run(self, query: str, when: int | range) -> list[PastSeries]:
        series, warned = await self._prometheus.past(query, when)
        self.warned |= warned
        return series

    def _select(self, metric: str, *matchers: str) -> str:
        return f"{metric}{{{', '.join(filter(None, (*matchers, *self._scope)))}}}"

    def _pods(self, read: Callable[[str], str], *, owned: str, ownerless: str) -> str:
        """Each pod that is bound to a node and is no Job's, labelled with its owner."""
        bound = 'node!=""'
        many = self._select("kube_pod_info", owned, bound, f'created_by_kind!~"{_OWNERLESS}|Job"')
        single = self._select("kube_pod_info", ownerless, bound, f'created_by_kind=~"{_OWNERLESS}"')
        return (
            f"max by (pod, uid, {_OWNER}) ({read(many)} or {_copy(read(single), 'pod', 'single')})"
        )

    def _replicas(self, namespaces: Sequence[str]) -> str:
        within = f"namespace=~{one_of(namespaces)}"
        batch = self._select("kube_pod_restart_policy", within, 'type!="Always"')
        ended = self._select("kube_pod_status_phase", within, _ENDED)
        pods = self._pods(str, owned=within, ownerless=within)
        return f"({pods} unless on ({_POD}) ({batch} or {ended} == 1))"

    async def _per_replica(
        self, use: str, namespaces: Sequence[str], times: range
    ) -> list[PastSeries]:
        # A mean and not a sum, so that a pod without samples does not count as idle. One that came
        # during the step would pull the mean down.
        earlier = self._select("kube_pod_info", f"namespace=~{one_of(namespaces)}")
        pods = f"({self._replicas(namespaces)} and on ({_POD}) {earlier} offset {times.step}s)"
        query = f"avg by ({_OWNER}) ({pods} * on (namespace, pod) group_left () {use})"
        return await self._run(query, times)

    def _cpu(self, function: str, matcher: str, span_s: int) -> str:
        # The series without a container is the pod's own cgroup, which holds all the others.
        matchers = (matcher, 'container!=""', 'container!="POD"')
        counters = self._select("container_cpu_usage_seconds_total", *matchers)
        each = f"max by (namespace, pod, container, id, cpu) ({function}({counters}[{span_s}s]))"
        return f"sum by (namespace, pod) ({each})"

    def _gpu(self, namespaces: str, pods: str, span_s: int) -> str:
        def mean(metric: str) -> str:
            terms = []
            for namespace, pod, only_if in HOLDER_LABELS:
                selector = self._select(
                    metric, f"{namespace}=~{namespaces}", f"{pod}=~{pods}", *only_if
                )
                term = f"avg_over_time({selector}[{span_s}s])"
                terms.append(_copy(_copy(term, namespace, "namespace"), pod, "pod"))
            return " or ".join(f"avg by (namespace, pod) ({term})" for term in terms)

        # A MIG device has only the second.
        return (
            f"(({mean('DCGM_FI_DEV_GPU_UTIL')}) / 100 or {mean('DCGM_FI_PROF_GR_ENGINE_ACTIVE')})"
        )


def _copy(term: str, source: str, target: str) -> str:
    return f'label_replace({term}, "{target}", "$1", "{source}", "(.*)")'
