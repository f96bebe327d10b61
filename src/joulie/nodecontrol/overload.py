"""Whether a node is overloaded, and when its taint may go. Unknown is neither busy nor calm."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

from joulie.api.units import Seconds


@dataclass(frozen=True, slots=True)
class ThresholdCheck:
    """One reading beside its threshold, which is above zero."""

    name: str
    value: float | None
    threshold: float

    @property
    def exceeded(self) -> bool:
        """Whether the reading is known and above its threshold."""
        return self.value is not None and self.value > self.threshold


@dataclass(frozen=True, slots=True)
class Assessment:
    """All of a node's readings beside their thresholds."""

    checks: tuple[
        ThresholdCheck, ...
    ]  # the nearest to its threshold, or furthest above it, comes first

    @property
    def overloaded(self) -> bool:
        """Whether any reading is above its threshold."""
        return any(check.exceeded for check in self.checks)

    @property
    def calm(self) -> bool:
        """Whether every reading is known, and none is above its threshold."""
        return not self.overloaded and all(check.value is not None for check in self.checks)


def assess(readings: Mapping[str, float], thresholds: Mapping[str, float]) -> Assessment:
    """Compare the readings with their thresholds. One that is missing is unknown."""
    checks = (ThresholdCheck(name, readings.get(name), limit) for name, limit in thresholds.items())
    return Assessment(tuple(sorted(checks, key=lambda c: -(c.value or 0) / c.threshold)))


@dataclass(frozen=True, slots=True)
class Cooldown:
    """How long the node has been seen calm since it was last overloaded."""

    elapsed: Seconds = 0.0
    calm_at: float | None = None  # when the last sample was taken, if that was calm


def advance_cooldown(
    cooldown: Cooldown, assessment: Assessment, now: float, poll: Seconds
) -> Cooldown:
    """Count one sample toward the cooldown, or restart it if the node is overloaded.

    Only time between two calm samples counts, and at most two polls of a longer gap.
    """
    if assessment.overloaded:
        return Cooldown()
    if not assessment.calm:
        return Cooldown(cooldown.elapsed)
    watched = 0.0 if cooldown.calm_at is None else min(now - cooldown.calm_at, 2 * poll)
    return Cooldown(cooldown.elapsed + watched, now)


class TaintAction(Enum):
    """What the guard should do with its taint."""

    TAINT = auto()
    LEAVE = auto()  # keep the taint if it is there, and add none
    CLEAR = auto()

    def wants_taint(self, tainted: bool) -> bool:
        """Whether the node should have the taint afterwards, given whether it has it now."""
        return self is TaintAction.TAINT or (self is TaintAction.LEAVE and tainted)


def decide(assessment: Assessment, cooldown: Cooldown, period: Seconds) -> TaintAction:
    """Taint an overloaded node, clear one that has been calm for `period`, and else leave it."""
    if assessment.overloaded:
        return TaintAction.TAINT
    return (
        TaintAction.CLEAR if assessment.calm and cooldown.elapsed >= period else TaintAction.LEAVE
    )
