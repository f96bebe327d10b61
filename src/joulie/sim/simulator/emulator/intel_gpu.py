"""A discrete Intel GPU under i915 or xe: a limit and an energy counter, and no watts."""

from joulie.api.units import Joules, Watts, clamp
from joulie.sim.simulator.emulator.counters import EnergyCounterFile
from joulie.sim.simulator.emulator.gpu import EmulatedGpu, GpuActivity
from joulie.sim.simulator.emulator.layout import (
    Adjustment,
    TreeLayout,
    WritableAttribute,
    parse_number,
)
from joulie.sim.simulator.emulator.tree import FileTree
from joulie.sim.world.profiles.cluster import SpecNode

_ENERGY_UNIT_NJ = 61035


class EmulatedIntelGpu(EmulatedGpu):
    """One Intel GPU, which shows only a hwmon device."""

    def __init__(self, layout: TreeLayout, spec: SpecNode, index: int) -> None:
        assert spec.hardware.gpus
        intel, limits = spec.hardware.gpus.intel, spec.hardware.gpus.limits
        super().__init__(layout, spec, index, intel.driver)
        self._limit_uw = round(limits.current * 1e6)
        self._declare_hwmon(layout, intel.driver)
        channel = 2 if intel.driver == "xe" else 1
        power = f"{self.hwmon}/power{channel}"
        layout.fixed[f"{power}_rated_max"] = str(round(limits.default * 1e6))
        layout.fixed[f"{power}_max_interval"] = str(intel.max_interval_ms)
        layout.writable[f"{power}_max"] = WritableAttribute(
            self.component, lambda: self._limit_uw, self._write_limit, is_cap=True
        )
        # The driver widens the register, so its file does not wrap.
        energy = f"{self.hwmon}/energy{channel}_input"
        self._counter = EnergyCounterFile(layout, energy, _ENERGY_UNIT_NJ, 2**56, 1000)

    @property
    def limit(self) -> Watts | None:
        """The power limit, or `None` while it is lifted."""
        return self._limit_uw / 1e6 or None

    def reload(self, joules: Joules) -> None:
        """Return the limit to its default, and the energy counter to zero."""
        self._limit_uw = round(self.config.limits.default * 1e6)
        self._counter.restart(joules)

    def resume(self, tree: FileTree) -> None:
        """Take up the energy counter of an existing tree."""
        self._counter.resume()

    def publish(self, tree: FileTree, activity: GpuActivity, enforced: Watts) -> None:
        """Write the energy counter."""
        self._counter.publish(tree, activity.joules)

    def _write_limit(self, text: str) -> Adjustment:
        """Zero lifts the limit."""
        wanted, limits = parse_number(text), self.config.limits
        within = clamp(wanted / 1e6, limits.min_w, limits.max_w) if wanted else 0.0
        units_per_watt = 2**self.config.intel.power_unit_shift
        self._limit_uw = round(round(within * units_per_watt) / units_per_watt * 1e6)
        if self._limit_uw == wanted:
            return None
        return "quantized" if within == wanted / 1e6 else "clamped"
