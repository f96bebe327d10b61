"""Reads from Prometheus what every pod uses: its CPU from cAdvisor, and its cards' watts."""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal, TypeAlias

import aiohttp

from joulie.control.readings import PodUsageReadings
from joulie.controller.dependencies import Dependencies
from joulie.controller.metrics import InputLog
from joulie.controller.workloads.gpu_usage import power_query, watts_by_pod
from joulie.controller.workloads.queries import GroupedQueries, QueryLimits
from joulie.telemetry.fetch import FetchError
from joulie.telemetry.prometheus import Prometheus, QueryResult
from joulie.telemetry.promql import one_of

log = logging.getLogger(__name__)

_Input: TypeAlias = Literal["pod_cpu", "pod_gpu_power"]

_LIMITS = QueryLimits(namespaces=100, pods=2500, at_once=2, query_time=15.0, total_time=60.0)
_MOST_BYTES = 32 * 2**20  # a namespace is never split, and its pods take up to 400 bytes each
_WITHOUT_DATA: Mapping[_Input, str] = {
    "pod_cpu": "scrape the kubelets' cAdvisor; until then, energy goes to pods by their requests",
    "pod_gpu_power": "scrape dcgm-exporter with its pod labels; until then, cards count alike",
}


class PodUsageMeter:
    """Reads the use of the pods on managed nodes, a group of namespaces at a time."""

    def __init__(self, prometheus: Prometheus, deps: Dependencies) -> None:
        self._prometheus, self._state, self._clock = prometheus, deps.cache.state, deps.clock
        self._dialect = deps.settings.prometheus.dialect
        self._labels = deps.settings.workload_series
        self._queries: GroupedQueries[_Input] = GroupedQueries(_LIMITS)
        self._inputs = InputLog(deps.metrics)

    async def measure(self) -> PodUsageReadings:
        """Take one reading. What cannot be read is left out, and is never raised."""
        taken_at, wanted = self._clock.now(), self._pods_by_namespace()
        found: dict[_Input, dict[str, float]] = {name: {} for name in wanted}
        unread = await self._queries.run(wanted, partial(self._ask, found))
        for name, values in found.items():
            if wanted[name]:
                failures = {namespace: why for (of, namespace), why in unread.items() if of == name}
                self._inputs.note(name, _outcome(name, values, failures))
        window_s = self._dialect.window_seconds
        return PodUsageReadings(taken_at, window_s, found["pod_cpu"], found["pod_gpu_power"])

    def _pods_by_namespace(self) -> dict[_Input, Counter[str]]:
        on = self._state.pods.on
        pods = [pod for node in self._state.table.names for pod in on(node).pods.values()]
        return {
            "pod_cpu": Counter([pod.namespace for pod in pods]),
            "pod_gpu_power": Counter([pod.namespace for pod in pods if pod.demand.gpus]),
        }

    async def _ask(
        self, found: Mapping[_Input, dict[str, float]], name: _Input, namespaces: Sequence[str]
    ) -> None:
        read = partial(self._prometheus.vector, timeout=_LIMITS.query_time, max_bytes=_MOST_BYTES)
        if name == "pod_gpu_power":
            query = power_query(namespaces, self._labels, f"{self._dialect.window_seconds}s")
            found[name].update(watts_by_pod((await read(query)).series))
            return
        for tags, cores in (await read(self._cpu_query(namespaces))).series:
            if 0 <= cores < math.inf:
                found[name][f"{tags.get('namespace')}/{tags.get('pod')}"] = cores

    def _cpu_query(self, namespaces: Sequence[str]) -> str:
        """A container's restarts are added up, and of several scrapes of it the highest counts."""
        containers = f"namespace=~{one_of(namespaces)}", 'container!=""', 'container!="POD"'
        matchers = ", ".join([*containers, *self._labels.matchers])
        rates = self._dialect.rate(f"container_cpu_usage_seconds_total{{{matchers}}}")
        by_scrape = f"sum without (id, name, image, cpu) ({rates})"
        return f"sum by (namespace, pod) (max by (namespace, pod, container) ({by_scrape}))"


def usage_meter(session: aiohttp.ClientSession, deps: Dependencies) -> PodUsageMeter | None:
    """Make the meter, if accounts are kept and there is a Prometheus to read."""
    server = deps.settings.prometheus
    if not deps.settings.accounts.enabled:
        return None
    if not server.address:
        log.info("input pod_cpu: none; without PROMETHEUS_ADDRESS, pods are charged by requests")
        return None
    return PodUsageMeter(Prometheus(session, server.address, server), deps)


def _outcome(
    name: _Input, values: Mapping[str, float], failures: Mapping[str, FetchError | None]
) -> QueryResult:
    if failures:
        remark = f"{min(failures)}: {failures[min(failures)] or 'its turn did not come'}"
        return QueryResult("partial" if values else "error", remark=remark)
    return QueryResult("success") if values else QueryResult("no_data", remark=_WITHOUT_DATA[name])
