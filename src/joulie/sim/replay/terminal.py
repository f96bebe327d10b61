"""The comparison and its progress on a terminal. Nothing printed is read as markup."""

import io
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn
from rich.table import Table

from joulie.api.text import counted, printable
from joulie.config.notes import Note
from joulie.sim.replay import grid_wording, wording
from joulie.sim.replay.comparison import Comparison
from joulie.sim.replay.experiment import Experiment
from joulie.sim.replay.opening import year_lines

_MOST_NOTES = 30


def print_plan(experiment: Experiment) -> None:
    """Say what is about to be replayed, with the notes on its inputs."""
    console = _console()
    seeds = counted(len(experiment.scenario.seeds), "seed")
    plan = f"{experiment.scenario.title}: {wording.fleet_size(experiment)}, {seeds}"
    plan += f", {experiment.settings.physics} physics"
    console.print(printable(f"Replaying {plan}"), style="bold", soft_wrap=True)
    _print_notes(console, experiment.scenario.notes)


@contextmanager
def progress_bar() -> Iterator[Callable[[float], None]]:
    """Show a bar on standard error, if that is a terminal. Yields the function that moves it."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), TimeElapsedColumn())
    with Progress(
        *columns,
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task("Simulating", total=1.0)
        yield lambda share: bar.update(task, completed=share)


def print_comparison(comparison: Comparison) -> None:
    """Print the notes on the runs, and every table that has rows."""
    console = _console()
    _print_notes(console, [note for note in comparison.notes if note not in comparison.warnings])
    console.print(f"Simulated {wording.workload_size(comparison)}.\n")
    sheets = [wording.verdict_sheet(comparison), *wording.class_sheets(comparison)]
    sheets += [wording.availability_sheet(comparison), wording.budget_sheet(comparison)]
    sheets += [wording.lever_sheet(comparison), wording.signal_sheet(comparison)]
    sheets += [wording.accounts_sheet(comparison), wording.energy_sheet(comparison)]
    sheets += [grid_wording.deferral_sheet(comparison), grid_wording.put_off_sheet(comparison)]
    sheets += [sheet for pair in grid_wording.event_sheets(comparison) for sheet in pair]
    for sheet in sheets:
        if sheet.rows:
            print_sheet(sheet)
    # The headline again, since the end of a long output is what stays on the screen.
    outcomes, chosen = comparison.outcomes, comparison.experiment.policy_to_install
    if (own := next((each for each in outcomes if each.policy == chosen), outcomes[-1])).saving:
        saving = wording.saving_text(own.saving).replace("±", _plus_minus(console))
        line = f"{wording.headline(comparison)} of {own.policy}: {saving}"
        console.print(f"{line} (limits: {wording.limits_text(own)})", style="bold", soft_wrap=True)
    for line in year_lines(comparison):
        _print_wrapped(console, line)
    _print_notes(console, comparison.warnings)


def print_values(experiment: Experiment, path: Path, *, published: bool) -> None:
    """Name the settings of the policy to install, and say where its Helm values are."""
    console, policy = _console(), experiment.policy_to_install
    if policy and (installation := experiment.installation(policy)):
        settings = f"{policy} ran with {wording.settings_text(installation)}."
        _print_wrapped(console, f"{settings} All else is as the Helm chart sets it.")
    if not published:
        _print_wrapped(console, f"No Helm values were written: {path} is not a replay's own file.")
    elif policy:
        console.print(printable(f"Helm values for {policy}: {path}"), soft_wrap=True)


def print_sheet(sheet: wording.Sheet) -> None:
    """Print one table with its title and caption."""
    console = _console()
    plus_minus = _plus_minus(console)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, column in enumerate(sheet.columns):
        is_label = index < sheet.labels
        table.add_column(column, justify="left" if is_label else "right", overflow="fold")
    for row in sheet.rows:
        table.add_row(*(cell.replace("±", plus_minus) for cell in row))
    console.print(sheet.title, style="bold")
    console.print(table)
    if sheet.caption:
        console.print(sheet.caption.replace("±", plus_minus), style="dim")
    console.print()


def _console() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):  # names may hold what the locale cannot show
        sys.stdout.reconfigure(errors="backslashreplace")
    return Console(markup=False, emoji=False, highlight=False)


def _plus_minus(console: Console) -> str:
    return "±" if console.encoding.startswith("utf") else "+/-"


def _print_notes(console: Console, notes: Sequence[Note]) -> None:
    lines = [str(note) for note in notes[:_MOST_NOTES]]
    if len(notes) > _MOST_NOTES:
        lines.append(f"{counted(len(notes) - _MOST_NOTES, 'more note')} in the report")
    for line in lines:
        _print_wrapped(console, f"- {line}", indent="  ")


def _print_wrapped(console: Console, text: str, indent: str = "") -> None:
    """Wrap a paragraph to the terminal's width. In a log it stays on one line."""
    text = printable(text)
    if console.is_terminal:
        text = textwrap.fill(text, max(22, console.width), subsequent_indent=indent)
    console.print(text, soft_wrap=True)
