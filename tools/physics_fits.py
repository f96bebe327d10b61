"""Fits the clock and load curves. The GPU cap curve's fit is in the product, for `calibrate`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from joulie.sim.world.calibration import Sweep
from joulie.sim.world.models import GPU_MODELS
from tools.measurements import LOADS, SpecPowerResult


def fit_clock_curves(sweep: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a GPU's speed and dynamic power at even steps of its clock.

    At the least measured clock the voltage has stopped falling, so both go on in proportion.
    """
    clock, speed, watts = np.vstack([(0, 0, GPU_MODELS["NVIDIA_A100"].idle_watts), sweep]).T
    dynamic = (watts - watts[0]) / (watts[-1] - watts[0])
    steps = np.linspace(0, 1, 21)
    return np.interp(steps, clock, speed), np.interp(steps, clock, dynamic)


class CpuClockFit(NamedTuple):
    """How a CPU's power, and each measured program's speed, follow the clock."""

    static_watts: float
    power_exponent: float
    speed_exponents: np.ndarray


def dynamic_shares(sweep: Sweep, static_watts: float) -> np.ndarray:
    """Return the dynamic power at each limit, as a share of that without a limit."""
    watts = np.array([point.watts for point in sweep.points])
    return np.clip((watts - static_watts) / (sweep.draw - static_watts), 0.01, 1)


def fit_elasticity(sweep: Sweep, static_watts: float) -> tuple[float, float]:
    """Return the best k in speed = (share of dynamic power) ** k, and its error."""
    candidates = np.arange(0, 1.5, 0.005)
    predicted = dynamic_shares(sweep, static_watts) ** candidates[:, None]
    errors = np.sqrt(np.mean((predicted - sweep.throughputs) ** 2, axis=1))
    return float(candidates[errors.argmin()]), float(errors.min())


def fit_cpu_clock(sweeps: Sequence[Sweep]) -> CpuClockFit:
    """Fit the CPU clock model to RAPL sweeps.

    The data has no clocks, so the tenth of the programs that lose most are taken to follow the
    clock fully.
    """

    def error(static_watts: float) -> float:
        return float(np.mean([fit_elasticity(sweep, static_watts)[1] for sweep in sweeps]))

    static_watts = float(min(np.arange(0, 8, 0.5), key=error))
    elasticities = np.array([fit_elasticity(sweep, static_watts)[0] for sweep in sweeps])
    power_exponent = 1 / float(np.quantile(elasticities, 0.9))
    return CpuClockFit(static_watts, power_exponent, np.minimum(1, elasticities * power_exponent))


def wall_watts(server: SpecPowerResult, package_curve: Sequence[float]) -> np.ndarray:
    """Return a server's wall power at each load, given its packages' shares of their TDP."""
    host = server.host
    packages = np.multiply(package_curve, host.rated_watts)
    return packages + [host.rest_watts(*pair) for pair in zip(packages, LOADS, strict=True)]


def fit_package_curve(servers: Sequence[SpecPowerResult]) -> np.ndarray:
    """Return the median share of TDP at each load that explains the servers' wall power."""
    shares = np.linspace(0, 1, 21)
    curves = []
    for server in servers:
        walls = np.array([wall_watts(server, [share] * len(LOADS)) for share in shares]).T
        curves.append([np.interp(*pair, shares) for pair in zip(server.watts, walls, strict=True)])
    return np.median(curves, axis=0)
