"""Each run's cost and CO2, and the year that the report opens with."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from joulie.api.units import DAY, HOUR
from joulie.sim.replay.comparison import compare
from joulie.sim.replay.engine import simulate
from joulie.sim.replay.measures import measure
from joulie.sim.replay.opening import opening_of, year_lines
from joulie.sim.replay.report import report_html
from joulie.sim.replay.summary import summary_json
from joulie.sim.replay.window import SteadyWindow, Work
from joulie.sim.world.grid import GridSeries
from tests.sim.replay.test_services import SIX
from tests.sim.replay.test_steady_saving import STEADY, experiment_of, job

POLICY = "static_partition"
YEAR_H = 8760


def hourly(*values, label="EUR", starts_at=0.0):
    ends_s = tuple(HOUR * (n + 1) for n in range(len(values)))
    return GridSeries(values, ends_s, label, starts_at, Path("grid.csv"))


@pytest.fixture(scope="module")
def run():
    """Makes a run of 12 h that draws so many kW in each half, with a window from 3 to 9 h."""
    usual = measure(simulate(SIX, STEADY, "none", 1), STEADY, None)

    def run(policy, first_kw, second_kw, seed=1, work=1.0):
        watts, joules = 1000.0 * np.array([first_kw, second_kw]), (first_kw + second_kw) * 10.8e6
        done = Work(work)
        window = SteadyWindow(3 * HOUR, 9 * HOUR, (joules / 4,) * 4, (0.5,) * 4, done, done)
        series = {"time_s": np.array([6, 12]) * HOUR, "it_power_w": watts / 1.25}
        series |= {"facility_power_w": watts, "horizon_s": 12 * HOUR}
        return replace(usual, policy=policy, seed=seed, window=window, **series)

    return run


def compared(*runs, policy=POLICY, **options):
    return compare(experiment_of(STEADY, policies=[policy], seeds=len(runs) // 2, **options), runs)


def summary(*runs, **options):
    return json.loads(summary_json(compared(*runs, **options)))


def test_power_meets_each_price_for_as_long_as_the_two_overlap(run):
    prices = hourly(1, 2, -3, 4, 5)  # the halves get 1 2 -3 4 5 1 and 2 -3 4 5 1 2
    stated = summary(run("none", 10, 20), run(POLICY, 10, 10), prices=prices)
    usual, year = stated["runs"][0], stated["policies"][1]["yearly"]
    assert usual["cost"] == pytest.approx(10 * 10 + 20 * 11)
    assert usual["window"]["cost"] == pytest.approx(10 * 10 + 20 * 3)
    assert usual["window"]["pue"] == pytest.approx(1.25)
    assert (year["facilityKWh"], year["cost"]) == pytest.approx((10 * YEAR_H, 130 * YEAR_H / 6))
    assert year["saved"]["cost"] == {"mean": pytest.approx(30 * YEAR_H / 6), "interval95": None}
    assert "seriesRepeated" in [note["kind"] for note in stated["notes"]]
    unknown = usual["carbonKg"], usual["window"]["carbonKg"], year["carbonKg"], stated["carbon"]
    assert {*unknown, year["saved"]["carbonKg"]} == {None}


def test_the_yearly_saving_is_the_steady_one_with_its_interval(run):
    runs = [run("none", 10, 10), run(POLICY, 8, 8, work=0.95)]
    runs += [run("none", 30, 30, seed=2), run(POLICY, 27, 27, seed=2)]
    stated = summary(
        *runs, prices=GridSeries((0.2,)), carbon=GridSeries((0.5,), label="location-based")
    )
    policy = stated["policies"][1]
    assert policy["steadySaving"]["mean"] == pytest.approx((0.15 + 0.1) / 2)
    for key, rate in (("facilityKWh", 1), ("cost", 0.2), ("carbonKg", 0.5)):
        for part, share in policy["steadySaving"].items():
            expected = np.array(share) * 20 * YEAR_H * rate
            assert policy["yearly"]["saved"][key][part] == pytest.approx(expected)


def test_saving_energy_at_a_negative_price_loses_money(run):
    comparison = compared(run("none", 10, 10), run(POLICY, 9, 9), prices=hourly(-0.1))
    assert list(year_lines(comparison)) == [
        f"A simulated year under {POLICY}: 78,840 kWh, -7,884 EUR. CO2: add --carbon.",
        "Saved a year against none: 8,760 kWh, -876 EUR.",
    ]


def test_the_hours_used_are_named_and_warned_of_if_they_are_not_typical(run):
    prices, carbon = (
        hourly(*[0.1] * 12, *[0.3] * 12),
        hourly(0.4, label="location-based", starts_at=DAY),
    )
    comparison = compared(run("none", 10, 10), run(POLICY, 9, 9), prices=prices, carbon=carbon)
    opening = opening_of(comparison)
    stated = dict(opening.conditions)["Prices"]
    assert "1 Jan 1970 03:00 to 1 Jan 1970 09:00 UTC of grid.csv, whose mean is 0.100 EUR" in stated
    (caution,) = opening.cautions
    assert "cost is likely too low" in caution
    assert "50 % below" in caution
    assert "seriesApart" in [note.kind for note in comparison.all_notes]


@pytest.mark.slow
def test_a_broken_limit_stands_above_the_figures(run):
    own = run(POLICY, 9, 9)
    slow = replace(own.classes["standard"], run_s=2 * own.classes["standard"].run_s)
    own = replace(own, classes={"standard": slow}, violation_s=90.0)
    above, _, below = report_html(compared(run("none", 10, 10), own)).partition("Used a year")
    assert "Standard jobs take longer" in above
    assert "budget is exceeded for 90 s" in above
    assert "--prices FILE" in below
    assert "save them as" in below  # no file of values was named


def test_a_policy_that_cannot_be_installed_is_not_offered(run):
    comparison = compared(run("none", 10, 10), run("binpack", 9, 9), policy="binpack")
    (line,) = year_lines(comparison)
    assert line.startswith("A simulated year under none: 87,600 kWh.")


@pytest.mark.parametrize("jobs", [[job(0)], [job(DAY, cores=9999)]], ids=["at once", "never run"])
def test_a_run_without_a_steady_window_has_a_cost_but_no_year(jobs):
    runs = [measure(simulate(SIX, jobs, policy, 1), jobs, None) for policy in ("none", POLICY)]
    stated = summary(*runs, prices=GridSeries((3.6,)))
    assert stated["runs"][0]["cost"] == pytest.approx(runs[0].facility_energy_j / 1e6)
    assert stated["policies"][1]["yearly"] is None
    assert list(year_lines(compared(*runs))) == []
