"""An AMD GPU under amdgpu: its hwmon device, and the clocks of `amd_dpm`."""

from collections.abc import Mapping

from joulie.api.units import Joules, Watts
from joulie.sim.simulator.emulator.amd_dpm import EmulatedAmdDpm
from joulie.sim.simulator.emulator.gpu import EmulatedGpu, GpuActivity, declare_drm_card
from joulie.sim.simulator.emulator.layout import (
    Adjustment,
    TreeLayout,
    WritableAttribute,
    WriteRejected,
    parse_number,
)
from joulie.sim.simulator.emulator.snapshot import GovernorSnapshot
from joulie.sim.simulator.emulator.tree import FileTree
from joulie.sim.world.profiles.cluster import SpecNode

_WATT_UW = 10**6


class EmulatedAmdGpu(EmulatedGpu):
    """One AMD GPU. Of a package with two dies, the first reports and caps both."""

    def __init__(self, layout: TreeLayout, spec: SpecNode, index: int) -> None:
        super().__init__(layout, spec, index, "amdgpu")
        config, limits = self.config, self.config.limits
        self._secondary = config.secondary_dies and index % 2 == 1
        self._cap_w = 0 if self._secondary else int(limits.current)
        self._declare_hwmon(layout, "amdgpu")
        layout.add_fixed(
            self.device, product_name=config.product, vbios_version=config.vbios_version
        )
        layout.add_fixed(f"state/amdgpu/card{self.card}", gfx_version=config.gfx_version)
        layout.add_fixed(
            self.hwmon,
            power1_cap_min=int(limits.min_w) * _WATT_UW,
            power1_cap_max=int(limits.max_w) * _WATT_UW,
            power1_cap_default=0 if self._secondary else int(limits.default) * _WATT_UW,
        )
        layout.writable[f"{self.hwmon}/power1_cap"] = WritableAttribute(
            self.component, lambda: self._cap_w * _WATT_UW, self._write_cap, is_cap=True
        )
        sensors = ("input", "average") if config.power_sensor == "both" else (config.power_sensor,)
        self._sensors = () if self._secondary else sensors
        layout.readings |= {f"{self.hwmon}/power1_{sensor}": "0" for sensor in self._sensors}
        for partition in range(config.partition_nodes):
            number = index * config.partition_nodes + partition
            card = self.card - index + config.count + number
            declare_drm_card(layout, f"sys/devices/platform/amdgpu_xcp_{number}", card)
        self._dpm = config.dpm and EmulatedAmdDpm(layout, self.device, self.component, config.dpm)

    @property
    def limit(self) -> Watts | None:
        """The power cap, or `None` on a secondary die."""
        return None if self._secondary else self._cap_w

    @property
    def top_mhz(self) -> int | None:
        """The top of the graphics clock's table, if the card has one."""
        return self.config.dpm.tables.sclk.max_mhz if self.config.dpm else None

    @property
    def clock_ceiling_mhz(self) -> int | None:
        """The highest graphics clock that its power management allows."""
        return self._dpm.clock_ceiling_mhz if self._dpm else None

    @property
    def governor(self) -> GovernorSnapshot | None:
        """The clock settings in force, if the card has any."""
        return self._dpm.governor if self._dpm else None

    def clocks_mhz(self, activity: GpuActivity) -> Mapping[str, int]:
        """Return the clock of each domain at this activity."""
        return self._dpm.clocks_mhz(activity) if self._dpm else {}

    def reload(self, joules: Joules) -> None:
        """Return the cap and the clocks to their defaults."""
        self._cap_w = 0 if self._secondary else int(self.config.limits.default)
        if self._dpm:
            self._dpm.reset()

    def publish(self, tree: FileTree, activity: GpuActivity, enforced: Watts) -> None:
        """Write the power sensors and the clock tables."""
        for sensor in self._sensors:
            watts = activity.watts if sensor == "input" else activity.mean_watts
            tree.publish(f"{self.hwmon}/power1_{sensor}", round(watts) * _WATT_UW)
        if self._dpm:
            self._dpm.publish(tree, activity)

    def _write_cap(self, text: str) -> Adjustment:
        """Zero is a cap like any other, where the range includes it; it resets nothing."""
        wanted, limits = parse_number(text), self.config.limits
        if self._secondary:
            raise WriteRejected("einval")
        if not int(limits.min_w) <= wanted // _WATT_UW <= int(limits.max_w):
            raise WriteRejected("reverted_out_of_range")
        self._cap_w = wanted // _WATT_UW
        return "quantized" if wanted % _WATT_UW else None
