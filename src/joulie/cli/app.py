"""Every command of `joulie`, as one application."""

from typing import Annotated

import typer

from joulie.cli import (
    backfill,
    bmc,
    calibrate,
    capture,
    clusterspec,
    doctor,
    release,
    replay,
    sandbox,
    scenario,
    selftest,
    services,
)

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
for commands in (
    capture,
    replay,
    calibrate,
    backfill,
    clusterspec,
    sandbox,
    scenario,
    services,
    doctor,
    selftest,
    bmc,
    release,
):
    app.add_typer(commands.app)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"joulie {version('joulie-py')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Cut a Kubernetes cluster's energy without slowing the work that must stay fast.

    Exit codes: 0 done, 1 failed, 2 bad input.
    """
