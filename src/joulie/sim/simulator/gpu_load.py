"""How busy a node's GPUs are, which the physics knows only as the activity of each task."""

from joulie.sim.world.fitted import fitted
from joulie.sim.world.node import PhysicalNode


def gpu_demands(hardware: PhysicalNode) -> list[float]:
    """Return the activity that each GPU's work would have without limits.

    A GPU whose clock is stopped, as that of a lost one is, has none.
    """
    background = hardware.background if hardware.is_up else None
    demands = [background.gpu_activity if background else 0.0] * hardware.machine.gpu_count
    for task in hardware.tasks:
        working = not task.paused and task.gpu.left_s and task.gpu.done_s > hardware.now
        for index in task.gpus:
            demands[index] = task.traits.gpu_activity if working else 0.0
    clocks = hardware.gpu_clock_limits
    return [demand if clock else 0.0 for demand, clock in zip(demands, clocks, strict=True)]


def utilization_at(demand: float) -> float:
    """Convert a GPU's demand to the utilization that it reports, from 0 to 1."""
    return min(1.0, demand / fitted().gpu_busy_activity)


def gpu_utilization(hardware: PhysicalNode) -> float:
    """Return the mean utilization of a node's GPUs, idle ones included."""
    if not (hardware.tasks or hardware.background):
        return 0.0
    busy = sum(utilization_at(demand) for demand in gpu_demands(hardware) if demand)
    return busy / hardware.machine.gpu_count if busy else 0.0
