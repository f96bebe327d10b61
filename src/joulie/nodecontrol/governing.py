"""Keeping a governor preset in force: when to write it again, and when to stop trying.

Unlike a cap, a governor is often another tool's business too, so the agent does not fight for it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto

from joulie.api.units import Seconds

IN_FORCE = ("applied", "applied-unverified", "equivalent")

_REWRITE_SECONDS = 300.0
_DRIFT_WINDOW_SECONDS = 1800.0
_RETRY_SECONDS = {"error": 300.0, "unsupported": 1800.0, "not-applied": 1800.0}
_DRIFTS_TO_YIELD = 3
_SAMPLES_TO_VERIFY = 3
# A clock sample may be older than the lock.
_LOCK_SETTLE_SECONDS = 5.0


@dataclass(frozen=True, slots=True)
class Plan:
    """What a preset becomes on one node. Keys are `attribute/device`."""

    wanted: Mapping[str, str]
    native: str
    equivalent: bool = False
    carried: frozenset[str] = frozenset()  # the driver changes these along with the wanted ones
    blind: bool = False  # cannot be read back, only inferred from the clocks


class Sight(Enum):
    AS_SET = auto()
    NOTHING = auto()  # as with the clocks of an idle GPU
    CHANGED = auto()
    RESET = auto()  # by the driver, not by another writer


@dataclass(frozen=True, slots=True)
class Look:
    sight: Sight = Sight.NOTHING
    detail: str = ""  # what differs
    fleeting: bool = False  # the driver may drop the setting at any moment, unseen


@dataclass(frozen=True, slots=True)
class Standing:
    result: str
    written_at: Seconds
    message: str = ""
    confirmations: int = 0
    drifts: tuple[Seconds, ...] = ()


def after_write(before: Standing | None, plan: Plan, now: Seconds) -> Standing:
    """`before` is that of the same plan, if it was written before."""
    if before is None or before.result in _RETRY_SECONDS:
        return _in_force(Standing("", now), plan)
    return _in_force(replace(before, written_at=now), plan)


def is_watched(standing: Standing) -> bool:
    return standing.result in (*IN_FORCE, "drift")


def after_check(standing: Standing, plan: Plan, look: Look, now: Seconds) -> Standing:
    sight, detail = look.sight, look.detail
    if plan.blind and not standing.confirmations and _age(standing, now) < _LOCK_SETTLE_SECONDS:
        return standing
    if sight is Sight.AS_SET:
        confirmations = min(standing.confirmations + 1, _SAMPLES_TO_VERIFY)
        return _in_force(replace(standing, confirmations=confirmations), plan)
    if sight is Sight.NOTHING:
        return standing
    if not standing.confirmations:
        message = f"{detail} at the first check; the driver or another tool undid the write"
        return replace(standing, result="not-applied", message=message)
    if sight is Sight.RESET or standing.result == "drift":
        return standing
    drifts = (*(at for at in standing.drifts if now - at < _DRIFT_WINDOW_SECONDS), now)
    if len(drifts) >= _DRIFTS_TO_YIELD:
        message = f"{detail}; another tool keeps changing it, so stop that tool or plan no preset"
        return replace(standing, result="contended", message=message, drifts=drifts)
    message = f"{detail}; another tool changed it"
    return replace(standing, result="drift", message=message, drifts=drifts)


def write_is_due(standing: Standing, plan: Plan, look: Look, now: Seconds) -> bool:
    if not is_watched(standing):
        pause = _RETRY_SECONDS.get(standing.result)
        return pause is not None and _age(standing, now) >= pause
    if look.sight is Sight.RESET or look.fleeting:
        return True
    return (plan.blind or standing.result == "drift") and _age(standing, now) >= _REWRITE_SECONDS


def _in_force(standing: Standing, plan: Plan) -> Standing:
    if plan.blind and standing.confirmations < _SAMPLES_TO_VERIFY:
        message = "a lock cannot be read back; it counts as applied once busy clocks stay inside"
        return replace(standing, result="applied-unverified", message=message)
    return replace(standing, result="equivalent" if plan.equivalent else "applied", message="")


def _age(standing: Standing, now: Seconds) -> Seconds:
    return now - standing.written_at
