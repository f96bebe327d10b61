"""Defines the types of assertion: each one's keys, and the figures that it measures."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, TypeAlias

from msgspec import Meta, field

from joulie.api.twin import SchedulableClass
from joulie.config.settings import duration
from joulie.sim.scenario.expectations import Unit
from joulie.sim.scenario.outcome import VariantOutcome, latency, quantile, ratio
from joulie.sim.simulator.runs.records import JobRecord
from joulie.sim.world.inputs.documents import Scalar, Strict, as_text
from joulie.sim.world.profiles.values import Name

Severity: TypeAlias = Literal["fail", "warn"]
Class: TypeAlias = Literal["performance", "standard"]
Quantile: TypeAlias = Annotated[float, Meta(ge=0.5, le=1)] | Literal["max"]
Figures: TypeAlias = Mapping[str, float | None]
VariantOutcomes: TypeAlias = Mapping[str, VariantOutcome]  # by variant

ONLY = ""  # the key of an assertion's figure, where it has just one


class Assertion(Strict, frozen=True, kw_only=True):
    """The keys that every entry of a scenario's `assertions` has. Each `type` adds its own."""

    keys: ClassVar[tuple[str, ...]] = ()  # those of `expect`, where that is a map

    name: Name
    """The assertion's name."""
    type: str
    """One of the types below."""
    severity: Severity = "fail"
    """Whether a miss fails the scenario or only warns."""
    variants: tuple[str, ...] = ()
    """The variants in which it is judged, by default all."""
    expect: Scalar | dict[str, Scalar] | None = None
    """A quoted bound such as `">= 0.9"`, `"< 5%"`, `"< 2m"` or `"< 3 kWh"`, or a value to meet
    exactly. A type with several figures takes a mapping of them. A figure without data fails.
    """

    @property
    def unit(self) -> Unit:
        """The unit of the measured figure, which decides the suffixes that `expect` may use."""
        return ""

    @property
    def usual_expectation(self) -> str | None:
        """The bound that applies when `expect` is absent, if this type has one."""
        return None

    def measure(self, outcome: VariantOutcome, others: VariantOutcomes) -> Figures:
        """Return this assertion's figures for one variant.

        A missing or `None` figure has no data.
        """
        raise NotImplementedError


class FilteredAssertion(Assertion, frozen=True, kw_only=True):
    """An assertion on the jobs of one class, workload or node profile."""

    workload_class: Class | None = field(default=None, name="class")
    """Counts only the jobs of this class."""
    workload: str | None = None
    """Counts only the jobs of this group, or with this `workloadType` or `workloadId`."""
    node_profile: str | None = None
    """Counts only the jobs on nodes of this hardware profile or node class."""

    def jobs(self, outcome: VariantOutcome) -> list[JobRecord]:
        """Return the jobs that pass the filter."""
        profiles = {name: node.profile for name, node in outcome.record.nodes.items()}
        return [
            job
            for job in outcome.record.jobs
            if self.workload_class in (None, job.workload_class)
            and self.workload in (None, job.workload_type, job.workload_id)
            and self.node_profile in (None, profiles.get(job.node, ""))
        ]


class JobsAssertion(FilteredAssertion, frozen=True):
    """An assertion on how many jobs completed, failed or were left incomplete."""

    keys = ("completedFraction", "completed", "failed", "incomplete")

    def measure(self, outcome: VariantOutcome, others: VariantOutcomes) -> Figures:
        """Count the jobs in each final state."""
        if not (states := [job.state for job in self.jobs(outcome)]):
            return {}
        counts = {state: states.count(state) for state in ("completed", "failed", "incomplete")}
        return {**counts, "completedFraction": counts["completed"] / len(states)}


class LatencyAssertion(FilteredAssertion, frozen=True, kw_only=True):
    """An assertion on a quantile of the jobs' waits, run times or slowdowns."""

    metric: Literal["duration", "queueWait", "runTime", "slowdown"]
    """Duration and wait count from when a job is due. Slowdown is its run time over that on the
    same node without limits, so 1 is full speed.
    """
    quantile: Quantile = 0.95
    """The quantile over the jobs."""
    reference: str | None = None
    """Another variant. The figure is then the ratio to that one's."""

    @property
    def unit(self) -> Unit:
        """Seconds, or none for a ratio."""
        return "" if self.reference or self.metric == "slowdown" else "s"

    def measure(self, outcome: VariantOutcome, others: VariantOutcomes) -> Figures:
        """Return the quantile, or its ratio to that of the reference variant."""

        def figure(of: VariantOutcome) -> float | None:
            return latency(self.jobs(of), self.metric, _share(self.quantile))

        own = figure(outcome)
        return {ONLY: ratio(own, figure(others[self.reference])) if self.reference else own}


class StallAssertion(Assertion, frozen=True):
    """An assertion on jobs, and the whole run, ceasing to make progress."""

    keys = ("gangIncomplete", "noProgress", "runStalled")

    def measure(self, outcome: VariantOutcome, others: VariantOutcomes) -> Figures:
        """Count the stalls of each kind."""
        stalls = [job.stall for job in outcome.record.jobs]
        return {
            "gangIncomplete": stalls.count("gangIncomplete"),
            "noProgress": stalls.count("noProgress"),
            "runStalled": outcome.record.stalls,
        }


