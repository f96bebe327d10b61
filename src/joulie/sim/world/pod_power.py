"""The true watts of each pod on a simulated node, against which the energy accounts are checked.

It follows the accounts' rule, but from the physics itself: each card's draw and each pod's busy
cores at this instant, and the node's true idle draw.
"""

import math

from joulie.api.units import Watts
from joulie.sim.world.jobs import Job
from joulie.sim.world.node import PhysicalNode
from joulie.sim.world.replicas import Replica
from joulie.sim.world.tasks import Task


def busy_cores(node: PhysicalNode, pod: Task | Replica) -> float:
    """The cores that a pod keeps busy."""
    if isinstance(pod, Replica):
        return pod.busy_cores(node.cpu_clock)
    return 0.0 if pod.paused else pod.busy_cores


def pod_watts(node: PhysicalNode) -> dict[Task | Replica, Watts]:
    """What each pod is charged at the wall. The rest is idle, or is the node's own load."""
    machine, power = node.machine, node.power
    idle_cards_w = machine.gpu_count * node.gpu.idle_watts
    standing_w, at_wall, core_w = _rates(node)
    jobs: dict[Task | Replica, Job] = {task: task.job for task in node.tasks}
    jobs |= {replica: replica.pod for replica in node.replicas}
    busy = {pod: busy_cores(node, pod) for pod in jobs}
    overcommitted = max(1.0, sum(busy.values()) / machine.cores)
    shares = {
        pod: max(
            max(job.cores, busy[pod]) / machine.cores,
            job.memory_gib / machine.memory_gib,
            job.gpus / (machine.gpu_count or 1),
        )
        for pod, job in jobs.items()
    }
    share_w = (standing_w - idle_cards_w) / max(1.0, sum(shares.values()))
    watts = {}
    for pod, share in shares.items():
        reserved_w = share * share_w + len(pod.gpus) * node.gpu.idle_watts
        cards_w = sum([power.gpus[card] - node.gpu.idle_watts for card in pod.gpus])
        watts[pod] = reserved_w + at_wall * (cards_w + core_w * busy[pod] / overcommitted)
    return watts


def background_watts(node: PhysicalNode) -> Watts:
    """What the node's background load adds at the wall."""
    if not (node.background and node.is_up):
        return 0.0
    _, at_wall, core_w = _rates(node)
    pods: list[Task | Replica] = [*node.tasks, *node.replicas]
    cores = node.cpu_load * node.machine.cores - sum(busy_cores(node, pod) for pod in pods)
    held = {card for pod in pods for card in pod.gpus}
    cards = [watts for card, watts in enumerate(node.power.gpus) if card not in held]
    return at_wall * (sum(cards) - len(cards) * node.gpu.idle_watts + core_w * max(0.0, cores))


def _rates(node: PhysicalNode) -> tuple[Watts, float, Watts]:
    """The wall's watts when empty and for each watt of work, and the watts of a busy core."""
    machine, power = node.machine, node.power
    idle_sockets_w = machine.sockets * node.socket.operate(0.0, math.inf)[0]
    idle_w = idle_sockets_w + machine.gpu_count * node.gpu.idle_watts
    standing_w = idle_w + node.host.rest_watts(idle_w, 0.0, node.inlet_c)
    working_w = power.processors - idle_w
    at_wall = (power.wall - standing_w) / working_w if working_w > 0 else 0.0
    all_busy = node.cpu_load * machine.cores
    core_w = (sum(power.sockets) - idle_sockets_w) / all_busy if all_busy else 0.0
    return standing_w, at_wall, core_w
