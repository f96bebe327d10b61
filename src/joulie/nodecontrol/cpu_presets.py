"""What a CPU preset means under each cpufreq driver.

`powersave` follows the load under a driver that picks clocks itself, and pins the lowest clock
under all others. So it is never chosen for those.
"""

from collections.abc import Collection
from dataclasses import dataclass

from joulie.api.twin import CpuPreset

_SELF_STEERING = ("intel_pstate", "amd-pstate-epp")
_PREFERENCES = {"balanced": "balance_performance", "efficiency": "balance_power"}
_GENERIC = {"balanced": ("schedutil", "ondemand"), "efficiency": ("conservative", "schedutil")}


@dataclass(frozen=True, slots=True)
class CpuNative:
    """The governor and energy-performance preference (EPP) that a preset means for one driver."""

    governor: str
    epp: str = ""
    equivalent: bool = False
    pins_epp: bool = False  # the driver sets the preference itself, and refuses any other


def cpu_native(
    preset: CpuPreset,
    driver: str,
    governors: Collection[str],
    preferences: Collection[str],
    *,
    hwp: bool,
) -> CpuNative | None:
    """Translate a preset for a driver, or return `None` if no governor on offer will do."""
    self_steering = driver in _SELF_STEERING
    if preset == "performance":
        return CpuNative(preset, pins_epp=self_steering) if preset in governors else None
    choices = ("powersave",) if self_steering else _GENERIC[preset]
    if (governor := next((word for word in choices if word in governors), None)) is None:
        return None
    fallback = governor != choices[0]
    if driver == "amd-pstate-epp" or (hwp and driver in ("intel_pstate", "intel_cpufreq")):
        epp = _PREFERENCES[preset] if _PREFERENCES[preset] in preferences else ""
        return CpuNative(governor, epp, fallback or not epp)
    return CpuNative(governor, equivalent=fallback or (self_steering and preset == "efficiency"))
