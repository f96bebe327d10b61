"""How busy each pod keeps its GPUs and what they draw, from dcgm-exporter's series."""

import math
from collections.abc import Iterable

from joulie.control.readings import GpuUsage
from joulie.controller.input_settings import WorkloadSeriesSettings
from joulie.controller.workloads.signals import PART
from joulie.telemetry import dcgm
from joulie.telemetry.prometheus import SeriesSample
from joulie.telemetry.promql import one_of, tagged

_WINDOW = "75s"  # about a minute, but never empty between two scrapes that are a minute apart
_MOST_WATTS = 10_000  # DCGM marks a value that it could not read with a far larger number


def usage_query(namespaces: Iterable[str], labels: WorkloadSeriesSettings) -> str:
    """The query of each pod's busiest card, and of the mean draw of its cards."""
    names, terms = one_of(namespaces), []
    for namespace, pod, only_if in dcgm.HOLDER_LABELS:
        matchers = ", ".join([f"{namespace}=~{names}", *only_if, *labels.matchers])
        for operator, metric in (("max", dcgm.UTILIZATION), ("avg", dcgm.POWER)):
            means = f"avg_over_time({metric}{{{matchers}}}[{_WINDOW}])"
            terms.append(tagged(f"{operator} by ({namespace}, {pod}) ({means})", PART, metric))
    return " or ".join(terms)


def usage_by_pod(series: Iterable[SeriesSample]) -> dict[str, GpuUsage]:
    """The answer to a `usage_query`, without the values that no card gives."""
    busy: dict[str, float] = {}
    watts: dict[str, float] = {}
    for tags, value in series:
        if not (holder := next((each for each in dcgm.HOLDER_LABELS if each.pod in tags), None)):
            continue
        key = f"{tags.get(holder.namespace)}/{tags[holder.pod]}"
        if tags.get(PART) == dcgm.UTILIZATION and 0 <= value <= 100:
            busy[key] = max(value / 100, busy.get(key, 0.0))
        elif tags.get(PART) == dcgm.POWER and 0 < value < _MOST_WATTS:
            watts[key] = value
    return {key: GpuUsage(share, watts.get(key, math.nan)) for key, share in busy.items()}
