"""One simulated server, for virtual time and wall time alike.

Power and speed are constant between changes, and the node finds its own changes (a job ending)
exactly. Advancing in one step or in a thousand therefore gives the same figures, to the bit.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from joulie.api.units import Celsius, Joules, Seconds, Watts
from joulie.sim.world.cpu import Socket
from joulie.sim.world.gpu import Gpu
from joulie.sim.world.host import Host
from joulie.sim.world.jobs import Job
from joulie.sim.world.machines import Machine
from joulie.sim.world.models import Reference
from joulie.sim.world.sleep import ASLEEP_WATTS, BOOT_CPU_LOAD, BOOT_S, SHUTDOWN_S, PowerState
from joulie.sim.world.tasks import Task, Work
from joulie.sim.world.thermal import USUAL_INLET_C, Cooler
from joulie.sim.world.traits import Traits, draw_traits


@dataclass(slots=True)
class Meters:
    """Watts or joules of each part. `rest` is memory, board, fans and power supply loss."""

    sockets: list[float]
    gpus: list[float]
    rest: float

    @property
    def processors(self) -> float:
        return sum(self.sockets) + sum(self.gpus)

    @property
    def wall(self) -> float:
        return self.processors + self.rest


class Node:
    """Every change takes effect at `now`: `advance` first. Limits start lifted."""

    def __init__(self, machine: Machine, reference: Reference, seed: int, now: Seconds = 0) -> None:
        self.machine = machine
        self.socket, self.gpu, self.host = Socket.of(machine), Gpu.of(machine), Host.of(machine)
        self.now = now
        self.tasks: list[Task] = []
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
        self.background: Traits | None = None
        self._seed = seed
        self._cpu_speed = reference.cpu_speed(machine)
        self._gpu_speed = reference.gpu_speed(machine)
        self._fit_coolers()
        self._operate()
        self._since = now
        self._energy = Meters([0.0] * machine.sockets, [0.0] * machine.gpu_count, 0.0)
        self._socket_c = [self._cpu_cooler.settled_c(watts) for watts in self.power.sockets]
        self._gpu_c = [self._gpu_cooler.settled_c(watts) for watts in self.power.gpus]

    def advance(self, to_s: Seconds) -> list[Task]:
        """Move to a later time. Returns the tasks that ended on the way, which have left."""
        ended: list[Task] = []
        while self.next_change_s <= to_s:
            self.now = self.next_change_s
            ended += [task for task in self.tasks if task.end_s <= self.now]
            self.tasks = [task for task in self.tasks if task.end_s > self.now]
            if self._switched_s <= self.now:
                booted = self.power_state is PowerState.BOOTING
                self.power_state = PowerState.ON if booted else PowerState.OFF
                self.boots += booted
                self._switched_s = math.inf
            self._change()
        self.now = max(self.now, to_s)
        return ended

    def add(self, job: Job, *, paused: bool = False) -> Task:
        if self.power_state is not PowerState.ON:
            raise ValueError(f"{job.name} cannot start: {self.machine.name} is not on")
        held = {index for task in self.tasks for index in task.gpus}
        free = [index for index in range(self.machine.gpu_count) if index not in held]
        if job.gpus > len(free):
            raise ValueError(f"{job.name} needs {job.gpus} GPUs; {len(free)} are free")
        cpu = Work(job.cpu_work_s / self._cpu_speed)
        gpu = Work(job.gpu_work_s / self._gpu_speed if job.gpus else 0.0)
        ideal_s = max(cpu.left_s, gpu.left_s)
        traits = draw_traits(job, self._seed)
        if curve := self.machine.overrides.gpu_cap_curve:
            traits = replace(traits, gpu_curve=curve)
        task = Task(job, traits, tuple(free[: job.gpus]), ideal_s, cpu, gpu, paused)
        self.tasks.append(task)
        self._change()
        return task

    def remove(self, task: Task) -> None:
        self.tasks.remove(task)
        self._change()

    def set_paused(self, task: Task, paused: bool) -> None:
        task.paused = paused
        self._change()

    def shut_down(self, takes_s: Seconds = SHUTDOWN_S) -> list[Task]:
        """Returns the tasks that this kills. Only a node that is on takes notice."""
        if self.power_state is not PowerState.ON:
            return []
        killed, self.tasks = self.tasks, []
        self.power_state, self._switched_s = PowerState.STOPPING, self.now + takes_s
        self._change()
        return killed

    def power_on(self, takes_s: Seconds = BOOT_S) -> None:
        """Only a node that is off takes notice."""
        if self.power_state is PowerState.OFF:
            self.power_state, self._switched_s = PowerState.BOOTING, self.now + takes_s
            self._change()

    def set_background(self, traits: Traits | None) -> None:
        """Keep the cores and GPUs that no task holds at work, without end."""
        self.background = traits
        self._change()

    def cap_cpu(self, watts: Watts | None, socket: int | None = None) -> None:
        """Limit one socket, or each. `None` lifts the cap."""
        most = self.socket.tdp_watts
        for index in _chosen(socket, self.cpu_caps):
            self.cpu_caps[index] = most if watts is None else min(watts, most)
        self._change()

    def limit_cpu_clock(self, share: float) -> None:
        self.cpu_clock_limit = share
        self._change()

    def throttle_cpu(self, share: float) -> None:
        """Hold this share of the cores at their least clock, as the agent's DVFS loop does."""
        self.cpu_throttled = share
        self._change()

    def cap_gpu(self, watts: Watts | None, gpu: int | None = None) -> None:
        """Limit one GPU, or each, within the range that it accepts. `None` lifts the cap."""
        chosen = _chosen(gpu, self.gpu_caps)
        self.cap_gpus([watts if i in chosen else cap for i, cap in enumerate(self.gpu_caps)])

    def cap_gpus(self, watts: Iterable[Watts | None]) -> None:
        least, most = self.gpu.min_cap_watts, self.gpu.max_cap_watts
        self.gpu_caps[:] = [most if w is None else max(least, min(w, most)) for w in watts]
        self._change()

    def limit_gpu_clock(self, share: float, gpu: int | None = None) -> None:
        for index in _chosen(gpu, self.gpu_caps):
            self.gpu_clock_limits[index] = share
        self._change()

    def set_inlet(self, inlet_c: Celsius) -> None:
        self._integrate()
        self.inlet_c = inlet_c
        self._fit_coolers()
        self._operate()

    def check_heat(self) -> None:
        """Until the next check, throttle only a kind of processor that is hot by now.

        A node that is never checked throttles from the first moment, as if it had warmed up.
        """
        cpu = self._cpu_cooler.is_hot(self.socket_temperatures)
        gpu = self._gpu_cooler.is_hot(self.gpu_temperatures)
        if (cpu, gpu) != (self._cpu_hot, self._gpu_hot):
            self._cpu_hot, self._gpu_hot = cpu, gpu
            self._change()

    @property
    def is_up(self) -> bool:
        return self.power_state is PowerState.ON

    @property
    def coolable_socket_watts(self) -> Watts:
        return self._cpu_cooler.most_watts if self._cpu_hot else math.inf

    @property
    def energy(self) -> Meters:
        """Joules since the node was made."""
        elapsed = self.now - self._since

        def grown(joules: list[Joules], watts: list[Watts]) -> list[Joules]:
            return [j + w * elapsed for j, w in zip(joules, watts, strict=True)]

        return Meters(
            grown(self._energy.sockets, self.power.sockets),
            grown(self._energy.gpus, self.power.gpus),
            self._energy.rest + self.power.rest * elapsed,
        )

    @property
    def socket_temperatures(self) -> list[Celsius]:
        return self._cpu_cooler.after(self.now - self._since, self._socket_c, self.power.sockets)

    @property
    def gpu_temperatures(self) -> list[Celsius]:
        return self._gpu_cooler.after(self.now - self._since, self._gpu_c, self.power.gpus)

    def _fit_coolers(self) -> None:
        stated = self.machine.overrides
        self._cpu_cooler = Cooler(self.socket.tdp_watts, self.inlet_c, stated.cpu_cooling)
        self._gpu_cooler = Cooler(self.gpu.max_cap_watts, self.inlet_c, stated.gpu_cooling)

    def _change(self) -> None:
        self._integrate()
        self._operate()

    def _integrate(self) -> None:
        if self.now > self._since:
            self._energy = self.energy
            self._socket_c, self._gpu_c = self.socket_temperatures, self.gpu_temperatures
            self._since = self.now

    def _operate(self) -> None:
        """Find the power of each part, the speed of each task and the time of the next change."""
        if self.power_state is not PowerState.ON:
            self._operate_unready()
            return
        busy = sum(t.job.cores * t.traits.cpu_utilization for t in self.tasks if not t.paused)
        if self.background:
            free = max(0.0, self.machine.cores - sum(t.job.cores for t in self.tasks))
            busy += free * self.background.cpu_utilization
        self.cpu_load = min(1.0, busy / self.machine.cores)
        coolable = self.coolable_socket_watts
        sockets = [
            self.socket.operate(
                self.cpu_load, min(cap, coolable), self.cpu_clock_limit, self.cpu_throttled
            )
            for cap in self.cpu_caps
        ]
        self.cpu_clock = sum(clock for _, clock in sockets) / len(sockets)
        power = Meters([w for w, _ in sockets], [self.gpu.idle_watts] * len(self.gpu_caps), 0.0)
        self.next_change_s = min((self._run(t, power.gpus) for t in self.tasks), default=math.inf)
        if self.background:
            self._run_background(self.background, power.gpus)
        power.rest = self.host.rest_watts(power.processors, self.cpu_load, self.inlet_c)
        self.power = power

    def _operate_unready(self) -> None:
        """No limit is in force while the operating system is not up."""
        sockets, gpus = len(self.cpu_caps), len(self.gpu_caps)
        self.cpu_load = BOOT_CPU_LOAD if self.power_state is PowerState.BOOTING else 0.0
        self.cpu_clock, self.next_change_s = 1.0, self._switched_s
        if self.power_state is PowerState.OFF:
            self.power = Meters([0.0] * sockets, [0.0] * gpus, ASLEEP_WATTS)
            return
        socket_watts, _ = self.socket.operate(self.cpu_load, math.inf)
        self.power = Meters([socket_watts] * sockets, [self.gpu.idle_watts] * gpus, 0.0)
        self.power.rest = self.host.rest_watts(self.power.processors, self.cpu_load, self.inlet_c)

    def _run_background(self, traits: Traits, gpu_watts: list[Watts]) -> None:
        held = {index for task in self.tasks for index in task.gpus}
        for index in set(range(len(gpu_watts))) - held:
            cap = min(self.gpu_caps[index], self._gpu_cooler.most_watts)
            gpu_watts[index], _ = self.gpu.operate(
                traits.gpu_activity, traits.gpu_curve, cap, self.gpu_clock_limits[index]
            )

    def _run(self, task: Task, gpu_watts: list[Watts]) -> Seconds:
        """Set the task's speeds and its GPUs' watts. Returns when it next changes."""
        if task.paused:
            task.cpu.set_speed(0.0, self.now)
            task.gpu.set_speed(0.0, self.now)
            return math.inf
        traits, profile = task.traits, task.job.profile
        cpu_loss = profile.cpu_sensitivity * (1 - self.cpu_clock**traits.cpu_speed_exponent)
        task.cpu.set_speed(1 - cpu_loss, self.now)
        if not task.gpus or not task.gpu.left_s or task.gpu.done_s <= self.now:
            task.gpu.set_speed(1.0, self.now)
            return task.end_s
        fed = 1 - traits.feed_intensity * cpu_loss
        coolable, slowest = self._gpu_cooler.most_watts if self._gpu_hot else math.inf, 1.0
        for index in task.gpus:
            cap, clock = min(self.gpu_caps[index], coolable), self.gpu_clock_limits[index]
            watts, speed = self.gpu.operate(traits.gpu_activity * fed, traits.gpu_curve, cap, clock)
            gpu_watts[index], slowest = watts, min(slowest, speed)
        task.gpu.set_speed(fed * (1 - profile.gpu_sensitivity * (1 - slowest)), self.now)
        return task.gpu.done_s


def _chosen(index: int | None, devices: list[Watts]) -> Iterable[int]:
    return range(len(devices)) if index is None else (index,)
