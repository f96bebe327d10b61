"""Examines the node with the agent's own drivers. It writes nothing."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from joulie.api.units import Seconds, Watts
from joulie.devices.cpufreq import discover_policies, read_clocks
from joulie.devices.cpus import CpuPackages, discover_cpus
from joulie.devices.faults import DeviceError, combined
from joulie.devices.gpus import GpuFinder
from joulie.devices.load import Unreadable, load_per_cpu
from joulie.devices.model import CpuPackage, GpuDevice, Sensor, settings_of
from joulie.devices.settings import HostRoots
from joulie.devices.tool import VendorTool
from joulie.devices.topology import read_topology
from joulie.doctor.report import VERSION, CpuFinding, Findings, GpuFinding, LoadFinding, Problem
from joulie.nodecontrol.metering import (
    EnergyCounter,
    count_reading,
)

_LOOK_AT_THE_DRIVER = "check the driver's messages in the kernel log"

# Sensors, each with the rated watts of its device.
Sensors = Mapping[Sensor, Watts | None]
Samples = Mapping[Sensor, Watts | DeviceError]


@dataclass(frozen=True)
class PowerSampler:
    """Measures several sensors over the same seconds, by the rules of the agent's meter."""

    seconds: Seconds
    clock: Callable[[], Seconds] = time.monotonic
    sleep: Callable[[Seconds], None] = time.sleep

    def measure(self, sensors: Sensors) -> Samples:
        """Return each sensor's watts or its fault. It waits only if there are counters."""
        first = {
            sensor: self._read(sensor, rated, EnergyCounter()) for sensor, rated in sensors.items()
        }
        if any(
            sensor.counter and isinstance(energy, EnergyCounter) for sensor, energy in first.items()
        ):
            self.sleep(self.seconds)
        samples: dict[Sensor, Watts | DeviceError] = {}
        for sensor, energy in first.items():
            if sensor.counter and isinstance(energy, EnergyCounter):
                energy = self._read(sensor, sensors[sensor], energy)
            samples[sensor] = energy if isinstance(energy, DeviceError) else _watts(sensor, energy)
        return samples

    def _read(
        self, sensor: Sensor, rated: Watts | None, energy: EnergyCounter
    ) -> EnergyCounter | DeviceError:
        try:
            return count_reading(energy, sensor, sensor.read(), self.clock(), rated)
        except DeviceError as exc:
            return exc


def _watts(sensor: Sensor, energy: EnergyCounter) -> Watts | DeviceError:
    if energy.watts is None:
        return DeviceError("the reading is impossible for this device, or its counter was reset")
    if sensor.counter and not energy.watts:
        return DeviceError("the energy counter stands still", "try a longer --sample")
    return energy.watts


def examine(roots: HostRoots, nvidia_smi: VendorTool, sampler: PowerSampler) -> Findings:
    """Find what the node can measure and cap, and the cause and remedy for what it cannot."""
    topology = read_topology(roots.sys, roots.proc)
    cpus = discover_cpus(roots.sys, topology.vendor)
    gpus = GpuFinder(roots.sys, nvidia_smi).discover()
    sensors = {sensor: package.tdp for package in cpus.packages for sensor in package.sensors}
    sensors |= {
        gpu.sensor: gpu.limit.most if gpu.limit else None for gpu in gpus.gpus if gpu.sensor
    }
    samples = sampler.measure(sensors)

    problems: list[Problem] = []
    clocks = read_clocks(roots.sys)
    power = _cpu_power(cpus, topology.sockets, samples, problems)
    mechanism = _cpu_mechanism(cpus, roots.sys, problems)
    tdps = [package.tdp for package in cpus.packages if package.tdp]
    cpu = CpuFinding(
        model=topology.model or None,
        sockets=topology.sockets or len(cpus.packages) or None,
        online_cpus=topology.online_cpus,
        power_watts=power,
        tdp_watts_per_socket=min(tdps, default=None),
        cappable=mechanism is not None,
        mechanism=mechanism,
        driver=clocks.driver or None if clocks else None,
        meter=cpus.meter or None,
        limit_watts_per_socket=max(filter(None, map(_limit_watts, cpus.packages)), default=None),
    )
    problems += [Problem.of("GPUs", fault, _LOOK_AT_THE_DRIVER) for fault in gpus.faults]
    found = [_gpu(gpu, samples, problems) for gpu in gpus.gpus]
    return Findings(VERSION, cpu, found, _load(roots, problems), problems)


def _limit_watts(package: CpuPackage) -> Watts | None:
    dies = [limit.watts for limit in package.limits]
    return sum(filter(None, dies)) if all(dies) else None


