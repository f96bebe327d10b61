"""The command `joulie guard`."""

from pathlib import Path
from typing import Annotated

import typer

from joulie.cli.serving import run_guard

app = typer.Typer()


@app.command(rich_help_panel="Services (see docs/settings.md)")
def guard(
    config: Annotated[
        Path,
        typer.Option(
            "--config",
            "-config",  # as Go programs also take it
            metavar="FILE",
            help="Thresholds, taint and timing, as YAML. See docs/guard.md.",
        ),
    ] = Path("/etc/kube-dethrottler/config.yaml"),
) -> None:
    """Taint this node (NODE_NAME) while it is overloaded, so that new pods go elsewhere."""
    run_guard(config)
