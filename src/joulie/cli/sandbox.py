"""Defines `joulie sandbox`, which starts and stops a local cluster."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, TypeAlias

import typer

from joulie.api.errors import InputError, JoulieError
from joulie.api.text import quoted
from joulie.cli.options import ProfilesDir, print_notes

app = typer.Typer()
sandbox = typer.Typer(no_args_is_help=True, help="Run a real control plane on this machine.")
app.add_typer(sandbox, name="sandbox")

Directory: TypeAlias = Annotated[
    Path, typer.Option("--dir", help="Holds the kubeconfig, the logs and the cluster's data.")
]
_DEFAULT_DIRECTORY = Path(".sandbox")


@sandbox.command()
def up(
    directory: Directory = _DEFAULT_DIRECTORY,
    bare: Annotated[bool, typer.Option("--bare", help="Only the control plane and CRDs.")] = False,
    nodes: Annotated[
        Path | None,
        typer.Option(help="The simulated fleet, as for replay.", show_default="that of `mixed`"),
    ] = None,
    spec: Annotated[
        Path | None,
        typer.Option(help="Emulate this cluster spec's machines, with a real agent on each."),
    ] = None,
    profiles_dir: ProfilesDir = None,
    trace: Annotated[Path | None, typer.Option(help="Submit this trace's jobs as pods.")] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="NAME=VALUE", help="A variable for the services; repeatable."
        ),
    ] = None,
) -> None:
    """Start the control plane, simulated nodes and every service; return once they are ready."""
    with _sandbox_extra():
        from joulie.sim.sandbox import deployment, interrupts, stack

    if bare and (nodes or spec or trace or assignments):
        raise InputError("--bare starts no nodes or services; drop the other options")
    if nodes and spec:
        raise InputError("--nodes and --spec each give the fleet; keep one")
    chosen = None
    if not bare:
        variables = dict(map(_assignment, assignments or ()))
        if spec:
            chosen = deployment.deployment_for_spec(spec, trace, profiles_dir, variables)
        else:
            chosen = deployment.deployment_for_inventory(nodes, trace, profiles_dir, variables)
        print_notes(chosen.notes)
    interrupts.interrupt_on_termination()
    directory = directory.absolute()
    endpoints = stack.up(directory, chosen, lambda part: typer.echo(f"Starting {part}", err=True))
    for name, url in endpoints.items():
        typer.echo(f"{name:<17} {url}")
    typer.echo(f"\nexport KUBECONFIG={shlex.quote(str(directory / 'kubeconfig'))}")


@sandbox.command()
def down(directory: Directory = _DEFAULT_DIRECTORY) -> None:
    """Stop every process of a sandbox and discard its cluster. The logs stay."""
    with _sandbox_extra():
        from joulie.sim.sandbox import stack

    stopped = stack.down(directory.absolute())
    typer.echo(f"Stopped {stopped} processes." if stopped else f"No sandbox runs in {directory}.")


@sandbox.command()
def install() -> None:
    """Fetch the control plane's programs, and print the directory that holds them."""
    from joulie.sim.sandbox.binaries import ensure_binaries

    with _sandbox_extra():
        typer.echo(ensure_binaries())


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name.isidentifier():
        raise InputError(f"--set {quoted(text)}: write it like POLICY_TYPE=queue_aware_v1")
    return name, value


@contextmanager
def _sandbox_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as exc:
        raise JoulieError(
            f"the sandbox needs {exc.name}; in the checkout, run: pip install '.[sandbox]'"
        ) from exc
