"""Reads electricity prices and carbon factors: a CSV file with a row for each hour, or a number."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from joulie.api.energy import CarbonKind
from joulie.api.errors import InputError
from joulie.api.text import quoted
from joulie.api.times import span
from joulie.api.units import HOUR
from joulie.config.files import MIB, read_text
from joulie.config.notes import Note
from joulie.config.series import (
    KWH_IN,
    LONGEST_GAP_S,
    USUAL_PRICE_COLUMN,
    SeriesPoint,
    SeriesTable,
    carbon_column,
    in_order,
    parse_series,
    usual_steps,
)
from joulie.config.tables import CsvRow
from joulie.config.timestamps import column_times
from joulie.sim.world.grid import GridSeries

MAX_BYTES = 16 * MIB

_GRAMS_PER_KG = 1000
_NUMBER = r"(?:[0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)"
_FLAT_PRICE = re.compile(rf"(-?{_NUMBER}) ?([a-z]{{3}})?(?:/([km]wh))?")
_MEANT_AS_NUMBER = re.compile(r"[-+$€£]?[0-9.,]*[0-9] ?[a-z$€£]{0,5}(?:/[a-z]wh)?")
_JITTER_S = 1.0  # of times that have been through a spreadsheet


def read_prices(given: str) -> GridSeries:
    """Read `--prices`: a file, or a flat price like `0.25` or `90 EUR/MWh`. Raises `InputError`."""
    if flat := _flat(given, _FLAT_PRICE, "--prices", "0.25 or '0.25 EUR/kWh'"):
        return GridSeries(
            (float(flat[1]) / KWH_IN[flat[3] or "kwh"],), label=(flat[2] or "").upper()
        )
    table = _table(given, USUAL_PRICE_COLUMN)
    column, currency, kwh = table.price_column()
    return _series(table, column, kwh, currency, signed=True)


def read_carbon(given: str, kind: CarbonKind | None = None) -> GridSeries:
    """Read `--carbon`: a file, or flat grams for each kWh. Raises `InputError`.

    Without a `kind`, the factors are location-based, unless the file has only life-cycle ones.
    """
    if flat := _flat(given, re.compile(_NUMBER), "--carbon", "350, in grams of CO2e per kWh"):
        return GridSeries((float(flat[0]) / _GRAMS_PER_KG,), label=kind or "location-based")
    table = _table(given, carbon_column(kind))
    kind = table.carbon_kind(kind)
    series = _series(table, carbon_column(kind), _GRAMS_PER_KG, kind, signed=False)
    estimated = [row for row in table.rows if row.text("estimated").lower() in ("true", "yes", "1")]
    notes = _note("carbonEstimated", table, "marks factors as estimated", estimated)
    return replace(series, notes=(*series.notes, *notes))


def _flat(given: str, form: re.Pattern[str], option: str, example: str) -> re.Match[str] | None:
    """The parts of a flat value, or `None` if what was given is a file's name."""
    if os.path.lexists(given):
        return None
    text = given.strip().lower()
    flat = form.fullmatch(text)
    if not flat and (not text or _MEANT_AS_NUMBER.fullmatch(text)):
        raise InputError(f"{option} {quoted(given)}: give a file, or a number like {example}")
    return flat


def _table(given: str, usual_column: str) -> SeriesTable:
    path = Path(given)
    return parse_series(read_text(path, MAX_BYTES), str(path), usual_column)


def _series(
    table: SeriesTable, column: str, divisor: int, label: str, *, signed: bool
) -> GridSeries:
    """Turn one column of a table into a series.

    The time column is `time_utc`, `time`, `timestamp` or `datetime`. A time is ISO 8601, Unix
    seconds or a common spreadsheet date, and is UTC unless it has an offset. The other columns are:

    - `eur_per_mwh`, `usd_per_kwh` and the like: the price, which may be negative. The name gives
      the currency and the unit.
    - `direct_gco2e_per_kwh`: what the power stations emit. It counts as location-based unless
      `--carbon-kind` says `market-based` or `marginal`.
    - `lifecycle_gco2e_per_kwh`: the same with building and fuelling them. It is used with
      `--carbon-kind life-cycle`, or if it is the only kind.
    - `estimated`: optional. The rows marked `true` are counted in a note.

    Rows are sorted by time, and each holds until the next, so the step may be of any length. A
    value also covers a gap of up to 6 h. A longer gap is refused, and so are an empty first or last
    value and two values for the same time.
    """
    times = column_times(table.rows, table.time_column)
    start, end = min(times), max(times)
    # An empty cell is a missing row, but nothing before the first or after the last bridges it.
    points = [
        SeriesPoint(at, row.number(column, signed=signed) / divisor, row)
        for at, row in zip(times, table.rows, strict=True)
        if row.text(column) or at in (start, end)
    ]
    points, repeats = in_order(points, table.time_column)
    lengths_s = np.diff([point.at for point in points]).tolist()
    steps_s = usual_steps(points)
    after_gaps = []
    for point, length_s, step_s in zip(points[1:], lengths_s, steps_s, strict=False):
        if length_s - step_s > LONGEST_GAP_S:
            problem = f"the {span(length_s - step_s)} before this row have no value"
            remedy = f"add their rows, as only {LONGEST_GAP_S / HOUR:g} h are bridged"
            raise point.row.error(table.time_column, f"{problem}; {remedy}")
        if length_s - step_s > _JITTER_S:
            after_gaps.append(point.row)
    early = [row for row, a, b in zip(table.rows[1:], times, times[1:], strict=False) if b < a]
    notes = (
        *_note("seriesUnsorted", table, "is out of order, so its earliest row is time 0", early),
        *_note("seriesDuplicates", table, "repeats rows, which count once", repeats),
        *_note("seriesGaps", table, "has gaps, where the last value holds", after_gaps, "gap"),
    )
    ends_s = (*(point.at - start for point in points[1:]), end - start + steps_s[-1])
    values = tuple(point.value for point in points)
    return GridSeries(values, ends_s, label, start, Path(table.source), notes)


def _note(
    kind: str, table: SeriesTable, what: str, rows: list[CsvRow], unit: str = "row"
) -> Iterator[Note]:
    if rows:
        yield Note(
            kind, f"{Path(table.source).name} {what}", len(rows), unit, f"at line {rows[0].line}"
        )
