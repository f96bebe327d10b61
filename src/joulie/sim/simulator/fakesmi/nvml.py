"""An emulated NVIDIA GPU, and the fields that `--query-gpu` reads from it."""

import time
from pathlib import Path

from .host import ToolExit, ToolHost, numbered, read, read_integer, whole_number

UNAVAILABLE = "[N/A]"
_NO_DRIVER = (
    "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver. "
    "Make sure that the latest NVIDIA driver is installed and running."
)
# By the file in the state directory that brings it about: the exit code and the reason.
_INIT_FAILURES = {
    "driver_upgraded": (18, "Driver/library version mismatch"),
    "gpu_access_lost": (255, "Unknown Error"),
}

# Each field by its canonical name: its file and its unit.
FIELDS = {
    "index": ("", ""),
    "name": ("name", ""),
    "uuid": ("uuid", ""),
    "pci.bus_id": ("pci_bus_id", ""),
    "driver_version": ("../driver_version", ""),
    "power.draw": ("power_draw_mw", "W"),
    "power.limit": ("power_limit_mw", "W"),
    "power.default_limit": ("power_default_limit_mw", "W"),
    "power.min_limit": ("power_min_limit_mw", "W"),
    "power.max_limit": ("power_max_limit_mw", "W"),
    "enforced.power.limit": ("enforced_power_limit_mw", "W"),
    "utilization.gpu": ("utilization_gpu_pct", "%"),
    "persistence_mode": ("persistence_mode", ""),
    "pstate": ("pstate", ""),
    "clocks.current.sm": ("clocks_sm_mhz", "MHz"),
    "clocks.current.graphics": ("clocks_sm_mhz", "MHz"),
    "clocks.current.memory": ("clocks_mem_mhz", "MHz"),
    "clocks.max.sm": ("clocks_max_sm_mhz", "MHz"),
    "clocks.max.graphics": ("clocks_max_sm_mhz", "MHz"),
    "clocks.max.memory": ("clocks_max_mem_mhz", "MHz"),
    "clocks_event_reasons.active": ("clocks_event_reasons", ""),
}
ALIASES = {
    "gpu_name": "name",
    "gpu_uuid": "uuid",
    "gpu_bus_id": "pci.bus_id",
    "clocks.sm": "clocks.current.sm",
    "clocks.gr": "clocks.current.graphics",
    "clocks.mem": "clocks.current.memory",
    "clocks.max.gr": "clocks.max.graphics",
    "clocks.max.mem": "clocks.max.memory",
    "clocks_throttle_reasons.active": "clocks_event_reasons.active",
}


class FakeNvidiaGpu:
    """One NVIDIA GPU, read from its directory under `state/nvml`."""

    def __init__(self, index: int, directory: Path) -> None:
        self.index, self.directory = index, directory
        self.bus_id = read(directory / "pci_bus_id")
        self.lost = (directory / "lost").exists()

    @property
    def handle_error(self) -> str:
        """The message that nvidia-smi prints for a lost GPU."""
        short_id = self.bus_id[4:]
        return (
            f"Unable to determine the device handle for GPU{self.index}: {short_id}: Unknown Error"
        )

    def is_named(self, identifier: str) -> bool:
        """Return whether this is its index, UUID or bus id, whose domain may be short or absent."""
        wanted = identifier.strip().lower()
        if ":" in wanted:
            return wanted.rjust(len(self.bus_id), "0") == self.bus_id.lower() or (
                wanted == self.bus_id.lower().partition(":")[2]
            )
        return whole_number(wanted) == self.index or wanted == self.cell("uuid").lower()

    def cell(self, field: str, *, units: bool = False) -> str:
        """Return a field as a query prints it. Text in place of a number, like `[N/A]`, stays."""
        if field == "index":
            return str(self.index)
        file, unit = FIELDS[field]
        text = read(self.directory / file) or UNAVAILABLE
        if not unit or (number := whole_number(text)) is None:
            return text
        if field == "enforced.power.limit":
            # The driver enforces a lower limit at once; the file follows only at the next tick.
            number = min(number, read_integer(self.directory / "power_limit_mw") or number)
        text = f"{number / 1000:.2f}" if unit == "W" else str(number)
        return f"{text} {unit}" if units else text


def find_gpus(host: ToolHost, identifiers: str | None) -> list[FakeNvidiaGpu]:
    """Return the GPUs that `-i` names, or all. Exits as nvidia-smi does if there are none."""
    if not (host.state / "nvml").is_dir():
        raise ToolExit(9, _NO_DRIVER)
    for marker, (code, reason) in _INIT_FAILURES.items():
        if (host.state / marker).exists():
            raise ToolExit(code, f"Failed to initialize NVML: {reason}")
    gpus = [FakeNvidiaGpu(index, path) for index, path in numbered(host.state / "nvml", "gpu")]
    named = [
        next((gpu for gpu in gpus if gpu.is_named(each)), None)
        for each in ([] if identifiers is None else identifiers.split(","))
    ]
    if not gpus or None in named:
        raise ToolExit(6, "No devices were found")
    return [gpu for gpu in dict.fromkeys(named) if gpu] or gpus


def wait_for_driver(host: ToolHost, gpus: list[FakeNvidiaGpu]) -> None:
    """Take as long as the driver needs to set up each of these GPUs that lacks persistence mode."""
    if milliseconds := read_integer(host.state / "gpu_init_ms"):
        cold = sum(gpu.cell("persistence_mode") == "Disabled" for gpu in gpus)
        time.sleep(cold * milliseconds / 1000)
