"""The command `joulie doctor`."""

import os
import shutil
from typing import Annotated

import typer

from joulie.api.errors import InputError
from joulie.cli.options import Output, OutputOption

app = typer.Typer()
_LONGEST_SAMPLE_SECONDS = 60


@app.command()
def doctor(
    output: OutputOption = Output.TABLE,
    sample: Annotated[
        str,
        typer.Option(metavar="DURATION", help="How long to watch the energy counters, up to 60s."),
    ] = "1s",
) -> None:
    """Tell what this node can measure and cap, and why not. It changes nothing.

    Run it as root. HOST_SYS_ROOT and HOST_PROC_ROOT say where /sys and /proc are.

    It exits with 0 whatever it finds. In its JSON, null means unknown.
    """
    import msgspec

    from joulie.config.settings import interval, load
    from joulie.devices.settings import HostRoots, ToolSettings
    from joulie.devices.tool import VendorTool
    from joulie.doctor.examine import PowerSampler, examine
    from joulie.doctor.report import describe

    try:
        seconds = interval(sample)
    except ValueError as exc:
        raise InputError(f"--sample: {exc}") from exc
    if seconds > _LONGEST_SAMPLE_SECONDS:
        raise InputError(f"--sample: at most {_LONGEST_SAMPLE_SECONDS}s")
    timeout = load(ToolSettings, os.environ).timeout
    nvidia_smi = VendorTool("nvidia-smi", os.environ.get("PATH", os.defpath), timeout)
    findings = examine(load(HostRoots, os.environ), nvidia_smi, PowerSampler(seconds))
    if output is Output.JSON:
        typer.echo(msgspec.json.format(msgspec.json.encode(findings)))
    else:
        typer.echo(describe(findings, shutil.get_terminal_size().columns))
