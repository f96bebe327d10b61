"""The series of the power budgets."""

from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from joulie.api.budgets import FEASIBLE, GUARANTEED, BudgetStatus

_FIGURES = {
    "limit_watts": "The limit in force.",
    "allocated_watts": "The most that the nodes can draw under their ceilings.",
    "floor_watts": "The most that they can draw with every cap at its lowest.",
    "measured_watts": "Their measured power; absent unless every node that is on has a reading.",
    "nodes": "Nodes that the budget selects.",
}
_CONDITIONS = {
    GUARANTEED: "1 while the worst case is known and within the limit.",
    FEASIBLE: "0 while the limit is below the floor; absent during a release.",
}


class BudgetMetrics(Collector):
    """The series of each budget, made from its status when scraped."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self.statuses: Mapping[str, BudgetStatus] = {}  # replaced whole: another thread reads it
        registry.register(self)
        self.writes = Counter(
            "joulie_budget_ceiling_writes",
            "Ceilings sent to nodes: `success` or `error`.",
            ["result"],
            registry=registry,
        )

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """The figures and conditions of every budget."""
        statuses = self.statuses.items()
        for figure, meaning in _FIGURES.items():
            family = GaugeMetricFamily(f"joulie_budget_{figure}", meaning, labels=["budget"])
            for name, status in statuses:
                if (value := getattr(status, figure)) is not None:
                    family.add_metric([name], value)
            yield family
        for kind, meaning in _CONDITIONS.items():
            family = GaugeMetricFamily(f"joulie_budget_{kind.lower()}", meaning, labels=["budget"])
            for name, status in statuses:
                for condition in status.conditions:
                    if condition.type == kind and condition.status != "Unknown":
                        family.add_metric([name], condition.status == "True")
            yield family
