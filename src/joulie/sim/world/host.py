"""Models what a server draws beside its processors. No cap reaches it; every figure is assumed."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from joulie.api.units import Celsius, Watts
from joulie.sim.world.machines import Machine
from joulie.sim.world.models import host_share, peak_watts
from joulie.sim.world.overrides import PhysicsOverrides, stated_or
from joulie.sim.world.thermal import USUAL_INLET_C

_BOARD_WATTS_PER_SOCKET = 8.0
_BOARD_WATTS_PER_GPU = 25.0  # its share of the PCIe switches and network cards
_MEMORY_IDLE_WATTS_PER_GIB = 0.04
_MEMORY_BUSY_WATTS_PER_GIB = 0.12
_FANS_LEAST_OF_RATED = 0.01
_FANS_MOST_OF_RATED = 0.07
_FAN_SPEED_PER_DEGREE = 0.03
_PSU_STANDING_LOSS_OF_RATED = 0.01
_PSU_LOSS_OF_LOAD = 0.05


@dataclass(frozen=True)
class HostOverhead:
    """The power model of a server's memory, board, fans and power supplies.

    `rated_watts` is that of the processors; fans and power supplies are sized by it.
    """

    rated_watts: Watts
    sockets: float
    gpus: int
    memory_gib: float
    stated: PhysicsOverrides = field(default_factory=PhysicsOverrides)

    @classmethod
    def of(cls, machine: Machine) -> Self:
        """Build the model for a machine."""
        sockets = machine.sockets * host_share(machine)
        return cls(
            peak_watts(machine), sockets, machine.gpu_count, machine.memory_gib, machine.overrides
        )

    def memory_watts(self, cpu_load: float) -> Watts:
        """Return the memory's power at a CPU load from 0 to 1."""
        if self.stated.memory_watts is not None:
            return self.stated.memory_watts
        extra = (_MEMORY_BUSY_WATTS_PER_GIB - _MEMORY_IDLE_WATTS_PER_GIB) * cpu_load
        return self.memory_gib * (_MEMORY_IDLE_WATTS_PER_GIB + extra)

    def rest_watts(
        self, processor_watts: Watts, cpu_load: float, inlet_c: Celsius = USUAL_INLET_C
    ) -> Watts:
        """Return the power of the memory, board and fans, plus the loss in the power supplies."""
        fan_speed = processor_watts / self.rated_watts
        if inlet_c > USUAL_INLET_C:
            fan_speed += _FAN_SPEED_PER_DEGREE * (inlet_c - USUAL_INLET_C)
        if fan_speed > 1:
            fan_speed = 1.0
        fans = _FANS_LEAST_OF_RATED + (_FANS_MOST_OF_RATED - _FANS_LEAST_OF_RATED) * fan_speed**3
        parts = self.memory_watts(cpu_load) + self._board_watts + fans * self.rated_watts
        standing_loss = _PSU_STANDING_LOSS_OF_RATED * self.rated_watts
        return parts + standing_loss + _PSU_LOSS_OF_LOAD * (processor_watts + parts)

    @cached_property
    def _board_watts(self) -> Watts:
        usual = _BOARD_WATTS_PER_SOCKET * self.sockets + _BOARD_WATTS_PER_GPU * self.gpus
        return stated_or(self.stated.board_watts, usual)
