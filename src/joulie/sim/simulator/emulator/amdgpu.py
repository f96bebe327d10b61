"""An AMD GPU under amdgpu: its hwmon device, and the clocks of `amd_dpm`."""

from collections.abc import Mapping

from joulie.api.units import Joules, Watts
from joulie.sim.simulator.emulator.amd_dpm import PowerManagement
from joulie.sim.simulator.emulator.gpu import Activity, Gpu, declare_drm_card
from joulie.sim.simulator.emulator.layout import Knob, Layout, Outcome, Refused, parse_number
from joulie.sim.simulator.emulator.snapshot import Governor
from joulie.sim.simulator.emulator.tree import Tree
from joulie.sim.world.profiles.cluster import SpecNode

_WATT_UW = 10**6


class AmdGpu(Gpu):
    """Of a package with two dies, the first reports and caps both."""

    def __init__(self, layout: Layout, spec: SpecNode, index: int) -> None:
        super().__init__(layout, spec, index, "amdgpu")
        stated, limits = self.stated, self.stated.limits
        self._secondary = stated.secondary_dies and index % 2 == 1
        self._cap_w = 0 if self._secondary else int(limits.current)
        self._declare_hwmon(layout, "amdgpu")
        layout.add_fixed(
            self.device, product_name=stated.product, vbios_version=stated.vbios_version
        )
        layout.add_fixed(f"state/amdgpu/card{self.card}", gfx_version=stated.gfx_version)
        layout.add_fixed(
            self.hwmon,
            power1_cap_min=int(limits.min_w) * _WATT_UW,
            power1_cap_max=int(limits.max_w) * _WATT_UW,
            power1_cap_default=0 if self._secondary else int(limits.default) * _WATT_UW,
        )
        layout.knobs[f"{self.hwmon}/power1_cap"] = Knob(
            self.part, lambda: self._cap_w * _WATT_UW, self._write_cap, is_cap=True
        )
        sensors = ("input", "average") if stated.power_sensor == "both" else (stated.power_sensor,)
        self._sensors = () if self._secondary else sensors
        layout.readings |= {f"{self.hwmon}/power1_{sensor}": "0" for sensor in self._sensors}
        for partition in range(stated.partition_nodes):
            number = index * stated.partition_nodes + partition
            card = self.card - index + stated.count + number
            declare_drm_card(layout, f"sys/devices/platform/amdgpu_xcp_{number}", card)
        self._dpm = stated.dpm and PowerManagement(layout, self.device, self.part, stated.dpm)

    @property
    def limit(self) -> Watts | None:
        return None if self._secondary else self._cap_w

    @property
    def top_mhz(self) -> int | None:
        return self.stated.dpm.tables.sclk.max_mhz if self.stated.dpm else None

    @property
    def ceiling_mhz(self) -> int | None:
        return self._dpm.ceiling_mhz if self._dpm else None

    @property
    def governor(self) -> Governor | None:
        return self._dpm.governor if self._dpm else None

    def clocks_mhz(self, activity: Activity) -> Mapping[str, int]:
        return self._dpm.clocks_mhz(activity) if self._dpm else {}

    def reload(self, joules: Joules) -> None:
        self._cap_w = 0 if self._secondary else int(self.stated.limits.default)
        if self._dpm:
            self._dpm.reset()

    def publish(self, tree: Tree, activity: Activity, enforced: Watts) -> None:
        for sensor in self._sensors:
            watts = activity.watts if sensor == "input" else activity.mean_watts
            tree.publish(f"{self.hwmon}/power1_{sensor}", round(watts) * _WATT_UW)
        if self._dpm:
            self._dpm.publish(tree, activity)

    def _write_cap(self, text: str) -> Outcome:
        """Zero is a cap like any other, where the range includes it; it resets nothing."""
        wanted, limits = parse_number(text), self.stated.limits
        if self._secondary:
            raise Refused("einval")
        if not int(limits.min_w) <= wanted // _WATT_UW <= int(limits.max_w):
            raise Refused("reverted_out_of_range")
        self._cap_w = wanted // _WATT_UW
        return "quantized" if wanted % _WATT_UW else None
