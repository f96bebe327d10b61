"""The CPUs as /proc and sysfs describe them, on x86 and arm64."""

import re
from dataclasses import dataclass
from pathlib import Path

from joulie.devices import sysfs

_CPU_RANGE = re.compile(r"([0-9]{1,5})(?:-([0-9]{1,5}))?")
_LONGEST_CPUINFO = 16 * 2**20
_CPUINFO_KEYS = ("processor", "physical id", "model name", "vendor_id", "CPU implementer", "flags")
_ARM_IMPLEMENTERS = {"0x41": "ARM", "0x46": "Fujitsu", "0x48": "HiSilicon", "0xc0": "Ampere"}


@dataclass(frozen=True)
class CpuTopology:
    """The model, number and features of a node's CPUs. An empty or `None` field is unknown."""

    model: str = ""
    vendor: str = ""
    sockets: int | None = None
    online_cpus: int | None = None
    flags: frozenset[str] = frozenset()


def read_topology(sys_root: Path, proc_root: Path) -> CpuTopology:
    """Read the topology from sysfs and `/proc/cpuinfo`."""
    cpuinfo = _read_cpuinfo(proc_root / "cpuinfo")
    first = {key: next(iter(values), "") for key, values in cpuinfo.items()}
    cpus = sys_root / "devices/system/cpu"
    online = cpu_list(sysfs.text_or_empty(cpus / "online"))
    # An offline CPU has no topology, and firmware that does not tell gives -1: neither counts.
    packages = {
        sysfs.number_or_none(cpu / "topology/physical_package_id")
        for cpu in sysfs.children(cpus, r"cpu[0-9]+")
    }
    return CpuTopology(
        model=first["model name"],
        vendor=first["vendor_id"] or _ARM_IMPLEMENTERS.get(first["CPU implementer"], ""),
        sockets=len(packages - {None}) or len(cpuinfo["physical id"]) or None,
        online_cpus=len(online) or len(cpuinfo["processor"]) or None,
        flags=frozenset(first["flags"].split()),
    )


def read_boot_id(proc_root: Path) -> str:
    """Read the id that the kernel draws at each boot, or return nothing if that fails."""
    return sysfs.text_or_empty(proc_root / "sys/kernel/random/boot_id")[:64]


def cpu_list(text: str) -> list[int]:
    """Expand `0-3,8` or `0 1 2`; empty if it is anything else."""
    cpus: set[int] = set()
    for part in text.replace(",", " ").split():
        if not (match := _CPU_RANGE.fullmatch(part)):
            return []
        cpus.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return sorted(cpus)


def _read_cpuinfo(path: Path) -> dict[str, dict[str, None]]:
    """The distinct values of each key that matters, in order."""
    values: dict[str, dict[str, None]] = {key: {} for key in _CPUINFO_KEYS}
    try:
        with path.open(errors="replace") as file:
            lines = file.readlines(_LONGEST_CPUINFO)
    except OSError:
        return values
    for line in lines:
        key, _, value = line.partition(":")
        if (seen := values.get(key.strip())) is not None:
            seen[value.strip()] = None
    return values
