"""Defines `joulie selftest`, which proves that the limits of this node bind."""

import os
import re
import shlex
import shutil
import sys
import tempfile
from contextlib import suppress
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from joulie.api.errors import InputError, JoulieError
from joulie.api.text import counted, printable, quoted
from joulie.cli.options import Output, OutputOption

app = typer.Typer()
_STEP_SECONDS = (1, 300)


class SkippableLimit(StrEnum):
    """The values of `--skip`."""

    CPU_POWER = "cpu-power"
    CPU_CLOCK = "cpu-clock"
    GPU_POWER = "gpu-power"
    GPU_CLOCK = "gpu-clock"


@app.command()
def selftest(
    gpu_load: Annotated[
        str | None,
        typer.Option(
            metavar="COMMAND",
            help="A command that keeps the GPUs busy until it is stopped. No shell runs it. "
            "It has twelve steps to get going. Without it the GPUs are skipped.",
        ),
    ] = None,
    gpu_work_line: Annotated[
        str | None,
        typer.Option(
            metavar="REGEX",
            help="Matches the line that the command prints after each equal unit of work. "
            "The last 60 % of each step must hold three such lines. "
            "Without it the sweep has no GPU rows.",
        ),
    ] = None,
    cpu_load: Annotated[
        str | None,
        typer.Option(
            metavar="COMMAND",
            help="A command that keeps the CPUs busy, in place of the built-in load. "
            "With it the sweep has no CPU rows.",
        ),
    ] = None,
    cpu_threads: Annotated[
        int | None,
        typer.Option(min=1, max=4096, help="Threads of the built-in load. Default: one a CPU."),
    ] = None,
    skip: Annotated[
        list[SkippableLimit] | None, typer.Option(help="Leave a limit alone. May be repeated.")
    ] = None,
    step: Annotated[
        str,
        typer.Option(
            metavar="DURATION",
            help="How long each value of a limit is held. Its last 60 % is measured.",
        ),
    ] = "10s",
    out: Annotated[
        Path,
        typer.Option(
            metavar="DIR", help="Where report.json and sweep.csv go. Neither is overwritten."
        ),
    ] = Path("joulie-selftest"),
    output: OutputOption = Output.TABLE,
    yes: Annotated[bool, typer.Option("--yes", help="Go on without asking.")] = False,
    restore: Annotated[
        bool, typer.Option("--restore", help="Only undo what a killed selftest left.")
    ] = False,
) -> None:
    """Prove on an idle node that its limits bind: load it, lower each limit, and restore it.

    HOST_SYS_ROOT, HOST_PROC_ROOT and STATE_DIR mean what they do to the agent.

    It exits with 0 only if some limit passed, the rest were skipped, and all are restored.
    """
    from joulie.selftest import command
    from joulie.selftest.load import cpu_load_command, run_load
    from joulie.selftest.node import settings_from
    from joulie.selftest.procedure import LoadStarter, SelftestOptions
    from joulie.selftest.processors import Part, Timer
    from joulie.selftest.report import as_json, as_table
    from joulie.selftest.watcher import mark_of

    settings = settings_from(os.environ)
    if restore:
        count = command.restore_node(settings)
        typer.echo(f"Restored {counted(count, 'setting')}." if count else "Nothing to restore.")
        return
    if gpu_work_line is not None and gpu_load is None:
        raise InputError("--gpu-work-line needs --gpu-load")
    if cpu_threads and cpu_load is not None:
        raise InputError("--cpu-threads is for the built-in load; leave it out with --cpu-load")
    mark, threads = mark_of(settings), cpu_threads or len(os.sched_getaffinity(0))
    loads: dict[Part, LoadStarter] = {
        "cpu": partial(run_load, cpu_load_command(threads), re.compile("^hashed$"), mark)
    }
    named: dict[Part, list[str]] = {}
    if cpu_load is not None:
        named["cpu"] = _words("--cpu-load", cpu_load)
        loads["cpu"] = partial(run_load, named["cpu"], None, mark)
    if gpu_load is not None:
        named["gpu"] = _words("--gpu-load", gpu_load)
        loads["gpu"] = partial(run_load, named["gpu"], _pattern(gpu_work_line), mark)
    options = SelftestOptions(loads, _seconds(step), skip or ())
    command.check_output_directory(out)

    def confirm() -> None:
        for part, words in named.items():
            _say(f"The {part.upper()}s' load is: {shlex.join(words)}")
        _check_writable(out)
        if not yes:
            _ask()

    report = command.run_selftest(settings, options, confirm, _say, Timer())
    try:
        files = command.save(report, out)
    finally:
        width = shutil.get_terminal_size().columns
        with suppress(OSError):  # after SIGHUP there is no terminal
            typer.echo(as_json(report) if output is Output.JSON else as_table(report, width))
    _say(f"Wrote {' and '.join(map(str, files))}.")
    if len(files) == 1 and any(check.steps for check in report.checks):
        _say("There is no sweep: it needs a power limit that passed, and a steady rate of work.")
    raise typer.Exit(0 if report.proves_limits else 1)


def _say(text: str) -> None:
    with suppress(OSError):
        typer.echo(printable(text), err=True)


def _ask() -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError("there is no terminal to ask on; pass --yes to go on without asking")
    typer.echo("Type yes to go on: ", nl=False, err=True)
    if sys.stdin.readline().strip().lower() != "yes":
        raise JoulieError("not confirmed, so nothing was changed")


def _check_writable(directory: Path) -> None:
    """Find out before the run, and without leaving anything, whether its results can be saved."""
    nearest = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as exc:
        raise InputError(f"--out: {nearest}: {exc.strerror}; name another directory") from exc


def _seconds(step: str) -> float:
    from joulie.config.settings import interval

    try:
        seconds = interval(step)
    except ValueError as exc:
        raise InputError(f"--step: {exc}") from exc
    least, most = _STEP_SECONDS
    if not least <= seconds <= most:
        raise InputError(f"--step: from {least}s to {most}s")
    return seconds


def _words(option: str, command: str) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError as exc:
        raise InputError(f"{option}: {exc}") from exc
    if not words:
        raise InputError(f"{option}: the command is empty")
    if shutil.which(words[0]) is None:
        raise InputError(f"{option}: {quoted(words[0])} is not a program on PATH; give its path")
    return words


def _pattern(text: str | None) -> re.Pattern[str] | None:
    try:
        return None if text is None else re.compile(text)
    except re.error as exc:
        raise InputError(f"--gpu-work-line: {exc}") from exc
