"""Reads CSV files as spreadsheets and people really save them."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, dropwhile, islice
from typing import NamedTuple

from joulie.api.errors import InputError
from joulie.api.text import quoted

HEADER_WITHIN_ROWS = 30

_DELIMITERS = ",;\t|"
_LARGEST = 1e18
_PLAIN_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_GROUPED = re.compile(r"-?[1-9][0-9]{0,2}([.,'\s])[0-9]{3}(?:\1[0-9]{3})*(?:(?!\1)[.,][0-9]+)?")
# A whole cell whose mark can only be a decimal one.
_DECIMAL_CELL = r'(?m)(?:^|[;\t|])[ "]*-?(?:0{0}\d+|\d+{0}(?:\d\d?|\d{{4,}}))[ "]*(?:$|[;\t|])'
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_MOST_COLUMNS_SHOWN = 20
_END_MARK = "\0"  # which no text holds
_TOTALS = ("total", "totals", "grand total", "sum")


@dataclass(frozen=True, slots=True)
class CsvRow:
    """One row of a CSV file, with its cells by column and its place for error messages."""

    source: str
    line: int
    cells: dict[str, str]
    decimal_marks: str = "."  # those that cannot separate thousands in this file

    def text(self, column: str) -> str:
        """The cell's text, which is empty if the row lacks the column."""
        return self.cells.get(column, "")

    def error(self, column: str, problem: str) -> InputError:
        """Make an error that names the file, the line and the column."""
        return InputError(f"{self.source}, line {self.line}, column {column}: {problem}")

    def number(self, column: str, *, default: float | None = None, signed: bool = False) -> float:
        """Read the cell as a finite number: 0 or more, unless `signed`.

        An empty cell needs a `default`.
        """
        text = self.text(column).replace("\N{MINUS SIGN}", "-")
        wanted = "a number" if signed else "a number of 0 or more"
        if not text and default is not None:
            return default
        if not text:
            raise self.error(column, f"the cell is empty; write {wanted}")
        plain = text
        if doubtful := _MAYBE_THOUSANDS.fullmatch(text):
            if doubtful[1] not in self.decimal_marks:
                readings = f"{text.replace(doubtful[1], '')} or {text.replace(',', '.')}0"
                raise self.error(column, f"{text!r} is ambiguous; write {readings}")
        elif grouped := _GROUPED.fullmatch(text):
            plain = text.replace(grouped[1], "")
        plain = plain.replace(",", ".")
        if not _PLAIN_NUMBER.fullmatch(plain) or (float(plain) < 0 and not signed):
            raise self.error(column, f"{quoted(text)} is not {wanted}, such as 12.5")
        if abs(float(plain)) > _LARGEST:
            raise self.error(column, f"{quoted(text)} is above {_LARGEST:g}; check its unit")
        return float(plain)

    def whole_number(self, column: str, *, default: int | None = None) -> int:
        """Read the cell as a whole number of 0 or more."""
        value = self.number(column, default=default)
        if value != int(value):
            problem = "is not a whole number; write it in plain digits"
            raise self.error(column, f"{quoted(self.text(column))} {problem}")
        return int(value)


@dataclass(frozen=True)
class CsvTable:
    """The rows of a CSV file, which can be read once, and the index of the layout that it has."""

    layout: int
    rows: Iterator[CsvRow]


class CsvHeader(NamedTuple):
    """The row that names a file's columns, and the index of the layout that it has."""

    layout: int
    line: int
    delimiter: str
    columns: list[str]


def parse_table(text: str, source: str, layouts: Sequence[Collection[str]]) -> CsvTable:
    """Read the rows below the header that has all columns of one layout."""
    layout, line, delimiter, columns = find_header(text, source, layouts)
    records = dropwhile(lambda record: record[0] <= line, _records(text, source, delimiter))
    return CsvTable(layout, _rows(records, columns, source, line, _decimal_marks(text, delimiter)))