def _cpu_power(
    cpus: CpuPackages, sockets: int | None, samples: Samples, problems: list[Problem]
) -> Watts | None:
    sensors = [sensor for package in cpus.packages for sensor in package.sensors]
    measured = sum(bool(package.sensors) for package in cpus.packages)
    if sensors and measured < max(sockets or 0, len(cpus.packages)):
        outcome: Watts | DeviceError = DeviceError(f"only {measured} of the sockets have a sensor")
    else:
        outcome = _total(sensors, samples) if sensors else combined(cpus.faults)
    if isinstance(outcome, DeviceError):
        problems.append(Problem.of("CPU power", outcome, _LOOK_AT_THE_DRIVER))
        return None
    return outcome


def _cpu_mechanism(cpus: CpuPackages, sys_root: Path, problems: list[Problem]) -> str | None:
    faults = [*cpus.faults, *_limit_faults(cpus)]
    if faults:
        problems.append(Problem.of("CPU power limit", combined(faults), _LOOK_AT_THE_DRIVER))
    problems += [
        Problem("CPU power limit", note, "raise it in the firmware or the thermal daemon")
        for note in cpus.rapl.notes
    ]
    if cpus.limiter and not any(setting.fault for setting in settings_of(cpus.limits)):
        return cpus.limiter

    policies = [policy for policy in discover_policies(sys_root) if not policy.offline]
    faults = [policy.max_freq.fault for policy in policies if policy.max_freq.fault]
    if held_down := [policy.held_down for policy in policies if policy.held_down]:
        problems.append(Problem.of("CPU clocks", combined(held_down), _LOOK_AT_THE_DRIVER))
    if len(faults) < len(policies):
        return "dvfs"
    absent = DeviceError(
        "there is no cpufreq policy to fall back on",
        "on hardware, let the firmware leave frequency to the OS; virtual machines have none",
    )
    problems.append(Problem.of("CPU clocks", combined(faults or [absent]), _LOOK_AT_THE_DRIVER))
    return None


def _limit_faults(cpus: CpuPackages) -> Iterator[DeviceError]:
    yield from (setting.fault for setting in settings_of(cpus.limits) if setting.fault)
    for limit in cpus.limits:
        if limit.most is None:
            yield DeviceError(
                f"{limit.setting.label} does not tell its TDP, so a cap in percent cannot use it",
                "set CPU_WRITE_ABSOLUTE_CAPS on the controller",
            )
        if limit.switch and limit.switch.value == 0:
            yield DeviceError(
                f"the limit of {limit.setting.label} is switched off, "
                "and the BIOS may have locked it",
                "if the agent reports it blocked, unlock power limits in the BIOS",
            )


def _gpu(gpu: GpuDevice, samples: Samples, problems: list[Problem]) -> GpuFinding:
    subject, limit = f"GPU {gpu.bus_id}", gpu.limit
    power = _total([gpu.sensor], samples) if gpu.sensor else DeviceError("it reports no power")
    fault = limit.setting.fault if limit else gpu.fault or DeviceError("it has no power limit")
    if limit and not fault and limit.most is None:
        fault = DeviceError("its range of limits is unknown", "update the driver")
    if gpu.secondary:
        problems.append(Problem(subject, "it is a second die", "the first measures and caps both"))
    else:
        faults = {"power": power, "limit": fault}
        problems += [
            Problem.of(f"{subject} {what}", each, "check that the card and its driver offer it")
            for what, each in faults.items()
            if isinstance(each, DeviceError)
        ]
    if gpu.enforced_watts:
        cause = f"a lower limit of {gpu.enforced_watts:g} W is enforced"
        problems.append(Problem(f"{subject} limit", cause, "look at the BMC's power settings"))
    return GpuFinding(
        bus_id=gpu.bus_id,
        vendor=gpu.vendor,
        name=gpu.name,
        power_watts=None if isinstance(power, DeviceError) else power,
        limit_watts=limit.watts if limit else None,
        min_watts=limit.least if limit else None,
        max_watts=limit.most if limit else None,
        cappable=fault is None,
    )


def _total(sensors: Sequence[Sensor], samples: Samples) -> Watts | DeviceError:
    """Add up the sensors' watts, or give their fault: a sum with a part missing is too low."""
    parts = [samples[sensor] for sensor in sensors]
    if faults := [part for part in parts if isinstance(part, DeviceError)]:
        return combined(faults)
    return round(sum(part for part in parts if not isinstance(part, DeviceError)), 2)


def _load(roots: HostRoots, problems: list[Problem]) -> LoadFinding:
    try:
        return LoadFinding(*load_per_cpu(roots.proc, roots.sys))
    except Unreadable as exc:
        problems.append(Problem("Load", str(exc), "check HOST_PROC_ROOT and HOST_SYS_ROOT"))
        return LoadFinding()
