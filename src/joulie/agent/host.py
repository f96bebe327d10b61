"""The node that the agent runs on: its devices, and its meters."""

import asyncio
import logging
import time
from functools import partial

from joulie.agent.inventory import CpuInventory
from joulie.agent.meter import EnergyMeter, MeteredDevice
from joulie.agent.restart import RestartTrigger
from joulie.agent.settings import Settings
from joulie.agent.worker import DriverWorker
from joulie.api.units import Watts
from joulie.devices.acpi_meter import discover_host_meter
from joulie.devices.cpufreq import read_clocks
from joulie.devices.cpus import CpuPackages, discover_cpus
from joulie.devices.faults import DeviceError
from joulie.devices.gpus import GpuFinder, GpuInventory
from joulie.devices.model import GpuDevice
from joulie.devices.tool import VendorTool
from joulie.devices.topology import read_boot_id, read_topology

log = logging.getLogger(__name__)

_DRIVER_SECONDS = 10.0
_TOOL_CALLS_ALLOWED_FOR = 4
# On a large machine the topology is thousands of files, and it hardly ever changes.
_TOPOLOGY_SECONDS = 300.0
# A meter that fails can fill the kernel's log, so it is left alone for this long.
_HOST_METER_SECONDS = 300.0
_LARGEST_HOST: Watts = 20_000.0


class HostDevices:
    """Discovers and meters the CPUs and GPUs of the machine that the agent runs on.

    It only reads. Whatever writes to these devices shares its workers and its `nvidia-smi`.
    """

    def __init__(self, settings: Settings, search_path: str) -> None:
        tool_timeout = settings.tools.timeout
        self.roots = settings.roots
        self.boot_id = read_boot_id(self.roots.proc)
        self.nvidia_smi = VendorTool("nvidia-smi", search_path, tool_timeout)
        self.cpu_worker = DriverWorker("CPU", _DRIVER_SECONDS)
        self.gpu_worker = DriverWorker(
            "GPU",
            _DRIVER_SECONDS + _TOOL_CALLS_ALLOWED_FOR * tool_timeout,
            progress=lambda: self.nvidia_smi.answers,
        )
        self.restart = RestartTrigger(settings.reconcile_interval)
        self.cpu_meter, self.gpu_meter = EnergyMeter("cpu"), EnergyMeter("gpu")
        self.host_meter = EnergyMeter("host")
        self.gpus: tuple[GpuDevice, ...] = ()  # as last discovered
        self._gpu_finder = GpuFinder(self.roots.sys, self.nvidia_smi)
        self._gpu_ids: dict[str, str] = {}
        self._found = CpuInventory()
        self._topology_due = 0.0

    async def find_cpus(self) -> CpuInventory:
        """Discover the CPUs and connect their meter. A failure becomes a fault in the result."""
        try:
            found = self._found = await self.cpu_worker.call(self._discover_cpus)
        except DeviceError as exc:
            found = CpuInventory(
                self._found.topology, self._found.clocks, CpuPackages(faults=(exc,))
            )
        sources = _cpu_sources(found.cpus)
        self.cpu_meter.connect(sources, max(0, (found.topology.sockets or 0) - len(sources)))
        return found

    async def find_gpus(self, labelled_vendor: str) -> GpuInventory:
        """Discover the GPUs and connect their meter. A failure becomes a fault in the result."""
        try:
            found = await self.gpu_worker.call(lambda: self._gpu_finder.discover(labelled_vendor))
        except DeviceError as exc:
            fault = DeviceError(f"gpu inventory failed: {exc.cause}", exc.remedy)
            found = GpuInventory(labelled_vendor, faults=(fault,))
        self.restart.note(found)
        self.gpus = found.gpus
        # A GPU keeps its number while others come and go, and so does its counter.
        for gpu in found.gpus:
            self._gpu_ids.setdefault(gpu.bus_id, f"gpu{len(self._gpu_ids)}")
        sources = [
            MeteredDevice(
                self._gpu_ids[gpu.bus_id],
                gpu.name,
                {gpu.bus_id: gpu.sensor} if gpu.sensor else {},
                gpu.limit.most if gpu.limit else None,
            )
            for gpu in found.gpus
            if not gpu.secondary
        ]
        self.gpu_meter.connect(sources, max(found.lost, len(self._gpu_ids) - len(found.gpus)))
        return found

    async def keep_finding_host_meter(self) -> None:
        """Connect the host's meter while there is one that reads, until cancelled."""
        worker, last = DriverWorker("ACPI power meter", _DRIVER_SECONDS), ""
        while True:
            try:
                sensor, fault = await worker.call(partial(discover_host_meter, self.roots.sys)), ""
            except DeviceError as exc:
                sensor, fault = None, str(exc)
            self.host_meter.connect(
                [MeteredDevice("host", "acpi", {"acpi": sensor}, _LARGEST_HOST)] if sensor else []
            )
            if fault and fault != last:
                log.warning("the host's power is not measured: %s", fault)
            last = fault
            await asyncio.sleep(_HOST_METER_SECONDS)

    @property
    def cpu_flags(self) -> frozenset[str]:
        """The CPU's feature flags, from `/proc/cpuinfo`."""
        return self._found.topology.flags

    async def cpu_watts(self) -> Watts | None:
        """The latest power of all CPU packages together, or `None` if any is unknown."""
        return self.cpu_meter.latest().watts

    def _discover_cpus(self) -> CpuInventory:
        topology, clocks = self._found.topology, self._found.clocks
        if due := time.monotonic() >= self._topology_due:
            topology = read_topology(self.roots.sys, self.roots.proc)
            self._topology_due = time.monotonic() + _TOPOLOGY_SECONDS
        if due or clocks is None:
            clocks = read_clocks(self.roots.sys)
        cpus = discover_cpus(self.roots.sys, topology.vendor)
        return CpuInventory(topology, clocks, cpus, cpus.sensor_faults())


def _cpu_sources(cpus: CpuPackages) -> list[MeteredDevice]:
    zones = iter(cpus.rapl.zones)
    return [
        MeteredDevice(
            f"cpu{package.index}",
            f"package-{package.index}",
            {
                next(zones).path.name if sensor.counter else f"{cpus.meter}{package.index}": sensor
                for sensor in package.sensors
            },
            package.tdp,
        )
        for package in cpus.packages
    ]
