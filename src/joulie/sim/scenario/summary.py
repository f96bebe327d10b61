"""Evaluates a whole scenario, and builds its `summary.json`.

`summary.json` has `schema` (`joulie.simcluster.summary/v1`), `test.suite.name`,
`test.suite.run.status` (`success`, `failure`, `timed_out` or `aborted`), `exitCode`, `failures`,
`warnings`, `assertions` and `comparisons`, and for each variant `runs`, `jobs`, `classes` and
`energy`. Beside it, each variant's directory has the files of its run, `capture.jsonl`, the
emulated nodes' `events.jsonl` and `sandbox/logs/`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from joulie.sim.scenario.assertions import JobsAssertion, VariantOutcomes
from joulie.sim.scenario.checks import CLASSES, LATENCIES, QUANTILES, CheckResult, metric
from joulie.sim.scenario.expectations import parse_expectation
from joulie.sim.scenario.outcome import VariantOutcome
from joulie.sim.scenario.plan import ScenarioPlan

SCHEMA = "joulie.simcluster.summary/v1"


@dataclass(frozen=True)
class ScenarioSummary:
    """The results of all of a scenario's checks, or the reason that it could not be run."""

    name: str
    outcomes: VariantOutcomes
    assertions: list[CheckResult]
    comparisons: list[CheckResult]
    error: str = ""  # why the scenario could not be run

    def having(self, result: str) -> list[CheckResult]:
        """Return the checks with this result: `pass`, `warn` or `fail`."""
        return [each for each in (*self.assertions, *self.comparisons) if each.result == result]

    @property
    def exit_code(self) -> int:
        """The command's exit code: 0 passed, 1 failed, 2 could not be run."""
        return 2 if self.error else 1 if self.having("fail") else 0

    @property
    def status(self) -> str:
        """The overall status: `success`, `failure`, `timed_out` or `aborted`."""
        if self.exit_code != 1:
            return "aborted" if self.error else "success"
        endings = (self.outcomes[each.variant].ending for each in self.having("fail"))
        return next((ending for ending in endings if ending != "finished"), "failure")

    def document(self) -> dict[str, Any]:
        """Return the content of `summary.json`."""
        outcomes = self.outcomes.items()
        return {
            "schema": SCHEMA,
            "test.suite.name": self.name,
            "test.suite.run.status": self.status,
            "exitCode": self.exit_code,
            "failures": [self.error] if self.error else list(map(describe, self.having("fail"))),
            "warnings": list(map(describe, self.having("warn"))),
            "assertions": list(map(_entry, self.assertions)),
            "comparisons": list(map(_entry, self.comparisons)),
            "runs": {
                name: {"ending": each.ending, "elapsedSeconds": each.record.elapsed_seconds}
                for name, each in outcomes
            },
            "jobs": {name: each.record.job_counts() for name, each in outcomes},
            "classes": {name: _classes(each) for name, each in outcomes},
            "energy": {name: each.record.energy() for name, each in outcomes},
        }


def summarise(plan: ScenarioPlan, outcomes: VariantOutcomes) -> ScenarioSummary:
    """Evaluate every assertion and comparison on the variants' outcomes."""
    stated = [checked for check in plan.checks for checked in check.evaluate(outcomes)]
    comparisons = [comparison.evaluate(outcomes) for comparison in plan.comparisons]
    assertions = [*_implied(plan, outcomes), *stated]
    return ScenarioSummary(plan.scenario.name, outcomes, assertions, comparisons)


def describe(checked: CheckResult) -> str:
    """Return one line that says what a check found and what it expected."""
    expectation = checked.expectation
    found = "has no data"
    if checked.value is not None:
        found = f"is {checked.value:.6g} {expectation.unit if expectation else ''}".rstrip()
    expected = f", expected {expectation.text}" if expectation else ""
    remark = f" ({checked.remark})" if checked.remark else ""
    return f"{checked.name} [{checked.variant}]: {checked.figure} {found}{expected}{remark}"


def _implied(plan: ScenarioPlan, outcomes: VariantOutcomes) -> Iterator[CheckResult]:
    """Check that every job completed, in each variant that has no `jobs` assertion."""
    for name, outcome in outcomes.items():
        own = (check.assertion for check in plan.checks if name in check.variants)
        if not any(isinstance(each, JobsAssertion) for each in own):
            undone = sum(job.state != "completed" for job in outcome.record.jobs)
            reason = next((job.reason for job in outcome.record.jobs if job.reason), "")
            none = parse_expectation("== 0", "")
            yield CheckResult("all-jobs-complete", name, "undone", undone, none, "fail", reason)


def _entry(checked: CheckResult) -> dict[str, Any]:
    return {
        "name": checked.name,
        "variant": checked.variant,
        "figure": checked.figure,
        "value": checked.value,
        "expect": checked.expectation and checked.expectation.text,
        "result": checked.result,
    }


def _classes(outcome: VariantOutcome) -> dict[str, Any]:
    return {
        name: {
            "jobs": len(jobs),
            "energyJoules": metric(outcome, f"class.{name}.energy"),
            "throughput": metric(outcome, f"class.{name}.throughput"),
            **{
                figure: {q: metric(outcome, f"class.{name}.{figure}.{q}") for q in QUANTILES}
                for figure in LATENCIES
            },
        }
        for name in CLASSES
        if (jobs := outcome.of_class(name))
    }
