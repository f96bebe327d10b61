"""What `joulie doctor` reports, as JSON and as text.

The classes are its JSON format, so add fields to them and never remove one.
"""

from collections.abc import Iterator
from typing import Self

import msgspec

from joulie.api.text import labelled_row
from joulie.api.units import Watts
from joulie.devices.faults import DeviceError

VERSION = 1

_MECHANISMS = {
    "rapl": "yes, through RAPL",
    "hsmp": "yes, through HSMP",
    "dvfs": "only by lowering clocks",
    None: "no",
}
_MARGIN = 12


class _Finding(msgspec.Struct, rename="camel", frozen=True):
    """The base of the report's parts. `None` is unknown, and is written as null."""


class Problem(_Finding, frozen=True):
    """Something that cannot be measured or capped, with its cause and remedy."""

    subject: str
    cause: str
    remedy: str

    @classmethod
    def of(cls, subject: str, fault: DeviceError, usual_remedy: str) -> Self:
        """Describe a device's fault, with `usual_remedy` if it has none of its own."""
        return cls(subject, fault.cause, fault.remedy or usual_remedy)


class CpuFinding(_Finding, frozen=True):
    """The node's CPUs, their power, and how they can be capped."""

    model: str | None
    sockets: int | None
    online_cpus: int | None
    power_watts: Watts | None
    tdp_watts_per_socket: Watts | None
    cappable: bool
    mechanism: str | None  # rapl, hsmp or dvfs
    driver: str | None  # of cpufreq
    meter: str | None = None  # rapl, hsmp, or the name of a hwmon device
    limit_watts_per_socket: Watts | None = None  # the highest in force


class GpuFinding(_Finding, frozen=True):
    """One GPU, its power, and the limits that it takes."""

    bus_id: str
    vendor: str
    name: str
    power_watts: Watts | None
    limit_watts: Watts | None
    min_watts: Watts | None
    max_watts: Watts | None
    cappable: bool


class LoadFinding(_Finding, frozen=True):
    """The load averages per CPU, as the guard reads them."""

    load1m: float | None = None
    load5m: float | None = None
    load15m: float | None = None


class Findings(_Finding, frozen=True):
    """The whole report."""

    version: int
    cpu: CpuFinding
    gpus: list[GpuFinding]
    load: LoadFinding
    problems: list[Problem]


def describe(findings: Findings, width: int) -> str:
    """Write the report for a person at a terminal of the given width."""
    load = findings.load
    averages = ", ".join(
        _shown(each, digits=2) for each in (load.load1m, load.load5m, load.load15m)
    )
    blocks = [
        _cpu(findings.cpu),
        *([*map(_gpu, findings.gpus)] or [[("GPUs", "none found")]]),
        [("Load", "unknown" if load.load1m is None else f"{averages} per CPU (1, 5, 15 min)")],
        *(
            [("Problem", each.subject), ("  cause", each.cause), ("  remedy", each.remedy)]
            for each in findings.problems
        ),
    ]
    return "\n\n".join("\n".join(_lines(block, width)) for block in blocks)


def _cpu(cpu: CpuFinding) -> list[tuple[str, str]]:
    return [
        ("CPU", cpu.model or "unknown model"),
        ("  sockets", f"{_shown(cpu.sockets)}; logical CPUs online: {_shown(cpu.online_cpus)}"),
        ("  power", _shown(cpu.power_watts, " W")),
        ("  meter", cpu.meter or "none"),
        ("  TDP", _shown(cpu.tdp_watts_per_socket, " W a socket")),
        ("  limit", _shown(cpu.limit_watts_per_socket, " W a socket")),
        ("  cappable", _MECHANISMS[cpu.mechanism]),
    ]


def _gpu(gpu: GpuFinding) -> list[tuple[str, str]]:
    accepted = f"from {_shown(gpu.min_watts)} to {_shown(gpu.max_watts, ' W')}"
    return [
        ("GPU", f"{gpu.bus_id} {gpu.name}"),
        ("  power", _shown(gpu.power_watts, " W")),
        ("  limit", _shown(gpu.limit_watts, " W")),
        ("  cappable", f"yes, {accepted}" if gpu.cappable else "no"),
    ]


def _shown(value: float | None, unit: str = "", digits: int = 0) -> str:
    return "unknown" if value is None else f"{value:.{digits}f}{unit}"


def _lines(block: list[tuple[str, str]], width: int) -> Iterator[str]:
    return (labelled_row(label, text, _MARGIN, width) for label, text in block)
