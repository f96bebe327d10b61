"""The simulated nodes on one clock. A node costs nothing until something changes on it."""

import heapq
import math
from collections.abc import Sequence

import numpy as np

from joulie.api.units import Seconds, Watts
from joulie.control.columns import Flags, Floats
from joulie.sim.replay.budget_meter import BudgetMeter
from joulie.sim.replay.ledger import Steps
from joulie.sim.world.jobs import Job
from joulie.sim.world.machines import Machine
from joulie.sim.world.models import Reference
from joulie.sim.world.node import Node
from joulie.sim.world.sleep import PowerState
from joulie.sim.world.tasks import Task


class Fleet:
    """A node's row is its place among the machines."""

    def __init__(
        self, machines: Sequence[Machine], seed: int, feeds: BudgetMeter | None = None
    ) -> None:
        reference = Reference.of(machines)
        self.now: Seconds = 0.0
        self._nodes = [Node(machine, reference, seed) for machine in machines]
        self._wall_w = [node.power.wall for node in self._nodes]
        self._due_s = [math.inf] * len(machines)
        self._changes: list[tuple[Seconds, int]] = []
        self.rated_watts = sum(node.host.rated_watts for node in self._nodes)
        self.power = Steps(sum(self._wall_w))
        self.load = Steps(0.0)
        # What the nodes' agents can measure: packages and GPUs.
        self.metered_w: Floats = np.array([node.power.processors for node in self._nodes])
        self.metered_cpu_w: Floats = np.array([sum(node.power.sockets) for node in self._nodes])
        self.up: Flags = np.ones(len(machines), dtype=bool)
        self.off: Flags = np.zeros(len(machines), dtype=bool)
        self.power_offs = 0
        # The policy's caps for a socket and a GPU, and the budgets' for a socket and each GPU.
        self.planned: list[tuple[Watts | None, Watts | None]] = [(None, None)] * len(machines)
        self._bounds: dict[int, tuple[Watts | None, list[int]]] = {}
        self.unpowered: Flags = np.zeros(len(machines), dtype=bool)  # off, and may not wake
        self.stirred: set[int] = set()  # where anything has happened since the budgets last looked
        self._feeds = feeds
        if feeds:
            for row, watts in enumerate(self._wall_w):
                feeds.add(row, 0.0, watts)

    @property
    def next_change_s(self) -> Seconds:
        changes = self._changes
        while changes and changes[0][0] != self._due_s[changes[0][1]]:
            heapq.heappop(changes)  # overtaken by a later change on that node
        return changes[0][0] if changes else math.inf

    def advance(self, to_s: Seconds) -> list[Task]:
        """Returns the tasks that ended."""
        ended = []
        while (due_s := self.next_change_s) <= to_s:
            self.now, row = due_s, heapq.heappop(self._changes)[1]
            self._due_s[row] = math.inf
            for task in self._nodes[row].advance(due_s):
                self.load.add(due_s, -self._load_of(task.job, row))
                ended.append(task)
            self._note_power_state(row)
            self._account(row)
        self.now = to_s
        return ended

    def add(self, row: int, job: Job, *, paused: bool) -> Task:
        task = self._current(row).add(job, paused=paused)
        self.load.add(self.now, self._load_of(job, row))
        self._account(row)
        return task

    def resume(self, row: int, task: Task) -> None:
        self._current(row).set_paused(task, False)
        self._account(row)

    def cap(self, row: int, socket_watts: Watts | None, gpu_watts: Watts | None) -> None:
        self.planned[row] = socket_watts, gpu_watts
        self._set_caps(row)

    def bound(self, row: int, socket_watts: Watts | None, gpu_watts: list[int]) -> None:
        """Ceilings that hold whatever `cap` asks for."""
        if self._bounds.get(row) != (socket_watts, gpu_watts):
            self._bounds[row] = socket_watts, gpu_watts
            self._set_caps(row)

    def gpu_readings(self, row: int) -> list[tuple[Watts, Watts]]:
        """Each card's draw and limit."""
        return list(zip(self._nodes[row].power.gpus, self._nodes[row].gpu_caps, strict=True))

    def _set_caps(self, row: int) -> None:
        node, (socket_w, gpu_w) = self._current(row), self.planned[row]
        most_socket_w, most_gpu_w = self._bounds.get(row, (None, []))
        node.cap_cpu(min(filter(None, (socket_w, most_socket_w)), default=None))
        node.cap_gpus(
            [min(most, gpu_w or most) for most in most_gpu_w] or [gpu_w] * len(node.gpu_caps)
        )
        self._account(row)

    def limit_gpu_clock(self, row: int, share: float) -> None:
        self._current(row).limit_gpu_clock(share)
        self._account(row)

    def shut_down(self, row: int) -> None:
        if self._current(row).shut_down():
            raise RuntimeError(f"{self._nodes[row].machine.name} was shut down under a job")
        self.power_offs += 1
        self._note_power_state(row)
        self._account(row)

    def power_on(self, row: int) -> None:
        self._current(row).power_on()
        self._note_power_state(row)
        self._account(row)

    def _note_power_state(self, row: int) -> None:
        state = self._nodes[row].power_state
        self.up[row], self.off[row] = state is PowerState.ON, state is PowerState.OFF

    def _current(self, row: int) -> Node:
        node = self._nodes[row]
        if node.now < self.now:  # else a job of no length could end here, unseen by `advance`
            node.advance(self.now)
        return node

    def _account(self, row: int) -> None:
        node = self._nodes[row]
        self.metered_w[row] = processors = node.power.processors
        self.metered_cpu_w[row] = sum(node.power.sockets)
        wall = processors + node.power.rest
        self.power.add(self.now, wall - self._wall_w[row])
        if self._feeds:
            self._feeds.add(row, self.now, wall - self._wall_w[row])
            self.stirred.add(row)
        self._wall_w[row] = wall
        if node.next_change_s != self._due_s[row]:
            self._due_s[row] = node.next_change_s
            if node.next_change_s < math.inf:
                heapq.heappush(self._changes, (node.next_change_s, row))

    def _load_of(self, job: Job, row: int) -> float:
        node = self._nodes[row]
        gpus = node.machine.gpu_count
        share = job.gpus / gpus if gpus else job.cores / node.machine.cores
        return share * node.host.rated_watts / self.rated_watts
