"""The hwmon device through which the kernel caps one EPYC socket."""

from joulie.api.units import Watts
from joulie.sim.simulator.emulator.layout import (
    Adjustment,
    HwComponent,
    TreeLayout,
    WritableAttribute,
    parse_number,
)
from joulie.sim.simulator.emulator.tree import FileTree
from joulie.sim.world.profiles.schema import Hsmp

_DEVICE = "sys/devices/platform/amd_hsmp"
_MILLIWATT_UW = 1000


class EmulatedHsmpSocket:
    def __init__(self, layout: TreeLayout, config: Hsmp, socket: int) -> None:
        self._most_uw, self._cap_uw = config.cap_max_uw, config.cap_default_uw
        directory = f"{_DEVICE}/hwmon/hwmon{socket}"
        self._input = f"{directory}/power1_input"
        layout.add_fixed(directory, name="amd_hsmp_hwmon", power1_cap_max=config.cap_max_uw)
        layout.add_class_device("hwmon", directory)
        layout.add_link(f"{directory}/device", _DEVICE)
        layout.add_link("sys/bus/platform/devices/amd_hsmp", _DEVICE)
        layout.readings[self._input] = "0"
        layout.writable[f"{directory}/power1_cap"] = WritableAttribute(
            HwComponent(f"cpu{socket}", "cpu"), lambda: self._cap_uw, self._write_cap, is_cap=True
        )

    @property
    def limit(self) -> Watts:
        return self._cap_uw / 1e6

    def publish(self, tree: FileTree, watts: Watts) -> None:
        tree.publish(self._input, round(watts * 1000) * _MILLIWATT_UW)

    def _write_cap(self, text: str) -> Adjustment:
        wanted = parse_number(text)
        self._cap_uw = min(wanted // _MILLIWATT_UW * _MILLIWATT_UW, self._most_uw)
        if wanted > self._most_uw:
            return "clamped"
        return None if self._cap_uw == wanted else "quantized"
