"""Finds the GPUs whose clocks can be steered. It only reads. Intel's have no such controls."""

import time
from dataclasses import dataclass
from pathlib import Path

from joulie.devices.amd_levels import AmdCard, discover_card
from joulie.devices.faults import DeviceError
from joulie.devices.nvidia_clocks import NvidiaCard, NvidiaClocks
from joulie.devices.pci import PciBus, PciGpu

_TABLE_SECONDS = 600.0
# With one GPU lost, the others take two calls each.
_PARTIAL_TABLE_SECONDS = 60.0


@dataclass(frozen=True)
class GpuClockInventory:
    """The GPUs that have clock controls, and the mechanism that sets them."""

    mechanism: str = ""
    nvidia: tuple[NvidiaCard, ...] = ()
    amd: tuple[AmdCard, ...] = ()
    faults: tuple[DeviceError, ...] = ()  # why some or all may be missing

    @property
    def writable(self) -> bool:
        """Whether there are such GPUs, and nothing is known to bar writing to them."""
        return bool(self.nvidia or self.amd) and all(card.writable for card in self.amd)


class GpuClockFinder:
    """Discovers the GPUs' clock controls.

    NVIDIA's clock tables are cached, so that a changed preset does not wait for the tool.
    """

    def __init__(self, sys_root: Path, nvidia: NvidiaClocks) -> None:
        self._bus = PciBus(sys_root)
        self._tool = nvidia
        self._nvidia: list[NvidiaCard] = []
        self._nvidia_faults: list[DeviceError] = []
        self._on_bus: list[str] = []
        self._tables_due = 0.0
        self._amd: dict[str, AmdCard] = {}

    def invalidate(self) -> None:
        """Drop the cached tables after the tool has failed, so that it is asked again."""
        self._tables_due = 0.0

    def discover(self, *, nvidia_expected: bool) -> GpuClockInventory:
        """Find the cards. With `nvidia_expected`, ask the tool even if none is on the bus."""
        devices = self._bus.gpus()
        on_bus = [device.bus_id for device in devices if device.vendor == "nvidia"]
        if not (on_bus or nvidia_expected):
            self._nvidia, self._nvidia_faults = [], []
        elif on_bus != self._on_bus or time.monotonic() >= self._tables_due:
            self._discover_nvidia(on_bus)
        self._on_bus, nvidia_faults = on_bus, self._nvidia_faults
        amd_faults = self._discover_amd([device for device in devices if device.vendor == "amd"])
        mechanism = "amdgpu-sysfs" if self._amd or amd_faults else ""
        return GpuClockInventory(
            "nvidia-smi" if self._nvidia or nvidia_faults else mechanism,
            tuple(self._nvidia),
            tuple(self._amd.values()),
            (*nvidia_faults, *amd_faults),
        )

    def _discover_nvidia(self, on_bus: list[str]) -> None:
        try:
            self._nvidia, faults = self._tool.discover(on_bus)
        except DeviceError as exc:
            self._nvidia, faults = [], [exc]
        self._nvidia_faults = faults
        keep = _PARTIAL_TABLE_SECONDS if faults else _TABLE_SECONDS
        self._tables_due = time.monotonic() + keep if self._nvidia else 0.0

    def _discover_amd(self, devices: list[PciGpu]) -> list[DeviceError]:
        known, self._amd, faults = self._amd, {}, []
        for device in devices:
            try:
                # Reading a suspended card would wake it.
                asleep = known.get(device.bus_id) if device.suspended else None
                if card := asleep or discover_card(device):
                    self._amd[device.bus_id] = card
            except DeviceError as exc:
                faults.append(exc)
        return faults
