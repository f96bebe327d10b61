"""The report's charts, as inline SVG. No user's text goes into them."""

import io
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from joulie.api.energy import JOULES_PER_KWH
from joulie.api.units import DAY, HOUR
from joulie.sim.replay.comparison import Comparison, class_limits
from joulie.sim.replay.measures import CLASSES, PERCENTILES, ClassMeasures, RunSummary
from joulie.sim.replay.policies import (
    ADAPTIVE,
    ADAPTIVE_AWAKE,
    ADAPTIVE_DEFAULTS,
    ADAPTIVE_PRESET,
    BASELINE,
    BUDGETS_ONLY,
    EQUAL_SPLIT,
)
from joulie.sim.replay.wording import headline, tightest_budgets

# Paul Tol's muted colours, which colour-blind readers can tell apart. A policy keeps its own.
_COLOURS = {
    BASELINE: "#59636e",
    "static_partition": "#999933",
    "queue_aware_v1": "#ddcc77",
    "rule_swap_v1": "#bbbbbb",
    "binpack": "#88ccee",
    "binpack-sleep": "#332288",
    "prefer-sleep": "#ee7733",
    ADAPTIVE_DEFAULTS: "#000000",
    "wao": "#aa4499",
    "clock80": "#cc6677",
    EQUAL_SPLIT: "#882255",
    BUDGETS_ONLY: "#0077bb",
    ADAPTIVE_PRESET: "#33bbee",
    ADAPTIVE_AWAKE: "#44aa99",
    ADAPTIVE: "#117733",
}
_WIDTH_INCHES = 9.0
_MOST_POINTS = 240
_MOST_EVENTS, _EVENT_COLUMNS = 4, 3
_STYLE: dict[Any, object] = {
    "svg.fonttype": "none",
    "font.size": 10,
    "text.color": "#1f2328",
    "axes.edgecolor": "#afb8c1",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.formatter.useoffset": False,
    "grid.color": "#eaeef2",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
}


@dataclass(frozen=True)
class Charts:
    """The report's charts as SVG text. Each is empty where there is nothing to draw."""

    tradeoff: str
    savings: str
    power: str
    slowdown: str
    waits: str
    budgets: str
    events: list[str]  # one for each DemandResponse


def colour(policy: str) -> str:
    """A policy's colour, which is the baseline's grey if it has none of its own."""
    return _COLOURS.get(policy, _COLOURS[BASELINE])


def draw_charts(comparison: Comparison) -> Charts:
    """Draw every chart of the report. The same comparison gives the same text."""

    def svg(
        draw: Callable[[Figure, Comparison], None], height_inches: float, salt: str = ""
    ) -> str:
        with mpl.rc_context():
            mpl.rcdefaults()
            mpl.rcParams.update({**_STYLE, "svg.hashsalt": salt or draw.__name__})
            figure = Figure((_WIDTH_INCHES, height_inches), layout="constrained")
            draw(figure, comparison)
            return _inline(figure) if figure.axes else ""

    events_inches = 0.6 + 1.9 * math.ceil(len(comparison.outcomes) / _EVENT_COLUMNS)
    return Charts(
        tradeoff=svg(_tradeoff, 4.2),
        savings=svg(_savings, 0.7 + 0.3 * (len(comparison.outcomes) - 1)),
        power=svg(_power, 4.8 if len(comparison.outcomes) > 1 else 3.0),
        slowdown=svg(_slowdown, 2.9),
        budgets=svg(_budgets, 0.9 + 1.7 * len(tightest_budgets(comparison))),
        waits=svg(_waits, 2.9),
        events=[
            svg(partial(_event, number), events_inches, f"event {number}")
            for number in range(len(comparison.experiment.demand_responses))
        ],
    )


def _inline(figure: Figure) -> str:
    text = io.StringIO()
    metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    figure.savefig(text, format="svg", metadata=metadata)
    svg = "<svg" + text.getvalue().partition("<svg")[2]
    # Every figure numbers its groups from 1, and a page's ids must differ.
    return re.sub(r'<g id="[^"]*"', "<g", svg)


