"""The host's load averages, per CPU."""

import re
from pathlib import Path
from typing import NamedTuple

from joulie.api.errors import JoulieError
from joulie.api.text import quoted
from joulie.devices.topology import cpu_list

_LOAD_AVERAGES = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?)\s+" * 3)


class Unreadable(JoulieError):
    """The kernel gave no usable reading: treat it as unknown, never as zero."""


class LoadAverages(NamedTuple):
    """The load over 1, 5 and 15 minutes, each divided by the number of online CPUs."""

    load1m: float
    load5m: float
    load15m: float


def load_per_cpu(proc_root: Path, sys_root: Path) -> LoadAverages:
    """Read the load averages, and divide them by the host's online CPUs.

    The averages cover the whole host even in a container, so no quota or affinity counts.
    """
    path = proc_root / "loadavg"
    text = read_kernel_file(path)
    if not (averages := _LOAD_AVERAGES.match(text)):
        raise Unreadable(f"{path}: {quoted(text)} does not start with three load averages")
    cpus = _count_online_cpus(sys_root)
    return LoadAverages(*(float(average) / cpus for average in averages.groups()))


def read_kernel_file(path: Path) -> str:
    """Read a file of `/proc` or `/sys`, or raise `Unreadable`."""
    try:
        return path.read_text(encoding="ascii", errors="replace")
    except OSError as exc:
        raise Unreadable(f"{path}: {exc.strerror}") from exc


def _count_online_cpus(sys_root: Path) -> int:
    path = sys_root / "devices/system/cpu/online"
    text = read_kernel_file(path).strip()
    if not (online := cpu_list(text)):
        raise Unreadable(f"{path}: {quoted(text)} is not a list of CPUs")
    return len(online)
