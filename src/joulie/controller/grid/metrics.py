"""The series of demand response and deferral."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from joulie.api.demand_response import FEASIBLE, MEASURED, TARGET_MET
from joulie.control.planner import Plan

_FIGURES = {
    "target_watts": "The target of each DemandResponse that is not over; absent while unknown.",
    "baseline_watts": "Its baseline; absent while unknown.",
    "power_watts": "The managed nodes' power at the wall; absent while unknown.",
}
_CONDITIONS = {
    FEASIBLE: ("feasible", "0 while its target is below what shedding can reach."),
    MEASURED: ("measured", "0 while the nodes' power is not being read."),
    TARGET_MET: ("target_met", "From the end of its ramp, whether the readings meet its target."),
}
_JOB_COUNTS = {
    "held": "Jobs that wait for Joulie to start them.",
    "suspended": "Jobs that Joulie has suspended for a DemandResponse.",
    "overdue": "Held Jobs that are more than a minute past their deadlines.",
}


class GridMetrics(Collector):
    """The series of each DemandResponse, made from the plan when scraped, and counts of Jobs."""

    def __init__(self, registry: CollectorRegistry, plan: Callable[[], Plan]) -> None:
        self.jobs: dict[str, int] = {}  # replaced whole; empty unless this replica acts on Jobs
        self._plan = plan
        registry.register(self)
        self.starts = Counter(
            "joulie_job_starts",
            "Held Jobs that Joulie has started, by the reason for that time, such as "
            "`CheapestHour`, `CleanestHour`, `NoRoom`, `NoForecast`, `Deadline` or `Released`.",
            ["reason"],
            registry=registry,
        )
        self.forecast_ends = Gauge(
            "joulie_forecast_end_timestamp_seconds",
            "How far the leader's forecast of `price` or `carbon` reaches; 0 while it has none.",
            ["forecast"],
            registry=registry,
        )

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """The figures of every DemandResponse that is not over, and the counts of Jobs."""
        shedding, jobs = self._plan().shedding, self.jobs
        statuses = [(n, each) for n, each in shedding.statuses.items() if each.phase != "Completed"]
        figures = {figure: _by_name(figure, meaning) for figure, meaning in _FIGURES.items()}
        conditions = {kind: _by_name(*named) for kind, named in _CONDITIONS.items()}
        active = _by_name("active", "1 while its target is the one held, from start to end.")
        for name, status in statuses:
            for figure, family in figures.items():
                if (value := getattr(status, figure)) is not None:
                    family.add_metric([name], value)
            for condition in status.conditions:
                if condition.type in conditions and condition.status != "Unknown":
                    conditions[condition.type].add_metric([name], condition.status == "True")
            active.add_metric([name], name == shedding.active and status.phase == "Shedding")
        yield from (*figures.values(), *conditions.values(), active)
        for count, meaning in _JOB_COUNTS.items():
            yield GaugeMetricFamily(f"joulie_jobs_{count}", meaning, jobs.get(count))


def _by_name(figure: str, meaning: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"joulie_demand_response_{figure}", meaning, labels=["name"])