def _tradeoff(figure: Figure, comparison: Comparison) -> None:
    """Energy against what it costs a class: the worst of its p95 slowdowns and its growths."""
    names = [name for name in CLASSES if comparison.baseline.groups(name)]
    if not (names and any(outcome.saving for outcome in comparison.outcomes)):
        return
    panels = figure.subplots(1, len(names), sharey=True, squeeze=False)[0]
    for name, axes in zip(names, panels, strict=True):
        for outcome in comparison.outcomes:
            if saving := outcome.saving:
                groups, ink = [own for _, own in outcome.groups(name)], colour(outcome.policy)
                costs = (max(g.slowdown_p95, (g.run_time_ratio or 1.0) - 1) for g in groups)
                face = "none" if outcome.broken else ink
                point = 100 * max(costs, default=0.0), 100 * saving.mean
                axes.plot(*point, "o", c=ink, mfc=face, ms=9, mew=2, label=outcome.policy)
                if outcome.policy in (ADAPTIVE, ADAPTIVE_AWAKE):
                    axes.annotate(outcome.policy, point, (-5, 9), textcoords="offset points")
        limit = 100 * class_limits(name, comparison.experiment.settings).slowdown
        right = max(2 * limit, 1.0, 1.03 * axes.get_xlim()[1])
        axes.axvspan(limit, right, color="#cf222e", alpha=0.06, linewidth=0)
        corner: dict[str, Any] = {"textcoords": "offset points", "color": colour(BASELINE)}
        foot = axes.get_xaxis_transform()
        axes.annotate("over the limit", (right, 0), (-4, 4), foot, ha="right", **corner)
        axes.set(title=f"{name.capitalize()} work", xlim=(-0.04 * right, right))
        axes.set_xlabel("p95 slowdown, or growth of run time or latency, %")
    low, high = panels[0].get_ylim()
    panels[0].set(
        ylabel=f"{headline(comparison)}, %", ylim=(min(0, low) - 0.07 * (high - low), high)
    )
    _legend(figure, panels[0])


def _savings(figure: Figure, comparison: Comparison) -> None:
    rows = [
        (outcome.policy, saving) for outcome in comparison.outcomes if (saving := outcome.saving)
    ]
    if not rows:
        return
    axes = figure.subplots()
    axes.use_sticky_edges = False
    for policy, saving in rows:
        margin = None if saving.margin is None else 100 * saving.margin
        axes.barh(policy, 100 * saving.mean, 0.6, color=colour(policy), alpha=0.35)
        axes.errorbar(100 * saving.mean, policy, xerr=margin, color="#1f2328", capsize=5, lw=1)
        seeds = 100 * np.array(saving.samples)
        axes.plot(seeds, [policy] * len(seeds), "o", color=colour(policy), markersize=4)
    axes.axvline(0, color=colour(BASELINE), linewidth=1)
    axes.invert_yaxis()
    axes.grid(axis="y", visible=False)
    axes.set_xlabel(f"{headline(comparison)}, %")


def _power(figure: Figure, comparison: Comparison) -> None:
    runs = [outcome.runs[0] for outcome in comparison.outcomes]
    horizon_s = max(run.horizon_s for run in runs)
    if not all(run.horizon_s for run in runs):  # no job ever ended
        return
    unit, unit_s = ("Days", DAY) if horizon_s >= 2 * DAY else ("Hours", HOUR)
    edges_s = np.linspace(0, horizon_s, min(_MOST_POINTS, max(len(r.time_s) for r in runs)) + 1)
    baseline_j = _energy_j(runs[0], edges_s)
    panels = figure.subplots(min(2, len(runs)), sharex=True, squeeze=False)[:, 0]
    for run, outcome in zip(runs, comparison.outcomes, strict=True):
        own_edges_s = np.append(edges_s[edges_s < run.horizon_s], run.horizon_s)
        power_w = np.diff(_energy_j(run, own_edges_s)) / np.diff(own_edges_s)
        middles = (own_edges_s[1:] + own_edges_s[:-1]) / 2 / unit_s
        panels[0].plot(middles, power_w / 1000, color=colour(run.policy), label=run.policy, lw=1.1)
        if outcome.facility_saving:
            saved_kwh = (baseline_j - _energy_j(run, edges_s)) / JOULES_PER_KWH
            panels[1].plot(edges_s / unit_s, saved_kwh, color=colour(run.policy))
    panels[0].set(title="Facility power, kW", ylim=(0, None), xlim=(0, horizon_s / unit_s))
    if window := runs[0].window:
        shaded = window.start_s / unit_s, window.end_s / unit_s
        panels[0].axvspan(*shaded, color=colour(BASELINE), alpha=0.07, linewidth=0)
    if len(panels) > 1:
        panels[1].axhline(0, color=colour(BASELINE), linewidth=1)
        panels[1].set_title("Energy saved so far, kWh")
    panels[-1].set_xlabel(unit)
    _legend(figure, panels[0])


