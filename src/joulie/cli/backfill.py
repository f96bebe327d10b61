"""The `joulie backfill` command, which writes a simulated GPU fleet's past metrics."""

import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from joulie.api.errors import InputError, JoulieError
from joulie.api.text import printable, quoted
from joulie.api.times import format_time, parse_duration, parse_time
from joulie.api.units import DAY
from joulie.cli.options import print_notes

app = typer.Typer()

_MOST_DAYS = 366
_MOST_STEPS = 1_000_000


@app.command()
def backfill(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            help="Manifests of GPUModels, GPUPools, Nodes, Pods and ResourceClaims. "
            "Without any, the cluster of KUBECONFIG is read."
        ),
    ] = None,
    days: Annotated[float, typer.Option(help="How far back the history reaches.")] = 2,
    step: Annotated[str, typer.Option(metavar="DURATION", help="The time between samples.")] = "1m",
    end: Annotated[
        str, typer.Option(metavar="TIME", help="The last sample's time, in RFC 3339.")
    ] = "now",
    metric: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Write only this metric. May be repeated."),
    ] = None,
    label: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE", help="For every series, such as job=dcgm. May be repeated."
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The file to write, in place of standard output.")
    ] = None,
) -> None:
    """Write the DCGM history of a simulated GPU fleet, as OpenMetrics for promtool."""
    import asyncio

    from joulie.sim.simulator.gpus.history import SeriesHistory
    from joulie.sim.simulator.gpus.series import MEANINGS
    from joulie.sim.simulator.gpus.snapshot import build_inventory, read_cluster, read_manifests

    times, labels = _times(days, step, end), dict(map(_label, label or ()))
    names = list(dict.fromkeys(name.strip().upper() for name in metric or MEANINGS))
    if out and out.exists() and any(file.exists() and out.samefile(file) for file in files or ()):
        raise InputError(f"--out: {out} is one of the manifests; choose another file")
    objects = read_manifests(files) if files else asyncio.run(read_cluster(os.environ))
    inventory, notes = build_inventory(objects)
    history = SeriesHistory(inventory, times, names, labels)
    print_notes(notes)
    if out is None:
        sys.stdout.buffer.writelines(piece.encode() for piece in history.text())
        return
    _write(out, history.text())
    span = f"{format_time(times[0])} to {format_time(times[-1])}"
    typer.echo(f"Wrote {history.series:,} series, from {span}, to {printable(str(out))}.")


def _times(days: float, step: str, end: str) -> range:
    if not 0 < days <= _MOST_DAYS:
        raise InputError(f"--days: {days:g} is out of range; use above 0 and at most {_MOST_DAYS}")
    try:
        seconds = parse_duration(step)
    except ValueError as exc:
        raise InputError(f"--step: {exc}") from exc
    if seconds < 1 or not seconds.is_integer():
        raise InputError(f"--step: {quoted(step)} is not a whole number of seconds; try 1m")
    if (steps := int(days * DAY // seconds)) > _MOST_STEPS:
        raise InputError(f"a series may have {_MOST_STEPS:,} steps; use a longer --step")
    last = time.time() if end.lower() == "now" else parse_time(end.upper())
    if last is None or last < days * DAY:
        raise InputError(f"--end: {quoted(end)} is not a usable time; write 2030-01-31T12:00:00Z")
    return range(int(last) - steps * int(seconds), int(last) + 1, int(seconds))


def _label(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not value or not value.isprintable():
        raise InputError(f"--label: {quoted(text)} is not NAME=VALUE; write it like job=dcgm")
    return name.strip(), value


def _write(path: Path, pieces: Iterable[str]) -> None:
    """Write the history to a file. One cut short lacks its `# EOF`, so promtool refuses it."""
    try:
        file = path.open("w", encoding="utf-8", newline="")
    except OSError as exc:
        raise InputError(f"--out: {path}: {exc.strerror}; choose another file") from exc
    try:
        with file:
            file.writelines(pieces)
    except OSError as exc:
        raise JoulieError(f"{path}: {exc.strerror}; free some space, or write less") from exc
