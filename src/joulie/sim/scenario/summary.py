"""The judgement of a whole scenario, and `summary.json`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from joulie.sim.scenario.assertions import Jobs, Outcomes
from joulie.sim.scenario.expectations import parse_expectation
from joulie.sim.scenario.outcome import Outcome
from joulie.sim.scenario.plan import Plan
from joulie.sim.scenario.verdicts import CLASSES, LATENCIES, QUANTILES, Verdict, metric

SCHEMA = "joulie.simcluster.summary/v1"


@dataclass(frozen=True)
class Judgement:
    name: str
    outcomes: Outcomes
    assertions: list[Verdict]
    comparisons: list[Verdict]
    error: str = ""  # why the scenario could not be run

    def having(self, result: str) -> list[Verdict]:
        return [each for each in (*self.assertions, *self.comparisons) if each.result == result]

    @property
    def exit_code(self) -> int:
        return 2 if self.error else 1 if self.having("fail") else 0

    @property
    def status(self) -> str:
        if self.exit_code != 1:
            return "aborted" if self.error else "success"
        endings = (self.outcomes[each.variant].ending for each in self.having("fail"))
        return next((ending for ending in endings if ending != "finished"), "failure")

    def document(self) -> dict[str, Any]:
        outcomes = self.outcomes.items()
        return {
            "schema": SCHEMA,
            "test.suite.name": self.name,
            "test.suite.run.status": self.status,
            "exitCode": self.exit_code,
            "failures": [self.error] if self.error else list(map(wording, self.having("fail"))),
            "warnings": list(map(wording, self.having("warn"))),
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


def judge(plan: Plan, outcomes: Outcomes) -> Judgement:
    stated = [verdict for check in plan.checks for verdict in check.verdicts(outcomes)]
    comparisons = [contest.verdict(outcomes) for contest in plan.contests]
    assertions = [*_implied(plan, outcomes), *stated]
    return Judgement(plan.scenario.name, outcomes, assertions, comparisons)


def wording(verdict: Verdict) -> str:
    expectation = verdict.expectation
    found = "has no data"
    if verdict.value is not None:
        found = f"is {verdict.value:.6g} {expectation.unit if expectation else ''}".rstrip()
    expected = f", expected {expectation.text}" if expectation else ""
    remark = f" ({verdict.remark})" if verdict.remark else ""
    return f"{verdict.name} [{verdict.variant}]: {verdict.figure} {found}{expected}{remark}"


def _implied(plan: Plan, outcomes: Outcomes) -> Iterator[Verdict]:
    """Every job must complete, unless a `jobs` assertion says how many."""
    for name, outcome in outcomes.items():
        own = (check.assertion for check in plan.checks if name in check.variants)
        if not any(isinstance(each, Jobs) for each in own):
            undone = sum(job.state != "completed" for job in outcome.record.jobs)
            reason = next((job.reason for job in outcome.record.jobs if job.reason), "")
            none = parse_expectation("== 0", "")
            yield Verdict("all-jobs-complete", name, "undone", undone, none, "fail", reason)


def _entry(verdict: Verdict) -> dict[str, Any]:
    return {
        "name": verdict.name,
        "variant": verdict.variant,
        "figure": verdict.figure,
        "value": verdict.value,
        "expect": verdict.expectation and verdict.expectation.text,
        "result": verdict.result,
    }


def _classes(outcome: Outcome) -> dict[str, Any]:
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
