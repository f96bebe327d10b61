"""The columns of figures that the terminal, the spreadsheet and the web page have in common."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from joulie.plugin.cells import UNKNOWN
from joulie.plugin.energy.report import EnergyReport
from joulie.plugin.energy.sums import EnergyAmount
from joulie.plugin.energy.wording import decimals_for


class FigureColumn(NamedTuple):
    """A column of figures in one unit. `figures` gives those of a row, in every unit."""

    title: str
    figures: Callable[[EnergyAmount], Mapping[str, float]]
    unit: str
    decimals: int

    def figure(self, row: EnergyAmount) -> float | None:
        """A row's figure, or `None` if it has none in this unit."""
        return self.figures(row).get(self.unit)

    def text(self, row: EnergyAmount) -> str:
        """Write a row's figure. One that is too small to show is not written as zero."""
        figure, least = self.figure(row), 10**-self.decimals
        if figure is None:
            return "-" if self.figures(row) else UNKNOWN
        if 0 < figure < least / 2:
            return f"<{least:.{self.decimals}f}"
        return f"{figure:z,.{self.decimals}f}"


def figure_columns(report: EnergyReport, rows: Sequence[EnergyAmount]) -> list[FigureColumn]:
    """The kWh, and a column for each currency and each kind of carbon factor that is known."""
    total = report.sums.total
    # Enough decimals for the row in the middle, but few more than the largest needs.
    sizes = sorted(row.kwh for row in rows) or [total.kwh]
    decimals = min(decimals_for(sizes[len(sizes) // 2]), decimals_for(sizes[-1]) + 2)

    def cost(currency: str) -> FigureColumn:
        return FigureColumn(f"Cost {currency}".rstrip(), lambda row: row.cost, currency, 2)

    def carbon(kind: str) -> FigureColumn:
        title = "kg CO2" + f" {kind}" * (len(total.carbon_kg) > 1)
        return FigureColumn(title, lambda row: row.carbon_kg, kind, decimals)

    return [
        FigureColumn("kWh", lambda row: {"kWh": row.kwh}, "kWh", decimals),
        *map(cost, sorted(total.cost)),
        *map(carbon, sorted(total.carbon_kg)),
    ]
