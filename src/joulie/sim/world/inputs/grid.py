"""Reads electricity prices and carbon factors: a CSV file with a row for each hour, or a number."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

import numpy as np

from joulie.api.energy import CarbonKind
from joulie.api.errors import InputError
from joulie.api.text import quoted
from joulie.api.times import span
from joulie.api.units import HOUR, Seconds
from joulie.config.files import MIB, read_text
from joulie.config.notes import Note
from joulie.config.tables import CsvRow, find_header, parse_table
from joulie.config.timestamps import column_times
from joulie.sim.world.grid import GridSeries

MAX_BYTES = 16 * MIB
MAX_ROWS = 200_000
LONGEST_GAP_S = 6 * HOUR

_TIME_COLUMNS = ("time_utc", "time", "timestamp", "datetime")
_PRICE_COLUMN = re.compile(r"([a-z]{3})(?:_per_|/)([km]wh)")
_DIRECT, _LIFE_CYCLE = "direct_gco2e_per_kwh", "lifecycle_gco2e_per_kwh"
_KWH = {"kwh": 1, "mwh": 1000}
_GRAMS_PER_KG = 1000
_NUMBER = r"(?:[0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)"
_FLAT_PRICE = re.compile(rf"(-?{_NUMBER}) ?([a-z]{{3}})?(?:/([km]wh))?")
_MEANT_AS_NUMBER = re.compile(r"[-+$€£]?[0-9.,]*[0-9] ?[a-z$€£]{0,5}(?:/[a-z]wh)?")
_STEPS_EITHER_SIDE = 4
_JITTER_S = 1.0  # of times that have been through a spreadsheet


class _Table(NamedTuple):
    """A file's rows, before its column of values is chosen."""

    path: Path
    header_line: int
    columns: list[str]
    time_column: str
    rows: list[CsvRow]

    def header_error(self, remedy: str) -> InputError:
        """Make an error that shows the header."""
        found = quoted(",".join(filter(None, self.columns)), 200)
        return InputError(f"{self.path}, line {self.header_line}: found {found}; {remedy}")


class _Point(NamedTuple):
    """A row with its time and its value."""

    at: float
    value: float
    row: CsvRow


def read_prices(given: str) -> GridSeries:
    """Read `--prices`: a file, or a flat price like `0.25` or `90 EUR/MWh`. Raises `InputError`."""
    if flat := _flat(given, _FLAT_PRICE, "--prices", "0.25 or '0.25 EUR/kWh'"):
        return GridSeries((float(flat[1]) / _KWH[flat[3] or "kwh"],), label=(flat[2] or "").upper())
    table = _table(Path(given), "usd_per_mwh")
    found = [match for column in table.columns if (match := _PRICE_COLUMN.fullmatch(column))]
    if len(found) != 1:
        raise table.header_error(
            "exactly one column must name a currency and a unit, like usd_per_mwh or eur_per_kwh"
        )
    column, currency, unit = found[0].group(0, 1, 2)
    return _series(table, column, _KWH[unit], currency.upper(), signed=True)


def read_carbon(given: str, kind: CarbonKind | None = None) -> GridSeries:
    """Read `--carbon`: a file, or flat grams for each kWh. Raises `InputError`.

    Without a `kind`, the factors are location-based, unless the file has only life-cycle ones.
    """
    if flat := _flat(given, re.compile(_NUMBER), "--carbon", "350, in grams of CO2e per kWh"):
        return GridSeries((float(flat[0]) / _GRAMS_PER_KG,), label=kind or "location-based")
    kinds: list[CarbonKind] = [kind] if kind else ["location-based", "life-cycle"]
    wanted = {each: _LIFE_CYCLE if each == "life-cycle" else _DIRECT for each in kinds}
    table = _table(Path(given), next(iter(wanted.values())))
    if not (kind := next((each for each in wanted if wanted[each] in table.columns), None)):
        raise table.header_error(f"the columns must include {' or '.join(wanted.values())}")
    series = _series(table, wanted[kind], _GRAMS_PER_KG, kind, signed=False)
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


def _table(path: Path, usual_column: str) -> _Table:
    text = read_text(path, MAX_BYTES)
    # The first layout is the one that a file without any header is told of.
    layouts = [(_TIME_COLUMNS[0], usual_column), *((name,) for name in _TIME_COLUMNS)]
    header = find_header(text, str(path), layouts)
    rows = list(islice(parse_table(text, str(path), layouts).rows, MAX_ROWS + 1))
    if len(rows) > MAX_ROWS:
        raise InputError(f"{path}: more than the limit of {MAX_ROWS:,} rows; trim it")
    if not rows:
        raise InputError(f"{path}, line {header.line}: no rows follow the header; add one an hour")
    return _Table(path, header.line, header.columns, layouts[header.layout][0], rows)


def _series(table: _Table, column: str, divisor: int, label: str, *, signed: bool) -> GridSeries:
    times = column_times(table.rows, table.time_column)
    start, end = min(times), max(times)
    # An empty cell is a missing row, but nothing before the first or after the last bridges it.
    points = [
        _Point(at, row.number(column, signed=signed) / divisor, row)
        for at, row in zip(times, table.rows, strict=True)
        if row.text(column) or at in (start, end)
    ]
    points, repeats = _in_order(points, table.time_column)
    lengths_s = np.diff([point.at for point in points]).tolist()
    steps_s = _usual_steps(lengths_s)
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
    return GridSeries(values, ends_s, label, start, table.path, notes)


def _in_order(points: list[_Point], time_column: str) -> tuple[list[_Point], list[CsvRow]]:
    """One point for each time, the earliest first, and the rows that only repeat another."""
    by_time: dict[float, _Point] = {}
    repeats = []
    for point in points:
        first = by_time.setdefault(point.at, point)
        if first.value != point.value:
            raise point.row.error(
                time_column,
                f"line {first.row.line} has the same time and another value; keep one, or if the "
                "clocks went back, give the times in UTC or with offsets like +01:00",
            )
        if first is not point:
            repeats.append(point.row)
    return [by_time[at] for at in sorted(by_time)], repeats


def _usual_steps(lengths_s: list[Seconds]) -> list[Seconds]:
    """The usual time between the rows around each, as markets change from hours to quarters."""
    if not lengths_s:
        return [HOUR]
    margin = [median_low(lengths_s)] * _STEPS_EITHER_SIDE
    padded, width = margin + lengths_s + margin, 2 * _STEPS_EITHER_SIDE + 1
    return [median_low(padded[first : first + width]) for first in range(len(lengths_s))]


def _note(
    kind: str, table: _Table, what: str, rows: list[CsvRow], unit: str = "row"
) -> Iterator[Note]:
    if rows:
        yield Note(kind, f"{table.path.name} {what}", len(rows), unit, f"at line {rows[0].line}")
