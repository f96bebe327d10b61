"""What the nodes of each power budget draw at the wall, against its limit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from joulie.api.units import Seconds, Watts
from joulie.control.budgets.coverage import BudgetCoverage
from joulie.control.budgets.schedule import limit_at
from joulie.control.columns import Floats
from joulie.sim.replay.ledger import StepFunction
from joulie.sim.world.inputs.budgets import NamedBudget
from joulie.sim.world.machines import Machine

# Time 0 of a replay: Monday 2024-01-01, 00:00 UTC.
EPOCH = 1_704_067_200
# Windows open and close on the minute.
MINUTE: Seconds = 60.0
_CHART_POINTS = 480
_ROUNDING: Watts = 1e-3


@dataclass(frozen=True)
class BudgetResult:
    """What one budget's nodes drew during a run, and for how long that was over its limit."""

    name: str
    violation_s: Seconds
    peak_w: Watts
    peak_share: float  # of the limit at that moment
    # For each of equal parts of the run: the highest draw, and the lowest limit.
    power_w: Floats
    limit_w: Floats


def limit_of(budget: NamedBudget, now: Seconds, ahead: Seconds = 0.0) -> Watts:
    """A budget's limit at a time of the replay, or its lowest within `ahead` from then.

    A replay gives budgets no carbon signal, and an unknown one counts as high.
    """
    return limit_at(budget, EPOCH + now, math.nan, ahead).watts


def covering_of(
    budgets: Sequence[NamedBudget], machines: Sequence[Machine]
) -> dict[str, tuple[int, ...]]:
    """The indexes of the budgets that select each machine, by the machine's name."""
    return BudgetCoverage().follow(budgets, {machine.name: machine.labels for machine in machines})


class BudgetMeter:
    """Records the power of each budget's nodes during a run."""

    def __init__(self, budgets: Sequence[NamedBudget], machines: Sequence[Machine]) -> None:
        covering = covering_of(budgets, machines)
        self._budgets = budgets
        self._power = [StepFunction(0.0) for _ in budgets]
        self._of_row = [[self._power[b] for b in covering.get(m.name, ())] for m in machines]

    def add(self, row: int, now: Seconds, change: Watts) -> None:
        """Count a change in the power of the machine at `row` towards each of its budgets."""
        for power in self._of_row[row]:
            power.add(now, change)

    def results(self, horizon_s: Seconds) -> tuple[tuple[BudgetResult, ...], Seconds]:
        """Give each budget's result, and the time for which any of them was exceeded."""
        results, spans = [], [np.empty((0, 2))]
        parts = np.linspace(0, horizon_s, _CHART_POINTS, endpoint=False)
        for budget, power in zip(self._budgets, self._power, strict=True):
            edges = np.arange(0, horizon_s or 1, MINUTE) if budget.windows else np.zeros(1)
            limits = np.array([limit_of(budget, edge) for edge in edges.tolist()])
            times = np.unique(np.concatenate([power.changes(horizon_s), edges, parts]))
            power_w, limit_w = power.at(times), limits[edges.searchsorted(times, "right") - 1]
            over = np.column_stack([times, np.append(times[1:], horizon_s)])
            spans.append(over := over[power_w > limit_w + _ROUNDING])
            starts = times.searchsorted(parts)
            results.append(
                BudgetResult(
                    budget.name,
                    _union_length(over),
                    float(power_w.max()),
                    float((power_w / limit_w).max()),
                    np.maximum.reduceat(power_w, starts),
                    np.minimum.reduceat(limit_w, starts),
                )
            )
        return tuple(results), _union_length(np.concatenate(spans))


def _union_length(spans: Floats) -> Seconds:
    """The time that at least one of the spans covers."""
    begins, ends = spans[spans[:, 0].argsort()].T
    reached = np.maximum.accumulate(np.concatenate([[0.0], ends]))[:-1]
    return float(np.maximum(0, ends - np.maximum(begins, reached)).sum())
