"""The two rivals that need a loop of their own. They know as much as the adaptive policy does."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from joulie.api.pods import Demand
from joulie.api.units import DAY
from joulie.control.columns import Flags, Floats, Ints
from joulie.control.power_model import CORES, USUAL_CPU_LOAD, even_steps
from joulie.sim.replay.adaptive import AdaptiveLoop
from joulie.sim.replay.agents import hardware_of
from joulie.sim.replay.fleet import Fleet
from joulie.sim.replay.loop import Loop
from joulie.sim.replay.scheduler import Request
from joulie.sim.replay.settings import ReplaySettings
from joulie.sim.world.machines import Machine

_CURVE_POINTS = 11


class LeastWatts(Loop):
    """Sends each pod where the power curves predict the least increase, as WAO does."""

    def __init__(self, machines: Sequence[Machine]) -> None:
        super().__init__(len(machines), DAY, 0.0)
        self._hardware = hardware = hardware_of(machines)
        loads = even_steps(_CURVE_POINTS).tolist()
        curves = np.array([[model.cpu_watts(load) for load in loads] for model in hardware.models])
        self._curves = curves[hardware.model_of]
        self._cores = np.zeros(len(machines))

    def pod_bound(self, request: Request, row: int) -> None:
        self._cores[row] += request.demand.cores

    def pod_ended(self, request: Request, row: int) -> None:
        self._cores[row] = max(0.0, self._cores[row] - request.demand.cores)

    def priorities(self, rows: Ints, pod: Demand) -> Ints:
        cores = self._cores[rows]
        added = self._cpu_watts(rows, cores + pod.cores) - self._cpu_watts(rows, cores)
        added += pod.gpus * self._hardware.gpu_w[rows]
        return np.where(added <= added.min() + 1e-6, 10, 0)

    def _cpu_watts(self, rows: Ints, cores: Floats) -> Floats:
        place = cores * self._hardware.per_unit[CORES, rows] * USUAL_CPU_LOAD * (_CURVE_POINTS - 1)
        below = place.astype(int)
        low, high = self._curves[rows, below], self._curves[rows, below + 1]
        watts: Floats = low + (place - below) * (high - low)
        return watts


class IdleTimeout(AdaptiveLoop):
    """Sleep alone: no classes, limits, scores or spare room.

    It shares the adaptive policy's safeguards, and its choice of the node to wake for a pod.
    """

    def __init__(
        self, machines: Sequence[Machine], hosts: Flags, fleet: Fleet, settings: ReplaySettings
    ) -> None:
        plain = replace(settings.adaptive.sleep, spare=0.0, hold_per_pod=0.0)
        sleep = replace(plain, enabled=True, after=settings.binpack_sleep_after)
        chosen = replace(settings.adaptive, pool=True, caps=False, placement=False, sleep=sleep)
        super().__init__(machines, hosts, fleet, replace(settings, adaptive=chosen))

    def pod_created(self, request: Request) -> None:
        super().pod_created(_classless(request))

    def pod_bound(self, request: Request, row: int) -> None:
        super().pod_bound(_classless(request), row)

    def pod_ended(self, request: Request, row: int) -> None:
        super().pod_ended(_classless(request), row)

    def admits(self, rows: Ints, pod: Demand) -> Flags:
        return np.ones(len(rows), dtype=bool)


def _classless(request: Request) -> Request:
    if not request.demand.performance:
        return request
    return request._replace(demand=replace(request.demand, performance=False))
