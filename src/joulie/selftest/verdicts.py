"""Chooses the values to which a limit is lowered, and judges the draw that was measured."""

import math
from typing import NamedTuple

from joulie.api.units import Watts
from joulie.nodecontrol.binding import exceeds
from joulie.selftest.limits import LimitRange
from joulie.selftest.report import LimitCheck, MeasuredStep, Verdict

POWER_STEPS = 4
CLOCK_SHARES = (0.7, 0.4)

_FIRST_STEP = 0.88
# The lowest step, as shares of the loaded draw and of the way from the idle draw up to it. CPUs
# and many GPUs state no minimum and cannot go far down, so asking for more would fail sound ones.
_FLOORS = {"cpu-power": (0.65, 0.5), "gpu-power": (0.6, 0.25)}
_LEAST_CLOCK_CUT = 0.75
_RECOVERED = 0.9
_HEAVIER_LOAD = {
    "cpu": "run the selftest where it may use every CPU, or name a heavier --cpu-load",
    "gpu": "name a --gpu-load that keeps this GPU fully busy",
}


class Judgement(NamedTuple):
    """A verdict with its cause and remedy."""

    verdict: Verdict
    cause: str = ""
    remedy: str = ""


UNMEASURED = Judgement("inconclusive", "its power could not be read", "check the kernel log")


def choose_steps(check: LimitCheck, limits: LimitRange) -> list[float] | Judgement:
    """Choose falling values that must each lower the loaded draw, or say why there are none."""
    draw, idle = check.before and check.before.watts, check.idle_watts
    if not (draw and idle):
        return UNMEASURED
    heavier = _HEAVIER_LOAD[check.limit.partition("-")[0]]
    if not exceeds(draw, idle):
        return Judgement("inconclusive", f"the load left its draw at {draw:.0f} W", heavier)
    if limits.running is not None:
        clocks = [max(round(share * limits.running), limits.least) for share in CLOCK_SHARES]
        if clocks[-1] > _LEAST_CLOCK_CUT * limits.running:
            cause = f"under load it runs at {limits.running:g} {check.unit}, near its lowest clock"
            return Judgement("inconclusive", cause, heavier)
        return clocks
    draw = _sustained(check, draw)
    of_draw, of_rise = _FLOORS[check.limit]
    floor = math.ceil(max(limits.least, of_draw * draw, idle + of_rise * (draw - idle)))
    candidates = range(math.floor(_FIRST_STEP * draw), floor - 1, -1)
    if (first := next((watts for watts in candidates if exceeds(draw, watts)), None)) is None:
        cause = f"it draws {draw:.0f} W under load, too near its lowest safe limit of {floor} W"
        return Judgement("inconclusive", cause, heavier)
    return [round(first - (first - floor) * i / (POWER_STEPS - 1)) for i in range(POWER_STEPS)]


def judge_step(check: LimitCheck, step: MeasuredStep, *, is_last: bool) -> Judgement | None:
    """Say what is wrong with the draw at one step, or return `None` if it has followed."""
    before = check.before and check.before.watts
    if not (step.watts and step.limit and before):
        return UNMEASURED
    cause = f"at a limit of {step.limit:g} {check.unit} it still draws {step.watts:.0f} W"
    overridden = "look for a BIOS or BMC setting that overrides this limit"
    if check.unit != "W":
        ignored = is_last and not exceeds(before, step.watts)
        return Judgement("failed", cause, overridden) if ignored else None
    if not exceeds(step.watts, step.limit):
        return None
    if check.steps and exceeds(before, step.watts):
        lowest = check.steps[-1].limit
        return Judgement("failed", cause, f"it binds down to {lowest:g} W, so cap it no lower")
    return Judgement("failed", cause, overridden)


def judge_recovery(check: LimitCheck, after: MeasuredStep) -> Judgement:
    """Give the verdict on a limit that the draw has followed, from the draw once it is restored."""
    before, lowest = check.before and check.before.watts, check.steps[-1].watts
    if not (before and lowest and after.watts):
        return UNMEASURED
    if check.unit == "W" and not exceeds(before, least := check.steps[-1].limit or 0):
        cause = f"it takes no limit below {least:g} W, and draws only {before:.0f} W under load"
        return Judgement("inconclusive", cause, _HEAVIER_LOAD[check.limit.partition("-")[0]])
    if after.watts >= _RECOVERED * _sustained(check, before) and exceeds(after.watts, lowest):
        return Judgement("passed")
    cause = f"it draws {after.watts:.0f} W once restored, against {before:.0f} W before"
    unmoved = not (exceeds(after.watts, lowest) or exceeds(lowest, after.watts))
    held_by_limit = check.unit == "W" and not exceeds(check.steps[-1].limit or 0, lowest)
    if unmoved and held_by_limit:
        return Judgement("failed", cause, "the limit may be stuck; reboot the node")
    return Judgement("inconclusive", cause, "use a steadier load, and check the node's cooling")


def _sustained(check: LimitCheck, draw: Watts) -> Watts:
    """The draw without a burst above the power limit that was found, which cannot last."""
    return min(draw, check.found) if check.unit == "W" and check.found else draw
