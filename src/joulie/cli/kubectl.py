"""The `kubectl joulie` plugin. It is one command, so flags may stand anywhere, as in kubectl."""

import io
import os
import re
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from joulie.api.errors import InputError, JoulieError, suggestion
from joulie.api.text import printable, quoted
from joulie.cli import energy_options
from joulie.cli.energy_options import PluginOutput as Output

if TYPE_CHECKING:
    from joulie.kube.kubeconfig import ConfigOverrides
    from joulie.plugin.usage import UsageSource

_COMMANDS = {
    "status": "Power, classes and the node table",
    "top": "The same, live",
    "check": "What stands between this cluster and a saving, with the remedies",
    "node": "One node, and why it is in its state",
    "pods": "The pods on managed nodes",
    "pod": "One pod, its slowdown and GPU limit, and whether it may be moved",
    "awake": "What keeps each node awake, and the moves that would empty it",
    "waste": "Requests far above use, and GPUs that are held but idle",
    "energy": "Who used how much energy, its cost and carbon, and what Joulie saved",
    "budgets": "Power budgets against their limits",
    "dr": "Demand responses; with a name, its preview or its outcome",
    "jobs": "Jobs that are held or suspended, until when, and why",
    "version": "The version of this plugin",
}
_NAMED = ("node", "pod")
_NAMESPACED = ("pods", "pod", "waste", "energy", "jobs")
_DR_SPELLINGS = ("demand-response", "demand-responses", "demandresponse", "demandresponses")
_HELP = "\n".join(
    [
        "Show what Joulie plans, enforces and measures in a cluster.\n\n\b",
        *(f"{name + ' NAME' * (name in _NAMED):<11}{does}" for name, does in _COMMANDS.items()),
    ]
)
_FILE_FLAGS = {"--kubeconfig", "--certificate-authority", "--client-certificate", "--client-key"}
_SHORTEST_INTERVAL = 0.5
_WINDOW_RANGE_S = (600, 31 * 86400)
_WASTE_FLAGS = ("prometheus", "prometheus_label", "prometheus_header")
_COMPLETE_VARIABLE = "_KUBECTL_JOULIE_COMPLETE"

app = typer.Typer(pretty_exceptions_enable=False, rich_markup_mode=None)


def _overrides(params: dict[str, Any]) -> "ConfigOverrides":
    from joulie.kube.kubeconfig import ConfigOverrides

    return ConfigOverrides(
        **{f.name: params[f.name] for f in fields(ConfigOverrides) if params.get(f.name)}
    )


def _names_of(kind: str = "") -> Callable[[typer.Context], list[str]]:
    """Complete the names of a kind; by default of the one that the command is about."""

    def complete(ctx: typer.Context) -> list[str]:
        from joulie.plugin.completion import names

        params, wanted = ctx.params, kind or ctx.params.get("command")
        if not kind and wanted not in (*_NAMED, "dr"):
            return []
        namespace = params.get("namespace") or "" if wanted == "pod" else ""
        return names(str(wanted), params.get("kubeconfig") or "", _overrides(params), namespace)

    return complete


def _connection(*flags: str, metavar: str | None, does: str, kind: str = "") -> Any:
    return typer.Option(
        *flags,
        metavar=metavar,
        help=does,
        autocompletion=_names_of(kind) if kind else None,
    )


