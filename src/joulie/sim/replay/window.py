"""The steady window of a run: from the end of a warm-up to the last arrival.

Filling and draining a fleet saves nothing that an operator will see, so the headline leaves it out.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median_high
from typing import NamedTuple

import numpy as np

from joulie.api.units import DAY, HOUR, Joules, Seconds
from joulie.control.columns import Floats
from joulie.sim.world.jobs import Job
from joulie.sim.world.machines import Machine
from joulie.sim.world.models import peak_watts
from joulie.sim.world.services import Service

_WARM_UP_S = DAY
_WARM_UP_OF_A_SHORT_RUN = 0.25
_START_S = HOUR


class Work(NamedTuple):
    """An amount of work, in seconds of the reference hardware without limits."""

    core_s: float = 0.0  # of pods without GPUs
    gpu_s: float = 0.0

    def plus(self, other: "Work", times: float = 1.0) -> "Work":
        """This work, with a multiple of the other added."""
        return Work(self.core_s + times * other.core_s, self.gpu_s + times * other.gpu_s)

    def rated_joules(self, machines: Sequence[Machine]) -> Joules:
        """One figure for both, in which a core and a GPU count by their share of the watts."""
        with_gpus = [machine for machine in machines if machine.gpu_count]
        without = [machine for machine in machines if not machine.gpu_count] or machines
        core_w = sum(peak_watts(m) for m in without) / sum(m.cores for m in without)
        gpu_w = sum(peak_watts(m) for m in with_gpus) / (sum(m.gpu_count for m in with_gpus) or 1)
        return self.core_s * core_w + self.gpu_s * gpu_w


@dataclass(frozen=True)
class SteadyWindow:
    """What one run measured in its steady window."""

    start_s: Seconds
    end_s: Seconds
    energy_by_quarter_j: tuple[Joules, ...]  # of the facility
    load_by_quarter: tuple[float, ...]
    offered: Work
    done: Work

    @property
    def facility_energy_j(self) -> Joules:
        """The facility's energy in the whole window."""
        return sum(self.energy_by_quarter_j)

    @property
    def mean_load(self) -> float:
        """The mean load in the whole window."""
        return fmean(self.load_by_quarter)

    def work_against(self, usual: "SteadyWindow", machines: Sequence[Machine]) -> float:
        """The work that was done, as a share of that in the baseline's window."""
        usual_work = usual.done.rated_joules(machines)
        return self.done.rated_joules(machines) / usual_work if usual_work else 1.0

    def saving_against(self, usual: "SteadyWindow", machines: Sequence[Machine]) -> float:
        """The steady saving. Work that is not done is charged at the baseline's energy for it."""
        undone = max(0.0, 1 - self.work_against(usual, machines))
        return 1 - self.facility_energy_j / usual.facility_energy_j - undone


def warm_up_s(last_arrival_s: Seconds) -> Seconds:
    """The length of the warm-up of a run whose work arrives for so long."""
    return min(_WARM_UP_S, _WARM_UP_OF_A_SHORT_RUN * last_arrival_s)


def last_arrival_s(jobs: Sequence[Job], services: Sequence[Service]) -> Seconds:
    """When the steady window ends, which is 0 if all the work arrives at once.

    Requests keep arriving for as long as a scenario's services run. For a trace of replicas that
    all come at its start, that is taken to be until half of them have ended.
    """
    last_s = max((job.submit_s for job in jobs), default=0.0)
    if services:
        return max(last_s, *(service.end_s for service in services))
    if last_s > _START_S or any(job.submit_s and not job.service for job in jobs):
        return last_s
    ends_s = [job.submit_s + job.duration_s for job in jobs if job.service]
    return max(last_s, median_high(ends_s or [0.0]))


def work_rate(pod: Job) -> Work:
    """The work that a pod does in a second, using all that it requests."""
    return Work(0.0, pod.gpus) if pod.gpus else Work(pod.cores, 0.0)


def job_work(
    jobs: Sequence[Job], start_s: Floats, end_s: Floats, window: tuple[Seconds, Seconds]
) -> tuple[Work, Work]:
    """The jobs' work that arrived in the window, and that which was done in it.

    A job that runs across an edge is taken to advance evenly.
    """
    table = np.array([(j.submit_s, j.duration_s, j.gpus, j.cores) for j in jobs]).reshape(-1, 4)
    submit_s, duration_s, gpus, cores = table.T
    work = np.array([cores * (gpus == 0), gpus]) * duration_s
    inside_s = end_s.clip(*window) - start_s.clip(*window)
    done = np.nan_to_num(inside_s / np.maximum(end_s - start_s, 1e-9))
    arrived = (window[0] <= submit_s) & (submit_s <= window[1])
    return Work(*(work @ arrived).tolist()), Work(*(work @ done).tolist())
