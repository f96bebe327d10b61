"""Figures that a variable, a node class or a hardware profile states in place of the model's.

They move the model's anchor points; the shapes of its fitted curves stay.
"""

from dataclasses import dataclass

from joulie.api.units import Celsius, Seconds, Watts
from joulie.sim.world.fitted import CapCurve


@dataclass(frozen=True, slots=True)
class Cooling:
    """The heat sink of one socket or one GPU. The defaults are assumed."""

    watts_per_degree: float | None = None  # None: sized for the processor's rating
    ambient_c: Celsius | None = None  # None: the node's inlet
    time_constant_s: Seconds = 20.0
    # Between these the power allowed falls from the rating to nothing. None: it never throttles.
    throttle_c: tuple[Celsius, Celsius] | None = (90.0, 90.0)


@dataclass(frozen=True, slots=True)
class PhysicsOverrides:
    """Figures of one machine that replace those of its CPU and GPU models.

    Watts are those of one socket or one GPU, and `None` keeps the model's figure. A GPU's range of
    limits is part of the `Machine` itself.
    """

    cpu_tdp_watts: Watts | None = None  # the highest cap, which also scales the load curve
    cpu_idle_watts: Watts | None = None
    cpu_full_watts: Watts | None = None
    cpu_watts_by_load: tuple[Watts, ...] | None = None  # at even steps; beats idle and full
    cpu_min_ghz: float | None = None
    cpu_sustained_ghz: float | None = None  # the clock when nothing limits it
    cpu_power_exponent: float | None = None  # dynamic power = clock ** this
    cpu_cooling: Cooling = Cooling()
    gpu_idle_watts: Watts | None = None
    gpu_full_watts: Watts | None = None  # None: the highest limit
    gpu_cap_curve: CapCurve | None = None  # None: each job draws one of the measured curves
    gpu_cooling: Cooling = Cooling()
    memory_watts: Watts | None = None  # of the whole node, at any load
    board_watts: Watts | None = None  # of the whole node

    def cpu_rating(self, usual: Watts) -> Watts:
        """Return a socket's rated power.

        Unless it is stated, it rises to any stated draw, which it would otherwise cap.
        """
        stated = (self.cpu_idle_watts or 0.0, self.cpu_full_watts or 0.0)
        return self.cpu_tdp_watts or max(usual, *(self.cpu_watts_by_load or stated))

    def cpu_curve(self, usual: tuple[Watts, ...]) -> tuple[Watts, ...]:
        """Return a socket's watts by load: the stated curve, or the usual one stretched to fit."""
        if self.cpu_watts_by_load:
            return self.cpu_watts_by_load
        if self.cpu_idle_watts is None and self.cpu_full_watts is None:
            return usual
        idle = self.cpu_idle_watts
        full = stated_or(self.cpu_full_watts, max(usual[-1], idle or 0.0))
        idle = min(stated_or(idle, usual[0]), full)
        stretch = (full - idle) / (usual[-1] - usual[0])
        return tuple(idle + (watts - usual[0]) * stretch for watts in usual)


def stated_or(stated: float | None, usual: float) -> float:
    """Return the stated figure, even if it is 0, or else the usual one."""
    return usual if stated is None else stated
