"""A report as one HTML page for whoever pays the bill. It needs no network and runs no script."""

import math
from collections import Counter
from collections.abc import Sequence
from importlib import resources
from importlib.metadata import version
from typing import NamedTuple

import jinja2

from joulie.api.energy import NO_TEAM, OTHERS
from joulie.api.text import counted, printable
from joulie.plugin.energy import wording
from joulie.plugin.energy.columns import figure_columns
from joulie.plugin.energy.report import DayReport, EnergyReport
from joulie.plugin.energy.sums import IDLE, EnergyAmount

_LARGEST_ROWS = 20
_DATES_ON_THE_AXIS = 7
_PLAIN_NAMES = {IDLE: "Idle capacity", OTHERS: "Small ones, kept as one", NO_TEAM: "No team"}


class _Bar(NamedTuple):
    """One day in the chart. Its place and its heights are percentages of the plot."""

    day: DayReport
    x: float
    total: float
    idle: float
    is_partial: bool
    label: str


class _Chart(NamedTuple):
    """The bars, the width of each day, and the heights of the grid's lines with their labels."""

    bars: list[_Bar]
    step: float
    grid: list[tuple[float, str]]


def energy_html(report: EnergyReport) -> str:
    """Render the page, in ASCII so that no locale or redirection can spoil it."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["printable"] = printable
    template = resources.files(__package__).joinpath("web_page.html.j2").read_text("utf-8")
    rows, days = report.rows, [day.sums.total for day in report.days if day.sums]
    page = environment.from_string(template).render(
        report=report,
        sums=report.sums,
        total=report.sums.total,
        period=_period(report),
        chart=_chart(report),
        largest=rows[:_LARGEST_ROWS],
        rest=rows[_LARGEST_ROWS:],
        rest_together=_together(rows[_LARGEST_ROWS:]),
        longest_bar=max((row.kwh for row in (*rows[:1], *report.idle_row)), default=0),
        columns=figure_columns(report, rows),
        day_columns=figure_columns(report, days),
        plain_names=_PLAIN_NAMES,
        wording=wording,
        counted=counted,
        version=version("joulie-py"),
    )
    return page.encode("ascii", "xmlcharrefreplace").decode() + "\n"


def _period(report: EnergyReport) -> str:
    first, last = report.first, report.last
    if report.query.one_month:
        return f"{first:%B %Y}" + " so far" * (last == report.today)
    unlike = "%B %Y" if first.year != last.year else "%B" * (first.month != last.month)
    start = f"{first.day} {first.strftime(unlike)}".rstrip()
    return f"{start} to " * (first != last) + f"{last.day} {last:%B %Y}"


def _together(rows: Sequence[EnergyAmount]) -> EnergyAmount:
    cost: Counter[str] = Counter()
    carbon_kg: Counter[str] = Counter()
    for row in rows:
        cost.update(row.cost)
        carbon_kg.update(row.carbon_kg)
    return EnergyAmount(f"{len(rows):,} more", sum(r.kwh for r in rows), {**cost}, {**carbon_kg})


def _chart(report: EnergyReport) -> _Chart:
    days = report.days
    highest = max(day.sums.total.kwh for day in days if day.sums)
    highest = highest if 0 < highest < math.inf else 1.0
    power = 10 ** math.floor(math.log10(highest / 5))
    interval = next(power * n for n in (1, 2, 5, 10) if 5 * power * n >= highest * 0.999)
    lines = math.ceil(highest / interval)
    top, decimals = lines * interval, max(0, -math.floor(math.log10(interval)))
    step, every = 100 / len(days), math.ceil(len(days) / _DATES_ON_THE_AXIS)
    bars = []
    for index, day in enumerate(days):
        total, idle = (day.sums.total.kwh, day.sums.idle.kwh) if day.sums else (0, 0)
        label = f"{day.day:%b %Y}" if every > 31 else f"{day.day.day} {day.day:%b}"
        is_labelled = index % every == every // 2 and (every == 1 or index < 0.95 * len(days))
        is_partial = day.is_short or day.day == report.today
        heights = 100 * total / top, 100 * idle / top
        bars.append(_Bar(day, index * step, *heights, is_partial, label * is_labelled))
    grid = [(100 * n / lines, f"{n * interval:,.{decimals}f}") for n in range(lines + 1)]
    return _Chart(bars, step, grid)
