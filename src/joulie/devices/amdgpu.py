"""AMD GPUs, through the hwmon files of the amdgpu driver."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from joulie.devices import sysfs
from joulie.devices.faults import DeviceError
from joulie.devices.model import (
    GpuDevice,
    PowerLimit,
    Sensor,
    gpu_key,
    read_int_setting,
    read_micro,
    read_rating,
)
from joulie.devices.pci import PciGpu

# Many cards give a minimum of 0, under which they would crawl.
_FLOOR_OF_MAXIMUM = 0.1
_NAMES = {
    "0x7408": "AMD Instinct MI250X",
    "0x740c": "AMD Instinct MI250X/MI250",
    "0x740f": "AMD Instinct MI210",
    "0x7448": "AMD Radeon PRO W7900",
    "0x74a1": "AMD Instinct MI300X",
}


class AmdGpus:
    """Discovers the power limits and sensors of AMD GPUs.

    Reading a suspended card would wake it, so it is reported as it was last seen.
    """

    def __init__(self) -> None:
        self._last_seen: dict[str, GpuDevice] = {}

    def discover(self, device: PciGpu, hwmon: Path) -> GpuDevice | None:
        """Read one card, or return `None` for an APU, which shares the CPU's limit."""
        if (known := self._last_seen.pop(device.bus_id, None)) and device.suspended:
            gpu = known
        elif sysfs.present(hwmon / "power1_cap"):
            gpu = self._read(device, hwmon)
        else:
            return None
        if not (gpu.limit and gpu.limit.setting.fault):
            self._last_seen[device.bus_id] = gpu
        return gpu

    def _read(self, device: PciGpu, hwmon: Path) -> GpuDevice:
        bus_id = device.bus_id
        name = sysfs.text_or_empty(device.path / "product_name") or _NAMES.get(device.device_id, "")
        setting = read_int_setting(
            gpu_key(bus_id),
            f"GPU {bus_id}",
            hwmon / "power1_cap",
            "µW",
            default=sysfs.number_or_none(hwmon / "power1_cap_default"),
        )
        if setting.value == 0:
            return GpuDevice("amd", bus_id, name, secondary=True)

        def write(microwatts: int) -> None:
            self._last_seen.pop(bus_id, None)
            setting.write(microwatts)

        most = read_rating(hwmon / "power1_cap_max")
        least = read_rating(hwmon / "power1_cap_min") or round(_FLOOR_OF_MAXIMUM * (most or 0))
        limit = PowerLimit(replace(setting, write=write), least, most)
        return GpuDevice("amd", bus_id, name, limit, Sensor(partial(_watts, device, hwmon)))


def _watts(device: PciGpu, hwmon: Path) -> float:
    if device.suspended:
        raise DeviceError("it is suspended")
    try:
        return read_micro(hwmon / "power1_average")
    except DeviceError:
        return read_micro(hwmon / "power1_input")
