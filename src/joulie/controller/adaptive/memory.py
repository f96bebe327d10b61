"""The policy's state in twins, and back, so that a new leader goes on from the last one."""

import math
from collections.abc import Sequence
from dataclasses import fields
from functools import lru_cache
from typing import get_args

import numpy as np

from joulie.api.times import format_time, parse_time
from joulie.api.twin import AdaptiveStatus, NodeTwin, SleepPhase, SleepStatus
from joulie.control.adaptive.state import State
from joulie.control.adaptive_limits import Limit
from joulie.control.columns import Flags
from joulie.control.intent import class_of

PHASES: tuple[SleepPhase, ...] = get_args(SleepPhase)  # in the order of the policy's `Phase`


@lru_cache(maxsize=2**14)
def moment(text: str | None) -> float:
    return parse_time(text) or math.nan


def stamp(at: float) -> str | None:
    return None if math.isnan(at) else _stamp(int(at))


_stamp = lru_cache(maxsize=2**14)(format_time)


def carried_over(last: State, rows: Sequence[int], twins: Sequence[NodeTwin | None]) -> State:
    """For a new list of nodes, given each one's row in `last`. For -1, its twin is read."""
    state, old = State.initial(len(rows)), np.array(rows)
    known = old >= 0
    for part in fields(State):
        source, target = getattr(last, part.name), getattr(state, part.name)
        for column in fields(source):
            getattr(target, column.name)[known] = getattr(source, column.name)[old[known]]
    for row in (~known).nonzero()[0].tolist():
        if twin := twins[row]:
            _recall(state, row, twin)
    return state


def _recall(state: State, row: int, twin: NodeTwin) -> None:
    state.pool.classes[row] = class_of(twin.spec)
    if stored := twin.status.adaptive:
        state.pool.surplus_since[row] = moment(stored.surplus_since)
        state.sleep.idle_since[row] = moment(stored.idle_since)
        state.sleep.held_until[row] = moment(stored.awake_until)
        state.limits.cpu_cap_w[row] = stored.cpu_cap_watts or math.nan
        state.limits.cpu_cap_at[row] = moment(stored.cpu_cap_changed_at)
        state.limits.slowdown[row] = stored.predicted_slowdown_pct / 100
        state.limits.saving[row] = stored.predicted_saving_pct / 100


def take_records(state: State, records: Sequence[SleepStatus]) -> None:
    """A step towards sleep counts only once it is stored, so these columns are never carried."""
    sleep = state.sleep
    sleep.phases[:] = [PHASES.index(record.phase) for record in records]
    sleep.phase_since[:] = [moment(record.since) for record in records]
    sleep.cycles[:] = [record.cycles for record in records]
    sleep.cycles_since[:] = [moment(record.cycles_since) for record in records]


def limits(state: State) -> list[Limit]:
    chosen = state.limits
    columns = np.fmax(0.0, [chosen.gpu_clock_pct, chosen.gpu_cap_w, chosen.cpu_cap_w])
    return list(map(Limit._make, columns.T.tolist()))


def statuses(state: State, may_sleep: Flags, in_force: Flags) -> list[AdaptiveStatus]:
    """A limit that nothing enforces is predicted to do nothing."""
    chosen = state.limits
    columns = (
        (100 * chosen.slowdown * in_force).round(2),
        (100 * chosen.saving * in_force).round(2),
        may_sleep,
        np.fmax(0.0, chosen.cpu_cap_w),
        chosen.cpu_cap_at,
        state.pool.surplus_since,
        state.sleep.idle_since,
        state.sleep.held_until,
    )
    return [
        AdaptiveStatus(slowdown, saving, sleeps, cpu_cap_w or None, *map(stamp, times))
        for slowdown, saving, sleeps, cpu_cap_w, *times in zip(
            *(column.tolist() for column in columns), strict=True
        )
    ]
