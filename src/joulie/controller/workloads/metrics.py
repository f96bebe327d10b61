"""The metrics of measured workloads, and of the services that are left alone."""

from collections import Counter as Tally
from collections.abc import Callable, Iterator
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from joulie.api.workload_policies import WorkloadStatus
from joulie.control.planner import Plan

MOST_EXPORTED = 2000  # workloads, of at most five series each

# A scrape gives `namespace` the controller's own.
_LABELS = ("workload_namespace", "policy", "workload")


class _Running(NamedTuple):
    """A workload that has pods."""

    place: int  # among those of its namespace
    labels: tuple[str, str, str]
    status: WorkloadStatus


class WorkloadMetrics(Collector):
    """Counts the queries, and makes the other series from the plan when scraped."""

    def __init__(self, registry: CollectorRegistry, plan: Callable[[], Plan]) -> None:
        self.queries = Counter(
            "joulie_workload_queries",
            "Queries for `signals` and `gpu_usage`: `success`, `too_expensive` or `error`. "
            "`skipped` counts each namespace whose turn did not come.",
            ("input", "result"),
            registry=registry,
        )
        self._plan = plan
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        """The series that are made from the plan."""
        plan = self._plan()
        running = _running(plan)
        yield from _workload_series(running[:MOST_EXPORTED])
        total = GaugeMetricFamily(
            "joulie_workloads",
            f"Running workloads with a signal, by reason. The first {MOST_EXPORTED:,} have series "
            "of their own.",
            labels=("reason",),
        )
        for reason, count in Tally(each.status.reason for each in running).items():
            total.add_metric((reason,), count)
        yield total
        spared = GaugeMetricFamily(
            "joulie_unlimited_service_pods",
            "Pods of GPU services that get no limit, by reason: `Busy`, `UsageUnknown` or "
            "`Autoscaler`.",
            labels=("reason",),
        )
        adaptive = (planned.adaptive for planned in plan.nodes.values() if planned.adaptive)
        reasons = Tally(pod.reason for each in adaptive for pod in each.unlimited_services)
        for reason, count in reasons.items():
            spared.add_metric((reason,), count)
        yield spared


def _running(plan: Plan) -> list[_Running]:
    """Each namespace's first, then each one's second, so that none crowds out the others."""
    running, places = [], Tally[str]()
    for key, workloads in sorted(plan.workloads.items()):
        namespace, _, policy = key.partition("/")
        for status in workloads:
            if status.pods:
                places[namespace] += 1
                running.append(
                    _Running(places[namespace], (namespace, policy, status.name), status)
                )
    return sorted(running, key=lambda each: each.place)


def _workload_series(running: list[_Running]) -> Iterator[Metric]:
    def gauge(name: str, meaning: str, *more: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"joulie_workload_{name}", meaning, labels=(*_LABELS, *more))

    slowdown = gauge(
        "slowdown_ratio",
        "The slowdown that was last measured, as a fraction; absent until there is one.",
    )
    uncertainty = gauge(
        "slowdown_uncertainty_ratio",
        "How far the true slowdown may be from that, with a confidence of about 95 %.",
    )
    ceiling = gauge(
        "clock_ceiling_ratio",
        "The ceiling that its signal sets, as a share of the top clock; absent if it sets none.",
    )
    reason = gauge("reason", "1 for the reason why it has the limit that it has.", "reason")
    limited = CounterMetricFamily(
        "joulie_workload_limited_seconds",
        "Time for which its signal has kept it under a ceiling. It moves at least every 10 min.",
        labels=_LABELS,
    )
    for _, labels, status in running:
        if measured := status.measured:
            slowdown.add_metric(labels, measured.slowdown_pct / 100)
            uncertainty.add_metric(labels, measured.uncertainty_pct / 100)
        if status.clock_ceiling_pct:
            ceiling.add_metric(labels, status.clock_ceiling_pct / 100)
        reason.add_metric((*labels, status.reason), 1)
        limited.add_metric(labels, status.limited_seconds)
    yield from (slowdown, uncertainty, ceiling, reason, limited)
