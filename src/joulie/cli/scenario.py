"""Defines `joulie scenario`, which validates scenarios and runs them in a sandbox."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeAlias

import typer

from joulie.api.errors import InputError
from joulie.api.text import printable
from joulie.cli.options import ProfilesDir, print_notes

if TYPE_CHECKING:
    from joulie.sim.scenario.plan import ScenarioPlan

app = typer.Typer()
scenario = typer.Typer(no_args_is_help=True, help="Run a scenario on a real control plane.")
app.add_typer(scenario, name="scenario")

File: TypeAlias = Annotated[Path, typer.Argument(metavar="FILE", help="A scenario file.")]


@scenario.command()
def validate(file: File, profiles_dir: ProfilesDir = None) -> None:
    """Check a scenario without starting anything."""
    plan = _read(file, profiles_dir)
    sizes = {
        "nodes": len(plan.scenario.machines),
        "jobs": len(plan.jobs),
        "variants": len(plan.variants),
        "assertions": len(plan.checks),
        "comparisons": len(plan.comparisons),
    }
    listed = ", ".join(f"{what} {count:,}" for what, count in sizes.items())
    typer.echo(f"{plan.scenario.name} is valid: {listed}; at most {plan.deadline_s:g} s a variant")


@scenario.command()
def run(
    file: File,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Takes the results.", show_default="out/scenario/NAME"),
    ] = None,
    profiles_dir: ProfilesDir = None,
) -> None:
    """Run each variant in a sandbox and judge it. Exit 0: passed, 1: failed, 2: not run."""
    plan = _read(file, profiles_dir)
    try:
        from joulie.sim.sandbox.interrupts import interrupt_on_termination
        from joulie.sim.scenario.runner import SUMMARY, run_scenario
        from joulie.sim.scenario.summary import describe
    except ModuleNotFoundError as exc:
        remedy = "in the checkout, run: pip install '.[sandbox]'"
        raise InputError(f"a scenario needs {exc.name}; {remedy}") from exc

    interrupt_on_termination()
    out = out or Path("out/scenario") / plan.scenario.name
    summary = run_scenario(plan, out, lambda step: typer.echo(step, err=True))
    if summary.error:
        raise InputError(summary.error)
    for checked in (*summary.assertions, *summary.comparisons):
        typer.echo(f"{checked.result.upper()}  {printable(describe(checked))}")
    typer.echo(printable(f"{summary.name}: {summary.status}; see {out / SUMMARY}"))
    raise typer.Exit(summary.exit_code)


def _read(file: Path, profiles_dir: Path | None) -> "ScenarioPlan":
    from joulie.sim.scenario.plan import read_plan

    plan = read_plan(file, profiles_dir)
    print_notes(plan.notes)
    return plan
