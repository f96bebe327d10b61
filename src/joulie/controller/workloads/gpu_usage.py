"""How busy each pod keeps its GPUs and what they draw, from dcgm-exporter's series."""

import math
from collections.abc import Iterable, Iterator, Sequence

from joulie.api.units import Watts
from joulie.control.readings import GpuUsage
from joulie.controller.input_settings import WorkloadSeriesSettings
from joulie.controller.workloads.signals import PART
from joulie.telemetry import dcgm
from joulie.telemetry.prometheus import SeriesSample
from joulie.telemetry.promql import one_of, tagged

_WINDOW = "75s"  # about a minute, but never empty between two scrapes that are a minute apart
_MOST_WATTS = 10_000  # DCGM marks a value that it could not read with a far larger number
_OVER_CARDS = {dcgm.UTILIZATION: "max", dcgm.POWER: "avg"}


def usage_query(namespaces: Iterable[str], labels: WorkloadSeriesSettings) -> str:
    """The query of each pod's busiest card, and of the mean draw of its cards."""
    return _query(list(_OVER_CARDS), namespaces, labels, _WINDOW)


def power_query(namespaces: Iterable[str], labels: WorkloadSeriesSettings, window: str) -> str:
    """The query of the mean draw of each pod's cards, over a window such as `300s`."""
    return _query([dcgm.POWER], namespaces, labels, window)


def usage_by_pod(series: Sequence[SeriesSample]) -> dict[str, GpuUsage]:
    """The answer to a `usage_query`, without the values that no card gives."""
    busy: dict[str, float] = {}
    for key, value in _by_holder(series, dcgm.UTILIZATION):
        if 0 <= value <= 100:
            busy[key] = max(value / 100, busy.get(key, 0.0))
    watts = watts_by_pod(series)
    return {key: GpuUsage(share, watts.get(key, math.nan)) for key, share in busy.items()}


def watts_by_pod(series: Iterable[SeriesSample]) -> dict[str, Watts]:
    """The draw in the answer to either query, without the values that no card gives."""
    return {key: value for key, value in _by_holder(series, dcgm.POWER) if 0 < value < _MOST_WATTS}


def _query(
    metrics: Sequence[str], namespaces: Iterable[str], labels: WorkloadSeriesSettings, window: str
) -> str:
    names, terms = one_of(namespaces), []
    for namespace, pod, only_if in dcgm.HOLDER_LABELS:
        matchers = ", ".join([f"{namespace}=~{names}", *only_if, *labels.matchers])
        for metric in metrics:
            means = f"avg_over_time({metric}{{{matchers}}}[{window}])"
            by_pod = f"{_OVER_CARDS[metric]} by ({namespace}, {pod}) ({means})"
            terms.append(tagged(by_pod, PART, metric))
    return " or ".join(terms)


def _by_holder(series: Iterable[SeriesSample], metric: str) -> Iterator[tuple[str, float]]:
    for tags, value in series:
        holder = next((each for each in dcgm.HOLDER_LABELS if each.pod in tags), None)
        if holder and tags.get(PART) == metric:
            yield f"{tags.get(holder.namespace)}/{tags[holder.pod]}", value