def _budgets(figure: Figure, comparison: Comparison) -> None:
    if not (rows := tightest_budgets(comparison)):
        return
    panels = figure.subplots(len(rows), sharex=True, squeeze=False)[:, 0]
    for row, axes in zip(rows, panels, strict=True):
        for run in (outcome.runs[0] for outcome in comparison.outcomes):
            result = run.budgets[row]
            days = np.linspace(0, run.horizon_s / DAY, len(result.power_w), endpoint=False)
            axes.plot(days, result.power_w / 1000, color=colour(run.policy), label=run.policy, lw=1)
            if run.policy == BASELINE:
                axes.step(days, result.limit_w / 1000, "--", where="post", color="#cf222e")
        axes.set(title=f"Budget {row + 1}, kW", ylim=(0, None), xlim=(0, None))
    panels[-1].set_xlabel("Days")
    _legend(figure, panels[0])


def _event(number: int, figure: Figure, comparison: Comparison) -> None:
    """A panel for each policy, since each has a baseline and a target of its own."""
    if number >= _MOST_EVENTS:
        return
    outcomes, first = comparison.outcomes, None
    columns = min(len(outcomes), _EVENT_COLUMNS)
    for place, outcome in enumerate(outcomes, start=1):
        axes = figure.add_subplot(math.ceil(len(outcomes) / columns), columns, place, sharey=first)
        event, first = outcome.runs[0].events[number], first or axes
        _, start, due, end, _ = np.array(event.times) / HOUR
        hours = (event.power.time_s + 30) / HOUR
        axes.axvspan(start, end, color=colour(BASELINE), alpha=0.07, linewidth=0)
        axes.plot(hours, event.power.watts / 1000, color=colour(outcome.policy), lw=1.1)
        axes.axhline(event.baseline_w / 1000, color=colour(BASELINE), lw=1, linestyle=":")
        axes.plot([due, end], [event.target_w / 1000] * 2, "--", color="#cf222e", lw=1)
        axes.set(title=outcome.policy, xlim=(hours[0], hours[-1]))
    figure.supxlabel("Hours", fontsize=10)


def _energy_j(run: RunSummary, until_s: NDArray[np.float64]) -> NDArray[np.float64]:
    """The facility's energy from time 0 to each time. It stops growing at the run's horizon."""
    times_s = np.concatenate([[0.0], run.time_s])
    energy_j = np.concatenate([[0.0], np.cumsum(run.facility_power_w * np.diff(times_s))])
    return np.asarray(np.interp(until_s, times_s, energy_j))


def _slowdown(figure: Figure, comparison: Comparison) -> None:
    _by_percentile(figure, comparison, "slowdown, %", lambda own: 100 * own.slowdown.percentiles)
    for axes in figure.axes:
        axes.set_xlim(0, 100)


def _waits(figure: Figure, comparison: Comparison) -> None:
    _by_percentile(figure, comparison, "wait, minutes", lambda own: own.wait_s.percentiles / 60)
    for axes in figure.axes:
        axes.set_yscale("symlog", linthresh=1, linscale=0.5)
        axes.yaxis.set_major_formatter("{x:,g}")
        axes.set(xlim=(80, 100), xticks=range(80, 101, 5), ylim=(-0.1, None))


def _by_percentile(
    figure: Figure,
    comparison: Comparison,
    quantity: str,
    percentiles: Callable[[ClassMeasures], NDArray[np.float64]],
) -> None:
    if not (titles := list(_titled(comparison.baseline.runs[0]))):
        return
    panels = figure.subplots(1, len(titles), sharey=True, squeeze=False)[0]
    for title, axes in zip(titles, panels, strict=True):
        for outcome in comparison.outcomes:
            if seeds := [percentiles(own) for r in outcome.runs if (own := _titled(r).get(title))]:
                mean = np.mean(seeds, axis=0)
                axes.plot(PERCENTILES, mean, color=colour(outcome.policy), label=outcome.policy)
        axes.axvline(95, color="#afb8c1", linewidth=1, linestyle=":")
        axes.set(title=title, xlabel="Percentile")
    panels[0].set_ylabel(quantity.capitalize())
    # Where nothing is slowed or waits, rounding errors must not fill the chart.
    top = max(1.0, panels[0].get_ylim()[1])
    panels[0].set_ylim(-0.03 * top, top)
    _legend(figure, panels[0])


def _titled(run: RunSummary) -> dict[str, ClassMeasures]:
    kinds = (("jobs", run.classes), ("services", run.services))
    return {f"{name.capitalize()} {kind}": own for kind, of in kinds for name, own in of.items()}


def _legend(figure: Figure, axes: Axes) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
