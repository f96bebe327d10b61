"""Finds how this node's CPUs can be measured and limited. It only reads."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from joulie.devices.arm_sensors import discover_arm_sensors
from joulie.devices.faults import Blocked, DeviceError
from joulie.devices.hsmp import discover_hsmp
from joulie.devices.model import CpuPackage, PowerLimit
from joulie.devices.rapl import RaplInventory, discover_rapl


@dataclass(frozen=True)
class CpuPackages:
    """A node's CPU packages, and the mechanism by which they can be limited."""

    packages: tuple[CpuPackage, ...] = ()
    limiter: Literal["rapl", "hsmp"] | None = None
    # Why there is no limiter, or why it may miss a package.
    faults: tuple[DeviceError, ...] = ()
    rapl: RaplInventory = RaplInventory()  # noqa: RUF009
    meter: str = ""  # what the sensors belong to: `rapl`, `hsmp`, or the name of a hwmon device

    def sensor_faults(self) -> tuple[DeviceError, ...]:
        """Try each sensor, and say why any cannot be read."""
        faults = []
        for sensor in (sensor for package in self.packages for sensor in package.sensors):
            try:
                sensor.read()
            except DeviceError as exc:
                faults.append(exc)
        return tuple(faults)

    @property
    def limits(self) -> list[PowerLimit]:
        """The power limits of all packages."""
        return [limit for package in self.packages for limit in package.limits]


def discover_cpus(sys_root: Path, vendor: str) -> CpuPackages:
    """Find the packages through RAPL, HSMP or an Arm CPU's sensors. `vendor` is the topology's."""
    rapl = discover_rapl(sys_root, vendor)
    if any(package.limits for package in rapl.packages):
        bare = [
            Blocked(f"package-{package.index} has no long_term constraint")
            for package in rapl.packages
            if not package.limits
        ]
        return CpuPackages(rapl.packages, "rapl", (*rapl.faults, *bare), rapl, "rapl")
    if sockets := discover_hsmp(sys_root):
        # A counter misses nothing between two readings, so RAPL measures where it can.
        if counted := len(sockets) == len(rapl.packages):
            pairs = zip(sockets, rapl.packages, strict=True)
            sockets = tuple(replace(socket, sensors=zone.sensors) for socket, zone in pairs)
        return CpuPackages(sockets, "hsmp", (), rapl, "rapl" if counted else "hsmp")
    if not rapl.packages:
        meter, packages = discover_arm_sensors(sys_root)
        no_limit = Blocked(
            f"the CPUs are measured by {meter}, and have no power limit that Joulie sets",
            "none is needed where cpufreq can lower their clocks",
        )
        return CpuPackages(packages, None, (no_limit,) if packages else rapl.faults, rapl, meter)
    unlimited = Blocked(
        "the RAPL zones measure but have no limit, and there is no amd_hsmp hwmon device",
        "on EPYC, enable HSMP in the BIOS and run a kernel whose amd_hsmp driver has hwmon",
    )
    return CpuPackages(rapl.packages, None, (*rapl.faults, unlimited), rapl, "rapl")
