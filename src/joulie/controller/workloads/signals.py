"""The series behind a policy's signal: their names, their query, and each pod's counters."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple, TypeAlias

from joulie.api.units import Seconds
from joulie.api.workload_policies import PresetLatency, Signal
from joulie.control.readings import SignalSample
from joulie.controller.input_settings import WorkloadSeriesSettings
from joulie.telemetry.prometheus import InstantVector
from joulie.telemetry.promql import one_of, tagged

PART = "joulie_part"  # the label that tells the terms of a query apart

# vLLM and SGLang name theirs alike, after a prefix. The present name comes before a former one.
_PRESET_HISTOGRAMS: Mapping[PresetLatency, tuple[str, ...]] = {
    "request": ("e2e_request_latency_seconds",),
    "firstToken": ("time_to_first_token_seconds",),
    "interToken": ("inter_token_latency_seconds", "time_per_output_token_seconds"),
}
_SECONDS = {"seconds": Decimal(1), "milliseconds": Decimal("1e-3"), "microseconds": Decimal("1e-6")}
_THRESHOLD_SECONDS = {"ms": Decimal("1e-3"), "s": Decimal(1), "m": Decimal(60)}
_HISTOGRAM_SUFFIX = re.compile(r"(?<=.)_(bucket|sum|count)$")


class Spelling(NamedTuple):
    """The names under which one version of a program exports a signal."""

    work: str
    seconds: str = ""
    buckets: str = ""


Spellings: TypeAlias = tuple[Spelling, ...]  # of which a pod's first counts
_Parts: TypeAlias = dict[str | Decimal, float]  # a bucket is under its edge

_TRITON = tuple(
    Spelling(f"nv_inference_request_success{suffix}", f"nv_inference_request_duration_us{suffix}")
    for suffix in ("", "_total")
)


class SignalSeries(NamedTuple):
    """Where a signal is in Prometheus."""

    spellings: Spellings
    unit: Decimal = Decimal(1)  # in seconds
    edge: Decimal | None = None  # of the bucket that an objective needs, in that unit

    @classmethod
    def of(cls, signal: Signal) -> "SignalSeries":
        """The series of a preset, a histogram or a counter."""
        if signal.preset == "triton":
            return cls(_TRITON, _SECONDS["microseconds"])
        if counter := signal.progress:
            names = _escaped_too([counter, counter.removesuffix("_total") + "_total"])
            return cls(tuple(map(Spelling, names)))
        if typed := signal.latency:
            names = _escaped_too([_HISTOGRAM_SUFFIX.sub("", typed), typed])
        else:
            histograms = _PRESET_HISTOGRAMS[signal.preset_latency or "request"]
            names = _escaped_too([f"{signal.preset}:{name}" for name in histograms])
        spellings = tuple(Spelling(f"{n}_count", f"{n}_sum", f"{n}_bucket") for n in names)
        unit, objective = _SECONDS[signal.unit or "seconds"], signal.objective
        if not (objective and objective.percentile):
            return cls(spellings, unit)
        amount = objective.threshold.rstrip("ms")
        seconds = Decimal(amount) * _THRESHOLD_SECONDS[objective.threshold.removeprefix(amount)]
        return cls(spellings, unit, seconds / unit)


def signal_query(
    spellings: Spellings,
    edges: Collection[Decimal],
    namespaces: Iterable[str],
    labels: WorkloadSeriesSettings,
) -> str:
    """One query for all of a signal's counters, so that a pod's come from the same scrape."""
    matchers = ", ".join([f"{labels.namespace}=~{one_of(namespaces)}", *labels.matchers])
    by, terms = f"{labels.namespace}, {labels.pod}, job", {}
    le = json.dumps("|".join(map(_edge_pattern, sorted(edges))))

    def series(name: str, more: str = "") -> str:
        # As a label, since a metric may be called `sum` or `inf`.
        return f"{{__name__={json.dumps(name)}, {matchers}{more}}}"

    for place, (work, seconds, buckets) in enumerate(spellings):
        terms[f"{place} work"] = f"sum by ({by}) ({series(work)})"
        terms[f"{place} time"] = f"max by ({by}) (timestamp({series(work)}))"
        if seconds:
            terms[f"{place} seconds"] = f"sum by ({by}) ({series(seconds)})"
        if buckets and edges:
            terms[f"{place} bucket"] = f"sum by ({by}, le) ({series(buckets, f', le=~{le}')})"
    return " or ".join(tagged(term, PART, part) for part, term in terms.items())


class SignalAnswer:
    """The answer to a `signal_query`, by pod."""

    def __init__(self, vector: InstantVector, labels: WorkloadSeriesSettings) -> None:
        self._evaluated_at = vector.evaluated_at
        # By the pod's key, and then by the place of the spelling and by the job that scraped it.
        self._pods: dict[str, dict[tuple[int, str], _Parts]] = defaultdict(dict)
        for tags, value in vector.series:
            place, _, part = tags.get(PART, "").partition(" ")
            if place.isdecimal() and math.isfinite(value):
                key = f"{tags.get(labels.namespace)}/{tags.get(labels.pod)}"
                parts = self._pods[key].setdefault((int(place), tags.get("job", "")), {})
                parts[Decimal(tags["le"]) if part == "bucket" else part] = value

    def sample(self, pod: str, signal: SignalSeries, stale_after: Seconds) -> SignalSample | None:
        """A pod's counters under one name and from one job, since a sum would count them twice."""
        return min(self._samples(pod, signal), key=lambda s: s.age >= stale_after, default=None)

    def _samples(self, pod: str, signal: SignalSeries) -> Iterator[SignalSample]:
        needed = {"work", "time", *(["seconds"] if signal.spellings[0].seconds else ())}
        for _, parts in sorted(self._pods.get(pod, {}).items()):
            if parts.keys() >= needed:
                yield SignalSample(
                    scraped_at=parts["time"],
                    age=max(0.0, self._evaluated_at - parts["time"]),
                    work=parts["work"],
                    seconds=parts.get("seconds", math.nan) * float(signal.unit),
                    within=parts.get(signal.edge, math.nan) if signal.edge else math.nan,
                )


def _escaped_too(names: Iterable[str]) -> list[str]:
    """Each name once, and as gateways and collectors pass it on, with `_` for `:`."""
    return list(dict.fromkeys(each for name in names for each in (name, name.replace(":", "_"))))


def _edge_pattern(edge: Decimal) -> str:
    """Matches a number however a client writes it: 1000000, 1000000.0, 1e+06 or 1.0E6."""

    def padded(number: Decimal) -> str:
        digits = f"{number.normalize():f}"
        return digits.replace(".", r"\.") + "0*" if "." in digits else digits + r"(\.0*)?"

    power = edge.adjusted()
    sign = "-" if power < 0 else r"\+?"
    return f"{padded(edge)}|{padded(edge.scaleb(-power))}[eE]{sign}0*{abs(power)}"
