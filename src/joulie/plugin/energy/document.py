"""A report as the keys of `-o json`. `None` is unknown.

These keys are public. An amount has `kWh`, `cost` and `carbonKg`. If the period has several
currencies, every `cost` is null and has `costByCurrency` beside it, and `carbonKgByKind` does the
same for carbon. With `idleInRows` the rows alone add up to the total, and otherwise the rows and
`idle` do. `shed` and `deferred` are present only if the period has any.
"""

from collections.abc import Mapping

from msgspec.structs import fields

from joulie.api.times import format_time
from joulie.plugin.energy.report import DayReport, EnergyReport
from joulie.plugin.energy.sums import AccountSums, EnergyAmount, SavingSum
from joulie.plugin.energy.wording import BASELINE, warnings

_DECIMALS = 9


def energy_document(report: EnergyReport) -> dict[str, object]:
    """The whole report.

    - `by` and `namespace` say what was asked for. `period` has the days `from` and `to`, the
      `timeZone`, the times `since` and `through` of its accounts, and whether those are `complete`.
    - The totals are `totalKWh`, `idleKWh`, `facilityKWh`, `pue`, `cost`, `currency`, `carbonKg` and
      `carbonKind`.
    - `namespaces`, `workloads`, `nodes` or `teams` holds the rows, the largest first. Each is an
      amount with a `name`. `idle` is an amount too, and `idleInRows` says whether the rows hold it.
    - `saved` is an amount with `estimate` (always true), `lowKWh`, `highKWh`, `sleepKWh`,
      `limitsKWh`, `placementKWh`, `baselineKWh`, its `pct` of that baseline, and the `baseline` in
      words. `wouldHaveSaved` is the same for the time under `observeOnly`.
    - `shed` has `hours` and `kWh`. `deferred` has `kWh`, `unpricedKWh`, `noCarbonKWh` and
      `avoided`, which has `estimate`, `cost`, `currency`, `carbonKg` and `carbonKind`.
    - `coverage` has `measuredKWh` and the fields of an EnergyAccount's `spec.coverage`. With `-n`,
      its hours are the cluster's, and its kWh are in the cluster's proportions.
    - Each of `days` has its `day`, the `hours` that its accounts span, `totalKWh`, `idleKWh`,
      `facilityKWh`, `cost`, `carbonKg`, `savedKWh` and `wouldHaveSavedKWh`.
    - `stored` gives the days `from` and `to` that are kept of each grouping, and `warnings` holds
      the report's warnings as sentences.
    """
    query, sums, total = report.query, report.sums, report.sums.total
    coverage = sums.coverage
    figures = {f.encode_name: _rounded(getattr(coverage, f.name)) for f in fields(coverage)}
    return {
        "by": query.by,
        **({"namespace": query.namespace} if query.namespace else {}),
        **summary_document(report),
        "idleInRows": report.idle_in_rows,
        "idle": _amount(sums.idle, total),
        "pue": _rounded(sums.facility_kwh / total.kwh) if total.kwh else None,
        "coverage": {"measuredKWh": _rounded(total.kwh - coverage.estimated_kwh), **figures},
        **_shed_and_deferred(sums),
        "warnings": warnings(report),
        "stored": {by: {"from": first, "to": last} for by, (first, last) in report.reach.items()},
        f"{query.by}s": [{"name": row.name, **_amount(row, total)} for row in report.rows],
        "days": [_day(day, total) for day in report.days],
    }


def summary_document(report: EnergyReport) -> dict[str, object]:
    """The period and its totals, which `status` has too."""
    sums, total = report.sums, report.sums.total
    savings = {saving.what_if: _saving(saving, total) for saving in sums.savings}
    return {
        "period": {
            "from": report.first,
            "to": report.last,
            "timeZone": report.zone.key,
            "since": format_time(report.since),
            "through": format_time(report.through),
            "complete": report.is_complete,
        },
        **_totals(sums, total),
        "currency": _only(total.cost) or None,
        "carbonKind": _only(total.carbon_kg),
        "saved": savings.get(False),
        "wouldHaveSaved": savings.get(True),
    }


def _day(day: DayReport, whole: EnergyAmount) -> dict[str, object]:
    figures = _totals(day.sums or AccountSums(), whole)
    saved = {s.what_if: _rounded(s.amount.kwh) for s in day.sums.savings} if day.sums else {}
    return {
        "day": day.day,
        "hours": _rounded(day.hours),
        **(figures if day.sums else dict.fromkeys(figures)),
        "savedKWh": saved.get(False),
        "wouldHaveSavedKWh": saved.get(True),
    }


def _totals(sums: AccountSums, whole: EnergyAmount) -> dict[str, object]:
    total = _amount(sums.total, whole)
    return {
        "totalKWh": total.pop("kWh"),
        "idleKWh": _rounded(sums.idle.kwh),
        "facilityKWh": _rounded(sums.facility_kwh),
        **total,
    }


def _shed_and_deferred(sums: AccountSums) -> dict[str, object]:
    keys: dict[str, object] = {}
    shed, deferred = sums.shed, sums.deferred
    if shed.hours:
        keys["shed"] = {"hours": _rounded(shed.hours), "kWh": _rounded(shed.kwh)}
    if (amount := deferred.amount).kwh:
        avoided = _amount(amount, amount)
        keys["deferred"] = {
            "kWh": avoided.pop("kWh"),
            "avoided": {
                "estimate": True,
                **avoided,
                "currency": _only(amount.cost) or None,
                "carbonKind": _only(amount.carbon_kg),
            },
            "unpricedKWh": _rounded(deferred.unpriced_kwh),
            "noCarbonKWh": _rounded(deferred.no_carbon_kwh),
        }
    return keys


def _saving(saving: SavingSum, whole: EnergyAmount) -> dict[str, object]:
    parts = saving.parts
    kwh = (f for f in fields(parts) if f.name.endswith("_kwh"))
    return {
        "estimate": True,
        **_amount(saving.amount, whole),
        **{f.encode_name: _rounded(getattr(parts, f.name)) for f in kwh},
        "pct": _rounded(saving.percent),
        "baseline": BASELINE,
    }


def _amount(amount: EnergyAmount, whole: EnergyAmount) -> dict[str, object]:
    """Where the `whole` has several units, no part has a plain figure that could be added up."""
    keys: dict[str, object] = {"kWh": _rounded(amount.kwh)}
    for key, apart, own, units in (
        ("cost", "costByCurrency", amount.cost, whole.cost),
        ("carbonKg", "carbonKgByKind", amount.carbon_kg, whole.carbon_kg),
    ):
        figures = {unit: _rounded(figure) for unit, figure in own.items()}
        if len(units) > 1:
            keys |= {key: None, apart: figures}
        else:
            keys[key] = next(iter(figures.values()), None)
    return keys


def _only(units: Mapping[str, float]) -> str | None:
    return next(iter(units)) if len(units) == 1 else None


def _rounded(figure: float) -> float:
    return round(figure, _DECIMALS)
