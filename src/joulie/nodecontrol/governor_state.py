"""Decides when to write a governor preset again, and when to stop trying.

A governor is often another tool's business too, so the agent does not fight for it.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto

from joulie.api.units import Seconds

IN_FORCE = ("applied", "applied-unverified", "equivalent")
SAMPLES_TO_VERIFY = 3
# A clock sample may be older than the lock.
LOCK_SETTLE_SECONDS = 5.0

_REWRITE_SECONDS = 300.0
_DRIFT_WINDOW_SECONDS = 1800.0
_RETRY_SECONDS = {"error": 300.0, "unsupported": 1800.0, "not-applied": 1800.0}
_DRIFTS_TO_YIELD = 3


@dataclass(frozen=True, slots=True)
class PresetPlan:
    """What a preset becomes on one node. Keys are `attribute/device`."""

    wanted: Mapping[str, str]
    native: str
    equivalent: bool = False
    side_effects: frozenset[str] = (
        frozenset()
    )  # the driver changes these along with the wanted ones
    write_only: bool = False  # cannot be read back, only inferred from the clocks


class CheckStatus(Enum):
    """What a check of the hardware says about a preset."""

    IN_SYNC = auto()
    UNKNOWN = auto()  # as with the clocks of an idle GPU
    CHANGED = auto()
    RESET = auto()  # by the driver, not by another writer


@dataclass(frozen=True, slots=True)
class PresetCheck:
    """The result of checking once whether a preset is in force."""

    status: CheckStatus = CheckStatus.UNKNOWN
    detail: str = ""  # what differs
    volatile: bool = False  # the driver may drop the setting at any moment, unseen
    changed: frozenset[str] = frozenset()  # the keys of the settings that differ


@dataclass(frozen=True, slots=True)
class ObservedState:
    """How a preset has fared since it was written: its result, confirmations and drifts."""

    result: str
    written_at: Seconds
    message: str = ""
    confirmations: int = 0
    drifts: tuple[Seconds, ...] = ()
    changed_at: Seconds = -math.inf  # when the agent last wrote another value
    verified: bool = False  # busy clocks have stayed inside an earlier lock of this preset


def after_write(
    before: ObservedState | None, plan: PresetPlan, now: Seconds, *, verified: bool = False
) -> ObservedState:
    """The state once a plan is written. `before` is that of the same plan, if there is one."""
    if before is None or before.result in _RETRY_SECONDS:
        return _in_force(ObservedState("", now, changed_at=now, verified=verified), plan)
    return _in_force(replace(before, written_at=now), plan)


def is_settled(observed: ObservedState, plan: PresetPlan, now: Seconds) -> bool:
    """Whether a check made now would show the values that were last written."""
    return not plan.write_only or now - observed.changed_at >= LOCK_SETTLE_SECONDS


def is_watched(observed: ObservedState) -> bool:
    """Whether the preset was written successfully, so that each pass checks it."""
    return observed.result in (*IN_FORCE, "drift")


def after_check(
    observed: ObservedState, plan: PresetPlan, check: PresetCheck, now: Seconds
) -> ObservedState:
    """The state after a check, which may confirm the preset, find drift or give up on it."""
    status, detail = check.status, check.detail
    if not is_settled(observed, plan, now):
        return observed
    if status is CheckStatus.IN_SYNC:
        confirmations = min(observed.confirmations + 1, SAMPLES_TO_VERIFY)
        return _in_force(replace(observed, confirmations=confirmations), plan)
    if status is CheckStatus.UNKNOWN:
        return observed
    if not observed.confirmations:
        message = f"{detail} at the first check; the driver or another tool undid the write"
        return replace(observed, result="not-applied", message=message)
    if status is CheckStatus.RESET or observed.result == "drift":
        return observed
    drifts = (*(at for at in observed.drifts if now - at < _DRIFT_WINDOW_SECONDS), now)
    if len(drifts) >= _DRIFTS_TO_YIELD:
        message = f"{detail}; another tool keeps changing it, so stop that tool or plan no preset"
        return replace(observed, result="contended", message=message, drifts=drifts)
    message = f"{detail}; another tool changed it"
    return replace(observed, result="drift", message=message, drifts=drifts)


def write_is_due(
    observed: ObservedState, plan: PresetPlan, check: PresetCheck, now: Seconds
) -> bool:
    """Whether to write now: to retry a failure, undo drift or renew an unreadable lock."""
    if not is_watched(observed):
        pause = _RETRY_SECONDS.get(observed.result)
        return pause is not None and _age(observed, now) >= pause
    if check.status is CheckStatus.RESET or check.volatile:
        return True
    return (plan.write_only or observed.result == "drift") and _age(
        observed, now
    ) >= _REWRITE_SECONDS


def _in_force(observed: ObservedState, plan: PresetPlan) -> ObservedState:
    if plan.write_only and not observed.verified and observed.confirmations < SAMPLES_TO_VERIFY:
        message = "a lock cannot be read back; it counts as applied once busy clocks stay inside"
        return replace(observed, result="applied-unverified", message=message)
    return replace(observed, result="equivalent" if plan.equivalent else "applied", message="")


def _age(observed: ObservedState, now: Seconds) -> Seconds:
    return now - observed.written_at
