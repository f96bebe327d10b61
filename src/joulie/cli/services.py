"""The commands that run the long-lived services."""

import os
from pathlib import Path
from typing import Annotated

import typer

from joulie.cli.serving import run, run_guard

app = typer.Typer()
_PANEL = "Services (see docs/reference/settings.md)"
_BY_VARIABLES = "It is configured by environment variables, which docs/reference/settings.md lists."


@app.command(rich_help_panel=_PANEL, epilog=_BY_VARIABLES)
def agent() -> None:
    """Enforce each node's planned caps, and publish its hardware."""
    run("agent")


@app.command(rich_help_panel=_PANEL, epilog=_BY_VARIABLES)
def controller() -> None:
    """Plan the power profile of every managed node."""
    run("controller")


@app.command(rich_help_panel=_PANEL, epilog=_BY_VARIABLES)
def extender() -> None:
    """Filter and score nodes for kube-scheduler."""
    run("extender")


@app.command(rich_help_panel=_PANEL, epilog=_BY_VARIABLES)
def simulator() -> None:
    """Stand in for the hardware and the kubelets of fake nodes."""
    from joulie.sim.simulator.settings import wants_standalone

    if wants_standalone(os.environ):
        _replay_standalone()
    else:
        run("sim.simulator")


def _replay_standalone() -> None:
    from joulie.api.errors import InputError
    from joulie.api.text import printable
    from joulie.config.settings import load
    from joulie.sim.replay.command import StandaloneReplay, run_and_publish
    from joulie.sim.simulator.descriptions import NodeDescriber
    from joulie.sim.simulator.settings import Settings, warn_of_variables_without_effect

    settings = load(Settings, os.environ)
    warn_of_variables_without_effect(os.environ)
    mode, trace, out = settings.standalone, settings.workload.trace, settings.debug.directory
    if not (mode.inventory and trace and out):
        raise InputError(
            "SIM_STANDALONE needs SIM_STANDALONE_INVENTORY, SIM_WORKLOAD_TRACE_PATH and a "
            "SIM_DEBUG_PERSIST_DIR that is not empty; set each"
        )
    standalone = StandaloneReplay(
        inventory=mode.inventory,
        trace=trace,
        policy=mode.policy,
        variables=mode.policy_variables,
        seed=settings.seed,
        climate=settings.weather.climate,
        adjust=NodeDescriber.of(settings).adjust,
    )
    typer.echo(printable(f"Report: {run_and_publish(standalone.experiment(), out)}"))


@app.command(rich_help_panel=_PANEL)
def guard(
    config: Annotated[
        Path,
        typer.Option(
            "--config",
            "-config",  # as Go programs also take it
            metavar="FILE",
            help="Thresholds, taint and timing, as YAML. See docs/guides/guard.md.",
        ),
    ] = Path("/etc/kube-dethrottler/config.yaml"),
) -> None:
    """Taint this node (NODE_NAME) while it is overloaded, so that new pods go elsewhere."""
    run_guard(config)
