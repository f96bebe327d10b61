"""The keys of a scenario that only a run in wall time reads."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from joulie.sim.scenario.assertions import Severity
from joulie.sim.world.inputs.documents import Scalar, Strict
from joulie.sim.world.profiles.values import Name
from joulie.sim.world.workloads.schema import JoulieSection

MAX_VARIANTS = 4


class SimulatorSection(Strict, frozen=True):
    """The `simulator` key: variables for the simulator."""

    variables: dict[str, Scalar] | None = field(default=None, name="set")
    """The simulator's variables, by name."""


class VariantSpec(Strict, frozen=True):
    """One entry of `variants`: settings laid over the scenario's own."""

    name: Name
    """The variant's name."""
    description: str = ""
    """What it is about."""
    joulie: JoulieSection = JoulieSection()
    simulator: SimulatorSection = SimulatorSection()


class CapturedQuery(Strict, frozen=True):
    """A PromQL query whose answers are recorded during the run."""

    name: Annotated[str, Meta(pattern=r"^joulie\.capture\.[a-z0-9_.]+\Z")]
    """The name to record it under, which starts with `joulie.capture.`."""
    query: Annotated[str, Meta(min_length=1)]
    """The query."""


class CaptureSection(Strict, frozen=True):
    """The `capture` key: what to record during the run, and how often."""

    interval: str = "15s"
    """The time between two recordings, at least 1s."""
    prometheus: tuple[CapturedQuery, ...] = ()


class ComparisonSpec(Strict, frozen=True):
    """One entry of `compare`: a metric of one variant over that of another."""

    name: Name
    """The comparison's name."""
    variant: str
    """The variant to judge. Each counts energy to its own end, so give a `duration` that outlasts
    the work to compare equal spans.
    """
    reference: str
    """The variant to divide by. There is no figure unless both completed every job."""
    metric: str
    """`energy.total`, `class.<c>.energy`, `class.<c>.throughput` (jobs a second), or
    `class.<c>.{duration,queueWait,slowdown}.{p50,p95,max}`.
    """
    expect: Scalar | None = None
    """A bound on the ratio. Without one, the ratio is only reported."""
    severity: Severity = "fail"
    """Whether a miss fails the scenario or only warns."""


class WallTimeKeys(Strict, frozen=True):
    """The top-level keys of a scenario that replay ignores."""

    drain: str | float = "10m"
    """How much longer than `duration` the jobs may take, up to 6h. A workload that needs over 90 %
    of the fleet or of the time is refused.
    """
    abort_on_run_stalled: bool = True
    """Whether to end a run at once when no job can make progress."""
    isolation: Literal["cluster", "reuse"] = "cluster"
    """Both values start a fresh sandbox. `reuse` allows at most one variant."""
    simulator: SimulatorSection = SimulatorSection()
    variants: Annotated[tuple[VariantSpec, ...], Meta(max_length=MAX_VARIANTS)] = ()
    """Up to four sets of settings, each laid over the scenario's own and run in turn. Without any,
    there is one named `default`.
    """
    capture: CaptureSection = CaptureSection()
    compare: tuple[ComparisonSpec, ...] = ()
    assertions: tuple[dict[str, Any], ...] = ()
    """What must hold. In a variant without a `jobs` assertion, every job must complete."""
