"""Reads a scenario's assertions and comparisons, and evaluates them on the variants' outcomes."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from joulie.sim.scenario.assertions import (
    ONLY,
    TYPES,
    Assertion,
    LatencyAssertion,
    Severity,
    VariantOutcomes,
)
from joulie.sim.scenario.expectations import Expectation, parse_expectation
from joulie.sim.scenario.outcome import VariantOutcome, latency, ratio
from joulie.sim.scenario.schema import ComparisonSpec
from joulie.sim.world.validation import Problems, validate

CLASSES = ("performance", "standard")
LATENCIES = ("duration", "queueWait", "slowdown")
QUANTILES = {"p50": 0.5, "p95": 0.95, "max": 1.0}

_CLASS_METRICS = ("energy", "throughput", *(f"{m}.{q}" for m in LATENCIES for q in QUANTILES))
_METRICS = ("energy.total", *(f"class.{c}.{m}" for c in CLASSES for m in _CLASS_METRICS))


class CheckResult(NamedTuple):
    """One measured figure of one variant, with the bound that it had to meet."""

    name: str
    variant: str
    figure: str  # what was measured
    value: float | None
    expectation: Expectation | None
    severity: Severity
    remark: str = ""

    @property
    def result(self) -> str:
        """The word `pass`, or else the check's severity: `fail` or `warn`."""
        passed = self.expectation is None or self.expectation.holds_for(self.value)
        return "pass" if passed else self.severity


@dataclass(frozen=True)
class AssertionCheck:
    """A validated assertion, with the variants that it applies to and its parsed bounds."""

    assertion: Assertion
    variants: Collection[str]
    expectations: Mapping[str, Expectation]  # by figure

    def evaluate(self, outcomes: VariantOutcomes) -> Iterator[CheckResult]:
        """Yield a result for each bounded figure of each variant."""
        stated = self.assertion
        for variant in self.variants:
            figures = stated.measure(outcomes[variant], outcomes)
            for key, expectation in self.expectations.items():
                figure, value = key or stated.type, figures.get(key)
                yield CheckResult(stated.name, variant, figure, value, expectation, stated.severity)


@dataclass(frozen=True)
class ComparisonCheck:
    """A validated comparison of two variants, with its parsed bound if it has one."""

    comparison: ComparisonSpec
    expectation: Expectation | None

    def evaluate(self, outcomes: VariantOutcomes) -> CheckResult:
        """Return the variant's figure over the reference's. Both must have completed every job."""
        stated = self.comparison
        own, reference = outcomes[stated.variant], outcomes[stated.reference]
        value, remark = None, "jobs were left undone, so the work is unequal"
        if own.all_completed and reference.all_completed:
            value, remark = ratio(metric(own, stated.metric), metric(reference, stated.metric)), ""
        figure = f"{stated.metric} / {stated.reference}"
        return CheckResult(
            stated.name, stated.variant, figure, value, self.expectation, stated.severity, remark
        )


def read_assertion(
    keys: Mapping[str, Any], variants: Collection[str], where: str, problems: Problems
) -> AssertionCheck | None:
    """Read one entry of `assertions`. Returns `None` if its keys are too wrong to go on."""
    before, kind = len(problems), str(keys.get("type", ""))
    problems.require_one_of(f"{where}.type", kind, TYPES)
    if kind not in TYPES:
        return None
    assertion = validate(keys, TYPES[kind], problems, where, strict=False)
    if len(problems) > before:
        return None
    reference = assertion.reference if isinstance(assertion, LatencyAssertion) else None
    for name in assertion.variants:
        problems.require_one_of(f"{where}.variants", name, variants)
    if reference:
        problems.require_one_of(f"{where}.reference", reference, variants)
    chosen = assertion.variants or [name for name in variants if name != reference]
    if not chosen:
        problems.add(f"{where}.reference", "there is no other variant; add one")
    return AssertionCheck(assertion, chosen, _expectations(assertion, f"{where}.expect", problems))


def read_comparison(
    stated: ComparisonSpec, variants: Collection[str], where: str, problems: Problems
) -> ComparisonCheck:
    """Validate one entry of `compare`."""
    problems.require_one_of(f"{where}.variant", stated.variant, variants)
    if others := [name for name in variants if name != stated.variant]:
        problems.require_one_of(f"{where}.reference", stated.reference, others)
    else:
        problems.add(f"{where}.reference", "there is no other variant; add one")
    problems.require_one_of(f"{where}.metric", stated.metric, _METRICS)
    if stated.expect is not None:
        with problems.at(f"{where}.expect"):
            return ComparisonCheck(stated, parse_expectation(stated.expect, ""))
    return ComparisonCheck(stated, None)


def metric(outcome: VariantOutcome, name: str) -> float | None:
    """Return a metric that comparisons can name, such as `energy.total`, or `None` without data."""
    if name == "energy.total":
        return sum(node.wall_joules for node in outcome.record.nodes.values())
    _, workload_class, figure, *share = name.split(".")
    if not (jobs := outcome.of_class(workload_class)):
        return None
    if figure == "energy":
        return sum(job.cpu_joules + job.gpu_joules for job in jobs)
    if figure == "throughput":
        ends = [job.ended_seconds or 0.0 for job in jobs if job.state == "completed"]
        return ratio(len(ends), max(ends, default=0.0))
    return latency(jobs, figure, QUANTILES[share[0]])


def _expectations(assertion: Assertion, where: str, problems: Problems) -> dict[str, Expectation]:
    stated = assertion.usual_expectation if assertion.expect is None else assertion.expect
    expectations = {}
    if not assertion.keys:
        with problems.at(where):
            if stated is None or isinstance(stated, dict):
                raise ValueError('give one bound, such as "> 0"')
            expectations[ONLY] = parse_expectation(stated, assertion.unit)
    elif not stated or not isinstance(stated, dict):
        problems.add(where, f"give a bound for any of {', '.join(assertion.keys)}")
    else:
        for key, text in stated.items():
            problems.require_one_of(f"{where}.{key}", key, assertion.keys)
            with problems.at(f"{where}.{key}"):
                expectations[key] = parse_expectation(text, "")
    return expectations
