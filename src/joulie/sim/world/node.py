"""One simulated server, for virtual time and wall time alike.

Power and speed are constant between changes, and the node finds its own changes (a job ending)
exactly. Advancing in one step or in a thousand therefore gives the same figures, to the bit.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from joulie.api.units import Celsius, Joules, Seconds, Watts
from joulie.sim.world.cpu import Socket
from joulie.sim.world.gpu import GpuCards, GpuPowerModel
from joulie.sim.world.host import HostOverhead
from joulie.sim.world.jobs import Job
from joulie.sim.world.machines import Machine
from joulie.sim.world.replicas import Replica
from joulie.sim.world.sleep import ASLEEP_WATTS, BOOT_CPU_LOAD, BOOT_S, SHUTDOWN_S, PowerState
from joulie.sim.world.speeds import ReferenceSpeeds
from joulie.sim.world.tasks import Task, WorkProgress
from joulie.sim.world.thermal import USUAL_INLET_C, Cooler
from joulie.sim.world.traits import JobTraits, Physics, draw_traits, own_cap_curve

# The clock and the load of services depend on each other, and settle in a few rounds.
_MOST_ROUNDS = 30
_SETTLED = 1e-5


@dataclass(slots=True)
class NodeMeters:
    """The watts or joules of each part of a node. `rest` is memory, board, fans and supply loss."""

    sockets: list[float]
    gpus: list[float]
    rest: float

    @property
    def processors(self) -> float:
        """The total of the CPU sockets and the GPUs, which is what an agent can measure."""
        return sum(self.sockets) + sum(self.gpus)

    @property
    def wall(self) -> float:
        """The total of the whole node."""
        return self.processors + self.rest


class PhysicalNode:
    """A simulated server: its tasks, its limits and the power that they make it draw.

    Every change takes effect at `now`, so call `advance` first. Limits start lifted.
    With `integrate=False` it is faster, but has no energy counters and no temperatures.
    """

    def __init__(
        self,
        machine: Machine,
        reference: ReferenceSpeeds,
        seed: int,
        now: Seconds = 0,
        *,
        integrate: bool = True,
        physics: Physics = Physics.FITTED,
    ) -> None:
        self.machine = machine
        self.socket, self.gpu, self.host = (
            Socket.of(machine),
            GpuPowerModel.of(machine),
            HostOverhead.of(machine),
        )
        self.now = now
        self.tasks: list[Task] = []
        self.replicas: list[Replica] = []
        self.daemon_cores = 0.0  # what its DaemonSets keep busy while it is on
        self.cpu_caps = [self.socket.tdp_watts] * machine.sockets
        self.cpu_clock_limit = 1.0
        self.cpu_throttled = 0.0
        self.gpu_caps = [self.gpu.max_cap_watts] * machine.gpu_count
        self.gpu_clock_limits = [1.0] * machine.gpu_count
        self.inlet_c = USUAL_INLET_C
        self._cpu_hot = self._gpu_hot = True
        self.power_state = PowerState.ON
        self.boots = 0  # completed since it was made
        self._switched_s = math.inf  # when the shutdown or the boot is over
        self.background: JobTraits | None = None
        self._seed, self._physics, self._reference = seed, physics, reference
        self._cap_curve = own_cap_curve(machine, physics)
        self._cpu_speed = reference.cpu_speed(machine)
        self._cards = GpuCards(machine.gpu_count, self.gpu.idle_watts)  # without the background
        self.cpu_clock = 1.0
        self._fit_coolers()
        self._operate(())
        self._integrates, self._since = integrate, now
        self._energy = NodeMeters([0.0] * machine.sockets, [0.0] * machine.gpu_count, 0.0)
        self._socket_c = [self._cpu_cooler.settled_c(watts) for watts in self.power.sockets]
        self._gpu_c = [self._gpu_cooler.settled_c(watts) for watts in self.power.gpus]

    def advance(self, to_s: Seconds) -> list[Task]:
        """Move to a later time, and return the tasks that ended and left on the way."""
        ended: list[Task] = []
        while self.next_change_s <= to_s:
            self.now = now = self.next_change_s
            due = []
            for task in self.tasks.copy():
                if task.end_s <= now:
                    self._release(task)
                    ended.append(task)
                elif task.next_change_s <= now:
                    due.append(task)
            if self._switched_s <= self.now:
                booted = self.power_state is PowerState.BOOTING
                self.power_state = PowerState.ON if booted else PowerState.OFF
                self.boots += booted
                self._switched_s = math.inf
            self._change(due)
        if to_s > self.now:
            self.now = to_s
        return ended

    def traits_of(self, job: Job) -> JobTraits:
        """Return how a job or a replica uses this node's hardware."""
        traits = draw_traits(job, self._seed, self._physics)
        return replace(traits, gpu_curve=self._cap_curve) if self._cap_curve else traits

    def speed_of(self, job: Job, traits: JobTraits) -> float:
        """Return its speed here against the reference, without limits. Its GPUs decide, if any."""
        if job.gpus:
            return self._reference.gpu_speed_of(job, traits, self.machine)
        return self._cpu_speed

    def unlimited_gpu(self, traits: JobTraits) -> tuple[Watts, float]:
        """Return the watts and the speed of a working card that nothing but its cooling limits."""
        coolable = self._gpu_cooler.most_watts if self._gpu_hot else math.inf
        cap = min(self.gpu.max_cap_watts, coolable)
        return self.gpu.operate(traits.gpu_activity, traits.gpu_curve, cap)

    def add(self, job: Job, *, paused: bool = False) -> Task:
        """Start a job on the lowest free GPUs.

        Raises `ValueError` if the node is off or has too few.
        """
        gpus, traits = self._take_gpus(job), self.traits_of(job)
        gpu_speed = self.speed_of(job, traits)
        cpu = WorkProgress(job.cpu_work_s / self._cpu_speed)
        gpu = WorkProgress(job.gpu_work_s / gpu_speed if job.gpus else 0.0)
        ideal_s = max(cpu.left_s, gpu.left_s)
        busy_cores = job.cores * traits.cpu_utilization
        task = Task(job, traits, gpus, ideal_s, cpu, gpu, paused, busy_cores)
        self.tasks.append(task)
        self._change((task,))
        return task

    def remove(self, task: Task) -> None:
        """Take a task off the node before it has ended."""
        self._release(task)
        self._change()

    def set_paused(self, task: Task, paused: bool) -> None:
        """Pause or resume a task."""
        task.paused = paused
        self._change((task,) if task in self.tasks else ())

    def set_pace(self, task: Task, pace: float) -> None:
        """Let a task work for only this share of its time."""
        task.pace = pace
        self._change((task,))

    def add_replica(self, replica: Replica) -> None:
        """Start a service's replica on the lowest free GPUs. It runs until it is removed."""
        replica.gpus = self._take_gpus(replica.pod)
        self.replicas.append(replica)
        self._change()

    def remove_replica(self, replica: Replica) -> None:
        """Take a replica off the node."""
        replica.account(self.now)
        self.replicas.remove(replica)
        self._cards.give_back(replica.gpus)
        self._change()

    def follow_demand(self) -> None:
        """Take in a change in the use of its replicas or its DaemonSets."""
        self._change()

    def shut_down(self, takes_s: Seconds = SHUTDOWN_S) -> list[Task]:
        """Begin to shut down, if the node is on, and return the tasks that this kills."""
        if self.power_state is not PowerState.ON:
            return []
        killed = self.tasks.copy()
        for task in killed:
            self._release(task)
        self.power_state, self._switched_s = PowerState.STOPPING, self.now + takes_s
        self._change()
        return killed

    def power_on(self, takes_s: Seconds = BOOT_S) -> None:
        """Begin to boot, if the node is off."""
        if self.power_state is PowerState.OFF:
            self.power_state, self._switched_s = PowerState.BOOTING, self.now + takes_s
            self._change()

    def set_background(self, traits: JobTraits | None) -> None:
        """Put an endless load on the cores and GPUs that no task holds. `None` removes it."""
        self.background = traits
        self._change()

    def set_limits(
        self,
        socket_watts: Watts | None,
        gpu_watts: Iterable[Watts | None],
        cpu_clock: float = 1.0,
        gpu_clocks: Iterable[float] = (),
    ) -> bool:
        """Set every cap and clock limit in one change, and return whether any was different.

        Each GPU has its own. `None` lifts a cap; clocks are shares of the full one.
        """
        cpu = [self._accepted_cpu_cap(socket_watts)] * len(self.cpu_caps), cpu_clock
        gpu = self._accepted_gpu_caps(gpu_watts), list(gpu_clocks) or [1.0] * len(self.gpu_caps)
        same_gpu = gpu == (self.gpu_caps, self.gpu_clock_limits)
        if same_gpu and cpu == (self.cpu_caps, self.cpu_clock_limit):
            return False
        self.cpu_caps, self.cpu_clock_limit = cpu
        self.gpu_caps, self.gpu_clock_limits = gpu
        self._change(() if same_gpu else self.tasks)
        return True

    def cap_cpu(self, watts: Watts | None, socket: int | None = None) -> None:
        """Cap the power of one socket, or of each. `None` lifts the cap."""
        for index in _chosen(socket, self.cpu_caps):
            self.cpu_caps[index] = self._accepted_cpu_cap(watts)
        self._change()

    def limit_cpu_clock(self, share: float) -> None:
        """Limit the CPU clock to a share of its sustained clock."""
        self.cpu_clock_limit = share
        self._change()

    def throttle_cpu(self, share: float) -> None:
        """Hold this share of the cores at their least clock, as the agent's DVFS loop does."""
        self.cpu_throttled = share
        self._change()

    def cap_gpu(self, watts: Watts | None, gpu: int | None = None) -> None:
        """Cap the power of one GPU, or of each, within the range that it accepts.

        `None` lifts the cap.
        """
        chosen = _chosen(gpu, self.gpu_caps)
        self.cap_gpus([watts if i in chosen else cap for i, cap in enumerate(self.gpu_caps)])

    def cap_gpus(self, watts: Iterable[Watts | None]) -> None:
        """Give each GPU its own cap, within the range that it accepts. `None` lifts a cap."""
        self.gpu_caps[:] = self._accepted_gpu_caps(watts)
        self._change(self.tasks)

    def limit_gpu_clock(self, share: float, gpu: int | None = None) -> None:
        """Limit the clock of one GPU, or of each, to a share of its highest clock."""
        for index in _chosen(gpu, self.gpu_caps):
            self.gpu_clock_limits[index] = share
        self._change(self.tasks)

    def set_inlet(self, inlet_c: Celsius) -> None:
        """Set the temperature of the air that enters the node."""
        self._integrate()
        self.inlet_c = inlet_c
        self._fit_coolers()
        self._operate(self.tasks)

    def check_heat(self) -> None:
        """Decide by temperature whether the CPUs and the GPUs throttle until the next check.

        A node that is never checked throttles from the first moment, as if it had warmed up.
        """
        cpu = self._cpu_cooler.is_hot(self.socket_temperatures)
        gpu = self._gpu_cooler.is_hot(self.gpu_temperatures)
        if (cpu, gpu) != (self._cpu_hot, self._gpu_hot):
            self._cpu_hot, self._gpu_hot = cpu, gpu
            self._change(self.tasks)

    @property
    def is_up(self) -> bool:
        """Whether the node is on and can run tasks."""
        return self.power_state is PowerState.ON

    @property
    def coolable_socket_watts(self) -> Watts:
        """The most that thermal throttling lets a socket draw."""
        return self._cpu_cooler.most_watts if self._cpu_hot else math.inf

    @property
    def energy(self) -> NodeMeters:
        """The joules that each part has used since the node was made."""
        elapsed = self._unintegrated_s

        def grown(joules: list[Joules], watts: list[Watts]) -> list[Joules]:
            return [j + w * elapsed for j, w in zip(joules, watts, strict=True)]

        return NodeMeters(
            grown(self._energy.sockets, self.power.sockets),
            grown(self._energy.gpus, self.power.gpus),
            self._energy.rest + self.power.rest * elapsed,
        )

    @property
    def socket_temperatures(self) -> list[Celsius]:
        """The temperature of each CPU socket."""
        return self._cpu_cooler.after(self._unintegrated_s, self._socket_c, self.power.sockets)

    @property
    def gpu_temperatures(self) -> list[Celsius]:
        """The temperature of each GPU."""
        return self._gpu_cooler.after(self._unintegrated_s, self._gpu_c, self.power.gpus)

    @property
    def _unintegrated_s(self) -> Seconds:
        if not self._integrates:
            raise RuntimeError(f"{self.machine.name} integrates neither energy nor temperatures")
        return self.now - self._since

    def _accepted_cpu_cap(self, watts: Watts | None) -> Watts:
        return self.socket.tdp_watts if watts is None else min(watts, self.socket.tdp_watts)

    def _accepted_gpu_caps(self, watts: Iterable[Watts | None]) -> list[Watts]:
        least, most = self.gpu.min_cap_watts, self.gpu.max_cap_watts
        return [most if w is None else max(least, min(w, most)) for w in watts]

    def _take_gpus(self, job: Job) -> tuple[int, ...]:
        if self.power_state is not PowerState.ON:
            raise ValueError(f"{job.name} cannot start: {self.machine.name} is not on")
        return self._cards.take(job)

    def _release(self, task: Task) -> None:
        self.tasks.remove(task)
        self._cards.give_back(task.gpus)

    def _fit_coolers(self) -> None:
        stated = self.machine.overrides
        self._cpu_cooler = Cooler(self.socket.tdp_watts, self.inlet_c, stated.cpu_cooling)
        self._gpu_cooler = Cooler(self.gpu.max_cap_watts, self.inlet_c, stated.gpu_cooling)

    def _change(self, affected: Iterable[Task] = ()) -> None:
        self._integrate()
        self._operate(affected)

    def _integrate(self) -> None:
        if self._integrates and self.now > self._since:
            self._energy = self.energy
            self._socket_c, self._gpu_c = self.socket_temperatures, self.gpu_temperatures
            self._since = self.now

    def _operate(self, affected: Iterable[Task]) -> None:
        """Find the power of each part, the speed of each task and the time of the next change.

        Tasks reach each other only through the CPU clock. While that stays the same, only the
        `affected` tasks are computed again.
        """
        if self.power_state is not PowerState.ON:
            self._operate_unready()
            return
        clock = self.cpu_clock
        socket_watts = self._operate_sockets()
        for task in affected if self.cpu_clock == clock else self.tasks:
            self._run(task)
        for replica in self.replicas:
            self._serve(replica)
        self.next_change_s = math.inf
        for task in self.tasks:
            if task.next_change_s < self.next_change_s:
                self.next_change_s = task.next_change_s
        gpu_watts = self._cards.watts.copy()
        if self.background:
            self._run_background(self.background, gpu_watts)
        processors = sum(socket_watts) + sum(gpu_watts)
        rest = self.host.rest_watts(processors, self.cpu_load, self.inlet_c)
        self.power = NodeMeters(socket_watts, gpu_watts, rest)

    def _operate_sockets(self) -> list[Watts]:
        """Set the CPU's load and mean clock, and return the watts of each socket."""
        busy = sum([task.busy_cores for task in self.tasks if not task.paused]) + self.daemon_cores
        if self.background:
            free = max(0.0, self.machine.cores - sum(task.job.cores for task in self.tasks))
            busy += free * self.background.cpu_utilization
        if not self.replicas:
            return self._load_sockets(busy)
        clock = 1.0
        for _ in range(_MOST_ROUNDS):
            watts = self._load_sockets(busy + sum([r.busy_cores(clock) for r in self.replicas]))
            if abs(self.cpu_clock - clock) < _SETTLED:
                break
            clock = self.cpu_clock
        return watts

    def _load_sockets(self, busy: float) -> list[Watts]:
        cores = self.machine.cores
        self.cpu_load = load = busy / cores if busy < cores else 1.0
        coolable, limit = self.coolable_socket_watts, self.cpu_clock_limit
        socket_watts, clocks, previous_cap = [], [], None
        for cap in self.cpu_caps:
            if cap != previous_cap:
                previous_cap, allowed = cap, min(cap, coolable)
                watts, clock = self.socket.operate(load, allowed, limit, self.cpu_throttled)
            socket_watts.append(watts)
            clocks.append(clock)
        self.cpu_clock = sum(clocks) / len(clocks)
        return socket_watts

    def _operate_unready(self) -> None:
        """Find the power of a node that is off, stopping or booting, when no limit is in force."""
        sockets, gpus = len(self.cpu_caps), len(self.gpu_caps)
        self.cpu_load = BOOT_CPU_LOAD if self.power_state is PowerState.BOOTING else 0.0
        self.cpu_clock, self.next_change_s = 1.0, self._switched_s
        if self.power_state is PowerState.OFF:
            self.power = NodeMeters([0.0] * sockets, [0.0] * gpus, ASLEEP_WATTS)
            return
        socket_watts, _ = self.socket.operate(self.cpu_load, math.inf)
        self.power = NodeMeters([socket_watts] * sockets, [self.gpu.idle_watts] * gpus, 0.0)
        self.power.rest = self.host.rest_watts(self.power.processors, self.cpu_load, self.inlet_c)

    def _run_background(self, traits: JobTraits, gpu_watts: list[Watts]) -> None:
        for index in self._cards.free:
            cap = min(self.gpu_caps[index], self._gpu_cooler.most_watts)
            gpu_watts[index], _ = self.gpu.operate(
                traits.gpu_activity, traits.gpu_curve, cap, self.gpu_clock_limits[index]
            )

    def _run(self, task: Task) -> None:
        """Set the task's speeds, its GPUs' watts, and when it will end and next change."""
        cpu, gpu, now = task.cpu, task.gpu, self.now
        if task.paused:
            cpu.set_speed(0.0, now)
            gpu.set_speed(0.0, now)
            self._cards.idle(task.gpus)
            task.end_s, task.next_change_s = max(cpu.done_s, gpu.done_s), math.inf
            return
        traits = task.traits
        cpu_loss = traits.cpu_loss_scale * (1 - self.cpu_clock**traits.cpu_speed_exponent)
        task.own_speed = 1 - cpu_loss
        cpu.set_speed(task.own_speed * task.pace, now)
        if task.gpus and gpu.left_s and gpu.done_s > now:
            fed = 1 - traits.feed_intensity * cpu_loss
            slowest = self._run_gpus(task.gpus, traits, fed)
            task.own_speed = fed * (1 - traits.gpu_loss_scale * (1 - slowest))
            gpu.set_speed(task.own_speed * task.pace, now)
            if task.pace < 1:
                self._cards.rest(task.gpus, busy=task.pace)
            task.end_s, task.next_change_s = max(cpu.done_s, gpu.done_s), gpu.done_s
        else:
            gpu.set_speed(1.0, now)
            self._cards.idle(task.gpus)
            task.end_s = task.next_change_s = max(cpu.done_s, gpu.done_s)

    def _serve(self, replica: Replica) -> None:
        """Set the replica's speed and its GPUs' watts."""
        speed = self.cpu_clock**replica.traits.cpu_speed_exponent
        if replica.gpus:
            fed = 1 - replica.traits.feed_intensity * (1 - speed)
            speed = fed * self._run_gpus(replica.gpus, replica.traits, fed)
        if speed != replica.speed:
            replica.account(self.now)
            replica.speed = speed
        if replica.gpus:
            self._cards.rest(replica.gpus, busy=replica.busy)

    def _run_gpus(self, gpus: Iterable[int], traits: JobTraits, fed: float) -> float:
        """Set the watts of one pod's GPUs while they work, and return the speed of the slowest."""
        activity, curve = traits.gpu_activity * fed, traits.gpu_curve
        coolable = self._gpu_cooler.most_watts if self._gpu_hot else math.inf
        slowest, previous = 1.0, None
        for index in gpus:
            cap, clock = limits = self.gpu_caps[index], self.gpu_clock_limits[index]
            if limits != previous:
                watts, speed = self.gpu.operate(
                    activity, curve, min(cap, coolable), clock, traits.gpu_clock_sensitivity
                )
                slowest, previous = min(slowest, speed), limits
            self._cards.watts[index] = watts
        return slowest


def _chosen(index: int | None, devices: list[Watts]) -> Iterable[int]:
    return range(len(devices)) if index is None else (index,)
