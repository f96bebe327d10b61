"""The `joulie capture` command, which saves a cluster as a scenario for replay."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from joulie.api.errors import InputError
from joulie.api.text import counted, printable, quoted
from joulie.cli.options import print_notes

if TYPE_CHECKING:
    from joulie.capture.snapshot import Capture

app = typer.Typer()

_MOST_DAYS = 31
# What follows the base URL when the address is copied from a browser or from a client's settings.
_PAGE = re.compile(r"(/graph|/query|/targets|/api/v1(/query(_range)?)?)?/*$")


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
    from joulie.config.settings import load
    from joulie.kube.credentials import find_credentials, from_kubeconfig
    from joulie.kube.kubeconfig import ConfigOverrides, kubeconfig_paths
    from joulie.telemetry.prometheus import PrometheusSettings

    if not 1 / 24 <= days <= _MOST_DAYS:
        raise InputError(f"--days: {days:g} is out of range; use 0.05 to {_MOST_DAYS}")
    if prometheus_label and not prometheus:
        raise InputError("--prometheus-label: it selects history; give --prometheus URL too")
    if prometheus_header and not prometheus:
        raise InputError("--prometheus-header: it is sent for history; give --prometheus URL too")
    source = None
    if prometheus:
        labels = dict(map(_label, prometheus_label or ()))
        settings = load(PrometheusSettings, os.environ)
        headers = {**settings.headers, **_headers(prometheus_header or [])}
        source = HistorySource(_base_url(prometheus), replace(settings, headers=headers), labels)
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


def _base_url(text: str) -> str:
    from joulie.config.settings import http_url

    try:
        parts = urlsplit(http_url(text.strip()))
    except ValueError:
        raise InputError("--prometheus: not a URL; write it like http://localhost:9090") from None
    return parts._replace(path=_PAGE.sub("", parts.path, 1), query="", fragment="").geturl()


def _headers(options: list[str]) -> Mapping[str, str]:
    from joulie.telemetry.pairs import parse_headers

    try:
        return parse_headers(",".join(option.replace(",", "%2C") for option in options))
    except ValueError:  # not cited, since it may hold a token
        raise InputError("--prometheus-header: write it like X-Scope-OrgID=tenant") from None


def _label(text: str) -> tuple[str, str]:
    match = re.fullmatch(r'\s*([A-Za-z_]\w*)\s*=\s*("?)([^~].*?)\2\s*', text, re.ASCII)
    if not match or not text.isprintable():
        raise InputError(
            f"--prometheus-label: {quoted(text)} is not NAME=VALUE; write it like cluster=prod"
        )
    return match[1], match[3]