def find_header(text: str, source: str, layouts: Sequence[Collection[str]]) -> CsvHeader:
    """Find the header that has all columns of one layout, under any title rows and delimiter."""
    rows = []
    for delimiter in _DELIMITERS:
        for line, cells in islice(_records(text, source, delimiter), HEADER_WITHIN_ROWS):
            header = [_column_name(cell) for cell in cells]
            for index, columns in enumerate(layouts):
                if set(columns).issubset(header):
                    return CsvHeader(index, line, delimiter, header)
            rows.append((line, cells))
    raise InputError(f"{source}{_why_no_header(rows, layouts)}")


def lines_of(text: str) -> Iterator[str]:
    """Yield the lines of a text with their ends, without a copy of it all."""
    return (line[0] for line in _LINE.finditer(text))


def split_rows(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    """Split lines into cells and no more, for a quick count. Raises `csv.Error`."""
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _why_no_header(rows: list[tuple[int, list[str]]], layouts: Sequence[Collection[str]]) -> str:
    """Compare the row that is most like a header with the layout that it comes nearest to."""

    def likeness(row: tuple[int, list[str]]) -> tuple[int, int]:
        names = set(map(_column_name, row[1]))
        known = max(len(names.intersection(columns)) for columns in layouts)
        return known, sum(name[:1].isalpha() for name in names)

    if not rows:
        return f": the file is empty; it needs the columns {','.join(layouts[0])}"
    line, cells = max(rows, key=likeness)
    names = set(map(_column_name, cells))
    near = [columns for columns in layouts if 2 * len(names.intersection(columns)) >= len(columns)]
    wanted = min(near, key=lambda columns: len(set(columns) - names), default=layouts[0])
    missing = ", ".join(column for column in wanted if column not in names)
    found = ", ".join(quoted(cell, 40) for cell in cells[:_MOST_COLUMNS_SHOWN] if cell)
    more = ", ..." if len(cells) > _MOST_COLUMNS_SHOWN else ""
    lacks = "" if names.isdisjoint(wanted) else f", so the header lacks {missing}"
    return (
        f", line {line}: found the columns {found}{more}{lacks}; "
        f"they must include {','.join(wanted)}"
    )


def _decimal_marks(text: str, delimiter: str) -> str:
    """The marks that are surely decimal ones in this file.

    Semicolons come from locales where 1.200 can be twelve hundred, unless a cell shows not.
    """
    if delimiter == ",":
        return "."
    shown = "".join(mark for mark in ".," if re.search(_DECIMAL_CELL.format(f"[{mark}]"), text))
    return shown or ("" if delimiter == ";" else ".")


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.lower())


def _records(text: str, source: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    # Only a quote that is never closed joins the mark to other text.
    lines = chain(lines_of(text), ["\n", _END_MARK])
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for record in reader:
            if record and record[-1].endswith(_END_MARK):
                if record == [_END_MARK]:
                    return
                opened = text.count("\n") + 2 - record[-1].count("\n")
                raise InputError(f"{source}, line {opened}: a quote is never closed; close it")
            cells = [cell.strip() for cell in record]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as exc:
        raise InputError(f"{source}, line {reader.line_num}: {exc}; check its quotes") from exc


def _rows(
    records: Iterator[tuple[int, list[str]]],
    header: list[str],
    source: str,
    header_line: int,
    decimal_marks: str,
) -> Iterator[CsvRow]:
    if repeated := next((name for name, n in Counter(header).items() if name and n > 1), None):
        raise InputError(f"{source}, line {header_line}: two columns named {repeated}; keep one")
    for line, cells in records:
        if any(cells[len(header) :]):
            raise InputError(
                f"{source}, line {line}: {len(cells)} cells under {len(header)} columns; "
                "quote any cell that holds the delimiter"
            )
        if len(cells) < len(header) and "\n" in cells[-1]:
            opened = line - cells[-1].count("\n")
            raise InputError(f"{source}, line {opened}: a quote is never closed; close it")
        if cells[0].lower().rstrip(":") in _TOTALS:
            raise InputError(f"{source}, line {line}: this looks like a row of totals; remove it")
        yield CsvRow(source, line, dict(zip(header, cells, strict=False)), decimal_marks)