@app.command(help=_HELP, context_settings={"help_option_names": ["-h", "--help"]})
def plugin(
    ctx: typer.Context,
    command: Annotated[
        str, typer.Argument(help="One of the above.", autocompletion=lambda: [*_COMMANDS.items()])
    ] = "status",
    name: Annotated[
        str, typer.Argument(help="For `node`, `pod` and `dr`.", autocompletion=_names_of())
    ] = "",
    output: energy_options.OutputOption = Output.TABLE,
    watch: Annotated[bool, typer.Option("--watch", "-w", "-W", help="Stay live.")] = False,
    interval: Annotated[
        str, typer.Option(metavar="DURATION", help="Between live redraws; at least 500ms.")
    ] = "2s",
    no_color: Annotated[bool, typer.Option("--no-color", help="As does NO_COLOR=1.")] = False,
    namespace: Annotated[
        str,
        typer.Option(
            "--namespace",
            "-n",
            metavar="NAME",
            help="For `pods`, `pod`, `waste`, `energy` and `jobs`; by default all.",
            autocompletion=_names_of("namespace"),
        ),
    ] = "",
    prometheus: Annotated[
        str, typer.Option(metavar="URL", help="For `waste`: where the pods' use is kept.")
    ] = "",
    prometheus_label: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Read only series with it. May be repeated."),
    ] = None,
    prometheus_header: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Send it to Prometheus. May be repeated."),
    ] = None,
    since: energy_options.Since = "",
    month: energy_options.Month = "",
    by: energy_options.By = None,
    idle: energy_options.Idle = None,
    kubeconfig: Annotated[str, _connection(metavar="FILE", does="In place of KUBECONFIG.")] = "",
    context: Annotated[
        str, _connection(metavar="NAME", does="A context of the kubeconfig.", kind="context")
    ] = "",
    cluster: Annotated[
        str, _connection(metavar="NAME", does="A cluster of the kubeconfig.", kind="cluster")
    ] = "",
    user: Annotated[
        str, _connection(metavar="NAME", does="A user of the kubeconfig.", kind="user")
    ] = "",
    server: Annotated[
        str, _connection("--server", "-s", metavar="URL", does="The API server.")
    ] = "",
    token: Annotated[str, _connection("--token", metavar="TEXT", does="A bearer token.")] = "",
    certificate_authority: Annotated[
        str, _connection(metavar="FILE", does="Whom to trust for the server.")
    ] = "",
    insecure_skip_tls_verify: Annotated[
        bool,
        _connection(
            "--insecure-skip-tls-verify",
            metavar=None,
            does="Do not check the server's certificate.",
        ),
    ] = False,
    tls_server_name: Annotated[
        str, _connection(metavar="NAME", does="The name to expect in that certificate.")
    ] = "",
    client_certificate: Annotated[
        str, _connection(metavar="FILE", does="A client certificate.")
    ] = "",
    client_key: Annotated[str, _connection(metavar="FILE", does="Its key.")] = "",
    as_user: Annotated[str, _connection("--as", metavar="NAME", does="A user to act as.")] = "",
    as_uid: Annotated[str, _connection(metavar="UID", does="That user's UID.")] = "",
    as_group: Annotated[
        list[str] | None, _connection(metavar="NAME", does="A group of that user. May be repeated.")
    ] = None,
) -> None:
    """Check the arguments, and show the page that they ask for."""
    command = "dr" if command in _DR_SPELLINGS else command
    _check_words(command, name, namespace)
    _check_flags(command, ctx.params)
    energy = energy_options.read_query(command, since, month, by, idle, namespace, output)
    if command == "version":
        from importlib.metadata import version

        form = '{{"version": "{}"}}' if output is Output.JSON else "kubectl-joulie {}"
        typer.echo(form.format(version("joulie-py")))
        return
    if kubeconfig and not Path(kubeconfig).expanduser().exists():
        raise InputError(f"--kubeconfig: {kubeconfig} does not exist")
    from joulie.plugin.commands import ViewOptions, run

    pod = ""
    if command == "pod":  # as kubectl names it, or as `awake` does
        prefix, _, pod = name.removeprefix("pod/").rpartition("/")
        namespace = prefix or namespace
    plain = no_color or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    options = ViewOptions(
        view="status" if command == "top" else command,
        node=name.removeprefix("node/") if command == "node" else "",
        namespace=namespace,
        as_json=output is Output.JSON,
        live=watch or command == "top",
        interval=_seconds(interval),
        colour=sys.stdout.isatty() and not plain,
        pod=pod,
        usage=_usage_source(ctx.params) if command == "waste" else None,
        energy=energy,
        response=name.rpartition("/")[2] if command == "dr" else "",
    )
    run(options, kubeconfig, _overrides(ctx.params))


