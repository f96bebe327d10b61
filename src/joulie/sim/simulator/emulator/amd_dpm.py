"""amdgpu's power management files: the performance level, clock tables, overdrive and profiles."""

import re
from collections.abc import Mapping, Sequence

from joulie.sim.simulator.emulator.gpu import GpuActivity
from joulie.sim.simulator.emulator.layout import (
    Adjustment,
    HwComponent,
    TreeLayout,
    WritableAttribute,
    WriteRejected,
    parse_number,
)
from joulie.sim.simulator.emulator.snapshot import GovernorSnapshot
from joulie.sim.simulator.emulator.tree import FileTree
from joulie.sim.world.profiles.gpu_schema import Dpm

_PRESETS = {"auto": "auto", "high": "sustained", "low": "low", "profile_peak": "peak"}
_EDITABLE_LEVELS = ("manual", "perf_determinism")
_HELD_HIGH = ("high", "profile_peak")
_DOMAINS = {"sclk": "graphics", "mclk": "memory", "fclk": "fabric", "socclk": "soc"}


class EmulatedAmdDpm:
    """The dynamic power management (DPM) of one AMD GPU, which decides its clocks."""

    def __init__(
        self, layout: TreeLayout, device: str, component: HwComponent, config: Dpm
    ) -> None:
        self._device, self._config, tables = device, config, config.tables
        self._full_range = tables.sclk.min_mhz, tables.sclk.max_mhz
        listed = {"mclk": tables.mclk, "fclk": tables.fclk, "socclk": tables.socclk}
        self._tables = {name: sorted(steps) for name, steps in listed.items() if steps}
        self.reset()
        layout.writable[f"{device}/power_dpm_force_performance_level"] = WritableAttribute(
            component, lambda: self._level, self._write_level
        )
        if config.od.enabled:
            layout.writable[f"{device}/pp_od_clk_voltage"] = WritableAttribute(
                component,
                self._show_overdrive,
                self._write_overdrive,
                resume=self._resume_overdrive,
            )
        if config.power_profiles:
            layout.writable[f"{device}/pp_power_profile_mode"] = WritableAttribute(
                component, self._show_profiles, self._write_profile, resume=self._resume_profile
            )
        names = ["sclk", *self._tables, *(["pcie"] if tables.pcie else [])]
        layout.readings |= {f"{device}/pp_dpm_{name}": "" for name in names}

    def reset(self) -> None:
        """Return to the default level, clock range and power profile."""
        profiles = self._config.power_profiles
        self._level = self._config.default
        self._staged = self._committed = self._full_range
        self._modes = profiles.modes if profiles else ()
        self._mode = profiles.modes.index(profiles.default) if profiles else 0

    @property
    def clock_ceiling_mhz(self) -> int:
        """The highest graphics clock that the level and the overdrive table allow."""
        least, most = self._full_range
        if self._level in ("low", "profile_min_sclk"):
            return least
        return (least + most) // 2 if self._level == "profile_standard" else self._committed[1]

    @property
    def governor(self) -> GovernorSnapshot:
        """The settings in force, as a preset and in amdgpu's own words."""
        if self._committed[1] < self._full_range[1]:
            return GovernorSnapshot("efficient", f"{self._level} sclk_max={self._committed[1]}")
        return GovernorSnapshot(_PRESETS.get(self._level, "custom"), self._level)

    def clocks_mhz(self, activity: GpuActivity) -> Mapping[str, int]:
        """Return the clock of each domain at this activity."""
        least, most = self._full_range
        sclk = round(most * activity.clock) if activity.utilization else self._committed[0]
        if self._level == "profile_peak" and not activity.utilization:
            sclk = most
        position = -1 if self._data_path_is_high(activity) else 0
        return {"graphics": max(least, min(sclk, self.clock_ceiling_mhz))} | {
            _DOMAINS[name]: steps[position] for name, steps in self._tables.items()
        }

    def publish(self, tree: FileTree, activity: GpuActivity) -> None:
        """Write the clock tables, each with its current step marked."""
        clocks = self.clocks_mhz(activity)
        # A fine-grained table shows the present clock as a step between its two ends.
        tables = {"sclk": sorted({*self._full_range, clocks["graphics"]})} | self._tables
        for name, steps in tables.items():
            rows = [f"{mhz}Mhz" for mhz in steps]
            current = steps.index(clocks[_DOMAINS[name]])
            tree.publish(f"{self._device}/pp_dpm_{name}", _marked(rows, current))
        if links := self._config.tables.pcie:
            current = len(links) - 1 if self._data_path_is_high(activity) else 0
            tree.publish(f"{self._device}/pp_dpm_pcie", _marked(links, current))

    def _data_path_is_high(self, activity: GpuActivity) -> bool:
        if self._level in ("low", "profile_min_mclk"):
            return False
        return self._level in _HELD_HIGH or activity.utilization > 0

    def _write_level(self, text: str) -> Adjustment:
        levels = self._config.levels
        if text not in levels.accept:
            raise WriteRejected(levels.reject.get(text, "einval").lower())
        self._level = text
        if text not in _EDITABLE_LEVELS:
            self._staged = self._committed = self._full_range
        return None

    def _show_overdrive(self) -> str:
        return f"OD_SCLK:\n0: {self._staged[0]}Mhz\n1: {self._staged[1]}Mhz"

    def _write_overdrive(self, text: str) -> Adjustment:
        """`s 0|1 MHZ` stages an end of the range, `c` commits, `r` resets. One to a line."""
        if not self._config.od.writable:
            raise WriteRejected("eopnotsupp")
        if self._level not in _EDITABLE_LEVELS:
            raise WriteRejected("einval")
        least, most = self._full_range
        staged, committed = self._staged, self._committed
        for line in text.removeprefix(self._show_overdrive()).strip().splitlines():
            match line.split():
                case ["s", "0" | "1" as end, number] if least <= parse_number(number) <= most:
                    staged = (int(number), staged[1]) if end == "0" else (staged[0], int(number))
                case ["c"] if staged[0] <= staged[1]:
                    committed = staged
                case ["r"]:
                    staged = committed = self._full_range
                case _:
                    raise WriteRejected("einval")
        self._staged, self._committed = staged, committed
        return None

    def _resume_overdrive(self, text: str) -> None:
        if table := re.fullmatch(r"OD_SCLK:\n0: (\d+)Mhz\n1: (\d+)Mhz", text):
            text = f"s 0 {table[1]}\ns 1 {table[2]}\nc"
        self._write_overdrive(text)

    def _show_profiles(self) -> str:
        rows = (f"{i:2} {name}{'*' * (i == self._mode)}:" for i, name in enumerate(self._modes))
        return "\n".join(["PROFILE_INDEX(NAME)", *rows])

    def _write_profile(self, text: str) -> Adjustment:
        if (mode := parse_number(text)) >= len(self._modes):
            raise WriteRejected("einval")
        self._mode = mode
        return None

    def _resume_profile(self, text: str) -> None:
        marked = re.search(r"(\d+) \S+\*:", text)
        self._write_profile(marked[1] if marked else text)


def _marked(rows: Sequence[str], current: int) -> str:
    return "\n".join(f"{i}: {row}{' *' * (i == current)}" for i, row in enumerate(rows))
