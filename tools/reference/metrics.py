"""The services' metrics, from their `Metrics` classes."""

from importlib import import_module

from prometheus_client import CollectorRegistry

from tools.reference.markdown import code, document, table
from tools.reference.settings import SERVICES

INTRODUCTION = """\
Each service serves `/metrics`, `/healthz` and `/readyz` at its `METRICS_ADDR`, and the simulator at
its `SIM_ADDR`. The usual `process_*` series stand beside those below. The chart's
[alerts](alerts.md) and [dashboard](../guides/monitoring.md) are built on them."""


def declared_metrics(service):
    """The name, type, labels and meaning of each."""
    registry = CollectorRegistry(auto_describe=True)
    import_module(f"joulie.{service}.metrics").Metrics(registry)
    for collector in registry._collector_to_names:
        for family in getattr(collector, "describe", collector.collect)():
            labels = getattr(family, "_labelnames", None) or getattr(collector, "_labelnames", ())
            name = family.name + ("_total" if family.type == "counter" else "")
            yield name, family.type, labels, family.documentation


def page():
    parts = []
    for heading, service in SERVICES.items():
        rows = [
            [code(name), kind, ", ".join(map(code, labels)), meaning]
            for name, kind, labels, meaning in declared_metrics(service)
        ]
        parts += [f"## {heading}", table(["Metric", "Type", "Labels", "Meaning"], rows)]
    return document("Metrics", INTRODUCTION, *parts)
