"""GPUs on the PCI bus. Partitions and extra DRM nodes are not PCI devices, so each card is one."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from joulie.devices import sysfs

VENDORS = {"10de": "nvidia", "1002": "amd", "8086": "intel"}
_GPU_CLASSES = ("0x03", "0x12")  # display controller, processing accelerator
_ADDRESS = r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"


@dataclass(frozen=True)
class PciGpu:
    """One GPU's directory under `/sys/bus/pci/devices`."""

    path: Path
    vendor: str
    device_id: str  # like 0x74a1

    @property
    def bus_id(self) -> str:
        """The PCI address, like `0000:17:00.0`."""
        return self.path.name

    def hwmon(self, *names: str) -> Path | None:
        """Find the hwmon directory with one of these names. A driver reload changes its number."""
        hwmons = sysfs.children(self.path / "hwmon", r"hwmon[0-9]+")
        return next((path for path in hwmons if sysfs.text_or_empty(path / "name") in names), None)

    @property
    def suspended(self) -> bool:
        """Whether runtime power management has put the card to sleep."""
        return sysfs.text_or_empty(self.path / "power/runtime_status") == "suspended"


class PciBus:
    """Finds the GPUs on the PCI bus.

    A server has hundreds of PCI functions, so one that is no GPU is looked at only once.
    """

    def __init__(self, sys_root: Path) -> None:
        self._directory = sys_root / "bus/pci/devices"
        self._others: set[Path] = set()

    def gpus(self) -> list[PciGpu]:
        """List the NVIDIA, AMD and Intel GPUs that belong to this host."""
        paths = sysfs.children(self._directory, _ADDRESS)
        self._others.intersection_update(paths)
        found = []
        for path in paths:
            if path in self._others:
                continue
            kind, vendor_id = (sysfs.text_or_empty(path / name) for name in ("class", "vendor"))
            vendor = VENDORS.get(vendor_id.removeprefix("0x"))
            if not (vendor and kind.startswith(_GPU_CLASSES)):
                if kind and vendor_id:
                    self._others.add(path)
            elif not _not_our_card(path):
                found.append(PciGpu(path, vendor, sysfs.text_or_empty(path / "device")))
        return found


def _not_our_card(device: Path) -> bool:
    """Whether the device belongs to a virtual machine, or is a virtual function of a card."""
    with suppress(OSError):
        if (device / "driver").readlink().name == "vfio-pci":
            return True
    return sysfs.present(device / "physfn")