class PlacementAssertion(FilteredAssertion, frozen=True, kw_only=True):
    """An assertion that jobs stay off certain classes of node."""

    forbidden: SchedulableClass | Annotated[tuple[SchedulableClass, ...], Meta(min_length=1)]
    """The classes of node, such as `[eco]`. No job is expected there unless `expect` says so."""
    grace_seconds: Annotated[float, Meta(ge=0)] = 0.0
    """How long a job may run there before it counts."""

    @property
    def usual_expectation(self) -> str:
        """No job may run on a forbidden class."""
        return "== 0"

    def measure(self, outcome: VariantOutcome, others: VariantOutcomes) -> Figures:
        """Count the jobs that ran on forbidden classes for longer than the grace."""
        forbidden = {self.forbidden} if isinstance(self.forbidden, str) else set(self.forbidden)
        spent = [
            sum(job.seconds_by_node_class.get(name, 0.0) for name in forbidden)
            for job in self.jobs(outcome)
            if job.seconds_by_node_class
        ]
        return {ONLY: sum(seconds > self.grace_seconds for seconds in spent) if spent else None}


class EnergyAssertion(Assertion, frozen=True):
    """An assertion on the energy of the fleet, one class of job or one node."""

    scope: Annotated[str, Meta(pattern=r"^(total|class:(performance|standard)|node:.+)\Z")] = (
        "total"
    )
    """`total`, `class:<class>` or `node:<name>`."""
    hw_type: Literal["cpu", "gpu", "all"] = "all"
    """The parts whose energy counts."""
    per_job: bool = False
    """Whether to divide by the number of completed jobs."""

    @property
    def unit(self) -> Unit:
        """Joules."""
        return "J"

    def measure(self, outcome: VariantOutcome, others: VariantOutcomes) -> Figures:
        """Sum the energy in scope, and divide it by the completed jobs if `perJob` is set."""
        kind, _, name = self.scope.partition(":")
        if kind == "class":
            jobs = outcome.of_class(name)
            parts = [(job.cpu_joules, job.gpu_joules, 0.0) for job in jobs]
        else:
            jobs = [job for job in outcome.record.jobs if name in ("", job.node)]
            nodes = (node for key, node in outcome.record.nodes.items() if name in ("", key))
            parts = [(node.cpu_joules, node.gpu_joules, node.platform_joules) for node in nodes]
        joules = sum({"cpu": p[0], "gpu": p[1], "all": sum(p)}[self.hw_type] for p in parts)
        completed = sum(job.state == "completed" for job in jobs)
        return {ONLY: ratio(joules, completed if self.per_job else 1) if parts else None}


class EventsAssertion(Assertion, frozen=True, kw_only=True):
    """An assertion on how often the simulator logged an event."""

    event: str
    """The name of an event of the run or of an emulated node."""
    where: dict[str, Scalar] | None = None
    """The attributes that it must have."""

    def measure(self, outcome: VariantOutcome, others: VariantOutcomes) -> Figures:
        """Count the events with this name and these attributes."""
        name, wanted = f"joulie.sim.{self.event.removeprefix('joulie.sim.')}", self.where or {}
        attributes = as_text(wanted).items()
        found = (e.name == name and attributes <= e.attributes.items() for e in outcome.events)
        return {ONLY: sum(found)}


class ObjectsAssertion(Assertion, frozen=True):
    """An assertion on the Kubernetes objects that are there at the end of the run."""

    keys = ("jobsNotComplete", "strayPodsOnFakeNodes", "nodeHardwares", "controlBlocked")

    def measure(self, outcome: VariantOutcome, others: VariantOutcomes) -> Figures:
        """Return the counts taken at the end of the run."""
        return outcome.objects


class TwinPowerAssertion(Assertion, frozen=True):
    """An assertion that the power in the NodeTwins agrees with the simulator's."""

    warmup: str = "0s"
    """The time to leave out at the start. Samples are taken every `capture.interval`."""
    tolerance: Annotated[float, Meta(ge=0)] = 0.1
    """The greatest relative error."""
    quantile: Quantile = 0.95
    """The quantile of the errors that is judged."""
    nodes: tuple[str, ...] = ()
    """The nodes to judge, by default all."""

    def __post_init__(self) -> None:
        duration(self.warmup)

    @property
    def usual_expectation(self) -> str:
        """The error must be within the tolerance."""
        return f"<= {self.tolerance:g}"

    def measure(self, outcome: VariantOutcome, others: VariantOutcomes) -> Figures:
        """Return a quantile of the relative errors sampled after the warm-up."""
        warmup_s = duration(self.warmup)
        errors = [
            each.error
            for each in outcome.twin_errors
            if each.elapsed_s >= warmup_s and (not self.nodes or each.node in self.nodes)
        ]
        return {ONLY: quantile(errors, _share(self.quantile))}


class PromQlAssertion(Assertion, frozen=True, kw_only=True):
    """An assertion on the value of a PromQL query at the end of the run."""

    query: Annotated[str, Meta(min_length=1)]
    """A query that gives exactly one series."""
    at: Literal["end"] = "end"
    """When the query is made."""

    def measure(self, outcome: VariantOutcome, others: VariantOutcomes) -> Figures:
        """Return the value that Prometheus gave."""
        return {ONLY: outcome.answers.get(self.query)}


TYPES: dict[str, type[Assertion]] = {
    "jobs": JobsAssertion,
    "latency": LatencyAssertion,
    "stall": StallAssertion,
    "placement": PlacementAssertion,
    "energy": EnergyAssertion,
    "events": EventsAssertion,
    "objects": ObjectsAssertion,
    "twinPower": TwinPowerAssertion,
    "promql": PromQlAssertion,
}


def _share(stated: float | str) -> float:
    return 1.0 if isinstance(stated, str) else stated
