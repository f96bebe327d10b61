"""Finds the node's CPU packages and GPUs with the agent's drivers, and measures their draw."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Literal, TypeAlias

from joulie.agent.host import HostDevices
from joulie.agent.meter import EnergyMeter, MeteredDevice
from joulie.api.units import Seconds, Watts
from joulie.devices import nvidia, sysfs
from joulie.devices.faults import DeviceError, combined
from joulie.devices.model import GpuDevice, PowerLimit, Sensor

Part: TypeAlias = Literal["cpu", "gpu"]

_SAMPLE_SECONDS = 1.0
_GPU_MECHANISMS = {"nvidia": "nvidia-smi", "amd": "amdgpu-hwmon", "intel": "intel-hwmon"}


@dataclass(frozen=True)
class Timer:
    """The selftest's clock, which tests replace."""

    now: Callable[[], Seconds] = time.monotonic
    sleep: Callable[[Seconds], Awaitable[None]] = asyncio.sleep


@dataclass(frozen=True)
class Processor:
    """One CPU package or one GPU, under a name that says nothing about the machine."""

    name: str
    model: str
    mechanism: str  # of its power limit
    limits: tuple[PowerLimit, ...]
    sensors: tuple[Sensor, ...]
    rated: Watts | None
    fault: DeviceError | None  # why it has no power limit


class Processors:
    """The CPU packages and the GPUs of this node. It only reads."""

    def __init__(self, host: HostDevices, timer: Timer) -> None:
        self.faults: dict[Part, tuple[DeviceError, ...]] = {}  # why some may be missing
        self.gpu_names: dict[str, str] = {}  # by bus id
        self._host, self._timer = host, timer
        self._nvidia: set[str] = set()  # their bus ids

    async def find(self, part: Part) -> list[Processor]:
        """Discover the devices anew, with the present values of their limits."""
        if part == "gpu":
            inventory = await self._host.find_gpus("")
            self.faults[part] = inventory.faults
            self._nvidia |= {gpu.bus_id for gpu in inventory.gpus if gpu.vendor == "nvidia"}
            return [self._gpu(gpu) for gpu in inventory.gpus if not gpu.secondary]
        found = await self._host.find_cpus()
        cpus = found.cpus
        self.faults[part] = found.unmeasurable if cpus.packages else cpus.faults
        return [
            Processor(
                f"cpu{package.index}",
                found.topology.model,
                cpus.limiter or "",
                package.limits,
                package.sensors,
                package.tdp,
                combined(cpus.faults) if cpus.faults else None,
            )
            for package in cpus.packages
        ]

    async def measure(
        self, part: Part, seconds: Seconds, check: Callable[[], None]
    ) -> dict[str, Watts]:
        """Measure each device's mean draw, calling `check` before each sample.

        A device is left out unless more than half of its samples can be believed.
        """
        meter, samples = EnergyMeter(part, self._timer.now), defaultdict(list)
        worker = self._host.cpu_worker if part == "cpu" else self._host.gpu_worker
        count, start = max(1, math.floor(seconds / _SAMPLE_SECONDS)), self._timer.now()
        for index in range(count + 1):
            due = start + seconds * index / count
            # A slow tool must not squeeze the samples together, or a counter would not move.
            await self._timer.sleep(max(due - self._timer.now(), seconds / count / 2) * bool(index))
            check()
            if part == "gpu" or not index:  # an NVIDIA GPU's draw is read when it is discovered
                meter.connect([_metered(device) for device in await self.find(part)])
            with suppress(DeviceError):
                await worker.call(meter.sample)
                for device in meter.latest().parts if index else ():
                    samples[device.id].append(device.watts)
        means = {name: fmean(each) for name, each in samples.items() if 2 * len(each) > count}
        return {name: round(watts, 1) for name, watts in means.items() if watts > 0}

    async def gpu_utilisation(self) -> dict[str, int]:
        """Read the percentage of time that each GPU is busy, for those that tell it."""
        by_bus = {
            bus_id: sysfs.text_or_empty(
                self._host.roots.sys / "bus/pci/devices" / bus_id / "gpu_busy_percent"
            )
            for bus_id in self.gpu_names
        }
        for row in await self._ask_nvidia("utilization.gpu"):
            if address := nvidia.BUS_ID.fullmatch(row["pci.bus_id"]):
                by_bus[address[1].lower()] = row["utilization.gpu"]
        return {
            name: int(by_bus[bus_id])
            for bus_id, name in self.gpu_names.items()
            if by_bus[bus_id].isdecimal()
        }

    async def nvidia_driver(self) -> str | None:
        """Read the version of NVIDIA's driver, if there is one."""
        versions = (row["driver_version"] for row in await self._ask_nvidia("driver_version"))
        return next((each for each in versions if each.replace(".", "").isdecimal()), None)

    async def _ask_nvidia(self, field: str) -> list[dict[str, str]]:
        """Ask each NVIDIA GPU alone, since one that is lost would fail the call for all."""
        fields, rows = ("index", "name", "pci.bus_id", field), []
        for bus_id in sorted(self._nvidia):
            ask = partial(nvidia.query, self._host.nvidia_smi, fields, "-i", bus_id)
            with suppress(DeviceError):
                rows += (await self._host.gpu_worker.call(ask))[1]
        return rows

    def _gpu(self, gpu: GpuDevice) -> Processor:
        return Processor(
            self.gpu_names.setdefault(gpu.bus_id, f"gpu{len(self.gpu_names)}"),
            gpu.name,
            _GPU_MECHANISMS[gpu.vendor],
            (gpu.limit,) if gpu.limit else (),
            (gpu.sensor,) if gpu.sensor else (),
            gpu.limit.most if gpu.limit else None,
            gpu.fault,
        )


def _metered(device: Processor) -> MeteredDevice:
    sensors = {f"{device.name}/{index}": each for index, each in enumerate(device.sensors)}
    return MeteredDevice(device.name, device.model, sensors, device.rated)
