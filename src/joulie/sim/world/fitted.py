"""The figures fitted to public measurements. tools/fit_physics.py writes fitted.yaml."""

from functools import cache
from importlib import resources
from typing import Literal

import msgspec
from msgspec import Struct

from joulie.api.units import Watts
from joulie.config.files import parse_yaml

# Past the measured range the formula would reach zero, and a job would never end.
LEAST_THROUGHPUT = 0.1


class CapCurve(Struct, frozen=True, array_like=True):
    """throughput = 1 - a * max(0, 1 - cap / uncapped draw) ** b"""

    a: float
    b: float

    def throughput(self, cap: Watts, draw: Watts) -> float:
        if cap >= draw:
            return 1.0
        loss: float = self.a * (1 - cap / draw) ** self.b
        return max(LEAST_THROUGHPUT, 1 - loss)


class GpuWorkload(Struct, frozen=True, array_like=True):
    """`activity` places its uncapped draw between the GPU's idle (0) and its greatest limit (1)."""

    weight: float
    activity: float
    curve: CapCurve


class Fitted(Struct, frozen=True):
    """Each curve is sampled at even steps of its argument, from 0 to 1."""

    version: Literal[1]
    gpu_workloads: tuple[GpuWorkload, ...]
    gpu_busy_activity: float  # of a workload that never lets the GPU rest
    gpu_speed_by_clock: tuple[float, ...]
    gpu_dynamic_power_by_clock: tuple[float, ...]
    cpu_power_exponent: float  # dynamic power = clock ** this
    cpu_speed_exponent_by_quantile: tuple[float, ...]  # speed = clock ** this
    package_power_by_load: dict[str, tuple[float, ...]]  # shares of TDP, by family


@cache
def fitted() -> Fitted:
    text = resources.files(__package__).joinpath("fitted.yaml").read_text("utf-8")
    return msgspec.convert(parse_yaml(text, "fitted.yaml"), Fitted)


def read_curve(samples: tuple[float, ...], argument: float) -> float:
    """Interpolate. numpy's costs ten times as much for one value, and replay reads millions."""
    if argument >= 1:
        return samples[-1]
    position = argument * (len(samples) - 1)
    index = int(position)
    return samples[index] + (position - index) * (samples[index + 1] - samples[index])
