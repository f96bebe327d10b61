"""Takes one reading of the workloads from Prometheus, of no more than the plan has a use for."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from typing import NamedTuple, TypeAlias

import aiohttp

from joulie.control.readings import GpuUsage, SignalSample, WorkloadReadings
from joulie.controller.dependencies import Dependencies
from joulie.controller.metrics import InputLog
from joulie.controller.workloads.gpu_usage import usage_by_pod, usage_query
from joulie.controller.workloads.queries import GroupedQueries, QueryLimits
from joulie.controller.workloads.signals import (
    SignalAnswer,
    SignalSeries,
    Spellings,
    signal_query,
)
from joulie.telemetry.fetch import FetchError, TooExpensive
from joulie.telemetry.prometheus import Prometheus, QueryResult

log = logging.getLogger(__name__)

NO_PROMETHEUS = "The controller has no Prometheus to read; its operator can set PROMETHEUS_ADDRESS."

_Metric: TypeAlias = Spellings | None  # `None` is the use of GPUs
_LIMITS = QueryLimits()
_WITHOUT_DATA = {
    "gpu_usage": "scrape dcgm-exporter with its pod labels, or set ADAPTIVE_GPU_USAGE=false",
    "signals": "each WorkloadPolicy's condition Measuring names the series that it lacks",
}


class _Wanted(NamedTuple):
    """A policy's signal, and the pods whose counters are needed."""

    series: SignalSeries
    pods: list[str]


@dataclass
class _Reading:
    """What one reading is to find, and what it has found so far."""

    # By the metric, then the namespace, then the policy.
    wanted: dict[Spellings, dict[str, dict[str, _Wanted]]] = field(default_factory=dict)
    gpu_pods: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    # Each policy's samples, with the monotonic time at which they were asked for.
    signals: dict[str, tuple[float, dict[str, SignalSample]]] = field(default_factory=dict)
    gpus: dict[str, GpuUsage] = field(default_factory=dict)


