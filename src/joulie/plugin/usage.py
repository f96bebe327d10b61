"""Reads from Prometheus how much of its CPUs, memory and GPUs each pod has used."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import aiohttp

from joulie.api.errors import JoulieError
from joulie.telemetry.dcgm import HOLDER_LABELS
from joulie.telemetry.fetch import FetchError, TooExpensive
from joulie.telemetry.prometheus import Prometheus, PrometheusSettings

PodKey: TypeAlias = tuple[str, str]  # the namespace and the name
_Labels: TypeAlias = tuple[tuple[str, str], ...]

CPU_QUANTILE = 0.99
LEAST_COVERAGE = 0.8  # of the window, for a reading to say that something is unused
POINTS_IN_A_QUERY = 1_500_000  # pods times steps; Prometheus allows 50 million samples by default

_SHORTEST_STEP_S = 300
_FEWEST_PODS_IN_A_QUERY = 20
_GPU_LABELS = "UUID, gpu, GPU_I_ID, GPU_I_PROFILE"
# Each with its value at full use. A MIG device has only the second.
_GPU_METRICS = {"DCGM_FI_DEV_GPU_UTIL": 100, "DCGM_FI_PROF_GR_ENGINE_ACTIVE": 1}


@dataclass(frozen=True, repr=False)
class UsageSource:
    """A Prometheus, the labels that tell this cluster's series from others, and the window."""

    address: str
    settings: PrometheusSettings
    labels: Mapping[str, str]
    window_s: int


class HighUse(NamedTuple):
    """The high end of what a pod has used of one thing."""

    amount: float
    complete: bool  # its samples cover enough of the window
    mig_profile: str = ""


@dataclass
class PodUsage:
    """Cores, bytes of memory, and the utilisation of each GPU from 0 to 1. Absent is unknown."""

    cores: dict[PodKey, HighUse] = field(default_factory=dict)
    memory: dict[PodKey, HighUse] = field(default_factory=dict)
    gpus: dict[PodKey, list[HighUse]] = field(default_factory=lambda: defaultdict(list))


async def read_usage(
    source: UsageSource, pods: Sequence[PodKey], gpu_pods: Sequence[PodKey], now: float
) -> PodUsage:
    """Read the window that ends now. Raises `JoulieError` if Prometheus cannot answer in full."""
    usage = PodUsage()
    async with aiohttp.ClientSession() as session:
        reader = _Reader(Prometheus(session, source.address, source.settings), source, int(now))
        try:
            for found, query in ((usage.cores, reader.cores), (usage.memory, reader.memory)):
                for tags, use in await reader.read(query, pods):
                    found[tags.get("namespace", ""), tags.get("pod", "")] = use
            for tags, use in await reader.read(reader.gpus, gpu_pods):
                namespace, pod, _ = next(each for each in HOLDER_LABELS if each.pod in tags)
                usage.gpus[tags.get(namespace, ""), tags[pod]].append(use)
        except FetchError as exc:
            raise JoulieError(f"--prometheus: {str(exc).strip()}; {_remedy(exc)}") from exc
    return usage


def _remedy(failure: FetchError) -> str:
    if failure.status in (401, 403):
        return "set PROMETHEUS_BEARER_TOKEN_FILE, or name a tenant with --prometheus-header"
    return "try a shorter --since" if isinstance(failure, TooExpensive) else "check the URL"