def _check_words(command: str, name: str, namespace: str) -> None:
    if command not in _COMMANDS:
        raise InputError(f"no command {quoted(command)}; {suggestion(command, _COMMANDS)}")
    if command in _NAMED and not name:
        raise InputError(f"name the {command}: kubectl joulie {command} NAME")
    if command == "jobs" and name:
        raise InputError("jobs takes no name; give a namespace with -n")
    if command not in (*_NAMED, "dr") and name:
        kind = "pod" if command == "pods" else "node"
        raise InputError(f"{command} takes no name; for one {kind}: kubectl joulie {kind} NAME")
    if command not in _NAMESPACED and namespace:
        raise InputError(
            f"--namespace is for pods, pod, waste, energy and jobs; "
            f"{command} covers the whole cluster"
        )


def _check_flags(command: str, params: dict[str, Any]) -> None:
    if command in ("check", "pod", "waste", "energy", "dr", "jobs") and params["watch"]:
        raise InputError(f"--watch: {command} has no live view")
    if command == "waste" and not params["prometheus"]:
        raise InputError(
            "waste needs the pods' past use; give --prometheus URL, of a Prometheus that scrapes "
            "the kubelets' cAdvisor and, for GPUs, dcgm-exporter"
        )
    for flag in _WASTE_FLAGS:
        if command != "waste" and params[flag]:
            raise InputError(f"--{flag.replace('_', '-')} is for waste only")


def _usage_source(params: dict[str, Any]) -> "UsageSource":
    from joulie.cli.prometheus_options import read_prometheus_options
    from joulie.plugin.usage import UsageSource

    options = params["prometheus"], params["prometheus_label"], params["prometheus_header"]
    return UsageSource(*read_prometheus_options(*options), _window(params["since"] or "24h"))


def _window(since: str) -> int:
    from joulie.api.times import parse_duration

    days = re.fullmatch(r"([0-9]{1,4})d", since.strip())  # as Prometheus writes them
    try:
        seconds = parse_duration(f"{24 * int(days[1])}h" if days else since)
    except ValueError:
        raise InputError(
            f"--since: {quoted(since)} is not a duration; write it like 6h or 7d"
        ) from None
    if not _WINDOW_RANGE_S[0] <= seconds <= _WINDOW_RANGE_S[1]:
        raise InputError(f"--since: {since} is out of range; use 10m to 31d")
    return int(seconds)


def _seconds(interval: str) -> float:
    from joulie.api.times import parse_duration

    try:
        seconds = parse_duration(interval)
    except ValueError as exc:
        raise InputError(f"--interval: {exc}") from exc
    if seconds < _SHORTEST_INTERVAL:
        raise InputError(f"--interval: {interval} is too short; give 500ms or more")
    return seconds


def main() -> None:
    """Run `kubectl-joulie`, and turn a failure into one line and an exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a locale without our symbols is no failure
    try:
        app(prog_name="kubectl-joulie", complete_var=_COMPLETE_VARIABLE)
    except JoulieError as exc:
        typer.echo(f"kubectl joulie: {printable(' '.join(str(exc).split()))}", err=True)
        sys.exit(exc.exit_code)


def complete() -> None:
    """Run `kubectl_complete-joulie`, which prints completions as for fish, then a directive."""
    *before, last = sys.argv[1:] or [""]
    words = shlex.join(["kubectl-joulie", *before, *[last] * bool(last)])
    os.environ[_COMPLETE_VARIABLE] = "complete_fish"
    os.environ["_TYPER_COMPLETE_FISH_ACTION"] = "get-args"
    os.environ["_TYPER_COMPLETE_ARGS"] = words if last else f"{words} "
    with suppress(SystemExit):
        main()
    wants_file = not _FILE_FLAGS.isdisjoint(before[-1:])
    typer.echo(":0" if wants_file else ":4")
