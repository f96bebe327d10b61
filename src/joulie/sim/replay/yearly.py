"""Scales the steady window to a year of energy, money and CO2."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

from joulie.api.energy import JOULES_PER_KWH
from joulie.api.units import DAY
from joulie.sim.replay.comparison import Comparison, PolicyResult
from joulie.sim.replay.intervals import Estimate, estimate
from joulie.sim.replay.measures import RunSummary
from joulie.sim.world.grid import GridSeries

_YEAR_S = 365 * DAY


@dataclass(frozen=True)
class YearlyAmount:
    """The kWh, the money or the kg of CO2e of a year under a policy."""

    used: float
    saved: Estimate | None  # against the baseline; `None` where there is no steady saving


@dataclass(frozen=True)
class PolicyYear:
    """A year that goes as a policy's steady window did. Money and CO2 need their series."""

    kwh: YearlyAmount
    cost: YearlyAmount | None
    carbon_kg: YearlyAmount | None


def year_of(comparison: Comparison, outcome: PolicyResult) -> PolicyYear | None:
    """The year of one policy, or `None` if its runs do not cover a steady window."""
    baseline = comparison.baseline.runs
    if not all(run.covers_window for run in (*outcome.runs, *baseline)):
        return None
    own_kwh, usual_kwh = ([_kwh(run) for run in side] for side in (outcome.runs, baseline))

    def amount(of: Callable[[RunSummary], float]) -> YearlyAmount:
        own, usual = ([of(run) for run in side] for side in (outcome.runs, baseline))
        if outcome.steady_saving is None:
            return YearlyAmount(fmean(own), None)
        saved = []
        for seed, saving in enumerate(outcome.steady_saving.samples):
            # As in the steady saving, undone work earns nothing and every seed weighs the same.
            undone = 1 - own_kwh[seed] / usual_kwh[seed] - saving
            weight = fmean(usual_kwh) / usual_kwh[seed]
            saved.append(weight * (usual[seed] - own[seed] - undone * abs(usual[seed])))
        return YearlyAmount(fmean(own), estimate(saved))

    def charged(series: GridSeries | None) -> YearlyAmount | None:
        return amount(lambda run: _kwh(run) * run.steady_rate(series)) if series else None

    experiment = comparison.experiment
    return PolicyYear(amount(_kwh), charged(experiment.prices), charged(experiment.carbon))


def _kwh(run: RunSummary) -> float:
    assert run.window
    length_s = run.window.end_s - run.window.start_s
    return run.window.facility_energy_j / JOULES_PER_KWH * _YEAR_S / length_s