class WorkloadMeter:
    """Reads the signals that WorkloadPolicies name, and how busy the pods' GPUs are."""

    def __init__(
        self, session: aiohttp.ClientSession, deps: Dependencies, limits: QueryLimits = _LIMITS
    ) -> None:
        server = deps.settings.prometheus
        self._prometheus = Prometheus(session, server.address, server) if server.address else None
        self._state, self._clock, self._metrics = deps.cache.state, deps.clock, deps.metrics
        self._planning, self._labels = deps.settings.planning, deps.settings.workload_series
        self._queries: GroupedQueries[_Metric] = GroupedQueries(limits)
        self._inputs = InputLog(deps.metrics)
        self._has_warned = False

    async def measure(self) -> WorkloadReadings:
        """Take one reading. What cannot be read is left out, and is never raised."""
        reading = self._needs()
        if self._prometheus is None:
            return self._without_prometheus(reading)
        pods: dict[_Metric, Mapping[str, int]]
        pods = {None: {namespace: len(own) for namespace, own in reading.gpu_pods.items()}}
        for spellings, by_namespace in reading.wanted.items():
            pods[spellings] = {
                namespace: sum(len(each.pods) for each in own.values())
                for namespace, own in by_namespace.items()
            }
        unread = await self._queries.run(pods, partial(self._ask, self._prometheus, reading))
        self._note(reading, unread)
        ended = self._clock.monotonic()
        signals = {
            policy: {pod: s._replace(age=s.age + ended - asked) for pod, s in samples.items()}
            for policy, (asked, samples) in reading.signals.items()
        }
        problems = self._problems(reading, unread)
        return WorkloadReadings(self._clock.now(), signals, reading.gpus, problems)

    def _needs(self) -> _Reading:
        state, adaptive, reading = self._state, self._planning.adaptive, _Reading()
        if state.released or not adaptive.caps:
            return reading
        policies: dict[str, _Wanted | None] = {"": None}
        for pods in state.pods.gpu_workloads.values():
            for pod in pods.values():
                if pod.demand.performance:
                    continue
                if pod.policy not in policies:
                    policies[pod.policy] = self._want(pod.policy, reading)
                if wanted := policies[pod.policy]:
                    wanted.pods.append(pod.key)
                if adaptive.gpu_usage and (wanted or pod.serves):
                    reading.gpu_pods[pod.namespace].append(pod.key)
        return reading

    def _want(self, policy: str, reading: _Reading) -> _Wanted | None:
        """Add a policy's signal to the reading, if it has one that counts."""
        nodes, namespace = self._planning.nodes, policy.partition("/")[0]
        signal = self._state.workload_policies.by_key[policy].spec.signal
        is_trusted = nodes.trusts_with_performance(namespace)
        if not (signal and is_trusted and self._planning.adaptive.signals):
            return None
        wanted = _Wanted(SignalSeries.of(signal), [])
        by_namespace = reading.wanted.setdefault(wanted.series.spellings, {})
        by_namespace.setdefault(namespace, {})[policy] = wanted
        return wanted

    def _without_prometheus(self, reading: _Reading) -> WorkloadReadings:
        policies = self._state.workload_policies.by_key
        problems = {key: NO_PROMETHEUS for key, each in policies.items() if each.spec.signal}
        if (problems or reading.gpu_pods) and not self._has_warned:
            self._has_warned = True
            log.info("no signal is read and no GPU service is limited without PROMETHEUS_ADDRESS")
        return WorkloadReadings(self._clock.now(), problems=problems)

    async def _ask(
        self, prometheus: Prometheus, reading: _Reading, metric: _Metric, namespaces: Sequence[str]
    ) -> None:
        """Run one query, and keep only what it says of the pods that it was for."""
        labels, timeout = self._labels, self._queries.limits.query_time
        asked, result = self._clock.monotonic(), "error"
        try:
            if metric is None:
                vector = await prometheus.vector(usage_query(namespaces, labels), timeout)
                found = usage_by_pod(vector.series)
                pods = (pod for namespace in namespaces for pod in reading.gpu_pods[namespace])
                reading.gpus.update((pod, found[pod]) for pod in pods if pod in found)
            else:
                wanted = {k: w for n in namespaces for k, w in reading.wanted[metric][n].items()}
                edges: set[Decimal] = {w.series.edge for w in wanted.values() if w.series.edge}
                query = signal_query(metric, edges, namespaces, labels)
                answer = SignalAnswer(await prometheus.vector(query, timeout), labels)
                for policy, each in wanted.items():
                    reading.signals[policy] = asked, self._samples(answer, each)
            result = "success"
        except TooExpensive:
            result = "too_expensive"
            raise
        finally:
            self._metrics.workloads.queries.labels(_input_of(metric), result).inc()

    def _samples(self, answer: SignalAnswer, wanted: _Wanted) -> dict[str, SignalSample]:
        window = self._planning.adaptive.signal_window
        return {pod: s for pod in wanted.pods if (s := answer.sample(pod, wanted.series, window))}

    def _problems(
        self, reading: _Reading, unread: Mapping[tuple[_Metric, str], FetchError | None]
    ) -> dict[str, str]:
        problems, labels = {}, self._labels
        for spellings, by_namespace in reading.wanted.items():
            for namespace, policies in by_namespace.items():
                for policy in policies:
                    if (spellings, namespace) in unread:
                        problems[policy] = _for_the_owner(unread[spellings, namespace])
                    elif not reading.signals[policy][1]:
                        names = " and ".join(filter(None, spellings[0][:2]))
                        problems[policy] = (
                            f"Prometheus has no {names} for its pods. Have them scraped, with the "
                            f"labels {labels.namespace} and {labels.pod}."
                        )
        return problems

    def _note(
        self, reading: _Reading, unread: Mapping[tuple[_Metric, str], FetchError | None]
    ) -> None:
        """Count each input's outcome, and log when it changes."""
        remarks, skipped = {}, Counter[str]()
        for (metric, namespace), failure in unread.items():
            remarks[_input_of(metric)] = f"{namespace}: {failure or 'its turn did not come'}"
            skipped[_input_of(metric)] += failure is None
        for name, count in skipped.items():
            self._metrics.workloads.queries.labels(name, "skipped").inc(count)
        has_signals = any(samples for _, samples in reading.signals.values())
        for name, is_needed, has_values in (
            ("gpu_usage", reading.gpu_pods, reading.gpus),
            ("signals", reading.wanted, has_signals),
        ):
            if name in remarks:
                answer = QueryResult("partial" if has_values else "error", remark=remarks[name])
            elif has_values:
                answer = QueryResult("success")
            else:
                answer = QueryResult("no_data", remark=_WITHOUT_DATA[name])
            if is_needed:
                self._inputs.note(name, answer)


def _input_of(metric: _Metric) -> str:
    return "signals" if metric else "gpu_usage"


def _for_the_owner(failure: FetchError | None) -> str:
    """Prometheus' own words are for the log, since they may tell of other tenants."""
    if failure is None:
        return "Prometheus was too slow, or there are too many metrics, for its turn to come."
    if isinstance(failure, TooExpensive):
        return "Prometheus is overloaded, or its metric has too many series; drop some labels."
    answer = f"answered with HTTP {failure.status}" if failure.status else "gave no usable answer"
    return f"Prometheus {answer}. The controller's log tells its operator more."
