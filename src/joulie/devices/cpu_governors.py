"""cpufreq's governor, energy-performance preference (EPP) and boost switches."""

import errno
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from joulie.devices import sysfs
from joulie.devices.cpufreq import policy_directories, policy_index
from joulie.devices.enum_settings import EnumSetting, read_enum_setting
from joulie.devices.faults import DeviceError

ALL = "all"  # the device of a switch for the whole node

_FILES = {"scaling": "scaling_governor", "epp": "energy_performance_preference", "boost": "boost"}
# Under `performance`, amd-pstate-epp hides all but the first.
_AMD_PREFERENCES = ("default", "performance", "balance_performance", "balance_power", "power")


@dataclass(frozen=True)
class CpuGovernors:
    """A node's cpufreq driver, the choices that it offers, and its governor settings."""

    driver: str = ""
    mode: str = ""
    governors: tuple[str, ...] = ()
    preferences: tuple[str, ...] = ()
    settings: tuple[EnumSetting, ...] = ()  # in the order in which they have to be written
    faults: tuple[DeviceError, ...] = ()
    writable: bool = False


def discover_governors(sys_root: Path) -> CpuGovernors:
    """Read the governor settings of every cpufreq policy that has a CPU online."""
    cpus = sys_root / "devices/system/cpu"
    settings: dict[str, list[EnumSetting]] = {name: [] for name in ("scaling", "epp", ALL, "boost")}
    online, faults = [], []
    directories = policy_directories(sys_root)
    # One driver serves all policies, so the first tells which files there are.
    files = {a: f for a, f in _FILES.items() for d in directories[:1] if sysfs.present(d / f)}
    for directory in directories if "scaling" in files else ():
        device = str(policy_index(directory))
        try:
            own = [
                read_enum_setting(attribute, device, directory / f)
                for attribute, f in files.items()
            ]
        except DeviceError as exc:
            faults += [] if exc.code == errno.EBUSY else [exc]
            continue
        online.append(directory)
        for setting in own:
            settings[setting.attribute].append(setting)
    if not online:
        return CpuGovernors(faults=tuple(faults))
    for attribute, file in (("boost", "cpufreq/boost"), ("no_turbo", "intel_pstate/no_turbo")):
        with suppress(DeviceError):
            settings[ALL].append(read_enum_setting(f"node_{attribute}", ALL, cpus / file))

    def words(name: str) -> tuple[str, ...]:
        return tuple(sysfs.text_or_empty(online[0] / name).split()[:32])

    driver = " ".join(words("scaling_driver"))
    preferences = words("energy_performance_available_preferences")
    if driver == "amd-pstate-epp" and preferences == ("performance",):
        preferences = _AMD_PREFERENCES
    modes = (sysfs.text_or_empty(cpus / f"{maker}_pstate/status") for maker in ("intel", "amd"))
    return CpuGovernors(
        driver,
        next((mode for mode in modes if mode in ("active", "passive", "guided")), ""),
        words("scaling_available_governors"),
        preferences if settings["epp"] else (),
        tuple(setting for alike in settings.values() for setting in alike),
        tuple(faults),
        writable=sysfs.check_writable(online[0] / _FILES["scaling"]) is None,
    )
