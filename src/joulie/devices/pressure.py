"""Pressure stall information: the share of time in which tasks waited for a resource."""

import re
from pathlib import Path

from joulie.api.text import quoted
from joulie.api.units import Percent
from joulie.devices.load import Unreadable, read_kernel_file

RESOURCES = ("cpu", "memory", "io")
KINDS = ("some", "full")
WINDOWS = ("avg10", "avg60", "avg300")

_AVERAGES = "".join(rf" {window}=([0-9]{{1,3}}(?:\.[0-9]+)?)" for window in WINDOWS)


def read_pressure(proc_root: Path, resource: str) -> dict[str, Percent]:
    """Read a resource's six averages, under names like `cpu.some.avg10`."""
    path = proc_root / "pressure" / resource
    try:
        text = read_kernel_file(path)
    except Unreadable as exc:
        raise Unreadable(f"{exc}; the kernel needs CONFIG_PSI, and perhaps psi=1 at boot") from exc
    readings = {}
    for kind in KINDS:
        if line := re.search(rf"^{kind}{_AVERAGES} ", text, re.MULTILINE):
            averages = [float(average) for average in line.groups()]
        elif (resource, kind) == ("cpu", "full"):
            averages = [0.0] * len(WINDOWS)  # always zero for a host; not printed before Linux 5.13
        else:
            raise Unreadable(f"{path}: {quoted(text)} has no `{kind}` averages")
        for window, average in zip(WINDOWS, averages, strict=True):
            readings[f"{resource}.{kind}.{window}"] = average
    return readings
