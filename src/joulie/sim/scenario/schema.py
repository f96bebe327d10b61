"""The keys of a scenario that only a run in wall time reads."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from joulie.sim.scenario.assertions import Severity
from joulie.sim.world.inputs.documents import Scalar, Strict
from joulie.sim.world.profiles.values import Name
from joulie.sim.world.workloads.schema import Joulie

MAX_VARIANTS = 4


class Simulator(Strict, frozen=True):
    variables: dict[str, Scalar] | None = field(default=None, name="set")


class VariantKeys(Strict, frozen=True):
    name: Name
    description: str = ""
    joulie: Joulie = Joulie()
    simulator: Simulator = Simulator()


class CapturedQuery(Strict, frozen=True):
    name: Annotated[str, Meta(pattern=r"^joulie\.capture\.[a-z0-9_.]+\Z")]
    query: Annotated[str, Meta(min_length=1)]


class Capture(Strict, frozen=True):
    interval: str = "15s"
    prometheus: tuple[CapturedQuery, ...] = ()


class Comparison(Strict, frozen=True):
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
    simulator: Simulator = Simulator()
    variants: Annotated[tuple[VariantKeys, ...], Meta(max_length=MAX_VARIANTS)] = ()
    capture: Capture = Capture()
    compare: tuple[Comparison, ...] = ()
    assertions: tuple[dict[str, Any], ...] = ()
