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
    """A target for the power of all managed nodes at the wall, from start to end.

    The target is targetWatts, or reducePercent below the baseline. The baseline is baselineWatts,
    or else the mean power in the baselineWindow (30m by default) before start. An object that is
    created after start takes the first reading as its baseline. A cordoned node counts by an
    estimate.

    Shedding begins at start, and the target is due rampIn (5m) later. The window lasts at most a
    week. After end, power rises to the baseline over rampOut (15m), and stays at or below it until
    recovery (1h) has passed too.

    Standard work is slowed by at most maxSlowdown, and never beyond a pod's own limit. The default
    of 100% is half its speed, and the most is 300%. Performance pods are slowed only with
    maxPerformanceSlowdown. With dryRun, nothing is shed and the status keeps its preview.
    """

    start: Time
    end: Time
    target_watts: LimitWatts | None = None
    reduce_percent: Annotated[float, Meta(gt=0, lt=100)] | None = None
    baseline_watts: LimitWatts | None = None
    baseline_window: _Duration = "30m"
    ramp_in: _Duration = "5m"
    ramp_out: _Duration = "15m"
    recovery: _Duration = "1h"
    max_slowdown: _Slowdown = "100%"
    max_performance_slowdown: _Slowdown | None = None
    dry_run: bool = False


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
    watts: float = 0.0
    available_watts: float = 0.0


class SheddingPreview(Model, frozen=True):
    """What meeting the target would take, estimated for the pods that are running now.

    lowestWatts is the power with every lever used up. The two percentages are the shares of the
    standard and of the performance pods' throughput that would be lost.
    """

    lowest_watts: float = 0.0
    levers: tuple[LeverPreview, ...] = ()
    standard_throughput_lost_pct: float = 0.0
    performance_throughput_lost_pct: float = 0.0
    suspended_jobs: int = 0


class WorkLost(Model, frozen=True):
    """An estimate of the work that limits and suspensions have put off, at full speed.

    A suspended Job counts as if it would have run, and work that it repeats is left out.
    """

    gpu_hours: float = 0.0
    core_hours: float = 0.0


class DemandResponseStatus(Model, frozen=True):
    """The controller's report, as of updatedAt. An absent figure is unknown.

    baselineSeconds is the time over which the baseline was measured. powerWatts is the latest
    reading. meanWatts, peakWatts and the three counts of seconds come from the readings between
    the end of the ramp and end, and reboundWatts is the highest reading after end. shedKWh is the
    energy below the baseline from start to end. The three counts of what is shed are of the
    present.

    A window that is shorter than rampIn plus PROMETHEUS_RATE_WINDOW has no reading to be judged by.
    Of objects that overlap, only the one with the lowest target counts what is shed.
    """

    observed_generation: int = 0
    phase: Phase | None = None
    updated_at: Time | None = None
    baseline_watts: float | None = None
    baseline_seconds: float = 0.0
    target_watts: float | None = None
    power_watts: float | None = None
    mean_watts: float | None = None
    peak_watts: float | None = None
    rebound_watts: float | None = None
    seconds_within_target: float = 0.0
    seconds_over_target: float = 0.0
    seconds_unmeasured: float = 0.0
    shed_kwh: float = field(default=0.0, name="shedKWh")
    work_lost: WorkLost = WorkLost()
    limited_pods: int = 0
    suspended_jobs: int = 0
    held_jobs: int = 0
    preview: SheddingPreview | None = None
    conditions: Conditions = ()


class DemandResponse(Object, frozen=True, kw_only=True):
    """A request to draw less power for a time. Of those that overlap, the lowest target holds."""

    spec: _CheckedSpec
    status: DemandResponseStatus = field(default_factory=DemandResponseStatus)
