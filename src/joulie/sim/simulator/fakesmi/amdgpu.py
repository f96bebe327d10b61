"""An emulated AMD GPU, which both of AMD's tools reach through sysfs."""

import re
from pathlib import Path

from .host import ToolHost, numbered, read, read_integer, write

_VENDOR = "0x1002"
_MICRO = 1_000_000
_LEVEL_FILE = "power_dpm_force_performance_level"
PROFILE_FILE = "pp_power_profile_mode"


class FakeAmdCard:
    """One AMD GPU, read and set through its sysfs files."""

    def __init__(self, index: int, device: Path, gfx_version: str) -> None:
        self.index, self.device, self.gfx_version = index, device, gfx_version
        self._hwmon = next(device.glob("hwmon/hwmon*"), device / "hwmon")

    def watts(self, file: str) -> float | None:
        """Return the value of `power1_<file>` in watts, or `None` if it cannot be read."""
        microwatts = read_integer(self._hwmon / f"power1_{file}")
        return None if microwatts is None else microwatts / _MICRO

    def accepts_cap(self, watts: float) -> bool:
        """Return whether a cap is in range. A secondary die has a cap of 0 and takes no other."""
        in_range = (self.watts("cap_min") or 0) <= watts <= (self.watts("cap_max") or 0)
        return in_range and bool(self.watts("cap"))

    def set_cap(self, watts: float) -> None:
        """Write the power cap, in whole watts."""
        write(self._hwmon / "power1_cap", int(watts) * _MICRO)

    @property
    def level(self) -> str:
        """The performance level."""
        return read(self.device / _LEVEL_FILE) or "unknown"

    def set_level(self, level: str) -> None:
        """Write the performance level."""
        write(self.device / _LEVEL_FILE, level)

    @property
    def profiles(self) -> list[tuple[str, str, bool]]:
        """The number and name of each power profile, and whether it is in force."""
        rows = re.findall(r"^ *(\d+) +(\w+) *(\*?)", read(self.device / PROFILE_FILE), re.MULTILINE)
        return [(number, name, bool(mark)) for number, name, mark in rows]


def find_cards(host: ToolHost) -> list[FakeAmdCard]:
    """Return the node's AMD GPUs, in the order of their DRM cards."""
    found = [
        (path / "device", read(host.state / "amdgpu" / path.name / "gfx_version"))
        for _, path in numbered(host.sys / "class" / "drm", "card")
        if read(path / "device" / "vendor") == _VENDOR
    ]
    return [FakeAmdCard(index, *each) for index, each in enumerate(found)]
