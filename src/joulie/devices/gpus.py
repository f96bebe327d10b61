"""Finds this node's GPUs, of every vendor. It only reads."""

from dataclasses import dataclass
from pathlib import Path

from joulie.devices.amdgpu import AmdGpus
from joulie.devices.faults import DeviceError
from joulie.devices.intel_gpu import discover_intel
from joulie.devices.model import GpuDevice
from joulie.devices.nvidia import NvidiaGpus
from joulie.devices.pci import PciBus, PciGpu
from joulie.devices.tool import NOT_INSTALLED, VendorTool

# Exit statuses of an nvidia-smi that is installed on a node with nothing for it to do.
_NO_NVIDIA_GPU = (6, 9, 12, NOT_INSTALLED)
_MISSING_DRIVER = {
    "amd": ("no amdgpu hwmon device", "load the amdgpu driver"),
    "intel": ("no i915 or xe hwmon device with a power limit", "load the i915 or xe driver"),
}


@dataclass(frozen=True)
class GpuInventory:
    """The GPUs that one discovery found, and what it may have missed."""

    vendor: str = ""  # of the first GPU, or of those that could not be listed
    gpus: tuple[GpuDevice, ...] = ()
    lost: int = 0  # GPUs that are there but missing from `gpus`, so that any total is partial
    faults: tuple[DeviceError, ...] = ()  # why the list is or may be incomplete


class GpuFinder:
    """Discovers the GPUs of every vendor.

    Keep one for the life of the process: it reports a GPU that it has seen and lost as a fault.
    """

    def __init__(self, sys_root: Path, nvidia_smi: VendorTool) -> None:
        self._bus = PciBus(sys_root)
        self._nvidia = NvidiaGpus(nvidia_smi)
        self._amd = AmdGpus()
        self._seen: dict[str, str] = {}  # vendors, by bus id

    def discover(self, labelled_vendor: str = "") -> GpuInventory:
        """List the GPUs, blocking while a tool runs. Those of `labelled_vendor` are expected."""
        devices = self._bus.gpus()
        expected = {labelled_vendor, *self._seen.values()}
        nvidia_devices = sum(device.vendor == "nvidia" for device in devices)
        nvidia = self._discover_nvidia(nvidia_devices, "nvidia" in expected)
        gpus = (*nvidia.gpus, *filter(None, map(self._discover_hwmon, devices)))
        self._seen |= {gpu.bus_id: gpu.vendor for gpu in gpus}
        if gpus or nvidia.faults:
            unexplained = [d for d in devices if not (nvidia.faults and d.vendor == "nvidia")]
            silent = self._silent(unexplained, {gpu.bus_id for gpu in gpus})
            vendor = nvidia.vendor or gpus[0].vendor
            return GpuInventory(vendor, gpus, nvidia.lost + len(silent), (*nvidia.faults, *silent))

        # Integrated GPUs are no fault: Intel's have no hwmon, and AMD's no limit in theirs.
        if any(device.vendor == "amd" and not device.hwmon("amdgpu") for device in devices):
            expected.add("amd")
        elif any(device.vendor == "amd" for device in devices):
            expected.discard("amd")
        for vendor, (cause, remedy) in _MISSING_DRIVER.items():
            if vendor in expected:
                fault = DeviceError(f"gpu inventory failed: {cause} under bus/pci/devices", remedy)
                return GpuInventory(vendor, faults=(fault,))
        return GpuInventory()

    def _silent(self, devices: list[PciGpu], listed: set[str]) -> list[DeviceError]:
        """Return a fault for each unlisted card on the bus that has worked, or whose like does."""
        # A container may rightly be given only some of a node's NVIDIA GPUs.
        working = {d.device_id for d in devices if d.bus_id in listed and d.vendor != "nvidia"}
        return [
            DeviceError(f"GPU {device.bus_id} does not answer", "check the kernel log")
            for device in devices
            if device.bus_id not in listed
            and (device.bus_id in self._seen or device.device_id in working)
        ]

    def _discover_nvidia(self, on_bus: int, expected: bool) -> GpuInventory:
        try:
            listing = self._nvidia.discover()
        except DeviceError as exc:
            if exc.code in _NO_NVIDIA_GPU and not (on_bus or expected):
                return GpuInventory()
            fault = DeviceError(f"gpu inventory failed: {exc.cause}", exc.remedy, exc.code)
            return GpuInventory("nvidia", lost=on_bus, faults=(fault,))
        return GpuInventory("nvidia", listing.gpus, len(listing.lost), listing.lost)

    def _discover_hwmon(self, device: PciGpu) -> GpuDevice | None:
        if device.vendor == "amd" and (hwmon := device.hwmon("amdgpu")):
            return self._amd.discover(device, hwmon)
        if device.vendor == "intel" and (hwmon := device.hwmon("i915", "xe")):
            return discover_intel(device, hwmon)
        return None
