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


class VariantSpec(Strict, frozen=True):
    """One entry of `variants`: settings laid over the scenario's own."""

    name: Name
    description: str = ""
    joulie: JoulieSection = JoulieSection()
    simulator: SimulatorSection = SimulatorSection()


class CapturedQuery(Strict, frozen=True):
    """A PromQL query whose answers are recorded during the run."""

    name: Annotated[str, Meta(pattern=r"^joulie\.capture\.[a-z0-9_.]+\Z")]
    query: Annotated[str, Meta(min_length=1)]


class CaptureSection(Strict, frozen=True):
    """The `capture` key: what to record during the run, and how often."""

    interval: str = "15s"
    prometheus: tuple[CapturedQuery, ...] = ()


class ComparisonSpec(Strict, frozen=True):
    """One entry of `compare`: a metric of one variant over that of another."""

    name: Name
    variant: str
    reference: str
    metric: str
    expect: Scalar | None = None  # without one, the ratio is only reported
    severity: Severity = "fail"


class WallTimeKeys(Strict, frozen=True):
    """The top-level keys of a scenario that replay ignores."""

    drain: str | float = "10m"
    abort_on_run_stalled: bool = True
    isolation: Literal["cluster", "reuse"] = "cluster"
    simulator: SimulatorSection = SimulatorSection()
    variants: Annotated[tuple[VariantSpec, ...], Meta(max_length=MAX_VARIANTS)] = ()
    capture: CaptureSection = CaptureSection()
    compare: tuple[ComparisonSpec, ...] = ()
    assertions: tuple[dict[str, Any], ...] = ()
