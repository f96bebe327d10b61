"""The keys of a scenario that only a run in wall time reads."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from joulie.sim.scenario.assertions import Severity
from joulie.sim.world.inputs.documents import Scalar, Strict
from joulie.sim.world.profiles.values import Name
from joulie.sim.world.workloads.schema import JoulieSection

MAX_VARIANTS = 4


class SimulatorSection(Strict, frozen=True):
    variables: dict[str, Scalar] | None = field(default=None, name="set")


class VariantSpec(Strict, frozen=True):
    name: Name
    description: str = ""
    joulie: JoulieSection = JoulieSection()
    simulator: SimulatorSection = SimulatorSection()


class CapturedQuery(Strict, frozen=True):
    name: Annotated[str, Meta(pattern=r"^joulie\.capture\.[a-z0-9_.]+\Z")]
    query: Annotated[str, Meta(min_length=1)]


class CaptureSection(Strict, frozen=True):
    interval: str = "15s"
    prometheus: tuple[CapturedQuery, ...] = ()


class ComparisonSpec(Strict, frozen=True):
    name: Name
    variant: str
    reference: str
    metric: str
    expect: Scalar | None = None  # without one, the ratio is only reported
    severity: Severity = "fail"


class WallTimeKeys(Strict, frozen=True):
    drain: str | float = "10m"
    abort_on_run_stalled: bool = True
    isolation: Literal["cluster", "reuse"] = "cluster"
    simulator: SimulatorSection = SimulatorSection()
    variants: Annotated[tuple[VariantSpec, ...], Meta(max_length=MAX_VARIANTS)] = ()
    capture: CaptureSection = CaptureSection()
    compare: tuple[ComparisonSpec, ...] = ()
    assertions: tuple[dict[str, Any], ...] = ()
