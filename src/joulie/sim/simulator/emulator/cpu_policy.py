"""One cpufreq policy: its limits, its governor, and the clock that they leave a busy CPU.

The physics is fitted to servers under their stock, load-following governors, which give a busy
CPU all the clock that it may have. So only what holds a busy CPU back changes the power.
"""

from dataclasses import dataclass

from joulie.sim.simulator.emulator.layout import (
    Adjustment,
    HwComponent,
    TreeLayout,
    WritableAttribute,
    WriteRejected,
    parse_number,
    parse_switch,
)
from joulie.sim.simulator.emulator.snapshot import GovernorSnapshot
from joulie.sim.world.profiles.schema import Cpufreq

_EPP_VALUES = {"performance": 0, "balance_performance": 128, "balance_power": 192, "power": 255}
_STOCK_EPP = 128
_ACTIVE_DRIVERS = ("intel_pstate", "amd-pstate-epp")
_NO_LIMIT = 2**31 - 1


@dataclass(slots=True)
class CpufreqGlobals:
    """The settings that all the cpufreq policies of a node share."""

    config: Cpufreq
    sustained_khz: int  # a busy CPU's clock when nothing limits it
    epp_ceiling_drop: float
    boost: bool
    min_perf_pct: int = 0
    max_perf_pct: int = 100


