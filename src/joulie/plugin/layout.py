"""Lines of styled text, fitted to a width. Rich's own tables are too slow for 5,000 rows.

All text passes through `span`, which disarms control characters. Markup is never parsed.
"""

import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

from rich.cells import cell_len
from rich.color import ColorSystem
from rich.segment import Segment
from rich.style import Style

from joulie.api.text import printable

Row = TypeVar("Row")
Line: TypeAlias = list[Segment]

UNBOUNDED = 10_000
_LABEL_WIDTH = 21


@dataclass(frozen=True)
class Page:
    """A head and a body of lines. In the live view the head stays put, and the body scrolls."""

    head: list[Line]
    body: list[Line]


@dataclass(frozen=True)
class Column(Generic[Row]):
    """One column of a table: its title, and how to draw a row's cell."""

    title: str
    cell: Callable[[Row], Line]
    right: bool = False
    least: int = 0  # the width that it may be cut to; 0 for never


def span(text: str, style: str = "") -> Line:
    """Make a line of one style, with its control characters escaped."""
    return [Segment(printable(text), Style.parse(style) if style else None)]


def joined(parts: Iterable[Line]) -> Line:
    """Join the parts that are not empty, with a dot between them."""
    return [segment for part in parts if part for segment in span(" · ", "dim") + part][1:]


def width_of(line: Line) -> int:
    """The number of terminal cells that a line takes."""
    return cell_len("".join([segment.text for segment in line]))


def table(
    columns: Sequence[Column[Row]], rows: Sequence[Row], width: int, drop: Sequence[str] = ()
) -> list[Line]:
    """Lay out the titles and a line for each row. To fit, drop columns, close gaps, then cut."""
    cells = {c.title: [span(c.title, "bold"), *map(c.cell, rows)] for c in columns}
    lengths = {title: list(map(width_of, column)) for title, column in cells.items()}
    widths = {title: max(column) for title, column in lengths.items()}

    def excess(gap: int) -> int:
        return sum(widths.values()) + gap * (len(widths) - 1) - width

    for title in drop:
        if excess(2) > 0:
            widths.pop(title, None)
    gap = 1 if excess(2) > 0 else 2
    shown = [column for column in columns if column.title in widths]
    for column in reversed(shown):
        if column.least and (over := excess(gap)) > 0:
            now = widths[column.title]
            widths[column.title] = min(now, max(column.least, now - over))

    lines: list[Line] = [[] for _ in range(len(rows) + 1)]
    for column in shown:
        room, last = widths[column.title], column is shown[-1]
        for line, cell, length in zip(
            lines, cells[column.title], lengths[column.title], strict=True
        ):
            spare = max(0, room - length)
            if column.right:
                line.append(Segment(" " * spare))
            line.extend(cell if length <= room else _cut(cell, room))
            if not last:
                line.append(Segment(" " * (gap if column.right else gap + spare)))
    return lines


def _cut(cell: Line, room: int) -> Line:
    """Shorten a cell. A lone name loses its middle, since names tend to differ at their ends."""
    if len(cell) > 1 or not cell[0].text.isascii():
        return [*Segment.adjust_line_length(cell, room - 1), Segment("…")]
    text, tail = cell[0].text, room // 2
    return [Segment(f"{text[: room - tail - 1]}…{text[-tail:]}", cell[0].style)]


def paragraph(text: str, width: int, style: str = "") -> list[Line]:
    """Wrap text to the width."""
    lines = textwrap.wrap(printable(text), max(20, width), break_on_hyphens=False)
    return [span(line, style) for line in lines]


def labelled(label: str, lines: Sequence[Line], indent: int = _LABEL_WIDTH) -> list[Line]:
    """Indent lines, and put a label before the first."""
    first = span(f"{label} ".ljust(indent), "dim")
    return [(span(" " * indent) if index else first) + line for index, line in enumerate(lines)]


def fact(label: str, text: str, width: int, style: str = "") -> list[Line]:
    """Lay out a label with its text wrapped beside it."""
    indent = max(_LABEL_WIDTH, len(label) + 3)
    return labelled(f"  {label}", paragraph(text, width - indent, style), indent)


def wrap_parts(parts: Iterable[Line], width: int) -> list[Line]:
    """Join parts into lines, as many on each as fit."""
    lines: list[Line] = []
    for part in filter(None, parts):
        if lines and width_of(longer := joined([lines[-1], part])) <= width:
            lines[-1] = longer
        else:
            lines.append(part)
    return lines


def to_text(lines: Iterable[Line], colour: bool) -> str:
    """Render lines for printing, with or without colour codes."""
    return "".join(
        "".join(
            [
                style.render(text, color_system=ColorSystem.STANDARD) if colour and style else text
                for text, style, _ in line
            ]
        ).rstrip(" ")
        + "\n"
        for line in lines
    )
