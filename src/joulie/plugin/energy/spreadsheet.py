"""A report's rows as CSV. There is no row of totals, so that a column's sum is the total."""

import csv
import io

from joulie.api.text import printable, spreadsheet_safe
from joulie.plugin.energy.columns import figure_columns
from joulie.plugin.energy.report import EnergyReport

_DECIMALS = 6


def energy_csv(report: EnergyReport) -> str:
    """Write the rows and idle, each with the first and the last day that have an account."""
    by, columns = report.query.by, figure_columns(report, report.rows)
    days = [str(day.day) for day in report.days if day.sums]
    text = io.StringIO()
    # Tenants choose the names. As a quoted first cell, one stays whole even in a spreadsheet that
    # splits at semicolons, so no part of it can start a formula.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    titles = (printable(column.title) for column in columns)
    writer.writerow([by.capitalize(), "From", "To", *titles])
    for row in (*report.rows, *report.idle_row):
        figures = (column.figure(row) for column in columns)
        cells = (None if figure is None else round(figure, _DECIMALS) for figure in figures)
        writer.writerow([spreadsheet_safe(printable(row.name)), days[0], days[-1], *cells])
    return text.getvalue()
