"""Intervals are added up, each at its own rates."""

import math

import pytest

from joulie.api.energy import JOULES_PER_KWH as KWH
from joulie.control.energy.totals import EnergyInterval, Rates, Saving, Totals


def interval(kwh, saved=None):
    rows = {"namespace": {"a": 0.75 * kwh * KWH}}
    return EnergyInterval(0, 3600, kwh * KWH, 0.25 * kwh * KWH, rows, saved_j=saved or Saving())


def test_each_interval_has_its_own_price_even_a_negative_one():
    totals = Totals("namespace")

    totals.add(interval(10), Rates(0.3, 400, 1.5))
    totals.add(interval(40), Rates(-0.1, 100, 1.0))

    total, (row,) = totals.total, totals.rows
    assert (total.kwh, totals.facility_kwh) == pytest.approx((50, 55))
    assert (total.cost, total.carbon_kg) == pytest.approx((15 * 0.3 - 4, 6 + 4))
    assert row.cost + totals.idle.cost == pytest.approx(total.cost)


def test_energy_without_a_price_or_a_factor_is_counted_apart():
    totals = Totals("namespace")

    totals.add(interval(10), Rates(0.3, math.nan))
    totals.add(interval(40), Rates(), share=0.5)

    assert (totals.coverage.unpriced_kwh, totals.coverage.no_carbon_kwh) == pytest.approx((20, 30))
    assert totals.total.cost == pytest.approx(3)


def test_the_range_of_a_saving_allows_for_none_or_all_of_the_facilitys_overhead():
    real, what_if = Totals("namespace"), Totals("namespace", what_if=True)

    for totals in (real, what_if):
        totals.add(interval(100, Saving(6 * KWH, 3 * KWH, KWH, 2 * KWH)), Rates(0.2, pue=1.4))

    saved = real.saved
    assert (saved.low_kwh, saved.kwh, saved.high_kwh, saved.cost) == pytest.approx(
        (8, 12, 16.8, 2.4)
    )
    assert (saved.baseline_kwh, what_if.saved.baseline_kwh) == pytest.approx((152, 140))
