"""Defines `joulie calibrate`, which fits the GPU cap curve to a user's measurements."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from joulie.api.errors import InputError
from joulie.api.text import printable
from joulie.cli.options import Output, OutputOption

if TYPE_CHECKING:
    from joulie.sim.world.calibration import SweepFits

app = typer.Typer()


@app.command()
def calibrate(
    file: Annotated[
        Path,
        typer.Argument(
            help="The sweep.csv of `joulie selftest`, or any CSV file with the columns dataset, "
            "network, batch_size, optimizer, power_limit, time_per_epoch and average_power."
        ),
    ],
    output: OutputOption = Output.TABLE,
    write_profile: Annotated[
        Path | None,
        typer.Option(metavar="DIR/NAME.yaml", help="Write the curve as a local hardware profile."),
    ] = None,
    extends: Annotated[
        str | None,
        typer.Option(metavar="PROFILE", help="The profile of the machine that was measured."),
    ] = None,
) -> None:
    """Fit the GPU cap curve to a measured sweep of power limits."""
    from joulie.sim.world.calibration import calibrate_file, write_calibrated_profile

    if (write_profile is None) != (extends is None):
        raise InputError("--write-profile and --extends go together; give both")
    calibration = calibrate_file(file)
    if write_profile and extends is not None:
        write_calibrated_profile(write_profile, extends, calibration, file)
        typer.echo(printable(f"Wrote {write_profile}"), err=True)
    if output is Output.JSON:
        typer.echo(json.dumps(_document(calibration), indent=2))
    else:
        _print_table(calibration)


def _document(calibration: "SweepFits") -> dict[str, object]:
    """Build the output of `-o json`.

    With `-o json`, the output has `version` (1), `medianRmsePct`, the same with datasets left out
    as `leftOutMedianRmsePct`, and the names of the `skippedWorkloads`. Each of the `workloads` has
    `name`, `limits`, `uncappedDrawW`, `a`, `b`, `rmsePct` and `limitsReachDraw`, which is false
    where no limit cuts 30 % into the draw, so that `a` and `b` say little.
    """
    left_out = calibration.left_out_median_rmse_pct
    return {
        "version": 1,
        "medianRmsePct": round(calibration.median_rmse_pct, 3),
        "leftOutMedianRmsePct": None if left_out is None else round(left_out, 3),
        "workloads": [
            {
                "name": fit.sweep.name,
                "limits": len(fit.sweep.points),
                "uncappedDrawW": round(fit.sweep.draw, 3),
                "a": fit.curve.a,
                "b": fit.curve.b,
                "rmsePct": round(fit.rmse_pct, 3),
                "limitsReachDraw": fit.sweep.shows_curve,
            }
            for fit in calibration.fits
        ],
        "skippedWorkloads": [sweep.name for sweep in calibration.skipped],
    }


def _print_table(calibration: "SweepFits") -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from joulie.sim.world.calibration import LEAST_LIMITS

    figures = (Column(title, justify="right") for title in ("draw W", "a", "b", "RMSE"))
    table = Table(Column("workload", overflow="fold"), *figures, "", box=None, pad_edge=False)
    for fit in calibration.fits:
        table.add_row(
            Text(printable(fit.sweep.name)),
            f"{fit.sweep.draw:.0f}",
            *(f"{value:.2f}" for value in (fit.curve.a, fit.curve.b, fit.rmse_pct)),
            "" if fit.sweep.shows_curve else "*",
        )
    typer.echo("throughput = 1 - a * max(0, 1 - cap / draw) ^ b\n")
    Console().print(table)
    if not all(fit.sweep.shows_curve for fit in calibration.fits):
        typer.echo("* No limit is well below its draw, so a and b say little.")
    for sweep in calibration.skipped:
        typer.echo(f"Skipped {printable(sweep.name)}: fewer than {LEAST_LIMITS} power limits.")
    typer.echo(f"\nMedian RMSE: {calibration.median_rmse_pct:.2f} points of throughput")
    if (left_out := calibration.left_out_median_rmse_pct) is not None:
        typer.echo(f"On a dataset left out of the fit: {left_out:.2f}")
