"""The `joulie capture` command, which saves a cluster as a scenario for replay."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from joulie.api.errors import InputError
from joulie.api.text import counted, printable
from joulie.cli.options import print_notes

if TYPE_CHECKING:
    from joulie.capture.snapshot import Capture

app = typer.Typer()

_MOST_DAYS = 31


@app.command()
def capture(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The directory to write.")],
    prometheus: Annotated[
        str, typer.Option(metavar="URL", help="Add history from this Prometheus.")
    ] = "",
    days: Annotated[
        float, typer.Option(help="The length of the history, and of the scenario.")
    ] = 7,
    prometheus_label: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="Read only series with this label, such as cluster=prod. May be repeated.",
        ),
    ] = None,
    prometheus_header: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="Send this header, such as X-Scope-OrgID=tenant. May be repeated.",
        ),
    ] = None,
    anonymise: Annotated[
        bool, typer.Option("--anonymise", "--anonymize", help="Replace the site's own names.")
    ] = False,
    kubeconfig: Annotated[
        str,
        typer.Option(metavar="FILE", help="In place of KUBECONFIG or the pod's service account."),
    ] = "",
    context: Annotated[
        str, typer.Option(metavar="NAME", help="In place of the kubeconfig's current context.")
    ] = "",
) -> None:
    """Save your cluster's nodes, workloads and history as a scenario. It only reads."""
    import asyncio

    from joulie.capture import directory
    from joulie.capture.anonymise import anonymised
    from joulie.capture.command import HistorySource, capture_cluster
    from joulie.kube.credentials import find_credentials, from_kubeconfig
    from joulie.kube.kubeconfig import ConfigOverrides, kubeconfig_paths

    if not 1 / 24 <= days <= _MOST_DAYS:
        raise InputError(f"--days: {days:g} is out of range; use 0.05 to {_MOST_DAYS}")
    if prometheus_label and not prometheus:
        raise InputError("--prometheus-label: it selects history; give --prometheus URL too")
    if prometheus_header and not prometheus:
        raise InputError("--prometheus-header: it is sent for history; give --prometheus URL too")
    source = None
    if prometheus:
        from joulie.cli.prometheus_options import read_prometheus_options

        given = read_prometheus_options(prometheus, prometheus_label, prometheus_header)
        source = HistorySource(*given)
    out = out.expanduser()
    directory.check(out)

    async def read() -> "Capture":
        if context:
            paths = kubeconfig_paths(os.environ, kubeconfig)
            credentials = await from_kubeconfig(paths, ConfigOverrides(context=context))
        else:
            credentials = await find_credentials(os.environ, kubeconfig)
        return await capture_cluster(credentials, source, days, _progress)

    found = asyncio.run(read())
    print_notes(found.notes)
    scenario = directory.write(out, anonymised(found) if anonymise else found)
    typer.echo(
        f"Captured {counted(len(found.nodes), 'node')}, {counted(len(found.services), 'service')} "
        f"and {counted(len(found.jobs), 'job')}. Next:\n"
        f"  joulie replay {printable(shlex.quote(str(scenario)))}"
    )


def _progress(text: str) -> None:
    typer.echo(text, err=True)
