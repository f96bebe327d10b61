"""DemandResponse: a time for which the managed nodes' measured power is held under a target.

The controller writes its status. The CRD is generated from these classes, their docstrings
included.
"""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, field

from joulie.api.budgets import LimitWatts, validations
from joulie.api.core import Model, Object, Time
from joulie.api.twin import Conditions

# False while the target lies below what the nodes would draw with everything shed that may be.
FEASIBLE = "Feasible"
# True while the nodes' readings arrive. Without them, nothing that was shed is given back.
MEASURED = "Measured"
# From the end of the ramp: whether the latest reading, or in the end nearly all, met the target.
TARGET_MET = "TargetMet"

Phase: TypeAlias = Literal["Pending", "Shedding", "Recovering", "Completed"]
# In the order in which they are used, which is that of their harm. Holding Jobs that may wait
# comes second, but only keeps power from rising, so it has no watts to give.
SheddingLever: TypeAlias = Literal[
    "SleepSpareNodes",
    "LimitStandardJobs",
    "LimitStandardServices",
    "SuspendJobs",
    "LimitPerformancePods",
]
_Duration: TypeAlias = Annotated[
    str,
    Meta(pattern="^([0-9]{1,5}(h|m|s)){1,3}$", max_length=18),
    validations(("duration(self) <= duration('24h')", "give at most 24h")),
]
_Slowdown: TypeAlias = Annotated[
    str, Meta(pattern=r"^(([0-9]|[1-9][0-9]|[12][0-9]{2})(\.[0-9]+)?|300) ?%$", max_length=16)
]


class DemandResponseSpec(Model, frozen=True, kw_only=True):
    """A target for the power of all managed nodes at the wall, for a time.

    A cordoned node counts by an estimate.
    """

    start: Time
    """When shedding begins."""
    end: Time
    """When the target ends, at most a week after the start."""
    target_watts: LimitWatts | None = None
    """The power to stay under. Give either this or reducePercent."""
    reduce_percent: Annotated[float, Meta(gt=0, lt=100)] | None = None
    """The target, as a percentage below the baseline."""
    baseline_watts: LimitWatts | None = None
    """The usual power. Without it, the baseline is measured."""
    baseline_window: _Duration = "30m"
    """The time before the start whose mean power is the baseline. An object that is created after
    its start takes the first reading instead.
    """
    ramp_in: _Duration = "5m"
    """The time from the start until the target is due, like 90s or 5m."""
    ramp_out: _Duration = "15m"
    """The time after the end over which power rises to the baseline."""
    recovery: _Duration = "1h"
    """The time after rampOut for which power stays at or below the baseline."""
    max_slowdown: _Slowdown = "100%"
    """The most that standard work is slowed, up to 300%. At 100% it runs at half its speed. A pod's
    own limit still holds.
    """
    max_performance_slowdown: _Slowdown | None = None
    """The most that performance pods are slowed. Without it, they are not slowed at all."""
    dry_run: bool = False
    """Shed nothing, and keep the preview in the status."""


_CheckedSpec: TypeAlias = Annotated[
    DemandResponseSpec,
    validations(
        ("self.start < self.end", "end must be later than start"),
        ("self.end - self.start <= duration('168h')", "a window lasts at most 168h"),
        (
            "has(self.targetWatts) != has(self.reducePercent)",
            "give either targetWatts or reducePercent",
        ),
    ),
]


class LeverPreview(Model, frozen=True):
    """The watts that the target would take from one lever, and the most that it could give."""

    name: SheddingLever
    """What is done to shed power."""
    watts: float = 0.0
    """The watts that the target would take from this lever."""
    available_watts: float = 0.0
    """The most watts that this lever could give."""


class SheddingPreview(Model, frozen=True):
    """What meeting the target would take, estimated for the pods that are running now."""

    lowest_watts: float = 0.0
    """The power with every lever used up."""
    levers: tuple[LeverPreview, ...] = ()
    standard_throughput_lost_pct: float = 0.0
    """The share of the standard pods' throughput that would be lost."""
    performance_throughput_lost_pct: float = 0.0
    """The share of the performance pods' throughput that would be lost."""
    suspended_jobs: int = 0
    """The number of Jobs that would be suspended."""


class WorkLost(Model, frozen=True):
    """An estimate of the work that limits and suspensions have put off, at full speed.

    A suspended Job counts as if it would have run, and work that it repeats is left out.
    """

    gpu_hours: float = 0.0
    """The work of GPUs that was put off."""
    core_hours: float = 0.0
    """The work of CPU cores that was put off."""


class DemandResponseStatus(Model, frozen=True):
    """The controller's report. An absent figure is unknown.

    A window that is shorter than rampIn plus PROMETHEUS_RATE_WINDOW has no reading to be judged by.
    Of objects that overlap, only the one with the lowest target counts what is shed.
    """

    observed_generation: int = 0
    """The generation of the spec that this status answers."""
    phase: Phase | None = None
    """How far the response has come."""
    updated_at: Time | None = None
    """When the controller wrote this status."""
    baseline_watts: float | None = None
    """The baseline, as it was given or measured."""
    baseline_seconds: float = 0.0
    """The time over which the baseline was measured."""
    target_watts: float | None = None
    """The power to stay under."""
    power_watts: float | None = None
    """The latest reading."""
    mean_watts: float | None = None
    """The mean of the readings from the end of the ramp to the end of the window."""
    peak_watts: float | None = None
    """The highest of those readings."""
    rebound_watts: float | None = None
    """The highest reading after the window."""
    seconds_within_target: float = 0.0
    """The time after the ramp in which the target was met."""
    seconds_over_target: float = 0.0
    """The time after the ramp in which the power was above the target."""
    seconds_unmeasured: float = 0.0
    """The time after the ramp for which there was no reading."""
    shed_kwh: float = field(default=0.0, name="shedKWh")
    """The energy below the baseline during the window."""
    work_lost: WorkLost = WorkLost()
    limited_pods: int = 0
    """The number of pods that are slowed at present."""
    suspended_jobs: int = 0
    """The number of Jobs that are suspended at present."""
    held_jobs: int = 0
    """The number of Jobs that are held before their start at present."""
    preview: SheddingPreview | None = None
    conditions: Conditions = ()
    """Feasible is false while the target is below what shedding can reach. Measured is true while
    readings arrive. TargetMet says, after the ramp, whether the power is within the target.
    """


class DemandResponse(Object, frozen=True, kw_only=True):
    """A request to draw less power for a time. Of those that overlap, the lowest target holds."""

    spec: _CheckedSpec
    status: DemandResponseStatus = field(default_factory=DemandResponseStatus)
