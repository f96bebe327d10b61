"""Reads cpufreq's clock limits, which hold power down where there is no power limit."""

import errno
import re
from dataclasses import dataclass, replace
from pathlib import Path

from joulie.devices import sysfs
from joulie.devices.faults import DeviceError
from joulie.devices.model import IntSetting, read_int_setting
from joulie.devices.topology import cpu_list

_NO_MAX_FREQ = 2**31 - 1  # what the kernel starts with
_TABLE = "scaling_available_frequencies"
_CPU_COOLER = re.compile(r"Processor|(thermal-)?cpufreq-.*")


@dataclass(frozen=True)
class CpufreqInfo:
    """The driver and the range of clocks that all policies share. Frequencies are in kHz."""

    driver: str = ""
    lowest: int | None = None
    nominal: int | None = None
    highest: int | None = None


@dataclass(frozen=True)
class CpufreqPolicy:
    """A cpufreq policy: a group of CPUs that share a clock. Frequencies are in kHz."""

    cpus: tuple[int, ...]
    max_freq: IntSetting
    floor: int  # a clock limit below this would drag the minimum down with it
    highest: int | None  # the highest limit that it takes, which may be below the boost clock
    current: int | None
    offline: bool
    # `max_freq` reads low for the moment, so it says nothing of what the administrator set.
    held_down: DeviceError | None


def policy_directories(sys_root: Path) -> list[Path]:
    """The directory of each policy, or of each CPU on a kernel that lists no policies."""
    cpus = sys_root / "devices/system/cpu"
    return sysfs.children(cpus / "cpufreq", r"policy[0-9]+") or [
        directory
        for cpu in sysfs.children(cpus, r"cpu[0-9]+")
        if sysfs.present(directory := cpu / "cpufreq")
    ]


def policy_index(directory: Path) -> int:
    """The number of the policy, or of the CPU, that a directory belongs to."""
    owner = directory.parent if directory.name == "cpufreq" else directory
    return int(owner.name.removeprefix("policy").removeprefix("cpu"))


def read_clocks(sys_root: Path) -> CpufreqInfo | None:
    """Read the driver and the range of clocks, or return `None` without cpufreq."""
    directories = policy_directories(sys_root)
    if not directories:
        return None

    def across(name: str) -> list[int]:
        return [khz for path in directories if (khz := sysfs.number_or_none(path / name))]

    drivers = (sysfs.text_or_empty(path / "scaling_driver") for path in directories)
    highest, top_step = max(across("cpuinfo_max_freq"), default=None), _top_step(directories[0])
    # A table that ends below the boost clock ends at the base clock.
    base = top_step if top_step and top_step < (highest or 0) else None
    return CpufreqInfo(
        driver=next(filter(None, drivers), ""),
        lowest=min(across("cpuinfo_min_freq"), default=None),
        nominal=max(across("base_frequency"), default=base),
        highest=highest,
    )


def discover_policies(sys_root: Path) -> list[CpufreqPolicy]:
    """Read the clock limit of every policy, and note those that cooling or firmware holds down."""
    cooling = any(
        _CPU_COOLER.fullmatch(sysfs.text_or_empty(cooler / "type"))
        and sysfs.number_or_none(cooler / "cur_state")
        for cooler in sysfs.children(sys_root / "class/thermal", r"cooling_device[0-9]+")
    )
    cpus = sys_root / "devices/system/cpu"
    unboosted = (
        sysfs.number_or_none(cpus / "intel_pstate/no_turbo") == 1
        or sysfs.number_or_none(cpus / "cpufreq/boost") == 0
    )
    directories = policy_directories(sys_root)
    own_switches = any(sysfs.present(directory / "boost") for directory in directories[:1])
    tables = any(sysfs.present(directory / _TABLE) for directory in directories[:1])
    return [
        _policy(
            path,
            _top_step(path) if tables else None,
            cooling,
            unboosted or (own_switches and _switched_off(path)),
        )
        for path in directories
    ]


def _switched_off(policy: Path) -> bool:
    return sysfs.number_or_none(policy / "boost") == 0


def _top_step(policy: Path) -> int | None:
    """The highest clock in the driver's table. The hardware boosts beyond it by itself."""
    steps = re.findall(r"[0-9]{1,10}", sysfs.text_or_empty(f"{policy}/{_TABLE}"))
    return max(map(int, steps), default=None)


def _policy(directory: Path, top_step: int | None, cooling: bool, unboosted: bool) -> CpufreqPolicy:
    # Joined as text: with hundreds of CPUs, pathlib would cost more than the reads.
    prefix = f"{directory}/"

    def khz(name: str) -> int | None:
        return sysfs.number_or_none(prefix + name)

    index = policy_index(directory)
    max_freq = read_int_setting(
        f"cpu/clock/{index}", f"policy{index}", directory / "scaling_max_freq", "kHz"
    )
    lowest, highest = khz("cpuinfo_min_freq") or 0, khz("cpuinfo_max_freq")
    if max_freq.value is not None and max_freq.value < max(lowest, 1):
        impossible = DeviceError(f"{directory} has a ceiling below its lowest clock")
        max_freq = replace(max_freq, value=None, fault=impossible)
    held_down = None
    found, top = max_freq.value, top_step or highest
    if found and found < (top or 0) and (cooling or found == khz("bios_limit")):
        held_down = DeviceError(
            f"cooling or firmware holds {max_freq.label} down",
            "it will be throttled once its own ceiling can be read",
        )
    elif found and unboosted and found in (highest, khz("base_frequency")):
        # That is the switch's doing. Written back, it would still bind once boost is on again.
        max_freq = replace(max_freq, value=_NO_MAX_FREQ, default=_NO_MAX_FREQ, persistent=False)
    return CpufreqPolicy(
        cpus=tuple(cpu_list(sysfs.text_or_empty(prefix + "affected_cpus"))) or (index,),
        max_freq=max_freq,
        floor=max(lowest, khz("scaling_min_freq") or 0),
        highest=top,
        current=khz("scaling_cur_freq"),
        offline=max_freq.fault is not None and max_freq.fault.code == errno.EBUSY,
        held_down=held_down,
    )