class EmulatedCpufreqPolicy:
    """One `policy<n>` directory, which governs a CPU or the threads of a core."""

    __slots__ = ("_boost", "_epp", "_max", "_min", "_setspeed", "_shared", "governor", "socket")

    def __init__(self, shared: CpufreqGlobals, socket: int) -> None:
        config = shared.config
        self._shared, self.socket, self.governor = shared, socket, config.governor
        self._min, self._max, self._setspeed = 0, _NO_LIMIT, config.min_khz
        self._epp = config.epp.default if config.epp else ""
        self._boost = bool(shared.boost if config.policy_boost is None else config.policy_boost)

    def declare(self, layout: TreeLayout, directory: str, cpus: range) -> None:
        """Add the policy's files to the layout."""
        config, component = self._shared.config, HwComponent(f"cpu{self.socket}", "cpu")
        listed = " ".join(map(str, cpus))
        layout.add_fixed(
            directory,
            scaling_driver=config.driver,
            scaling_available_governors=config.available_governors,
            cpuinfo_min_freq=config.min_khz,
            cpuinfo_max_freq=config.max_khz,
            cpuinfo_transition_latency=0 if self._active else 20000,
            affected_cpus=listed,
            related_cpus=listed,
        )
        if config.available_khz:
            table = " ".join(map(str, sorted(config.available_khz, reverse=True)))
            layout.add_fixed(directory, scaling_available_frequencies=table)
        if config.driver == "acpi-cpufreq":
            top = max(config.available_khz, default=config.max_khz)
            layout.add_fixed(directory, bios_limit=config.bios_limit_khz or top)
        if config.base_khz and config.driver.startswith("intel"):
            layout.add_fixed(directory, base_frequency=config.base_khz)
        writable = {}
        if config.boost_scope == "per-cpu" or config.policy_boost is not None:
            writable["boost"] = WritableAttribute(component, self._show_boost, self._write_boost)
        writable |= {
            "scaling_governor": WritableAttribute(
                component, self._show_governor, self._write_governor
            ),
            "scaling_max_freq": WritableAttribute(component, self.max_khz, self._write_max),
            "scaling_min_freq": WritableAttribute(component, self.min_khz, self._write_min),
            "scaling_setspeed": WritableAttribute(
                component, self._show_setspeed, self._write_setspeed
            ),
        }
        if config.epp:
            writable["energy_performance_preference"] = WritableAttribute(
                component, self._show_epp, self._write_epp
            )
        layout.writable |= {
            f"{directory}/{name}": attribute for name, attribute in writable.items()
        }

    def max_khz(self) -> int:
        """Return what `scaling_max_freq` reads, after boost, the firmware and the global limit."""
        shared, config = self._shared, self._shared.config
        clock_ceiling = config.max_khz if self._boost else config.base_khz or config.max_khz
        clock_ceiling = min(clock_ceiling, config.bios_limit_khz or clock_ceiling)
        return self._step(
            min(self._max, clock_ceiling, config.max_khz * shared.max_perf_pct // 100)
        )

    def min_khz(self) -> int:
        """Return what `scaling_min_freq` reads. A lower maximum drags it down meanwhile."""
        shared = self._shared
        wanted = max(self._min, shared.config.max_khz * shared.min_perf_pct // 100)
        above = [khz for khz in shared.config.available_khz if khz >= wanted]
        return min(self.max_khz(), min(above, default=max(wanted, shared.config.min_khz)))

    def busy_khz(self) -> int:
        """Return the clock of a busy CPU under the limits, governor and energy preference."""
        shared, table = self._shared, self._shared.config.available_khz
        least, khz = self.min_khz(), self.max_khz()
        if self.governor == "powersave" and not self._active:
            return least
        if self.governor == "userspace":
            khz = self._userspace_khz()
        # A table driver boosts only from its top entry.
        if table and khz == max(table) and self._boost:
            khz = shared.config.max_khz
        beyond_stock = max(0, self._epp_value - _STOCK_EPP) / _STOCK_EPP
        share = max(0.5, 1 - shared.epp_ceiling_drop * beyond_stock)
        return max(least, min(khz, round(shared.sustained_khz * share)))

    @property
    def follows_load(self) -> bool:
        """Whether the governor lowers the clock of an idle CPU."""
        return self.governor not in ("performance", "userspace")

    @property
    def available_preferences(self) -> str:
        """What `energy_performance_available_preferences` reads."""
        config = self._shared.config
        if config.driver == "amd-pstate-epp" and self._pins_epp:
            return "performance"
        return " ".join(config.epp.words if config.epp else ())

    def describe(self) -> GovernorSnapshot:
        """Return the governor in force, as a preset and in the kernel's own words."""
        native = f"{self.governor} epp={self._show_epp()}" if self._epp else self.governor
        if self.governor == "performance":
            return GovernorSnapshot("performance", native)
        if self.governor == "userspace" or (self.governor == "powersave" and not self._active):
            return GovernorSnapshot("custom", native)
        thrifty = self.governor == "conservative" or self._epp_value > _STOCK_EPP
        return GovernorSnapshot("efficiency" if thrifty else "balanced", native)

    def set_boost(self, on: bool) -> None:
        """Switch boost, as the global switch does for every policy."""
        self._boost = on

    @property
    def _active(self) -> bool:
        return self._shared.config.driver in _ACTIVE_DRIVERS

    @property
    def _pins_epp(self) -> bool:
        return self._active and self.governor == "performance"

    @property
    def _epp_value(self) -> int:
        word = self._show_epp()
        return int(word) if word.isdecimal() else _EPP_VALUES.get(word, _STOCK_EPP)

    def _step(self, khz: int) -> int:
        """Within the range, and down to an entry of the table if there is one."""
        config = self._shared.config
        if table := config.available_khz:
            return max((entry for entry in table if entry <= khz), default=min(table))
        return max(config.min_khz, min(khz, config.max_khz))

    def _adjustment(self, wanted: int, effective: int) -> Adjustment:
        config = self._shared.config
        if wanted == effective:
            return None
        within = config.available_khz and config.min_khz <= wanted <= config.max_khz
        return "quantized" if within else "clamped"

    def _write_max(self, text: str) -> Adjustment:
        self._max = _frequency(text)
        return self._adjustment(self._max, self.max_khz())

    def _write_min(self, text: str) -> Adjustment:
        self._min = _frequency(text)
        return self._adjustment(self._min, self.min_khz())

    def _userspace_khz(self) -> int:
        return max(self.min_khz(), min(self._step(self._setspeed), self.max_khz()))

    def _show_setspeed(self) -> object:
        return self._userspace_khz() if self.governor == "userspace" else "<unsupported>"

    def _write_setspeed(self, text: str) -> Adjustment:
        if self.governor != "userspace":
            raise WriteRejected("einval")
        self._setspeed = _frequency(text)
        return self._adjustment(self._setspeed, self._userspace_khz())

    def _show_governor(self) -> str:
        return self.governor

    def _write_governor(self, text: str) -> Adjustment:
        if text not in self._shared.config.governors:
            raise WriteRejected("einval")
        if self.governor != "userspace":
            self._setspeed = self.busy_khz()
        self.governor = text
        return None

    def _show_epp(self) -> str:
        return "performance" if self._pins_epp else self._epp

    def _write_epp(self, text: str) -> Adjustment:
        config = self._shared.config
        assert config.epp
        if text not in config.epp.words:
            if not config.driver.startswith("intel") or not text.isdecimal():
                raise WriteRejected("einval")
            if (value := parse_number(text)) > max(_EPP_VALUES.values()):
                raise WriteRejected("einval")
            text = next((word for word, v in _EPP_VALUES.items() if v == value), str(value))
        if self._pins_epp and text != "performance":
            raise WriteRejected("ebusy")
        self._epp = config.epp.default if text == "default" else text
        return None

    def _show_boost(self) -> int:
        return int(self._boost)

    def _write_boost(self, text: str) -> Adjustment:
        if (wanted := parse_switch(text)) and not self._shared.boost:
            raise WriteRejected("einval")
        self._boost = wanted
        return None


def _frequency(text: str) -> int:
    if (khz := parse_number(text)) > _NO_LIMIT:
        raise WriteRejected("einval")
    return khz
