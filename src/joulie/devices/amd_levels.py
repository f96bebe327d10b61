"""Reads and writes amdgpu's performance level and compute clock ceiling. Clocks are in MHz."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from joulie.devices import sysfs
from joulie.devices.enum_settings import EnumSetting, read_enum_setting, write_word
from joulie.devices.faults import DeviceError
from joulie.devices.pci import PciGpu

# Under any other level the driver sets the clock ceiling itself, and refuses ours.
EDITABLE_LEVELS = ("manual", "perf_determinism")

_LEVEL_FILE = "power_dpm_force_performance_level"
_TABLES = {"graphics": "pp_dpm_sclk", "memory": "pp_dpm_mclk", "fabric": "pp_dpm_fclk"}
# Not the row `S`, which is deep sleep.
_ROW = re.compile(r"^ *[0-9]+: *([0-9]{1,5}) ?mhz", re.IGNORECASE | re.MULTILINE)
# Older kernels head it GFXCLK.
_SCLK_SECTION = re.compile(r"^(?:OD_SCLK|GFXCLK):\n((?: *[0-9S]+:.*\n?)+)", re.MULTILINE)
_COMMAND = re.compile(r"s 1 [0-9]+|c")
_TABLE_SECONDS = 5.0
_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class AmdCard:
    """The clock controls of one AMD GPU."""

    bus_id: str
    device_id: str
    level: EnumSetting
    sclk_max: EnumSetting | None
    # On Instinct cards the graphics range shrinks to whatever clock ceiling is in force.
    ranges: Mapping[str, tuple[int, int]]
    writable: bool


def discover_card(device: PciGpu) -> AmdCard | None:
    """Read a card's clock controls; `None` for an APU or without any. Raises `DeviceError`."""
    hwmon, level_file = device.hwmon("amdgpu"), device.path / _LEVEL_FILE
    if not (hwmon and sysfs.present(hwmon / "power1_cap") and sysfs.present(level_file)):
        return None
    level, sclk_max = read_enum_setting("level", device.bus_id, level_file), None
    table = device.path / "pp_od_clk_voltage"
    with suppress(DeviceError):
        read, steps = (
            partial(_read_sclk_max, table),
            (partial(_stage, table), partial(_commit, table)),
        )
        sclk_max = EnumSetting("sclk_max", device.bus_id, read(), read, steps)
    rows = {name: _clocks(sysfs.text_or_empty(device.path / f)) for name, f in _TABLES.items()}
    ranges = {name: (min(clocks), max(clocks)) for name, clocks in rows.items() if clocks}
    writable = sysfs.check_writable(level_file) is None
    return AmdCard(device.bus_id, device.device_id, level, sclk_max, ranges, writable)


def _stage(table: Path, mhz: str) -> None:
    write_word(table, f"s 1 {mhz}")


def _commit(table: Path, _mhz: str) -> None:
    _read_sclk_max(table)
    write_word(table, "c")


def _read_sclk_max(table: Path) -> str:
    # An emulated file shows our command until the emulator has taken it.
    deadline = time.monotonic() + _TABLE_SECONDS
    while _COMMAND.fullmatch(text := sysfs.read(table)) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    if (section := _SCLK_SECTION.search(text)) and (clocks := _clocks(section[1])):
        return str(clocks[-1])
    raise DeviceError(f"{table} shows no compute clock", "check the kernel log")


def _clocks(rows: str) -> list[int]:
    return [int(mhz) for mhz in _ROW.findall(rows)]