class _Reader:
    """Writes the queries for many pods at once, and runs them."""

    def __init__(self, prometheus: Prometheus, source: UsageSource, now: int) -> None:
        self._prometheus, self._source, self._now = prometheus, source, now
        self._step_s = max(_SHORTEST_STEP_S, source.settings.window_seconds)
        self._steps = max(1, source.window_s // self._step_s)
        self._pods_at_once = max(1, POINTS_IN_A_QUERY // self._steps)

    async def read(
        self, query: Callable[[Sequence[PodKey]], str], pods: Sequence[PodKey]
    ) -> list[tuple[dict[str, str], HighUse]]:
        """Ask about the pods in groups, which are halved while Prometheus finds them too large."""
        figures: dict[_Labels, dict[str, float]] = defaultdict(dict)
        pending = sorted(pods)
        while group := pending[: self._pods_at_once]:
            try:
                answer, partial = await self._prometheus.past(query(group), self._now)
            except TooExpensive:
                if len(group) <= _FEWEST_PODS_IN_A_QUERY:
                    raise
                self._pods_at_once = len(group) // 2
                continue
            if partial and not self._source.settings.use_partial_answers:
                raise JoulieError(
                    "--prometheus: its answer is partial, so busy pods could look idle; "
                    "mend that, or set PROMETHEUS_USE_PARTIAL_ANSWERS"
                )
            for series in answer:
                figure = series.metric.pop("figure", "")
                figures[tuple(sorted(series.metric.items()))][figure] = series.value[1]
            del pending[: len(group)]
        enough = LEAST_COVERAGE * self._steps
        return [
            (tags, HighUse(high, found.get("steps", 0) >= enough, tags.get("GPU_I_PROFILE", "")))
            for labels, found in figures.items()
            if math.isfinite(high := found.get("high", math.nan)) and (tags := dict(labels))
        ]

    def cores(self, pods: Sequence[PodKey]) -> str:
        """The query of the cores that each pod has used."""
        rates = f"rate({self._containers('container_cpu_usage_seconds_total', pods)})"
        each = f"max by (namespace, pod, container, id, cpu) ({rates})"
        return self._over_window(f"sum by (namespace, pod) ({each})", CPU_QUANTILE)

    def memory(self, pods: Sequence[PodKey]) -> str:
        """The query of each pod's working set."""
        peaks = f"max_over_time({self._containers('container_memory_working_set_bytes', pods)})"
        each = f"max by (namespace, pod, container) ({peaks})"
        return self._over_window(f"sum by (namespace, pod) ({each})", 1)

    def gpus(self, pods: Sequence[PodKey]) -> str:
        """The query of the utilisation of each GPU or MIG device that these pods hold."""
        names, terms = _any_of(name for _, name in pods), []
        for namespace, pod, only_if in HOLDER_LABELS:
            earlier = "".join(f", {matcher}" for matcher in only_if)
            for metric, whole in _GPU_METRICS.items():
                peaks = f"max_over_time({self._step(metric, f'{pod}=~{names}{earlier}')})"
                terms.append(f"max by ({namespace}, {pod}, {_GPU_LABELS}) ({peaks}) / {whole}")
        return self._over_window(" or ".join(terms), 1)

    def _containers(self, metric: str, pods: Sequence[PodKey]) -> str:
        namespaces, names = (_any_of(column) for column in zip(*pods, strict=True))
        # The series without a container is the pod's own cgroup, which holds all the others.
        return self._step(metric, f'namespace=~{namespaces}, pod=~{names}, container!~"|POD"')

    def _step(self, metric: str, matchers: str) -> str:
        for name, value in self._source.labels.items():
            matchers += f", {name}={json.dumps(value, ensure_ascii=False)}"
        return f"{metric}{{{matchers}}}[{self._step_s}s]"

    def _over_window(self, each_step: str, quantile: float) -> str:
        """Ask for a quantile of the steps, and for the number of steps that have a value."""
        # The comparison drops NaN, which would count as a value.
        steps = f"(({each_step}) >= 0)[{self._source.window_s}s:{self._step_s}s]"
        high = f"quantile_over_time({quantile}, {steps})"
        return (
            f'label_replace({high}, "figure", "high", "", "")'
            f' or label_replace(count_over_time({steps}), "figure", "steps", "", "")'
        )


def _any_of(names: Iterable[str]) -> str:
    """A name's only special character is the dot, and what else that matches is never looked up."""
    return json.dumps("|".join(sorted(set(names))))
