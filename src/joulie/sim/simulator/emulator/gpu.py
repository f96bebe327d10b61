"""What every emulated GPU has, whoever made it: a PCI device, a limit and a clock."""

import hashlib
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from joulie.api.units import Joules, Watts
from joulie.sim.simulator.emulator.layout import HwComponent, TreeLayout
from joulie.sim.simulator.emulator.snapshot import GovernorSnapshot
from joulie.sim.simulator.emulator.tree import FileTree, WriteResult
from joulie.sim.world.profiles.cluster import SpecNode
from joulie.sim.world.profiles.gpu_schema import GpuPci, Gpus
from joulie.sim.world.profiles.schema import PciDevice
from joulie.sim.world.profiles.values import hex_digits

_FIRST_GPU_BUS = 0x10


class GpuActivity(NamedTuple):
    """A GPU's power, energy, utilization and clock at one tick."""

    watts: Watts
    mean_watts: Watts  # since the tick before
    joules: Joules  # since this process's start
    utilization: float
    clock: float  # as a share of its clock without limits
    capped: bool


def declare_pci_device(layout: TreeLayout, bus: int, config: PciDevice | GpuPci, card: int) -> str:
    """Add a PCI device to the layout, and return its directory."""
    bus_id = f"0000:{bus:02x}:00.0"
    device = f"sys/devices/pci0000:{bus:02x}/{bus_id}"
    layout.fixed[f"{device}/class"] = f"0x{hex_digits(config.device_class, 6)}"
    layout.add_fixed(
        device,
        vendor=f"0x{hex_digits(config.vendor, 4)}",
        device=f"0x{hex_digits(config.device, 4)}",
    )
    layout.add_fixed(f"{device}/power", runtime_status="active")
    layout.add_link(f"sys/bus/pci/devices/{bus_id}", device)
    layout.add_link(f"{device}/subsystem", "sys/bus/pci")
    if config.drm:
        declare_drm_card(layout, device, card)
    return device


def declare_drm_card(layout: TreeLayout, device: str, card: int) -> None:
    """Add a DRM card of this device to the layout."""
    layout.add_class_device("drm", f"{device}/drm/card{card}")
    layout.add_link(f"{device}/drm/card{card}/device", device)


class EmulatedGpu(ABC):
    """The base of each vendor's GPU. Its defaults suit one whose clocks cannot be read or set."""

    def __init__(self, layout: TreeLayout, spec: SpecNode, index: int, driver: str) -> None:
        assert spec.hardware.gpus
        self.config: Gpus = spec.hardware.gpus
        self.index, self.component, self.lost = index, HwComponent(f"gpu{index}", "gpu"), False
        self.ignores_limit = False  # its power limit reads back, but does not bind
        digest = hashlib.sha256(f"{spec.name}/{index}".encode()).digest()
        self.uuid = f"GPU-{uuid.UUID(bytes=digest[:16])}"
        self.card = sum(other.drm for other in spec.hardware.pci) + index
        self.device = declare_pci_device(layout, _FIRST_GPU_BUS + index, self.config.pci, self.card)
        self.bus_id = self.device.rpartition("/")[2]
        layout.directories.add(f"sys/bus/pci/drivers/{driver}")
        layout.add_link(f"{self.device}/driver", f"sys/bus/pci/drivers/{driver}")
        self._hwmon_name = f"hwmon{max(2, spec.machine.sockets) + index}"
        self.hwmon = f"{self.device}/hwmon/{self._hwmon_name}"

    @property
    @abstractmethod
    def limit(self) -> Watts | None:
        """The power limit that its files show, or `None` if it has none of its own."""

    @abstractmethod
    def reload(self, joules: Joules) -> None:
        """Fall back to the defaults, as when the driver is loaded anew."""

    @abstractmethod
    def publish(self, tree: FileTree, activity: GpuActivity, enforced: Watts) -> None:
        """Write its readings. `enforced` is the power limit that the physics applies."""

    def resume(self, tree: FileTree) -> None:  # noqa: B027
        """Take up the counters of an existing tree."""

    def reset_idle(self) -> Iterator[WriteResult]:
        """Yield the settings that the driver forgets at a tick without work."""
        return iter(())

    def set_lost(self, tree: FileTree, lost: bool) -> None:
        """Take the GPU off the bus or bring it back, which hides or shows its hwmon device."""
        self.lost = lost
        tree.set_hidden(self.hwmon, lost)
        tree.set_hidden(f"sys/class/hwmon/{self._hwmon_name}", lost)

    @property
    def top_mhz(self) -> int | None:
        """The graphics clock of a busy GPU without limits, if it is known."""
        return None

    @property
    def clock_ceiling_mhz(self) -> int | None:
        """The highest graphics clock that its settings allow, if it is known."""
        return None

    @property
    def clock_limit(self) -> float:
        """The clock ceiling as a share of the top clock."""
        ceiling, top = self.clock_ceiling_mhz, self.top_mhz
        return min(1.0, ceiling / top) if ceiling and top else 1.0

    @property
    def governor(self) -> GovernorSnapshot | None:
        """The clock settings in force, if it has any."""
        return None

    def clocks_mhz(self, activity: GpuActivity) -> Mapping[str, int]:
        """Return the clock of each domain at this activity."""
        return {}

    def _declare_hwmon(self, layout: TreeLayout, name: str) -> None:
        layout.add_fixed(self.hwmon, name=name)
        layout.add_class_device("hwmon", self.hwmon)
        layout.add_link(f"{self.hwmon}/device", self.device)
